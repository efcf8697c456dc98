import pandas as pd
import polars as pl
import pytest

import statevalue
from tests.common.reference import values_of


def expected(path, column):
    table = pl.read_csv(path, schema_overrides={"state": pl.String})
    return pytest.approx(dict(zip(table["state"], table[column], strict=True)), abs=1e-8, rel=0)


@pytest.mark.parametrize(
    ("log", "options", "answers"),
    [("complete_innings", ["--last-row", "ends"], "expected"), ("transitions", [], "expected_transitions")],
)
def test_baseball_run_expectancy(cli, data, log, options, answers):
    outcome = cli("estimate", data / "baseball_2016" / f"{log}.csv.gz", "--discount", 1, *options)
    assert outcome.values == expected(data / "baseball_2016" / f"{answers}.csv", "ml")
    assert outcome.column("visits") == expected(data / "baseball_2016" / f"{answers}.csv", "visits")


def test_soccer_expected_threat(cli, data):
    log, grid = data / "soccer_xt_wc2018" / "transitions.csv.gz", data / "soccer_xt_wc2018" / "expected.csv"
    assert cli("estimate", log, "--discount", 1).values == expected(grid, "xt")
    frame = pd.read_csv(log)  # whole-number states, and float next states
    from_frame = values_of(statevalue.estimate(frame, discount=1))
    assert {str(state): value for state, value in from_frame.items()} == expected(grid, "xt")
    frame.to_csv("resaved.csv")
    assert cli("estimate", "resaved.csv", "--discount", 1).values == expected(grid, "xt")


def test_sepsis_survival(cli, data):
    outcome = cli("solve", data / "icu_sepsis" / "model.csv.gz", "--discount", 1)
    assert outcome.values == expected(data / "icu_sepsis" / "expected.csv", "value")


def test_default_chances_from_raw_ratings(cli, data):
    columns = ["--episode", "CustomerId", "--time", "Date", "--state", "Rating"]
    reading = ["--goal", "D", "--terminal", "NR", "--after-end", "ignore", "--every", "year", "--as-of", "2005-12-31"]
    horizons = ["--horizon", 1, "--horizon", 3, "--horizon", 5]
    table = cli(
        "estimate", data / "credit_ratings" / "ratings.csv", *columns, *reading, *horizons, "--method", "ml"
    ).table
    answers = pl.read_csv(data / "credit_ratings" / "expected.csv").join(table, on=["state", "horizon"], how="left")
    assert answers["value_right"].to_list() == pytest.approx(answers["value"].to_list(), abs=1e-8, rel=0)


def test_cdnow_is_forecast_about_as_well_as_by_bg_nbd_at_every_date(cli, data):
    path = data / "purchases_cdnow" / "purchases.csv.gz"
    log = pl.read_csv(path).with_columns(pl.col("date").cast(pl.String).str.to_date("%Y%m%d"))
    peers = pl.read_csv(data / "purchases_cdnow" / "peers.csv", try_parse_dates=True).filter(peer="bgnbd")
    columns = ["--episode", "customer_id", "--time", "date", "--reward", "dollar_value", "--every", "month"]
    totals, errors = [], []
    for as_of, months in peers.select("as_of", "months").iter_rows():
        scores = cli("score", path, *columns, "--as-of", as_of, "--horizon", months).table
        spent = log.filter(pl.col("date") > as_of).group_by(episode="customer_id").agg(pl.sum("dollar_value"))
        table = scores.join(spent, "episode", "left").fill_null(0)
        totals.append(abs(table["value"].sum() / table["dollar_value"].sum() - 1))
        errors.append(((table["value"] - table["dollar_value"]) ** 2).mean() ** 0.5)
    assert sum(totals) < 1.1 * peers["total_error"].abs().sum()
    assert (pl.Series(errors) / peers["rmse"]).mean() < 1.03
