"""The hidden chain of buying rates."""

import datetime as dt
from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import statevalue
from statevalue import InputError
from statevalue.models.purchases.histories import Histories
from statevalue.models.purchases.rates import Rates
from tests.common import timed_logs


def orders(amounts, months=24, chance=0.7, seed=0):
    """Nobody leaves. `chance` may be one for each month."""
    random = np.random.default_rng(seed)
    customer, month = np.nonzero(random.random((len(amounts), months)) < chance)
    time = pl.date(2022 + pl.col("month") // 12, pl.col("month") % 12 + 1, 28)
    log = pl.DataFrame({"episode": customer, "month": month, "reward": np.array(amounts, float)[customer]})
    return log.select("episode", time.alias("time"), "reward")


def scored(log, **options):
    return statevalue.score(log, **{"rows": "purchases", "horizon": "1y"} | options)


SHOP, LATER = timed_logs.shop(0, 2000, 0.8, 1, 0.1, 18, 24, 12)
NUMBERED = {"every": 1, "as_of": 24, "horizon": 12}


@given(st.lists(st.floats(-3, 1), min_size=6, max_size=6), st.integers(0, 100))
def test_the_shared_filter_gives_what_a_plain_forward_pass_does(parameters, seed):
    log, _ = timed_logs.shop(seed, 25, 1.0, 1, 0.2, 6, 8, 0)
    everyone = Histories.of(statevalue.fit(log, every=1)._evidence.purchases)
    histories = everyone.take(everyone.order)
    most = int(histories.spending.usual.max())
    rates = Rates(np.array(parameters), most)
    found = rates.filtered(histories)
    for customer in range(len(histories)):
        own = histories.spending.take(histories.spending.episode == customer)
        first, *later = np.bincount(own.time - own.time[0], own.usual, histories.age[customer] + 1)
        share = histories.shares[histories.share[customer]]
        alive = (1 - rates.gone_at_once) * rates.weights * binom.pmf(first - 1, most - 1, share * rates.daily)
        gone = rates.gone_at_once * (first == 1)
        for age, days in enumerate(later, 1):
            leaving = rates.leaving(np.array(age))
            gone = (gone + leaving * alive.sum()) * (days == 0)
            alive = (1 - rates.redrawn) * alive + rates.redrawn * rates.weights * alive.sum()
            alive *= (1 - leaving) * binom.pmf(days, most, rates.daily)
        total = alive.sum() + gone
        expected = [np.log(total), alive.sum() / total, alive @ rates.means / total, float(rates.mean)]
        assert [each[customer] for each in found] == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_a_simulated_shop_is_forecast_well():
    scores = statevalue.score(SHOP, quantile=0.9, **NUMBERED)
    table = scores.to_polars()
    actual = LATER[table["episode"].to_numpy()]
    assert scores.total.value == pytest.approx(actual.sum(), rel=0.12)
    assert scores.prediction.lower < scores.total.lower < actual.sum() < scores.total.upper < scores.prediction.upper
    assert np.mean(actual <= table["q90"].to_numpy()) == pytest.approx(0.92, abs=0.04)
    assert np.mean(actual[table["active"] < 0.1] > 0) < 0.1
    assert np.mean(actual[table["active"] > 0.95] > 0) > 0.7


def test_the_commands_agree():
    model = statevalue.fit(SHOP, every=1, as_of=24)
    scores, values = model.score(horizon=12), model.values(horizon=12)
    for state, mean in scores.to_polars().group_by("state").agg(pl.mean("value")).iter_rows():
        assert values[state] == pytest.approx(mean)
    ahead = model.forecast(steps=12).total
    assert (ahead.value, ahead.upper) == pytest.approx((scores.total.value, scores.total.upper))
    assert statevalue.forecast(SHOP, every=1, as_of=24, steps=12).prediction.upper == pytest.approx(
        scores.prediction.upper
    )
    of_one_new = model.forecast(steps=1, new=1).total.value - model.forecast(steps=1).total.value
    assert model.values(horizon=1).new_episode().value > of_one_new > SHOP.group_by("episode").first()["reward"].mean()
    past = model.backtest(horizon=6, date=18).to_polars()
    assert past["predicted"][0] == pytest.approx(statevalue.score(SHOP, every=1, as_of=18, horizon=6).total.value)
    old = SHOP.filter(pl.col("time").min().over("episode") <= 18, pl.col("time") > 18)
    assert past["actual"][0] == pytest.approx(old["reward"].sum(), rel=0.01)


def test_a_new_customer_is_worth_what_new_customers_spent():
    young = SHOP.filter(pl.col("time").min().over("episode") < 12)
    spent = young.filter(pl.col("time") < pl.col("time").min().over("episode") + 12)["reward"].sum()
    found = statevalue.estimate(SHOP, **NUMBERED).new_episode()
    assert found.value == pytest.approx(spent / young["episode"].n_unique(), rel=0.08)


@pytest.mark.parametrize(("customers", "refund"), list(product([30, 500], [0, -1])))
def test_each_customer_keeps_their_own_amount(customers, refund):
    amounts = np.resize([-10, 50, 400], customers)
    log = orders(amounts)
    values = scored(pl.concat([log, log[:1].with_columns(reward=float(refund))])).to_polars()
    assert values["value"].to_numpy().reshape(-1)[amounts < 0].mean() == pytest.approx(-10 * 0.7 * 12, rel=0.15)
    assert values.filter(amounts == 400)["value"].mean() == pytest.approx(400 * 0.7 * 12, rel=0.15)
    assert (values["upper"] - values["lower"] > 0.2 * values["value"].abs()).all()


def test_one_huge_order_changes_no_other_score():
    log = orders(np.random.default_rng(0).lognormal(3, 0.7, 300))
    huge = pl.concat([log, log[:1].with_columns(reward=1e6)])
    assert scored(huge).to_polars()["value"][1:].to_list() == pytest.approx(
        scored(log).to_polars()["value"][1:].to_list(), rel=0.03
    )


@pytest.mark.parametrize("year", [1900, 2010, 2021])
def test_a_stray_early_order_changes_little(year):
    log = orders([10] * 500, chance=0.3)
    stray = pl.concat([log, log[:1].with_columns(time=dt.date(year, 1, 1))])
    assert scored(stray).total.value == pytest.approx(scored(log).total.value, rel=0.02)


def test_a_refund_is_no_order():
    log = pl.concat([orders([5] * 50), orders([5], 3, 1.0).with_columns(pl.col("episode") + 99)])
    refunded = pl.concat([log, log[-1:].with_columns(time=dt.date(2023, 12, 1), reward=-1.0)])
    assert scored(refunded).to_polars()["active"].to_list() == pytest.approx(
        scored(log).to_polars()["active"].to_list()
    )


def test_a_discount_runs_within_a_period():
    """At a steady rate r a day, the discounted total is r / log(1 / γ)."""
    model = statevalue.fit(orders([10] * 2000, 11), every="day")
    rate = model.score(horizon=30).total.value / 30
    assert model.score(discount=0.8).total.value == pytest.approx(rate / np.log(1 / 0.8), rel=0.01)


def test_seasons_come_back():
    chance = np.resize([0.2] * 11 + [0.8], 36)
    by_month = statevalue.forecast(orders([10] * 2000, 36, chance), rows="purchases", steps=12).totals.to_polars()[
        "reward"
    ]
    assert by_month[11] > 2.5 * by_month[5]


def test_one_closed_month_is_no_season():
    chance = np.where(np.arange(18) == 6, 0, 0.5)
    assert scored(orders([10] * 2000, 18, chance), horizon="1mo").total.value == pytest.approx(2000 * 5, rel=0.1)


def test_a_hole_in_the_export_is_no_silence():
    scores = scored(orders([10] * 2000, 24, np.where(np.isin(np.arange(24), [19, 20, 21]), 0, 0.3)), horizon="6mo")
    assert scores.total.value == pytest.approx(2000 * 3 * 6, rel=0.05)
    assert any("Hardly any orders came in 3 months" in note for note in scores.summary.notes)


def test_a_shop_that_opens_each_summer_is_closed_next_winter_too():
    log = orders([10] * 2000, 21, np.resize([0] * 4 + [0.5] * 5 + [0] * 3, 21))
    assert scored(log, horizon="6mo").total.value < 0.05 * scored(log).total.value


def test_the_period_the_order_and_stored_counts_change_nothing(tmp_path):
    log = orders(np.arange(1, 200), chance=0.3)
    expected = scored(log).to_polars()["value"].to_list()
    shuffled = log.sample(fraction=1, shuffle=True, seed=0)
    statevalue.count(shuffled[:500], rows="purchases").save(tmp_path / "some.counts")
    for found in (
        scored(shuffled, batch_size=100),
        scored(log, every="week"),
        statevalue.score([tmp_path / "some.counts", shuffled[500:]], files="one-log", horizon=12),
    ):
        assert found.to_polars()["value"].to_list() == pytest.approx(expected)


def test_with_no_amounts_orders_are_counted():
    log = orders([1] * 100)
    lines = pl.concat([log, log]).drop("reward")
    counted = scored(lines, duplicates="keep")
    assert counted.total.value == pytest.approx(scored(log).total.value)
    assert counted.title.startswith("Number of orders")


def test_states_are_in_a_shopkeepers_words():
    log = pl.concat(
        [
            orders([5] * 50),
            pl.DataFrame({"episode": 99, "time": dt.date(2023, 9, 28), "reward": 5.0}).cast({"episode": int}),
        ]
    )
    assert scored(log).to_polars()["state"][-1] == "last bought 3 months ago"


def test_a_large_shop_is_fitted_on_a_sample():
    log, later = timed_logs.shop(1, 50_000, 0.3, 1, 0.1, 18, 24, 12)
    table = statevalue.score(log, **NUMBERED).to_polars()
    assert table["value"].sum() == pytest.approx(later.sum(), rel=0.12)
    assert np.corrcoef(table["value"], later[table["episode"].to_numpy()])[0, 1] > 0.6


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (orders([5] * 50), {"horizon": None, "discount": 1}, "Nobody is seen to leave"),
        (orders([5] * 50, 4), {"horizon": "5y"}, "Look at most"),
        (orders([5] * 50, 2), {}, "it takes 3"),
        (orders([5] * 50).with_columns(episode=pl.int_range(pl.len())), {}, "names the customer"),
    ],
)
def test_what_the_log_cannot_say_is_refused(log, options, words):
    with pytest.raises(InputError, match=words):
        scored(log, **options)
