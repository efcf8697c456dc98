"""Reads a known model from a table of `state,next_state,probability,reward[,terminated][,action]`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Flags, Floats, Ints, sum_by
from statevalue._support.labels import BLANK, Labels
from statevalue._support.summary import Summary
from statevalue.control.policy_iteration import Choices
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.columns import columns_used, find_shared_roles, wanted_names
from statevalue.logs.options import TableOptions
from statevalue.logs.rows import CellReader
from statevalue.logs.states import States
from statevalue.logs.steps import ENDED
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.tables.batch import Batch
from statevalue.tables.cells import TRUE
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
    summary: Summary


class _Reader:
    def __init__(self, source: Any, options: ModelOptions) -> None:
        self.states = States(options)
        self._parts: list[_Entries] = []
        self.actions, batches = Labels(), []
        with open_sources(source, wanted_names(ROLES, options), options.encoding, options.sheet) as sources:
            self.tables = [table for group in sources.groups for table in group]
            needed = ROLES[:3] if options.goals else ROLES[:4]
            self.roles = find_shared_roles(self.tables, ROLES, needed, options)
            for table, roles in zip(self.tables, self.roles, strict=True):
                cells = CellReader(table, roles, options, self.states)
                for batch in table.batches(cells.columns, _BATCH_SIZE):
                    self._parts.append(self._parse(batch, cells))
                    batches.append(Batch(batch.frame[:, :1], batch.locate, batch.share_read))
        if not self._parts:
            raise InputError(f"{self.tables[0].name} is empty: it has a header but no rows.")
        self.entries, self.rows = _Entries.concatenate(self._parts), Batch.join(batches)

    def _parse(self, batch: Batch, cells: CellReader) -> _Entries:
        state, following = cells.state(batch), cells.next_state(batch)
        assert following is not None
        flag = cells.flag(batch, "terminated")
        flagged = np.zeros(len(state), bool) if flag is None else flag == TRUE
        ended = (flagged & ~self.states.is_goal[following]) | self.states.is_terminal[state]
        batch.refuse(
            (following == BLANK) & ~ended,
            lambda _: "the next state is blank. Name it, or mark the row true in a column 'terminated'.",
        )
        outcome = np.where(ended, ENDED, following)
        action = np.zeros(len(state), np.int32)
        if "action" in cells.roles:
            action = self.actions.encode(batch.frame[cells.roles["action"][0]], strip=cells.table.is_text)
            batch.refuse(action == BLANK, lambda _: "the action is blank. Fill it in.")
        return _Entries(state, outcome, cells.amount(batch, "probability"), cells.reward(batch, state), action)


def _check(reader: _Reader, total: Floats, is_move: Flags, has_rows: Flags) -> None:
    """`total` is, for each entry, the sum of the probabilities of its state and action."""
    entries, labels = reader.entries, reader.states.labels

    def wrong_sum(row: int) -> str:
        action = f" and action {quoted(reader.actions.series[int(entries.action[row])])}" if len(reader.actions) else ""
        return (
            f"the probabilities of state {quoted(labels[int(entries.state[row])])}{action} sum to {total[row]:.12g}, "
            "not 1. List every outcome with all its digits; an ending is a row that is true in a column 'terminated'."
        )

    reader.rows.refuse(np.abs(total - 1) > SUMS_TO_ONE, wrong_sum)
    reader.rows.refuse(
        is_move & ~(has_rows | reader.states.is_terminal[: len(has_rows)])[np.maximum(entries.outcome, 0)],
        lambda row: (
            f"the next state {quoted(labels[int(entries.outcome[row])])} has no rows of its own. Add them or, if the "
            "process ends there, pass `--terminal LABEL` or mark this row true in a column 'terminated'."
        ),
    )


def read_model(source: Any, options: ModelOptions) -> KnownModel:
    reader = _Reader(source, options)
    entries, states = reader.entries, reader.states
    size, notes = len(states), states.check_named_labels()
    has_rows, is_move = sum_by(entries.state, None, size) > 0, (entries.outcome >= 0) & (entries.probability > 0)
    # A label with no rows gets one choice, which ends at once.
    keys = np.append(entries.state.astype(np.int64) << 32 | entries.action, np.flatnonzero(~has_rows) << 32)
    keys, choice = np.unique(keys, return_inverse=True)
    state, choice, count = keys >> 32, choice[: len(entries)], len(keys)
    total = sum_by(choice, entries.probability, count)[choice]
    _check(reader, total, is_move, has_rows)
    chance, is_goal = entries.probability / total, states.is_goal[:size]
    moves = sp.csr_array((chance[is_move], (choice[is_move], entries.outcome[is_move])), (count, size))
    ending = np.where(has_rows[state], sum_by(choice, chance * ~is_move, count), 1.0)
    reward = 1.0 * is_goal[state] if options.goals else sum_by(choice, chance * entries.reward, count)
    listed = has_rows | is_goal | (sum_by(entries.outcome[is_move], None, size) > 0)
    facts = {
        "Read": f"{plural(len(entries), 'row')}, {plural(listed.sum(), 'state')} from {reader.tables[0].name}",
        "Columns": columns_used(reader.roles[0]),
    }
    return KnownModel(
        labels=states.labels,
        listed=listed,
        choices=Choices(state, moves, ending, reward),
        action=keys & 0xFFFFFFFF,
        actions=reader.actions.series if len(reader.actions) else None,
        decides=has_rows & ~(states.is_terminal[:size] & ((sum_by(state, None, size) == 1) | is_goal)),
        summary=Summary(facts, notes),
    )
