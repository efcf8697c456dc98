"""Makes the rows that `--every` asks for, of a whole log and of its sample alike."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from statevalue._support.arrays import sum_by
from statevalue.errors import InputError
from statevalue.logs.episodes.walks import in_order
from statevalue.logs.inputs import Inputs
from statevalue.logs.kinds.periods import Ageing, Calendar, Filling, Staying, by_period, without_late_returns
from statevalue.logs.kinds.purchases import Recency, RecencyStates
from statevalue.logs.parser import Parser
from statevalue.logs.rows import Rows
from statevalue.logs.schema.spans import PeriodClock, Span
from statevalue.logs.steps import Steps

MOST_SAMPLED_PERIODS = 1 << 19


class Stepping:
    """Its rows must come from the sort, which yields none until the parser has seen them all."""

    def __init__(self, every: Span, inputs: Inputs, parser: Parser) -> None:
        self._every = every
        self._inputs = inputs
        self._parser = parser

    @property
    def clock(self) -> PeriodClock:
        return PeriodClock(self._parser.clock.kind, every=self._every)

    @property
    def notes(self) -> list[str]:
        calendar = self._calendar
        if calendar.unfinished is None or not calendar.stops_within_a_period or self._inputs.is_of_purchases:
            return []
        start = self.clock.spelled(calendar.unfinished)
        return [f"The {self._every.name} from {start} is unfinished, so nothing was learnt from it."]

    def summed(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Yield a row for each episode and period that has any."""
        rest = iter(batches)
        for first in rest:
            yield from by_period(chain([first], rest), self._calendar, self._parser.states)

    def filled(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        summed = self.summed(batches)
        for first in summed:
            rows: Iterator[Rows] = chain([first], summed)
            if self._inputs.is_of_purchases:
                rows = without_late_returns(rows, self._calendar)
            yield from Filling(self._calendar, self._parser.states, self._ageing).filled(rows)

    def written_out(self, sampled: Steps) -> Steps:
        """Return the sample with a step for each period. If those are too many, it keeps fewer episodes."""
        assert self._parser.sampler is not None
        assert sampled.weight is not None
        steps = in_order(sampled)
        periods = sum_by(steps.episode, steps.weight, 0)
        if periods.sum() > MOST_SAMPLED_PERIODS:
            order = np.argsort(self._parser.sampler.draws()[: len(periods)], kind="stable")
            is_kept = np.zeros(len(periods), bool)
            is_kept[order] = np.cumsum(periods[order]) <= MOST_SAMPLED_PERIODS
            steps = steps.take(is_kept[steps.episode])
        return steps.one_by_one()

    @cached_property
    def _calendar(self) -> Calendar:
        as_of = self._parser.as_of
        if as_of is not None and self._every.size < as_of.tick:
            unit = "day" if self._every.unit else "1"
            raise InputError(
                f"`--every {self._every}` is shorter than the log's times can tell. Use at least `--every {unit}`. A "
                "month is 'month' or 1mo."
            )
        return Calendar(self._every, self._parser.clock, as_of)

    @cached_property
    def _ageing(self) -> Ageing:
        if not self._inputs.is_of_purchases:
            return Staying(self._inputs.options.history)
        assert self._calendar.as_of is not None
        # The last band starts early enough for the log to show what follows it.
        recency = Recency.up_to(self._calendar.as_of.span / self._every.size / 2, self._every)
        return RecencyStates(recency.edges, self._parser.states.encode(recency.labels))
