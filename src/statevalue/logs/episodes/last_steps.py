"""Finds the last step of each episode that has not ended."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import first_of_runs
from statevalue.logs.linking.sorting import by_episode_and_time
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import ENDED, Steps, censored, ends_or_enters

_FEWEST_WAITING = 1 << 20


class Current(NamedTuple):
    """The episodes that have not ended."""

    steps: Steps
    ids: pl.Series


def as_known(last: Steps, *, infers_endings: bool) -> Steps:
    """Give back the endings that a flag showed, and take back the outcomes that only a silence suggested."""
    if last.has_left is not None:
        last = replace(last, outcome=np.where(last.has_left, ENDED, last.outcome))
    return censored(last, (last.outcome < 0) & ~last.closes) if infers_endings else last


class LastSteps:
    def __init__(self) -> None:
        self._pieces: list[Steps] = []

    def add(self, steps: Steps) -> None:
        may_be_last = np.roll(first_of_runs(steps.episode), -1)
        if steps.time is not None:
            may_be_last[:-1] |= steps.time[1:] < steps.time[:-1]
        self._pieces.append(steps.take(may_be_last))
        if sum(map(len, self._pieces[1:])) > max(len(self._pieces[0]), _FEWEST_WAITING):
            self._pieces = [self._last_of_each()]

    def unended(self, absorbing: Absorbing, *, infers_endings: bool) -> Steps:
        steps = self._last_of_each()
        steps = as_known(steps, infers_endings=infers_endings)
        return steps.take(~ends_or_enters(steps.outcome, absorbing.is_terminal))

    def _last_of_each(self) -> Steps:
        steps = Steps.concatenate(self._pieces).by_position()
        time = np.zeros(len(steps)) if steps.time is None else steps.time
        order = by_episode_and_time(steps.episode, time)
        return steps.take(order[np.roll(first_of_runs(steps.episode[order]), -1)])
