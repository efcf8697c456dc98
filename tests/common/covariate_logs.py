"""Logs whose churn follows covariates by a known rule."""

import numpy as np
import polars as pl
from scipy.special import expit

COVARIATES = ["x", "region", "seats"]


def churn(x, region, hidden=0.0):
    return expit(-2.5 + 0.7 * np.asarray(x) + 0.5 * (np.asarray(region) == "b") - hidden)


def months_paid(chance, horizon):
    return (1 - (1 - chance) ** horizon) / chance


def accounts(seed, size=2000, months=18, loyal_by=0.0):
    """A row for each customer, who pays 10 a seat. Half may be more loyal than their covariates say."""
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=size), rng.choice(list("abc"), size, p=[0.5, 0.3, 0.2])
    chance = churn(x, region, loyal_by * (rng.random(size) < 0.5))
    life, watched, seats = rng.geometric(chance), rng.integers(1, months + 1, size), rng.integers(1, 6, size)
    columns = {"episode": np.arange(size), "tenure": np.minimum(life, watched), "left": life <= watched}
    columns |= {"x": x, "region": region, "seats": seats, "reward": 10.0 * seats}
    return pl.DataFrame(columns | {"chance": chance, "start": months - watched})


def monthly(table):
    """The same customers, with a row for each month."""
    rows = table.with_columns(age=pl.int_ranges("tenure")).explode("age", empty_as_null=False)
    return rows.with_columns(
        state=pl.lit("paid"),
        time=pl.col("start") + pl.col("age"),
        terminated=pl.col("left") & (pl.col("age") == pl.col("tenure") - 1),
    ).drop("age", "start", "tenure", "left", "chance")


def weibull_stays(seed, size=2000):
    """Survival is exp(−√(t / 20) · exp(0.6x − 0.5·[region is b]))."""
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=size), rng.choice(list("abc"), size, p=[0.5, 0.3, 0.2])
    life = 20 * (rng.exponential(size=size) / np.exp(0.6 * x - 0.5 * (region == "b"))) ** 2
    watched = rng.uniform(0, 30 + 15 * (x < 0))  # how long depends on the covariate
    return pl.DataFrame(
        {
            "episode": np.arange(size),
            "tenure": np.minimum(life, watched),
            "left": life < watched,
            "x": x,
            "region": region,
        }
    )


def time_left(x, region, horizon, waited=0.0):
    """The expected stay within the horizon, in closed form."""
    rate = np.exp(0.6 * np.asarray(x) - 0.5 * (np.asarray(region) == "b")) / 20**0.5
    first, last = rate * np.sqrt(waited), rate * np.sqrt(waited + horizon)
    return 2 / rate**2 * (1 + first - (1 + last) * np.exp(first - last))
