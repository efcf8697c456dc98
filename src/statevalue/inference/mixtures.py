"""Errors that allow for episodes that differ, and for the choice between one chain and a mixture.

Each function takes the answers to one question: `if_alike` from the plain chain, and `mixed` from the mixture.
"""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.inference.constants import MISSING_CLASS_EFFECT
from statevalue.inference.intervals import Figures, t_quantile
from statevalue.inference.uncertain import BIAS, GROSS, Estimator, Role, Uncertain

_OTHER_FIT = Estimator(1, Role.TAIL)  # the change to another fit that the log does not rule out
_BELOW, _ABOVE = Estimator(1, Role.SCENARIO), Estimator(1, Role.SCENARIO)
_LOWER_LEVELS, _HIGHER_LEVELS = Estimator(1, Role.SCENARIO), Estimator(1, Role.SCENARIO)


def over_shapes(if_alike: Figures, central: Floats, ends: Sequence[Floats], longer_by: float) -> Figures:
    """Chance gives the errors under the `central` shape of frailty, and the doubt about the shape adds to them."""
    if not if_alike.has_errors:
        return if_alike.with_values(central)
    estimate = _grown(if_alike, central, longer_by).with_value(central)
    shifts = np.nan_to_num([each - central for each in (central, *ends)])
    return if_alike.like(estimate.moved_along(_BELOW, shifts.min(axis=0)).moved_along(_ABOVE, shifts.max(axis=0)))


def with_error_of_levels(figures: Figures, error: float, level: float) -> Figures:
    """Add a relative standard `error` that is independent of the others."""
    if not figures.has_errors or not error:
        return figures
    shift = t_quantile(level, np.inf) * error * figures.values
    return figures.like(figures.estimate.moved_along(_LOWER_LEVELS, -shift).moved_along(_HIGHER_LEVELS, shift))


def of_mixture(
    if_alike: Figures, mixed: Figures, shortest_lived: Figures, *, classes: int, longer_by: float
) -> Figures:
    """A figure is at least as uncertain, for its size, as it is in the plain chain, which has the priors.

    The mixture's episodes last `longer_by` times as long, and `shortest_lived` is from its likelihood-ratio bound.
    """
    if not if_alike.has_errors:
        return if_alike.with_values(mixed.values)
    estimate = (_grown(if_alike, mixed.values, longer_by) + mixed.estimate.without(GROSS)).with_value(mixed.values)
    missing = MISSING_CLASS_EFFECT * (mixed.values - if_alike.values) / classes
    estimate = estimate.moved_along(_OTHER_FIT, shortest_lived.values - mixed.values)
    return if_alike.like(estimate.moved_along(BIAS, missing))


def at_least_as_unsure(own: Figures, if_alike: Figures) -> Figures:
    """Figures with covariates keep the plain chain's errors as a floor, since those have the small-sample priors.

    The floor falls as a figure nears a limit. Figures that are by profile go through the plain ones for each in turn.
    """
    if not if_alike.has_errors:
        return if_alike.like(own.estimate)
    plain = if_alike[np.arange(own.estimate.size) % if_alike.estimate.size]
    limits = [limit for limit in plain.limits if np.isfinite(limit)]
    nearer = np.min([np.abs(ratio(own.values - limit, plain.values - limit, 1.0)) for limit in limits or [0.0]], axis=0)
    floor = plain.estimate * np.minimum(np.nan_to_num(nearer, nan=1.0), 1.0)
    return plain.like((floor + own.estimate.without(GROSS)).with_value(own.values))


def _grown(if_alike: Figures, mixed: Floats, longer_by: float) -> Uncertain:
    growth = np.nan_to_num(np.abs(ratio(mixed, if_alike.values, 1.0)), nan=1.0)
    return if_alike.estimate * np.asarray(np.clip(growth, 1.0, max(1.0, longer_by)), np.float64)
