"""Turns the entries of a generator matrix into a known model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, sum_by
from statevalue._support.summary import Summary
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.states import States
from statevalue.mdp.generator import Generator
from statevalue.mdp.known_model import Entries, KnownModel, ModelOptions
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.solvers.rounding import MOST_ROUNDING

Refuse = Callable[[Flags, Callable[[int], str]], None]  # takes the faulty entries, and a message for one


def model_of_rates(
    states: States, entries: Entries, summary: Summary, refuse: Refuse, *, is_square: bool, lacks_rewards: bool
) -> KnownModel:
    """The entries have rates in place of chances. Those on the diagonal are only checked."""
    size, absorbing = len(states), states.absorbing
    state, rate = entries.state, entries.probability
    is_diagonal = entries.outcome == state
    is_open = ~absorbing.is_terminal[state]
    is_move = is_open & ~is_diagonal & (entries.outcome >= 0) & (rate > 0)
    has_diagonal = is_square | (sum_by(state, is_diagonal & (rate != 0), size) > 0)
    summary.notes += _checked_sums(states.labels, entries, has_diagonal & ~absorbing.is_terminal, refuse)

    reward = np.zeros(size)
    reward[state[::-1]] = entries.reward[::-1]
    refuse(
        entries.reward != reward[state],
        lambda row: (
            f"the reward of {quoted(states.labels[int(state[row])])} is {entries.reward[row]:g} here, and "
            f"{reward[state[row]]:g} in an earlier row. Beside rates, a reward is what a state pays for each unit of "
            "time, so give all its rows the same."
        ),
    )
    moves = sp.csr_array((rate[is_move], (state[is_move], entries.outcome[is_move])), (size, size))
    ending = sum_by(state, rate * (is_open & (entries.outcome < 0)), size)
    # A state whose rows only say that it ends, at no rate, is terminal.
    is_final = absorbing.is_terminal | (sum_by(state, (entries.outcome >= 0) | (rate > 0), size) == 0)
    final = np.where(is_final, np.where(absorbing.is_goal, 1.0, reward), np.nan)
    generator = Generator(moves, ending, reward * ~is_final, final)
    return KnownModel(
        labels=states.labels,
        listed=absorbing.listed(state, entries.outcome[is_move]),
        choices=generator.jumps(0.0),
        action=np.zeros(size, np.int32),
        actions=None,
        decides=~is_final,
        absorbing=absorbing,
        summary=summary,
        lacks_rewards=lacks_rewards,
        entries=None,
        generator=generator,
    )


def as_measured(known: KnownModel, options: ModelOptions) -> KnownModel:
    """Refuse the options that do not fit the kind of model. Time adds up only until the end."""
    if known.generator is None:
        if options.measure == "time":
            raise InputError(
                "A model of steps has no times, so `--measure time` has no meaning. Use `--measure steps`, or give a "
                "column 'rate' in place of 'probability'."
            )
        return known
    if options.measure == "steps":
        raise InputError("A model of rates has no steps, so `--measure steps` has no meaning. Use `--measure time`.")
    if options.rescale:
        raise InputError("Rates need not sum to 1, so leave out `--rescale`.")
    if options.measure is None:
        return known
    return replace(known, generator=replace(known.generator, final=0 * known.generator.final))


def _checked_sums(labels: pl.Series, entries: Entries, is_checked: Flags, refuse: Refuse) -> list[str]:
    state, rate = entries.state, entries.probability
    total = sum_by(state, rate, len(labels)) * is_checked
    leaving = sum_by(state, np.maximum(rate, 0), len(labels))
    refuse(
        (np.abs(total) > MOST_ROUNDING * leaving)[state],
        lambda row: (
            f"the rates of state {quoted(labels[int(state[row])])} sum to {total[state[row]]:.12g}, not 0. A negative "
            "number on the diagonal makes this a generator matrix, in which it is minus the sum of its row's other "
            "rates. Rows say where a move starts, and columns where it leads."
        ),
    )
    rounded = np.count_nonzero(np.abs(total) > SUMS_TO_ONE * leaving)
    if not rounded:
        return []
    return [f"The rates of {plural(rounded, 'row')} sum only nearly to 0. Those off the diagonal were used."]
