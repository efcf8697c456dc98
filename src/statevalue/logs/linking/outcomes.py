"""Decides what became of each row, and which reward belongs to its step."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.labels import BLANK
from statevalue.errors import plural
from statevalue.logs.inputs import Inputs
from statevalue.logs.rows import ChosenRows, Rows
from statevalue.logs.schema.stopwatch import Stopwatch
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, Steps

_AT_A_LAST_ROW = {"ends": ENDED, "cut": CENSORED, None: SURVIVED}


class Outcomes:
    def __init__(self, inputs: Inputs, states: StateCoder, stopwatch: Stopwatch) -> None:
        options = inputs.options
        self._has_elapsed = inputs.has_elapsed
        self._stopwatch = stopwatch
        self._last_rows_wait = inputs.is_of_changes and stopwatch.as_of is not None
        self._has_marks = inputs.has_marks
        self._options = options
        self._states = states
        self._pays_on_arrival = options.reward_on == "arrive"
        self._rewards_lost = 0

    @property
    def notes(self) -> list[str]:
        if not self._rewards_lost:
            return []
        return [
            f"Not counted: {plural(self._rewards_lost, 'first reward')} other than 0. With rewards on arrival, "
            "an episode's first reward belongs to no step."
        ]

    def note_first_rewards(self, rewards: Floats) -> None:
        """Take the rewards of rows that no step leads to."""
        if self._pays_on_arrival:
            self._rewards_lost += int(np.count_nonzero(rewards))

    def decide(self, rows: Rows, following: ChosenRows | None) -> Steps:
        """Return each row's step. `following` holds the episode's next row for each, if there is one."""
        truncated = rows.is_truncated()
        ended = self._stops(rows, following, truncated)
        closes = ended | truncated
        if rows.next_state is not None:
            outcome = rows.next_state.copy()
            ended = self._states.absorbing.ends(rows.state, rows.next_state, ended)
        elif following is not None:
            outcome = np.where(closes, BLANK, following.state)
        else:
            outcome = np.full(len(rows), BLANK, np.int32)

        unobserved = np.flatnonzero((outcome == BLANK) & ~ended)
        outcome[ended] = ENDED
        outcome[unobserved] = SURVIVED
        undecided = unobserved[~truncated[unobserved]]
        outcome[undecided] = CENSORED if self._options.rows == "checkups" else _AT_A_LAST_ROW[self._options.last_row]

        steps = Steps(rows.state, outcome, rows.reward, rows.episode, rows.position, closes)
        steps = replace(steps, time=rows.time, weight=rows.count, segment=rows.segment, covariates=rows.covariates)
        steps.action = rows.action
        steps.ratio = rows.ratio
        steps.propensity = rows.propensity
        if self._options.measure:  # a period may have had several rows, or none
            steps.reward = self._states.absorbing.step_rewards(rows.state)
        if self._has_elapsed:
            steps.elapsed = np.where(closes, np.nan, self._elapsed(rows, following))
        if rows.terminated is not None and (self._options.infers_endings or self._options.gap):
            steps.has_left = ended & rows.is_terminated()
        if self._options.infers_endings:
            steps.next_time = np.full(len(rows), np.inf) if following is None else following.time
        if self._has_marks and following is not None:
            self._censor_before_marks(steps, following)
        if self._pays_on_arrival:
            return self._paid_on_arrival(steps, following)
        return steps

    def without_marks(self, rows: Rows, steps: Steps) -> Steps:
        """Among changes, a truncated row only says until when its episode was watched, and so gives no step."""
        if not self._has_marks:
            return steps
        return steps.take(~rows.is_truncated() | (steps.outcome == ENDED))

    def _censor_before_marks(self, steps: Steps, following: ChosenRows) -> None:
        is_last = following.is_truncated() & (steps.outcome >= 0)
        steps.outcome[is_last & (steps.outcome == steps.state)] = SURVIVED
        steps.closes = steps.closes | (is_last & ~self._states.absorbing.is_terminal[following.state])

    def _elapsed(self, rows: Rows, following: ChosenRows | None) -> Floats:
        assert rows.time is not None
        if following is not None and following.time is not None:
            return self._stopwatch.between(rows.time, rows.utc_offset, following.time, following.utc_offset)
        if self._last_rows_wait:
            # A stay that a mark censors has no overhang, so with marks none has.
            overhang = self._stopwatch.overhang * self._has_marks
            return np.maximum(self._stopwatch.until_the_end(rows.time, rows.utc_offset) - overhang, 0.0)
        return np.full(len(rows), np.nan)

    def _stops(self, rows: Rows, following: ChosenRows | None, truncated: Flags) -> Flags:
        """Mark the rows at which a flag, a terminal state or a silence ends the walk."""
        stops = rows.is_terminated()
        if self._options.terminated_means == "episode" and following is not None:
            stops[:] = False
        if self._options.goals or self._options.terminals:
            stops |= self._states.absorbing.is_terminal[rows.state]
        gap = self._options.gap
        if gap is None or rows.time is None:
            return stops
        if following is None or following.time is None:
            return stops | ~truncated
        return stops | (gap.lies_between(rows, following) & ~truncated)

    def _paid_on_arrival(self, steps: Steps, following: ChosenRows | None) -> Steps:
        moved = steps.outcome >= 0
        reward = np.zeros(len(steps))
        if following is not None:
            on_arrival = following.reward
            reward[moved] = on_arrival[moved]
            self.note_first_rewards(on_arrival[steps.closes])
        return replace(steps, reward=reward, has_reward=moved)
