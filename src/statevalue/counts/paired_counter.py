"""Adds steps up by transition within each segment, or for each action."""

from dataclasses import replace
from typing import Literal

import numpy as np

from statevalue._support.arrays import Ints
from statevalue._support.key_index import KeyIndex
from statevalue._support.labels import BLANK
from statevalue.counts.counter import Counter
from statevalue.counts.order_counter import OrderCounter
from statevalue.counts.timed_counter import TimedCounter
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import Steps

_FEW = 128
_FIRST_LISTED = 1 << 30


class PairedCounter:
    """Counts each pair of a state and a segment, or an action, as if it were one state."""

    def __init__(self, counter: Counter | TimedCounter | OrderCounter, column: Literal["segment", "action"]) -> None:
        self._listed = KeyIndex()
        self._counter = counter
        self._column = column

    def add(self, steps: Steps) -> None:
        self._counter.add(replace(steps, state=self._paired(steps)))

    def add_transitions(self, transitions: Transitions) -> None:
        self._counter.add_transitions(replace(transitions, state=self._paired(transitions)))

    def transitions(self) -> Transitions:
        counted = self._counter.transitions()
        state, other = np.divmod(counted.state, _FEW)
        other += BLANK
        is_listed = counted.state >= _FIRST_LISTED
        if is_listed.any():
            keys = self._listed.keys.view(np.int64)[counted.state[is_listed] - _FIRST_LISTED]
            other[is_listed], state[is_listed] = np.divmod(keys, 1 << 32)
        setattr(counted, self._column, other)
        return replace(counted, state=state)

    def _paired(self, steps: Steps | Transitions) -> Ints:
        """Small codes fit side by side in one, which spares looking them up."""
        other: Ints = getattr(steps, self._column)
        paired = steps.state * np.int32(_FEW) + (other - np.int32(BLANK))
        listed = np.flatnonzero((other - BLANK >= _FEW) | (steps.state >= _FIRST_LISTED // _FEW))
        if listed.size:
            keys = other[listed].astype(np.int64) << 32 | steps.state[listed]
            paired[listed] = _FIRST_LISTED + self._listed.add(keys.view(np.uint64))[0]
        return paired
