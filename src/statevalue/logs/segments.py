"""Reads which segment each row is in, and holds every episode to one."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints, grown
from statevalue._support.label_codes import Labels
from statevalue._support.labels import BLANK, combine
from statevalue.errors import InputError, quoted
from statevalue.logs.asking import Choice, OpenQuestions, Question
from statevalue.logs.rows import Rows
from statevalue.logs.steps import Steps

MOST_SEGMENTS = 500

Segmented = TypeVar("Segmented", Rows, Steps)

_UNSEEN = -2


class SegmentCoder:
    """A blank is a segment like any other, with the code BLANK."""

    def __init__(self, names: list[str], *, takes_first: bool) -> None:
        self.name = "|".join(names)
        self.of_episode: Ints = np.zeros(0, np.int32)
        self._takes_first = takes_first
        self._labels = Labels()
        self._open_walk = _UNSEEN

    @property
    def labels(self) -> pl.Series:
        labels = self._labels.series.rechunk()
        return labels.cast(pl.String) if labels.dtype == pl.Null else labels

    def labels_of(self, codes: Ints) -> pl.Series:
        return self.labels.gather(pl.Series(codes).replace(BLANK, None))

    def encode(self, columns: list[pl.Series], *, strip: bool) -> Ints:
        codes = self._labels.encode(combine(columns, strip=strip), strip=strip)
        if len(self._labels) > MOST_SEGMENTS:
            raise InputError(
                f"`--by` {quoted(self.name)} has over {MOST_SEGMENTS} values, and each would get a model of its own. "
                "Group them into fewer, or name another column. For a figure for each episode, use `score`."
            )
        return codes

    def by_episode(self, rows: Segmented) -> Segmented:
        """Take each episode's rows in order. Return them with its first segment."""
        assert rows.segment is not None
        self.of_episode = grown(self.of_episode, int(rows.episode.max()) + 1, _UNSEEN)
        new = np.flatnonzero(self.of_episode[rows.episode] == _UNSEEN)[::-1]  # so that the first is written last
        self.of_episode[rows.episode[new]] = rows.segment[new]
        first = self.of_episode[rows.episode]
        changes = np.flatnonzero(first != rows.segment)
        if changes.size and not self._takes_first:
            choices = [Choice("segment_from", "first", "an episode stays in the segment of its first row")]
            advice = "If what counts is where it is now, leave out `--by` and add the column with a second `--state`."
            text = f"{self._changes(first[changes[0]], rows.segment[changes[0]])} within an episode. {advice}"
            raise OpenQuestions(Question(text, choices))
        return replace(rows, segment=first)

    def check_walks(self, segment: Ints, closes: Flags) -> None:
        """The same for a log with no ids, whose rows are joined by their order."""
        before = np.append(self._open_walk, np.where(closes, _UNSEEN, segment))
        self._open_walk = int(before[-1])
        for row in np.flatnonzero((before[:-1] != _UNSEEN) & (before[:-1] != segment))[:1]:
            text = (
                f"{self._changes(before[row], segment[row])} where no flag ends a walk, and no column is the episode."
            )
            raise OpenQuestions(Question(text, [Choice("episode", "COLUMN", "this column tells the walks apart")]))

    def _changes(self, before: int, after: int) -> str:
        first, second = ("a blank" if code == BLANK else quoted(self.labels[int(code)]) for code in (before, after))
        return f"{quoted(self.name)} changes from {first} to {second}"
