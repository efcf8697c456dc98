"""Adds extra charges to the renewal before them. A cycle that is still running also gets those that it can expect."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats, first_of_runs, ratio, sum_by
from statevalue.logs.kinds.payments.invoices import folded
from statevalue.logs.rows import Rows


class _Billed:
    """An entry for each renewal."""

    def __init__(self, rows: Rows, is_extra: Flags, interval: Floats, end: float) -> None:
        assert rows.time is not None
        self.renewals = renewals = folded(rows, is_extra)
        cycle, began = np.cumsum(~is_extra) - 1, rows.time[~is_extra]
        self.extras = sum_by(cycle, rows.reward * is_extra, len(renewals))
        is_last = np.roll(first_of_runs(renewals.episode), -1) & ~renewals.is_terminated()
        self.passed = np.where(is_last, np.minimum(ratio(end - began, interval[renewals.state], 1.0), 1), 1.0)
        self.is_over = self.passed == 1
        # Of each extra charge in a cycle that is over: how far into the cycle it came, and its size.
        is_shown = is_extra & self.is_over[cycle]
        self.phase = ratio(rows.time - began[cycle], interval[renewals.state[cycle]])[is_shown]
        self.size = np.abs(rows.reward[is_shown])


class Extras:
    def __init__(self, sample: Rows, is_extra: Flags, interval: Floats) -> None:
        assert sample.time is not None
        self._interval, self._end = interval, float(sample.time.max(initial=-np.inf))
        cycles = _Billed(sample, is_extra, interval, self._end)
        order = np.argsort(cycles.phase)
        self._phase = cycles.phase[order]
        self._to_come = 1 - np.append(0, ratio(np.cumsum(cycles.size[order]), cycles.size.sum()))
        over, extras = cycles.renewals.take(cycles.is_over), cycles.extras[cycles.is_over]
        self._usual = ratio(sum_by(over.state, extras, len(interval)), sum_by(over.state, None, len(interval)))
        # The correlation between a customer's cycles says how far to trust their own mean (Bühlmann, 1967).
        surplus = extras - self._usual[over.state]
        is_later = ~first_of_runs(over.episode)
        pairs = surplus[is_later], np.roll(surplus, 1)[is_later]
        self._alike = float(np.clip(ratio(pairs[0] @ pairs[1], np.prod(np.linalg.norm(pairs, axis=1))), 0, 1))

    def added(self, rows: Rows, is_extra: Flags) -> Rows:
        """Take whole episodes in order, and return their renewals."""
        if not self._phase.size:
            return folded(rows, is_extra)
        cycles = _Billed(rows, is_extra, self._interval, self._end)
        renewals, usual = cycles.renewals, self._usual[cycles.renewals.state]
        own = np.cumsum(first_of_runs(renewals.episode)) - 1
        count, surplus = (sum_by(own, each * cycles.is_over, 0)[own] for each in (1.0, cycles.extras - usual))
        expected = usual + ratio(self._alike * surplus, 1 + (count - 1) * self._alike)
        to_come = self._to_come[np.searchsorted(self._phase, cycles.passed, "right")] * ~cycles.is_over
        return replace(renewals, reward=renewals.reward + expected * to_come)
