"""Notes for a summary, where uneven gaps make a discount for each step misleading."""

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.markov.criterion import Criterion
from statevalue.models.timing import InTime
from statevalue.output.formatting import about

# A judgement. A discount by step is misleading if the 90th percentile of the gaps is so many times the 10th.
_VERY_UNEVEN = 10
# A judgement. With fewer gaps, those percentiles are too unsure.
_FEWEST_GAPS = 20
# A judgement. Plans are billed at different intervals if one is so many times another.
_UNLIKE = 2.5


def _notes_on_payments(criterion: Criterion, time_spec: TimeSpec, intervals: Floats) -> list[str]:
    intervals = intervals[intervals > 0]
    if not intervals.size or intervals.max() < _UNLIKE * intervals.min():
        return []
    notes = []
    if criterion.horizons and not criterion.spans:
        notes.append(
            "`--horizon` counts payments, which come more often on some plans. For a year, pass `--horizon 1y`."
        )
    if criterion.discount < 1 and not time_spec.per:
        notes.append("The discount is for each payment, which come more often on some plans. Add `--per year`.")
    return notes


def notes_on_time(timed: InTime) -> list[str]:
    evidence = timed.evidence
    time_spec = evidence.time_spec
    if time_spec.is_of_payments and evidence.gaps is not None:
        return _notes_on_payments(timed.criterion, time_spec, evidence.gaps.usual)
    if timed.criterion.discount == 1 or time_spec.per or time_spec.every or evidence.sample is None:
        return []
    steps = evidence.sample.steps
    if steps.time is None:
        return []
    gaps = np.diff(steps.time)[(np.diff(steps.episode) == 0) & ~steps.closes[:-1]]
    gaps = gaps[gaps > 0]
    if len(gaps) < _FEWEST_GAPS:
        return []
    short, long = np.quantile(gaps, [0.1, 0.9])
    if long < _VERY_UNEVEN * short:
        return []
    span = "30d" if evidence.provenance.clock.has_dates else "SPAN"
    return [
        f"The gaps between rows are very uneven: long ones are {about(long / short)} times the short ones. The "
        f"discount is for each step, however long it took. To discount by elapsed time, add `--per {span}`."
    ]
