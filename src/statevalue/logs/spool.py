"""Keeps a log's steps for replaying, on disk once they are many."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from statevalue.errors import InputError
from statevalue.logs.steps import Steps

_IN_MEMORY = 1 << 25  # bytes


class _Block(NamedTuple):
    """Where one batch lies in the file. Its positions are stored less `first_position`, to fit in fewer bytes."""

    start: int
    steps: int
    dtypes: dict[str, np.dtype]
    first_position: int


class Spool:
    """Yields the batches that were added, as often as asked. The file goes when the spool does."""

    def __init__(self, batches: Iterable[Steps] = ()) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (it is closed by the next line)
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._blocks: list[_Block] = []
        for steps in batches:
            self.add(steps)

    def add(self, steps: Steps) -> None:
        first_position = int(steps.position.min())
        offset = steps.position - first_position
        arrays = replace(steps, position=offset.astype(np.min_scalar_type(offset.max()))).arrays()
        start = self._file.tell()
        try:
            for array in arrays.values():
                self._file.write(np.ascontiguousarray(array).data)
        except OSError as error:
            raise InputError(
                f"The log's steps need a temporary file of about 30 bytes a row, which cannot be written: "
                f"{error.strerror}. Point TMPDIR at a larger disk. For values alone, estimate with `--no-stderr`."
            ) from None
        dtypes = {name: array.dtype for name, array in arrays.items()}
        self._blocks.append(_Block(start, len(steps), dtypes, first_position))

    def __iter__(self) -> Iterator[Steps]:
        return map(self._load, self._blocks)

    def __reduce__(self) -> tuple[type["Spool"], tuple[list[Steps]]]:
        return Spool, (list(self),)

    def _load(self, block: _Block) -> Steps:
        arrays = {name: np.empty(block.steps, dtype) for name, dtype in block.dtypes.items()}
        with self._lock:
            self._file.seek(block.start)
            for array in arrays.values():
                self._file.readinto(array.data.cast("B"))
        arrays["position"] = arrays["position"].astype(np.int64) + block.first_position
        return Steps(**arrays)
