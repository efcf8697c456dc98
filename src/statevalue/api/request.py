"""Reads the public calls' arguments, and checks a request for values before any log is read."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar, get_args

from statevalue._support.keywords import given, one_or_many
from statevalue.counts.counts import Counts
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, quoted
from statevalue.inference.intervals import level_if_asked
from statevalue.learners.methods import Method, unused_setting
from statevalue.logs.inputs import Wants
from statevalue.logs.log import Log
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import Types, check_types, has_buying_rates
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.fit import Fitted
from statevalue.options.calls import PolicyKeywords
from statevalue.options.methods import SolverKeywords, WeighingMethod
from statevalue.output.estimate import Estimate
from statevalue.questions.quantiles import check_has_quantiles, checked_levels
from statevalue.questions.values import likeliest_values
from statevalue.tables.kinds import OneSource

if TYPE_CHECKING:
    from statevalue.output.segments import Segments

LogOrCounts: TypeAlias = OneSource | Counts | Sequence[OneSource | Counts]
Dates: TypeAlias = str | float | date | Sequence[str | float | date] | None
SomeEstimate = TypeVar("SomeEstimate", bound="Estimate | Segments")


@dataclass(frozen=True)
class ValuesRequest:
    """What `estimate` and `Model.values` are asked for."""

    criterion: Criterion
    method: Method
    types: Types
    level: float | None
    difference: Sequence[Hashable] | None
    solving: SolverOptions
    quantiles: tuple[float, ...] = ()
    is_plain: bool = False  # a method was named

    @classmethod
    def checked(
        cls,
        criterion: Criterion,
        method: str | None,
        types: Types,
        stderr: bool,
        level: float,
        difference: Sequence[Hashable] | None,
        keywords: Mapping[str, object],
    ) -> Self:
        check_difference(difference)
        chosen = Method.of(method or "ml", keywords)
        types = check_types(types)
        if method is not None:
            if types not in (1, "auto"):
                raise InputError(f"`--method {method}` takes all episodes as alike. Leave it out to use `--types`.")
            types = 1
        solving = given(keywords, SolverKeywords)
        quantiles = checked_levels(keywords.get("quantile"))
        if not chosen.is_ml:
            only_for_ml = [name for name in solving if name != "threads"]
            if criterion.has_horizon:
                only_for_ml.append("horizon")
            if quantiles:
                only_for_ml.append("quantile")
            if only_for_ml:
                raise unused_setting(chosen.name, only_for_ml[0])
            from statevalue.questions.learnt_values import check_level_is_used  # it loads every learner

            check_level_is_used(chosen, criterion.discount, level)
        asked = (level_if_asked(stderr, level), difference, SolverOptions(**solving), quantiles)
        return cls(criterion, chosen, types, *asked, is_plain=method is not None)

    @property
    def wants(self) -> Wants:
        sample = "always" if self.quantiles else sample_for(self.types)
        return Wants(times_matter=not self.is_plain, sample=sample, purchases_suffice=self.types == "auto")

    def from_evidence(self, evidence: Evidence) -> Estimate:
        if self.method.is_ml:
            return self.from_counts(evidence)
        return self.from_steps(evidence.whole_log())

    def by_segment(self, evidence: Evidence) -> "Segments":
        from statevalue.output.segments import Segments
        from statevalue.questions.segments import segments_of  # most runs never need it

        def values_of(own: Evidence, types: Types) -> Estimate:
            return replace(self, types=types, difference=None).from_evidence(own)

        return with_difference(segments_of(evidence, values_of, self.types, Segments), self.difference)

    def from_counts(self, evidence: Evidence) -> Estimate:
        check_has_quantiles(evidence, self.quantiles)
        if self.is_plain and evidence.time_spec.is_of_checkups:
            raise InputError("`--method ml` takes each row for a step, and check-ups are none. Leave it out.")
        changes = None if self.is_plain else evidence_of_durations(evidence, self.criterion, self.types)
        if evidence.time_spec.is_of_checkups:
            from statevalue.questions.checkups.inquiry import CheckupInquiry  # most runs never need them
            from statevalue.questions.checkups.values import checkup_values

            inquiry = CheckupInquiry(evidence, self.level, types=self.types)
            estimate = checkup_values(inquiry, self.criterion, self.quantiles)
        elif has_buying_rates(evidence, self.types):
            from statevalue.questions.purchases.inquiry import PurchaseInquiry  # most runs never need them
            from statevalue.questions.purchases.values import purchase_values

            estimate = purchase_values(PurchaseInquiry(evidence, self.level), self.criterion, self.quantiles)
        elif changes is not None:
            from statevalue.questions.elapsed.inquiry import DurationInquiry  # most runs never need them
            from statevalue.questions.elapsed.values import duration_values

            estimate = duration_values(DurationInquiry(changes, self.level), self.criterion, self.quantiles)
        else:
            fitted = Fitted.of(evidence, self.criterion, self.solving)
            estimate = likeliest_values(fitted, None if evidence.is_known else self.level, self.types, self.quantiles)
        return with_difference(estimate, self.difference)

    def from_steps(self, log: Log) -> Estimate:
        from statevalue.questions.learnt_values import learnt_values  # it loads every learner

        return with_difference(learnt_values(log, self.criterion, self.level, self.method), self.difference)


def sample_for(types: Types) -> Literal["always", "if it may matter"]:
    return "if it may matter" if types in (1, "auto") else "always"


def check_difference(difference: Any) -> Sequence[Hashable] | None:
    if difference is None:
        return None
    if isinstance(difference, str) or not isinstance(difference, Collection) or len(difference) != 2:
        raise InputError(f"`--difference` takes two states or segments, not {quoted(difference)}.")
    return list(difference)


def with_difference(estimate: SomeEstimate, difference: Sequence[Hashable] | None) -> SomeEstimate:
    if difference is not None:
        estimate.summary.lead_with("Difference", estimate.difference_in_words(*difference))
    return estimate


def is_about_actions(method: str | None, keywords: Mapping[str, object]) -> bool:
    is_named = keywords["policy"] is not None or keywords["by_action"] or given(keywords, PolicyKeywords)
    return method in get_args(WeighingMethod) or bool(is_named)


def column_names(by: str | Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys(map(str, one_or_many(by))))
