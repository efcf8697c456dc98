"""A policy to be valued, in terms of a log's pairs."""

import difflib
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.labels import as_text, sort_order
from statevalue.control.logged.decisions import Decisions
from statevalue.control.policy_tables import UNKNOWN, Names, Policy, check_sums_to_one, codes_of, policy_table
from statevalue.errors import InputError, quoted
from statevalue.tables.batch import Batch

_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Untried:
    """Rows of a policy whose pair the log lacks."""

    state: Ints = field(default_factory=lambda: _NOTHING)
    action: pl.Series = field(default_factory=pl.Series)
    chance: Floats = field(default_factory=lambda: np.zeros(0))
    is_unknown: Flags = field(default_factory=lambda: np.zeros(0, bool))  # no state at all has this action


@dataclass(frozen=True)
class Target:
    chance: Floats  # of each pair
    follows_log: Flags  # the states in which it does as the log did
    is_lacking: Flags  # those of them in which it should have had an action of its own
    untried: Untried = field(default_factory=Untried)

    @classmethod
    def logged(cls, decisions: Decisions) -> Self:
        states = decisions.pairs.states
        return cls(np.zeros(len(decisions.pairs)), np.ones(states, bool), np.zeros(states, bool))


def rows_of(policy: Policy, decisions: Decisions, asked: Flags) -> tuple[Batch, Ints, Ints, Floats]:
    """Return the policy's rows for the log's states, with each one's state, action and chance.

    A function is asked about the marked states. An action that the log lacks is UNKNOWN.
    """
    labels = decisions.evidence.states.labels
    listed = labels.filter(decisions.evidence.listed)
    names = Names(listed[sort_order(listed)], labels.filter(asked), decisions.pairs.actions, are_some=True)
    table = policy_table(policy, names)
    state = codes_of(table.frame["state"], labels)
    chance = table.frame["probability"].to_numpy()
    is_used = (state != UNKNOWN) & (chance > 0)
    if not is_used.any():
        example = quoted(table.frame["state"][0]) if len(table) else "none"
        raise InputError(
            f"The policy names none of the log's states. It has {example}, and the log has {decisions.label(0)}."
        )
    table = table.filter(is_used)
    state = state[is_used]
    total = check_sums_to_one(state, chance[is_used], labels)
    return table, state, codes_of(table.frame["action"], decisions.pairs.actions), chance[is_used] / total[state]


def read_target(policy: Policy, decisions: Decisions, *, follows_log_elsewhere: bool) -> Target:
    table, state, action, chance = rows_of(policy, decisions, decisions.is_chosen)
    pairs = decisions.pairs
    is_named = (np.bincount(state, minlength=pairs.states) > 0) & decisions.is_chosen
    matters = is_named[state]
    check_spelling(table, matters & (action == UNKNOWN), pairs.actions)
    pair = np.where(action == UNKNOWN, UNKNOWN, pairs.find(state, np.maximum(action, 0)))
    is_tried = matters & (pair != UNKNOWN)
    is_untried = matters & ~is_tried
    named = table.frame["action"].filter(is_untried)
    untried = Untried(state[is_untried], named, chance[is_untried], action[is_untried] == UNKNOWN)
    is_lacking = decisions.is_chosen & ~is_named & (not follows_log_elsewhere)
    return Target(sum_by(pair[is_tried], chance[is_tried], len(pairs)), ~is_named, is_lacking, untried)


def check_spelling(table: Batch, is_unknown: Flags, actions: pl.Series) -> None:
    """A rare action may well be missing from a small log. One that is nearly another's name is a slip."""
    if not is_unknown.any() or actions.dtype != pl.String:
        return
    known = {name.casefold(): name for name in actions if not any(map(str.isdigit, name))}
    named = as_text(table.frame["action"])
    for name in named.filter(is_unknown).unique(maintain_order=True).head(100):
        close = difflib.get_close_matches(name.strip().casefold(), known, 1, 0.8)
        if close:
            slip = f"the log has no action {quoted(name)}. Did you mean {quoted(known[close[0]])}?"
            table.refuse(is_unknown & (named == name).to_numpy(), lambda _: slip)  # noqa: B023 (it raises at once)
