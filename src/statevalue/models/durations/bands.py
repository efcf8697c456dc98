"""Cuts each state's waits into bands, and finds the chance of leaving in each: the Aalen-Johansen estimator, grouped.

Within a band, waits are taken as uniform, with the mean and the variance that they had. A length that many share, such
as ten days, is a band of no width. A stay that is censored in a band is at risk for the share of it that it outlasted.

Aalen and Johansen (1978), "An empirical transition matrix for non-homogeneous Markov chains based on censored
observations".
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Floats, Ints, first_of_runs, packed, ratio, sum_by
from statevalue.counts.transitions import bands_of
from statevalue.models.durations.sojourns import Sojourns

# A judgement. The most bands keep a chance close to the ungrouped estimate. For speed, a log with very many
# distinct moves has fewer, which make about so many pairs of a move and a band.
_BANDS, _CELLS = (12, 40), 500_000
ROUNDING = 1e-6  # waits that differ by less than this share are the same


class Place(NamedTuple):
    """A stay was at risk in all its state's bands before `band`, and for a `share` of that one."""

    band: Ints
    share: Floats


@dataclass(frozen=True, eq=False)
class Bands:
    """A row for each state, and a column for each band. Rows are filled up with bands in which nothing happens."""

    low: Floats
    high: Floats
    number: Ints  # of each state's own bands
    _first_keys: Ints  # of the shortest wait in each of those, in order
    _is_counted: bool

    @classmethod
    def of(cls, sojourns: Sojourns, size: int, moves: int, *, is_counted: bool) -> Self:
        """There are so many distinct `moves`. If the sojourns are counts, a wait later goes where its count did."""
        done = sojourns.take(sojourns.is_finished & (sojourns.count > 0))
        keys = _keys(done.state, done.wait, is_counted=is_counted)
        order = np.argsort(keys)
        done, keys = done.take(order), keys[order]
        is_new = first_of_runs(keys)[: len(keys)]
        length = np.cumsum(is_new) - 1  # numbers the distinct ones
        count, time = (sum_by(length, each, 0) for each in (done.count, done.count * done.wait))
        starts_band = _starts_band(done.state[is_new], count, time, int(np.clip(_CELLS // (moves + 1), *_BANDS)))
        band = (np.cumsum(starts_band) - 1)[length]
        first = np.flatnonzero(is_new)[starts_band]

        count = sum_by(band, done.count, 0)
        mean = done.wait[first] + sum_by(band, done.count * (done.wait - done.wait[first][band]), 0) / count
        variance = sum_by(band, done.count * ((done.wait - mean[band]) ** 2 + done.variance), 0) / count
        within = np.sqrt(3 * done.variance)
        half = np.sqrt(3 * variance)
        if len(first):
            shortest = np.maximum(np.minimum.reduceat(done.wait - within, first), 0)
            half = np.minimum.reduce([half, mean - shortest, np.maximum.reduceat(done.wait + within, first) - mean])
        half *= half > ROUNDING * mean

        state = done.state[first]
        number = np.bincount(state, minlength=size)
        low, high = np.zeros((2, size, number.max() + 1))
        column = np.arange(len(state)) - (np.cumsum(number) - number)[state]
        low[state, column], high[state, column] = mean - half, mean + half
        high = np.maximum.accumulate(high, axis=1)
        low = np.where(np.arange(low.shape[1]) < number[:, None], low, high)
        return cls(low, high, number, keys[first], is_counted)

    @property
    def width(self) -> int:
        """There is a spare band after each state's last."""
        return int(self.low.shape[1])

    @property
    def middle(self) -> Floats:
        return (self.low + self.high) / 2

    def place(self, sojourns: Sojourns) -> Place:
        state, wait = sojourns.state, sojourns.wait
        before = np.cumsum(self.number) - self.number
        band = np.searchsorted(self._first_keys, _keys(state, wait, is_counted=self._is_counted), "right") - 1
        band -= before[state]
        is_too_soon = band < 0
        band[is_too_soon] = 0
        share = share_outlasted(self.low[state, band], self.high[state, band], wait)
        return Place(band, np.where(sojourns.is_finished, 1.0, share) * ~is_too_soon)


def share_outlasted(low: Floats, high: Floats, wait: Floats) -> Floats:
    return np.where(wait >= high * (1 - ROUNDING), 1.0, np.clip(ratio(wait - low, high - low), 0, 1))


def at_risk(group: Ints, place: Place, weight: Floats, shape: tuple[int, int]) -> Floats:
    """Return the number at risk in each group and band."""
    cell = group * shape[1] + place.band
    reached, partly = (
        sum_by(cell, each, shape[0] * shape[1]).reshape(shape) for each in (weight, weight * place.share)
    )
    partly[:, :-1] += np.cumsum(reached[:, :0:-1], axis=1)[:, ::-1]
    return partly


def survival(hazard: Floats) -> Floats:
    """The chance of lasting until each band starts. The last band is spare, so its figure is what is left over."""
    lasting = np.ones_like(hazard)
    lasting[:, 1:] = np.cumprod(np.clip(1 - hazard[:, :-1], 0, 1), axis=1)
    return lasting


def _keys(state: Ints, wait: Floats, *, is_counted: bool) -> Ints:
    """Order by state and wait. The leading bits of a float are in the order of its size."""
    if is_counted:
        return packed(state, bands_of(wait))
    return packed(state, np.abs(wait).view(np.int64) + (1 << 31) >> 32)


def _starts_band(state: Ints, count: Floats, time: Floats, bands: int) -> Ints:
    """Take the distinct waits in order. Bands hold alike of stays and of time, so that the slow ones get many."""
    is_first = first_of_runs(state)[: len(state)]
    stays = sum_by(state, count, 0)
    share = (ratio(count, stays[state]) + ratio(time, sum_by(state, time, 0)[state])) / 2
    before = np.cumsum(share) - share
    before -= np.maximum.accumulate(before * is_first)
    stands_alone = (share * bands >= 1) | (time == 0)
    rank = np.floor(before * bands + ROUNDING).astype(np.int64)
    # Open stays are mostly among the slowest, so the last bands hold 1, 1, 2, 4 and so on.
    through = np.cumsum(count)
    later = stays.cumsum()[state] - through
    rank -= np.ceil(np.log2(np.clip(later + 1 - ROUNDING, 1, stays[state] / bands + 1))).astype(np.int64)
    return np.asarray(is_first | first_of_runs(rank)[: len(rank)] | stands_alone | np.roll(stands_alone, 1))
