"""Policy iteration on a known model, given as one row for each pair of state and action."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from statevalue._support.arrays import EPSILON, Flags, Floats, Ints, sum_by
from statevalue._support.graphs import Sparse, can_reach, without_rows
from statevalue._support.keywords import public
from statevalue._support.threads import Workers
from statevalue.errors import ConvergenceError, InputError, check_fraction, plural
from statevalue.solvers.inputs import Chain, Matrix, as_vectors, checked_moves
from statevalue.solvers.solution import array_line
from statevalue.solvers.solver import TOLERANCE, Solver, SolverName, check_solver_options

_SWEEPS = 6  # between two greedy steps of the head start
_PATIENCE = 6  # rounds before the head start is judged
_MOST_ROUNDS = 10_000
_NO_ROW = -1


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

    @cached_property
    def first_rows(self) -> Ints:
        return np.searchsorted(self.state, np.arange(self.size))

    def under(self, chances: Floats) -> tuple[Chain, Floats]:
        """Return the chain and rewards of the policy that takes row k with chance `chances[k]`."""
        used = np.flatnonzero(chances)
        mix = sp.csr_array((chances[used], (self.state[used], used)), (self.size, len(self.state)))
        return Chain(sp.csr_array(mix @ self.moves), mix @ self.ending), mix @ self.reward

    def rows_into(self, states: Flags) -> Flags:
        """Mark the rows that may move to one of the marked states."""
        return np.asarray(self.moves @ states.astype(np.float64) > 0)

    def states_with(self, rows: Flags) -> Flags:
        """Mark the states that have one of the marked rows."""
        return sum_by(self.state, rows, self.size) > 0


@dataclass(frozen=True, eq=False)
class Optimum:
    """`rows[s]` is the best row for state s, or −1 if it has no value. The bound is on that policy's values."""

    rows: Ints
    values: Floats
    error_bound: float
    evaluations: int

    def __repr__(self) -> str:
        title = (
            f"Optimum after {plural(self.evaluations, 'evaluation')}, with an error of at most {self.error_bound:.1e}"
        )
        return "\n".join([title, array_line("rows", self.rows), array_line("values", self.values)])


@public
def policy_iteration(
    transitions: Matrix,
    rewards: Matrix,
    states: ArrayLike,
    *,
    discount: float,
    tolerance: float = TOLERANCE,
    solver: SolverName = "auto",
    threads: int | None = None,
) -> Optimum:
    """Find the best policy. Row k of `transitions` and of `rewards` is one action of state `states[k]`.

    `tolerance`, `solver` and `threads` are those of the `Solver` that values each policy.
    """
    discount = check_fraction("discount", discount)
    check_solver_options(tolerance, solver, threads)
    chain = checked_moves(transitions, Workers(threads), square=False)
    rows, size = chain.moves.shape
    state = np.asarray(states)
    if not _is_in_order(state, rows, size):
        raise InputError("`states` must give each row's state, in order from 0, with at least one row for each state.")
    choices = Choices(state, _normalised(chain), chain.ending, as_vectors(rewards, rows, "rewards", 1)[0])
    return optimise(choices, discount, tolerance, solver, threads)


def _is_in_order(state: Ints, rows: int, size: int) -> bool:
    if state.shape != (rows,) or state.dtype.kind not in "iu":
        return False
    if state[0] != 0 or state[-1] != size - 1:
        return False
    gaps = np.diff(state.astype(np.int64), append=size)
    return bool(gaps.min() >= 0 and gaps.max() <= 1)


def _normalised(chain: Chain) -> Sparse:
    """Return the moves, with each row that counts as summing to 1 divided by its sum."""
    moves = chain.moves
    if np.abs(np.asarray(chain.row_total) - 1).max() <= 4 * EPSILON:
        return moves
    chances = moves.data / np.repeat(chain.row_total, np.diff(moves.indptr))
    return sp.csr_array((chances, moves.indices, moves.indptr), moves.shape)


@dataclass
class _Evaluator:
    """Values one policy after another, and counts them."""

    discount: float
    tolerance: float
    solver: SolverName
    threads: int | None
    count: int = 0

    def evaluate(self, choices: Choices, policy: Ints, start: Floats | None = None) -> Optimum:
        if self.count >= _MOST_ROUNDS:
            raise ConvergenceError(f"Policy iteration did not settle in {_MOST_ROUNDS:,} rounds.")
        self.count += 1
        chain = Chain(choices.moves[policy], choices.ending[policy])
        solver = Solver(chain, discount=self.discount, solver=self.solver, threads=self.threads)
        if start is not None:
            start = start[None]
        values, bounds = solver.solve_rows(choices.reward[policy][None], start, self.tolerance)
        return Optimum(policy, values[0], float(bounds[0]), self.count)


def optimise(
    choices: Choices,
    discount: float,
    tolerance: float = TOLERANCE,
    solver: SolverName = "auto",
    threads: int | None = None,
) -> Optimum:
    """Find the best policy of a model that has been checked."""
    check_solver_options(tolerance, solver, threads)
    if discount == 1:
        return _optimise_undiscounted(choices, _Evaluator(discount, tolerance, solver, threads))
    # A gap left in one step can add up over a lifetime, so evaluations are finer than the tolerance.
    accuracy = max(tolerance * (1 - discount), min(tolerance, 1e-11))
    evaluator = _Evaluator(discount, accuracy, solver, threads)
    policy, values = _head_start(choices, discount, accuracy)
    while True:
        current = evaluator.evaluate(choices, policy, start=values)
        values = current.values
        policy, _ = _greedy(choices, values, discount, policy, current.error_bound)
        if (policy == current.rows).all():
            return current


def _head_start(choices: Choices, discount: float, accuracy: float) -> tuple[Ints, Floats]:
    """Alternate greedy steps with a few sweeps, for as long as that converges fast. Often nothing is left to solve."""
    lifetime = discount / (1 - discount)
    never_ends = not choices.ending.any()
    policy = choices.first_rows
    values = np.zeros(choices.size)
    spread_before = np.inf
    for number in range(_MOST_ROUNDS):
        improved, following = _greedy(choices, values, discount, policy, 0.0)
        if number == 0 or (improved != policy).any():
            policy = improved
            moves = discount * choices.moves[policy]
            reward = choices.reward[policy]
            sweeps = _SWEEPS
        else:
            sweeps = 4 * _SWEEPS
        for _ in range(sweeps):
            values = following
            following = moves @ values
            following += reward
        change = following - values
        common = 0.0
        if never_ends:  # then what is common to all the changes goes on for a whole lifetime
            common = (change.max() + change.min()) / 2
        values = following + lifetime * common
        spread = float(np.abs(change - common).max())
        is_accurate = spread * lifetime <= accuracy * np.abs(values).max() / 2
        is_slow = number >= _PATIENCE and spread > 0.7 * spread_before
        if is_accurate or is_slow:
            break
        spread_before = spread
    return policy, values


def _greedy(choices: Choices, values: Floats, discount: float, policy: Ints, error: float) -> tuple[Ints, Floats]:
    """Return the improved policy, and what each state's best action is worth.

    An action gives way only to one that is better beyond doubt, so that ties cannot go round for ever.
    """
    worth = choices.moves @ (discount * values)
    worth += choices.reward
    best = np.maximum.reduceat(worth, choices.first_rows)
    doubt = 2 * error + 8 * EPSILON * np.abs(values).max()
    improves = best > worth[policy] + doubt
    winners = np.flatnonzero(worth == np.where(improves, best, np.nan)[choices.state])
    winners = winners[::-1]  # so that the first of a state's equal rows is written last
    improved = policy.copy()
    improved[choices.state[winners]] = winners
    return improved, best


def _optimise_undiscounted(choices: Choices, evaluator: _Evaluator) -> Optimum:
    """Start from a policy that surely stops. Improving it can close a loop only if that loop gains without limit."""
    choices, original = _with_stops(choices, _resting_rows(choices))
    any_action, _ = choices.under(np.ones(len(choices.state)))
    policy = _surely_ending(choices)
    trapped = policy == _NO_ROW
    gains_for_ever = trapped & choices.states_with((choices.reward > 0) & (choices.ending == 0))
    lost = trapped | can_reach(any_action.moves, gains_for_ever)  # the states with no value
    while not lost.all():
        policy = np.where(lost, choices.first_rows, policy)
        found = _improve_undiscounted(_avoiding(choices, lost), policy, evaluator)
        policy = found.rows
        endless = np.isnan(found.values)
        if not endless.any():
            rows = np.where(lost, _NO_ROW, original[policy])
            values = np.where(lost, np.nan, found.values)
            return Optimum(rows, values, found.error_bound, found.evaluations)
        lost |= can_reach(any_action.moves, endless)
    raise InputError(
        "No state has a value at discount 1: from each, the best policy never ends, and its total has no limit. "
        "Use a `--discount` below 1."
    )


def _improve_undiscounted(choices: Choices, policy: Ints, evaluator: _Evaluator) -> Optimum:
    """Improve a policy until it is the best, or until it closes a loop and so has values that are NaN."""
    while True:
        current = evaluator.evaluate(choices, policy)
        if np.isnan(current.values).any():
            return current
        policy, _ = _greedy(choices, current.values, 1.0, policy, current.error_bound)
        if (policy == current.rows).all():
            return current


def _avoiding(choices: Choices, lost: Flags) -> Choices:
    """Make the lost states end at once, and forbid the other states to lead to them."""
    is_lost = lost[choices.state]
    reward = np.where(choices.rows_into(lost), -np.inf, choices.reward)
    reward[is_lost] = 0.0
    ending = np.where(is_lost, 1.0, choices.ending)
    return Choices(choices.state, without_rows(choices.moves, is_lost), ending, reward)


def _resting_rows(choices: Choices) -> Flags:
    """Mark the actions by which a walk can go on for ever and be paid nothing."""
    resting: Flags = (choices.reward == 0) & (choices.ending == 0)
    while resting.any():
        restless = ~choices.states_with(resting)
        leaves = resting & choices.rows_into(restless)
        if not leaves.any():
            break
        resting &= ~leaves
    return resting


def _with_stops(choices: Choices, resting: Flags) -> tuple[Choices, Ints]:
    """Give each resting action a twin that ends at once for nothing. Also return the row that each row stands for."""
    original = np.repeat(np.arange(len(resting)), np.where(resting, 2, 1))
    is_twin = np.append(False, original[1:] == original[:-1])
    moves = without_rows(choices.moves[original], is_twin)
    ending = np.where(is_twin, 1.0, choices.ending[original])
    return Choices(choices.state[original], moves, ending, choices.reward[original]), original


def _surely_ending(choices: Choices) -> Ints:
    """Return a policy that ends with certainty, with _NO_ROW for the states that have none."""
    allowed = np.ones(len(choices.state), bool)
    while True:
        policy = _toward_an_end(choices, allowed)
        risky = allowed & choices.rows_into(policy == _NO_ROW)
        if not risky.any():
            return policy
        allowed &= ~risky


def _toward_an_end(choices: Choices, allowed: Flags) -> Ints:
    """Give each state an allowed row that begins a shortest path to an ending, if it has one."""
    from scipy.sparse.csgraph import breadth_first_order

    size = choices.size
    rows = len(choices.state)
    # The search goes backward. Its nodes are the states, then the rows, and last one that stands for the end.
    state_to_rows = choices.moves.T
    state_to_end = sp.csr_array((size, 1))
    row_to_state = sp.csr_array((allowed.astype(np.float64), (np.arange(rows), choices.state)), (rows, size))
    end_to_rows = sp.csr_array(choices.ending[None])
    blocks = [[None, state_to_rows, state_to_end], [row_to_state, None, None], [None, end_to_rows, None]]
    graph = sp.block_array(blocks, format="csr")
    graph.eliminate_zeros()
    _, reached_from = breadth_first_order(graph, size + rows)
    return np.asarray(np.maximum(reached_from[:size] - size, _NO_ROW), np.int64)
