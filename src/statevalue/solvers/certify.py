"""Refines a method's answer until its error is proved small.

A⁻¹ has no negative entry. So the error of x is at most max|b − Ax| times max A⁻¹1, the longest expected
discounted lifetime. Every residual here comes with a bound on its own rounding error, which is added in.
"""

from functools import cached_property

import numpy as np

from statevalue._support.arrays import EPSILON, Floats
from statevalue.errors import ConvergenceError
from statevalue.solvers.method import Method, Stalled, Target
from statevalue.solvers.system import System

_ROUNDS = 8
_TRUSTED_LIFETIME = 2e5  # above this, 1 / (1 − γ) may be so loose that the true lifetime is worth a solve


def _largest(rows: Floats) -> Floats:
    return np.asarray(np.maximum(rows.max(axis=1), -rows.min(axis=1)))


class Certified:
    def __init__(self, system: System, method: Method) -> None:
        self.system, self.method = system, method

    @cached_property
    def lifetime(self) -> float:
        """An upper bound on max A⁻¹1."""
        least_leak = float(self.system.leak.min())
        if least_leak * _TRUSTED_LIFETIME >= 1:
            return 1 / least_leak
        ones = np.ones((1, self.system.size))
        z, residual = np.zeros_like(ones), ones
        for _ in range(_ROUNDS):
            z += self.method.solve(residual, Target(np.array([0.2]), 0.0))
            residual, noise = self.system.residual(z, ones)
            # If z > 0 and Az ≥ m > 0, then A is invertible and A⁻¹1 ≤ z / m.
            if (least := 1 - residual.max() - noise[0]) >= 0.5 and z.min() > 0:
                return float(z.max() / least)
        raise Stalled("walks last so long that double precision cannot tell their length")

    def solve(self, b: Floats, tolerance: float, start: Floats | None = None) -> tuple[Floats, Floats]:
        """Return x and a bound on its error, for each row of `b`. The bound is within `tolerance` of max|x|."""
        try:
            with np.errstate(all="ignore"):  # overflow shows as a bound that is not finite
                return self._refine(b, tolerance, start)
        except Stalled as stalled:
            raise ConvergenceError(
                f"The solver could not prove an error within {tolerance:g} of the largest value: {stalled}. "
                "Use a discount further from 1, or a larger `--tolerance`."
            ) from None

    def _refine(self, b: Floats, tolerance: float, start: Floats | None) -> tuple[Floats, Floats]:
        lifetime, x, best = self.lifetime, start, np.inf
        relative = 0.7 * tolerance / lifetime
        for _ in range(_ROUNDS):
            residual, noise = (b, np.zeros(len(b))) if x is None else self.system.residual(x, b)
            if x is not None and ((bound := lifetime * (_largest(residual) + noise)) <= tolerance * _largest(x)).all():
                return x, bound
            floor = np.zeros(len(b)) if x is None else np.minimum(relative * _largest(x), _largest(residual) / 4)
            correction = self.method.solve(residual, Target(floor, relative))
            # The correction's own residual is far finer than that of the rounded sum can be.
            left, more_noise = self.system.residual(correction, residual)
            from_noise = lifetime * noise
            if x is not None and (from_noise > tolerance / 2 * _largest(x)).any():
                from_noise = np.minimum(from_noise, self._spread_of_noise(x, b))
            x = correction if x is None else np.add(correction, x, out=correction)
            largest = _largest(x)
            bound = lifetime * (_largest(left) + more_noise) + from_noise + EPSILON * largest
            if not np.isfinite(bound).all():
                raise Stalled("the numbers overflow")
            if (bound <= tolerance * largest).all():
                return x, bound
            if (reached := float((bound / np.maximum(largest, 1e-300)).max())) > best / 2:
                break
            best = reached
        raise Stalled(f"it reached {min(best, reached):.1e}")

    def _spread_of_noise(self, x: Floats, b: Floats) -> Floats:
        """Bound A⁻¹·noise by solving for it. That is far less than lifetime × noise if long walks carry none."""
        noise = np.stack([self.system.residual_and_noise(*pair)[1] for pair in zip(x, b, strict=True)])
        noise += self.system.leak_error * np.abs(x)
        spread = self.method.solve(noise, Target(np.zeros(len(b)), 0.1 / self.lifetime))
        left, more_noise = self.system.residual(spread, noise)
        return _largest(spread) + self.lifetime * (_largest(left) + more_noise)
