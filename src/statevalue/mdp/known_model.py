"""A known model, however it was given."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Flags, Floats, Ints, first_of_runs, packed, sum_by, unpacked
from statevalue._support.summary import Summary
from statevalue.counts.transitions import Transitions
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.options import TableOptions
from statevalue.logs.states import States
from statevalue.mdp.choices import Choices, with_bans
from statevalue.mdp.generator import Generator
from statevalue.options.known_models import ModelKeywords


class ModelOptions(TableOptions, keywords=ModelKeywords):
    """Every keyword that says how to read a known model."""


@dataclass
class Entries(Columns):
    """Each is one outcome of a state and an action."""

    state: Ints
    outcome: Ints
    probability: Floats
    reward: Floats
    action: Ints

    def choices(self, size: int) -> tuple[Ints, Ints]:
        """Return a key for each pair of state and action, in order, and each entry's place among them.

        A state with no entries gets one pair.
        """
        keys = packed(self.state, self.action)
        rowless = np.flatnonzero(sum_by(self.state, None, size) == 0)
        if not rowless.size and (keys[1:] >= keys[:-1]).all():
            is_first = first_of_runs(keys)
            return keys[is_first], np.cumsum(is_first) - 1
        keys, choice = np.unique(np.append(keys, packed(rowless, 0 * rowless)), return_inverse=True)
        return keys, choice[: len(self)]


@dataclass(frozen=True)
class KnownModel:
    labels: pl.Series
    listed: Flags  # a label that only terminated rows lead to is no state
    choices: Choices
    action: Ints  # each choice's code among `actions`
    actions: pl.Series | None  # None if the model has none
    decides: Flags  # the states whose action matters
    absorbing: Absorbing
    summary: Summary
    lacks_rewards: bool
    entries: Transitions | None  # with their chances as counts, and their choices in place of states
    generator: Generator | None = None  # in place of the entries, if the model is one of rates
    keeps_order: bool = False  # of a matrix's rows, where a table's results are in order of label

    @classmethod
    def of(
        cls,
        states: States,
        entries: Entries,
        pairs: tuple[Ints, Ints],
        actions: pl.Series | None,
        summary: Summary,
        *,
        lacks_rewards: bool,
    ) -> "KnownModel":
        """Take entries whose chances sum to 1, and their `choices`. A state with none ends at once."""
        absorbing = states.absorbing
        size = len(states)
        keys, choice = pairs
        state, action = unpacked(keys)
        count = len(keys)
        has_rows = sum_by(entries.state, None, size) > 0
        chance = entries.probability
        is_move = (entries.outcome >= 0) & (chance > 0)
        moves = sp.csr_array((chance[is_move], (choice[is_move], entries.outcome[is_move])), (count, size))
        ending = np.where(has_rows[state], sum_by(choice, chance * ~is_move, count), 1.0)
        known_value = absorbing.known_values(has_rows)
        is_solved_for = np.isnan(known_value)
        earned = sum_by(choice, chance * np.where(chance > 0, entries.reward, 0.0), count)
        if actions is not None:
            earned = with_bans(earned)
        has_one_way_out = absorbing.is_terminal & (sum_by(state, None, size) == 1)
        return cls(
            labels=states.labels,
            listed=absorbing.listed(entries.state, entries.outcome[is_move]),
            choices=Choices(state, moves, ending, np.where(is_solved_for[state], earned, known_value[state])),
            action=action,
            actions=actions,
            decides=has_rows & is_solved_for & ~has_one_way_out,
            absorbing=absorbing,
            summary=summary,
            lacks_rewards=lacks_rewards,
            entries=Transitions(choice, entries.outcome, np.ones(len(chance), bool), chance, entries.reward, None),
        )
