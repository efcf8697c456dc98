"""Each learner against a few lines of dense NumPy, and the identities between them."""

import numpy as np
import polars as pl
import pytest
from conftest import examples
from hypothesis import assume, given
from hypothesis import strategies as st

import statevalue
from statevalue import ILSTD, LSTD, ML, MR, TD, InputError, MonteCarlo, RecursiveLSTD, problems

seeds, decays = st.integers(0, 10_000), st.sampled_from([0, 0.01, 0.5, 0.95, 1])
few = examples(15)


def close(expected):
    return pytest.approx(expected, rel=1e-7, abs=1e-8)


def case(seed, time_limit=None, ending=0.03):
    random = np.random.default_rng(seed)
    phi = np.vstack([np.eye(5), random.normal(size=(7, 5)) * (random.random((7, 5)) < 0.4)]) / 2
    return problems.random(12, ending=ending, seed=seed).simulate(episodes=12, time_limit=time_limit, seed=seed), phi


def dense_steps(log, phi, discount, trace_decay, replacing=False):
    """Yield the episode, trace, φ − γφ′ and reward of each step."""
    trace = np.zeros(phi.shape[1])
    for episode, state, reward, following, terminated, truncated in log.iter_rows():
        trace = discount * trace_decay * trace
        trace = np.where(phi[state] != 0, phi[state], trace) if replacing else trace + phi[state]
        yield episode, trace, phi[state] - (0 if terminated else discount * phi[following]), reward
        trace = trace * (not (terminated or truncated))


def returns(log, discount):
    total, found = 0, []
    for reward, terminated in log.select("reward", "terminated").reverse().iter_rows():
        total = reward + discount * total * (not terminated)
        found.append(total)
    return np.array(found[::-1])


@few
@given(seeds, decays, st.booleans())
def test_td(seed, trace_decay, replacing):
    log, phi = case(seed, 80)
    weights = np.arange(5.0)
    traces = "replacing" if replacing else "accumulating"
    options = {"trace_decay": trace_decay, "traces": traces, "step_size": 0.02, "step_decay": 5, "initial": weights}
    learner = TD(discount=0.9, features=phi, **options).fit(log)
    for episode, trace, difference, reward in dense_steps(log, phi, 0.9, trace_decay, replacing):
        weights = weights + 0.02 * 5 / (episode + 5) * (reward - difference @ weights) * trace
    assert learner.weights == close(weights)


@few
@given(seeds, decays, st.sampled_from([LSTD, RecursiveLSTD]))
def test_lstd_and_its_running_estimates(seed, trace_decay, kind):
    log, phi = case(seed, 80)
    steps = list(dense_steps(log, phi, 0.9, trace_decay))
    a, b = -np.mean([np.outer(z, d) for _, z, d, _ in steps], axis=0), np.mean([z * r for _, z, _, r in steps], axis=0)
    learner = kind(discount=0.9, features=phi, trace_decay=trace_decay).fit(log)
    assert (learner.A.toarray(), learner.b, learner.weights) == (close(a), close(b), close(np.linalg.solve(-a, b)))
    if kind is RecursiveLSTD:
        assert learner.rule.inverse == pytest.approx(np.linalg.inv(-a * len(steps)), abs=1e-5)


@few
@given(seeds, decays, st.sampled_from([None, 1, 3, "mr"]))
def test_ilstd_and_mr(seed, trace_decay, variant):
    log, phi = case(seed, 8)
    log = log.head(25)  # MR amplifies rounding, so longer runs part ways
    m, b, weights = 0.01 * np.eye(5), np.full(5, 0.1), np.full(5, 0.1)
    for episode, trace, difference, reward in dense_steps(log, phi, 0.9, trace_decay):
        m, b = m + np.outer(trace, difference), b + trace * reward
        for _ in range(variant if isinstance(variant, int) else 1):
            e = b - m @ weights
            step = e @ m @ e / np.sum((m @ e) ** 2) if variant == "mr" else 0.01 * 100 / (episode + 100)
            weights = weights + step * e * (np.arange(5) == np.abs(e).argmax() if isinstance(variant, int) else 1)
    options = {"discount": 0.9, "features": phi, "trace_decay": trace_decay, "initial": 0.1, "prior": (0.01, 0.1)}
    if variant == "mr":
        learner = MR(published=True, **options)
    else:
        learner = ILSTD(coordinates=variant, step_size=0.01, step_decay=100, **options)
    assert learner.fit(log).weights == close(weights)


@few
@given(seeds, st.sampled_from(["every", "first"]))
def test_monte_carlo(seed, visits):
    log, _ = case(seed)
    log = log.with_columns(total=returns(log, 0.9))
    used = log if visits == "every" else log.unique(["episode", "state"], keep="first", maintain_order=True)
    means, stepped = used.group_by("state").agg(pl.mean("total")), np.zeros(12)
    for state, total in used.select("state", "total").iter_rows():
        stepped[state] += 0.1 * (total - stepped[state])
    assert MonteCarlo(discount=0.9, visits=visits).fit(log).predict(means["state"]) == close(means["total"].to_numpy())
    learner = MonteCarlo(discount=0.9, visits=visits, step_size=0.1).fit(log)
    assert learner.predict(means["state"]) == close(stepped[means["state"]])


@few
@given(seeds)
def test_lstd_1_is_monte_carlo_regression(seed):
    log, phi = case(seed)
    regression = np.linalg.lstsq(phi[log["state"]], returns(log, 0.9), rcond=None)[0]
    assert LSTD(discount=0.9, features=phi, trace_decay=1).fit(log).weights == close(regression)
    assert MonteCarlo(discount=0.9, features=phi).fit(log).weights == close(regression)


@few
@given(seeds, st.sampled_from([LSTD, RecursiveLSTD]))
def test_tabular_lstd_0_is_maximum_likelihood(seed, kind):
    # Few steps over many states, so that some are seen only as next states.
    log = problems.random(200, ending=0.1, seed=seed).simulate(steps=60, time_limit=3, seed=seed)
    result = statevalue.estimate(log, discount=0.9)
    assume(not result.to_polars()["note"].str.contains("loop").any())  # only ML doubts a loop seen once
    assert kind(discount=0.9).fit(log).predict(result.states) == pytest.approx(result.values, nan_ok=True)


def test_lstd_on_many_states():
    log = problems.random(8000, successors=4, ending=0.05).simulate(steps=100_000)
    result = statevalue.estimate(log, discount=0.99)
    assert LSTD(discount=0.99).fit(log).predict(result.states) == pytest.approx(result.values, nan_ok=True)


@pytest.mark.parametrize("kind", [LSTD, RecursiveLSTD, MR, MonteCarlo])
def test_dependent_and_badly_scaled_features_give_the_same_values(kind):
    log, phi = case(1)
    awkward = np.hstack([phi, phi[:, :2], phi.sum(axis=1, keepdims=True)]) * [1e-5, 1e5, 1, 1, 1, 1, 1, 1]
    expected = (MonteCarlo if kind is MonteCarlo else LSTD)(discount=0.9, features=phi).fit(log).predict(range(12))
    assert kind(discount=0.9, features=awkward).fit(log).predict(range(12)) == pytest.approx(
        expected, abs=0.05 if kind is MR else 1e-6
    )


@pytest.mark.parametrize("kind", [LSTD, RecursiveLSTD, MR])
def test_loops_at_discount_one(kind):
    log = {"state": ["active"] * 2 + ["gone"] * 3, "reward": [10, 10, 0, 0, 0]}
    assert kind(discount=1).fit(log, last_row="cut").predict(["active", "gone"]) == close([20, 0])
    with pytest.raises(InputError, match="never ends"):
        kind(discount=1).fit(log | {"reward": [1] * 5}, last_row="cut").predict(["active"])


def test_monte_carlo_leaves_out_returns_whose_tail_carries_weight():
    # 0.5¹⁴ is the first power below 1e-4, so the last 13 returns go. The walk is long enough to be learnt in parts.
    log = {"state": np.zeros(70_000, int), "reward": np.ones(70_000)}
    learner = MonteCarlo(discount=0.5)
    for _ in range(70_000):
        learner.update(0, 1, 0)
    assert (learner.left_out, learner.predict([0])[0]) == (13, pytest.approx(2))
    omitted = statevalue.estimate(log, discount=0.5, last_row="cut", method="mc", cut_returns="omit")
    assert "13 returns" in str(omitted.summary)
    assert MonteCarlo(discount=1, cut_returns="keep").fit(log, last_row="cut").predict([0]) == close([35_000.5])
    with pytest.raises(InputError, match="No return is whole"):
        statevalue.estimate(log, discount=1, last_row="cut", method="mc")


@pytest.mark.parametrize(
    ("method", "file", "column"), [("mc", "published", "run_expectancy"), ("mc-first", "expected", "first_visit_mc")]
)
def test_monte_carlo_gives_the_published_baseball_table(cli, data, method, file, column):
    table = pl.read_csv(data / "baseball_2016" / f"{file}.csv")
    log = data / "baseball_2016" / "complete_innings.csv.gz"
    values = cli("estimate", log, "--discount", 1, "--last-row", "ends", "--method", method).values
    assert len(values) == 24
    assert values == pytest.approx(dict(zip(table["state"], table[column], strict=True)), abs=1e-12)


def test_mr_does_not_stall_where_the_published_step_does():
    steps = [("A", 1, "B", False)] * 500 + [("B", 1, "C", False)] * 50 + [("C", 1, None, True)] * 5
    order = np.random.default_rng(0).permutation(len(steps))
    log = pl.DataFrame([steps[i] for i in order], ["state", "reward", "next_state", "terminated"], orient="row")
    assert np.abs(MR(discount=1, published=True).fit(log).weights - [3, 2, 1]).max() > 1
    learner = MR(discount=1).fit(log)
    assert learner.predict(["A", "B", "C"]) == close([3, 2, 1])
    assert learner.rule.weights[:3].sum() == pytest.approx(6)  # the running weights too, with no solve at the read


@pytest.mark.parametrize("cut", [False, True])
def test_mr_ends_beside_lstd_on_the_boyan_chain(cut):
    chain, errors = problems.boyan(101), {LSTD: [], MR: []}
    for seed in range(10):
        log = chain.simulate(episodes=100, seed=seed)
        if cut:  # nine episodes in ten stop early
            length = np.where(np.arange(100) % 10, np.random.default_rng(seed).integers(1, 20, 100), 999)
            log = log.filter(pl.int_range(pl.len()).over("episode") < length[log["episode"]])
        for kind, found in errors.items():
            values = kind(discount=1, features=chain.features).fit(log).predict(range(101))
            found.append(np.sqrt(np.mean((values + 2 * np.arange(100, -1, -1)) ** 2)))
    assert np.mean(errors[MR]) <= 1.1 * np.mean(errors[LSTD])


ONLINE = {
    "ring": (problems.ring(60), 0.95),
    "torus": (problems.torus(100), 0.95),
    "random": (problems.random(30), 0.95),
    "sd": (problems.singh_dayan(), 1),
    "boyan": (problems.boyan(), 1),
}


@pytest.mark.parametrize("name", ONLINE)
@pytest.mark.slow
def test_online_ml_stays_beside_solving_from_scratch(name):
    (problem, discount), squares = ONLINE[name], np.zeros(2)
    truth = problem.values(discount)
    for seed in range(3):
        log, learner = problem.simulate(steps=2500, seed=seed), ML(discount=discount)
        for taken, (_, *step) in enumerate(log.iter_rows(), 1):
            learner.update(*step)
            learner.predict(step[:1])
            if taken > 900 and not taken % 97:
                scratch = statevalue.estimate(log.head(taken), discount=discount)
                errors = np.array([learner.predict(scratch.states), scratch.values]) - truth[scratch.states]
                assert np.array_equal(*np.isnan(errors))
                squares += np.nanmean(errors**2, axis=1)
        assert learner.solve().values == pytest.approx(statevalue.estimate(log, discount=discount).values, nan_ok=True)
    assert np.sqrt(squares[0] / squares[1]) <= 1.1


def test_online_ml_has_no_values_until_something_ends():
    learner = ML(discount=1)
    for _ in range(300):
        learner.update("A", 1, "A")
        assert np.isnan(learner.predict(["A"])).all()
    learner.update("A", 1, None, terminated=True)
    assert learner.predict(["A"]) == close([301])
