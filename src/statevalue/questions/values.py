"""`values`: what is each state worth?"""

from collections.abc import Mapping, Sequence

from statevalue.inference.intervals import LEVEL
from statevalue.markov.criterion import Criterion
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.fit import Fit, Fitted
from statevalue.models.valuation import Valuation
from statevalue.output.estimate import Estimate, estimate_of
from statevalue.output.summaries import types_in_words
from statevalue.output.titles import title_for
from statevalue.questions.quantiles import of_states
from statevalue.questions.time_notes import notes_on_time


def likeliest_values(fitted: Fitted, level: float | None, types: Types, quantiles: Sequence[float] = ()) -> Estimate:
    """The values of the maximum-likelihood chain, or of a mixture of chains. With no `level`, no error bars."""
    criterion = fitted.timed.criterion
    evidence = fitted.timed.evidence
    longest, *shorter = criterion.each()
    estimate = _for_one_horizon(fitted.at(longest), level, types, quantiles)
    estimate.summary.notes += notes_on_time(fitted.timed)
    by_horizon = {longest: estimate}
    for each in shorter:
        by_horizon[each] = _for_one_horizon(fitted.at(each), level, types, quantiles)
    return at_each_horizon(
        by_horizon, title_for(criterion, evidence.time_spec, has_goal=evidence.states.absorbing.has_goal)
    )


def at_each_horizon(by_horizon: Mapping[Criterion, Estimate], title: str) -> Estimate:
    """The longest horizon comes first."""
    longest, *shorter = by_horizon
    if not shorter:
        return by_horizon[longest]
    whole = Estimate.stacked({criterion.name: estimate for criterion, estimate in by_horizon.items()}, title)
    whole.summary = whole.summary.copy()
    if "New episode" in whole.summary.facts:
        whole.summary.facts["New episode"] += f" at horizon {longest.name}"
    return whole


def _for_one_horizon(fitted: Fitted, level: float | None, types: Types, quantiles: Sequence[float]) -> Estimate:
    evidence = fitted.timed.evidence
    fit = fitted.fit(level, types)
    valuation = Valuation.of(fit, evidence.states.absorbing.limits, evidence.starts())
    estimate = estimate_of(fitted.timed, fitted.solved, valuation, level)
    if quantiles:
        estimate.add_columns(of_states(fit.chain, evidence, quantiles, valuation.of_states.values))
    describe_types(estimate, fit)
    return estimate


def describe_types(estimate: Estimate, fit: Fit) -> None:
    fit.describe(estimate.summary)
    if fit.classes is None:
        return
    estimate.types = fit.types
    plain = fit.plain
    if_alike = plain.sums_of_rewards(plain.of_new_episode(plain.values)).interval(fit.level or LEVEL)
    sample = fit.classes.classes.sample
    facts = types_in_words(
        fit.types, if_alike, None if sample.is_whole else sample.episodes, is_chance=estimate.is_chance
    )
    leading = {name: fact for name, fact in estimate.summary.facts.items() if name in ("As logged", "Gain")}
    new_episode = estimate.new_episode().spelled(is_chance=estimate.is_chance)
    estimate.summary.facts = {"New episode": new_episode, **leading, **facts} | estimate.summary.facts
