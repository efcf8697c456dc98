"""Matches a pandas matrix's columns, and its vectors, to its rows by label."""

from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from statevalue.errors import InputError, quoted

FromPandas: TypeAlias = Any  # pandas is optional


class Labelled(NamedTuple):
    matrix: Any
    states: list[Hashable] | None  # those with a row, and then any that only have a column
    rows: int = 0


def is_from_pandas(data: object) -> bool:
    return type(data).__module__.startswith("pandas") and hasattr(data, "index")


def in_row_order(transitions: FromPandas) -> Labelled:
    """Anything but a frame with labels on both sides is read by position."""
    if isinstance(transitions, np.matrix):
        return Labelled(np.asarray(transitions), None)
    if not is_from_pandas(transitions) or transitions.ndim != 2:
        return Labelled(transitions, None)
    frame = transitions
    if len(frame.columns) and frame.iloc[:, 0].map(type).eq(str).all():
        frame = frame.set_index(frame.columns[0])
    rows, columns = list(frame.index), list(frame.columns)
    place = _places(rows, "rows")
    _places(columns, "columns")
    if not any(_key(column) in place for column in columns):
        if len(rows) != len(columns) or not (_is_unlabelled(frame.index) or _is_unlabelled(frame.columns)):
            raise InputError(
                f"The matrix has rows such as {quoted(rows[0])} and columns such as {quoted(columns[0])}, and no label "
                "is both. Give them the same labels or, to go by position, pass its `.to_numpy()`."
            )
        return Labelled(frame.to_numpy(), columns if _is_unlabelled(frame.index) else rows, len(rows))
    states = rows + [column for column in columns if _key(column) not in place]
    place = _places(states, "states")
    cells = frame.fillna(0).to_numpy()  # as a pivot table leaves them
    matrix = np.zeros((len(states), len(states)), cells.dtype)
    matrix[: len(rows), [place[_key(column)] for column in columns]] = cells
    return Labelled(matrix, states, len(rows))


def by_state(vectors: FromPandas, labelled: Labelled, name: str) -> Any:
    """Put a series or a frame in the order of the states. One that has no row may be left out, and gets 0."""
    states = labelled.states
    if states is None:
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
    return str(label).removesuffix(".0")


def _places(labels: list[Hashable], what: str) -> dict[str, int]:
    place = {_key(label): number for number, label in enumerate(labels)}
    repeated = [label for number, label in enumerate(labels) if place[_key(label)] != number]
    if repeated:
        raise InputError(f"The {what} have the label {quoted(repeated[0])} twice.")
    return place


def _is_unlabelled(index: FromPandas) -> bool:
    return type(index).__name__ == "RangeIndex"
