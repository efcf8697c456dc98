"""What a log's rewards and steps stand for. It is all that later stages know of the options about time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.errors import InputError
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.working_hours import WorkingHours

CONVERSION = "(conversion)"  # the state that a path with `--conversions` leads to
ORDERS = "(orders)"  # the reward of purchases that have no amounts

_CHAIN_OR_PERIODS = "Use `--method ml` in estimate, or make steps of equal length with `--every`."
_CHAIN_OR_STEPS = "Use `--method ml` in estimate, or count steps with `--measure steps`."


@dataclass(frozen=True)
class TimeSpec:
    reward: str = "reward"  # the name of its column
    measure: str | None = None  # "steps" or "time", in place of that
    per: Span | None = None  # what the discount applies to, if not to a step
    every: Span | None = None  # how long a step is
    as_of: str | None = None
    overhang: float = 0.0  # by how much open sojourns count as watched past that, as whole times last until the next
    tick: float = 0.0  # the least step between times, if they are whole
    end: float | None = None  # that time, as the steps have it
    local_origin: float = 0.0  # what makes the steps' times local ones
    ends_after: float = 0.0  # the silence that ends an episode, in the steps' times
    has_elapsed: bool = False  # steps say how long they took, in units of `per` if there is one
    is_of_changes: bool = False  # a state lasts until the next row, and an open sojourn says how long it has so far
    names_changes: bool = False  # the user said so, and did not only imply it
    has_marks: bool = False  # truncated rows say until when their episodes were watched
    horizon_is_time: bool = False  # even a bare number
    forecast_step: Span | None = None  # what `--every` means for changes and payments
    reward_per: Span | None = None  # the reward is a rate
    working_clock: WorkingHours | None = None
    times_are_numbers: bool = True
    pays_on_arrival: bool = False  # a reward is for the state that a step leads to
    lacks_rewards: bool = False  # the job needed none, and they are all 0
    is_of_purchases: bool = False  # states say how long ago an episode last had rows
    is_of_payments: bool = False  # a horizon may be in time, by each plan's billing interval
    is_of_checkups: bool = False  # states are seen only at visits, and change in between
    moves: tuple[tuple[str, str], ...] = ()  # that are possible between those, if the user said
    exact: tuple[str, ...] | None = None  # the states whose times of entry are exact, if the user said
    infers_endings: bool = False  # from silence, by each state's own gaps
    billing_unit: float = 0.0  # the time in which those intervals are counted

    @property
    def calendar_step(self) -> Span:
        """The period in which payments and purchases are followed."""
        return self.every or self.forecast_step or Span(1.0, None if self.times_are_numbers else "month")

    @property
    def discounts_elapsed(self) -> bool:
        return self.has_elapsed and self.per is not None

    @property
    def terminals_pay_nothing(self) -> bool:
        return self.pays_on_arrival or self.measure is not None or self.pays_by_time

    @property
    def pays_by_time(self) -> bool:
        return self.measure == "time" or self.reward_per is not None

    @property
    def rate_scale(self) -> float:
        """What a reward of 1 comes to in a unit of elapsed time, if rewards are rates."""
        return 1.0 if self.reward_per is None else 1 / self.length_of(self.reward_per)

    def between(self, start: Floats, stop: Floats | float) -> Floats:
        """The time that elapses between some of the steps' times. It is negative if they come in the other order."""
        if self.working_clock is None:
            return (stop - start) / self.unit
        worked = (self.working_clock.worked_by(np.atleast_1d(each) + self.local_origin) for each in (stop, start))
        return np.asarray((next(worked) - next(worked)) / self.unit)

    @property
    def shown_unit(self) -> Span:
        """What times are shown in."""
        return self.per or (Span(1.0, None) if self.times_are_numbers else Span(1.0, "day"))

    def horizon_of(self, span: Span, *, is_of_time: bool | None = None) -> float:
        """On whole dates a month's wait has to fall within a month's horizon, unless time itself is added up."""
        is_exact = not self.tick or (self.pays_by_time if is_of_time is None else is_of_time)
        return self.length_of(span) * (1.0 if is_exact else span.longest_size / span.size)

    def length_of(self, span: Span) -> float:
        """In the unit of the steps' elapsed times."""
        return self._size_of(span) / self.unit

    @property
    def unit(self) -> float:
        """That unit, in microseconds or in the log's own numbers."""
        return 1.0 if self.per is None else self._size_of(self.per)

    def _size_of(self, span: Span) -> float:
        return span.size if self.working_clock is None else self.working_clock.size_of(span)

    @property
    def time_of_a_step(self) -> float:
        """In units of `per`, where steps do not say."""
        if self.per is None or self.every is None:
            return 1.0
        return self.every.size / self.per.size

    def in_steps(self) -> Self:
        """For a question that has no discount, and whose horizon counts steps."""
        return replace(self, per=self.per if self.pays_by_time else None, horizon_is_time=False)

    def check_steps_are_alike(
        self, job: str, remedy: str = _CHAIN_OR_PERIODS, remedy_for_time: str = _CHAIN_OR_STEPS
    ) -> None:
        """Refuse what only a fitted chain can allow for."""
        if self.is_of_checkups:
            raise InputError(f"{job} counts time in steps, so it takes no `--rows checkups`. Use `estimate`.")
        if self.measure == "time":
            raise InputError(f"{job} counts time in steps, so it takes no `--measure time`. {remedy_for_time}")
        if self.per is not None and not self.names_changes:
            raise InputError(f"{job} counts time in steps, so it takes no `--per`. {remedy}")
        if self.names_changes:
            raise InputError(f"{job} counts time in steps, so it takes no rows that are changes of status. {remedy}")
        if self.is_of_changes:
            raise InputError(f"{job} cannot allow for the slow steps that are still waiting at `--as-of`. {remedy}")

    def check_shows_time_left(self, job: str) -> None:
        """A new episode gains in its first period what it loses in its last. An open one only loses."""
        if self.measure == "time" and self.every is not None:
            raise InputError(
                f"Periods do not show when in its last one an episode ends, so {job} cannot give the time that is "
                "left. Leave out `--every` and give the unit with `--per`, or count whole periods with "
                "`--measure steps`."
            )
