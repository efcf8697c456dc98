"""`attribute`: Markov attribution, by the share of a new episode's value that is lost if a state is removed.

The removal effect of a state is 1 − v′ / v, where v is the value of a new episode, and v′ is that value if the state is
a dead end. The shares are the removal effects, scaled to sum to 1.

Anderl, Becker, von Wangenheim and Schumann (2014), "Mapping the customer journey: a graph-based framework for online
attribution modeling".
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue._support.label_codes import Labels
from statevalue._support.labels import as_text, name_of, sort_order
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural, quoted
from statevalue.inference.intervals import CHANCE, LEVEL, UNBOUNDED, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.states import among
from statevalue.markov.criterion import Criterion
from statevalue.models.chain import Chain
from statevalue.models.removal import INVERT_UP_TO, worth_and_losses
from statevalue.models.timing import as_paid
from statevalue.output.answers import Attribution
from statevalue.output.formatting import about
from statevalue.questions.checkups.refusals import refuse_checkups
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.order_values import differ_by_last_touch, paid_on_the_way_in
from statevalue.questions.touches import RULES, Touched, touch_shares, walks_of

_FEWEST_STATES = 8
_MOVES_IN_ALL_SOLVES = 3_000_000
_STATES_OF_A_FULL_TABLE = 500  # which is worth a long wait
_NOTHING = 1e-12
_MARKERS = ["start", "conversion", "null"]
_NO_EXPERIMENT = (
    "A removal effect is a prediction from the model. It takes everyone who reaches a state as lost, though some "
    "would have found another way. Only an experiment can show cause."
)


def attribution_of(evidence: Evidence, criterion: Criterion, states: Sequence[object], asked: Asked) -> Attribution:
    """Share out the log's own conversions. Every episode counts as new, even a left-truncated one."""
    refuse_checkups(evidence, "attribute")
    inquiry = Inquiry(evidence.with_every_episode_as_new(), criterion.single("attribute"), asked)
    inquiry.check_starts_have_a_value()
    _check_something_is_earned(inquiry)
    labels, channel = _channels(inquiry)
    members = np.argsort(channel, kind="stable")[np.count_nonzero(channel < 0) :]
    sizes = np.bincount(channel[members])
    chosen = _chosen(inquiry, channel, sizes, states)
    groups = [members[stop - size : stop] for size, stop in zip(sizes[chosen], np.cumsum(sizes)[chosen], strict=True)]
    is_complete = len(chosen) == len(labels)
    notes = [_NO_EXPERIMENT]
    total, credited = _total_of(inquiry, notes)
    shares = dict.fromkeys(RULES, np.full(len(chosen), np.nan))
    if is_complete:
        touched = walks_of(inquiry.evidence)
        shares |= _touch_shares(touched, channel, len(labels), notes)
        inquiry = _with_own_order_values(inquiry, touched, asked, notes)
    else:
        which = "those that were named" if states else f"the {len(chosen):,} most visited"
        notes.append(f"Of {plural(len(labels), 'state')}, these are {which}, so there are no shares. See `--states`.")

    worth, effects, own_shares, intervals = _effects(inquiry, groups)
    if (effects.value < 0).any() and is_complete:
        notes.append("Removing some states would gain, and removing others would lose. There are then no shares.")
    if (effects.value < 0).any() or not is_complete:
        own_shares = _Figures(*np.full((3, len(chosen)), np.nan))
    notes += _caveats_about(inquiry, labels[chosen], groups, effects.value)
    total = worth if total is None else total
    if evidence.all_first_states is not None and asked.start is None:
        notes.append("All episodes count here, even those that `estimate` takes to be under way as the log begins.")
    summary = inquiry.summary({"Credited": credited, "New episode": inquiry.about(worth)}, intervals)
    summary.notes += notes
    columns = {"removal_effect": effects.value, "lower": effects.lower, "upper": effects.upper}
    columns |= {"share": own_shares.value, "credited": total * own_shares.value, **shares}
    columns |= {"share_lower": own_shares.lower, "share_upper": own_shares.upper}
    table = pl.DataFrame({"state": labels[chosen], **columns}, nan_to_null=True)
    title = f"What each state's removal would lose: {inquiry.title}"
    return Attribution(table[sort_order(table["state"])], summary, title, inquiry.level, inquiry.types, total)


class _Figures(NamedTuple):
    value: Floats
    lower: Floats
    upper: Floats


def _effects(inquiry: Inquiry, groups: list[Ints]) -> tuple[float, _Figures, _Figures, str]:
    """Return a new episode's value, the removal effects, their shares, and how the intervals were found."""

    def removal_effects(chain: Chain) -> Iterator[Figures]:
        worth, lost = worth_and_losses(chain, groups)
        limits = UNBOUNDED if chain.errors.limits == UNBOUNDED else CHANCE
        yield Figures(Uncertain.concatenate([lost / worth, lost / lost.sum()]), limits)

    (found,) = inquiry.fit.ask(removal_effects)
    values = found.values * (np.abs(found.values) > _NOTHING) + 0.0
    if inquiry.matrix.reward.min() >= 0 or inquiry.matrix.reward.max() <= 0:  # then only rounding leaves [0, 1]
        values = np.clip(values, *CHANCE)
    bounds = found.with_values(values).bounds(inquiry.level or LEVEL)
    effects, shares = np.split(np.array([values, bounds.lower, bounds.upper]), 2, axis=1)
    chain = inquiry.fit.chain
    return chain.of_new_episode(chain.values).value.item(), _Figures(*effects), _Figures(*shares), found.description


def _check_something_is_earned(inquiry: Inquiry) -> None:
    solved = inquiry.solved
    if abs(inquiry.starts @ solved.values) > inquiry.starts @ (_NOTHING * np.abs(solved.values) + solved.rounding):
        return
    within = "" if inquiry.timed.criterion.horizon is None else " within the `--horizon`"
    raise InputError(
        f"A new episode is worth 0: nothing converts or pays{within}, so there is nothing to share out. Check the "
        "`--goal`, `--conversions` or `--reward`."
    )


def _channels(inquiry: Inquiry) -> tuple[pl.Series, Ints]:
    """Return the plain states that can be removed, and the place of each state among them, or −1 if terminal."""
    is_channel = ~inquiry.matrix.is_terminal
    if not is_channel.any():
        raise InputError("Every state is terminal, so none leads to another. Check `--terminal` and `--goal`.")
    channel = np.full(inquiry.size, -1)
    if inquiry.evidence.provenance.history == 1:
        channel[is_channel] = np.arange(np.count_nonzero(is_channel))
        return inquiry.names.labels.filter(is_channel), channel
    labels = Labels()
    channel[is_channel] = labels.encode(inquiry.names.plain.filter(is_channel))
    return labels.series, channel


def _chosen(inquiry: Inquiry, channel: Ints, sizes: Ints, states: Sequence[object]) -> Ints:
    """Return the channels to remove: those that are named, or all, or as many of the busiest as time allows."""
    if states:
        return np.unique([_channel_named(inquiry, channel, state) for state in states])
    is_inverted = inquiry.size <= INVERT_UP_TO and inquiry.timed.criterion.horizon is None and sizes.max() == 1
    if is_inverted or len(sizes) <= _STATES_OF_A_FULL_TABLE:
        return np.arange(len(sizes))
    most = np.clip(_MOVES_IN_ALL_SOLVES // (inquiry.matrix.moves.nnz + 1), _FEWEST_STATES, _STATES_OF_A_FULL_TABLE)
    visits = sum_by(channel + 1, inquiry.matrix.visits, 0)[1:]
    return np.argsort(-visits, kind="stable")[:most]


def _channel_named(inquiry: Inquiry, channel: Ints, name: object) -> int:
    code = inquiry.names.all_of(name, "states")[0]
    if channel[code] < 0:
        raise InputError(f"{quoted(name)} ends the process, so it has no removal effect.")
    if not among(inquiry.names.plain, [name_of(name)]).any():
        raise InputError(
            f"`--states` takes plain states, since each is removed in all its histories, not {quoted(name)}."
        )
    return int(channel[code])


def _total_of(inquiry: Inquiry, notes: list[str]) -> tuple[float | None, str]:
    """Return what the log earned after some touch, or None for a new episode's value, and say which it is."""
    if inquiry.evidence.is_known or inquiry.given_starts is not None:
        return None, "the value of a new episode"
    matrix = inquiry.matrix
    counted = as_paid(inquiry.evidence.transitions, inquiry.evidence.time_spec)
    arrivals = np.ones(inquiry.size) @ matrix.totals.moves
    untouched = float(np.maximum(matrix.visits - arrivals, 0) @ (matrix.reward * matrix.is_terminal))
    if inquiry.evidence.states.absorbing.has_goal:
        if untouched:
            notes.append(f"Not credited: {plural(untouched, 'conversion')} with no state before.")
        total = float(arrivals @ inquiry.evidence.states.absorbing.is_goal)
        return total, f"the log's {plural(total, 'conversion')}"
    if untouched:
        notes.append(f"Not credited: about {about(untouched)}, from episodes that start in a terminal state.")
    total = float(counted.count @ counted.reward) - untouched
    return total, f"the log's total of {about(total)}"


def _touch_shares(touched: Touched | None, channel: Ints, channels: int, notes: list[str]) -> dict[str, Floats]:
    if touched is None:
        notes.append("First-touch, last-touch and even shares need whole episodes, which were not given or kept.")
        return {}
    if not touched.is_whole:
        notes.append("First-touch, last-touch and even shares are those of a sample of the episodes.")
    return touch_shares(touched.walks, channel, channels)


def _with_own_order_values(inquiry: Inquiry, touched: Touched | None, asked: Asked, notes: list[str]) -> Inquiry:
    if touched is None or touched.walks.steps.are_aggregated or not differ_by_last_touch(touched.walks):
        return inquiry
    criterion = inquiry.timed.criterion
    finding = "What a terminal state pays depends on the state before"
    if not touched.is_whole or criterion.horizon or inquiry.evidence.retimed is not None:
        notes.append(f"{finding}, and is pooled here. To keep that apart, read the log with `--reward-on arrive`.")
        return inquiry
    notes.append(f"{finding}, so each is taken to lead to its own amounts.")
    return Inquiry(paid_on_the_way_in(inquiry.evidence, touched.walks, criterion.discount), criterion, asked)


def _caveats_about(inquiry: Inquiry, labels: pl.Series, groups: list[Ints], effects: Floats) -> list[str]:
    notes = []
    always_ends = np.array([not inquiry.matrix.going_on[group].any() for group in groups])
    outcomes = labels.filter(always_ends & (effects > 1 - 1e-9))
    if len(outcomes):
        notes.append(
            f"All is earned in {quoted(outcomes[0])}, which always ends. If it is no channel, see `--terminal`."
        )
    markers = labels.filter(as_text(labels).str.to_lowercase().str.strip_chars("()").is_in(_MARKERS))
    if len(markers) and inquiry.evidence.log is not None and inquiry.evidence.log.has_counted_paths:
        notes.append(f"{quoted(markers[0])} is taken as a channel. If it only marks the paths, take it out of them.")
    return notes
