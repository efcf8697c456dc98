"""`estimate --by`: one model for each segment."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from statevalue._support.labels import Label
from statevalue.counts.evidence import Evidence
from statevalue.counts.splitting import split
from statevalue.errors import InputError, plural
from statevalue.models.classes.heterogeneity import FEWEST_EPISODES, Types
from statevalue.output.segments import BySegment, named

Together = TypeVar("Together", bound=BySegment[Any])

_NAMED = 5


def segments_of(
    evidence: Evidence, values_of: Callable[[Evidence, Types], Any], types: Types, kind: type[Together]
) -> Together:
    """`values_of` gives the sort of result that the `kind` holds."""
    assert evidence.segments is not None
    pieces = dict(split(evidence))
    estimates = {}
    refusals: dict[Label, InputError] = {}
    for label, own in pieces.items():
        try:
            estimates[label] = values_of(own, types)
        except InputError as error:
            refusals[label] = error
    if not estimates:
        raise next(iter(refusals.values()))

    summary = evidence.summary.copy()
    most_types = max(len(each.types) for each in estimates.values()) if kind.are_compared else 0
    if most_types and types == "auto":  # or a segment would differ only because it alone was valued with classes
        for label, estimate in estimates.items():
            sample = pieces[label].sample
            if not estimate.types and sample is not None and sample.episodes >= FEWEST_EPISODES:
                with suppress(InputError):  # such as where no step could have gone another way
                    estimates[label] = values_of(pieces[label], most_types)
        summary.notes.append("Hidden types matter in some segments, so they are fitted in each that is large enough.")
    refused = {label: f"No {kind.noun} for {named(label)}. {refusal.args[0]}" for label, refusal in refusals.items()}
    summary.notes += list(refused.values())[:_NAMED]
    if len(refusals) > _NAMED:
        summary.notes.append(f"Nor for {plural(len(refusals) - _NAMED, 'other segment')}.")
    return kind(evidence.segments.name, evidence.segments.labels.dtype, estimates, refused, summary)
