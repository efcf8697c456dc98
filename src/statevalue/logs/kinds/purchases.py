"""A log of bare purchases: each customer's orders by day, and states that say how long ago the last one was."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, gathered
from statevalue.errors import InputError, plural
from statevalue.logs.rows import Rows
from statevalue.logs.schema.spans import Span

# A judgement. Fewer periods cannot show who comes back after a silence.
_FEWEST_PERIODS = 3
# A judgement. Recency has a band for each period up to this, and then bands that double.
_FINE_BANDS = 6
# A judgement. This share of the customers may have stray first dates, unless the earliest lengthens the log by at most
# so much.
_STRAY, _SLOW_START = 0.005, 0.25


@dataclass(frozen=True, eq=False)
class Purchases:
    """An entry for each customer and day with any, by customer and then by day. Customers are numbered from 0."""

    customer: Ints
    time: Floats  # the start of the local day, in microseconds since 1970, or else the log's own number
    amount: Floats
    end: float  # the first time that was not watched
    tick: float  # the least step between times, or 0
    has_dates: bool
    # These are by customer.
    ids: pl.Series
    has_left: Flags  # a flag says so
    multiplier: Floats | None = None  # of `--amount`
    segment: Ints | None = None
    covariates: Floats | None = None  # those of the first row, since a later one may give away what followed

    @cached_property
    def first(self) -> Ints:
        """The place of each customer's first entry."""
        return np.flatnonzero(first_of_runs(self.customer))

    @property
    def last(self) -> Ints:
        return np.asarray(np.append(self.first[1:], len(self.customer)) - 1)

    @cached_property
    def start(self) -> float:
        """When the log begins, but for stray rows that are long before all the rest."""
        early = float(np.quantile(self.time[self.first], _STRAY, method="lower"))
        first = float(self.time.min())
        return first if early - first <= _SLOW_START * (self.end - early) else early

    @property
    def span(self) -> float:
        return self.end - self.start

    @cached_property
    def orders(self) -> Self:
        """A day with a negative amount is a refund of the order before it, unless most of a customer's are so."""
        is_refund = (self.amount < 0) & ~first_of_runs(self.customer)
        if not is_refund.any():
            return self
        is_refund &= (np.add.reduceat(np.sign(self.amount), self.first) >= 0)[self.customer]
        kept = np.flatnonzero(~is_refund)
        return replace(
            self, customer=self.customer[kept], time=self.time[kept], amount=np.add.reduceat(self.amount, kept)
        )

    def of_customers(self, which: Flags) -> Self:
        is_kept = which[self.customer]
        return replace(
            self,
            customer=(np.cumsum(which, dtype=np.int32) - 1)[self.customer[is_kept]],
            time=self.time[is_kept],
            amount=self.amount[is_kept],
            ids=self.ids.filter(which),
            has_left=self.has_left[which],
            multiplier=None if self.multiplier is None else self.multiplier[which],
            segment=None,
            covariates=None if self.covariates is None else self.covariates[which],
        )

    def before(self, end: float) -> Self:
        """The log as it was at an earlier time."""
        is_kept = self.time < end
        known = replace(self, customer=self.customer[is_kept], time=self.time[is_kept], amount=self.amount[is_kept])
        known = replace(known, end=end, has_left=self.has_left & is_kept[self.last], multiplier=None)
        return known.of_customers(is_kept[self.first])


def by_day(rows: Rows, day: Floats, *, counts_orders: bool) -> tuple[Ints, Floats, Floats]:
    """Take whole episodes in order. Where orders are counted, rows with the same time are lines of one."""
    assert rows.time is not None
    is_new = first_of_runs(rows.episode)
    amount = rows.reward
    if counts_orders:
        amount = (is_new | first_of_runs(rows.time)).astype(np.float64)
    first = np.flatnonzero(is_new | first_of_runs(day))
    return rows.episode[first], day[first], np.add.reduceat(amount, first)


def check_has_history(span: float, every: Span) -> None:
    periods = int(span / every.size + 0.1)  # since months differ in length
    if periods < _FEWEST_PERIODS:
        raise InputError(
            f"These purchases cover {plural(periods, 'whole period')} of `--every {every}`, and it takes "
            f"{_FEWEST_PERIODS} to learn who comes back. Use a shorter period, or a longer log."
        )


@dataclass(frozen=True, eq=False)
class Recency:
    """Bands of the number of periods since the last purchase."""

    edges: Ints
    every: Span

    @classmethod
    def up_to(cls, periods: float, every: Span) -> Self:
        edges = [0, 1]
        while (edges[-1] + 1 if edges[-1] < _FINE_BANDS else 2 * edges[-1]) <= periods:
            edges.append(edges[-1] + 1 if edges[-1] < _FINE_BANDS else 2 * edges[-1])
        return cls(np.array(edges), every)

    @property
    def labels(self) -> pl.Series:
        counted = self.every.counted
        names = [f"last bought under {counted(1)} ago"]
        for first, following in zip(self.edges[1:].tolist(), self.edges[2:].tolist(), strict=False):
            ago = counted(first) if following == first + 1 else f"{first} to {counted(following - 1)}"
            names.append(f"last bought {ago} ago")
        return pl.Series([*names, f"last bought {counted(int(self.edges[-1]))} ago or more"])


@dataclass(frozen=True, eq=False)
class RecencyStates:
    """The states of the plain chain of purchases."""

    edges: Ints
    codes: Ints

    def state(self, own: Ints, stretch: Ints) -> Ints:
        """Purchases have no state of their `own`."""
        return gathered(self.codes, stretch)
