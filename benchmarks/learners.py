"""The learners' time for a step: TD(λ) against a NumPy loop, MR against its size, and online ML against TD(λ)."""

import numpy as np
import scipy.sparse as sp
from common import best_time, print_header, print_row

from statevalue import ML, MR, TD, problems

DISCOUNT, TRACE_DECAY, STEP_SIZE = 0.95, 0.9, 0.01


def numpy_td(steps, active, size):
    """TD(λ) as an expert would loop it in NumPy: the trace is scaled lazily, so a step touches 16 features."""
    base, trace, scale, pending, traced = np.zeros(size), np.zeros(size), 1.0, 0.0, []
    for state, reward, following in steps:
        scale *= DISCOUNT * TRACE_DECAY
        if scale < 1e-6:
            recent = np.concatenate(traced[-350:])
            base[recent] += trace[recent] * pending
            trace[recent] *= scale
            scale, pending = 1.0, 0.0
        here, there = active[state], active[following]
        value = base[here].sum() + trace[here].sum() * pending
        surprise = reward + DISCOUNT * (base[there].sum() + trace[there].sum() * pending) - value
        trace[here] += 1 / scale
        base[here] -= pending / scale
        traced.append(here)
        pending += STEP_SIZE * surprise * scale
    return base + trace * pending


def stepwise(learner, steps, *, read=False):
    for state, reward, following in steps:
        learner.update(state, reward, following)
        if read:
            learner.predict([state])
    learner.predict([0])
    return learner


def td_against_numpy(states=10_000, size=100_000):
    random = np.random.default_rng(0)
    active = np.array([random.choice(size, 8, replace=False) for _ in range(states)])
    phi = sp.csr_array((np.ones(active.size), active.ravel(), np.arange(states + 1) * 8), (states, size))
    log = problems.random(states, successors=10).simulate(steps=2_000_000)
    steps = log.head(100_000).select("state", "reward", "next_state").rows()
    options = {"discount": DISCOUNT, "features": phi, "trace_decay": TRACE_DECAY, "step_size": STEP_SIZE}
    loop, expected = best_time(lambda: numpy_td(steps, active, size))
    update, learner = best_time(lambda: stepwise(TD(**options), steps))
    assert np.allclose(learner.weights, expected, atol=1e-6)
    fit, _ = best_time(lambda: TD(**options).fit(log), 5)
    print_header("TD(λ), 8 of 100,000 features", "ns a step", "Against the loop")
    for name, each in {
        "NumPy loop": loop / len(steps),
        "`update`": update / len(steps),
        "`fit`": fit / len(log),
    }.items():
        print_row(name, f"{each * 1e9:,.0f}", f"{loop / len(steps) / each:.1f}×")


def mr_against_size():
    print_header("MR on the Boyan chain: features", "ns a step", "ns a step and feature", "Exact solves")
    for size in (26, 101, 201, 501, 2001):
        chain = problems.boyan(4 * size - 3)
        log = chain.simulate(steps=200_000)
        seconds, learner = best_time(
            lambda chain=chain, log=log: MR(discount=1, features=chain.features, initial=0).fit(log)
        )
        each = seconds / len(log) * 1e9
        print_row(f"{size:,}", f"{each:,.0f}", f"{each / size:.1f}", learner.exact_solves)


def online_ml_against_td():
    print_header("Online ML, random problem: states", "Values read", "ML, ns a step", "TD(λ), ns a step", "Ratio")
    for states, length in ((1000, 200_000), (1_000_000, 1_000_000)):
        steps = (
            problems.random(states, successors=5).simulate(steps=length).select("state", "reward", "next_state").rows()
        )
        for read in (False, True):
            ml, td = (
                best_time(lambda learner=learner, steps=steps, read=read: stepwise(learner, steps, read=read), 1)[0]
                / length
                for learner in (ML(discount=DISCOUNT), TD(discount=DISCOUNT, trace_decay=TRACE_DECAY))
            )
            when = "after every step" if read else "at the end"
            print_row(f"{states:,}", when, f"{ml * 1e9:,.0f}", f"{td * 1e9:,.0f}", f"{ml / td:.1f}×")


if __name__ == "__main__":
    td_against_numpy()
    mr_against_size()
    online_ml_against_td()
