"""Measures the time between rows, in the unit of `--per` and within `--working-hours`."""

from collections.abc import Callable

import numpy as np

from statevalue._support.arrays import Array, Floats
from statevalue.logs.schema.as_of import AsOf, local_time
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.tables.cells.times import Clock


class Stopwatch:
    def __init__(self, options: LogOptions, clock: Callable[[], Clock], as_of: AsOf | None) -> None:
        """The clock and the end of the log are known only once rows have been read."""
        self.clock = clock
        self.as_of = as_of
        self._working_clock = options.working_clock
        self._unit = TimeSpec(per=options.unit_of_time, working_clock=self._working_clock).unit

    def between(self, start: Floats, start_offset: Array | None, stop: Floats, stop_offset: Array | None) -> Floats:
        """The offsets are from UTC, in minutes."""
        if self._working_clock is None:
            return (stop - start) / self._unit
        worked_by, origin = self._working_clock.worked_by, self.clock().origin
        worked = worked_by(local_time(stop, stop_offset) + origin) - worked_by(local_time(start, start_offset) + origin)
        return np.maximum(worked, 0) / self._unit

    def until_the_end(self, start: Floats, offset: Array | None = None) -> Floats:
        """With no offsets, those of the log's last row are taken."""
        assert self.as_of is not None
        end, local_end = np.array([self.as_of.end]), np.array([self.as_of.local_end])
        if self._working_clock is None:
            return self.between(start, None, end, None)
        if offset is None:
            return self.between(start + (local_end - end), None, local_end, None)
        return self.between(start, offset, local_end, None)

    @property
    def overhang(self) -> float:
        return 0.0 if self.as_of is None else self.until_the_end(np.array([self.as_of.last])).item()

    @property
    def tick(self) -> float:
        return 0.0 if self.as_of is None or self._working_clock else self.as_of.tick / self._unit
