"""Logs of changes of status, whose right answers are known."""

import numpy as np
import polars as pl

ENDS_BY_TIME = {"rows": "changes", "terminal": "closed", "measure": "time"}
START = pl.datetime(2024, 1, 1)

# A continuous-time chain: new, busy and waiting lead in the end to won or lost.
NAMES = np.array(["new", "busy", "waiting", "won", "lost"])
RATES = np.array([[0, 1, 0, 0, 0.1], [0, 0, 0.3, 0.2, 0.05], [0, 0.15, 0, 0, 0.05], [0] * 5, [0] * 5])
GENERATOR = RATES - np.diag(RATES.sum(axis=1))
PRICES = np.array([1.0, 4, 2, 0, 0])
ENDINGS = {"rows": "changes", "terminal": ["won", "lost"]}


def table(rows, columns="episode time state"):
    return pl.DataFrame(rows, schema=columns.split(), orient="row", strict=False)


def tickets(waits, opened=0.0, until=np.inf):
    """Each is open for its wait, and then closed."""
    opened = np.broadcast_to(opened, len(waits))
    rows = {"episode": np.tile(np.arange(len(waits)), 2), "time": np.append(opened, opened + waits)}
    return pl.DataFrame(rows | {"state": np.repeat(["open", "closed"], len(waits))}).filter(pl.col("time") <= until)


def on_dates(log):
    """Take the times as days."""
    return log.with_columns(time=START + pl.duration(seconds=(pl.col("time") * 86_400).round().cast(pl.Int64)))


def deals(seed, count, until=60.0):
    """They start evenly until then, and are not cut."""
    random = np.random.default_rng(seed)
    episode, time, state = np.arange(count), random.uniform(0, until, count), np.zeros(count, int)
    rows = []
    while len(episode):
        rows.append(pl.DataFrame({"episode": episode, "time": time, "state": NAMES[state], "reward": PRICES[state]}))
        episode, time, state = (each[state < 3] for each in (episode, time, state))
        leaving = RATES[state].sum(axis=1)
        time = time + random.exponential(1 / leaving)
        state = ((leaving * random.random(len(state)))[:, None] > RATES[state].cumsum(axis=1)).sum(axis=1)
    return pl.concat(rows).sort("episode", "time")


def with_a_deadline(seed, count):
    """A ticket passes through two states, and is closed 30 days after it was opened."""
    random = np.random.default_rng(seed)
    opened, solved = random.uniform(0, 300, count), random.uniform(2, 27, count)
    offsets = {"new": 0, "taken": solved * random.random(count), "solved": solved, "closed": 30}
    each = [
        pl.DataFrame({"episode": np.arange(count), "time": opened + later, "state": name})
        for name, later in offsets.items()
    ]
    return pl.concat(each), opened
