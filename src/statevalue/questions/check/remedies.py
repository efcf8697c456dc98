"""Other ways to fit a log that failed a check. One is named only after it has been tried and has helped."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from statevalue.errors import InputError
from statevalue.model.types.choosing import MOST_TYPES, shows_types
from statevalue.questions.check.finding import Finding
from statevalue.questions.check.sampled import Sampled
from statevalue.questions.check.subject import Subject
from statevalue.tables.times import Clock

Check: TypeAlias = Callable[[Subject], Finding]

_FEWEST_STEPS_A_STATE = 10  # with fewer, a check would pass for lack of data


class Remedy(NamedTuple):
    name: str  # the options to pass, or the rows to keep
    subject: Subject


class Help(NamedTuple):
    remedy: Remedy
    cures: bool


@dataclass(frozen=True, eq=False)
class Remedies:
    """Each is fitted when a check first asks for it."""

    subject: Subject
    history: int
    clock: Clock

    @cached_property
    def types(self) -> list[Remedy]:
        subject = self.subject
        if subject.types == 1 and not shows_types(subject.walks):
            return []
        numbers = [subject.types + 1]
        if subject.types == 1:
            numbers.append(3)
        return [
            remedy
            for number in numbers
            if number <= MOST_TYPES
            for remedy in self._fitted(f"--types {number}", subject.sampled, number)
        ]

    @cached_property
    def histories(self) -> list[Remedy]:
        remedies: list[Remedy] = []
        sampled = self.subject.sampled
        for history in (self.history + 1, self.history + 2):
            if not _is_dense(sampled):
                break
            with suppress(InputError):  # it makes too many states
                sampled = self.subject.sampled.with_longer_history(history - self.history)
                if _is_dense(sampled):
                    remedies += self._fitted(f"--history {history}", sampled, self.subject.types)
        return remedies

    @cached_property
    def later_parts(self) -> list[Remedy]:
        sampled = self.subject.sampled
        remedies: list[Remedy] = []
        for share, part in ((0.5, "half"), (0.75, "quarter")):
            split = sampled.split(share)
            name = f"the last {part} of the rows"
            if sampled.walks.steps.time is not None:
                name = f"the rows after time {self.clock.spelled(split)}"
            is_late = sampled.when > split
            if is_late.any():
                remedies += self._fitted(name, sampled.part(is_late), self.subject.types)
        return remedies

    def _fitted(self, name: str, sampled: Sampled, types: int) -> Iterator[Remedy]:
        with suppress(InputError):  # it gives no values
            yield Remedy(name, Subject.fit(sampled, self.subject.discount, types))


def _is_dense(sampled: Sampled) -> bool:
    return len(sampled.walks.steps) >= _FEWEST_STEPS_A_STATE * len(sampled.walks.codes_in_use())


def best_of(remedies: list[Remedy], check: Check, before: Finding) -> Help | None:
    """Return the first with which the check passes, or else the first that halves the fault."""
    partial = None
    for remedy in remedies:
        after = check(remedy.subject)
        if after.p_value is None:
            continue
        if not after.is_fault:
            return Help(remedy, cures=True)
        if partial is None and _is_halved(before, after):
            partial = Help(remedy, cures=False)
    return partial


def _is_halved(before: Finding, after: Finding) -> bool:
    if before.shift is None or after.shift is None:
        return False
    return after.shift.size <= before.shift.size / 2
