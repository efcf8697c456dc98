"""What becomes of the stays that outlast every finished one. The log cannot say, so there are several continuations.

The slowest stays are fitted by a generalised Pareto distribution, whose survival is (1 + ξx/σ)^(−1/ξ): exponential at
ξ = 0, and with no mean at ξ = 1. If many have waited far longer than any that finished, they are taken never to move,
as in a cure model.

Pickands (1975), "Statistical inference using extreme order statistics".
Maller and Zhou (1992), "Estimating the proportion of immunes in a censored sample".
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, ratio, sum_by
from statevalue.models.durations.bands import Bands, Place
from statevalue.models.durations.sojourns import Sojourns

# In units of the tail's scale. The first band is the longest wait itself.
_EDGES = np.append([0.0, 0.0], 0.12 * (1.7 ** np.arange(1, 14) - 1) / 0.7)
TAIL_BANDS = len(_EDGES) - 1

# A judgement. The tail is fitted to the slowest 2√n of a state's n finished stays, and to at least so many.
_FEWEST_SLOW = 10
_SHAPES = np.linspace(0.02, 0.98, 9)
_SCALES = np.geomspace(1 / 30, 4, 28)  # times the mean that a constant rate gives
# A judgement. Real tails grow lighter far out, so the estimate takes this share of the fitted ξ, and no more than so.
_SHARE_OF_SHAPE, _HEAVIEST_SHAPE = 0.8, 0.4
# A judgement. The estimate's capped scale is the longest wait, and the slow continuation's is so many times that.
_MOST_SCALE = 4.0
# A judgement. So many stays must be waiting beyond the last that finished, for any of them to be taken never to move.
_FEWEST_STUCK = 5
# Derived. Where so many should have finished, none does under 1 time in 1,000.
_EVENTS_MISSED = 7.0
_RULE_OF_THREE = 3.0
# By simulation. Where slow stays are censored, the last to be at risk may have finished by luck. So the slow
# continuation has one more that outlasts it, or a part of one if under this share of the slow ones are censored.
_OFTEN_CENSORED = 0.1
# By simulation. The slow continuation has this quantile of the posterior of ξ, and of that of σ.
_SLOW_QUANTILE = 0.9


class Continuation(Enum):
    LIKELIEST = auto()
    FAST = auto()  # stays move on just after the longest wait
    SLOW = auto()  # by the heaviest tail that fits or, where the answer allows it, never
    STOPPED = auto()  # episodes end at the longest wait, which shows how much of an answer lies beyond it


class _Curve(NamedTuple):
    shape: Floats
    scale: Floats
    capped_scale: Floats  # for a total time, which a wait far longer than the log would swamp


class _Slowest(NamedTuple):
    """Each state's last bands. Times are counted from the start of the first of them."""

    start: Floats
    events: Floats
    event_time: Floats
    censored: Floats
    censored_time: Floats


@dataclass(frozen=True, eq=False)
class Tails:
    """A figure for each state."""

    start: Floats  # the longest wait, finished or not
    beyond: Floats  # how many stays outlasted the last that finished
    missed: Floats  # how many should have finished since then
    unseen: Floats  # how many more stays outlast them all in the slow continuation
    first_slow_band: Ints
    _curves: dict[Continuation, _Curve]

    @classmethod
    def of(cls, sojourns: Sojourns, bands: Bands, place: Place, tick: float) -> Self:
        size, width = bands.low.shape
        is_finished = sojourns.is_finished
        # One that outlasted a band is counted with the next, so the spare band has those that outlasted them all.
        slot = (
            sojourns.state * width
            + place.band
            + (~is_finished & (place.share == 1) & (bands.number > 0)[sojourns.state])
        )

        def by_band(amounts: Array) -> Floats:
            return sum_by(slot, amounts * sojourns.count, size * width).reshape(size, width)

        events, censored = by_band(is_finished * 1.0), by_band(~is_finished * 1.0)
        censored_time = ratio(by_band(~is_finished * sojourns.wait), censored)
        start = bands.high[:, -1].copy()
        np.maximum.at(start, sojourns.state, sojourns.wait)
        beyond = censored[np.arange(size), bands.number]

        from_here_on = np.cumsum(events[:, ::-1], axis=1)[:, ::-1]
        wanted = np.maximum(_FEWEST_SLOW, 2 * np.sqrt(from_here_on[:, :1]))
        first = np.maximum((from_here_on >= wanted).sum(axis=1) - 1, 0)
        states = np.arange(size)[:, None]
        last = np.minimum(first[:, None] + np.arange((bands.number - first).max() + 1), width - 1)
        is_own = first[:, None] + np.arange(last.shape[1]) < width
        origin = np.where(first > 0, bands.high[states[:, 0], first - 1], 0.0)
        times = (np.maximum(each[states, last] - origin[:, None], 0) for each in (bands.middle, censored_time))
        slowest = _Slowest(
            origin, events[states, last] * is_own, next(times), censored[states, last] * is_own, next(times)
        )

        finished = sojourns.take(is_finished & (sojourns.wait > 0))
        usual = float(ratio(finished.count @ finished.wait, finished.count.sum())) or start.max() or 1.0
        missed = _events_missed(slowest, bands, usual, tick) * (beyond >= _FEWEST_STUCK)
        is_slow = ~is_finished & (sojourns.wait > bands.low[states[:, 0], first][sojourns.state])
        still_open = sum_by(sojourns.state, sojourns.count * is_slow, size)
        unseen = np.minimum(ratio(still_open, still_open + slowest.events.sum(axis=1)) / _OFTEN_CENSORED, 1)
        return cls(start, beyond, missed, unseen, first, _curves(slowest, start, usual))

    @property
    def is_open(self) -> Flags:
        """Whether the log may have stopped before the state's longest waits."""
        return self.beyond + self.unseen > 0

    @property
    def is_stuck(self) -> Flags:
        return self.missed >= _EVENTS_MISSED

    @property
    def is_surely_stuck(self) -> Flags:
        return self.missed >= 2 * _EVENTS_MISSED

    @property
    def edges(self) -> Floats:
        """Those of the tail's bands, which are the same for every continuation."""
        return self.start[:, None] + self._curves[Continuation.LIKELIEST].capped_scale[:, None] * _EDGES

    def shares(self, continuation: Continuation, *, must_end: bool) -> Floats:
        """Share out what is left over among the tail's bands. What these lack of 1 never moves, unless it must."""
        if continuation is Continuation.STOPPED:
            return np.tile(np.eye(1, TAIL_BANDS), (len(self.start), 1))
        if continuation is Continuation.FAST:
            moving = np.where(self.is_stuck & (not must_end), _RULE_OF_THREE / (self.beyond + _RULE_OF_THREE), 1.0)
            return np.outer(moving, np.eye(1, TAIL_BANDS, 1))
        curve = self._curves[continuation]
        shape, scale = curve.shape[:, None], (curve.capped_scale if must_end else curve.scale)[:, None]
        edges = self.edges - self.start[:, None]
        means = (edges[:, 1:-1] + edges[:, 2:]) / 2
        # Taking the mean survival between the bands' means, and not that at their edges, keeps the mean wait exact.
        up_to = scale / (1 - shape) * -np.expm1((1 - 1 / shape) * np.log1p(shape * means / scale))
        lasting = np.pad(np.diff(up_to) / np.diff(means), ((0, 0), (1, 1)), constant_values=(1, 0))
        lasting[:, 0] = 1.0
        shares = np.pad(-np.diff(lasting), ((0, 0), (1, 0)))
        if must_end:
            return shares
        return np.asarray(shares * (~self.is_stuck & (continuation is Continuation.LIKELIEST))[:, None])


def hastened(hazard: Floats, factor: Floats) -> Floats:
    """Take rows of hazards in the tail's bands, after its first. Make each row's time pass `factor` times as fast.

    For a constant rate that is a proportional hazard. For a heavy tail, a lower hazard would make it heavier still.
    """
    edges = _EDGES[1:]
    cumulative = np.pad(-np.log1p(-np.minimum(hazard, 1 - 1e-12)).cumsum(axis=1), ((0, 0), (1, 0)))
    place = np.interp(np.outer(factor, edges), edges, np.arange(len(edges)))
    below = np.minimum(place.astype(np.intp), len(edges) - 2)
    low, high = (np.take_along_axis(cumulative, each, axis=1) for each in (below, below + 1))
    found = -np.expm1(-np.diff(low + (place - below) * (high - low)))
    # Only the bands that have moves can be left, and the last of those by all who do not stay for ever.
    return np.where(hazard > 1 - 1e-9, 1.0, found * (hazard > 0))


def _events_missed(slowest: _Slowest, bands: Bands, usual: float, tick: float) -> Floats:
    """How many would have finished after the last that did, at the slow ones' rate in the logarithm of time.

    That rate is constant for the heaviest of tails. A state that was never left goes by the log's usual wait.
    With whole times, none could have finished in the half of a tick that an open stay is taken to have outlasted.
    """
    has_events = slowest.events.any(axis=1)
    last = np.where(has_events, np.maximum(bands.high[:, -1], 1e-3 * usual), usual)[:, None]
    origin = np.maximum(slowest.start[:, None], last / 10)
    of_events, of_censored = (slowest.start[:, None] + each for each in (slowest.event_time, slowest.censored_time))

    def exposure(count: Floats, time: Floats, low: Floats, high: Floats | float) -> Floats:
        return np.asarray((count * np.log(np.clip(time, low, high) / low)).sum(axis=1))

    before = exposure(slowest.events, of_events, origin, last) + exposure(slowest.censored, of_censored, origin, last)
    rate = np.where(has_events, ratio(slowest.events.sum(axis=1), before), 1.0)
    return rate * exposure(slowest.censored, of_censored - tick / 2, last, np.inf)


def _curves(slowest: _Slowest, start: Floats, usual: float) -> dict[Continuation, _Curve]:
    """The posterior is worked out on a grid, with a prior that is flat in ξ and in log σ."""
    events = slowest.events.sum(axis=1)
    exposure = (slowest.events * slowest.event_time + slowest.censored * slowest.censored_time).sum(axis=1)
    mean = np.where(events > 0, ratio(exposure, events), np.maximum(start, usual))
    scale = np.where(mean > 0, mean, usual)[:, None, None] * _SCALES
    shape = _SHAPES[:, None]
    likelihood = -events[:, None, None] * np.log(scale) + 0 * shape
    for band in range(slowest.events.shape[1]):
        happened, at, censored, after = (each[:, band, None, None] for each in slowest[1:])
        likelihood -= happened * (1 + 1 / shape) * np.log1p(shape * at / scale)
        likelihood -= censored / shape * np.log1p(shape * after / scale)
    posterior = np.exp(likelihood - likelihood.max(axis=(1, 2), keepdims=True))
    posterior /= posterior.sum(axis=(1, 2), keepdims=True)

    def spread_of(figure: Floats) -> Floats:
        """Its median and its upper quantile."""
        figure = np.broadcast_to(figure, posterior.shape).reshape(len(start), -1)
        order = np.argsort(figure, axis=1)
        through = np.take_along_axis(posterior.reshape(figure.shape), order, axis=1).cumsum(axis=1)
        places = np.column_stack([(through < share).sum(axis=1) for share in (0.5, _SLOW_QUANTILE)])
        return np.take_along_axis(np.take_along_axis(figure, order, axis=1), places, axis=1).T

    # From the longest wait on, the tail has the same shape and a larger scale.
    likeliest, most = spread_of(scale + shape * (start - slowest.start)[:, None, None])
    usual_shape, heavy_shape = spread_of(shape)
    cap = np.maximum(start, usual)
    return {
        Continuation.LIKELIEST: _Curve(
            np.minimum(_SHARE_OF_SHAPE * usual_shape, _HEAVIEST_SHAPE), likeliest, np.minimum(likeliest, cap)
        ),
        Continuation.SLOW: _Curve(heavy_shape, most, np.minimum(most, _MOST_SCALE * cap)),
    }
