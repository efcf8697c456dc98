"""Packs plain values into one row of list columns, and JSON that says how they fit together.

Only the types named here can be made by unpacking, so a file can run no code.
"""

import datetime
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue.errors import InputError, quoted

Fields: TypeAlias = dict[str, Any]  # named values, each of a type that can be packed

_CONTAINERS: dict[str, Callable[..., object]] = {"list": list, "tuple": tuple, "set": set, "dict": dict}
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "float": float,  # infinity and NaN, which JSON lacks
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}
_MOST_ITEMS_IN_JSON = 16


def pack(fields: Fields) -> tuple[pl.DataFrame, object]:
    packer = _Packer()
    described = packer.describe(fields, "")
    return pl.DataFrame([column.implode() for column in packer.columns]), described


class _Packer:
    def __init__(self) -> None:
        self.columns: list[pl.Series] = []

    def describe(self, value: object, path: str) -> object:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        kind = type(value).__name__
        if kind in _FROM_TEXT:
            return {"type": kind, "text": str(value)}
        if isinstance(value, np.ndarray):
            return {"type": "array", "column": self._column(pl.Series(value.ravel()), path), "shape": value.shape}
        if isinstance(value, pl.Series):
            return {"type": "series", "column": self._column(value, path)}
        if sp.issparse(value):
            rows = sp.csr_array(value)
            arrays = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
            return {"type": "csr", "shape": rows.shape, "fields": self._fields(arrays, path)}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"type": "fields", "fields": self._fields(value, path)}
        if isinstance(value, dict):
            return self._container("dict", list(value.items()), path)
        if kind in _CONTAINERS and isinstance(value, list | tuple | set):
            return self._container(kind, list(value), path)
        raise InputError(f"A learner that holds a {kind}, such as {quoted(value)}, cannot be saved.")

    def _fields(self, fields: Fields, path: str) -> Fields:
        return {name: self.describe(value, f"{path}.{name}".removeprefix(".")) for name, value in fields.items()}

    def _container(self, kind: str, items: list[object], path: str) -> Fields:
        if len(items) > _MOST_ITEMS_IN_JSON and set(map(type, items)) in ({int}, {float}, {str}):
            return {"type": kind, "column": self._column(pl.Series(items), path)}
        return {"type": kind, "items": [self.describe(item, f"{path}.{place}") for place, item in enumerate(items)]}

    def _column(self, column: pl.Series, path: str) -> str:
        self.columns.append(column.alias(path))
        return path


def unpack(frame: pl.DataFrame, described: object) -> Any:
    """Undo `pack`. Named fields of a type that is not known here come back as a dict, with that name as "type"."""
    if not isinstance(described, dict):
        return described
    kind = described["type"]
    if "text" in described:
        return _FROM_TEXT[kind](described["text"])
    if "items" in described:
        return _CONTAINERS[kind]([unpack(frame, item) for item in described["items"]])
    if "column" in described:
        column = frame[described["column"]][0]
        if kind == "series":
            return column
        if kind == "array":
            return np.array(column.to_numpy()).reshape(described["shape"])
        return _CONTAINERS[kind](column.to_list())
    fields = {name: unpack(frame, each) for name, each in described.get("fields", {}).items()}
    if kind == "csr":
        return sp.csr_array((fields["data"], fields["indices"], fields["indptr"]), tuple(described["shape"]))
    if kind == "fields":
        return fields
    return {"type": kind, **fields}
