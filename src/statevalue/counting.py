"""One pass over a log's steps, which leaves all that maximum likelihood needs."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from statevalue.arrays import Floats, Ints, sum_by
from statevalue.counts import Counter, Transitions
from statevalue.logs.log import Log
from statevalue.logs.steps import Steps
from statevalue.spool import FirstStates, Spool


@dataclass(frozen=True)
class Counted:
    transitions: Transitions
    first_states: Ints | None  # by episode; None if rows stand for several steps
    spool: Spool | None

    def starts(self, size: int) -> Floats | None:
        """Count the episodes that started in each state."""
        if self.first_states is not None:
            return sum_by(self.first_states[self.first_states >= 0], None, size)
        # Counted rows have no episodes, but whatever leaves a state more often than it arrives has started there.
        every, moves = self.transitions, self.transitions.take(self.transitions.outcome >= 0)
        leaving = sum_by(every.state, every.count, size)
        surplus = np.where(leaving > 0, leaving - sum_by(moves.outcome, moves.count, size), 0.0)
        return np.maximum(surplus, 0) if surplus.min() >= -1e-9 * leaving.max() else None


def count_log(log: Log, batches: Iterable[Steps], spool: Spool | None) -> Counted:
    counter, first = Counter(), FirstStates(has_ids="episode" in log.roles)
    has_episodes = "count" not in log.roles
    if spool is not None:
        spool.clear()
    for steps in batches:
        entry = counter.add(steps.state, steps.outcome, steps.reward, steps.count)
        if has_episodes:
            episode = first.add(steps)
            if spool is not None:
                spool.write(entry, episode, steps.reward)
    return Counted(counter.transitions(), first.states if has_episodes else None, spool if has_episodes else None)
