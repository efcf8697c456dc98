"""Sojourns: the stays in a state, each with how long it lasted and where it led."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from statevalue._support.arrays import Columns, Flags, Floats, Ints, ratio, sum_by
from statevalue._support.key_index import KeyIndex
from statevalue.counts.transitions import Transitions
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.steps import CENSORED, ENDED, Steps, rewarded, weights_of


@dataclass
class Sojourns(Columns):
    """Each entry stands for `count` stays of about the same length. One with no known length takes no time."""

    state: Ints
    outcome: Ints  # a state, ENDED, or CENSORED for a stay that was still going on
    wait: Floats  # a censored stay is known to have outlasted this
    variance: Floats  # of the wait, within the entry
    count: Floats
    reward: Floats
    reward_variance: Floats
    has_reward: Flags
    age: Floats  # of the episode when the stay began, or NaN

    @classmethod
    def of(cls, steps: Steps | Transitions, time_spec: TimeSpec) -> Self:
        assert steps.elapsed is not None
        size = len(steps)
        variance, reward_variance, age = np.zeros(size), np.zeros(size), np.broadcast_to(np.nan, size)
        if isinstance(steps, Steps):
            count = weights_of(steps.weight, size)
            age = age if steps.age is None else steps.age
        else:
            count = steps.count
            if steps.elapsed_spread is not None:
                variance = np.nan_to_num(ratio(steps.elapsed_spread, count), copy=False)
            if steps.spread is not None and steps.spread.any():
                reward_variance = ratio(steps.spread, count)
        outcome = np.where(steps.outcome < ENDED, CENSORED, steps.outcome)
        wait, is_open = steps.elapsed.copy(), np.flatnonzero(outcome == CENSORED)
        wait[is_open] = outlasted(steps.elapsed[is_open], time_spec)
        np.nan_to_num(wait, copy=False)
        has_reward = rewarded(steps.has_reward, size)
        return cls(steps.state, outcome, wait, variance, count, steps.reward, reward_variance, has_reward, age)

    @classmethod
    def made_up(cls, state: Ints, outcome: int, wait: Floats, reward: Floats) -> Self:
        """One for each of some states, about which the log is silent."""
        zeros = np.zeros(len(state))
        outcomes = np.full(len(state), outcome)
        return cls(state, outcomes, wait, zeros, zeros + 1, reward, zeros, reward != 0, zeros + np.nan)

    def merged(self, keys: Ints) -> tuple[Self, Ints]:
        """Add up the entries that have the same key, and put them in its order. Also return where each one went."""
        entry, first = KeyIndex().add(keys.view(np.uint64))
        order = np.argsort(keys[first])
        entry, first = np.argsort(order)[entry], first[order]
        merged = self.take(first)
        merged.count = sum_by(entry, self.count, len(first))

        def mean_and_variance(numbers: Floats, variance: Floats) -> tuple[Floats, Floats]:
            if not np.ptp(numbers) and not variance.any():
                return numbers[first], variance[first]
            deviation = numbers - numbers[first][entry]
            shift = ratio(sum_by(entry, self.count * deviation, 0), merged.count)
            squares = ratio(sum_by(entry, self.count * (deviation**2 + variance), 0), merged.count)
            return numbers[first] + shift, np.maximum(squares - shift**2, 0)

        merged.wait, merged.variance = mean_and_variance(self.wait, self.variance)
        merged.reward, merged.reward_variance = mean_and_variance(self.reward, self.reward_variance)
        return merged, entry

    @property
    def is_finished(self) -> Flags:
        return np.asarray(self.outcome != CENSORED)


def waited(elapsed: Floats, time_spec: TimeSpec) -> Floats:
    """How long some open stays have lasted, up to the last time at which the log could have had a row."""
    return np.maximum(np.nan_to_num(elapsed) - time_spec.overhang, 0.0)


def outlasted(elapsed: Floats, time_spec: TimeSpec) -> Floats:
    """With whole times, a stay that is still open after 3 days has outlasted those of 3 days, and not those of 4."""
    return waited(elapsed, time_spec) + time_spec.tick / 2
