"""Amounts that are so far above all others that they say nothing of what comes next."""

import numpy as np

from statevalue._support.arrays import Floats, Ints, first_of_runs

# A judgement. An amount is a one-off if it is over so many times both this quantile and its episode's next largest.
_ONE_OFF, _LARGE = 5.0, 0.99


def large_among(sizes: Floats) -> float:
    """A size that few pass, among those above 0. It reorders them."""
    if not sizes.any():
        return 0.0
    nothing = 1 - np.count_nonzero(sizes) / len(sizes)
    return float(np.quantile(sizes, nothing + (1 - nothing) * _LARGE, overwrite_input=True))


def one_offs(episode: Ints, sizes: Floats, large: float) -> tuple[Ints, Floats]:
    """Return their places, and the factors that bring each down to the larger of those two."""
    suspects = np.flatnonzero(sizes > _ONE_OFF * large)
    if not suspects.size:
        return suspects, np.zeros(0)
    own = np.flatnonzero(np.isin(episode, episode[suspects]))
    own = own[np.lexsort((-sizes[own], episode[own]))]
    is_largest = first_of_runs(episode[own])
    next_largest = np.where(np.roll(is_largest, -1), 0.0, np.roll(sizes[own], -1))[is_largest]
    factor = np.maximum(next_largest, large) / sizes[own[is_largest]]
    return own[is_largest][factor < 1 / _ONE_OFF], factor[factor < 1 / _ONE_OFF]
