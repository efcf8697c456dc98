"""Tests whether the rates change with the time since an episode's first visit, which the model takes them not to.

It is the score test for a slope of each log rate on the rank of that time, in its outer-product form.
"""

import numpy as np
from scipy.special import chdtrc

from statevalue._support.arrays import first_of_runs
from statevalue.models.checkups.fit import RateFit
from statevalue.models.checkups.panel import Panel

_MOST_PAIRS = 30_000  # for speed
# A judgement. A drift counts if chance would give it so rarely, and if the log rates move by so much for one standard
# deviation of the rank.
_UNLIKELY, _MUCH = 1e-3, 0.2


def rates_drift(panel: Panel, fit: RateFit) -> bool:
    steps, some = panel.sample.steps, slice(None, None, len(panel.rows) // _MOST_PAIRS + 1)
    assert steps.time is not None
    age = (steps.time - steps.time[first_of_runs(steps.episode)][steps.episode])[panel.rows][some]
    rank = np.searchsorted(np.sort(age), age).astype(np.float64)
    if not len(fit.scores) or not rank.any():
        return False
    scores = fit.scores[:, fit.likelihood.place[some]].T
    of_slopes = scores * ((rank - rank.mean()) / rank.std())[:, None]
    of_slopes -= scores @ np.linalg.lstsq(scores, of_slopes, rcond=None)[0]
    statistic = of_slopes.sum(axis=0) @ np.linalg.lstsq(of_slopes, np.ones(len(age)), rcond=None)[0]
    return bool(chdtrc(scores.shape[1], statistic) < _UNLIKELY and statistic > _MUCH**2 * (scores**2).sum())
