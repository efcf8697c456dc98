"""Covariates in the model of purchases."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import statevalue
from statevalue.markov.criterion import Criterion
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.rates import Rates, derivatives
from statevalue.questions.purchases.inquiry import PurchaseInquiry

PERIODS, HORIZON = 40, 20
READ = {"rows": "purchases", "every": 1, "as_of": PERIODS}
# What being referred adds to the logarithms of the rate, of the odds of leaving and of the amount.
BUYING, LEAVING, AMOUNT = 0.6, -0.8, 0.3


def behaviour(is_referred):
    """The median rate, the chances of leaving at once and in each period, and the median amount."""
    at_once, later = (1 / (1 + np.exp(odds - LEAVING * is_referred)) for odds in (1.0, 3.0))
    return 0.2 * np.exp(BUYING * is_referred), at_once, later, 40 * np.exp(AMOUNT * is_referred)


def shop(customers, seed=0):
    """Return a log, and what each customer went on to spend. Rates and amounts are lognormal."""
    random = np.random.default_rng(seed)
    is_referred = random.random(customers) < 0.4
    rate, at_once, later, amount = behaviour(is_referred)
    first = random.uniform(0, PERIODS, customers)
    last = np.where(random.random(customers) < at_once, first, np.floor(first) + random.geometric(later))
    stay = np.minimum(last, PERIODS + HORIZON) - first
    repeats = np.arange(customers).repeat(random.poisson(rate * random.lognormal(0, 0.6, customers) * stay))
    episode = np.append(np.arange(customers), repeats)
    time = np.append(first, first[repeats] + random.random(len(repeats)) * stay[repeats])
    reward = (amount * random.lognormal(0, 0.4, customers))[episode] * random.gamma(4, 1 / 4, len(episode))
    log = pl.DataFrame(
        {
            "episode": episode,
            "time": time,
            "reward": reward,
            "channel": np.where(is_referred, "friend", "ads")[episode],
            "noise": random.normal(size=customers)[episode],
            "region": random.choice(list("abcd"), customers)[episode],
        }
    )
    return log.filter(time < PERIODS).sort("time"), np.bincount(episode, reward * (time >= PERIODS))


def true_value(is_referred):
    """A new customer's first purchase, and their rate times the time for which they are active."""
    rate, at_once, later, amount = behaviour(is_referred)
    in_each_period = np.r_[0.5, np.ones(HORIZON - 1), 0.5]
    active = (1 - at_once) * in_each_period @ (1 - later) ** np.arange(HORIZON + 1)
    return amount * np.exp(0.4**2 / 2) * (1 + rate * np.exp(0.6**2 / 2) * active)


SHOP, LATER = shop(4000)
SMALL = SHOP.filter(pl.col("episode") < 600)


@pytest.fixture(scope="module")
def model():
    return statevalue.fit(SHOP, covariate=["channel", "noise"], **READ)


def error_of(scores):
    table = scores.to_polars()
    return np.sqrt(np.mean((table["value"].to_numpy() - LATER[table["episode"].to_numpy()]) ** 2))


def some_histories():
    everyone = Histories.of(statevalue.fit(SMALL.filter(pl.col("episode") < 30), **READ)._evidence.purchases)
    terms = np.random.default_rng(0).integers(-1, 2, (len(everyone), 2)).astype(float)
    return replace(everyone, terms=terms).take(everyone.order)


RATES = Rates(np.array([-1.0, -0.3, -2.5, -1.5, -1.0, -3.0, 0.5, -0.2, 0.3, 0.7]), most_days=12)


def test_covariates_act_on_a_customer_as_other_parameters_would():
    histories = some_histories()
    found = np.array(RATES.filtered(histories))
    for customer, terms in enumerate(histories.terms):
        buying, leaving = RATES.slopes @ terms
        own = Rates(RATES.parameters[:6] + np.array([buying, 0, leaving, 0, leaving, 0]), RATES.most_days)
        alone = own.filtered(histories.take(np.array([customer])).without_terms())
        assert found[:, customer] == pytest.approx(np.ravel(alone))


def test_the_scores_of_slopes_are_the_likelihoods_derivatives():
    histories = some_histories()
    nearby = [each.filtered(histories).log_likelihood for each in (RATES, *RATES.nudged())]
    for score, nudge in zip(derivatives(nearby, histories.terms), 1e-6 * np.eye(10), strict=True):
        moved = replace(RATES, parameters=RATES.parameters + nudge).filtered(histories).log_likelihood
        assert score == pytest.approx((moved - nearby[0]) / 1e-6, abs=2e-3)


def test_the_slopes_are_recovered(model):
    inquiry = PurchaseInquiry(model._evidence, 0.95)
    assert [term.level for term in inquiry.design.terms] == ["friend", None]
    for ratios, truth in zip(inquiry.ratios(), [BUYING, LEAVING], strict=True):
        assert (np.abs(ratios.slopes - [truth, 0]) < 3 * ratios.stderr).all()
        assert (ratios.stderr < 0.1).all()


def test_a_new_customer_is_worth_what_the_simulation_says(model):
    inquiry = PurchaseInquiry(model._evidence, 0.95)
    (contrast, _), criterion = inquiry.design.contrasts(), Criterion(1.0, (HORIZON,))
    figures = inquiry.new_episodes(criterion, [{0: contrast.base}, {0: contrast.other}, {1: -1}, {1: 1}])
    assert figures.values[:2] == pytest.approx([true_value(0), true_value(1)], rel=0.1)
    gap, of_noise = figures.difference(1, 0, 0.95), figures.difference(3, 2, 0.95)
    assert gap.lower < true_value(1) - true_value(0) < gap.upper
    assert of_noise.lower < 0 < of_noise.upper
    assert of_noise.stderr < figures.bounds(0.95).stderr[2]  # the model's own error is common to both
    at = model.values(horizon=HORIZON, at={"channel": "friend"}).new_episode()
    assert (at.value, at.upper) == pytest.approx((figures.values[1], figures.bounds(0.95).upper[1]))
    averaged = model.values(horizon=HORIZON).new_episode().value
    assert averaged == pytest.approx(0.6 * true_value(0) + 0.4 * true_value(1), rel=0.1)


def test_true_covariates_improve_scores_and_noise_does_no_harm(model):
    plain = error_of(statevalue.score(SHOP, horizon=HORIZON, **READ))
    scores = model.score(horizon=HORIZON)
    assert error_of(scores) < 0.99 * plain
    assert "episodes better than none" in scores.summary.facts["Covariates"]
    noisy = statevalue.score(SHOP, horizon=HORIZON, covariate=["noise", "region"], **READ)
    assert error_of(noisy) < 1.005 * plain
    assert "no better than none" in noisy.summary.facts["Covariates"]


@pytest.mark.parametrize("at", [None, {"channel": "friend"}])
def test_the_commands_agree(model, at):
    scores, values = model.score(horizon=HORIZON, at=at), model.values(horizon=HORIZON, at=at)
    for state, mean in scores.to_polars().group_by("state").agg(pl.mean("value")).iter_rows():
        assert values[state] == pytest.approx(mean)
    assert model.forecast(steps=HORIZON, at=at).total.value == pytest.approx(scores.total.value)


def test_at_changes_only_those_who_differ_from_it_and_leaves_the_fit_alone(model):
    before = model.score(horizon=HORIZON).to_polars()
    changed = model.score(horizon=HORIZON, at={"channel": "friend"}).to_polars()["value"]
    is_referred = before["episode"].is_in(SHOP.filter(channel="friend")["episode"].to_list())
    assert changed.filter(is_referred).to_numpy() == pytest.approx(before["value"].filter(is_referred).to_numpy())
    assert changed.filter(~is_referred).sum() > 1.2 * before["value"].filter(~is_referred).sum()
    assert model.score(horizon=HORIZON).to_polars().equals(before)


def test_a_large_ridge_takes_the_effects_away():
    model = statevalue.fit(SMALL, covariate="channel", **READ)
    plain = statevalue.score(SMALL, horizon=HORIZON, **READ).to_polars()["value"].to_numpy()
    for ridge, is_alike in [(1, False), (1e9, True)]:
        values = model.score(horizon=HORIZON, ridge=ridge).to_polars()["value"].to_numpy()
        assert np.allclose(values, plain, rtol=0.1, atol=2) == is_alike


@pytest.mark.parametrize("ridge", [0, 1])
def test_a_level_that_never_buys_again_is_worth_its_first_purchase(ridge):
    is_gift = (pl.len().over("episode") == 1) & (pl.col("episode") % 2 == 0)
    log = SMALL.with_columns(kind=pl.when(is_gift).then(pl.lit("gift")).otherwise(pl.lit("own")))
    model = statevalue.fit(log, covariate="kind", ridge=ridge, **READ)
    new = model.values(horizon=HORIZON, at={"kind": "gift"}).new_episode()
    assert new.value == pytest.approx(log.filter(kind="gift")["reward"].mean(), rel=0.25)
    total = model.score(horizon=HORIZON).total
    assert total.upper < 1.5 * total.value


def test_a_skewed_number_does_not_blow_up_the_largest_scores():
    log = SHOP.with_columns(size=pl.col("reward").first().over("episode") ** 3)
    plain = error_of(statevalue.score(SHOP, horizon=HORIZON, **READ))
    assert error_of(statevalue.score(log, horizon=HORIZON, covariate="size", **READ)) < 1.03 * plain


def test_a_backtest_scores_with_the_covariates():
    options = READ | {"covariate": "channel", "horizon": 10}
    past = statevalue.backtest(SMALL, date=30, **options).to_polars()
    assert past["predicted"][0] == pytest.approx(statevalue.score(SMALL, **options | {"as_of": 30}).total.value)


def test_quantiles_follow_each_level(model):
    table = model.score(horizon=HORIZON, quantile=0.9).to_polars().filter(pl.col("active") > 0.5)
    table = table.with_columns(actual=LATER[table["episode"].to_numpy()])
    table = table.join(SHOP.select("episode", "channel").unique(), on="episode")
    held = table.group_by("channel").agg(held=(pl.col("actual") <= pl.col("q90")).mean())["held"]
    assert held.to_list() == pytest.approx([0.9, 0.9], abs=0.04)


def test_segments_take_covariates_and_so_do_orders_that_are_counted():
    by_region = statevalue.score(SMALL, horizon=HORIZON, covariate="channel", by="region", **READ).to_polars()
    alone = statevalue.score(SMALL.filter(region="a"), horizon=HORIZON, covariate="channel", **READ)
    assert by_region.filter(region="a")["value"].sum() == pytest.approx(alone.total.value, rel=0.01)
    counted = statevalue.estimate(SMALL.drop("reward"), horizon=HORIZON, covariate="channel", **READ).new_episode()
    orders = 0.6 * true_value(0) / behaviour(0)[-1] + 0.4 * true_value(1) / behaviour(1)[-1]
    assert counted.lower < orders / np.exp(0.4**2 / 2) < counted.upper
