"""Steps: what every method learns from."""

from dataclasses import dataclass

from statevalue._support.arrays import Columns, Flags, Floats, Ints

# The outcome of a step is the code of the state that it moved to, or one of these.
ENDED = -1  # nothing more is earned
WENT_ON = -2  # it did not end, but where it went is not in the log
CUT = -3  # nothing is known beyond its reward


@dataclass
class Steps(Columns):
    state: Ints
    outcome: Ints
    reward: Floats  # when rewards are earned on arrival, 0 for any step but a move
    episode: Ints
    position: Ints  # the number of the step's row in the whole log, from 0
    closes: Flags  # a flag or a silence says that the episode's next row starts a new walk
    time: Floats | None = None
    count: Floats | None = None
    counted: Flags | None = None  # the step is in stored counts already, and is here only to show where it stood

    @property
    def are_aggregated(self) -> bool:
        """Whether some row stands for other than one step, so that their order is lost."""
        return self.count is not None and bool((self.count != 1).any())

    def uncounted(self) -> "Steps":
        return self if self.counted is None or not self.counted.any() else self.take(~self.counted)
