"""Reads a known model from a table of `state,next_state,probability,reward[,terminated]`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue.arrays import Columns, Flags, Floats, Ints, ratio, sum_by
from statevalue.errors import InputError, counted, quoted
from statevalue.labels import BLANK
from statevalue.logs.columns import find_shared_roles, wanted_names
from statevalue.logs.options import TableOptions
from statevalue.logs.rows import CellReader
from statevalue.logs.states import States
from statevalue.logs.steps import ENDED
from statevalue.result import Summary
from statevalue.solvers.inputs import SUMS_TO_ONE, Chain
from statevalue.summaries import columns_used
from statevalue.tables.batch import Batch
from statevalue.tables.cells import TRUE
from statevalue.tables.sources import open_sources

ROLES = ("state", "next_state", "probability", "reward", "terminated")

_BATCH_SIZE = 1 << 18


@dataclass(frozen=True, kw_only=True)
class ModelOptions(TableOptions):
    probability: str | None = None


@dataclass
class _Entries(Columns):
    state: Ints
    outcome: Ints
    probability: Floats
    reward: Floats


@dataclass(frozen=True)
class KnownModel:
    labels: pl.Series
    listed: Flags  # a label that only terminated rows lead to is no state
    chain: Chain
    reward: Floats
    summary: Summary


class _Reader:
    def __init__(self, source: Any, options: ModelOptions) -> None:
        self.states = States(options)
        self._parts: list[_Entries] = []
        self._batches: list[Batch] = []
        with open_sources(source, wanted_names(ROLES, options), options.encoding) as sources:
            self.tables = [table for group in sources.groups for table in group]
            needed = ROLES[:3] if options.goals else ROLES[:4]
            self.roles = find_shared_roles(self.tables, ROLES, needed, options)
            for table, roles in zip(self.tables, self.roles, strict=True):
                cells = CellReader(table, roles, options, self.states)
                for batch in table.batches(cells.columns, _BATCH_SIZE):
                    self._parts.append(self._parse(batch, cells))
                    self._batches.append(Batch(pl.DataFrame(), batch.locate, batch.share_read))
        if not self._parts:
            raise InputError(f"{self.tables[0].name} is empty: it has a header but no rows.")
        self.entries = _Entries.concatenate(self._parts)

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
        return _Entries(state, outcome, cells.amount(batch, "probability"), cells.reward(batch, state))

    def refuse(self, faulty: Flags, problem: str) -> None:
        """Raise an error at the first faulty entry."""
        row = int(faulty.argmax())
        for part, batch in zip(self._parts, self._batches, strict=True):
            if row < len(part):
                batch.fail(row, lambda _: problem)
            row -= len(part)


def read_model(source: Any, options: ModelOptions) -> KnownModel:
    reader = _Reader(source, options)
    entries, states = reader.entries, reader.states
    size, notes = len(states), states.check_named_labels()
    has_rows, total = sum_by(entries.state, None, size) > 0, sum_by(entries.state, entries.probability, size)
    if (faulty := (np.abs(total - 1) > SUMS_TO_ONE)[entries.state]).any():
        state = int(entries.state[faulty.argmax()])
        reader.refuse(
            faulty,
            f"the probabilities of state {quoted(states.labels[state])} sum to {total[state]:.12g}, not 1. List every "
            "outcome with all its digits; an ending is a row that is true in a column 'terminated'.",
        )
    is_move = (entries.outcome >= 0) & (entries.probability > 0)
    if (faulty := is_move & ~(has_rows | states.is_terminal[:size])[entries.outcome]).any():
        label = states.labels[int(entries.outcome[faulty.argmax()])]
        reader.refuse(
            faulty,
            f"the next state {quoted(label)} has no rows of its own. Add them or, if the process ends there, pass "
            "`--terminal LABEL` or mark this row true in a column 'terminated'.",
        )
    chance = entries.probability * ratio(np.ones(size), total)[entries.state]
    moves = sp.csr_array((chance[is_move], (entries.state[is_move], entries.outcome[is_move])), (size, size))
    ending = np.where(has_rows, sum_by(entries.state, chance * ~is_move, size), 1.0)
    is_goal = states.is_goal[:size]
    reward = is_goal.astype(np.float64) if options.goals else sum_by(entries.state, chance * entries.reward, size)
    listed = has_rows | is_goal | (sum_by(entries.outcome[is_move], None, size) > 0)
    facts = {
        "Read": f"{counted(len(entries), 'row')}, {counted(listed.sum(), 'state')} from {reader.tables[0].name}",
        "Columns": columns_used(reader.roles[0]),
    }
    return KnownModel(states.labels, listed, Chain(moves, ending), reward, Summary(facts, notes))
