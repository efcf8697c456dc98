"""Sorts a log's rows by time, in runs on disk that are then merged."""

from collections.abc import Generator, Iterable, Iterator
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue.errors import InputError
from statevalue.logs.rows import Rows

ROWS_IN_MEMORY = 1 << 21

_ORDER = ["time", "position"]  # ties keep file order

Run = list[tuple[int, int]]  # where each block of a sorted run starts in the file, and its length


def in_time_order(batches: Iterable[Rows], batch_size: int) -> Generator[Rows, None, None]:
    with TemporaryFile() as file:
        pieces, rows = _sorted_pieces(batches, file)
        done = 0
        for piece in pieces:
            for frame in piece.iter_slices(batch_size):
                done += frame.height
                progress.report("Sorting", done / rows)
                yield Rows(**{column.name: column.to_numpy() for column in frame})


def _sorted_pieces(batches: Iterable[Rows], file: IO[bytes]) -> tuple[Iterable[pl.DataFrame], int]:
    """Return the rows in order, and their number. A log that fits in memory never goes to the file."""
    runs: list[Run] = []
    held: list[pl.DataFrame] = []
    rows = 0
    for batch in batches:
        held.append(pl.DataFrame(batch.arrays()))
        rows += len(batch)
        if rows // ROWS_IN_MEMORY > len(runs):
            runs.append(_write_run(pl.concat(held).sort(_ORDER), file))
            held = []
    if not runs:
        return [pl.concat(held).sort(_ORDER)], rows
    if held:
        runs.append(_write_run(pl.concat(held).sort(_ORDER), file))
    return _merged(runs, file), rows


def _rows_in_a_block() -> int:
    return max(1, ROWS_IN_MEMORY // 256)


def _write_run(table: pl.DataFrame, file: IO[bytes]) -> Run:
    run = []
    try:
        for block in table.iter_slices(_rows_in_a_block()):
            start = file.tell()
            run.append((start, file.write(block.write_ipc_stream(None).getbuffer())))
    except OSError as error:
        raise InputError(
            f"Sorting the log needs a temporary file ({error.strerror}). Point TMPDIR at a larger disk."
        ) from None
    return run


def _merged(runs: list[Run], file: IO[bytes]) -> Iterator[pl.DataFrame]:
    """Yield everything up to the earliest row that any run has yet to load, again and again."""
    heads = [pl.DataFrame()] * len(runs)
    rows_each = max(1, 128 // len(runs)) * _rows_in_a_block()
    while any(runs) or any(map(len, heads)):
        for number, run in enumerate(runs):
            while run and heads[number].height < rows_each:
                start, length = run.pop(0)
                file.seek(start)
                heads[number] = pl.concat([heads[number], pl.read_ipc_stream(file.read(length))], how="diagonal")
        # Complex numbers sort by their real part, and then by the imaginary one.
        keys = [head["time"].to_numpy() + 1j * head["position"].to_numpy() for head in heads]
        limit = np.min([key[-1] for key, run in zip(keys, runs, strict=True) if run] or [np.inf])
        ready = [int(np.searchsorted(key, limit, side="right")) for key in keys]
        yield pl.concat(head[:count] for head, count in zip(heads, ready, strict=True)).sort(_ORDER)
        heads = [head[count:] for head, count in zip(heads, ready, strict=True)]
