"""The values of a mixture. Each type's chain is the whole log's, tilted as that type was in the sample."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, ratio
from statevalue._support.graphs import Sparse
from statevalue.counts.episodes import Sample
from statevalue.logs.steps import rewarded
from statevalue.model.chain import FittedChain, always_ends
from statevalue.model.solved import SolvedChain
from statevalue.model.types.choices import Cells, Kind
from statevalue.model.types.choosing import HiddenType
from statevalue.model.types.em import times
from statevalue.model.types.mixture import Fits

_PRIOR_REWARDS = 5.0  # steps, by which a type's reward in a state is drawn toward that of all


class Blend(NamedTuple):
    """A figure for each state, as a mean over the types."""

    of_rows: Floats  # weighted by the rows seen in the state
    of_new: Floats  # weighted by the new episodes that start in it


class _Shares(NamedTuple):
    """By state, type and fit."""

    of_rows: Floats
    of_new: Floats


class Tilting:
    """Carries what was fitted to a sample over to the whole chain."""

    def __init__(self, chain: FittedChain, sample: Sample, cells: Cells) -> None:
        steps = sample.steps
        moves = chain.successors.moves
        self._chain = chain
        self._end = cells.of_each_state(Kind.END)
        self._go_on = cells.of_each_state(Kind.GO_ON)
        self._move = cells.of_moves(np.repeat(np.arange(moves.shape[0]), np.diff(moves.indptr)), moves.indices)

        def by_state_and_episode(amounts: Floats | Flags) -> Sparse:
            shape = (moves.shape[0], sample.episodes)
            return sp.csr_array((amounts.astype(np.float64), (steps.state, steps.episode)), shape)

        shows_reward = rewarded(steps.has_reward, len(steps)) & cells.has_own_group[steps.state]
        is_new = (np.diff(steps.episode, prepend=-1) > 0) & (sample.first_states[steps.episode] >= 0)
        self._rows = by_state_and_episode(np.ones(len(steps)))
        self._new = by_state_and_episode(is_new)
        self._rewards = by_state_and_episode(shows_reward)
        self._extra = by_state_and_episode(shows_reward * (steps.reward - chain.shown_reward[steps.state]))

    def shares(self, membership: Floats) -> _Shares:
        """A state that the sample hardly saw has the shares of all states."""
        found = []
        for matrix in (self._rows, self._new):
            seen = times(matrix, membership)
            seen += ratio(seen.sum(axis=0), seen.sum(axis=(0, 1)), 1.0) / len(seen)
            found.append(seen / seen.sum(axis=1, keepdims=True))
        return _Shares(*found)

    def chain_of(self, tilts: Floats, membership: Floats) -> FittedChain:
        """Take one type of one fit."""
        chain = self._chain
        ending = chain.ending * tilts[self._end]
        going_on = chain.going_on * tilts[self._go_on]
        total = ending + going_on
        moves = chain.successors.moves
        moves = sp.csr_array((moves.data * tilts[self._move], moves.indices, moves.indptr), moves.shape)
        shown = chain.shown_reward + self._extra @ membership / (self._rewards @ membership + _PRIOR_REWARDS)
        return replace(
            chain,
            successors=replace(chain.successors, moves=moves),
            ending=ending / total,
            going_on=going_on / total,
            shown_reward=shown,
            reward=np.where(chain.is_exact, chain.reward, shown * (1 - ending / total * chain.totals.unpaid_share)),
        )


class SolvedMixture:
    def __init__(self, tilting: Tilting, fit: Fits, plain: SolvedChain) -> None:
        self._tilting = tilting
        self._options = plain.options
        chains = map(tilting.chain_of, fit.tilts[..., 0].T, fit.membership[..., 0].T)
        self.types = [SolvedChain(chain, plain.discount, plain.options) for chain in chains]
        self._shares = _Shares(*(shares[..., 0] for shares in tilting.shares(fit.membership)))
        self._values = np.column_stack([solved.values for solved in self.types])
        self.values = self.blend(self._values)

    def blend(self, by_type: Floats) -> Blend:
        return Blend(*((shares * by_type).sum(axis=1) for shares in self._shares))

    def changes(self, refits: Fits) -> Blend:
        """Return how far each refit would move the values, to first order. There is a row for each refit."""
        of_rows, of_new = (
            np.einsum("stf,st->fs", refitted - own[..., None], self._values)
            for refitted, own in zip(self._tilting.shares(refits.membership), self._shares, strict=True)
        )
        for kind, solved in enumerate(self.types):
            chains = map(self._tilting.chain_of, refits.tilts[:, kind].T, refits.membership[:, kind].T)
            backups = np.stack([_backup(chain, solved) for chain in chains])
            moved = solved.propagate(backups - _backup(solved.chain, solved))
            of_rows += moved * self._shares.of_rows[:, kind]
            of_new += moved * self._shares.of_new[:, kind]
        return Blend(of_rows, of_new)

    def described(self, starts: Floats) -> list[HiddenType]:
        """`starts` counts the new episodes in each state. The shortest-lived type comes first."""
        described = []
        for solved, shares in zip(self.types, self._shares.of_new.T, strict=True):
            weights = starts * shares / (starts @ shares)
            share = float(starts @ shares / starts.sum())
            lifetime = float(weights @ self._lifetimes(solved.chain))
            described.append(HiddenType(share, lifetime, float(weights @ solved.values)))
        return sorted(described, key=lambda each: (np.nan_to_num(each.lifetime), each.value))

    def _lifetimes(self, chain: FittedChain) -> Floats:
        if not always_ends(chain):
            return np.full(len(chain.ending), np.nan)
        return SolvedChain(replace(chain, reward=(~chain.is_terminal).astype(np.float64)), 1.0, self._options).values


def _backup(chain: FittedChain, solved: SolvedChain) -> Floats:
    return chain.reward + solved.discount * chain.going_on * chain.successors.mean(solved.values)
