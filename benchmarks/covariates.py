"""Covariates. Usage: covariates.py coverage, or covariates.py speed

The race with Cox's model needs the packages lifelines and pandas.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from common import HERE, STATEVALUE, log_pieces, print_header, print_row, race

import statevalue

sys.path.insert(0, str(HERE.parent))
from tests.common.covariate_logs import accounts, churn, monthly, months_paid, time_left, weibull_stays

LOGS, REPEATS = 200, 3
SPELLS = {"duration": "tenure", "terminated": "left", "measure": "time"}
COX = """
import sys, lifelines, pandas
table = pandas.read_csv(sys.argv[1], engine="pyarrow").drop(columns="episode")
print(lifelines.CoxPHFitter().fit(pandas.get_dummies(table, drop_first=True), "tenure", "left").summary)
"""


def difference(effects, level):
    row = effects.to_polars().row(by_predicate=pl.col("to") == level, named=True)
    return row["difference"], row["lower"], row["upper"]


def bounds(estimate):
    interval = estimate.new_episode()
    return interval.value, interval.lower, interval.upper


@cache
def truths_of_steps(loyal_by):
    everyone = accounts(10**6, 500_000)

    def truth(x, region):
        return np.mean([months_paid(churn(x, region, hidden), 24) for hidden in (0, loyal_by)])

    gap = truth(everyone["x"], "b") - truth(everyone["x"], "a")
    return 30 * truth(everyone["x"], everyone["region"]), 20 * truth(1, "b"), 30 * gap


@cache
def truths_of_durations():
    x, region = weibull_stays(10**6, 500_000)["x", "region"]
    return (
        time_left(x, region, 24).mean(),
        time_left(1, "b", 24),
        (time_left(x, "b", 24) - time_left(x, "a", 24)).mean(),
    )


def figures_of(model, at):
    values = (model.values(horizon=24, at=own) for own in (None, at))
    return [*map(bounds, values), difference(model.effects(horizon=24), "b")]


def of_steps(seed, size, loyal_by=0.0):
    """Pair each figure, and its bounds, with its truth."""
    model = statevalue.fit(monthly(accounts(seed, size, loyal_by=loyal_by)), covariate=["x", "region", "seats"])
    return zip(figures_of(model, {"x": 1, "region": "b", "seats": 2}), truths_of_steps(loyal_by), strict=True)


def of_durations(seed, size):
    model = statevalue.fit(weibull_stays(seed, size), covariate=["x", "region"], **SPELLS)
    return zip(figures_of(model, {"x": 1, "region": "b"}), truths_of_durations(), strict=True)


def coverage():
    print_header("Log", "Episodes", "A new episode", "At given covariates", "The effect of a level")
    kinds = {"Steps": of_steps, "Steps, with hidden types": lambda *own: of_steps(*own, 2.0), "Durations": of_durations}
    for name, figures in kinds.items():
        for size in (300, 3000):
            found = np.array([[(*own, truth) for own, truth in figures(seed, size)] for seed in range(LOGS)])
            value, lower, upper, truth = found.T
            held, bias = ((lower <= truth) & (truth <= upper)).mean(axis=1), np.median(value / truth - 1, axis=1)
            print_row(
                name, f"{size:,}", *(f"{each:.0%}, bias {own:+.0%}" for each, own in zip(held, bias, strict=True))
            )


def with_noise(log, episode, numbers):
    """Add so many numbers and three categories, each fixed for an episode."""
    rng, count = np.random.default_rng(1), episode.max() + 1
    columns = {f"x{each}": rng.normal(size=count).round(3)[episode] for each in range(numbers)}
    columns |= {f"c{each}": pl.Series(list("abcde"))[rng.integers(5, size=count)[episode]] for each in range(3)}
    return log.with_columns(**columns), list(columns)


def large_logs():
    """Yield each one's name, table, ten covariates and options."""
    log = monthly(accounts(0, 1_100_000, 36)).with_columns(pl.col("x").round(3))
    log, noise = with_noise(log, log["episode"].to_numpy(), 4)
    yield "Subscribers", log, ["x", "region", "seats", *noise], ["--horizon", 36]
    for states in (200, 100_000):
        log = pl.concat(log_pieces(10_000_000, states))
        log, noise = with_noise(log, np.arange(log.height) // 20, 7)
        yield f"Clicks on {states:,} pages", log, noise, ["--discount", 0.95, "--last-row", "ends"]


def as_options(covariates):
    return [word for name in covariates for word in ("--covariate", name)]


def speed(folder):
    path = folder / "log.csv"
    print_header("Log", "Rows", "Plain `estimate`", "With ten covariates")
    for name, log, covariates, options in large_logs():
        log.write_csv(path)
        plain = [*STATEVALUE, "estimate", path, *options]
        runs = race({"plain": plain, "with": [*plain, *as_options(covariates)]}, REPEATS)
        seconds = runs["plain"].seconds
        of_each = f"{seconds:.1f} s", f"{runs['with'].seconds / seconds:.1f}×"
        print_row(
            name,
            f"{log.height / 1e6:.1f}M",
            *(f"{time}, {run.megabytes:,.0f} MB" for time, run in zip(of_each, runs.values(), strict=True)),
        )
    print_header("Customers", "`effects`", "Times as fast as lifelines")
    for size in (2_000, 50_000, 500_000):
        table, noise = with_noise(weibull_stays(0, size), np.arange(size), 1)
        table.write_csv(path)
        options = ["--duration", "tenure", "--terminated", "left", "--measure", "time", "--horizon", 24]
        ours = [*STATEVALUE, "effects", path, *options, *as_options(["x", "region", *noise])]
        runs = race({"ours": ours, "cox": [sys.executable, "-c", COX, path]}, REPEATS)
        print_row(f"{size:,}", f"{runs['ours'].seconds:.1f} s", f"{runs['cox'].seconds / runs['ours'].seconds:.1f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["coverage"]:
        coverage()
    else:
        with tempfile.TemporaryDirectory() as temporary:
            speed(Path(temporary))
