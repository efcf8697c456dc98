"""Each customer's purchase days and spending by period, with the periods counted back from the end of the log."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, places_within
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.spans import DAY, MONTH
from statevalue.models.amounts import Spending

# A judgement. A period is a month if the log covers so many. Otherwise the log is cut into about so many periods.
_MONTHS, _PERIODS = (5.5, 240), 40
_HARDLY_ANY = 0.1  # of the gaps between orders
# For speed. The share of the first period that follows the first purchase is rounded to one of so many values.
_SHARES = 4


@dataclass(frozen=True, eq=False)
class Periods:
    starts: Floats  # and the end of the last
    length: float

    @classmethod
    def of(cls, purchases: Purchases) -> Self:
        span, tick = purchases.span, purchases.tick
        if (
            purchases.has_dates
            and span / MONTH <= _MONTHS[1]
            and (span / MONTH >= _MONTHS[0] or _are_monthly(purchases))
        ):
            end = np.datetime64(int(purchases.end // DAY), "D")
            months = end.astype("M8[M]") - np.arange(int(span / MONTH) + 2, -1, -1).astype("m8[M]")
            following = (months + np.timedelta64(1, "M")).astype("M8[D]")
            starts = np.minimum(months + (end - end.astype("M8[M]")), following)
            return cls(starts.astype(np.int64) * DAY, MONTH)
        length = math.ceil(span / _PERIODS / tick) * tick if tick else span / _PERIODS
        return cls(purchases.end - length * np.arange(int(span / length) + 1, -1, -1), length)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def of_times(self, time: Floats) -> Ints:
        return np.clip(np.searchsorted(self.starts, time, "right"), 1, self.count).astype(np.int32) - 1


def _are_monthly(purchases: Purchases) -> bool:
    """Shorter periods would take the wait between two monthly orders for a sign of leaving."""
    gaps = np.diff(purchases.time)[np.diff(purchases.customer) == 0]
    return bool(np.quantile(gaps, _HARDLY_ANY) >= 28 * DAY)


class Level(NamedTuple):
    """The distinct histories of some age. Each continues one that is a period younger."""

    parent: Ints  # at the first level, the share
    days: Ints
    kind: Ints
    node: Ints  # of each customer who is at least that old
    ending: int  # the customers from here on are no older


class Emissions(NamedTuple):
    """The distinct pairs of a kind of customer and a number of purchase days in a period."""

    kind: Ints
    days: Ints
    of_nodes: list[Ints]  # the pair at each node of each level


@dataclass(frozen=True, eq=False)
class Histories:
    """An entry for each customer and period with purchases, by customer and then by period."""

    periods: Periods
    spending: Spending  # whose `usual` counts the purchase days
    share: Ints  # by customer: how much of the first period followed the first purchase, in parts of `_SHARES`
    terms: Floats  # the customers' rows of the design matrix, which has no columns if there are no covariates

    @classmethod
    def of(cls, purchases: Purchases, skipped: Flags | None = None) -> Self:
        """No time passes in the `skipped` periods, so the earlier ones move up."""
        periods = Periods.of(purchases)
        period = periods.of_times(np.maximum(purchases.time, purchases.start))
        left = periods.starts[period[purchases.first] + 1] - purchases.time[purchases.first]
        if skipped is not None:
            period += (skipped.sum() - np.cumsum(skipped)).astype(np.int32)[period]
        days = Spending(purchases.customer, purchases.time, purchases.amount, np.broadcast_to(1.0, len(period)))
        amount = days.without_one_offs(days.large()).paid
        first = np.flatnonzero(first_of_runs(purchases.customer) | first_of_runs(period))
        counts = np.diff(first, append=len(period)).astype(np.float32)
        spending = Spending(purchases.customer[first], period[first], np.add.reduceat(amount, first), counts)
        share = np.minimum(left / periods.length * _SHARES, _SHARES - 1).astype(np.intp)
        return cls(periods, spending, share, np.zeros((len(share), 0)))

    def __len__(self) -> int:
        return len(self.share)

    @cached_property
    def first(self) -> Ints:
        return np.flatnonzero(first_of_runs(self.spending.episode))

    @cached_property
    def entries(self) -> Ints:
        return np.diff(self.first, append=len(self.spending))

    @cached_property
    def age(self) -> Ints:
        """In periods since the first."""
        return np.asarray(self.periods.count - 1 - self.spending.time[self.first].astype(np.intp))

    @cached_property
    def order(self) -> Ints:
        """The oldest first, and alike customers together. It depends on nothing but their purchases."""
        spending = self.spending
        days, paid = (np.add.reduceat(each, self.first) for each in (spending.usual, spending.paid))
        last = spending.time[self.first + self.entries - 1]
        kind = (-self.age * (int(days.max()) + 1) + days.astype(np.int64)) * self.periods.count + last
        return np.argsort(kind * 4.0 + np.arctan(paid / (np.abs(paid).mean() or 1.0)))

    def take(self, customers: Ints) -> Self:
        entries = self.entries[customers]
        spending = self.spending.take(self.first[customers].repeat(entries) + places_within(entries))
        spending.episode = np.arange(len(customers)).repeat(entries)
        return type(self)(self.periods, spending, self.share[customers], self.terms[customers])

    def without_terms(self) -> Self:
        return replace(self, terms=self.terms[:, :0])

    def sample(self, most_periods: int) -> Ints:
        """A systematic sample, the oldest first, whose ages add up to about so many periods."""
        size = min(len(self), max(int(len(self) * most_periods / (self.age.sum() + 1)), 1))
        return self.order[((np.arange(size) + 0.5) * len(self) / size).astype(np.intp)]

    @property
    def shares(self) -> Floats:
        return (np.arange(_SHARES) + 0.5) / _SHARES

    @property
    def kind_keys(self) -> Floats:
        """A fingerprint of each customer's `terms`."""
        return np.asarray(self.terms @ np.random.default_rng(0).uniform(1, 2, self.terms.shape[1]))

    @cached_property
    def kinds(self) -> tuple[Floats, Ints]:
        """The distinct rows of `terms`, and each customer's among them."""
        _, first, kind = np.unique(self.kind_keys, return_index=True, return_inverse=True)
        number = np.argsort(np.argsort(first))  # in the customers' order, so that memory is read in order
        return self.terms[np.sort(first)], number[kind]

    @cached_property
    def levels(self) -> list[Level]:
        """A trie, by which customers who began alike share their work. They must come with the oldest first."""
        spending, age = self.spending, self.age
        days = np.zeros((age[0] + 1, len(self)), np.int32)
        then = spending.time.astype(np.intp) - (self.periods.count - 1 - age)[spending.episode]
        days[then, spending.episode] = spending.usual
        days[0] -= 1  # the first purchase itself is given
        reaching = np.searchsorted(-age, -np.arange(len(days) + 1), "right")
        levels: list[Level] = []
        node, width = self.kinds[1] * _SHARES + self.share, int(days.max()) + 1
        for own, count, ending in zip(days, reaching, reaching[1:], strict=False):
            keys, node = _numbered(node[:count] * width + own[:count])
            parent, bought = np.divmod(keys, width)
            if levels:
                kind = levels[-1].kind[parent]
            else:
                kind, parent = np.divmod(parent, _SHARES)
            levels.append(Level(parent, bought, kind, node, int(ending)))
        return levels

    @cached_property
    def emissions(self) -> Emissions:
        width = int(self.spending.usual.max()) + 1
        keys = [level.kind * width + level.days for level in self.levels]
        distinct, pair = _numbered(np.concatenate(keys))
        return Emissions(*np.divmod(distinct, width), np.split(pair, np.cumsum(list(map(len, keys)))[:-1]))


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys, and each key's place among them. The keys are small, so no sort is needed."""
    is_used = np.zeros(keys.max() + 1, bool)
    is_used[keys] = True
    distinct, place = np.flatnonzero(is_used), np.empty(len(is_used), np.intp)
    place[distinct] = np.arange(len(distinct))
    return distinct, place[keys]
