"""Errors of Monte Carlo and LSTD, clustered by episode: w − w* ≈ M⁻¹ Σₖ (Σ z·δ over episode k)."""

from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue.errors import plural
from statevalue.learners.least_squares import SeenSystem
from statevalue.learners.linear import LinearLearner
from statevalue.learners.lstd import LSTD
from statevalue.learners.monte_carlo import MonteCarlo, discounted_sums
from statevalue.learners.recursive import RecursiveLSTD
from statevalue.learners.stream import Stream, completed
from statevalue.learners.walks import Walks
from statevalue.model.error_bars import PRIOR_STEPS, start_errors
from statevalue.output.uncertainty import NO_SPREAD, Uncertainty, make_factor, probes_for, sketch

_MOST_PROBES = 256


def has_error_bars(learner: LinearLearner) -> bool:
    return isinstance(learner, LSTD | RecursiveLSTD) or (isinstance(learner, MonteCarlo) and learner.step_size is None)


def _residuals(learner: LinearLearner, walks: Walks, unit: Ints) -> tuple[Stream, Sparse, Ints, SeenSystem, Floats]:
    """Return the steps that were learnt from, with the error of each one's λ-return as its reward. Then the
    features, each label's row of them, the equations, and the values of the rows."""
    walks = walks.end_at_rowless_terminals(learner.discount)[0]
    stream, phi, row_of_code = learner.stream_of(walks)
    stream, on_arrival = replace(stream, unit=unit), walks.log.options.reward_on == "arrive"
    if isinstance(learner, MonteCarlo):
        stream = learner.returns_of(replace(stream, starts=walks.starts), reward_on_arrival=on_arrival)[0]
        equations, decay = learner.regression(), 0.0
    else:
        stream, phi = completed(replace(stream, starts=walks.starts), phi, learner.space, reward_on_arrival=on_arrival)
        equations, decay = learner, learner.discount * getattr(learner, "trace_decay", 0.0)
    assert isinstance(equations, LSTD | RecursiveLSTD)
    features = learner.space.matrix(phi)
    values = features @ equations.exact_weights()
    surprise = stream.reward - values[stream.state] + learner.discount * (stream.outcome >= 0) * values[stream.outcome]
    residual = discounted_sums(surprise, stream.starts, decay)
    return replace(stream, reward=residual), features, row_of_code, equations.system(), values


def sandwich(learner: LinearLearner, walks: Walks, values: Floats) -> Uncertainty:
    """`values` has an entry for every code of `walks`, and so have the factors."""
    if walks.steps.are_aggregated:
        return Uncertainty([], "none, as counted rows have no episodes; `--method ml` gives them")
    decay = learner.discount * getattr(learner, "trace_decay", 1.0)
    unit, are_episodes = walks.units(shortest_block=5 / max(1 - decay, 1e-12))
    stream, features, row_of_code, system, fitted = _residuals(learner, walks, unit)
    assert stream.unit is not None
    units, rows = len(np.unique(stream.unit)), features.shape[0]
    if units < 2 or not np.abs(stream.reward).max() > 1e-9 * np.abs(fitted).max():
        return NO_SPREAD
    probes = min(probes_for(int(unit.max()) + 1 + rows * (learner.features is None), rows), _MOST_PROBES)
    column, sign = sketch(stream.unit, probes)
    sums = sp.coo_array((sign * stream.reward, (stream.state, column)), (rows, probes)).toarray()
    if learner.features is None:
        sums = _shrunk(sums, stream, int(unit.max()) + 1)
        if not sums.any():
            return NO_SPREAD
    else:
        sums *= np.sqrt(units / (units - 1))
    errors = np.stack([features @ system.solve(each) for each in (features.T @ sums).T])
    errors = np.where(row_of_code >= 0, errors.take(row_of_code, axis=1, mode="clip"), 0.0)
    start_error = start_errors(values, walks.first_states(), probes) if are_episodes else None
    description = f"by episode, over {plural(units, 'episode' if are_episodes else 'block')}"
    return Uncertainty([make_factor(errors, min(units - 1, probes), start_error)], description)


def _shrunk(sums: Floats, stream: Stream, first_spare: int) -> Floats:
    """A state seen in few episodes shows little of its spread, so the pooled spread makes up the rest."""
    rows, probes = sums.shape
    pairs = pl.DataFrame({"state": stream.state, "unit": stream.unit}).unique()
    units, visits = sum_by(pairs["state"].to_numpy(), None, rows), sum_by(stream.state, None, rows)
    pooled = ((sums**2).sum(axis=1) * ratio(units, visits) ** 2).sum() / (np.maximum(units - 1, 0).sum() or np.inf)
    sums = sums * np.sqrt(units / (units + PRIOR_STEPS - 1))[:, None] * bool(pooled)
    column, sign = sketch(first_spare + np.arange(rows), probes)
    sums[np.arange(rows), column] += (
        sign * visits * np.sqrt(ratio(np.full(rows, PRIOR_STEPS * pooled), (units + 3) * units))
    )
    return sums
