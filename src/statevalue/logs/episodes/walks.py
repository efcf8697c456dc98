"""A log's steps in memory, one walk after another. A walk is a run of steps that each start where the last led."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats, Ints, first_of_runs, places_within
from statevalue._support.compiled import kernel
from statevalue._support.labels import sort_order, to_python
from statevalue.errors import InputError
from statevalue.logs.episodes.first_states import EpisodeNumbers, FirstStates
from statevalue.logs.linking.history import History
from statevalue.logs.linking.sorting import by_episode_and_time
from statevalue.logs.rows import by_episode
from statevalue.logs.states import StateCoder, States
from statevalue.logs.steps import CENSORED, ENDED, Steps, at_next_state, ends_or_enters, states_in_use

# A judgement. A block of steps is nearly independent of the next if it is so many times 1 / (1 − γ) long, since γ to
# that power is under 1%.
BLOCK_LIFETIMES = 5

# A judgement. With fewer clusters a variance is too unsure, so a long log is cut into blocks.
_ENOUGH_EPISODES = 20
# A judgement. If over this share of the moves, and a few more, do not lead to the next row, the rows are in no order.
MOST_BREAKS = 0.3
_FEWEST_BREAKS = 5
# A judgement. So many blocks give a standard error to about 5%, and more would only be shorter and more dependent.
_MOST_BLOCKS = 200
MOST_REPEATED_STEPS = 20_000_000
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Walks:
    states: States
    steps: Steps
    starts: Flags  # marks each step that does not follow on from the one before
    has_ids: bool = False
    episode_ids: pl.Series | None = None

    @classmethod
    def of(cls, states: States, steps: Steps, *, has_ids: bool = False, episode_ids: pl.Series | None = None) -> Self:
        return cls(states, steps, walk_starts(steps), has_ids, episode_ids)

    @property
    def labels(self) -> pl.Series:
        return self.states.labels

    def label(self, code: int) -> Hashable:
        label: Hashable = to_python(self.labels.slice(int(code), 1))[0]
        return label

    def codes_in_use(self) -> Ints:
        return np.flatnonzero(states_in_use(self.steps.state, self.steps.outcome, len(self.states)))

    def listed(self) -> Flags:
        return self.states.absorbing.listed(self.steps.state, self.steps.outcome)

    def ages(self) -> Floats:
        """Number each walk's steps from 1."""
        place = np.arange(len(self.steps))
        return (place - np.maximum.accumulate(place * self.starts) + 1).astype(np.float64)

    def are_cut(self) -> bool:
        """Whether any episode is right-censored."""
        steps = self.steps
        outcome = steps.outcome[steps.closes | (np.diff(steps.episode, append=-1) != 0)]
        return not ends_or_enters(outcome, self.states.absorbing.is_terminal).all()

    def are_in_no_order(self) -> bool:
        """Whether a log with no ids seems shuffled: many of its moves do not lead to the next row's state."""
        steps = self.steps
        changes = (steps.outcome[:-1] >= 0) & (steps.outcome[:-1] != steps.state[:-1]) & ~steps.closes[:-1]
        breaks = np.count_nonzero(changes & self.starts[1:])
        allowed = np.count_nonzero(changes) * MOST_BREAKS + _FEWEST_BREAKS
        return not self.has_ids and bool(breaks > allowed)

    def part(self, which: Flags) -> Self:
        return self._with_steps(self.steps.take(which))

    def one_by_one(self) -> Self:
        """Repeat each walk as often as its count says. The copies are shuffled, as a file's order says nothing."""
        assert self.steps.weight is not None
        first = np.flatnonzero(self.starts)
        copies = self.steps.weight[first]
        if (copies % 1).any() or not 0 < self.steps.weight.sum() <= MOST_REPEATED_STEPS:
            raise InputError(
                "This follows each copy of a path, so the counts must be whole numbers that make at most "
                f"{MOST_REPEATED_STEPS:,} steps. Scale them down and round them."
            )
        walk = np.random.default_rng(0).permutation(np.repeat(np.arange(len(first)), copies.astype(np.int64)))
        lengths = np.diff(first, append=len(self.steps))[walk]
        position = np.arange(lengths.sum())
        steps = self.steps.take(first[walk].repeat(lengths) + places_within(lengths))
        episode = np.repeat(np.arange(len(walk), dtype=np.int32), lengths)
        return self.of(self.states, replace(steps, episode=episode, position=position, weight=None), has_ids=True)

    def with_history(self, length: int) -> Self:
        if length == 1:
            return self
        coder = StateCoder.like(self.states)
        steps = History(length, coder).relabel(self.steps, self.states)
        return replace(self, states=coder.states(), steps=steps)

    def first_states(self, left_truncated_until: float) -> Ints:
        first_states = FirstStates(has_ids=self.has_ids)
        first_states.add(self.steps)
        return first_states.states(left_truncated_until)

    def units(self, shortest_block: float) -> tuple[Ints, bool]:
        """Return stretches of steps that can be taken as independent, and whether they are the episodes.

        A log of few episodes is cut into blocks, if it is long enough for blocks to be nearly independent.
        """
        episode = EpisodeNumbers(has_ids=self.has_ids).of(self.steps)
        blocks = int(min(_MOST_BLOCKS, len(episode) / shortest_block))
        if episode.max() + 1 >= min(_ENOUGH_EPISODES, blocks):
            return episode, True
        return np.arange(len(episode)) * blocks // len(episode), False

    def absorbed(self, discount: float) -> tuple[Self, dict[Hashable, float]]:
        """Turn each step into a terminal state with no rows into an ending that pays that state's value.

        No step could teach a learner those values, so they are returned too, by label.
        """
        absorbing = self.states.absorbing
        if not absorbing.is_terminal.any():
            return self, {}
        steps = self.steps
        has_rows = np.bincount(steps.state, minlength=len(absorbing)) > 0
        is_rowless = absorbing.is_terminal & ~has_rows
        worth = np.where(is_rowless, absorbing.known_values(has_rows), 0.0)
        arrives = (steps.outcome >= 0) & is_rowless.take(steps.outcome, mode="clip")
        steps = replace(
            steps,
            outcome=np.where(arrives, ENDED, steps.outcome),
            reward=steps.reward + discount * at_next_state(worth, steps.outcome),
        )
        labels = to_python(self.labels.filter(is_rowless))
        return self._with_steps(steps), dict(zip(labels, worth[is_rowless].tolist(), strict=True))

    def _with_steps(self, steps: Steps) -> Self:
        return replace(self, steps=steps, starts=walk_starts(steps))


def walk_starts(steps: Steps) -> Flags:
    starts = np.ones(len(steps), bool)
    starts[1:] = (steps.episode[1:] != steps.episode[:-1]) | steps.closes[:-1] | (steps.outcome[:-1] != steps.state[1:])
    return starts


def in_order(steps: Steps) -> Steps:
    """Sort all of a log's steps by episode, in order of first sight, then by time and place in the log."""
    steps = steps.by_position()
    grouped = by_episode(steps.episode)
    if grouped is not None:
        steps = steps.take(grouped)
    if steps.time is not None and ((np.diff(steps.time) < 0) & (np.diff(steps.episode) == 0)).any():
        steps = steps.take(by_episode_and_time(steps.episode, steps.time))
    return steps


def discounted_sums(amounts: Floats, starts: Flags, discount: float, ratio: Floats | None = None) -> Floats:
    """Return Gₜ = ρₜ(xₜ + γGₜ₊₁) within each walk, where x holds the amounts, and ρ the ratios or 1."""
    ratios = np.zeros(0) if ratio is None else np.array(ratio)
    return _sum_backward(np.array(amounts, np.float64), np.array(starts), float(discount), ratios)


@kernel
def _sum_backward(sums: Floats, starts: Flags, discount: float, ratios: Floats) -> Floats:
    for t in range(len(sums) - 1, -1, -1):
        if t + 1 < len(sums) and not starts[t + 1]:
            sums[t] += discount * sums[t + 1]
        if len(ratios):
            sums[t] *= ratios[t]
    return sums


def order_by_content(walks: Walks, episode: Ints, marks: Array | None = None) -> Ints:
    """Return an order of the steps that keeps episodes whole, and that the order of the log's rows has no part in.

    Episodes are sorted by a hash of what happened in them, and of any further `marks` of their steps.
    """
    steps = walks.steps
    first = np.flatnonzero(first_of_runs(episode))
    lengths = np.diff(first, append=len(steps))
    number = np.arange(len(steps)) - first.repeat(lengths)
    labels = np.append(np.argsort(sort_order(walks.labels)), np.arange(CENSORED, 0))
    mixed = np.zeros(len(steps), np.uint64)
    time = steps.time
    if time is not None:
        time = time - time.min()  # dates are counted from whichever row came first
    for column in (number, labels[steps.state], labels[steps.outcome], steps.reward, time, marks):
        if column is not None:
            mixed = (mixed ^ mixed >> np.uint64(29) ^ column.view(np.uint64)) * _ODD_MULTIPLIER
    order = np.argsort(np.add.reduceat(mixed ^ mixed >> np.uint64(32), first), kind="stable")
    lengths = lengths[order]
    return np.asarray(np.arange(len(steps)) + np.repeat(first[order] - (np.cumsum(lengths) - lengths), lengths))
