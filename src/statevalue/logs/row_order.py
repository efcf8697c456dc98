"""Puts a log's steps back in the order of its rows, with bounded memory."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from statevalue._support.arrays import first_of_runs
from statevalue.logs.spool import Spool
from statevalue.logs.steps import Steps

ROWS_AT_ONCE = 1 << 18


class InRowOrder:
    """Yields the steps of one range of rows after another, as often as asked."""

    def __init__(self, batches: Iterable[Steps]) -> None:
        self._pieces: Spool[Steps] = Spool()
        self._pieces_of_range: dict[int, list[int]] = defaultdict(list)
        for batch in batches:
            steps = batch.by_position()
            of_range = steps.position // ROWS_AT_ONCE
            starts = np.flatnonzero(first_of_runs(of_range)).tolist()
            for start, stop in zip(starts, [*starts[1:], len(steps)], strict=True):
                self._pieces_of_range[int(of_range[start])].append(len(self._pieces))
                self._pieces.add(steps.take(slice(start, stop)))

    def __iter__(self) -> Iterator[Steps]:
        for _, numbers in sorted(self._pieces_of_range.items()):
            yield Steps.concatenate([self._pieces[number] for number in numbers]).by_position()
