"""Links each row to the next one of its episode, and decides what became of those that have none."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

from statevalue._support.arrays import Array, Flags, Floats, Ints, grown
from statevalue._support.labels import BLANK
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.columns import Roles
from statevalue.logs.history import History
from statevalue.logs.options import LogOptions
from statevalue.logs.rows import Rows, RowSlots
from statevalue.logs.states import States
from statevalue.logs.steps import CUT, ENDED, WENT_ON, Steps
from statevalue.tables.cells import FALSE, TRUE

Timed = TypeVar("Timed", Rows, Steps)

_TAILS_AT_ONCE = 1 << 18
UNLIKELY = 0.001  # a run of steps with no ending is taken at face value unless its chance is below this

HOW_TO_DECIDE = (
    "Say what a last row means:\n"
    "  `--last-row ends`   the process stopped there (the customer left, the game was over)\n"
    "  `--last-row cut`    only the recording stopped; the process went on unseen\n"
    "  `--ends-after GAP`  decide by time: ended, if no row follows within GAP (such as 31d)\n"
    "or add a column 'terminated' that is true on the rows that ended and false on the others."
)


class OutOfOrder(Exception):
    """The rows of some episode are not in order of time, so they have to be sorted first."""


@dataclass
class Tally:
    """How many steps had each outcome."""

    moved: float = 0.0
    ended: float = 0.0
    went_on: float = 0.0
    cut: float = 0.0
    first_rewards: int = 0  # rewards on arrival that belong to no step and are not zero
    unfinished: float = 0.0  # last rows that were cut because the last period is still open

    def add(self, steps: Steps) -> None:
        self.add_outcomes(steps.outcome, steps.count)

    def add_outcomes(self, outcome: Ints, count: Floats | None) -> None:
        self.moved += _weigh(outcome >= 0, count)
        self.ended += _weigh(outcome == ENDED, count)
        self.went_on += _weigh(outcome == WENT_ON, count)
        self.cut += _weigh(outcome == CUT, count)


def _weigh(which: Flags, count: Floats | None) -> float:
    return float(np.count_nonzero(which) if count is None else count[which].sum())


def _is(flag: Array | None, value: int, size: int) -> Flags:
    return np.zeros(size, bool) if flag is None else np.equal(flag, value)


def by_episode(episode: Ints) -> Ints | None:
    """Return the stable order that groups rows by episode, or None if they are grouped already."""
    if (episode[1:] >= episode[:-1]).all():
        return None
    packed = episode.astype(np.int64) << 32 | np.arange(len(episode))  # sorts ten times as fast as argsort
    packed.sort()
    return packed & 0xFFFFFFFF


class Waiting(Generic[Timed]):
    """Holds back rows or steps for as long as their time is near the log's latest."""

    def __init__(self, is_recent: Callable[[Floats], Flags], only: Callable[[Timed], Flags] | None = None) -> None:
        self._is_recent = is_recent
        self._only: Callable[[Timed], Flags] | None = only
        self._held: list[tuple[float, Timed]] = []  # each with its earliest time

    def pass_on(self, pieces: list[Timed]) -> Iterator[Timed]:
        still_recent = self._is_recent(np.array([earliest for earliest, _ in self._held]))
        pieces = [piece for _, piece in compress(self._held, ~still_recent)] + pieces
        self._held = list(compress(self._held, still_recent))
        for piece in pieces:
            assert piece.time is not None
            if (recent := self._is_recent(piece.time) & (self._only is None or self._only(piece))).any():
                self._held.append((piece.time[recent].min(), piece.take(recent)))
                piece = piece.take(~recent)
            if len(piece):
                yield piece

    def take_all(self) -> list[Timed]:
        held, self._held = self._held, []
        return [piece for _, piece in held]


class Linker:
    """Takes rows in batches and yields steps. It keeps only each episode's last row and the log's last period."""

    def __init__(self, options: LogOptions, roles: Roles, states: States, *, is_sorted: bool) -> None:
        self._is_sorted = is_sorted
        self.tally = Tally()
        self._options, self._states, self._gap = options, states, options.gap
        self.needs_order = "next_state" not in roles or bool(self._gap) or options.terminated_means == "episode"
        self._history = History(options.history, states, options) if options.history > 1 else None
        self.needs_order |= self._history is not None
        self.states = self._history.states if self._history else states  # those of the steps
        self._watches_last_period = "time" in roles and "terminated" in roles and not options.last_row
        self.waits_for_the_end = bool(self._gap) or ("time" in roles and "terminated" in roles)
        self._tails, self._has_tail = RowSlots(), np.zeros(0, bool)
        self._recent: Waiting[Steps] = Waiting(self.is_recent, None if self._gap else lambda s: s.outcome == WENT_ON)
        self._latest = -np.inf
        self._steps_at_latest, self._terminated_at_latest = 0.0, False

    def feed(self, rows: Rows) -> Iterator[Steps]:
        self.note_latest(rows)
        yield from self._release(self._link(rows) if self.needs_order else [self._steps(rows, None)])

    def finish(self) -> Iterator[Steps]:
        """Yield the steps that were waiting for the end of the log."""
        open_episodes = np.flatnonzero(self._has_tail)
        for start in range(0, len(open_episodes), _TAILS_AT_ONCE):
            yield from self._release(
                [self._steps(self._tails.get(open_episodes[start : start + _TAILS_AT_ONCE]), None)]
            )
        self._tails, self._has_tail = RowSlots(), np.zeros(0, bool)
        if not (recent := self._recent.take_all()):
            return
        steps = Steps.concatenate(recent)
        if self._gap:
            # An ending would not show yet, so counting the moves alone would overstate survival.
            cut = ~self.states.is_terminal[steps.state]
            reward = np.where(cut & (self._options.reward_on == "arrive"), 0.0, steps.reward)
            steps = replace(steps, outcome=np.where(cut, CUT, steps.outcome), reward=reward)
        elif self._last_period_is_open(waiting := _weigh(steps.outcome == WENT_ON, steps.count)):
            steps = replace(steps, outcome=np.full_like(steps.outcome, CUT))
            self.tally.unfinished = waiting
        self.tally.add(steps)
        yield steps

    def _link(self, rows: Rows) -> list[Steps]:
        if (order := by_episode(rows.episode)) is not None:
            rows = rows.take(order)
        continues = rows.episode[1:] == rows.episode[:-1]
        last = np.flatnonzero(np.append(~continues, True))
        first = np.append(0, last[:-1] + 1)
        episodes = rows.episode[last]
        self._has_tail = grown(self._has_tail, int(episodes[-1]) + 1)
        resumed = self._has_tail[episodes]
        if self._options.reward_on == "arrive":
            self.tally.first_rewards += int(np.count_nonzero(rows.reward[first[~resumed]]))
        inner = np.flatnonzero(continues)
        pairs = [(rows.take(inner), rows.take(inner + 1))]
        if resumed.any():
            pairs.insert(0, (self._tails.get(episodes[resumed]), rows.take(first[resumed])))
        for earlier, later in pairs:
            self._check_order(earlier, later, rows)
        self._tails.put(episodes, rows.take(last))
        self._has_tail[episodes] = True
        return [self._steps(earlier, later) for earlier, later in pairs]

    def _check_order(self, earlier: Rows, later: Rows, batch: Rows) -> None:
        if (
            self._is_sorted
            and earlier.counted is not None
            and (earlier.counted & (earlier.position < 0) & (later.position != earlier.position + 1)).any()
        ):
            raise InputError(
                "An episode has rows from the midst of a period that stored counts cover already. Counts can be "
                "joined only to what came before or after them, so count these logs together."
            )
        if earlier.time is None or later.time is None or not (back := later.time < earlier.time).any():
            return
        flagged = _is(earlier.terminated, TRUE, len(back)) | _is(earlier.truncated, TRUE, len(back))
        assert batch.time is not None
        # One "episode" whose clock starts again after every flag: sorting it would shuffle the walks together.
        restarts = flagged[back].all() and (later.time[back] == batch.time[0]).all() and not batch.episode.any()
        restarts = restarts and (batch.counted is None or not batch.counted.any())
        if restarts and len(batch) > 1 and not batch.position[0] and not self._options.terminated_means == "episode":
            raise InputError(
                "The time starts again after each row flagged as an end, so sorting by it would mix separate walks. "
                "Name the column that tells them apart with `--episode COLUMN`, or keep file order with `--time ''`."
            )
        raise OutOfOrder

    def _steps(self, rows: Rows, following: Rows | None) -> Steps:
        """Decide each row's outcome. `following` holds the episode's next row for each, if there is one."""
        size, options = len(rows), self._options
        flagged = _is(rows.terminated, TRUE, size)
        if options.terminated_means == "episode" and following is not None:
            flagged[:] = False
        truncated = _is(rows.truncated, TRUE, size)
        silent = self._falls_silent(rows, following)
        terminal = self._states.is_terminal[rows.state] if options.goals or options.terminals else False
        ended = flagged | terminal | (silent & ~truncated)
        closes = ended | truncated
        if rows.next_state is not None:
            outcome = rows.next_state.copy()
            ended &= ~self._states.is_goal[outcome] | terminal
        else:
            outcome = np.full(size, BLANK, np.int32) if following is None else np.where(closes, BLANK, following.state)
        unknown = np.flatnonzero((outcome == BLANK) & ~ended)
        outcome[ended] = ENDED
        outcome[unknown] = WENT_ON
        if not self._gap and (undecided := unknown[~truncated[unknown]]).size:
            outcome[undecided] = self._last_row_outcome(rows.take(undecided))
        reward = rows.reward
        if options.reward_on == "arrive":
            reward = np.zeros(size) if following is None else np.where(outcome >= 0, following.reward, 0.0)
            if following is not None:
                self.tally.first_rewards += int(np.count_nonzero(following.reward[closes]))
        return Steps(
            rows.state, outcome, reward, rows.episode, rows.position, closes, rows.time, rows.count, rows.counted
        )

    def _falls_silent(self, rows: Rows, following: Rows | None) -> Flags:
        if self._gap is None or rows.time is None:
            return np.zeros(len(rows), bool)
        if following is None or following.time is None:
            return np.ones(len(rows), bool)
        return following.time - rows.time > self._gap.size + self._rounding(rows.time, self._gap.size)

    @staticmethod
    def _rounding(time: Floats, gap: float) -> Floats:
        """In floating point 0.4 − 0.3 is more than 0.1, which must not end an episode."""
        return 2 * np.spacing(np.abs(time) + gap)

    def _last_row_outcome(self, rows: Rows) -> int:
        if self._options.last_row:
            return ENDED if self._options.last_row == "ends" else CUT
        if (open_ended := ~_is(rows.terminated, FALSE, len(rows))).any():
            example = quoted(self._states.labels[int(rows.state[open_ended.argmax()])])
            raise InputError(
                f"The log does not say whether episodes ended or were cut short: it has "
                f"{plural(np.count_nonzero(open_ended), 'last row')} with no word on what came next, such as one "
                f"in state {example}. {HOW_TO_DECIDE}"
            )
        return WENT_ON

    def note_latest(self, rows: Rows) -> None:
        if (time := rows.time) is None:
            return
        if (latest := float(time.max())) > self._latest:
            self._latest, self._steps_at_latest, self._terminated_at_latest = latest, 0.0, False
        if self._watches_last_period and latest == self._latest:
            at_latest = time == latest
            self._steps_at_latest += _weigh(at_latest, rows.count)
            self._terminated_at_latest |= bool((at_latest & _is(rows.terminated, TRUE, len(rows))).any())

    def _last_period_is_open(self, waiting: float) -> bool:
        ending_rate = self.tally.ended / max(self.tally.moved + self.tally.ended + self.tally.went_on + waiting, 1e-300)
        return not self._terminated_at_latest and (1 - ending_rate) ** self._steps_at_latest < UNLIKELY

    def is_recent(self, time: Floats) -> Flags:
        if self._gap is None:
            return np.equal(time, self._latest)
        return self._latest - time < self._gap.size - self._rounding(time, self._gap.size)

    def _release(self, pieces: list[Steps]) -> Iterator[Steps]:
        """Yield the steps that are settled, and hold those whose meaning depends on when the log stops."""
        pieces = [self._history.relabel(steps) for steps in pieces] if self._history else pieces
        for steps in self._recent.pass_on(pieces) if self._gap or self._watches_last_period else filter(len, pieces):
            self.tally.add(steps.uncounted())
            yield steps
