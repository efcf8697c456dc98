"""Decides whether a question is put to a semi-Markov chain or to a plain one."""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Floats, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError
from statevalue.logs.steps import ENDED
from statevalue.markov.criterion import Criterion
from statevalue.models.classes.heterogeneity import Types

MOST_STATES = 2_000  # each refit solves the whole chain

# A judgement. Rows are steps of one length, such as monthly bills, if so many waits are within this share of it.
_MOST_WAITS, _NEAR = 0.8, 0.15


def evidence_of_durations(
    evidence: Evidence, criterion: Criterion, types: Types, *, is_needed: bool = False
) -> Evidence | None:
    """Return the log as changes of status, unless a chain of steps says the same or was asked for."""
    changes = evidence.as_changes or evidence
    time_spec = changes.time_spec
    if not time_spec.is_of_changes or types not in (1, "auto") or changes.transitions.elapsed is None:
        return None
    is_needed |= bool(criterion.spans) or (evidence.time_spec.names_changes and criterion.has_horizon)
    if len(changes.states) > MOST_STATES:
        if is_needed and changes is evidence:
            raise InputError(
                f"A model of durations takes at most {MOST_STATES:,} states, and there are {len(changes.states):,}. "
                "Merge some, or make the rows periods with `--every`."
            )
        return None
    if changes is not evidence and time_spec.forecast_step is not None:
        return None if _are_steps(changes, time_spec.length_of(time_spec.forecast_step)) else changes
    if time_spec.times_are_numbers and (time_spec.pays_by_time or time_spec.has_marks):  # as in survival data
        changes = replace(changes, time_spec=replace(time_spec, horizon_is_time=True))
    if is_needed or time_spec.pays_by_time or time_spec.names_changes:
        return changes
    time_matters = (changes.transitions.outcome < ENDED).any() or (time_spec.per and criterion.discount < 1)
    return changes if time_matters and not _are_steps(changes, None) else None


def _are_steps(evidence: Evidence, length: float | None) -> bool:
    """With no `length`, each state's median wait is taken. A stay that is overdue counts against it."""
    counted = evidence.transitions
    assert counted.elapsed is not None
    is_move = (counted.outcome >= 0) & np.isfinite(counted.elapsed) & (counted.count > 0)
    if not is_move.any():
        return True
    usual = length or _median_waits(counted.take(is_move), len(evidence.states))[counted.state]
    is_usual = is_move & (np.abs(counted.elapsed - usual) <= _NEAR * usual)
    is_overdue = (counted.outcome < ENDED) & (counted.elapsed - evidence.time_spec.overhang > (1 + _NEAR) * usual)
    return bool(counted.count @ is_usual >= _MOST_WAITS * (counted.count @ (is_move | is_overdue)))


def _median_waits(moves: Transitions, size: int) -> Floats:
    """A state that was never left has 0."""
    assert moves.elapsed is not None
    order = np.lexsort((moves.elapsed, moves.state))
    count = sum_by(moves.state, moves.count, size)
    middle = np.searchsorted(np.cumsum(moves.count[order]), np.cumsum(count) - count / 2)
    return np.where(count > 0, moves.elapsed[order][np.minimum(middle, len(order) - 1)], 0.0)
