"""Counts: a log boiled down to what adds up, and serves at any discount."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import polars as pl

from statevalue._support.forks import check_polars_works
from statevalue._support.summary import Summary
from statevalue.counts.by_label import COLUMNS, TIMED_COLUMNS, coded, labelled
from statevalue.counts.counter import Counter
from statevalue.counts.rules import Made, rules_of, under_stored_rules
from statevalue.counts.transitions import CONTEXTS
from statevalue.errors import InputError, plural
from statevalue.logs.inputs import Request, Wants, open_log_sources
from statevalue.logs.linking.dropping import notes_on_counted
from statevalue.logs.open_ends import OpenEnds, SampledRows
from statevalue.logs.reader import Reader, read
from statevalue.logs.schema.columns import ActionColumns, Roles, columns_used
from statevalue.logs.schema.options import LogOptions
from statevalue.storage.files import Storable
from statevalue.storage.packing import Fields
from statevalue.storage.stored import COUNTS, Stored
from statevalue.tables.batch import Table

_IN_MEMORY = "the counts"
_NOTHING_MORE = Wants()
_ROW = "row_"  # in a file, the prefix of the columns of the open ends


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Storable):
    """Pass it to `fit`, `estimate` or `count` in place of a log. `a + b` is the counts of a's log followed by b's."""

    transitions: pl.DataFrame  # the steps that no other piece of the log could change
    ends: OpenEnds  # the rows that one could, and a sample of whole episodes
    rules: Fields
    rows: int
    log_columns: Roles  # which were used
    files: str | None = None  # how `+` is to take an episode id that both sides have
    dropped_rows: int = 0
    has_every_row: bool = False  # the rows were kept as they are, and none was counted

    @cached_property
    def summary(self) -> Summary:
        kept = plural(self.transitions.height, "distinct transition")
        if self.has_every_row:
            kept = "all kept"
        elif self.rules.get("every") and self.rules.get("rows") != "changes":
            kept = f"in {plural(self.ends.rows.height, 'period')} of an episode"
        sizes = f"{plural(self.rows, 'row')}, {kept}"
        return Summary(
            {"Counted": sizes, "Columns": columns_used(self.log_columns)}, notes_on_counted(self.dropped_rows)
        )

    def __add__(self, other: "Counts") -> "Counts":
        if not isinstance(other, Counts):
            return NotImplemented
        return count_here([self, other], LogOptions(files=self.files or other.files))

    def __radd__(self, other: Literal[0]) -> "Counts":
        if other != 0:  # `sum` starts from 0
            return NotImplemented
        return self

    def __repr__(self) -> str:
        return f"<Counts of {self.summary.facts['Counted']}>"

    def to_polars(self) -> pl.DataFrame:
        """Return the transitions that are final. Each episode's last row is held until values are asked for."""
        check_polars_works()
        return self.transitions.sort(COLUMNS[:3])

    def to_stored(self) -> Stored:
        tables = {"transition": self.transitions, "row": self.ends.rows.select(pl.all().name.prefix(_ROW))}
        thinnings = None
        if self.ends.sample is not None:
            tables["sample"] = self.ends.sample.rows.select(pl.all().name.prefix(_ROW))
            thinnings = self.ends.sample.thinnings
        marked = [table.select(pl.lit(kind).alias("kind"), pl.all()) for kind, table in tables.items()]
        description = {
            "rules": self.rules,
            "rows": self.rows,
            "roles": self.ends.roles,
            "time_kind": self.ends.time_kind,
            "terminated_varies": self.ends.flag_varies,
            "blanked_words": list(self.ends.blanked_words),
            "files": self.files,
            "thinnings": thinnings,
            "dropped_rows": self.dropped_rows,
            "log_columns": self.log_columns,
            "has_every_row": self.has_every_row,
        }
        return Stored(COUNTS, pl.concat(marked, how="diagonal"), description, self.ends.name)

    @classmethod
    def from_stored(cls, stored: Stored) -> Self:
        stored.check_is_counts()
        described = stored.description
        kind = stored.frame["kind"]
        transitions = stored.frame.select(
            pl.selectors.by_name(*COLUMNS, *TIMED_COLUMNS, *CONTEXTS, require_all=False)
        ).filter(kind == "transition")
        rows = stored.frame.select(pl.selectors.starts_with(_ROW)).rename(lambda name: name.removeprefix(_ROW))
        sample = None
        if described["thinnings"] is not None:
            sample = SampledRows(rows.filter(kind == "sample").drop("context"), described["thinnings"])
        ends = OpenEnds(
            stored.name,
            described["roles"],
            rows.filter(kind == "row"),
            described["time_kind"],
            described["terminated_varies"],
            described["blanked_words"],
            sample,
        )
        columns = described.get("log_columns") or {role: [role] for role in ends.roles}
        later = {name: described[name] for name in ("dropped_rows", "has_every_row") if name in described}
        return cls(transitions, ends, described["rules"], described["rows"], columns, described["files"], **later)


def options_with(stored: list[Counts], options: LogOptions) -> LogOptions:
    made = [Made(counts.ends.name, counts.rules, "next_state" in counts.ends.roles) for counts in stored]
    return under_stored_rules(options, made)


@contextmanager
def open_request(source: object, options: LogOptions, wants: Wants) -> Iterator[tuple[Request, list[Counts]]]:
    """Open logs and counts in any mix. Only the open ends of counts are read with the logs."""
    with open_log_sources(source, options) as sources:
        stored = []
        groups: list[list[Table | OpenEnds]] = []
        for group in sources.groups:
            groups.append([])
            for part in group:
                if isinstance(part, Stored):
                    stored.append(Counts.from_stored(part))
                    groups[-1].append(stored[-1].ends)
                else:
                    groups[-1].append(part)
        yield Request(groups, options_with(stored, options), _wants_with(stored, wants), sources.passed_over), stored


def _wants_with(stored: list[Counts], wants: Wants) -> Wants:
    if stored and all(counts.has_every_row for counts in stored):
        wants = replace(wants, every_row=True)
    with_actions = [counts for counts in stored if "action" in counts.ends.roles]
    if wants.actions is None and wants.keeps_stored_actions and with_actions:
        wants = replace(wants, actions=ActionColumns(with_actions[0].log_columns["action"], allows_blanks=True))
    for counts in stored:
        if wants.actions is not None and counts not in with_actions:
            raise lacks_actions(counts.ends.name)
    return wants


def lacks_actions(name: str) -> InputError:
    return InputError(
        f"This needs each step's action, which is not in {name}. Count the log again, with `--action COLUMN`."
    )


def counter_with(stored: list[Counts], reader: Reader) -> Counter:
    """Start counting from the transitions of stored counts."""
    inputs, parser = reader.inputs, reader.parser
    context = [name for name in CONTEXTS if name in inputs.roles]
    has_order_totals = bool(inputs.options.conversions and inputs.options.reward)
    counter = Counter(context, is_timed=inputs.has_elapsed and not has_order_totals, counts_rows=has_order_totals)
    for counts in stored:
        transitions = coded(
            counts.transitions, reader.states, parser.segments, parser.actions if "action" in context else None
        )
        reader.include(transitions.state, transitions.outcome, transitions.count, counts.rows, counts.dropped_rows)
        if len(transitions):  # counts of periods have none, whichever way their rows are now read
            counter.add_transitions(transitions)
    return counter


def log_columns_of(stored: list[Counts], reader: Reader) -> Roles:
    """Return the names that the user knows. Where the inputs differ in one, the role's own name serves."""
    inputs = reader.inputs
    if not stored:
        return inputs.columns_used
    of_each = [counts.log_columns for counts in stored]
    of_each += [part.roles for part in inputs.parts if not isinstance(part.table, OpenEnds)]
    return {
        role: names if all(other.get(role, names) == names for other in of_each) else [role]
        for role, names in of_each[0].items()
    }


def count_here(
    source: object, options: LogOptions, wants: Wants = _NOTHING_MORE, *, is_a_slice: bool = False
) -> Counts:
    """Count in this process. A slice of a file may well hold only episodes whose flag never varies."""
    with open_request(
        source, options, replace(wants, keeps_stored_actions=True, stores_rows=True, sample="always")
    ) as (request, stored):

        def consume(reader: Reader) -> Counts:
            counter = counter_with(stored, reader)
            for steps in reader.settled_steps():
                counter.add(steps)
            overview = reader.validate(is_whole=False, checks_flag=not is_a_slice)
            return Counts(
                transitions=labelled(
                    counter.transitions(), reader.states.labels, reader.parser.segments, reader.parser.actions.series
                ),
                ends=reader.kept_ends(_IN_MEMORY),
                rules=rules_of(reader.inputs.options),
                rows=overview.rows,
                files=options.files,
                dropped_rows=overview.dropped_rows,
                log_columns=log_columns_of(stored, reader),
                has_every_row=reader.inputs.keeps_every_row and all(each.has_every_row for each in stored),
            )

        return read(replace(request, is_a_slice=is_a_slice), consume)
