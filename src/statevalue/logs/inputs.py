"""What is to be read as one log: its tables in order, the role of each column, and the options."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, NamedTuple, cast

from statevalue.errors import InputError, option_with
from statevalue.logs.coding.covariates import stored_names
from statevalue.logs.kinds.paths import Paths
from statevalue.logs.kinds.spells import Spells
from statevalue.logs.open_ends import OpenEnds
from statevalue.logs.schema.as_of import LATEST
from statevalue.logs.schema.columns import (
    ActionColumns,
    Roles,
    check_same_roles,
    find_named,
    find_roles,
    unused_columns,
    wanted_names,
)
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.schema.spans import Span
from statevalue.logs.schema.stopwatch import Stopwatch
from statevalue.logs.schema.time_spec import CONVERSION, ORDERS, TimeSpec
from statevalue.tables.batch import Table
from statevalue.tables.cells.times import NUMBERS
from statevalue.tables.formats.joined import Joined, likeness
from statevalue.tables.formats.partitions import Partition
from statevalue.tables.formats.typed import InMemory, Pieces
from statevalue.tables.sources import Sources, open_sources

ROLES = ("episode", "time", "state", "reward", "next_state", "terminated", "truncated", "count")

_ADDED_ROLES = {"amount": "amount", "covariate": "covariate", "segment": "by"}  # each with its option
_FEWEST_JOINED = 2


@dataclass(frozen=True)
class Wants:
    """What a job asks of a log beyond its steps."""

    actions: ActionColumns | None = None
    keeps_stored_actions: bool = False  # if stored counts have actions, they are wanted
    ratio: str | None = None  # the column of importance ratios; "" says that there is none
    may_use_ratios: bool = False
    columns: Sequence[str] | None = None  # other columns to keep; if empty, all that the log has
    has_features: bool = False  # states that never recur can still be valued
    current: bool = False  # the last step and the id of each episode that has not ended
    needs_rewards: bool = True
    needs_covariates: bool = False
    stores_rows: bool = False  # the open ends are to be kept, with all their cells
    every_row: bool = False  # counts are to keep the rows as they are
    purchases_suffice: bool = False  # if the rows are purchases, they need not be made into steps
    times_matter: bool = False  # steps that may be changes of status are read that way too
    refuses_models: bool = False  # the job takes a known model too, which must not be mistaken for a log
    sample: Literal["always", "if it may matter", "never"] = "never"  # of whole episodes


@dataclass(frozen=True)
class LogPart:
    """One table, or the open ends of an earlier piece."""

    table: Table | OpenEnds
    roles: Roles
    starts_source: bool  # it is the first of something that the user named
    kept_columns: dict[str, str]  # from the table's name for each to the log's

    @property
    def unused_columns(self) -> list[str]:
        if isinstance(self.table, OpenEnds):
            return []
        spent = self.table.columns_used if isinstance(self.table, Spells) else {}
        return unused_columns(self.table, {**self.roles, "spent": [name for names in spent.values() for name in names]})


def open_log_sources(source: object, options: LogOptions) -> AbstractContextManager[Sources]:
    wanted = wanted_names(ROLES, options)
    if options.path:
        wanted.add(options.path.casefold())
    for role in ("by", "covariate", "duration"):
        wanted.update(name.casefold() for name in options.column_names(role) or [])
    return open_sources(source, wanted, options.encoding, options.sheet)


@dataclass(frozen=True)
class Request:
    """The tables of each thing that the user named, and how they are to be read."""

    groups: Sequence[Sequence[Table | OpenEnds]]
    options: LogOptions
    wants: Wants
    passed_over: Sequence[Path]
    is_trial: bool = False  # some options are guesses, made to see which questions would follow
    is_a_slice: bool = False  # of a log that workers count side by side


def _check_is_no_model(table: Table, roles: Roles) -> None:
    chances = [name for name in unused_columns(table, roles) if name.strip().casefold() == "probability"]
    if chances and "next_state" in roles and "episode" not in roles:
        raise InputError(
            f"{table.name} has a column {chances[0]!r}, as a known model does. If it is one, pass "
            f"{option_with('probability', chances[0])}. If each row is a step that happened, pass `--probability ''`."
        )


class LogHeader(NamedTuple):
    """What the log's columns are called."""

    roles: Roles
    unused: list[str]
    lost_types: bool  # labels are text, as those of a CSV file or of histories are


class Inputs:
    """Finds the columns before any row is read."""

    def __init__(self, request: Request) -> None:
        self.options = request.options
        self.wants = request.wants
        self.is_trial = request.is_trial
        self.passed_over = list(request.passed_over)
        self.parts: list[LogPart] = []
        self._paths: list[Paths] = []
        self.spells: list[Spells] = []
        self.files_are_sources = False  # even those that are joined
        self._tables = [table for group in request.groups for table in group]
        self.names = [table.name for table in self._tables]
        self._join(request.groups)
        check_same_roles([part.table.name for part in self.parts], [part.roles for part in self.parts])
        self.roles = self.parts[0].roles
        goes_to_the_end = self.is_of_changes or self.is_of_purchases or self.options.rows in ("events", "payments")
        if goes_to_the_end and self.options.as_of is None and not self.options.last_row:
            self.options = replace(self.options, as_of=LATEST)

    @property
    def notes(self) -> list[str]:
        """Final only once the rows have been read."""
        encodings = {table.encoding for table in self._tables if not isinstance(table, OpenEnds)}
        notes = [f"The text was read as {name}." for name in sorted(filter(None, encodings))]
        return notes + list(dict.fromkeys(note for paths in self._paths for note in paths.notes))

    @property
    def columns_used(self) -> Roles:
        """By the names that the user knows."""
        if self.spells:
            added = {role: self.roles[role] for role in _ADDED_ROLES if role in self.roles}
            return self.spells[0].columns_used | added
        return self._paths[0].columns_used if self._paths else self.roles

    @property
    def numbers_its_episodes(self) -> bool:
        """Whether each table's rows are episodes with no ids, so that no two tables share one."""
        return bool(self.spells) and "episode" not in self.spells[0].columns_used

    @property
    def header(self) -> LogHeader:
        first = self.parts[0]
        is_text = isinstance(first.table, OpenEnds) or first.table.is_text  # counts keep labels as they were read
        return LogHeader(self.roles, first.unused_columns, is_text or self.options.history > 1)

    @property
    def has_ids(self) -> bool:
        return "episode" in self.roles

    @property
    def is_of_purchases(self) -> bool:
        return "state" not in self.roles and not self.is_of_payments

    @property
    def is_of_payments(self) -> bool:
        return bool(self.options.rows == "payments")

    @property
    def makes_no_steps(self) -> bool:
        return self.is_of_purchases and self.wants.purchases_suffice

    @property
    def keeps_every_row(self) -> bool:
        """Whether counts hold the rows themselves, since a later piece could change what any of them means."""
        is_by_kind = self.is_of_purchases or self.is_of_payments or self.options.infers_endings
        return is_by_kind or self.periods_may_be_changes or self.wants.every_row

    @property
    def links_covariates(self) -> bool:
        """Whether more than the sample needs them. Carrying them through the linking takes long."""
        return self.wants.current or self.wants.stores_rows or self.is_of_purchases

    @property
    def is_of_changes(self) -> bool:
        """Whether a state lasts until the next row. `--as-of` and `--measure time` imply it."""
        options = self.options
        if options.names_changes:
            return True
        if options.rows or options.period or options.gap or options.path or "next_state" in self.roles:
            return False
        return options.as_of is not None or options.measure == "time"

    @property
    def periods_may_be_changes(self) -> bool:
        """Whether `--every` makes steps of rows that pay nothing of their own, and only say when a state began."""
        options = self.options
        rows_pay = not options.goals and options.measure != "time"
        return bool(options.period) and not options.rows and not rows_pay and not self.is_of_purchases

    @property
    def has_marks(self) -> bool:
        """Whether truncated rows only say until when an episode was watched. One that pays is a step, unless told."""
        options = self.options
        rows_pay = options.measure == "steps" or bool(options.reward_roles and "reward" in self.roles)
        return "truncated" in self.roles and (options.names_changes or (self.is_of_changes and not rows_pay))

    def read_as_changes(self) -> LogOptions | None:
        """Return the options for a second reading, if these steps may be changes of status that are censored."""
        options = self.options
        if "next_state" in self.roles or not {"episode", "time"} <= self.roles.keys() or options.last_row:
            return None
        if options.history > 1 or self.wants.actions is not None:
            return None
        if self.periods_may_be_changes and (options.as_of is not None or "truncated" in self.roles):
            return replace(options, rows="changes")
        if options.goals and "truncated" in self.roles and not (self.has_elapsed or options.period or options.gap):
            return None if options.rows else replace(options, as_of=LATEST)
        return None

    @property
    def has_elapsed(self) -> bool:
        options = self.options
        return (
            self.is_of_changes
            or options.rows == "checkups"
            or (not options.period and bool(options.per or options.measure == "time"))
        )

    def time_spec(self, stopwatch: Stopwatch) -> TimeSpec:
        options, as_of = self.options, stopwatch.as_of
        times_are_numbers = stopwatch.clock().kind in (None, NUMBERS)
        per = options.unit_of_time
        if per is None and options.has_continuous_time and times_are_numbers:
            per = Span(1.0, None)
        return TimeSpec(
            reward=" + ".join(self.roles.get("reward", [ORDERS if self.is_of_purchases else "reward"])),
            measure=options.measure,
            per=per,
            every=options.period,
            as_of=as_of.spelled if as_of else None,
            overhang=stopwatch.overhang * (not self.has_marks),
            end=as_of.last if as_of else None,
            local_origin=stopwatch.clock().origin + (as_of.local_end - as_of.end if as_of else 0.0),
            ends_after=options.gap.size if options.gap else 0.0,
            tick=stopwatch.tick,
            has_elapsed=self.has_elapsed,
            is_of_changes=self.is_of_changes,
            names_changes=options.names_changes,
            horizon_is_time=options.has_continuous_time or (self.is_of_payments and options.every is not None),
            has_marks=self.has_marks,
            forecast_step=None if options.period else options.every_span,
            reward_per=options.rate_span,
            working_clock=options.working_clock,
            times_are_numbers=times_are_numbers,
            pays_on_arrival=options.reward_on == "arrive" or CONVERSION in options.terminals,
            lacks_rewards=bool(options.reward_roles) and "reward" not in self.roles and not self.is_of_purchases,
            is_of_purchases=self.is_of_purchases,
            is_of_payments=self.is_of_payments,
            is_of_checkups=options.rows == "checkups",
            moves=options.moves,
            exact=options.exact_states,
            infers_endings=options.infers_endings,
        )

    @property
    def resumes(self) -> bool:
        return any(isinstance(part.table, OpenEnds) for part in self.parts)

    @property
    def can_be_read_afresh(self) -> bool:
        """Whether the cells are all still there, to be read in another way."""
        return not self.resumes and not any(isinstance(table, Pieces) and table.is_stream for table in self._tables)

    @property
    def is_sampled(self) -> bool:
        """Rows with a count have no episodes, and counts of format 1 have no sample."""
        lacking = [part for part in self.parts if isinstance(part.table, OpenEnds) and part.table.sample is None]
        if self.is_of_payments or self.options.rows == "checkups":  # their rules and rates are learnt from it
            return True
        if "covariate" in self.roles and not self.makes_no_steps:
            return True
        if self.wants.sample == "never" or self.makes_no_steps or "count" in self.roles or lacking:
            return False
        # With no time and no censoring, no episode is left-truncated, and latent classes are never chosen.
        may_matter = self.options.last_row != "ends" or bool({"time", "truncated", "next_state"} & self.roles.keys())
        return self.wants.sample == "always" or self.resumes or may_matter

    @property
    def needs_order(self) -> bool:
        """Whether a row's step depends on the rows around it."""
        options = self.options
        uses_neighbours = options.gap is not None or options.terminated_means == "episode" or options.history > 1
        drops_rows = options.duplicates == "drop" or options.after_end == "ignore"
        uses_neighbours |= options.segment_from is not None
        return uses_neighbours or drops_rows or self.has_elapsed or "next_state" not in self.roles

    def _join(self, groups: Sequence[Sequence[Table | OpenEnds]]) -> None:
        """Make the parts. Neighbours that are small and alike make one, unless their episodes must be kept apart."""
        if self.options.files == "one-log" and not self.options.path:
            groups = [self._tables]
        elif len(groups) > 1 and all(len(group) == 1 for group in groups) and self._may_share_no_episode():
            groups = [self._tables]
            self.files_are_sources = True
        for group in groups:
            starts_source = True
            for alike, neighbours in groupby(group, likeness):
                tables = list(neighbours)
                if alike is not None and len(tables) >= _FEWEST_JOINED and not self.options.path:
                    tables = [Joined(cast(list[Table], tables))]
                for table in tables:
                    self.parts.append(self._part(table, starts_source=starts_source))
                    starts_source = self.files_are_sources

    def _may_share_no_episode(self) -> bool:
        """Whether files that were named one by one are read as one log, for as long as no id is in two."""
        if self.options.files is not None or self.options.path or self.options.duration:
            return False
        return "episode" in self._part(self._tables[0], starts_source=True).roles

    def _part(self, table: Table | OpenEnds, *, starts_source: bool) -> LogPart:
        if isinstance(table, OpenEnds):
            used = [role for role in table.roles if role != "action" or self.wants.actions is not None]
            if self.options.amount and "amount" not in used:
                raise InputError(f"{table.name} holds no amounts. Count the log again, with `--amount`.")
            roles = {role: [role] for role in used}
            if "covariate" in roles:
                roles["covariate"] = stored_names(len(self.options.covariate_columns))
            return LogPart(table, roles, starts_source, {})
        rewards = self.options.reward_roles if self.wants.needs_rewards else []
        if self.options.path and self.options.covariate_columns:
            raise InputError("`--path` takes no `--covariate`. Use `--by`, or give each step a row of its own.")
        if self.options.path:
            table = Paths(table, self.options, rewards)
            self._paths.append(table)
            roles = {role: [role] for role in table.roles}
        else:
            if self.options.duration:
                self.spells.append(Spells(table, self.options, rewards))
                roles = self.spells[-1].roles | self._added_roles(table)
                table = self.spells[-1]
            else:
                roles = self._roles_in(table, rewards) | self._added_roles(table)
            if self.wants.refuses_models:
                _check_is_no_model(table, roles)
        if self.wants.actions is not None:
            if self.options.path or self.options.period:
                raise InputError("An action belongs to one row, so `--path` and `--every` cannot be used with actions.")
            roles |= self.wants.actions.found_in(table)
        if self.wants.ratio:
            if self.options.period:
                raise InputError("A ratio belongs to one row, and `--every` adds rows up. Leave one out.")
            roles["ratio"] = [find_named(table, "ratio", self.wants.ratio)]
        elif self.wants.ratio is None and self.wants.may_use_ratios and "ratio" in unused_columns(table, roles):
            raise InputError(
                f"{table.name} has a column 'ratio'. To learn off-policy from it, pass `--ratio ratio`. If it is "
                "something else, pass `--ratio ''`."
            )
        return LogPart(table, roles, starts_source, self._kept_columns(table, roles))

    def _roles_in(self, table: Table, rewards: list[str]) -> Roles:
        options = self.options
        if options.rows == "purchases":
            return find_roles(table, [role for role in ROLES if "state" not in role], [], options)
        needs_state = options.period is None and options.rows != "payments"
        return find_roles(table, ROLES, ["state", *rewards] if needs_state else rewards, options)

    def _added_roles(self, table: Table) -> Roles:
        """Those that a column has only if an option names it."""
        named = {role: dict.fromkeys(self.options.column_names(option) or []) for role, option in _ADDED_ROLES.items()}
        return {
            role: [find_named(table, _ADDED_ROLES[role], name) for name in names]
            for role, names in named.items()
            if names
        }

    def _kept_columns(self, table: Table, roles: Roles) -> dict[str, str]:
        wanted = self.wants.columns
        if wanted is None:
            return {}
        if not wanted and isinstance(table, InMemory):
            return {name: name for name in table.columns_beside(next(iter(roles.values()))[0])}
        if not wanted:
            return {name: name for name in table.columns}
        found = list(dict.fromkeys(find_named(table, "by", name) for name in wanted))
        if not self.parts:
            return dict(zip(found, found, strict=True))
        return dict(zip(found, self.parts[0].kept_columns.values(), strict=True))

    @property
    def is_split_within_episodes(self) -> bool:
        table = self._tables[0]
        if not isinstance(table, Partition):
            return False
        of_steps = [name for role, names in self.roles.items() if role != "episode" for name in names]
        return any(name in table.folder_columns for name in of_steps)
