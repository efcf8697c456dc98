"""`score`: what is still to come from each open episode, and from them all?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from statevalue._support.deferred import Deferred
from statevalue._support.labels import sort_order
from statevalue.counts.evidence import Evidence
from statevalue.errors import LIMIT_THE_FUTURE, InputError, plural, quoted
from statevalue.inference.intervals import Interval, Limits
from statevalue.inference.prediction import Miss, prediction_by_record, prediction_of
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import Types, has_buying_rates
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.fit import Fitted
from statevalue.output.scores import Scores
from statevalue.output.titles import title_for
from statevalue.questions.quantiles import check_has_quantiles
from statevalue.questions.scored import Scored
from statevalue.questions.step_scores import StepScoring

if TYPE_CHECKING:
    from statevalue.questions.checkups.score import CheckupScoring
    from statevalue.questions.elapsed.score import DurationScoring
    from statevalue.questions.purchases.score import PurchaseScoring

_STILL_TO_COME = " still to come"
_IS_DIVERGENT = "can reach a loop that never ends and keeps paying"


@dataclass(frozen=True)
class Scorer:
    """A log with the model that it calls for. Backtests fit the same kind of model to its past."""

    evidence: Evidence
    criterion: Criterion
    has_durations: bool
    types: Types
    solving: SolverOptions = field(default_factory=SolverOptions)
    is_rough: bool = False  # which is good enough for a record of misses

    @classmethod
    def of(cls, evidence: Evidence, criterion: Criterion, types: Types, solving: SolverOptions) -> "Scorer":
        changes = evidence_of_durations(evidence, criterion, types)
        evidence = changes or evidence
        evidence.time_spec.check_shows_time_left("score")
        return cls(evidence, criterion.under(evidence.time_spec), changes is not None, types, solving)

    @property
    def has_buying_rates(self) -> bool:
        return has_buying_rates(self.evidence, self.types)

    def prediction(self, total: Interval, variance: float, record: list[Miss], limits: Limits) -> Interval:
        if self.has_buying_rates:
            return prediction_by_record(total, record)
        return prediction_of(total, variance, record, limits)

    def scoring(self, level: float | None) -> "StepScoring | DurationScoring | PurchaseScoring | CheckupScoring":
        if self.has_buying_rates:
            from statevalue.questions.purchases.inquiry import PurchaseInquiry  # most runs never need them
            from statevalue.questions.purchases.score import PurchaseScoring

            return PurchaseScoring(PurchaseInquiry(self.evidence, level))
        _check_has_current(self.evidence)
        if self.evidence.time_spec.is_of_checkups:
            from statevalue.questions.checkups.inquiry import CheckupInquiry  # most runs never need them
            from statevalue.questions.checkups.score import CheckupScoring

            return CheckupScoring(CheckupInquiry(self.evidence, level, types=self.types))
        if not self.has_durations:
            return StepScoring(Fitted.of(self.evidence, self.criterion, self.solving), level, self.types)
        from statevalue.questions.elapsed.inquiry import DurationInquiry  # most runs never need them
        from statevalue.questions.elapsed.score import DurationScoring

        return DurationScoring(DurationInquiry(self.evidence, level, is_rough=self.is_rough))


def scores_of(
    scorer: Scorer,
    level: float | None,
    record: Callable[[Scorer], list[Miss]],
    quantiles: Sequence[float] = (),
) -> Scores:
    """`record` backtests a scorer."""
    check_has_quantiles(scorer.evidence, quantiles)
    scoring = scorer.scoring(level)
    evidence, by_horizon = scoring.evidence, {}
    for criterion in scorer.criterion.each():
        scored = scoring.scored(criterion, quantiles)
        if np.isnan(scored.values).all():
            raise InputError(
                f"Every episode that has not ended {_IS_DIVERGENT}, so none has a value. {LIMIT_THE_FUTURE}"
            )
        same_model = replace(scorer, criterion=criterion)
        prediction = Deferred(partial(predicted, scorer, scored, partial(record, same_model)))
        by_horizon[criterion] = _table_of(scored, prediction, evidence, criterion, level)
    longest, *shorter = by_horizon.values()
    if scorer.has_durations and level is not None:  # where a model's own record matters most, and is quick to find
        longest.summary.facts = {"Total": "", "What will come": in_words(longest.prediction)} | longest.summary.facts
    if not shorter:
        return longest
    longest.summary.facts["Total"] += f" at horizon {scorer.criterion.name}"
    return Scores.stacked({each.name: own for each, own in by_horizon.items()}, _title(evidence, scorer.criterion))


def predicted(scorer: Scorer, scored: Scored, record: Callable[[], list[Miss]]) -> Interval:
    if np.isnan(scored.total.lower) and np.isnan(scored.total.stderr):
        return scored.total
    lowest, highest = (limit and limit * np.isfinite(scored.values).sum() for limit in scored.limits)
    return scorer.prediction(scored.total, scored.variance(), record(), (lowest, highest))


def in_words(prediction: Interval) -> str:
    return f"{prediction}, which allows for chance and for how this model has done in the log's past"


def _check_has_current(evidence: Evidence) -> None:
    if evidence.current is None:
        raise InputError(
            "score needs each episode's last row. Name the column that says whose row it is with `--episode`. Rows "
            "with a count have no last one, and stored counts keep none if the log has a column 'next_state'."
        )
    if not len(evidence.current.ids):
        raise InputError(
            "Every episode has ended, so nothing is still to come. If the log stops while some go on, use "
            "`--as-of latest` or `--ends-after` in place of `--last-row ends`."
        )


def _title(evidence: Evidence, criterion: Criterion) -> str:
    has_goal = evidence.states.absorbing.has_goal
    title = title_for(criterion, evidence.time_spec, has_goal=has_goal, whose=_STILL_TO_COME * (not has_goal))
    amount = evidence.provenance.header.roles.get("amount")
    return f"{title}, times {quoted(amount[0])}" if amount else title


def _table_of(
    scored: Scored, prediction: Deferred[Interval], evidence: Evidence, criterion: Criterion, level: float | None
) -> Scores:
    ids, has_goal = scored.episodes["episode"], evidence.states.absorbing.has_goal
    figures = {"value": scored.values, "lower": scored.lower, "upper": scored.upper}
    columns = {**scored.episodes.drop("active").to_dict(), **figures, **scored.quantiles}
    table = pl.DataFrame({**columns, "active": scored.episodes["active"]}, nan_to_null=True)

    summary = scored.summary
    lacking = int(np.count_nonzero(np.isnan(scored.values)))
    active = float(table["active"].sum())
    summed = f"{len(ids) - lacking:,} of " * bool(lacking) + plural(len(ids), "episode")
    facts = {"Total": f"{scored.total}, from {summed} not {'seen to end' if active < len(ids) else 'ended'}"}
    if evidence.time_spec.as_of is not None:
        facts["Total"] += f" as of {evidence.time_spec.as_of}"
    if active < len(ids) - lacking:
        facts["Active"] = f"about {active:,.0f} of them, by the sum of their chances"
    if has_goal and "amount" not in evidence.provenance.header.roles:
        facts["Total"] += ". That many are expected to reach the goal"
    if level is not None:
        facts["Intervals"] = (
            f"{level * 100:g}%, for the expected total and each expected value. What is actually earned varies more"
        )
    summary.facts = facts | summary.facts
    if lacking > table["active"].null_count():
        summary.notes.append(
            f"No value for {plural(lacking, 'episode')} that {_IS_DIVERGENT}. The total leaves them out. "
            f"{LIMIT_THE_FUTURE}"
        )
    scores = Scores(table[sort_order(ids)], scored.total, prediction, summary, _title(evidence, criterion))
    scores.is_chance = criterion.give_chances(has_goal=has_goal) and "amount" not in evidence.provenance.header.roles
    scores.types = scored.types
    return scores
