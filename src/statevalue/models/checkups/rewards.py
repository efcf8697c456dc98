"""What each state pays for a unit of time: the mean over the visits that found it."""

import numpy as np

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.inference.constants import REFITS, WEIGHT_CHANGE
from statevalue.logs.steps import Steps, rewarded
from statevalue.models.regression.design import Design
from statevalue.models.regression.rewards import RewardRegression

_ROUNDING = 1e-12


class RewardRates:
    def __init__(self, evidence: Evidence, steps: Steps, design: Design | None, matrix: Floats, group: Ints) -> None:
        size, time_spec = len(evidence.states), evidence.time_spec
        is_open = ~evidence.states.absorbing.is_terminal
        weight = (rewarded(steps.has_reward, len(steps)) & is_open[steps.state]).astype(np.float64)
        reward = np.ones(len(steps)) if time_spec.measure else steps.reward * time_spec.rate_scale
        rows = sum_by(steps.state, weight, size)
        self.mean = ratio(sum_by(steps.state, weight * reward, size), rows, 1.0 if time_spec.measure else 0.0)
        self.is_unknown = is_open & (rows == 0) & (not time_spec.measure and not evidence.states.absorbing.has_goal)
        self.least, self.most = reward.min(where=weight > 0, initial=0), reward.max(where=weight > 0, initial=0)

        residual = (reward - self.mean[steps.state]) * ratio(weight, rows[steps.state])
        residual *= np.abs(reward - self.mean[steps.state]) > _ROUNDING * np.abs(reward)
        by_group = sum_by(group * size + steps.state, residual, (group.max() + 1) * size).reshape(-1, size)
        self._directions = np.linalg.qr(by_group)[1].T  # a factor of the means' covariance
        self.regression = None
        if design is not None:
            self.regression = RewardRegression.of(design, matrix, group, steps.state, reward, weight, size)

    def at(self, points: Floats, parameters: Floats | None = None) -> Floats:
        """By profile and state."""
        if self.regression is None:
            return np.tile(self.mean, (len(points), 1))
        times, plus = self.regression.change(points, parameters)
        return np.asarray(self.mean * times + plus)

    def errors_at(self, points: Floats) -> Floats:
        """The same, with a third axis of independent errors."""
        usual = self.at(points)
        if self.regression is None:
            return np.tile(self._directions, (len(points), 1, 1))
        of_means = self._directions * self.regression.change(points).times[..., None]
        refitted = np.stack([self.at(points, each) for each in self.regression.refits(0.0).T], axis=2)
        return np.concatenate([of_means, (refitted - usual[..., None]) / (WEIGHT_CHANGE * REFITS**0.5)], axis=2)
