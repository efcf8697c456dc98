"""Writes a file whole or not at all, and never where an input is read from."""

import glob
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from statevalue.errors import InputError

PAGE_SUFFIXES = (".html", ".htm")
_HIDDEN = (".", "_")


def check_destination(path: Path, inputs: object) -> None:
    """Refuse, before any work is done, a destination that cannot be written or that is being read."""
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a directory. Choose another `--output`.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {path.parent}. Choose another `--output`.")
    if path.exists() and any(_reads(source, path) for source in _paths_among(inputs)):
        raise InputError(f"{path} is an input, and writing would destroy it. Choose another `--output`.")
    for source in _paths_among(inputs):
        if _would_gather(source, path):
            raise InputError(
                f"{path} would become part of the input {source}, and the next run would read it as more of the log. "
                "Choose an `--output` outside it."
            )


def _paths_among(inputs: object) -> list[Path]:
    if not isinstance(inputs, list | tuple):
        inputs = [inputs]
    paths = [Path(each).expanduser() for each in inputs if isinstance(each, str | os.PathLike)]
    patterns = [str(path) for path in paths if not path.exists()]
    return paths + [Path(match) for pattern in patterns for match in glob.glob(pattern, recursive=True)]


def _reads(source: Path, path: Path) -> bool:
    """Tell whether reading a file, a directory or standard input would read `path`."""
    if str(source) == "-":
        return os.path.samestat(os.fstat(0), path.stat())
    files = [source, *source.rglob("*")]
    return any(file.is_file() and path.samefile(file) for file in files)


def _would_gather(source: Path, path: Path) -> bool:
    """Tell whether a directory or a pattern would take in a new file at `path`."""
    target = path.resolve()
    if source.is_file() or str(source) == "-" or target.suffix.lower() in PAGE_SUFFIXES:
        return False
    whole = source.resolve()
    if not source.is_dir():
        return any(_matches(place, whole) for place in (target, *target.parents))
    if not target.is_relative_to(whole):
        return False
    return not any(part.startswith(_HIDDEN) for part in target.relative_to(whole).parts)


def _matches(path: Path, pattern: Path) -> bool:
    if "**" in pattern.parts:  # any depth, which `Path.match` does not know
        return fnmatch(path.as_posix(), pattern.as_posix().replace("**/", "*"))
    return path.match(str(pattern))


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that takes the place of `path` once it is complete and on disk."""
    target = path.resolve()
    try:
        with TemporaryDirectory(prefix=".statevalue-", dir=target.parent) as directory:
            draft = Path(directory, target.name)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Nothing there was changed.") from None
