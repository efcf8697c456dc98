"""Hidden types beside covariates: what makes some episodes end sooner than their covariates explain.

Each class adds its own offset to the log odds of ending. The coefficients are fitted along with the classes, by Fisher
scoring with the outer product of the episodes' scores.

Heckman and Singer (1984), "A method for minimizing the impact of distributional assumptions in econometric models for
duration data".
"""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import log_softmax

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue.models.regression.blocks import Regression
from statevalue.models.regression.fitting import Coefficients, Evaluation, maximise
from statevalue.models.regression.logit import Choices

# A judgement. The prior standard deviation of a class's offset, and of the logarithm of its share.
_PRIOR_SPREAD = 1.5
_GAIN_LEFT = 0.01


class HiddenClasses:
    """Its parameters are the regression's, the classes' offsets, and the logarithms of their shares."""

    def __init__(self, regression: Regression, ends: Flags, group: Ints, number: int) -> None:
        """`ends` marks the cells that the offsets go to, and `group` is by episode."""
        self.regression, self.number = regression, number
        self._blocks = cast(list[Choices], regression.blocks)
        self._group = group
        self._own = len(regression.precision)
        self._offset = np.append(np.zeros(regression.slope_count), ends)
        self._precision = block_diag(regression.precision, np.eye(2 * number) / _PRIOR_SPREAD**2)

    def of_each_class(self, parameters: Floats) -> Floats:
        """The regression's parameters, with a row for each class."""
        return parameters[: self._own] + np.outer(parameters[self._own : -self.number], self._offset)

    def log_shares(self, parameters: Floats) -> Floats:
        return np.asarray(log_softmax(parameters[-self.number :]))

    def posterior(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood, and the chance of each class by class and episode."""
        joint = np.tile(self.log_shares(parameters)[:, None], len(self._group))
        for of_class, own in zip(joint, self.of_each_class(parameters), strict=True):
            by_block = self.regression.by_block(self.regression.by_cell(own))
            log_chances = [block.log_chances(each) for block, (_, each) in zip(self._blocks, by_block, strict=True)]
            of_class += sum_by(self._episode, np.concatenate(log_chances), len(self._group))
        largest = joint.max(axis=0)
        chances = np.exp(joint - largest)
        total = chances.sum(axis=0)
        return float((largest + np.log(total)).sum()), chances / total

    @cached_property
    def maximum(self) -> tuple[Floats, Evaluation]:
        start = np.concatenate([self.regression.maximum[0], np.linspace(-1, 1, self.number), np.zeros(self.number)])
        return maximise(self._evaluate, self._precision, start, _GAIN_LEFT)

    @cached_property
    def coefficients(self) -> Coefficients:
        estimate, found = self.maximum
        return Coefficients.of(estimate, found.information, self._precision, self._scores(estimate)[1])

    @cached_property
    def _episode(self) -> Ints:
        return np.concatenate([block.episode for block in self._blocks])

    def _scores(self, parameters: Floats) -> tuple[float, Floats]:
        log_likelihood, chances = self.posterior(parameters)
        of_classes = [
            self.regression.with_blocks([replace(each, weight=chance[each.episode]) for each in self._blocks]).scores(
                own
            )
            for chance, own in zip(chances, self.of_each_class(parameters), strict=True)
        ]
        groups, surplus = self.regression.groups, chances - np.exp(self.log_shares(parameters))[:, None]
        of_shares = [sum_by(self._group, each, groups)[:groups] for each in surplus]
        return log_likelihood, np.column_stack(
            [sum(of_classes), *(each @ self._offset for each in of_classes), *of_shares]
        )

    def _evaluate(self, parameters: Floats) -> Evaluation:
        log_likelihood, scores = self._scores(parameters)
        centred = scores - scores.mean(axis=0)
        return Evaluation(log_likelihood, scores.sum(axis=0), centred.T @ centred)
