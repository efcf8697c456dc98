"""Labels of states and episodes, and their integer codes."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Ints, grown
from statevalue._support.key_index import KeyIndex
from statevalue.errors import InputError, quoted

BLANK = -1
LONGEST_LABEL = 100_000
_JOINER = "|"
_NO_NUMBER, _LARGEST_LISTED = -1, 1 << 23


def as_text(labels: pl.Series) -> pl.Series:
    """Spell labels as text, with 101.0 as 101."""
    if isinstance(labels.dtype, pl.List | pl.Array):
        parts = labels.cast(pl.List(labels.dtype.inner))
        return parts.list.eval(pl.element().cast(pl.String).str.strip_suffix(".0")).list.join(_JOINER)
    text = labels.cast(pl.String)
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def combine(columns: list[pl.Series], *, strip: bool) -> pl.Series:
    """Make one label of several columns: "pro|3". It is blank if any part is."""
    if len(columns) == 1:
        return columns[0]
    parts = [_cleaned(as_text(_plain(column)), strip) for column in columns]
    escaped = [part.str.replace_many(["\\", _JOINER], ["\\\\", "\\" + _JOINER]) for part in parts]
    return pl.select(pl.concat_str(escaped, separator=_JOINER)).to_series()


def text_of(label: object) -> str:
    """Spell one Python value as `as_text` and `combine` would."""
    if isinstance(label, tuple | list | np.ndarray):
        return _JOINER.join(text_of(part).replace("\\", "\\\\").replace(_JOINER, "\\" + _JOINER) for part in label)
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    return str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)


def key_of(label: Any) -> Hashable:
    """Return a label as a plain value that can be the key of a dict."""
    if type(label) is int or type(label) is str:
        return label
    if isinstance(label, np.ndarray | np.generic):
        label = label.ravel().tolist() if label.ndim else label.item()
    label = tuple(label) if isinstance(label, list) else label
    if label is None or label != label or not isinstance(label, Hashable):
        raise InputError(f"{quoted(label)} cannot be a state. A state is text, a number or an array of numbers.")
    return label


def to_python(labels: pl.Series) -> list[Any]:
    """Return labels as values that can be keys of a dict."""
    if labels.dtype.is_nested():
        return [tuple(label) for label in labels.to_list()]
    return labels.to_list()


def sort_order(labels: pl.Series) -> Ints:
    """Order labels as a person would: text that is all numbers goes by number."""
    keys = {"label": labels}
    if labels.dtype == pl.String and not (numbers := labels.cast(pl.Float64, strict=False)).has_nulls():
        keys = {"number": numbers} | keys
    return pl.DataFrame(keys).select(pl.arg_sort_by(list(keys))).to_series().to_numpy().astype(np.int64)


class Positions:
    """Finds a label in a list of labels. 7 finds "7" and the reverse, since files do not keep types."""

    def __init__(self, labels: Iterable[Hashable] = ()) -> None:
        self.labels = list(labels)
        self.exact = {label: place for place, label in enumerate(self.labels)}
        self._by_text: dict[str, int] = {}
        self._types: set[type] = set()
        self._spelled = self._typed = 0  # how many labels each of those two has caught up with

    def get(self, label: Any) -> int | None:
        if (place := self.exact.get(label := key_of(label))) is not None:
            return place
        self._types.update(map(type, self.labels[self._typed :]))
        self._typed = len(self.labels)
        if isinstance(label, str) and self._types <= {str}:
            return None
        if not isinstance(label, str) and str not in self._types:
            return None
        self._by_text.update((text_of(self.labels[i]), i) for i in range(self._spelled, len(self.labels)))
        self._spelled = len(self.labels)
        return self._by_text.get(text_of(label))

    def add(self, label: Any) -> int:
        """Return a label's place, putting it at the end if it is new."""
        if (place := self.get(label)) is None:
            place = self.exact[key_of(label)] = len(self.labels)
            self.labels.append(key_of(label))
        return place

    def add_all(self, labels: pl.Series) -> Ints:
        if not self.labels:
            self.labels += to_python(labels)
            self.exact.update(zip(self.labels, range(len(self.labels)), strict=True))
            return np.arange(len(self.labels), dtype=np.int32)
        return np.array([self.add(label) for label in to_python(labels)], np.int32)


class Labels:
    """Gives labels the codes 0, 1, 2, … in order of first sight, a column at a time."""

    def __init__(self) -> None:
        self._known = pl.Series("state", dtype=pl.Null)
        self._index = KeyIndex()
        self._second_hash: Array = np.zeros(1, np.uint64)
        self._listed: Ints = np.zeros(0, np.int32)  # one more than the code of each small whole number

    def __len__(self) -> int:
        return self._index.size

    @property
    def series(self) -> pl.Series:
        return self._known

    def encode(self, column: pl.Series, *, strip: bool = False) -> Ints:
        """Return each label's code, or BLANK. With `strip`, spaces around text do not count."""
        if column.null_count() == len(column):
            return np.full(len(column), BLANK, np.int32)
        if column.dtype.is_integer():
            numbers = column.cast(pl.Int64, strict=False).fill_null(_NO_NUMBER).to_numpy()
            if numbers.max() < _LARGEST_LISTED and np.count_nonzero(numbers < 0) == column.null_count():
                return self._encode_small_numbers(column, numbers)
        return self._encode_by_hash(column, strip)

    def _encode_small_numbers(self, column: pl.Series, numbers: Ints) -> Ints:
        """Simulators number their states from 0, and a plain list finds those four times as fast as hashing."""
        self._listed = grown(self._listed, int(numbers.max()) + 2)  # the last entry stays free, for blanks
        codes = self._listed.take(numbers) - np.int32(1)
        if (new := np.flatnonzero((codes < 0) & (numbers >= 0))).size:
            codes[new] = self._encode_by_hash(column.gather(new), strip=False)
            self._listed[numbers[new]] = codes[new] + 1
        return codes

    def _encode_by_hash(self, column: pl.Series, strip: bool) -> Ints:
        column = self._matching_type(_plain(column))
        codes = self._index.find(_hash(column, 0))
        unsure = np.flatnonzero((codes < 0) | (self._second_hash.take(codes) != _hash(column, 1)))
        if unsure.size:
            rest = _cleaned(column.gather(unsure), strip)
            codes[unsure] = BLANK
            codes[unsure[rest.is_not_null().to_numpy()]] = self._add(rest.drop_nulls())
        return codes

    def encode_runs(self, column: pl.Series, *, strip: bool = False) -> Ints:
        """Like `encode`, and faster where equal labels follow one another."""
        column = _plain(column).rechunk()
        starts = np.flatnonzero(np.concatenate(([True], column[1:].ne_missing(column[:-1]).to_numpy())))
        if 2 * len(starts) > len(column):
            return self.encode(column, strip=strip)
        return np.repeat(self.encode(column.gather(starts), strip=strip), np.diff(starts, append=len(column)))

    def _add(self, labels: pl.Series, seed: int = 0) -> Ints:
        known = len(self)
        codes, first = self._index.add(_hash(labels, seed))
        second_hash = _hash(labels, 1)
        self._second_hash = grown(self._second_hash, len(self))
        self._second_hash[known : len(self)] = second_hash[first]
        if labels.dtype == pl.String and first.size and (labels.gather(first).str.len_bytes() > LONGEST_LABEL).any():
            raise InputError(
                f"A label in {labels.name!r} is longer than {LONGEST_LABEL:,} bytes. Is it the right column?"
            )
        self._known = pl.concat([self._known, labels.gather(first)], rechunk=False)
        # Two labels are the same only if two hashes agree. One whose first hash is taken tries another seed.
        if (clashes := np.flatnonzero(self._second_hash.take(codes) != second_hash)).size:
            codes[clashes] = self._add(labels.gather(clashes), seed + 2)
        return codes

    def _matching_type(self, column: pl.Series) -> pl.Series:
        """Bring the column and the known labels to one type that keeps every label apart."""
        if not len(self):
            self._known = column.clear().rename("state")
        if column.dtype == self._known.dtype:
            return column
        for dtype in (self._known.dtype, column.dtype, pl.Int64(), pl.Float64()):
            if _fits(column, dtype) and _fits(self._known, dtype):
                known, column = self._known.cast(dtype), column.cast(dtype)
                break
        else:
            known, column = as_text(self._known), as_text(column)
        if known.dtype != self._known.dtype:
            self._known, self._index = known.clear(), KeyIndex()
            self._add(known)
        return column


def _hash(column: pl.Series, seed: int) -> Array:
    return column.hash(seed).to_numpy()


def _plain(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Object, pl.Struct, pl.Binary):
        raise InputError(f"The column {column.name!r} holds {column.dtype} values. Labels are text, numbers or dates.")
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if column.dtype.is_float():
        return column.fill_nan(None)  # how pandas and NumPy spell a blank
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _cleaned(labels: pl.Series, strip: bool) -> pl.Series:
    if labels.dtype != pl.String:
        return labels
    stripped = labels.str.strip_chars()
    blank = stripped == ""
    kept = stripped if strip else labels
    if strip and (kept.str.len_bytes() != kept.str.len_chars()).any():
        kept = kept.str.normalize("NFC")  # é has two encodings that look the same
    return kept.set(blank, None) if blank.any() else kept


def _fits(labels: pl.Series, dtype: pl.DataType) -> bool:
    if not (labels.dtype.is_numeric() and dtype.is_numeric()):
        return False
    return labels.cast(dtype, strict=False).cast(labels.dtype, strict=False).eq_missing(labels).all()
