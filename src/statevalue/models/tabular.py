"""The plain chain: the maximum-likelihood estimate from a log's counts, or a known model.

Lu, Patrascu and Schuurmans count the transitions, take P̂ and r̂ as their shares and means, and solve (I − γP̂)v = r̂.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import cache, cached_property

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, first_of_runs
from statevalue._support.labels import sort_order
from statevalue.counts.counter import count_with_spread
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.inference.errors import ChainErrors
from statevalue.inference.matrix_errors import Observed
from statevalue.inference.perturbations import Backup
from statevalue.inference.replicates import EpisodeReplicates, replicates_for
from statevalue.inference.resampling import Resampling
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.episodes.first_states import NO_STATE
from statevalue.logs.episodes.walks import Walks
from statevalue.logs.steps import CENSORED, SURVIVED, Steps, rewarded
from statevalue.markov.billing import Intervals, TimeHorizon
from statevalue.markov.horizon import FiniteHorizon, Solved
from statevalue.markov.matrix import TransitionMatrix, fit_matrix
from statevalue.markov.solved import DEFAULT_OPTIONS, InfiniteHorizon, SolverOptions
from statevalue.models.chain import Chain, Step
from statevalue.models.timing import InTime


class Priors(Enum):
    """What a question is about, and so what few steps may have failed to show."""

    VALUES = auto()
    OUTCOMES = auto()  # where episodes go, with no reward or goal
    SINGLE_STEPS = auto()  # the chances of each move


def solve_in_time(timed: InTime, options: SolverOptions = DEFAULT_OPTIONS) -> Solved:
    evidence = timed.evidence
    absorbing = evidence.states.absorbing
    matrix = fit_matrix(evidence.transitions, absorbing, discount=float(timed.must_end), is_known=evidence.is_known)
    horizon = timed.criterion.horizon
    if horizon is None:
        return InfiniteHorizon(matrix, timed.step_discount, options)
    if timed.criterion.spans:
        assert evidence.gaps is not None
        intervals = Intervals.of(evidence.gaps, evidence.time_spec.billing_unit)
        return TimeHorizon(matrix, timed.step_discount, horizon, intervals, options)
    return FiniteHorizon(matrix, timed.step_discount, horizon, absorbing.is_goal.astype(np.float64), options)


def replicates_to_solve(solved: Solved, figures: int = 0) -> int:
    stages = solved.steps if isinstance(solved, FiniteHorizon) else 1
    return replicates_for(max(len(solved.matrix), figures), solved.matrix.moves.nnz, stages)


class TabularModel:
    """One matrix that was fitted to some evidence, at any horizon."""

    def __init__(self, evidence: Evidence, matrix: TransitionMatrix, discount: float) -> None:
        self.evidence = evidence
        self.matrix = matrix
        self.resampling: Callable[[int], Resampling] = cache(
            lambda replicates: Resampling(Observed.of(evidence), matrix, discount, replicates)
        )

    @cached_property
    def started(self) -> Floats | None:
        """How many of the log's episodes started in each state. A first row that was censored says nothing."""
        starts = self.evidence.starts()
        if starts is None or not starts.count @ ~self.matrix.is_unknown:
            return None
        return starts.count * ~self.matrix.is_unknown

    def chain(
        self, solved: Solved, level: float | None, starts: Floats | None = None, priors: Priors = Priors.VALUES
    ) -> Chain:
        """With no `level`, it has no errors. New episodes start as in the log, unless their `starts` are given."""

        def errors() -> ChainErrors:
            if level is None or self.evidence.is_known:
                return ChainErrors()
            figures = solved.matrix.moves.nnz * (priors is Priors.SINGLE_STEPS)
            resampling = self.resampling(replicates_to_solve(solved, figures))
            if priors is Priors.VALUES:
                found = errors_of_values(resampling, solved, level)
            else:
                found = resampling.errors_of_outcomes(
                    backup_of(solved), level_of_tails(solved, level), of_single_steps=priors is Priors.SINGLE_STEPS
                )
            return found if starts is None else replace(found, start_draws=lambda _: {})

        return Chain(solved, errors, self.started if starts is None else starts)


def errors_of_values(resampling: Resampling, solved: Solved, level: float | None) -> ChainErrors:
    return resampling.errors(backup_of(solved), rounding=solved.rounding, level=level_of_tails(solved, level))


def backup_of(solved: Solved) -> Backup:
    return Backup(solved.matrix, solved.next_values, solved.discount)


def level_of_tails(solved: Solved, level: float | None) -> float | None:
    """A horizon bounds a stay in a spurious class, so only without one do the intervals need a tail for it."""
    return level if isinstance(solved, InfiniteHorizon) else None


def last_step(
    resampling: Resampling,
    matrix: TransitionMatrix,
    discount: float,
    next_values: Uncertain,
    *,
    has_survived: bool,
    counts_rewards: bool,
) -> Uncertain:
    """Return what follows, in each state, a step that the log does not show in full."""
    if has_survived:
        matrix = matrix.given_survival()
    backup = Backup(matrix, next_values.value, discount, counts_rewards)
    errors = resampling.errors(backup, is_given_survival=has_survived)
    return Step(matrix, discount, lambda: errors).backward(next_values, counts_rewards=counts_rewards)


class ClusteredWalks:
    """Walks in memory, in units that are taken as independent, for a method that has scores of its own.

    Its errors are then paired with those of the plain chain of the same steps, whose states are in order of label.
    """

    def __init__(
        self,
        walks: Walks,
        unit: Ints,
        discount: float,
        *,
        figures: int = 0,
        are_episodes: bool = True,
        terminals_pay_nothing: bool = False,
        level: float | None = None,
    ) -> None:
        """There will be errors for so many `figures`, if they are more than the states.

        With a `level`, the chain's errors have tails for spurious classes.
        """
        order = sort_order(walks.labels)
        self.code = np.argsort(order).astype(np.int32)  # of each of the walks' states
        self.unit = unit
        self.are_episodes = are_episodes  # and not blocks of steps
        self._absorbing = walks.states.absorbing.take(order)
        self._discount = discount
        self._level = level
        self._terminals_pay_nothing = terminals_pay_nothing
        self._steps = replace(walks.steps.recoded(self.code), episode=unit)
        firsts = self._steps.take(first_of_runs(unit))
        own_first_states = np.full(int(unit.max()) + 1, NO_STATE)
        own_first_states[firsts.episode] = firsts.state
        self._episodes = Episodes([self._steps], own_first_states, 1.0, noun="episode" if are_episodes else "block")
        if walks.steps.are_aggregated:
            self._episodes = self._episodes._replace(first_states=own_first_states[:1])
        self._most = replicates_for(max(len(order), figures))
        self.replicates = EpisodeReplicates.of(lambda: self._episodes, len(order), self._most)

    @cached_property
    def chain(self) -> Chain:
        solved = InfiniteHorizon(self.resampling.matrix, self._discount)
        return Chain(solved, lambda: errors_of_values(self.resampling, solved, self._level))

    @cached_property
    def resampling(self) -> Resampling:
        observed = Observed(
            count_with_spread(self._steps), lambda: self._episodes, self._absorbing, self._terminals_pay_nothing
        )
        matrix = fit_matrix(observed.transitions, self._absorbing, self._discount)
        return Resampling(observed, matrix, self._discount, self._most, self.replicates)

    def continuations(self, values: Uncertain, steps: Steps, weights: sp.csr_array) -> Uncertain:
        """Return weighted sums of what the chain expects of some steps, beyond the rewards that they show."""
        steps = steps.recoded(self.code)

        def summed(by_state: Uncertain, which: Ints, state: Ints) -> Uncertain:
            chosen = sp.csr_array((np.ones(len(which)), (which, state[which])), (len(steps), by_state.size))
            return by_state.mapped(sp.csr_array(weights @ chosen))

        total = self._discount * summed(values, np.flatnonzero(steps.outcome >= 0), steps.outcome)
        is_shown = rewarded(steps.has_reward, len(steps))
        for outcome in (SURVIVED, CENSORED):
            for shows_reward in (True, False):
                which = np.flatnonzero((steps.outcome == outcome) & (is_shown == shows_reward))
                if which.size:
                    settings = {"has_survived": outcome == SURVIVED, "counts_rewards": not shows_reward}
                    rest = last_step(self.resampling, self.chain.matrix, self._discount, values, **settings)
                    total += summed(rest, which, steps.state)
        return total
