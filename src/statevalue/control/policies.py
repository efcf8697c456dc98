"""Reads a policy or a starting distribution for a known model."""

import os
from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeAlias, TypeGuard, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.labels import Label, Positions, sort_order, to_python
from statevalue.control.chances import misses_one, without_fractions
from statevalue.control.choices import NO_ROW
from statevalue.control.known_model import KnownModel
from statevalue.control.model_arrays import is_an_array
from statevalue.errors import InputError, quoted
from statevalue.output.result import Result
from statevalue.solvers.solution import Solution
from statevalue.tables.batch import Batch
from statevalue.tables.kinds import TableSource
from statevalue.tables.small import read_small
from statevalue.tables.typed import is_series

# A label can be of any type, and a Mapping of Hashable would not accept a dict[str, …].
ByState: TypeAlias = Mapping[Any, object]
Policy: TypeAlias = TableSource | ByState | Callable[[Any], object] | ArrayLike | Result | Solution

_UNKNOWN = -1


def read_policy(source: Policy, model: KnownModel) -> Floats:
    """Return the chance of each of the model's rows."""
    table = read_small(
        _as_table(source, model), ["state", "action"], {"probability": 1.0}, ["action"], without_fractions
    )
    table = table.filter(table.frame["action"].is_not_null().to_numpy())  # as for a state that has no choice
    state, chances = _states_and_chances(table, model)
    row = _model_rows(state, table.frame["action"], model)
    matters = model.decides[state] & (chances > 0)

    def no_such_action(at: int) -> str:
        return (
            f"state {quoted(table.frame['state'][at])} has no action {quoted(table.frame['action'][at])} in the model."
        )

    table.refuse(matters & (row == _UNKNOWN), no_such_action)
    table.refuse(matters & (model.choices.reward[row] == -np.inf), lambda _: "this action is forbidden.")
    total = sum_by(state, chances, len(model.decides))
    _check_totals(total, misses_one(chances, state, len(total)), model)
    policy = sum_by(row[matters], chances[matters] / total[state[matters]], len(model.action))
    policy[model.choices.first_rows[~model.decides]] = 1.0
    left_out = (model.decides & (total == 0))[model.choices.state]
    policy[left_out] = 1 / np.bincount(model.choices.state)[model.choices.state[left_out]]
    return policy


def read_start(source: TableSource | ByState | ArrayLike, model: KnownModel) -> Floats:
    """Return each state's chance of being the first, from `state,probability` or {state: chance}."""
    if isinstance(source, np.ndarray) or (isinstance(source, list | tuple) and is_an_array(source)):
        source = dict(zip(_in_order(model, source, "start"), source, strict=True))
    elif is_series(source):
        source = dict(source.items())
    if _is_by_state(source):
        source = {"state": list(source), "probability": list(source.values())}
    table = read_small(cast(TableSource, source), ["state"], {"probability": None}, tidy=without_fractions)
    state, chances = _states_and_chances(table, model)
    total = chances.sum()
    if misses_one(chances, np.zeros(len(chances), int), 1)[0]:
        table.fail(0, lambda _: f"the starting probabilities sum to {total:.12g}, not 1.")
    return sum_by(state, chances / total, len(model.labels))


def _as_table(policy: Policy, model: KnownModel) -> TableSource:
    assert model.actions is not None
    if isinstance(policy, Solution):
        if policy.policy is None:
            raise InputError("This solution has no policy. Take one that was found with `--optimal`.")
        policy = np.array([None if action == NO_ROW else action for action in policy.policy.tolist()])
    if isinstance(policy, pl.Series) or (
        isinstance(policy, list | tuple) and not isinstance(next(iter(policy), 0), dict | os.PathLike)
    ):
        return _policy_columns(dict(zip(_in_order(model, policy, "policy"), policy, strict=True)), model)
    if isinstance(policy, np.ndarray):
        return _policy_columns(dict(zip(_in_order(model, policy, "policy"), policy.tolist(), strict=True)), model)
    if is_series(policy):
        return _policy_columns(dict(policy.items()), model)
    if callable(policy):
        return _policy_columns({state: policy(state) for state in to_python(model.labels.filter(model.decides))}, model)
    return _policy_columns(policy, model) if _is_by_state(policy) else cast(TableSource, policy)


def _in_order(model: KnownModel, array: Sized, name: str) -> list[Label]:
    """Return the states in the order of a result."""
    labels = model.labels.filter(model.listed)
    if len(array) != len(labels):
        raise InputError(
            f"As an array, the {name} needs an entry for each of {len(labels):,} states, not {len(array):,}."
        )
    return to_python(labels if model.keeps_order else labels[sort_order(labels)])


def _is_by_state(source: object) -> TypeGuard[ByState]:
    """Tell {state: …} from a table, which as a dict has a column 'state'."""
    return isinstance(source, Mapping) and np.ndim(source.get("state", 0)) == 0


def _policy_columns(policy: ByState, model: KnownModel) -> dict[str, list[object]]:
    assert model.actions is not None
    in_order = to_python(model.actions[sort_order(model.actions)])
    columns: dict[str, list[object]] = {"state": [], "action": [], "probability": []}
    for state, actions in policy.items():
        if isinstance(actions, list | tuple | np.ndarray) and np.ndim(actions):
            if np.shape(actions) != (len(in_order),):
                raise InputError(
                    f"The policy needs a chance for each of {len(in_order):,} actions, not {len(actions):,}."
                )
            actions = dict(zip(in_order, actions, strict=True))
        elif not isinstance(actions, Mapping):
            actions = {actions.item() if isinstance(actions, np.ndarray) else actions: 1.0}
        for action, chance in actions.items():
            columns["state"].append(state)
            columns["action"].append(action)
            columns["probability"].append(chance)
    return columns


def _states_and_chances(table: Batch, model: KnownModel) -> tuple[Ints, Floats]:
    named = table.frame["state"]
    state = _codes(named, model.labels)
    chances = table.frame["probability"].to_numpy()
    table.refuse(state == _UNKNOWN, lambda row: f"the model has no state {quoted(named[row])}.")
    table.refuse(chances < 0, lambda row: f"state {quoted(named[row])} has a negative probability.")
    return state, chances


def _codes(named: pl.Series, known: pl.Series) -> Ints:
    places = Positions(to_python(known))
    codes = []
    for label in to_python(named):
        place = places.get(label)
        if place is None:
            place = _UNKNOWN
        codes.append(place)
    return np.array(codes, int)


def _model_rows(state: Ints, named_actions: pl.Series, model: KnownModel) -> Ints:
    """Find the model's row for each pair of state and action."""
    assert model.actions is not None
    action = _codes(named_actions, model.actions)
    known_pairs = zip(model.choices.state.tolist(), model.action.tolist(), strict=True)
    row_of = {pair: row for row, pair in enumerate(known_pairs)}
    pairs = zip(state.tolist(), action.tolist(), strict=True)
    return np.array([row_of.get(pair, _UNKNOWN) for pair in pairs], int)


def _check_totals(total: Floats, is_off: Flags, model: KnownModel) -> None:
    """A state needs no action if all of its own lead to forbidden ones."""
    choices = model.choices
    faulty = model.decides & is_off
    if faulty.any():
        faulty &= (total > 0) | choices.states_with(choices.kept_to(choices.reward > -np.inf))
    if not faulty.any():
        return
    state = int(faulty.argmax())
    label = quoted(model.labels[state])
    if total[state] == 0:
        raise InputError(f"The policy has no action for state {label}. Give every state one.")
    raise InputError(f"The policy's probabilities for state {label} sum to {total[state]:.12g}, not 1.")
