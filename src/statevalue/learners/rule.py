"""What a method has to supply: the state that it keeps, and how steps change it.

A rule is a dataclass. Its plain fields are settings. Its state is the fields made by the functions below, and that
state, by those names, is what a saved learner holds. Any other attribute is a cache.
"""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from enum import Enum, auto
from math import nan
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from statevalue._support.arrays import Array, Flags, Floats, Ints, grown
from statevalue.errors import DivergenceError
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import Stream
from statevalue.logs.states import States
from statevalue.logs.steps import Steps
from statevalue.storage.packing import Fields

_GROWTH = 4


class _Kind(Enum):
    VALUE = auto()
    NUMBERS = auto()
    PER_FEATURE = auto()
    RECORD = auto()
    ROWS = auto()
    PART = auto()


def value(start: object) -> Any:
    """Declare a number, a flag, or an array that is saved whole."""
    return field(default=start, init=False, metadata={"kind": _Kind.VALUE})


def numbers() -> Any:
    """Declare a list of numbers."""
    return field(default_factory=list, init=False, metadata={"kind": _Kind.NUMBERS})


def per_feature(dtype: DTypeLike = np.float64) -> Any:
    """Declare an array with an entry for each feature. It grows as features are met, and may have room to spare."""
    return field(default_factory=lambda: np.zeros(0, dtype), init=False, metadata={"kind": _Kind.PER_FEATURE})


def record(dtype: DTypeLike) -> Any:
    """Declare named numbers that a kernel changes: a structured array of one entry."""
    return field(default_factory=lambda: np.zeros(1, dtype), init=False, metadata={"kind": _Kind.RECORD})


def rows() -> Any:
    """Declare a list of rows of the space. They are saved as states, since the rows' numbers do not last."""
    return field(default_factory=list, init=False, metadata={"kind": _Kind.ROWS})


def part() -> Any:
    """Declare an object with `to_fields` and `restore`, which `__post_init__` makes."""
    return field(init=False, metadata={"kind": _Kind.PART})


@dataclass(kw_only=True, eq=False, repr=False)
class Rule(ABC):
    takes_counts: ClassVar[bool] = False  # a row may stand for several steps
    needs_successors: ClassVar[bool] = True  # it is given only steps that moved or ended
    fits_a_model: ClassVar[bool] = False  # it has its own way with terminal states and open rows

    space: Space
    discount: float
    size: int = value(0)  # the number of features so far
    has_diverged: bool = value(False)
    _room: int = field(default=0, init=False)  # each per-feature array has at least this many entries

    @abstractmethod
    def learn(self, stream: Stream, phi: Phi) -> None:
        """Take many steps."""

    @abstractmethod
    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        """Return the weights of some features, and which of them have been seen."""

    def learn_whole(self, stream: Stream, phi: Phi) -> None:
        """Take all the steps of a log, as the first that the rule gets."""
        self.learn(stream, phi)

    def weight_at(self, feature: int) -> float:
        """Return one weight, or NaN if its feature has not been seen. A rule may have a way that makes no array."""
        weights, seen = self.weights_at(np.array([feature]))
        if seen[0]:
            return float(weights[0])
        return nan

    @property
    def follows_order(self) -> bool:
        """Whether it matters which step follows which."""
        return False

    def step(self, row: int, outcome: int, reward: float, starts: bool) -> None:
        """Take one step. `starts` says that it does not follow on from the last."""
        self.learn(Stream.of_one(row, outcome, reward, starts), self.space.phi)

    def grow(self, size: int) -> None:
        """Add features, whose weights start at 0, until there are `size`."""
        self.size = size
        if size > self._room:
            self.make_room()

    def make_room(self) -> None:
        """Replace the arrays that have an entry for each feature by longer ones."""
        self._room = max(self.size, _GROWTH * self._room)
        for name in self._declared(_Kind.PER_FEATURE):
            setattr(self, name, grown(getattr(self, name), self._room))

    def start_at(self, new: slice, guess: Floats) -> None:  # noqa: B027 (a rule that solves needs no guess)
        """Give the features that were just added other weights than 0."""

    def note_ends(self, states: States, open_steps: Steps) -> None:  # noqa: B027 (only a model needs it)
        """Take a log's terminal states, and its last rows that a later piece may continue."""

    def finish(self) -> None:  # noqa: B027 (most rules have nothing left to do)
        """Hear that a whole log has been learnt."""

    def diverge(self, step_size: float | None) -> NoReturn:
        self.has_diverged = True
        size = "the default `--step-size`"
        if step_size is not None:
            size = f"`--step-size {step_size:g}`"
        raise DivergenceError(
            f"The learner diverged with {size}: its values grew far beyond what the rewards allow. Use a smaller "
            "step size, or a method that needs none, such as `--method lstd`."
        )

    @property
    def holds_rows(self) -> bool:
        """Whether its state names rows of the space, which must then outlast a batch."""
        return bool(self._declared(_Kind.ROWS))

    def held_states(self) -> Fields:
        return {name: list(map(self.space.label, getattr(self, name))) for name in self._declared(_Kind.ROWS)}

    def hold_states(self, saved: Fields) -> None:
        for name in self._declared(_Kind.ROWS):
            setattr(self, name, list(map(self.space.row, saved[name])))

    def to_fields(self) -> Fields:
        saved = {name: getattr(self, name) for name in self._declared(_Kind.VALUE)}
        for name in self._declared(_Kind.NUMBERS):
            saved[name] = np.array(getattr(self, name), np.float64)
        for name in self._declared(_Kind.PER_FEATURE):
            saved[name] = _columns_of(getattr(self, name)[: self.size])
        for name in self._declared(_Kind.RECORD):
            entry = getattr(self, name)[0]
            saved[name] = dict(zip(entry.dtype.names, entry.item(), strict=True))
        for name in self._declared(_Kind.PART):
            saved[name] = getattr(self, name).to_fields()
        return saved | self.held_states()

    def restore(self, saved: Fields) -> None:
        """Take on a saved state. Everything is copied, into arrays of the types that the kernels were built for."""
        for name in self._declared(_Kind.VALUE):
            setattr(self, name, _copied(saved[name]))
        for name in self._declared(_Kind.NUMBERS):
            setattr(self, name, saved[name].tolist())
        for name in self._declared(_Kind.PER_FEATURE):
            setattr(self, name, _filled(np.zeros(self.size, getattr(self, name).dtype), saved[name]))
        for name in self._declared(_Kind.RECORD):
            setattr(self, name, _filled(np.zeros(1, getattr(self, name).dtype), saved[name]))
        for name in self._declared(_Kind.PART):
            getattr(self, name).restore(saved[name])
        self._room = self.size
        self.hold_states(saved)

    def _declared(self, kind: _Kind) -> list[str]:
        return _names_of(type(self), kind)


@functools.cache
def _names_of(rule: type[Rule], kind: _Kind) -> list[str]:
    return [each.name for each in fields(rule) if each.metadata.get("kind") is kind]


def _copied(saved: object) -> object:
    if isinstance(saved, np.ndarray):
        return np.array(saved)
    return saved


def _columns_of(array: Array) -> Array | Fields:
    if array.dtype.names is None:
        return array
    return {name: array[name] for name in array.dtype.names}


def _filled(array: Array, saved: Any) -> Array:
    if array.dtype.names is None:
        array[:] = saved
        return array
    for name in array.dtype.names:
        array[name] = saved[name]
    return array
