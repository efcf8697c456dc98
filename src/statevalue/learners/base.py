"""The interface that every learner has."""

from abc import ABC, abstractmethod
from importlib import import_module
from math import isfinite
from typing import Any, Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.labels import Positions, to_python
from statevalue.errors import InputError, check_fraction, quoted
from statevalue.learners.walks import Walks, read_piece, read_walks
from statevalue.logs.options import LogOptions
from statevalue.logs.rows import OpenRows
from statevalue.logs.steps import Steps


def check_reward(reward: Any) -> None:
    try:
        is_finite = isfinite(reward)
    except TypeError:
        is_finite = False
    if not is_finite:
        raise InputError(f"A reward must be a finite number, not {quoted(reward)}.")


class Learner(ABC):
    """Learns the values of states from steps. Keywords of `fit` and `partial_fit` say how to read the log."""

    def __init__(self, discount: float) -> None:
        self.discount = check_fraction("discount", discount)
        self._open_rows: OpenRows | None = None

    def fit(self, log: Any, **options: Any) -> Self:
        """Forget everything, then learn from a whole log."""
        return self.fit_walks(read_walks(log, LogOptions(**options), follows_order=self.follows_order))

    def fit_walks(self, walks: Walks) -> Self:
        """Like `fit`, for a log that has been read already."""
        walks.states.check_named_labels()
        before = self.__dict__.copy()
        self._open_rows = None
        try:
            self._reset()
            self._learn(walks, walks.steps.take(slice(0)))
        except InputError:
            self.__dict__ = before
            raise
        return self

    def partial_fit(self, log: Any, **options: Any) -> Self:
        """Learn from the next piece of the same log. Episodes that the last piece left open are carried on."""
        piece = read_piece(log, LogOptions(**options), self._open_rows, follows_order=self.follows_order)
        self._learn(*piece[:2])
        self._open_rows = piece[2]
        return self

    @abstractmethod
    def update(
        self, state: Any, reward: float, next_state: Any = None, terminated: bool = False, truncated: bool = False
    ) -> None:
        """Learn from one step. After `terminated` nothing more is earned; after `truncated` the value of
        `next_state` still counts. Either one ends the walk."""

    def predict(self, states: Any) -> Floats:
        """Return the value of each state, or NaN for one that nothing was learnt about."""
        if isinstance(states, str) or not hasattr(states, "__len__"):
            raise InputError(f"`predict` takes a list or an array of states. For one, pass [{quoted(states)}].")
        if not isinstance(states, pl.Series | np.ndarray | list):
            states = list(states)
        return self._predict(states) if len(states) else np.zeros(0)

    def save(self, path: Any) -> None:
        """Write the learner to a file, from which `statevalue.load` resumes it exactly."""
        import_module("statevalue.learners.saving").save(self, path)  # that module knows every learner

    @property
    def follows_order(self) -> bool:
        """Whether it matters which step follows which."""
        return False

    @abstractmethod
    def _reset(self) -> None:
        """Start again with new objects, and leave the old ones as they are."""

    @abstractmethod
    def _learn(self, walks: Walks, still_open: Steps) -> None: ...

    @abstractmethod
    def _predict(self, states: Any) -> Floats: ...


def fill_in(values: Floats, states: Any, known: dict[Any, float]) -> Floats:
    """Write the values that are known beforehand, such as a goal's, over the learnt ones."""
    if known:
        positions, numbers = Positions(known), list(known.values())
        for i, state in enumerate(to_python(states) if isinstance(states, pl.Series) else states):
            if (place := positions.get(state)) is not None:
                values[i] = numbers[place]
    return values
