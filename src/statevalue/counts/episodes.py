"""Whole episodes, for what counts alone cannot show."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints, first_of_runs
from statevalue.logs.episodes.first_states import EpisodeNumbers
from statevalue.logs.episodes.left_truncation import begin_early
from statevalue.logs.episodes.walks import Walks
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.states import States
from statevalue.logs.steps import Steps, recoded


@dataclass(frozen=True, eq=False)
class Sample:
    """Some or all of a log's episodes, one after another and numbered from 0."""

    steps: Steps
    first_states: Ints
    share: float  # of the log's steps
    codes: Ints  # each episode's number in the log
    ids: pl.Series | None = None  # only of check-ups, whose fit may have to name an episode

    @classmethod
    def of(cls, walks: Walks, left_truncated_until: float, steps_in_all: float) -> Self:
        episode = EpisodeNumbers(has_ids=walks.has_ids).of(walks.steps)
        number = np.cumsum(np.diff(episode, prepend=episode[0]) != 0, dtype=np.int32)
        walks = replace(walks, steps=replace(walks.steps, episode=number), has_ids=True)
        return cls(
            walks.steps,
            walks.first_states(left_truncated_until),
            len(number) / steps_in_all,
            episode[first_of_runs(episode)],
        )

    @property
    def episodes(self) -> int:
        return len(self.first_states)

    @property
    def is_whole(self) -> bool:
        return self.share >= 1

    @cached_property
    def is_early(self) -> Flags:
        """Marks the episodes that may have begun before the log did."""
        return begin_early(self.steps)

    def with_ages(self, time_spec: TimeSpec) -> Self:
        steps = self.steps
        assert steps.time is not None
        began = steps.time[first_of_runs(steps.episode)][steps.episode]
        return replace(self, steps=replace(steps, age=time_spec.between(began, steps.time)))

    def walks(self, states: States) -> Walks:
        return Walks.of(states, self.steps, has_ids=True)

    def recoded(self, new_code: Ints) -> Self:
        return replace(self, steps=self.steps.recoded(new_code), first_states=recoded(self.first_states, new_code))
