"""Keeps batches of rows or steps to be read again, on disk once they are many."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import replace
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from statevalue._support.arrays import Array, first_of_runs
from statevalue.errors import InputError
from statevalue.logs.rows import Rows
from statevalue.logs.steps import Steps

Kept = TypeVar("Kept", Rows, Steps)

_IN_MEMORY = 1 << 25  # bytes
_SHORTEST_RUNS = 4  # on average, for storing each run once to pay


class _Written(NamedTuple):
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype


class _Column(NamedTuple):
    """Whole numbers are stored less `least`, in as few bytes as hold them."""

    numbers: _Written
    least: int = 0
    run_lengths: _Written | None = None


class Spool(Generic[Kept]):
    """Yields the batches that were added, as often as asked. The file goes when the spool does."""

    def __init__(self, batches: Iterable[Kept] = (), *, one_of: int = 1) -> None:
        """If it is `one_of` several, they share the memory that one would have."""
        self._most_in_memory = _IN_MEMORY // one_of
        self._file: BufferedRandom | None = None
        self._lock = threading.Lock()
        self._bytes = 0
        # A batch on disk leaves an empty one here, which has its types.
        self._batches: list[tuple[Kept, dict[str, _Column]]] = []
        for batch in batches:
            self.add(batch)

    def add(self, batch: Kept) -> None:
        arrays = batch.arrays()
        self._bytes += sum(array.nbytes for array in arrays.values())
        columns = {}
        if self._bytes > self._most_in_memory:
            arrays["position"] = batch.position - np.arange(len(batch))  # which makes runs of rows in order
            columns = {name: self._packed(array) for name, array in arrays.items()}
            batch = batch.take(slice(0))
        # A copy, since the numbers may still be those of the caller's arrays.
        self._batches.append((replace(batch, **{name: each.copy() for name, each in batch.arrays().items()}), columns))

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, number: int) -> Kept:
        batch, columns = self._batches[number]
        if not columns:
            return batch
        arrays = {name: self._unpacked(columns[name], empty.dtype) for name, empty in batch.arrays().items()}
        arrays["position"] += np.arange(len(arrays["position"]))
        return replace(batch, **arrays)

    def __iter__(self) -> Iterator[Kept]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[type, tuple[list[Kept]]]:
        return Spool, (list(self),)

    def _packed(self, array: Array) -> _Column:
        if array.dtype.kind == "f":
            return _Column(self._write(array))
        run_lengths = None
        is_first = first_of_runs(array)
        if _SHORTEST_RUNS * np.count_nonzero(is_first) < len(array):
            starts = np.flatnonzero(is_first)
            run_lengths = self._write(np.diff(starts, append=len(array)).astype(np.int32))
            array = array[starts]
        least = int(array.min())
        narrow = np.min_scalar_type(int(array.max()) - least)
        if narrow.itemsize >= array.itemsize:
            return _Column(self._write(array), 0, run_lengths)
        return _Column(self._write((array - least).astype(narrow)), least, run_lengths)

    def _unpacked(self, column: _Column, dtype: np.dtype) -> Array:
        array = self._read(column.numbers).astype(dtype, copy=False)
        if column.least:
            array += column.least
        if column.run_lengths is None:
            return array
        return array.repeat(self._read(column.run_lengths))

    def _write(self, array: Array) -> _Written:
        try:
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115 (it is closed by the next line)
                weakref.finalize(self, self._file.raw.close)  # its buffer may hold bytes that a full disk refused
            start = self._file.tell()
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"The log needs a temporary file of about 20 bytes a row, which cannot be written: {error.strerror}. "
                "Point TMPDIR at a larger disk."
            ) from None
        return _Written(start, array.shape, array.dtype)

    def _read(self, written: _Written) -> Array:
        assert self._file is not None
        array = np.empty(written.shape, written.dtype)
        with self._lock:
            self._file.seek(written.start)
            self._file.readinto(array.data.cast("B"))
        return array
