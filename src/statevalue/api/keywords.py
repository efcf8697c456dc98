"""The types of the public calls' arguments, and the checks that are made before a log is read."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Self, TypeAlias, TypedDict

from statevalue._support.keywords import given
from statevalue.counts.counts import Counts
from statevalue.counts.evidence import Evidence
from statevalue.errors import check_fraction
from statevalue.learners.methods import Method, MethodKeywords, unused_setting
from statevalue.logs.keywords import LogKeywords, ReadingKeywords
from statevalue.logs.log import Log
from statevalue.model.solved import SolverOptions
from statevalue.model.uncertainty import level_if_asked
from statevalue.output.estimate import Estimate
from statevalue.questions.values import likeliest_values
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


@dataclass(frozen=True)
class ValuesRequest:
    """What `estimate` and `Model.values` are asked for."""

    discount: float
    method: Method
    level: float | None
    difference: tuple[Hashable, Hashable] | None
    solving: SolverOptions

    @classmethod
    def checked(
        cls,
        discount: float,
        method: str,
        stderr: bool,
        level: float,
        difference: tuple[Hashable, Hashable] | None,
        keywords: Mapping[str, object],
    ) -> Self:
        discount = check_fraction("discount", discount)
        chosen = Method.of(method, keywords)
        solving = given(keywords, SolverKeywords)
        if not chosen.is_ml:
            only_for_ml = [name for name in solving if name != "threads"]
            if only_for_ml:
                raise unused_setting(method, only_for_ml[0])
            from statevalue.questions.learnt_values import check_level_is_used

            check_level_is_used(chosen, discount, level)
        return cls(discount, chosen, level_if_asked(stderr, level), difference, SolverOptions(**solving))

    def from_counts(self, evidence: Evidence) -> Estimate:
        return self._with_difference(likeliest_values(evidence, self.discount, self.level, self.solving))

    def from_steps(self, log: Log) -> Estimate:
        from statevalue.questions.learnt_values import learnt_values  # it loads every learner

        return self._with_difference(learnt_values(log, self.discount, self.level, self.method))

    def _with_difference(self, estimate: Estimate) -> Estimate:
        if self.difference is not None:
            estimate.summary.lead_with("Difference", estimate.difference_in_words(*self.difference))
        return estimate
