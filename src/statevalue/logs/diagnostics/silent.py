"""Diagnostics of long silences, which may be endings or censoring."""

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.errors import InputError, plural
from statevalue.logs.diagnostics.diagnostic import Diagnostic, LogFacts
from statevalue.logs.inputs import Inputs
from statevalue.logs.rows import ChosenRows, Rows
from statevalue.logs.schema.as_of import LATEST
from statevalue.logs.schema.asking import Choice, Question
from statevalue.logs.schema.gap import spelled_gap
from statevalue.logs.schema.spans import DAY
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import CENSORED, Steps

# A judgement. A silence is long if it exceeds this quantile of the gaps between an episode's rows.
_LONG_GAP = 0.99
# A judgement. Twice the share of gaps that are long. Up to this share of active episodes may be silent by chance.
_BY_CHANCE = 2 * (1 - _LONG_GAP)
# A judgement. Fewer episodes than this may all be silent at once by chance.
_TOO_MANY_TO_ALL_PAUSE = 20
# A judgement. A silence before `--as-of` that is under these shares of the gap or the period ends few episodes.
_HARMLESS_SHARE_OF_A_GAP = 0.1
_HARMLESS_SHARE_OF_A_PERIOD = 0.5
_HARMLESS_DAYS = 3
# A judgement. The last days have too few rows if they have under this share of the usual, by so many standard errors.
_OF_ANY_ROWS, _OF_STEADY_PAYMENTS, _CLEARLY = 0.1, 0.75, 2.0
_FEWEST_DAYS, _HALF_A_YEAR, _DAYS_IN_A_MONTH = 4, 180, 365.25 / 12
_EXPONENTS = 2048  # of a float
_BINS_TO_A_DOUBLING = 16


class _Gaps:
    """Counts gaps in narrow bins, so that memory does not grow with the log."""

    def __init__(self) -> None:
        self._count = np.zeros(_EXPONENTS * _BINS_TO_A_DOUBLING, np.int64)
        self._longest = np.zeros(len(self._count))

    def add(self, gaps: Floats) -> None:
        gaps = gaps[gaps > 0]
        place = gaps.view(np.int64) // (2**52 // _BINS_TO_A_DOUBLING)  # a float's leading bits sort as it does
        np.add.at(self._count, place, 1)
        np.maximum.at(self._longest, place, gaps)

    def long_one(self) -> float:
        """Return the `_LONG_GAP` quantile of the gaps, or 0 if there are none."""
        return float(self._longest[np.searchsorted(self._count.cumsum(), _LONG_GAP * self._count.sum())])


class ExportStopsEarly(Diagnostic):
    """Asks about an `--as-of` long after the last row, since that silence would be read as customers leaving."""

    def applies(self) -> bool:
        return self.options.as_of is not None and bool(
            self.options.gap or self.options.infers_endings or self.inputs.is_of_purchases
        )

    def question(self, log_facts: LogFacts) -> Question | None:
        as_of = log_facts.as_of
        assert as_of is not None
        if (
            not log_facts.is_whole
            or log_facts.episodes < _TOO_MANY_TO_ALL_PAUSE
            or as_of.silence <= self._harmless(log_facts.has_dates)
        ):
            return None
        text = (
            f"The log's last row is at {as_of.spelled_latest}, and `--as-of` is {as_of.spelled}. More rows were due by "
            "then, so the export seems to stop there. Its silence would be taken as a sign that customers had left."
        )
        if self.inputs.resumes:  # stored counts may keep their own date
            raise InputError(f"{text} Use `--as-of latest`, and count the log again if it was counted with that date.")
        return Question(text, [Choice("as_of", LATEST, "episodes were watched until the last row")])

    def _harmless(self, has_dates: bool) -> float:
        """A shop may well close for a week, which does little to a month's purchases."""
        if self.options.gap is not None:
            return _HARMLESS_SHARE_OF_A_GAP * self.options.gap.size
        if self.options.period is None:
            return _HARMLESS_DAYS * DAY * has_dates
        return _HARMLESS_SHARE_OF_A_PERIOD * self.options.period.size


class StrayLateRows(Diagnostic):
    """Asks where the log ends if its last rows are far too few, as scheduled invoices or mistyped dates would be."""

    def applies(self) -> bool:
        return self.options.as_of == LATEST and (self.options.infers_endings or self.inputs.is_of_purchases)

    def question(self, log_facts: LogFacts) -> Question | None:
        assert log_facts.as_of is not None
        if not log_facts.is_whole or len(log_facts.as_of.rows_by_day) < _FEWEST_DAYS:
            return None
        day, rows = np.array(sorted(log_facts.as_of.rows_by_day.items())).T
        through = np.append(0, np.cumsum(rows))
        length, after = day[-1] - day, through[-1] - through[1:]
        # The days after each one are set beside the same days of three earlier months, to within a few days.
        back = np.ceil(length / _DAYS_IN_A_MONTH) + np.arange(3)[:, None, None]
        start = day - np.round(back * _DAYS_IN_A_MONTH) + np.arange(-2, 3)[:, None]
        start = np.maximum(start, day[0] - 1)
        stop = np.minimum(start + length, day)
        by_month = (through[np.searchsorted(day, stop, "right")] - through[np.searchsorted(day, start, "right")]).min(
            axis=1
        )
        before = (by_month.min(axis=0) * np.minimum(ratio(by_month[0], by_month[1], 1.0), 1)).astype(int)  # and falling
        is_steady = self.inputs.is_of_payments and day[-1] - day[0] > _HALF_A_YEAR
        share = np.where(is_steady & (length <= _DAYS_IN_A_MONTH + 1), _OF_STEADY_PAYMENTS, _OF_ANY_ROWS)
        are_few = (share * before - after > _CLEARLY * np.sqrt(share * before)) & (length > _HARMLESS_DAYS)
        if not are_few.any():
            return None
        last = int(np.where(are_few, by_month.min(axis=0) - after / _OF_ANY_ROWS, -np.inf).argmax())
        full, latest = (str(np.datetime64(int(each), "D")) for each in (day[last], day[-1]))
        return Question(
            f"The log has {plural(after[last], 'row')} after {full}, where earlier months suggest at least "
            f"{before[last]:,}. If it is not complete until {latest}, "
            "that silence would be taken for customers leaving.",
            [
                Choice("as_of", full, "the log is complete up to here, and later rows are left out"),
                Choice("as_of", latest, "it is complete, and there really were so few"),
            ],
        )


class LongSilent(Diagnostic):
    """Notes censored episodes that have been silent so long that they have probably ended. It asks no question."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._gaps = _Gaps()
        self._last_times: list[Floats] = [np.zeros(0)]

    def applies(self) -> bool:
        return self.options.last_row == "cut" and "time" in self.inputs.roles and self.inputs.has_ids

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        assert rows.time is not None
        if following is None or following.time is None:
            self._last_times.append(rows.time[(steps.outcome == CENSORED) & ~steps.closes])
        else:
            self._gaps.add((following.time - rows.time)[~steps.closes])

    def notes(self, log_facts: LogFacts) -> list[str]:
        if not log_facts.is_whole:
            return []
        gap = self._long_gap(log_facts)
        ages = log_facts.latest_time - np.concatenate(self._last_times)
        silent = np.count_nonzero(ages > gap * (1 + 1e-9))
        if not gap or silent <= _BY_CHANCE * len(ages):
            return []
        spelled = spelled_gap(gap, log_facts.has_dates)
        return [
            f"{silent:,} of the {plural(len(ages), 'unended episode')} stop long before the log does. They have "
            f"been silent for over {spelled}, which is longer than {_LONG_GAP:.0%} of the gaps between rows, so they "
            f"have probably ended. If so, pass `--ends-after {spelled}` in place of `--last-row cut`."
        ]

    def _long_gap(self, log_facts: LogFacts) -> float:
        """Stored counts have no rows to pair but those of their sample."""
        if not self.inputs.resumes and self.inputs.needs_order:
            return self._gaps.long_one()
        rows = log_facts.sampled_rows()
        if rows is None or rows.time is None:
            return self._gaps.long_one()
        order = np.lexsort((rows.time, rows.episode))
        gaps = _Gaps()
        gaps.add(np.diff(rows.time[order])[np.diff(rows.episode[order]) == 0])
        return gaps.long_one()
