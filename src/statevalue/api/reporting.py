"""Decides which answers a page needs, and asks for them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from statevalue.api.request import column_names
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.markov.criterion import Criterion
from statevalue.models.classes.heterogeneity import has_buying_rates
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.questions.effects import effects_of
from statevalue.questions.inquiry import Asked
from statevalue.questions.report.checkups import add_checkups
from statevalue.questions.report.durations import add_durations
from statevalue.questions.report.further import add_further
from statevalue.questions.report.purchases import add_purchases
from statevalue.questions.report.report import Page, Report, add_segments, findings_of


def report_of(evidence: Evidence, values: Callable[..., Any], page: Page, asked: Mapping[str, Any]) -> Report:
    """`values` is the `Model.values` of the evidence, and `asked` are its keywords."""
    assert evidence.provenance.origin is not None
    page.check([*evidence.provenance.origin.paths, asked.get("policy"), asked.get("features")])
    plain = {**asked, "by": None, "by_action": False}
    if asked.get("by_action") and asked.get("policy") is None:
        plain["action"] = None
    segments = actions = None
    if column_names(asked.get("by")):
        segments = values(**{**plain, "by": asked["by"]})
        plain["difference"] = None  # it is between segments
    if asked.get("by_action"):
        actions = values(**{**asked, "by": None, "difference": plain.get("difference")})
    estimate = values(**plain)

    keywords = {**asked, "title": page.title, "unit": page.unit, "output": page.output}
    criterion = Criterion.of(asked["discount"], asked["horizon"], may_be_time=True)
    changes = None
    if asked.get("method") is None and asked.get("policy") is None:
        changes = evidence_of_durations(evidence, criterion, asked.get("types") or "auto")
    evidence = changes or evidence
    findings = findings_of(evidence, criterion.under(evidence.time_spec), estimate, keywords)
    findings.actions = actions
    if segments is not None:
        add_segments(findings, segments, evidence)
    if asked.get("method") is None and has_buying_rates(evidence, asked.get("types") or "auto"):
        add_purchases(findings, evidence, Asked.of(asked))
    elif evidence.time_spec.is_of_checkups:
        add_checkups(findings, evidence, Asked.of(asked))
    elif changes is not None:
        add_durations(findings, changes, estimate, Asked.of(asked))
    elif asked.get("method") in (None, "ml") and asked.get("policy") is None:  # the other questions are of that chain
        further = Asked.of({**asked, "types": 1} if asked.get("method") else asked)
        add_further(findings, evidence, estimate, further)
    if evidence.covariates is not None:
        with suppress(InputError):
            findings.effects = effects_of(evidence, findings.setting.criterion.each()[0], Asked.of(asked))
    return page.of(findings, estimate)
