"""Some of a log's episodes: their covariates, beside what became of them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, sum_by
from statevalue.counts.episodes import Sample
from statevalue.logs.coding.covariates import Covariates
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ENDED, ends_or_enters

_MOST_ROWS = 30_000  # for speed


class Column(NamedTuple):
    name: str
    is_category: bool
    cells: Floats


def columns_of(covariates: Covariates, values: Floats) -> list[Column]:
    described = zip(covariates.names, covariates.levels, values.T, strict=True)
    return [Column(name, levels is not None, cells) for name, levels, cells in described]


class Total(NamedTuple):
    """By episode."""

    in_all: Floats
    at_first: Floats  # what the first row showed of it


@dataclass(frozen=True, eq=False)
class Histories:
    values: Floats  # the covariates of each row
    episode: Ints  # of each row, from 0
    is_known: Flags  # the rows that show whether the episode ended there
    events: dict[str, Flags]  # the rows at which it did, by what that is called; the first is any ending
    age: Floats  # of the episode at each row
    # These are by episode.
    start: Floats
    length: Floats  # so far
    totals: dict[str, Total] = field(default_factory=dict)

    @classmethod
    def of_steps(cls, sample: Sample, absorbing: Absorbing) -> Self:
        steps = sample.steps.take(sample.steps.episode % (len(sample.steps) // _MOST_ROWS + 1) == 0)
        assert steps.covariates is not None
        is_first = first_of_runs(steps.episode)
        episode = np.cumsum(is_first) - 1
        is_known = (steps.outcome != CENSORED) & ~absorbing.is_terminal[steps.state]
        events = {"ended": ends_or_enters(steps.outcome, absorbing.is_terminal) & is_known}
        if absorbing.has_goal:
            events["reached the goal"] = ends_or_enters(steps.outcome, absorbing.is_goal) & (steps.outcome != ENDED)
        lasts = np.ones(len(steps)) if steps.elapsed is None else np.nan_to_num(steps.elapsed)
        before = np.cumsum(lasts) - lasts
        totals = {
            name: Total(sum_by(episode, steps.reward * times, 0), steps.reward[is_first])
            for name, times in {"total reward": np.ones(len(steps)), "reward times its length": lasts}.items()
        }
        start = (0 * lasts if steps.time is None else steps.time)[is_first]
        age = before - before[is_first][episode]
        return cls(steps.covariates, episode, is_known, events, age, start, sum_by(episode, lasts, 0), totals)

    @classmethod
    def of_purchases(cls, purchases: Purchases) -> Self:
        """Each customer is one row."""
        assert purchases.covariates is not None
        some = np.arange(0, len(purchases.ids), len(purchases.ids) // _MOST_ROWS + 1)
        first, last, zeros = purchases.first[some], purchases.last[some], np.zeros(len(some))
        totals = {
            "total spend": Total(np.add.reduceat(purchases.amount, purchases.first)[some], purchases.amount[first]),
            "number of purchases": Total(last - first + 1.0, zeros),
            "last purchase": Total(purchases.time[last], purchases.time[first]),
        }
        events, start = {"left": purchases.has_left[some]}, purchases.time[first]
        return cls(purchases.covariates[some], np.arange(len(some)), zeros == 0, events, zeros, start, zeros, totals)

    @cached_property
    def is_first(self) -> Flags:
        return first_of_runs(self.episode)

    def with_any(self, rows: Flags) -> Flags:
        """Mark the episodes that have any of some rows."""
        return sum_by(self.episode, rows, 0) > 0
