"""The scale on which a number acts. On its own scale, a few huge values would decide its slope for all the rest."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from statevalue._support.arrays import Floats

# A judgement. The bulk leaves out this share at either end, and outliers are so many of its ranges beyond it.
_TRIMMED, _FENCE = 0.02, 1.0
# A judgement. This is between the skewness of an exponential distribution, 2, and that of typical incomes or orders.
_VERY_SKEWED = 2.8


@dataclass(frozen=True)
class Scale:
    knee: float = 0.0  # if it is above 0, the scale is linear up to about this size and logarithmic beyond
    lowest: float = -np.inf
    highest: float = np.inf

    @classmethod
    def robust(cls, numbers: Floats) -> Self:
        linear = cls()._with_fences(numbers)
        deviation = linear.of(numbers) - linear.of(numbers).mean()
        is_skewed = np.mean(deviation**3) > _VERY_SKEWED * np.mean(deviation**2) ** 1.5
        if not is_skewed or np.count_nonzero((numbers > numbers.min()) & (numbers < numbers.max())) == 0:
            return linear
        return cls(float(np.quantile(np.abs(numbers[numbers != 0]), 0.1)))._with_fences(numbers)

    def of(self, numbers: Floats) -> Floats:
        return np.clip(np.arcsinh(numbers / self.knee) if self.knee else numbers, self.lowest, self.highest)

    def caps(self, numbers: Floats) -> bool:
        return bool((self.of(numbers) != Scale(self.knee).of(numbers)).any())

    def _with_fences(self, numbers: Floats) -> Self:
        low, high = np.quantile(self.of(numbers), [_TRIMMED, 1 - _TRIMMED], method="nearest")
        margin = _FENCE * (high - low) or np.inf
        return replace(self, lowest=low - margin, highest=high + margin)
