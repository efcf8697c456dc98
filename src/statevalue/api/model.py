"""`Model`: one fit of a log, which answers every question."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self, Unpack, overload

from statevalue._support.keywords import given, one_or_many, public, refers_elsewhere
from statevalue._support.labels import Label, sort_order, to_python
from statevalue._support.summary import Summary
from statevalue.api.request import Dates, ValuesRequest, column_names, is_about_actions, sample_for
from statevalue.api.sources import EvidenceSource, Held, with_settings, without_covariates
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import LEVEL, check_level, level_if_asked
from statevalue.learners.methods import Method, wants_of
from statevalue.logs.inputs import Wants
from statevalue.logs.schema.options import check_history
from statevalue.markov.criterion import Criterion, Discount, Horizon
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import Types, check_types
from statevalue.options.calls import AskingKeywords, BacktestKeywords, FittingKeywords, PageKeywords, ValuesKeywords
from statevalue.options.known_models import ModelKeywords
from statevalue.options.methods import MethodKeywords, MethodName, SolverKeywords, WeighingMethod
from statevalue.options.reading import LogKeywords
from statevalue.output.estimate import Estimate
from statevalue.output.result import Tabular
from statevalue.questions.quantiles import checked_levels
from statevalue.tables.kinds import FilePath, TableSource

# Each question is loaded when it is asked, since loading them all would take longer than many a run.
if TYPE_CHECKING:
    from statevalue.mdp.reading.policy_tables import Policy
    from statevalue.output.answers import Attribution, Backtest, ChainTable, Forecast, Visits, WhatIf
    from statevalue.output.checks import Checks
    from statevalue.output.effects import Effects
    from statevalue.output.policies import ActionValues, Improvement, PolicyEstimate
    from statevalue.output.scores import Scores
    from statevalue.output.segments import BySegment, Improvements, SegmentEffects, Segments, SegmentScores
    from statevalue.questions.changes import NamedChanges
    from statevalue.questions.inquiry import Asked
    from statevalue.questions.naming import Start
    from statevalue.questions.report.report import Report
    from statevalue.solvers.inputs import Matrix

_ANYTHING = Wants(has_features=True, needs_rewards=False)
_WITH_A_SAMPLE = Wants(sample="always")
_OVER_TIME = Wants(times_matter=True, sample="always")


class Model:
    """What `fit` gives, or a known model. It never changes, and each question can be asked at any discount.

    A fitted one holds the log's steps, so it is as private as the log. One of stored counts has none, and so no
    `compare` or `credit`. A known one has no intervals, and no `score`, `check` or `report` either.
    """

    _source: EvidenceSource

    @public
    def __init__(
        self,
        model: "TableSource | Matrix",
        rewards: "Matrix | None" = None,
        *,
        policy: "Policy | None" = None,
        **options: Unpack[ModelKeywords],
    ) -> None:
        """Take a known model as `solve` does: a table, long or square, or a matrix and its
        rewards. One with actions needs a `policy`. For a log, use `fit`."""
        from statevalue.mdp.as_evidence import evidence_of
        from statevalue.mdp.known_model import ModelOptions
        from statevalue.mdp.solve import known_model

        reading = ModelOptions(**given(options, ModelKeywords))
        self._source = Held(
            evidence_of(known_model(model, rewards, reading, needs_rewards=False), reading.measure, policy)
        )

    @classmethod
    def of(cls, source: EvidenceSource) -> Self:
        model = cls.__new__(cls)
        model._source = source
        return model

    @property
    def _evidence(self) -> Evidence:
        return self._source.evidence(_ANYTHING)

    @property
    def states(self) -> list[Label]:
        """In order of label, as in every result."""
        labels = self._evidence.states.labels.filter(self._evidence.listed)
        return to_python(labels.gather(sort_order(labels)))

    @property
    def summary(self) -> Summary:
        """What was read."""
        return self._evidence.summary.copy()

    def __repr__(self) -> str:
        states = plural(self._evidence.listed.sum(), "state")
        if self._evidence.is_known:
            return f"<Known model of {states}>"
        return f"<Model of {states}, fitted to {plural(self._evidence.transitions.count.sum(), 'step')}>"

    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: None = None,
        method: MethodName | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> Estimate: ...
    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str],
        method: MethodName | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> "Segments": ...
    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: None = None,
        by_action: Literal[True],
        policy: "Policy | None" = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[ValuesKeywords],
    ) -> "ActionValues": ...
    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str],
        by_action: Literal[True],
        policy: "Policy | None" = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[ValuesKeywords],
    ) -> "BySegment[ActionValues]": ...
    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: None = None,
        policy: "Policy",
        method: Literal["ml", "lstd"] | WeighingMethod | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> "PolicyEstimate": ...
    @overload
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str],
        policy: "Policy",
        method: Literal["ml", "lstd"] | WeighingMethod | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> "Segments": ...
    @public
    @refers_elsewhere([*LogKeywords.__annotations__, "segment_from"], "fit")
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str] | None = None,
        policy: "Policy | None" = None,
        by_action: bool = False,
        method: MethodName | WeighingMethod | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> "Estimate | Segments | ActionValues | BySegment[ActionValues]":
        """Say what each state is worth: the expected sum of discounted rewards from there on.

        By default the values are those of `method="ml"`, unless episodes are of hidden types that clearly matter.
        `types` sets their number.

        Intervals hold the truth with chance `level`, and `stderr=False` skips them. `difference` adds to the
        summary whether one state is worth more than another or, with `by`, one segment.

        With a column of actions, `policy` values another policy, and `by_action` each state and action.
        """
        criterion = Criterion.of(discount, horizon, may_be_time=True)
        asked = {
            "policy": policy,
            "by_action": by_action,
            "by": by,
            "types": types,
            "difference": difference,
            **options,
        }
        segments = column_names(by)
        if is_about_actions(method, asked):
            from statevalue.api.acting import ActingRequest

            acting = ActingRequest.checked(criterion, method, level_if_asked(stderr, level), asked)
            evidence = self._source.evidence(acting.wants, segments, keeps_steps=acting.needs_steps)
            without_covariates(with_settings(evidence, {"at": options.get("at")}), "Valuing actions")
            return acting.by_segment(evidence) if segments else acting.answer(evidence)
        if method is not None and options.get("at"):
            raise InputError(f"`--method {method}` knows only the states, so it takes no `--at`.")
        of_method = options if method is not None else {**options, "ridge": None}  # the default's is for covariates
        request = ValuesRequest.checked(criterion, method, types, stderr, level, difference, of_method)
        if request.method.is_ml:
            evidence = with_settings(self._source.evidence(request.wants, segments, keeps_steps=stderr), options)
            if method is not None:
                without_covariates(evidence, "`--method ml`")
            return request.by_segment(evidence) if segments else request.from_counts(evidence)
        wants = wants_of(request.method.settings)
        if segments:
            return request.by_segment(
                without_covariates(self._source.evidence(wants, segments), f"`--method {method}`")
            )
        return request.from_steps(self._source.log(wants, f"`--method {request.method.name}`", in_memory=True))

    @overload
    def improve(
        self,
        *,
        discount: Discount = None,
        by: None = None,
        types: Types = "auto",
        level: float = LEVEL,
        action: str | Sequence[str] | None = None,
        **options: Unpack[SolverKeywords],
    ) -> "Improvement": ...
    @overload
    def improve(
        self,
        *,
        discount: Discount = None,
        by: str | Sequence[str],
        types: Types = "auto",
        level: float = LEVEL,
        action: str | Sequence[str] | None = None,
        **options: Unpack[SolverKeywords],
    ) -> "Improvements": ...
    @public
    @refers_elsewhere([*LogKeywords.__annotations__, "segment_from"], "fit")
    def improve(
        self,
        *,
        discount: Discount = None,
        by: str | Sequence[str] | None = None,
        types: Types = "auto",
        level: float = LEVEL,
        action: str | Sequence[str] | None = None,
        **options: Unpack[SolverKeywords],
    ) -> "Improvement | Improvements":
        """Propose a better policy, which leaves the logged one only where the data carry it."""
        from statevalue.api.acting import ImprovingRequest

        request = ImprovingRequest.checked(discount, types, level, action, options)
        segments = column_names(by)
        evidence = self._source.evidence(Wants(request.columns, sample=sample_for(request.types)), segments)
        without_covariates(evidence, "improve")
        return request.by_segment(evidence) if segments else request.answer(evidence)

    def segments(self, by: str | Sequence[str]) -> dict[Label, Self]:
        """Give the model of each segment, for any other question."""
        from statevalue.counts.splitting import split

        return {label: self.of(Held(own)) for label, own in split(self._source.evidence(_ANYTHING, column_names(by)))}

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def attribute(
        self,
        *,
        discount: Discount = 1,
        horizon: Horizon = None,
        states: Hashable | Sequence[Hashable] = None,
        **options: Unpack[AskingKeywords],
    ) -> "Attribution":
        """Say what share of a new episode's value is lost if a state becomes a dead end, and share out the total."""
        from statevalue.questions.attribute import attribution_of

        criterion, asked = Criterion.of(discount, horizon), _asked_by(options)
        return attribution_of(
            with_settings(self._source.evidence(_WITH_A_SAMPLE), options), criterion, one_or_many(states), asked
        )

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def what_if(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        chance: "NamedChanges" = None,
        ending: "NamedChanges" = None,
        pay: "NamedChanges" = None,
        wait: "NamedChanges" = None,
        **options: Unpack[AskingKeywords],
    ) -> "WhatIf":
        """Say what each state would be worth after some changes. With none, rank the small ones that would add most.

        `chance` is like {("home", "cart"): "+10%"}, and `ending`, `pay` and `wait` like {"basic": "-10%"}.
        """
        from statevalue.questions.changes import changes_of
        from statevalue.questions.what_if import what_if_of

        criterion, asked = Criterion.of(discount, horizon, may_be_time=True), _asked_by(options)
        changes = changes_of(chance, ending, pay, wait)
        evidence = self._source.evidence(_OVER_TIME, keeps_steps=bool(asked.level))
        return what_if_of(with_settings(evidence, options), criterion, changes, asked)

    @overload
    def effects(
        self, *, discount: Discount = None, horizon: Horizon = None, by: None = None, **options: Unpack[AskingKeywords]
    ) -> "Effects": ...
    @overload
    def effects(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str],
        **options: Unpack[AskingKeywords],
    ) -> "SegmentEffects": ...
    @public
    @refers_elsewhere([*LogKeywords.__annotations__, "segment_from", "covariate"], "fit")
    def effects(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str] | None = None,
        **options: Unpack[AskingKeywords],
    ) -> "Effects | SegmentEffects":
        """Say what each covariate does to a new episode's value: each level against the commonest, and each number
        from its lower to its upper quartile."""
        from statevalue.output.segments import SegmentEffects
        from statevalue.questions.effects import effects_of
        from statevalue.questions.segments import segments_of

        criterion, asked = Criterion.of(discount, horizon, may_be_time=True).single("effects"), _asked_by(options)
        wants = replace(_OVER_TIME, needs_covariates=True, purchases_suffice=asked.types == "auto")
        evidence = with_settings(self._source.evidence(wants, column_names(by), keeps_steps=bool(asked.level)), options)
        if column_names(by):
            return segments_of(evidence, lambda own, _: effects_of(own, criterion, asked), asked.types, SegmentEffects)
        return effects_of(evidence, criterion, asked)

    @public
    @refers_elsewhere([*LogKeywords.__annotations__, "covariate"], "fit")
    def coefficients(self, *, ridge: float | None = None, types: Types = "auto", level: float = LEVEL) -> Tabular:
        """Give the odds or hazard ratio for each move and covariate, with its interval.

        The table has `state,next_state,covariate,level,ratio,lower,upper,coefficient,stderr,kind`. An empty
        `next_state` is an ending. `ridge=0` gives plain maximum likelihood.
        """
        from statevalue.questions.effects import coefficients_of

        asked = _asked_by({"types": types, "level": level})
        return coefficients_of(with_settings(self._without_rewards(asked), {"ridge": ridge}), asked)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def forecast(
        self, *, steps: int | None = None, new: float = 0, now: "Start" = None, **options: Unpack[AskingKeywords]
    ) -> "Forecast":
        """Say where the open episodes will be, and what they will pay, in each coming step. `new` adds some in each."""
        from statevalue.questions.ahead import Ahead
        from statevalue.questions.forecast import forecast_of

        ahead, asked = Ahead.checked(steps, new, now), _asked_by(options)
        return forecast_of(
            with_settings(self._source.evidence(_with_open_episodes(asked.types)), options), ahead, asked
        )

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def transitions(
        self, *, horizon: Horizon = None, square: bool = False, **options: Unpack[AskingKeywords]
    ) -> "ChainTable":
        """Give the chain as a table that `solve` reads back or, with `square`, as a matrix with labels.

        For changes of status, `horizon` gives the chance of being in each state after so long.
        """
        from statevalue.questions.transitions import transitions_of

        criterion, asked = Criterion.of(1, horizon, may_be_time=True).single("transitions"), _asked_by(options)
        table = transitions_of(with_settings(self._without_rewards(asked), options), criterion, asked)
        return table.square() if square else table

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def visits(self, *, horizon: Horizon = None, **options: Unpack[AskingKeywords]) -> "Visits":
        """Give a new episode's steps or time in each state, its chance of ending in each, and where it stays."""
        from statevalue.questions.visits import visits_of

        criterion, asked = Criterion.of(1, horizon, may_be_time=True).single("visits"), _asked_by(options)
        return visits_of(with_settings(self._without_rewards(asked), options), criterion, asked)

    @overload
    def score(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: None = None,
        quantile: float | Sequence[float] | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[FittingKeywords],
    ) -> "Scores": ...
    @overload
    def score(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str],
        quantile: float | Sequence[float] | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[FittingKeywords],
    ) -> "SegmentScores": ...
    @public
    @refers_elsewhere([*LogKeywords.__annotations__, "segment_from", "amount"], "fit")
    def score(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str] | None = None,
        quantile: float | Sequence[float] | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[FittingKeywords],
    ) -> "Scores | SegmentScores":
        """Say what is still to come from each episode that has not ended, after its last row, and in all."""
        from statevalue.output.segments import SegmentScores
        from statevalue.questions.backtest import record_of
        from statevalue.questions.score import Scorer, scores_of
        from statevalue.questions.segments import segments_of

        asked, quantiles = level_if_asked(stderr, level), checked_levels(quantile)
        criterion, types = Criterion.of(discount, horizon, may_be_time=True), check_types(types)
        solving = SolverOptions(**given(options, SolverKeywords))

        def scores(evidence: Evidence, types: Types) -> "Scores":
            return scores_of(Scorer.of(evidence, criterion, types, solving), asked, record_of, quantiles)

        evidence = with_settings(self._of_a_log("score", _with_open_episodes(types), column_names(by)), options)
        return segments_of(evidence, scores, types, SegmentScores) if column_names(by) else scores(evidence, types)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def backtest(
        self,
        *,
        horizon: Horizon = None,
        date: Dates = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[BacktestKeywords],
    ) -> "Backtest":
        """Repeat `score` at earlier dates, and set it beside what happened and beside a naive forecast."""
        from statevalue.questions.backtest import backtest_of
        from statevalue.questions.score import Scorer

        asked, criterion = level_if_asked(stderr, level), Criterion.of(1, horizon, may_be_time=True).single("backtest")
        types, solving = check_types(types), SolverOptions(**given(options, SolverKeywords))
        evidence = with_settings(self._of_a_log("backtest", _with_open_episodes(types)), options)
        scorer = Scorer.of(evidence, criterion, types, solving)
        return backtest_of(scorer, one_or_many(date), asked)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def check(self, *, discount: Discount = None, horizon: Horizon = None, types: Types = "auto") -> "Checks":
        """Judge the values by `markov`, `stationary`, `calibration` and `backtest`: how far off they are, whether
        that matters, and what helps."""
        from statevalue.questions.check.verdicts import checks_of

        asked = (Criterion.of(discount, horizon, may_be_time=True), check_types(types))
        return checks_of(self._of_a_log("check", _OVER_TIME), *asked)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def compare(
        self,
        *,
        discount: float | str,
        method: MethodName | Sequence[MethodName] | None = None,
        history: int | Sequence[int] | None = None,
        **settings: Unpack[MethodKeywords],
    ) -> Tabular:
        """Rank methods and lengths of history by their error on held-out episodes. Each may be a list."""
        from statevalue.questions.compare import Contest, comparison_of

        criterion = Criterion.of(discount)
        histories = list(map(check_history, one_or_many(history)))
        contest = Contest(list(map(str, one_or_many(method))), histories, given(settings, MethodKeywords))
        log = self._source.log(wants_of(contest.settings), "compare")
        if log.overview.history > 1:
            raise InputError("`compare` tries lengths of history itself, so fit the model without `--history`.")
        return comparison_of(log, criterion, contest)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def credit(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        by: str | Sequence[str] | None = None,
        level: float = LEVEL,
        method: MethodName = "ml",
        **settings: Unpack[MethodKeywords],
    ) -> Tabular:
        """Give each step its credit r + γv(s′) − v(s), beside the log's own columns or summed `by` some of them."""
        from statevalue.questions.credit import credit_of

        criterion, level, chosen = Criterion.of(discount, horizon), check_level(level), Method.of(method, settings)
        log = self._source.log(replace(wants_of(chosen.settings), columns=column_names(by)), None)
        return credit_of(log, criterion, chosen, column_names(by), level)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def report(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        output: FilePath | None = None,
        title: str | None = None,
        unit: str | None = None,
        **options: Unpack[PageKeywords],
    ) -> "Report":
        """Put the answer, and all else that the log allows, on one HTML page. Write it to `output` if given.

        `title` heads the page, and `unit`, such as "$" or "days", goes beside its figures.
        """
        from statevalue.api.reporting import report_of
        from statevalue.questions.report.report import Page

        asked = {"discount": discount, "horizon": horizon, **options}
        evidence = self._of_a_log("report", wants_of(given(options, MethodKeywords)))
        if evidence.covariates is not None:
            evidence = with_settings(evidence, options)
        return report_of(evidence, self.values, Page(output, title, unit), asked)

    def _of_a_log(self, job: str, wants: Wants, by: Sequence[str] = ()) -> Evidence:
        if isinstance(self._source, Held) and self._source.held.is_known:
            raise InputError(f"`{job}` is about a log's episodes, and a known model has none. Use `fit` on a log.")
        return self._source.evidence(wants, by)

    def _without_rewards(self, asked: "Asked") -> Evidence:
        return self._source.evidence(replace(_OVER_TIME, needs_rewards=False), keeps_steps=bool(asked.level))


def _with_open_episodes(types: Types) -> Wants:
    return replace(_OVER_TIME, current=True, purchases_suffice=types == "auto")


def _asked_by(keywords: Mapping[str, object]) -> "Asked":
    from statevalue.questions.inquiry import Asked

    return Asked.of(keywords)
