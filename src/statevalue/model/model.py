"""The maximum-likelihood model: from counts to chances, with gaps filled from the pool of all rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, ratio, sum_by
from statevalue._support.graphs import Sparse, can_reach, closed_sets, without_rows
from statevalue.counts.counter import Transitions
from statevalue.errors import NO_VALUES, InputError
from statevalue.logs.linker import UNLIKELY
from statevalue.logs.states import Rules
from statevalue.logs.steps import ENDED, WENT_ON


@dataclass(frozen=True)
class Model:
    """P̂ = moves + unseen · poolᵀ. Each row of it, with `ending`, sums to 1."""

    moves: Sparse
    ending: Floats
    unseen: Floats  # the chance of going on to a successor that is taken from the pool
    pool: Floats  # the pooled successor: where steps go, over all rows
    reward: Floats
    visits: Floats
    unknown: Flags  # has no step of known outcome
    false_loop: Flags  # seemed never to end, on too little evidence
    free_loop: Flags  # at discount 1, in a loop that never ends and pays nothing
    endless: Flags  # at discount 1, can reach a loop that never ends and pays


class _Totals:
    """Each state's steps, by outcome, and their rewards."""

    def __init__(self, transitions: Transitions, rules: Rules) -> None:
        size, state, count = len(rules.is_terminal), transitions.state, transitions.count
        self.rules = rules
        is_move = transitions.outcome >= 0
        rest = transitions.take(~is_move)
        self.ended = sum_by(rest.state, rest.count * (rest.outcome == ENDED), size)
        went_on = sum_by(rest.state, rest.count * (rest.outcome == WENT_ON), size)
        seen = np.flatnonzero(is_move & (count > 0))
        self.move_counts = sp.csr_array((count[seen], (state[seen], transitions.outcome[seen])), (size, size))
        self.moved = self.move_counts @ np.ones(size)
        self.visits = self.moved + sum_by(rest.state, rest.count, size)
        self.known = self.moved + self.ended + went_on
        self.paid = sum_by(state, count * transitions.mean, size)
        self.paying_steps = self.moved if rules.reward_on_arrival else self.visits

    def ending_rate(self) -> float:
        """The pooled chance that a step ends, where entering a terminal state with no rows is an ending too."""
        arrivals = self.move_counts @ (self.rules.is_terminal & (self.visits == 0)).astype(np.float64)
        return min(1.0, float((self.ended.sum() + arrivals.sum()) / self.known.sum()))

    def model(self, false_loop: Flags, free_loop: Flags, endless: Flags) -> Model:
        rules, in_pool = self.rules, (~endless).astype(np.float64)
        if not (pooled_steps := self.known @ in_pool) and not rules.is_terminal.any():
            raise InputError(NO_VALUES)
        ending = ratio(self.ended, self.known)
        ending[(self.known == 0) | false_loop] = self.ended @ in_pool / pooled_steps if pooled_steps else 1.0
        stops = rules.is_terminal | free_loop | endless
        ending[stops] = 1.0
        pool = in_pool @ self.move_counts
        if not pool.any():  # no move was seen at all, so the best guess at a successor is a typical state
            pool = self.visits * in_pool
        has_moves = (self.moved > 0) & ~false_loop & ~stops
        # 1 − ending would lose a small chance of going on, so that is worked out from the counts.
        going_on = np.where(has_moves, ratio(self.known - self.ended, self.known), 1 - ending)
        counts = self.move_counts
        if ((self.moved > 0) & ~has_moves).any():
            counts = without_rows(counts, ~has_moves)
        chances = counts.data * np.repeat(ratio(going_on, self.moved), np.diff(counts.indptr))
        pooled_reward = float(self.paid @ in_pool / (self.paying_steps @ in_pool or 1.0))
        reward = ratio(self.paid, self.paying_steps, pooled_reward) * (going_on if rules.reward_on_arrival else 1.0)
        reward[(rules.is_terminal & (self.visits == 0)) | free_loop | endless] = 0.0
        return Model(
            moves=sp.csr_array((chances, counts.indices, counts.indptr), counts.shape),
            ending=ending,
            unseen=np.where(has_moves, 0.0, going_on),
            pool=pool / (pool.sum() or 1.0),
            reward=rules.is_goal.astype(np.float64) if rules.is_goal.any() else reward,
            visits=self.visits,
            unknown=(self.known == 0) & ~rules.is_terminal,
            false_loop=false_loop,
            free_loop=free_loop,
            endless=endless,
        )


def _graph(model: Model) -> Sparse:
    """Return the chain's graph, with the pool as one more state."""
    size = len(model.ending)
    into_pool, from_pool = sp.csr_array(model.unseen[:, None]), sp.csr_array(model.pool[None, :])
    graph = sp.block_array([[model.moves, into_pool], [from_pool, None]], format="csr")
    return sp.csr_array(graph, shape=(size + 1, size + 1))


def _closed_sets(model: Model) -> np.ndarray:
    can_end = model.ending > 0
    if can_reach(model.moves, can_end).all():
        return np.full(len(can_end), -1)
    return closed_sets(_graph(model), np.append(can_end, False))[:-1]


def fit_model(transitions: Transitions, rules: Rules, discount: float) -> Model:
    totals = _Totals(transitions, rules)
    if not totals.known.any():
        raise InputError(
            "No step has a known outcome: every row is the last of its episode, and cut. Check that the episode "
            "column (`--episode`) is shared by the rows of one walk."
        )
    false_loop, free_loop, endless = np.zeros((3, len(totals.known)), bool)
    rate = totals.ending_rate()
    while True:  # each change to the pool can close a set that was open only through it
        model = totals.model(false_loop, free_loop, endless)
        if (rate == 0 and discount < 1) or not (closed := (number := _closed_sets(model)) >= 0).any():
            return model
        number = number[closed]
        steps, doubted = (sum_by(number, each[closed], 0) for each in (totals.known, false_loop))
        is_real = (rate == 0) | ((1 - rate) ** steps < UNLIKELY) | (doubted > 0)
        if not is_real.all():
            false_loop[closed] |= ~is_real[number]
            continue
        if discount < 1:
            return model
        paying = np.zeros_like(closed)
        paying[closed] = (sum_by(number, np.abs(model.reward[closed]), 0) > 0)[number]
        if paying.any():
            endless |= can_reach(totals.move_counts, paying)
        else:
            free_loop |= closed
