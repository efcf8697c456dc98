"""The package's own files: Parquet, with a JSON description and a checksum in the metadata."""

import hashlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from statevalue._support.atomic import replacing
from statevalue.errors import InputError
from statevalue.tables.batch import Batch

FORMAT_VERSION = 1

_KEY, _CHECKSUM_KEY = "statevalue", "statevalue.sha256"
_NO_CHECKSUM = "0" * 64  # the checksum is that of the whole file with this in its place


class Stored:
    """A table and its description, whose "kind" says what they hold."""

    is_text = False
    separator: str | None = None

    def __init__(self, frame: pl.DataFrame, description: dict[str, Any], name: str) -> None:
        self.frame, self.description, self.name = frame, description, name
        self.columns = frame.columns

    def __getstate__(self) -> dict[str, Any]:
        """Half of the cells are blank, so compressing makes the trip from a worker several times as fast."""
        return vars(self) | {"frame": self.frame.write_ipc(None, compression="lz4").getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, frame=pl.read_ipc(state["frame"]))

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        raise InputError(f"{self.name} holds {self.description['kind']}, which cannot be used here.")

    def save(self, path: Any) -> None:
        """Write the file. An older one is replaced only once the new one is complete and on disk."""
        buffer = io.BytesIO()
        metadata = {_KEY: json.dumps({"version": FORMAT_VERSION, **self.description}), _CHECKSUM_KEY: _NO_CHECKSUM}
        self.frame.write_parquet(buffer, metadata=metadata)
        content = buffer.getvalue()
        before, _, after = content.rpartition(_NO_CHECKSUM.encode())
        with replacing(Path(path)) as file:
            file.writelines([before, hashlib.sha256(content).hexdigest().encode(), after])


def is_stored(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".counts" or _KEY in pl.read_parquet_metadata(file)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return False


def read_stored(path: Path, name: str) -> Stored:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    damaged = InputError(f"{name} is cut off or damaged, or statevalue did not write it. Restore it, or make it again.")
    try:
        metadata = pl.read_parquet_metadata(io.BytesIO(content))
        description, checksum = json.loads(metadata[_KEY]), metadata[_CHECKSUM_KEY]
        is_newer = (version := description.pop("version")) > FORMAT_VERSION
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, KeyError, TypeError, ValueError, OSError):
        raise damaged from None
    if is_newer:
        raise InputError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade statevalue."
        )
    before, _, after = content.rpartition(checksum.encode() or b"?")
    if hashlib.sha256(before + _NO_CHECKSUM.encode() + after).hexdigest() != checksum:
        raise damaged
    return Stored(pl.read_parquet(content), description, name)
