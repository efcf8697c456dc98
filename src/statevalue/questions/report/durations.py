"""The further questions that a page asks of a model of durations."""

from contextlib import suppress

import numpy as np

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.markov.matrix import fit_matrix
from statevalue.models.timing import Timing
from statevalue.output.estimate import Estimate
from statevalue.output.page.findings import PageContent
from statevalue.questions.backtest import record_of
from statevalue.questions.check.verdicts import duration_checks
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.values import duration_values
from statevalue.questions.inquiry import Asked
from statevalue.questions.report.sliders import duration_sliders
from statevalue.questions.score import Scorer, scores_of


def add_durations(findings: PageContent, evidence: Evidence, whole: Estimate, asked: Asked) -> None:
    """A question that is refused is left out."""
    criterion = findings.setting.criterion.each()[0]
    inquiry = DurationInquiry(evidence, asked.level)
    absorbing = inquiry.evidence.states.absorbing
    timing = Timing(inquiry.time_spec, inquiry.evidence.transitions, absorbing.is_terminal, 1.0)
    if (inquiry.evidence.transitions.outcome >= 0).any():  # or there are no flows to show
        findings.matrix = fit_matrix(timing.transitions(), absorbing, 0.0).with_classes_open()
    findings.started = np.asarray(inquiry.model.weights.starts)
    findings.curves = None if whole.curves is None else whole.curves()
    as_logged = inquiry if inquiry.is_as_logged else DurationInquiry(evidence.with_own_covariates(), asked.level)
    estimate = findings.estimate if inquiry.is_as_logged else duration_values(as_logged, criterion)
    checks = duration_checks(as_logged, criterion, estimate)
    findings.checks, findings.backtests = checks.to_polars(), checks.by_date
    with suppress(InputError):
        findings.scores = scores_of(Scorer(evidence.with_own_covariates(), criterion, True, 1), asked.level, record_of)
    if findings.estimate.has_several_episodes:
        with suppress(InputError):
            findings.sliders = duration_sliders(inquiry, criterion, findings.estimate.new_episode().value)
