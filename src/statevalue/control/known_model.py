"""Reads a known model from a table of `state,next_state,probability,reward[,terminated][,action]`."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Flags, Floats, Ints, sum_by
from statevalue._support.label_codes import Labels
from statevalue._support.labels import BLANK
from statevalue._support.summary import Summary
from statevalue.control.policy_iteration import Choices
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.absorbing import Absorbing
from statevalue.logs.cells import CellReader
from statevalue.logs.columns import columns_used, find_shared_roles, wanted_names
from statevalue.logs.options import TableOptions
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import ENDED
from statevalue.logs.validation import check_named_labels
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.tables.batch import Batch
from statevalue.tables.cells import TRUE
from statevalue.tables.kinds import TableSource
from statevalue.tables.sources import open_sources

ROLES = ("state", "next_state", "probability", "reward", "terminated", "action")

_BATCH_SIZE = 1 << 18


@dataclass(frozen=True, kw_only=True)
class ModelOptions(TableOptions):
    probability: str | None = None
    action: str | None = None


@dataclass
class _Entries(Columns):
    state: Ints
    outcome: Ints
    probability: Floats
    reward: Floats
    action: Ints


@dataclass(frozen=True)
class KnownModel:
    labels: pl.Series
    listed: Flags  # a label that only terminated rows lead to is no state
    choices: Choices
    action: Ints  # each choice's code among `actions`
    actions: pl.Series | None  # None if the table has no such column
    decides: Flags  # the states whose action matters
    absorbing: Absorbing
    summary: Summary
    lacks_rewards: bool
    entries: Transitions  # the table's rows, with their chances as counts and their choices in place of states


class _Reader:
    def __init__(self, source: TableSource, options: ModelOptions, needs_rewards: bool) -> None:
        self.states = StateCoder(options.goals, options.terminals)
        self.actions = Labels()
        parts = []
        places = []  # enough of each batch to say where a row is
        with open_sources(source, wanted_names(ROLES, options), options.encoding, options.sheet) as sources:
            tables = sources.tables()
            needed = ["state", "next_state", "probability", *options.reward_roles * needs_rewards]
            roles_by_table = find_shared_roles(tables, ROLES, needed, options)
            for table, roles in zip(tables, roles_by_table, strict=True):
                cells = CellReader(table, roles, options, self.states)
                for batch in table.batches(cells.columns, _BATCH_SIZE):
                    parts.append(self._parse(batch, cells))
                    places.append(Batch(batch.frame[:, :1], batch.locate, batch.share_read))
        self.name = tables[0].name
        if not parts:
            raise InputError(f"{self.name} is empty: it has a header but no rows.")
        self.roles = roles_by_table[0]
        self.entries = _Entries.concatenate(parts)
        self.rows = Batch.join(places)

    def _parse(self, batch: Batch, cells: CellReader) -> _Entries:
        state = cells.state(batch)
        next_state = cells.next_state(batch)
        assert next_state is not None
        flag = cells.flag(batch, "terminated")
        is_flagged = np.zeros(len(state), bool)
        if flag is not None:
            is_flagged = flag == TRUE
        ended = self.states.absorbing.ends(state, next_state, is_flagged)
        batch.refuse(
            (next_state == BLANK) & ~ended,
            lambda _: "the next state is blank. Name it, or mark the row true in a column 'terminated'.",
        )
        action = cells.action(batch, self.actions)
        if action is None:
            action = np.zeros(len(state), np.int32)
        probability = cells.amount(batch, "probability")
        assert probability is not None
        return _Entries(state, np.where(ended, ENDED, next_state), probability, cells.reward(batch, state), action)


def _check(reader: _Reader, total: Floats, is_move: Flags, is_defined: Flags) -> None:
    """`total` is, for each entry, the sum of the probabilities of its state and action."""
    entries = reader.entries
    labels = reader.states.labels

    def wrong_sum(row: int) -> str:
        choice = f"state {quoted(labels[int(entries.state[row])])}"
        if len(reader.actions):
            choice += f" and action {quoted(reader.actions.series[int(entries.action[row])])}"
        return (
            f"the probabilities of {choice} sum to {total[row]:.12g}, not 1. List every outcome with all its digits; "
            "an ending is a row that is true in a column 'terminated'."
        )

    reader.rows.refuse(np.abs(total - 1) > SUMS_TO_ONE, wrong_sum)
    reader.rows.refuse(
        is_move & ~is_defined[np.maximum(entries.outcome, 0)],
        lambda row: (
            f"the next state {quoted(labels[int(entries.outcome[row])])} has no rows of its own. Add them or, if the "
            "process ends there, pass `--terminal LABEL` or mark this row true in a column 'terminated'."
        ),
    )


def read_model(source: TableSource, options: ModelOptions, *, needs_rewards: bool = True) -> KnownModel:
    reader = _Reader(source, options, needs_rewards)
    entries = reader.entries
    states = reader.states.states()
    absorbing = states.absorbing
    notes = check_named_labels(states.labels, options)
    size = len(states)
    has_rows = sum_by(entries.state, None, size) > 0
    is_move = (entries.outcome >= 0) & (entries.probability > 0)

    # A choice is a state and an action. A label with no rows gets one, which ends at once.
    keys = np.append(entries.state.astype(np.int64) << 32 | entries.action, np.flatnonzero(~has_rows) << 32)
    keys, choice = np.unique(keys, return_inverse=True)
    choice = choice[: len(entries)]
    state = keys >> 32
    count = len(keys)
    total = sum_by(choice, entries.probability, count)[choice]
    _check(reader, total, is_move, has_rows | absorbing.is_terminal)

    chance = entries.probability / total
    moves = sp.csr_array((chance[is_move], (choice[is_move], entries.outcome[is_move])), (count, size))
    ending = np.where(has_rows[state], sum_by(choice, chance * ~is_move, count), 1.0)
    known_value = absorbing.known_values(has_rows)
    is_solved_for = np.isnan(known_value)
    reward = np.where(is_solved_for[state], sum_by(choice, chance * entries.reward, count), known_value[state])
    listed = absorbing.listed(entries.state, entries.outcome[is_move])
    has_one_way_out = absorbing.is_terminal & (sum_by(state, None, size) == 1)
    actions = None
    if len(reader.actions):
        actions = reader.actions.series
    facts = {
        "Read": f"{plural(len(entries), 'row')}, {plural(listed.sum(), 'state')} from {reader.name}",
        "Columns": columns_used(reader.roles),
    }
    return KnownModel(
        labels=states.labels,
        listed=listed,
        choices=Choices(state, moves, ending, reward),
        action=keys & 0xFFFFFFFF,
        actions=actions,
        decides=has_rows & is_solved_for & ~has_one_way_out,
        absorbing=absorbing,
        summary=Summary(facts, notes),
        lacks_rewards=bool(options.reward_roles) and "reward" not in reader.roles,
        entries=Transitions(choice, entries.outcome, np.ones(len(chance), bool), chance, entries.reward, None),
    )
