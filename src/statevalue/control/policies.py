"""Reads a policy or a starting distribution for a known model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue._support.labels import Positions, to_python
from statevalue.control.known_model import KnownModel
from statevalue.errors import InputError, quoted
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.tables.batch import Batch
from statevalue.tables.small import read_small


def _is_table(source: Any) -> bool:
    return not isinstance(source, Mapping) or np.ndim(source.get("state", 0)) > 0


def _read(source: Any, labels: list[str], model: KnownModel, default: float | None) -> tuple[Batch, Ints, Floats]:
    table = read_small(source, labels, {"probability": default})
    named, chances = table.frame["state"], table.frame["probability"].to_numpy()
    state = _codes(named, model.labels)
    table.refuse(state < 0, lambda row: f"the model has no state {quoted(named[row])}.")
    table.refuse(chances < 0, lambda row: f"state {quoted(named[row])} has a negative probability.")
    return table, state, chances


def _codes(named: Any, known: Any) -> Ints:
    places = Positions(to_python(known))
    return np.array([-1 if (place := places.get(label)) is None else place for label in to_python(named)])


def read_policy(source: Any, model: KnownModel) -> Floats:
    """Return the chance of each of the model's rows, from `state,action[,probability]` or {state: action(s)}."""
    if not _is_table(source):
        options = {state: each if isinstance(each, Mapping) else {each: 1.0} for state, each in source.items()}
        rows = [(state, action, chance) for state, each in options.items() for action, chance in each.items()]
        source = {name: [row[place] for row in rows] for place, name in enumerate(["state", "action", "probability"])}
    table, state, chances = _read(source, ["state", "action"], model, 1.0)
    assert model.actions is not None
    row_of = {
        pair: row for row, pair in enumerate(zip(model.choices.state.tolist(), model.action.tolist(), strict=True))
    }
    action = _codes(table.frame["action"], model.actions)
    row = np.array(
        [row_of.get(pair, -1) if pair[1] >= 0 else -1 for pair in zip(state.tolist(), action.tolist(), strict=True)]
    )
    matters = model.decides[state] & (chances > 0)
    names = table.frame["state"], table.frame["action"]
    table.refuse(
        matters & (row < 0),
        lambda at: f"state {quoted(names[0][at])} has no action {quoted(names[1][at])} in the model.",
    )
    total = sum_by(state, chances, len(model.decides))
    if (faulty := model.decides & (np.abs(total - 1) > SUMS_TO_ONE)).any():
        label, found = quoted(model.labels[int(faulty.argmax())]), total[faulty.argmax()]
        problem = f"The policy's probabilities for state {label} sum to {found:.12g}, not 1."
        raise InputError(problem if found else f"The policy has no action for state {label}. Give every state one.")
    policy = sum_by(row[matters], (chances / np.maximum(total[state], 1e-300))[matters], len(model.action))
    policy[np.searchsorted(model.choices.state, np.flatnonzero(~model.decides))] = 1.0
    return policy


def read_start(source: Any, model: KnownModel) -> Floats:
    """Return each state's chance of being the first, from `state,probability` or {state: chance}."""
    if not _is_table(source):
        source = {"state": list(source), "probability": list(source.values())}
    table, state, chances = _read(source, ["state"], model, None)
    if abs(chances.sum() - 1) > SUMS_TO_ONE:
        raise InputError(
            f"{table.locate(0).partition(',')[0]}: the starting probabilities sum to {chances.sum():.12g}, not 1."
        )
    return sum_by(state, chances, len(model.labels))
