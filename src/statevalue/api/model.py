"""`Model`: one fit of a log, which answers every question."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

from statevalue._support.keywords import given, public, refers_elsewhere
from statevalue._support.labels import Label, sort_order, to_python
from statevalue._support.summary import Summary
from statevalue.api.keywords import SolverKeywords, ValuesKeywords, column_names, one_or_many
from statevalue.api.request import ValuesRequest
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.learners.keywords import MethodKeywords, MethodName
from statevalue.learners.methods import Method, wants_of
from statevalue.logs.keywords import LogKeywords
from statevalue.logs.options import check_history
from statevalue.model.solved import SolverOptions
from statevalue.model.terms import Discount, Horizon, Terms
from statevalue.model.types.choosing import Types, check_types
from statevalue.model.uncertainty import LEVEL, check_level, level_if_asked
from statevalue.output.estimate import Estimate
from statevalue.output.result import Tabular
from statevalue.output.scores import Scores
from statevalue.questions.check.verdicts import Checks, checks_of
from statevalue.questions.compare import Contest, comparison_of
from statevalue.questions.credit import credit_of
from statevalue.questions.report import Report, check_page_destination, report_of
from statevalue.questions.score import scores_of
from statevalue.tables.kinds import FilePath


def contest_of(method: object, history: object, keywords: Mapping[str, object]) -> Contest:
    histories = list(map(check_history, one_or_many(history)))
    return Contest(list(map(str, one_or_many(method))), histories, given(keywords, MethodKeywords))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """What `fit` gives. It never changes, and each question can be asked at any discount.

    It holds the log's steps, so it is as private as the log.
    A model of stored counts has no steps, and gives only `values`, `score` and `check`.
    """

    _evidence: Evidence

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
        return f"<Model of {states}, fitted to {plural(self._evidence.transitions.count.sum(), 'step')}>"

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def values(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        method: MethodName | None = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        difference: Sequence[Hashable] | None = None,
        **options: Unpack[ValuesKeywords],
    ) -> Estimate:
        """Say what each state is worth: the expected sum of discounted rewards from there on.

        By default the values are those of `method="ml"`, unless episodes are of hidden types that clearly matter.
        `types` sets their number.

        Intervals hold the truth with chance `level`, and `stderr=False` skips them. `difference` adds to the
        summary whether one state is worth more than another.
        """
        request = ValuesRequest.checked(Terms.of(discount, horizon), method, types, stderr, level, difference, options)
        if request.method.is_ml:
            return request.from_counts(self._evidence_for({}))
        return request.from_steps(self._evidence_for(request.method.settings).whole_log())

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def score(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        types: Types = "auto",
        stderr: bool = True,
        level: float = LEVEL,
        **options: Unpack[SolverKeywords],
    ) -> Scores:
        """Say what is still to come from each episode that has not ended, after its last row, and in all."""
        terms = Terms.of(discount, horizon)
        solving = SolverOptions(**given(options, SolverKeywords))
        return scores_of(self._evidence_for({}), terms, level_if_asked(stderr, level), check_types(types), solving)

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def check(self, *, discount: Discount = None, horizon: Horizon = None, types: Types = "auto") -> Checks:
        """Judge the values by `markov`, `stationary`, `calibration` and `backtest`: how far off they are, whether
        that matters, and what helps."""
        return checks_of(self._evidence_for({}), Terms.of(discount, horizon), check_types(types))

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
        log = self._evidence_for(given(settings, MethodKeywords)).whole_log()
        if log.overview.history > 1:
            raise InputError("`compare` tries lengths of history itself, so fit the model without `--history`.")
        return comparison_of(log, Terms.of(discount), contest_of(method, history, settings))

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
        terms = Terms.of(discount, horizon)
        chosen = Method.of(method, settings)
        log = self._evidence_for(chosen.settings).whole_log()
        return credit_of(log, terms, chosen, column_names(by), check_level(level))

    @public
    @refers_elsewhere(LogKeywords.__annotations__, "fit")
    def report(
        self,
        *,
        discount: Discount = None,
        horizon: Horizon = None,
        output: FilePath | None = None,
        level: float = LEVEL,
        types: Types = "auto",
    ) -> Report:
        """Make one HTML page of the values, flows, thin data and checks, and write it to `output` if given."""
        check_page_destination(output, self._evidence.whole_log().origin.paths)
        return report_of(
            self._evidence_for({}), Terms.of(discount, horizon), check_level(level), check_types(types), output
        )

    def _evidence_for(self, settings: Mapping[str, object]) -> Evidence:
        """A log whose states never recur can be fitted, but only a method with features can value it."""
        refusal = self._evidence.refusal_without_features
        if refusal and not wants_of(settings).has_features:
            raise InputError(refusal)
        return self._evidence
