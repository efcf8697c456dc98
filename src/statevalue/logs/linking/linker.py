"""Links rows into steps: pairs them, decides their outcomes, adds history, and holds back the last period."""

from collections.abc import Iterator
from typing import NamedTuple

from statevalue._support.arrays import Flags, Floats
from statevalue.logs.coding.blanks import BlankRewards
from statevalue.logs.diagnostics.diagnostic import Diagnostic
from statevalue.logs.inputs import Inputs
from statevalue.logs.linking.history import History
from statevalue.logs.linking.last_period import LastPeriod
from statevalue.logs.linking.outcomes import Outcomes
from statevalue.logs.linking.pairing import Pairing, SuccessiveRows
from statevalue.logs.open_ends import Resumed
from statevalue.logs.rows import ChosenRows, OutOfOrder, Rows, grouped_by_episode
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.likely_columns import likely_ids
from statevalue.logs.schema.stopwatch import Stopwatch
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import Steps


class Watchers(NamedTuple):
    """What follows a log from its parsing to its linking."""

    resumed: Resumed
    blank_rewards: BlankRewards
    diagnostics: list[Diagnostic]


class Linker:
    """Takes rows in batches and yields steps. It keeps only each episode's last row and the log's last period."""

    def __init__(
        self, inputs: Inputs, row_states: StateCoder, states: StateCoder, watchers: Watchers, stopwatch: Stopwatch
    ) -> None:
        """`states` are those of the steps. They differ from the rows' if they have a history."""
        options = inputs.options
        self.pairing = Pairing()
        self.outcomes = Outcomes(inputs, row_states, stopwatch)
        self.last_period = LastPeriod(options, inputs.roles)
        self._inputs = inputs
        self._as_of = stopwatch.as_of
        self._row_states = row_states
        self._resumed, self._blank_rewards, self._diagnostics = watchers
        self._history: History | None = None
        if options.history > 1:
            self._history = History(options.history, states)

    def feed(self, rows: Rows) -> Iterator[Steps]:
        self.last_period.note(rows)
        if not self._inputs.needs_order:
            return self._release([self._steps_of(rows, None)])
        rows = grouped_by_episode(rows)
        paired, first_rows = self.pairing.add(rows)
        self.outcomes.note_first_rewards(rows.reward[first_rows])
        for pairs in paired:
            self._check_order(pairs, rows)
        return self._release([self._steps_of(*pairs) for pairs in paired])

    def finish(self) -> Iterator[Steps]:
        """Yield the steps of the episodes' last rows. Those of the last period are still held."""
        if self._as_of is not None and self._inputs.options.gap:
            self.last_period.latest = self._as_of.last
            yield from self.last_period.pass_on([])
        for rows in self.pairing.all_last_rows():
            yield from self._release([self._steps_of(rows, None)])

    def _steps_of(self, rows: Rows, following: ChosenRows | None) -> Steps:
        steps = self.outcomes.decide(rows, following)
        steps = self._blank_rewards.settled(steps, self._last_of_episodes(steps, following))
        self._show_diagnostics(rows, following, steps)
        return self.outcomes.without_marks(rows, steps)

    def _last_of_episodes(self, steps: Steps, following: ChosenRows | None) -> Flags | None:
        if "next_state" in self._inputs.roles or not self._inputs.has_ids or following is None:
            return steps.closes | (steps.outcome < 0)
        return None

    def _show_diagnostics(self, rows: Rows, following: ChosenRows | None, steps: Steps) -> None:
        if self._resumed.context:  # such rows were judged when they were counted, beside their true neighbours
            is_new = ~self._resumed.context.holds(rows.position)
            rows = rows.take(is_new)
            steps = steps.take(is_new)
            if following is not None:
                following = following.take(is_new)
        for diagnostic in self._diagnostics:
            diagnostic.see_linked(rows, following, steps)

    def _release(self, pieces: list[Steps]) -> Iterator[Steps]:
        if self._history is not None:
            pieces = [self._history.relabel(steps, self._row_states.states()) for steps in pieces]
        return self.last_period.pass_on(pieces)

    def _check_order(self, pairs: SuccessiveRows, batch: Rows) -> None:
        earlier, later = pairs
        if earlier.time is None or later.time is None:
            return
        goes_back = later.time < earlier.time
        if goes_back.any():
            if self._clock_restarts(earlier.take(goes_back), later.time[goes_back], batch):
                raise OpenQuestions(self._ask_about_the_clock())
            raise OutOfOrder
        self._resumed.check_unbroken(earlier, later)

    def _clock_restarts(self, earlier: Rows, later_time: Floats, batch: Rows) -> bool:
        """Tell whether the log opens with one "episode" whose time goes back to its first after each flag."""
        assert batch.time is not None
        if self._inputs.resumes or self._inputs.spells or self._inputs.options.terminated_means == "episode":
            return False
        opens_one_episode = batch.position[0] == 0 and not batch.episode.any()
        after_flags = (earlier.is_terminated() | earlier.is_truncated()).all()
        return bool(opens_one_episode and after_flags and (later_time == batch.time[0]).all())

    def _ask_about_the_clock(self) -> Question:
        choices = [Choice("time", "", "keep the rows in the order of the file")]
        for name in likely_ids(self._inputs.parts[0].unused_columns) or ["COLUMN"]:
            choices.append(Choice("episode", name, "this column tells the walks apart"))
        text = "The time starts again after each row flagged as an end, so sorting by it would mix separate walks."
        return Question(text, choices)
