"""Quantiles of the time until the end, which has a phase-type distribution."""

from collections.abc import Sequence

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.durations.chain import Terms

_TIMES = 400
_SOONEST, _LATEST = 1e-4, 1e4  # times the shortest and the longest mean stay
_LEAST_CHANCE = 1e-300


def survival(chains: ContinuousChains) -> tuple[Floats, Floats]:
    """Return some times and, by profile, state and time, the chance of not having ended."""
    leaving = -np.einsum("kii->ki", chains.generators)
    leaving = leaving[leaving > 0] if leaving.any() else np.ones(1)
    times = np.append(0, np.geomspace(_SOONEST / leaving.max(), _LATEST / leaving.min(), _TIMES))
    return times, np.stack([chains.chances(time) @ ~chains.absorbing.is_terminal for time in times], axis=2)


def quantiles_of(times: Floats, going_on: Floats, levels: Sequence[float], terms: Terms) -> Floats:
    """Take a survival curve in each row. Between the times, the hazard is taken to be constant."""
    hazard = -np.log(np.maximum(going_on, _LEAST_CHANCE))
    rows, found = np.arange(len(hazard)), []
    for wanted in -np.log1p(-np.array(levels)):
        after = np.maximum((hazard >= wanted).argmax(axis=1), 1)
        low, high = hazard[rows, after - 1], hazard[rows, after]
        time = times[after - 1] + np.diff(times)[after - 1] * np.clip(ratio(wanted - low, high - low), 0, 1)
        found.append(np.where(hazard[:, -1] >= wanted, time, np.inf))
    time = np.minimum(np.column_stack(found), terms.time or np.inf)
    if terms.rate:
        return np.asarray(-np.expm1(-terms.rate * time) / terms.rate)
    return np.where(np.isinf(time), np.nan, time)
