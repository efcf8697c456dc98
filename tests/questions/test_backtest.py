"""`backtest` and `prediction`, against the same sums taken from the rows themselves."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure

import statevalue
from statevalue import InputError
from tests.common import changes, timed_logs
from tests.common.changes import ENDINGS, ENDS_BY_TIME, on_dates, table, tickets

DEALS = changes.deals(0, 1500).filter(pl.col("time") < 60)
PLANS = timed_logs.plans(np.random.default_rng(0), 800, 24, is_irregular=False)


def test_it_is_score_at_that_date_beside_the_time_that_passed():
    log, options = on_dates(DEALS), {**ENDINGS, "measure": "time", "per": "day", "horizon": "7d"}
    found = statevalue.backtest(log, date=["2024-01-31", dt.date(2024, 2, 10)], **options)
    row = found.to_polars().row(1, named=True)
    then = statevalue.score(log, as_of="2024-02-10", **options)
    ends = DEALS.filter(pl.col("state").is_in(["won", "lost"])).select("episode", "time")
    left = (
        then.to_polars()
        .join(ends, on="episode", how="left")
        .select(left=(pl.col("time").fill_null(99) - 41).clip(0, 7), value="value")
    )
    assert (row["date"], row["episodes"]) == ("2024-02-10", len(then))
    assert (row["predicted"], row["actual"]) == pytest.approx((then.total.value, left["left"].sum()), rel=1e-4)
    assert row["mae"] == pytest.approx((left["left"] - left["value"]).abs().mean(), rel=1e-4)
    assert len(found.plot(Figure().subplots()).get_yticks()) == 2


def test_steps_are_followed_for_the_horizon():
    options = {"terminal": "gone", "last_row": "cut", "horizon": 3, "types": 1}
    row = statevalue.backtest(PLANS, date=15, **options).to_polars().row(0, named=True)

    def brought(date):
        now = PLANS.filter(pl.col("time") == date, pl.col("state") != "gone").select("episode", "state")
        later = PLANS.filter(pl.col("time").is_between(date + 1, date + 3)).group_by("episode").agg(pl.sum("reward"))
        return now.join(later, on="episode")

    means = brought(12).group_by("state").agg(naive=pl.mean("reward"))
    then = statevalue.score(PLANS.filter(pl.col("time") <= 15), **options)
    assert (row["predicted"], row["actual"]) == pytest.approx((then.total.value, brought(15)["reward"].sum()))
    assert row["naive"] == pytest.approx(brought(15).join(means, on="state")["naive"].sum())


def test_those_who_stay_in_sight_stand_for_those_who_do_not():
    """At time 10, 40 are open. Twenty are lost at 11. Of the others, half close at 13 and half go on."""
    rows = [(i, 0, "open", False) for i in range(60)]
    last = (
        [(5, "closed", False), (7, "open", True)] * 10
        + [(11, "open", True)] * 20
        + [(13, "closed", False), (30, "open", True)] * 10
    )
    log = table(rows + [(i, *row) for i, row in enumerate(last)], "episode time state truncated")
    found = statevalue.backtest(log, rows="changes", goal="closed", date=10, horizon=5)
    assert found.to_polars()["episodes", "actual"].row(0) == pytest.approx((40, 20))


def test_chance_is_added_to_the_expected_total():
    """Each of 400 open episodes is won with a chance of a half, which a large log gives almost exactly."""
    rows = [(i, state) for i in range(40_000) for state in ("open", "won" if i % 2 else "lost")]
    log = table(rows + [(-i - 1, "open") for i in range(400)], "episode state")
    prediction = statevalue.score(log, goal="won", terminal="lost", last_row="cut", discount=1).prediction
    assert (prediction.lower, prediction.upper) == pytest.approx((200 - 19.7, 200 + 19.7), abs=0.8)


def test_a_poor_record_widens_the_prediction():
    random = np.random.default_rng(0)
    opened, waits = random.uniform(0, 200, 6000), random.exponential(5, 6000)

    def width(log):
        prediction = statevalue.score(log, **ENDS_BY_TIME, as_of=200, horizon=10).prediction
        return prediction.upper / prediction.lower

    assert width(tickets(waits, opened)) < 1.4 < 2 < width(tickets(waits * (1 + opened / 50), opened))


@pytest.mark.parametrize(
    ("log", "date", "cause"),
    [
        (on_dates(DEALS), "2023-01-01", "nothing before"),
        (on_dates(DEALS), "2025-01-01", "nothing after"),
        (on_dates(DEALS), "soon", "date takes a day"),
        (on_dates(DEALS), "latest", "nothing after"),
        (DEALS, "2024-01-31", "numbers"),
    ],
)
def test_a_bad_date_is_told_the_cause(log, date, cause):
    with pytest.raises(InputError, match=cause):
        statevalue.backtest(log, rows="changes", goal="won", terminal="lost", date=date)


def test_a_log_whose_past_shows_no_ending_has_no_record():
    random = np.random.default_rng(0)
    log = tickets(60 + random.exponential(10, 300), random.uniform(10, 40, 300), until=100)
    scores = statevalue.score(log, **ENDS_BY_TIME, discount=1)
    assert scores.prediction.lower < scores.total.lower
    with pytest.raises(InputError, match="Nothing had happened"):
        statevalue.backtest(log, **ENDS_BY_TIME, date=50)


def test_it_needs_times():
    with pytest.raises(InputError, match="episode and time"):
        statevalue.backtest(PLANS.sort("episode", "time").drop("time"), terminal="gone", last_row="cut")
