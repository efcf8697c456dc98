"""All that a model is fitted to: a log's counts with every last row settled, and the log itself if there is one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from statevalue._support.arrays import Flags, Ints, sum_by
from statevalue._support.labels import sort_order
from statevalue._support.summary import Summary
from statevalue.counts.counters import HashCounter, SortCounter
from statevalue.counts.counts import Counts, counter_with, open_request
from statevalue.counts.transitions import Transitions
from statevalue.errors import needs_rows
from statevalue.logs.first_states import NO_STATE, FirstStates, Starts
from statevalue.logs.inputs import STEPS_ALONE, Wants
from statevalue.logs.log import Log, finished_log
from statevalue.logs.options import LogOptions
from statevalue.logs.origin import Origin
from statevalue.logs.reader import Reader, read
from statevalue.logs.spool import Spool
from statevalue.logs.states import States
from statevalue.logs.steps import Steps, recoded


@dataclass(frozen=True, eq=False)
class Evidence:
    states: States
    transitions: Transitions
    summary: Summary
    first_states: Ints | None = None  # by episode, if the log shows them
    shows_last_steps: bool = False  # every walk's last step is in the counts, so they show where walks start
    log: Log | None = None  # None if the steps were not kept, or came as counts
    refusal_without_features: str | None = None
    counts_name: str = "the counts"
    code_of_logged: Ints | None = None  # each of the log's codes among `states`, if they differ

    @property
    def listed(self) -> Flags:
        return self.states.absorbing.listed(self.transitions.state, self.transitions.outcome)

    @property
    def has_episodes(self) -> bool:
        return self.log is not None and self.first_states is not None

    def whole_log(self) -> Log:
        if self.log is None:
            raise needs_rows(self.counts_name)
        return self.log

    def steps_by_episode(self) -> Iterator[Steps]:
        new_code = self.code_of_logged
        for steps in self.whole_log().by_episode():
            if new_code is not None:
                steps = replace(steps, state=new_code.take(steps.state), outcome=recoded(steps.outcome, new_code))
            yield steps

    def starts(self) -> Starts | None:
        size = len(self.states)
        if self.first_states is not None:
            return Starts.of(self.first_states, size)
        if not self.shows_last_steps:
            return None
        # Rows with a count have no episodes, but whatever leaves a state more often than it arrives started there.
        moves = self.transitions.take(self.transitions.outcome >= 0)
        leaving = sum_by(self.transitions.state, self.transitions.count, size)
        surplus = np.where(leaving > 0, leaving - sum_by(moves.outcome, moves.count, size), 0.0)
        if surplus.min() < -1e-9 * leaving.max():
            return None
        return Starts(np.maximum(surplus, 0))

    def in_label_order(self) -> Self:
        """Keep the listed states alone, by label. A solver's work is then the same however the log was ordered."""
        codes = np.flatnonzero(self.listed)
        codes = codes[sort_order(self.states.labels.gather(codes))]
        new_code = np.full(len(self.states), NO_STATE, np.int32)
        new_code[codes] = np.arange(len(codes))
        first_states = self.first_states
        if first_states is not None:
            first_states = recoded(first_states, new_code)
        return replace(
            self,
            states=self.states.take(codes),
            transitions=self.transitions.recoded(new_code),
            first_states=first_states,
            code_of_logged=new_code,
        )


def gather_evidence(
    source: object, options: LogOptions, wants: Wants = STEPS_ALONE, *, keeps_steps: bool = True
) -> Evidence:
    """Read logs, counts or both. Without the steps there are values, but no error bars and no other questions."""
    origin = Origin.of(source, options)
    with open_request(source, options, wants) as (request, stored):
        return read(request, lambda reader: _gather(reader, stored, origin, keeps_steps=keeps_steps and not stored))


def _gather(reader: Reader, stored: list[Counts], origin: Origin, *, keeps_steps: bool) -> Evidence:
    inputs = reader.inputs
    rows_have_counts = "count" in inputs.roles
    counter: HashCounter | SortCounter = SortCounter()
    if stored or rows_have_counts:
        counter = counter_with(stored, reader)
    first_states = None
    if not rows_have_counts and (inputs.has_ids or not stored):
        first_states = FirstStates(has_ids=inputs.has_ids)
    spool = Spool()
    for steps in reader.all_steps(first_states):
        counter.add(steps)
        if keeps_steps:
            spool.add(steps)
    overview = reader.validate(is_whole=True)

    states = reader.states.states()
    transitions = counter.transitions()
    listed = states.absorbing.listed(transitions.state, transitions.outcome)
    evidence = Evidence(
        states,
        transitions,
        overview.summary(int(listed.sum())),
        shows_last_steps=rows_have_counts and "truncated" not in inputs.roles,
        refusal_without_features=overview.refusal_without_features,
    )
    if first_states is not None:
        evidence = replace(evidence, first_states=first_states.states)
    if stored:
        evidence = replace(evidence, counts_name=stored[0].ends.name)
    if keeps_steps:
        evidence = replace(evidence, log=finished_log(reader, spool, overview, origin))
    return evidence
