"""Walks through a fitted chain at random, for what a mean does not say: quantiles, and how much a total will vary.

The walks are seeded, so the same log gives the same figures.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Array, Columns, Flags, Floats, Ints, first_of_runs, places_within, ratio, sum_by
from statevalue._support.graphs import can_reach
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import keys_of
from statevalue.errors import InputError
from statevalue.logs.steps import ENDED, Steps, rewarded
from statevalue.markov.edges import IMPUTED, Edges
from statevalue.markov.horizon import FiniteHorizon
from statevalue.markov.matrix import TransitionMatrix, fit_matrix
from statevalue.models.chain import Chain
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.durations.chain import DurationChain, Terms

# For speed. Each origin gets as many walks as make so many steps in all, within these limits. With the most, a
# quantile is within 0.7 points of its level 95 times in 100.
_STEPS, _WALKS = 8_000_000, (400, 20_000)
_SAMPLED = (64, 20_000)  # walks from each row, which many origins share
_PAIRS = 5_000  # of walks, which give a standard deviation to a few percent
_MOST_STEPS = 1_000_000_000
_LONGEST_WALK = 50_000
_WALKS_AT_ONCE = 1 << 15
_NOTHING_LEFT = 1e-4  # of the discount
_AMOUNTS = 64  # stand for each move's rewards, and for the successors that a state takes from the others


@dataclass
class Moves(Columns):
    """In order of row. Each pays `first` as its wait starts, and `last` as it ends."""

    row: Ints
    chance: Floats
    target: Ints  # a row, or ENDED
    low: Floats
    high: Floats
    first: Floats
    last: Floats
    factor: Floats
    key: Ints  # of the user's state and outcome, by which rewards vary


@dataclass
class Origins(Columns):
    """Where walks start. The first move is one of those after the `skipped` chance, since the others cannot be."""

    row: Ints
    skipped: Floats
    cut_chance: Floats  # of the moves just after those, whose waits are partly over
    cut_share: Floats  # how much of them
    waited: Floats
    pays_first: Floats  # 0 if what the first move pays at once has been paid
    steps: Floats  # the horizon
    delay: Floats  # the time after which it starts
    extra_rate: Floats  # that the first stay pays, beyond its row's

    @classmethod
    def entering(cls, row: Ints, steps: Floats | float) -> Self:
        zeros = np.zeros(len(row))
        return cls(row, zeros, zeros, zeros, zeros, zeros + 1, zeros + steps, zeros, zeros)


class _Varies(NamedTuple):
    """How much a deviation of the log's reward adds to each kind of pay."""

    first: float
    rate: float
    last: float


class _Variation(NamedTuple):
    """How the rewards of each move lie about their mean."""

    keys: Ints
    deviations: Floats  # the last row is for moves whose reward never varies


class Simulator:
    def __init__(self, moves: Moves, rate: Floats, terms: Terms, sample: Sample | None, varies: _Varies) -> None:
        """`rate` is what each row pays for a unit of time. One kind of reward `varies` as in the `sample`."""
        self._moves = moves = moves.take(moves.chance > 0)
        self._rate, self._terms, self._varies = rate, terms, varies
        size = len(rate)
        first_move = np.searchsorted(moves.row, np.arange(size + 1))
        through = np.cumsum(moves.chance)
        through -= np.append(0, through)[first_move[moves.row]]
        self._through = moves.row + through / sum_by(moves.row, moves.chance, size)[moves.row]
        self._guides_in_a_row = 2 * len(moves) // size + 1
        self._guide = np.searchsorted(
            self._through, np.arange(size * self._guides_in_a_row) / self._guides_in_a_row + 1e-10, "right"
        )
        keys, self._deviations = _variation_in(None if sample is None else sample.steps)
        place = np.searchsorted(keys, moves.key)
        self._variation = np.where(np.append(keys, -1)[place] == moves.key, place, -1)

        going = moves.take(moves.target >= 0)
        graph = sp.csr_array((going.chance, (going.row, going.target)), (size, size))
        pays = sum_by(moves.row, (moves.first != 0) | (moves.last != 0) | (self._variation >= 0), size) + np.abs(rate)
        self._may_pay = np.append(can_reach(graph, pays > 0), False)
        self._is_endless = np.zeros(size + 1, bool)
        if terms.must_end and (moves.factor == 1).all():
            self._is_endless[:size] = ~can_reach(
                graph, (sum_by(moves.row, moves.target < 0, size) > 0) | ~self._may_pay[:size]
            )

    @classmethod
    def of_durations(cls, chain: DurationChain, evidence: Evidence) -> Self:
        layout, time_spec = chain.layout, evidence.time_spec
        onward = layout.onward.tocoo()
        ending = np.flatnonzero(layout.outcome < 0)
        move = np.append(onward.row, ending)
        rows = np.arange(len(chain.never))
        row, for_ever = np.append(layout.row[move], rows), np.full(len(rows), np.inf)
        outcome = np.append(layout.outcome[move], np.full(len(rows), ENDED))
        moves = Moves(
            row,
            np.append(chain.chance[move] * np.append(onward.data, np.ones(len(ending))), chain.never),
            np.append(onward.col, np.full(len(ending) + len(rows), ENDED)),
            np.append(layout.slot_low[layout.slot[move]], for_ever),
            np.append(layout.slot_high[layout.slot[move]], for_ever),
            chain.entry[row],
            np.append(chain.arrival[move], np.zeros(len(rows))),
            np.full(len(row), chain.terms.discount),
            keys_of(layout.state[row], outcome),
        )
        order = np.argsort(np.append(layout.slot[move], (rows + 1) * layout.width - 0.5), kind="stable")
        varies = _Varies(1.0, 0.0, 0.0)
        if time_spec.pays_by_time or time_spec.pays_on_arrival:
            is_a_rate = time_spec.reward_per is not None
            varies = _Varies(0.0, time_spec.rate_scale * is_a_rate, 1.0 * (not time_spec.pays_by_time))
        return cls(moves.take(order), chain.rate, chain.terms, evidence.sample, varies)

    @classmethod
    def of_steps(cls, chain: Chain, evidence: Evidence) -> Self:
        """Take the evidence that the plain chain was fitted to. A row's ending is its first move."""
        size, matrix = chain.states.size, chain.matrix.with_classes_open()
        counted = evidence.transitions
        plain = matrix
        if chain.states.copies > 1:
            plain = fit_matrix(counted, evidence.states.absorbing, 0.0).with_classes_open()
        counted = counted.take(np.argsort(keys_of(counted.state, counted.outcome)))
        edges = Edges.of(plain, counted, pays_on_arrival=evidence.time_spec.pays_on_arrival)
        if chain.states.copies > 1:
            edges = edges.repeated(chain.states.copies, size).under(matrix)
        edges.chance += (edges.outcome == ENDED) & (sum_by(edges.state, edges.chance, 0) == 0)[edges.state]
        edges = _with_successors_drawn(edges.take(edges.chance > 0), matrix)
        edges = edges.take(np.lexsort((edges.outcome, edges.state)))
        zeros = np.zeros(len(edges))
        key = keys_of(edges.state % size, np.where(edges.outcome < 0, edges.outcome, edges.outcome % size))
        moves = Moves(
            edges.state,
            edges.chance,
            edges.outcome,
            zeros,
            zeros,
            edges.reward,
            zeros,
            chain.discount * edges.factor,
            key,
        )
        terms = Terms(moves=chain.solved.steps if isinstance(chain.solved, FiniteHorizon) else None)
        return cls(moves, np.zeros(len(matrix)), terms, evidence.sample, _Varies(1.0, 0.0, 0.0))

    def quantiles(self, origins: Origins, members: Ints, weights: Floats, levels: Sequence[float]) -> Floats:
        """Each row of `members` is a mixture of origins, with its `weights`. Return a column for each level."""
        count = len(members)
        cumulative = np.cumsum(weights, axis=1) / weights.sum(axis=1, keepdims=True)
        steps = self._steps_of_a_walk(origins.take(members[np.arange(count), weights.argmax(axis=1)]))
        later = None
        if self._terms.time is None and self._terms.moves is None and count * steps * _WALKS[1] > _STEPS:
            _check_can_be_done(len(self._rate) * steps * _SAMPLED[0])
            later, steps = self._sample_of_totals(steps), 2
        _check_can_be_done(count * steps * _WALKS[0])
        walks = int(np.clip(_STEPS / (count * steps), *_WALKS))
        random = np.random.default_rng(3)
        found = []
        for start in range(0, count, max(_WALKS_AT_ONCE // walks, 1)):
            progress.report("Quantiles", start / count)
            own = slice(start, start + max(_WALKS_AT_ONCE // walks, 1))
            evenly = (np.arange(walks) + 0.5) / walks  # which takes the noise out of the first move
            member = (random.permutation(evenly)[:, None] > cumulative[own, None, :-1]).sum(axis=2)
            chosen = np.take_along_axis(members[own], member, axis=1)
            totals = self.totals(origins.take(chosen.ravel()), random, np.tile(evenly, len(chosen)), later)[0]
            found.append(np.quantile(totals.reshape(chosen.shape), levels, axis=1, method="inverted_cdf").T)
        quantiles = np.concatenate(found)
        return np.where(np.isfinite(quantiles), quantiles, np.nan)

    def variance(self, first: Origins, second: Origins, scale: Floats | float = 1.0) -> float:
        """The mean variance of a walk's total, from pairs of walks that have the same expectation."""
        random = np.random.default_rng(4)
        totals = [self.totals(each, random, random.random(len(each)))[0] for each in (first, second)]
        is_finite = np.isfinite(totals).all(axis=0)
        gaps = np.subtract(*np.where(is_finite, totals, 0.0)) * scale
        return float(gaps @ gaps / 2 / max(is_finite.sum(), 1))

    def variance_of(self, origins: Origins, episodes: Floats, group: Array) -> float:
        """That of the sum over so many episodes at each origin. Chance decides which one within a `group`."""
        order = np.argsort(group, kind="stable")
        group, through = group[order], np.cumsum(episodes[order])
        first = np.searchsorted(through, (np.arange(_PAIRS) + 0.5) / _PAIRS * through[-1])
        low, high = (np.append(0, through)[np.searchsorted(group, group[first], side)] for side in ("left", "right"))
        second = np.searchsorted(through, np.random.default_rng(7).uniform(low, high))
        return float(through[-1] * self.variance(origins.take(order[first]), origins.take(order[second])))

    def totals(
        self, origins: Origins, random: np.random.Generator, first_draws: Floats, later: Floats | None = None
    ) -> tuple[Floats, int]:
        """Return each walk's total, and the number of steps that they took.

        With some totals from each row on, a walk takes one step and then one of those `later` totals.
        """
        moves, terms = self._moves, self._terms
        has_time = bool(moves.high.any())
        totals = np.zeros(len(origins))
        walk, row, weight = np.arange(len(origins)), origins.row, np.ones(len(origins))
        time_left = (np.inf if terms.time is None else terms.time) - origins.delay
        draw, is_cut = _beyond(origins, first_draws)
        taken = 0
        for step in range(_LONGEST_WALK):
            move = self._move_at(row, draw)
            deviation: Floats | float = 0.0
            if len(self._deviations) > 1:
                deviation = self._deviations[self._variation[move], random.integers(_AMOUNTS, size=len(move))]
            paid = moves.first[move] + deviation * self._varies.first
            paid *= weight * (1.0 if step else origins.pays_first)
            goes_on = np.ones(len(move), bool)
            if has_time:
                share = random.random(len(move))
                if not step:
                    share += (1 - share) * origins.cut_share * is_cut
                wait = (1 - share) * moves.low[move] + share * moves.high[move]
                wait = wait if step else np.maximum(wait - origins.waited, 0)
                if self._rate.any() or self._varies.rate:
                    rate = self._rate[row] + deviation * self._varies.rate * (1.0 if step else origins.pays_first)
                    rate += 0.0 if step else origins.extra_rate
                    paid += (
                        weight * rate * _time_paid(terms.rate, np.where(rate == 0, 0.0, np.minimum(wait, time_left)))
                    )
                goes_on = np.isfinite(wait) & (wait <= time_left + ROUNDING * (terms.time or 0))
                wait = np.where(goes_on, wait, 0.0)
                time_left -= wait
                if terms.rate:
                    weight = weight * np.exp(-terms.rate * wait)
            paid += weight * goes_on * (moves.last[move] + deviation * self._varies.last)
            totals[walk] += paid
            taken += len(walk)
            row, weight = moves.target[move], weight * moves.factor[move]
            if later is not None:
                rest = later[row, random.integers(later.shape[1], size=len(row))]
                return totals + weight * np.where(goes_on & (origins.steps > 0), rest, 0.0), taken
            totals[walk[self._is_endless[row] & (origins.steps[walk] > 0)]] = np.inf
            goes_on &= self._may_pay[row] & ~self._is_endless[row] & (weight > _NOTHING_LEFT)
            goes_on &= origins.steps[walk] > step + 1
            kept = np.flatnonzero(goes_on)
            walk, row, weight, time_left = walk.take(kept), row.take(kept), weight.take(kept), time_left.take(kept)
            if not len(walk):
                break
            draw = random.random(len(walk))
        totals[walk] = np.inf
        return totals, taken

    def _move_at(self, row: Ints, draw: Floats) -> Ints:
        """Chen and Asau's guide table finds most at once, which a search through all the moves would be slow to."""
        point = row + draw * (1 - 1e-9)
        move = self._guide.take((point * self._guides_in_a_row).astype(np.intp))
        move += self._through.take(move) <= point
        unsettled = np.flatnonzero(self._through.take(move) <= point)
        move[unsettled] = np.searchsorted(self._through, point[unsettled], "right")
        return np.asarray(move)

    def _sample_of_totals(self, steps_of_a_walk: float) -> Floats:
        """Some totals from entering each row, and last those from having ended."""
        rows = np.arange(len(self._rate))
        walks = int(np.clip(_STEPS / steps_of_a_walk / len(rows), *_SAMPLED))
        random, origins = np.random.default_rng(8), Origins.entering(rows.repeat(walks), np.inf)
        totals = [self.totals(each, random, random.random(len(each)))[0] for each in origins.in_slices(_WALKS_AT_ONCE)]
        return np.concatenate([*totals, np.zeros(walks)]).reshape(-1, walks)

    def _steps_of_a_walk(self, origins: Origins) -> float:
        random = np.random.default_rng(5)
        pilot = origins.take(random.integers(len(origins), size=_WALKS[0]))
        return self.totals(pilot, random, random.random(len(pilot)))[1] / len(pilot)


def _check_can_be_done(steps: float) -> None:
    if steps > _MOST_STEPS:
        raise InputError(
            "`--quantile` follows many walks from each state, and these are too many or too long. Use a shorter "
            "`--horizon`, a smaller `--discount` or fewer states."
        )


def some_episodes(weights: Floats) -> Ints:
    """Take enough for a variance, evenly and in proportion to their weights."""
    through = np.cumsum(weights)
    return np.asarray(np.searchsorted(through, (np.arange(_PAIRS) + 0.5) / _PAIRS * through[-1]))


def _beyond(origins: Origins, draws: Floats) -> tuple[Floats, Flags]:
    """Turn uniform draws into those of first moves, and mark the moves whose waits are partly over."""
    left_of_cut = origins.cut_chance * (1 - origins.cut_share)
    beyond = draws * (1 - origins.skipped - origins.cut_chance + left_of_cut)
    is_cut = beyond < left_of_cut
    beyond = np.where(is_cut, ratio(beyond, 1 - origins.cut_share), beyond - left_of_cut + origins.cut_chance)
    return origins.skipped + beyond, is_cut


def _time_paid(rate: float, time: Floats) -> Floats:
    return -np.expm1(-rate * time) / rate if rate else time


def _variation_in(sample: Steps | None) -> _Variation:
    """Each move's rewards are cut into groups of equal size, whose means stand for them."""
    if sample is not None:
        sample = sample.take(rewarded(sample.has_reward, len(sample)) & (sample.outcome >= ENDED))
    if sample is None or not len(sample):
        return _Variation(np.zeros(0, np.int64), np.zeros((1, _AMOUNTS)))
    keys = keys_of(sample.state, sample.outcome)
    order = np.lexsort((sample.reward, keys))
    keys, reward = keys[order], sample.reward[order]
    first = np.flatnonzero(first_of_runs(keys))
    count = np.diff(first, append=len(keys))
    deviation = reward - (np.add.reduceat(reward, first) / count).repeat(count)
    varies = reward[first] != reward[first + count - 1]
    first, count = first[varies, None], count[varies, None]
    ends = first + count * np.linspace(0, 1, _AMOUNTS + 1)
    means = np.diff(np.interp(ends, np.arange(len(keys) + 1), np.append(0, np.cumsum(deviation)))) * _AMOUNTS / count
    return _Variation(keys[first[:, 0]], np.vstack([means, np.zeros(_AMOUNTS)]))


def _with_successors_drawn(edges: Edges, matrix: TransitionMatrix) -> Edges:
    """Put some evenly drawn successors in the place of each that is imputed."""
    copies = np.where(edges.outcome == IMPUTED, _AMOUNTS, 1)
    edges = edges.take(np.arange(len(edges)).repeat(copies))
    is_imputed = edges.outcome == IMPUTED
    if not is_imputed.any():
        return edges
    marginals = sp.csr_array(matrix.successors.marginals)
    draw = matrix.successors.block[edges.state[is_imputed]] + (places_within(copies)[is_imputed] + 0.5) / _AMOUNTS
    place = np.minimum(np.searchsorted(np.cumsum(marginals.data), draw), marginals.nnz - 1)
    edges.outcome[is_imputed] = marginals.indices[place] if marginals.nnz else ENDED
    return replace(edges, chance=edges.chance / copies.repeat(copies))
