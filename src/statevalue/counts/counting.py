"""One pass over a log's steps, which leaves all that maximum likelihood needs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue.counts.counter import Counter, QuickCounter, Transitions
from statevalue.counts.spool import FirstStates, Spool
from statevalue.logs.log import Log
from statevalue.logs.steps import CUT, Steps


@dataclass(frozen=True)
class Counted:
    transitions: Transitions
    first_states: Ints | None  # by episode; None if the log does not show them
    spool: Spool | None
    balances: bool = False  # every walk's last step shows in the counts

    def renumbered(self, codes: Ints, size: int) -> "Counted":
        """Give the states `codes` the new codes 0, 1, 2, …"""
        new = np.append(np.full(size, -1, np.int32), np.arange(CUT, 0, dtype=np.int32))  # outcomes select themselves
        new[codes] = np.arange(len(codes))
        old = self.transitions
        transitions = replace(old, state=new.take(old.state), outcome=new.take(old.outcome))
        first = None if self.first_states is None else new.take(self.first_states)
        return replace(self, transitions=transitions, first_states=first)

    def starts(self, size: int) -> Floats | None:
        """Count the episodes that started in each state."""
        if self.first_states is not None:
            return sum_by(self.first_states[self.first_states >= 0], None, size)
        if not self.balances:
            return None
        # Counted rows have no episodes, but whatever leaves a state more often than it arrives has started there.
        every, moves = self.transitions, self.transitions.take(self.transitions.outcome >= 0)
        leaving = sum_by(every.state, every.count, size)
        surplus = np.where(leaving > 0, leaving - sum_by(moves.outcome, moves.count, size), 0.0)
        return np.maximum(surplus, 0) if surplus.min() >= -1e-9 * leaving.max() else None


def count_quickly(log: Log, batches: Iterable[Steps]) -> Counted:
    """Count for values alone."""
    if log.stored or "count" in log.roles:
        return count_log(log, batches, None)
    counter = QuickCounter(reward_on_arrival=log.options.reward_on == "arrive")
    first = FirstStates(has_ids="episode" in log.roles)
    for steps in batches:
        counter.add(steps)
        first.add(steps)
    return Counted(counter.transitions(), first.states, None)


def count_log(log: Log, batches: Iterable[Steps], spool: Spool | None, *, finds_starts: bool = True) -> Counted:
    has_ids, is_stored = "episode" in log.roles, bool(log.stored)
    counter, first = Counter(), FirstStates(has_ids=has_ids)
    finds_starts &= "count" not in log.roles and (has_ids or not is_stored)
    spool = spool if finds_starts and not is_stored else None
    if spool is not None:
        spool.clear()
    for steps in batches:
        episode, steps = first.add(steps) if finds_starts else steps.episode, steps.uncounted()
        entry = counter.add(steps.state, steps.outcome, steps.reward, steps.count)
        if spool is not None:
            spool.write(entry, episode, steps.reward)
    for stored in log.stored_transitions():
        counter.add(*stored)
    balances = "count" in log.roles and "truncated" not in log.roles
    return Counted(counter.transitions(), first.states if finds_starts else None, spool, balances)
