"""Matches a pandas matrix's columns, and its vectors, to its rows by label."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from statevalue._support.totals import names_a_total
from statevalue.errors import InputError, quoted
from statevalue.solvers.inputs import as_floats, rescaled
from statevalue.solvers.rounding import MOST_ROUNDING, rounding_of

FromPandas: TypeAlias = Any  # pandas is optional

_SINGLE_PRECISION = 1e-6


class Labelled(NamedTuple):
    matrix: Any
    states: list[Hashable] | None  # those with a row, and then any that only have a column
    rows: int = 0


def is_from_pandas(data: object) -> bool:
    return type(data).__module__.startswith("pandas") and hasattr(data, "index")


def in_row_order(transitions: FromPandas, *, rescale: bool = False) -> Labelled:
    """Anything but a frame with labels on both sides is read by position."""
    labelled = _by_label(transitions)
    if rescale:
        return labelled._replace(matrix=rescaled(labelled.matrix))
    if labelled.states is not None and not (_is_unlabelled(transitions.index) and _is_unlabelled(transitions.columns)):
        _check_is_not_rounded(labelled)
    return labelled


def for_each_action(matrices: Sequence[FromPandas], *, rescale: bool) -> Labelled:
    """Return the matrices in a list, all in the order of the first."""
    first, *others = (in_row_order(matrix, rescale=rescale) for matrix in matrices)
    aligned = [first.matrix]
    for other in others:
        if first.states is None or other.states is None:
            aligned.append(other.matrix)
            continue
        place = _places(other.states, "states")
        if place.keys() != set(map(_key, first.states)):
            raise InputError("Every action's matrix needs the same states. They are matched by label.")
        order = [place[_key(state)] for state in first.states]
        aligned.append(other.matrix[order][:, order])
    return first._replace(matrix=aligned)


def check_is_no_total(label: Hashable, where: str) -> None:
    if names_a_total(label):
        raise InputError(f"In {where}, {quoted(label)} looks like a total, which is no state. Delete or rename it.")


def _by_label(transitions: FromPandas) -> Labelled:
    if isinstance(transitions, np.matrix):
        return Labelled(np.asarray(transitions), None)
    if not is_from_pandas(transitions) or transitions.ndim != 2 or transitions.empty:
        return Labelled(transitions, None)
    frame = transitions.set_index(transitions.columns[0]) if _has_labels_first(transitions) else transitions
    rows, columns = list(frame.index), list(frame.columns)
    check_is_no_total(rows[-1], "the matrix")
    check_is_no_total(columns[-1], "the matrix")
    place = _places(rows, "rows")
    shared = len(place.keys() & _places(columns, "columns").keys())
    may_go_by_position = len(rows) == len(columns) and (_is_unlabelled(frame.index) or _is_unlabelled(frame.columns))
    if may_go_by_position and not shared:
        return Labelled(frame.to_numpy(), columns if _is_unlabelled(frame.index) else rows, len(rows))
    if not shared or (may_go_by_position and shared < len(rows)):
        raise InputError(
            f"The matrix has rows from {quoted(rows[0])} to {quoted(rows[-1])}, and columns from {quoted(columns[0])} "
            f"to {quoted(columns[-1])}. Give them the same labels or, to go by position, pass its `.to_numpy()`."
        )
    states = rows + [column for column in columns if _key(column) not in place]
    place = _places(states, "states")
    cells = frame.fillna(0).to_numpy()  # as a pivot table leaves them
    matrix = np.zeros((len(states), len(states)), cells.dtype)
    matrix[: len(rows), [place[_key(column)] for column in columns]] = cells
    return Labelled(matrix, states, len(rows))


def _has_labels_first(frame: FromPandas) -> bool:
    first, *others = frame.columns
    if frame.iloc[:, 0].map(type).eq(str).all():
        return True
    is_no_state = _key(first) not in set(map(_key, frame.index)) and len(others) >= len(frame)
    return is_no_state and frame.iloc[:, 0].is_unique and set(map(_key, frame.iloc[:, 0])) <= set(map(_key, others))


def _check_is_not_rounded(labelled: Labelled) -> None:
    """What a row lacks of 1 is its chance to end, unless it may all be rounding."""
    chances = as_floats(labelled.matrix, "transition matrix")[: labelled.rows]
    lacking = 1 - chances.sum(axis=1)
    if not _SINGLE_PRECISION < lacking.max() < MOST_ROUNDING:
        return
    row, column = np.nonzero(chances)
    if (lacking <= np.maximum(rounding_of(chances[row, column], row), _SINGLE_PRECISION)).all():
        assert labelled.states is not None
        raise InputError(
            f"The chances of {quoted(labelled.states[lacking.argmax()])} sum to {1 - lacking.max():.12g}. If they were "
            "rounded, pass rescale=True. If the rest is a chance to end, give it a column of its own."
        )


def by_state(vectors: FromPandas, labelled: Labelled, name: str) -> Any:
    """Put a series or a frame in the order of the states. One that has no row may be left out, and gets 0."""
    states = labelled.states
    if states is None or sp.issparse(vectors):
        return vectors
    if isinstance(vectors, dict):
        labels, numbers = list(vectors), np.array(list(vectors.values()))
    elif is_from_pandas(vectors) and not (_is_unlabelled(vectors.index) and _key(0) not in _places(states, "states")):
        labels, numbers = list(vectors.index), vectors.to_numpy()
    elif np.ndim(vectors) and np.shape(vectors)[0] == labelled.rows < len(states):
        labels, numbers = states[: labelled.rows], np.asarray(vectors)
    else:
        return vectors
    own, place = _places(labels, name), _places(states, "states")
    lacking = [state for state in states[: labelled.rows] if _key(state) not in own]
    unknown = [label for label in labels if _key(label) not in place]
    if lacking or unknown:
        fault = f"lack the state {quoted(lacking[0])}" if lacking else f"name {quoted(unknown[0])}, which is no state"
        raise InputError(f"The {name} {fault}. They are matched to the matrix by label.")
    ordered = np.zeros((len(states), *numbers.shape[1:]), numbers.dtype)
    ordered[[place[_key(label)] for label in labels]] = numbers
    return ordered


def _key(label: Hashable) -> str:
    """A file that pandas reads has numbers for its index and text for its header."""
    text = str(label).strip()
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text


def _places(labels: list[Hashable], what: str) -> dict[str, int]:
    place = {_key(label): number for number, label in enumerate(labels)}
    repeated = [label for number, label in enumerate(labels) if place[_key(label)] != number]
    if repeated:
        raise InputError(f"The {what} have the label {quoted(repeated[0])} twice.")
    return place


def _is_unlabelled(index: FromPandas) -> bool:
    """Tell whether it is the index that pandas makes when it is given none."""
    return type(index).__name__ == "RangeIndex" and (index.start, index.step, index.name) == (0, 1, None)
