"""Solves x = b + Ax where age never falls, so that A is block triangular and only its diagonal blocks need factors."""

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints

_SMALLEST_BLOCK = 200  # rows; smaller ones would cost more in calls than they save


class BlockSolver:
    def __init__(self, matrix: sp.csr_array, level: Ints) -> None:
        """Each row of the matrix refers only to rows of its own level and of higher ones."""
        from scipy.sparse.linalg import splu  # slow to load

        count = np.bincount(level - level.min())
        block = ((np.cumsum(count) - count) // _SMALLEST_BLOCK)[level - level.min()]
        self._blocks = []
        for number in np.unique(block)[::-1]:
            rows = np.flatnonzero(block == number)
            own = sp.csr_array(matrix)[rows]
            self._blocks.append((rows, own, splu(sp.csc_array(sp.eye_array(len(rows)) - own[:, rows]))))

    def solve(self, sides: Floats) -> Floats:
        solved = np.zeros_like(sides)
        for number, (rows, own, factors) in enumerate(self._blocks):
            solved[rows] = factors.solve(sides[rows] + own @ solved if number else sides[rows])
        return solved
