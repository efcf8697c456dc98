"""Hidden types."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import optimize, special

import statevalue
from statevalue import InputError
from tests.common import businesses
from tests.common.coverage import LOGS, least_coverage


def two_kinds(customers=4000, months=18, churn=(0.3, 0.04), seed=0):
    random = np.random.default_rng(seed)
    return businesses.one_plan(random.choice(churn, customers)).log(random, months)


LOG = two_kinds()
REFUNDED = LOG.with_columns(pl.col("reward") - 100 * pl.col("terminated"))


@pytest.fixture(scope="module")
def result():
    return statevalue.estimate(LOG, discount=1)


def test_two_types_match_a_direct_fit_of_two_geometric_lifetimes(result):
    lives = LOG.group_by("episode").agg(months=pl.len(), left=pl.col("terminated").sum())
    months, left = lives["months"].to_numpy()[:, None], lives["left"].to_numpy()[:, None]

    def joint(point):
        share, churn = np.array([point[0], 1 - point[0]]), point[1:]
        return share * churn**left * (1 - churn) ** (months - left)

    def loss(point):
        return -np.log(joint(point).sum(axis=1)).sum()

    best = optimize.minimize(loss, [0.5, 0.3, 0.04], bounds=[(0.001, 0.999)] * 3, tol=1e-12).x
    worth = 10 / best[1:]
    membership = joint(best) / joint(best).sum(axis=1, keepdims=True)
    assert result.new_episode().value == pytest.approx(best[0] * worth[0] + (1 - best[0]) * worth[1], rel=0.03)
    assert result["paid"] == pytest.approx((membership * worth).sum() / len(months), rel=0.03)
    assert [each.share for each in result.types] == pytest.approx([best[0], 1 - best[0]], abs=0.02)
    assert [each.lifetime for each in result.types] == pytest.approx(1 / best[1:], rel=0.05)
    assert [each.value for each in result.types] == pytest.approx(worth, rel=0.05)


def test_the_summary_describes_the_types_and_gives_the_plain_figure(result):
    plain = statevalue.estimate(LOG, discount=1, types=1)
    assert list(result.summary.facts)[:4] == ["New episode", "Types", "Type 1", "Type 2"]
    assert str(plain.new_episode()) in result.summary.facts["Types"]
    assert result.new_episode().lower < 10 * (1 / 0.3 + 1 / 0.04) / 2 < result.new_episode().upper
    assert pickle.loads(pickle.dumps(result)).types == result.types


@pytest.mark.parametrize("options", [{"types": 1}, {"method": "ml"}])
def test_the_first_papers_estimator_is_still_there(options):
    plain = statevalue.estimate(LOG, discount=1, **options)
    assert plain["paid"] == pytest.approx(10 * LOG.height / LOG["terminated"].sum())
    assert plain.types == []


def test_nothing_but_the_log_decides_the_values(result):
    shuffled = LOG.sample(fraction=1, shuffle=True, seed=0)
    halves = [statevalue.count(part) for part in LOG.with_columns(late=pl.col("time") > 8).partition_by("late")]
    assert statevalue.estimate(shuffled, discount=1, stderr=False, batch_size=999).values == pytest.approx(
        result.values
    )
    counted = statevalue.estimate(halves, discount=1, files="one-log")
    assert [*counted.values, *counted.upper] == pytest.approx([*result.values, *result.upper], rel=1e-5)


def test_another_method_says_that_it_leaves_them_out():
    assert "hidden types" in str(statevalue.estimate(LOG, discount=1, method="mc", stderr=False).summary)


def test_types_do_not_take_over_where_they_change_little():
    assert statevalue.estimate(two_kinds(months=None), discount=1).types == []  # nobody is cut
    assert statevalue.estimate(LOG, discount=0)["paid"] == pytest.approx(10)


def test_a_sample_of_a_large_log_finds_them():
    found = statevalue.estimate(two_kinds(customers=100_000), discount=1)
    assert "by a sample of" in found.summary.facts["Types"]
    assert found.new_episode().value == pytest.approx(10 * (1 / 0.3 + 1 / 0.04) / 2, rel=0.05)


def test_types_that_differ_in_reaching_a_goal():
    """Loans default at 20% or 0.5% a month, and all are repaid at 5%."""
    random = np.random.default_rng(0)
    risk = random.choice([0.2, 0.005], 4000)
    months = random.geometric(risk + 0.05)
    last = np.where(random.random(4000) < risk / (risk + 0.05), "default", "repaid")
    watched = random.integers(1, 19, 4000)
    paths = [(["current"] * each + [end])[: seen + 1] for each, end, seen in zip(months, last, watched, strict=True)]
    options = {"discount": 1, "goal": "default", "terminal": "repaid", "last_row": "cut"}
    truth = (0.2 / 0.25 + 0.005 / 0.055) / 2
    assert statevalue.estimate(paths, **options).new_episode().value == pytest.approx(truth, abs=0.04)
    assert statevalue.estimate(paths, types=1, **options).new_episode().lower > truth


def test_a_refund_on_leaving_is_paid_once_by_every_type(result):
    refunded = statevalue.estimate(REFUNDED, discount=1)
    assert refunded.new_episode().value == pytest.approx(result.new_episode().value - 100)
    assert refunded.new_episode().stderr <= 1.4 * result.new_episode().stderr
    with_two, without = (statevalue.estimate(log, discount=1, types=2) for log in (REFUNDED, LOG))
    assert with_two.new_episode().stderr == pytest.approx(without.new_episode().stderr, rel=1e-4)


def test_types_may_spend_differently():
    random = np.random.default_rng(0)
    is_fickle = random.random(20_000) < 0.5
    log = businesses.one_plan(np.where(is_fickle, 0.3, 0.04)).log(random, 18)
    found = statevalue.estimate(
        log.with_columns(reward=np.where(is_fickle, 100.0, 10)[log["episode"]]), discount=1, types=2
    )
    assert [each.value / each.lifetime for each in found.types] == pytest.approx([100, 10], abs=4)


def test_the_loyal_who_were_there_already_are_not_taken_for_new():
    log = two_kinds(customers=20_000, months=120).filter(pl.col("time") >= 102)
    found = statevalue.estimate(log, discount=1, types=2)
    assert found.types[1].share == pytest.approx(0.5, abs=0.06)


def test_types_do_not_run_on_past_the_end_of_a_contract():
    log = LOG.with_columns(age=pl.col("time").rank().over("episode")).filter(pl.col("age") <= 12)
    log = log.with_columns(pl.col("terminated") | (pl.col("age") == 12)).drop("age")
    assert statevalue.estimate(log, discount=1).types == []


def test_types_show_among_many_states():
    state = np.random.default_rng(0).integers(300, size=LOG.height)
    found = statevalue.estimate(LOG.with_columns(state=state), discount=1, stderr=False)
    assert [each.lifetime for each in found.types] == pytest.approx([1 / 0.3, 1 / 0.04], rel=0.4)


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (LOG, {"types": 0}, "whole number from 1 to 8"),
        (LOG, {"types": 2.5}, "whole number"),
        (LOG, {"types": 2, "method": "td"}, "all episodes as alike"),
        (LOG.filter(pl.col("episode") < 6), {"types": 2}, "at least 10 episodes"),
        ({"state": ["a"], "next_state": ["a"], "reward": [1], "count": [9]}, {"types": 2}, "whole episodes"),
        ({"episode": range(20), "state": ["won"] * 20}, {"types": 2, "goal": "won"}, "nothing to go by"),
    ],
)
def test_types_that_cannot_be_fitted_are_refused(log, options, words):
    with pytest.raises(InputError, match=words):
        statevalue.estimate(log, discount=0.9, **options)


def test_on_the_command_line(estimate_text):
    outcome = estimate_text(LOG.write_csv(), "--discount", 1, "--types", 2, "--no-stderr")
    assert "Type 2: " in outcome.err


@pytest.mark.slow
def test_intervals_allow_for_the_types():
    found = businesses.judge(businesses.two_kinds, LOGS, customers=1500, months=18, churn=(0.3, 0.04))
    assert found.coverage >= least_coverage(LOGS)
    assert abs(found.bias) < 0.05


@pytest.mark.slow
def test_types_seldom_take_over_from_a_true_chain():
    assert businesses.judge(businesses.alike_customers, 200, customers=400, months=18).with_types <= 0.01


def test_customers_who_differ_by_degrees():
    """Under Beta(3, 12) churn the chance of staying for t months is B(3, 12 + t) / B(3, 12)."""
    random = np.random.default_rng(0)
    log = businesses.one_plan(random.beta(3, 12, 30_000)).log(random, 24)
    found = statevalue.estimate(log, horizon=60)
    truth = 10 * special.beta(3, 12 + np.arange(60)).sum() / special.beta(3, 12)
    assert found.new_episode().lower < truth < found.new_episode().upper < 1.1 * truth
    assert [each.share for each in found.types] == pytest.approx([1 / 3] * 3)
    assert np.mean([each.value for each in found.types]) == pytest.approx(found.new_episode().value)


def test_alike_customers_keep_their_estimate_but_not_their_interval():
    log = two_kinds(customers=600, months=8, churn=(0.1,))
    averaged, plain = (statevalue.estimate(log, discount=1, types=types).new_episode() for types in ("auto", 1))
    assert (averaged.value, averaged.lower) == pytest.approx((plain.value, plain.lower))
    assert averaged.upper > 1.03 * plain.upper


def test_the_loyal_may_be_a_hundred_times_as_loyal():
    found = statevalue.estimate(two_kinds(churn=(0.4, 0.004)), discount=1).new_episode()
    assert found.lower < 10 * (1 / 0.4 + 1 / 0.004) / 2 < found.upper


def test_a_lifetime_that_the_log_cannot_bound_is_refused():
    """The mean of one over a Beta(0.5, 3) chance is infinite."""
    random = np.random.default_rng(0)
    log = businesses.one_plan(np.maximum(random.beta(0.5, 3, 10_000), 1e-6)).log(random, 36)
    with pytest.raises(InputError, match=r"cannot say how long.*horizon"):
        statevalue.estimate(log, discount=1)
    truth = 10 * special.beta(0.5, 3 + np.arange(60)).sum() / special.beta(0.5, 3)
    assert statevalue.estimate(log, horizon=60).new_episode().value == pytest.approx(truth, rel=0.04)


def test_open_episodes_outside_the_sample_are_not_taken_as_new():
    """Half of 160,000 customers leave at 2% a step and half at 50%, so those who are left after 12 are loyal."""
    lifetime = np.random.default_rng(0).geometric(np.repeat([0.02, 0.5], 80_000))
    episode = np.arange(len(lifetime)).repeat(np.minimum(lifetime, 12))
    ends = (np.diff(episode, append=-1) != 0) & (lifetime[episode] <= 12)
    counts = statevalue.count(pl.DataFrame({"episode": episode, "state": "plan", "reward": 10, "terminated": ends}))
    loyal = np.count_nonzero(lifetime[:80_000] > 12)
    assert statevalue.score(counts, discount=0.9).total.value == pytest.approx(loyal * 9 / (1 - 0.9 * 0.98), rel=0.03)
    ahead = statevalue.forecast(counts, steps=6).total
    assert ahead.value == pytest.approx(loyal * 10 * (0.98 ** np.arange(6)).sum(), rel=0.03)
