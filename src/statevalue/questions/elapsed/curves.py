"""Sets the fitted chance of being in each state over time beside the Aalen-Johansen estimate from the log itself."""

import numpy as np

from statevalue._support.arrays import Floats, first_of_runs, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.logs.steps import ENDED
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.durations.chain import DurationChain, Flows, Terms
from statevalue.models.durations.sojourns import Sojourns
from statevalue.output.curves import Curves
from statevalue.questions.elapsed.inquiry import DurationInquiry

_NEARLY_ALL = 0.98  # with no horizon, the picture runs until so many of the log's episodes are out of sight


def whereabouts(chain: DurationChain, flows: Flows) -> Floats:
    """Return the chances by state, time and column. A terminal state is kept to, and a last row has other endings."""
    layout = chain.layout
    present = flows.entered - flows.left * ~layout.is_terminal[:, None]
    by_state = layout.by_state(np.moveaxis(present, 1, 0))
    return np.concatenate([by_state, 1 - by_state.sum(axis=0, keepdims=True)])


def curves_of(inquiry: DurationInquiry, horizon: float | None) -> Curves:
    stays = _first_walks(inquiry.evidence)
    end = horizon or float(np.quantile((stays.age + stays.wait)[stays.outcome < 0], _NEARLY_ALL)) or 1.0
    chain = inquiry.fit.chain(Terms(time=end, tick=inquiry.time_spec.tick))
    grid = chain.grid(end)
    entering = np.tile(chain.layout.of_new(chain.starts)[:, None], (grid.steps + 1, 1, 1))
    fitted = whereabouts(chain, chain.flows(grid, entering))[..., 0].T
    logged = _aalen_johansen(stays, inquiry.evidence, grid.times)
    unit = inquiry.time_spec.shown_unit
    times = grid.times / inquiry.time_spec.length_of(unit)
    return Curves.of(times, unit.counted(), inquiry.evidence.states, np.clip(fitted, 0, 1), logged)


def _first_walks(evidence: Evidence) -> Sojourns:
    """Those of the sample's new episodes. The column `count` is 1 for each one's first stay, and else 0."""
    sample = evidence.sample
    assert sample is not None
    steps = sample.steps
    is_first = first_of_runs(steps.episode)
    walk = np.cumsum(sample.walks(evidence.states).starts)
    is_kept = (walk == walk[is_first][steps.episode]) & (sample.first_states >= 0)[steps.episode]
    stays = Sojourns.of(steps, evidence.time_spec)
    stays.count = is_first.astype(np.float64)
    return stays.take(is_kept)


def _aalen_johansen(stays: Sojourns, evidence: Evidence, times: Floats) -> Floats:
    """At each move, the mover's state passes on one part in so many as are at risk in it."""
    size, is_terminal = len(evidence.states), evidence.states.absorbing.is_terminal
    at_risk = sum_by(stays.state, stays.count, size + 1)
    chance = at_risk / at_risk.sum()
    stays = stays.take(~is_terminal[stays.state])
    when = stays.age + stays.wait
    order = np.lexsort((~stays.is_finished, when.astype(np.float32)))
    source, target = stays.state[order].tolist(), stays.outcome[order].tolist()
    chances = np.full((len(times), size + 1), np.nan)
    done = 0
    for step, due in enumerate(np.searchsorted(np.maximum.accumulate(when[order]), times * (1 + ROUNDING), "right")):
        for state, outcome in zip(source[done:due], target[done:due], strict=True):
            if outcome >= ENDED:  # which as an index is the last column
                passed = chance[state] / max(at_risk[state], 1)
                chance[state] -= passed
                chance[outcome] += passed
                at_risk[outcome] += 1
            at_risk[state] -= 1
        done = due
        if done < len(source) or chance[:size] @ ~is_terminal < ROUNDING:
            chances[step] = chance
    return chances
