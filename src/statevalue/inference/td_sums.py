"""Intervals for sums of TD errors over groups of steps.

A group's sum has two errors: the sampling error of its own steps, and the error of the values, which were fitted to
those same steps. Both go into the same replicates, so their covariance is allowed for.
"""

import numpy as np

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.dependence import cells_of
from statevalue.inference.intervals import Figures
from statevalue.inference.replicates import EpisodeReplicates, hashed, replicates_for, summed
from statevalue.inference.uncertain import Estimator, Uncertain
from statevalue.logs.steps import CENSORED, Steps


class TdSums:
    """Groups cut across transitions, so here each step is a source of error by itself.

    It is given its state's variance, so that a small group that saw no rare reward still has an interval.
    """

    def __init__(self, steps: Steps, weight: Floats, group: Ints, variance_of_a_step: Floats) -> None:
        self._steps = steps
        self._weight = weight
        self._group = group
        self._groups = int(group.max()) + 1
        replicates = min(len(steps), replicates_for(max(self._groups, len(variance_of_a_step))))
        self._by_step = Estimator(replicates, freedom=max(weight.sum() - 1, 1))
        self._replicate, sign = hashed(np.arange(len(steps)), replicates)
        self._noise = sign * np.sqrt(weight * (steps.outcome != CENSORED) * variance_of_a_step[steps.state])

    def of_backups(self, steps_of_state: Floats) -> Uncertain:
        """The errors in each state's mean TD error, from which those of the values follow."""
        state = self._steps.state
        scores = ratio(self._noise, steps_of_state[state])
        return summed(self._by_step, state, self._replicate, scores, np.zeros(len(steps_of_state)))

    def half_widths(
        self, through_values: Uncertain, td_error: Floats, episodes: EpisodeReplicates | None, level: float
    ) -> Floats:
        """Return the wider of the intervals by step and by episode. `through_values` is what the values pass on."""
        group, groups, episode = self._group, self._groups, self._steps.episode
        nothing = np.zeros(groups)
        sums = through_values + summed(self._by_step, group, self._replicate, self._noise, nothing)
        widest = _half_widths(sums, self._by_step, self._by_step, level)
        if episodes is None:
            return widest

        per_step = ratio(sum_by(group, td_error, groups), sum_by(group, self._weight, groups))
        sums += episodes.sums(group, episode, td_error - self._weight * per_step[group], nothing)
        # One episode cannot show how episodes differ, and two or three hardly can.
        count = sum_by(group[cells_of(group, episode)[1]], None, groups)
        of_groups = Estimator(episodes.estimator.replicates, freedom=np.maximum(count - 1, 1))
        sums *= np.sqrt(ratio(count, count - 1))
        return np.maximum(widest, _half_widths(sums, episodes.estimator, of_groups, level))


def _half_widths(sums: Uncertain, estimator: Estimator, judged_as: Estimator, level: float) -> Floats:
    errors = Uncertain(np.zeros(sums.size), {judged_as: sums.errors[estimator]}, sums.unit)
    return Figures(errors).bounds(level).upper
