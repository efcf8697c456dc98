"""Reads a log from its sources and yields its steps."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Array, Floats, Ints
from statevalue._support.labels import BLANK
from statevalue._support.threads import read_ahead
from statevalue.errors import EmptyTable, InputError, plural
from statevalue.logs.columns import Roles, check_same_roles, find_roles, wanted_names
from statevalue.logs.episodes import Episodes
from statevalue.logs.fringe import Fringe
from statevalue.logs.linker import HOW_TO_DECIDE, Linker, OutOfOrder
from statevalue.logs.options import LogOptions
from statevalue.logs.paths import Paths
from statevalue.logs.rows import CellReader, OpenRows, Rows
from statevalue.logs.sorting import in_time_order
from statevalue.logs.states import States
from statevalue.logs.steps import Steps
from statevalue.logs.stored_counts import (
    KINDS,
    ROW,
    fringe_tables,
    outcome_codes,
    stored_among,
    transitions_in,
    under_stored_rules,
)
from statevalue.storage.files import Stored
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells import TRUE, UNKNOWN
from statevalue.tables.sources import Sources, open_sources
from statevalue.tables.times import Times, are_packed_dates

Output = TypeVar("Output")

ROLES = ("episode", "time", "state", "reward", "next_state", "terminated", "truncated", "count")

_FAR_BACK = 1 << 50


class Log:
    """An open log. After `read`, its attributes say what was found."""

    def __init__(self, sources: Sources, options: LogOptions, earlier: OpenRows | None = None) -> None:
        self.sources, self._earlier = sources, earlier
        self.stored = stored_among([table for group in sources.groups for table in group])
        self.options = options = under_stored_rules(options, self.stored) if self.stored else options
        self._groups = [
            [t if not options.path or isinstance(t, Stored) else Paths(t, options) for t in group]
            for group in sources.groups
        ]
        self.tables = [table for group in self._groups for table in group]
        self._roles = list(map(self._roles_of, self.tables))
        check_same_roles(self.tables, self._roles)
        self.roles: Roles = self._roles[0]
        self.follows_order = False  # set by methods that follow the rows' order even where next states are given
        self._check_roles()

    def _roles_of(self, table: Table) -> Roles:
        if isinstance(table, Stored | Paths):
            return {
                role: [role] for role in (table.description["roles"] if isinstance(table, Stored) else table.columns)
            }
        return find_roles(table, ROLES, ["state"] if self.options.goals else ["state", "reward"], self.options)

    def read(
        self, consume: Callable[[Iterator[Steps]], Output], *, keeps_fringe: bool = False, is_whole: bool = True
    ) -> Output:
        """Pass the log's steps to `consume`. If the rows prove out of order, it is called again from the start.

        With `keeps_fringe`, the rows that other pieces of the log could change are kept back for `fringe_table`.
        """
        with suppress(OutOfOrder), closing(self._steps(keeps_fringe, is_whole, sorts=False)) as steps:
            return consume(steps)
        with closing(self._steps(keeps_fringe, is_whole, sorts=True)) as steps:
            return consume(steps)

    def _start(self, keeps_fringe: bool, sorts: bool) -> None:
        self.rows = sum(table.description["rows"] for table in self.stored)
        self._row_states = States(self.options)
        self.episodes = Episodes(self.options)
        self.episodes.flag_varies = any(table.description["terminated_varies"] for table in self.stored)
        self.linker = Linker(self.options, self.roles, self._row_states, is_sorted=sorts)
        for transitions in map(transitions_in, self.stored):
            self.linker.tally.add_outcomes(outcome_codes(transitions), transitions["count"].to_numpy())
        self.states = self.linker.states
        self._fringe = Fringe(self.options.history, self.linker) if keeps_fringe else None
        self._times = Times(self.options.date_order)
        self._walk_is_open, self._position = False, 0
        self.notes: list[str] = []

    def _steps(self, keeps_fringe: bool, is_whole: bool, *, sorts: bool) -> Generator[Steps, None, None]:
        self._start(keeps_fringe, sorts)
        with closing(read_ahead(self._rows())) as batches:
            for batch in in_time_order(batches, self.options.batch_size) if sorts else batches:
                for rows in self._fringe.feed(batch) if self._fringe else [batch]:
                    yield from self.linker.feed(rows)
        if not self.rows:
            raise EmptyTable(f"{self.tables[0].name} is empty: it has a header but no rows.")
        if is_whole and "episode" in self.roles and "terminated" in self.roles:
            self.episodes.check_flag(self.roles["terminated"][0])
        if not keeps_fringe:
            yield from self.linker.finish()
            self._add_notes()

    def _rows(self) -> Generator[Rows, None, None]:
        if self._earlier is not None:
            yield self._resumed(self._earlier)
        done = 0
        for group in self._groups:
            if done:
                self.episodes.start_source()
            for table in group:
                for number, part in enumerate(fringe_tables(table) if isinstance(table, Stored) else [table]):
                    if number:
                        self.episodes.start_source(separate=True)
                    cells = CellReader(part, self._roles[done], self.options, self._row_states)
                    columns = cells.columns + ["counted"] * isinstance(table, Stored)
                    with closing(read_ahead(part.batches(columns, self.options.batch_size))) as batches:
                        for batch in batches:
                            yield self._placed(self._parse(batch, cells), batch if isinstance(table, Stored) else None)
                            progress.report("Reading", (done + batch.share_read) / len(self.tables))
                done += 1

    def _placed(self, rows: Rows, stored: Batch | None) -> Rows:
        """Number the rows. Those of stored counts get negative numbers, so that they can be told apart."""
        rows.position += self._position - (stored is not None) * _FAR_BACK
        self._position += len(rows)
        self.rows += len(rows) * (stored is None)
        if self.stored:
            rows.counted = np.zeros(len(rows), bool) if stored is None else stored.frame["counted"].to_numpy()
        return rows

    def stored_transitions(self) -> Iterator[tuple[Ints, Ints, Floats, Floats, Floats]]:
        """Yield the state, outcome, mean reward, count and spread of the transitions in stored counts."""
        for table in filter(len, map(transitions_in, self.stored)):
            state, following = (self.states.encode(table[name]) for name in ("state", "next_state"))
            mean, count, spread = (table[name].to_numpy() for name in ("reward_mean", "count", "reward_spread"))
            yield state, np.where(following == BLANK, outcome_codes(table), following), mean, count, spread

    def fringe_table(self) -> pl.DataFrame:
        assert self._fringe is not None
        rows, labels = self._fringe.rows(), self._row_states.labels.rechunk()
        source, ids = self.episodes.identify(rows.episode)
        columns: dict[str, Any] = {"source": source, "counted": rows.counted}
        for role in self.roles:
            column = pl.Series(getattr(rows, role))
            if role in ("state", "next_state"):
                column = labels.gather(column.replace(BLANK, None))
            elif role in ("terminated", "truncated"):
                column = column.replace(UNKNOWN, None).cast(pl.Boolean)
            columns[role] = (
                ids if role == "episode" else self._times.restored(column.to_numpy()) if role == "time" else column
            )
        return pl.DataFrame({ROW + name: column for name, column in columns.items()}).with_columns(
            kind=pl.lit("row", KINDS)
        )

    def open_rows(self, steps: Steps) -> OpenRows:
        """Return the rows of some steps by label, so that the next piece of the log can take them up."""
        ids = self.episodes.labels.gather(steps.episode) if "episode" in self.roles else None
        states = self.states.labels.gather(steps.state)
        return OpenRows(sorted(self.roles), ids, states, steps.reward, steps.time, self._times.origin)

    def _resumed(self, earlier: OpenRows) -> Rows:
        if earlier.roles != sorted(self.roles):
            raise InputError(f"The pieces of one log need the same columns. The last had {', '.join(earlier.roles)}.")
        self._times.origin = earlier.time_origin
        size = len(earlier.reward)
        terminated, truncated = (np.zeros(size, np.int8) if role in self.roles else None for role in ROLES[5:7])
        state, episode = self._row_states.encode(earlier.state), self.episodes.resume(earlier.episode)
        return Rows(state, earlier.reward, episode, np.arange(-size, 0), earlier.time, None, terminated, truncated)

    def _parse(self, batch: Batch, cells: CellReader) -> Rows:
        roles, size = cells.roles, batch.frame.height
        state = cells.state(batch)
        has_ids = "episode" in roles
        episode = self.episodes.encode(
            batch,
            roles["episode"][0] if has_ids else None,
            strip=cells.table.is_text,
            order_matters=(self.linker.needs_order or self.follows_order)
            and (has_ids or "time" in roles or self._walk_is_open),
        )
        rows = Rows(state, cells.reward(batch, state), episode, np.arange(size))
        rows = replace(
            rows,
            time=self._time(batch, cells) if "time" in roles else None,
            next_state=cells.next_state(batch),
            terminated=cells.flag(batch, "terminated"),
            truncated=cells.flag(batch, "truncated"),
            count=cells.amount(batch, "count") if "count" in roles else None,
        )
        self._walk_is_open = not self._is_flagged(rows.take(slice(-1, None)))[0]
        if has_ids and rows.terminated is not None:
            self.episodes.watch_flag(episode, rows.terminated)
        if rows.next_state is not None and not (self.options.last_row or self.options.gap):
            unflagged = rows.terminated is None or rows.terminated == UNKNOWN
            if (undecided := (rows.next_state == BLANK) & unflagged).any():
                problem = f"the next state is blank, and nothing says whether the episode ended. {HOW_TO_DECIDE}"
                batch.refuse(undecided & ~self._is_flagged(rows), lambda _: problem)
        return rows

    def _is_flagged(self, rows: Rows) -> Array:
        flagged = self._row_states.is_terminal[rows.state]
        for flag in (rows.terminated, rows.truncated):
            if flag is not None:
                flagged |= flag == TRUE
        return flagged

    def _time(self, batch: Batch, cells: CellReader) -> Array:
        time = self._times.read(batch, cells.roles["time"][0], cells.numbers)
        if (gap := self.options.gap) and gap.has_unit != self._times.are_dates:
            advice = "Give it in the same numbers, with no unit" if gap.has_unit else "Give it a unit, as in 30m or 31d"
            raise InputError(f"The times are {self._times.kind}, which `--ends-after` does not match. {advice}.")
        if gap and not gap.has_unit and are_packed_dates(time):
            raise InputError(
                "The times look like dates written as numbers, such as 202412, and the gap from that to 202501 is not "
                "one month. Write them as 2024-12 or 2024-12-31, and give `--ends-after` a unit, as in 31d."
            )
        return time

    def _check_roles(self) -> None:
        roles, options = self.roles, self.options
        if "count" in roles and "next_state" not in roles:
            raise InputError(
                f"The column {roles['count'][0]!r} would make a row stand for several steps, which needs a column "
                "'next_state'. Name that with `--next-state COLUMN` or, if it counts something else, pass `--count ''`."
            )
        if options.reward_on == "arrive" and "next_state" in roles:
            raise InputError(
                "With a column 'next_state' each row is a whole step, and its reward belongs to that step. Leave out "
                "`--reward-on arrive`, or pass `--next-state ''` to follow the order of the rows."
            )
        if "count" in roles and options.history > 1:
            raise InputError("Rows with a count have lost the order of their steps, which `--history` needs.")
        if options.gap and "time" not in roles:
            raise InputError("`--ends-after` decides by time, and there is no column 'time'. Pass `--time COLUMN`.")
        if options.terminated_means == "episode" and not {"episode", "terminated"} <= roles.keys():
            raise InputError("`--terminated-means episode` needs the columns 'episode' and 'terminated'.")

    def _add_notes(self) -> None:
        tally = self.linker.tally
        self.notes += self._row_states.lookalike_notes()
        if tally.unfinished:
            self.notes.append(
                "Nothing is terminated at the log's latest time, which is too unlikely to be chance. That period "
                f"was taken as unfinished, and its {plural(tally.unfinished, 'last row')} as cut."
            )
        if tally.first_rewards:
            self.notes.append(
                f"Not counted: {plural(tally.first_rewards, 'first reward')} other than 0. With rewards on arrival, "
                "an episode's first reward belongs to no step."
            )
        if passed_over := self.sources.passed_over:
            self.notes.append(f"Not read: {plural(len(passed_over), 'file')} of other kinds, such as {passed_over[0]}.")


@contextmanager
def open_log(source: Any, options: LogOptions, earlier: OpenRows | None = None) -> Iterator[Log]:
    with open_sources(
        source, wanted_names(ROLES, options) | {str(options.path).casefold()}, options.encoding, options.sheet
    ) as sources:
        yield Log(sources, options, earlier)
