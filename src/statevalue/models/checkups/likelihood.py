"""The likelihood of pairs of visits, and its derivative by the logarithm of each rate.

A pair that is a time t apart has the likelihood [exp(Qt)·y] at its first state. The vector y marks the second state or,
if that is entered at an exact time, holds the rates into it. Every entry into such a state has a row, so Q is that of
the walks which avoid them.

No eigenvectors are used, so equal rates need no care. Most pairs are summed by uniformisation, whose terms are all
positive, so that even a tiny chance keeps its digits. Jensen (1953), "Markoff chains as an aid in the study of Markoff
processes".
"""

from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Columns, Flags, Floats, Ints
from statevalue.models.checkups.moves import Moves

# For speed. Pairs are summed in groups, by how many jumps the fastest state could be expected to make between the
# visits. Beyond the last, scaling and squaring is quicker.
_JUMPS = np.array([2.0, 16.0, 64.0, 256.0])
_NUMBERS_AT_ONCE = 1 << 15  # in one term, which then stays in the cache
_LAST_TERM = 1e-10
_LEAST_LIKELIHOOD = 1e-300


@dataclass
class Pairs(Columns):
    """Each is two visits of an episode, one after the other."""

    first: Ints  # the state at the first
    second: Ints
    gap: Floats
    is_seen: Flags  # if not, there was no second visit, and it is only known that no exact state was entered

    def are_exact(self, moves: Moves) -> Flags:
        """Mark those whose second state was entered at the very time of its visit."""
        return np.asarray(moves.is_taboo[self.second] & (self.first != self.second))


def log_likelihoods(moves: Moves, pairs: Pairs, rates: Floats) -> tuple[Floats, Floats]:
    """Return each pair's log likelihood and its scores. Rates and scores have a row for each move."""
    place, is_exact = np.arange(len(pairs)), pairs.are_exact(moves)
    start, end = np.zeros((2, moves.size, len(pairs)))
    start[pairs.first, place] = 1
    end[pairs.second, place] = ~is_exact
    end[:, ~pairs.is_seen] = 1
    entering = rates * (is_exact & (moves.target[:, None] == pairs.second))
    end += moves.leaves @ entering

    jumps = rates * pairs.gap
    group = np.searchsorted(_JUMPS, (moves.leaves @ jumps).max(axis=0))
    chances, slopes = np.empty(start.shape), np.empty(rates.shape)
    at_once = _NUMBERS_AT_ONCE // max(len(moves), moves.size) + 1
    for number in np.flatnonzero(np.bincount(group)):
        method = _by_uniformisation if number < len(_JUMPS) else _by_squaring
        members = np.flatnonzero(group == number)
        for first in range(0, len(members), at_once):
            own = members[first : first + at_once]
            chances[:, own], slopes[:, own] = method(moves, *(each.take(own, 1) for each in (jumps, start, end)))
    likelihood = np.maximum((chances * end).sum(axis=0), _LEAST_LIKELIHOOD)
    return np.log(likelihood), (slopes + chances[moves.source] * entering) / likelihood


def _by_uniformisation(moves: Moves, jumps: Floats, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """Return xᵀexp(Qt), and the derivatives of xᵀexp(Qt)y, for each column of x and y.

    exp(Qt) = exp(−λ)·Σ Aᵏ / k!, where A = Qt + λ has no negative entry. The sum is taken forward from x, and the
    derivatives come from Horner's rule, backward from y.
    """
    pace = (moves.leaves @ jumps).max(axis=0)
    longest_way = int(moves.distance.max(where=moves.reaches, initial=0))
    terms = _terms_for(float(pace.max())) + longest_way
    term = start * np.exp(-pace)
    chances, leaving = term.copy(), []
    arrives = np.ascontiguousarray(moves.change.T)
    for k in range(1, terms):
        term *= 1 / k
        leaving.append(term.take(moves.source, 0))
        term *= pace
        term += arrives @ (jumps * leaving[-1])
        chances += term
    ahead, slopes = end.copy(), np.zeros(jumps.shape)
    for k in reversed(range(1, terms)):
        gain = moves.change @ ahead
        gain *= jumps
        slopes += leaving[k - 1] * gain
        ahead *= pace
        ahead += moves.leaves @ gain
        ahead *= 1 / k
        ahead += end
    return chances, slopes


def _terms_for(mean: float) -> int:
    """How many Poisson probabilities it takes until the rest are negligible."""
    terms, term = 1, np.exp(-mean)
    while terms <= mean or term > _LAST_TERM:
        term *= mean / terms
        terms += 1
    return terms


def _by_squaring(moves: Moves, jumps: Floats, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    """The same, from the exponential of [[Qt, yxᵀ], [0, Qt]], whose corner is the Fréchet derivative."""
    from scipy.linalg import expm  # slow to load

    generators, corner = moves.generators(jumps.T), np.einsum("ip,jp->pij", end, start)
    blocks = expm(np.block([[generators, corner], [np.zeros(corner.shape), generators]]))
    chances = np.einsum("ip,pij->jp", start, blocks[:, : moves.size, : moves.size])
    derivative = blocks[:, : moves.size, moves.size :]
    return chances, jumps * np.einsum("mj,pjm->mp", moves.change, derivative[:, :, moves.source])
