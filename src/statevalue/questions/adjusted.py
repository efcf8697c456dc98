"""Each kind of model with covariates, as `effects` and `coefficients` ask it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from statevalue._support.arrays import Floats, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import NEEDS_COVARIATES, InputError
from statevalue.inference.intervals import Figures
from statevalue.markov.criterion import Criterion
from statevalue.models.chain import Chain
from statevalue.models.classes.heterogeneity import has_buying_rates
from statevalue.models.durations.chain import DurationChain
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.fit import Fitted, has_new_episode
from statevalue.models.regression.design import Design, Setting
from statevalue.models.regression.ratios import Ratios
from statevalue.models.regression.sampled import design_of
from statevalue.models.regression.steps import StepRegression
from statevalue.output.titles import title_for
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.inquiry import Asked
from statevalue.questions.naming import Names
from statevalue.questions.time_notes import notes_on_time


class Adjusted(Protocol):
    """Any model with covariates."""

    @property
    def design(self) -> Design: ...

    def ratios(self) -> tuple[list[Ratios], Summary]: ...

    def new_episodes(self, settings: Sequence[Setting]) -> tuple[Figures, str, Summary]:
        """Return a new episode's value under each setting, with paired errors, and the title of such values."""


def adjusted_model(evidence: Evidence, criterion: Criterion, asked: Asked) -> Adjusted:
    if evidence.covariates is None:
        raise InputError(NEEDS_COVARIATES)
    if evidence.time_spec.is_of_checkups:
        return _OfCheckups(evidence, criterion, asked)
    if has_buying_rates(evidence, asked.types):
        return _OfPurchases(evidence, criterion, asked)
    changes = evidence_of_durations(evidence, criterion, asked.types)
    return _OfSteps(evidence, criterion, asked) if changes is None else _OfDurations(changes, criterion, asked)


class _OfSteps:
    def __init__(self, evidence: Evidence, criterion: Criterion, asked: Asked) -> None:
        self.design = design_of(evidence)
        self._evidence, self._criterion, self._asked = evidence, criterion, asked

    def ratios(self) -> tuple[list[Ratios], Summary]:
        fit = StepRegression(self._evidence.without_context().in_label_order(), self._asked.types)
        summary = self._evidence.summary.copy()
        fit.describe(summary)
        return fit.ratios(), summary

    def new_episodes(self, settings: Sequence[Setting]) -> tuple[Figures, str, Summary]:
        fitted = Fitted.of(self._evidence, self._criterion, self._asked.solving)
        evidence = fitted.timed.evidence
        starts = None if self._asked.start is None else Names(evidence).numbers(self._asked.start, "start")
        fit = fitted.fit(self._asked.level, self._asked.types, starts=starts, settings=settings)
        if not has_new_episode(fit.plain):
            raise InputError(
                "The log does not show a new episode with a value. Say where one starts with `--start STATE`, or use a "
                "`--horizon`."
            )
        assert fit.profiles is not None
        by_setting = fit.profiles.population.by_setting(len(evidence.states))

        def values(chain: Chain) -> Iterator[Figures]:
            if chain is fit.plain:
                yield chain.sums_of_rewards(chain.of_new_episode(chain.values))
            else:
                yield chain.sums_of_rewards(chain.states.by_profile(chain.values * chain.start).mapped(by_setting))

        (figures,) = fit.ask(values)
        summary = evidence.summary.copy()
        summary.notes += notes_on_time(fitted.timed)
        fit.describe(summary)
        title = title_for(fitted.timed.criterion, evidence.time_spec, has_goal=evidence.states.absorbing.has_goal)
        return figures, title, summary


class _OfCheckups:
    def __init__(self, evidence: Evidence, criterion: Criterion, asked: Asked) -> None:
        from statevalue.questions.checkups.inquiry import CheckupInquiry  # slow to load

        self._inquiry, self._criterion = CheckupInquiry(evidence, asked.level, asked.start, asked.types), criterion
        assert self._inquiry.design is not None
        self.design = self._inquiry.design

    def ratios(self) -> tuple[list[Ratios], Summary]:
        return self._inquiry.ratios(), self._inquiry.summary({})

    def new_episodes(self, settings: Sequence[Setting]) -> tuple[Figures, str, Summary]:
        inquiry = self._inquiry
        return inquiry.new_episodes(self._criterion, settings), inquiry.title(self._criterion), inquiry.summary({})


class _OfPurchases:
    def __init__(self, evidence: Evidence, criterion: Criterion, asked: Asked) -> None:
        from statevalue.questions.purchases.inquiry import PurchaseInquiry  # most runs never need it

        if asked.start is not None:
            raise InputError("Every customer starts with a purchase, so leave out `--start`.")
        self._inquiry, self._criterion = PurchaseInquiry(evidence, asked.level), criterion.under(evidence.time_spec)
        self.design = self._inquiry.design

    def ratios(self) -> tuple[list[Ratios], Summary]:
        return self._inquiry.ratios(), self._inquiry.summary(0.0)

    def new_episodes(self, settings: Sequence[Setting]) -> tuple[Figures, str, Summary]:
        inquiry, criterion = self._inquiry, self._criterion
        return (
            inquiry.new_episodes(criterion, settings),
            inquiry.title(criterion),
            inquiry.summary(inquiry.reach(criterion)),
        )


class _OfDurations:
    def __init__(self, evidence: Evidence, criterion: Criterion, asked: Asked) -> None:
        self.design = design_of(evidence)
        self._evidence, self._criterion, self._asked = evidence, criterion.under(evidence.time_spec), asked

    def ratios(self) -> tuple[list[Ratios], Summary]:
        inquiry = DurationInquiry(self._evidence, None)
        assert inquiry.fit.profiles is not None
        return inquiry.fit.profiles.ratios(), inquiry.summary({})

    def new_episodes(self, settings: Sequence[Setting]) -> tuple[Figures, str, Summary]:
        inquiry = DurationInquiry(self._evidence, self._asked.level, self._asked.start, settings=settings)
        inquiry.check_has_starts()
        assert inquiry.fit.profiles is not None
        setting = inquiry.fit.profiles.population.setting[inquiry.layout.copy]

        def values(chain: DurationChain) -> list[Floats]:
            new = chain.layout.of_new(chain.starts)
            return [sum_by(setting[new != 0], (new * chain.values)[new != 0], len(settings))]

        terms = inquiry.terms(self._criterion)
        (figures,), (if_stopped,) = inquiry.ask(values, terms, [inquiry.limits(terms)])
        summary = inquiry.summary({})
        inquiry.allow_for_tails(summary, terms, figures[:1], if_stopped[:1])
        return figures, inquiry.title(self._criterion), summary
