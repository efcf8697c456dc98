"""Adds scores into an array of errors, which has a row for each figure and a column for each replicate."""

import numpy as np

from statevalue._support.arrays import Array, Ints
from statevalue._support.compiled import borrowing_kernel, prefetch, takes_twin

_AHEAD = 48  # scores


def add_at(errors: Array, figure: Ints, replicate: Ints, scores: Array) -> None:
    place = figure * np.intp(errors.shape[1])
    place += replicate
    scores = scores.astype(errors.dtype, copy=False)
    if takes_twin(len(place)):
        _add_each(errors.reshape(-1), place, scores)
    else:
        np.add.at(errors.reshape(-1), place, scores)


@borrowing_kernel
def _add_each(sums: Array, place: Ints, scores: Array) -> None:
    for step in range(len(place)):
        prefetch(sums, place[min(step + _AHEAD, len(place) - 1)])
        sums[place[step]] += scores[step]
