"""Each open episode's posterior class probabilities, given its own steps.

By Bayes' rule, P(k | steps) ∝ πₖ Πₜ Pₖ(sₜ, sₜ₊₁), where the prior πₖ depends on the first state.
"""

from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.key_index import KeyIndex
from statevalue.counts.transitions import keys_of
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, Steps, weights_of
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.classes.chains import ClassChains
from statevalue.models.classes.latent import LatentClasses

_LEAST_CHANCE = 1e-12  # so that a step which no class was seen to take favours none


def posteriors_of(chains: ClassChains, last: Steps) -> Floats:
    """Return a row for each open episode, whose `last` steps are given, by replaying the whole log."""
    classes, membership = chains.classes, chains.fit.membership[..., 0]
    evidence = classes.evidence
    assert evidence.first_states is not None
    likelihood = _sums(evidence.replayed(), _Likelihood(chains.matrices), len(evidence.first_states))
    return _chances(likelihood[last.episode], _priors(classes, membership, evidence.first_states[last.episode]))


class _Likelihood:
    """The log probability of each option in each class. An option is a move, or censoring, survival or ending."""

    def __init__(self, matrices: list[TransitionMatrix]) -> None:
        self._moves = moves = matrices[0].successors.moves
        origin = np.arange(moves.shape[0]).repeat(np.diff(moves.indptr))
        self._index = KeyIndex()
        self._index.add(keys_of(origin, moves.indices).view(np.uint64))
        self.by_option = np.column_stack([_log_chances(matrix, origin) for matrix in matrices])

    def options(self, steps: Steps) -> Ints:
        moves = self._moves
        state = steps.state.astype(np.int64)
        move = self._index.find(keys_of(state, steps.outcome).view(np.uint64))
        other = moves.nnz + state + moves.shape[0] * (np.minimum(steps.outcome, ENDED) - CENSORED)
        return np.where(steps.outcome < 0, other, np.where(move >= 0, move, moves.nnz))


def _chances(log_likelihood: Floats, priors: Floats) -> Floats:
    chances = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True)) * priors
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _sums(batches: Iterable[Steps], likelihood: _Likelihood, episodes: int) -> Floats:
    """Return each episode's log-likelihood under each class."""
    options, classes = likelihood.by_option.shape
    sums = np.zeros((episodes, classes))
    for steps in batches:
        runs = np.flatnonzero(first_of_runs(steps.episode))
        entries = (weights_of(steps.weight, len(steps)), likelihood.options(steps), np.append(runs, len(steps)))
        np.add.at(sums, steps.episode[runs], sp.csr_array(entries, (len(runs), options)) @ likelihood.by_option)
    return sums


def _log_chances(matrix: TransitionMatrix, origin: Ints) -> Floats:
    successors = matrix.successors
    of_moves = successors.moves.data * ratio(matrix.going_on, successors.moved)[origin]
    by_outcome = {CENSORED: np.ones(len(matrix.ending)), SURVIVED: matrix.going_on, ENDED: matrix.ending}
    return np.log(np.concatenate([of_moves, *by_outcome.values()]) + _LEAST_CHANCE)


def _priors(classes: LatentClasses, membership: Floats, first_states: Ints) -> Floats:
    """Return the mixing proportions among the sample's episodes that began in the same group of states."""

    def start_of(first_states: Ints) -> Ints:
        return np.where(first_states >= 0, classes.cells.group[first_states] + 1, 0)

    starts = start_of(classes.sample.first_states)
    seen = np.column_stack([sum_by(starts, each, classes.cells.group.max() + 2) for each in membership.T])
    return np.asarray(seen + membership.mean(axis=0))[start_of(first_states)]
