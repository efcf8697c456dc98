import matplotlib.image
import polars as pl
import pytest

from statevalue.papers.reproduction import EXPERIMENTS


def error_at(table, method):
    return table.filter(method=method)["error"][-1]


CLAIMS = {
    "table-1": lambda t: (t["mse"] / t["paper"]).is_between(0.5, 2).all() and t.sort("mse")["method"][0] == "ml",
    "table-2": lambda t: t["method"].n_unique() == 6 and t.filter(problem="ring", states=5)["transitions"][0] == 10,
    "density": lambda t: t.height == 4 and (t["density_seen"] <= 1.2 * t["density"]).all(),
    "boyan-error": lambda t: error_at(t, "mr, as published") < 1.3 * error_at(t, "lstd") < error_at(t, "td"),
    "boyan-time": lambda t: t.height == 14,
    "boyan-memory": lambda t: t.filter(features=201)["numbers"].to_list() == [40_401, 1_802],
    "fair": lambda t: error_at(t, "lstd") == pytest.approx(error_at(t, "rlstd")) and t["method"].n_unique() == 9,
    "cart-pole": lambda t: t["mean_return"][-1] > 100 and t["density"].max() < 0.5,
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_a_small_version_of_each_experiment(cli, name):
    assert cli("reproduce", name, "--quick", "--output", "out").status == 0
    assert CLAIMS[name](pl.read_csv(f"out/{name}.csv", infer_schema_length=None))
    assert matplotlib.image.imread(f"out/{name}.png").std() > 0.02


def test_an_unknown_experiment(cli):
    cli("reproduce", "table-9", "--output", "out").assert_refused("table-1")
