"""`--quantile`: the total that so large a share of episodes stay within."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.keywords import one_or_many
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, quoted
from statevalue.inference.uncertain import Uncertain
from statevalue.markov.horizon import FiniteHorizon
from statevalue.models.chain import Chain

_MOST_LEVELS = 100


def checked_levels(quantile: object) -> tuple[float, ...]:
    levels = set()
    for level in one_or_many(quantile):
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(
                f"`--quantile` lies between 0 and 1, such as 0.5 for the median or 0.9, and {quoted(level)} does not."
            )
        levels.add(float(level))
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"`--quantile` can be given at most {_MOST_LEVELS} times, not {len(levels):,}.")
    return tuple(sorted(levels))


def check_has_quantiles(evidence: Evidence, levels: Sequence[float]) -> None:
    if levels and evidence.states.absorbing.has_goal:
        raise InputError(
            "With a `--goal` each total is 0 or 1, so `--quantile` says nothing. For quantiles of the time until then, "
            "name the state with `--terminal`, and pass `--measure time`."
        )


def of_states(chain: Chain, evidence: Evidence, levels: Sequence[float], values: Floats) -> dict[str, pl.Series]:
    """Those of entering each state of a chain of steps."""
    from statevalue.models.simulation import Origins, Simulator  # most runs never need it

    states, rows = chain.states, np.arange(len(chain.matrix))
    origins = Origins.entering(rows, chain.solved.steps_within() if isinstance(chain.solved, FiniteHorizon) else np.inf)
    weights = (Uncertain(np.ones(len(rows))) * states.entering).value.reshape(states.copies, -1).T
    simulator = Simulator.of_steps(chain, evidence)
    found = simulator.quantiles(origins, rows.reshape(states.copies, -1).T, weights + 1e-12, levels)
    return columns_of(found, levels, values)


def columns_of(quantiles: Floats, levels: Sequence[float], values: Floats) -> dict[str, pl.Series]:
    """Name them q50, q90 and so on. What has no value has no quantile."""
    quantiles = np.where(np.isnan(values)[:, None], np.nan, quantiles + 0.0)
    names = [f"q{100 * level:.10g}" for level in levels]
    return {name: pl.Series(name, column, nan_to_null=True) for name, column in zip(names, quantiles.T, strict=True)}
