"""Maximum likelihood, one step at a time."""

from contextlib import suppress
from math import nan
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, sum_by
from statevalue._support.labels import Positions, key_of, sort_order, to_python
from statevalue._support.summary import Summary
from statevalue.counts.counter import Counter, Transitions
from statevalue.counts.counting import Counted
from statevalue.errors import InputError, plural
from statevalue.learners.base import Learner, check_reward
from statevalue.learners.walks import Walks
from statevalue.logs.states import Rules
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps
from statevalue.model.likelihood import Fit, fit
from statevalue.model.table import tabulate
from statevalue.output.estimate import Estimate
from statevalue.output.uncertainty import LEVEL, check_level
from statevalue.tables.typed import to_series

_STALE_SHARE = 0.02  # values from 2% fewer steps have a 1% larger error
_STEPS_THAT_PAY_FOR_A_SOLVE = 1000  # and one more for each distinct transition
_MOST_WAITING = 1 << 16


class ML(Learner):
    """Counts transitions and solves (I − γP̂)v = r̂, as `estimate` does.

    `update` counts the step and backs up its one state, in O(1). A read solves afresh, from the last solution,
    once the steps or the endings have grown by 2%. So solves cost O(1) a step too, however often values are read.
    `solve` gives the exact values at any time.
    """

    def __init__(self, *, discount: float, features: None = None) -> None:
        if features is not None:
            raise InputError("Maximum likelihood has one value for each state. For `--features`, use `--method lstd`.")
        super().__init__(discount)
        self._reset()

    def _reset(self) -> None:
        self._positions, self._counter = Positions(), Counter()
        self._terminals: dict[int, bool] = {}  # whether each is a goal
        self._reward_on_arrival = False
        self._waiting: list[float] = []  # state, outcome and reward of each step that is not counted yet
        self._provisional: Transitions | None = None  # the open rows of the last piece
        self._values: list[float] = []
        self._known: list[float] = []  # each state's steps of known outcome
        self._pooled_value = 0.0
        self._steps = self._endings = 0.0
        self._steps_due = self._endings_due = 0.0  # at which the next read solves
        self._fit: Fit | None = None
        self._warm_start: Floats | None = None
        self._is_exact = False

    def update(
        self, state: Any, reward: float, next_state: Any = None, terminated: bool = False, truncated: bool = False
    ) -> None:
        """Learn from one step. With no `next_state` and not `terminated`, the step went on out of sight."""
        check_reward(reward)
        try:
            places = self._positions.exact
            here, outcome = places[state], ENDED if terminated else places[next_state]
        except (KeyError, TypeError):
            here, outcome = self._places(state, next_state, terminated)
        values, known = self._values, self._known
        following = 0.0 if terminated else values[outcome] if outcome >= 0 and known[outcome] else self._pooled_value
        known[here] += 1
        # If v(s) solved its equation before this step, this is what the equation gives with the step counted.
        values[here] += (reward + self.discount * following - values[here]) / known[here]
        self._waiting += (here, outcome, reward)
        self._steps += 1
        self._endings += outcome == ENDED
        self._is_exact = False
        if len(self._waiting) > 3 * _MOST_WAITING:
            self._count_waiting()

    def solve(self, *, stderr: bool = True, level: float = LEVEL) -> Estimate:
        """Return the exact values of all steps so far, as a table. The solver starts from the last solution."""
        fitted, labels = self._solve(), to_series("state", self._positions.labels)
        summary = Summary({"Read": f"{plural(self._steps, 'step')}, {plural(fitted.listed.sum(), 'state')}"})
        counts = Counted(self._transitions(), np.zeros(0, np.int32), None)
        return tabulate(fitted, labels, counts, check_level(level) if stderr else None, summary)

    @property
    def states(self) -> list[Any]:
        labels = self._positions.labels
        return [labels[i] for i in sort_order(to_series("state", labels))] if labels else []

    @property
    def weights(self) -> Floats:
        """The value of each of `states`."""
        return self.predict(self.states)

    def _places(self, state: Any, next_state: Any, terminated: bool) -> tuple[int, int]:
        moves = not terminated and next_state is not None
        keys = [key_of(label) for label in (state, next_state)[: 1 + moves]]
        places = [self._positions.add(key) for key in keys]
        self._make_room()
        return places[0], places[1] if moves else ENDED if terminated else WENT_ON

    def _make_room(self) -> None:
        new = [0.0] * (len(self._positions.labels) - len(self._values))
        self._values += new
        self._known += new

    def _learn(self, walks: Walks, still_open: Steps) -> None:
        rules = walks.states.rules(walks.log.options.reward_on)
        if self._steps and rules.reward_on_arrival != self._reward_on_arrival:
            raise InputError("The pieces of one log need the same `--reward-on`.")
        self._reward_on_arrival = rules.reward_on_arrival
        used = np.union1d(walks.codes_in_use(), np.append(still_open.state, np.flatnonzero(rules.is_goal)))
        place = np.arange(-len(walks.labels) - 3, 0, dtype=np.int32)  # a negative outcome selects itself
        place[used] = self._positions.add_all(walks.labels.gather(used))
        self._terminals |= {int(place[code]): bool(rules.is_goal[code]) for code in used[rules.is_terminal[used]]}
        self._make_room()
        steps, ones = walks.steps, np.ones(len(still_open))
        self._counter.add(place[steps.state], place[steps.outcome], steps.reward, steps.count)
        self._provisional = Transitions(place[still_open.state], still_open.outcome, ones, still_open.reward, 0 * ones)
        self._steps += len(steps)
        self._endings += int(np.count_nonzero(steps.outcome == ENDED))
        self._steps_due, self._is_exact = 0.0, False

    def fit_walks(self, walks: Walks) -> "ML":
        super().fit_walks(walks)
        self._solve()
        return self

    def _count_waiting(self) -> None:
        state, outcome, reward = np.array(self._waiting, np.float64).reshape(-1, 3).T
        self._counter.add(state.astype(np.int32), outcome.astype(np.int32), reward)
        self._waiting = []

    def _transitions(self) -> Transitions:
        self._count_waiting()
        return Transitions.concatenate([self._counter.transitions(), *filter(None, [self._provisional])])

    def _solve(self) -> Fit:
        if self._is_exact and self._fit is not None:
            return self._fit
        transitions, size = self._transitions(), len(self._values)
        self._steps_due = self._steps + min(_STALE_SHARE * self._steps, _STEPS_THAT_PAY_FOR_A_SOLVE + len(transitions))
        self._endings_due = (1 + _STALE_SHARE) * self._endings + 1
        self._values, self._pooled_value = [nan] * size, nan  # in case no state has a value yet
        is_terminal, is_goal = np.zeros((2, size), bool)
        is_terminal[list(self._terminals)], is_goal[list(self._terminals)] = True, list(self._terminals.values())
        start = self._warm_start
        start = None if start is None else np.pad(start, [(0, 0), (0, size - start.shape[1])], "mean")
        rules = Rules(is_terminal, is_goal, self._reward_on_arrival)
        self._fit = fitted = fit(transitions, rules, self.discount, start)
        known = sum_by(transitions.state, transitions.count * (transitions.outcome != CUT), size)
        self._known = np.maximum(known, is_terminal).tolist()
        self._values = np.where(fitted.model.unknown, 0.0, fitted.values).tolist()
        self._pooled_value = float((fitted.model.pool * fitted.solved.values).sum())
        self._warm_start, self._is_exact = fitted.solved.parts, True
        return fitted

    def _predict(self, states: Any) -> Floats:
        if not self._is_exact and (self._steps >= self._steps_due or self._endings >= self._endings_due):
            with suppress(InputError):  # no state has a value so far, which later steps may change
                self._solve()
        places = map(self._positions.get, to_python(states) if isinstance(states, pl.Series) else states)
        return np.array([self._values[i] if i is not None and self._known[i] else nan for i in places])
