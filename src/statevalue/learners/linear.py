"""What learners share whose value is features × weights. A lookup table has one feature for each state."""

from abc import abstractmethod
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.labels import key_of, sort_order
from statevalue.errors import DivergenceError, InputError
from statevalue.learners.base import Learner, check_reward, fill_in
from statevalue.learners.spaces import MOST_REMEMBERED, Lookup, Phi, Space, space_of
from statevalue.learners.stream import HARMLESS_SHARE, Stream, completed, tilted
from statevalue.learners.walks import Walks
from statevalue.logs.steps import ENDED, WENT_ON, Steps
from statevalue.tables.typed import to_series


class LinearLearner(Learner):
    takes_counts = False  # whether a row may stand for several steps

    def __init__(self, discount: float, features: Any, initial: Any = None) -> None:
        super().__init__(discount)
        self.features, self.initial = features, initial
        self._reset()

    def _reset(self) -> None:
        self.space: Space = space_of(self.features)
        self._known_values: dict[Any, float] = {}
        self._expected = ENDED  # the row that the next step starts from, if the walk goes on
        self._episode: Any = None
        self._steps = self._endings = self._held = 0  # of logs; the last are open rows that went on
        self._failure: str | None = None
        self._size = 0
        self._guess = self._read_guess()
        self._start()
        self._reserve()

    def _read_guess(self) -> float | Floats:
        initial: Any = 0.0 if self.initial is None else self.initial
        if isinstance(self.space, Lookup) and not isinstance(initial, Real):
            initial = initial if isinstance(initial, Mapping) else dict(enumerate(initial))
            initial = list({self.space.row(state): value for state, value in initial.items()}.values())
        try:
            guess = np.array(initial, np.float64)
        except (TypeError, ValueError):
            guess = np.array(np.nan)
        if guess.ndim > 1 or not np.isfinite(guess).all():
            raise InputError("`--initial` takes a finite number, one weight for each feature, or {state: value}.")
        return guess if guess.ndim else float(guess)

    def _reserve(self) -> None:
        """Make room for features that are new."""
        if (size := self.space.size) > self._size:
            guess = np.zeros(size - self._size) + (self._guess if isinstance(self._guess, float) else 0.0)
            if not isinstance(self._guess, float) and not self._size:
                if len(self._guess) != size:
                    raise InputError(f"`--initial` has {len(self._guess):,} weights, and there are {size:,} features.")
                guess = self._guess
            self._grow(self._size, guess)
            self._size = size

    def update(
        self, state: Any, reward: float, next_state: Any = None, terminated: bool = False, truncated: bool = False
    ) -> None:
        check_reward(reward)
        space = self.space
        if terminated:
            row, outcome = space.row(state), ENDED
        elif next_state is None:
            raise InputError("A step that is not terminated needs its next state. Only ML can do without.")
        else:
            key_of(next_state)  # refuse it before `state` is taken note of
            row, outcome = space.row(state), space.row(next_state)
        if space.size != self._size:
            self._reserve()
        self._step(row, outcome, float(reward), row != self._expected)
        self._expected = ENDED if truncated else outcome
        if row >= MOST_REMEMBERED:
            self._forget_rows()

    def _forget_rows(self) -> None:
        self._expected = self.space.forget_if_full(self._expected)

    def _learn(self, walks: Walks, still_open: Steps) -> None:
        walks, known_values = walks.end_at_rowless_terminals(self.discount)
        steps = walks.steps
        if len(steps):
            stream, phi, _ = self.stream_of(walks)
            self._take(stream, phi, reward_on_arrival=walks.log.options.reward_on == "arrive")
            goes_on = steps.outcome[-1] >= 0 and not steps.closes[-1]
            self._expected = self.space.row(walks.label(steps.outcome[-1])) if goes_on else ENDED
            self._episode = walks.episode_id(-1)
        self._known_values |= known_values
        self._steps, self._endings = self._steps + len(steps), self._endings + int((steps.outcome == ENDED).sum())
        self._held = int(np.count_nonzero(still_open.outcome == WENT_ON))

    def stream_of(self, walks: Walks) -> tuple[Stream, Phi, Ints]:
        """Return the steps by row of features, those features, and each code's row (negative if it has none)."""
        steps, used = walks.steps, walks.codes_in_use()
        count = steps.count if steps.are_aggregated else None
        if count is not None and (self.follows_order or not self.takes_counts):
            raise InputError(
                "Rows with a count have lost the order of their steps, which this method needs. Use `--method ml`, "
                "or `--method lstd` with no trace."
            )
        starts = walks.starts.copy()
        if self._expected >= 0 and self._episode in (None, walks.episode_id(0)):
            starts[0] = self._expected != self.space.row(walks.label(steps.state[0]))
        row = np.arange(-len(walks.labels) - 3, 0, dtype=np.int32)  # a negative outcome selects itself
        row[used], phi = self._rows_of(walks.labels.gather(used))
        self._reserve()
        stream = Stream(row.take(steps.state), row.take(steps.outcome), steps.reward, starts, count)
        return stream if count is None else stream.take(count > 0), phi, row[:-3]

    def _rows_of(self, labels: pl.Series) -> tuple[Ints, Phi]:
        return self.space.batch(labels)

    def _take(self, stream: Stream, phi: Phi, *, reward_on_arrival: bool) -> None:
        self.run(*completed(stream, phi, self.space, reward_on_arrival=reward_on_arrival))

    def run(self, stream: Stream, phi: Phi) -> None:
        """Take complete steps, in pieces short enough for progress to show and Ctrl-C to work."""
        done = 0
        while done < len(stream):
            done += self._run(stream.take(slice(done, done + self._steps_at_once())), phi)
            progress.report("Learning", done / len(stream))

    def _step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        rows = np.array([row, outcome], np.int32)
        self.run(Stream(rows[:1], rows[1:], np.array([reward]), np.array([starts])), self.space.phi)

    def _diverged(self, step_size: float | None) -> DivergenceError:
        size = "the default `--step-size`" if step_size is None else f"`--step-size {step_size:g}`"
        self._failure = (
            f"The learner diverged with {size}: its values grew far beyond what the rewards allow. Use a smaller "
            "step size, or a method that needs none, such as `--method lstd`."
        )
        return DivergenceError(self._failure)

    def _check_readable(self) -> None:
        if self._failure:
            raise DivergenceError(self._failure)
        if self._endings and self._held > HARMLESS_SHARE * self._steps:
            raise tilted(self._held)
        self._reserve()

    def _predict(self, states: Any) -> Floats:
        if not self._known_values:
            return self._learnt_values(states)
        values = fill_in(np.full(len(states), np.nan), states, self._known_values)
        if len(asked := np.flatnonzero(np.isnan(values))):
            others = states.gather(asked) if isinstance(states, pl.Series) else [states[i] for i in asked]
            values[asked] = self._learnt_values(others)
        return values

    def _learnt_values(self, states: Any) -> Floats:
        indptr, indices, data = self.space.features(states)
        self._check_readable()
        is_known, lengths = indices < self._size, indptr[1:] - indptr[:-1]
        owner = np.arange(len(states)).repeat(lengths)[is_known]
        weights, seen = self._solution_at(indices[is_known])
        has_value = (np.bincount(owner, seen, len(states)) > 0) | (lengths == 0)
        return np.where(has_value, np.bincount(owner, data[is_known] * weights, len(states)), np.nan)

    def _feature_order(self) -> Ints:
        if isinstance(self.space, Lookup) and self._size:
            return sort_order(to_series("state", self.space.positions.labels))
        return np.arange(self._size)

    @property
    def states(self) -> list[Any]:
        """For a lookup table, the state that each weight belongs to."""
        if not isinstance(self.space, Lookup):
            raise AttributeError("Only a lookup table has one weight for each state.")
        return [self.space.positions.labels[i] for i in self._feature_order()]

    @property
    def weights(self) -> Floats:
        """One weight for each feature."""
        self._check_readable()
        return self._solution()[0][self._feature_order()]

    def _steps_at_once(self) -> int:
        return 1 << 18

    @abstractmethod
    def _start(self) -> None:
        """Create the learner's arrays, for no features."""

    @abstractmethod
    def _grow(self, known: int, guess: Floats) -> None:
        """Add features after the first `known`, whose weights start at `guess`."""

    @abstractmethod
    def _run(self, stream: Stream, phi: Phi) -> int:
        """Take some of the steps, and return how many."""

    @abstractmethod
    def _solution(self) -> tuple[Floats, Flags]:
        """Return the weights, and which features have been seen."""

    def _solution_at(self, features: Ints) -> tuple[Floats, Flags]:
        weights, seen = self._solution()
        return weights[features], seen[features]
