"""Whether a log leaves room for latent classes, and a test for them that checks and notes use.

In a mixture, the episodes that end most readily leave first, so the hazard of ending within a state falls with age. A
one-sided score test looks for that trend.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.clustered import centred
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, quoted
from statevalue.logs.episodes.walks import Walks
from statevalue.logs.steps import CENSORED, ENDED, ends_or_enters

Types: TypeAlias = int | Literal["auto"]

MOST_CLASSES = 8

# By convention. The normal quantile for a one-sided test at the level 0.005.
_CRITICAL_Z = 2.58
# By convention. With fewer clusters, the normal approximation to the score test is poor.
FEWEST_EPISODES = 30
_ROUNDING = 1e-6


@dataclass(frozen=True)
class HiddenType:
    """One latent class, as results report it."""

    share: float  # of new episodes
    lifetime: float  # the steps that one lasts, or NaN if some never end
    value: float  # of a new one


def check_types(types: object) -> Types:
    if types == "auto":
        return "auto"
    if str(types) not in map(str, range(1, MOST_CLASSES + 1)):
        raise InputError(f"`--types` takes 'auto' or a whole number from 1 to {MOST_CLASSES}, not {quoted(types)}.")
    return int(str(types))


def has_buying_rates(evidence: Evidence, types: Types) -> bool:
    """Purchases get the hidden chain of buying rates, unless a number of types asks for the chain of recency."""
    return evidence.purchases is not None and types == "auto"


def are_worth_fitting(evidence: Evidence, types: Types, rows: Ints | None = None) -> bool:
    """Whether classes were asked for, or some episodes are censored and a mixture could say what becomes of them.

    `rows` numbers the state and action of each of the sample's steps. The test is then stratified by both, since
    actions may explain a trend.
    """
    if types != "auto":
        return types > 1
    if evidence.sample is None or evidence.sample.episodes < FEWEST_EPISODES:
        return False
    walks = evidence.sample.walks(evidence.states)
    return walks.are_cut() and not _end_more_when_old(walks, rows)


def note_on_ignored_classes(method: str) -> str:
    return (
        f"The log shows hidden types, and `--method {method}` takes all episodes as alike. Leave it out to allow for "
        "them."
    )


def classes_would_be_fitted(walks: Walks, rows: Ints | None = None) -> bool:
    """Whether some episodes are censored, and the hazard falls with age as that of a mixture does."""
    return walks.are_cut() and shows_heterogeneity(walks, rows) and not _end_more_when_old(walks, rows)


def shows_heterogeneity(walks: Walks, rows: Ints | None = None, critical: float = _CRITICAL_Z) -> bool:
    """Whether the hazard of ending, or of reaching a goal, falls significantly with log age."""
    if np.count_nonzero(walks.starts) < FEWEST_EPISODES:
        return False
    return min(_trends(walks, rows, np.log(walks.ages()), np.ones(len(walks.steps), bool))) < -critical


def _end_more_when_old(walks: Walks, rows: Ints | None) -> bool:
    """Whether the hazard rises with age among the older half of the steps, as at the end of a contract.

    A mixture would then extrapolate lifetimes that are too long.
    """
    age = walks.ages()
    return _trends(walks, rows, age, age > np.median(age))[0] > _CRITICAL_Z


def _trends(walks: Walks, rows: Ints | None, age: Floats, which: Flags) -> list[float]:
    """Cluster-robust score statistics for a trend with age in the hazard of ending, and in that of reaching a goal.

        z = Σₑ Uₑ / √(Σₑ Uₑ²), where Uₑ = Σ (a − ā)(y − ȳ) over the steps of episode e.

    Here a is the age, y marks the event, and both are centred within states.
    """
    steps = walks.steps
    absorbing = walks.states.absorbing
    known = np.flatnonzero(which & (steps.outcome != CENSORED) & ~absorbing.is_terminal[steps.state])
    state = (steps.state if rows is None else rows)[known]
    outcome = steps.outcome[known]
    age = centred(age[known], state)
    ways_to_end = [ends_or_enters(outcome, absorbing.is_terminal & ~absorbing.is_goal)]
    if absorbing.has_goal:
        ways_to_end.append(ends_or_enters(outcome, absorbing.is_goal) & (outcome != ENDED))
    trends = []
    for ends in ways_to_end:
        scores = sum_by(steps.episode[known], age * centred(ends.astype(np.float64), state), 0)
        trends.append(float(scores.sum() / (np.linalg.norm(scores) + _ROUNDING)))
    return trends
