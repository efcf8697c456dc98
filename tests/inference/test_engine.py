"""The one engine for intervals: against finite differences, and by every route to one quantity."""

from functools import partial

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

import statevalue
from statevalue.counts.evidence import gather_evidence
from statevalue.inference.long_logs import StreamedReweighting, draws_by_episode
from statevalue.inference.perturbations import Backup
from statevalue.inference.replicates import EpisodeReplicates
from statevalue.inference.reweighting import Derivatives, Reweighting
from statevalue.inference.uncertain import Estimator, Uncertain
from statevalue.logs.schema.options import LogOptions
from statevalue.markov.matrix import fit_matrix
from tests.common.budget import examples

EPISODES = 60
REPEATS = 6


def walks(seed, episodes, states=3, ending=0.25, longest=6):
    """Rows of (episode, state, reward, next state, terminated, truncated). Walks end in 'won' or 'lost', or are cut."""
    random = np.random.default_rng(seed)
    chances = random.dirichlet(np.full(states, 3.0), states)
    rows = []
    for episode in range(episodes):
        state = int(random.integers(2))
        for step in range(longest):
            ends = random.random() < ending
            following = int(random.choice(states, p=chances[state]))
            name = f"s{following}"
            if ends:
                name = "won" if random.random() < 0.2 + 0.15 * state else "lost"
            reward = round(float(random.gamma(2, 1 + state) + 5 * (name == "won")), 3)
            rows.append((episode, f"s{state}", reward, name, not ends and step == longest - 1))
            state = following
            if ends:
                break
    return pl.DataFrame(rows, ["episode", "state", "reward", "next_state", "truncated"], orient="row")


# Each episode goes the same way several times, so the errors by episode are far the larger.
ONCE = walks(0, EPISODES)
REPEATED = pl.concat([ONCE] * REPEATS).sort("episode", maintain_order=True)
ENDS = {"terminal": ["won", "lost"]}


def _column(name):
    def figures(result):
        table = result.to_polars().sort(pl.col(pl.String, pl.Int64))
        prefix = f"{name}_" if f"{name}_lower" in table.columns else ""
        return table[name].to_numpy(), (table[f"{prefix}upper"] - table[f"{prefix}lower"]).to_numpy()

    return figures


QUESTIONS = {
    "values": (lambda model, **kw: model.values(discount=0.9, **kw), _column("value")),
    "horizon": (lambda model, **kw: model.values(discount=0.9, horizon=3, **kw), _column("value")),
    "steps": (lambda model, **kw: model.visits(**kw), _column("steps")),
    "ending": (lambda model, **kw: model.visits(horizon=4, **kw), _column("ending")),
    "moves": (lambda model, **kw: model.transitions(**kw), _column("probability")),
    "chance": (
        lambda model, **kw: model.what_if(discount=1, chance={("s0", "s1"): "+0.1"}, **kw),
        _column("difference"),
    ),
    "new move": (
        lambda model, **kw: model.what_if(horizon=4, chance={("s0", "won"): 0.5}, **kw),
        _column("difference"),
    ),
    "pay and ending": (
        lambda model, **kw: model.what_if(discount=0.9, ending={"*": "-20%"}, pay={"s1": 9}, **kw),
        _column("difference"),
    ),
    "sensitivities": (lambda model, **kw: model.what_if(horizon=3, **kw), _column("difference")),
    "removal": (lambda model, **kw: model.attribute(**kw), _column("removal_effect")),
    "removal within": (lambda model, **kw: model.attribute(horizon=3, **kw), _column("share")),
    "forecast": (lambda model, **kw: model.forecast(steps=3, new=2, now={"s1": 10}, **kw), _column("reward")),
}
WITHOUT_STARTS = ("values", "horizon", "moves")


@pytest.fixture(scope="module")
def nudged():
    """For each episode, and then for none, a model in which it counts a little more, with where episodes start."""
    first = ONCE.unique("episode", keep="first", maintain_order=True)
    models = []
    for episode in range(EPISODES + 1):
        weight = 1 + 1e-5 * (pl.col("episode") == episode)
        starts = dict(first.group_by("state").agg(weight.sum()).iter_rows())
        models.append((statevalue.fit(ONCE.select("state", "reward", "next_state", count=weight), **ENDS), starts))
    return models


@pytest.mark.parametrize("name", QUESTIONS)
def test_errors_by_episode_are_those_of_finite_differences(name, nudged):
    """The infinitesimal jackknife: the variance is the sum of the squared slopes in each episode's weight."""
    ask, figures = QUESTIONS[name]
    answers = np.array(
        [
            figures(ask(model, stderr=False, **({} if name in WITHOUT_STARTS else {"start": starts})))[0]
            for model, starts in nudged
        ]
    )
    stderr = np.linalg.norm((answers[:-1] - answers[-1]) / 1e-5, axis=0) * np.sqrt(EPISODES / (EPISODES - 1))
    level = 0.001  # so narrow that an interval has no skew
    values, widths = figures(ask(statevalue.fit(REPEATED, after_end="restart", **ENDS), level=level, types=1))
    assert values == pytest.approx(answers[-1], rel=1e-6)
    varies = stderr > 1e-3 * stderr.max()
    assert varies.sum() >= 2
    found = widths[varies] / (2 * stats.t.ppf(0.5 + level / 2, EPISODES - 1))
    assert found == pytest.approx(stderr[varies], rel=0.025)  # heavy tails may leave Student's t 10 degrees of freedom


@given(st.integers(0, 1000))
def test_arithmetic_carries_errors_as_finite_differences_do(seed):
    random = np.random.default_rng(seed)
    estimator = Estimator(4)
    values, errors = random.uniform(1, 2, (2, 5)), random.normal(size=(2, 5, 4))
    matrix = sp.csr_array(random.normal(size=(3, 5)))

    def calculation(x, y):
        parts = [((x * y - 3) / (y + x[::-1])).mapped(matrix), x.dot(y) * y[:2], 1e12 / (2 - -x).sum()]
        return Uncertain.concatenate([part * scale for part, scale in zip(parts, [1, 1, 1e-12], strict=True)])

    found = calculation(
        *(Uncertain.with_errors(*each) for each in zip(values, [{estimator: e} for e in errors], strict=True))
    )
    for replicate in range(4):
        moved = calculation(*map(Uncertain, values + 1e-7 * errors[..., replicate]))
        assert found.along(estimator)[:, replicate] == pytest.approx((moved.value - found.value) / 1e-7, abs=1e-4)


def same(*intervals):
    first, *others = ([each.value, each.lower, each.upper] for each in intervals)
    for number, other in enumerate(others, 1):
        assert other == pytest.approx(first, rel=2e-3, abs=1e-6), number


def of_row(result, state, column):
    row = result.to_polars().filter(state=state).row(0, named=True)
    return statevalue.Interval(row[column], np.nan, row[f"{column}_lower"], row[f"{column}_upper"], 0.95)


LOGS = st.builds(walks, st.integers(0, 10_000), st.sampled_from([12, 40, 300, 1500]), st.sampled_from([2, 5, 30]))
CRITERIA = st.sampled_from([{"discount": 1}, {"discount": 0.8}, {"horizon": 4}])


def shuffled(log):
    """Other ids, in another order."""
    new_id = np.random.default_rng(0).permutation(log["episode"].max() + 1)
    return log.with_columns(episode=new_id[log["episode"]]).sort("episode", maintain_order=True)


@examples(40)
@given(LOGS, CRITERIA, st.sampled_from([0, 3, 1000]))
@example(walks(1, 12, 30), {"discount": 1}, 0)  # one state has no step of its own
def test_every_route_to_a_new_episodes_value_gives_one_interval(log, criterion, cost):
    log = log.with_columns(pl.col("reward") - cost, action=pl.lit("go"))
    options = ENDS | criterion | {"types": 1}
    under_policy = statevalue.estimate(log, policy=lambda _: "go", **options)
    plain = statevalue.estimate(log, **options)
    same(
        plain.new_episode(),
        statevalue.estimate(shuffled(log), **options).new_episode(),
        statevalue.estimate(statevalue.count(log, **ENDS), **options).new_episode(),
        statevalue.fit(log, **ENDS).values(types=1, **criterion).new_episode(),
        statevalue.what_if(log, pay={"*": "+100%"}, **options).new_episode(),
    )
    same(plain.new_episode(), under_policy.new_episode(), under_policy.as_logged())


@examples(40)
@given(LOGS, st.sampled_from([None, 3]))
@example(walks(1, 12, 30), None)  # some states have no step of their own
def test_every_route_to_a_chance_or_a_length_gives_one_interval(log, horizon):
    log = log.drop("reward")
    if "won" not in log["next_state"] or "lost" not in log["next_state"]:
        return
    for options, from_visits in [
        ({"goal": "won", "terminal": "lost"}, lambda visits: of_row(visits, "won", "ending")),
        (ENDS | {"measure": "steps"}, lambda visits: visits.total),
    ]:
        model = statevalue.fit(log, **options)
        same(
            model.values(discount=1, horizon=horizon, types=1).new_episode(),
            from_visits(model.visits(horizon=horizon, types=1)),
        )


@pytest.mark.parametrize("successes", [0, 3, 130])
def test_a_rare_event_has_one_interval_by_every_method(successes):
    outcomes = ["won"] * successes + ["lost"] * (130 - successes) + ["won"] * 50 + ["lost"] * 950
    log = pl.DataFrame(
        {"episode": range(1130), "state": ["safe"] * 130 + ["risky"] * 1000, "next_state": outcomes, "action": "go"}
    )
    options = {"goal": "won", "terminal": "lost"}
    routes = [{}, {"method": "mc"}, {"method": "lstd"}, {"policy": lambda _: "go"}, {"horizon": 1}]
    found = [statevalue.estimate(log, discount=1, **options, **route).interval("safe") for route in routes]
    found.append(of_row(statevalue.visits(log, start="safe", **options), "won", "ending"))
    found.append(of_row(statevalue.visits(log, start="safe", **ENDS), "won", "ending"))
    found.append(of_row(statevalue.forecast(log, steps=1, now="safe", **options), "won", "episodes"))
    if successes:
        row = (
            statevalue.transitions(log, **options).to_polars().filter(state="safe", next_state="won").row(0, named=True)
        )
        found.append(statevalue.Interval(row["probability"], np.nan, row["lower"], row["upper"], 0.95))
    same(*found)
    wilson = stats.binomtest(successes, 130).proportion_ci(method="wilson")
    assert [found[0].lower, found[0].upper] == pytest.approx(list(wilson), abs=0.004)


@pytest.mark.parametrize("criterion", [{"horizon": 2}, {"horizon": 5}, {"discount": 1}])
@pytest.mark.parametrize("is_chance", [True, False])
def test_one_step_to_a_risky_state_keeps_the_allowance_for_a_rare_event(criterion, is_chance):
    """130 steps with no win cannot rule out a direct chance of 2%: they would show none 7 times in 100."""
    outcomes = ["risky"] + ["lost"] * 129 + ["won"] * 50 + ["lost"] * 950
    log = pl.DataFrame({"episode": range(1130), "state": ["safe"] * 130 + ["risky"] * 1000, "next_state": outcomes})
    options = {"goal": "won", "terminal": "lost"}
    if not is_chance:
        log, options = log.with_columns(reward=100.0 * (pl.col("next_state") == "won")), ENDS
    found = statevalue.estimate(log, **options, **criterion).interval("safe")
    assert 0.02 < found.upper / (1 if is_chance else 100) < 0.04


@pytest.mark.parametrize(
    "route",
    [
        {},
        {"method": "mc"},
        {"method": "lstd"},
        {"horizon": 3},
        {"policy": lambda _: "a"},
        {"policy": lambda _: "a", "method": "dr"},
    ],
)
def test_the_order_of_episodes_changes_nothing_where_they_share_replicates(route):
    log = walks(1, 3000, states=300)
    log = log.with_columns(action=np.random.default_rng(0).choice(["a", "b"], len(log), p=[0.9, 0.1]))
    first, second = (statevalue.estimate(each, discount=0.9, **ENDS, **route) for each in (log, shuffled(log)))
    assert first.values == pytest.approx(second.values, rel=1e-6, nan_ok=True)
    assert first.stderr == pytest.approx(second.stderr, rel=1e-4, nan_ok=True)


@examples(20)
@given(LOGS, st.sampled_from([0, 3, 1000]))
def test_the_total_of_open_episodes_has_one_interval(log, cost):
    """With a cost of 3, a state's rewards have both signs, whatever their mean."""
    log = log.with_columns(pl.col("reward") - cost)
    if log["truncated"].any():
        model = statevalue.fit(log, **ENDS)
        same(model.score(horizon=4, types=1).total, model.forecast(steps=4, types=1).total)


def test_every_route_reaches_to_the_rarest_ending_of_a_loop_that_never_ended():
    lengths = np.append(np.random.default_rng(0).geometric(0.2, 60), [3, 3, 3])
    episode = np.arange(63).repeat(lengths)
    is_last = np.append(np.diff(episode) > 0, True)
    state = np.where(episode < 60, "usual", "loyal")
    log = pl.DataFrame({"episode": episode, "state": state, "terminated": is_last & (episode < 60)})
    paid = log.with_columns(reward=1.0, action=pl.lit("go"))
    plain = statevalue.estimate(paid, discount=1, types=1).interval("loyal")
    # The rate of ending is exponential under the prior, and the longest lifetime is one over its 2.5% quantile.
    assert plain.upper == pytest.approx(plain.value / -np.log(0.975))
    others = [
        statevalue.estimate(paid, discount=1, types=1, policy=lambda _: "go").interval("loyal"),
        statevalue.estimate(paid, discount=1, method="mc").interval("loyal"),
        statevalue.visits(log, start="loyal", types=1).total,
    ]
    assert [each.upper - each.value for each in others] == pytest.approx([plain.upper - plain.value] * 3, rel=1e-4)


@examples(20)
@given(LOGS, st.integers(0, 1000))
def test_a_streamed_log_perturbs_a_chain_as_one_in_memory_does(log, seed):
    evidence = gather_evidence(log, LogOptions(**ENDS))
    matrix = fit_matrix(evidence.transitions, evidence.states.absorbing, discount=0.9)
    derivatives = Derivatives(matrix, weighs_rewards=False)
    episodes = EpisodeReplicates.of(evidence.episodes, len(matrix), 64)
    draws = partial(draws_by_episode, derivatives, evidence.replayed, episodes)
    in_memory = Reweighting(episodes.estimator, derivatives, draws, len(log))
    streamed = StreamedReweighting(derivatives, evidence.replayed, episodes)
    values, occupancy = np.random.default_rng(seed).normal(size=(2, len(matrix)))
    found = np.zeros((2, 3, len(matrix), episodes.estimator.replicates), np.float32)
    for perturbation, (of_backup, going_on, arriving) in zip((in_memory, streamed), found, strict=True):
        perturbation.add_to_backup(Backup(matrix, values, 0.9), of_backup, 2.0)
        perturbation.add_to_flow(occupancy, going_on, arriving)
    assert found[0, 0].any()
    np.testing.assert_allclose(found[1], found[0], atol=1e-5)


@pytest.mark.parametrize("scale", [1e-100, 1e-46, 1e40, 1e100])
@pytest.mark.parametrize("first_states", [["s0"], ["s0", "s1"]], ids=str)
def test_the_unit_of_the_rewards_changes_no_interval(scale, first_states):
    log = ONCE.filter(pl.col("state").first().over("episode").is_in(first_states)).with_columns(action=pl.lit("go"))

    def intervals(scale):
        model = statevalue.fit(log.with_columns(pl.col("reward") * scale), **ENDS)
        results = [model.values(discount=0.9, **route) for route in ({}, {"horizon": 3}, {"policy": lambda _: "go"})]
        results.append(model.what_if(discount=0.9, ending={"s0": "-10%"}))
        found = [each.new_episode() for each in results] + [model.score(discount=0.9).total]
        return np.array([[each.lower, each.upper] for each in found]) / scale

    assert intervals(scale) == pytest.approx(intervals(1), rel=1e-3)
