"""Monte Carlo: learn from whole returns."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.keywords import public
from statevalue.errors import InputError, check_choice, plural
from statevalue.learners.completion import Completion, completion_of
from statevalue.learners.driver import Initial
from statevalue.learners.features import Features
from statevalue.learners.keywords import CutReturns
from statevalue.learners.learner import Learner
from statevalue.learners.lstd import LSTDRule
from statevalue.learners.rule import Rule, numbers, part, rows, value
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import HARMLESS_SHARE, Stream, too_many_censored
from statevalue.learners.td import TDRule
from statevalue.logs.steps import ENDED, WENT_ON, rewarded
from statevalue.logs.walks import Walks, discounted_sums

NEGLIGIBLE_TAIL = 1e-4  # a return counts as whole once the discount leaves this little weight beyond the log

_LOST_IN_ROUNDING = 1e-18
_LONGEST_HELD = 1 << 16
_SOME_STATE = 0  # the outcome of an open walk's last step, which moved


class _Returns(NamedTuple):
    steps: Stream  # each ends at once, and pays the return
    tail: Floats  # the weight of what the log does not show
    is_visit: Flags  # every step, or the first in its state


class _Fitted(NamedTuple):
    regression: Rule
    left_out: int


@dataclass(kw_only=True, eq=False, repr=False)
class MonteCarloRule(Rule):
    needs_successors = False

    first_visits: bool
    cut_returns: CutReturns
    step_size: float | None

    # Regression on returns is what the other rules do with a step that ends at once and pays the whole return.
    regression: Rule = part()
    open_walk: list[int] = rows()
    open_rewards: list[float] = numbers()
    visited: list[int] = rows()  # states of the open walk whose steps have left those two lists
    left_out: int = value(0)  # returns of walks that were closed
    has_ended: bool = value(False)  # some walk has

    def __post_init__(self) -> None:
        self.regression = self._new_regression()
        self._with_open_walk: _Fitted | None = None

    @property
    def follows_order(self) -> bool:
        return True

    def grow(self, size: int) -> None:
        super().grow(size)
        self.regression.grow(size)
        self._with_open_walk = None

    def start_at(self, new: slice, guess: Floats) -> None:
        self.regression.start_at(new, guess)

    def step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        self._with_open_walk = None
        if starts and self.open_walk:
            self._close_walk(WENT_ON)
        self.open_walk.append(row)
        self.open_rewards.append(reward)
        if outcome == ENDED:
            self.has_ended = True
            self._close_walk(ENDED)
        elif not len(self.open_walk) % _LONGEST_HELD:
            self._release_old_steps()

    def learn(self, stream: Stream, phi: Phi) -> None:
        self._with_open_walk = None
        if stream.starts[0] and self.open_walk:
            self._close_walk(WENT_ON)
        if self.open_walk:
            stream = replace(stream, has_reward=rewarded(stream.has_reward, len(stream)))
            stream = Stream.concatenate([self._open_stream(_SOME_STATE), stream])
        stream.starts[0] = True
        first_open = len(stream)
        if stream.outcome[-1] >= 0:
            first_open = int(np.flatnonzero(stream.starts)[-1])

        closed = stream.take(slice(first_open))
        returns, left_out = self.usable_returns(closed)
        censored = np.count_nonzero(closed.outcome == WENT_ON)
        if left_out and censored > HARMLESS_SHARE * closed.starts.sum() and (closed.outcome == ENDED).any():
            raise too_many_censored(float(censored))
        self.regression.learn(returns, phi)
        self.left_out += left_out
        self.has_ended |= bool((closed.outcome == ENDED).any())
        if first_open:
            self.visited = []
        self.open_walk = stream.state[first_open:].tolist()
        self.open_rewards = stream.reward[first_open:].tolist()
        self._release_old_steps()

    def finish(self) -> None:
        self._check_is_unbiased()

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        self._check_is_unbiased()
        return self.as_if_cut_here().regression.weights_at(features)

    def usable_returns(self, stream: Stream) -> tuple[Stream, int]:
        """Return the returns of whole walks, as steps that end at once, and how many were not usable."""
        returns = self._returns(stream)
        is_usable = returns.is_visit & ((returns.tail <= NEGLIGIBLE_TAIL) | (self.cut_returns == "keep"))
        return returns.steps.take(is_usable), int(np.count_nonzero(returns.is_visit & ~is_usable))

    def as_if_cut_here(self) -> _Fitted:
        """Return the regression with the open walk's returns too, and how many returns were left out in all."""
        if self._with_open_walk is None:
            regression = self.regression
            returns, left_out = self.usable_returns(self._open_stream(_SOME_STATE))
            if len(returns):
                regression = self._new_regression()
                regression.restore(self.regression.to_fields())
                regression.learn(returns, self.space.phi)
            self._with_open_walk = _Fitted(regression, self.left_out + left_out)
        return self._with_open_walk

    def _check_is_unbiased(self) -> None:
        """Where nothing ends, a return is whole or not whatever it holds. The open walk may yet end."""
        if self.cut_returns == "complete" and self.left_out and self.has_ended:
            raise InputError(
                f"Monte Carlo cannot complete {plural(self.left_out, 'return')} of cut walks, and the others favour "
                "short episodes. Completing them takes a whole log at once, whose states recur and have values. Use "
                "`--method ml`, or with features `--method lstd`. `--cut-returns omit` leaves them out all the same."
            )

    def _new_regression(self) -> Rule:
        if self.step_size is None:
            return LSTDRule(space=self.space, discount=0.0)
        return TDRule(space=self.space, discount=0.0, step_size=self.step_size)

    def _returns(self, stream: Stream) -> _Returns:
        returns = discounted_sums(stream.reward, stream.starts, self.discount)
        is_cut_end = np.append(stream.starts[1:], True)[: len(stream)] & (stream.outcome != ENDED)
        # A last step that shows no reward is itself a part of the tail.
        beyond = np.where(rewarded(stream.has_reward, len(stream)), self.discount, 1.0) * is_cut_end
        is_visit = np.ones(len(stream), bool)
        if self.first_visits and len(stream):
            walk = np.cumsum(stream.starts)
            is_visit = pl.Series(walk << 32 | stream.state).is_first_distinct().to_numpy(writable=True)
            is_visit[walk == 1] &= ~np.isin(stream.state[walk == 1], self.visited)
        steps = replace(stream, outcome=np.full_like(stream.state, ENDED), reward=returns, has_reward=None)
        return _Returns(steps, discounted_sums(beyond, stream.starts, self.discount), is_visit)

    def _open_stream(self, last_outcome: int) -> Stream:
        state = np.array(self.open_walk, np.int32)
        outcome = np.append(state, np.int32(last_outcome))[1:]
        starts = np.arange(len(state)) == 0
        return Stream(state, outcome, np.array(self.open_rewards), starts, has_reward=np.ones(len(state), bool))

    def _close_walk(self, outcome: int) -> None:
        returns, left_out = self.usable_returns(self._open_stream(outcome))
        self.open_walk = []
        self.open_rewards = []
        self.visited = []
        self.left_out += left_out
        self.regression.learn(returns, self.space.phi)

    def _release_old_steps(self) -> None:
        """Learn from the part of a long open walk whose returns can no longer change."""
        if len(self.open_walk) < _LONGEST_HELD:
            return
        returns = self._returns(self._open_stream(_SOME_STATE))
        is_final = returns.tail <= _LOST_IN_ROUNDING
        self.regression.learn(returns.steps.take(is_final & returns.is_visit), self.space.phi)
        released = int(np.count_nonzero(is_final))
        if self.first_visits:
            self.visited = sorted({*self.visited, *self.open_walk[:released]})
        del self.open_walk[:released]
        del self.open_rewards[:released]


class MonteCarlo(Learner):
    """Fits values to the returns G = r + γr′ + γ²r″ + …, of every visit to a state or of an episode's first.

    With no `step_size` a value is the mean return, which with features is least squares. With one,
    w ← w + α(G − φᵀw)φ.

    A return of a cut walk is too low, and leaving it out favours short episodes. So `fit` completes it with the
    value that the maximum-likelihood chain gives to the rest. `partial_fit` and `update` cannot, and their values are
    refused once some walks have ended and others were cut. `cut_returns="omit"` leaves out a return while its unseen
    tail carries weight, and `left_out` says how many it did. `cut_returns="keep"` counts the tail as 0.
    """

    saved_as = "MonteCarlo"
    _rule: MonteCarloRule

    @public
    def __init__(
        self,
        *,
        discount: float,
        features: Features | None = None,
        visits: Literal["every", "first"] = "every",
        step_size: float | None = None,
        initial: Initial | None = None,
        cut_returns: CutReturns = "complete",
    ) -> None:
        check_choice("visits", visits, ("every", "first"))
        check_choice("cut-returns", cut_returns, get_args(CutReturns))
        if initial is not None and step_size is None:
            raise InputError("A mean of returns does not start from a guess, so `--initial` needs `--step-size`.")
        self.visits = visits
        self.step_size = step_size
        self.cut_returns = cut_returns
        super().__init__(discount, features, initial)

    @property
    def left_out(self) -> int:
        return self._rule.as_if_cut_here().left_out

    def completion(self, walks: Walks) -> Completion | None:
        """Return how `fit` would complete the cut walks, if it would."""
        if self.cut_returns != "complete":
            return None
        return completion_of(walks, self.discount, has_features=self.features is not None)

    def fit_walks(self, walks: Walks) -> Self:
        completion = self.completion(walks)
        if completion is not None:
            walks = completion.walks
        return super().fit_walks(walks)

    def _new_rule(self, space: Space) -> MonteCarloRule:
        return MonteCarloRule(
            space=space,
            discount=self.discount,
            first_visits=self.visits == "first",
            cut_returns=self.cut_returns,
            step_size=self.step_size,
        )
