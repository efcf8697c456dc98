"""The driver that every learner shares. It reads steps, finds their features, and hands them to a rule."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from typing import Self, SupportsFloat, TypeAlias, Unpack

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.keywords import public
from statevalue._support.labels import Positions, key_of
from statevalue.errors import InputError, check_fraction, quoted
from statevalue.learners.features import Features, ManyStates, State, listed
from statevalue.learners.rule import Rule
from statevalue.learners.spaces import Lookup, Phi, Space, space_of
from statevalue.learners.stream import HARMLESS_SHARE, Stream, completed, too_many_censored
from statevalue.logs.inputs import Wants
from statevalue.logs.keywords import LogKeywords
from statevalue.logs.log import read_log, read_piece
from statevalue.logs.open_ends import OpenEnds
from statevalue.logs.options import LogOptions
from statevalue.logs.steps import ENDED, WENT_ON, Steps, recoded
from statevalue.logs.walks import Walks
from statevalue.tables.kinds import TableSource

Initial: TypeAlias = float | ArrayLike | Mapping[State, float]
Flag: TypeAlias = bool | np.bool_


@dataclass
class Reading:
    """Where the learner stands among the pieces of a log. These fields are saved by name."""

    steps: int = 0
    endings: int = 0
    censored: int = 0  # the open rows that went on, which no rule but a model's has counted
    episode: str | None = None  # the id of the last step's, as text
    known_values: dict[Hashable, float] = field(default_factory=dict)  # of terminal states with no rows
    open_ends: OpenEnds | None = None


class Driver(ABC):
    """The half of a `Learner` that learns and predicts."""

    _space: Space
    _rule: Rule
    _reading: Reading
    _expected: int  # the row that the next step starts from, if the walk goes on
    _guess: Floats | None

    def __init__(self, discount: float, features: Features | None, initial: Initial | None = None) -> None:
        self.discount = check_fraction("discount", discount)
        self.features = features
        self.initial = initial
        self._reset()

    @abstractmethod
    def _new_rule(self, space: Space) -> Rule: ...

    @property
    def rule(self) -> Rule:
        return self._rule

    @public
    def fit(self, log: TableSource, **options: Unpack[LogKeywords]) -> Self:
        """Forget everything, then learn from a whole log, one episode after another."""
        read = read_log(log, LogOptions.of(options), self._wants())
        return self.fit_walks(read.walks(follows_order=self._rule.follows_order))

    def fit_walks(self, walks: Walks) -> Self:
        """Like `fit`, for a log that has been read already."""
        before = vars(self).copy()
        try:
            self._reset()
            self._learn(walks, walks.steps.take(slice(0)), self._rule.learn_whole)
            self._rule.finish()
        except InputError:
            vars(self).update(before)
            raise
        return self

    @public
    def partial_fit(self, log: TableSource, **options: Unpack[LogKeywords]) -> Self:
        """Learn from the next piece of the same log. Episodes that the last piece left open are carried on."""
        earlier = self._reading.open_ends
        piece = read_piece(log, LogOptions.of(options), self._wants(), earlier, follows_order=self._rule.follows_order)
        self._learn(piece.walks, piece.open_steps, self._rule.learn)
        self._reading.open_ends = piece.ends
        return self

    def update(
        self,
        state: State,
        reward: SupportsFloat,
        next_state: State = None,
        terminated: Flag = False,
        truncated: Flag = False,
    ) -> None:
        """Learn from one step. After `terminated` nothing more is earned; after `truncated` the value of
        `next_state` still counts. Either one ends the walk. Only ML can do without the next state otherwise."""
        try:
            is_finite = isfinite(reward)
        except TypeError:
            is_finite = False
        if not is_finite:
            raise InputError(f"A reward must be a finite number, not {quoted(reward)}.")
        known_rows = self._space.known_rows
        try:
            row = known_rows[state]
            outcome = ENDED
            if not terminated:
                outcome = known_rows[next_state]
        except (KeyError, TypeError):
            row, outcome = self._meet(state, next_state, terminated)
        self._rule.step(row, outcome, float(reward), row != self._expected)
        self._expected = outcome
        if truncated:
            self._expected = ENDED

    def predict(self, states: Collection[State] | pl.Series) -> Floats:
        """Return the value of each state, or NaN for one that nothing was learnt about."""
        if not isinstance(states, list):
            states = _as_sequence(states)
        if not len(states):
            return np.zeros(0)
        if self._reading.known_values:
            return self._known_or_learnt_values(states)
        if len(states) == 1 and isinstance(self._space, Lookup):  # a read after each step, where every array costs
            feature = self._space.find(listed(states)[0])
            if feature is not None:
                self._check_few_are_censored()
                return np.array([self._rule.weight_at(feature)])
        return self._space.values(states, self._weights_at)

    @property
    def states(self) -> list[State]:
        """For a lookup table, the state that each weight belongs to."""
        if not isinstance(self._space, Lookup):
            raise AttributeError("Only a lookup table has one weight for each state.")
        return list(map(self._space.label, self._space.feature_order().tolist()))

    @property
    def weights(self) -> Floats:
        """One weight for each feature."""
        return self._weights_at(self._space.feature_order())[0]

    def stream_of(self, walks: Walks) -> tuple[Stream, Phi, Ints]:
        """Return the steps by row of features, those features, and each code's row (negative if it has none)."""
        steps = walks.steps
        if steps.are_aggregated and (self._rule.follows_order or not self._rule.takes_counts):
            raise InputError(
                "Rows with a count have lost the order of their steps, which this method needs. Use `--method ml`, "
                "or `--method lstd` with no trace."
            )
        used = walks.codes_in_use()
        row = np.full(len(walks.states), -1, np.int32)
        if self._rule.holds_rows:
            row[used] = self._space.rows(walks.labels.gather(used))
            phi = self._space.phi
        else:
            row[used], phi = self._space.batch(walks.labels.gather(used))
        self._reserve()
        stream = Stream(row.take(steps.state), recoded(steps.outcome, row), steps.reward, walks.starts.copy())
        stream.has_reward = steps.has_reward
        if steps.weight is not None and steps.are_aggregated:
            stream.weight = steps.weight
            stream = stream.take(steps.weight > 0)
        return stream, phi, row

    def _wants(self) -> Wants:
        return Wants(has_features=self.features is not None)

    def _reset(self) -> None:
        """Start again with new objects, and leave the old ones as they are."""
        self._space = space_of(self.features)
        self._rule = self._new_rule(self._space)
        self._reading = Reading()
        self._expected = ENDED
        self._guess = _checked_guess(self.initial, self._space)
        self._reserve()

    def _reserve(self) -> None:
        """Make room for features that are new."""
        known = self._rule.size
        size = self._space.size
        if size <= known:
            return
        guess = self._guess
        if guess is not None and guess.ndim and not known and len(guess) != size:
            raise InputError(f"`--initial` has {len(guess):,} weights, and there are {size:,} features.")
        self._rule.grow(size)
        if guess is not None and not (guess.ndim and known):  # a list of weights is for the first features alone
            self._rule.start_at(slice(known, size), guess)

    def _meet(self, state: State, next_state: State, terminated: Flag) -> tuple[int, int]:
        """Return the row and outcome of a step that has a new state, or no next one."""
        moves = not terminated and next_state is not None
        if not (moves or terminated or self._rule.fits_a_model):
            raise InputError("A step that is not terminated needs its next state. Only ML can do without.")
        if moves:
            key_of(next_state)  # refuse it before `state` is taken note of
        if self._space.is_full:
            self._forget_rows()
        try:
            row = self._space.row(state)
            if moves:
                return row, self._space.row(next_state)
        finally:
            self._reserve()
        if terminated:
            return row, ENDED
        return row, WENT_ON

    def _forget_rows(self) -> None:
        held = self._rule.held_states()
        expected = self._expected_state()
        if sum(map(len, held.values())) > len(self._space) // 2:  # most would have to be made again at once
            return
        self._space.forget()
        self._rule.hold_states(held)
        self._expect(expected)

    def _expected_state(self) -> Hashable:
        if self._expected < 0:
            return None
        return self._space.label(self._expected)

    def _expect(self, state: Hashable) -> None:
        self._expected = ENDED
        if state is not None:
            self._expected = self._space.row(state)

    def _learn(self, walks: Walks, open_steps: Steps, learn: Callable[[Stream, Phi], None]) -> None:
        reading = self._reading
        known_values: dict[Hashable, float] = {}
        if not self._rule.fits_a_model:
            walks, known_values = walks.absorbed(self.discount)
        steps = walks.steps
        if len(steps):
            self._take(walks, learn)
        self._rule.note_ends(walks.states, open_steps)
        self._reserve()
        reading.known_values |= known_values
        reading.steps += len(steps)
        reading.endings += int(np.count_nonzero(steps.outcome == ENDED))
        reading.censored = int(np.count_nonzero(open_steps.outcome == WENT_ON))

    def _take(self, walks: Walks, learn: Callable[[Stream, Phi], None]) -> None:
        steps = walks.steps
        stream, phi, _ = self.stream_of(walks)
        if len(stream) and self._expected >= 0 and self._reading.episode in (None, walks.episode_id(0)):
            stream.starts[0] = self._expected != self._space.row(walks.label(steps.state[0]))
        if self._rule.needs_successors:
            stream, phi = completed(stream, phi, self._space)
        learn(stream, phi)
        self._expected = ENDED
        if steps.outcome[-1] >= 0 and not steps.closes[-1]:
            self._expect(walks.label(steps.outcome[-1]))
        self._reading.episode = walks.episode_id(-1)

    def _check_few_are_censored(self) -> None:
        reading = self._reading
        if reading.endings and reading.censored > HARMLESS_SHARE * reading.steps and not self._rule.fits_a_model:
            raise too_many_censored(reading.censored)

    def _weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        self._check_few_are_censored()
        self._reserve()
        return self._rule.weights_at(features)

    def _known_or_learnt_values(self, states: ManyStates) -> Floats:
        """A state whose value is known, such as a goal, may well have no features."""
        positions = Positions(self._reading.known_values)
        known = list(self._reading.known_values.values())
        values = np.empty(len(states))
        others = {}
        for place, state in enumerate(listed(states)):
            which = positions.get(state)
            if which is None:
                others[place] = state
            else:
                values[place] = known[which]
        if others:
            values[list(others)] = self._space.values(list(others.values()), self._weights_at)
        return values


def _as_sequence(states: Collection[State] | pl.Series) -> ManyStates:
    if isinstance(states, str) or not hasattr(states, "__len__"):
        raise InputError(f"`predict` takes a list or an array of states. For one, pass [{quoted(states)}].")
    if isinstance(states, np.ndarray | pl.Series):
        return states
    return list(states)


def _checked_guess(initial: Initial | None, space: Space) -> Floats | None:
    """Return one number for all weights, or one for each. A lookup table takes note of the states that are named."""
    if initial is None:
        return None
    try:
        if isinstance(space, Lookup) and not isinstance(initial, Real):
            if not isinstance(initial, Mapping):
                initial = dict(enumerate(np.asarray(initial)))
            initial = list({space.row(state): worth for state, worth in initial.items()}.values())
        guess = np.array(initial, np.float64)
    except (TypeError, ValueError):
        guess = np.array(np.nan)
    if guess.ndim > 1 or not np.isfinite(guess).all():
        raise InputError("`--initial` takes a finite number, one weight for each feature, or {state: value}.")
    return guess
