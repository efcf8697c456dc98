"""Payments, events, and each episode's own silence and amounts."""

import datetime as dt
import shlex

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import statevalue
from statevalue import InputError
from tests.common.coverage import LOGS, least_coverage

END = dt.date(2024, 12, 31)


def bills(plan, months_apart, churn, price, customers, seed=0, joining=36):
    """Four years of invoices from 2022 on. `price` may be one for each customer."""
    random = np.random.default_rng(seed)
    count = np.minimum(random.geometric(churn, customers), 48)
    customer = np.arange(customers).repeat(count)
    month = random.integers(36 - joining, 36, customers)[customer] + months_apart * np.concatenate(
        list(map(np.arange, count))
    )
    columns = {"year": 2022 + month // 12, "month": month % 12 + 1, "day": random.integers(1, 29, customers)[customer]}
    log = pl.DataFrame(columns | {"id": customer, "reward": np.resize(price, customers)[customer] * 1.0})
    columns = {
        "episode": pl.format(f"{plan}-{{}}", "id"),
        "time": pl.date("year", "month", "day"),
        "state": pl.lit(plan),
    }
    return log.filter(pl.col("year") <= 2025).select(**columns, reward="reward")


def known(log):
    return log.filter(pl.col("time") <= END)


def scored(log, **options):
    return statevalue.score(log, **{"rows": "payments", "horizon": "1y", "as_of": END} | options)


MIXED = pl.concat([bills("monthly", 1, 0.08, 20, 2000), bills("annual", 12, 0.4, 200, 900, seed=1)])
MONTHLY = known(MIXED.filter(state="monthly"))


def test_each_plan_has_its_own_interval():
    values = statevalue.estimate(known(MIXED), rows="payments", discount=1)
    assert [values["monthly"], values["annual"]] == pytest.approx([20 / 0.08, 200 / 0.4], rel=0.08)
    in_a_year = statevalue.estimate(known(MIXED), rows="payments", horizon="1y")
    assert in_a_year["annual"] == pytest.approx(200)
    assert in_a_year["monthly"] == pytest.approx(20 * (1 - 0.92**12) / 0.08, rel=0.03)


def test_a_score_is_the_sum_of_the_payments_that_fall_due():
    """With 10% leaving at each renewal, it is a geometric series over the due dates within the horizon."""
    first = dt.date(2020, 1, 10)
    rows = [
        (each, first.replace(year=2020 + k // 4, month=1 + 3 * (k % 4)), 30.0)
        for each in range(10)
        for k in range(20 - (each < 1))
    ]
    log = pl.DataFrame(rows, ["episode", "time", "reward"], orient="row")
    options = {"rows": "payments", "as_of": "2024-10-12", "types": 1}
    staying = 189 / 190
    for horizon, payments in {"2mo": 0, "3mo": 1, "7mo": 2, "1y": 4}.items():
        scores = statevalue.score(log, horizon=horizon, **options)
        assert scores[5] == pytest.approx(30 * sum(staying**k for k in range(1, payments + 1)))
        assert scores[0] == 0
    assert scores.to_polars()["active"].to_list() == pytest.approx([0] + 9 * [staying])


def test_scores_forecast_and_backtest_agree_with_what_came():
    scores = scored(MIXED)
    came = MIXED.filter(pl.col("time") > END)["reward"].sum()
    assert scores.prediction.lower < came < scores.prediction.upper < 1.12 * came
    assert statevalue.forecast(MIXED, rows="payments", as_of=END, steps=12).total.value == pytest.approx(
        scores.total.value
    )
    table = statevalue.backtest(MIXED, rows="payments", as_of=END, horizon="6mo", date="2023-12-31").to_polars()
    old = MIXED.filter(pl.col("time").min().over("episode") <= dt.date(2023, 12, 31))
    assert (
        table["actual"][0]
        == old.filter(pl.col("time").is_between(dt.date(2024, 1, 1), dt.date(2024, 6, 30)))["reward"].sum()
    )
    assert table["predicted"][0] == pytest.approx(scored(MIXED, as_of="2023-12-31", horizon="6mo").total.value)


def test_lines_add_up_and_a_refund_is_no_renewal():
    extras = MONTHLY.with_columns(state=pl.lit("support"), reward=5.0)
    refunds = MONTHLY.with_columns(pl.col("time") + dt.timedelta(days=2), reward=-1.0)
    found = scored(pl.concat([refunds, extras, MONTHLY]))
    assert found.to_polars().equals(scored(MONTHLY.with_columns(reward=24.0)).to_polars())


@given(st.integers(0, 1000), st.integers(1, 400))
def test_neither_order_nor_batches_nor_stored_counts_change_a_score(seed, batch_size):
    log = known(pl.concat([bills("a", 1, 0.2, [5, 9, 40], 60, seed), bills("b", 3, 0.3, 50, 40, seed + 1)]))
    expected = statevalue.score(log, rows="payments", horizon="1y").to_polars()
    shuffled = log.sample(fraction=1, shuffle=True, seed=seed)
    halves = [statevalue.count(half, rows="payments") for half in (shuffled[:200], shuffled[200:])]
    for found in (
        statevalue.score(shuffled, rows="payments", horizon="1y", batch_size=batch_size),
        statevalue.score(halves, files="one-log", horizon="1y"),
    ):
        for name in ("value", "active"):
            assert found.to_polars()[name].to_list() == pytest.approx(expected[name].to_list(), rel=1e-6)


def test_a_stray_return_hardly_matters():
    gone = MONTHLY.group_by("episode").last().sort("time", "episode")[3]
    returned = pl.concat([MONTHLY, gone.with_columns(time=END - dt.timedelta(days=5))])
    assert scored(returned).total.value == pytest.approx(scored(MONTHLY).total.value, rel=0.03)


def test_silence_counts_within_a_generous_gap():
    exact, generous = (statevalue.score(MONTHLY, ends_after=gap, horizon=12).total.value for gap in ("31d", "200d"))
    assert generous == pytest.approx(exact, rel=0.03)


def test_a_discount_runs_from_today():
    """An annual customer's next payment is nine days off, and the one after it is beyond the horizon."""
    table = scored(MIXED, discount="50%", per="year").to_polars()
    soon = known(MIXED).filter(state="annual", time=dt.date(2024, 1, 9))["episode"][0]
    row = table.row(by_predicate=pl.col("episode") == soon, named=True)
    assert row["value"] == pytest.approx(200 * row["active"] / 1.5 ** (9 / 365), rel=0.005)


@pytest.mark.parametrize(
    ("log", "options"),
    [
        (known(pl.concat([MONTHLY, bills("annual", 12, 0.4, 200, 40)])), "--ends-after 31d"),
        (MONTHLY, "--every month --as-of latest"),
        (pl.concat([MONTHLY, MONTHLY.with_columns(reward=5.0)]), "--ends-after 31d"),
    ],
)
def test_a_billing_export_that_would_be_misread_leads_to_payments(log, options, cli):
    log.write_csv("log.csv")
    refused = cli("estimate", "log.csv", "--discount", 1, *options.split())
    refused.assert_refused("--rows payments")
    pasted = cli(*shlex.split(refused.err.splitlines()[-1])[1:])
    assert pasted.values["monthly"] == pytest.approx(
        statevalue.estimate(log, rows="payments", discount=1)["monthly"], rel=0.01
    )


def test_a_plan_that_is_too_new():
    with pytest.raises(InputError, match="Nobody on 'annual' has been watched long enough"):
        scored(pl.concat([MONTHLY, bills("annual", 12, 0.4, 200, 100, joining=8)]))
    scores = scored(pl.concat([MONTHLY, bills("annual", 12, 0.4, 200, 2, joining=8)]))
    assert np.isnan(scores["annual-0"])
    assert scores.total.value == pytest.approx(scored(MONTHLY).total.value)
    assert "watched long enough" in str(scores.summary)


def test_two_intervals_under_one_name_are_refused():
    with pytest.raises(InputError, match="always wait 12 times as long"):
        scored(MIXED.drop("state"))


def test_customers_keep_their_own_prices_even_at_a_loss():
    table = scored(bills("plan", 1, 0.05, [20, 120, -0.0, 300], 800)).to_polars().filter(pl.col("active") > 0.5)
    price = np.array([20, 120, 0, 300])[table["episode"].str.slice(5).cast(int).to_numpy() % 4]
    assert table["value"].to_numpy() == pytest.approx(price * table["value"].sum() / price.sum(), rel=0.05, abs=0.1)
    margins = statevalue.score(known(bills("plan", 1, 0.05, [50, -10], 800)), ends_after="31d", horizon=12, types=1)
    losing = margins.to_polars().filter(pl.col("episode").str.slice(5).cast(int) % 2 == 1, pl.col("active") > 0.5)
    assert losing["value"].mean() == pytest.approx(-10 * 0.95 * (1 - 0.95**12) / 0.05, rel=0.06)
    assert (losing["lower"] < losing["value"]).all()
    assert (losing["upper"] < 0).all()


def by_number(log, reward):
    """`reward` is given each row's number within its episode, from 1."""
    return log.with_columns(reward=reward(pl.int_range(1, pl.len() + 1).over("episode")))


@pytest.mark.parametrize(
    ("reward", "extra"),
    [(lambda n: 20.0 + 200 * (n == 1), 200), (lambda n: 20.0 - 15 * (n <= 3), -15 * (1 + 0.92 + 0.92**2))],
)
def test_a_fee_or_an_introductory_price_is_paid_once(reward, extra):
    log = by_number(MONTHLY, reward)
    plain, found = (statevalue.estimate(each, rows="payments", discount=1, types=1) for each in (MONTHLY, log))
    assert found.new_episode().value == pytest.approx(plain.new_episode().value + extra, rel=0.02)
    assert scored(log).total.value == pytest.approx(scored(MONTHLY).total.value, rel=0.03)


def test_a_free_trial_under_the_plans_name_is_no_payment():
    first = MONTHLY.group_by("episode").first().select(MONTHLY.columns)
    trials = first.with_columns(pl.col("time") - dt.timedelta(days=14), reward=0.0)
    log = pl.concat([MONTHLY, trials, trials.with_columns(pl.col("episode") + "x")])
    values = statevalue.estimate(log, rows="payments", discount=1, types=1)
    assert values["monthly (trial)"] == pytest.approx(values["monthly"] / 2, rel=0.01)
    assert scored(log).total.value == pytest.approx(scored(MONTHLY).total.value, rel=0.02)


@pytest.mark.parametrize("state", ["monthly", "extra"])
def test_a_charge_between_renewals_is_no_renewal(state):
    charges = MONTHLY.gather_every(5).with_columns(
        pl.col("time") + dt.timedelta(days=9), state=pl.lit(state), reward=5.0
    )
    found = scored(pl.concat([MONTHLY, charges]))
    assert found.total.value == pytest.approx(scored(MONTHLY).total.value * 21 / 20, rel=0.01)


def test_usage_that_everyone_is_charged_counts_in_the_running_month_too():
    usage = MONTHLY.with_columns(pl.col("time") + dt.timedelta(days=20), state=pl.lit("usage"), reward=10.0)
    found = scored(known(pl.concat([MONTHLY, usage])))
    assert found.total.value == pytest.approx(scored(MONTHLY).total.value * 30 / 20, rel=0.02)


def test_an_occasional_charge_is_no_rise_in_price():
    charges = MONTHLY.filter(np.random.default_rng(0).random(MONTHLY.height) < 0.1)
    charges = charges.with_columns(pl.col("time") + dt.timedelta(days=9), state=pl.lit("usage"), reward=80.0)
    table = scored(known(pl.concat([MONTHLY, charges]))).to_polars().filter(pl.col("active") > 0.5)
    is_recent = table["episode"].is_in(charges.filter(pl.col("time") > dt.date(2024, 11, 1))["episode"].to_list())
    assert table.filter(is_recent)["value"].mean() == pytest.approx(table.filter(~is_recent)["value"].mean(), rel=0.15)


def test_skipped_months_are_no_other_plan():
    log = bills("plan", 1, 0.05, 20, 6000)
    log = log.filter(np.random.default_rng(0).random(log.height) > 0.25)
    came = log.filter(pl.col("time") > END, pl.col("episode").is_in(known(log)["episode"].to_list()))
    assert scored(log).total.value == pytest.approx(came["reward"].sum(), rel=0.05)


def test_a_cohort_that_shrinks_has_no_stray_rows():
    log = known(bills("plan", 1, 0.2, 20, 5000, joining=1).with_columns(pl.col("time").dt.offset_by("-9mo")))
    paid_up = log.filter(pl.col("time").dt.month() == 12).height
    expected = paid_up * 20 * 0.8 * (1 - 0.8**12) / 0.2
    assert statevalue.score(log, rows="payments", horizon="1y").total.value == pytest.approx(expected, rel=0.05)


def test_episodes_that_are_alike_share_a_score_though_rewards_have_both_signs():
    random = np.random.default_rng(0)
    episode = np.arange(2000).repeat(random.geometric(0.1, 2000))
    state = random.integers(2, size=len(episode))
    ends = np.append(np.diff(episode) > 0, True) & (episode % 2 == 0)
    reward = random.normal(np.array([10, 1])[state], np.array([2, 8])[state])
    log = {"episode": episode, "state": state, "reward": reward, "terminated": ends}
    assert statevalue.score(log, horizon=12, types=1).to_polars()["value"].round(6).n_unique() == 2


def test_payments_at_a_loss_are_no_refunds():
    log = known(bills("plan", 1, 0.05, [50, -10], 800))
    table = scored(log).to_polars().filter(pl.col("active") > 0.5)
    assert sorted(set((table["value"] / table["value"].max()).round(3))) == [-0.2, 1]
    assert scored(log.with_columns(reward=-10.0)).total.value == pytest.approx(
        -scored(log.with_columns(reward=10.0)).total.value
    )


def test_gains_and_losses_that_cancel_leave_each_interval_tight():
    row = scored(bills("plan", 1, 0.05, [10, -10], 800)).to_polars().sort("value")[-1]
    assert row["upper"].item() < 1.15 * row["lower"].item()


def test_bills_on_the_last_day_of_the_month():
    early, late = (
        MONTHLY.with_columns(time) for time in (pl.col("time").dt.month_start(), pl.col("time").dt.month_end())
    )
    for horizon in ("1mo", "1y"):
        assert scored(late, horizon=horizon).total.value == pytest.approx(scored(early, horizon=horizon).total.value)


@pytest.mark.parametrize("options", [{"rows": "payments"}, {"ends_after": "45d"}])
def test_a_flag_in_the_last_month_is_an_ending(options):
    leaver = MONTHLY.sort("time")["episode"][-1]
    log = MONTHLY.with_columns(terminated=(pl.col("episode") == leaver) & (pl.col("time") == pl.col("time").max()))
    assert leaver not in statevalue.score(log, horizon=12, **options)


def test_nothing_due_within_the_horizon_has_quantiles_of_nothing():
    table = scored(MIXED, horizon="3mo", quantile=0.5).to_polars().filter(pl.col("active") > 0.5, state="annual")
    assert table["q50"].to_list() == (200.0 * (table["value"] > 0)).to_list()
    assert 0 < table["q50"].mean() < 100


def test_the_forecast_is_the_scores_total_with_types_and_own_amounts():
    log = pl.concat([bills("a", 1, 0.3, 10, 2000), bills("b", 1, 0.02, 60, 1000, 1)]).with_columns(state=pl.lit("plan"))
    scores = scored(log)
    assert scores.types
    for every, steps in (("month", 12), ("quarter", 4)):
        ahead = statevalue.forecast(log, rows="payments", as_of=END, every=every, steps=steps)
        assert ahead.total.value == pytest.approx(scores.total.value)


@pytest.mark.parametrize("rows", ["payments", "purchases"])
def test_a_row_in_the_future_is_a_question(rows):
    log = pl.concat([MONTHLY, MONTHLY[:1].with_columns(time=dt.date(2025, 2, 10))])
    with pytest.raises(InputError, match="as_of='2024-12-28'"):
        statevalue.score(log, rows=rows, horizon="1y")


def test_one_huge_payment_leaves_the_scores_alone():
    huge = MONTHLY.with_columns(reward=pl.when(pl.int_range(pl.len()) == 0).then(1e6).otherwise("reward"))
    for options in ({}, {"rows": None, "ends_after": "31d", "horizon": 12}):
        own = MONTHLY.with_columns(reward=pl.col("reward") + pl.col("episode").str.tail(1).cast(int))
        with_it = own.with_columns(reward=pl.max_horizontal("reward", huge["reward"]))
        found, expected = (scored(log, **options).total for log in (with_it, own))
        assert (found.value, found.upper) == pytest.approx((expected.value, expected.upper), rel=0.01)


def deals(sizes):
    closed = [
        (each, time, state, None)
        for each in range(40)
        for time, state in enumerate(["open", "lost" if each % 4 else "won"])
    ]
    rows = closed + [(99, time, "open", size) for time, size in enumerate(sizes)]
    return pl.DataFrame(rows, {"episode": int, "time": int, "state": str, "size": str}, orient="row")


DEALS = {"goal": "won", "terminal": "lost", "last_row": "cut", "amount": "size"}


def test_an_amount_is_the_latest_that_is_given():
    log = deals(["100", "$8000", None])
    chance = statevalue.score(log, discount=1, **DEALS | {"amount": None}).total
    for source in (log, log.reverse(), statevalue.count(log, **DEALS)):
        total = statevalue.score(source, discount=1, **DEALS).total
        assert (total.value, total.upper) == pytest.approx((8000 * chance.value, 8000 * chance.upper))
    in_time = statevalue.score(log, discount=1, **DEALS | {"last_row": None, "rows": "changes"})
    assert in_time[99] == pytest.approx(
        8000 * statevalue.score(log, discount=1, goal="won", terminal="lost", rows="changes")[99]
    )


@pytest.mark.parametrize(
    ("sizes", "words"), [([None], "blank in every row of 1 open episode"), (["large"], "not a finite number")]
)
def test_an_amount_has_to_be_a_number(sizes, words):
    with pytest.raises(InputError, match=words):
        statevalue.score(deals(sizes), discount=1, **DEALS)


def test_segments_have_their_own_scores_and_a_total():
    found = scored(MIXED.with_columns(plan="state"), by="plan")
    alone = scored(MIXED.filter(state="annual"))
    assert found["annual"].total.value == pytest.approx(alone.total.value)
    assert found.total.value == pytest.approx(alone.total.value + found["monthly"].total.value)
    assert found.prediction.lower < found.total.lower
    assert {label.get_text() for label in found.plot(Figure().subplots()).get_yticklabels()} == {"annual", "monthly"}
    assert alone.plot(Figure().subplots()).lines[1].get_ydata()[-1] == pytest.approx(alone.total.value)


def touches(seed, visitors=3000, days=30):
    """After a touch, 10% buy within the hour and half come back after about four days. So 20% buy in the end."""
    random, rows = np.random.default_rng(seed), []
    for visitor in range(visitors):
        time, fate = random.uniform(0, days), 0.5
        while 0.1 <= fate < 0.6:
            rows.append((visitor, time, "ad"))
            fate = random.random()
            time += random.exponential(4) if fate >= 0.1 else 0.04 * random.random()
        rows += [(visitor, time, "buy")] * (fate < 0.1)
    return pl.DataFrame(rows, ["episode", "time", "state"], orient="row")


def test_events_need_no_gap():
    log = touches(0, 10_000)
    model = statevalue.fit(log, rows="events", goal="buy", as_of=30)
    assert model.values(discount=1)["ad"] == pytest.approx(0.2, abs=0.012)
    table = (
        model.score(discount=1).to_polars().join(log.filter(pl.col("time") <= 30).group_by("episode").last(), "episode")
    )
    waiting = 0.5 * np.exp(-(30 - table["time"].to_numpy()) / 4)
    assert table["active"].to_numpy() == pytest.approx(waiting / (waiting + 0.4), abs=0.1)
    assert table["value"].sum() == pytest.approx(0.2 * (waiting / (waiting + 0.4)).sum(), rel=0.12)


@pytest.mark.slow
def test_intervals_hold_where_endings_are_inferred():
    logs = LOGS
    of_events = [
        statevalue.estimate(touches(seed, 1000), rows="events", goal="buy", as_of=30, discount=1).interval("ad")
        for seed in range(logs)
    ]
    assert np.mean([each.lower < 0.2 < each.upper for each in of_events]) >= least_coverage(logs)
    held = []
    for seed in range(logs):
        log = pl.concat([bills("monthly", 1, 0.08, [10, 40], 400, seed), bills("annual", 12, 0.4, 200, 200, seed)])
        band = scored(log).prediction
        held.append(band.lower < log.filter(pl.col("time") > END)["reward"].sum() < band.upper)
    assert np.mean(held) >= least_coverage(logs)
