"""`estimate --by`: one model for each segment."""

from collections.abc import Callable
from typing import Any, TypeVar

from statevalue._support.labels import Label
from statevalue.counts.evidence import Evidence
from statevalue.counts.splitting import split
from statevalue.errors import InputError, plural
from statevalue.models.classes.heterogeneity import Types
from statevalue.output.segments import BySegment, named

Together = TypeVar("Together", bound=BySegment[Any])

_NAMED = 5


def segments_of(
    evidence: Evidence, values_of: Callable[[Evidence, Types], Any], types: Types, kind: type[Together]
) -> Together:
    """`values_of` gives the sort of result that the `kind` holds."""
    assert evidence.segments is not None
    estimates = {}
    refusals: dict[Label, InputError] = {}
    for label, own in split(evidence):
        try:
            estimates[label] = values_of(own, types)
        except InputError as error:
            refusals[label] = error
    if not estimates:
        raise next(iter(refusals.values()))

    summary = evidence.summary.copy()
    refused = {label: f"No {kind.noun} for {named(label)}. {refusal.args[0]}" for label, refusal in refusals.items()}
    summary.notes += list(refused.values())[:_NAMED]
    if len(refusals) > _NAMED:
        summary.notes.append(f"Nor for {plural(len(refusals) - _NAMED, 'other segment')}.")
    return kind(evidence.segments.name, evidence.segments.labels.dtype, estimates, refused, summary)
