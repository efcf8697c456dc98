"""`what_if` with no change given: which small change would add most to a new episode?"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, places_within, ratio, sum_by
from statevalue.errors import InputError
from statevalue.model.arrows import Arrows
from statevalue.model.edits import UNCHANGED, Changes, Edits, GainErrors, ways_to_end
from statevalue.model.flows import ValueErrors, each_presence_with_errors, stages
from statevalue.model.types.figures import Part
from statevalue.model.uncertainty import LEVEL, NOT_ASKED, Uncertainty
from statevalue.output.answers import Levers
from statevalue.output.formatting import about
from statevalue.questions.changes import NO_EXPERIMENT
from statevalue.questions.inquiry import Inquiry

SMALL = 0.01
MOST_LEVERS = 100

_NOTHING = 1e-9  # of the largest gain


class _Ranked(NamedTuple):
    state: Ints
    arrow: Ints  # or one of the two below
    change: Floats


_ENDING = -1
_PAY = -2


def levers_of(inquiry: Inquiry) -> Levers:
    inquiry.check_starts_have_a_value()
    arrows = inquiry.arrows
    is_ending = ways_to_end(inquiry.chain, arrows, inquiry.evidence.states.absorbing.is_goal)
    followed = {id(part.solved): _followed(part, inquiry.starts) for part in inquiry.parts}
    ranked = _ranked(inquiry, is_ending, list(followed.values()))
    edits = _edits(inquiry, ranked, is_ending)

    def gains_of(parts: list[Part]) -> Floats:
        gains = np.zeros(len(edits.states))
        for part in parts:
            chain = part.solved.chain
            own = edits if part is inquiry.plain else edits.under(chain)
            for present, values in followed.get(id(part.solved)) or _followed(part, inquiry.starts):
                gains += present[own.states] * own.gains(chain, values, part.solved.discount)
        return gains

    answered = inquiry.answer(gains_of)
    uncertainty = NOT_ASKED
    if inquiry.level is not None:
        uncertainty = answered.uncertainty(_uncertainty(inquiry, edits))
    bounds = uncertainty.bounds(answered.values, inquiry.level or LEVEL)

    labels = inquiry.names.labels
    is_chance = ranked.arrow >= 0
    now = edits.reward.copy()
    now[ranked.arrow != _PAY] = edits.old_chances
    columns = {
        "lever": np.select([is_chance, ranked.arrow == _ENDING], ["chance", "ending"], "pay"),
        "state": labels[ranked.state],
        "next_state": labels.gather(pl.Series(arrows.outcome[ranked.arrow]).set(pl.Series(~is_chance), None)),
        "now": now,
        "change": [f"{100 * change:+g}%" for change in ranked.change],
    }
    figures = {"difference": answered.values, "lower": bounds.lower, "upper": bounds.upper}
    table = pl.DataFrame(columns | figures, nan_to_null=True).sort("difference", descending=True, maintain_order=True)
    worth = sum(float((inquiry.starts * part.of_new) @ part.solved.values) for part in inquiry.parts)
    summary = inquiry.summary({"New episode": about(worth)})
    summary.notes.append(NO_EXPERIMENT)
    title = f"What a change by {SMALL:.0%} of itself adds to a new episode: {inquiry.title}"
    return Levers(table, summary, title, inquiry.level, inquiry.types, None)


def _followed(part: Part, starts: Floats) -> list[tuple[Floats, Floats]]:
    return list(stages(part.solved, starts * part.of_new))


def _ranked(inquiry: Inquiry, is_ending: Flags, followed: list[list[tuple[Floats, Floats]]]) -> _Ranked:
    arrows = inquiry.arrows
    size = inquiry.size
    state = arrows.state
    # How fast a new episode's value grows with the log of each chance, ending and reward.
    of_chances, of_endings, of_pay = np.zeros(len(arrows)), np.zeros(size), np.zeros(size)
    for part, each_stage in zip(inquiry.parts, followed, strict=True):
        chain = part.solved.chain
        own = arrows if part is inquiry.plain else arrows.under(chain.with_loops_open())
        flow = np.zeros(len(arrows))
        for present, values in each_stage:
            flow += present[state] * (own.reward + part.solved.discount * own.onward(chain, values))
            of_pay += present * chain.reward
        surplus = own.chance * (flow - sum_by(state, own.chance * flow, size)[state])
        of_chances += ratio(surplus, 1 - own.chance)
        of_endings += ratio(sum_by(state, surplus * is_ending, size), sum_by(state, own.chance * ~is_ending, size))

    # A chance of over a half is moved by way of the others, since a share of it is a large share of them.
    of_chances *= (arrows.outcome >= 0) & ~is_ending & (arrows.chance <= 0.5) & ~inquiry.chain.is_exact[state]
    of_endings *= sum_by(state, arrows.chance * is_ending, size) <= 0.5
    reckoning = inquiry.evidence.reckoning
    of_pay *= not (inquiry.evidence.states.absorbing.has_goal or reckoning.measure == "steps")
    slopes = np.concatenate([of_chances, of_endings, of_pay])
    worthwhile = np.flatnonzero(np.abs(slopes) > _NOTHING * np.abs(inquiry.solved.values).max())
    if not worthwhile.size:
        raise InputError("No small change would add to a new episode. Name one, such as `--chance FROM TO +0.1`.")
    best = worthwhile[np.argsort(-np.abs(slopes[worthwhile]), kind="stable")[:MOST_LEVERS]]
    states = np.concatenate([state, np.arange(size), np.arange(size)])
    arrow = np.concatenate([np.arange(len(arrows)), np.full(size, _ENDING), np.full(size, _PAY)])
    return _Ranked(states[best], arrow[best], SMALL * np.sign(slopes[best]))


def _edits(inquiry: Inquiry, ranked: _Ranked, is_ending: Flags) -> Edits:
    """Each lever has a row of its own."""
    arrows: Arrows = inquiry.arrows
    first, stop = (np.searchsorted(arrows.state, ranked.state, side) for side in ("left", "right"))
    row = np.arange(len(first)).repeat(stop - first)
    place = first[row] + places_within(stop - first)
    is_pay = ranked.arrow == _PAY
    is_named = (place == ranked.arrow[row]) | (is_ending[place] & (ranked.arrow[row] == _ENDING))
    bundle = np.where(is_named, (np.cumsum(~is_pay) - 1)[row], UNCHANGED)
    chances = Changes(1 + ranked.change[~is_pay], np.zeros(np.count_nonzero(~is_pay)))
    pay = Changes(1 + ranked.change * is_pay, np.zeros(len(is_pay)))
    return Edits(arrows.take(place), inquiry.chain.reward[ranked.state], bundle, chances, pay)


def _uncertainty(inquiry: Inquiry, edits: Edits) -> Uncertainty:
    solved = inquiry.solved
    noise = inquiry.noise
    presence = [
        (present[edits.states], errors[edits.states])
        for present, errors in each_presence_with_errors(solved, inquiry.starts, noise)
    ]
    of_gains = GainErrors(edits, solved.chain, solved.discount, noise)
    of_values = ValueErrors(solved, noise.probes)
    errors = np.zeros((len(edits.states), noise.probes))
    sizes = np.zeros(len(edits.states))
    for values, (present, of_present) in zip(solved.each_next_values(), reversed(presence), strict=True):
        value_errors = of_values.add(noise.reward + np.float32(solved.discount) * noise.of_next(values))
        gains = edits.gains(solved.chain, values, solved.discount) / noise.unit
        errors += of_present * gains[:, None] + present[:, None] * of_gains.of(values, value_errors)
        sizes += present * edits.sizes(solved.chain, values, solved.discount)
    return replace(noise.uncertainty(errors, unit=noise.unit), size=sizes)
