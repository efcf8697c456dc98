"""`attribute`: what share of a new episode's value is lost if a state becomes a dead end?"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.label_codes import Labels
from statevalue._support.labels import sort_order
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.model.removal import INVERT_UP_TO, is_quick, removed
from statevalue.model.terms import Terms
from statevalue.model.types.figures import Part
from statevalue.model.uncertainty import CHANCE, LEVEL, NOT_ASKED, UNBOUNDED
from statevalue.output.answers import Attribution
from statevalue.output.formatting import about
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.touches import RULES, touch_shares, walks_of

_FEWEST_STATES = 10
_MOVES_IN_ALL_SOLVES = 5_000_000
_STATES_OF_A_FULL_TABLE = 500  # which is worth a long wait
_NOTHING = 1e-12


def attribution_of(evidence: Evidence, terms: Terms, states: Sequence[object], asked: Asked) -> Attribution:
    inquiry = Inquiry(evidence, terms.single("attribute"), asked)
    inquiry.check_starts_have_a_value()
    _check_something_is_earned(inquiry)
    labels, channel = _channels(inquiry)
    members = np.argsort(channel, kind="stable")[np.count_nonzero(channel < 0) :]
    groups = np.split(members, np.cumsum(np.bincount(channel[members]))[:-1])
    chosen = _chosen(inquiry, channel, groups, states)
    groups = [groups[each] for each in chosen]
    starts = inquiry.starts
    noise = None if inquiry.level is None else inquiry.noise
    plain = removed(inquiry.solved, starts, groups, noise)

    def effects_of(parts: list[Part]) -> Floats:
        worth = plain.worth
        if parts[0] is not inquiry.plain:
            worth = np.sum([removed(part.solved, starts * part.of_new, groups).worth for part in parts], axis=0)
        return np.append(worth[0], ratio(worth[1:], worth[0]))

    answered = inquiry.answer(effects_of)
    limits = UNBOUNDED if inquiry.reward_limits == UNBOUNDED else CHANCE
    effects = np.clip(answered.values[1:], *limits) + 0.0
    effects[np.abs(effects) < _NOTHING] = 0.0
    uncertainty = NOT_ASKED
    if noise is not None and plain.errors is not None:
        errors = (plain.errors[1:] - np.outer(plain.worth[1:] / plain.worth[0], plain.errors[0])) / plain.worth[0]
        uncertainty = answered.uncertainty(noise.uncertainty(errors, limits=limits), slice(1, None))
    bounds = uncertainty.bounds(effects, inquiry.level or LEVEL)

    total = float(answered.values[0]) if evidence.is_known else _total_of(inquiry)
    summary = inquiry.summary({"Credited": _total_in_words(inquiry, total), "New episode": about(answered.values[0])})
    summary.notes.append(
        "A removal effect is the model's answer, and no experiment's. It takes everyone who reaches a state as lost, "
        "though some would have found another way."
    )
    shares = dict.fromkeys(["share", *RULES], np.full(len(chosen), np.nan))
    if len(chosen) < len(labels):
        which = "that were named" if states else "most visited"
        summary.notes.append(
            f"These are the {len(chosen):,} {which} of {plural(len(labels), 'state')}, so there are no shares. Name "
            "others with `--states`."
        )
    else:
        shares |= _shares(inquiry, effects, channel, summary.notes)
    columns = {"removal_effect": effects, "lower": bounds.lower, "upper": bounds.upper, "share": shares["share"]}
    columns |= {"credited": total * shares["share"], **shares}
    table = pl.DataFrame({"state": labels[chosen], **columns}, nan_to_null=True)
    title = f"Share that is lost without each state, of: {inquiry.title}"
    return Attribution(table[sort_order(table["state"])], summary, title, inquiry.level, inquiry.types, total)


def _check_something_is_earned(inquiry: Inquiry) -> None:
    solved = inquiry.solved
    if abs(inquiry.starts @ solved.values) > _NOTHING * np.abs(solved.values).max() + solved.error_bound:
        return
    within = "" if inquiry.timed.terms.horizon is None else " within the `--horizon`"
    raise InputError(
        f"A new episode is worth 0: nothing converts or pays{within}, so there is nothing to share out. Check the "
        "`--goal`, `--conversions` or `--reward`."
    )


def _channels(inquiry: Inquiry) -> tuple[pl.Series, Ints]:
    """Return the plain states that can be removed, and which of them each state is. A terminal one is none."""
    is_channel = ~inquiry.chain.is_terminal
    if not is_channel.any():
        raise InputError("Every state is terminal, so none leads to another. Check `--terminal` and `--goal`.")
    channel = np.full(inquiry.size, -1)
    if inquiry.evidence.history == 1:
        channel[is_channel] = np.arange(np.count_nonzero(is_channel))
        return inquiry.names.labels.filter(is_channel), channel
    labels = Labels()
    channel[is_channel] = labels.encode(inquiry.names.plain.filter(is_channel))
    return labels.series, channel


def _chosen(inquiry: Inquiry, channel: Ints, groups: list[Ints], states: Sequence[object]) -> Ints:
    if states:
        named = np.array([inquiry.names.all_of(state, "states")[0] for state in states])
        for code in named[channel[named] < 0]:
            raise InputError(f"{inquiry.names.quoted(code)} ends the process, so it has no removal effect.")
        return np.unique(channel[named])
    is_inverted = inquiry.size <= INVERT_UP_TO and is_quick(inquiry.solved, groups)
    if is_inverted or len(groups) <= _STATES_OF_A_FULL_TABLE:
        return np.arange(len(groups))
    most = np.clip(_MOVES_IN_ALL_SOLVES // (inquiry.chain.moves.nnz + 1), _FEWEST_STATES, _STATES_OF_A_FULL_TABLE)
    visits = sum_by(channel + 1, inquiry.chain.visits, 0)[1:]
    return np.argsort(-visits, kind="stable")[:most]


def _total_of(inquiry: Inquiry) -> float:
    """What the log earned, or how often it reached a goal."""
    counted = inquiry.evidence.transitions
    absorbing = inquiry.evidence.states.absorbing
    if not absorbing.has_goal:
        return float(counted.count @ counted.reward)
    moves = counted.take(counted.outcome >= 0)
    arrivals = sum_by(moves.outcome, moves.count, inquiry.size)
    return float(np.maximum(arrivals, inquiry.chain.visits)[absorbing.is_goal].sum())


def _total_in_words(inquiry: Inquiry, total: float) -> str:
    if inquiry.evidence.is_known:
        return "the value of a new episode"
    if inquiry.evidence.states.absorbing.has_goal:
        return f"the log's {plural(total, 'conversion')}"
    return f"the log's total of {about(total)}"


def _shares(inquiry: Inquiry, effects: Floats, channel: Ints, notes: list[str]) -> dict[str, Floats]:
    chain = inquiry.chain
    shares = {}
    if effects.min() >= 0:
        shares["share"] = ratio(effects, effects.sum(), np.nan)
    else:
        notes.append("Some states lose money, so that removing them would gain. There are then no shares.")
    for code in np.flatnonzero((chain.going_on == 0) & (channel >= 0) & (effects[channel] > 1 - 1e-9))[:1]:
        label = inquiry.names.quoted(code)
        notes.append(f"All is earned in {label}, which always ends. If it is no channel, name it with `--terminal`.")
    found = walks_of(inquiry.evidence)
    if found is None:
        notes.append("First-touch, last-touch and even shares need whole episodes, which were not given or kept.")
        return shares
    walks, is_whole = found
    if not is_whole:
        notes.append("First-touch, last-touch and even shares are those of a sample of the episodes.")
    return shares | touch_shares(walks, channel, len(effects))
