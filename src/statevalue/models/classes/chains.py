"""The chain of a mixture. Its internal states are pairs of a class and a state, so its matrix is block-diagonal."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.inference.errors import ChainErrors
from statevalue.inference.replicates import StartChanges
from statevalue.inference.uncertain import Estimator, Uncertain
from statevalue.markov.matrix import TransitionMatrix, always_ends
from statevalue.markov.solved import InfiniteHorizon
from statevalue.models.chain import Chain, StateMap, Step
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.models.classes.latent import LatentClasses
from statevalue.models.classes.mixture import Fits

# If the classes have a row for each action, this mixes those into a matrix of states.
Policy: TypeAlias = Callable[[TransitionMatrix], TransitionMatrix] | None

_THIRDS = 3


class ClassChains:
    """The counterpart of one plain chain under one fit of the classes."""

    def __init__(self, classes: LatentClasses, fit: Fits, plain: Chain, policy: Policy = None) -> None:
        self.classes = classes
        self.fit = fit
        self._plain = plain
        self._policy = policy

    @cached_property
    def likeliest(self) -> Chain:
        """The chain of the mixture, with no estimate of its errors."""
        plain = self._plain
        solved = plain.solved.like(TransitionMatrix.stacked(self.matrices))
        weights = (_internal(shares)[:, 0] for shares in self.classes.tilting.shares(self.fit.membership))
        actions = plain.actions and Step(TransitionMatrix.stacked(self._rows), plain.discount)
        entering, present, starting, still_open = weights
        members = self.fit.membership[..., 0]
        states = StateMap(len(plain.matrix), len(self._rows), entering, present, starting, still_open, members)
        return Chain(solved, ChainErrors, plain.starts, states, actions)

    @cached_property
    def matrices(self) -> list[TransitionMatrix]:
        """The transition matrix of each class."""
        return self._of_states(self._rows)

    @cached_property
    def _rows(self) -> list[TransitionMatrix]:
        return self.classes.tilting.matrices_of(self.fit, 0)

    @cached_property
    def with_refits(self) -> Chain:
        """The fitted chain, with errors from refitting the mixture under perturbed episode weights."""
        chain = self.likeliest
        tilting, refits, fits = self.classes.tilting, self.classes.refits, self.classes.refitted
        rows = [tilting.matrices_of(fits, fit) for fit in range(refits.estimator.replicates)]

        def errors(matrix: TransitionMatrix, refitted: list[list[TransitionMatrix]]) -> ChainErrors:
            stacked = [TransitionMatrix.stacked(each, matrix.totals) for each in refitted]
            return ChainErrors([refits.of_matrix(matrix, stacked)], start_draws=self._start_draws)

        weights = []
        for own, refitted in zip(tilting.shares(self.fit.membership), tilting.shares(fits.membership), strict=True):
            weights.append(refits.of_numbers(_internal(own)[:, 0], _internal(refitted)))
        entering, present, starting, still_open = weights
        states = StateMap(
            chain.states.size, chain.states.copies, entering, present, starting, still_open, chain.states.members
        )
        actions = chain.actions and Step(
            chain.actions.matrix, chain.discount, partial(errors, chain.actions.matrix, rows)
        )
        return Chain(
            chain.solved, partial(errors, chain.matrix, list(map(self._of_states, rows))), chain.starts, states, actions
        )

    @cached_property
    def longer_by(self) -> float:
        """The mixture's expected discounted steps left over the plain chain's, averaged over visits."""
        chain, plain = self.likeliest, self._plain
        steps_left = chain.states.when_present(Uncertain(chain.solved.steps_left())).value
        return float(ratio(plain.matrix.visits @ steps_left, plain.matrix.visits @ plain.solved.steps_left(), 1.0))

    def in_order(self, starts: Floats) -> list[tuple[HiddenType, int]]:
        """Describe each class, with its place among `matrices`. The shortest-lived comes first."""
        chain = self.likeliest
        values = chain.solved.values.reshape(len(self.matrices), -1)
        starting = Uncertain.of(chain.states.starting).value.reshape(values.shape)
        described = []
        for matrix, own_values, shares in zip(self.matrices, values, starting, strict=True):
            weights = starts * shares / (starts @ shares)
            lifetime = float(weights @ self._lifetimes(matrix.undiscounted()))
            described.append(HiddenType(float(starts @ shares / starts.sum()), lifetime, float(weights @ own_values)))
        numbered = zip(described, range(len(described)), strict=True)
        return sorted(numbered, key=lambda pair: (np.nan_to_num(pair[0].lifetime), pair[0].value))

    def types(self, starts: Floats) -> list[HiddenType]:
        """Describe the classes or, if they are the nodes of a continuous shape, the thirds of the new episodes."""
        types = [described for described, _ in self.in_order(starts)]
        if self.fit.basis.shape[1] == len(types):
            return types
        figures = np.array([[1.0, each.lifetime, each.value] for each in types])
        through = np.cumsum([0.0, *(each.share for each in types)])
        edges = np.arange(_THIRDS + 1)[:, None] / _THIRDS
        overlap = np.diff(np.clip(through, edges[:-1], edges[1:]), axis=1)
        return [HiddenType(share, life / share, value / share) for share, life, value in (overlap @ figures).tolist()]

    def _of_states(self, matrices: list[TransitionMatrix]) -> list[TransitionMatrix]:
        return matrices if self._policy is None else list(map(self._policy, matrices))

    def _start_draws(self, count: Floats) -> dict[Estimator, StartChanges]:
        if not self._plain.start_shares.draws:  # they were given
            return {}
        refits = self.classes.refits
        new = self.classes.tilting.new
        growth = ratio(new @ self.classes.refitted.membership.sum(axis=1), new.sum(axis=1)[:, None], 1.0)
        more = refits.of_numbers(count, count[:, None] * growth).along(refits.estimator)
        state, replicate = np.nonzero(more)
        return {refits.estimator: StartChanges(state, replicate, more[state, replicate])}

    def _lifetimes(self, matrix: TransitionMatrix) -> Floats:
        """The expected number of steps until the end, (I − P)⁻¹1, or NaN if the chain may never end."""
        if not always_ends(matrix):
            return np.full(len(matrix), np.nan)
        steps = replace(matrix, reward=(~matrix.is_terminal).astype(np.float64))
        return InfiniteHorizon(steps, 1.0, self._plain.solved.options).values


def _internal(shares: Floats) -> Floats:
    """Reshape an array with the axes (state, class, fit) to (internal state, fit)."""
    return shares.swapaxes(0, 1).reshape(-1, shares.shape[-1])
