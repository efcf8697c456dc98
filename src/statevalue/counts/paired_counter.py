"""Adds steps up by transition within each segment, or for each action."""

from dataclasses import replace
from typing import Literal

import numpy as np

from statevalue._support.arrays import Ints
from statevalue._support.key_index import KeyIndex
from statevalue.counts.counter import Counter
from statevalue.counts.order_counter import OrderCounter
from statevalue.counts.timed_counter import TimedCounter
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import Steps


class PairedCounter:
    """Counts each pair of a state and a segment, or an action, as if it were one state."""

    def __init__(self, counter: Counter | TimedCounter | OrderCounter, column: Literal["segment", "action"]) -> None:
        self._pairs = KeyIndex()
        self._counter = counter
        self._column = column

    def add(self, steps: Steps) -> None:
        self._counter.add(replace(steps, state=self._paired(steps)))

    def add_transitions(self, transitions: Transitions) -> None:
        self._counter.add_transitions(replace(transitions, state=self._paired(transitions)))

    def transitions(self) -> Transitions:
        counted = self._counter.transitions()
        keys = self._pairs.keys.view(np.int64)
        setattr(counted, self._column, (keys >> 32).astype(np.int32)[counted.state])
        return replace(counted, state=(keys & 0xFFFFFFFF).astype(np.int32)[counted.state])

    def _paired(self, steps: Steps | Transitions) -> Ints:
        other: Ints = getattr(steps, self._column)
        return self._pairs.add((other.astype(np.int64) << 32 | steps.state).view(np.uint64))[0]
