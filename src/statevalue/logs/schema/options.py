"""The options that say how to read a log."""

import codecs
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cached_property
from typing import Self

import numpy as np

from statevalue._support.keywords import given, one_or_many
from statevalue._support.labels import name_of
from statevalue.errors import InputError, check_whole, option_of, quoted
from statevalue.logs.schema.as_of import LATEST, AsOf, names_a_date, spelled_as_of
from statevalue.logs.schema.gap import Gap
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.time_spec import CONVERSION
from statevalue.logs.schema.working_hours import WorkingHours
from statevalue.options.option import options_of
from statevalue.options.reading import SegmentedLogKeywords, TableKeywords
from statevalue.options.settings import Settings

LONGEST_HISTORY = 32


def check_history(history: object) -> int:
    length = check_whole("history", history)
    if length > LONGEST_HISTORY:
        raise InputError(f"`--history` can be at most {LONGEST_HISTORY}.")
    return length


class TableOptions(Settings, keywords=TableKeywords):
    """Options shared by logs and known models. For a column, None means its usual name and "" means none."""

    def __post_init__(self) -> None:
        for name in ("goal", "terminal"):  # the caller's own collection could change, or fail to pickle
            object.__setattr__(self, name, self._labels(getattr(self, name)) or None)
        super().__post_init__()
        if self.blank_reward is not None and not np.isfinite(self.blank_reward):
            raise InputError("`--blank-reward` must be a finite number, such as 0.")
        if self.goals and self.reward:
            raise InputError("`--goal` pays 1 at the goal and 0 elsewhere, so it cannot be used with `--reward`.")
        if self.measure and self.goals:
            raise InputError(
                "`--goal` asks for a chance and `--measure` for a length. For how long it takes until a state, name "
                "that with `--terminal`, along with any other that ends the process."
            )
        if self.measure and self.reward:
            raise InputError("`--measure` takes the place of `--reward`. Keep one.")
        try:
            codecs.encode("", self.encoding or "utf-8")
        except (LookupError, TypeError):
            raise InputError(f"`--encoding` {quoted(self.encoding)} is not known. Try utf-8 or cp1252.") from None

    @cached_property
    def goals(self) -> list[str]:
        return self._labels(self.goal)

    @cached_property
    def terminals(self) -> list[str]:
        return [label for label in self._labels(self.terminal) if label]

    @property
    def has_no_other_terminals(self) -> bool:
        """The user has said so, with an empty label."""
        return "" in self._labels(self.terminal)

    @property
    def reward_roles(self) -> list[str]:
        """The roles that rewards are read from: none, if goals or a measure set them."""
        if self.goals or self.measure:
            return []
        return ["reward"]

    def _labels(self, named: object) -> list[str]:
        """Read an option that may repeat. Where the state has several columns, a tuple is one label."""
        if named is None:
            return []
        is_one_label = isinstance(named, str) or (isinstance(named, tuple) and np.size(self.state or "") > 1)
        if isinstance(named, Iterable) and not is_one_label:
            return list(map(name_of, named))
        return [name_of(named)]

    def column_names(self, role: str) -> list[str] | None:
        """Return the columns that the user named for a role, or None if the user did not say."""
        if role == "reward" and not self.reward_roles:
            return []
        named = getattr(self, role)
        if named is None:
            return None
        if not isinstance(named, list | tuple):
            named = [named]
        if len(named) > 1 and not options_of(self._keywords)[role].repeats:
            raise InputError(f"`{option_of(role)}` takes one column, not {len(named)}.")
        return [str(name) for name in named if name != ""]


class LogOptions(TableOptions, keywords=SegmentedLogKeywords):
    """Every keyword that says how to read a log. docs/logs.md explains each."""

    def __post_init__(self) -> None:
        if self.conversions or self.failures:
            self._take_conversions_as_the_end()
        super().__post_init__()
        check_history(self.history)
        if self.path_separator == "":
            raise InputError("`--path-separator` cannot be empty.")
        check_whole("batch-size", self.batch_size)
        if self.gap and self.last_row:
            raise InputError("`--ends-after` and `--last-row` both decide how episodes end. Keep one.")
        if not self.reward_roles and self.reward_on == "arrive":
            raise InputError("`--goal` and `--measure` set the rewards themselves, so leave out `--reward-on arrive`.")
        self._check_kind()
        self._check_checkups()
        self._check_changes()
        self._check_time_options()

    def _take_conversions_as_the_end(self) -> None:
        if not self.path or not self.conversions:
            raise InputError(
                "`--conversions` and `--failures` count whole paths, so they need `--path COLUMN`, and the second "
                "needs the first. In a log of events, name the state that converts with `--goal`."
            )
        if self.conversions == self.failures:
            raise InputError("`--conversions` and `--failures` name the same column.")
        named = {*self._labels(self.goal), *self._labels(self.terminal)} - {CONVERSION}
        if named or self.last_row == "cut" or self.terminated or self.truncated or self.reward_on == "arrive":
            raise InputError(
                "`--conversions` says how each path ends, so it takes no `--goal`, `--terminal`, flags, "
                "`--last-row cut` or `--reward-on arrive`."
            )
        object.__setattr__(self, "terminal" if self.reward or self.measure else "goal", CONVERSION)

    def _check_kind(self) -> None:
        if self.rows not in ("events", "payments", "purchases"):
            return
        if self.last_row:
            raise InputError(f"With `--rows {self.rows}` silence says what a last row means. Leave out `--last-row`.")
        if self.rows != "events" and self.reward_on == "arrive":
            raise InputError(f"With `--rows {self.rows}` each row is paid at its own time. Leave out `--reward-on`.")
        if self.rows == "purchases" and self.gap:
            raise InputError("Each customer's own pace says what their silence means. Leave out `--ends-after`.")
        if self.rows == "purchases" and self.column_names("state"):
            raise InputError("Purchases need no `--state`. Leave it out, or give that column to `--by`.")
        if self.rows == "events" and self.every is not None:
            raise InputError("With `--rows events` each row is a step. Leave out `--every`, or `--rows`.")
        if self.rows == "purchases" and self.every is None:
            object.__setattr__(self, "every", "month")

    def _check_checkups(self) -> None:
        if self.rows != "checkups":
            return
        for name in ("ends_after", "path", "working_hours", "duration", "reward_on", "history"):
            if getattr(self, name) not in (None, getattr(LogOptions, name)):
                raise InputError(f"Between check-ups changes happen unseen, so leave out `{option_of(name)}`.")
        if self.last_row == "ends":
            raise InputError("What follows a last check-up is unknown. Give each ending a row, and use `--terminal`.")
        if any(isinstance(pair, str) or len(one_or_many(pair)) != 2 for pair in one_or_many(self.move)):
            raise InputError("`--move` takes pairs of states, such as [('mild', 'severe')].")

    def _check_changes(self) -> None:
        if self.duration and (self.column_names("time") or self.as_of not in (None, LATEST)):
            raise InputError("With `--duration` each episode starts at 0, so leave out `--time` and `--as-of`.")
        if self.holidays is not None and self.working_hours is None:
            raise InputError("`--holidays` needs `--working-hours`. For whole days, pass 'Mon-Fri 00:00-24:00'.")
        if not self.names_changes:
            return
        option = self.option_for_changes
        if self.rows not in (None, "changes"):
            raise InputError(f"{option} is for rows that are changes of status, so leave out `--rows {self.rows}`.")
        if self.ends_after is not None or self.path:
            other = "path" if self.path else "ends-after"
            raise InputError(f"With {option} a state lasts until the next row's time, so leave out `--{other}`.")
        if self.rate_span and (not self.reward_roles or self.reward_on == "arrive"):
            raise InputError(
                "`--reward-per` makes the column of rewards a rate, so it takes no `--goal`, `--measure` or "
                "`--reward-on arrive`."
            )
        if len({span.unit is None for span in self.spans.values()}) > 1:
            raise InputError("Some lengths of time have a unit and others have none. Write them all one way.")
        if self.working_clock and any(span.unit is None for span in self.spans.values()):
            raise InputError("With `--working-hours`, a length of time needs a unit, as in 8h.")

    def _check_time_options(self) -> None:
        if self.as_of is not None:
            object.__setattr__(self, "as_of", spelled_as_of(self.as_of))
            AsOf(str(self.as_of), self.date_order)
            if self.last_row:
                raise InputError("`--as-of` and `--last-row` both say what a last row means. Keep one.")
        if self.discount_span and self.period and (self.period.unit is None) != (self.discount_span.unit is None):
            raise InputError("Of `--every` and `--per`, one has a unit and the other has none. Write both one way.")
        if self.period is None:
            return
        if self.period.months % 1:
            raise InputError(f"`--every {self.period}` is no whole number of months. Give it in days.")
        if self.gap:
            raise InputError(
                "With `--every` a silent period is a step like any other, so `--ends-after` has no meaning. Use "
                "`--as-of latest`, or `--last-row ends` if episodes end at their last row."
            )
        if self.reward_on == "arrive":
            raise InputError("With `--every` a reward belongs to its period, so leave out `--reward-on arrive`.")

    @classmethod
    def of(cls, keywords: Mapping[str, object]) -> Self:
        """Take the reading keywords from among a call's."""
        return cls(**given(keywords, SegmentedLogKeywords))

    @property
    def segment_columns(self) -> list[str]:
        return list(dict.fromkeys(self.column_names("by") or []))

    @property
    def covariate_columns(self) -> list[str]:
        return list(dict.fromkeys(self.column_names("covariate") or []))

    @property
    def moves(self) -> tuple[tuple[str, str], ...]:
        return tuple(dict.fromkeys((name_of(state), name_of(following)) for state, following in self.move or ()))

    @property
    def exact_states(self) -> tuple[str, ...] | None:
        """None if the user did not say."""
        return None if self.exact is None else tuple(filter(None, self._labels(self.exact)))

    def as_keywords(self) -> dict[str, object]:
        """Return those that differ from their default."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: setting for name, setting in settings.items() if setting != getattr(LogOptions, name)}

    @property
    def names_changes(self) -> bool:
        """Whether some option is only for rows that are changes of status."""
        if self.rows == "checkups":
            return False
        is_timed = self.reward_per is not None or self.working_hours is not None
        return self.rows == "changes" or bool(self.duration) or is_timed

    @property
    def has_continuous_time(self) -> bool:
        """Whether horizons and periods are lengths of time, and not numbers of steps."""
        return self.names_changes or self.rows == "checkups"

    @property
    def option_for_changes(self) -> str:
        if self.rows == "changes":
            return "`--rows changes`"
        if self.duration:
            return "`--duration`"
        return "`--working-hours`" if self.reward_per is None else "`--reward-per`"

    @cached_property
    def every_span(self) -> Span | None:
        if self.every is None:
            return None
        return Span.parse("every", self.every)

    @property
    def period(self) -> Span | None:
        """Rows are made into a step for each of these. Changes and payments keep their own times."""
        return None if self.has_continuous_time or self.rows == "payments" else self.every_span

    @property
    def infers_endings(self) -> bool:
        """Whether each state's own gaps say which silent episodes have ended."""
        return self.rows in ("events", "payments") and self.gap is None

    @cached_property
    def rate_span(self) -> Span | None:
        if self.reward_per is None:
            return None
        return Span.parse("reward-per", self.reward_per)

    @cached_property
    def working_clock(self) -> WorkingHours | None:
        if self.working_hours is None:
            return None
        return WorkingHours.parse(self.working_hours, self.holidays, self.date_order)

    @property
    def unit_of_time(self) -> Span | None:
        """What elapsed times are counted in, and what the discount is for."""
        return self.discount_span or (self.every_span if self.has_continuous_time else None)

    @cached_property
    def discount_span(self) -> Span | None:
        if self.per is None:
            return None
        return Span.parse("per", self.per)

    @property
    def spans(self) -> dict[str, Span | Gap]:
        """The lengths of time that were given, by option."""
        spans: dict[str, Span | Gap | None] = {"ends-after": self.gap, "every": self.every_span}
        spans |= {"per": self.discount_span, "reward-per": self.rate_span}
        return {option: span for option, span in spans.items() if span is not None}

    @property
    def needs_dates(self) -> bool:
        """Whether a time such as 19970101 is a date."""
        has_units = any(span.unit is not None for span in self.spans.values()) or bool(self.working_clock)
        return has_units or (self.as_of is not None and names_a_date(str(self.as_of)))

    @property
    def follows_calendar(self) -> bool:
        return bool(self.period or self.as_of is not None or self.working_clock or (self.gap and self.gap.is_in_days))

    @cached_property
    def gap(self) -> Gap | None:
        if self.ends_after is None:
            return None
        return Gap.parse(self.ends_after)
