"""A log that has been read and validated once, and can be replayed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

import polars as pl

from statevalue._support.arrays import Ints
from statevalue.errors import InputError
from statevalue.logs.coding.other_columns import OtherColumns
from statevalue.logs.episodes.first_states import EpisodeNumbers
from statevalue.logs.episodes.walks import MOST_REPEATED_STEPS, Walks, in_order
from statevalue.logs.inputs import Request, Wants, open_log_sources
from statevalue.logs.linking.newest_first import mirrored
from statevalue.logs.open_ends import OpenEnds
from statevalue.logs.overview import Overview
from statevalue.logs.reader import Reader, read
from statevalue.logs.schema.asking import OpenQuestions, Question
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.spool import Spool
from statevalue.logs.states import States
from statevalue.logs.steps import SURVIVED, Steps
from statevalue.tables.batch import Table
from statevalue.tables.cells.times import Clock
from statevalue.tables.sources import STANDARD_INPUT, each_source

_STEPS_ALONE = Wants()


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a log came from: enough to name the command that read it, and to keep a result from overwriting it."""

    paths: list[Path]
    options: LogOptions

    @classmethod
    def of(cls, source: object, options: LogOptions) -> Self:
        named = [each for each in each_source(source) if isinstance(each, str | PathLike) and each != STANDARD_INPUT]
        paths = [Path(each).expanduser().absolute() for each in named]
        return cls([path for path in paths if path.is_file() or path.is_dir()], options)


@dataclass(frozen=True, eq=False)
class Log:
    states: States
    batches: Iterable[Steps]  # in no special order; they can be gone through any number of times
    overview: Overview
    origin: Origin
    question_about_order: Question | None  # which only a job that follows the order of the steps has to ask
    clock: Clock
    episode_ids: pl.Series | None = None
    actions: pl.Series | None = None  # the labels of the steps' actions
    columns: OtherColumns | None = None
    reversed_ranges: Sequence[range] = ()  # the positions of the tables that were read from the bottom up

    @property
    def has_ids(self) -> bool:
        return self.overview.episodes is not None

    def rows_of(self, steps: Steps) -> Ints:
        """Return where each step's row stands in the log's tables, and so among its `columns`."""
        return mirrored(steps.position, self.reversed_ranges)

    def by_episode(self) -> Iterator[Steps]:
        """Replay the steps. In a log with no episode column, each walk is numbered as an episode."""
        numbers = EpisodeNumbers(has_ids=self.has_ids)
        for steps in self.batches:
            yield replace(steps, episode=numbers.of(steps))

    def check_order_is_known(self) -> None:
        if self.question_about_order:
            raise OpenQuestions(self.question_about_order)

    def walks(self, *, follows_order: bool) -> Walks:
        """Return all steps in memory. `follows_order` says that the job depends on which step follows which."""
        if follows_order:
            self.check_order_is_known()
        steps = self.written_out(in_order(Steps.concatenate(list(self.batches))))
        return Walks.of(self.states, steps, has_ids=self.has_ids, episode_ids=self.episode_ids)

    def written_out(self, steps: Steps) -> Steps:
        """Take some of the steps, in order. If they are periods, give each silent one a step of its own."""
        if self.overview.time_spec.every is None or steps.weight is None:
            return steps
        if steps.weight.sum() > MOST_REPEATED_STEPS:
            raise InputError(
                f"This follows each period, and there are {steps.weight.sum():,.0f} where it takes at most "
                f"{MOST_REPEATED_STEPS:,}. Use a longer `--every`, or fewer episodes."
            )
        return steps.one_by_one()

    @property
    def has_counted_paths(self) -> bool:
        return bool(self.origin.options.path) and "count" in self.overview.roles

    def single_walks(self) -> Walks:
        """Return the walks in order, with each counted path as often as it occurred."""
        walks = self.walks(follows_order=True)
        if self.has_counted_paths:
            return walks.one_by_one()
        return walks


def finished_log(reader: Reader, batches: Iterable[Steps], overview: Overview, origin: Origin) -> Log:
    """Gather what a reader found. The episodes' ids are left behind, since they may take much memory."""
    parser = reader.parser
    log = Log(reader.states.states(), batches, overview, origin, parser.question_about_order, reader.clock)
    log = replace(log, columns=parser.other_columns, reversed_ranges=parser.reversed_ranges)
    if reader.inputs.wants.actions is not None:
        log = replace(log, actions=parser.actions.series)
    if overview.time_spec.every is not None and reader.inputs.wants.columns is not None:
        log = replace(log, columns=None, episode_ids=parser.episodes.ids)  # a period is no row of the log
    return log


def read_log(source: object, options: LogOptions, wants: Wants = _STEPS_ALONE) -> Log:
    """Read a whole log into memory, for a learner."""
    with open_log_sources(source, options) as sources:
        request = Request(sources.table_groups(), options, wants, sources.passed_over)
        return read(request, partial(_collect, origin=Origin.of(source, options), is_whole=True))


def spool_log(source: object, options: LogOptions, wants: Wants) -> Log:
    """Read a whole log, whose steps go to disk once they are many."""

    def consume(reader: Reader) -> Log:
        batches = Spool(reader.all_steps())
        return finished_log(reader, batches, reader.validate(is_whole=True), Origin.of(source, options))

    with open_log_sources(source, options) as sources:
        return read(Request(sources.table_groups(), options, wants, sources.passed_over), consume)


def _collect(reader: Reader, origin: Origin, *, is_whole: bool) -> Log:
    batches = [Steps.concatenate(list(reader.all_steps()))]
    log = finished_log(reader, batches, reader.validate(is_whole=is_whole), origin)
    log.overview.time_spec.check_steps_are_alike("This method")
    return replace(log, episode_ids=reader.parser.episodes.ids)


@dataclass(frozen=True)
class Piece:
    """The next piece of a log that goes on."""

    walks: Walks  # the steps that are settled
    open_steps: Steps  # the last rows that a later piece may continue, as they stand for now
    ends: OpenEnds | None  # those same rows, to resume from


def _check_follows_on(steps: Steps, resumed_rows: int) -> None:
    is_resumed = steps.position[1:] < resumed_rows
    if (is_resumed & (steps.episode[1:] == steps.episode[:-1])).any():
        raise InputError(
            "An episode has rows from before its last row in the piece before, which has been learnt from already. "
            "Pass the pieces in order of time, or `fit` the whole log."
        )


def read_piece(
    source: object, options: LogOptions, wants: Wants, earlier: OpenEnds | None, *, follows_order: bool
) -> Piece:
    if options.gap or options.infers_endings or options.history > 1 or options.period or options.as_of is not None:
        raise InputError(
            "`--ends-after`, `--history`, `--every`, `--as-of` and rows that are payments or events need the whole "
            "log. Use `fit`, or add up `count`s."
        )

    if options.after_end == "ignore" and options.last_row != "ends":
        raise InputError("`--after-end ignore` needs whole episodes. Use `fit`, or add each piece to stored counts.")

    def consume(reader: Reader) -> Piece:
        log = _collect(reader, Origin.of(source, options), is_whole=False)
        walks = log.walks(follows_order=follows_order)
        if earlier is not None:
            _check_follows_on(walks.steps, earlier.rows.height)
        is_open = (walks.steps.outcome <= SURVIVED) & ~walks.steps.closes
        if "next_state" in reader.inputs.roles or options.files == "separate" or not is_open.any():
            return Piece(walks, walks.steps.take(slice(0)), None)
        open_steps = walks.steps.take(is_open)
        return Piece(walks.part(~is_open), open_steps, reader.last_rows("the last piece", open_steps.episode))

    with open_log_sources(source, options) as sources:
        groups: list[list[Table | OpenEnds]] = [list(group) for group in sources.table_groups()]
        if earlier is not None:
            groups[0].insert(0, earlier)
        return read(Request(groups, options, wants, sources.passed_over), consume)
