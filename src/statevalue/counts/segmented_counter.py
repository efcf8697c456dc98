"""Adds steps up by transition within each segment."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Ints
from statevalue._support.key_index import KeyIndex
from statevalue.counts.counter import Counter
from statevalue.counts.order_counter import OrderCounter
from statevalue.counts.timed_counter import TimedCounter
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import Steps


class SegmentedCounter:
    """Counts each pair of a segment and a state as if it were one state."""

    def __init__(self, counter: Counter | TimedCounter | OrderCounter) -> None:
        self._pairs = KeyIndex()
        self._counter = counter

    def add(self, steps: Steps) -> None:
        self._counter.add(replace(steps, state=self._paired(steps)))

    def add_transitions(self, transitions: Transitions) -> None:
        self._counter.add_transitions(replace(transitions, state=self._paired(transitions)))

    def transitions(self) -> Transitions:
        counted = self._counter.transitions()
        segment, state = np.divmod(self._pairs.keys.view(np.int64)[counted.state], 1 << 32)
        return replace(counted, state=state.astype(np.int32), segment=segment.astype(np.int32))

    def _paired(self, steps: Steps | Transitions) -> Ints:
        assert steps.segment is not None
        return self._pairs.add((steps.segment.astype(np.int64) << 32 | steps.state).view(np.uint64))[0]
