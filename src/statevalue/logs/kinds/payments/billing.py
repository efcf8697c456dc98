"""Makes a row of each renewal in a billing export, by rules that are learnt from its sample."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, ratio
from statevalue._support.one_offs import large_among, one_offs
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.kinds.payments.cycles import Cycles
from statevalue.logs.kinds.payments.extras import Extras
from statevalue.logs.kinds.payments.invoices import as_table, by_date, by_state
from statevalue.logs.kinds.payments.stages import Stages
from statevalue.logs.rows import Rows, in_whole_episodes
from statevalue.logs.states import StateCoder
from statevalue.tables.cells.times import Clock


class Billing:
    def __init__(self, sample: Rows, states: StateCoder, clock: Clock) -> None:
        """The `sample` has whole episodes, in order."""
        self._states, self._clock = states, clock
        self._plans = plans = len(states)
        self._early_refunds = self._one_offs = 0
        is_terminal = states.absorbing.is_terminal[:plans]
        sample = by_date(sample, states, clock)
        self._cycles = Cycles.of(sample, is_terminal)
        sample, is_extra, _ = self._cycles.charges(sample)
        self._extras = Extras(sample, is_extra, self._cycles.interval)
        sample = self._extras.added(sample, is_extra)
        self._check_intervals(sample)
        sizes = as_table(sample).filter(pl.col("paid") != 0).group_by("state").agg(pl.col("paid").abs().median())
        self._usual = by_state(sizes, plans)
        self._large = large_among(self._sizes(sample))
        self._stages = None
        if states.labels.dtype == pl.String:  # other labels have no room for a word
            self._stages = Stages.of(sample, self._cycles.interval, is_terminal)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._early_refunds:
            notes.append(f"Left out: the refunds of {plural(self._early_refunds, 'customer')} with no payment before.")
        if self._one_offs:
            notes.append(
                f"Capped as one-offs: {plural(self._one_offs, 'payment')} far above all of the customer's others."
            )
        if self._cycles.is_extra.any():
            extras = ", ".join(map(quoted, self._states.labels[: self._plans].filter(self._cycles.is_extra)))
            notes.append(f"The rows of {extras} come between renewals, and were added to the payment before them.")
        if len(self._states) > self._plans:
            example = quoted(self._states.labels[self._plans :].min())
            notes.append(
                f"Free rows, and first payments at another price, have states of their own, such as {example}."
            )
        return notes

    def payments(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Take rows by episode and then by time."""
        for lines in in_whole_episodes(batches):
            rows, is_extra, early_refunds = self._cycles.charges(by_date(lines, self._states, self._clock))
            self._early_refunds += early_refunds
            if len(rows):
                rows = self._capped(self._extras.added(rows, is_extra))
                yield self._stages.applied(rows, self._states) if self._stages else rows

    def _sizes(self, rows: Rows) -> Floats:
        return ratio(np.abs(rows.reward), self._usual[rows.state])

    def _capped(self, rows: Rows) -> Rows:
        places, factors = one_offs(rows.episode, self._sizes(rows), self._large)
        self._one_offs += len(places)
        reward = rows.reward.copy()
        reward[places] *= factors
        return replace(rows, reward=reward)

    def _check_intervals(self, renewals: Rows) -> None:
        if not len(renewals):
            raise InputError("Every amount is negative, and they come at no steady pace, so all look like refunds.")
        slow = self._cycles.slow_customers(renewals)
        if slow is not None:
            plan = f" of {quoted(self._states.labels[slow[0]])}" * (self._plans > 1)
            raise InputError(
                f"Some customers{plan} always wait {slow[1]:g} times as long between payments as most do, so they "
                "seem to be on another plan. Give `--state` a column that tells the two apart, such as the billing "
                "period or the price. It may repeat."
            )
