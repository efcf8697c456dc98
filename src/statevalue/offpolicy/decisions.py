"""The maximum-likelihood decision process of a log: P(s′ | s, a) and r(s, a), with a row for each observed pair."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self, TypeVar

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, gathered, ratio, sum_by
from statevalue._support.labels import BLANK, sort_order, to_python
from statevalue.counts.counter import Counter
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError, quoted
from statevalue.inference.matrix_errors import Observed
from statevalue.inference.resampling import Resampling
from statevalue.logs.episodes.first_states import NO_STATE, Starts
from statevalue.logs.steps import CENSORED, ENDED, Steps
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import ClosedClasses, StateTotals, TransitionMatrix
from statevalue.markov.successors import Successors, mean_rewards
from statevalue.models.timing import InTime, Timing, in_time, step_discount

Some = TypeVar("Some", Steps, Transitions)

_LARGEST_TABLE = 1 << 25  # of all pairs that could be, to look them up in
# Derived. By the rule of three, so many repeats with no second outcome put its probability under 1 in 10.
_REPEATS_THAT_SHOW_NO_CHANCE = 30
# A judgement. With more distinct actions for each step than this, they are probably continuous amounts.
_MOST_ACTIONS_SEEN_ONCE = 0.5
# A judgement. If this share of the steps are in states seen once, the states are probably measurements.
_MOST_STATES_SEEN_ONCE = 0.9
# A judgement. In a shorter log, states may be seen once by chance.
_FEWEST_STEPS_TO_JUDGE = 100


class Pairs:
    """The pairs that a log has. Those of a state are in order of their action's label, with a blank one first."""

    def __init__(self, transitions: Transitions, states: int, actions: pl.Series) -> None:
        if actions.dtype.is_nested() and all(len(action) == 1 for action in actions):  # a column of shape (n, 1)
            actions = actions.explode()
        order = sort_order(actions) if len(actions) else np.zeros(0, np.int64)
        self.states = states
        self.actions = actions.gather(order)
        self._place = np.append(np.argsort(order) + 1, 0)  # a blank's code selects the last
        self._width = len(actions) + 1
        keys = self._keys_of(transitions)
        self._table: Ints | None = None
        if states * self._width <= _LARGEST_TABLE:
            is_used = np.zeros(states * self._width, bool)
            is_used[keys] = True
            self._keys = np.flatnonzero(is_used)
            self._table = np.where(is_used, np.cumsum(is_used, dtype=np.int32) - np.int32(1), np.int32(-1))
        else:
            self._keys = np.unique(keys)
        self.state, place = np.divmod(self._keys, self._width)
        self.action = place - 1  # among `actions`, or BLANK

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, state: Ints, action: Ints) -> Ints:
        """Return the number of each pair, or −1 if the log lacks it."""
        return self._number_of(state.astype(np.int64) * self._width + action + 1)

    def as_unit(self, steps: Some) -> Some:
        """Put each step's pair in the place of its state."""
        return replace(steps, state=self._number_of(self._keys_of(steps)))

    def by_state(self, amounts: Floats | Flags) -> Floats:
        return sum_by(self.state, amounts, self.states)

    def mix(self, share: Floats) -> sp.csr_array:
        """Return the matrix that takes each state's mean of its pairs' figures."""
        used = np.flatnonzero(share).astype(np.int32)
        indptr = np.append(0, np.cumsum(np.bincount(self.state[used], minlength=self.states))).astype(np.int32)
        return sp.csr_array((share[used], used, indptr), (self.states, len(self)))

    def _keys_of(self, steps: Steps | Transitions) -> Ints:
        assert steps.action is not None
        keys = steps.state * np.int64(self._width)
        keys += gathered(self._place, steps.action)
        return keys

    def _number_of(self, keys: Ints) -> Ints:
        if self._table is not None:
            return gathered(self._table, keys)
        place = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return np.where(self._keys[place] == keys, place, -1).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Decisions:
    """A log's evidence by pair of state and action."""

    evidence: Evidence  # its states are in order of label, and time has not been brought into it
    pairs: Pairs
    criterion: Criterion
    starts: Starts | None
    part_of_log: Episodes | None = None  # if these are only some of its episodes

    @classmethod
    def of(cls, evidence: Evidence, criterion: Criterion) -> Self:
        """The evidence must have its actions."""
        evidence = evidence.in_label_order()
        assert evidence.actions is not None
        decisions = cls(
            evidence, Pairs(evidence.transitions, len(evidence.states), evidence.actions), criterion, evidence.starts()
        )
        decisions._check_blanks()
        decisions._check_actions_recur()
        return decisions

    def part(self, steps: Steps) -> Self:
        """Return the decisions of some of the log's steps, whose episodes are numbered from 0."""
        counter = Counter(["action"], is_timed=self.evidence.time_spec.has_elapsed)
        counter.add(steps)
        first_states = np.full(int(steps.episode.max()) + 1, NO_STATE, np.int32)
        first_states[steps.episode[::-1]] = steps.state[::-1]
        evidence = replace(self.evidence, transitions=counter.transitions(), sample=None)
        return type(self)(evidence, self.pairs, self.criterion, self.starts, Episodes([steps], first_states, 1.0))

    @cached_property
    def timed(self) -> InTime:
        """The evidence by state alone, with elapsed time allowed for."""
        return in_time(self.evidence.without_context(), self.criterion)

    @property
    def discount(self) -> float:
        """The discount of every step, apart from any factor for its own elapsed time."""
        return step_discount(self.evidence.time_spec, self.criterion.discount)

    @cached_property
    def transitions(self) -> Transitions:
        """The counted transitions from pairs to states."""
        return self._timing.transitions()

    @cached_property
    def _timing(self) -> Timing:
        evidence = self.evidence
        is_terminal = evidence.states.absorbing.is_terminal[self.pairs.state]
        return Timing(
            evidence.time_spec, self.pairs.as_unit(evidence.transitions), is_terminal, self.criterion.discount
        )

    def by_pair(self, steps: Steps) -> Steps:
        """Recode some steps by pair, with the same time factors and weights as `transitions`."""
        return self._timing.applied(self.pairs.as_unit(steps))

    def episodes(self) -> Episodes | None:
        """The log's episodes, with pairs in the place of states."""
        episodes = self.part_of_log or self.evidence.episodes()
        return episodes and episodes._replace(batches=map(self.by_pair, episodes.batches))

    @cached_property
    def resampling(self) -> Callable[[int], Resampling]:
        """The resampling for a number of replicates. All policies share it, so that their errors are paired."""
        evidence = self.evidence
        observed = Observed(
            self.transitions,
            self.episodes,
            evidence.states.absorbing,
            evidence.time_spec.terminals_pay_nothing,
            self.pairs.state,
            self.leaves_nothing_to_chance,
        )
        return cache(partial(Resampling, observed, self.matrix, self.discount))

    def action_ranks(self, steps: Steps) -> Ints:
        """Number the steps' actions in order of label, and not of first sight."""
        assert self.evidence.actions is not None
        return np.argsort(sort_order(self.evidence.actions))[steps.action].astype(np.int64)

    def label(self, state: int) -> str:
        return quoted(to_python(self.evidence.states.labels.slice(int(state), 1))[0])

    @cached_property
    def is_chosen(self) -> Flags:
        """Marks the states in which an action was chosen, and matters."""
        has_actions = self.pairs.by_state(self.pairs.action != BLANK) > 0
        return has_actions & ~self.evidence.states.absorbing.is_terminal

    @cached_property
    def matrix(self) -> TransitionMatrix:
        """P(s′ | s, a), with a row for each pair and a column for each state."""
        pairs = self.pairs
        transitions = self.transitions
        is_undecided = (pairs.action == BLANK) & self.is_chosen[pairs.state]
        if is_undecided.any():  # such a last row was logged before any action was taken
            transitions = transitions.take(~is_undecided[transitions.state])
        totals = StateTotals.of(transitions, len(pairs), pairs.states)
        absorbing = self.evidence.states.absorbing
        is_goal = absorbing.is_goal[pairs.state]
        ending = ratio(totals.ended, totals.known, 1.0)
        going_on = ratio(totals.known - totals.ended, totals.known)
        everywhere = np.ones(len(pairs), bool)
        shown_reward = mean_rewards(totals.paid, totals.shown, everywhere)
        reward = np.where(is_goal, 1.0, shown_reward * (1 - ending * totals.unpaid_share))
        marginal = np.ones(len(pairs)) @ totals.moves
        if not marginal.any():
            marginal = pairs.by_state(totals.visits)
        successors = Successors(totals.moves, marginal / marginal.sum())
        lacks_moves = (totals.moved == 0) & (going_on > 0)
        if lacks_moves.any():  # its state's other actions say more than the marginal distribution does
            of_states = pairs.mix(np.ones(len(pairs))) @ totals.moves
            borrowed = sp.diags_array(lacks_moves * 1.0) @ pairs.mix(lacks_moves * 1.0).T @ of_states
            successors = replace(successors, moves=sp.csr_array(totals.moves + borrowed))
        if transitions.factor is not None:
            successors = successors.with_factors(totals.carried, totals.moves)
        is_terminal = absorbing.is_terminal[pairs.state]
        no_classes = ClosedClasses.none(len(pairs))
        return TransitionMatrix(
            totals, successors, ending, going_on, shown_reward, reward, is_terminal, is_goal, no_classes
        )

    @property
    def steps(self) -> Floats:
        """Each pair's steps of known outcome."""
        return self.matrix.totals.known

    @cached_property
    def logged(self) -> Floats:
        """The estimated behaviour policy, μ(a | s) = n(s, a) / n(s)."""
        return ratio(self.steps, self.pairs.by_state(self.steps)[self.pairs.state])

    @cached_property
    def ending_rate(self) -> float:
        """The pooled chance that a step ends, or enters a terminal state."""
        totals = self.matrix.totals
        arrivals = totals.moves @ self.evidence.states.absorbing.is_terminal.astype(np.float64)
        return float(
            (totals.ended + arrivals) @ ~self.matrix.is_terminal / (totals.known @ ~self.matrix.is_terminal or 1)
        )

    @cached_property
    def leaves_nothing_to_chance(self) -> bool:
        """Whether transitions seem deterministic: pairs were often repeated, each with only one outcome."""
        totals = self.matrix.totals
        outcomes = np.diff(totals.moves.indptr) + (totals.ended > 0)
        repeats = np.maximum(totals.moved + totals.ended - 1, 0).sum()
        return bool(outcomes.max() <= 1 and repeats >= _REPEATS_THAT_SHOW_NO_CHANCE)

    def check_states_recur(self) -> None:
        steps = self.pairs.by_state(self.steps) * self.is_chosen
        if steps.sum() > _FEWEST_STEPS_TO_JUDGE and np.count_nonzero(steps == 1) > _MOST_STATES_SEEN_ONCE * steps.sum():
            raise InputError(
                "Nearly every state is seen only once, so the log never shows two actions in the same one. If states "
                "are measurements, value a policy with `--method lstd` and `--tiles 6`, or group them into fewer."
            )

    def _check_blanks(self) -> None:
        is_blank = (self.pairs.action == BLANK) & self.is_chosen[self.pairs.state]
        if not self.is_chosen.any():
            raise InputError("The column of actions is blank wherever one would matter. Check `--action`.")
        if not is_blank.any():
            return
        transitions = self.transitions
        is_faulty = is_blank[transitions.state] & (transitions.outcome >= ENDED) & (transitions.count > 0)
        if is_faulty.any():
            state = self.label(self.pairs.state[transitions.state[is_faulty.argmax()]])
            raise InputError(
                f"In state {state}, some steps have a blank action and others have one. Fill those in, with a label "
                "such as 'none' if nothing was done."
            )

    def _check_actions_recur(self) -> None:
        steps = self.transitions.count[self.transitions.outcome != CENSORED].sum()
        actions = self.pairs.actions
        if len(actions) > max(_MOST_ACTIONS_SEEN_ONCE * steps, 100):
            raise InputError(
                f"There are {len(actions):,} different actions in {steps:,.0f} steps, so few are ever repeated. If "
                "they are amounts, group them into a few levels. If not, check `--action`."
            )
