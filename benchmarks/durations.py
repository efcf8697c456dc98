"""The model of durations. Usage: durations.py speed, or durations.py real FOLDER

FOLDER holds one folder for each event log, with events.csv.gz (case, activity, time) and peers.csv (as_of, peer, mae).
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import STATEVALUE, print_header, print_row, race

import statevalue

STATUSES = 200
REPEATS = 3
OF_TIME = ["--rows", "changes", "--measure", "time", "--per", "day"]
REAL_LOGS = {"helpdesk": None, "loan_applications": None, "hospital_billing": 90}  # with a horizon in days


def changes(episodes, ways, ending=0.1, age_effect=0.0, days=365):
    """Cases start evenly over some days. Each status has so many ways on, and lognormal waits."""
    random = np.random.default_rng(0)
    successors, usual = random.integers(STATUSES, size=(STATUSES, ways)), random.normal(0, 0.7, STATUSES)
    episode, began = np.arange(episodes), random.uniform(0, days, episodes)
    time, state, rows = began, random.integers(5, size=episodes), []
    while len(episode):
        rows.append(pl.DataFrame({"episode": episode, "time": time, "state": state}))
        episode, time, state, began = (each[state < STATUSES] for each in (episode, time, state, began))
        time = time + random.lognormal(usual[state] + age_effect * np.log1p(time - began), 1)
        onward = successors[state, random.integers(ways, size=len(state))]
        state = np.where(random.random(len(state)) < ending, STATUSES, onward)
        episode, time, state, began = (each[time < days] for each in (episode, time, state, began))
    when = pl.datetime(2024, 1, 1) + pl.duration(seconds=(pl.col("time") * 86_400).cast(pl.Int64))
    return (
        pl.concat(rows)
        .sort("episode", "time")
        .with_columns(time=when, state="s" + pl.col("state").cast(pl.String), reward=1)
    )


LOGS = {
    "8 ways on from each status": lambda: changes(1_000_000, 8),
    "Every move happens": lambda: changes(1_000_000, 1000),
    "Age matters": lambda: changes(1_000_000, 8, age_effect=0.2),
    "A million open cases": lambda: changes(1_350_000, 8, ending=0.02, days=26),
}


def speed():
    jobs = ["`estimate`", "`estimate --horizon 30d`", "`score`, two quantiles"]
    print_header("Log", "Rows", "Open", "Plain `estimate`", *jobs)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "changes.csv"
        for name, make in LOGS.items():
            log = make()
            log.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
            reading = [path, "--terminal", f"s{STATUSES}", "--duplicates", "keep"]
            commands = [
                ["estimate", *reading, "--discount", 1, "--last-row", "cut"],
                ["estimate", *reading, *OF_TIME, "--discount", 1],
                ["estimate", *reading, *OF_TIME, "--horizon", "30d"],
                ["score", *reading, *OF_TIME, "--discount", 1, "--quantile", 0.5, "--quantile", 0.9],
            ]
            plain, *runs = race({str(n): [*STATEVALUE, *each] for n, each in enumerate(commands)}, REPEATS).values()
            still_open = log["episode"].n_unique() - (log["state"] == f"s{STATUSES}").sum()
            ratios = (f"{run.seconds / plain.seconds:.1f}×, {run.megabytes:,.0f} MB" for run in runs)
            sizes = (f"{log.height / 1e6:.1f}M", f"{still_open:,}")
            print_row(name, *sizes, f"{plain.seconds:.1f} s, {plain.megabytes:,.0f} MB", *ratios)


def time_left(log, as_of, days):
    """Return the errors of the means and medians, that of the total, whether it was held, and the share over q90."""
    options = {"episode": "case", "state": "activity", "terminal": "END", "duplicates": "keep", "rows": "changes"}
    options |= {"horizon": f"{days}d"} if days else {"discount": 1}
    scores = statevalue.score(log, **options, measure="time", per="day", as_of=as_of, quantile=[0.5, 0.9])
    left = (pl.col("time") - pl.lit(as_of).str.to_datetime()).dt.total_seconds() / 86_400 - 1
    ends = log.filter(activity="END").select(episode="case", actual=left.clip(upper_bound=days or np.inf))
    value, median, high, actual = (
        scores.to_polars().join(ends, on="episode")["value", "q50", "q90", "actual"].to_numpy().T
    )
    total, band = actual.sum() * scores.total.value / value.sum(), scores.prediction
    errors = (np.abs(each - actual).mean() for each in (value, np.where(np.isnan(median), value, median)))
    return (
        *errors,
        abs(scores.total.value / total - 1),
        band.lower <= total <= band.upper,
        np.mean(actual > high + 1e-6),
    )


def real(folder):
    print_header("Log", "Error of the mean", "Of the median", "LightGBM's", "Of the total", "Held", "Over `q90`")
    for name, days in REAL_LOGS.items():
        log = pl.read_csv(folder / name / "events.csv.gz", columns=["case", "activity", "time"], infer_schema=False)
        log = log.with_columns(pl.col("time").str.to_datetime())
        peers = pl.read_csv(folder / name / "peers.csv").filter(peer="lightgbm")
        found = np.array([time_left(log, as_of, days) for as_of in peers["as_of"]])
        mean, median, total, held, over = found.mean(axis=0)
        lightgbm = "" if days else f"{peers['mae'].mean():.1f}"
        times_held = f"{held * len(found):.0f} of {len(found)}"
        label = name + f", over {days} days" * bool(days)
        print_row(label, f"{mean:.1f}", f"{median:.1f}", lightgbm, f"{total:.0%}", times_held, f"{over:.0%}")


if __name__ == "__main__":
    if sys.argv[1] == "speed":
        speed()
    else:
        real(Path(sys.argv[2]))
