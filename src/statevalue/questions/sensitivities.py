"""`what_if` with no change given: the sensitivities of a new episode's value, which the manual calls levers.

For a parameter θ, which is a transition probability, a probability of ending or a reward,

    ∂v/∂θ = Σₛ d(s) · ∂[r + γPv](s)/∂θ,

where d is a new episode's discounted occupancy, and v is held fixed on the right. The table shows the effect of
changing each θ by 1% of itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, places_within, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, Figures
from statevalue.inference.uncertain import REACH, Uncertain
from statevalue.models.chain import Chain
from statevalue.models.edits import UNCHANGED, Changes, Edits, Effects
from statevalue.output.answers import Sensitivities
from statevalue.questions.changes import NO_EXPERIMENT, endings_in_words
from statevalue.questions.inquiry import Inquiry

# By convention. With a change of 1%, an effect reads as a semi-elasticity.
SMALL = 0.01
MOST_PARAMETERS = 100

_NOTHING = 1e-9  # of the largest gain


class _Parameters(NamedTuple):
    state: Ints
    edge: Ints  # or one of the two below
    change: Floats


_ENDING = -1
_PAY = -2


def sensitivities_of(inquiry: Inquiry) -> Sensitivities:
    inquiry.check_starts_have_a_value()
    edges = inquiry.edges
    is_ending = inquiry.ways_to_end(edges)
    parameters = _best(inquiry, is_ending)
    edits, by_parameter = _edits(inquiry, parameters, is_ending)

    def gains_in(chain: Chain) -> Iterator[Figures]:
        """The first-order gain: the change in each state's backup, weighted by its occupancy."""
        own = edits.under(chain.matrix, chain.states, is_own=not inquiry.fit.profiles)
        effects = Effects(own, chain)
        occupancies = [occupancy[own.states] for occupancy in chain.occupancies(chain.start)]
        gains = Uncertain.of(0.0)
        for stage, occupancy in zip(chain.stages(), reversed(occupancies), strict=True):
            gains += occupancy * effects.gains(chain.matrix, *stage)
        gains = gains.mapped(sp.csr_array(sp.hstack([by_parameter] * chain.states.copies)))
        yield Figures(gains.without(REACH), balance=0.0)
        yield chain.sums_of_rewards(gains / parameters.change)

    gains, pay = inquiry.fit.ask(gains_in)
    level = inquiry.level or LEVEL
    # A change of pay adds a multiple of a sum of rewards, and so has the limits and the skew of that sum.
    of_pay = np.sort(parameters.change * np.array(pay.bounds(level)[1:]), axis=0)
    lower, upper = np.where(parameters.edge == _PAY, of_pay, gains.bounds(level)[1:])

    labels = inquiry.names.labels
    is_chance = parameters.edge >= 0
    paid = edits.edges.chance * np.maximum(inquiry.matrix.visits[edits.edges.state], 1) * (edits.pay.times != 1)
    now = ratio(
        by_parameter @ (edits.into_rows @ (paid * edits.undiscounted_pay)), by_parameter @ (edits.into_rows @ paid)
    )
    now[parameters.edge != _PAY] = edits.old_chances
    next_state = pl.Series(edges.outcome[np.where(is_chance, parameters.edge, 0)]).set(pl.Series(~is_chance), None)
    columns = {
        "lever": np.select([is_chance, parameters.edge == _ENDING], ["chance", "ending"], "pay"),
        "state": labels[parameters.state],
        "next_state": labels.gather(next_state),
        "now": now,
        "change": [f"{100 * change:+g}%" for change in parameters.change],
    }
    figures = {"difference": gains.values, "lower": lower, "upper": upper}
    table = pl.DataFrame(columns | figures, nan_to_null=True).sort("difference", descending=True, maintain_order=True)
    chain = inquiry.fit.chain
    worth = chain.of_new_episode(chain.values).value.item()
    summary = inquiry.summary({"New episode": inquiry.about(worth), **endings_in_words(inquiry)}, gains.description)
    summary.notes.append(NO_EXPERIMENT)
    title = f"What a change by {SMALL:.0%} of itself adds to a new episode: {inquiry.title}"
    result = Sensitivities(table, summary, title, inquiry.level, inquiry.types, None)
    result.is_chance = inquiry.is_chance
    return result


def _payers(inquiry: Inquiry) -> Ints:
    """Return the state whose pay each edge's reward is. The number of states stands for none."""
    edges = inquiry.edges
    if inquiry.pays_on_arrival:
        return np.where(edges.outcome >= 0, edges.outcome, inquiry.size)
    return edges.state


def _best(inquiry: Inquiry, is_ending: Flags) -> _Parameters:
    """Return the parameters with the largest |∂v / ∂log θ|, each with the direction that adds value."""
    edges = inquiry.edges
    size = inquiry.size
    state = edges.state
    chain = inquiry.fit.chain
    copies = chain.states.copies
    own = edges if copies == 1 else edges.repeated(copies, size).under(chain.matrix.with_classes_open())
    paid, onward = np.zeros((2, len(own)))
    solved = chain.solved
    for occupancy, values in zip(
        solved.each_occupancy(chain.start.value), reversed(list(solved.each_next_values())), strict=True
    ):
        paid += occupancy[own.state] * own.reward
        onward += occupancy[own.state] * own.onward(chain.matrix, values)

    def by_state(amounts: Floats) -> Floats:
        return sum_by(own.state, amounts, len(chain.matrix))

    # How fast a new episode's value grows with the log of each chance, ending and reward.
    flow = paid + chain.discount * onward
    surplus = own.chance * (flow - by_state(own.chance * flow)[own.state])
    ends = np.tile(is_ending, copies)
    of_chances = ratio(surplus, 1 - own.chance).reshape(copies, -1).sum(axis=0)
    of_endings = ratio(by_state(surplus * ends), by_state(own.chance * ~ends)).reshape(copies, -1).sum(axis=0)
    of_pay = sum_by(np.tile(_payers(inquiry), copies), own.chance * paid, size)[:size]
    # Probabilities above a half are left out, since changing one is the same as changing the state's others.
    of_chances *= (edges.outcome >= 0) & ~is_ending & (edges.chance <= 0.5) & ~inquiry.matrix.is_exact[state]
    of_endings *= sum_by(state, edges.chance * is_ending, size) <= 0.5
    time_spec = inquiry.evidence.time_spec
    of_pay *= not (inquiry.evidence.states.absorbing.has_goal or time_spec.measure == "steps")
    slopes = np.concatenate([of_chances, of_endings, of_pay])
    worthwhile = np.flatnonzero(np.abs(slopes) > _NOTHING * np.abs(inquiry.solved.values).max())
    if not worthwhile.size:
        raise InputError("No small change would add to a new episode. Name one, such as `--chance FROM TO +0.1`.")
    best = worthwhile[pl.Series(np.abs(slopes[worthwhile])).arg_sort(descending=True).head(MOST_PARAMETERS)]
    states = np.concatenate([state, np.arange(size), np.arange(size)])
    edge = np.concatenate([np.arange(len(edges)), np.full(size, _ENDING), np.full(size, _PAY)])
    return _Parameters(states[best], edge[best], SMALL * np.sign(slopes[best]))


def _edits(inquiry: Inquiry, parameters: _Parameters, is_ending: Flags) -> tuple[Edits, Sparse]:
    """Return the edits of all the parameters, and the matrix that sums their rows by parameter.

    A parameter edits one row or, if it is a reward on arrival, every row that leads to its state.
    """
    edges = inquiry.edges
    payers = _payers(inquiry)
    is_pay = parameters.edge == _PAY
    states_of_each = [
        np.unique(edges.state[payers == state]) if pays else [state]
        for state, pays in zip(parameters.state, is_pay, strict=True)
    ]
    states = np.concatenate(states_of_each)
    parameter_of_row = np.arange(len(is_pay)).repeat(list(map(len, states_of_each)))
    first, stop = (np.searchsorted(edges.state, states, side) for side in ("left", "right"))
    parameter = parameter_of_row.repeat(stop - first)
    place = first.repeat(stop - first) + places_within(stop - first)

    is_named = (place == parameters.edge[parameter]) | (is_ending[place] & (parameters.edge[parameter] == _ENDING))
    bundle = np.where(is_named, (np.cumsum(~is_pay) - 1)[parameter], UNCHANGED)
    chances = Changes(1 + parameters.change[~is_pay], np.zeros(np.count_nonzero(~is_pay)))
    is_paid = is_pay[parameter] & (payers[place] == parameters.state[parameter])
    pay = Changes(1 + parameters.change[parameter] * is_paid, np.zeros(len(place)))
    by_parameter = sp.csr_array((np.ones(len(states)), (parameter_of_row, np.arange(len(states)))))
    return Edits(edges.take(place), bundle, chances, pay, inquiry.pays_on_arrival), by_parameter
