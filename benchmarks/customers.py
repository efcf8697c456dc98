"""Customer value. Usage: customers.py real FOLDER, or customers.py speed

FOLDER holds purchases_* (purchases.csv.gz and peers.csv) and retention_curves. The speed needs the package lifetimes.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import STATEVALUE, print_header, print_row, race

import statevalue

REPEATS = 3
BG_NBD = """
import sys, lifetimes, pandas
orders = pandas.read_csv(sys.argv[1], engine="pyarrow", parse_dates=["time"])
table = lifetimes.utils.summary_data_from_transaction_data(orders, "episode", "time", "reward", freq_multiplier=7)
history = table["frequency"], table["recency"], table["T"]
purchases = lifetimes.BetaGeoFitter(0.001).fit(*history).predict(52, *history)
returned = table.query("frequency > 0")
amounts = lifetimes.GammaGammaFitter(0.0001).fit(returned["frequency"], returned["monetary_value"])
amount = amounts.conditional_expected_average_profit(table["frequency"], table["monetary_value"])
(purchases * amount).to_csv(sys.stdout)
"""


def orders_in(folder):
    table = pl.read_csv(folder / "purchases.csv.gz", schema_overrides={"date": pl.String})
    date = pl.col("date").str.replace_all("-", "").str.to_date("%Y%m%d")
    return table.select(episode=pl.first(), time=date, reward=pl.last())


def at_each_date(folder):
    log = orders_in(folder)
    for (as_of, months), peers in pl.read_csv(folder / "peers.csv").group_by("as_of", "months", maintain_order=True):
        scores = statevalue.score(log, rows="purchases", as_of=as_of, horizon=months)
        start = pl.lit(as_of).str.to_date()
        later = log.filter(pl.col("time").is_between(start, start.dt.offset_by(f"{months}mo").dt.month_end(), "right"))
        table = scores.to_polars().join(later.group_by("episode").agg(pl.sum("reward")), "episode", "left").fill_null(0)
        actual, error = table["reward"].sum(), ((table["value"] - table["reward"]) ** 2).mean() ** 0.5
        standard, band = peers.row(by_predicate=pl.col("peer") == "bgnbd", named=True), scores.prediction
        totals = abs(scores.total.value / actual - 1), abs(standard["total_error"])
        yield *totals, error / standard["rmse"], error / peers["rmse"].min(), band.lower <= actual <= band.upper


def real(folder):
    print_header("Shop", "Dates", "Total", "BG/NBD's", "One customer, over BG/NBD's", "Over the best peer's", "Held")
    shops = {
        each.name.removeprefix("purchases_"): list(at_each_date(each)) for each in sorted(folder.glob("purchases_*"))
    }
    for name, rows in {**shops, "All": [row for own in shops.values() for row in own]}.items():
        ours, theirs, over_standard, over_best, held = np.mean(rows, axis=0)
        print_row(
            name,
            len(rows),
            f"{ours:.1%}",
            f"{theirs:.1%}",
            f"{over_standard:.3f}",
            f"{over_best:.3f}",
            round(held * len(rows)),
        )

    curves, peers = (pl.read_csv(folder / "retention_curves" / name) for name in ("curves.csv", "peers.csv"))
    errors, held = [], 0
    for series, seen in peers.select("series", "fitted_periods").unique().iter_rows():
        left = (10 * curves.filter(series=series)["percent"].to_numpy()).round().astype(int)
        time, episode = np.nonzero(np.arange(left[0]) < left[:seen, None])
        log = {"episode": episode, "time": time, "state": ["paid"] * len(time), "terminated": episode >= left[time + 1]}
        scores = statevalue.score(log, measure="steps", horizon=len(left) - seen)
        errors.append(abs((scores.total.value - left[seen]) / left[seen + 1 :].sum() - 1))
        held += scores.prediction.lower <= left[seen:].sum() <= scores.prediction.upper
    of_peers = dict(peers.group_by("peer").agg(pl.col("error").abs().mean()).iter_rows())
    print_header("Retention curves", "Ours", "Beta-geometric", "Beta-discrete-Weibull", "Held")
    print_row(len(errors), f"{np.mean(errors):.1%}", f"{of_peers['sbg']:.1%}", f"{of_peers['bdw']:.1%}", held)


def shop(customers, days=1095):
    """Customers join evenly, buy at their own rates, and leave after an exponential time."""
    random = np.random.default_rng(1)
    joined = random.integers(days, size=customers)
    stay = np.minimum(random.exponential(500, customers), days - joined)
    repeats = np.arange(customers).repeat(random.poisson(random.lognormal(-4, 1, customers) * stay))
    episode = np.append(np.arange(customers), repeats)
    day = np.append(joined, joined[repeats] + random.random(len(repeats)) * stay[repeats]).astype(np.int32)
    reward = (random.gamma(3, 10, customers)[episode] * random.gamma(5, 0.2, len(episode))).round(2)
    return pl.DataFrame({"episode": episode, "time": pl.Series(19_000 + day).cast(pl.Date), "reward": reward}).sort(
        "time"
    )


def speed():
    print_header("Customers", "Orders", "Seconds", "MB", "Times as fast as lifetimes")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "orders.csv"
        for customers in (1000, 10_000, 100_000, 500_000, 1_000_000):
            log = shop(customers)
            log.write_csv(path)
            ours = [*STATEVALUE, "score", path, "--rows", "purchases", "--horizon", "1y"]
            runs = race({"ours": ours, "peer": [sys.executable, "-c", BG_NBD, path]}, REPEATS)
            own = runs["ours"]
            figures = f"{own.seconds:.2f}", f"{own.megabytes:,.0f}", f"{runs['peer'].seconds / own.seconds:.2f}"
            print_row(f"{customers:,}", f"{log.height:,}", *figures)


if __name__ == "__main__":
    real(Path(sys.argv[2])) if sys.argv[1] == "real" else speed()
