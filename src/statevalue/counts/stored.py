"""`count`: a log boiled down to counts, which add up and serve at any discount."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.atomic import check_destination
from statevalue._support.summary import Summary
from statevalue.counts.counter import Transitions
from statevalue.counts.counting import count_log
from statevalue.errors import InputError, plural
from statevalue.logs.columns import columns_used
from statevalue.logs.log import Log, open_log
from statevalue.logs.options import LogOptions
from statevalue.logs.steps import Steps
from statevalue.logs.stored_counts import KINDS, OUTCOMES, rules_of, transitions_in
from statevalue.storage.files import Stored


class Counts(Stored):
    """Pass it to `estimate` or `count` in place of a log. `a + b` is the counts of a's log followed by b's."""

    def __init__(
        self, frame: pl.DataFrame, description: dict[str, Any], files: str | None = None, columns: str = ""
    ) -> None:
        super().__init__(frame, description, "the counts")
        self._files = files
        sizes = [plural(description["rows"], "row"), plural(transitions_in(self).height, "distinct transition")]
        self.summary = Summary({"Counted": ", ".join(sizes), "Columns": columns or ", ".join(description["roles"])})

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        return count_here([self, other], LogOptions(files=self._files or other._files))

    def __radd__(self, other: int) -> "Counts":
        return self if other == 0 else NotImplemented  # for sum()

    def to_polars(self) -> pl.DataFrame:
        """Return the transitions that are settled. Each episode's last row waits until values are asked for."""
        columns = "state", "outcome", "next_state", "count", "reward_mean", "reward_spread"
        return transitions_in(self).select(columns).sort(columns[:3])

    def __repr__(self) -> str:
        return f"<Counts of {self.summary.facts['Counted']}>"


def count(log: Any, *, output: str | PathLike[str] | None = None, cluster: Any = None, **options: Any) -> Counts:
    """Count logs, counts or both, and save the result to `output` if given. Other keywords are those of `estimate`.

    `cluster` is a Dask scheduler's address, a client, or "local".
    """
    if output is not None:
        check_destination(Path(output), log)
        if Path(output).suffix.lower() != ".counts":
            raise InputError(f"End the name of {output} in .counts, so that it is not taken for a log.")
    log_options = LogOptions(**options)
    counts = count_on_cluster(log, log_options, cluster) or count_here(log, log_options)
    if output is not None:
        counts.save(output)
    return counts


def count_on_cluster(log: Any, options: LogOptions, cluster: Any) -> Counts | None:
    """Return None if no cluster is asked for, or if the log has to be read in one place after all."""
    if cluster is None and not hasattr(log, "to_delayed"):
        return None
    from statevalue.counts.cluster import count_parts

    return count_parts(log, options, cluster, count_here)


def count_here(source: Any, options: LogOptions, *, is_whole: bool = True) -> Counts:
    with open_log(source, options) as log:

        def consume(batches: Iterator[Steps]) -> Transitions:
            return count_log(log, batches, None, finds_starts=False).transitions

        transitions = log.read(consume, keeps_fringe=True, is_whole=is_whole)
    description = {
        "kind": "counts",
        "rules": rules_of(log.options),
        "roles": list(log.roles),
        "rows": log.rows,
        "terminated_varies": log.episodes.flag_varies,
    }
    frame = pl.concat([_by_label(log, transitions), log.fringe_table()], how="diagonal")
    return Counts(frame, description, options.files, columns_used(log.roles))


def _by_label(log: Log, transitions: Transitions) -> pl.DataFrame:
    labels, outcome = log.states.labels.rechunk(), pl.Series(transitions.outcome)
    labels = labels.cast(pl.String) if labels.dtype == pl.Null else labels
    columns = {
        "kind": pl.repeat("transition", len(transitions), dtype=KINDS, eager=True),
        "state": labels.gather(transitions.state),
        "outcome": OUTCOMES.categories.cast(OUTCOMES).gather(-np.minimum(transitions.outcome, 0)),
        "next_state": labels.gather(outcome.set(outcome < 0, None)),
        "count": transitions.count,
        "reward_mean": transitions.mean,
        "reward_spread": transitions.spread,
    }
    return pl.DataFrame(columns)
