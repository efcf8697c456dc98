"""The files that `commands.py` times."""

import numpy as np
import polars as pl
from common import log_pieces


def clicks(rows, states, length=20):
    """Episodes one after another, with whole numbers as ids."""
    log = pl.concat(log_pieces(rows, states, successors=5, length=length))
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


def flat_walk(side=315, episodes=20_000, length=200):
    """A walk on a torus that ends in one state of 10,000, and so mixes slowly."""
    random = np.random.default_rng(0)
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[random.integers(4, size=(episodes, length + 1))]
    state = (random.integers(side, size=(episodes, 1, 2)) + moves.cumsum(axis=1)) % side @ [side, 1]
    following = state[:, 1:].ravel()
    return pl.DataFrame(
        {
            "episode": np.arange(episodes).repeat(length),
            "state": state[:, :-1].ravel(),
            "next_state": following,
            "reward": random.random(len(following)).round(2),
            "terminated": following % 9973 == 0,
        }
    )


def purchases(rows=10_000_000, customers=1_000_000, days=3650):
    """In order of date. `shelf` can serve as a state, for a plain `estimate` of the same file."""
    random = np.random.default_rng(0)
    keenness = random.gamma(0.8, 1, customers)
    customer = np.arange(customers).repeat(random.multinomial(rows, keenness / keenness.sum()))
    joined = random.integers(days, size=customers)
    stays = np.minimum(random.exponential(900, customers), days - joined)
    day = (joined[customer] + random.random(rows) * stays[customer]).astype(np.int32)
    columns = {"reward": random.gamma(3, 10, rows).round(2), "shelf": random.integers(50, size=rows)}
    return pl.DataFrame({"episode": customer, "time": pl.Series(day).cast(pl.Date), **columns}).sort("time")


def paths(rows=1_000_000, channels=200):
    """Journeys of 1 to 15 touches, with a few popular channels, in the columns that ChannelAttribution expects."""
    random = np.random.default_rng(0)
    lengths = np.minimum(random.geometric(0.3, rows), 15)
    channel = (channels * random.random(lengths.sum()) ** 2).astype(int)
    touches = pl.DataFrame({"row": np.arange(rows).repeat(lengths), "channel": channel})
    joined = touches.group_by("row", maintain_order=True).agg(path=pl.format("channel{}", "channel").str.join(" > "))
    converted = random.random(rows) < (0.02 + 0.1 * random.random(channels))[channel[np.cumsum(lengths) - 1]]
    return joined.select("path", total_conversions=converted.astype(int), total_null=1 - converted)


def model(states, successors=5):
    random = np.random.default_rng(0)
    rows = states * successors
    return pl.DataFrame(
        {
            "state": np.arange(states).repeat(successors),
            "next_state": random.integers(states, size=rows),
            "probability": np.full(rows, 1 / successors),
            "reward": random.random(rows).round(2),
        }
    )


# From a file's name to its description and its table.
INPUTS = {
    "small.csv": ("1,000 rows, 20 states", lambda: clicks(1000, 20)),
    "mid.csv": ("1M rows, 20,000 states", lambda: clicks(1_000_000, 20_000)),
    "few.csv": ("2M rows, 200 states", lambda: clicks(2_000_000, 200)),
    "many.csv": ("2M rows, 90,000 states", lambda: clicks(2_000_000, 90_000)),
    "arms.csv": (
        "10M rows, 100,000 states, 2 arms",
        lambda: clicks(10_000_000, 100_000).with_columns(arm=pl.col("episode") % 2),
    ),
    "long.csv": ("4M rows, 90,000 states", lambda: clicks(4_000_000, 90_000)),
    "longer.csv": ("40M rows of 200,000 episodes, 90,000 states", lambda: clicks(40_000_000, 90_000, 200)),
    "clicks.csv": ("10M rows, 100,000 states", lambda: clicks(10_000_000, 100_000)),
    "clicks.parquet": ("The same as Parquet", lambda: clicks(10_000_000, 100_000)),
    "export.csv": ("An export of 5M rows", export),
    "shuffled.csv": ("The same, shuffled", lambda: export().sample(fraction=1, shuffle=True, seed=0)),
    "folder": ("2M rows in 2,000 files", lambda: clicks(2_000_000, 200)),
    "walk.csv": ("A 2-D walk of 99,000 states", flat_walk),
    "purchases.csv": ("10M purchases over ten years", purchases),
    "paths.csv": ("1M paths, 200 channels", paths),
    "small-model.csv": ("20 states", lambda: model(20)),
    "model.csv": ("300,000 states", lambda: model(300_000)),
}


def written(directory, name):
    """Return the path of an input, which is made at first use."""
    path = directory / name
    if path.exists():
        return path
    table = INPUTS[name][1]()
    if path.suffix == ".parquet":
        table.write_parquet(path)
    elif path.suffix == ".csv":
        table.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
    else:
        path.mkdir()
        for number, piece in enumerate(table.iter_slices(table.height // 2000)):
            piece.write_csv(path / f"part-{number}.csv")
    return path
