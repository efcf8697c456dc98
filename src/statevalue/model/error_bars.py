"""The error of maximum-likelihood values, to first order.

With G = (I − γP̂)⁻¹, the values' error is Gε, where ε(u) is the error of state u's mean surprise
d = r + γv(s′) − v(u). One account takes steps as independent. Another takes episodes as independent, which
allows for rewards that are correlated within one.
"""

from collections.abc import Iterator

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints, ratio, sum_by
from statevalue.counts.counter import Transitions
from statevalue.counts.spool import Spool
from statevalue.errors import plural
from statevalue.logs.steps import CUT, ENDED
from statevalue.model.likelihood import Fit
from statevalue.output.uncertainty import NO_SPREAD, Factor, Uncertainty, probes_for, sketch

PRIOR_STEPS = 4  # each state's variance is shrunk toward the pooled one, as if by this many more steps

_PROBES_AT_ONCE = 1 << 21  # entries


def _influence(fit: Fit, transitions: Transitions) -> tuple[Floats, Floats, Floats]:
    """A step adds offset + slope·(r − mean r) to its state's ε. Return both for each transition, and the states'
    numbers of steps. With no step out of sight, that is d / n."""
    state, count, size = transitions.state, transitions.count, len(fit.listed)
    is_move, is_known = transitions.outcome >= 0, transitions.outcome != CUT
    moved, known = sum_by(state, count * is_move, size), sum_by(state, count * is_known, size)
    going_on = ratio(known - sum_by(state, count * (transitions.outcome == ENDED), size), known)
    on_arrival, values, discount = fit.rules.reward_on_arrival, fit.solved.values, fit.valuation.discount
    gain = is_move * (discount * values.take(transitions.outcome, mode="clip") + on_arrival * transitions.mean)
    mean_gain = ratio(sum_by(state, count * gain, size), moved, discount * float((fit.model.pool * values).sum()))
    per_move = is_move * ratio(going_on, moved)[state]
    offset = per_move * (gain - mean_gain[state])
    offset += is_known * ((transitions.outcome != ENDED) - going_on[state]) * ratio(mean_gain, known)[state]
    if on_arrival:
        return offset, per_move, known
    per_row = ratio(np.ones(size), fit.model.visits)
    mean_reward = sum_by(state, count * transitions.mean, size) * per_row
    return offset + per_row[state] * (transitions.mean - mean_reward[state]), per_row[state], known


def ml_uncertainty(fit: Fit, transitions: Transitions, spool: Spool | None, first_states: Ints | None) -> Uncertainty:
    progress.report("Error bars")
    model, size = fit.model, len(fit.listed)
    offset, slope, known = _influence(fit, transitions)
    is_fixed = fit.rules.is_goal | (fit.rules.is_terminal & (model.visits == 0)) | model.free_loop | model.endless
    squares = known**2 * sum_by(transitions.state, transitions.count * offset**2 + transitions.spread * slope**2, size)
    freedom = float(np.maximum(known - 1, 0)[~is_fixed].sum())
    pooled = float(squares[~is_fixed].sum()) / (freedom or 1.0)
    if not freedom or not np.sqrt(pooled) > 4 * fit.solved.error_bound + 1e-14 * np.abs(fit.solved.values).max():
        return NO_SPREAD
    variance = ratio(squares + PRIOR_STEPS * pooled, (known + PRIOR_STEPS - 1) * known, pooled)
    # Where the successors are pooled, the true ones may be worth anything that other states are.
    values = fit.solved.values
    spread_of_values = float((model.pool * (values - (model.pool * values).sum()) ** 2).sum())
    variance += spread_of_values * np.where(model.unknown, 1.0, (fit.valuation.discount * model.unseen) ** 2)
    noise = np.sqrt(np.where(is_fixed | ~fit.listed, 0.0, variance))
    scale, probes = float(noise.max()), probes_for(size, size)
    column, sign = sketch(np.arange(size), probes)
    by_step = np.zeros((probes, size), np.float32)
    by_step[column, np.arange(size)] = sign * noise / scale
    factors = [Factor(_propagated(fit, by_step), scale, freedom if probes == size else min(freedom, probes))]
    description = "by step" if spool else "by step only, as counts keep no episodes"
    if spool is not None and first_states is not None and (episodes := int(np.count_nonzero(first_states >= 0))) > 1:
        offset, slope = (np.where(is_fixed[transitions.state], 0.0, each) / scale for each in (offset, slope))
        factors.append(_by_episode(fit, transitions, offset, slope, scale, spool, first_states))
        description = f"the larger of those by step and by episode, over {plural(episodes, 'episode')}"
    return Uncertainty(factors, description, model.free_loop)


def _by_episode(
    fit: Fit, transitions: Transitions, offset: Floats, slope: Floats, scale: float, spool: Spool, first_states: Ints
) -> Factor:
    size, episodes = len(fit.listed), int(np.count_nonzero(first_states >= 0))
    probes = probes_for(len(first_states), size)
    sums = np.zeros((size, probes))
    line = np.column_stack([offset, slope, transitions.mean, transitions.state * float(probes)])  # one cache line
    for entry, episode, reward in spool:
        offsets, slopes, means, places = line.take(entry, axis=0).T
        runs = np.flatnonzero(np.diff(episode, prepend=-1))
        column, sign = (each.repeat(np.diff(runs, append=len(episode))) for each in sketch(episode[runs], probes))
        amounts = (offsets + slopes * (reward - means)) * sign
        np.add.at(sums.reshape(-1), places.astype(np.intp) + column, amounts)
    noise = np.ascontiguousarray(sums.T, np.float32)
    del sums, line
    by_episode = _propagated(fit, noise)
    unbiased = np.sqrt(episodes / (episodes - 1))
    start_error = unbiased * start_errors(fit.values, first_states, probes)
    return Factor(by_episode, scale * unbiased, min(episodes - 1, probes), start_error)


def start_errors(values: Floats, first_states: Ints, probes: int) -> Floats:
    """Return, for each probe, the error in the mean value of first states that comes from which ones were drawn."""
    totals, signs, total, known = np.zeros(probes), np.zeros(probes), 0.0, 0
    for start in range(0, len(first_states), 1 << 18):
        states = first_states[start : start + (1 << 18)]
        episodes = np.flatnonzero((states >= 0) & np.isfinite(values[states]))
        (column, sign), worth = sketch(start + episodes, probes), values[states[episodes]]
        totals, signs = totals + sum_by(column, sign * worth, probes), signs + sum_by(column, sign, probes)
        total, known = total + worth.sum(), known + len(episodes)
    return (totals - signs * total / max(known, 1)) / max(known, 1)


def _propagated(fit: Fit, noise: np.ndarray) -> np.ndarray:
    """Replace each row of `noise` by G times it."""
    for rows in _pieces(*noise.shape):
        noise[rows] = fit.valuation.propagate(noise[rows].astype(np.float64), fit.solved)
        progress.report("Error bars", rows.stop / len(noise))
    return noise


def _pieces(probes: int, size: int) -> Iterator[slice]:
    width = max(8, _PROBES_AT_ONCE // size // 8 * 8)
    return (slice(start, min(start + width, probes)) for start in range(0, probes, width))
