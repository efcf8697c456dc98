"""Sorts a log's rows by time, in runs on disk that are then merged."""

from collections.abc import Iterable, Iterator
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


def in_time_order(batches: Iterable[Rows], batch_size: int) -> Iterator[Rows]:
    with TemporaryFile() as file:
        runs: list[Run] = []
        held: list[pl.DataFrame] = []
        rows = 0
        for batch in batches:
            held.append(pl.DataFrame(batch.arrays()))
            rows += len(batch)
            if rows // ROWS_IN_MEMORY > len(runs):
                runs.append(_write_run(pl.concat(held).sort(_ORDER), file))
                held = []
        if runs and held:
            runs.append(_write_run(pl.concat(held).sort(_ORDER), file))
        done, pieces = 0, _merged(runs, file) if runs else [pl.concat(held).sort(_ORDER)]
        del held
        for frame in (frame for piece in pieces for frame in piece.iter_slices(batch_size)):
            progress.report("Sorting", (done := done + frame.height) / rows)
            yield Rows(**{column.name: column.to_numpy() for column in frame})


def _write_run(table: pl.DataFrame, file: IO[bytes]) -> Run:
    try:
        blocks = table.iter_slices(max(1, ROWS_IN_MEMORY // 256))
        return [(file.tell(), file.write(block.write_ipc_stream(None).getbuffer())) for block in blocks]
    except OSError as error:
        raise InputError(
            f"Sorting the log needs a temporary file ({error.strerror}). Point TMPDIR at a larger disk."
        ) from None


def _merged(runs: list[Run], file: IO[bytes]) -> Iterator[pl.DataFrame]:
    """Yield everything up to the earliest row that any run has yet to load, again and again."""
    heads, blocks_each = [pl.DataFrame()] * len(runs), max(1, 128 // len(runs))
    while True:
        for number, run in enumerate(runs):
            while run and heads[number].height < blocks_each * max(1, ROWS_IN_MEMORY // 256):
                start, length = run.pop(0)
                file.seek(start)
                heads[number] = pl.concat([heads[number], pl.read_ipc_stream(file.read(length))], how="diagonal")
        keys = [head["time"].to_numpy() + 1j * head["position"].to_numpy() for head in heads]  # these sort by parts
        limit = np.min([key[-1] for key, run in zip(keys, runs, strict=True) if run] or [np.inf])
        ready = [int(np.searchsorted(key, limit, side="right")) for key in keys]
        yield pl.concat(head[:count] for head, count in zip(heads, ready, strict=True)).sort(_ORDER)
        heads = [head[count:] for head, count in zip(heads, ready, strict=True)]
        if not any(runs) and not any(map(len, heads)):
            return
