"""Counts the parts of a log on Dask workers, with the code that one machine uses, and adds them up in order."""

import logging
import multiprocessing
import pkgutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from typing import Any, Protocol, TypeAlias

from statevalue import _shell
from statevalue._support import progress
from statevalue._support.extras import need
from statevalue.counts.counts import Counts, count_here, options_with
from statevalue.counts.parts import FilePart, parts_of
from statevalue.errors import EmptyTable, InputError, quoted
from statevalue.logs.inputs import Wants, open_log_sources
from statevalue.logs.schema.options import LogOptions
from statevalue.storage.stored import Stored
from statevalue.tables.sources import STANDARD_INPUT, each_source, is_dask_frame

FromDask: TypeAlias = Any  # Dask is optional, so its types are not known here
PartCounts: TypeAlias = Counts | InputError | None  # None for a part with no rows

_SECONDS_TO_CONNECT = 4
_SECONDS_FOR_A_WORKER = 60
_SECONDS_BETWEEN_CHECKS = 5
_ADDED_AT_ONCE = 16
_VERSION = "statevalue:__version__"


class Client(Protocol):
    """A Dask client, or a cluster such as `LocalCluster`."""

    @property
    def scheduler_info(self) -> object: ...


class UnfitCluster(InputError):
    """A worker cannot see a file, or lacks this version of the package. One reader would only hide that."""


def count_on_cluster(log: object, options: LogOptions, cluster: str | Client | None, wants: Wants) -> Counts | None:
    """Return None if no cluster is asked for, or if a part is refused or the parts do not join.

    One reader can then sort the rows, follow a quoted cell from one part into the next, or name the faulty line.
    """
    if is_dask_frame(log):
        with _losses_explained():
            return _count_partitions(log, options, cluster, wants)
    if cluster is None:
        return None
    groups, options = _parts_by_source(log, options)
    with _losses_explained(), _client(cluster) as client:
        _check_versions(client)
        futures = [[client.submit(_count_part, part, options, wants, pure=False) for part in group] for group in groups]
        sizes = list(map(len, futures))
        return _add_up(
            [_results(client, group, sum(sizes[:n]), sum(sizes)) for n, group in enumerate(futures)], options
        )


def _count_partitions(
    frame: FromDask, options: LogOptions, cluster: str | Client | None, wants: Wants
) -> Counts | None:
    import dask

    settings = [dask.delayed(each, traverse=False) for each in (options, wants)]
    tasks = [dask.delayed(_count_part)(part, *settings) for part in frame.to_delayed()]
    if cluster is None:
        cluster = _default_client()
    if cluster is None:
        return _add_up([dask.compute(*tasks)], options)
    with _client(cluster) as client:
        _check_versions(client)
        return _add_up([_results(client, client.compute(tasks), 0, len(tasks))], options)


def _parts_by_source(log: object, options: LogOptions) -> tuple[list[list[FilePart | Counts]], LogOptions]:
    for source in each_source(log):
        if not isinstance(source, Counts | str | PathLike) or source == STANDARD_INPUT:
            raise InputError("`--cluster` counts files or a Dask DataFrame, not standard input or a table in memory.")
    groups: list[list[FilePart | Counts]] = []
    with open_log_sources(log, options) as sources:
        for group in sources.groups:
            groups.append([])
            for table in group:
                if isinstance(table, Stored):
                    groups[-1].append(Counts.from_stored(table))
                else:
                    groups[-1] += parts_of(table, sources.path_of(table))
    stored = [part for group in groups for part in group if isinstance(part, Counts)]
    return groups, options_with(stored, options)


def _count_part(part: object, options: LogOptions, wants: Wants) -> PartCounts:
    """An error is returned, so that workers do not log it as a crash."""
    try:
        if not isinstance(part, FilePart):
            return count_here(part, options, wants, is_a_slice=True)
        if not part.path.exists():
            return UnfitCluster(f"A worker cannot see {part.path}. Workers need the files at the same paths.")
        with part.opened() as source:
            return count_here(source, options, wants, is_a_slice=True)
    except EmptyTable:
        return None
    except InputError as error:
        return error
    except OSError as error:  # such as no room for the copy of a part, which one reader does not need
        return InputError(str(error))


@contextmanager
def _losses_explained() -> Iterator[None]:
    try:
        yield
    except CancelledError:
        raise InputError(
            "The Dask scheduler went away or cancelled the work, so nothing was counted. Check that it is running, "
            "and try again."
        ) from None
    except Exception as error:
        distributed = sys.modules.get("distributed")  # a Dask DataFrame can be counted without it
        if distributed is None or not isinstance(error, distributed.KilledWorker):
            raise
        raise InputError(
            "Each Dask worker that tried one part of the log died, so nothing was counted. The usual cause is too "
            "little memory. Give each worker more, or count without `--cluster`."
        ) from None


@contextmanager
def _client(cluster: str | Client) -> Iterator[FromDask]:
    distributed = need("distributed", "`--cluster`")
    if isinstance(cluster, distributed.Client):
        yield cluster
    elif cluster == "local":
        with _local_cluster(distributed) as local, _connected(distributed, local) as client:
            yield client
    elif isinstance(cluster, str):
        with _connected(distributed, cluster) as client:
            try:
                client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
            except TimeoutError:
                command = _shell.join(["dask", "worker", cluster])
                raise InputError(f"The scheduler has no workers. Start one with: {command}") from None
            yield client
    elif hasattr(cluster, "scheduler_address"):
        with _connected(distributed, cluster) as client:  # it may start its workers only once there is work
            yield client
    else:
        raise InputError(
            f"`--cluster` takes 'local', a scheduler's address, a Dask client or a Dask cluster, not {quoted(cluster)}."
        )


def _connected(distributed: FromDask, cluster: object) -> FromDask:
    try:
        return distributed.Client(cluster, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, RuntimeError, ValueError):
        address = getattr(cluster, "scheduler_address", cluster)
        raise InputError(
            f"No Dask scheduler answers at {quoted(address)}. Check the address, start one with 'dask scheduler', or "
            "pass `--cluster local`."
        ) from None


def _local_cluster(distributed: FromDask) -> FromDask:
    _check_main_guard()
    return distributed.LocalCluster(
        host="127.0.0.1",
        threads_per_worker=1,
        silence_logs=logging.CRITICAL,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # even with no dashboard, it would take port 8787
    )


def _check_main_guard() -> None:
    """A new process imports the main script again. Try that once, since Dask fails at it with pages of tracebacks."""
    is_importing_main = getattr(multiprocessing.current_process(), "_inheriting", False)
    if is_importing_main:  # this is the trial, and no guard has stopped it
        sys.exit(1)
    trial = multiprocessing.get_context("spawn").Process()
    trial.start()
    trial.join()
    if trial.exitcode != 0:
        raise InputError(
            "`--cluster local` starts workers that each import your script again. Keep the script in a file, and put "
            'its work under the line: if __name__ == "__main__":'
        )


def _results(client: FromDask, futures: list[FromDask], done: int, total: int) -> Iterator[PartCounts]:
    while futures:  # a future that is let go frees its memory
        done += 1
        progress.report("Counting", done / total)
        while not _finishes_soon(futures[0]):
            _check_versions(client)  # a worker may have joined since
        yield futures.pop(0).result()


def _finishes_soon(future: FromDask) -> bool:
    with suppress(TimeoutError):
        future.exception(_SECONDS_BETWEEN_CHECKS)
    return bool(future.done())


def _default_client() -> FromDask:
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _check_versions(client: FromDask) -> None:
    """Dask waits for ever on a task that it cannot unpickle. So this asks with the standard library alone."""
    ours = pkgutil.resolve_name(_VERSION)
    found = client.run(pkgutil.resolve_name, _VERSION, on_error="return")
    theirs = {f"worker at {address}": version for address, version in found.items()}
    try:
        theirs["scheduler"] = client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
    except (ImportError, AttributeError) as error:
        theirs["scheduler"] = error
    for name, version in theirs.items():
        if version != ours and not isinstance(version, OSError):  # a worker that has just left does no harm
            has = f"has statevalue {version}" if isinstance(version, str) else "cannot import statevalue"
            raise UnfitCluster(
                f"The Dask {name} {has}, and this program has {ours}. Install the same version on the scheduler and "
                "on every worker, and restart them."
            )


def _add_up(groups: Sequence[Iterable[PartCounts]], options: LogOptions) -> Counts | None:
    """Each group is one source, whose parts are one log."""
    one_log = replace(options, files="one-log")
    try:
        if len(groups) == 1:
            return count_here(_few_parts(groups[0], one_log), one_log)
        totals = []
        for group in groups:
            parts = _few_parts(group, one_log)
            if len(parts) > 1:
                parts = [count_here(parts, one_log, is_a_slice=True)]
            totals += parts
        return count_here(totals, options)
    except UnfitCluster:
        raise
    except InputError:
        return None


def _few_parts(group: Iterable[PartCounts], one_log: LogOptions) -> list[Counts]:
    """Add up a source's parts as they come, so that only a few are held at once."""
    parts: list[Counts] = []
    for part in group:
        if isinstance(part, InputError):
            raise part
        if len(parts) == _ADDED_AT_ONCE:
            parts = [count_here(parts, one_log, is_a_slice=True)]
        if part is not None:
            parts.append(part)
    return parts
