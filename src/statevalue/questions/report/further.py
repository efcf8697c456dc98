"""Asks the fitted chain each further question that the log allows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import Interval
from statevalue.markov.criterion import Criterion
from statevalue.models.fit import Fitted
from statevalue.output.estimate import Estimate
from statevalue.output.page.findings import PageContent
from statevalue.questions.ahead import Ahead
from statevalue.questions.attribute import attribution_of
from statevalue.questions.backtest import record_of
from statevalue.questions.check.verdicts import checks_on
from statevalue.questions.forecast import forecast_of
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.report.sliders import sliders_of
from statevalue.questions.score import Scorer, scores_of
from statevalue.questions.values import likeliest_values

_STEPS_AHEAD = 12
_LONGEST_AHEAD = 120
# A judgement. In a log with no times, a forecast is shown only if over this share of the episodes are open.
_FEW_OPEN = 0.01
_POINTS = 12  # of the curve by horizon
_POINTS_IF_SLOW = 4
_NEARLY_ALL = 0.9  # of a new episode's steps
_LONGEST_CURVE = 240
_STEPS_WITH_BANDS = 100_000  # each point's interval takes a pass over the log
# Beyond these, the further questions have no intervals, and fewer are asked.
_MANY_STATES = 2_000
_MANY_TRANSITIONS = 100_000
_MANY_STEPS = 1_000_000  # beyond which their intervals come from the log's sample


def add_further(findings: PageContent, evidence: Evidence, whole: Estimate, asked: Asked) -> None:
    """`whole` has all the horizons that were asked for. A question that is refused is left out."""
    criterion = findings.setting.criterion.each()[0]
    is_large = len(evidence.states) > _MANY_STATES or len(evidence.transitions) > _MANY_TRANSITIONS
    fitted = Fitted.of(evidence, criterion, asked.solving)
    matrix = fitted.solved.matrix
    if evidence.covariates is not None:
        profiles = fitted.fit(None, asked.types).profiles
        assert profiles is not None
        matrix = profiles.mean_matrix
    findings.matrix = matrix.undiscounted().with_classes_open()
    starts = fitted.timed.evidence.starts()
    findings.started = np.zeros(len(findings.estimate)) if starts is None else starts.count
    with suppress(InputError):
        # They test the chain without its covariates, so they are weighed against that one's values.
        plain = (
            fitted
            if evidence.covariates is None
            else Fitted.of(replace(evidence, covariates=None), criterion, asked.solving)
        )
        estimate = findings.estimate if plain is fitted else likeliest_values(plain, asked.level, asked.types)
        checks = checks_on(plain.timed, estimate, asked.types)
        findings.checks, findings.backtest = checks.to_polars(), checks.backtest
        facts = checks.summary.facts
        findings.summary.facts |= {name: fact for name, fact in facts.items() if name not in whole.summary.facts}

    with_every_history = evidence
    if evidence.transitions.count.sum() > _MANY_STEPS and evidence.sample is not None:
        evidence = replace(evidence, log=None)
    if is_large:
        asked = replace(asked, level=None)
    is_of_time = evidence.time_spec.measure == "time" and evidence.time_spec.every is None  # steps then say little
    if _has_a_present(evidence, findings.estimate):
        with suppress(InputError):
            # Each episode's own history says which class it is in, and what it spends.
            of_present = with_every_history.with_own_covariates()
            findings.scores = scores_of(
                Scorer.of(of_present, criterion, asked.types, asked.solving), asked.level, record_of
            )
            told = [*findings.summary.notes, *evidence.summary.notes]
            findings.summary.notes += [note for note in findings.scores.summary.notes if note not in told]
            if not is_of_time:
                findings.forecast = forecast_of(of_present, Ahead(steps_ahead(criterion), 0.0, None), asked)
    if not findings.estimate.has_several_episodes:
        return
    with suppress(InputError):
        inquiry = Inquiry(evidence, criterion, asked)
        if not is_of_time:
            findings.by_horizon = _by_horizon(evidence, inquiry, whole, asked, is_slow=is_large or bool(whole.types))
        findings.sliders = sliders_of(inquiry, findings.estimate.new_episode().value, is_slow=is_large)
    time_spec = evidence.time_spec
    is_a_gain = not time_spec.measure and fitted.solved.matrix.reward.min() >= 0  # or there are no shares of it to lose
    if is_a_gain and not is_large and not time_spec.is_of_purchases:  # no one could remove "bought last month"
        with suppress(InputError):
            findings.attribution = attribution_of(evidence, criterion, [], asked)


def steps_ahead(criterion: Criterion) -> int:
    steps = round(criterion.spans[-1].months) if criterion.spans else criterion.horizon
    return min(max(steps or _STEPS_AHEAD, 2), _LONGEST_AHEAD)


def _has_a_present(evidence: Evidence, estimate: Estimate) -> bool:
    """In a log with no times, the odd episode that has not ended is merely censored."""
    if evidence.current is None:
        return False
    return "time" in evidence.provenance.header.roles or len(evidence.current.ids) > _FEW_OPEN * estimate.episodes


def _by_horizon(
    evidence: Evidence, inquiry: Inquiry, whole: Estimate, asked: Asked, *, is_slow: bool
) -> dict[int, Interval]:
    if not whole.horizons:
        criterion = inquiry.timed.criterion
        longest = criterion.horizon or _steps_to_nearly_all(inquiry)
        stride = -(-longest // (_POINTS_IF_SLOW if is_slow else _POINTS))
        horizons = tuple(sorted({1, *range(stride, longest, stride), longest}))
        fitted = Fitted.of(evidence, replace(criterion, horizons=horizons), asked.solving)
        has_bands = evidence.transitions.count.sum() <= _STEPS_WITH_BANDS
        whole = likeliest_values(fitted, asked.level if has_bands else None, asked.types)
    return {horizon: whole.at(horizon).new_episode() for horizon in whole.horizons}


def _steps_to_nearly_all(inquiry: Inquiry) -> int:
    """Return when a new episode has earned nearly all that it will."""
    inquiry.check_has_starts()
    chain = inquiry.fit.chain
    occupancy = chain.start
    sizes = np.abs(chain.solved.values)
    in_all = occupancy.value @ sizes
    for steps in range(1, _LONGEST_CURVE):
        occupancy = chain.forward(occupancy)
        if occupancy.value @ sizes <= (1 - _NEARLY_ALL) * in_all:
            return steps + 1
    return _LONGEST_CURVE
