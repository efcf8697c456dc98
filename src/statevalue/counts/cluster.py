"""Counts the parts of a log on Dask workers, with the code that one machine uses, and adds them up in order."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import polars as pl

from statevalue._support import progress
from statevalue._support.extras import need
from statevalue.errors import EmptyTable, InputError, quoted
from statevalue.logs.log import open_log
from statevalue.logs.options import LogOptions
from statevalue.storage.files import Stored
from statevalue.tables.batch import Table
from statevalue.tables.delimited import Delimited
from statevalue.tables.sources import STANDARD_INPUT
from statevalue.tables.typed import Lazy

Counted = TypeVar("Counted")

BYTES_IN_A_PART, ROWS_IN_A_PART = 512 << 20, 20_000_000

_SECONDS_TO_CONNECT, _SECONDS_FOR_A_WORKER = 4, 60
_ADDED_AT_ONCE = 16


@dataclass(frozen=True)
class _FilePart:
    """A whole file, some rows of a Parquet file, or the lines of a CSV file that start within some bytes."""

    path: Path
    start: int = 0
    stop: int | None = None
    header: bytes | None = None

    @contextmanager
    def opened(self) -> Iterator[Any]:
        if self.stop is None:
            yield self.path
        elif self.header is None:
            yield pl.scan_parquet(self.path, glob=False).slice(self.start, self.stop - self.start)
        else:
            with TemporaryDirectory(prefix="statevalue-") as directory, self.path.open("rb") as file:
                file.seek(self.start - 1)
                file.readline()
                with (copy := Path(directory, "part")).open("wb") as out:
                    out.write(self.header)
                    while (left := self.stop - 1 - file.tell()) >= 0 and (
                        block := file.read(min(left, 1 << 23)) + file.readline()
                    ):
                        out.write(block)
                yield copy


def _parts_of(table: Table, path: Path | None) -> list[Any]:
    if isinstance(table, Stored):
        return [table]
    assert path is not None
    if isinstance(table, Lazy) and table.rows:
        return [_FilePart(path, start, start + ROWS_IN_A_PART) for start in range(0, table.rows, ROWS_IN_A_PART)]
    if (
        isinstance(table, Delimited)
        and (size := path.stat().st_size) > BYTES_IN_A_PART
        and (header := table.raw_header(path))
    ):
        step = size // (2 * (size // (2 * BYTES_IN_A_PART) + 1)) + 1  # equal parts, and an even number of them
        return [_FilePart(path, start, start + step, header) for start in range(len(header), size, step)]
    return [_FilePart(path)]


def _count_part(part: Any, options: LogOptions, count: Callable[..., Counted]) -> Counted | InputError | None:
    try:
        if isinstance(part, _FilePart):
            if not part.path.exists():
                raise FileNotFoundError(f"A worker cannot see {part.path}. Workers need the files at the same paths.")
            with part.opened() as source:
                return count(source, options, is_whole=False)
        return count(part, options, is_whole=False)
    except EmptyTable:
        return None
    except InputError as error:  # returned, so that workers do not log it as a crash
        return error


@contextmanager
def _client(cluster: Any) -> Iterator[Any]:
    distributed = need("distributed", "`--cluster`")
    if not isinstance(cluster, str):
        yield cluster
        return
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "silence_logs": logging.ERROR}
    try:
        client = (
            distributed.Client(**local)
            if cluster == "local"
            else distributed.Client(cluster, timeout=_SECONDS_TO_CONNECT)
        )
    except (OSError, ValueError):
        raise InputError(
            f"No Dask scheduler answers at {quoted(cluster)}. Check the address, start one with 'dask scheduler', or "
            "pass `--cluster local`."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
        except TimeoutError:
            raise InputError(f"The scheduler has no workers. Start one with 'dask worker {cluster}'.") from None
        yield client


def count_parts(log: Any, options: LogOptions, cluster: Any, count: Callable[..., Counted]) -> Counted | None:
    """Return None if a part is refused or the parts do not join. One reader can then sort the rows, follow a quoted
    cell from one part into the next, or name the faulty line."""
    if hasattr(log, "to_delayed"):
        import dask

        tasks = [
            dask.delayed(_count_part)(part, dask.delayed(options, traverse=False), count) for part in log.to_delayed()
        ]
        if cluster is None:
            return _add_up([dask.compute(*tasks)], options, count)
        with _client(cluster) as client:
            return _add_up([_results(client.compute(tasks), 0, len(tasks))], options, count)
    named = log if isinstance(log, list | tuple) else [log]
    if not all(
        isinstance(each, Stored) or (isinstance(each, str | PathLike) and each != STANDARD_INPUT) for each in named
    ):
        raise InputError("`--cluster` counts files or a Dask DataFrame, not standard input or a table in memory.")
    with open_log(log, options) as opened:
        options, sources = opened.options, opened.sources
        groups = [
            [part for table in group for part in _parts_of(table, sources.path_of(table))] for group in sources.groups
        ]
    with _client(cluster) as client:
        futures = [[client.submit(_count_part, part, options, count, pure=False) for part in group] for group in groups]
        sizes = list(map(len, futures))
        return _add_up([_results(group, sum(sizes[:n]), sum(sizes)) for n, group in enumerate(futures)], options, count)


def _results(futures: list[Any], done: int, total: int) -> Iterator[Any]:
    while futures:
        progress.report("Counting", (done := done + 1) / total)
        try:
            yield futures.pop(0).result()
        except FileNotFoundError as error:
            raise InputError(str(error)) from None


def _add_up(groups: list[Any], options: LogOptions, count: Callable[..., Counted]) -> Counted | None:
    one_log = replace(options, files="one-log")
    totals: list[Any] = []
    try:
        for group in groups:
            parts: list[Any] = []
            for part in filter(None, group):
                if isinstance(part, InputError):
                    raise part
                parts = (
                    [count(parts, one_log, is_whole=False), part] if len(parts) == _ADDED_AT_ONCE else [*parts, part]
                )
            totals += parts if len(groups) == 1 or len(parts) < 2 else [count(parts, one_log, is_whole=False)]
        total = count(totals, one_log if len(groups) == 1 else options)
    except InputError as error:
        if "Workers need" in error.args[0]:
            raise
        return None
    return total
