"""Saves a learner as one row of list columns and a JSON description of how they fit together.

Only the classes listed here can be made by loading, and no stored code is ever run.
"""

import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.key_index import KeyIndex
from statevalue._support.labels import Positions
from statevalue.counts.counter import Counter, Transitions
from statevalue.errors import InputError, quoted
from statevalue.learners.base import Learner
from statevalue.learners.features import FeatureFunction, FeatureMap, FeatureTable, Interpolation, TileCoding
from statevalue.learners.incremental import ILSTD, MR
from statevalue.learners.lstd import LSTD
from statevalue.learners.monte_carlo import MonteCarlo
from statevalue.learners.online import ML
from statevalue.learners.recursive import RecursiveLSTD
from statevalue.learners.spaces import Lookup, Mapped, Matrix
from statevalue.learners.sums import Sums
from statevalue.learners.td import TD
from statevalue.logs.rows import OpenRows
from statevalue.storage.files import Stored, read_stored

_LEARNERS = (ML, MonteCarlo, TD, LSTD, RecursiveLSTD, ILSTD, MR)
_PARTS = (
    Lookup,
    Matrix,
    Mapped,
    Interpolation,
    TileCoding,
    FeatureTable,
    FeatureFunction,
    Counter,
    KeyIndex,
    Transitions,
    OpenRows,
)
_CLASSES: dict[str, type[Any]] = {kind.__name__: kind for kind in (*_LEARNERS, *_PARTS)}
_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
_DATES: dict[str, Any] = {"date": datetime.date, "datetime": datetime.datetime}
_CACHES = ("_fit", "_solved", "_with_open")  # each is made again when it is None


def save(learner: Learner, path: Any) -> None:
    columns: list[pl.Series] = []
    description = {"kind": "a learner", "learner": _describe(learner, "learner", columns)}
    Stored(pl.DataFrame([column.implode() for column in columns]), description, "").save(path)


def load(path: Any, *, features: Any = None) -> Any:
    """Open a saved learner, which goes on exactly where it stopped, or saved counts.

    Code is never stored, so a learner whose features are your own function or class needs them passed again.
    """
    stored = read_stored(Path(path), str(path))
    if stored.description["kind"] == "counts":
        from statevalue.counts.stored import Counts

        return Counts(stored.frame, stored.description)
    return _rebuild(stored.description["learner"], stored, features)


def _describe(value: Any, name: str, columns: list[pl.Series]) -> Any:
    def column(series: pl.Series) -> str:
        columns.append(series.alias(f"{len(columns)} {name}"))
        return columns[-1].name

    def parts(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: None if key in _CACHES else _describe(each, f"{name}.{key}", columns) for key, each in fields.items()
        }

    kind = type(value).__name__
    if isinstance(value, np.generic):
        return _describe(value.item(), name, columns)
    if value is None or isinstance(value, bool | int | str) or (isinstance(value, float) and np.isfinite(value)):
        return value
    if isinstance(value, float) or kind in _DATES:
        return {"type": kind, "text": str(value)}
    if isinstance(value, np.ndarray):
        return {"type": "array", "column": column(pl.Series(value.ravel())), "shape": value.shape}
    if isinstance(value, pl.Series):
        return {"type": "series", "column": column(value)}
    if sp.issparse(value):
        rows = sp.csr_array(value)
        return {
            "type": "csr",
            "shape": rows.shape,
            "fields": parts({key: getattr(rows, key) for key in ("data", "indices", "indptr")}),
        }
    if isinstance(value, Positions):
        return {"type": kind, "fields": parts({"labels": value.labels})}
    if isinstance(value, Sums) or _CLASSES.get(kind) is type(value):
        fields = value._asdict() if isinstance(value, Sums) else vars(value)
        if isinstance(getattr(value, "space", None), Matrix | Mapped):  # the space holds the features already
            fields = fields | {"features": None}
        return {"type": kind, "fields": parts(fields)}
    if kind in _CONTAINERS:
        items = list(value.items() if isinstance(value, dict) else value)
        if len(items) > 16 and set(map(type, items)) in ({int}, {float}, {str}):
            return {"type": kind, "column": column(pl.Series(items))}
        return {"type": kind, "items": [_describe(item, name, columns) for item in items]}
    if isinstance(value, FeatureMap) or callable(value):
        return {"type": "own features"}
    raise InputError(f"A learner that holds a {kind}, such as {quoted(value)}, cannot be saved.")


def _rebuild(described: Any, stored: Stored, features: Any) -> Any:
    if not isinstance(described, dict):
        return described
    kind = described["type"]
    series = stored.frame[described["column"]][0] if "column" in described else None
    fields = {key: _rebuild(each, stored, features) for key, each in described.get("fields", {}).items()}
    if kind == "own features":
        if features is None:
            raise InputError(
                f"{stored.name} was saved with features of your own. Pass them again: load(path, features=…)."
            )
        return features
    if "text" in described:
        return _DATES[kind].fromisoformat(described["text"]) if kind in _DATES else float(described["text"])
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](
            series if series is not None else [_rebuild(item, stored, features) for item in described["items"]]
        )
    if series is not None:
        return series if kind == "series" else np.array(series.to_numpy()).reshape(described["shape"])
    if kind == "csr":
        return sp.csr_array(tuple(fields.values()), tuple(described["shape"]))
    if kind in ("Positions", "Sums"):
        return Positions(**fields) if kind == "Positions" else Sums(**fields)
    made = object.__new__(_CLASSES[kind])
    vars(made).update(fields)
    if isinstance(space := fields.get("space"), Matrix | Mapped):
        made.features = space.map if isinstance(space, Mapped) else space.matrix()
    return made
