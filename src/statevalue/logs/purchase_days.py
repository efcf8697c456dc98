"""Keeps each customer's purchase days while a log is read."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints, first_of_runs, grown
from statevalue.logs.inputs import Inputs
from statevalue.logs.kinds.purchases import Purchases, by_day, check_has_history
from statevalue.logs.parser import Parser
from statevalue.logs.rows import Rows, in_whole_episodes
from statevalue.logs.schema.as_of import local_time
from statevalue.logs.schema.spans import DAY, Span


class PurchaseDays:
    """Its rows must come from the sort, which yields none until the parser has seen them all."""

    def __init__(self, every: Span, inputs: Inputs, parser: Parser) -> None:
        self._every = every
        self._inputs = inputs
        self._parser = parser
        self._days: list[Array] = [np.zeros(0, np.int32), np.zeros(0), np.zeros(0)]  # as from `by_day`
        self._days_kept = 0
        self._left: list[Ints] = [np.zeros(0, np.int32)]
        self._covariates: list[Floats] = []

    def noting(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Pass the rows on, and keep them for `purchases`."""
        for rows in in_whole_episodes(batches):
            assert rows.time is not None
            clock = self._parser.clock
            day = rows.time
            if clock.has_dates:
                day = (local_time(day, rows.utc_offset) + clock.origin) // DAY * DAY
            start = self._days_kept
            for place, column in enumerate(by_day(rows, day, counts_orders="reward" not in self._inputs.roles)):
                self._days_kept = start + len(column)
                self._days[place] = grown(self._days[place], self._days_kept)
                self._days[place][start : self._days_kept] = column
            self._left.append(rows.episode[rows.is_terminated() & np.roll(first_of_runs(rows.episode), -1)])
            if rows.covariates is not None:
                self._covariates.append(rows.covariates[first_of_runs(rows.episode)])
            yield rows

    def purchases(self) -> tuple[Purchases, Ints]:
        """Also return each customer's number among the log's episodes."""
        parser, as_of = self._parser, self._parser.as_of
        assert as_of is not None
        episode, time, amount = (column[: self._days_kept] for column in self._days)
        is_first = first_of_runs(episode)
        codes = episode[is_first]
        _, ids = parser.episodes.identify(codes)
        assert ids is not None
        end, tick = as_of.end, as_of.tick
        if parser.clock.has_dates:
            end, tick = max(math.ceil((as_of.local_end + parser.clock.origin) / DAY) * DAY, time.max() + DAY), DAY
        is_first[0] = False
        found = Purchases(
            np.cumsum(is_first, out=episode),
            time,
            amount,
            float(end),
            tick,
            parser.clock.has_dates,
            ids,
            np.isin(codes, np.concatenate(self._left)),
            parser.amounts.of(codes) if "amount" in self._inputs.roles else None,
            covariates=np.concatenate(self._covariates) if self._covariates else None,
        )
        check_has_history(found.span, self._every)
        return found, codes
