"""Turns a log's tables into rows, and rows back into labels for the next piece to resume."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Array, Flags, Floats, Ints
from statevalue._support.compiled import expect_rows
from statevalue._support.label_codes import Labels, labels_of
from statevalue._support.labels import BLANK, as_text, cleaned, combine
from statevalue._support.threads import read_ahead
from statevalue.errors import InputError
from statevalue.logs.coding.amounts import LatestAmounts
from statevalue.logs.coding.blanks import BlankRewards, BlankWords
from statevalue.logs.coding.cells import CellReader, joined_time
from statevalue.logs.coding.covariates import CovariateCoder
from statevalue.logs.coding.episodes import EpisodeCoder, FlagWatch
from statevalue.logs.coding.other_columns import OtherColumns
from statevalue.logs.coding.segments import SegmentCoder
from statevalue.logs.diagnostics.diagnostic import Parsed
from statevalue.logs.diagnostics.listed import diagnostics_for
from statevalue.logs.episodes.sample import Sampler
from statevalue.logs.hindsight import MAY_END_AFTER_AS_OF, ActiveAfterAsOf, Hindsight
from statevalue.logs.inputs import Inputs, LogPart
from statevalue.logs.kinds.paths import Paths
from statevalue.logs.kinds.periods import closes_walk
from statevalue.logs.linking.newest_first import ListedNewestFirst, TableOrder, from_the_bottom_up
from statevalue.logs.open_ends import OpenEnds, Resumed, SampledRows
from statevalue.logs.rows import Rows
from statevalue.logs.schema.as_of import AsOf
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.gap import Gap
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.stopwatch import Stopwatch
from statevalue.logs.states import StateCoder
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells.numbers import FALSE, UNKNOWN
from statevalue.tables.cells.numeric_dates import are_packed_dates
from statevalue.tables.cells.times import NUMBERS, ZONED, Clock, Times
from statevalue.tables.formats.typed import InMemory, Pieces


class Parser:
    """One pass over the inputs. Its attributes say what was found so far."""

    def __init__(self, inputs: Inputs, hindsight: Hindsight) -> None:
        self._hindsight = hindsight
        self._inputs = inputs
        self._options = inputs.options
        self.states = StateCoder(self._options.goals, self._options.terminals)
        self.episodes = EpisodeCoder()
        self.actions = Labels()
        self.segments: SegmentCoder | None = None
        if "segment" in inputs.roles:
            self.segments = SegmentCoder(self._options.segment_columns, self._options.segment_from, hindsight.segments)
        self.flag = FlagWatch()
        self.amounts = LatestAmounts()
        self.covariates = CovariateCoder(self._options.covariate_columns)
        self.resumed = Resumed()
        self.diagnostics = diagnostics_for(inputs, self.states)
        known_states = [*hindsight.words_that_are_states, *self._options.goals, *self._options.terminals]
        self.blank_words = BlankWords(self.states, len(inputs.roles.get("state", [])), known_states)
        self.blank_rewards = BlankRewards()
        self.rows_read = 0  # resumed rows are not among them
        self.question_about_order: Question | None = None  # for any job that follows the order of the steps
        self._times = Times(
            self._options.date_order, needs_dates=self._options.needs_dates or hindsight.times_are_dates
        )
        self._times.shows_offsets |= self._options.follows_calendar
        self.as_of: AsOf | None = None
        if self._options.as_of is not None:
            self.as_of = AsOf(str(self._options.as_of), self._options.date_order)
        self.stopwatch = Stopwatch(self._options, lambda: self.clock, self.as_of)
        self.other_columns: OtherColumns | None = None
        if inputs.wants.columns is not None:
            self.other_columns = OtherColumns()
        self.sampler: Sampler | None = None
        if inputs.is_sampled:
            self.sampler = Sampler(self.episodes, has_ids=inputs.has_ids)
        self.reversed_ranges: list[range] = []  # the positions of the tables that are read from the bottom up
        self._newest_first: set[int] = set()
        self._ids_after_as_of: list[pl.Series] = []
        self._position = 0
        self._walk_is_open = False

    @property
    def clock(self) -> Clock:
        return self._times.clock

    @property
    def has_dates(self) -> bool:
        return self._times.kind not in (None, NUMBERS)

    @property
    def notes(self) -> list[str]:
        if not self.reversed_ranges or self._options.ties:
            return []
        return [
            "The rows are listed newest first, so those of an episode that share a time were read from the bottom "
            "up. If they are listed in the order in which they happened, pass `--ties top-down`."
        ]

    def rows(self) -> Generator[Rows, None, None]:
        parts = self._inputs.parts
        for done, part in enumerate(parts):
            if done and (self._options.path or self._inputs.numbers_its_episodes):
                self.episodes.start_source("separate")
            elif done and part.starts_source:
                self.episodes.start_source(self._options.files)
            if isinstance(part.table, OpenEnds):
                yield from map(self._as_linked, self._resume(part.table, part))
                continue
            batches = self._read(part.table, part, done)
            if self._options.ties == "bottom-up" or done in (self._hindsight.newest_first or ()):
                batches = from_the_bottom_up(batches, self.reversed_ranges)
            elif "time" in part.roles and not self._options.ties and self._hindsight.newest_first is None:
                batches = self._with_order_judged(batches, done)
            for rows in batches:
                if self.sampler is not None:
                    self.sampler.add(rows)
                yield self._as_linked(rows)
        if self._newest_first:
            raise ListedNewestFirst(self._newest_first)
        if self._ids_after_as_of:
            raise ActiveAfterAsOf(pl.concat(self._ids_after_as_of).unique())

    def _as_linked(self, rows: Rows) -> Rows:
        return rows if rows.covariates is None or self._inputs.links_covariates else replace(rows, covariates=None)

    def _with_order_judged(self, batches: Iterator[Rows], number: int) -> Iterator[Rows]:
        order = TableOrder()
        for rows in batches:
            order.add(rows)
            yield rows
        if order.has_ties_in_reverse(self.states):
            self._newest_first.add(number)

    def open_ends(self, name: str, rows: Rows, is_context: Flags) -> OpenEnds:
        sample = None
        if self.sampler is not None:
            sampled = self.sampler.rows() or rows.take(slice(0))
            sample = SampledRows(self._labelled(sampled), self.sampler.thinnings)
        return OpenEnds(
            name,
            list(self._inputs.roles),
            self._labelled(rows).insert_column(1, pl.Series("context", is_context)),
            self._times.kind,
            self.flag.varies,
            self.blank_words.all_blanked,
            sample,
        )

    def _labelled(self, rows: Rows) -> pl.DataFrame:
        source, ids = self.episodes.identify(rows.episode)
        labels = self.states.labels.rechunk()
        columns = {"source": pl.Series(source)}
        for role in self._inputs.roles:
            if role == "covariate":
                assert rows.covariates is not None
                columns |= self.covariates.labelled(rows.covariates)
                continue
            cells: Array = self.amounts.of(rows.episode) if role == "amount" else getattr(rows, role)
            if role == "episode":
                columns[role] = pl.Series(ids)
            elif role == "time":
                columns[role] = self._times.to_absolute(cells)
            elif role in ("state", "next_state"):
                columns[role] = labels.gather(pl.Series(cells).replace(BLANK, None))
            elif role == "segment" and self.segments is not None:
                columns[role] = self.segments.labels_of(cells)
            elif role == "action":
                columns[role] = labels_of(cells, self.actions.series)
            elif role in ("terminated", "truncated"):
                columns[role] = pl.Series(cells).replace(UNKNOWN, None).cast(pl.Boolean)
            else:
                columns[role] = pl.Series(cells, nan_to_null=role == "amount")
        if rows.utc_offset is not None:
            columns["utc_offset"] = pl.Series(rows.utc_offset)
        return pl.DataFrame(columns)

    def _read(self, table: Table, part: LogPart, number: int) -> Iterator[Rows]:
        cells = CellReader(table, part.roles, self._options, self.states)
        watched = [column for diagnostic in self.diagnostics for column in diagnostic.columns(part)]
        columns = list(dict.fromkeys([*cells.columns, *part.kept_columns, *watched]))
        labels = {name for role in ("state", "next_state", "action", "segment") for name in part.roles.get(role, [])}
        scalars = [name for name in cells.columns if name not in labels]
        as_written = [*part.kept_columns, *watched]
        with closing(read_ahead(cells.batches(columns, self._options.batch_size, as_written), len)) as batches:
            for batch in batches:
                expect_rows((self.rows_read + batch.frame.height) / (batch.share_read or 1.0))
                batch = batch.with_scalars(scalars)
                batch, rows = self._parse_with_time(batch, cells)
                if rows is None:
                    continue
                self._follow(rows)
                self._note_amounts(batch, rows, cells)
                self.blank_rewards.see_parsed(batch, rows)
                parsed = Parsed(batch, part, cells.numbers, rows, closes_walk(rows, self.states))
                for diagnostic in self.diagnostics:
                    diagnostic.see_parsed(parsed)
                self._keep_columns(batch, table, part)
                self.rows_read += len(rows)
                yield rows
                progress.report("Reading", (number + batch.share_read) / len(self._inputs.parts))

    def _resume(self, ends: OpenEnds, part: LogPart) -> Iterator[Rows]:
        self.flag.varies |= ends.flag_varies
        self.blank_words.blanked_earlier.update(ends.blanked_words)
        for number, source in enumerate(ends.by_source(self._options.history)):
            if number:
                self.episodes.start_source("separate")
            for batch, rows in self._stored_rows(source, ends, part):
                self._follow(rows)
                is_context = batch.frame["context"].to_numpy()
                self.resumed.add(rows.position, is_context=is_context, is_relied_on=batch.frame["relied_on"].to_numpy())
                yield rows
            if self.sampler is not None and ends.sample is not None:
                sampled = ends.sample.rows.filter(source=source["source"][0])
                for _, rows in self._stored_rows(sampled, ends, part):
                    self.sampler.add(rows)
        if self.sampler is not None and ends.sample is not None:
            self.sampler.thin_to(ends.sample.thinnings)

    def _stored_rows(self, frame: pl.DataFrame, ends: OpenEnds, part: LogPart) -> Iterator[tuple[Batch, Rows]]:
        table = InMemory(frame, ends.name)
        cells = CellReader(table, part.roles, self._options, self.states)
        for batch in table.batches(table.columns, self._options.batch_size):
            rows = self._parse(batch, cells, is_stored=True)
            if "time" in part.roles:
                rows.time = self._times.read_absolute(batch, "time", ends.time_kind)
                rows.utc_offset = self._utc_offsets(len(rows), batch.frame.get_column("utc_offset", default=None))
                if self.as_of is not None and not self.as_of.keeps(rows.time, rows.utc_offset, self.clock).all():
                    raise InputError(
                        f"{ends.name} holds steps from after {self.as_of.spelled}, which cannot be taken out again. "
                        "Count the log with that `--as-of`."
                    )
            self._note_amounts(batch, rows, cells)
            yield batch, rows

    def _note_amounts(self, batch: Batch, rows: Rows, cells: CellReader) -> None:
        if "amount" in cells.roles:
            self.amounts.add(rows, cells.numbers.finite(batch, cells.roles["amount"][0], blank=np.nan))

    def _parse_with_time(self, batch: Batch, cells: CellReader) -> tuple[Batch, Rows | None]:
        """Return the part of the batch that is not after `--as-of`, and its rows if it has any."""
        if self.as_of is None:
            rows = self._parse(batch, cells)
            if "time" in cells.roles:
                rows.time = self._read_time(batch, cells)
                rows.utc_offset = self._utc_offsets(len(rows), self._times.utc_offsets)
            return batch, rows
        time = self._read_time(batch, cells)
        offset = self._utc_offsets(len(time), self._times.utc_offsets)
        is_kept = self.as_of.keeps(time, offset, self.clock)
        still_active = self._hindsight.active_after_as_of
        if self._options.terminated_means == "episode" and still_active is None and not is_kept.all():
            self._note_later_rows(batch.filter(~is_kept), cells)
        if not is_kept.any():
            return batch, None
        if not is_kept.all():
            batch = batch.filter(is_kept)
            time = time[is_kept]
            offset = None if offset is None else offset[is_kept]
        rows = replace(self._parse(batch, cells), time=time, utc_offset=offset)
        if still_active is not None and rows.terminated is not None:
            goes_on = _ids_as_text(batch, cells).is_in(still_active.implode()).to_numpy()
            rows.terminated = np.where(goes_on, FALSE, rows.terminated).astype(rows.terminated.dtype)
        return batch, rows

    def _note_later_rows(self, batch: Batch, cells: CellReader) -> None:
        if self._options.files == "separate" or not self._inputs.can_be_read_afresh:
            raise InputError(MAY_END_AFTER_AS_OF)
        self._ids_after_as_of.append(_ids_as_text(batch, cells).unique())

    def _parse(self, batch: Batch, cells: CellReader, *, is_stored: bool = False) -> Rows:
        """Read every role but the time."""
        state = cells.state(batch)
        episode = self._read_episode(batch, cells)
        self.blank_words.see_states(state)
        next_state = self._read_next_state(batch, cells, state)
        segment = None
        if self.segments is not None:
            columns = [batch.frame[name] for name in cells.roles["segment"]]
            segment = self.segments.encode(columns, strip=cells.table.is_text)
        covariates = None
        if "covariate" in cells.roles:
            covariates = self.covariates.encode(
                batch, cells.roles["covariate"], cells.numbers, strip=cells.table.is_text, is_stored=is_stored
            )
        wanted = self._inputs.wants.actions
        action = cells.action(batch, self.actions, may_be_blank=wanted is not None and wanted.allows_blanks)
        return Rows(
            state=state,
            reward=cells.reward(
                batch,
                state,
                may_be_blank=self._options.reward_on == "leave"
                and not self._options.period
                and not self._inputs.is_of_payments,
            ),
            episode=episode,
            position=np.arange(self._position, self._position + len(state)),
            next_state=next_state,
            terminated=cells.flag(batch, "terminated"),
            truncated=cells.flag(batch, "truncated"),
            count=cells.amount(batch, "count"),
            action=action,
            propensity=cells.propensity(batch, action),
            ratio=cells.amount(batch, "ratio"),
            segment=segment,
            covariates=covariates,
        )

    def _read_next_state(self, batch: Batch, cells: CellReader, state: Ints) -> Ints | None:
        if isinstance(cells.table, Paths) and "next_state" in cells.roles:
            return np.where(batch.frame["next_state"].to_numpy(), np.roll(state, -1), np.int32(BLANK))
        next_state = cells.next_state(batch)
        return None if next_state is None else self.blank_words.next_states(next_state)

    def _follow(self, rows: Rows) -> None:
        self._position += len(rows)
        self._walk_is_open = not closes_walk(rows.take(slice(-1, None)), self.states)[0]
        may_describe_episodes = self._inputs.has_ids and self._options.terminated_means != "step"
        if may_describe_episodes and rows.terminated is not None and not self.flag.varies:
            self.flag.add(rows.episode, rows.is_terminated(), self.episodes.count)

    def _read_episode(self, batch: Batch, cells: CellReader) -> Ints:
        if "episode" not in cells.roles:
            if self._walk_is_open or "time" in cells.roles:
                self._ask_about_order(self.episodes.question_about_unnamed())
            return self.episodes.encode_unnamed(batch.frame.height)
        columns = cells.roles["episode"]
        if batch.file_starts is not None and self._inputs.files_are_sources:
            self.episodes.start_source(None)
        codes = self.episodes.encode(batch, columns, strip=cells.table.is_text)
        if self.question_about_order is None:
            self._ask_about_order(
                self.episodes.question_about(batch, columns[0], codes, files_are_sources=self._inputs.files_are_sources)
            )
        return codes

    def _ask_about_order(self, question: Question | None) -> None:
        if question is not None and self._inputs.needs_order:
            raise OpenQuestions(question)
        self.question_about_order = self.question_about_order or question

    def _read_time(self, batch: Batch, cells: CellReader) -> Floats:
        time = self._times.read(joined_time(batch, cells.roles["time"]), cells.roles["time"][0], cells.numbers)
        for option, span in self._options.spans.items():
            _check_fits(option, span, time, self.clock)
        if self._options.working_clock and not self.clock.has_dates:
            raise InputError(
                f"The times are {self.clock.kind}, and `--working-hours` needs dates. Name those with `--time`."
            )
        if self._options.measure == "time" and not self._options.spans.keys() & {"per", "every"} and self.has_dates:
            choices = [Choice("per", "1d", "in days"), Choice("per", "1h", "in hours"), Choice("per", "1y", "in years")]
            raise OpenQuestions(Question("`--measure time` needs a unit.", choices))
        return time

    def _utc_offsets(self, size: int, shown: Array | pl.Series | None) -> Array | None:
        gap = self._options.gap
        is_needed = (gap is not None and gap.is_in_days) or (
            self._options.follows_calendar and self.clock.kind == ZONED
        )
        if not is_needed:
            return None
        if shown is None:
            return np.zeros(size, np.int16)
        return np.asarray(shown, np.int16)

    def _keep_columns(self, batch: Batch, table: Table, part: LogPart) -> None:
        if self.other_columns is not None:
            kept = pl.DataFrame([batch.frame[own].alias(name) for own, name in part.kept_columns.items()])
            self.other_columns.add(kept, is_text=table.is_text, is_in_memory=isinstance(table, InMemory | Pieces))


def _ids_as_text(batch: Batch, cells: CellReader) -> pl.Series:
    ids = combine([batch.frame[name] for name in cells.roles["episode"]], strip=cells.table.is_text)
    return cleaned(as_text(ids), cells.table.is_text)


def _check_fits(option: str, span: Span | Gap, time: Floats, clock: Clock) -> None:
    mismatch = f"The times are {clock.kind}, which `--{option}` does not match."
    if span.unit is not None and clock.kind == NUMBERS:
        raise InputError(f"{mismatch} Give it in the same numbers, with no unit.")
    if span.unit is None and clock.kind != NUMBERS:
        raise InputError(f"{mismatch} Give it a unit, as in 30m or 31d.")
    if span.unit is None and are_packed_dates(time):
        raise InputError(
            "The times look like dates written as numbers, such as 202412, and the gap from that to 202501 is not "
            f"one month. Give `--{option}` a unit, as in 31d."
        )
    if option == "every" and isinstance(span, Span) and span.months and not clock.has_dates:
        raise InputError(f"{mismatch} Months need dates, so give it in days or hours.")
