"""Gives states of their own to a plan's free rows and, where they cost more or less, to its first payments.

In the plan's own state, a trial, a set-up fee or an introductory price would be taken to recur for ever.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue.logs.kinds.payments.cycles import NEAR
from statevalue.logs.rows import Rows
from statevalue.logs.states import StateCoder

# A judgement. Up to so many first payments are set apart. It takes so many customers to show that one differs from the
# next, by over this share and so many standard errors.
_MOST_STAGES, _FEWEST_CUSTOMERS, _LEAST_CHANGE, _CLEARLY = 12, 10, 0.05, 4.0
# A judgement. Customers who show as the log begins are judged by themselves if they are under this share.
_NEARLY_ALL = 0.9
# A judgement. A plan is a paid one if over this share of its rows are not free.
_PAID = 0.25
_NAMES = ["trial", "no charge", *(f"payment {number}" for number in range(1, _MOST_STAGES + 1))]


@dataclass(frozen=True, eq=False)
class Stages:
    is_paid: Flags  # by plan: its free rows are the exception
    stages: Ints  # by plan: how many first payments are set apart
    new_after: Floats  # by plan: a customer who shows by this time had been paying before the log began

    @classmethod
    def of(cls, sample: Rows, interval: Floats, is_terminal: Flags) -> Self:
        assert sample.time is not None
        plans = len(interval)
        is_paid = sum_by(sample.state, sample.reward != 0, plans) > _PAID * sum_by(sample.state, None, plans)
        paid = sample.take(sample.reward != 0)
        new_after = sample.time.min() + (1 + NEAR / 2) * interval
        if not len(paid):
            return cls(is_paid, np.zeros(plans, np.intp), new_after)
        number, is_early = _numbers(paid), _are_early(paid, new_after)
        if is_early.mean() > _NEARLY_ALL:
            is_early, new_after = np.zeros(len(paid), bool), new_after - np.inf
        is_pair = ~np.roll(first_of_runs(paid.episode) | first_of_runs(paid.state), -1) & (number <= _MOST_STAGES)
        cell = (2 * paid.state.astype(np.intp) + is_early) * _MOST_STAGES + number - 1
        drop = paid.reward - np.roll(paid.reward, -1)
        count, drops, squares, sizes = (
            sum_by(cell[is_pair], each[is_pair], 2 * plans * _MOST_STAGES).reshape(plans, 2, -1)
            for each in (np.ones(len(paid)), drop, drop**2, np.abs(paid.reward - drop))
        )
        change = ratio(drops, sizes)
        is_clear = np.abs(drops) > _CLEARLY * np.sqrt(np.maximum(squares - ratio(drops**2, count), 0))
        differs = ((count >= _FEWEST_CUSTOMERS) & is_clear & (np.abs(change) > _LEAST_CHANGE))[:, 0]
        stages = (differs * np.arange(1, _MOST_STAGES + 1)).max(axis=1)
        # The early customers were new too if their first payments differ in the same way.
        are_new = (differs * change[:, 0] * (change[:, 1] - change[:, 0] / 2)).sum(axis=1) > 0
        return cls(is_paid & ~is_terminal, stages * ~is_terminal, np.where(are_new, -np.inf, new_after))

    def applied(self, rows: Rows, states: StateCoder) -> Rows:
        number = _numbers(rows)
        is_free = (rows.reward == 0) & self.is_paid[rows.state]
        is_first = (rows.reward != 0) & (number <= self.stages[rows.state]) & ~_are_early(rows, self.new_after)
        apart = np.flatnonzero(is_free | is_first)
        if not apart.size:
            return rows
        name = np.where(is_free, np.minimum(number, 1), 1 + number)[apart]
        labels = states.labels.gather(rows.state[apart]) + " (" + pl.Series(_NAMES).gather(name) + ")"
        state = rows.state.copy()
        state[apart] = states.encode(labels)
        return replace(rows, state=state)


def _numbers(rows: Rows) -> Ints:
    """How many payments each row's episode has made by then."""
    pays = rows.reward != 0
    through = np.cumsum(pays)
    return np.asarray(through - np.maximum.accumulate((through - pays) * first_of_runs(rows.episode)))


def _are_early(rows: Rows, new_after: Floats) -> Flags:
    assert rows.time is not None
    first = np.maximum.accumulate(np.arange(len(rows)) * first_of_runs(rows.episode))
    return np.asarray(rows.time[first] <= new_after[rows.state[first]])
