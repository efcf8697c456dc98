"""The steps near the log's latest time, whose meaning depends on when the log stops."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.dependence import UNLIKELY
from statevalue.errors import plural
from statevalue.logs.overview import Tally
from statevalue.logs.rows import Rows
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.columns import Roles
from statevalue.logs.schema.options import LogOptions
from statevalue.logs.steps import SURVIVED, Steps, censored, total_weight

Timed = TypeVar("Timed", Rows, Steps)


class HeldBack(Generic[Timed]):
    """Holds back rows or steps for as long as their time is near the log's latest."""

    def __init__(self, is_recent: Callable[[Floats], Flags], only: Callable[[Timed], Flags] | None = None) -> None:
        self._is_recent = is_recent
        self._only: Callable[[Timed], Flags] | None = only
        self._held: list[tuple[float, Timed]] = []  # each with its earliest time

    def pass_on(self, pieces: list[Timed]) -> list[Timed]:
        """Return what need not wait any more. Pieces keep their order, which decides between equal times."""
        held = self._held
        self._held = []
        is_all_recent = self._is_recent(np.array([earliest for earliest, _ in held]))
        ready = []
        for (earliest, piece), waits_whole in zip(held, is_all_recent, strict=True):
            if waits_whole:
                self._held.append((earliest, piece))
            else:
                ready.append(self._hold_recent(piece))
        ready += map(self._hold_recent, pieces)
        return [piece for piece in ready if len(piece)]

    def _hold_recent(self, piece: Timed) -> Timed:
        """Return the rest."""
        assert piece.time is not None
        waits = self._is_recent(piece.time)
        if self._only is not None:
            waits &= self._only(piece)
        if not waits.any():
            return piece
        self._held.append((piece.time[waits].min(), piece.take(waits)))
        return piece.take(~waits)

    def take_all(self) -> list[Timed]:
        pieces = [piece for _, piece in self._held]
        self._held = []
        return pieces


class LastPeriod:
    """With `--ends-after`, the last period is one gap long. Otherwise it is the latest time itself."""

    def __init__(self, options: LogOptions, roles: Roles) -> None:
        self._gap = options.gap
        has_timed_flags = "time" in roles and "terminated" in roles
        self._may_be_unfinished = has_timed_flags and not options.last_row and not options.infers_endings
        # Stored counts may be read later with no `--last-row`, so they keep the last period whatever it is now.
        self.may_matter = self._gap is not None or has_timed_flags
        self.notes: list[str] = []
        self.latest = -np.inf
        self._steps_at_latest = 0.0
        self._terminated_at_latest = False
        self._is_unfinished = False
        self._waiting: HeldBack[Steps] = HeldBack(self.is_recent)
        if self._gap is None:
            self._waiting = HeldBack(self.is_recent, only=lambda steps: steps.outcome == SURVIVED)

    def note(self, rows: Rows) -> None:
        if rows.time is None:
            return
        latest = float(rows.time.max())
        if latest > self.latest:
            self.latest = latest
            self._steps_at_latest = 0.0
            self._terminated_at_latest = False
        if self._may_be_unfinished and latest == self.latest:
            at_latest = rows.time == latest
            self._steps_at_latest += total_weight(at_latest, rows.count)
            self._terminated_at_latest |= bool((at_latest & rows.is_terminated()).any())

    def is_recent(self, time: Floats) -> Flags:
        if self._gap is None:
            return np.equal(time, self.latest)
        least_gap, _ = self._gap.with_rounding(time)
        return self.latest - time < least_gap

    def pass_on(self, pieces: list[Steps]) -> Iterator[Steps]:
        """Yield the steps that are settled, and hold the others."""
        if self._gap is None and not self._may_be_unfinished:
            return filter(len, pieces)
        return iter(self._waiting.pass_on(pieces))

    def settle(self, others: Tally, absorbing: Absorbing) -> Steps | None:
        """Return the steps that were held, now that the log has stopped. `others` counts all the rest."""
        held = self._waiting.take_all()
        if held and self._gap is None:
            self._judge(Steps.concatenate(held), others)
        return self._settled(held, absorbing)

    def settle_like(self, whole: "LastPeriod", absorbing: Absorbing) -> Steps | None:
        """The same for a sample, which follows the verdict on the whole log."""
        self._is_unfinished = whole._is_unfinished
        return self._settled(self._waiting.take_all(), absorbing)

    def _judge(self, steps: Steps, others: Tally) -> None:
        survived = total_weight(steps.outcome == SURVIVED, steps.weight)
        ending_rate = others.ended / max(others.known + survived, 1e-300)
        if self._terminated_at_latest or (1 - ending_rate) ** self._steps_at_latest >= UNLIKELY:
            return
        self._is_unfinished = True
        self.notes.append(
            "Nothing is terminated at the log's latest time, which is too unlikely to be chance. That period "
            f"was taken as unfinished, and its {plural(survived, 'last row')} as cut."
        )

    def _settled(self, held: list[Steps], absorbing: Absorbing) -> Steps | None:
        if not held:
            return None
        steps = Steps.concatenate(held)
        if self._gap is not None:
            # An ending would not show yet, so counting the moves alone would overstate survival.
            return censored(steps, ~absorbing.is_terminal[steps.state])
        if self._is_unfinished:
            return censored(steps, np.ones(len(steps), bool))
        return steps
