"""Reads a known model from arrays: P[state][next] with r[state], or P[action][state][next] with R[state][action]."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats
from statevalue._support.graphs import Sparse
from statevalue._support.summary import Summary
from statevalue._support.threads import Workers
from statevalue.errors import InputError, option_of, plural
from statevalue.logs.diagnostics.validation import check_named_labels
from statevalue.logs.states import StateCoder, States
from statevalue.logs.steps import ENDED
from statevalue.mdp.known_model import Entries, KnownModel, ModelOptions
from statevalue.mdp.reading.rates import model_of_rates
from statevalue.solvers.inputs import Matrix, SubstochasticMatrix, as_floats, checked_moves
from statevalue.solvers.labelled import Labelled, by_state, for_each_action, in_row_order, is_from_pandas
from statevalue.tables.formats.typed import to_series

_FOR_ARRAYS = ("goal", "terminal", "measure", "rescale")


def is_an_array(model: object) -> bool:
    """Tell a matrix, or several, from a table."""
    while isinstance(model, list | tuple) and model:
        model = model[0]
    return sp.issparse(model) or isinstance(model, np.ndarray | Real)


def has_actions(model: object) -> bool:
    if isinstance(model, list | tuple) and model:
        return _depth(model) == 3
    return isinstance(model, np.ndarray) and (model.ndim == 3 or _holds_sparse(model))


def is_a_generator(model: Any) -> bool:
    """Tell a square matrix of rates from one of chances, by a negative diagonal in a row that has a positive rate."""
    if has_actions(model):
        return False
    try:
        matrix = in_row_order(model).matrix if is_from_pandas(model) else model
        if not sp.issparse(matrix):
            matrix = as_floats(matrix, "transition matrix")
    except InputError:  # the reader of chances says what is wrong
        return False
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    if not is_square or matrix.dtype.kind not in "if":
        return False
    leaving = np.flatnonzero(matrix.diagonal() < 0)
    return bool(leaving.size) and bool(sp.csr_array(matrix)[leaving].max() > 0)


def _depth(nested: object) -> int:
    """Unlike np.ndim, this takes lists of uneven lengths."""
    if isinstance(nested, list | tuple) and nested:
        return 1 + _depth(nested[0])
    return int(getattr(nested, "ndim", 0))


def _holds_sparse(several: object) -> TypeGuard[Sequence[Sparse]]:
    is_a_list = isinstance(several, list | tuple) or (isinstance(several, np.ndarray) and several.ndim == 1)
    return is_a_list and any(map(sp.issparse, several))  # type: ignore[call-overload]


def _dense(rewards: Any) -> Any:
    return rewards.toarray() if sp.issparse(rewards) else rewards


def model_of_arrays(transitions: Matrix, rewards: Matrix | None, options: ModelOptions) -> KnownModel:
    """Return the model of some arrays. Its states keep the order of the rows."""
    unused = [each.name for each in fields(options) if each.name not in _FOR_ARRAYS and getattr(options, each.name)]
    if unused:
        raise InputError(f"`{option_of(unused[0])}` is only for a model that is given as a table, not as a matrix.")
    if rewards is not None and not options.reward_roles:
        if np.any(_dense(rewards)):
            raise InputError("`--goal` and `--measure` set the rewards themselves, so leave out the rewards.")
        rewards = None
    lacks_rewards = rewards is None and bool(options.reward_roles)
    if is_a_generator(transitions):
        return _of_a_generator(in_row_order(transitions), rewards, options, lacks_rewards=lacks_rewards)
    matrices = list(transitions) if has_actions(transitions) else [transitions]  # type: ignore[arg-type]
    labelled = for_each_action(matrices, rescale=options.rescale)
    chains = [_checked(matrix, action, len(matrices)) for action, matrix in enumerate(labelled.matrix)]
    size = len(chains[0].ending)
    if any(len(chain.ending) != size for chain in chains):
        raise InputError("Every action's matrix needs the same number of states.")
    states, summary = _states_of(labelled, size, options)

    absorbing = states.absorbing
    own_rewards = absorbing.step_rewards(np.arange(size)) * bool(options.measure)
    if _holds_sparse(rewards):
        rewards = _expected(rewards, chains)
    if rewards is not None:
        own_rewards = _rewards(by_state(rewards, labelled, "rewards"), size, len(chains), has_actions(transitions))
    by_action = [_entries(chain, action, own_rewards) for action, chain in enumerate(chains)]
    entries = Entries.concatenate(by_action)
    entries.outcome[absorbing.is_terminal[entries.state]] = ENDED
    actions = pl.Series("action", np.arange(len(chains))) if has_actions(transitions) else None
    model = KnownModel.of(states, entries, entries.choices(size), actions, summary, lacks_rewards=lacks_rewards)
    return replace(model, keeps_order=True)


def _states_of(labelled: Labelled, size: int, options: ModelOptions) -> tuple[States, Summary]:
    coder = StateCoder(options.goals, options.terminals)
    coder.encode(pl.Series(np.arange(size)) if labelled.states is None else to_series("state", labelled.states))
    states = coder.states()
    return states, Summary({"Read": f"a matrix of {plural(size, 'state')}"}, check_named_labels(states.labels, options))


def _of_a_generator(
    labelled: Labelled, rewards: Matrix | None, options: ModelOptions, *, lacks_rewards: bool
) -> KnownModel:
    matrix = labelled.matrix
    rates = sp.csr_array(matrix if sp.issparse(matrix) else as_floats(matrix, "generator matrix")).tocoo()
    size = rates.shape[0]
    states, summary = _states_of(labelled, size, options)
    reward = states.absorbing.step_rewards(np.arange(size)) * bool(options.measure)
    if rewards is not None:
        reward = _rewards(by_state(rewards, labelled, "rewards"), size, 1, may_ban=False).ravel()
    if len(reward) != size:
        raise InputError(f"With a generator matrix, the rewards must have the shape ({size},).")
    # Every state gets an entry on the diagonal, so that one with no rates stays where it is.
    state, outcome = (np.append(each, np.arange(size)) for each in (rates.row, rates.col))
    rate = np.append(rates.data, np.zeros(size))

    def refuse(is_faulty: Flags, message: Callable[[int], str]) -> None:
        if is_faulty.any():
            entry = int(is_faulty.argmax())
            raise InputError(f"Row {state[entry]} of the matrix: {message(entry)}")

    refuse(~np.isfinite(rate), lambda _: "a rate is not a finite number.")
    refuse((rate < 0) & (state != outcome), lambda _: "a rate off the diagonal cannot be negative.")
    entries = Entries(state, outcome, rate, reward[state], np.zeros(len(state), np.int32))
    model = model_of_rates(states, entries, summary, refuse, is_square=True, lacks_rewards=lacks_rewards)
    return replace(model, keeps_order=True)


def _checked(matrix: Matrix, action: int, actions: int) -> SubstochasticMatrix:
    try:
        return checked_moves(matrix, Workers())
    except InputError as error:
        if actions == 1:
            raise
        raise InputError(f"Action {action}: {error.args[0]} The order is P[action][state][next].") from None


def _expected(rewards: Sequence[Sparse], chains: list[SubstochasticMatrix]) -> Floats:
    """Turn a sparse matrix of rewards for each action into R[state][action]."""
    if [np.shape(each) for each in rewards] != [chain.moves.shape for chain in chains]:
        raise InputError("Sparse rewards need a matrix for each action, of the same shape as its transitions.")
    return np.column_stack(
        [chain.moves.multiply(each).sum(axis=1) for chain, each in zip(chains, rewards, strict=True)]
    )


def _rewards(rewards: Matrix, size: int, actions: int, may_ban: bool) -> Floats:
    """Return them by state, by state and action, or by action, state and next state."""
    numbers = as_floats(_dense(rewards), "rewards")
    if numbers.shape not in [(size,), (size, actions), (actions, size, size)]:
        wanted = f"({size}, {actions}), as R[state][action]" if may_ban else f"({size},)"
        raise InputError(f"The rewards must have the shape {wanted}. Got {numbers.shape}.")
    faulty = ~np.isfinite(numbers) & ~((numbers == -np.inf) & may_ban)
    if faulty.any():
        raise InputError(f"The reward at {np.argwhere(faulty)[0].tolist()} is not a finite number.")
    return numbers


def _entries(chain: SubstochasticMatrix, action: int, rewards: Floats) -> Entries:
    moves = chain.moves.tocoo()
    ending = np.flatnonzero(chain.ending)
    state = np.append(moves.row, ending).astype(np.int32)
    outcome = np.append(moves.col, np.full(len(ending), ENDED)).astype(np.int32)
    chance = np.append(
        moves.data / np.broadcast_to(chain.row_total, len(chain.ending))[moves.row], chain.ending[ending]
    )
    if rewards.ndim == 3:
        reward = np.where(outcome >= 0, rewards[action, state, outcome], 0.0)
    else:
        reward = (rewards if rewards.ndim == 1 else rewards[:, action])[state]
    return Entries(state, outcome, chance, reward, np.full(len(state), action, np.int32))
