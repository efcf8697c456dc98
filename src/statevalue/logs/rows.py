"""Rows of a log, checked and coded but not yet linked into steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from statevalue._support.arrays import (
    Array,
    Columns,
    Flags,
    Floats,
    Ints,
    first_of_runs,
    gathered,
    grown,
    packed,
    unpacked,
)
from statevalue.tables.cells.numbers import FALSE, TRUE


class OutOfOrder(Exception):
    """The rows of some episode are not in order of time, so they have to be sorted first."""


@dataclass
class Rows(Columns):
    """Each field but `position` and `utc_offset` is a role. It is None if the log has no such column."""

    state: Ints
    reward: Floats
    episode: Ints
    position: Ints  # the row's number in the whole log, from 0
    time: Floats | None = None
    next_state: Ints | None = None
    terminated: Array | None = None  # TRUE, FALSE or UNKNOWN
    truncated: Array | None = None
    count: Floats | None = None
    action: Ints | None = None
    ratio: Floats | None = None
    propensity: Floats | None = None
    segment: Ints | None = None
    covariates: Floats | None = None  # a column for each
    utc_offset: Array | None = None  # in minutes, where days have to be counted by the calendar

    def is_terminated(self) -> Flags:
        return self._equals(self.terminated, TRUE)

    def is_truncated(self) -> Flags:
        return self._equals(self.truncated, TRUE)

    def says_it_survived(self) -> Flags:
        """A flag that is blank or absent says nothing."""
        return self._equals(self.terminated, FALSE)

    def _equals(self, flag: Array | None, value: int) -> Flags:
        if flag is None:
            return np.zeros(len(self), bool)
        return np.equal(flag, value)


class ChosenRows:
    """Some rows of a batch. A column is copied only if it is used."""

    def __init__(self, rows: Rows, places: Ints) -> None:
        self._rows = rows
        self._places = places

    def take(self, which: Flags) -> "ChosenRows":
        return ChosenRows(self._rows, self._places[which])

    @property
    def state(self) -> Ints:
        return gathered(self._rows.state, self._places)

    @property
    def reward(self) -> Floats:
        return gathered(self._rows.reward, self._places)

    @property
    def position(self) -> Ints:
        return gathered(self._rows.position, self._places)

    def is_truncated(self) -> Flags:
        return gathered(self._rows.is_truncated(), self._places)

    @cached_property
    def time(self) -> Floats | None:
        if self._rows.time is None:
            return None
        return gathered(self._rows.time, self._places)

    @cached_property
    def utc_offset(self) -> Array | None:
        if self._rows.utc_offset is None:
            return None
        return gathered(self._rows.utc_offset, self._places)


class Previous:
    """Finds what the row before had, within each episode and from one batch to the next."""

    def __init__(self, before_the_first: float) -> None:
        self.last: Floats = np.zeros(0)  # by episode
        self._before_the_first = before_the_first

    def of(self, episode: Ints, numbers: Floats) -> Floats:
        """Take rows that are grouped by episode."""
        first = np.flatnonzero(first_of_runs(episode))
        episodes = episode[first]
        self.last = grown(self.last, int(episodes[-1]) + 1, self._before_the_first)
        previous = np.roll(numbers, 1)
        previous[first] = self.last[episodes]
        self.last[episodes] = numbers[np.append(first[1:], len(numbers)) - 1]
        return previous


class RowSlots:
    """Rows kept by number, such as the last one of each episode."""

    def __init__(self) -> None:
        self._columns: dict[str, Array] = {}

    def put(self, slots: Ints, rows: Rows) -> None:
        for name, array in rows.arrays().items():
            self._columns[name] = grown(self._columns.get(name, array[:0]), int(slots.max()) + 1)
            self._columns[name][slots] = array

    def get(self, slots: Ints) -> Rows:
        return Rows(**{name: array[slots] for name, array in self._columns.items()})


def by_episode(episode: Ints) -> Ints | None:
    """Return the stable order that groups rows by episode, or None if they are grouped already."""
    if (episode[1:] >= episode[:-1]).all():
        return None
    keys = packed(episode, np.arange(len(episode)))  # sorts ten times as fast as argsort
    keys.sort()
    return unpacked(keys)[1]


def in_whole_episodes(batches: Iterable[Rows]) -> Iterator[Rows]:
    """Take rows that are grouped by episode, and cut them again so that no episode spans two batches."""
    held: list[Rows] = []
    for rows in batches:
        last = int(np.flatnonzero(first_of_runs(rows.episode))[-1])
        if last or (held and held[-1].episode[-1] != rows.episode[0]):
            yield Rows.concatenate([*held, rows.take(slice(last))])
            held = []
        held.append(rows.take(slice(last, None)))
    if held:
        yield Rows.concatenate(held)


def grouped_by_episode(rows: Rows) -> Rows:
    order = by_episode(rows.episode)
    if order is None:
        return rows
    return rows.take(order)
