"""A solver prepared for one transition matrix and discount."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from statevalue import progress
from statevalue.arrays import Floats
from statevalue.errors import InputError, check_fraction
from statevalue.solvers.certify import Certified
from statevalue.solvers.closed import can_reach, closed_sets, without_rows
from statevalue.solvers.inputs import Chain, as_chain, as_vectors, check_tolerance
from statevalue.solvers.method import Singular, Stage
from statevalue.solvers.plan import Plan
from statevalue.solvers.system import System
from statevalue.threads import Workers

TOLERANCE = 1e-8
NO_VALUES = (
    "No state has a value at discount 1: each can reach a loop that never ends and keeps paying, so its total has "
    "no limit. Use a `--discount` below 1."
)


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` in row order, and a bound on their largest absolute error. A state with no value has NaN."""

    values: Floats
    error_bound: float
    stages: tuple[Stage, ...]

    @property
    def method(self) -> str:
        return " + ".join(dict.fromkeys(stage.method for stage in self.stages))

    def __repr__(self) -> str:
        values = np.array2string(self.values, precision=6, threshold=10, prefix="  values: ")
        stages = "".join(f"\n  {stage}" for stage in self.stages)
        return f"Solution with an error of at most {self.error_bound:.1e}\n  values: {values}{stages}"


class Solver:
    """Solves (I − γP)v = r for any number of reward vectors. What a row of P lacks of 1 is its chance to end."""

    def __init__(self, transitions: Any, *, discount: float, tolerance: float = TOLERANCE) -> None:
        self.discount, self.tolerance = check_fraction("discount", discount), check_tolerance(tolerance)
        self._workers = Workers()
        self._chain = transitions if isinstance(transitions, Chain) else as_chain(transitions, self._workers)
        self._closed: np.ndarray | None = None
        self._prepare(self._chain)

    def _prepare(self, chain: Chain) -> None:
        # Each equation is divided by γ, and by its row's sum if that counts as 1. P itself is then never copied.
        if self.discount < 1e-100:
            chain = Chain(without_rows(chain.moves, np.ones(len(chain.ending), bool)), np.ones(len(chain.ending)))
        discount = self.discount if self.discount >= 1e-100 else 1.0
        self._row_scale = chain.row_total / discount
        leak = (chain.ending * discount + (1 - discount)) * self._row_scale
        system = System(chain.moves.indptr, chain.moves.indices, chain.moves.data, leak, self._workers)
        self._certified = Certified(system, Plan(system))
        self._transposed: Certified | None = None

    def solve(self, rewards: Any, *, start: Any = None, transposed: bool = False) -> Solution:
        """Solve for one vector of rewards, or for each column of a matrix. `start` is a guess at the answer.

        `transposed` solves (I − γP)ᵀu = b, which for a starting distribution b gives the discounted visits.
        """
        size = len(self._chain.ending)
        b = as_vectors(rewards, size, "rewards")
        guess = None if start is None else as_vectors(np.nan_to_num(start), size, "start", len(b))
        values, bounds = self.solve_rows(b, guess, self.tolerance, transposed=transposed)
        if self._closed is not None and np.isnan(values).all():
            raise InputError(NO_VALUES)
        stages = self.stages(transposed=transposed)
        return Solution(values[0] if np.ndim(rewards) == 1 else values.T, float(bounds.max()), stages)

    def solve_rows(
        self, b: Floats, start: Floats | None, tolerance: float, *, transposed: bool = False
    ) -> tuple[Floats, Floats]:
        """Solve for each row of `b`, which is not checked. Return the solutions and each one's error bound."""
        progress.report("Solving")
        solve = self._solve_transposed if transposed else self._solve
        try:
            return solve(b, start, tolerance)
        except Singular:  # looking for closed sets costs as much as solving, so it waits until one shows
            self._cut_out_closed_sets()
            return solve(b, start, tolerance)

    def stages(self, *, transposed: bool = False) -> tuple[Stage, ...]:
        return tuple((self._transposed if transposed and self._transposed else self._certified).method.stages())

    def _solve(self, b: Floats, start: Floats | None, tolerance: float) -> tuple[Floats, Floats]:
        if (closed := self._closed) is None:
            return self._certified.solve(b * self._row_scale, tolerance, start)
        values, bounds = self._certified.solve(np.where(closed, 0.0, b * self._row_scale), tolerance, start)
        for row, rewards in zip(values, b, strict=True):
            row[closed] = 0.0
            row[can_reach(self._chain.moves, closed & (rewards != 0))] = np.nan
        return values, bounds

    def _solve_transposed(self, b: Floats, start: Floats | None, tolerance: float) -> tuple[Floats, Floats]:
        if self._transposed is None:
            if (
                self.discount == 1
                and self._closed is None
                and (closed_sets(self._chain.moves, self._chain.ending > 0) >= 0).any()
            ):
                raise Singular
            system = self._certified.system.transposed()
            self._transposed = Certified(system, Plan(system))
        values, bounds = self._transposed.solve(b, 0.99 * tolerance, None if start is None else start / self._row_scale)
        values *= self._row_scale
        if self._closed is not None:  # a closed set that is entered is visited without end
            for row, sources in zip(values, b, strict=True):
                row[self._closed & can_reach(self._chain.moves.T.tocsr(), sources != 0)] = np.nan
        return values, bounds * np.max(self._row_scale)

    def _cut_out_closed_sets(self) -> None:
        chain = self._chain
        self._closed = closed = closed_sets(chain.moves, chain.ending > 0) >= 0
        self._prepare(Chain(without_rows(chain.moves, closed), np.where(closed, 1.0, chain.ending), chain.row_total))
