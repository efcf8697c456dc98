"""The sufficient statistics of the mixture: each episode's counts in the cells of some multinomials.

A step makes up to two multinomial choices: whether to end, and where to go. A cell is one option of one choice. Rare
states share their cells, and so do rare moves, which keeps the mixture small however many states there are.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, sum_by
from statevalue._support.graphs import Sparse
from statevalue.counts.episodes import Sample
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ENDED
from statevalue.markov.matrix import TransitionMatrix

# A judgement. A state or a move that is seen less often than these shares its cells, since its own probabilities could
# not be estimated for each class. The upper limits bound the number of parameters.
_FEWEST_STEPS = 20
_MOST_STATES = 200
_FEWEST_MOVES = 5  # of a move with a cell of its own
_MOST_MOVES = 1000
# A judgement. The other states fall into so many groups, each a factor of √2 apart in its rate of ending.
_SHARED_GROUPS = 8


class OptionKind(IntEnum):
    """The kinds of option. A class has one multiplicative effect for each, toward which its cells are shrunk."""

    END = 0
    GO_ON = 1
    STAY = 2
    MOVE = 3
    TERMINAL = 4
    GOAL = 5


ENDINGS = [OptionKind.END, OptionKind.TERMINAL, OptionKind.GOAL]


class MatrixCells(NamedTuple):
    """The cell of each state's ending and going on, and of each entry in a chain's matrix of moves."""

    end: Ints
    go_on: Ints
    move: Ints


class Cells:
    """Assigns steps to cells.

    A key holds the group of the state and the option: a kind or, after those, a successor.
    """

    def __init__(self, sample: Sample, matrix: TransitionMatrix, absorbing: Absorbing, state_of_row: Ints) -> None:
        """The steps and the matrix may have a row for each action in a state, and then so do the cells."""
        steps = sample.steps
        self._absorbing = absorbing
        self._state_of_row = state_of_row
        self._size = len(matrix)
        self._options = len(OptionKind) + len(absorbing)
        self.group = _groups(sum_by(steps.state, None, self._size), matrix, absorbing)
        moves = steps.take((steps.outcome >= 0) & self.has_own_group[steps.state])
        keys, count = np.unique(self._key(moves.state, len(OptionKind) + moves.outcome), return_counts=True)
        self._common_moves = keys[_busiest(count, _FEWEST_MOVES, _MOST_MOVES)]

        chooses = np.flatnonzero((steps.outcome != CENSORED) & ~matrix.is_terminal[steps.state])
        moved = np.flatnonzero(steps.outcome >= 0)
        whether = np.where(steps.outcome[chooses] == ENDED, OptionKind.END, OptionKind.GO_ON)
        state = steps.state[moved]
        chosen = np.append(self._key(steps.state[chooses], whether), self._move_keys(state, steps.outcome[moved]))
        self._keys, first, cell = np.unique(chosen, return_index=True, return_inverse=True)
        self.kind: Ints = np.append(whether, self._kinds(state, steps.outcome[moved]))[first]
        self.group_of_cell: Ints = self._keys // self._options
        _, self.choice = np.unique(2 * self.group_of_cell + (self.kind > OptionKind.GO_ON), return_inverse=True)
        episode = steps.episode[np.append(chooses, moved)]
        self.by_episode: Sparse = sp.csr_array((np.ones(len(cell)), (episode, cell)), (sample.episodes, len(first)))

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def has_own_group(self) -> Flags:
        return self.group >= _SHARED_GROUPS

    def of_matrix(self, matrix: TransitionMatrix) -> MatrixCells:
        states = np.arange(self._size)
        moves = matrix.successors.moves
        of_moves = self.of_moves(np.repeat(states, np.diff(moves.indptr)), moves.indices)
        return MatrixCells(
            self._find(self._key(states, OptionKind.END)), self._find(self._key(states, OptionKind.GO_ON)), of_moves
        )

    def of_moves(self, state: Ints, next_state: Ints) -> Ints:
        return self._find(self._move_keys(state, next_state))

    def _find(self, keys: Ints) -> Ints:
        """Return the cell of each key. An option that the sample never took gets the number after the last cell."""
        place = np.searchsorted(self._keys, keys)
        return np.where(self._keys.take(place, mode="clip") == keys, place, len(self))

    def _key(self, state: Ints, option: Ints | OptionKind) -> Ints:
        return self.group[state] * np.int64(self._options) + option

    def _kinds(self, state: Ints, next_state: Ints) -> Ints:
        absorbing = self._absorbing
        conditions = [
            absorbing.is_goal[next_state],
            absorbing.is_terminal[next_state],
            next_state == self._state_of_row[state],
        ]
        return np.select(conditions, [OptionKind.GOAL, OptionKind.TERMINAL, OptionKind.STAY], OptionKind.MOVE)

    def _move_keys(self, state: Ints, next_state: Ints) -> Ints:
        own = self._key(state, len(OptionKind) + next_state)
        shared = self._key(state, self._kinds(state, next_state))
        return np.where(np.isin(own, self._common_moves), own, shared)


def _busiest(count: Floats | Ints, fewest: int, most: int) -> Ints:
    top = np.argsort(-count, kind="stable")[:most]
    return np.asarray(np.sort(top[count[top] >= fewest]))


def _groups(steps: Floats, matrix: TransitionMatrix, absorbing: Absorbing) -> Ints:
    """Give each busy state its own group, and group the others by their observed over expected endings.

    In a single group, the differences between rare states would be mistaken for latent classes.
    """
    totals = matrix.totals
    ended = totals.ended + totals.moves @ absorbing.is_terminal.astype(np.float64)
    pooled = (ended.sum() + 1) / (totals.known.sum() + 1)
    readiness = np.log2((ended + 1) / (totals.known * pooled + 1))
    group: Ints = np.clip(np.floor(2 * readiness) + _SHARED_GROUPS // 2, 0, _SHARED_GROUPS - 1).astype(np.int64)
    busy = _busiest(steps, _FEWEST_STEPS, _MOST_STATES)
    group[busy] = _SHARED_GROUPS + np.arange(len(busy))
    return group


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct rows of counts. Episodes with the same counts and entry have one likelihood, computed once.

    Nothing here depends on the order of the log.
    """

    counts: Sparse  # by pattern and cell
    entry: Ints  # how a pattern began: each way has its own mixing proportions
    period: Ints  # by entry: 1 if it shows as the log begins, else 0
    of_episode: Ints
    rank: Ints  # each episode's place in an order that its steps alone decide

    @classmethod
    def of(cls, sample: Sample, cells: Cells) -> Self:
        steps = sample.steps
        first_group = cells.group[steps.state[first_of_runs(steps.episode)]]
        entries, entry = np.unique(2 * first_group + sample.is_early, return_inverse=True)
        # Sums of whole numbers below 2⁵³ are exact, so equal episodes get equal marks.
        marks = np.random.default_rng(0).integers(1 << 34, size=(len(cells), 2)).astype(np.float64)
        real, imaginary = (cells.by_episode @ marks).T
        _, first, of_episode = np.unique(real + entry + 1j * imaginary, return_index=True, return_inverse=True)
        order = np.lexsort((sum_by(steps.episode, steps.reward, 0), of_episode))
        return cls(cells.by_episode[first], entry[first], entries % 2, of_episode, np.argsort(order))

    def weights(self, by_episode: Floats | Flags) -> Floats:
        """Sum the episodes' weights by pattern. There is a column for each fit."""
        return np.column_stack([sum_by(self.of_episode, column, 0) for column in by_episode.T])
