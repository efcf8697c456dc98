"""How labels of states and episodes are spelled, ordered and found."""

import re
from collections.abc import Hashable, Iterable, Iterator
from datetime import timedelta
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from statevalue._support.arrays import Ints
from statevalue._support.forks import check_polars_works
from statevalue.errors import InputError, quoted

Label: TypeAlias = Any  # a user's own: text, a number, a date or a tuple of numbers

BLANK = -1
_JOINER = "|"
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)(?:\.(\d+))?")


def as_text(labels: pl.Series) -> pl.Series:
    """Spell labels as text, with 101.0 as 101 and −0.0 as 0."""
    if isinstance(labels.dtype, pl.List | pl.Array):
        parts = labels.cast(pl.List(labels.dtype.inner))
        part_as_text = pl.element().cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
        return parts.list.eval(part_as_text).list.join(_JOINER)
    if labels.dtype == pl.Duration:  # Polars has no cast for these
        return labels.dt.to_string("polars")
    text = labels.cast(pl.String)
    if labels.dtype.is_float():
        return text.str.strip_suffix(".0").replace("-0", "0")
    return text


def combine(columns: list[pl.Series], *, strip: bool) -> pl.Series:
    """Make one label of several columns: "pro|3". It is blank if any part is."""
    if len(columns) == 1:
        return columns[0]
    parts = [cleaned(as_text(plain_labels(column)), strip) for column in columns]
    escaped = [part.str.replace_many(["\\", _JOINER], ["\\\\", "\\" + _JOINER]) for part in parts]
    return pl.select(pl.concat_str(escaped, separator=_JOINER)).to_series()


def parts_of(labels: pl.Series) -> list[pl.Series]:
    """Undo `combine`."""
    parts = labels.str.extract_all(r"(?:[^|\\]|\\.)+")
    columns = [parts.list.get(place, null_on_oob=True) for place in range(len(parts[0]) if len(parts) else 0)]
    return [column.str.replace_all(r"\\(.)", "$1") for column in columns]


def text_of(label: object) -> str:
    """Spell one Python value as `as_text` and `combine` would."""
    if isinstance(label, tuple | list | np.ndarray):
        return _JOINER.join(_escaped(text_of(part)) for part in label)
    if isinstance(label, bool | np.bool_):
        return str(label).lower()
    if isinstance(label, float | np.floating):
        return str(label + 0).removesuffix(".0")  # adding 0 turns −0.0 into 0.0
    return str(label)


def name_of(label: object) -> str:
    """Spell a Python value that names a label, as the value is spelled once it is read from a frame."""
    if isinstance(label, tuple | list | np.ndarray):
        return _JOINER.join(_escaped(name_of(part)) for part in label)
    if type(label).__name__ == "Period":
        return str(cast(Label, label).start_time)
    if isinstance(label, np.datetime64):
        return str(label).replace("T", " ")
    if isinstance(label, np.timedelta64):
        label = label.astype("m8[us]").item()
    if isinstance(label, timedelta | float):  # Polars spells these otherwise than Python
        return str(as_text(pl.Series([label]))[0])
    return text_of(label)


def spellings_in(dtype: pl.DataType, name: str) -> list[str]:
    """Return what `as_text` may give, in a column of this type, for the label that has this name."""
    if isinstance(dtype, pl.Decimal) and re.fullmatch(r"-?\d+(\.\d*)?", name):
        whole, _, fraction = name.partition(".")
        return [f"{whole}.{_padded(fraction, dtype.scale)}".removesuffix(".")]
    if dtype.is_numeric():
        return [name.removesuffix(".0")]
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner != pl.Boolean and dtype.inner != pl.String:
        name = name.replace("true", "1").replace("false", "0")  # a flag among numbers is read as a number
    return [name, _as_read(name), *(_with_digits(name, digits) for digits in (3, 6, 9))]


def _as_read(name: str) -> str:
    """Return a label as it is spelled once it has been read from a text file."""
    if "-0" not in name:
        return name
    return str(_without_negative_zeros(pl.Series([name]))[0])


def _with_digits(name: str, digits: int) -> str:
    """Give each time in the name so many digits of a second, as a column of that unit does."""
    return _MOMENT.sub(lambda moment: f"{moment[1]}.{_padded(moment[2] or '', digits)}", name)


def _padded(fraction: str, digits: int) -> str:
    return fraction.rstrip("0").ljust(digits, "0")


def _spellings(label: Hashable) -> Iterator[str]:
    """Yield each text that a label may have been given. A column's times have as many digits as its unit."""
    yield text_of(label)
    yield _as_read(text_of(label))
    if text_of(label).lower() in ("true", "false"):  # pandas writes True, and Excel TRUE
        yield from (text_of(label).lower(), text_of(label).title(), text_of(label).upper())
    if isinstance(label, tuple):
        yield from spellings_in(pl.String(), name_of(label))


def _escaped(part: str) -> str:
    return part.replace("\\", "\\\\").replace(_JOINER, "\\" + _JOINER)


def key_of(label: object) -> Hashable:
    """Return a label as a plain value that can be the key of a dict."""
    if type(label) is int or type(label) is str:
        return label
    if isinstance(label, np.ndarray) and label.ndim:
        label = label.ravel().tolist()
    elif isinstance(label, np.ndarray | np.generic):
        label = label.item()
    if isinstance(label, list):
        label = tuple(label)
    is_blank = label is None or label != label  # NaN differs from itself
    if is_blank or not isinstance(label, Hashable):
        raise InputError(f"{quoted(label)} cannot be a state. A state is text, a number or an array of numbers.")
    return label


def to_python(labels: pl.Series) -> list[Label]:
    """Return labels as values that can be keys of a dict."""
    if labels.dtype.is_nested():
        return [tuple(label) for label in labels.to_list()]
    return labels.to_list()


def sort_order(labels: pl.Series) -> Ints:
    """Order labels as a person would: text that is all numbers goes by number."""
    keys = {"label": labels}
    if labels.dtype == pl.String:
        numbers = labels.cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            by_number = np.argsort(numbers.to_numpy())
            rising = numbers.to_numpy()[by_number]
            if (rising[1:] > rising[:-1]).all():  # with no ties, this takes much less memory
                return by_number
            keys = {"number": numbers, "label": labels}
    if len(keys) == 1 and not labels.dtype.is_nested() and labels.is_sorted():
        return np.arange(len(labels))
    check_polars_works()
    order = pl.DataFrame(keys).select(pl.arg_sort_by(list(keys), maintain_order=True)).to_series()
    return order.to_numpy().astype(np.int64)


class Positions:
    """Finds a label in a list of labels. 7 finds "7" and the reverse, since files do not keep types."""

    def __init__(self, labels: Iterable[Hashable] = ()) -> None:
        self.labels = list(labels)
        self.exact = {label: place for place, label in enumerate(self.labels)}
        self._by_text: dict[str, int] = {}
        self._types: set[type] = set()
        # How many labels each of those two has caught up with.
        self._spelled = 0
        self._typed = 0

    def get(self, label: object) -> int | None:
        key = key_of(label)
        place = self.exact.get(key)
        if place is None and self._may_match_as_text(key):
            return self._get_by_text(key)
        return place

    def _may_match_as_text(self, key: Hashable) -> bool:
        """Only text can match a label of another type, so spelling every label is seldom needed."""
        self._types.update(map(type, self.labels[self._typed :]))
        self._typed = len(self.labels)
        if isinstance(key, str):
            return "-0" in key or not self._types <= {str}
        return str in self._types

    def _get_by_text(self, key: Hashable) -> int | None:
        for place in range(self._spelled, len(self.labels)):
            self._by_text[text_of(self.labels[place])] = place
        self._spelled = len(self.labels)
        for text in _spellings(key):
            if text in self._by_text:
                return self._by_text[text]
        return None

    def add(self, label: object) -> int:
        """Return a label's place, putting it at the end if it is new."""
        place = self.get(label)
        if place is None:
            key = key_of(label)
            place = len(self.labels)
            self.exact[key] = place
            self.labels.append(key)
        return place

    def add_all(self, labels: pl.Series) -> Ints:
        if not self.labels:
            self.labels += to_python(labels)
            self.exact.update(zip(self.labels, range(len(self.labels)), strict=True))
            return np.arange(len(self.labels), dtype=np.int32)
        return np.array([self.add(label) for label in to_python(labels)], np.int32)


def plain_labels(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Object, pl.Struct, pl.Binary):
        raise InputError(f"The column {column.name!r} holds {column.dtype} values. Labels are text, numbers or dates.")
    if isinstance(column.dtype, pl.Array):
        return column.arr.to_list()
    if column.dtype.is_float():
        return column.fill_nan(None)  # how pandas and NumPy spell a blank
    if column.dtype in (pl.Categorical, pl.Enum):
        return column.cast(pl.String)
    return column


def cleaned(labels: pl.Series, strip: bool) -> pl.Series:
    if labels.dtype.is_float():
        return labels.set(labels == 0, 0)
    if labels.dtype != pl.String:
        return labels
    stripped = labels.str.strip_chars()
    blank = stripped == ""
    if strip:
        labels = _without_negative_zeros(_normalised(stripped))
    if blank.any():
        return labels.set(blank, None)
    return labels


def _without_negative_zeros(text: pl.Series) -> pl.Series:
    """Rounding −0.2 gives −0.0, which programs write as it is, alone or as part of a point."""
    if not text.str.contains("-0", literal=True).any():
        return text
    text = text.str.replace(r"^-(0+([.,]0*)?([eE][+-]?0+)?)$", "$1")
    return text.str.replace_all(r"(^|[(\[|]|, ?)-(0\.0+\b|0[)\]|])", "$1$2")


def _normalised(text: pl.Series) -> pl.Series:
    """é has two encodings that look the same."""
    if is_all_ascii(text):
        return text
    return text.str.normalize("NFC")


def is_all_ascii(text: pl.Series) -> bool:
    return text.str.len_bytes().equals(text.str.len_chars())
