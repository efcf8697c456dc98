"""The target policy π(a | s), matched to a log's pairs of state and action."""

import difflib
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.labels import as_text, sort_order
from statevalue.errors import InputError, quoted
from statevalue.mdp.reading.policy_tables import UNKNOWN, Policy, PolicyAxes, check_sums_to_one, codes_of, policy_table
from statevalue.offpolicy.decisions import Decisions
from statevalue.questions.naming import Names
from statevalue.tables.batch import Batch

# A judgement. If more of a policy's steps take actions that the log has in no state, they are probably misspelt.
MOST_UNKNOWN = 0.02

_MOST_COMPARED = 1000
_NOTHING = np.zeros(0, np.int64)


@dataclass(frozen=True)
class Untried:
    """Rows of a policy whose pair the log lacks."""

    state: Ints = field(default_factory=lambda: _NOTHING)
    action: pl.Series = field(default_factory=pl.Series)
    chance: Floats = field(default_factory=lambda: np.zeros(0))
    is_unknown: Flags = field(default_factory=lambda: np.zeros(0, bool))  # no state at all has this action


@dataclass(frozen=True)
class TargetPolicy:
    chance: Floats  # of each pair
    follows_log: Flags  # the states in which it does as the log did
    is_lacking: Flags  # those of them in which it should have had an action of its own
    untried: Untried = field(default_factory=Untried)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def logged(cls, decisions: Decisions) -> Self:
        states = decisions.pairs.states
        return cls(np.zeros(len(decisions.pairs)), np.ones(states, bool), np.zeros(states, bool))


class PolicyRows(NamedTuple):
    """A policy's rows for a log's states."""

    state: Ints
    action: Ints  # UNKNOWN if the log lacks it
    named: pl.Series  # the action's label
    chance: Floats
    notes: list[str]


def rows_of(policy: Policy, decisions: Decisions, asked: Flags, *, may_lack_segment: bool = False) -> PolicyRows:
    """A function is asked about the marked states. A history with no row of its own takes those of its last state."""
    evidence = decisions.evidence
    labels = evidence.states.labels
    plain = Names(evidence).plain
    listed, plain_asked = plain.filter(evidence.listed), plain.filter(asked)
    if evidence.provenance.history > 1:
        listed, plain_asked = listed.unique(maintain_order=True), plain_asked.unique(maintain_order=True)
    actions = decisions.pairs.actions
    provenance = evidence.provenance
    names = PolicyAxes(
        listed[sort_order(listed)],
        plain_asked,
        actions,
        are_some=True,
        header=provenance.header,
        segment=provenance.segment,
        may_lack_segment=may_lack_segment,
    )
    unused: list[str] = []
    table = policy_table(policy, names, unused)
    if may_lack_segment and provenance.segment is not None and not len(table):
        return PolicyRows(_NOTHING, _NOTHING, actions.clear(), np.zeros(0), [])
    notes = _notes_on_segments(unused, provenance.header.unused)
    own = codes_of(table.frame["state"], labels)
    row = np.flatnonzero(own != UNKNOWN)
    state = own[row]
    if evidence.provenance.history > 1:
        of_state = pl.DataFrame({"plain": codes_of(plain, listed)}).with_row_index("state")
        of_row = pl.DataFrame({"plain": codes_of(table.frame["state"], listed)}).with_row_index("row")
        lacks_rows = np.bincount(state, minlength=len(labels)) == 0
        lent = of_state.filter(lacks_rows & evidence.listed).join(of_row, on="plain", maintain_order="left_right")
        row, state = np.append(row, lent["row"]), np.append(state, lent["state"])
    if not row.size:
        example = quoted(table.frame["state"][0]) if len(table) else "none"
        raise InputError(
            f"The policy names none of the log's states. It has {example}, and the log has {decisions.label(0)}."
        )

    is_used = np.bincount(row, minlength=len(table)) > 0
    lacks_rows = np.bincount(state, minlength=len(labels)) == 0
    _check_spelling(table, "state", ~is_used, plain.filter(asked & lacks_rows))
    chance = table.frame["probability"].to_numpy()
    action = codes_of(table.frame["action"], actions)
    matters = np.bincount(row[asked[state]], minlength=len(table)) > 0
    _check_spelling(table, "action", matters & (action == UNKNOWN) & (chance > MOST_UNKNOWN), actions)
    total = check_sums_to_one(state, chance[row], labels, " ".join(notes))
    for empty in state[(total[state] == 0) & asked[state]][:1]:
        raise InputError(f"The policy's probabilities for state {decisions.label(empty)} are all 0. Give it an action.")
    if not is_used.all():
        unknown = table.frame["state"].filter(~is_used)
        notes.append(f"The log lacks {unknown.n_unique():,} of the policy's states, such as {quoted(unknown[0])}.")
    row, state = row[chance[row] > 0], state[chance[row] > 0]
    return PolicyRows(state, action[row], table.frame["action"].gather(row), chance[row] / total[state], notes)


def _notes_on_segments(of_policy: list[str], of_log: list[str]) -> list[str]:
    """A column that both have, and neither uses, may say which segment each rule is for."""
    in_log = {name.casefold() for name in of_log}
    shared = [name for name in of_policy if in_log.intersection(name.casefold().split("|"))]
    return [
        f"The policy's column {quoted(name)} is not used, so its rows apply to every episode. If it names segments, "
        "give it to `--by`."
        for name in shared[:1]
    ]


def read_target(policy: Policy, decisions: Decisions, *, follows_log_elsewhere: bool) -> TargetPolicy:
    state, action, named, chance, notes = rows_of(
        policy, decisions, decisions.is_chosen, may_lack_segment=follows_log_elsewhere
    )
    pairs = decisions.pairs
    is_named = (np.bincount(state, minlength=pairs.states) > 0) & decisions.is_chosen
    matters = is_named[state]
    pair = np.where(action == UNKNOWN, UNKNOWN, pairs.find(state, np.maximum(action, 0)))
    is_tried = matters & (pair != UNKNOWN)
    is_untried = matters & ~is_tried
    untried = Untried(state[is_untried], named.filter(is_untried), chance[is_untried], action[is_untried] == UNKNOWN)
    is_left_out = decisions.is_chosen & ~is_named
    if follows_log_elsewhere and is_left_out.any():
        notes.append(
            f"The policy does as the log did in {is_left_out.sum():,} of {decisions.is_chosen.sum():,} states."
        )
    is_lacking = is_left_out & (not follows_log_elsewhere)
    return TargetPolicy(sum_by(pair[is_tried], chance[is_tried], len(pairs)), ~is_named, is_lacking, untried, notes)


def _check_spelling(table: Batch, role: str, is_unknown: Flags, labels: pl.Series) -> None:
    """A rare state or action may well be missing from a small log. One that is nearly another's name is a slip."""
    if not is_unknown.any() or labels.dtype != pl.String:
        return
    known = {name.casefold(): name for name in labels.head(_MOST_COMPARED)}
    without_digits = [name for name in known if not any(map(str.isdigit, name))]
    named = as_text(table.frame[role])
    for name in named.filter(is_unknown).unique(maintain_order=True).head(100):
        folded = name.strip().casefold()
        close = [folded] if folded in known else difflib.get_close_matches(folded, without_digits, 1, 0.8)
        if close:
            slip = (
                f"the log has no {role} {quoted(name)}. Did you mean {quoted(known[close[0]])}? If not, drop the row."
            )
            table.refuse(is_unknown & (named == name).to_numpy(), lambda _: slip)  # noqa: B023 (it raises at once)
