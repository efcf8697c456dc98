"""States for a log of bare purchases: how long ago an episode last had rows, and in how many periods it has."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Ints, first_of_runs, gathered
from statevalue.errors import InputError, plural
from statevalue.logs.periods import Calendar
from statevalue.logs.rows import Rows
from statevalue.logs.states import StateCoder

_FEWEST_PERIODS = 3
_GROWTH = 1.5  # from one band of recency to the next
_OLDEST_BAND = 0.6  # of the time for which a typical episode was watched: later silences are too little seen
_FREQUENCIES = (1, 2, 3, 5, 8, 13, 21)
_FEWEST_EPISODES = 30  # that reach a band of frequency, for it to be told from the one before
_MOST_OF_THE_TIME = (
    0.3  # a band that takes longer to reach holds only the keenest, and later ones would not be like them
)


@dataclass(frozen=True, eq=False)
class Bands:
    edges: Ints  # of recency
    _band_of_frequency: Ints
    _codes: Ints  # by frequency and recency

    @classmethod
    def of(cls, sample: Rows, calendar: Calendar, states: StateCoder) -> Self:
        """Choose bands that the log shows enough of. `sample` has a row for each episode and period with rows."""
        assert calendar.unfinished is not None
        first = np.flatnonzero(first_of_runs(sample.episode))
        watched = calendar.unfinished - calendar.periods_of(sample)[first]
        times_active = np.diff(first, append=len(sample))
        _check_shows_enough(int(watched.max()), times_active, calendar)
        typical = float(np.quantile(watched, 0.75))
        edges = [0, 1]
        while (edge := max(edges[-1] + 1, round(edges[-1] * _GROWTH))) <= _OLDEST_BAND * typical:
            edges.append(edge)
        frequencies = [1]
        for times in _FREQUENCIES[1:]:
            if np.count_nonzero(times_active > times) >= _FEWEST_EPISODES and times <= max(
                2, _MOST_OF_THE_TIME * typical
            ):
                frequencies.append(times)
        labels = [f"recency {ago}, frequency {often}" for often in _names(frequencies) for ago in _names(edges)]
        band = np.searchsorted(frequencies, np.arange(frequencies[-1] + 1), side="right") - 1
        return cls(np.array(edges), band, states.encode(pl.Series(labels)))

    def state(self, own: Ints, times_active: Ints, stretch: Ints) -> Ints:
        band = self._band_of_frequency.take(times_active, mode="clip")
        return gathered(self._codes, band * len(self.edges) + stretch)


def _check_shows_enough(periods: int, times_active: Ints, calendar: Calendar) -> None:
    if periods < _FEWEST_PERIODS:
        raise InputError(
            f"These purchases cover {plural(max(periods, 0), 'whole period')} of `--every {calendar.every}`, and it "
            f"takes {_FEWEST_PERIODS} to learn who comes back. Use a shorter period, or a longer log."
        )
    if times_active.max() == 1:
        raise InputError(
            "No episode has rows in two periods, so the log does not show who comes back. Check that `--episode` "
            "names the customer and not the order, or use a shorter `--every`."
        )


def _names(edges: list[int]) -> list[str]:
    ends = [*(edge - 1 for edge in edges[1:]), None]
    return [_name(first, last) for first, last in zip(edges, ends, strict=True)]


def _name(first: int, last: int | None) -> str:
    if last is None:
        return f"{first}+"
    if last == first:
        return str(first)
    return f"{first}-{last}"
