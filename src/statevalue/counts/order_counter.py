"""Counts paths that give one total for all their conversions, which hides how much those differ."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import ratio
from statevalue.counts.counter import Counter
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import Steps

_GUESSED_ROWS = 2  # in which orders differ by as much as their mean
_ROWS_TO_SHOW_ONE_PRICE = 2
_ROUNDING = 1e-18


class OrderCounter:
    """Takes the conversions within a row to differ as much, for their size, as the rows' means show that they do."""

    def __init__(self) -> None:
        self._steps = Counter()
        self._rows = Counter()

    def add(self, steps: Steps) -> None:
        assert steps.weight is not None
        self._steps.add(steps)
        self._rows.add(replace(steps, weight=np.minimum(steps.weight, 1)))

    def add_transitions(self, transitions: Transitions) -> None:
        """Stored counts have their whole spread already."""
        self._steps.add_transitions(transitions)
        self._rows.add_transitions(transitions)

    def transitions(self) -> Transitions:
        counted = self._steps.transitions()
        assert counted.spread is not None
        rows = self._rows.transitions().count
        squares = counted.reward**2
        shown = float(ratio(counted.spread, squares).sum())
        freedom = float(np.maximum(rows - 1, 0) @ (squares > 0))
        if freedom >= _ROWS_TO_SHOW_ONE_PRICE and shown < _ROUNDING:
            return counted
        variation = (shown + _GUESSED_ROWS) / (freedom + _GUESSED_ROWS)
        return replace(counted, spread=counted.spread + (counted.count - rows) * variation * squares)
