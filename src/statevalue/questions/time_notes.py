"""Notes for a summary, where uneven gaps or right-censored sojourns make the values less reliable."""

import numpy as np

from statevalue.errors import plural
from statevalue.logs.steps import SURVIVED
from statevalue.models.timing import InTime
from statevalue.output.formatting import about

# A judgement. A discount by step is misleading if the 90th percentile of the gaps is so many times the 10th.
_VERY_UNEVEN = 10
# A judgement. With fewer gaps, those percentiles are too unsure.
_FEWEST_GAPS = 20
# A judgement. If over this share of the sojourns are censored, the answer rests much on the Kaplan-Meier weights.
_MUCH_WAITING = 0.3
# A judgement. If over this share of the slowest sojourns are censored, and at least so many, the answer rests much on
# the exponential tail.
_MUCH_OF_THE_SLOWEST = 0.25
_FEWEST_OF_THE_SLOWEST = 10


def notes_on_time(timed: InTime) -> list[str]:
    return [note for note in (_uneven_gaps(timed), _much_waiting(timed) or _slowest_outlast_the_log(timed)) if note]


def _uneven_gaps(timed: InTime) -> str | None:
    evidence = timed.evidence
    time_spec = evidence.time_spec
    if timed.criterion.discount == 1 or time_spec.per or time_spec.every or evidence.sample is None:
        return None
    steps = evidence.sample.steps
    if steps.time is None:
        return None
    gaps = np.diff(steps.time)[(np.diff(steps.episode) == 0) & ~steps.closes[:-1]]
    gaps = gaps[gaps > 0]
    if len(gaps) < _FEWEST_GAPS:
        return None
    short, long = np.quantile(gaps, [0.1, 0.9])
    if long < _VERY_UNEVEN * short:
        return None
    span = "30d" if evidence.provenance.clock.has_dates else "SPAN"
    return (
        f"The gaps between rows are very uneven: long ones are {about(long / short)} times the short ones. The "
        f"discount is for each step, however long it took. To discount by elapsed time, add `--per {span}`."
    )


def _much_waiting(timed: InTime) -> str | None:
    if not timed.evidence.time_spec.is_of_changes:
        return None
    counted = timed.evidence.transitions
    waiting = counted.count[counted.outcome == SURVIVED].sum()
    if waiting <= _MUCH_WAITING * (waiting + counted.count[counted.outcome >= 0].sum()):
        return None
    return (
        f"{plural(waiting, 'step')} had not finished by {timed.evidence.time_spec.as_of}. They are taken to go the "
        "way of the slowest steps that did. If some never will, use `--every` and a `--horizon`."
    )


def _slowest_outlast_the_log(timed: InTime) -> str | None:
    waiting = timed.timing.waiting
    if waiting is None or timed.evidence.time_spec.measure != "time":
        return None
    is_open = waiting.is_tail & (waiting.waits > _MUCH_OF_THE_SLOWEST * (waiting.waits + waiting.moves))
    count = waiting.waits[is_open].sum()
    if count < _FEWEST_OF_THE_SLOWEST:
        return None
    return (
        f"{count:,.0f} of the slowest steps had not finished by {timed.evidence.time_spec.as_of}. They are taken to "
        "finish at a constant rate. If they keep slowing down, the true times are longer than the intervals allow. "
        "`--every` with a `--horizon` asks only what the log shows."
    )
