"""`Chain`: what every transition model returns, and all that a question may use.

Its few operations take and give `Uncertain` vectors, so whatever is built from them has its errors too. A model may
have several internal states for each of the user's, such as one for each latent class. `StateMap` goes between them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Array, Flags, Floats
from statevalue._support.threads import Workers
from statevalue.inference.errors import ChainErrors, StartShares, UncertainEdges
from statevalue.inference.intervals import Figures
from statevalue.inference.perturbations import Backup
from statevalue.inference.uncertain import Operand, Uncertain, largest_of
from statevalue.markov.billing import TimeHorizon
from statevalue.markov.edges import Edges
from statevalue.markov.horizon import FiniteHorizon, Solved
from statevalue.markov.matrix import TransitionMatrix
from statevalue.markov.solved import InfiniteHorizon
from statevalue.solvers.products import Product

Vector = TypeVar("Vector", Uncertain, Array)


@dataclass(frozen=True, eq=False)
class StateMap:
    """Internal state `copy · size + s` stands for the user's state s. Weights add up to 1 over a state's copies."""

    size: int
    copies: int = 1
    entering: Operand = 1.0  # of the episodes that enter a state
    present: Operand = 1.0  # of the rows that are in it
    starting: Operand = 1.0  # of the new episodes that start in it
    still_open: Operand = 1.0  # of the episodes that are in it when the log ends
    members: Floats | None = None  # by episode of the sample, the chance of each class
    profiles: int = 1  # of the covariates; each class has a copy for every one

    @property
    def classes(self) -> int:
        return self.copies // self.profiles

    def lifted(self, by_state: Vector) -> Vector:
        """Give each internal state the figure of the user's state that it stands for."""
        if self.copies == 1:
            return by_state
        return by_state[np.tile(np.arange(self.size), self.copies)]

    def summed(self, internal: Uncertain) -> Uncertain:
        """Add up over each state's copies."""
        return _folded(internal, self.copies)

    def by_profile(self, internal: Uncertain) -> Uncertain:
        """Add up over the classes alone."""
        return _folded(internal, self.classes)

    def on_entering(self, values: Uncertain) -> Uncertain:
        """A state's value is that of entering it."""
        return self.summed(values * self.entering)

    def when_present(self, values: Uncertain) -> Uncertain:
        return self.summed(values * self.present)


def _folded(internal: Uncertain, parts: int) -> Uncertain:
    if parts == 1:
        return internal
    place = np.arange(internal.size)
    return internal.mapped(sp.csr_array((np.ones(internal.size), (place % (internal.size // parts), place))))


class Step:
    """One step of a chain: backward for values, and forward for episodes."""

    def __init__(
        self,
        matrix: TransitionMatrix,
        discount: float,
        errors: Callable[[], ChainErrors] = ChainErrors,
        threads: int | None = None,
    ) -> None:
        """The `errors` are worked out when they are first needed."""
        self.matrix = matrix
        self.discount = discount
        self._errors = errors
        self._threads = threads

    @cached_property
    def errors(self) -> ChainErrors:
        return self._errors()

    def backward(self, values: Uncertain, *, counts_rewards: bool = True) -> Uncertain:
        """r + γPw."""
        own = self.errors.of_backup(Backup(self.matrix, values.value, self.discount, counts_rewards))
        if not values.errors:
            return own
        matrix = self.matrix
        imputed = np.flatnonzero(matrix.unseen)
        errors = {}
        for estimator in {**own.errors, **values.errors}:
            later = np.ascontiguousarray(values.errors_in(estimator, values.unit), np.float32)
            terms = [own.errors[estimator]] if estimator in own.errors else []
            errors[estimator] = self._backward.plus(later, terms, [own.unit / values.unit] * len(terms))
            if imputed.size:
                of_marginal = (matrix.successors.marginals.astype(np.float32) @ later)[matrix.successors.block[imputed]]
                errors[estimator][imputed] += self.discount * matrix.unseen[imputed, None] * of_marginal
        return Uncertain(own.value, errors, values.unit)

    def forward(self, occupancy: Uncertain) -> Uncertain:
        """γPᵀx."""
        matrix = self.matrix
        successors = matrix.successors
        unit = occupancy.unit if occupancy.errors else largest_of(occupancy.value)
        errors = {}
        for estimator in dict.fromkeys([*self.errors.estimators, *occupancy.errors]):
            going_on = np.multiply(
                occupancy.errors_in(estimator, unit), matrix.going_on[:, None], dtype=np.float32, order="C"
            )
            arriving = np.zeros_like(going_on)
            self.errors.add_to_flow(estimator, occupancy.value / unit, going_on, arriving)
            errors[estimator] = self._forward.plus(going_on, [arriving], [1.0])
            imputed = self._into_marginals @ going_on
            if imputed.any():
                errors[estimator] += successors.marginals.T.astype(np.float32) @ imputed
        return Uncertain(matrix.moved_on(occupancy.value), errors, unit) * self.discount

    @cached_property
    def reward(self) -> Uncertain:
        """The mean reward of a step from each state."""
        return self.errors.of_backup(Backup(self.matrix, np.zeros(len(self.matrix)), 0.0))

    @cached_property
    def going_on(self) -> Uncertain:
        """The chance that a step does not end, for a chain whose steps are not discounted by their length."""
        return self.errors.of_backup(Backup(self.matrix, np.ones(len(self.matrix)), 1.0, counts_rewards=False))

    @property
    def ending(self) -> Uncertain:
        return (-self.going_on).with_value(self.matrix.ending)

    @property
    def shown_reward(self) -> Uncertain:
        """The mean reward of a step that does not end."""
        matrix = self.matrix
        return (self.reward / (1 - self.ending * matrix.totals.unpaid_share)).with_value(matrix.shown_reward)

    def edges(self, edges: Edges) -> UncertainEdges:
        """The probabilities, rewards and factors of some of the chain's edges."""
        return self.errors.of_edges(edges, self.matrix, has_rewards=True)

    def chances(self, edges: Edges) -> Uncertain:
        """Their probabilities alone, in a fraction of the memory."""
        return self.errors.of_edges(edges, self.matrix, has_rewards=False).chance

    def sums_of_rewards(self, estimate: Uncertain) -> Figures:
        """Each is a value, or a mean of values, and so has the limits and the skew that the rewards give those."""
        return Figures(estimate, self.errors.limits, self.errors.balance)

    @cached_property
    def _backward(self) -> Product:
        return Product(self.discount * self.matrix.moves, Workers(self._threads))

    @cached_property
    def _forward(self) -> Product:
        return Product(self.matrix.successors.seen_chances(np.ones(len(self.matrix))).T, Workers(self._threads))

    @cached_property
    def _into_marginals(self) -> sp.csr_array:
        successors = self.matrix.successors
        return sp.csr_array(
            successors.into_blocks(successors.marginal_factor * successors.is_imputed).T, dtype=np.float32
        )


class Chain(Step):
    """A Markov reward process under a discount and perhaps a horizon.

    A horizon has a stage for each step. With none, one stage stands for all: the values, and the discounted visits.
    """

    def __init__(
        self,
        solved: Solved,
        errors: Callable[[], ChainErrors] = ChainErrors,
        starts: Floats | None = None,
        states: StateMap | None = None,
        actions: Step | None = None,
    ) -> None:
        """`starts` counts the new episodes in each of the user's states. A policy's chain has the step of `actions`."""
        super().__init__(solved.matrix, solved.discount, errors, solved.options.threads)
        self.solved = solved
        self.states = states or StateMap(len(solved.matrix))
        self.starts = starts
        self.actions = actions

    @cached_property
    def start_shares(self) -> StartShares:
        assert self.starts is not None
        return StartShares(self.starts, self.errors.start_draws(self.starts))

    @cached_property
    def start(self) -> Uncertain:
        """The share of new episodes that start in each internal state."""
        return self.states.lifted(self.start_shares.uncertain()) * self.states.starting

    def of_new_episode(self, values: Uncertain) -> Uncertain:
        return self.start_shares.mean(self.states.summed(values * self.states.starting))

    @cached_property
    def values(self) -> Uncertain:
        """v = r + γPv. To first order its errors solve the same equation, with those of one backup for r."""
        solved = self.solved
        values = Uncertain(solved.values)
        if not self.errors.perturbations:
            return values
        if isinstance(solved, InfiniteHorizon):
            return self.backward(values).solved(solved.values, solved.propagate, overwrite=True)
        if isinstance(solved, TimeHorizon):
            return solved.induced(self.reward, partial(self.backward, counts_rewards=False))[0]
        for _, values in self.stages():  # noqa: B007 (the last is wanted)
            pass
        return values

    def stages(self) -> Iterator[tuple[Uncertain, Uncertain]]:
        """Yield the values of the next states, and their backup, from the last step to the first."""
        solved = self.solved
        if isinstance(solved, InfiniteHorizon):
            yield self.values, self.values
            return
        later = Uncertain(next(solved.each_next_values(), solved.values))
        for step in range(solved.steps):
            progress.report("Error bars", step / solved.steps)
            values = self.backward(later)
            yield later, values
            later = values

    def occupancies(self, start: Uncertain) -> Iterator[Uncertain]:
        """Yield the discounted number of episodes in each state, from the first step to the last."""
        solved = self.solved
        if isinstance(solved, InfiniteHorizon):
            yield self._visits(solved, start, 1.0)
            return
        occupancy = start
        for step in range(solved.steps):
            if step:
                occupancy = self.forward(occupancy)
            yield occupancy

    def visits_before(self, taboo: Flags, start: Uncertain) -> Uncertain:
        """The visits to each state before a move into any of the `taboo` states, whatever the horizon."""
        solved = InfiniteHorizon(self.matrix.ending_on_entering(taboo), self.discount, self.solved.options)
        return self._visits(solved, start, ~taboo)

    def _visits(self, solved: InfiniteHorizon, start: Uncertain, counts: Flags | float) -> Uncertain:
        """x = start + γPᵀx."""
        visits = solved.visits_from(start.value)
        return (start + self.forward(Uncertain(visits)) * counts).solved(visits, solved.propagate_back)

    def differences(self, changed: Solved, gains: Callable[[Uncertain, Uncertain], Uncertain]) -> Uncertain:
        """How much more each state is worth in a changed chain.

        `gains` takes some values and their backup, and gives what the changes add to that. The differences solve
        d = gains(v + d) + γPd, so small changes lose no digits to the errors of v itself.
        """
        exact = changed.values - self.solved.values
        if not self.errors.perturbations:
            return Uncertain(exact)
        differences = Uncertain(0 * exact if isinstance(changed, FiniteHorizon) else exact)
        for later, values in self.stages():
            onward = self.backward(differences, counts_rewards=False)
            differences = gains(later + differences, values + onward) + onward
        if isinstance(changed, FiniteHorizon):
            return differences.with_value(exact)
        return (differences * ~changed.matrix.is_exact).solved(exact, changed.propagate)

    def exact(self) -> Self:
        """The same chain with no errors, on which a question costs far less."""
        states = self.states
        weights = (
            Uncertain.of(each).exact() for each in (states.entering, states.present, states.starting, states.still_open)
        )
        actions = self.actions and Step(self.actions.matrix, self.discount)
        entering, present, starting, still_open = weights
        states = replace(states, entering=entering, present=present, starting=starting, still_open=still_open)
        return type(self)(self.solved, ChainErrors, self.starts, states, actions)
