"""One table of every command and main Python call. Usage: commands.py [PART ...], as named in PARTS

Where a user could write a script instead, the script is the measure. Elsewhere it is our own plainer run.
"""

import sys
import tempfile
from pathlib import Path

import polars as pl
import scripts
from common import HERE, STATEVALUE, best_time, print_header, print_row, race
from inputs import INPUTS, written

import statevalue

DISCOUNT = 0.95
REPEATS = 3
ASKED = {"discount": DISCOUNT, "last_row": "ends"}


def ours(command, path, *options):
    return [*STATEVALUE, command, path, "--discount", DISCOUNT, "--last-row", "ends", *options]


def script(name, path):
    return [sys.executable, HERE / "scripts.py", name, path, DISCOUNT]


def show(job, name, run, measure, other):
    ratio = f"{other.seconds / run.seconds:.2f}× as fast as {measure}"
    if "script" not in measure:
        ratio = f"{run.seconds / other.seconds:.1f}× the time of {measure}"
    print_row(f"`{job}`", INPUTS[name][0], f"{run.seconds:.2f}", f"{run.megabytes:,.0f}", ratio)


def assert_agree(first, second):
    assert (first - second).abs().max() < 1e-6 * first.abs().max()


def against_scripts(directory):
    for name in ("small.csv", "mid.csv", "clicks.csv", "clicks.parquet", "export.csv", "shuffled.csv"):
        path = written(directory, name)
        jobs = {"estimate": ours("estimate", path), "estimate --no-stderr": ours("estimate", path, "--no-stderr")}
        runs = race(jobs | {peer: script(peer, path) for peer in ("with_pandas", "with_polars")}, REPEATS)
        for run in runs.values():
            assert_agree(run.values(), runs["estimate"].values())
        fastest = min(runs["with_pandas"], runs["with_polars"], key=lambda run: run.seconds)
        memory = f" (pandas: {runs['with_pandas'].megabytes:,.0f} MB)"
        show("estimate", name, runs["estimate"], "a script" + memory, fastest)
        show("estimate --no-stderr", name, runs["estimate --no-stderr"], "a script", fastest)


def other_commands(directory):
    counts = directory / "log.counts"
    for name in ("small.csv", "few.csv", "many.csv"):
        path = written(directory, name)
        jobs = {
            "count": [*STATEVALUE, "count", path, "--output", counts],
            "estimate LOG.counts": ours("estimate", counts),
            "check": ours("check", path),
            "report": ours("report", path, "--output", directory / "report.html"),
            "compare": ours("compare", path),
            "credit --by": ours("credit", path, "--by", "reward"),
            **{f"estimate --method {each}": ours("estimate", path, "--method", each) for each in ("td", "mc", "lstd")},
        }
        others = {"estimate": ours("estimate", path), "credit": ours("credit", path), "peer": script("credit", path)}
        runs = race(jobs | others, REPEATS)
        for job in jobs:
            show(job, name, runs[job], "`estimate`", runs["estimate"])
        assert_agree(*(pl.read_csv(runs[each].output)["credit"] for each in ("credit", "peer")))
        show("credit", name, runs["credit"], "a script", runs["peer"])
    for name in ("small-model.csv", "model.csv"):
        path = written(directory, name)
        runs = race(
            {"solve": [*STATEVALUE, "solve", path, "--discount", DISCOUNT], "peer": script("solve", path)}, REPEATS
        )
        assert_agree(runs["solve"].values(), runs["peer"].values())
        show("solve", name, runs["solve"], "a script", runs["peer"])
    simulate = [*STATEVALUE, "simulate", "random", "--size", 200, "--steps", 2_000_000, "--time-limit", 20]
    runs = race({"simulate": simulate, "estimate": ours("estimate", written(directory, "few.csv"))}, REPEATS)
    show("simulate", "few.csv", runs["simulate"], "`estimate`", runs["estimate"])


def hard_cases(directory):
    walk = [*STATEVALUE, "estimate", written(directory, "walk.csv"), "--discount", 1]
    lstd = ours("estimate", written(directory, "mid.csv"), "--method", "lstd")
    many = ours("estimate", written(directory, "many.csv"))
    folder, one_file = (ours("estimate", written(directory, name)) for name in ("folder", "few.csv"))
    for job, name, command, measure, plainer in [
        ("estimate --discount 1", "walk.csv", walk, "`--no-stderr`", [*walk, "--no-stderr"]),
        ("estimate --method lstd", "mid.csv", lstd, "`--no-stderr`", [*lstd, "--no-stderr"]),
        ("estimate", "folder", folder, "one file", one_file),
        ("estimate --history 3", "many.csv", [*many, "--history", 3], "`estimate`", many),
    ]:
        runs = race({"job": command, "plainer": plainer}, REPEATS)
        if "history" in job:
            states = [len(run.values()) for run in runs.values()]
            measure += f", for {states[0] / states[1]:.1f}× the states"
        show(job, name, runs["job"], measure, runs["plainer"])


def over_time(directory):
    for name in ("few.csv", "clicks.csv"):
        plain = ours("estimate", written(directory, name))
        score = [*STATEVALUE, "score", written(directory, name), "--discount", DISCOUNT, "--last-row", "cut"]
        runs = race({"estimate": plain, "estimate --horizon 12": [*plain, "--horizon", 12], "score": score}, REPEATS)
        for job in ("estimate --horizon 12", "score"):
            show(job, name, runs[job], "`estimate`", runs["estimate"])
    path = written(directory, "purchases.csv")
    asked = [
        "estimate --every month --horizon 12",
        "score --every month --horizon 12",
        "score --every day --horizon 365",
    ]
    jobs = {job: [*STATEVALUE, *job.split(), path] for job in asked}
    runs = race(jobs | {"estimate": ours("estimate", path, "--state", "shelf")}, REPEATS)
    for job in jobs:
        show(job, "purchases.csv", runs[job], "`estimate`", runs["estimate"])


def questions(directory):
    for name in ("small.csv", "few.csv", "many.csv", "clicks.csv"):
        path = written(directory, name)
        state = pl.read_csv(path, n_rows=1)["state"][0]
        jobs = {
            "attribute": ours("attribute", path),
            "what-if --ending": ours("what-if", path, "--ending", state, "+0.1"),
            "what-if": ours("what-if", path),
            "forecast --steps 12": [*STATEVALUE, "forecast", path, "--last-row", "cut", "--steps", 12],
            "transitions": [*STATEVALUE, "transitions", path, "--last-row", "ends"],
            "visits": [*STATEVALUE, "visits", path, "--last-row", "ends"],
        }
        runs = race(jobs | {"estimate": ours("estimate", path)}, REPEATS)
        for job in jobs:
            show(job, name, runs[job], "`estimate`", runs["estimate"])
    plain = ours("estimate", written(directory, "arms.csv"))
    runs = race({"estimate": plain, "by": [*plain, "--by", "arm"]}, REPEATS)
    show("estimate --by", "arms.csv", runs["by"], "`estimate`", runs["estimate"])


def memory(directory):
    page = f"report --output {directory / 'report.html'}"
    for job in ("check", page, "compare", f"credit --output {directory / 'credit.parquet'}"):
        command, *options = job.split()
        runs = race({name: ours(command, written(directory, name), *options) for name in ("long.csv", "longer.csv")}, 1)
        short, long = runs.values()
        growth = f"{long.megabytes / short.megabytes:.2f}× the memory of a tenth of the rows"
        print_row(f"`{command}`", INPUTS["longer.csv"][0], f"{long.seconds:.2f}", f"{long.megabytes:,.0f}", growth)


def first_runs(directory):
    """An empty cache of compiled code is what a new install has."""
    page = f"report --output {directory / 'report.html'}"
    methods = [f"estimate --method {each}" for each in ("td", "mc", "lstd", "ilstd", "mr")]
    for job in ("estimate", "estimate --horizon 12", "credit", "check", page, *methods, "compare"):
        command, *options = job.split()
        path = written(directory, "small.csv" if job.endswith(("ilstd", "mr")) else "mid.csv")  # they cost K a step
        with tempfile.TemporaryDirectory() as cache:
            runs = race(dict.fromkeys(("first", "second"), ours(command, path, *options)), 1, NUMBA_CACHE_DIR=cache)
        first, second = (run.seconds for run in runs.values())
        _show_call(job.partition(" --output")[0], path.name, first, f"{first - second:.1f} s more than the second run")


def python_calls(directory):
    for name in ("small.csv", "few.csv", "many.csv"):
        frame = pl.read_csv(written(directory, name))
        repeats = 50 if name == "small.csv" else REPEATS
        frames = {"Polars": (frame, scripts.of_polars), "pandas": (frame.to_pandas(), scripts.of_pandas)}
        for library, (log, peer) in frames.items():
            seconds, _ = best_time(lambda log=log: statevalue.estimate(log, **ASKED), repeats)
            other, _ = best_time(lambda log=log, peer=peer: peer(log, DISCOUNT), repeats)
            _show_call(f"estimate({library} frame)", name, seconds, f"{other / seconds:.2f}× as fast as a script")
        estimate, _ = best_time(lambda frame=frame: statevalue.estimate(frame, **ASKED), repeats)
        for job, call in _calls(frame).items():
            seconds, _ = best_time(call, repeats)
            _show_call(job, name, seconds, f"{seconds / estimate:.1f}× the time of `estimate`")


def _calls(frame):
    model = statevalue.fit(frame, last_row="ends")
    return {
        "fit()": lambda: statevalue.fit(frame, last_row="ends"),
        "Model.values()": lambda: model.values(discount=DISCOUNT),
        "Model.check()": lambda: model.check(discount=DISCOUNT),
        "Model.credit().to_polars()": lambda: model.credit(discount=DISCOUNT).to_polars(),
    }


def _show_call(job, name, seconds, ratio):
    print_row(f"`{job}`", INPUTS[name][0], f"{seconds:.2g}", "", ratio)


PARTS = {
    "race": against_scripts,
    "commands": other_commands,
    "hard": hard_cases,
    "time": over_time,
    "questions": questions,
    "memory": memory,
    "python": python_calls,
    "first": first_runs,
}

if __name__ == "__main__":
    print_header("Job", "Input", "Seconds", "Peak MB", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(folder))
