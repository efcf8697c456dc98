"""Says what a result measures: of what, over how long, and with what discount."""

from statevalue.errors import plural, quoted
from statevalue.logs.reckoning import Reckoning
from statevalue.model.terms import Terms


def title_for(terms: Terms, reckoning: Reckoning, *, has_goal: bool, whose: str = "") -> str:
    """For example: Total 'amount' over 12 months, discounted at 3% a year."""
    if has_goal:
        chance = f"Chance of reaching the goal{whose} {extent_of(terms, reckoning, 'within', 'move') or 'at any time'}"
        return chance if terms.discount == 1 else f"{chance}, {discounting(terms, reckoning)}"
    extent = extent_of(terms, reckoning, "over", "step") or "until the end"
    return f"{measured(reckoning)}{whose} {extent}, {discounting(terms, reckoning)}"


def measured(reckoning: Reckoning) -> str:
    unit = reckoning.every
    if reckoning.measure == "time":
        unit = reckoning.per or reckoning.every
        return "Time" if unit is None or str(unit) == "1" else f"Time in {unit.counted()}"
    if reckoning.measure == "steps":
        return "Number of steps" if unit is None else f"Number of {unit.counted()}"
    if reckoning.reward.casefold() == "reward":
        return "Total reward"
    return f"Total {quoted(reckoning.reward)}"


def extent_of(terms: Terms, reckoning: Reckoning, word: str, step: str) -> str | None:
    if terms.horizon is None:
        return None
    longest = plural(terms.horizon, step) if reckoning.every is None else reckoning.every.counted(terms.horizon)
    shorter = terms.horizons[:-1]
    if len(shorter) > 4:
        return f"{word} {shorter[0]:,} to {longest}"
    if shorter:
        return f"{word} {', '.join(map(str, shorter))} and {longest}"
    return f"{word} {longest}"


def discounting(terms: Terms, reckoning: Reckoning) -> str:
    if terms.discount == 1:
        return "with no discount"
    span = reckoning.per or reckoning.every
    unit = "step" if span is None else span.name
    if terms.rate is not None:
        return f"discounted at {terms.rate} for each {unit}"
    return f"discounted so that one {unit} later counts for {100 * terms.discount:.10g}%"
