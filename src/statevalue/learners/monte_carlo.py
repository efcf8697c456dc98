"""Monte Carlo: learn from whole returns."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.compiled import kernel
from statevalue.errors import InputError, check_choice
from statevalue.learners.linear import LinearLearner
from statevalue.learners.lstd import LSTD
from statevalue.learners.spaces import Phi
from statevalue.learners.stream import HARMLESS_SHARE, Stream, tilted
from statevalue.learners.td import TD
from statevalue.logs.steps import ENDED, WENT_ON

NEGLIGIBLE_TAIL = 1e-4  # a return counts as whole once the discount leaves this little weight beyond the log

_LONGEST_HELD = 1 << 16


class MonteCarlo(LinearLearner):
    """Fits values to the returns G = r + γr′ + γ²r″ + …, of every visit to a state or of an episode's first.

    With no `step_size` a value is the mean return, which with features is least squares. With one,
    w ← w + α(G − φᵀw)φ. A return of a cut walk is too low, so it is left out while its unseen tail still carries
    weight; `left_out` says how many were. `cut_returns="keep"` uses them all the same.
    """

    def __init__(
        self,
        *,
        discount: float,
        features: Any = None,
        visits: str = "every",
        step_size: float | None = None,
        initial: Any = None,
        cut_returns: str = "omit",
    ) -> None:
        check_choice("visits", visits, ("every", "first"))
        check_choice("cut-returns", cut_returns, ("omit", "keep"))
        if initial is not None and step_size is None:
            raise InputError("A mean of returns does not start from a guess, so `--initial` needs `--step-size`.")
        self.visits, self.step_size, self.cut_returns = visits, step_size, cut_returns
        super().__init__(discount, features, initial)

    @property
    def follows_order(self) -> bool:
        return True

    @property
    def left_out(self) -> int:
        return self._left_out + self._with_open_walk()[1]

    def regression(self) -> LinearLearner:
        """Return the learner that has been fed the returns."""
        return self._with_open_walk()[0]

    def _start(self) -> None:
        # Regression on returns is what the others do with a step that ends at once and pays the whole return.
        self._regression = LSTD(discount=0) if self.step_size is None else TD(discount=0, step_size=self.step_size)
        self._rows: list[int] = []  # the open walk
        self._rewards: list[float] = []
        self._visited: set[int] = set()  # states of the open walk whose steps have left those lists
        self._left_out = 0
        self._with_open: tuple[LinearLearner, int] | None = None

    def _grow(self, known: int, guess: Floats) -> None:
        self._regression._grow(known, guess)
        self._regression._size, self._with_open = known + len(guess), None

    def _rows_of(self, labels: pl.Series) -> tuple[Ints, Phi]:
        return self.space.rows(labels), self.space.phi  # the open walk needs its rows later

    def _forget_rows(self) -> None:
        if not self._rows:
            super()._forget_rows()

    def _step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        if starts and self._rows:
            self._close_walk(WENT_ON)
        self._rows.append(row)
        self._rewards.append(reward)
        self._with_open = None
        if outcome == ENDED:
            self._close_walk(ENDED)
        elif not len(self._rows) % _LONGEST_HELD:
            self._release_old_steps()

    def _take(self, stream: Stream, phi: Phi, *, reward_on_arrival: bool) -> None:
        if stream.starts[0] and self._rows:
            self._close_walk(WENT_ON)
        stream = Stream.concatenate([self._open_walk(0), stream]) if self._rows else stream
        stream.starts[0] = True
        last = int(np.flatnonzero(stream.starts)[-1]) if stream.outcome[-1] >= 0 else len(stream)
        closed = stream.take(slice(last))
        returns, left_out = self.returns_of(closed, reward_on_arrival=reward_on_arrival)
        out_of_sight = np.count_nonzero(closed.outcome == WENT_ON)
        if left_out and out_of_sight > HARMLESS_SHARE * closed.starts.sum() and (closed.outcome == ENDED).any():
            raise tilted(float(out_of_sight))
        self._regress(self._regression, returns)
        self._left_out += left_out
        self._visited = self._visited if last == 0 else set()
        self._rows, self._rewards = stream.state[last:].tolist(), stream.reward[last:].tolist()
        self._release_old_steps()

    def _run(self, stream: Stream, phi: Phi) -> int:
        raise AssertionError("steps reach the regression as returns")

    def returns_of(self, stream: Stream, *, reward_on_arrival: bool = False) -> tuple[Stream, int]:
        """Return the usable returns of whole walks, as steps that end at once, and how many were not usable."""
        returns, is_whole, is_counted = self._weigh(stream, NEGLIGIBLE_TAIL, reward_on_arrival)
        usable = is_counted & (is_whole | (self.cut_returns == "keep"))
        return returns.take(usable), int(np.count_nonzero(is_counted & ~usable))

    def _weigh(self, stream: Stream, tail: float, reward_on_arrival: bool) -> tuple[Stream, Flags, Flags]:
        returns = discounted_sums(stream.reward, stream.starts, self.discount)
        is_open_end = np.append(stream.starts[1:], True)[: len(stream)] & (stream.outcome != ENDED)
        # With rewards on arrival, a last step that did not move has not shown its own reward either.
        beyond = np.where(reward_on_arrival & (stream.outcome < 0), 1.0, self.discount) * is_open_end
        unseen = discounted_sums(beyond, stream.starts, self.discount)
        is_counted = np.ones(len(stream), bool)
        if self.visits == "first" and len(stream):
            walk = np.cumsum(stream.starts)
            is_counted = pl.Series(walk << 32 | stream.state).is_first_distinct().to_numpy(writable=True)
            is_counted[walk == 1] &= ~np.isin(stream.state[walk == 1], list(self._visited))
        return (
            replace(stream, outcome=np.full_like(stream.state, ENDED), reward=returns),
            unseen <= tail,
            is_counted,
        )

    def _open_walk(self, last_outcome: int) -> Stream:
        rows = np.array(self._rows, np.int32)
        outcome = np.append(rows[1:], np.int32(last_outcome))
        return Stream(rows, outcome, np.array(self._rewards), np.arange(len(rows)) == 0)

    def _close_walk(self, outcome: int) -> None:
        returns, left_out = self.returns_of(self._open_walk(outcome))
        self._rows, self._rewards, self._visited = [], [], set()
        self._left_out += left_out
        self._regress(self._regression, returns)

    def _release_old_steps(self) -> None:
        """Learn from the part of a long open walk whose returns can no longer change."""
        self._with_open = None
        if len(self._rows) >= _LONGEST_HELD:
            returns, is_final, is_counted = self._weigh(self._open_walk(0), 1e-18, False)
            self._regress(self._regression, returns.take(is_final & is_counted))
            released = int(np.count_nonzero(is_final))
            self._visited.update(self._rows[:released])
            del self._rows[:released], self._rewards[:released]

    def _regress(self, regression: LinearLearner, returns: Stream) -> None:
        try:
            regression.run(returns, self.space.phi)
        finally:
            self._failure, self._with_open = regression._failure, None

    def _with_open_walk(self) -> tuple[LinearLearner, int]:
        """Return the regression as it would be if the open walk were cut here, and the returns left out of it."""
        if self._with_open is None:
            regression, left_out = self._regression, 0
            if self._rows:
                returns, left_out = self.returns_of(self._open_walk(0))
                if len(returns):
                    self._regress(regression := copy.deepcopy(regression), returns)
            self._with_open = regression, left_out
        return self._with_open

    def _solution(self) -> tuple[Floats, Flags]:
        return self.regression()._solution()


def discounted_sums(amounts: Floats, starts: Flags, discount: float) -> Floats:
    """Return, for each step, the discounted sum of the amounts from there to the end of its walk."""
    return _sum_backward(np.array(amounts, np.float64), np.array(starts), float(discount))


@kernel
def _sum_backward(sums: Floats, starts: Flags, discount: float) -> Floats:
    for t in range(len(sums) - 2, -1, -1):
        if not starts[t + 1]:
            sums[t] += discount * sums[t + 1]
    return sums
