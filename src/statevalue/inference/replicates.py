"""Assigns the independent sources of error in a log to replicates.

With a replicate for each source, the squares of the replicates' errors add up to the variance exactly. With fewer,
they do so on average, and each replicate still takes only one solve. No assignment depends on the order of the log.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, gathered, ratio, sum_by
from statevalue._support.compiled import borrowing_kernel, read_only, takes_twin
from statevalue._support.threads import read_ahead
from statevalue.counts.evidence import Episodes
from statevalue.counts.transitions import Transitions, keys_of
from statevalue.errors import plural
from statevalue.inference.constants import FEWEST_REPLICATES, REPLICATES_TO_SHOW_SKEW
from statevalue.inference.intervals import Figures
from statevalue.inference.scatter import add_at
from statevalue.inference.uncertain import Estimator, Uncertain
from statevalue.logs.episodes.first_states import NO_STATE
from statevalue.logs.steps import CENSORED, Steps, weights_of

PRIORS_OF_A_ROW = 3  # the most that one row of a matrix has

_ENTRIES = 1 << 21  # of one array of errors, which only the fewest replicates may exceed
_ENTRIES_IF_SMALL = 1 << 18
_WORK_IN_ALL_STAGES = 1 << 25
_MOST_IN_STAGES = 2048
_MOST = 1 << 14


def replicates_for(figures: int, edges: int = 0, stages: int = 1) -> int:
    """Return how many can be afforded, for so many figures in each of so many stages."""
    afforded = min(_ENTRIES // figures, max(_ENTRIES_IF_SMALL // figures, REPLICATES_TO_SHOW_SKEW), _MOST)
    if stages > 1:
        afforded = min(afforded, _WORK_IN_ALL_STAGES // (stages * (4 * figures + edges)), _MOST_IN_STAGES)
    return 1 << max(afforded, FEWEST_REPLICATES).bit_length() - 1


def random_signs(sources: Ints) -> Array:
    """Return a sign for each number, the same every time."""
    mixed = sources.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(mixed >> np.uint64(63) > 0, np.float32(-1), np.float32(1))


def hashed(sources: Ints, replicates: int) -> tuple[Ints, Array]:
    """Return each source's replicate and sign. The signs make the cross terms average zero, as in a count sketch."""
    return sources % replicates, random_signs(sources)


class StartChanges(NamedTuple):
    """How many more episodes start in some states."""

    state: Ints
    replicate: Ints
    episodes: Floats

    @classmethod
    def independent(cls, count: Floats, estimator: Estimator, sources: Ints | None = None) -> Self:
        """Each state's count varies by itself. `sources` has a number for each state."""
        states = np.flatnonzero(count)
        replicate, sign = hashed(states if sources is None else sources[states], estimator.replicates)
        return cls(states, replicate, sign * np.sqrt(count[states] * count.sum() / max(count.sum() - 1, 1)))


class StepReplicates:
    """Takes steps as independent. The sources are each transition's count and rewards, and each row's priors.

    Sources are numbered row by row, so that those of one row share a replicate only if there are too few.
    """

    def __init__(self, transitions: Transitions, rows: int, states: int, most: int) -> None:
        assert transitions.spread is not None
        order = _in_order(transitions)
        has_spread = transitions.spread > 0
        width = 1 + has_spread[order]
        self.first_source = np.empty(len(order), np.int64)  # of each transition; its rewards' spread is the next
        self.first_source[order] = np.cumsum(width) - width
        self.first_source += PRIORS_OF_A_ROW * transitions.state
        in_rows = sum_by(transitions.state, 1 + has_spread, rows).astype(np.int64) + PRIORS_OF_A_ROW
        self.first_prior = np.cumsum(in_rows) - PRIORS_OF_A_ROW
        # Each state has three more sources: the episodes that start in it, its priors and its untried actions.
        self.of_starts = in_rows.sum() + np.arange(states)
        self.of_states = self.of_starts + states
        self.of_guesses = self.of_states + states
        self.of_all_guesses = int(self.of_guesses[-1]) + 1
        sources = self.of_all_guesses + 1
        self.replicates = min(sources, most)
        self.is_exact = sources <= most

    def hashed(self, sources: Ints) -> tuple[Ints, Array]:
        return hashed(sources, self.replicates)


def _in_order(transitions: Transitions) -> Ints:
    keys = 2 * keys_of(transitions.state, transitions.outcome) + transitions.has_reward
    if transitions.elapsed is None:
        return np.argsort(keys)
    return np.lexsort((transitions.elapsed, keys))


class EpisodeReplicates:
    """Takes episodes as independent, which allows for any dependence within one: the cluster-robust variance.

    Episodes are split into random groups of equal size, by the rank of what happened in them.
    """

    def __init__(
        self,
        exists: Flags,
        contents: Callable[[], Floats],
        most: int,
        *,
        share: float = 1.0,
        copies: Floats | None = None,
        noun: str = "episode",
    ) -> None:
        """`contents` gives each episode's fingerprint. Each stands for its `copies`, in a `share` of the log."""
        listed = int(np.count_nonzero(exists))
        self.count = float(listed if copies is None else copies.sum())
        replicates = min(listed, most)
        rank = np.cumsum(exists) - 1
        self.replicate: Ints = rank
        if listed > most:
            rank[np.argsort(np.where(exists, contents(), np.inf))] = np.arange(len(exists))
            self.replicate = gathered(np.random.default_rng(0).permutation(listed) % most, rank)
        freedom = self.count - 1
        if listed > most:
            freedom = most - 1.0
        freedom = max(freedom, 1.0)
        # Scores add up to 0 over the log, which takes one degree of freedom.
        self.weight: Floats | float = np.sqrt((freedom + 1) / freedom / min(share, 1))
        if copies is not None:  # k independent copies vary √k times as much as one, and then no longer add up to 0
            self.weight = self.weight * ratio(random_signs(rank), np.sqrt(copies))
        description = f"the larger of those by step and by {noun}, over {plural(self.count, noun)}"
        if share < 1:
            description += " in a sample"
        shows_skew = share >= 1 and copies is None and replicates >= min(listed, REPLICATES_TO_SHOW_SKEW)
        self.estimator = Estimator(replicates, description=description, freedom=freedom, shows_skew=shows_skew, rank=1)

    @classmethod
    def of(cls, episodes: Callable[[], Episodes | None], states: int, most: int) -> Self | None:
        """Return None if there are not two. `episodes` replays them, and its steps have codes below `states`."""
        found = episodes()
        if found is None:
            return None
        exists = found.first_states != NO_STATE
        if np.count_nonzero(exists) < 2:
            return None

        def contents() -> Floats:
            marks = np.random.default_rng(0).random((2, states - CENSORED))
            return _fingerprints(found.batches, len(exists), marks) + gathered(marks[0], found.first_states)

        return cls(exists, contents, most, share=found.share, copies=found.copies, noun=found.noun)

    def weights(self, episode: Ints) -> Floats | float:
        if isinstance(self.weight, np.ndarray):
            return gathered(self.weight, episode)
        return self.weight

    def start_draws(self, episodes: Episodes) -> StartChanges:
        """An episode's first state goes together with its later steps."""
        new = np.flatnonzero(episodes.first_states >= 0)
        copies = weights_of(episodes.copies, len(episodes.first_states))[new]
        return StartChanges(episodes.first_states[new], self.replicate[new], copies * self.weights(new))

    def sums(self, figure: Ints, episode: Ints, scores: Floats, value: Floats) -> Uncertain:
        """Return figures whose errors are sums of scores. Each score belongs to one figure and one episode."""
        replicate = gathered(self.replicate, episode)
        return summed(self.estimator, figure, replicate, scores * self.weights(episode), value)


def summed(estimator: Estimator, figure: Ints, replicate: Ints, scores: Floats, value: Floats) -> Uncertain:
    unit = float(np.abs(scores).max(initial=0)) or 1.0
    errors = np.zeros((len(value), estimator.replicates), np.float32)
    add_at(errors, figure, replicate, scores / unit)
    return Uncertain(value, {estimator: errors}, unit)


def independent(stderr: Floats, value: Floats, description: str = "by step") -> Uncertain:
    """Return figures whose errors have nothing to do with one another."""
    figure = np.arange(len(value))
    estimator = Estimator(min(len(value), replicates_for(len(value))), description=description)
    replicate, sign = hashed(figure, estimator.replicates)
    return summed(estimator, figure, replicate, sign * stderr, value)


def with_more_variance(estimate: Uncertain, variance: Floats) -> Uncertain:
    """Add a variance that no replicate shows to each figure's own."""
    own = Figures(estimate).stderr() if Figures(estimate).has_errors else 0.0
    return estimate + independent(np.sqrt(own**2 + variance) * (variance > 0), np.zeros(estimate.size))


def _fingerprints(batches: Iterable[Steps], episodes: int, marks: Floats) -> Floats:
    """Return a number for each episode that is equal only where their steps are."""
    sums = np.zeros(episodes)
    for steps in read_ahead(iter(batches), len):
        size = _size_of(steps.reward)
        scales = [column for column in (steps.weight, steps.factor, steps.km_weight) if column is not None]
        if takes_twin(len(steps)) and not scales:
            _add_marks(sums, marks, size, *map(read_only, (steps.episode, steps.state, steps.outcome)))
        else:
            amounts = (gathered(marks[1], steps.outcome) + size) * gathered(marks[0], steps.state)
            np.add.at(sums, steps.episode, math.prod(scales, start=amounts))
    return sums


def _size_of(reward: Floats) -> Array:
    """About the logarithm, from the number's own bits, so that no size of reward hides the rest or is lost."""
    return reward.view(np.int64) * 2.0**-52


@borrowing_kernel
def _add_marks(sums: Floats, marks: Floats, size: Array, episode: Ints, state: Ints, outcome: Ints) -> None:
    for step in range(len(state)):
        sums[episode[step]] += (marks[1, outcome[step]] + size[step]) * marks[0, state[step]]
