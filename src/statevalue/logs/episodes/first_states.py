"""Where episodes start. In a log with no episode column, each walk is an episode."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from statevalue._support.arrays import Floats, Ints, first_of_runs, grown, sum_by
from statevalue.errors import plural
from statevalue.logs.steps import Steps

# In place of a first state.
NO_STATE = -1  # no episode has this number
LEFT_TRUNCATED = -2  # it began before the log did


@dataclass(frozen=True, eq=False)
class Starts:
    count: Floats  # how many new episodes started in each state
    left_truncated: int = 0  # episodes that are left out

    @classmethod
    def of(cls, first_states: Ints, size: int) -> Self:
        count = sum_by(first_states[first_states >= 0], None, size)
        return cls(count, int(np.count_nonzero(first_states == LEFT_TRUNCATED)))


def notes_on_left_truncation(episodes: int) -> list[str]:
    if not episodes:
        return []
    return [
        f"A new episode is judged without the {plural(episodes, 'episode')} under way as the log begins, since later "
        "ones start in other states."
    ]


class EpisodeNumbers:
    """Says which episode each step is in, for batches that come in order."""

    def __init__(self, *, has_ids: bool) -> None:
        self._has_ids = has_ids
        self._walks_closed = 0

    def of(self, steps: Steps) -> Ints:
        if self._has_ids:
            return steps.episode
        closed_before = self._walks_closed + np.cumsum(steps.closes) - steps.closes
        self._walks_closed += int(np.count_nonzero(steps.closes))
        return closed_before.astype(np.int32) + steps.episode  # each separate source starts a walk too


class FirstStates:
    """Finds the state that each episode started in."""

    def __init__(self, *, has_ids: bool) -> None:
        self._has_ids = has_ids
        self._numbers = EpisodeNumbers(has_ids=has_ids)
        self._episodes = 0
        self._state: Ints = np.zeros(0, np.int32)
        self._earliest: Floats = np.zeros(0)

    @property
    def first_time(self) -> float:
        return float(self._earliest.min(initial=np.inf))

    def first_times(self, episodes: Ints) -> Floats:
        return self._earliest[episodes]

    def states(self, left_truncated_until: float) -> Ints:
        """Return each episode's first state, or LEFT_TRUNCATED if it first shows by the given time."""
        states = self._state[: self._episodes]
        if left_truncated_until == -np.inf:
            return states
        return np.where(self._earliest[: self._episodes] <= left_truncated_until, np.int32(LEFT_TRUNCATED), states)

    def add(self, steps: Steps) -> None:
        episode = self._numbers.of(steps)
        self._episodes = max(self._episodes, int(episode.max()) + 1)
        self._state = grown(self._state, self._episodes, NO_STATE)
        may_be_first = first_of_runs(episode)
        if self._has_ids and steps.time is not None:
            may_be_first[1:] |= steps.time[1:] < steps.time[:-1]
            rows = self._earliest_so_far(np.flatnonzero(may_be_first), episode, steps.time)
        else:
            rows = np.flatnonzero(may_be_first)
            rows = rows[self._state[episode[rows]] == NO_STATE]
        rows = rows[::-1]  # so that of several in one episode, the first is written last
        self._state[episode[rows]] = steps.state[rows]

    def _earliest_so_far(self, rows: Ints, episode: Ints, time: Floats) -> Ints:
        self._earliest = grown(self._earliest, self._episodes, np.inf)
        rows = rows[time[rows] < self._earliest[episode[rows]]]
        np.minimum.at(self._earliest, episode[rows], time[rows])
        return np.compress(time[rows] == self._earliest[episode[rows]], rows)
