"""Notes for a summary, where uneven gaps make a discount for each step misleading."""

import numpy as np

from statevalue.models.timing import InTime
from statevalue.output.formatting import about

# A judgement. A discount by step is misleading if the 90th percentile of the gaps is so many times the 10th.
_VERY_UNEVEN = 10
# A judgement. With fewer gaps, those percentiles are too unsure.
_FEWEST_GAPS = 20


def notes_on_time(timed: InTime) -> list[str]:
    evidence = timed.evidence
    time_spec = evidence.time_spec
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
