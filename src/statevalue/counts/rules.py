"""The options that shape counts. Counts remember them, and add up only with others made under the same ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from statevalue.errors import InputError, option_of
from statevalue.logs.schema.as_of import LATEST
from statevalue.logs.schema.gap import Gap
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.schema.spans import Span
from statevalue.storage.packing import Fields
from statevalue.tables.cells.times import MICROSECONDS


class Made(NamedTuple):
    """How some counts were made."""

    name: str
    rules: Fields
    has_next_states: bool


def rules_of(options: LogOptions) -> Fields:
    """Return the options that shape counts, in a form that JSON keeps and that compares equal when it should."""
    return {
        "terminal": sorted(set(options.terminals)) or None,
        "goal": sorted(set(options.goals)) or None,
        "reward_on": options.reward_on,
        "history": options.history,
        "ends_after": _spelled_gap(options),
        "terminated_means": options.terminated_means,
        "last_row": options.last_row,
        "after_end": options.after_end,
        "duplicates": options.duplicates,
        "measure": options.measure,
        "every": options.every_span and str(options.every_span),
        "rows": "changes" if options.names_changes else options.rows,
        "reward_per": options.rate_span and str(options.rate_span),
        "working_hours": options.working_clock and str(options.working_clock),
        "holidays": (options.working_clock and list(options.working_clock.holidays)) or None,
        "per": options.discount_span and str(options.discount_span),
        "as_of": options.as_of,
        "by": options.segment_columns or None,
        "segment_from": options.segment_from,
        "covariate": options.covariate_columns or None,
        "move": sorted(map(list, options.moves)) or None,
        "exact": None if options.exact_states is None else sorted(options.exact_states),
    }


def _spelled_gap(options: LogOptions) -> float | str | None:
    if options.gap is None:
        return None
    if options.gap.is_in_days:
        return f"{options.gap.size / MICROSECONDS['d']!r}d"
    if options.gap.has_unit:
        return f"{options.gap.size / 1e6!r}s"
    return options.gap.size


def under_stored_rules(options: LogOptions, stored: Sequence[Made]) -> LogOptions:
    """Take the rules of stored counts for the whole run, and refuse any that conflict."""
    if not stored:
        return options
    defaults = rules_of(LogOptions())
    rules = {name: value for name, value in rules_of(options).items() if value != defaults[name]}
    set_by = dict.fromkeys(rules, "this run")
    for made in stored:
        # A file that does not name a rule was written before there was one, and so under its default.
        for name, value in (defaults | made.rules).items():
            if _can_still_be_chosen(name, value, made, options):
                continue
            set_by.setdefault(name, made.name)
            if name == "by" and value is None and options.segment_columns:
                raise InputError(f"{made.name} cannot tell segments apart. Count the log again, with `--by`.")
            if name == "covariate" and value is None and options.covariate_columns:
                raise InputError(f"{made.name} holds no covariates. Count the log again, with `--covariate`.")
            if not _agree(name, rules.setdefault(name, value), value):
                raise InputError(
                    f"{made.name} was counted with {_spelled(name, value)}, and {set_by[name]} has "
                    f"{_spelled(name, rules[name])}. Counts made under different rules do not add up. Count the logs "
                    "again under the same ones."
                )
    if options.has_no_other_terminals:
        rules["terminal"] = [*(rules["terminal"] or []), ""]
    return replace(options, **rules)


def _agree(name: str, first: Any, second: Any) -> bool:
    if name == "ends_after" and isinstance(first, str) and isinstance(second, str):
        return Gap.parse(first).size == Gap.parse(second).size  # 24h is 1d
    if name in ("every", "per", "reward_per") and first and second:
        return Span.parse(name, first).size == Span.parse(name, second).size
    if name in ("by", "covariate"):
        return str(first).casefold() == str(second).casefold()
    return bool(first == second)


def _can_still_be_chosen(name: str, value: object, made: Made, options: LogOptions) -> bool:
    has_periods = made.rules.get("every") is not None and made.rules.get("rows") not in (
        "changes",
        "payments",
        "checkups",
    )
    if name in ("move", "exact"):  # they shape only the fit
        return value is None or getattr(options, name) is not None
    if name == "per":
        return has_periods and (value is None or options.per is not None)
    if name == "as_of":  # if no row was left out, and the counts know how long steps took
        knows_times = value == LATEST or has_periods or made.rules.get("per") or made.rules.get("ends_after")
        if options.as_of is not None:
            return value in (None, LATEST) and bool(knows_times)
        return value is None and bool(knows_times)
    if name == "last_row":  # last rows that are linked by order are among the open ends
        return not made.has_next_states and (value is None or options.last_row is not None or options.as_of is not None)
    if name == "terminated_means":
        return value is None and options.terminated_means != "episode"
    return name in ("after_end", "duplicates", "segment_from") and value is None  # the question had not come up


def _spelled(name: str, value: object) -> str:
    if value is None:
        return f"`{option_of(name)}` not set"
    return f"`{option_of(name)}` {value!r}"
