"""What is still to come after the last row of an episode that has not ended, and how sure that is."""

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import CENSORED, SURVIVED, Steps
from statevalue.markov.billing import TimeHorizon
from statevalue.markov.horizon import FiniteHorizon, Solved
from statevalue.markov.matrix import TransitionMatrix
from statevalue.markov.td_errors import td_errors_of
from statevalue.models.chain import Chain
from statevalue.models.fit import Fitted
from statevalue.models.tabular import last_step, replicates_to_solve

# What is known of a last step: where it led, that it did not end, or nothing.
ARRIVED, HAS_SURVIVED, UNKNOWN = KINDS = range(3)


class Outlook:
    """The open episodes, in groups by the kind of their last step and the state that they are known to be in."""

    def __init__(self, fitted: Fitted, last_steps: Steps) -> None:
        self._timed = timed = fitted.timed
        self._tabular = fitted.tabular
        self._steps = steps = timed.timing.applied(last_steps, as_they_were=True)
        # A reward that the last rows do not show, such as one that is paid on arrival, is still to come.
        self.shows_rewards = steps.has_reward is None or bool(steps.has_reward.any())
        self.kind = np.select([steps.outcome == SURVIVED, steps.outcome == CENSORED], [HAS_SURVIVED, UNKNOWN], ARRIVED)
        self.state = np.where(steps.outcome >= 0, steps.outcome, steps.state)

    def onward(self, solved: Solved) -> Solved:
        """Return the values of the next state. The step to it is the first of a horizon, if it can itself pay."""
        has_goal = self._timed.evidence.states.absorbing.has_goal
        if isinstance(solved, TimeHorizon):
            return solved
        if isinstance(solved, FiniteHorizon) and (has_goal or not self.shows_rewards):
            return solved.with_steps(solved.steps - 1)
        return solved

    def expected(self, matrix: TransitionMatrix, values: Floats) -> Floats:
        """Return what each episode can expect, if the next states have these values."""
        steps = self._steps
        discount = self._timed.step_discount
        values = np.where(matrix.closed_classes.divergent, np.nan, values)
        found = td_errors_of(matrix, np.zeros(len(values)), steps, discount, values)
        expected = found.td_error - steps.reward
        if self._timed.timing.waiting is not None:
            rest = self._timed.timing.ahead_of(steps, values, from_now=True)
            reward = rest.unshown_reward(steps, expected - discount * found.next_value)
            expected = np.where(np.isnan(rest.onward), expected, reward + discount * rest.onward)
        # The matrix has a divergent state as a dead end.
        is_endless = matrix.closed_classes.divergent[steps.state] & (steps.outcome < 0)
        return np.where(is_endless, np.nan, expected)

    def expected_in(self, chain: Chain, rows: Ints) -> Floats:
        """The same from each episode's internal states alone, for a chain with too many copies to take in turn."""
        by_kind = np.full((len(KINDS), len(chain.matrix)), np.nan)
        for kind in np.flatnonzero(np.bincount(self.kind)).tolist():
            by_kind[kind] = self.expected_by_kind(chain, kind).value
        by_kind[:, chain.matrix.closed_classes.divergent] = np.nan
        return np.asarray(by_kind[self.kind[:, None], rows])

    def expected_by_kind(self, chain: Chain, kind: int) -> Uncertain:
        """Return what an episode of this kind can expect in each internal state, given the chain's next values."""
        counts_rewards = not self.shows_rewards
        if kind == ARRIVED:
            return chain.values
        if not chain.errors.perturbations or chain.states.copies > 1:
            if kind == UNKNOWN:
                return chain.backward(chain.values, counts_rewards=counts_rewards)
            onward = chain.backward(chain.values, counts_rewards=False) / chain.going_on
            return onward + counts_rewards * chain.shown_reward
        # These steps have priors of their own, as the values' say nothing of where a step goes if it does not end.
        resampling = self._tabular.resampling(replicates_to_solve(chain.solved))
        settings = {"has_survived": kind == HAS_SURVIVED, "counts_rewards": counts_rewards}
        return last_step(resampling, chain.matrix, chain.discount, chain.values, **settings)
