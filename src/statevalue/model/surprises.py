"""What each step brought, against what was expected of it: r + γv(s′) − v(s)."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.logs.steps import CUT, WENT_ON, Steps, at_next_state
from statevalue.model.chain import FittedChain
from statevalue.model.valuation import Solved


class StepValues(NamedTuple):
    value: Floats
    next_value: Floats
    surprise: Floats


def step_values(
    chain: FittedChain, values: Floats, steps: Steps, discount: float, next_values: Floats | None = None
) -> StepValues:
    """`values` may come from any method. What the log does not show of a step is the chain's mean for it."""
    if next_values is None:
        next_values = values
    next_value = at_next_state(next_values, steps.outcome)
    if steps.factor is not None:
        next_value *= steps.factor
    reward = steps.reward.copy()
    can_go_on = chain.going_on > 0
    mean_next = np.where(can_go_on, chain.successors.mean(next_values), 0.0)
    went_on = np.flatnonzero(steps.outcome == WENT_ON)
    cut = np.flatnonzero(steps.outcome == CUT)
    next_value[went_on] = mean_next[steps.state[went_on]]
    next_value[cut] = (chain.going_on * mean_next)[steps.state[cut]]
    if steps.has_reward is not None:
        went_on = went_on[~steps.has_reward[went_on]]
        cut = cut[~steps.has_reward[cut]]
        reward[went_on] = (can_go_on * chain.shown_reward)[steps.state[went_on]]
        reward[cut] = chain.reward[steps.state[cut]]
    value = values[steps.state]
    return StepValues(value, next_value, reward + discount * next_value - value)


def own_step_values(solved: Solved, steps: Steps) -> StepValues:
    """The same for the chain's own values."""
    values, next_values = np.where(solved.chain.loops.endless, np.nan, [solved.values, solved.next_values])
    return step_values(solved.chain, values, steps, solved.discount, next_values)


def with_unknown_states(chain: FittedChain, values: Floats, discount: float) -> Floats:
    """Give a value to each state that has none and no step of known outcome: it earns r̂, then goes to the pool."""
    lacking = chain.is_unknown & np.isnan(values)
    onward = discount * chain.going_on * lacking
    filled = np.where(lacking, chain.reward, values)
    with np.errstate(divide="ignore", invalid="ignore"):
        pooled_value = np.float64(chain.successors.pooled_mean(filled)) / (1 - chain.pool @ onward)
        filled[lacking] += onward[lacking] * pooled_value
    return np.where(np.isfinite(filled), filled, np.nan)
