"""The scale on which a number acts. On its own scale, a few huge values would decide its slope for all the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by

# A judgement. The bulk leaves out this share at either end, and outliers are so many of its ranges beyond it.
_TRIMMED, _FENCE = 0.02, 1.0
# A judgement. This is between the skewness of an exponential distribution, 2, and that of typical incomes or orders.
_VERY_SKEWED = 2.8
# Scales differ most in the tails, so the bands in which they are compared are narrower there.
_BAND_EDGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_FEWEST_IN_A_BAND = 5
# A judgement. A scale fits clearly better if its χ² is less by this much. A misfit below this share does not matter.
_CLEARLY, _NEGLIGIBLE = 6.0, 0.01


@dataclass(frozen=True)
class Scale:
    knee: float = 0.0  # if it is above 0, the scale is linear up to about this size and logarithmic beyond
    lowest: float = -np.inf
    highest: float = np.inf

    @classmethod
    def robust(cls, numbers: Floats) -> Self:
        linear = cls()._with_fences(numbers)
        deviation = linear.of(numbers) - linear.of(numbers).mean()
        is_skewed = abs(np.mean(deviation**3)) > _VERY_SKEWED * np.mean(deviation**2) ** 1.5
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


class Response(NamedTuple):
    """A rate that covariates multiply, by row. Its mean is the total `amount` over the total `exposure`."""

    episode: Ints
    amount: Floats
    exposure: Floats
    may_add: bool = False  # they may also add to it


def best_scales(cells: Floats, responses: Sequence[Response]) -> list[Scale]:
    """Return the robust scale, unless a response clearly follows the number as it is. If responses disagree, both."""
    numbers = cells[~np.isnan(cells)]
    robust = Scale.robust(numbers)
    if not robust.knee and not robust.caps(numbers):
        return [robust]
    edges = np.quantile(numbers, _BAND_EDGES, method="nearest")
    band = np.searchsorted(edges, cells)
    gains = []
    for response in responses:
        bands = _Bands.of(band, response, np.isnan(cells))
        gains.append(bands.misfit(robust.of(cells)) - bands.misfit(cells))
    if max(gains, default=0) < _CLEARLY:
        return [robust]
    return [Scale(), robust] if min(gains) < -_CLEARLY else [Scale()]


@dataclass(frozen=True, eq=False)
class _Bands:
    """A response's mean in bands of a number. Each band has its own error, since spread often grows with the mean."""

    band: Ints  # of each row
    exposure: Floats  # of each row
    mean: Floats
    stderr: Floats  # 0 for a band that says nothing
    may_add: bool

    @classmethod
    def of(cls, band: Ints, response: Response, is_blank: Flags) -> Self:
        amount, exposure = response.amount * ~is_blank, response.exposure * ~is_blank
        total = sum_by(band, exposure, 0)
        mean = ratio(sum_by(band, amount, 0), total)
        starts = np.flatnonzero(first_of_runs(response.episode) | first_of_runs(band))
        errors = np.add.reduceat(amount - mean[band] * exposure, starts)
        stderr = np.hypot(ratio(np.sqrt(sum_by(band[starts], errors**2, 0)), total), _NEGLIGIBLE * mean)
        is_telling = sum_by(band[starts], np.add.reduceat(amount, starts) != 0, 0) >= _FEWEST_IN_A_BAND
        return cls(band, exposure, mean, stderr * is_telling, response.may_add)

    def misfit(self, scaled: Floats) -> float:
        """The χ² of the best line through the bands' means."""
        used = self.stderr > 0
        x = ratio(sum_by(self.band, self.exposure * np.nan_to_num(scaled), 0), sum_by(self.band, self.exposure, 0))[
            used
        ]
        mean, stderr = self.mean[used], self.stderr[used]
        misfits = [_misfit_of_line(x, mean, stderr)] if self.may_add else []
        if (mean > 0).all() or (mean < 0).all():
            misfits.append(_misfit_of_line(x, np.log(np.abs(mean)), stderr / np.abs(mean)))
        return min(misfits, default=0.0)


def _misfit_of_line(x: Floats, y: Floats, stderr: Floats) -> float:
    columns = np.column_stack([np.ones(len(x)), x]) / stderr[:, None]
    line = np.linalg.lstsq(columns, y / stderr, rcond=None)[0]
    return float(np.sum((columns @ line - y / stderr) ** 2))
