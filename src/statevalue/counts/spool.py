"""Keeps what the per-episode error bars need of each step, on disk once it is large."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np

from statevalue._support.arrays import Floats, Ints, grown
from statevalue.errors import InputError
from statevalue.logs.steps import Steps

_IN_MEMORY = 1 << 25  # bytes


class FirstStates:
    """Finds the state that each episode started in. With no episode column, each walk is an episode."""

    def __init__(self, *, has_ids: bool) -> None:
        self._has_ids = has_ids
        self._state: Ints = np.zeros(0, np.int32)
        self._earliest: Floats = np.zeros(0)
        self._walks_closed = self.episodes = 0

    @property
    def states(self) -> Ints:
        return self._state[: self.episodes]

    def add(self, steps: Steps) -> Ints:
        """Return each step's episode."""
        episode = steps.episode
        if not self._has_ids:
            episode = (self._walks_closed + np.cumsum(steps.closes) - steps.closes).astype(np.int32) + steps.episode
            self._walks_closed += int(np.count_nonzero(steps.closes))
        self.episodes = max(self.episodes, int(episode.max()) + 1)
        self._state = grown(self._state, self.episodes, -1)
        time = steps.time if self._has_ids else None
        may_be_first = np.append(True, episode[1:] != episode[:-1])
        if time is not None:
            may_be_first[1:] |= time[1:] < time[:-1]
        rows = np.flatnonzero(may_be_first)[::-1]  # backward, so that of ties the first is written last
        if time is None:
            rows = rows[self._state[episode[rows]] < 0]
        else:
            self._earliest = grown(self._earliest, self.episodes, np.inf)
            rows = rows[time[rows] < self._earliest[episode[rows]]]
            np.minimum.at(self._earliest, episode[rows], time[rows])
            rows = rows[time[rows] == self._earliest[episode[rows]]]
        self._state[episode[rows]] = steps.state[rows]
        return episode


class Spool:
    """Each step's transition, episode and reward. A step's surprise is known only once the model is solved."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115 (closed by `close`)
        self._sizes: list[int] = []

    def write(self, entry: Ints, episode: Ints, reward: Floats) -> None:
        try:
            for array, dtype in ((entry, np.int32), (episode, np.int32), (reward, np.float64)):
                self._file.write(np.ascontiguousarray(array, dtype).data)
        except OSError as error:
            raise InputError(
                f"Error bars need a temporary file of 16 bytes a row, which cannot be written: {error.strerror}. "
                "Point TMPDIR at a larger disk, or pass `--no-stderr`."
            ) from None
        self._sizes.append(len(entry))

    def __iter__(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        self._file.seek(0)
        for size in self._sizes:
            block = self._file.read(16 * size)
            entry, episode = np.frombuffer(block, np.int32, 2 * size).reshape(2, size)
            yield entry, episode, np.frombuffer(block, np.float64, size, 8 * size)

    def clear(self) -> None:
        self._file.seek(0)
        self._sizes = []

    def close(self) -> None:
        self._file.close()
