"""The further questions that a page asks of a model of purchases."""

from contextlib import suppress

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.output.page.findings import PageContent
from statevalue.questions.ahead import Ahead
from statevalue.questions.backtest import record_of
from statevalue.questions.check.verdicts import purchase_checks
from statevalue.questions.forecast import forecast_of
from statevalue.questions.inquiry import Asked
from statevalue.questions.report.further import steps_ahead
from statevalue.questions.score import Scorer, scores_of


def add_purchases(findings: PageContent, evidence: Evidence, asked: Asked) -> None:
    criterion, evidence = findings.setting.criterion.each()[0], evidence.with_own_covariates()
    checks = purchase_checks(evidence, criterion)
    findings.checks, findings.backtests = checks.to_polars(), checks.by_date
    findings.scores = scores_of(Scorer.of(evidence, criterion, asked.types, asked.solving), asked.level, record_of)
    with suppress(InputError):  # the log may be too short for so many steps
        findings.forecast = forecast_of(evidence, Ahead(steps_ahead(criterion), 0.0, None), asked)
