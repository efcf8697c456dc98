"""Writes a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from statevalue.errors import InputError


def check_destination(path: Path, inputs: Any) -> None:
    """Refuse, before any work is done, a destination that cannot be written or that is being read."""
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a directory" if path.is_dir() else f"there is no directory {path.parent}"
        raise InputError(f"Cannot write {path}: {cause}. Choose another `--output`.")
    if not path.exists():
        return
    named = inputs if isinstance(inputs, list | tuple) else [inputs]
    for source in (Path(each).expanduser() for each in named if isinstance(each, str | os.PathLike)):
        if str(source) == "-":
            is_input = os.path.samestat(os.fstat(0), path.stat())
        else:
            is_input = source.exists() and any(
                path.samefile(each) for each in [source, *source.rglob("*")] if each.is_file()
            )
        if is_input:
            raise InputError(f"{path} is an input, and writing would destroy it. Choose another `--output`.")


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
