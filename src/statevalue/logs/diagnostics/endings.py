"""Diagnostics of where episodes end."""

import math

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, grown
from statevalue._support.dependence import UNLIKELY
from statevalue._support.labels import BLANK, as_text
from statevalue.errors import InputError, option_with, plural, quoted
from statevalue.logs.diagnostics.diagnostic import Diagnostic, LogFacts, Parsed
from statevalue.logs.hindsight import TimesAreDates
from statevalue.logs.inputs import Inputs
from statevalue.logs.rows import ChosenRows, Rows
from statevalue.logs.schema.asking import Choice, Question
from statevalue.logs.schema.gap import spelled_gap
from statevalue.logs.schema.likely_columns import likely_dates
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import ENDED, SURVIVED, Steps, weights_of
from statevalue.tables.cells.numeric_dates import are_packed_dates

# A judgement. If more than this share of the endings by silence are followed by a return, the gap is too short.
_MOST_RETURNS = 0.05
# A judgement. A state that is entered less often may be last in its episodes by chance.
_FEWEST_ENTRIES = 5
# A judgement. If this share of the last rows are within a mean gap of the latest time, the log's end censored them.
_STILL_THERE = 0.1
_STATES_NAMED = 5
# A judgement. With fewer active episodes, all may lack a second row by chance.
_MANY_EPISODES = 10
# A judgement. A table of customers may list this share of them twice.
_HARDLY_ANY = 0.01


class FlagOfTheEpisode(Diagnostic):
    """Asks whether a flag that is constant within episodes describes the episode and not the step."""

    def applies(self) -> bool:
        return "terminated" in self.inputs.roles and self.options.terminated_means is None

    def question(self, log_facts: LogFacts) -> Question | None:
        if not log_facts.flag_never_varies:
            return None
        return Question(
            f"{self.inputs.roles['terminated'][0]!r} never changes within an episode and is true on several rows of "
            "one, so it may describe the episode and not the step.",
            [
                Choice("terminated_means", "episode", "this customer left at some point, so only the last row ends"),
                Choice("terminated_means", "step", "each of those rows is an ending"),
            ],
        )


class OneRowEach(Diagnostic):
    """Refuses a table with one row for each customer. Read as steps, the share who left would become a hazard."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._flagged_as_going_on = 0
        self._earliest = np.inf

    def applies(self) -> bool:
        roles = self.inputs.roles
        is_by_order = self.inputs.has_ids and "next_state" not in roles
        is_judged = self.options.last_row != "ends" and not self.options.gap and not self.inputs.has_marks
        return is_by_order and "terminated" in roles and is_judged

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        if following is None:
            self._flagged_as_going_on += int(np.count_nonzero(steps.outcome < ENDED))
        if rows.time is not None:
            self._earliest = min(self._earliest, rows.time.min(initial=np.inf))

    def question(self, log_facts: LogFacts) -> Question | None:
        going_on = self._flagged_as_going_on
        second_rows = log_facts.rows - log_facts.episodes
        is_one_period = self._earliest == log_facts.latest_time  # then there was no time for a second row
        if not log_facts.is_whole or is_one_period or going_on < _MANY_EPISODES or second_rows > _HARDLY_ANY * going_on:
            return None
        raise InputError(
            f"{going_on:,} episodes go on, yet {'hardly any' if second_rows else 'none'} has a second row. This looks "
            "like a table with one row for each customer, which sums up their whole stay. A log needs one row for "
            "each step, such as each month that was paid for, with 'terminated' true on a leaver's last row only. "
            "If a column says how long each has stayed, name it with `--duration`. "
            "If each row is one step, and those who go on stay in their state, name the column of states as both "
            "`--state` and `--next-state`."
        )


class LastRows(Diagnostic):
    """Asks whether last rows are endings or censored, if neither the log nor an option says."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._undecided = 0
        self._example = BLANK
        self._place = ""
        self._last_times: list[Floats] = []
        self._longest_gap = 0.0
        self._time_between = 0.0
        self._gaps = 0
        self._has_packed_dates = False

    def applies(self) -> bool:
        is_settled = self.options.last_row or self.options.gap or self.options.rows == "checkups"
        return not is_settled and self.options.as_of is None

    def see_parsed(self, parsed: Parsed) -> None:
        rows = parsed.rows
        if rows.time is not None and rows.terminated is None:
            self._has_packed_dates |= are_packed_dates(rows.time)
        if rows.next_state is None or self._place:
            return
        is_undecided = (rows.next_state == BLANK) & ~rows.says_it_survived() & ~parsed.closes
        if is_undecided.any():
            self._place = parsed.batch.locate(int(is_undecided.argmax()))

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        may_lack_a_flag = rows.terminated is None
        if may_lack_a_flag and following is not None and following.time is not None and rows.time is not None:
            gaps = following.time - rows.time
            self._longest_gap = max(self._longest_gap, gaps.max(initial=0))
            self._time_between += gaps.sum()
            self._gaps += len(gaps)
        if following is not None and rows.next_state is None:
            return
        undecided = np.flatnonzero((steps.outcome == SURVIVED) & ~steps.closes & ~rows.says_it_survived())
        if not undecided.size:
            return
        if not self._undecided:
            self._example = int(rows.state[undecided[0]])
        self._undecided += len(undecided)
        if rows.time is not None:
            self._last_times.append(rows.time[undecided])

    def question(self, log_facts: LogFacts) -> Question | None:
        if not self._undecided:
            return None
        if self._has_packed_dates and not log_facts.has_dates and self.inputs.can_be_read_afresh:
            raise TimesAreDates
        return self._about_dates() or self._about_last_rows(log_facts)

    def _about_dates(self) -> Question | None:
        """Ask first about an unused column of dates, which could tell censored episodes from ended ones."""
        is_open = "time" not in self.inputs.roles and self.options.column_names("time") is None
        dates = likely_dates(self.inputs.header.unused)
        if not (is_open and dates and self.inputs.has_ids) or self._place:
            return None
        choices = [Choice("time", name, "this says when each row happened") for name in dates]
        text = f"{quoted(dates[0])} may show which episodes were still going when the log stopped."
        return Question(text, [*choices, Choice("time", "", "go by the order of the rows alone")])

    def _about_last_rows(self, log_facts: LogFacts) -> Question:
        text = (
            "The log does not say whether episodes ended or were cut short: it has "
            f"{plural(self._undecided, 'last row')} with no word on what came next, such as one in state "
            f"{quoted(self.states.labels[self._example])}."
        )
        if self._place:
            text = f"{self._place}: the next state is blank, and nothing says whether the episode ended."
        choices = [
            Choice("last_row", "ends", "the process stopped there (the customer left, the game was over)"),
            Choice("last_row", "cut", "only the recording stopped; the process went on unseen"),
        ]
        by_time = "decide by time: it ended if no row follows within that"
        if "time" in self.inputs.roles and "next_state" not in self.inputs.roles:
            choices.append(
                Choice("as_of", "latest", "each was watched until the log's end, and is still in that state")
            )
        kinds = []
        if (
            {"time", "episode"} <= self.inputs.roles.keys()
            and "next_state" not in self.inputs.roles
            and not self.options.period
        ):
            kinds = [
                Choice("rows", "payments", "the rows are invoices, and each plan's interval says who has left"),
                Choice("rows", "events", "the rows are page views or touches, and a long silence is an ending"),
            ]
        if self.options.period:
            choices.insert(0, choices.pop())
        elif self._stopped_amid_episodes(log_facts):
            choices.insert(0, Choice("ends_after", spelled_gap(self._longest_gap, log_facts.has_dates), by_time))
        else:
            choices.append(Choice("ends_after", "GAP", f"{by_time}, such as 31d"))
        return Question(f"{text} Add a column 'terminated', or say what a last row means.", choices + kinds)

    def _stopped_amid_episodes(self, log_facts: LogFacts) -> bool:
        if not self._last_times or not self._longest_gap:
            return False
        ages = log_facts.latest_time - np.concatenate(self._last_times)
        still_there = np.count_nonzero(ages < self._time_between / self._gaps)
        return bool(still_there > max(1, _STILL_THERE * len(ages)) and ages.max() >= self._longest_gap)


class RowsAfterTheEnd(Diagnostic):
    """Asks what to do with the rows that follow a terminal state."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._times = 0
        self._example = (BLANK, BLANK)

    def applies(self) -> bool:
        options = self.options
        has_episodes = self.inputs.has_ids or bool(options.path)
        return has_episodes and bool(options.goals or options.terminals) and options.after_end is None

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        if following is not None and self.inputs.has_ids:
            next_state = following.state
        elif rows.next_state is not None:
            next_state = rows.next_state
        else:
            return
        is_terminal = self.states.absorbing.is_terminal
        goes_on = is_terminal[rows.state] & ~is_terminal[next_state] & (next_state != BLANK) & ~rows.is_truncated()
        if self.options.terminated_means != "episode":
            goes_on &= ~rows.is_terminated()
        gap = self.options.gap
        if gap is not None and gap.splits_visits and following is not None:
            goes_on &= ~gap.lies_between(rows, following)
        if goes_on.any() and not self._times:
            self._example = (int(rows.state[goes_on][0]), int(next_state[goes_on][0]))
        self._times += int(goes_on.sum())

    def question(self, log_facts: LogFacts) -> Question | None:
        if not self._times:
            return None
        end, later = (quoted(self.states.labels[code]) for code in self._example)
        return Question(
            f"Episodes go on after a state that ends them, {plural(self._times, 'time')}, as from {end} to {later}.",
            [
                Choice("after_end", "ignore", "drop the rest of the episode"),
                Choice("after_end", "restart", "the rest is a new walk"),
            ],
        )


class ReturnsAfterSilence(Diagnostic):
    """Asks about `--ends-after` if many of the episodes that it ends come back."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._absences: list[Floats] = [np.zeros(0)]
        self._last_times: list[Floats] = [np.zeros(0)]

    def applies(self) -> bool:
        gap = self.options.gap
        if gap is None or gap.splits_visits:
            return False
        return self.inputs.has_ids and self.options.after_end != "restart"

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        assert rows.time is not None
        is_flagged = rows.is_terminated() | self.states.absorbing.is_terminal[rows.state]
        by_silence = np.flatnonzero((steps.outcome == ENDED) & ~is_flagged)
        if following is None or following.time is None:
            self._last_times.append(rows.time[by_silence])
        else:
            self._absences.append(following.time[by_silence] - rows.time[by_silence])

    def question(self, log_facts: LogFacts) -> Question | None:
        assert self.options.gap is not None
        absences = np.sort(np.concatenate(self._absences))
        ages = np.sort(log_facts.latest_time - np.concatenate(self._last_times))
        if not log_facts.is_whole:  # any episode may yet prove to have ended
            ages = np.full(log_facts.episodes, np.inf)
        endings = len(absences) + np.count_nonzero(ages >= self.options.gap.size)
        if len(absences) <= _MOST_RETURNS * endings:
            return None

        choices = [Choice("after_end", "restart", "whoever comes back starts a new walk")]
        returns = len(absences) - np.searchsorted(absences, absences, side="right")
        gone = len(ages) - np.searchsorted(ages, absences)
        long_enough = absences[(gone > 0) & (returns <= _MOST_RETURNS * (returns + gone))]
        if long_enough.size:
            longer = spelled_gap(long_enough[0], log_facts.has_dates)
            choices.insert(0, Choice("ends_after", longer, "a gap after which hardly anyone comes back"))
        return Question(
            f"{len(absences):,} of the {plural(endings, 'ending')} that `--ends-after` finds are followed by a return. "
            "Values would leave out all that is earned after it.",
            choices,
        )


class NeverLeft(Diagnostic):
    """Asks whether a state that is never seen to be left is terminal. Otherwise its successors would be imputed."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._by_next_state = "next_state" in inputs.roles
        self._left: Floats = np.zeros(0)  # steps that moved or ended
        self._entered: Floats = np.zeros(0)
        self._latest = -np.inf
        self._entered_at_latest: list[tuple[Ints, Floats]] = []

    def applies(self) -> bool:
        options = self.options
        if options.has_no_other_terminals or options.gap or options.infers_endings or self.inputs.is_of_purchases:
            return False
        if self.inputs.resumes and options.history > 1:  # stored counts do not know the plain states
            return False
        return self._by_next_state or options.last_row != "ends"

    def see_linked(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        weight = weights_of(steps.weight, len(steps))
        self._note_leaving(steps.state, steps.outcome, weight)
        if self._by_next_state:
            entries = np.flatnonzero((steps.outcome >= 0) & ~steps.closes)
            self._note_entries(steps.outcome[entries], weight[entries], steps.time, entries)
            cut_short = np.flatnonzero((steps.outcome == SURVIVED) & steps.closes)
            np.subtract.at(self._entered, steps.state[cut_short], weight[cut_short])
        elif following is None:
            entries = np.flatnonzero((steps.outcome <= SURVIVED) & ~steps.closes)
            self._note_entries(steps.state[entries], weight[entries], steps.time, entries)

    def see_counted(self, state: Ints, outcome: Ints, weight: Floats) -> None:
        self._note_leaving(state, outcome, weight)
        if self._by_next_state and not {"time", "truncated"} & self.inputs.roles.keys():
            np.add.at(self._entered, outcome[outcome >= 0], weight[outcome >= 0])

    def question(self, log_facts: LogFacts) -> Question | None:
        size = len(self.states)
        self._make_room()
        entered = self._entered[:size].copy()
        if self._latest == log_facts.latest_time:
            for state, weight in self._entered_at_latest:
                np.subtract.at(entered, state, weight)
        is_stuck = self._is_stuck(entered, self._left[:size])
        if not log_facts.is_whole or not is_stuck.any():
            return None
        codes = np.flatnonzero(is_stuck)
        codes = codes[np.argsort(-entered[codes], kind="stable")]
        first, *others = as_text(self.states.labels.gather(codes[:_STATES_NAMED]))
        text = f"{quoted(first)} is entered {plural(entered[codes[0]], 'time')}, and is never seen to move on or end."
        if others:
            text += f" The same holds for {plural(len(codes) - 1, 'other state')}: {', '.join(map(quoted, others))}."
        if self.inputs.resumes:  # no option could change what was counted
            raise InputError(
                f"{text} If the process ends there, count the log again with {option_with('terminal', first)}. If it "
                "goes on unseen, pass `--terminal ''`."
            )
        return Question(
            text,
            [
                Choice("terminal", first, "the process ends there"),
                Choice("terminal", "", "it goes on unseen, as from a typical state"),
            ],
        )

    def _is_stuck(self, entered: Floats, left: Floats) -> Flags:
        """Mark the states whose n entries are all censored, where qⁿ < UNLIKELY / the number of states.

        Here q is the rate of censoring in the other states, and the divisor is Bonferroni's correction.
        """
        is_suspect = (entered >= _FEWEST_ENTRIES) & (left == 0) & ~self.states.absorbing.is_terminal[: len(left)]
        if self._by_next_state and entered[is_suspect].sum() == entered.sum() and is_suspect.sum() > 1:
            return np.zeros(len(left), bool)  # no next state is a state, which is another fault
        others = ~is_suspect & ~self.states.absorbing.is_terminal[: len(left)]
        unseen = entered[others]
        if self._by_next_state:
            unseen = np.maximum(unseen - left[others], 0)
        chance_unseen = (unseen.sum() + 1) / (unseen.sum() + left.sum() + 2)
        return np.asarray(is_suspect & (entered * math.log(chance_unseen) < math.log(UNLIKELY / len(left))))

    def _make_room(self) -> None:
        self._left = grown(self._left, len(self.states))
        self._entered = grown(self._entered, len(self.states))

    def _note_leaving(self, state: Ints, outcome: Ints, weight: Floats) -> None:
        self._make_room()
        np.add.at(self._left, state, weight * (outcome >= ENDED))

    def _note_entries(self, state: Ints, weight: Floats, time: Floats | None, entries: Ints) -> None:
        np.add.at(self._entered, state, weight)
        if time is None or not entries.size:
            return
        time = time[entries]
        if time.max() > self._latest:
            self._latest = float(time.max())
            self._entered_at_latest = []
        at_latest = time == self._latest
        self._entered_at_latest.append((state[at_latest], weight[at_latest]))
