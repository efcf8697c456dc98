"""A log's steps in the order in which learners take them: one walk after another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from statevalue.arrays import Flags, Ints
from statevalue.errors import InputError
from statevalue.labels import to_python
from statevalue.logs.linker import by_episode
from statevalue.logs.log import Log, open_log
from statevalue.logs.options import LogOptions
from statevalue.logs.rows import OpenRows
from statevalue.logs.steps import ENDED, WENT_ON, Steps


@dataclass
class Walks:
    """`steps` holds codes of `log.states`. `starts` marks each step that does not follow on from the one before."""

    log: Log
    steps: Steps
    starts: Flags

    @property
    def labels(self) -> pl.Series:
        return self.log.states.labels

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

    def end_at_rowless_terminals(self, discount: float) -> tuple["Walks", dict[Any, float]]:
        """Turn a step into a terminal state that has no rows into an ending. Also return those states' values."""
        states, steps = self.log.states, self.steps
        rowless = np.append(states.is_terminal[: len(states)], [False] * 3)
        if not rowless.any():
            return self, {}
        rowless[steps.state] = False
        worth = np.append(states.is_goal[: len(states)], [False] * 3) * rowless.astype(np.float64)
        outcome = np.where(rowless[steps.outcome], ENDED, steps.outcome)
        steps = replace(steps, outcome=outcome, reward=steps.reward + discount * worth[steps.outcome])
        codes = np.flatnonzero(rowless)
        return walks_of(self.log, steps), dict(zip(to_python(self.labels.gather(codes)), worth[codes], strict=True))


def walks_of(log: Log, steps: Steps) -> Walks:
    starts = np.ones(len(steps), bool)
    starts[1:] = (steps.episode[1:] != steps.episode[:-1]) | steps.closes[:-1] | (steps.outcome[:-1] != steps.state[1:])
    return Walks(log, steps, starts)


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
        log.follows_order = follows_order
        steps = log.read(_collect)
    return walks_of(log, _in_order(steps))


def read_piece(
    source: Any, options: LogOptions, earlier: OpenRows | None, *, follows_order: bool
) -> tuple[Walks, Steps, OpenRows | None]:
    """Read the next piece of a log. Return its settled steps, and the last rows that a later piece may continue."""
    if options.gap:
        raise InputError("`--ends-after` needs to know when the log stops, so pass the whole log to `fit`.")
    walks = read_walks(source, options, follows_order=follows_order, earlier=earlier)
    log, steps = walks.log, walks.steps
    is_open = (steps.outcome <= WENT_ON) & ~steps.closes
    if "next_state" in log.roles or options.files == "separate" or not is_open.any():
        return walks, steps.take(slice(0)), None
    return walks_of(log, steps.take(~is_open)), steps.take(is_open), log.open_rows(steps.take(is_open))
