"""Steps added up: how often each transition happened, and what it paid."""

from dataclasses import dataclass, replace
from typing import Self

from statevalue._support.arrays import Columns, Flags, Floats, Ints
from statevalue.logs.steps import recoded


@dataclass
class Transitions(Columns):
    """Each entry stands for `count` steps that are alike but for their reward. None of it depends on the discount."""

    state: Ints
    outcome: Ints
    has_reward: Flags
    count: Floats
    reward: Floats  # the mean
    spread: Floats | None  # the sum of the reward's squared deviations from that mean, if it was kept

    def recoded(self, new_code: Ints) -> Self:
        return replace(self, state=new_code.take(self.state), outcome=recoded(self.outcome, new_code))
