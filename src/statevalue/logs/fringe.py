"""The rows of a piece of log whose meaning may depend on the pieces before and after it.

Those are each episode's first and last rows, as many of each as the history is long, and the rows of the last
period. Read again beside another piece's, they give the steps that join the two. A row that is kept only as
context for its neighbours is marked `counted`, and yields no step a second time.
"""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Ints, grown
from statevalue.logs.linker import Linker, Waiting, by_episode
from statevalue.logs.rows import Rows, RowSlots


class Fringe:
    def __init__(self, depth: int, linker: Linker) -> None:
        self._depth, self._linker = depth, linker
        self._rows_seen: Ints = np.zeros(0, np.int64)
        self._heads: list[tuple[Rows, Ints]] = []
        self._tails = RowSlots()  # row number n of episode e is in slot e·depth + n mod depth
        self._recent: Waiting[Rows] = Waiting(linker.is_recent)

    def feed(self, rows: Rows) -> list[Rows]:
        """Take note of rows, and return those that the linker can have now."""
        rows = replace(rows, counted=np.zeros(len(rows), bool)) if rows.counted is None else rows
        if not self._linker.waits_for_the_end:
            return [self._keep_ends(rows)]
        self._linker.note_latest(rows)
        return list(map(self._keep_ends, self._recent.pass_on([rows])))

    def rows(self) -> Rows:
        """Return the fringe, by episode and in order."""
        depth, seen = self._depth, self._rows_seen
        parts = list(self._heads)
        if self._linker.needs_order:
            episode = np.repeat(np.flatnonzero(seen), depth)
            number = seen[episode] - 1 - np.arange(len(episode)) % depth
            if (is_tail := number >= depth).any():
                parts.append((self._tails.get((episode * depth + number % depth)[is_tail]), number[is_tail]))
        kept, numbers = [], []
        for rows, number in parts:
            assert rows.counted is not None
            gave_step = (number >= depth - 1) & ((number < seen[rows.episode] - 1) | (not self._linker.needs_order))
            kept.append(replace(rows, counted=rows.counted | gave_step))
            numbers.append(number)
        for rows in self._recent.take_all():
            kept.append(rows)
            numbers.append(np.full(len(rows), np.iinfo(np.int64).max))
        whole = Rows.concatenate(kept)
        return whole.take(np.lexsort((np.concatenate(numbers), whole.episode)))

    def _keep_ends(self, rows: Rows) -> Rows:
        rows = rows if (order := by_episode(rows.episode)) is None else rows.take(order)
        first = np.flatnonzero(np.diff(rows.episode, prepend=-1))
        lengths, episodes, depth = np.diff(first, append=len(rows)), rows.episode[first], self._depth
        self._rows_seen = grown(self._rows_seen, int(episodes[-1]) + 1)
        number = np.arange(len(rows)) + np.repeat(self._rows_seen[episodes] - first, lengths)
        self._rows_seen[episodes] += lengths
        heads = np.flatnonzero(number < depth)
        self._heads.append((rows.take(heads), number[heads]))
        if self._linker.needs_order:
            tails = np.flatnonzero(number >= np.repeat(self._rows_seen[episodes] - depth, lengths))
            self._tails.put(rows.episode[tails] * np.int64(depth) + number[tails] % depth, rows.take(tails))
        assert rows.counted is not None
        return replace(rows, counted=rows.counted | (number < depth - 1))  # their history may begin in an earlier piece
