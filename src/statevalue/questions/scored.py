"""What a model says of each open episode, before that is put into a table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural, quoted
from statevalue.inference.intervals import Figures, Interval, Limits
from statevalue.models.classes.heterogeneity import HiddenType


class Scored(NamedTuple):
    """The arrays are in the order of the evidence's open episodes."""

    episodes: pl.DataFrame  # their ids and states, and their chances of being active
    values: Floats
    lower: Floats
    upper: Floats
    total: Interval
    limits: Limits  # of one episode's total
    variance: Deferred[float]  # of the total that will come, by chance
    summary: Summary
    quantiles: dict[str, pl.Series]
    types: list[HiddenType]


def episodes_of(evidence: Evidence, active: Floats) -> pl.DataFrame:
    assert evidence.current is not None
    steps, ids = evidence.current
    return pl.DataFrame(
        {"episode": ids, "state": evidence.states.labels[steps.state], "active": active}, nan_to_null=True
    )


def checked_amounts(amounts: Floats | None, ids: pl.Series, evidence: Evidence) -> Floats:
    """What `--amount` multiplies each score by."""
    if amounts is None:
        return np.ones(len(ids))
    blank = np.flatnonzero(np.isnan(amounts))
    if blank.size:
        column = quoted(evidence.provenance.header.roles["amount"][0])
        raise InputError(
            f"{column} is blank in every row of {plural(blank.size, 'open episode')}, such as "
            f"{quoted(ids[int(blank[0])])}. Give each an amount, which may be 0, or leave out `--amount`."
        )
    return amounts


def limits_times(limits: Limits, factors: Floats) -> Limits:
    """Those of the mean of some totals, each of which is multiplied by its factor."""
    gains, losses = np.maximum(factors, 0).mean(), np.minimum(factors, 0).mean()
    lowest, highest = (
        float((gains and gains * limit) + (losses and losses * other)) for limit, other in (limits, limits[::-1])
    )
    return lowest, highest


def of_all(of_mean: Figures, values: Floats, level: float) -> Interval:
    """Turn the errors of the episodes' mean, which has their own limits, into an interval for their total."""
    values = values[np.isfinite(values)]
    mean = of_mean.with_values(values.sum(keepdims=True) / max(len(values), 1)).interval(level)
    in_all = {name: len(values) * getattr(mean, name) for name in ("stderr", "lower", "upper")}
    return replace(mean, value=float(values.sum()), **in_all)
