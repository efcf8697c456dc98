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


def test_cdnow_is_forecast_about_as_well_as_by_bg_nbd(cli, data):
    columns = ["--episode", "customer_id", "--time", "date", "--reward", "dollar_value"]
    asked = ["--every", "month", "--as-of", "1997-09-30", "--horizon", 9]
    outcome = cli("score", data / "purchases_cdnow" / "purchases.csv.gz", *columns, *asked)
    answers = pl.read_csv(data / "purchases_cdnow" / "expected.csv.gz")
    table = answers.join(outcome.table, left_on="customer_id", right_on="episode")
    ours, standard = (((table[name] - table["actual"]) ** 2).mean() ** 0.5 for name in ("value", "bgnbd"))
    assert table["value"].sum() == pytest.approx(answers["actual"].sum(), rel=0.1)
    assert ours < 1.02 * standard
