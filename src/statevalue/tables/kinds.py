"""The kinds of thing that a table can be read from."""

from collections.abc import Collection, Iterator, Mapping, Sequence, ValuesView
from os import PathLike
from typing import Protocol, TypeAlias

FilePath: TypeAlias = str | PathLike[str]


class Frame(Protocol):
    """A pandas, Polars or Dask frame, or an Arrow table."""

    @property
    def columns(self) -> object: ...


InMemoryTable: TypeAlias = Frame | Mapping[str, object]
OneSource: TypeAlias = FilePath | InMemoryTable | Iterator[InMemoryTable]
Episodes: TypeAlias = Sequence[Collection[object]]  # each is the states of one episode
_Several: TypeAlias = Iterator[FilePath] | Iterator[Collection[object]] | ValuesView[OneSource]
TableSource: TypeAlias = OneSource | Sequence[OneSource] | Episodes | _Several
