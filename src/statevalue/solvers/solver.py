"""A solver prepared for one transition matrix and discount."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats
from statevalue._support.graphs import can_reach, closed_sets, without_rows
from statevalue._support.threads import Workers, limited_blas
from statevalue.errors import NO_VALUES, ConvergenceError, InputError, check_choice, check_fraction, check_whole
from statevalue.solvers.certify import Certified
from statevalue.solvers.classic import Iteration, RandomWalks, RowCountLU, dense_lu
from statevalue.solvers.dense import DenseSystem, is_full, row_sums
from statevalue.solvers.inputs import Chain, as_vectors, check_tolerance, checked_moves, ending_and_total
from statevalue.solvers.method import Planner, Singular, Stage
from statevalue.solvers.plan import Plan, automatic
from statevalue.solvers.sweeps import Sweeps
from statevalue.solvers.system import System

TOLERANCE = 1e-8

_NAMED: dict[str, Planner] = {"dense-lu": dense_lu, "row-count-lu": RowCountLU, "iteration": Iteration}
SOLVERS = ("auto", *_NAMED)

_NO_DISCOUNT = 1e-100  # a discount below this is 0 to every digit, and dividing by it could overflow


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` in row order, and a bound on their largest absolute error. A state with no value has NaN.

    Random walks prove no bound. They give `stderr` in its place.
    """

    values: Floats
    error_bound: float
    stages: tuple[Stage, ...]
    stderr: Floats | None = None

    @property
    def method(self) -> str:
        """What gave the answer. `stages` also says why, and what was tried and abandoned."""
        return " + ".join(dict.fromkeys(stage.method for stage in self.stages if not stage.abandoned))

    def __repr__(self) -> str:
        values = np.array2string(self.values, precision=6, threshold=10, prefix="  values: ")
        stages = "".join(f"\n  {stage}" for stage in self.stages)
        error = f"an error of at most {self.error_bound:.1e}" if self.stderr is None else "standard errors"
        return f"Solution with {error}\n  values: {values}{stages}"


class Solver:
    """Solves (I − γP)v = r for any number of reward vectors. What a row of P lacks of 1 is its chance to end.

    Orderings and factors are kept from one solve to the next. P is not copied, so do not change it meanwhile.
    """

    def __init__(
        self,
        transitions: Any,
        *,
        discount: float,
        tolerance: float = TOLERANCE,
        solver: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.discount, self.tolerance = check_fraction("discount", discount), check_tolerance(tolerance)
        check_choice("solver", solver, SOLVERS)
        self._name, self._threads = solver, None if threads is None else check_whole("threads", threads)
        self._workers, self._given = Workers(threads), transitions
        self._closed: Flags | None = None
        self._transposed: Certified | None = None
        if not (solver == "auto" and discount >= _NO_DISCOUNT and is_full(transitions) and self._prepare_full()):
            self._prepare(self._chain)
        self.size = self._certified.system.size

    @cached_property
    def _chain(self) -> Chain:
        return self._given if isinstance(self._given, Chain) else checked_moves(self._given, self._workers)

    def _leak(self, ending: Floats, row_total: Floats | float, discount: float) -> Floats:
        # Each equation is divided by γ, and by its row's sum if that counts as 1. P itself is then never copied.
        self._row_scale = row_total / discount
        return (ending * discount + (1 - discount)) * self._row_scale

    def _prepare(self, chain: Chain) -> None:
        discount = self.discount
        if discount < _NO_DISCOUNT:
            everything = np.ones(len(chain.ending), bool)
            chain, discount = Chain(without_rows(chain.moves, everything), 1.0 * everything), 1.0
        leak = self._leak(chain.ending, chain.row_total, discount)
        system = System.of(chain.moves, leak, self._workers)
        self._certified, self._transposed = self._plan(system), None

    def _prepare_full(self) -> bool:
        with np.errstate(all="ignore"):
            least, sums = self._given.min(), row_sums(self._given)
        ending, total = ending_and_total(1 - sums)
        if not (least >= 0 and ending.min() >= 0):
            return False  # the usual path names the faulty row
        leak = self._leak(ending, total, self.discount)
        system = DenseSystem(self._given, sums, leak, float(ending.any()), self._workers)
        self._certified = Certified(system, Plan([partial(Sweeps, system, "the matrix is full")]))
        return True

    def _plan(self, system: System) -> Certified:
        if self._name == "auto":
            return Certified(system, automatic(system, first=True))
        return Certified(system, Plan([partial(_NAMED[self._name], system)]))

    def solve(self, rewards: Any, *, start: Any = None, transposed: bool = False) -> Solution:
        """Solve for one vector of rewards, or for each column of a matrix. `start` is a guess at the answer.

        `transposed` solves (I − γP)ᵀu = b, which for a starting distribution b gives the discounted visits.
        """
        b = as_vectors(rewards, self.size, "rewards")
        guess = None if start is None else as_vectors(np.nan_to_num(start), self.size, "start", len(b))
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
        with limited_blas(self._threads):
            if isinstance(self._certified.system, DenseSystem):
                if not transposed:
                    with suppress(ConvergenceError):
                        return self._solve(b, start, tolerance)
                self._prepare(self._chain)
            solve = self._solve_transposed if transposed else self._solve
            # Looking for closed sets costs as much as solving, so it waits until a method meets one.
            with suppress(Singular):
                return solve(b, start, tolerance)
            if self._cut_out_closed_sets():
                with suppress(Singular):
                    return solve(b, start, tolerance)
        raise ConvergenceError("Some walks last too long for double precision. Use a `--discount` further from 1.")

    def sample(self, rewards: Any, *, states: Any = None, walks: int = 1000, seed: int = 0) -> Solution:
        """Estimate the values of `states` (by default all) from random walks, without solving for the others."""
        b = as_vectors(rewards, self.size, "rewards", 1)[0]
        chosen = np.arange(self.size) if states is None else np.ravel(states)
        if chosen.dtype.kind not in "iu" or not chosen.size or chosen.min() < 0 or chosen.max() >= self.size:
            raise InputError(f"`--states` takes row numbers from 0 to {self.size - 1}.")
        if not self._cut_out_closed_sets() and isinstance(self._certified.system, DenseSystem):
            self._prepare(self._chain)
        closed = np.zeros(self.size, bool) if self._closed is None else self._closed
        walker = RandomWalks(self._certified.system, check_whole("walks", walks, 2), check_whole("seed", seed, 0))
        values, stderr = walker.estimate(np.where(closed, 0.0, b * self._row_scale), chosen.astype(np.int64))
        if closed.any():
            endless = can_reach(self._chain.moves, closed & (b != 0))[chosen]
            values[endless] = stderr[endless] = np.nan
        return Solution(values, np.inf, (Stage("random walks", len(chosen), f"{walks:,} from each state"),), stderr)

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
            self._cut_out_closed_sets()  # the transposed system does not show them
            self._transposed = self._plan(self._certified.system.transposed())
        values, bounds = self._transposed.solve(b, 0.99 * tolerance, None if start is None else start / self._row_scale)
        values *= self._row_scale
        if self._closed is not None:  # a closed set that is entered is visited without end
            for row, sources in zip(values, b, strict=True):
                row[self._closed & can_reach(self._chain.moves.T.tocsr(), sources != 0)] = np.nan
        return values, bounds * np.max(self._row_scale)

    def _cut_out_closed_sets(self) -> bool:
        """Make each state of a closed set end at once. Return whether there is any."""
        chain = self._chain
        if (
            self._closed is None
            and self.discount == 1
            and (closed := closed_sets(chain.moves, chain.ending > 0) >= 0).any()
        ):
            self._closed = closed
            self._prepare(
                Chain(without_rows(chain.moves, closed), np.where(closed, 1.0, chain.ending), chain.row_total)
            )
        return self._closed is not None
