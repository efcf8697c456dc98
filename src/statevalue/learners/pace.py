"""Step sizes, and the test for divergence, for the learners that need them."""

import numpy as np

from statevalue._support.arrays import Floats
from statevalue._support.compiled import inlined
from statevalue.errors import InputError, check_positive

# Places in the array that a kernel keeps between calls.
DISCOUNT, DECAY, STEP_SIZE, STEP_DECAY, WALKS, STEPS, ENDINGS, WALK_LENGTH, LONGEST_WALK = range(9)
LARGEST_REWARD, LARGEST_GUESS, PACE_SIZE = range(9, 12)

_MARGIN = 100.0


def new_pace(
    discount: float, decay: float, step_size: float | None, step_decay: float | None, spare: int = 0
) -> Floats:
    if step_size is None and step_decay is not None:
        raise InputError("`--step-decay` shrinks a step size, so it needs `--step-size`.")
    pace = np.zeros(PACE_SIZE + spare)
    pace[DISCOUNT], pace[DECAY] = discount, decay
    pace[STEP_SIZE] = 0.0 if step_size is None else check_positive("step-size", step_size)
    pace[STEP_DECAY] = np.inf if step_decay is None else check_positive("step-decay", step_decay)
    return pace


@inlined
def advance(pace: Floats, reward: float, starts: bool, ends: bool) -> float:
    """Count a step, and return its step size c₀c₁ / (i + c₁), where i walks came before this one."""
    pace[WALKS] += starts
    pace[STEPS] += 1
    pace[ENDINGS] += ends
    pace[WALK_LENGTH] = 1 if starts else pace[WALK_LENGTH] + 1
    pace[LONGEST_WALK] = max(pace[LONGEST_WALK], pace[WALK_LENGTH])
    pace[LARGEST_REWARD] = max(pace[LARGEST_REWARD], abs(reward))
    return pace[STEP_SIZE] / (1 + max(pace[WALKS] - 1, 0) / pace[STEP_DECAY])  # type: ignore[no-any-return]


@inlined
def is_credible(pace: Floats, value: float, feature_sum: float) -> bool:
    """A value is at most the largest reward times a lifetime. One that is a hundred times that has diverged."""
    lifetime = min(1 / (1 - pace[DISCOUNT]), max(pace[LONGEST_WALK], pace[STEPS] / (pace[ENDINGS] + 1)))
    return abs(value) <= _MARGIN * (pace[LARGEST_REWARD] * lifetime + pace[LARGEST_GUESS] * max(feature_sum, 1.0))  # type: ignore[no-any-return]
