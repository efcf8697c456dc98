"""What a forecast is asked for, and what a model has to supply for one."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Protocol, Self

import numpy as np

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, check_whole, quoted
from statevalue.inference.intervals import Figures
from statevalue.logs.schema.spans import Span
from statevalue.markov.criterion import LONGEST_HORIZON, Criterion
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.questions.naming import Start


@dataclass(frozen=True)
class Ahead:
    """How many steps to forecast, how many episodes start in each, and any occupancy to start from."""

    steps: int
    new: float
    now: Start

    @classmethod
    def checked(cls, steps: object, new: object, now: Start) -> Self:
        if steps is None:
            raise InputError("Say how far to look, as in `--steps 12`.")
        if check_whole("steps", steps) > LONGEST_HORIZON:
            raise InputError(f"`--steps` can be at most {LONGEST_HORIZON:,}. Make the steps longer with `--every`.")
        if isinstance(new, bool) or not isinstance(new, Real) or not 0 <= float(new) < 1e15:
            raise InputError(f"`--new` is how many episodes start in each step: 0 or more, not {quoted(new)}.")
        return cls(check_whole("steps", steps), float(new), now)

    def followed(self, episodes: float) -> Floats:
        """How many episodes there have been by each step, from so many now."""
        return np.asarray(episodes + self.new * np.arange(1, self.steps + 1))


class Following(Protocol):
    """Follows the open episodes, and any new ones, through a model."""

    evidence: Evidence
    level: float | None
    types: list[HiddenType]
    period: Span | None  # how long a step is
    criterion: Criterion  # whose horizon is the whole forecast

    @property
    def episodes(self) -> float:
        """How many are open now."""

    def each_figures(self) -> Iterator[Figures]:
        """Yield the episodes and then the rewards of each step in turn, both for each episode that is followed.

        Each has a figure for every state, one for them all, and the total of those so far.
        """

    def variance(self) -> float:
        """That of the total reward, by chance."""

    def summary(self, facts: dict[str, str], intervals: str) -> Summary: ...
