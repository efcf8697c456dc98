"""Time and memory as a log grows, a billion rows, and two Dask workers against one. Usage: scale.py [PART ...]"""

import sys
import tempfile
from pathlib import Path

from common import HERE, STATEVALUE, best_time, print_header, print_row, run, write_log

BILLION = f"""
import sys; sys.path.append({str(HERE)!r})
import common, statevalue
log = common.log_pieces(10**9, length=2000)
print(statevalue.estimate(log, discount=0.99, last_row="ends", stderr=False).summary.facts["Read"])
"""


def growth(path):
    print_header("Rows", "Episodes", "Seconds", "Growth", "Peak MB", "Growth")
    first = None
    for rows, length in ((10**7, 20), (10**8, 200), (10**8, 20)):
        write_log(path, rows, length=length)
        command = [*STATEVALUE, "estimate", path, "--discount", 0.99, "--last-row", "ends"]
        found = run(command) if first else min((run(command) for _ in range(3)), key=lambda each: each.seconds)
        first = first or found
        times = f"{found.seconds:.1f}", f"{found.seconds / first.seconds:.1f}×"
        print_row(
            f"{rows:,}",
            f"{rows // length:,}",
            *times,
            f"{found.megabytes:.0f}",
            f"{found.megabytes / first.megabytes:.2f}×",
        )


def billion(_):
    found = run([sys.executable, "-c", BILLION])
    print(f"\n{found.output.decode().strip()}: {found.seconds:.0f} s in all, {found.megabytes:.0f} MB at peak")


def workers(path):
    from distributed import Client

    import statevalue

    write_log(path, 80_000_000, length=200)
    print_header("Dask workers, one thread each", "Seconds for 80 million rows", "Speed-up")
    first = None
    for count in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with Client(n_workers=count, env={"POLARS_MAX_THREADS": "1"}, **options) as client:
            # A worker reads ahead on other threads, so each is held to one core.
            for core, worker in enumerate(client.nthreads()):
                client.run(_pin, core, workers=[worker])
            seconds, _ = best_time(lambda client=client: statevalue.count(path, cluster=client), 1)
        first = first or seconds
        print_row(count, f"{seconds:.1f}", f"{first / seconds:.2f}×")


def _pin(core):
    import os

    import statevalue.api.estimate  # noqa: F401 (so that loading is not timed)

    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for part in sys.argv[1:] or ("growth", "workers", "billion"):
            globals()[part](Path(directory, "log.csv"))
