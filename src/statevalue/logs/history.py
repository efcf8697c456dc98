"""Makes the last few states of a walk its state."""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Ints, grown
from statevalue._support.key_index import KeyIndex
from statevalue._support.labels import as_text
from statevalue.errors import InputError
from statevalue.logs.states import StateCoder, States
from statevalue.logs.steps import Steps

MOST_STATES = 5_000_000

_NONE = -1


class History:
    """Relabels steps as "home > cart". A walk starts with a shorter history, and a terminal state has none."""

    def __init__(self, length: int, coder: StateCoder) -> None:
        self._length = length
        self._coder = coder
        self._expected: Ints = np.zeros((0, length), np.int32)  # for each episode, the history that it moved to
        self._paths = KeyIndex()  # a path's key is the number of the path before its last state, and that state
        self._code_of_path: Ints = np.zeros(0, np.int32)

    def relabel(self, steps: Steps, plain: States) -> Steps:
        """Take steps over the `plain` states that are grouped by episode, in order, and follow on from earlier ones."""
        if not len(steps):
            return steps
        past = self._histories(steps)
        following = np.column_stack([past[:, 1:], steps.outcome])
        is_last = np.append(steps.episode[1:] != steps.episode[:-1], True)
        self._expected[steps.episode[is_last]] = np.where(steps.closes[is_last, None], _NONE, following[is_last])
        state = self._encode(past, plain)
        outcome = steps.outcome.copy()
        moves = outcome >= 0
        outcome[moves] = self._encode(following[moves], plain)
        return replace(steps, state=state, outcome=outcome)

    def _histories(self, steps: Steps) -> Ints:
        """Return a row for each step that ends in its state, padded at the front."""
        is_first = np.append(True, steps.episode[1:] != steps.episode[:-1])
        self._expected = grown(self._expected, int(steps.episode.max()) + 1, _NONE)
        carried = self._expected[steps.episode[is_first]]
        carried[carried[:, -1] != steps.state[is_first]] = _NONE
        follows = np.append(False, ~steps.closes[:-1] & (steps.outcome[:-1] == steps.state[1:]))
        past = np.empty((len(steps), self._length), np.int32)
        past[:, -1] = steps.state
        for place in range(self._length - 2, -1, -1):
            past[:, place] = np.where(follows, np.roll(past[:, place + 1], 1), _NONE)
            past[is_first, place] = carried[:, place]
        return past

    def _encode(self, paths: Ints, plain: States) -> Ints:
        paths[plain.absorbing.is_terminal[paths[:, -1]], :-1] = _NONE
        number = np.full(len(paths), _NONE, np.int64)
        for column in paths.T:
            keys = (number + 1) << 32 | column + 1
            number = self._paths.add(keys.view(np.uint64))[0].astype(np.int64)
        self._code_of_path = grown(self._code_of_path, self._paths.size, _NONE)
        unnamed = np.flatnonzero(self._code_of_path[number] == _NONE)
        if unnamed.size:
            unnamed = unnamed[pl.Series(number[unnamed]).arg_unique().to_numpy()]
            names = _names(paths[unnamed], plain)
            if len(self._coder) + len(names) > MOST_STATES and self._count_with(names) > MOST_STATES:
                raise InputError(
                    f"`--history {self._length}` makes more than {MOST_STATES:,} states. Use a shorter one."
                )
            self._code_of_path[number[unnamed]] = self._coder.encode(names)
        return self._code_of_path[number]

    def _count_with(self, names: pl.Series) -> int:
        """Some of the names may be known already, from stored counts."""
        return len(self._coder) + int((~names.is_in(self._coder.labels.cast(pl.String).implode())).sum())


def _names(paths: Ints, plain: States) -> pl.Series:
    labels = plain.labels.rechunk()
    parts = [as_text(labels.gather(pl.Series(column).replace(_NONE, None))) for column in paths.T]
    escaped = (part.str.replace_many(["\\", ">"], ["\\\\", "\\>"]) for part in parts)
    joined = pl.concat_str(escaped, separator=" > ", ignore_nulls=True)
    is_terminal = pl.Series(plain.absorbing.is_terminal[paths[:, -1]])
    return pl.select(pl.when(is_terminal).then(parts[-1]).otherwise(joined)).to_series()
