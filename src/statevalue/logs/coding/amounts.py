"""Each episode's latest value in the column of `--amount`."""

import numpy as np

from statevalue._support.arrays import Floats, Ints, grown
from statevalue.logs.rows import Rows


class LatestAmounts:
    def __init__(self) -> None:
        self._amount: Floats = np.zeros(0)
        self._time: Floats = np.zeros(0)

    def add(self, rows: Rows, amounts: Floats) -> None:
        """A blank is NaN. Among rows of one time, or with no times, the last one counts."""
        self._amount = grown(self._amount, int(rows.episode.max()) + 1, np.nan)
        self._time = grown(self._time, len(self._amount), -np.inf)
        given = np.flatnonzero(~np.isnan(amounts))
        episode = rows.episode[given]
        time = np.zeros(len(given)) if rows.time is None else rows.time[given]
        np.maximum.at(self._time, episode, time)
        is_latest = time == self._time[episode]
        self._amount[episode[is_latest]] = amounts[given[is_latest]]

    def of(self, episode: Ints) -> Floats:
        return self._amount[episode]
