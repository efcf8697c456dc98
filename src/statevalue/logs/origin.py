"""Where a log came from, and whether that is still as it was."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Self

import polars as pl

from statevalue.logs.options import LogOptions
from statevalue.tables.sources import STANDARD_INPUT, each_source, is_dask_frame

_Stamp = list[tuple[Path, int, int]]  # each file's size and time of change


@dataclass(frozen=True, eq=False)
class Origin:
    sources: list[object]  # paths and frames, with None for anything that may not read the same again
    options: LogOptions
    stamp: _Stamp | None = None

    @classmethod
    def of(cls, source: object, options: LogOptions) -> Self:
        return cls(list(map(_lasting, each_source(source))), options)

    @property
    def paths(self) -> list[Path]:
        return [source for source in self.sources if isinstance(source, Path)]

    def frozen(self) -> Self:
        """Note how the files stand and copy the frames, so that they can be read again as they are now."""
        return replace(self, sources=list(map(_copied, self.sources)), stamp=_stamp_of(self.paths))

    def unchanged_sources(self) -> list[object] | None:
        if any(source is None for source in self.sources) or self.stamp != _stamp_of(self.paths):
            return None
        return self.sources

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """A frame is left behind: its other columns may be large or private."""
        paths = [source if isinstance(source, Path) else None for source in self.sources]
        return type(self), (paths, self.options, self.stamp)


def _lasting(source: object) -> object:
    if isinstance(source, Iterator | pl.LazyFrame) or is_dask_frame(source):
        return None
    if not isinstance(source, str | PathLike):
        return source
    path = Path(source).expanduser().absolute()
    if source == STANDARD_INPUT or not (path.is_file() or path.is_dir()):
        return None
    return path


def _copied(source: object) -> object:
    try:
        if isinstance(source, Mapping):
            return {name: copy.copy(column) for name, column in source.items()}
        return copy.copy(source)
    except TypeError:
        return None


def _stamp_of(paths: list[Path]) -> _Stamp:
    files = sorted(file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
