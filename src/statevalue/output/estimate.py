"""The result of `estimate`: values with intervals, and the questions that can be asked of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats
from statevalue._support.summary import Summary
from statevalue.errors import InputError, quoted
from statevalue.output.result import Result
from statevalue.output.uncertainty import Interval, Uncertainty

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Findings:
    """Everything is indexed by the states' codes. Only the `listed` ones are states."""

    labels: pl.Series
    listed: Flags
    values: Floats
    visits: Floats
    imputed: Floats
    notes: pl.Series
    uncertainty: Uncertainty
    starts: Floats | None  # how many episodes started in each state
    is_chance: bool


def _whole_if_possible(counts: Floats) -> Array:
    return counts.astype(np.int64) if (counts == np.floor(counts)).all() and counts.max() < 2**62 else counts


class Estimate(Result):
    """A table of `state,value,stderr,lower,upper,visits,imputed,note`."""

    def __init__(self, findings: Findings, level: float, summary: Summary, title: str) -> None:
        self.level, self._findings = level, findings
        values = findings.values
        stderr, half_width = findings.uncertainty.of_each(len(values), level)
        bounds = (0.0, 1.0) if findings.is_chance else (-np.inf, np.inf)
        columns: Mapping[str, Any] = {
            "value": values,
            "stderr": np.where(np.isnan(values), np.nan, stderr),
            "lower": np.clip(values - half_width, *bounds),
            "upper": np.clip(values + half_width, *bounds),
            "visits": _whole_if_possible(findings.visits),
            "imputed": findings.imputed,
            "note": findings.notes,
        }
        codes = np.flatnonzero(findings.listed)
        super().__init__(findings.labels.gather(codes), {n: c[codes] for n, c in columns.items()}, summary, title)
        self._codes = codes[self.order]
        if findings.uncertainty.description:
            prefix = f"{level * 100:g}%, " if findings.uncertainty.factors else ""
            summary.facts["Intervals"] = prefix + findings.uncertainty.description
        if findings.starts is not None and (starts := self._starts()) is not None and starts.sum() > 1:
            summary.facts = {"New episode": str(self.new_episode()), **summary.facts}

    @property
    def stderr(self) -> Floats:
        return self._table["stderr"].to_numpy(writable=True)

    @property
    def lower(self) -> Floats:
        return self._table["lower"].to_numpy(writable=True)

    @property
    def upper(self) -> Floats:
        return self._table["upper"].to_numpy(writable=True)

    def new_episode(self) -> Interval:
        """What is a new episode worth? The mean value of the states that the log's episodes started in."""
        if (starts := self._starts()) is None:
            raise InputError("The log does not show where episodes start, or they start in states with no value.")
        shares, values = starts / starts.sum(), np.nan_to_num(self._findings.values)
        variance = float((shares * (values - (shares * values).sum()) ** 2).sum() / max(starts.sum() - 1, 1))
        return self._interval(shares, (0.0, 1.0), variance)

    def difference(self, state: Any, other: Any) -> Interval:
        """Is one state worth more than another? It is, at the result's level, if `lower` is above 0."""
        weights = np.zeros(len(self._findings.values))
        for label, weight in ((state, 1), (other, -1)):
            if (place := self.row_of(label)) is None or np.isnan(self[label]):
                raise InputError(f"There is no value for a state {quoted(label)}. Check `--difference`.")
            weights[self._codes[place]] += weight
        return self._interval(weights, (-1.0, 1.0))

    def plot(self, ax: "Axes | None" = None, *, most: int = 25) -> "Axes":
        """Draw the values and intervals of the `most` visited states, on new Matplotlib axes or on `ax`."""
        from statevalue.output.pictures import draw_values, new_axes

        ax = ax or new_axes(min(len(self), most))
        is_chance = self._findings.is_chance
        return draw_values(ax, self._table, title=self.title, level=self.level, is_chance=is_chance, most=most)

    def _starts(self) -> Floats | None:
        found = self._findings
        if found.starts is None:
            return None
        # A first row that was cut has no value but says nothing against the rest, unlike one in an endless loop.
        lacks_value = np.isnan(found.values) & (found.starts > 0)
        if lacks_value.any() and found.notes.filter(lacks_value).str.contains("never ends").any():
            return None
        starts = np.where(lacks_value, 0.0, found.starts)
        return starts if starts.any() else None

    def _interval(self, weights: Floats, chance_bounds: tuple[float, float], variance: float | None = None) -> Interval:
        value = float((weights * np.nan_to_num(self._findings.values)).sum())
        stderr, half_width = self._findings.uncertainty.of_sum(weights, self.level, variance)
        bounds = chance_bounds if self._findings.is_chance else (-np.inf, np.inf)
        lower, upper = np.clip([value - half_width, value + half_width], *bounds).tolist()
        return Interval(value, stderr, lower, upper, self.level)
