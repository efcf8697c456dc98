"""Each class's transition matrix: the whole log's, tilted by the ratios that were fitted to the sample.

    Pₖ(s, o) ∝ P(s, o) · pₖ(c) / p(c)

Here c is the cell of option o in state s, and pₖ and p are its probabilities in class k and in the pooled sample.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio
from statevalue._support.graphs import Sparse
from statevalue.counts.episodes import Sample
from statevalue.logs.steps import ENDED
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.classes.cells import Cells
from statevalue.models.classes.em import times
from statevalue.models.classes.mixture import Fits
from statevalue.models.classes.rewards import ClassRewards

# A judgement. If at least this share of the episodes began after the log did, they alone give the mixing proportions
# of new episodes.
_LEAST_SHARE_LATER = 0.1
_IF_NEVER_ENTERED = 1e-6  # episodes, so that a state's rows count only where none was seen to enter it


class Shares(NamedTuple):
    """The class proportions among those who enter, occupy, start in and are left in each state.

    The axes are (state, class, fit).
    """

    entering: Floats
    present: Floats
    starting: Floats
    still_open: Floats


class Tilting:
    """Carries what was fitted to a sample over to the whole matrix."""

    def __init__(self, matrix: TransitionMatrix, sample: Sample, cells: Cells, state_of_row: Ints) -> None:
        steps = sample.steps
        self._matrix = matrix
        self._cells = cells.of_matrix(matrix)
        self._rewards = ClassRewards(matrix, sample, cells, self._cells)
        state = state_of_row[steps.state]

        def by_episode(which: Flags) -> Sparse:
            shape = (len(matrix.marginal), sample.episodes)
            return sp.csr_array((np.ones(np.count_nonzero(which)), (state[which], steps.episode[which])), shape)

        is_first = first_of_runs(steps.episode)
        is_new = is_first & new_episodes(sample)[steps.episode]
        arrives = ~is_first & (first_of_runs(state) | np.roll(steps.closes, 1))
        self.new = by_episode(is_new)
        self._rows = by_episode(np.ones(len(steps), bool))
        is_open = np.roll(is_first, -1) & (steps.outcome != ENDED)
        now = np.where(steps.outcome >= 0, steps.outcome, state)[is_open]
        self._open = sp.csr_array((np.ones(len(now)), (now, steps.episode[is_open])), self._rows.shape)
        self._entering = by_episode(is_new | arrives).sign()

    def shares(self, membership: Floats) -> Shares:
        """Return the class proportions by state. A state that the sample hardly saw has those of all states."""
        found = []
        for episodes in (self._rows, self.new):
            seen = times(episodes, membership)
            found.append(_normalised(seen + ratio(seen.sum(axis=0), seen.sum(axis=(0, 1)), 1.0) / len(seen)))
        present, starting = found
        entering, still_open = (
            _normalised(times(episodes, membership) + _IF_NEVER_ENTERED * present)
            for episodes in (self._entering, self._open)
        )
        return Shares(entering, present, starting, still_open)

    def matrices_of(self, fits: Fits, fit: int) -> list[TransitionMatrix]:
        *levels, for_ending = self._rewards.levels(fits.membership[..., fit], fits.basis).T
        return [self._matrix_of(*each, for_ending) for each in zip(fits.tilts[..., fit].T, levels, strict=True)]

    def _matrix_of(self, tilts: Floats, level: Floats, for_ending: Floats) -> TransitionMatrix:
        matrix = self._matrix
        ending = matrix.ending * tilts[self._cells.end]
        going_on = matrix.going_on * tilts[self._cells.go_on]
        total = ending + going_on
        moves = matrix.successors.moves
        moves = sp.csr_array((moves.data * tilts[self._cells.move], moves.indices, moves.indptr), moves.shape)
        successors = replace(matrix.successors, moves=moves)
        matrix = replace(matrix, successors=successors, ending=ending / total, going_on=going_on / total)
        shown, reward = self._rewards.added_to(matrix, level, for_ending)
        return replace(matrix, shown_reward=shown, reward=reward)


def _normalised(episodes: Floats) -> Floats:
    return np.asarray(episodes / episodes.sum(axis=1, keepdims=True))


def new_episodes(sample: Sample) -> Flags:
    """Mark the episodes that stand for new ones. Left-truncated episodes over-represent long-lived classes."""
    if np.mean(~sample.is_early) >= _LEAST_SHARE_LATER:
        return ~sample.is_early
    return sample.first_states >= 0
