"""What a regression shows of itself: its ratios, and its lines in a summary."""

from collections.abc import Sequence
from typing import NamedTuple

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.errors import plural
from statevalue.models.regression.design import Design

NO_CAUSE = (
    "A covariate's effect is an association in this log. It does not show that changing it would change anything."
)

# A judgement. Covariates predict better if they add this much to the log-likelihood of episodes that were held out.
_CLEAR_GAIN = 2.0


class Ratios(NamedTuple):
    """The coefficients of some moves, with a row for each move and a column for each term of the design."""

    kind: str  # what the exponential of one is, such as "hazard ratio"
    state: Sequence[str | None]
    next_state: Sequence[str | None]  # None for an ending
    slopes: Floats
    stderr: Floats


def describe_covariates(summary: Summary, design: Design, gain: float, sampled_episodes: int | None) -> None:
    """`gain` is in held-out log-likelihood. `sampled_episodes` is None if the fit was to the whole log."""
    verdict = "better than none" if gain > _CLEAR_GAIN else "no better than none"
    facts = {"Covariates": f"they predict held-out episodes {verdict} ({gain:+,.1f} in log-likelihood)"}
    if sampled_episodes is not None:
        facts["Covariates"] += f". Their effects come from a sample of {plural(sampled_episodes, 'episode')}"
    at = design.covariates.at
    if at:
        facts["At"] = ", ".join(f"{name} = {value}" for name, value in at.items())
        if len(at) < len(design.covariates.names):
            facts["At"] += ". The other covariates are averaged over"
    summary.add_before_reading(facts)
    summary.notes += [NO_CAUSE, *design.notes]
