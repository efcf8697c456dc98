"""The learners against the NumPy that a researcher would write. Usage: learner_peers.py [PART ...]

Each peer's answer is checked against ours. Times leave out compiling, which the last part measures.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from common import STATEVALUE, best_time, print_header, print_row, race, run, write_log

import statevalue
from statevalue import ILSTD, LSTD, MR, TD, MonteCarlo, TileCoding, problems

DISCOUNT = 0.95
EPISODE = 100  # steps


def versus(name, ours, peer, steps, repeats=5):
    (our_seconds, found), (peer_seconds, expected) = best_time(ours, repeats), best_time(peer, repeats)
    assert np.allclose(found, expected, rtol=1e-5, atol=1e-7), name
    each = (f"{seconds / steps * 1e6:.3g}" for seconds in (our_seconds, peer_seconds))
    print_row(name, *each, f"{peer_seconds / our_seconds:.1f}×")


def header(title):
    print_header(title, "Ours, µs a step", "NumPy", "As fast")


def walk(steps, width, seed=0):
    """Points in the unit box, in episodes that end."""
    random = np.random.default_rng(seed)
    points = random.random((steps + 1, width))
    ends = np.arange(1, steps + 1) % EPISODE == 0
    return {"state": points[:-1], "reward": random.random(steps), "next_state": points[1:], "terminated": ends}


def numpy_lstd(here, there, log):
    differences = here - DISCOUNT * ~log["terminated"][:, None] * there
    return np.linalg.solve(here.T @ differences, here.T @ log["reward"])


def numpy_regression(features, log):
    returns = log["reward"].reshape(-1, EPISODE).copy()
    for step in reversed(range(EPISODE - 1)):
        returns[:, step] += DISCOUNT * returns[:, step + 1]
    return np.linalg.solve(features.T @ features, features.T @ returns.ravel())


def numpy_td(features_of, log, size, trace_decay, step_size):
    weights, trace = np.zeros(size), np.zeros(size)
    for state, reward, following, ends in zip(*log.values(), strict=True):
        here = features_of(state)
        surprise = reward - weights @ here + (0 if ends else DISCOUNT * (weights @ features_of(following)))
        if trace_decay:
            trace = DISCOUNT * trace_decay * trace + here
            weights += step_size * surprise * trace
            if ends:
                trace[:] = 0
        else:
            weights += step_size * surprise * here
    return weights


def stepwise(learner, log):
    for step in zip(*log.values(), strict=True):
        learner.update(*step)
    return learner.weights


def fitted(kind, features, log):
    return lambda: kind(discount=DISCOUNT, features=features).fit(log).weights


def least_squares(steps=100_000):
    header("256 dense features")
    log = walk(steps, 256)
    versus(
        "LSTD, own vectors",
        fitted(LSTD, "identity", log),
        lambda: numpy_lstd(log["state"], log["next_state"], log),
        steps,
    )
    versus(
        "Regression, own vectors",
        fitted(MonteCarlo, "identity", log),
        lambda: numpy_regression(log["state"], log),
        steps,
    )
    plane = walk(steps, 2)
    angles = np.pi * np.array(np.unravel_index(np.arange(256), (16, 16)))

    asked = plane["state"][:100]  # these features nearly depend on one another, so only the values are pinned down

    def with_cosines():
        weights = numpy_lstd(np.cos(plane["state"] @ angles), np.cos(plane["next_state"] @ angles), plane)
        return np.cos(asked @ angles) @ weights

    def with_fourier():
        return LSTD(discount=DISCOUNT, features=statevalue.Fourier([0, 0], [1, 1], 15)).fit(plane).predict(asked)

    versus("LSTD, Fourier", with_fourier, with_cosines, steps, 3)
    matrix = np.random.default_rng(1).random((5000, 256))
    states = np.random.default_rng(2).integers(5000, size=steps + 1)
    rows = log | {"state": states[:-1], "next_state": states[1:]}
    versus(
        "LSTD, a matrix",
        fitted(LSTD, matrix, rows),
        lambda: numpy_lstd(matrix[states[:-1]], matrix[states[1:]], rows),
        steps,
    )


def memory():
    print_header("Peak MB with 256 Fourier features", "100,000 steps", "1,000,000 steps")
    for kind in ("LSTD", "MonteCarlo"):
        script = (
            "import sys, statevalue as sv; from learner_peers import walk; "
            f"sv.{kind}(discount=0.95, features=sv.Fourier([0, 0], [1, 1], 15)).fit(walk(int(sys.argv[1]), 2)).weights"
        )
        runs = [
            run([sys.executable, "-c", script, steps], PYTHONPATH=str(Path(__file__).parent))
            for steps in (10**5, 10**6)
        ]
        print_row(kind, *(f"{each.megabytes:,.0f}" for each in runs))


def dense_td(steps=30_000):
    header("TD with 256 dense features")
    log = walk(steps, 256)
    for trace_decay in (0, 0.9):
        options = {"discount": DISCOUNT, "features": "identity", "trace_decay": trace_decay, "step_size": 0.001}

        def peer(trace_decay=trace_decay):
            return numpy_td(lambda state: state, log, 256, trace_decay, 0.001)

        versus(f"`fit`, λ = {trace_decay}", lambda options=options: TD(**options).fit(log).weights, peer, steps)
        versus(f"`update`, λ = {trace_decay}", lambda options=options: stepwise(TD(**options), log), peer, steps)


def tiles(steps=30_000):
    header("TD with 8 tilings")
    log = walk(steps, 2)
    shifts = np.outer(np.arange(8), [1, 3]) % 8 / 8
    strides, offsets = np.array([9, 1]), np.arange(8) * 81
    low, span = np.zeros(2), np.ones(2)

    def cells(state):
        return ((state - low) / span * 8 + shifts).astype(int) @ strides + offsets

    def peer():
        weights = np.zeros(648)
        for state, reward, following, ends in zip(*log.values(), strict=True):
            here = cells(state)
            target = reward if ends else reward + DISCOUNT * weights[cells(following)].sum()
            weights[here] += 0.01 * (target - weights[here].sum())
        return weights

    def new():
        return TD(discount=DISCOUNT, features=TileCoding([0, 0], [1, 1], 8, 8), step_size=0.01)

    versus("`update`", lambda: stepwise(new(), log), peer, steps)
    learner = new().fit(log)
    weights, states = learner.weights, log["state"]
    one_by_one = (
        lambda: [learner.predict([each])[0] for each in states],
        lambda: [weights[cells(each)].sum() for each in states],
    )
    versus("`predict`, one state", *one_by_one, steps)
    versus(
        "`predict`, all", lambda: learner.predict(states), lambda: weights[cells(states[:, None])].sum(axis=1), steps
    )


def short_episodes():
    header("`partial_fit` for each episode of 20 steps")
    log = problems.random(100, ending=0.05).simulate(episodes=1000)
    frames = log.partition_by("episode")
    matrix = np.random.default_rng(0).random((100, 16))

    def columns_of(frame):
        return (
            frame["state"].to_numpy(),
            frame["reward"].to_numpy(),
            frame["next_state"].fill_null(0).to_numpy(),
            frame["terminated"].to_numpy(),
        )

    def peer_lstd():
        a, b = np.zeros((16, 16)), np.zeros(16)
        for state, reward, following, ends in map(columns_of, frames):
            here = matrix[state]
            a += here.T @ (here - DISCOUNT * ~ends[:, None] * matrix[following])
            b += here.T @ reward
        return np.linalg.solve(a, b)

    def peer_td():
        values, trace = np.zeros(100), np.zeros(100)
        for columns in map(columns_of, frames):
            trace[:] = 0
            for state, reward, following, ends in zip(*columns, strict=True):
                trace *= DISCOUNT * 0.9
                trace[state] += 1
                values += 0.05 * (reward + (0 if ends else DISCOUNT * values[following]) - values[state]) * trace
        return values

    def in_pieces(learner):
        for frame in frames:
            learner.partial_fit(frame)
        return learner.weights

    versus("TD(λ), a table", lambda: in_pieces(TD(discount=DISCOUNT, trace_decay=0.9)), peer_td, len(log))
    versus("LSTD, 16 features", lambda: in_pieces(LSTD(discount=DISCOUNT, features=matrix)), peer_lstd, len(log))


def environments(count=8, rounds=3000):
    header(f"{count} environments side by side")
    random = np.random.default_rng(0)
    states, rewards = random.integers(1000, size=(rounds + 1, count)), random.random((rounds, count))

    def ours():
        learner = TD(discount=DISCOUNT, features=sp.eye_array(1000), trace_decay=0.9)
        for t in range(rounds):
            learner.update(states[t], rewards[t], states[t + 1])
        return learner.weights

    def peer():
        values, traces = np.zeros(1000), np.zeros((count, 1000))
        for t in range(rounds):
            traces *= DISCOUNT * 0.9
            for trace, state, reward, following in zip(traces, states[t], rewards[t], states[t + 1], strict=True):
                trace[state] += 1
                values += 0.05 * (reward + DISCOUNT * values[following] - values[state]) * trace
        return values

    versus("TD(λ), 1,000 states", ours, peer, count * rounds)


def few_of_many():
    print_header("µs a step, with 26 features seen", "Of 26", "Of 1,000,000")
    chain = problems.boyan(101)
    log = chain.simulate(steps=100_000)
    rows = chain.features.rows(np.arange(101))
    spread = sp.csr_array((rows.data, rows.indices * 38_000, rows.indptr), (101, 1_000_000))
    for kind in (MR, ILSTD):
        times = [
            best_time(lambda kind=kind, each=each: kind(discount=1, features=each, initial=0).fit(log).predict([0]))[0]
            for each in (rows, spread)
        ]
        print_row(kind.__name__, *(f"{seconds / len(log) * 1e6:.2g}" for seconds in times))


def commands():
    print_header("`estimate`, 200,000 rows, 20,000 states", "Seconds", "Times `ml`")
    with tempfile.TemporaryDirectory() as folder:
        path = write_log(Path(folder) / "log.csv", 200_000, states=20_000)
        command = [*STATEVALUE, "estimate", path, "--discount", DISCOUNT, "--last-row", "ends", "--method"]
        runs = race({name: [*command, name] for name in ("ml", "mr", "ilstd")}, 3)
    for name, each in runs.items():
        assert np.allclose(each.values(), runs["ml"].values(), rtol=1e-4, equal_nan=True)
        print_row(name, f"{each.seconds:.2g}", f"{each.seconds / runs['ml'].seconds:.1f}×")


def compiling():
    print_header("A first `update` and `predict`", "Seconds with no cache", "With it")
    script = (
        "import sys, time, statevalue; kind = getattr(statevalue, sys.argv[1]); started = time.perf_counter(); "
        "learner = kind(discount=0.9); learner.update(0, 1.0, None, True); learner.predict([0, 0]); "
        "print(time.perf_counter() - started)"
    )
    for kind in ("TD", "MonteCarlo", "LSTD", "RecursiveLSTD", "ILSTD", "MR", "TrueOnlineTD", "TDC"):
        if hasattr(statevalue, kind):
            with tempfile.TemporaryDirectory() as cache:
                runs = [run([sys.executable, "-c", script, kind], NUMBA_CACHE_DIR=cache) for _ in range(2)]
            print_row(kind, *(f"{float(each.output):.1f}" for each in runs))


PARTS = [least_squares, memory, dense_td, tiles, short_episodes, environments, few_of_many, commands, compiling]

if __name__ == "__main__":
    for part in PARTS:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
