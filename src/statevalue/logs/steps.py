"""Steps: what every method learns from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from statevalue._support.arrays import Columns, Flags, Floats, Ints, gathered, places_within

# The outcome of a step is the code of the state that it moved to, or one of these.
ENDED = -1  # nothing more is earned
SURVIVED = -2  # it did not end, but where it went is not in the log
CENSORED = -3  # nothing is known beyond its reward


@dataclass
class Steps(Columns):
    """A column that is None would say the same of every step: no time, a weight of 1, a reward, no action."""

    state: Ints
    outcome: Ints
    reward: Floats
    episode: Ints
    position: Ints  # the number of the step's row in the whole log, from 0
    closes: Flags  # a flag or a silence says that the episode's next row starts a new walk
    time: Floats | None = None
    weight: Floats | None = None  # how many steps the row stands for
    # Where the log shows no reward, `reward` is 0. Such a step paid nothing if it ended. If not, it paid unseen.
    has_reward: Flags | None = None
    action: Ints | None = None
    ratio: Floats | None = None
    propensity: Floats | None = None
    segment: Ints | None = None
    covariates: Floats | None = None  # a column for each; only the sample and the open episodes keep them
    elapsed: Floats | None = None  # until the next row or, for a right-censored sojourn, so far; NaN if neither
    age: Floats | None = None  # the time from its episode's first row, where that is known and may matter
    has_left: Flags | None = None  # a flag ended it, which stays known even if it is censored for being near the end
    next_time: Floats | None = None  # of the episode's next row, or infinite, until silences have been judged
    amount: Floats | None = None  # by which an open episode's score is multiplied
    # These two are as in `Transitions`.
    factor: Floats | None = None
    km_weight: Floats | None = None

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        if any(part.has_reward is not None for part in parts):
            parts = [replace(part, has_reward=rewarded(part.has_reward, len(part))) for part in parts]
        return super().concatenate(parts)

    def by_position(self) -> Self:
        if (self.position[1:] > self.position[:-1]).all():
            return self
        packed = (self.position - self.position.min()) << len(self).bit_length() | np.arange(len(self))
        packed.sort()  # several times as fast as argsort
        return self.take(packed & (2 ** len(self).bit_length() - 1))

    def one_by_one(self) -> Self:
        """Write out each run of periods, which is one step with a weight."""
        assert self.weight is not None
        assert self.time is not None
        copies = self.weight.astype(np.int64)
        steps = self.take(np.arange(len(self)).repeat(copies))
        time = self.time.repeat(copies) + places_within(copies)
        return replace(steps, time=time, position=np.arange(len(time)), weight=None)

    def recoded(self, new_code: Ints) -> Self:
        return replace(self, state=gathered(new_code, self.state), outcome=recoded(self.outcome, new_code))

    @property
    def are_aggregated(self) -> bool:
        """Whether some row stands for other than one step, so that their order is lost."""
        return self.weight is not None and bool((self.weight != 1).any())


def censored(steps: Steps, which: Flags) -> Steps:
    steps = replace(steps, outcome=np.where(which, CENSORED, steps.outcome))
    if steps.has_reward is None:
        return steps
    # Only moves show a reward here, so it is lost with the move.
    return replace(steps, reward=np.where(which, 0.0, steps.reward), has_reward=steps.has_reward & ~which)


def weights_of(weight: Floats | None, size: int) -> Floats:
    if weight is None:
        return np.ones(size)
    return weight


def rewarded(has_reward: Flags | None, size: int) -> Flags:
    if has_reward is None:
        return np.ones(size, bool)
    return has_reward


def total_weight(which: Flags, weight: Floats | None) -> float:
    if weight is None:
        return float(np.count_nonzero(which))
    return float(weight[which].sum())


def recoded(outcome: Ints, new_code: Ints) -> Ints:
    """Renumber moves, and leave ENDED, SURVIVED and CENSORED alone."""
    # Negative indices count from the end, where each finds itself. That is several times as fast as a mask.
    return gathered(np.append(new_code, np.array([CENSORED, SURVIVED, ENDED], new_code.dtype)), outcome)


def at_next_state(values: Floats, outcome: Ints) -> Floats:
    """Return the value of the state that each step moved to, and 0 for a step that did not move."""
    return np.append(values, np.zeros(-CENSORED)).take(outcome)


def ends_or_enters(outcome: Ints, states: Flags) -> Flags:
    """Mark the steps that ended, or that moved to one of the marked states."""
    return np.append(states, np.arange(CENSORED, 0) == ENDED).take(outcome)


def states_in_use(state: Ints, outcome: Ints, size: int) -> Flags:
    """Mark the states that some step leaves or moves to."""
    used = np.zeros(size - CENSORED, bool)  # the spare entries take the outcomes that are no move
    used[state] = True
    used[outcome] = True
    return used[:size]
