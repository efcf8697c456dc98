"""Step sizes, and the test for divergence, for the rules that need them."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Array
from statevalue._support.compiled import inlined
from statevalue.errors import InputError, check_positive

# What a kernel has to remember of the steps so far.
HISTORY = np.dtype(
    [
        ("walks", np.float64),
        ("steps", np.float64),
        ("endings", np.float64),
        ("walk_length", np.float64),
        ("longest_walk", np.float64),
        ("largest_reward", np.float64),
        ("largest_guess", np.float64),
    ],
    align=True,
)

_MARGIN = 100.0


class Rates(NamedTuple):
    discount: float
    decay: float  # of the trace: γλ
    step_size: float  # 0 leaves it to the rule
    step_decay: float


def rates_of(discount: float, trace_decay: float, step_size: float | None, step_decay: float | None) -> Rates:
    rates = Rates(discount, discount * trace_decay, 0.0, np.inf)
    if step_size is not None:
        rates = rates._replace(step_size=check_positive("step-size", step_size))
    if step_decay is None:
        return rates
    if step_size is None:
        raise InputError("`--step-decay` shrinks a step size, so it needs `--step-size`.")
    return rates._replace(step_decay=check_positive("step-decay", step_decay))


def note_guess(history: Array, guess: Array) -> None:
    largest = history["largest_guess"]
    largest[0] = max(largest[0], np.abs(guess).max(initial=0.0))


@inlined
def advance(history: Array, rates: Rates, reward: float, starts: bool, ends: bool) -> float:
    """Count a step, and return its step size c₀c₁ / (i + c₁), where i walks came before this one."""
    so_far = history[0]
    if starts:
        so_far["walks"] += 1
        so_far["walk_length"] = 0
    so_far["steps"] += 1
    so_far["endings"] += ends
    so_far["walk_length"] += 1
    so_far["longest_walk"] = max(so_far["longest_walk"], so_far["walk_length"])
    so_far["largest_reward"] = max(so_far["largest_reward"], abs(reward))
    return float(rates.step_size / (1 + max(so_far["walks"] - 1, 0) / rates.step_decay))


@inlined
def is_credible(history: Array, rates: Rates, value: float, feature_sum: float) -> bool:
    """A value is at most the largest reward times a lifetime. One that is a hundred times that has diverged."""
    so_far = history[0]
    lifetime = min(1 / (1 - rates.discount), max(so_far["longest_walk"], so_far["steps"] / (so_far["endings"] + 1)))
    largest = so_far["largest_reward"] * lifetime + so_far["largest_guess"] * max(feature_sum, 1.0)
    return bool(abs(value) <= _MARGIN * largest)
