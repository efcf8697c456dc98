"""Diagnostics of billing exports that are read as plain steps."""

import numpy as np

from statevalue._support.arrays import Floats, first_of_runs, grown
from statevalue._support.labels import as_text
from statevalue.errors import quoted
from statevalue.logs.diagnostics.diagnostic import Diagnostic, LogFacts
from statevalue.logs.inputs import Inputs
from statevalue.logs.kinds.periods import closes_walk
from statevalue.logs.rows import ChosenRows, Rows
from statevalue.logs.schema.asking import Choice, Question
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import Steps

# A judgement. So many renewals show a plan's interval.
_FEWEST_RENEWALS = 3
# A judgement. Over this share of the rows may be further lines of an invoice, or of the customers have lapsed, before
# that changes an answer much.
_MANY = 0.05
# A judgement. Rows come at a steady pace if so many gaps are within this share of their state's median.
_MOST_GAPS, _NEAR = 0.8, 0.15
# A judgement. A customer has lapsed after so many of those gaps.
_LAPSED = 2.5
_FEWEST_LAPSED = 5

_BY_EACH_PLAN = "each row is a payment, and each plan's own interval says who has left"


class GapOnInvoices(Diagnostic):
    """Asks about `--ends-after` if it is shorter than most gaps of some state, or if invoices have several lines."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._renewed: Floats = np.zeros((0, 2))  # by state: within the gap, and after it
        self._lines = 0

    def applies(self) -> bool:
        options, roles = self.options, self.inputs.roles
        has_long_gap = options.gap is not None and not options.gap.splits_visits and options.after_end != "restart"
        return has_long_gap and {"episode", "reward"} <= roles.keys() and "next_state" not in roles

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        assert self.options.gap is not None
        if following is None:
            return
        pays_again = (following.state == rows.state) & (rows.reward != 0) & ~closes_walk(rows, self.states)
        is_a_line = following.time == rows.time
        self._lines += int(np.count_nonzero(is_a_line & pays_again))
        self._renewed = grown(self._renewed, len(self.states))
        is_late = self.options.gap.lies_between(rows, following).astype(np.intp)
        np.add.at(self._renewed, (rows.state, is_late), pays_again & ~is_a_line)

    def question(self, log_facts: LogFacts) -> Question | None:
        in_time, late = self._renewed.T
        missed = np.flatnonzero((late >= _FEWEST_RENEWALS) & (late > in_time))
        if missed.size and in_time.sum() > late.sum():  # otherwise the gap suits no state
            plan = quoted(as_text(self.states.labels)[int(missed[late[missed].argmax()])])
            return Question(
                f"In {plan}, most payments come more than `--ends-after` apart. Each would be taken for the last.",
                [
                    Choice("rows", "payments", _BY_EACH_PLAN, replaces="ends_after"),
                    Choice("after_end", "restart", "whoever comes back starts a new walk"),
                ],
            )
        if self.options.rows is None and self._lines > _MANY * log_facts.rows and self._is_billed(log_facts):
            return Question(
                f"{self._lines:,} rows have the episode, time and state of the row before, as the lines of an invoice "
                "do. Each would count as a step.",
                [Choice("rows", "payments", "the lines of one date add up"), Choice("rows", "steps", "each is a step")],
            )
        return None

    def _is_billed(self, log_facts: LogFacts) -> bool:
        return _usual_gaps(log_facts, len(self.states)) is not None


class LapsedInPeriods(Diagnostic):
    """Asks about `--every` on steady payments that just stop. A silent period would keep the plan for ever."""

    def applies(self) -> bool:
        options, roles = self.options, self.inputs.roles
        has_periods = options.period is not None and options.as_of is not None and options.rows is None
        return has_periods and {"episode", "state", "reward"} <= roles.keys()

    def question(self, log_facts: LogFacts) -> Question | None:
        found = _usual_gaps(log_facts, len(self.states)) if log_facts.is_whole else None
        if found is None or log_facts.as_of is None:
            return None
        rows, usual = found
        last = rows.take(np.roll(first_of_runs(rows.episode), -1))
        assert last.time is not None
        is_open = ~closes_walk(last, self.states) & (last.reward != 0) & (usual[last.state] > 0)
        lapsed = np.count_nonzero(is_open & (log_facts.as_of.last - last.time > _LAPSED * usual[last.state]))
        if lapsed < max(_FEWEST_LAPSED, _MANY * is_open.sum()):
            return None
        return Question(
            f"The rows come at a steady pace, as payments do, but {lapsed / is_open.sum():.0%} of the open episodes "
            "stopped long ago. With `--every` they would keep their state, and score like those who still pay.",
            [Choice("rows", "payments", _BY_EACH_PLAN), Choice("rows", "steps", "a silent period keeps the state")],
        )


def _usual_gaps(log_facts: LogFacts, states: int) -> tuple[Rows, Floats] | None:
    """Return the sample in order and each state's median gap, if its rows come at a steady pace."""
    rows = log_facts.sampled_rows()
    if rows is None or rows.time is None:
        return None
    order = np.lexsort((rows.time, rows.episode))
    gaps = np.diff(rows.time[order])
    rows = rows.take(order)
    is_gap = (np.diff(rows.episode) == 0) & (gaps > 0)
    state, gaps = rows.state[:-1][is_gap], gaps[is_gap]
    if not len(gaps):
        return None
    count = np.bincount(state, minlength=states)
    middle = np.minimum(np.cumsum(count) - count + count // 2, len(gaps) - 1)
    usual = gaps[np.lexsort((gaps, state))][middle] * (count > 0)
    is_steady = np.mean(np.abs(gaps - usual[state]) <= _NEAR * usual[state]) >= _MOST_GAPS
    return (rows, usual) if is_steady else None
