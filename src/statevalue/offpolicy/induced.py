"""The Markov chain that a policy π induces: P(s, s′) = Σₐ π(a | s) P(s′ | s, a), and likewise for the rewards.

An action that was never seen in a state is imputed with that state's mean outcome under the logged policy.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.dependence import UNLIKELY
from statevalue._support.graphs import closed_sets
from statevalue.counts.transitions import Transitions
from statevalue.errors import NO_VALUES, InputError
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import ENDED, SURVIVED
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import FiniteHorizon, Solved
from statevalue.markov.matrix import Status, TransitionMatrix, fit_matrix
from statevalue.markov.solved import InfiniteHorizon, SolverOptions
from statevalue.offpolicy.decisions import Decisions
from statevalue.offpolicy.target import TargetPolicy


class Task(NamedTuple):
    """The horizon and discount, and the solver's options."""

    criterion: Criterion
    solving: SolverOptions


def never_ends(state: str) -> InputError:
    return InputError(
        f"Under this policy a walk never ends once it is in state {state}, and keeps paying, so at discount 1 its "
        "total has no limit. Change the policy there, or use a `--discount` below 1 or a `--horizon`."
    )


class InducedChain:
    def __init__(self, decisions: Decisions, target: TargetPolicy, task: Task, penalty: Floats | None = None) -> None:
        """A `penalty` is taken off each state's reward."""
        self.decisions = decisions
        self.target = target
        self.task = task
        pairs = decisions.pairs
        is_seen = decisions.steps > 0
        self.own = target.chance * is_seen  # π(a | s), for the pairs that were seen
        self.untried = pairs.by_state(target.chance * ~is_seen)
        self.untried += sum_by(target.untried.state, target.untried.chance, pairs.states)
        self.prior_exit = np.zeros(pairs.states)  # the prior chance of acting as logged, in a spurious closed class
        self._has_certain_class = False
        self._open_spurious_classes()
        self.matrix = self._matrix_of(decisions.matrix, self.share, penalty=penalty)

    @property
    def guessed(self) -> Floats:
        """The probability, in each state, with which the logged policy stands in for the target."""
        return self.untried + self.prior_exit

    @cached_property
    def share(self) -> Floats:
        """The weight of each pair in its state."""
        return self._shares()

    @cached_property
    def solved(self) -> Solved:
        return self._solved(self.matrix, self.decisions.evidence.states.absorbing)

    @cached_property
    def action_values(self) -> Floats:
        """Q(s, a) = r(s, a) + γP(s, a)·V. A pair that was never seen has its state's mean."""
        decisions = self.decisions
        state = decisions.pairs.state
        own = decisions.matrix.backup(self.solved.next_values, decisions.discount)
        has_steps = decisions.pairs.by_state(decisions.steps) > 0
        mean = np.where(has_steps, decisions.pairs.by_state(decisions.logged * own), self.solved.values)
        return np.where(decisions.steps > 0, own, mean[state])

    @cached_property
    def advantages(self) -> Floats:
        """Q(s, a) − Σ_b μ(b | s) Q(s, b): the advantage over the logged policy μ, with this policy after either."""
        pairs = self.decisions.pairs
        return self.action_values - pairs.by_state(self.decisions.logged * self.action_values)[pairs.state]

    def status(self) -> Ints:
        status = self.matrix.status()
        for marked, reason in ((self.prior_exit > 0, Status.SPURIOUS_CLASS), (self.untried > 0, Status.UNTRIED_ACTION)):
            status[marked] = np.minimum(status[marked], reason)
        return status

    def imputed(self) -> Floats:
        """Return the discounted chance of coming to an untried action, or of making an imputed move."""
        if not self.untried.any():
            return self.solved.imputed
        absorbing = self.decisions.evidence.states.absorbing
        no_goal = Absorbing(absorbing.is_terminal, np.zeros_like(absorbing.is_goal))
        seen = self._shares() - self.untried[self.decisions.pairs.state] * self.decisions.logged
        matrix = self._matrix_of(self.decisions.matrix, np.maximum(seen, 0), no_goal)
        return np.clip(self._solved(matrix, no_goal).values, self.solved.imputed, 1)

    def mixed(self, pairs: TransitionMatrix) -> TransitionMatrix:
        """Return the matrix of states that the policy makes of another fit of the pairs, such as a latent class's."""
        return self._matrix_of(pairs, self.share)

    def seen_moves(self) -> sp.csr_array:
        """Where the policy's own actions were seen to lead."""
        return sp.csr_array(self.decisions.pairs.mix(self.own) @ self.decisions.matrix.totals.moves)

    def _shares(self) -> Floats:
        as_logged = self.guessed + self.target.follows_log
        return self.own + as_logged[self.decisions.pairs.state] * self.decisions.logged

    def _effective_steps(self, share: Floats) -> Floats:
        """Each state's effective sample size, 1 / Σₐ (π(a | s)² / n(s, a))."""
        return ratio(np.ones(1), self.decisions.pairs.by_state(ratio(share**2, self.decisions.steps)))

    def _open_spurious_classes(self) -> None:
        """Give each closed class that may be an accident of a few steps a way out.

        With n effective steps in the class, its states follow the logged policy with probability 1 / (n + 1).
        """
        decisions = self.decisions
        pairs = decisions.matrix
        rate = decisions.ending_rate
        if not rate or self.target.follows_log.all():
            return
        share = self._shares()
        mix = decisions.pairs.mix(share)
        may_leave: Flags = (mix @ (pairs.ending + pairs.unseen) > 0) | (np.diff(mix.indptr) == 0)
        if may_leave.all():
            return
        number = closed_sets(sp.csr_array(mix @ pairs.moves), may_leave)
        steps = sum_by(number + 1, self._effective_steps(share), 0)[number + 1]
        is_spurious = (number >= 0) & ((1 - rate) ** steps >= UNLIKELY) & ~self.target.follows_log
        if decisions.leaves_nothing_to_chance:  # then one step shows where an action leads
            is_sure = sum_by(number + 1, self.untried + self.target.follows_log, 0)[number + 1] == 0
            self._has_certain_class = bool((is_sure & (number >= 0)).any())
            is_spurious &= ~is_sure
        taken = np.where(is_spurious, 1 / (steps + 1), 0.0)
        self.prior_exit = taken * decisions.pairs.by_state(self.own)
        self.own = self.own * (1 - taken[decisions.pairs.state])

    def _matrix_of(
        self, pairs: TransitionMatrix, share: Floats, to_a_guess: Absorbing | None = None, penalty: Floats | None = None
    ) -> TransitionMatrix:
        """Count the steps as if the policy had taken them. With `to_a_guess`, an untried action ends and pays 1."""
        decisions = self.decisions
        mix = decisions.pairs.mix(share)
        plain = pairs if pairs.successors.factor is None else pairs.undiscounted()
        moves = sp.csr_array(mix @ plain.moves)
        ending, reward = mix @ pairs.ending, mix @ pairs.reward
        if to_a_guess is not None:
            ending, reward = ending + self.untried, self.untried
        if penalty is not None:
            reward = reward - penalty
        states = np.arange(len(ending))
        state = np.concatenate([states.repeat(np.diff(moves.indptr)), states, states])
        outcome = np.concatenate([moves.indices, np.full(len(states), ENDED), np.full(len(states), SURVIVED)])
        count = np.concatenate([moves.data, ending, mix @ plain.unseen]) * self._effective_steps(self.share)[state]
        transitions = Transitions(state, outcome, np.ones(len(state), bool), count, reward[state], None)
        if plain is not pairs:
            transitions.factor = np.ones(len(state))
            carried = sp.csr_array(mix @ pairs.moves)[state[: moves.nnz], moves.indices] if moves.nnz else moves.data
            transitions.factor[: moves.nnz] = ratio(carried, moves.data)
        is_certain = to_a_guess is not None or self._has_certain_class
        must_end = self.task.criterion.discount == 1 and self.task.criterion.horizon is None
        absorbing = to_a_guess or decisions.evidence.states.absorbing
        try:
            return fit_matrix(transitions.take(count > 0), absorbing, float(must_end), is_known=is_certain)
        except InputError as error:
            recurrent = np.flatnonzero((closed_sets(moves, ending > 0) >= 0) & (reward != 0))
            if error.args != (NO_VALUES,) or not decisions.ending_rate or not recurrent.size:
                raise
            raise never_ends(decisions.label(recurrent[0])) from None

    def _solved(self, matrix: TransitionMatrix, absorbing: Absorbing) -> Solved:
        criterion, solving = self.task
        if criterion.horizon is None:
            return InfiniteHorizon(matrix, self.decisions.discount, solving)
        return FiniteHorizon(
            matrix, self.decisions.discount, criterion.horizon, absorbing.is_goal.astype(np.float64), solving
        )
