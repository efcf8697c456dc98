"""The papers' test problems: Markov reward processes with exact values, and a simulator for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints
from statevalue._support.compiled import kernel
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError, check_choice, check_fraction, check_whole
from statevalue.learners.features import Interpolation
from statevalue.learners.fixed_point import FixedPoint, fixed_point
from statevalue.solvers.solver import Solver

_DENSE_UP_TO = 1000
_MOST_ENTRIES = 500_000_000


@dataclass(frozen=True, eq=False)
class Problem:
    """States are 0, 1, 2, … What a row of `transitions` lacks of 1 is its chance to end.

    A step from state s pays `move_reward[s]` if it moves and `end_reward[s]` if it ends, plus noise that is uniform
    within ±`noise[s]`. An episode starts in a state drawn from `start`.
    """

    transitions: Sparse
    move_reward: Floats
    end_reward: Floats
    noise: Floats
    start: Floats
    features: Interpolation | None = None

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def ending(self) -> Floats:
        lacking = 1 - self.transitions @ np.ones(self.size)
        return np.where(lacking > 1e-9, lacking, 0.0)

    @property
    def rewards(self) -> Floats:
        """Each state's mean reward."""
        return self.move_reward + self.ending * (self.end_reward - self.move_reward)

    def values(self, discount: float) -> Floats:
        return Solver(self.transitions, discount=discount).solve(self.rewards).values

    def fixed_point(self, *, discount: float, features: Any = None, trace_decay: float = 0.0) -> FixedPoint:
        """Return the exact A, b and w* that linear learners tend to on this problem."""
        options = {"features": features, "trace_decay": trace_decay, "start": self.start}
        return fixed_point(self.transitions, self.rewards, discount=discount, **options)

    def simulate(
        self, *, steps: int | None = None, episodes: int | None = None, time_limit: int | None = None, seed: int = 0
    ) -> pl.DataFrame:
        """Return a log of so many steps or so many episodes. It restarts after each ending or `time_limit` steps."""
        if (steps is None) == (episodes is None):
            raise InputError("Give the length of the log as `--steps` or as `--episodes`, and not both.")
        wanted = check_whole("steps", steps) if episodes is None else check_whole("episodes", episodes)
        limit = 0 if time_limit is None else check_whole("time-limit", time_limit)
        ending, moves = self.ending, self.transitions
        if episodes and not limit and not ending.any():
            raise InputError("This problem is one long walk. Pass `--steps`, `--time-limit` or `--ending`.")
        random = np.random.default_rng([check_whole("seed", seed, 0), 1])  # apart from the draws that made the problem
        model = moves.indptr, moves.indices, _running_totals(moves.indptr, moves.data), ending, np.cumsum(self.start)
        pieces: list[Floats] = []
        position = np.array([-1, 0, 0])  # the state, the episode's length so far, and its number
        while (done := position[2] if episodes else sum(piece.shape[1] for piece in pieces)) < wanted:
            # Three draws a step, whatever happens, so that a longer log starts with the shorter one.
            draws = random.random((min(1 << 20, 1024 << len(pieces)), 3))[: None if episodes else wanted - done]
            walk = np.empty((4, len(draws)))
            pieces.append(walk[:, : _walk(*model, limit, episodes or -1, draws, position, walk)])
        episode, state, following, noise = np.concatenate(pieces, axis=1)
        state, ended = state.astype(np.int64), following < 0
        reward = np.where(ended, self.end_reward[state], self.move_reward[state]) + self.noise[state] * (2 * noise - 1)
        is_last = np.append(episode[1:] != episode[:-1], True)
        columns = {"episode": episode.astype(np.int64), "state": state, "reward": reward}
        columns["next_state"] = pl.Series(following.astype(np.int64)).replace(-1, None)
        return pl.DataFrame(columns | {"terminated": ended, "truncated": is_last & ~ended})


def _with_random_chances(successors: np.ndarray, ending: float, rewards: str, random: np.random.Generator) -> Problem:
    check_choice("rewards", rewards, ("state", "step"))
    size, width = successors.shape
    chances = random.random((size, width))
    chances *= (1 - check_fraction("ending", ending)) / chances.sum(axis=1, keepdims=True)
    moves = sp.csr_array((chances.ravel(), successors.ravel(), np.arange(size + 1) * width), (size, size))
    moves.sum_duplicates()
    mean = np.asarray(random.random(size)) if rewards == "state" else np.full(size, 0.5)
    return Problem(moves, mean, mean, np.minimum(mean, 1 - mean), np.full(size, 1 / size))


def _check_size(size: int, entries_each: int) -> int:
    if check_whole("size", size) * entries_each > _MOST_ENTRIES:
        raise InputError(f"A problem can have at most {_MOST_ENTRIES:,} transitions. Use a smaller `--size`.")
    return size


def ring(size: int = 30, *, ending: float = 0.0, rewards: str = "state", seed: int = 0) -> Problem:
    """Each state moves to its two neighbours, with random chances. Any step ends with chance `ending`.

    Rewards lie between 0 and 1. With `rewards="state"` each state has a mean of its own; with "step" every reward
    is drawn from U(0, 1).
    """
    neighbours = (np.arange(_check_size(size, 2))[:, None] + [-1, 1]) % size
    return _with_random_chances(neighbours, ending, rewards, np.random.default_rng(seed))


def torus(size: int = 100, *, ending: float = 0.0, rewards: str = "state", seed: int = 0) -> Problem:
    """Like `ring`, with four neighbours, on the squarest grid that has `size` cells."""
    height = max(side for side in range(1, int(_check_size(size, 4) ** 0.5) + 1) if size % side == 0)
    row, column = np.divmod(np.arange(size)[:, None], width := size // height)
    neighbours = (row + [-1, 1, 0, 0]) % height * width + (column + [0, 0, -1, 1]) % width  # noqa: RUF005
    return _with_random_chances(neighbours, ending, rewards, np.random.default_rng(seed))


def random(
    size: int = 30, *, successors: int | None = None, ending: float = 0.0, rewards: str = "state", seed: int = 0
) -> Problem:
    """Like `ring`, with `successors` drawn at random. By default all states, or 10 if there are over 1,000."""
    generator = np.random.default_rng(seed)
    if successors is None and check_whole("size", size) <= _DENSE_UP_TO:
        return _with_random_chances(np.tile(np.arange(size), (size, 1)), ending, rewards, generator)
    width = check_whole("successors", 10 if successors is None else successors)
    return _with_random_chances(
        generator.integers(_check_size(size, width), size=(size, width)), ending, rewards, generator
    )


def singh_dayan(size: int = 29) -> Problem:
    """A symmetric walk from the middle of a line. It ends on stepping off, with −1 on the left and +1 on the right."""
    _check_size(check_whole("size", size, 2), 2)
    moves = sp.diags_array([0.5, 0.5], offsets=[-1, 1], shape=(size, size), format="csr")
    states = np.arange(size)
    return Problem(moves, np.zeros(size), np.where(states, 1.0, -1.0), np.zeros(size), 1.0 * (states == size // 2))


def boyan(size: int = 101) -> Problem:
    """Boyan's chain. Each step moves on by one or two and pays −3, the last move pays −2, and the last state ends.

    At discount 1, v(s) = −2(size − 1 − s). `features` has a knot at about every fourth state.
    """
    _check_size(check_whole("size", size, 3), 2)
    by_one = np.append(np.full(size - 2, 0.5), 1.0)
    moves = sp.diags_array([by_one, np.full(size - 2, 0.5)], offsets=[1, 2], format="csr")
    reward = np.append(np.full(size - 2, -3.0), [-2.0, 0.0])
    features = Interpolation(0, size - 1, max(2, (size - 1) // 4 + 1))
    return Problem(moves, reward, reward, np.zeros(size), 1.0 * (np.arange(size) == 0), features)


PROBLEMS: dict[str, Any] = {"ring": ring, "torus": torus, "random": random, "sd": singh_dayan, "boyan": boyan}


@kernel
def _running_totals(indptr: Ints, chances: Floats) -> Floats:
    totals = chances.copy()
    for i in range(len(indptr) - 1):
        for k in range(indptr[i] + 1, indptr[i + 1]):
            totals[k] += totals[k - 1]
    return totals


@kernel
def _walk(
    indptr: Ints,
    indices: Ints,
    totals: Floats,
    ending: Floats,
    start_totals: Floats,
    time_limit: int,
    episodes: int,
    draws: Floats,
    position: Ints,
    out: Floats,
) -> int:
    """Write the episode, state, next state (−1 for none) and noise of each step. Return how many were taken."""
    state, length, episode = position
    taken = 0
    while taken < len(draws) and episode != episodes:
        if state < 0:
            state = np.searchsorted(start_totals, draws[taken, 0] * start_totals[-1], side="right")
        following, first, last = -1, indptr[state], indptr[state + 1]
        if first < last and draws[taken, 1] < 1 - ending[state]:
            following = indices[first + np.searchsorted(totals[first : last - 1], draws[taken, 1], side="right")]
        out[0, taken], out[1, taken], out[2, taken], out[3, taken] = episode, state, following, draws[taken, 2]
        state, length, taken = following, length + 1, taken + 1
        if following < 0 or length == time_limit:
            state, length, episode = -1, 0, episode + 1
    position[0], position[1], position[2] = state, length, episode
    return taken
