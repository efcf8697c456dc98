"""Runs the checks, compares the bias of each failure with the confidence interval, and looks for a remedy."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import polars as pl

from statevalue._support import progress
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import Types, has_buying_rates
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.fit import Fitted
from statevalue.models.timing import InTime
from statevalue.output.checks import Checks
from statevalue.output.estimate import Estimate
from statevalue.output.titles import extent_of
from statevalue.questions.backtest import Backtester, table_of
from statevalue.questions.check.backtest import Backtested, backtest
from statevalue.questions.check.bias import bias_between
from statevalue.questions.check.calibration import calibration
from statevalue.questions.check.checked_model import CheckedModel
from statevalue.questions.check.checked_steps import sampled_from
from statevalue.questions.check.durations import backtested, duration_findings
from statevalue.questions.check.finding import Finding
from statevalue.questions.check.markov import markov
from statevalue.questions.check.remedies import Check, Help, Remedies, Remedy, best_of
from statevalue.questions.check.stationary import stationary
from statevalue.questions.check.untimed import as_plain_steps, step_discount
from statevalue.questions.check.weighing import Margins, Weighed
from statevalue.questions.checkups.refusals import refuse_checkups
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.values import duration_values
from statevalue.questions.holdout import workers_for
from statevalue.questions.purchases.inquiry import PurchaseInquiry
from statevalue.questions.purchases.values import purchase_values
from statevalue.questions.score import Scorer
from statevalue.questions.values import likeliest_values

_CHECKS: dict[str, Check] = {
    "markov": markov,
    "stationary": stationary,
    "calibration": calibration,
    "backtest": backtest,
}
_ADVICE_ON_DURATIONS = {
    "markov": "Try `--history 2`.",
    "stationary": "For today's figures, use the later part of the log alone.",
    "calibration": "Episodes may differ in a way that the state does not show. Try `--by` a column, or `--history 2`.",
    "backtest": "The prediction of `score` allows for that, and `backtest` shows each date.",
}
_FIGURES = {"p_value": pl.Float64, "effect": pl.Float64, "margin": pl.Float64}


@dataclass(frozen=True)
class _VerdictRow:
    verdict: str
    p_value: float | None
    effect: float | None
    sentence: str
    effect_on: str | None = None
    margin: float | None = None
    remedy: str | None = None


def checks_of(evidence: Evidence, criterion: Criterion, types: Types) -> Checks:
    refuse_checkups(evidence, "check")
    if has_buying_rates(evidence, types):
        return purchase_checks(evidence, criterion.single("check"))
    changes = evidence_of_durations(evidence, criterion.single("check"), types)
    if changes is not None:
        inquiry = DurationInquiry(changes, LEVEL)
        return duration_checks(inquiry, criterion, duration_values(inquiry, criterion))
    fitted = Fitted.of(replace(evidence, covariates=None), criterion, SolverOptions())
    checks = checks_on(fitted.timed, likeliest_values(fitted, LEVEL, types), types)
    if evidence.covariates is not None:
        checks.summary.notes.append("These checks are of the chain without its covariates. `backtest` uses them.")
    return checks


def purchase_checks(evidence: Evidence, criterion: Criterion) -> Checks:
    """The model of purchases has no chain of states to test, so it is judged by its backtests alone."""
    inquiry = PurchaseInquiry(evidence, LEVEL)
    estimate = purchase_values(inquiry, criterion)
    backtester = Backtester(Scorer.of(evidence, criterion, "auto", SolverOptions()))
    trials, window = backtester.usual_trials(LEVEL)
    finding = backtested(trials, str(extent_of(window.criterion, evidence.time_spec, "within", "")))
    row = _too_little(finding)
    if finding.p_value is not None:
        advice = " `backtest` gives a range that allows for such misses." * finding.is_fault
        row = _VerdictRow("fail" if finding.is_fault else "pass", finding.p_value, None, finding.sentence + advice)
    checks = _table({"backtest": row}, estimate.summary, f"Checks of: {estimate.title}")
    checks.by_date = table_of(trials, backtester.calendar) if trials else None
    return checks


def duration_checks(inquiry: DurationInquiry, criterion: Criterion, estimate: Estimate) -> Checks:
    findings, backtests = duration_findings(
        inquiry, Scorer(inquiry.evidence, criterion.under(inquiry.time_spec), True, 1)
    )
    margins = Margins.of(estimate, has_cut_walks=True)
    rows = {}
    for name, finding in findings.items():
        weighed = margins.weigh(finding.bias)
        if finding.p_value is None:
            rows[name] = _too_little(finding)
        elif not finding.is_fault:
            rows[name] = _with_effect("pass", finding, weighed, finding.sentence)
        else:
            sentence = f"{finding.sentence} {weighed.sentence}" + f" {_ADVICE_ON_DURATIONS[name]}" * weighed.matters
            rows[name] = _with_effect("fail" if weighed.matters else "minor", finding, weighed, sentence)
    facts = {"New episode": estimate.summary.facts["New episode"]} if estimate.has_several_episodes else {}
    checks = _table(rows, inquiry.summary(facts), f"Checks of: {estimate.title}")
    checks.by_date, checks.is_chance = backtests, estimate.is_chance
    return checks


def checks_on(timed: InTime, estimate: Estimate, types: Types) -> Checks:
    """Judge the values that were estimated from this evidence."""
    evidence = timed.evidence
    title = f"Checks of: {estimate.title}"
    summary = evidence.summary.copy()
    if estimate.types:
        summary.lead_with("Types", f"the values checked are those of {len(estimate.types)} hidden types")
    if estimate.has_several_episodes:
        summary.lead_with("New episode", estimate.new_episode().spelled(is_chance=estimate.is_chance))
    model = _subject(timed, len(estimate.types) or 1, summary)
    if isinstance(model, Finding):
        return _table({name: _too_little(model) for name in _CHECKS}, summary, title)

    remedies = Remedies(model, evidence.provenance.history, evidence.provenance.clock)
    margins = Margins.of(estimate, has_cut_walks=model.walks.are_cut())
    rows = {}
    by_step = None
    for done, ((name, check), finding) in enumerate(zip(_CHECKS.items(), _findings(model, evidence), strict=True)):
        progress.report("Checking", done / len(_CHECKS))
        rows[name] = _row(finding, check, margins, remedies, tries_types=types == 1)
        if isinstance(finding, Backtested):
            by_step = finding.by_step
            summary.facts["Backtest"] = f"fitted up to time {evidence.provenance.clock.spelled(finding.split)}"
    if evidence.log is None and any("--history" in (row.remedy or "") for row in rows.values()):
        summary.notes.append("To change `--history`, count the log again.")
    checks = _table(rows, summary, title)
    checks.backtest = by_step
    checks.is_chance = estimate.is_chance
    return checks


def _findings(model: CheckedModel, evidence: Evidence) -> list[Finding]:
    def finding_of(check: Check) -> Finding:
        if check is stationary and evidence.log is not None and evidence.log.has_counted_paths:
            return Finding("Paths with a count do not say which came early.")
        return check(model)

    progress.report("Checking")
    return workers_for(model.walks).map(finding_of, list(_CHECKS.values()))


def _subject(timed: InTime, types: int, summary: Summary) -> CheckedModel | Finding:
    """Return what is to be checked, or why nothing can be."""
    sampled, described = sampled_from(timed.evidence)
    if sampled is None:
        return Finding("The rows have no order to test: they have a count, or do not follow one another.")
    if described:
        summary.facts["Checked on"] = described
    discount = step_discount(timed)
    if discount != timed.criterion.discount:
        summary.facts["Checked at"] = f"a discount of {discount:.4g} for every step, which counts about the same"
    try:
        return CheckedModel.fit(as_plain_steps(sampled, timed), discount, types)
    except InputError:
        return Finding("The sample of the log gives no values.")


def _table(rows: dict[str, _VerdictRow], summary: Summary, title: str) -> Checks:
    types = _FIGURES | {"effect_on": pl.String, "remedy": pl.String}
    table = pl.DataFrame([{"check": name, **asdict(row)} for name, row in rows.items()], schema_overrides=types)
    return Checks(table, summary, title)


def _too_little(finding: Finding) -> _VerdictRow:
    return _VerdictRow("too little data", None, None, finding.sentence)


def _row(finding: Finding, check: Check, margins: Margins, remedies: Remedies, *, tries_types: bool) -> _VerdictRow:
    if finding.p_value is None:
        return _too_little(finding)
    weighed = margins.weigh(finding.bias)
    if not finding.is_fault:
        return _with_effect("pass", finding, weighed, finding.sentence)

    # Most of the bias from latent classes lies beyond the end of the log, so even a small fault may hide a large one.
    found = None
    if remedies.model.types == 1 and (tries_types or weighed.matters):
        found = best_of(remedies.types(), check, finding)
        weighed = _by_remedy(weighed, found, margins, remedies.model)
    if not weighed.matters:
        return _with_effect("minor", finding, weighed, f"{finding.sentence} {weighed.sentence}")

    if found is None or not found.cures:
        found = _better(found, best_of(_other_remedies(check, remedies), check, finding))
        weighed = _by_remedy(weighed, found, margins, remedies.model)
    row = _with_effect("fail", finding, weighed, f"{finding.sentence} {weighed.sentence} {_advice(found, check)}")
    if found is None:
        return row
    return replace(row, remedy=found.remedy.name)


def _better(first: Help | None, second: Help | None) -> Help | None:
    if first is None or (second is not None and second.cures):
        return second
    return first


def _by_remedy(weighed: Weighed, found: Help | None, margins: Margins, model: CheckedModel) -> Weighed:
    """Measure the bias against the remedy's values, if the remedy has the same states and that bias matters."""
    if found is None or found.remedy.model.walks.states is not model.walks.states:
        return weighed
    bias = bias_between(model, found.remedy.model)
    if bias is None or not margins.weigh(bias).matters:
        return weighed
    return margins.weigh(bias)


def _with_effect(verdict: str, finding: Finding, weighed: Weighed, sentence: str) -> _VerdictRow:
    return _VerdictRow(verdict, finding.p_value, weighed.effect, sentence, weighed.on, weighed.margin)


def _other_remedies(check: Check, remedies: Remedies) -> Iterator[Remedy]:
    """The later part is no remedy for memory: those checks would pass on it only for having less to go on."""
    if check is not stationary and (check is not backtest or markov(remedies.model).is_fault):
        yield from remedies.histories()
    if check in (stationary, backtest):
        yield from remedies.later_parts()
    if remedies.model.types > 1:
        yield from remedies.types()


def _advice(found: Help | None, check: Check) -> str:
    if found is None and check in (stationary, backtest):
        return "No remedy that was tried helps. The process may still be changing."
    if found is None:
        return "No remedy that was tried helps. The state may lack a column that matters."
    how = f"With {found.remedy.name}"
    if not found.remedy.name.startswith("--"):
        how = f"On {found.remedy.name} alone"
    if found.cures:
        return f"{how}, this check passes."
    return f"{how}, the fault is less than half as large."
