"""How long each state's next row takes to come, and so what a silence says.

S(t) is the Kaplan-Meier chance that no row has followed by time t, censored at the end of the log. What is left of it
in the end, S(∞), is the chance of ending. An episode that has been silent for t is still active with the chance
1 − S(∞) / S(t).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Array, Floats, Ints, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue.logs.schema.spans import DAY, MONTH
from statevalue.logs.steps import ENDED, Steps

# For memory. The bands of time, and the states with gaps of their own. The others share theirs, as group 0.
_MOST_BANDS, _MOST_GROUPS, _GAPS_FOR_BANDS = 256, 2000, 100_000
# A judgement. A page needs so many gaps to have its own. Every plan has its own, since each has its own interval.
_FEWEST_GAPS = 30
# A judgement. A state's next row is due once this share of them have come.
_DUE = 0.8
# A judgement. After that, at least this share of those who were silent then count as at risk. Otherwise a stray return
# after a very long silence would stand for a great many.
_LEAST_AT_RISK = 0.25
# Derived. Jeffreys' prior is worth half an event.
_PRIOR_GAPS = 0.5
# A judgement. The unit of billing divides each plan's usual interval to within this share, if one of so many parts of
# the commonest does.
_NEARLY_WHOLE, _MOST_PARTS = 0.03, 31
_SHORTEST_MONTH = 28
_ROUNDING = 1e-9


@dataclass(frozen=True)
class GapClock:
    """Turns the steps' times into those in which gaps are measured."""

    day_starts: float | None = None  # what makes times local, if only their dates count
    counts_months: bool = False  # every month is equally long, so that a monthly bill always has the same gap
    last_day: int = 31  # of the month, on which anyone was seen to pay

    def of(self, time: Floats) -> Floats:
        if self.day_starts is None:
            return time
        day = np.floor((time + self.day_starts) / DAY)
        if not self.counts_months:
            return day * DAY
        month = day.astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)
        return np.asarray(month * MONTH + (np.minimum(self._days_of_month(time), _SHORTEST_MONTH) - 1) * DAY)

    def of_end(self, time: float) -> float:
        """The last days of a month count as one, which is not over until all that have payments are."""
        end, next_day = self.of(np.array([time, time + DAY])).tolist()
        is_unfinished = self.counts_months and end == next_day and self._days_of_month(np.array([time])) < self.last_day
        return float(end - DAY / 2 * bool(is_unfinished))

    def _days_of_month(self, time: Floats) -> Ints:
        date = np.floor((time + (self.day_starts or 0.0)) / DAY).astype(np.int64).astype("M8[D]")
        return np.asarray((date - date.astype("M8[M]")).astype(np.int64) + 1)

    def fitted(self, moves: Steps) -> Self:
        """Count in months if most of these rows keep the day of the month."""
        assert moves.time is not None
        assert moves.next_time is not None
        if self.day_starts is None or not len(moves):
            return self
        in_months = replace(self, counts_months=True, last_day=int(self._days_of_month(moves.next_time).max()))
        months = (in_months.of(moves.next_time) - in_months.of(moves.time)) / MONTH
        return replace(
            in_months, counts_months=bool(np.mean((months > 0) & np.isclose(months, np.round(months))) > 0.5)
        )


@dataclass(frozen=True, eq=False)
class Gaps:
    clock: GapClock
    end: float  # the last time that was watched, by that clock
    edges: Floats  # the longest gap of each band
    group: Ints  # by state
    chance: Floats  # by group and band: that of the gap, if another row comes
    ending: Floats  # by group: S(∞)
    successors: Sparse  # for each group and band in turn, the share of its moves that led to each state

    @classmethod
    def of(cls, batches: Iterable[Steps], states: int, clock: GapClock, end: float, *, are_plans: bool) -> Self:
        """Take steps with their `next_time`, which can be gone through twice. Closed ones say nothing of silence."""
        seen, some = np.zeros(states), []
        for steps in batches:
            moves = steps.take(steps.outcome >= 0)
            seen += sum_by(moves.state, None, states)
            some.append(moves.take(slice(None, None, len(moves) // _GAPS_FOR_BANDS + 1)))
        moves = Steps.concatenate(some)
        clock = clock.fitted(moves)
        busiest = np.argsort(-seen, kind="stable")[:_MOST_GROUPS]
        busiest = busiest if are_plans else busiest[seen[busiest] >= _FEWEST_GAPS]
        group = np.zeros(states, np.intp)
        group[busiest] = 1 + np.arange(len(busiest))
        edges = _edges(_gaps_of(moves, clock))
        empty = np.zeros(0)
        unfitted = cls(clock, clock.of_end(end), edges, group, empty, empty, sp.csr_array((1, 1)))
        return unfitted._fitted(batches)

    @classmethod
    def within(cls, longest: float, sample: Steps, states: int, clock: GapClock, end: float) -> Self:
        """Take whole episodes in order, which a silence of over the `longest` gap has ended.

        Part of a gap of that length is added to each group, so that a few short ones do not rule it out.
        """
        steps = with_next_times(sample)
        gaps = cls.of(
            [replace(steps, closes=steps.closes & (steps.outcome != ENDED))], states, clock, end, are_plans=True
        )
        seen = sum_by(gaps.group[steps.state], steps.outcome >= 0, len(gaps.chance))[:, None]
        chance = np.column_stack([gaps.chance * seen, np.full(len(seen), _PRIOR_GAPS)]) / (seen + _PRIOR_GAPS)
        bands = np.arange(gaps.chance.size)
        wider = sp.csr_array(
            (np.ones(len(bands)), (bands + bands // len(gaps.edges), bands)), (chance.size, len(bands))
        )
        edges = np.append(gaps.edges, max(longest, gaps.edges[-1]))
        return replace(gaps, edges=edges, chance=chance, successors=sp.csr_array(wider @ gaps.successors))

    def silence(self, steps: Steps) -> Floats:
        """How long the log goes on after each step's row."""
        assert steps.time is not None
        return np.maximum(self.end - self.clock.of(steps.time), 0.0)

    def bands_past(self, steps: Steps) -> Ints:
        """The number of bands whose gaps would have shown by the end of the log."""
        return np.searchsorted(self.edges, self.silence(steps) * (1 + _ROUNDING), "right")

    def pending(self, steps: Steps, chance: Floats | None = None) -> Floats:
        """The share of next rows that would not have come yet, under these or the fitted chances."""
        chance = self.chance if chance is None else chance
        later = np.column_stack([np.cumsum(chance[:, ::-1], axis=1)[:, ::-1], np.zeros(len(chance))])
        later[~self.chance.any(axis=1)] = 1.0  # nothing is known of when
        return np.asarray(later[self.group[steps.state], self.bands_past(steps)])

    def weighted(self, worth: Array) -> Floats:
        """The chances, each times the mean `worth` of the states that such gaps led to."""
        led_to, is_seen = ((self.successors @ each).reshape(self.chance.shape) for each in (worth, np.ones(len(worth))))
        usual = ratio((self.chance * led_to).sum(axis=1), (self.chance * is_seen).sum(axis=1), 1.0)
        return np.asarray(self.chance * np.where(is_seen > 0, led_to, usual[:, None]))

    def band_at(self, share: float) -> Ints:
        """By group, the band in which so many of the next rows have come."""
        return np.asarray((np.cumsum(self.chance, axis=1) >= share).argmax(axis=1))

    @property
    def due(self) -> Ints:
        return self.band_at(_DUE)

    @property
    def usual(self) -> Floats:
        """The median gap of each state, or 0 if none was seen."""
        return np.asarray((self.edges[self.band_at(0.5)] * self.chance.any(axis=1))[self.group])

    def common_interval(self, rows: Floats) -> float:
        """A length of which every plan's billing interval is a multiple. `rows` counts those of each state."""
        usual = self.usual
        rows = rows * (usual > 0)
        if not rows.any():
            return MONTH if self.clock.day_starts is not None else 1.0
        units = usual[rows.argmax()] / np.arange(1, _MOST_PARTS + 1)
        multiples = usual[rows > 0] / units[:, None]
        errors = np.abs(np.maximum(np.round(multiples), 1) / multiples - 1) * np.minimum(
            rows[rows > 0] / _FEWEST_GAPS, 1
        )
        return float(units[np.maximum(errors.max(axis=1), _NEARLY_WHOLE).argmin()])

    def take(self, codes: Ints) -> Self:
        """For some of the states."""
        return replace(self, group=self.group[codes], successors=sp.csr_array(self.successors[:, codes]))

    def _fitted(self, batches: Iterable[Steps]) -> Self:
        groups, bands, states = int(self.group.max()) + 1, len(self.edges), len(self.group)
        came, lost = np.zeros((2, groups * (bands + 1)))
        successors = sp.csr_array((groups * bands, states))
        for steps in batches:
            steps = steps.take(~steps.closes)
            group, past = self.group[steps.state], self.bands_past(steps)
            band = np.full(len(steps), bands)
            moved = np.flatnonzero(steps.outcome >= 0)
            gaps = _gaps_of(steps.take(moved), self.clock)
            band[moved] = np.minimum(np.searchsorted(self.edges, gaps * (1 - _ROUNDING)), bands - 1)
            shown = band < past
            came += sum_by((group * (bands + 1) + band)[shown], None, len(came))
            lost += sum_by((group * (bands + 1) + past)[~shown], None, len(came))
            entries = ((group * bands + band)[shown], steps.outcome[shown])
            successors += sp.csr_array((np.ones(len(entries[0])), entries), successors.shape)
        came, lost = came.reshape(groups, -1), lost.reshape(groups, -1)
        came[0], lost[0] = came.sum(axis=0), lost.sum(axis=0)  # the rare states go by all
        at_risk = came.sum(axis=1, keepdims=True) - np.cumsum(came, axis=1) + came
        at_risk = (at_risk + lost.sum(axis=1, keepdims=True) - np.cumsum(lost, axis=1))[:, :-1]
        came = came[:, :-1]
        is_late = np.cumsum(came, axis=1) - came >= _DUE * came.sum(axis=1, keepdims=True)
        least = _LEAST_AT_RISK * np.where(is_late, np.inf, at_risk - came).min(
            axis=1, keepdims=True, initial=came.sum()
        )
        survival = np.cumprod(1 - ratio(came, np.maximum(at_risk, least * is_late)), axis=1)
        drops = -np.diff(survival, prepend=1.0)
        shares = sp.diags_array(ratio(np.ones(1), successors @ np.ones(states))) @ successors
        chance = ratio(drops, drops.sum(axis=1, keepdims=True))
        return replace(
            self, chance=chance, ending=np.asarray(survival[:, -1], np.float64), successors=sp.csr_array(shares)
        )


def with_next_times(steps: Steps) -> Steps:
    """Take whole episodes in order. Give back what a step lost by being near the end of the log."""
    assert steps.time is not None
    is_followed = (np.diff(steps.episode, append=-1) == 0) & ~steps.closes
    outcome = np.where(is_followed, np.roll(steps.state, -1), steps.outcome)
    return replace(steps, outcome=outcome, next_time=np.where(is_followed, np.roll(steps.time, -1), np.inf))


def _gaps_of(moves: Steps, clock: GapClock) -> Floats:
    assert moves.time is not None
    assert moves.next_time is not None
    return np.maximum(clock.of(moves.next_time) - clock.of(moves.time), 0.0)


def _edges(gaps: Floats) -> Floats:
    """Every distinct gap if they are few, and else quantiles that are closer together among the longest."""
    edges = np.unique(gaps) if gaps.size else np.zeros(1)
    if len(edges) > _MOST_BANDS:
        edges = np.unique(np.quantile(gaps, 1 - np.linspace(0, 1, _MOST_BANDS, endpoint=False) ** 2, method="lower"))
    return np.asarray(edges[np.append(np.diff(edges) > _ROUNDING * edges[1:], True)])
