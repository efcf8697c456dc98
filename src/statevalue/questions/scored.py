"""What a model says of each open episode, before that is put into a table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue._support.summary import Summary
from statevalue.inference.intervals import Figures, Interval, Limits
from statevalue.models.classes.heterogeneity import HiddenType


class Scored(NamedTuple):
    """The arrays are in the order of the evidence's open episodes."""

    values: Floats
    lower: Floats
    upper: Floats
    total: Interval
    limits: Limits  # of one episode's total
    variance: Deferred[float]  # of the total that will come, by chance
    summary: Summary
    quantiles: dict[str, pl.Series]
    types: list[HiddenType]


def of_all(of_mean: Figures, values: Floats, level: float) -> Interval:
    """Turn the errors of the episodes' mean, which has their own limits, into an interval for their total."""
    values = values[np.isfinite(values)]
    mean = of_mean.with_values(values.sum(keepdims=True) / max(len(values), 1)).interval(level)
    in_all = {name: len(values) * getattr(mean, name) for name in ("stderr", "lower", "upper")}
    return replace(mean, value=float(values.sum()), **in_all)
