"""A maximum-likelihood model, solved."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from statevalue._support.arrays import Flags, Floats, ratio
from statevalue.counts.counter import Transitions
from statevalue.errors import NO_VALUES, InputError
from statevalue.logs.states import Rules
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps
from statevalue.model.model import Model, fit_model
from statevalue.model.valuation import Valuation, Values

ENDLESS = "no value: can reach a loop that never ends and keeps paying"


@dataclass(frozen=True)
class Fit:
    """Its arrays are indexed by the states' codes."""

    rules: Rules
    listed: Flags  # the next state of a terminated step is no state, unless it is a goal
    model: Model
    valuation: Valuation
    solved: Values

    @property
    def has_value(self) -> Flags:
        return self.listed & ~self.model.unknown & ~self.model.endless

    @property
    def values(self) -> Floats:
        return np.where(self.has_value, self.solved.values + 0.0, np.nan)

    def step_values(self, steps: Steps) -> tuple[Floats, Floats, Floats]:
        """Return v(s), r and v(s′) for each step. What the log does not show is the model's mean."""
        model, values = self.model, np.where(self.model.endless, np.nan, self.solved.values)
        onward = model.moves @ values + model.unseen * (model.pool * self.solved.values).sum()
        went_on, cut = steps.outcome == WENT_ON, steps.outcome == CUT
        share = np.where(went_on, ratio(np.ones(len(values)), 1 - model.ending)[steps.state], cut)
        following = np.where(steps.outcome >= 0, values.take(steps.outcome, mode="clip"), onward[steps.state] * share)
        following[steps.outcome == ENDED] = 0.0
        unseen_reward = self.rules.reward_on_arrival * share * model.reward[steps.state]
        return values[steps.state], steps.reward + unseen_reward, following

    def surprises(self, steps: Steps) -> Floats:
        value, reward, following = self.step_values(steps)
        return reward + self.valuation.discount * following - value


def listed_states(transitions: Transitions, rules: Rules) -> Flags:
    listed = rules.is_goal.copy()
    listed[transitions.state] = listed[transitions.outcome[transitions.outcome >= 0]] = True
    return listed


def fit(transitions: Transitions, rules: Rules, discount: float, start: Floats | None = None, **solving: Any) -> Fit:
    model = fit_model(transitions, rules, discount)
    valuation = Valuation(model, discount, **solving)
    fitted = Fit(rules, listed_states(transitions, rules), model, valuation, valuation.solve(start))
    if not fitted.has_value.any():
        raise InputError(NO_VALUES)
    return fitted
