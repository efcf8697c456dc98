"""`statevalue estimate` against the faster of a pandas and a Polars script, as whole processes."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import HERE, STATEVALUE, log_pieces, print_header, print_row, race

DISCOUNT = 0.95


def clicks(rows, states):
    """Episodes one after another, with whole numbers as ids."""
    log = pl.concat(log_pieces(rows, states, successors=5))
    return log.with_columns(pl.col("episode").rle_id())


def export():
    """Text ids, timestamps and unused columns, with episodes interleaved in order of time."""
    log = clicks(5_000_000, 200)
    random = np.random.default_rng(0)
    episodes = log["episode"].max() + 1
    began = 1_700_000_000 + random.integers(300 * 86_400, size=(episodes, 1))
    seconds = began + random.integers(1, 600, (episodes, log.height // episodes)).cumsum(axis=1)
    return log.with_columns(
        episode=pl.format("u{}", pl.col("episode").hash()),
        time=pl.from_epoch(pl.Series(seconds.ravel())),
        country=pl.lit("FR"),
        browser=pl.lit("Mozilla/5.0 (Macintosh, Intel)"),
    ).sort("time")


LOGS = {
    ("1 million rows, 20,000 states", "csv"): lambda: clicks(1_000_000, 20_000),
    ("10 million rows, 100,000 states", "csv"): lambda: clicks(10_000_000, 100_000),
    ("The same as Parquet", "parquet"): lambda: clicks(10_000_000, 100_000),
    ("A warehouse export of 5 million rows", "csv"): export,
    ("The same, shuffled", "csv"): lambda: export().sample(fraction=1, shuffle=True, seed=0),
}


def compare(title, path):
    ours = [*STATEVALUE, "estimate", path, "--discount", DISCOUNT, "--last-row", "ends"]
    scripts = {name: [sys.executable, HERE / "scripts.py", name, path, DISCOUNT] for name in ("pandas", "polars")}
    runs = race({"default": ours, "plain": [*ours, "--no-stderr"], **scripts}, 3)
    default = runs["default"]
    for one in runs.values():
        assert (one.values() - default.values()).abs().max() < 1e-6 * default.values().abs().max()
    fastest = min(runs[name].seconds for name in scripts)
    speeds = [f"{fastest / runs[name].seconds:.2f}×" for name in ("default", "plain")]
    print_row(title, f"{default.seconds:.1f}", *speeds, f"{default.megabytes:,.0f}", f"{runs['pandas'].megabytes:,.0f}")


if __name__ == "__main__":
    print_header("Log", "Seconds", "Speed", "Speed with `--no-stderr`", "Peak MB", "pandas' peak MB")
    for (title, suffix), make in LOGS.items():
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"log.{suffix}")
            if suffix == "parquet":
                make().write_parquet(path)
            else:
                make().write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
            compare(title, path)
