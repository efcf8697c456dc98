"""Maximises a penalised likelihood, and says how sure its coefficients are.

Liang and Zeger (1986), "Longitudinal data analysis using generalized linear models".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import NamedTuple, ParamSpec, Self, TypeVar

import numpy as np
from scipy.linalg import hadamard

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.threads import limited_blas
from statevalue.inference.constants import REFITS, WEIGHT_CHANGE
from statevalue.inference.replicates import random_signs
from statevalue.logs.steps import CENSORED, Steps

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# For speed. Episodes are put into at most so many groups, whose scores give the covariance.
MOST_GROUPS = 4096
FOLDS = 3

# A judgement. Fewer episodes cannot show how their own steps go together, so each step then counts by itself.
FEWEST_EPISODES = 30
_MOST_STEPS, _MOST_HALVINGS = 100, 20
_LONGEST_STEP = 3.0  # of a coefficient, which also limits how far one of its errors is followed
_GAIN_LEFT = 1e-6  # in log-likelihood


class Evaluation(NamedTuple):
    log_likelihood: float
    gradient: Floats
    information: Floats  # the negative Hessian, or anything near it that is positive semi-definite


def on_one_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The products here are many and thin, so threads gain little, and on a busy machine they wait for each other."""

    @wraps(function)
    def limited(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with limited_blas(1):
            return function(*arguments, **keywords)

    return limited


@on_one_thread
def maximise(
    evaluate: Callable[[Floats], Evaluation], precision: Floats, start: Floats, gain_left: float = _GAIN_LEFT
) -> tuple[Floats, Evaluation]:
    """Newton's method, with a normal prior around 0. It stops once a further step would gain under `gain_left`."""

    def log_posterior(coefficients: Floats, found: Evaluation) -> float:
        return float(found.log_likelihood - coefficients @ precision @ coefficients / 2)

    estimate, found = start, evaluate(start)
    for _ in range(_MOST_STEPS):
        gradient = found.gradient - precision @ estimate
        step = np.linalg.solve(found.information + precision, gradient)
        if abs(gradient @ step) < 2 * gain_left:
            break
        step *= np.sign(gradient @ step) / max(1.0, np.abs(step).max() / _LONGEST_STEP)
        for _ in range(_MOST_HALVINGS):
            tried = evaluate(estimate + step)
            if log_posterior(estimate + step, tried) > log_posterior(estimate, found):
                break
            step /= 2
        else:
            break
        estimate, found = estimate + step, tried
    return estimate, found


@dataclass(frozen=True, eq=False)
class Coefficients:
    estimate: Floats
    directions: Floats  # a column for each independent error; they are a lower triangular factor of the covariance

    @classmethod
    @on_one_thread
    def of(cls, estimate: Floats, information: Floats, precision: Floats, scores: Floats) -> Self:
        """`scores` has a row for each independent group of steps.

        In each direction the variance is the larger of the model's own and the sandwich estimate, which allows for any
        dependence within an episode.
        """
        sizes, axes = np.linalg.eigh(information + precision)
        whitening = axes / np.sqrt(np.maximum(sizes, 1e-14 * sizes.max(initial=0)))
        scores = scores - scores.mean(axis=0)
        excess, turned = np.linalg.eigh(whitening.T @ (scores.T @ scores - information) @ whitening)
        factor = whitening @ turned * np.sqrt(1 + np.maximum(excess, 0))
        lower = np.asarray(np.linalg.qr(factor.T, mode="r")).T
        return cls(estimate, lower * np.sign(np.diag(lower)))

    @property
    def limited_directions(self) -> Floats:
        """The same, but none is so long that a first-order change along it would mean nothing."""
        return np.asarray(
            self.directions / np.maximum(np.abs(self.directions).max(axis=0, initial=0) / _LONGEST_STEP, 1)
        )

    def refits(self, *, first_row: int = 0) -> Floats:
        """Return the coefficients in each of the replicates of `inference.refits`, as columns.

        Signs come from the rows of a Hadamard matrix, so the variance is exact unless there are more coefficients than
        replicates. Two sets of coefficients stay independent if they take different rows.
        """
        number = np.arange(len(self.estimate))
        signs = hadamard(REFITS)[(first_row + number) % REFITS] * random_signs(number + 1)[:, None]
        return np.asarray(self.estimate[:, None] + WEIGHT_CHANGE * self.limited_directions @ signs)


def groups_of(steps: Steps, matrix: Floats) -> Ints:
    """Number each step's independent group. What happened in an episode decides that, and not its place in the log."""
    random = np.random.default_rng(0)
    marks = random.random((2, max(steps.state.max(), steps.outcome.max()) + 1 - CENSORED))
    content = marks[0, steps.state] * marks[1, steps.outcome] * (np.arcsinh(steps.reward) + np.pi)
    content *= np.cos(matrix @ random.random(matrix.shape[1]))
    if steps.elapsed is not None:
        content *= 1 + np.log1p(np.nan_to_num(steps.elapsed))
    unit = steps.episode if steps.episode.max() + 1 >= FEWEST_EPISODES else np.arange(len(steps))
    return groups_by_content(sum_by(unit, content, 0))[unit]


def groups_by_content(content: Floats) -> Ints:
    """Take a fingerprint of each independent unit, and deal the units out at random."""
    group = np.empty(len(content), np.intp)
    group[np.argsort(content.astype(np.float32))] = np.random.default_rng(1).permutation(len(content)) % MOST_GROUPS
    return group


def held_out_gain(group: Ints, gain: Callable[[Flags], float]) -> float:
    """Cross-validate. `gain` fits the marked rows, and says how much likelier the others are with covariates."""
    return sum(gain(group % FOLDS != fold) for fold in range(FOLDS))
