"""Turns what the user named (paths, a directory, standard input, a frame) into tables."""

import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeGuard, cast

import polars as pl

from statevalue.errors import InputError, needs_rows
from statevalue.storage.files import Storable, is_stored, read_stored
from statevalue.storage.stored import Stored
from statevalue.tables.batch import Table
from statevalue.tables.delimited import Delimited
from statevalue.tables.json_lines import JsonLines
from statevalue.tables.kinds import FilePath, InMemoryTable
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
    tables = []
    others = []
    for path in sorted(directory.rglob("*"), key=_natural_order):
        is_hidden = any(part.startswith((".", "_", "~$")) for part in path.relative_to(directory).parts)
        if is_hidden or not path.is_file():
            continue
        if _suffix(path) in _TABLE_SUFFIXES:
            tables.append(path)
        else:
            others.append(path)
    return tables, others


class Sources:
    """What each thing that the user named holds: tables, or files of our own. A directory is one group of many."""

    def __init__(self, wanted: set[str], encoding: str | None, sheet: str | None, cleanup: ExitStack) -> None:
        self.groups: list[list[Table | Stored]] = []
        self.passed_over: list[Path] = []
        self._wanted = wanted
        self._encoding = encoding
        self._sheet = sheet
        self._cleanup = cleanup
        self._paths: dict[int, Path] = {}
        self._seen: dict[object, str] = {}

    def add(self, source: object) -> None:
        if isinstance(source, str | PathLike):
            self.groups.append(self._named(source))
        elif isinstance(source, Storable):
            self.groups.append([source.to_stored()])
        else:
            self.groups.append([_in_memory(source)])

    def table_groups(self) -> list[list[Table]]:
        """Return the groups, for a job that stored counts cannot serve."""
        return [list(map(_as_table, group)) for group in self.groups]

    def tables(self) -> list[Table]:
        return [table for group in self.table_groups() for table in group]

    def path_of(self, table: Table) -> Path:
        return self._paths[id(table)]

    def _named(self, source: FilePath) -> list[Table | Stored]:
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
        path = self._temporary_file()
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _temporary_file(self) -> Path:
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="statevalue-")), "input")

    def _file(self, path: Path, name: str) -> Table | Stored:
        table = self._by_content(path, name)
        self._paths[id(table)] = path.resolve()
        return table

    def _by_content(self, path: Path, name: str) -> Table | Stored:
        status = path.stat()
        self._only_once((status.st_dev, status.st_ino), name)
        with path.open("rb") as file:
            signature = file.read(4)
        if (signature == b"PAR1" or _suffix(path) == ".counts") and is_stored(path):
            return read_stored(path, name)
        if signature == b"PAR1" or (signature and _suffix(path) in (".parquet", ".pq")):
            return parquet(path, name)
        if signature in _WORKBOOK_SIGNATURES:
            copy = self._temporary_file()
            copy_sheet(path, name, self._wanted, self._sheet, copy)
            return Delimited(copy, name, self._wanted, None)
        start, _ = next(blocks(path, name, 1 << 12, self._encoding), (b"", 0))
        if _suffix(path) in (".jsonl", ".ndjson", ".json") or start.lstrip().startswith(b"{"):
            return JsonLines(path, name, self._wanted, self._encoding)
        return Delimited(path, name, self._wanted, self._encoding)


def _in_memory(source: object) -> Table:
    if is_dask_frame(source):
        return Pieces(dict.fromkeys(source.columns), lambda: (part.compute() for part in source.partitions))
    if isinstance(source, Iterator) and not hasattr(source, "read"):
        return Pieces.once(source)
    if isinstance(source, pl.LazyFrame):
        return Lazy(source, "the table")
    if isinstance(source, Mapping) or hasattr(source, "columns") or hasattr(source, "__arrow_c_stream__"):
        return InMemory(cast(InMemoryTable, source))
    raise InputError(
        f"Cannot read a table from a {type(source).__name__}. Pass a path, a list of paths, a pandas or "
        "Polars frame, an Arrow table or a dict of columns."
    )


def _as_table(part: Table | Stored) -> Table:
    if not isinstance(part, Stored):
        return part
    part.check_is_counts()
    raise needs_rows(part.name)


def is_dask_frame(source: object) -> TypeGuard[Any]:
    return hasattr(source, "to_delayed")


def each_source(named: object) -> list[object]:
    if isinstance(named, list | tuple):
        return list(named)
    return [named]


@contextmanager
def open_sources(named: object, wanted: set[str], encoding: str | None, sheet: str | None = None) -> Iterator[Sources]:
    """Open one source or a list of them. `wanted` holds the case-folded names by which a header is known."""
    with ExitStack() as cleanup:
        sources = Sources(wanted, encoding, sheet, cleanup)
        try:
            for source in each_source(named):
                sources.add(source)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or 'the input'}: {error.strerror}.") from None
        if not sources.groups:
            raise InputError("The list of files is empty. Name at least one.")
        yield sources
