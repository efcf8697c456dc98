"""Whether a fault matters: does it move the values by more than their intervals allow for?"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue.model.uncertainty import Interval
from statevalue.output.estimate import Estimate
from statevalue.output.formatting import about
from statevalue.questions.check.shift import Shift


class Weighed(NamedTuple):
    matters: bool
    sentence: str
    effect: float | None = None
    on: str | None = None
    margin: float | None = None


@dataclass(frozen=True)
class Margins:
    new_episode: Interval | None
    of_states: float  # half an interval, as a root mean square weighted by visits
    typical_value: float

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        table = estimate.to_polars().drop_nulls("value")
        visits = table["visits"].to_numpy() + 1e-300
        half_widths = np.nan_to_num((table["upper"] - table["lower"]).to_numpy() / 2)
        new_episode = None
        if estimate.has_several_episodes:
            new_episode = estimate.new_episode()
        of_states = np.sqrt(np.average(half_widths**2, weights=visits))
        return cls(new_episode, float(of_states), float(np.average(table["value"].abs(), weights=visits)))

    def weigh(self, shift: Shift | None) -> Weighed:
        """The effect is that on a new episode if it leaves its interval, and otherwise that on the states."""
        if shift is None:
            return Weighed(True, "There is too little data to say how far that puts the values off.")
        new = self.new_episode
        if new is not None and np.isfinite(new.stderr):
            direction = "low"
            margin = new.upper - new.value
            if shift.new_episode < 0:
                direction = "high"
                margin = new.value - new.lower
            effect = abs(shift.new_episode)
            if effect > margin:
                sentence = f"A new episode's value of {about(new.value)} is about {about(effect)} too {direction}"
                return Weighed(True, f"{sentence}, which is outside its interval.", effect, "new episode", margin)

        size = f"off by about {about(shift.states)}, where a typical one is {about(self.typical_value)}"
        matters = shift.states > self.of_states
        if not matters:
            sentence = f"That is within the intervals: states' values are {size}."
            if not shift.states:
                sentence = "That does not show in the values."
        elif new is None:
            sentence = f"States' values are {size}, which is outside their intervals."
        else:
            sentence = f"A new episode's value holds, but states' values are {size}, which is outside their intervals."
        return Weighed(matters, sentence, shift.states, "states", self.of_states)
