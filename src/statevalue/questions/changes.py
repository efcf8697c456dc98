"""Parses the changes that `what_if` is asked about, and refuses those that give no valid transition matrix."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.counts.transitions import keys_of
from statevalue.errors import InputError, for_terminal, quoted
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.spans import Span
from statevalue.logs.states import among
from statevalue.markov.edges import Edges
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.edits import UNCHANGED, Changes, Edits
from statevalue.questions.inquiry import Inquiry
from statevalue.questions.naming import Names

NamedChanges: TypeAlias = Mapping[Any, Any] | Iterable[Sequence[Any]] | None

EVERY_STATE = "*"
NO_EXPERIMENT = (
    "This is a prediction from the model, which assumes that those who are moved or kept go on like those who were "
    "seen there. Only an experiment can show cause."
)

_CHANGE = re.compile(r"([=+-]?)\s*((?:(?<==)-)?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(%?)")
_WITH_A_UNIT = re.compile(r"(.*[\d.])\s*([A-Za-z]+)")
_HOW = "Write -10% or +10% for a proportion, +0.02 or -0.02 to add, or 0.3 for a new figure."
_ROUNDING = 1e-9
_CHANGES_LISTED = 5


@dataclass(frozen=True)
class Change:
    """A parameter x becomes `times` · x + `plus`."""

    parameter: str  # "chance", "ending", "pay" or "wait"
    states: tuple[object, ...]  # for a chance, from and to
    spelled: str
    times: float
    plus: float
    unit: str | None = None  # of time, for a wait

    def __str__(self) -> str:
        return f"`--{self.parameter}` {' to '.join(map(quoted, self.states))} {self.spelled}"

    @property
    def is_a_proportion(self) -> bool:
        return self.spelled.endswith("%")


def changes_of(
    chance: NamedChanges, ending: NamedChanges, pay: NamedChanges, wait: NamedChanges = None
) -> list[Change]:
    changes = []
    for parameter, named, width in (("chance", chance, 3), ("ending", ending, 2), ("pay", pay, 2), ("wait", wait, 2)):
        for entry in _entries(named, width):
            if not isinstance(entry, list | tuple) or len(entry) != width:
                example = '{("home", "cart"): "+10%"}' if width == 3 else '{"basic": "-10%"}'
                raise InputError(f"`--{parameter}` is like {example}, not {quoted(named)}.")
            timed = _WITH_A_UNIT.fullmatch(str(entry[-1]).strip()) if parameter == "wait" else None
            change = Change(parameter, tuple(entry[:-1]), *_parsed(parameter, timed[1] if timed else entry[-1]))
            if timed:
                change = replace(change, spelled=change.spelled + timed[2], unit=Span.parse("wait", timed[2]).unit)
            changes.append(change)
    return changes


def _entries(named: NamedChanges, width: int) -> Iterator[object]:
    if not isinstance(named, Mapping):
        yield from named if isinstance(named, Iterable) else [named] * (named is not None)
        return
    for key, change in named.items():
        if width == 3 and isinstance(change, Mapping):
            yield from ((key, *each) for each in change.items())
        elif width == 3 and isinstance(key, tuple):
            yield (*key, change)
        else:
            yield key, change


def _parsed(parameter: str, change: object) -> tuple[str, float, float]:
    if isinstance(change, Real) and not isinstance(change, bool) and math.isfinite(change):
        if float(change) < 0:
            otherwise = f", or '={change}' for a new figure" * (parameter == "pay")
            raise InputError(
                f"A number in `--{parameter}` is a new figure. To add, write '{change}' as text{otherwise}."
            )
        return f"={change}", 0.0, float(change)
    found = _CHANGE.fullmatch(str(change).strip().replace("−", "-"))
    if found is None or not math.isfinite(float(found[2])):
        raise InputError(f"`--{parameter}` cannot be changed by {quoted(change)}. {_HOW}")
    sign, digits, percent = found.groups()
    number = -float(digits) if sign == "-" else float(digits)
    if percent and sign not in ("+", "-"):
        raise InputError(
            f"{quoted(change)} could be a rise or a new figure. Write +{digits}% for a rise by that proportion, or "
            f"{number / 100:g} for a new figure."
        )
    if percent:
        return f"{sign}{digits}%", 1 + number / 100, 0.0
    if sign in ("+", "-"):
        return sign + digits, 1.0, number
    return f"={digits}", 0.0, number


class _Found(NamedTuple):
    change: Change
    sources: Ints
    targets: Ints | None


def edits_of(inquiry: Inquiry, changes: list[Change]) -> tuple[Edits, Flags]:
    """Return the edits, and the states whose imputed successors must be written out before they are made."""
    found = [_found(inquiry, change) for change in changes]
    is_edited, spelled_out = np.zeros((2, inquiry.size), bool)
    new_moves = [np.zeros(0, np.int64)]
    for change, sources, targets in found:
        is_edited[sources] = True
        spelled_out[sources] |= targets is not None
        if change.parameter == "chance" and targets is not None and len(targets) == 1:
            new_moves.append(keys_of(sources, targets))
    matrix = opened(inquiry.matrix, spelled_out)
    edges = inquiry.edges
    if spelled_out.any():
        edges = Edges.of(matrix, inquiry.counted, np.concatenate(new_moves), pays_on_arrival=inquiry.pays_on_arrival)
    is_ending = inquiry.ways_to_end(edges)[is_edited[edges.state]]
    edges = edges.take(is_edited[edges.state])

    bundle = np.full(len(edges), UNCHANGED)
    owners: list[Change] = []  # of the bundles
    pay = Changes(np.ones(len(edges)), np.zeros(len(edges)))
    is_paid = np.zeros(len(edges), bool)
    for change, sources, targets in found:
        # A reward on arrival is also for the moves that another change adds.
        is_named = np.isin(edges.state, sources) | (change.parameter == "pay" and inquiry.pays_on_arrival)
        if targets is not None:
            is_named &= np.isin(edges.outcome, targets)
        if change.parameter == "pay":
            check_once(is_paid[is_named], change)
            check_is_not_zero((edges.chance * edges.reward)[is_named], change, "pays nothing", "+5")
            is_paid[is_named], pay.times[is_named], pay.plus[is_named] = True, change.times, change.plus
            continue
        if targets is None:
            is_named &= is_ending
        check_once(bundle[is_named] != UNCHANGED, change)
        in_rows, row = np.unique(edges.state[is_named], return_inverse=True)
        if len(in_rows) < len(sources) and not (change.is_a_proportion and len(in_rows)):
            raise InputError(
                f"{change} leads to histories that the log never shows. Leave out `--history`, or change only moves "
                "that were seen, by a proportion such as +10%."
            )
        check_is_not_zero(edges.chance[is_named], change, "has the chance 0", "+0.01")
        bundle[is_named] = len(owners) + row
        owners += [change] * len(in_rows)
    chances = Changes(np.array([each.times for each in owners]), np.array([each.plus for each in owners]))
    edits = Edits(edges, bundle, chances, pay, inquiry.pays_on_arrival)
    _check_are_chances(inquiry, edits, owners)
    return edits, spelled_out


def endings_in_words(inquiry: Inquiry) -> dict[str, str]:
    edges = inquiry.edges
    terminals = np.unique(edges.outcome[inquiry.ways_to_end(edges) & (edges.outcome >= 0)])
    if not terminals.size:
        return {}
    return {"Endings": f"they include the moves to {', '.join(map(inquiry.names.quoted, terminals[:8]))}"}


def opened(matrix: TransitionMatrix, spelled_out: Flags) -> TransitionMatrix:
    """Return the chain in the form that edits apply to."""
    matrix = matrix.with_classes_open()
    return replace(matrix, successors=matrix.successors.with_marginal_in(spelled_out & (matrix.going_on > 0)))


def changes_in_words(changes: list[Change]) -> str:
    spelled = [for_terminal(str(change)).removeprefix("--") for change in changes[:_CHANGES_LISTED]]
    if len(changes) > _CHANGES_LISTED:
        spelled.append(f"and {len(changes) - _CHANGES_LISTED:,} more")
    return "; ".join(spelled)


def sources_of(change: Change, names: Names, absorbing: Absorbing) -> Ints:
    """The states that a change names first."""
    is_terminal = absorbing.is_terminal
    if change.parameter == "pay" and absorbing.has_goal:
        raise InputError("With a goal, values are chances and nothing else pays. Use `--chance` or `--ending`.")
    if change.states[0] == EVERY_STATE and not among(names.labels, [EVERY_STATE]).any():
        sources = np.flatnonzero(~is_terminal | (change.parameter == "pay"))
    else:
        sources = names.all_of(change.states[0], change.parameter)
    if change.parameter != "pay" and is_terminal[sources].any():
        lacking = "wait" if change.parameter == "wait" else "chances"
        raise InputError(f"{quoted(change.states[0])} ends the process, so it has no {lacking} to change.")
    return sources


def _found(inquiry: Inquiry, change: Change) -> _Found:
    names = inquiry.names
    if change.parameter == "wait":
        raise InputError("`--wait` changes how long a state lasts, which takes `--rows changes` and no `--types`.")
    sources = sources_of(change, names, inquiry.evidence.states.absorbing)
    if change.parameter == "pay" and inquiry.pays_on_arrival:
        leading_there = np.flatnonzero(_leads_to(inquiry.matrix, sources))
        if not leading_there.size:
            raise InputError(f"Rewards are paid on arrival, and no step arrives in {quoted(change.states[0])}.")
        return _Found(change, leading_there, sources)
    if change.parameter == "chance":
        return _Found(change, sources, names.all_of(change.states[1], change.parameter))
    return _Found(change, sources, None)


def _leads_to(matrix: TransitionMatrix, states: Ints) -> Flags:
    is_named = sum_by(states, None, len(matrix.ending))
    matrix = matrix.with_classes_open()
    return np.asarray(matrix.successors.mean(is_named) * matrix.going_on > 0)


def check_once(is_changed_already: Flags, change: Change) -> None:
    if is_changed_already.any():
        raise InputError(f"{change} changes what another change does too. Give each once.")


def check_is_not_zero(numbers: Floats, change: Change, is_zero: str, example: str) -> None:
    if change.is_a_proportion and not numbers.any():
        raise InputError(f"{change} would change nothing, as that {is_zero}. Add to it, as in {example}.")


def _check_are_chances(inquiry: Inquiry, edits: Edits, owners: list[Change]) -> None:
    named = np.flatnonzero(edits.bundle != UNCHANGED)
    row = np.zeros(len(owners), int)
    row[edits.bundle[named]] = edits.row[named]
    old, new = edits.old_chances, edits.new_chances
    for bundle in np.flatnonzero((new < -_ROUNDING) | (new > 1 + _ROUNDING))[:1]:
        raise InputError(
            f"{owners[bundle]} takes a chance of {inquiry.names.quoted(edits.states[row[bundle]])} from "
            f"{old[bundle]:.4g} to {new[bundle]:.4g}, and a chance lies from 0 to 1. Make the change smaller."
        )
    total = sum_by(edits.states[row], new, inquiry.size)
    others = sum_by(edits.edges.state, edits.edges.chance * (edits.bundle == UNCHANGED), inquiry.size)
    check_total(total, (others > 0) | (sum_by(edits.states, None, inquiry.size) == 0), inquiry.names)


def check_total(total: Floats, has_others: Flags, names: Names) -> None:
    """Take the sum of each state's changed chances, and whether it has any other outcome."""
    for state in np.flatnonzero(total > 1 + _ROUNDING)[:1]:
        raise InputError(
            f"The changed chances of {names.quoted(state)} add up to {total[state]:.4g}, which is more than 1. Make "
            "the changes smaller."
        )
    for state in np.flatnonzero((total < 1 - _ROUNDING) & ~has_others)[:1]:
        raise InputError(
            f"The changed chances of {names.quoted(state)} add up to {total[state]:.4g}, and it has no other outcome "
            "to take the rest. Say where that goes, with `--chance` or `--ending`."
        )
