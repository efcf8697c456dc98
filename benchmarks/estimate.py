"""`statevalue estimate` against a pandas and SciPy script, as whole processes."""

import sys
import tempfile
from pathlib import Path

from common import HERE, STATEVALUE, print_header, print_row, race, write_log


def compare(title, log, discount, options, repeats, **environment):
    script = [sys.executable, HERE / "pandas_script.py", log, discount]
    commands = {
        "statevalue": [*STATEVALUE, "estimate", log, "--discount", discount, "--no-stderr", *options],
        "pandas, pyarrow parser": [*script, "pyarrow"],
        "pandas, default parser": [*script, "c"],
    }
    runs = race(commands, repeats, **environment)
    ours = runs["statevalue"]
    print_header(title, "Seconds", "Against ours", "Peak MB", "Against ours")
    for name, one in runs.items():
        assert (one.values() - ours.values()).abs().max() < 1e-6 * ours.values().abs().max()
        times, memory = one.seconds / ours.seconds, one.megabytes / ours.megabytes
        print_row(name, f"{one.seconds:.2f}", f"{times:.1f}×", f"{one.megabytes:,.0f}", f"{memory:.1f}×")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        # An empty cache of compiled code makes every run a first run.
        empty = {"NUMBA_CACHE_DIR": str(Path(directory, "cache"))}
        compare("The README's example", HERE.parent / "examples" / "subscribers.csv", 1, [], 9, **empty)
        assert not Path(directory, "cache").exists()
        log = write_log(Path(directory, "log.csv"), 10_000_000)
        compare("10 million rows, 100,000 states", log, 0.99, ["--last-row", "ends"], 5)
