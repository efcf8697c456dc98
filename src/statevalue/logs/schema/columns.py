"""Finds which of a table's columns plays which role."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from statevalue.errors import InputError, option_of, option_with, quoted
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.likely_columns import (
    likely_endings,
    likely_ids,
    likely_paths,
    likely_rewards,
    likely_states,
    likely_times,
)
from statevalue.logs.schema.options import LogOptions, TableOptions
from statevalue.tables.batch import REPEAT, Table

Roles = dict[str, list[str]]  # from a role, such as "state", to the columns that play it

_NAMES_REMEMBERED = 1024
_COLUMNS_LISTED = 30
_CHOICES_LISTED = 4
OTHER_NAMES = {  # those of D4RL and Minari
    "state": ("observations",),
    "next_state": ("next_observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminals", "terminations"),
    "truncated": ("timeouts", "truncations"),
}


def columns_used(roles: Roles) -> str:
    parts = []
    for role, names in roles.items():
        if [name.casefold() for name in names] == [role]:
            parts.append(role)
        else:
            parts.append(f"{role} = {' + '.join(names)}")
    return ", ".join(parts)


def wanted_names(roles: Sequence[str], options: TableOptions) -> set[str]:
    """Return the names by which a header can be known."""
    return {
        name.strip().casefold()
        for role in roles
        for name in options.column_names(role) or [role, *OTHER_NAMES.get(role, ())]
    }


@lru_cache(_NAMES_REMEMBERED)
def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", re.sub(REPEAT, "", name).strip().casefold())


def _find(table: Table, name: str, *, named_by_user: bool) -> str | None:
    matches = [column for column in table.columns if _loosely(column) == _loosely(name)]
    if named_by_user and name in matches and not any(re.search(REPEAT, match) for match in matches):
        return name
    if len(matches) > 1:
        raise InputError(
            f"{table.name} has {len(matches)} columns that could be {name!r}: {', '.join(map(quoted, matches))}. "
            "Rename or remove all but one."
        )
    return next(iter(matches), None)


def unused_columns(table: Table, roles: Roles) -> list[str]:
    used = {column for columns in roles.values() for column in columns}
    return [column for column in table.columns if column not in used]


def _lacks(table: Table, name: str) -> str:
    found = ", ".join(map(quoted, table.columns[:_COLUMNS_LISTED]))
    if len(table.columns) > _COLUMNS_LISTED:
        found += f" and {len(table.columns) - _COLUMNS_LISTED:,} more"
    return f"{table.name} has no column {name!r}. Its columns are {found or 'none'}."


def _ask_for(table: Table, role: str, found: Roles, *, is_a_log: bool, is_timed: bool) -> OpenQuestions:
    unused = unused_columns(table, found)
    likely = difflib.get_close_matches(role, unused, 1, 0.7)
    choices = []
    if role == "state":
        likely += likely_states(unused)
        paths = [Choice("path", name, "each row holds a whole path") for name in likely_paths(unused) if is_a_log]
        if not likely and not paths:
            spoken_for = [*likely_ids(unused), *likely_times(unused), *likely_rewards(unused), *likely_endings(unused)]
            likely = [name for name in unused if name not in spoken_for]
        choices = paths
    if role == "reward":
        likely += likely_rewards(unused)
        if "state" in found:
            choices = [Choice("goal", "LABEL", "no reward: ask for the chance of reaching this state")]
        if "state" in found or is_timed:
            measure = ("time", "no reward: add up the time") if is_timed else ("steps", "no reward: count the steps")
            choices.append(Choice("measure", *measure))
    named = [Choice(role, name, f"take this as the {role}") for name in list(dict.fromkeys(likely))[:_CHOICES_LISTED]]
    choices = named + choices
    if not named:
        choices.append(Choice(role, "COLUMN", f"this column holds the {role}"))
    if role == "state" and is_a_log and {"episode", "time"} <= found.keys():
        choices.append(Choice("every", "month", "the rows are purchases: go by how recent and how frequent they are"))
    namesake = _find_by_usual_name(table, role)
    for other_role, columns in found.items():
        if namesake in columns:
            text = f"In {table.name}, the column {quoted(namesake)} is given as the {other_role}. Which is the {role}?"
            return OpenQuestions(Question(text, [*choices, Choice(role, namesake, "use this column for both")]))
    return OpenQuestions(Question(_lacks(table, role), choices))


def find_named(table: Table, role: str, name: str) -> str:
    column = _find(table, name, named_by_user=True)
    if column is None:
        similar = difflib.get_close_matches(name, table.columns, 1, 0.7)
        advice = option_with(role, similar[0]) if similar else f"`{option_of(role)} COLUMN`"
        raise InputError(f"{_lacks(table, name)} Name the right one with {advice}.")
    return column


def _find_by_usual_name(table: Table, role: str) -> str | None:
    for name in (role, *OTHER_NAMES.get(role, ())):
        column = _find(table, name, named_by_user=False)
        if column:
            return column
    return None


@dataclass(frozen=True)
class ActionColumns:
    """For a column, None means its usual name and "" means none."""

    action: str | Sequence[str] | None = None
    propensity: str | None = ""
    allows_blanks: bool = False

    def found_in(self, table: Table) -> Roles:
        names = [self.action] if isinstance(self.action, str) else self.action or []
        found = {"action": [find_named(table, "action", name) for name in names if name]}
        if not found["action"]:
            found["action"] = [_find_by_usual_name(table, "action") or find_named(table, "action", "action")]
        propensity = _find_by_usual_name(table, "propensity") if self.propensity is None else None
        if self.propensity:
            propensity = find_named(table, "propensity", self.propensity)
        if propensity:
            found["propensity"] = [propensity]
        return found


def find_roles(table: Table, roles: Sequence[str], needed: Sequence[str], options: TableOptions) -> Roles:
    """Match columns in any letter case. A column that the user gave one role does not take another by its name."""
    found: Roles = {}
    for role in roles:
        for name in options.column_names(role) or []:
            found.setdefault(role, []).append(find_named(table, role, name))
    taken = {column for columns in found.values() for column in columns}
    for role in roles:
        if options.column_names(role) is not None:
            continue
        column = _find_by_usual_name(table, role)
        # A time or an episode may well be part of the state too.
        may_share = role in ("time", "episode") and column in found.get("state", [])
        if column and (may_share or column not in taken):
            found[role] = [column]
    for role in needed:
        if role not in found:
            is_timed = isinstance(options, LogOptions) and (options.rows == "checkups" or bool(options.duration))
            raise _ask_for(table, role, found, is_a_log="episode" in roles, is_timed=is_timed)
    if {"state", "next_state"} <= found.keys() and len(found["next_state"]) != len(found["state"]):
        raise InputError(
            f"The state has {len(found['state'])} columns and the next state has {len(found['next_state'])}. Repeat "
            "`--next-state` as often as `--state`, or pass `--next-state ''` to follow the order of the rows."
        )
    return {role: found[role] for role in roles if role in found}


def find_shared_roles(
    tables: Sequence[Table], roles: Sequence[str], needed: Sequence[str], options: TableOptions
) -> list[Roles]:
    """Find the roles in several tables, which must all have the same ones."""
    found = [find_roles(table, roles, needed, options) for table in tables]
    check_same_roles([table.name for table in tables], found)
    return found


def check_same_roles(names: Sequence[str], found: Sequence[Roles]) -> None:
    for name, roles in zip(names, found, strict=True):
        _check_has_all(name, roles, names[0], found[0])
        _check_has_all(names[0], found[0], name, roles)


def _check_has_all(name: str, roles: Roles, other_name: str, other_roles: Roles) -> None:
    lacking = [role for role in other_roles if role not in roles]
    if lacking:
        raise InputError(
            f"{other_name} has a column {lacking[0]!r} and {name} has none. Add it there, give its name there with "
            f"`{option_of(lacking[0])} COLUMN`, or ignore it everywhere with `{option_of(lacking[0])} ''`."
        )
