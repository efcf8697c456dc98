"""A log's steps in the order in which learners take them: one walk after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints
from statevalue._support.labels import to_python
from statevalue.counts.spool import FirstStates
from statevalue.errors import InputError
from statevalue.logs.history import History
from statevalue.logs.linker import by_episode
from statevalue.logs.log import Log, open_log
from statevalue.logs.options import LogOptions
from statevalue.logs.rows import OpenRows
from statevalue.logs.states import States
from statevalue.logs.steps import ENDED, WENT_ON, Steps

_ENOUGH_EPISODES, _MOST_BLOCKS = 20, 200


@dataclass
class Walks:
    """`steps` holds codes of `states`. `starts` marks each step that does not follow on from the one before."""

    log: Log
    states: States
    steps: Steps
    starts: Flags

    @property
    def labels(self) -> pl.Series:
        return self.states.labels

    def label(self, code: int) -> Any:
        return to_python(self.labels.slice(int(code), 1))[0]

    def episode_id(self, step: int) -> Any:
        ids = self.log.episodes.labels
        is_named = len(ids) == self.log.episodes.count
        return ids[int(self.steps.episode[step])] if is_named else None

    def codes_in_use(self) -> Ints:
        used = np.zeros(len(self.labels) + 3, bool)  # the spare entries take the negative outcomes
        used[self.steps.state] = used[self.steps.outcome] = True
        return np.flatnonzero(used[:-3])

    def part(self, which: Flags) -> "Walks":
        return walks_of(self.log, self.states, self.steps.take(which))

    def with_history(self, length: int) -> "Walks":
        if length == 1:
            return self
        history = History(length, self.states, self.log.options)
        return Walks(self.log, history.states, history.relabel(self.steps), self.starts)

    def first_states(self) -> Ints:
        return self._episodes()[1]

    def _episodes(self) -> tuple[Ints, Ints]:
        first = FirstStates(has_ids="episode" in self.log.roles)
        return first.add(self.steps), first.states

    def units(self, shortest_block: float) -> tuple[Ints, bool]:
        """Return stretches of steps that can be taken as independent, and whether they are the episodes.

        A log of few episodes is cut into blocks, if it is long enough for blocks to be nearly independent.
        """
        episode = self._episodes()[0]
        blocks = int(min(_MOST_BLOCKS, len(episode) / shortest_block))
        if episode.max() + 1 >= min(_ENOUGH_EPISODES, blocks):
            return episode, True
        return np.arange(len(episode)) * blocks // len(episode), False

    def end_at_rowless_terminals(self, discount: float) -> tuple["Walks", dict[Any, float]]:
        """Turn a step into a terminal state that has no rows into an ending. Also return those states' values."""
        states, steps = self.states, self.steps
        rowless = np.append(states.is_terminal[: len(states)], [False] * 3)
        if not rowless.any():
            return self, {}
        rowless[steps.state] = False
        worth = np.append(states.is_goal[: len(states)], [False] * 3) * rowless.astype(np.float64)
        outcome = np.where(rowless[steps.outcome], ENDED, steps.outcome)
        steps = replace(steps, outcome=outcome, reward=steps.reward + discount * worth[steps.outcome])
        codes = np.flatnonzero(rowless)
        return walks_of(self.log, self.states, steps), dict(
            zip(to_python(self.labels.gather(codes)), worth[codes], strict=True)
        )


def walks_of(log: Log, states: States, steps: Steps) -> Walks:
    starts = np.ones(len(steps), bool)
    starts[1:] = (steps.episode[1:] != steps.episode[:-1]) | steps.closes[:-1] | (steps.outcome[:-1] != steps.state[1:])
    return Walks(log, states, steps, starts)


def _collect(batches: Iterator[Steps]) -> Steps:
    return Steps.concatenate(list(batches))


def _in_order(steps: Steps) -> Steps:
    """Sort by episode, in order of first sight, then by time and place in the log."""
    if not (steps.position[1:] > steps.position[:-1]).all():
        order = np.empty(len(steps), np.int64)
        order[steps.position - steps.position.min()] = np.arange(len(steps))
        steps = steps.take(order)
    if (grouped := by_episode(steps.episode)) is not None:
        steps = steps.take(grouped)
    if steps.time is not None and ((np.diff(steps.time) < 0) & (np.diff(steps.episode) == 0)).any():
        steps = steps.take(np.lexsort((steps.time, steps.episode)))
    return steps


def read_walks(source: Any, options: LogOptions, *, follows_order: bool, earlier: OpenRows | None = None) -> Walks:
    """Read a whole log into memory. `follows_order` says that the result depends on which step follows which."""
    with open_log(source, options, earlier) as log:
        return walks_from(log, follows_order=follows_order)


def walks_from(log: Log, *, follows_order: bool) -> Walks:
    if log.stored:
        raise InputError(f"{log.stored[0].name} holds counts, and this needs the rows themselves. Pass the log.")
    log.follows_order = follows_order
    steps = log.read(_collect)
    return walks_of(log, log.states, _in_order(steps))


def read_piece(
    source: Any, options: LogOptions, earlier: OpenRows | None, *, follows_order: bool
) -> tuple[Walks, Steps, OpenRows | None]:
    """Read the next piece of a log. Return its settled steps, and the last rows that a later piece may continue."""
    if options.gap or options.history > 1:
        raise InputError("`--ends-after` and `--history` need the whole log. Use `fit`, or add up `count`s.")
    walks = read_walks(source, options, follows_order=follows_order, earlier=earlier)
    log, steps = walks.log, walks.steps
    is_open = (steps.outcome <= WENT_ON) & ~steps.closes
    if "next_state" in log.roles or options.files == "separate" or not is_open.any():
        return walks, steps.take(slice(0)), None
    return walks.part(~is_open), steps.take(is_open), log.open_rows(steps.take(is_open))
