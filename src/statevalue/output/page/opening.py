"""The answer in a sentence, and how far to trust it."""

from typing import NamedTuple

import polars as pl

from statevalue._support.labels import as_text, text_of, to_python
from statevalue.errors import InputError
from statevalue.markov.matrix import Status
from statevalue.output.formatting import percent
from statevalue.output.page.findings import LogDescription, PageContent
from statevalue.output.page.wording import Wording, amount_of, capitalised, listed, named
from statevalue.output.policies import PolicyEstimate
from statevalue.output.summaries import NOTES
from statevalue.output.titles import discounting, extent_of

# A judgement. The page warns if over this share of a typical value is imputed.
_MUCH_IMPUTED = 0.1
# By convention. With fewer episodes, the page calls the figure rough.
_FEW_EPISODES = 30


class Opening(NamedTuple):
    before: str
    figure: str
    after: str
    trust: list[str]
    has_caveats: bool


def default_title(findings: PageContent, wording: Wording) -> str:
    setting = findings.setting
    if wording.is_chance:
        return f"The chance of reaching {listed(setting.goals, 'or')}"
    if setting.time_spec.measure is not None:
        return f"How long {wording.nouns} last"
    return f"Total {amount_of(setting)} for each {wording.noun if findings.estimate.has_several_episodes else 'state'}"


def opening_of(findings: PageContent, wording: Wording) -> Opening:
    estimate = findings.estimate
    if estimate.has_several_episodes:
        subject, answer = f"a new {wording.noun}", estimate.new_episode()
        basis = wording.counted(estimate.episodes)
    else:
        table = estimate.to_polars()
        valued = table.with_columns(is_terminal=as_text(table["state"]).is_in(findings.setting.terminals))
        valued = valued.drop_nulls("value").sort("is_terminal", "visits", descending=[False, True], maintain_order=True)
        is_endless = table["note"].eq_missing(NOTES[Status.DIVERGENT]).to_numpy()
        starts_there = findings.started is not None and findings.started[is_endless].any()
        if starts_there or (is_endless.any() and valued["is_terminal"].all()):
            return _without_a_total(wording)
        state, visits = to_python(valued["state"].head(1))[0], valued["visits"][0]
        subject = f"a walk from the most visited state, {named(text_of(state))},"
        answer = estimate.interval(state)
        basis = f"{visits:,.0f} visits"
    figure = wording.figure(answer.value, answer.lower, answer.upper)
    before, after = _sentence(findings.setting, subject)
    if isinstance(estimate, PolicyEstimate):
        before = f"under the policy, {before}"
    if "At" in findings.summary.facts:
        before = f"with {findings.summary.facts['At'].partition('. ')[0]}, {before}"
    before = capitalised(before)

    caveats = _caveats(findings, wording)
    trust = [f"This rests on {basis}, and has no interval."]
    if figure.interval:
        interval = figure.interval + wording.affixes[1]
        claim = "chance alone would put it at" if caveats else "the true figure is"
        trust = [f"From {basis}, {claim} {interval}, with {100 * estimate.level:g}% confidence."]
    if isinstance(estimate, PolicyEstimate):
        trust += _beside_the_logged(estimate, wording)
    return Opening(before, figure.value, after, trust + (caveats or _what_passed(findings.checks)), bool(caveats))


def _without_a_total(wording: Wording) -> Opening:
    remedy = "For a figure, make this page with a horizon or with a discount below 1."
    cause = ", since it can reach a loop that never ends."
    return Opening(f"A new {wording.noun} has", "no expected total", cause, [remedy], has_caveats=True)


def _sentence(setting: LogDescription, subject: str) -> tuple[str, str]:
    """Return what goes before the figure, and after it. Whether more is better, only the reader knows."""
    criterion, time_spec = setting.criterion.each()[0], setting.time_spec
    discounted = "" if criterion.discount == 1 else f", {discounting(criterion, time_spec)}"
    if criterion.give_chances(has_goal=bool(setting.goals)):
        extent = extent_of(criterion, time_spec, "within", "move")
        goal = f"{listed(setting.goals, 'or')}{f' {extent}' if extent else ''}"
        return f"{subject} reaches {goal} with a chance of", "."
    extent = extent_of(criterion, time_spec, "over the first", "step")
    if time_spec.measure is None:
        ending = f" {extent}" if extent else ""
        return f"the expected total {amount_of(setting)} for {subject} is", f"{ending}{discounted}."
    end = f"to reach {listed(setting.terminals, 'or')}" if setting.ends_only_there else "to end"
    return f"{subject} takes", f" on average {end}{f', counted {extent}' if extent else ''}{discounted}."


def _beside_the_logged(estimate: PolicyEstimate, wording: Wording) -> list[str]:
    try:
        logged, gain = estimate.as_logged(), estimate.gain()
    except InputError:
        return []
    gap = wording.gap(gain.value, gain.lower, gain.upper)
    verdict = "which could be chance" if gain.lower <= 0 <= gain.upper else "which is beyond chance"
    sentence = f"As logged it is {wording.figure(logged.value, logged.lower, logged.upper).value}, so the policy makes"
    return [
        f"{sentence} a difference of {gap.value}" + (f" ({gap.interval}), {verdict}." if gap.interval else "."),
        f"This assumes that {estimate.summary.facts['Assumes']}.",
    ]


def _caveats(findings: PageContent, wording: Wording) -> list[str]:
    caveats = []
    estimate = findings.estimate
    failed = pl.DataFrame() if findings.checks is None else findings.checks.filter(verdict="fail")
    if len(failed):
        of_answer = failed.filter(effect_on="new episode")
        what = "this figure" if len(of_answer) else "the states' own figures"
        effect = (of_answer if len(of_answer) else failed)["effect"].max()
        size = f" by about {wording.gap(effect).value.removeprefix('+')}" if isinstance(effect, float) else ""
        count = "a check of the model" if len(failed) == 1 else f"{len(failed)} checks of the model"
        caveats.append(f"Take care: {count} failed, and {what} may be off{size}.")
    table = estimate.to_polars().drop_nulls("imputed")
    imputed = float((table["imputed"] * table["visits"]).sum()) / (float(table["visits"].sum()) or 1.0)
    if imputed > _MUCH_IMPUTED:
        caveats.append(f"About {percent(imputed)} of a typical figure is filled in where the log runs out.")
    if 1 < estimate.episodes < _FEW_EPISODES:
        caveats.append(f"So few {wording.nouns} give only a rough idea.")
    return caveats


def _what_passed(checks: pl.DataFrame | None) -> list[str]:
    if checks is None:
        return ["This input and these options allow no check of the model."]
    made = checks.filter(pl.col("verdict") != "too little data")
    if not len(made):
        return ["The log does not allow the model to be checked."]
    count = "The one check that the log allows" if len(made) == 1 else f"The model's {len(made)} checks"
    if (made["verdict"] == "pass").all():
        return [f"{count} found no fault."]
    return [f"{count} found no fault large enough to matter."]
