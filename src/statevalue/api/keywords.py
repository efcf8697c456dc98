"""The types of the public calls' arguments."""

from collections.abc import Iterable, Sequence
from typing import Annotated, TypeAlias, TypedDict

from statevalue.counts.counts import Counts
from statevalue.learners.keywords import MethodKeywords
from statevalue.logs.keywords import LogKeywords, ReadingKeywords
from statevalue.solvers.solver import SolverName
from statevalue.tables.kinds import OneSource

LogOrCounts: TypeAlias = OneSource | Counts | Sequence[OneSource | Counts]


class SolverKeywords(TypedDict, total=False):
    tolerance: Annotated[float | None, 'for "ml", the largest numerical error, as a share of the largest value']
    solver: Annotated[SolverName | None, 'for "ml", how to solve; by default "auto"']
    threads: Annotated[int | None, "use at most this many cores"]


class ValuesKeywords(SolverKeywords, MethodKeywords, total=False):
    """How to solve, and the settings of the other methods:"""


class EstimateKeywords(LogKeywords, ValuesKeywords, total=False):
    """How to read the log (a column's name may be "" to ignore it), how to solve, and the other methods' settings:"""


class ScoreKeywords(LogKeywords, SolverKeywords, total=False):
    """How to read the log (a column's name may be "" to ignore it), and how to solve:"""


class CreditKeywords(LogKeywords, MethodKeywords, total=False):
    """How to read the log (a column's name may be "" to ignore it), and the methods' settings:"""


class CompareKeywords(ReadingKeywords, MethodKeywords, total=False):
    """How to read the log (a column's name may be "" to ignore it), and the methods' settings:"""


def one_or_many(named: object) -> list[object]:
    """Read a keyword whose option may repeat."""
    if named is None:
        return []
    if isinstance(named, Iterable) and not isinstance(named, str):
        return list(named)
    return [named]


def column_names(by: str | Sequence[str] | None) -> list[str]:
    return list(map(str, one_or_many(by)))
