"""Says what a result measures: of what, over how long, and with what discount."""

from statevalue.errors import plural, quoted
from statevalue.logs.schema.time_spec import ORDERS, TimeSpec
from statevalue.markov.criterion import Criterion


def title_for(criterion: Criterion, time_spec: TimeSpec, *, has_goal: bool, whose: str = "") -> str:
    """For example: Total 'amount' over 12 months, discounted at 3% a year."""
    if has_goal:
        chance = (
            f"Chance of reaching the goal{whose} {extent_of(criterion, time_spec, 'within', 'move') or 'at any time'}"
        )
        return chance if criterion.discount == 1 else f"{chance}, {discounting(criterion, time_spec)}"
    extent = extent_of(criterion, time_spec, "over", "step") or "until the end"
    return f"{measured(time_spec)}{whose} {extent}, {discounting(criterion, time_spec)}"


def measured(time_spec: TimeSpec) -> str:
    unit = time_spec.every
    if time_spec.measure == "time":
        unit = time_spec.per or time_spec.every
        time = "Time" if time_spec.working_clock is None else "Working time"
        return time if unit is None or str(unit) == "1" else f"{time} in {unit.counted()}"
    if time_spec.measure == "steps":
        return "Number of steps" if unit is None else f"Number of {unit.counted()}"
    if time_spec.reward == ORDERS:
        return "Number of orders"
    if time_spec.reward.casefold() == "reward":
        return "Total reward"
    return f"Total {quoted(time_spec.reward)}"


def extent_of(criterion: Criterion, time_spec: TimeSpec, word: str, step: str) -> str | None:
    if criterion.spans:
        *earlier, last = (span.in_words for span in criterion.spans)
        listed = f"{earlier[0]} to " if len(earlier) > 4 else f"{', '.join(earlier)} and " * bool(earlier)
        return f"{word} {listed}{last}{' of working time' * (time_spec.working_clock is not None)}"
    if criterion.horizon is None:
        return None
    longest = plural(criterion.horizon, step) if time_spec.every is None else time_spec.every.counted(criterion.horizon)
    shorter = criterion.horizons[:-1]
    if len(shorter) > 4:
        return f"{word} {shorter[0]:,} to {longest}"
    if shorter:
        return f"{word} {', '.join(map(str, shorter))} and {longest}"
    return f"{word} {longest}"


def discounting(criterion: Criterion, time_spec: TimeSpec) -> str:
    if criterion.discount == 1:
        return "with no discount"
    span = time_spec.per or time_spec.every
    unit = "step" if span is None else span.name
    if criterion.rate is not None:
        return f"discounted at {criterion.rate} for each {unit}"
    return f"discounted so that one {unit} later counts for {100 * criterion.discount:.10g}%"
