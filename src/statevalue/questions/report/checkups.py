"""The further questions that a page asks of a model of check-ups."""

from contextlib import suppress
from dataclasses import replace

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.markov.criterion import Criterion
from statevalue.output.page.findings import PageContent
from statevalue.questions.backtest import record_of
from statevalue.questions.checkups.occupancy import checkup_transitions, checkup_visits
from statevalue.questions.inquiry import Asked
from statevalue.questions.score import Scorer, scores_of


def add_checkups(findings: PageContent, evidence: Evidence, asked: Asked) -> None:
    """A question that is refused is left out."""
    criterion = findings.setting.criterion.each()[0]
    findings.rates = checkup_transitions(evidence, Criterion(1.0), asked)
    with suppress(InputError):
        findings.times = checkup_visits(evidence, replace(criterion, discount=1.0, rate=None), asked)
    with suppress(InputError):
        findings.scores = scores_of(
            Scorer.of(evidence.with_own_covariates(), criterion, asked.types, asked.solving), asked.level, record_of
        )
