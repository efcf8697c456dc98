"""What episodes really brought in a window after some time.

One that was lost from sight in the window is left out, and those that were not stand for it (inverse probability of
censoring weights).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, places_within, ratio, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.logs.steps import ENDED, Steps, ends_or_enters
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.timing import in_time


class Outcomes(NamedTuple):
    state: Ints
    actual: Floats
    weight: Floats
    state_then: Ints  # at the end of a window in time, or ENDED if that was in no terminal state


@dataclass(frozen=True)
class Window:
    """What is compared after each date: elapsed time for durations, and else steps."""

    criterion: Criterion
    length: float  # in that unit
    room: float  # how much of the log it takes, in elapsed time


class Hindsight:
    def __init__(self, evidence: Evidence) -> None:
        """It goes by the evidence's sample."""
        assert evidence.sample is not None
        self._evidence, self._time_spec, self._steps = evidence, evidence.time_spec, evidence.sample.steps
        self.is_first = evidence.sample.walks(evidence.states).starts  # of a walk

    def after(self, last: Ints, time: Floats | float, window: Window) -> Outcomes:
        """`last` is the place of each episode's last step at that time."""
        walk = np.cumsum(self.is_first) - 1
        final = np.append(np.flatnonzero(self.is_first)[1:], len(walk))[walk[last]] - 1
        lengths = final - last + 1
        ahead, episode = places_within(lengths), np.arange(len(last)).repeat(lengths)
        place, since = last[episode] + ahead, np.broadcast_to(time, len(last))[episode]
        paid, watched = (self._in_time if window.criterion.spans else self._in_steps)(place, ahead, since, window)
        then = self._steps.take(
            np.minimum(
                last + sum_by(episode, watched <= window.length * (1 + ROUNDING), len(last)).astype(np.intp), final
            )
        )
        watched = watched[np.cumsum(lengths) - 1]
        has_ended = ends_or_enters(self._steps.outcome[final], self._evidence.states.absorbing.is_terminal)
        is_lost = ~has_ended & (watched < window.length * (1 - ROUNDING))
        if self._time_spec.is_of_changes and not self._time_spec.has_marks:  # a silence is then no loss
            is_lost[:] = False
        weight = _weights_for_losses(np.where(is_lost, watched, np.minimum(watched, window.length)), is_lost)
        has_left = (
            (then.outcome == ENDED)
            & (watched <= window.length * (1 + ROUNDING))
            & ~self._evidence.states.absorbing.is_terminal[then.state]
        )
        state_then = np.where(has_left, ENDED, then.state)
        return Outcomes(self._steps.state[last], sum_by(episode, paid, len(last)), weight, state_then)

    def _in_time(self, place: Ints, ahead: Ints, time: Floats, window: Window) -> tuple[Floats, Floats]:
        """Return what some steps paid in the window, and until when in it each was watched."""
        steps, time_spec = self._steps.take(place), self._time_spec
        assert steps.time is not None
        assert steps.elapsed is not None
        start = -time_spec.between(steps.time, time)
        stop = start + np.maximum(np.nan_to_num(steps.elapsed) - time_spec.overhang * (steps.outcome < ENDED), 0)
        end = window.length * (1 + ROUNDING)
        if time_spec.pays_by_time:
            rate = 1.0 if time_spec.reward_per is None else steps.reward * time_spec.rate_scale
            return rate * (np.clip(stop, 0, window.length) - np.clip(start, 0, window.length)), stop
        if time_spec.pays_on_arrival and not self._evidence.states.absorbing.has_goal:
            return steps.reward * (stop <= end), stop
        return steps.reward * (ahead > 0) * (start <= end), stop

    def _in_steps(self, place: Ints, ahead: Ints, time: Floats, window: Window) -> tuple[Floats, Floats]:
        steps = self._as_paid.take(place)
        pays_late = self._time_spec.pays_on_arrival or (self._time_spec.pays_by_time and self._time_spec.has_elapsed)
        if pays_late and not self._evidence.states.absorbing.has_goal:
            return steps.reward * (ahead < window.length), ahead.astype(np.float64)
        return steps.reward * (ahead > 0) * (ahead <= window.length), ahead.astype(np.float64)

    @cached_property
    def _as_paid(self) -> Steps:
        timing = in_time(replace(self._evidence, time_spec=self._time_spec.in_steps()), Criterion(1.0)).timing
        return timing.applied(self._steps, as_they_were=True)


def _weights_for_losses(watched: Floats, is_lost: Flags) -> Floats:
    """One over the Kaplan-Meier chance of staying in sight for so long, and 0 for the episodes that did not."""
    order = np.lexsort((is_lost, watched))
    staying = np.cumprod(1 - is_lost[order] / np.arange(len(order), 0, -1))
    weight = np.zeros(len(order))
    weight[order] = ratio(~is_lost[order] * 1.0, staying)
    return weight
