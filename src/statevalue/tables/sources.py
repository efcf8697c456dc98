"""Turns what the user named (paths, a directory, standard input, a frame) into tables."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import polars as pl

from statevalue.errors import InputError
from statevalue.storage.files import Stored, is_stored, read_stored
from statevalue.tables.batch import Table
from statevalue.tables.delimited import Delimited
from statevalue.tables.json_lines import JsonLines
from statevalue.tables.text import blocks
from statevalue.tables.typed import InMemory, Lazy, Pieces, parquet
from statevalue.tables.workbook import copy_sheet

STANDARD_INPUT = "-"

_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx", ".counts"}
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _natural_order(path: Path) -> list[str]:
    """Put part-2 before part-10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(30), part) for part in path.parts]


def _files_under(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the tables below a directory in order of name, and its other files. Hidden ones are neither."""
    files = [
        path
        for path in sorted(directory.rglob("*"), key=_natural_order)
        if path.is_file() and not any(part.startswith((".", "_", "~$")) for part in path.relative_to(directory).parts)
    ]
    return [f for f in files if _suffix(f) in _TABLE_SUFFIXES], [f for f in files if _suffix(f) not in _TABLE_SUFFIXES]


class Sources:
    """The tables of each thing that the user named. A directory is one source with many tables."""

    def __init__(self, wanted: set[str], encoding: str | None, sheet: str | None, cleanup: ExitStack) -> None:
        self._sheet = sheet
        self._paths: dict[int, Path] = {}
        self.groups: list[list[Table]] = []
        self.passed_over: list[Path] = []
        self._wanted, self._encoding, self._cleanup = wanted, encoding, cleanup
        self._seen: dict[object, str] = {}

    def add(self, source: Any) -> None:
        if isinstance(source, str | PathLike):
            self.groups.append(self._named(source))
        elif isinstance(source, Stored):
            self.groups.append([source])
        elif hasattr(source, "to_delayed"):
            self.groups.append(
                [Pieces(dict.fromkeys(source.columns), lambda: (p.compute() for p in source.partitions))]
            )
        elif isinstance(source, Iterator) and not hasattr(source, "read"):
            self.groups.append([Pieces.once(source)])
        elif isinstance(source, pl.LazyFrame):
            self.groups.append([Lazy(source, "the table")])
        elif isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "__arrow_c_stream__"):
            self.groups.append([InMemory(source)])
        else:
            raise InputError(
                f"Cannot read a table from a {type(source).__name__}. Pass a path, a list of paths, a pandas or "
                "Polars frame, an Arrow table or a dict of columns."
            )

    def path_of(self, table: Table) -> Path | None:
        return self._paths.get(id(table))

    def _named(self, source: str | PathLike[str]) -> list[Table]:
        if source == STANDARD_INPUT:
            self._only_once(STANDARD_INPUT, "standard input")
            return [self._file(self._spooled(sys.stdin.buffer), "standard input")]
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(f"There is no file or directory named {path}. Check the name and where you are.")
        if path.is_file():
            return [self._file(path, str(path))]
        if not path.is_dir():  # a named pipe, as from <(…) in a shell
            with path.open("rb") as pipe:
                return [self._file(self._spooled(pipe), str(path))]
        tables, others = _files_under(path)
        if not tables:
            raise InputError(f"The directory {path} has no .csv, .tsv, .jsonl or .parquet file. Name the files.")
        if len({_suffix(table) == ".counts" for table in tables}) > 1:
            raise InputError(
                f"{path} holds both logs and counts, which may be of the same rows. Name the files to read."
            )
        self.passed_over += others
        return [self._file(table, str(table)) for table in tables]

    def _only_once(self, identity: object, name: str) -> None:
        if identity in self._seen:
            raise InputError(f"{name} is given twice (also as {self._seen[identity]}), so its rows would count twice.")
        self._seen[identity] = name

    def _spooled(self, stream: BinaryIO) -> Path:
        """Copy a stream to a file, because a log that is out of order is read twice."""
        with (path := self._temporary_file()).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _temporary_file(self) -> Path:
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="statevalue-")), "input")

    def _file(self, path: Path, name: str) -> Table:
        table = self._by_content(path, name)
        self._paths[id(table)] = path.resolve()
        return table

    def _by_content(self, path: Path, name: str) -> Table:
        status = path.stat()
        self._only_once((status.st_dev, status.st_ino), name)
        with path.open("rb") as file:
            signature = file.read(4)
        if (signature == b"PAR1" or _suffix(path) == ".counts") and is_stored(path):
            return read_stored(path, name)
        if signature == b"PAR1" or (signature and _suffix(path) in (".parquet", ".pq")):
            return parquet(path, name)
        if signature in _WORKBOOK_SIGNATURES:
            copy_sheet(path, name, self._wanted, self._sheet, copy := self._temporary_file())
            return Delimited(copy, name, self._wanted, None)
        start, _ = next(blocks(path, name, 1 << 12, self._encoding), (b"", 0))
        is_json = _suffix(path) in (".jsonl", ".ndjson", ".json") or start.lstrip().startswith(b"{")
        return (JsonLines if is_json else Delimited)(path, name, self._wanted, self._encoding)


@contextmanager
def open_sources(named: Any, wanted: set[str], encoding: str | None, sheet: str | None = None) -> Iterator[Sources]:
    """Open one source or a list of them. `wanted` holds the case-folded names by which a header is known."""
    with ExitStack() as cleanup:
        sources = Sources(wanted, encoding, sheet, cleanup)
        try:
            for source in named if isinstance(named, list | tuple) else [named]:
                sources.add(source)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or 'the input'}: {error.strerror}.") from None
        if not sources.groups:
            raise InputError("The list of files is empty. Name at least one.")
        yield sources
