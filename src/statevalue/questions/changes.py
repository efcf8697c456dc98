"""Reads the changes that a user asks about, and refuses those that make no chain."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.errors import InputError, quoted
from statevalue.logs.states import among
from statevalue.model.arrows import Arrows, keys_of
from statevalue.model.chain import FittedChain
from statevalue.model.edits import UNCHANGED, Changes, Edits, ways_to_end
from statevalue.questions.inquiry import Inquiry

NamedChanges: TypeAlias = Mapping[Any, Any] | Iterable[Sequence[Any]] | None

EVERY_STATE = "*"
NO_EXPERIMENT = (
    "This is the model's answer, and no experiment's. It takes those who are moved or kept to go on like those who "
    "were seen there."
)

_CHANGE = re.compile(r"([=+-]?)\s*(-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(%?)")
_HOW = "Write -10% or +10% for a proportion, +0.02 or -0.02 to add, or 0.3 for a new figure."
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Change:
    lever: str  # "chance", "ending" or "pay"
    states: tuple[object, ...]  # for a chance, from and to
    spelled: str
    times: float
    plus: float

    def __str__(self) -> str:
        return f"`--{self.lever}` {' to '.join(map(quoted, self.states))} {self.spelled}"

    @property
    def is_a_proportion(self) -> bool:
        return self.spelled.endswith("%")


def changes_of(chance: NamedChanges, ending: NamedChanges, pay: NamedChanges) -> list[Change]:
    changes = []
    for lever, named, width in (("chance", chance, 3), ("ending", ending, 2), ("pay", pay, 2)):
        for entry in _entries(named, width):
            if not isinstance(entry, list | tuple) or len(entry) != width:
                example = '{("home", "cart"): "+10%"}' if width == 3 else '{"basic": "-10%"}'
                raise InputError(f"`--{lever}` is like {example}, not {quoted(named)}.")
            changes.append(Change(lever, tuple(entry[:-1]), *_parsed(lever, entry[-1])))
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


def _parsed(lever: str, change: object) -> tuple[str, float, float]:
    if isinstance(change, Real) and not isinstance(change, bool) and math.isfinite(change):
        if float(change) < 0:
            raise InputError(f"`--{lever}` is given the number {change}. Write '{change}' to add it, or '={change}'.")
        return f"={change}", 0.0, float(change)
    found = _CHANGE.fullmatch(str(change).strip().replace("−", "-"))
    if found is None or not math.isfinite(float(found[2])):
        raise InputError(f"`--{lever}` cannot be changed by {quoted(change)}. {_HOW}")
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
    """Return the edits, and the states whose pooled successors must be written out before they are made."""
    found = [_found(inquiry, change) for change in changes]
    size = inquiry.size
    is_edited, spelled_out = np.zeros((2, size), bool)
    new_moves = [np.zeros(0, np.int64)]
    for _, sources, targets in found:
        is_edited[sources] = True
        if targets is not None:
            spelled_out[sources] = True
            if len(targets) == 1:
                new_moves.append(keys_of(sources, targets))
    chain = opened(inquiry.chain, spelled_out)
    arrows = inquiry.arrows
    if spelled_out.any():
        arrows = Arrows.of(chain, inquiry.evidence.transitions, np.concatenate(new_moves))
    is_ending = ways_to_end(chain, arrows, inquiry.evidence.states.absorbing.is_goal)[is_edited[arrows.state]]
    arrows = arrows.take(is_edited[arrows.state])
    states = np.flatnonzero(is_edited)

    bundle = np.full(len(arrows), UNCHANGED)
    owners: list[Change] = []  # of the bundles
    pay = Changes(np.ones(len(states)), np.zeros(len(states)))
    is_paid = np.zeros(len(states), bool)
    for change, sources, targets in found:
        if change.lever == "pay":
            rows = np.searchsorted(states, sources)
            _check_once(is_paid[rows], change)
            _check_is_not_zero(chain.reward[sources], change, "pays nothing", "+5")
            is_paid[rows], pay.times[rows], pay.plus[rows] = True, change.times, change.plus
            continue
        is_named = np.isin(arrows.state, sources) & (is_ending if targets is None else np.isin(arrows.outcome, targets))
        _check_once(bundle[is_named] != UNCHANGED, change)
        _check_is_not_zero(arrows.chance[is_named], change, "has the chance 0", "+0.01")
        in_rows, row = np.unique(arrows.state[is_named], return_inverse=True)
        if len(in_rows) < len(sources) and not change.is_a_proportion:
            raise InputError(f"{change} needs a history that the log never shows. Give it as a proportion, like +10%.")
        bundle[is_named] = len(owners) + row
        owners += [change] * len(in_rows)
    chances = Changes(np.array([each.times for each in owners]), np.array([each.plus for each in owners]))
    edits = Edits(arrows, chain.reward[states], bundle, chances, pay)
    _check_are_chances(inquiry, edits, owners)
    return edits, spelled_out


def opened(chain: FittedChain, spelled_out: Flags) -> FittedChain:
    """Return the chain in the form that edits apply to."""
    chain = chain.with_loops_open()
    return replace(chain, successors=chain.successors.with_pool_in(spelled_out & (chain.going_on > 0)))


def _found(inquiry: Inquiry, change: Change) -> _Found:
    names = inquiry.names
    is_terminal = inquiry.chain.is_terminal
    if change.lever == "pay" and inquiry.evidence.states.absorbing.has_goal:
        raise InputError("With a goal, values are chances and nothing else pays. Use `--chance` or `--ending`.")
    if change.states[0] == EVERY_STATE and not among(names.labels, [EVERY_STATE]).any():
        sources = np.flatnonzero(~is_terminal | (change.lever == "pay"))
    else:
        sources = names.all_of(change.states[0], change.lever)
    if change.lever != "pay" and is_terminal[sources].any():
        raise InputError(f"{quoted(change.states[0])} ends the process, so it has no chances to change.")
    if change.lever == "chance":
        return _Found(change, sources, names.all_of(change.states[1], change.lever))
    return _Found(change, sources, None)


def _check_once(is_changed_already: Flags, change: Change) -> None:
    if is_changed_already.any():
        raise InputError(f"{change} changes what another change does too. Give each once.")


def _check_is_not_zero(numbers: Floats, change: Change, is_zero: str, example: str) -> None:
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
    rows = len(edits.states)
    total = sum_by(row, new, rows)
    for state in np.flatnonzero(total > 1 + _ROUNDING)[:1]:
        raise InputError(
            f"The changed chances of {inquiry.names.quoted(edits.states[state])} add up to {total[state]:.4g}, which "
            "is more than 1. Make the changes smaller."
        )
    others = sum_by(edits.row, edits.arrows.chance * (edits.bundle == UNCHANGED), rows)
    for state in np.flatnonzero((total < 1 - _ROUNDING) & (others == 0))[:1]:
        raise InputError(
            f"The changed chances of {inquiry.names.quoted(edits.states[state])} add up to {total[state]:.4g}, and it "
            "has no other outcome to take the rest. Say where that goes, with `--chance` or `--ending`."
        )
