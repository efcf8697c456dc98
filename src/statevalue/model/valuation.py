"""Solves a model whose gaps are filled from the pool."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.model.model import Model
from statevalue.solvers.inputs import Chain
from statevalue.solvers.solver import Solver

_FINEST_TOLERANCE, _ROUGH_TOLERANCE = 1e-15, 1e-3
_INVERT_UP_TO = 1500  # states


@dataclass(frozen=True)
class Values:
    values: Floats
    imputed: Floats
    error_bound: float
    staying: float  # 1 − pool·imputed
    parts: Floats  # the solutions that the values were put together from: a warm start for a similar model


class Valuation:
    """v = v₀ + u·(pool·v), where v₀ counts nothing beyond what was seen and u is the discounted chance of
    stepping out of it. Both come from the sparse part of P̂ (the Sherman-Morrison formula)."""

    def __init__(self, model: Model, discount: float, **solver_options: Any) -> None:
        self.model, self.discount = model, discount
        self.solver = Solver(Chain(model.moves, model.ending + model.unseen), discount=discount, **solver_options)

    def solve(self, start: Floats | None = None) -> Values:
        model, discount, tolerance = self.model, self.discount, self.solver.tolerance
        if not model.unseen.any():
            parts, bounds = self.solver.solve_rows(model.reward[None], _fitting(start, 1), tolerance)
            return Values(parts[0].copy(), np.zeros_like(parts[0]), float(bounds[0]), 1.0, parts)
        b, inner = np.stack([model.reward, discount * model.unseen]), tolerance / 8
        while True:
            parts, bounds = self.solver.solve_rows(b, _fitting(start, len(b)), inner)
            imputed = np.clip(parts[1], 0.0, 1.0)
            staying = model.pool @ parts[2] if len(b) == 3 else 1 - model.pool @ imputed
            if staying < 0.01 and len(b) == 2:
                # 1 − u has lost its digits. It is also the chance of ending or being discounted first.
                b = np.vstack([b, 1 - discount + discount * model.ending])
                continue
            pooled_value = model.pool @ parts[0] / staying
            values = parts[0] + imputed * pooled_value
            pooled_error = (bounds[0] + abs(pooled_value) * bounds[-1]) / max(staying - bounds[-1], 1e-300)
            bound = bounds[0] + bounds[1] * abs(pooled_value) + (imputed.max() + bounds[1]) * pooled_error
            allowed = tolerance * np.abs(values).max()
            if bound <= allowed or inner <= _FINEST_TOLERANCE:
                return Values(values, imputed, float(bound), float(staying), parts)
            start, inner = parts, max(inner * allowed / bound / 2, _FINEST_TOLERANCE)

    def propagate(self, rows: Floats, solved: Values) -> Floats:
        """Return (I − γP̂)⁻¹ times each row, to the few digits that a standard error needs."""
        if len(rows[0]) <= _INVERT_UP_TO:
            spread = rows @ self._inverse.T
        else:
            spread = self.solver.solve_rows(rows, None, _ROUGH_TOLERANCE)[0]
        if self.model.unseen.any():
            spread += np.outer(spread @ self.model.pool / solved.staying, solved.imputed)
        return np.asarray(spread)

    @cached_property
    def _inverse(self) -> Floats:
        model, matrix = self.model, -self.discount * self.model.moves.toarray()
        np.fill_diagonal(matrix, 0.0)
        np.fill_diagonal(matrix, 1 - self.discount + self.discount * (model.ending + model.unseen) - matrix.sum(axis=1))
        return np.asarray(np.linalg.inv(matrix), np.float64)


def _fitting(start: Floats | None, rows: int) -> Floats | None:
    return start if start is not None and len(start) == rows else None
