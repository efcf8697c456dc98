"""Reads a log once, from its inputs to checked steps. Every job starts here."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue._support.threads import read_ahead
from statevalue.errors import NO_KNOWN_OUTCOME, EmptyTable, InputError
from statevalue.logs.coding.blanks import BlankRewards, WordIsAState
from statevalue.logs.coding.segments import ShowedLate
from statevalue.logs.diagnostics.diagnostic import LogFacts
from statevalue.logs.diagnostics.options_fit import check_options_fit
from statevalue.logs.diagnostics.validation import LabelUse, blank_word_notes, check_named_labels, lookalike_notes
from statevalue.logs.hindsight import MAY_END_AFTER_AS_OF, ActiveAfterAsOf, Hindsight, TimesAreDates
from statevalue.logs.inputs import Inputs, Request
from statevalue.logs.kinds.gaps import GapClock
from statevalue.logs.kinds.payments.billing import Billing
from statevalue.logs.kinds.periods import closes_walk
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.kinds.silence import Silence
from statevalue.logs.linking.dropping import Dropping, notes_on_counted
from statevalue.logs.linking.end_keeper import EndKeeper
from statevalue.logs.linking.linker import Linker, Watchers
from statevalue.logs.linking.newest_first import ListedNewestFirst
from statevalue.logs.linking.sorting import by_episode_and_time, sorted_rows
from statevalue.logs.open_ends import OpenEnds, Resumed
from statevalue.logs.overview import Overview, Tally
from statevalue.logs.parser import Parser
from statevalue.logs.purchase_days import PurchaseDays
from statevalue.logs.rows import OutOfOrder, Rows
from statevalue.logs.schema.asking import PLACEHOLDERS, Choice, OpenQuestions, Question
from statevalue.logs.schema.spans import DAY
from statevalue.logs.spool import Spool
from statevalue.logs.states import StateCoder
from statevalue.logs.stepping import Stepping
from statevalue.logs.steps import Steps
from statevalue.tables.cells.numbers import AmbiguousCells
from statevalue.tables.cells.times import Clock
from statevalue.tables.formats.typed import ReadOnlyOnce

Output = TypeVar("Output")

_MOST_QUESTIONS = 12


def read(request: Request, consume: Callable[["Reader"], Output]) -> Output:
    """Let `consume` read the log. It may be called several times, so it must change nothing outside itself."""
    try:
        return _read_with_hindsight(request, consume)
    except OpenQuestions as first:
        raise _all_questions(request, consume, first) from None


def _read_with_hindsight(request: Request, consume: Callable[["Reader"], Output]) -> Output:
    """Start again whenever a late row shows that earlier ones were misread."""
    inputs = Inputs(request)
    check_options_fit(inputs)
    hindsight = Hindsight()
    while True:
        try:
            with ExitStack() as cleanup:
                return consume(Reader(inputs, cleanup, hindsight))
        except OutOfOrder:
            hindsight.sorts = True
        except ListedNewestFirst as found:
            if request.is_a_slice:
                raise InputError("Ties may span two slices, so this log needs one reader.") from None
            hindsight.newest_first = found.parts
        except TimesAreDates:
            hindsight.times_are_dates = True
        except ActiveAfterAsOf as found:
            if request.is_a_slice:  # it may have no other rows, and would pass as empty
                raise InputError(MAY_END_AFTER_AS_OF) from None
            hindsight.active_after_as_of = found.ids
        except ShowedLate as found:
            hindsight.segments = found.of_episode
        except WordIsAState as found:
            hindsight.words_that_are_states.append(found.word)
        except AmbiguousCells as ambiguity:
            choices = [Choice(ambiguity.option, value) for value in ambiguity.choices]
            raise OpenQuestions(Question(ambiguity.args[0], choices)) from None


def _all_questions(request: Request, consume: Callable[["Reader"], object], first: OpenQuestions) -> OpenQuestions:
    """One answer often raises the next question. So take each first choice, and read again to see what is left."""
    questions: list[Question] = []
    new = list(first.questions)
    request = replace(request, is_trial=True)
    while new and len(questions) < _MOST_QUESTIONS:
        questions += new
        try:
            for question in new:
                request = replace(request, options=question.choices[0].taken(request.options))
            _read_with_hindsight(request, consume)
            new = []
        except OpenQuestions as further:
            asked = [question.choices for question in questions]
            new = [question for question in further.questions if question.choices not in asked]
        except ReadOnlyOnce:
            new = []
        except InputError as refusal:
            has_placeholder = any(question.choices[0].value in PLACEHOLDERS for question in questions)
            return OpenQuestions(*questions, obstacle=None if has_placeholder else refusal)
    return OpenQuestions(*questions)


class Follower(Protocol):
    """Sees every step, even one that stored counts hold already."""

    def add(self, steps: Steps) -> None: ...


class Reader:
    """Take either `all_steps` or `settled_steps`, and then call `validate`."""

    def __init__(self, inputs: Inputs, cleanup: ExitStack, hindsight: Hindsight) -> None:
        self.inputs = inputs
        self.parser = Parser(inputs, hindsight)
        self._dropping = Dropping(inputs, self.parser.states, self.parser.resumed)
        self.states = self.parser.states
        if inputs.options.history > 1:
            self.states = StateCoder(inputs.options.goals, inputs.options.terminals)
        watchers = Watchers(self.parser.resumed, self.parser.blank_rewards, self.parser.diagnostics)
        self._linker = Linker(inputs, self.parser.states, self.states, watchers, self.parser.stopwatch)
        self._cleanup = cleanup
        self._has_rows_after_as_of = hindsight.active_after_as_of is not None
        self._stepping: Stepping | None = None
        self._purchase_days: PurchaseDays | None = None
        if inputs.options.period is not None:
            self._stepping = Stepping(inputs.options.period, inputs, self.parser)
            if inputs.is_of_purchases:
                self._purchase_days = PurchaseDays(inputs.options.period, inputs, self.parser)
        self._billing: Billing | None = None
        self.silence: Silence | None = None
        self._sorts = hindsight.sorts or self._stepping is not None or inputs.is_of_payments
        self._summed_rows: list[Rows] = []
        self._tally = Tally()
        self._earlier_rows = 0
        self._dropped_earlier = 0
        self._keeper = EndKeeper(inputs.options.history, self._linker.last_period, needs_order=inputs.needs_order)
        self._label_use: LabelUse | None = None
        if "next_state" in inputs.roles:
            self._label_use = LabelUse()

    def include(self, state: Ints, outcome: Ints, weight: Floats, rows: int, dropped_rows: int) -> None:
        """Take note of steps that were settled before this reading, and of how many rows they came from."""
        self._dropped_earlier += dropped_rows
        self._earlier_rows += rows
        self._note(state, outcome, weight)
        for diagnostic in self.parser.diagnostics:
            diagnostic.see_counted(state, outcome, weight)

    def all_steps(self, followers: Sequence[Follower] = ()) -> Iterator[Steps]:
        """Yield every step, as if nothing came before or after these inputs."""
        linked: Iterable[Steps] = self._linked()
        if self.inputs.options.infers_endings:
            linked = Spool(linked)
            self.silence = silence = Silence.of(
                linked, len(self.states), *self.gap_clock, are_plans=self.inputs.is_of_payments
            )
            linked = (silence.resolved(steps, self.states.absorbing.is_terminal) for steps in linked)
        yield from self._passed_on(linked, followers)
        last_period = self._linker.last_period.settle(self._tally, self.states.absorbing)
        yield from self._passed_on(filter(None, [last_period]), followers)

    def _linked(self) -> Iterator[Steps]:
        batches = self._rows()
        if self.inputs.is_of_payments:
            batches = self._payments(batches)
        if self._purchase_days is not None:
            batches = self._purchase_days.noting(batches)
        if self.inputs.makes_no_steps:
            deque(batches, maxlen=0)
            return
        if self._stepping is not None:
            batches = self._cleanup.enter_context(closing(read_ahead(self._stepping.filled(batches), len)))
        for rows in batches:
            yield from self._linker.feed(rows)
        yield from self._linker.finish()

    def _payments(self, lines: Iterator[Rows]) -> Iterator[Rows]:
        for first in lines:  # they come from the sort, so the sample is complete by now
            sample = self._sampled_rows() or first
            assert sample.time is not None
            sample = sample.take(by_episode_and_time(sample.episode, sample.time))
            self._billing = Billing(sample, self.parser.states, self.parser.clock)
            yield from self._billing.payments(chain([first], lines))

    @property
    def gap_clock(self) -> tuple[GapClock, float]:
        """How gaps are measured, and the last time that was watched. Only the date of a payment counts."""
        as_of, clock, gap = self.parser.as_of, self.parser.clock, self.inputs.options.gap
        end = self._linker.last_period.latest if as_of is None else as_of.last
        if not clock.has_dates or not (self.inputs.is_of_payments or (gap and gap.is_in_days)):
            return GapClock(), end
        if as_of is None:
            return GapClock(clock.origin), end
        # Those who are due on an unfinished day may still pay.
        return GapClock(clock.origin + as_of.local_end - as_of.end), as_of.end - DAY

    def purchases(self) -> tuple[Purchases, Ints] | None:
        """After `all_steps`, return them and their customers' numbers, if the rows are purchases."""
        return self._purchase_days.purchases() if self._purchase_days else None

    def settled_steps(self) -> Iterator[Steps]:
        """Yield the steps that no other piece of the log could change. `kept_ends` then has the rest.

        No period is settled, as a later piece may add to it or change what its state is called.
        """
        if self.inputs.keeps_every_row:
            self._summed_rows = list(self._rows())
            return
        if self._stepping is not None:
            self._summed_rows = list(self._stepping.summed(self._rows()))
            return
        for batch in self._rows():
            for rows in self._keeper.feed(batch):
                yield from self._passed_on(map(self._keeper.settled, self._linker.feed(rows)), ())

    def sampled_steps(self) -> Steps | None:
        """After `all_steps`, link the sample's rows as those of the whole log were."""
        rows = self._sampled_rows()
        if rows is None:
            return None
        if rows.time is not None:
            rows = rows.take(by_episode_and_time(rows.episode, rows.time))
        unwatched = Watchers(Resumed(), BlankRewards(), [])
        linker = Linker(self.inputs, self.parser.states, self.states, unwatched, self.parser.stopwatch)
        linker.last_period.latest = self._linker.last_period.latest
        dropping = Dropping(self.inputs, self.parser.states, Resumed())
        batches = dropping.kept(iter([rows]))
        if self._billing is not None:
            batches = self._billing.payments(batches)
        if self._stepping is not None:
            batches = self._stepping.filled(batches)
        pieces = [steps for kept in batches for steps in linker.feed(kept)]
        pieces += linker.finish()
        if self.silence is not None:
            pieces = [self.silence.resolved(steps, self.states.absorbing.is_terminal) for steps in pieces]
        pieces += filter(None, [linker.last_period.settle_like(self._linker.last_period, self.states.absorbing)])
        if self._stepping is not None:
            return self._stepping.written_out(Steps.concatenate(pieces)) or None
        return Steps.concatenate(pieces) if pieces else None

    @property
    def clock(self) -> Clock:
        """What the times of the steps stand for."""
        return (self._stepping or self.parser).clock

    def kept_ends(self, name: str) -> OpenEnds:
        if self._summed_rows:
            rows = Rows.concatenate(self._summed_rows)
            return self.parser.open_ends(name, rows, np.zeros(len(rows), bool))
        rows, gave_step = self._keeper.rows()
        return self.parser.open_ends(name, rows, gave_step | self.parser.resumed.context.holds(rows.position))

    def last_rows(self, name: str, episodes: Ints) -> OpenEnds:
        """After `all_steps`, return the last rows of some episodes, for a later piece to carry on."""
        rows = self._linker.pairing.last_rows_of(episodes)
        return self.parser.open_ends(name, rows, np.zeros(len(rows), bool))

    def validate(self, *, is_whole: bool, checks_flag: bool = True) -> Overview:
        """Refuse a log whose values would be wrong. What only a whole log can show is not asked of a piece."""
        if self._has_rows_after_as_of and not is_whole:
            raise InputError(MAY_END_AFTER_AS_OF)
        spells = sum(table.rows for table in self.inputs.spells)
        if spells > self.parser.episodes.count:
            raise InputError(
                "With `--duration` each row is a whole episode, and some ids have several. If those are separate "
                "episodes, pass `--episode ''`. If they are stays of one, give each its time and use `--rows changes`."
            )
        options = self.inputs.options
        states = self.states.states()
        # The first rows of a piece may give no step yet, and so no state with a history.
        labels = self.parser.states.labels
        if is_whole:
            labels = states.labels
        log_facts = self._log_facts(is_whole=is_whole, checks_flag=checks_flag)
        if self.inputs.is_trial:  # a choice may be a placeholder, which the checks below would refuse
            self._ask(log_facts)
        notes = check_named_labels(labels, options, is_whole=is_whole)
        self.parser.blank_words.check()
        refusal = None
        if self._label_use is not None:
            refusal = self._label_use.refusal(states, is_whole=is_whole)
        if refusal and not self.inputs.wants.has_features:
            raise InputError(refusal)
        self._ask(log_facts)
        if "reward" in self.inputs.roles:
            notes += self.parser.blank_rewards.check(self.inputs.roles["reward"][0], is_whole=is_whole)
        if self.silence is not None:
            notes += self.silence.check_plans_are_known(states.labels)
        if self._billing is not None:
            notes += self._billing.notes
        if is_whole and not self._tally.known and not self.inputs.makes_no_steps:
            raise InputError(NO_KNOWN_OUTCOME)
        notes += lookalike_notes(self.parser.states.labels)
        notes += blank_word_notes(self.parser.states.labels, self.parser.blank_words.blanked)
        notes += self.inputs.notes + self.parser.notes
        if self.parser.as_of is not None:
            notes += self.parser.as_of.notes
        if self._stepping is not None:
            notes += self._stepping.notes
        notes += self._dropping.notes + notes_on_counted(self._dropped_earlier)
        notes += self._linker.last_period.notes
        notes += self._linker.outcomes.notes
        notes += [note for diagnostic in self.parser.diagnostics for note in diagnostic.notes(log_facts)]
        episodes = None
        if self.inputs.has_ids:
            episodes = self.parser.episodes.count
        return Overview(
            sources=self.inputs.names,
            passed_over=self.inputs.passed_over,
            roles=self.inputs.roles,
            columns_used=self.inputs.columns_used,
            rows=self._earlier_rows + self.parser.rows_read - spells,  # each was read as two
            dropped_rows=self._dropped_earlier + self._dropping.dropped_rows,
            episodes=episodes,
            history=options.history,
            tally=self._tally,
            notes=notes,
            refusal_without_features=refusal,
            time_spec=self.inputs.time_spec(self.parser.stopwatch),
        )

    def _sampled_rows(self) -> Rows | None:
        if self.parser.sampler is None:
            return None
        return self.parser.sampler.rows()

    def _log_facts(self, *, is_whole: bool, checks_flag: bool) -> LogFacts:
        return LogFacts(
            is_whole=is_whole,
            rows=self._earlier_rows + self.parser.rows_read,
            episodes=self.parser.episodes.count,
            repeated_rows=self._dropping.repeated_rows,
            latest_time=self._linker.last_period.latest,
            has_dates=self.parser.has_dates,
            flag_never_varies=checks_flag and self.parser.flag.describes_episodes,
            sampled_rows=self._sampled_rows,
            as_of=self.parser.as_of,
        )

    def _ask(self, log_facts: LogFacts) -> None:
        for diagnostic in self.parser.diagnostics:
            question = diagnostic.question(log_facts)
            if question is not None:  # the answer may settle the later diagnostics, so they wait for the next reading
                raise OpenQuestions(question)

    def _rows(self) -> Iterator[Rows]:
        parsed: Generator[Rows, None, None] = self._cleanup.enter_context(closing(read_ahead(self.parser.rows(), len)))
        if self._sorts:
            parsed = self._cleanup.enter_context(
                closing(read_ahead(sorted_rows(parsed, self.inputs.options.batch_size), len))
            )
        yield from map(self._in_one_segment, self._dropping.kept(parsed))
        if self.parser.segments is not None:
            self.parser.segments.check_none_showed_late()
        as_of = self.parser.as_of
        if not self._earlier_rows + self.parser.rows_read:
            if as_of is not None and as_of.rows_left_out:
                raise as_of.nothing_left()
            raise EmptyTable(f"{self.inputs.names[-1]} is empty: it has a header but no rows.")

    def _in_one_segment(self, rows: Rows) -> Rows:
        segments = self.parser.segments
        if segments is None or rows.segment is None:
            return rows
        if not self.inputs.has_ids:
            if "next_state" not in self.inputs.roles:
                segments.check_walks(rows.segment, closes_walk(rows, self.parser.states))
            return rows
        settled = segments.by_episode(rows)
        if self.parser.resumed.context.holds(rows.position[settled.segment != rows.segment]).any():
            raise InputError(
                "Stored counts have some steps of an episode in another segment than its first. Count the logs "
                "together, or add each log to the counts of those before it."
            )
        return settled

    def _passed_on(self, pieces: Iterable[Steps], followers: Sequence[Follower]) -> Iterator[Steps]:
        for steps in pieces:
            for follower in followers:
                follower.add(steps)
            context = self.parser.resumed.context
            if context:
                steps = steps.take(~context.holds(steps.position))
            if len(steps):
                self._note(steps.state, steps.outcome, steps.weight)
                yield steps

    def _note(self, state: Ints, outcome: Ints, weight: Floats | None) -> None:
        self._tally.add(outcome, weight)
        if self._label_use is not None:
            self._label_use.add(state, outcome)
