"""Policy iteration on a known model, given as one row for each pair of state and action."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import EPSILON, Flags, Floats, Ints, sum_by
from statevalue._support.graphs import Sparse, can_reach
from statevalue._support.threads import Workers
from statevalue.errors import ConvergenceError, InputError, check_fraction
from statevalue.solvers.inputs import Chain, as_vectors, checked_moves
from statevalue.solvers.solver import TOLERANCE, Solution, Solver

_SWEEPS, _PATIENCE = 6, 6
_MOST_ROUNDS = 10_000


@dataclass(frozen=True)
class Choices:
    """Row k is an action of state `state[k]`. Rows are in order of state, and every state has one."""

    state: Ints
    moves: Sparse
    ending: Floats
    reward: Floats

    @property
    def size(self) -> int:
        return int(self.moves.shape[1])

    def under(self, chances: Floats) -> tuple[Chain, Floats]:
        """Return the chain and rewards of the policy that takes row k with chance `chances[k]`."""
        used = np.flatnonzero(chances)
        mix = sp.csr_array((chances[used], (self.state[used], used)), (self.size, len(self.state)))
        return Chain(sp.csr_array(mix @ self.moves), mix @ self.ending), mix @ self.reward


@dataclass(frozen=True, eq=False)
class Optimum:
    """`rows[s]` is the best row for state s, or −1 if it has no value. The bound is on that policy's values."""

    rows: Ints
    values: Floats
    error_bound: float
    evaluations: int


def policy_iteration(transitions: Any, rewards: Any, states: Any, *, discount: float, **solving: Any) -> Optimum:
    """Find the best policy. Row k of `transitions` and of `rewards` is one action of state `states[k]`."""
    chain, state = checked_moves(transitions, Workers(), square=False), np.asarray(states)
    rows, size = chain.moves.shape
    is_in_order = state.shape == (rows,) and state.dtype.kind in "iu" and (state[0], state[-1]) == (0, size - 1)
    if not (is_in_order and 0 <= (gaps := np.diff(state.astype(np.int64), append=size)).min() <= gaps.max() <= 1):
        raise InputError("`states` must give each row's state, in order from 0, with at least one row for each state.")
    moves = chain.moves
    if np.abs(np.asarray(chain.row_total) - 1).max() > 4 * EPSILON:
        moves = sp.csr_array(
            (moves.data / np.repeat(chain.row_total, np.diff(moves.indptr)), moves.indices, moves.indptr), moves.shape
        )
    choices = Choices(state, moves, chain.ending, as_vectors(rewards, rows, "rewards", 1)[0])
    return optimise(choices, check_fraction("discount", discount), **solving)


def optimise(choices: Choices, discount: float, tolerance: float = TOLERANCE, **solving: Any) -> Optimum:
    if discount == 1:
        return _optimise_undiscounted(choices, tolerance, solving)
    first = np.searchsorted(choices.state, np.arange(choices.size))
    # A gap left in one step can add up over a lifetime, so evaluations are finer than the tolerance.
    accuracy, evaluations = max(tolerance * (1 - discount), min(tolerance, 1e-11)), 0
    policy, values = _head_start(choices, first, discount, accuracy)
    while True:
        solution, evaluations = _evaluate(choices, policy, discount, accuracy, values, solving), _counted(evaluations)
        values = solution.values
        changed = _greedy(choices, first, values, discount, policy, solution.error_bound)[0]
        if (changed == policy).all():
            return Optimum(policy, values, solution.error_bound, evaluations)
        policy = changed


def _head_start(choices: Choices, first: Ints, discount: float, accuracy: float) -> tuple[Ints, Floats]:
    """Alternate greedy steps with a few sweeps, for as long as that converges fast. Often nothing is left to solve."""
    lifetime, never_ends = discount / (1 - discount), not choices.ending.any()
    policy, values, moves, reward, before = first, np.zeros(choices.size), None, choices.reward, np.inf
    for number in range(_MOST_ROUNDS):
        changed, best = _greedy(choices, first, values, discount, policy, 0.0)
        is_settled = moves is not None and (changed == policy).all()
        if moves is None or not is_settled:
            policy, moves, reward = changed, discount * choices.moves[changed], choices.reward[changed]
        for _ in range(_SWEEPS * (4 if is_settled else 1)):
            values, best = best, moves @ best
            best += reward
        change = best - values
        # If nothing ends, what is common to all the changes goes on for a whole lifetime.
        common = (change.max() + change.min()) / 2 if never_ends else 0.0
        values, left = best + lifetime * common, float(np.abs(change - common).max())
        if left * lifetime <= accuracy * np.abs(values).max() / 2 or (number >= _PATIENCE and left > 0.7 * before):
            break
        before = left
    return policy, values


def _counted(evaluations: int) -> int:
    if evaluations >= _MOST_ROUNDS:
        raise ConvergenceError(f"Policy iteration did not settle in {_MOST_ROUNDS:,} rounds.")
    return evaluations + 1


def _evaluate(
    choices: Choices, policy: Ints, discount: float, tolerance: float, start: Floats | None, solving: Any
) -> Solution:
    solver = Solver(Chain(choices.moves[policy], choices.ending[policy]), discount=discount, **solving)
    values, bounds = solver.solve_rows(choices.reward[policy][None], None if start is None else start[None], tolerance)
    return Solution(values[0], float(bounds[0]), ())


def _greedy(
    choices: Choices, first: Ints, values: Floats, discount: float, policy: Ints, error: float
) -> tuple[Ints, Floats]:
    """Change a state's action only for one that is better beyond doubt, so that ties cannot go round for ever."""
    worth = choices.moves @ (discount * values)
    worth += choices.reward
    best = np.maximum.reduceat(worth, first)
    improves = best > worth[policy] + (2 * error + 8 * EPSILON * np.abs(values).max())
    winners = np.flatnonzero(worth == np.where(improves, best, np.nan)[choices.state])[::-1]
    policy = policy.copy()
    policy[choices.state[winners]] = winners
    return policy, best


def _optimise_undiscounted(choices: Choices, tolerance: float, solving: Any) -> Optimum:
    """Start from a policy that surely stops. Improving it can close a loop only if that loop gains without limit."""
    resting = _resting_rows(choices)
    choices, original = _with_stops(choices, resting)
    graph = choices.under(np.ones(len(choices.state)))[0].moves
    policy = _surely_ending(choices)
    trapped = policy < 0
    gains_for_ever = trapped & (sum_by(choices.state, (choices.reward > 0) & (choices.ending == 0), choices.size) > 0)
    first, evaluations, lost = (
        np.searchsorted(choices.state, np.arange(choices.size)),
        0,
        can_reach(graph, gains_for_ever) | trapped,
    )
    while not lost.all():
        # A state with no value ends at once, and no other state may lead to one.
        is_lost = lost[choices.state]
        reward = np.where(is_lost, 0.0, np.where(choices.moves @ (1.0 * lost) > 0, -np.inf, choices.reward))
        moves = sp.csr_array(sp.diags_array(1.0 * ~is_lost) @ choices.moves)
        moves.eliminate_zeros()
        usable, policy = (
            Choices(choices.state, moves, np.where(is_lost, 1.0, choices.ending), reward),
            np.where(lost, first, policy),
        )
        while True:
            solution, evaluations = _evaluate(usable, policy, 1.0, tolerance, None, solving), _counted(evaluations)
            if (endless := np.isnan(solution.values)).any():
                lost |= can_reach(graph, endless)
                break
            changed = _greedy(usable, first, solution.values, 1.0, policy, solution.error_bound)[0]
            if (changed == policy).all():
                rows, values = np.where(lost, -1, original[policy]), np.where(lost, np.nan, solution.values)
                return Optimum(rows, values, solution.error_bound, evaluations)
            policy = changed
    raise InputError(
        "No state has a value at discount 1: from each, the best policy never ends, and its total has no limit. "
        "Use a `--discount` below 1."
    )


def _resting_rows(choices: Choices) -> Flags:
    """Mark the actions by which a walk can go on for ever and be paid nothing."""
    resting = (choices.reward == 0) & (choices.ending == 0)
    while resting.any():
        restless = sum_by(choices.state, resting, choices.size) == 0
        if not (leaves := resting & (choices.moves @ (1.0 * restless) > 0)).any():
            break
        resting &= ~leaves
    return np.asarray(resting)


def _with_stops(choices: Choices, resting: Flags) -> tuple[Choices, Ints]:
    """Give each resting action a twin that ends at once for nothing. Also return the row that each row stands for."""
    original = np.repeat(np.arange(len(resting)), 1 + resting)
    is_twin = np.append(False, original[1:] == original[:-1])
    moves = sp.csr_array(sp.diags_array(1.0 * ~is_twin) @ choices.moves[original])
    moves.eliminate_zeros()
    ending = np.where(is_twin, 1.0, choices.ending[original])
    return replace(
        choices, state=choices.state[original], moves=moves, ending=ending, reward=choices.reward[original]
    ), original


def _surely_ending(choices: Choices) -> Ints:
    """Return a policy that ends with certainty, with −1 for the states that have none."""
    from scipy.sparse.csgraph import breadth_first_order

    size, rows = choices.size, len(choices.state)
    allowed = np.ones(rows, bool)
    while True:  # search backward over states, rows and a last node that stands for the end
        owners = sp.csr_array((1.0 * allowed, (np.arange(rows), choices.state)), (rows, size))
        ends = sp.csr_array(choices.ending[None])
        graph = sp.block_array(
            [[None, choices.moves.T, sp.csr_array((size, 1))], [owners, None, None], [None, ends, None]], format="csr"
        )
        graph.eliminate_zeros()
        policy = np.maximum(breadth_first_order(graph, size + rows)[1][:size] - size, -1)
        if not (risky := allowed & (choices.moves @ (1.0 * (policy < 0)) > 0)).any():
            return np.asarray(policy, np.int64)
        allowed &= ~risky
