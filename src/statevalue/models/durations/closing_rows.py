"""A `terminated` row that repeats the state only says when the stay ended. It is no stay of its own."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Floats, ratio, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions
from statevalue.logs.steps import ENDED


def without_closing_rows(evidence: Evidence) -> Evidence:
    """A row that pays an amount of its own is kept. In the counts, as many repeats close as do in the sample."""
    time_spec, sample, size = evidence.time_spec, evidence.sample, len(evidence.states)
    rows_pay = not (time_spec.pays_by_time or time_spec.pays_on_arrival or evidence.states.absorbing.has_goal)
    if sample is None:
        return evidence
    steps = sample.steps
    assert steps.elapsed is not None
    is_repeat = steps.outcome == steps.state
    closes = np.roll(is_repeat, 1) & (steps.outcome == ENDED) & np.isnan(steps.elapsed)
    if rows_pay:
        closes &= steps.reward == 0
    if not closes.any():
        return evidence
    is_closed = np.roll(closes, -1)
    closings = sum_by(steps.state, closes, size)

    counted = evidence.transitions
    closed = ratio(closings, sum_by(steps.state, is_repeat, size))[counted.state] * (counted.outcome == counted.state)
    closing = ratio(closings, sum_by(steps.state, steps.outcome == ENDED, size))[counted.state] * (
        counted.outcome == ENDED
    )
    endings = _share_of(replace(counted, outcome=np.full_like(counted.outcome, ENDED)), closed)
    transitions = Transitions.concatenate([_share_of(counted, 1 - closed - closing), endings])
    steps = replace(steps, outcome=np.where(is_closed, ENDED, steps.outcome), closes=steps.closes | is_closed)
    return replace(evidence, transitions=transitions, sample=replace(sample, steps=steps.take(~closes)))


def _share_of(counted: Transitions, share: Floats) -> Transitions:
    part = counted.take(share > 0)
    for sums in (part.count, part.spread, part.elapsed_spread):
        if sums is not None:
            sums *= share[share > 0]
    return part
