"""Counting on a real scheduler and real workers, on loopback."""

import os
import socket
import subprocess
import sys
import threading
import time

import dask.dataframe
import distributed
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import statevalue
from statevalue.counts.cluster import _client, count_on_cluster
from statevalue.errors import InputError
from statevalue.logs.inputs import Wants
from statevalue.logs.schema.columns import ActionColumns
from statevalue.logs.schema.options import LogOptions
from tests.common import businesses, changes

pytestmark = [pytest.mark.outside, pytest.mark.xdist_group("cluster")]

LOG = statevalue.problems.random(20, ending=0.01).simulate(steps=20_000).drop("next_state").with_row_index("time")
INTERLEAVED = LOG.sort(pl.int_range(pl.len()).over("episode"), "episode")


def table_of(log, **options):
    return statevalue.estimate(log, discount=0.99, stderr=False, **options).to_polars().cast({"state": pl.String})


def assert_agree(found, expected):
    assert_frame_equal(found, expected, rel_tol=1e-10, abs_tol=0)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "allowed_failures": 1}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def small_parts(monkeypatch):
    """A file is cut into parts only beyond 512 MB, or 20 million rows."""
    monkeypatch.setattr("statevalue.counts.parts.BYTES_IN_A_PART", 30_000)
    monkeypatch.setattr("statevalue.counts.parts.ROWS_IN_A_PART", 3000)


def counted_by_workers(log, cluster, actions=None, **options):
    """Count, and fail where the public calls would read the log in one place after all."""
    counts = count_on_cluster(log, LogOptions.of(options), cluster, Wants(actions))
    assert counts is not None
    return counts


@pytest.mark.usefixtures("small_parts")
def test_changes_of_status_are_scored_as_on_one_machine(client, tmp_path):
    changes.deals(0, 2000).filter(pl.col("time") < 60).sort("time").write_csv(tmp_path / "log.csv")
    reading = {**changes.ENDINGS, "reward_per": 1}
    counts = counted_by_workers(tmp_path / "log.csv", client, **reading)
    found, expected = statevalue.score(counts, horizon=5), statevalue.score(tmp_path / "log.csv", horizon=5, **reading)
    assert found.to_polars()["upper"].to_list() == pytest.approx(expected.to_polars()["upper"].to_list())
    assert found.prediction.upper == pytest.approx(expected.prediction.upper, rel=0.01)


@pytest.mark.usefixtures("small_parts")
def test_every_episode_is_scored_from_its_own_rows(client, tmp_path, monkeypatch):
    monkeypatch.setattr("statevalue.logs.episodes.sample.MOST_ROWS", 5000)
    random = np.random.default_rng(0)
    log = businesses.one_plan(random.choice([0.3, 0.03], 3000)).log(random, 18)
    spent = random.lognormal(0, 1, 3000)[log["episode"]] * random.gamma(2, 5, log.height)
    log.with_columns(reward=spent).sort("time").write_csv(tmp_path / "log.csv")
    found, expected = (statevalue.score(tmp_path / "log.csv", horizon=12, cluster=each) for each in (client, None))
    assert_frame_equal(found.to_polars(), expected.to_polars(), rel_tol=1e-4)


@pytest.mark.usefixtures("small_parts")
def test_a_policy_is_valued_as_on_one_machine(client, tmp_path):
    LOG.with_columns(offer=pl.col("time").hash(0) % 2).write_csv(tmp_path / "log.csv")
    policy = pl.DataFrame({"state": range(20), "offer": [0, 1] * 10})
    asked = {"discount": 0.99, "action": "offer", "policy": policy}
    found = statevalue.estimate(tmp_path / "log.csv", cluster=client, **asked)
    expected = statevalue.estimate(tmp_path / "log.csv", **asked)
    counts = counted_by_workers(tmp_path / "log.csv", client, ActionColumns("offer"))
    assert found.values == pytest.approx(expected.values, rel=1e-9)
    assert statevalue.estimate(counts, **asked).values == pytest.approx(expected.values, rel=1e-9)
    assert found.gain().stderr == pytest.approx(expected.gain().stderr, rel=1e-3)


@pytest.mark.parametrize("fault", ["has statevalue 0.1.0", "cannot import statevalue"])
def test_a_worker_with_another_version_or_none(client, tmp_path, fault):
    LOG.write_csv(tmp_path / "log.csv")
    worker = [min(client.nthreads())]
    spoil = "sys.modules['statevalue'] = types.SimpleNamespace(__version__='0.1.0')"
    if "cannot" in fault:
        spoil = "sys.modules['statevalue'] = None"
    client.run(exec, f"import statevalue, sys, types; sys.kept = statevalue; {spoil}", {}, workers=worker)
    try:
        with pytest.raises(InputError, match=f"worker at {worker[0]} {fault}"):
            statevalue.count(tmp_path / "log.csv", cluster=client)
    finally:
        client.run(exec, "import sys; sys.modules['statevalue'] = sys.kept", {}, workers=worker)


@pytest.mark.usefixtures("small_parts")
def test_ties_in_a_newest_first_log_are_not_split(client, tmp_path):
    log = LOG.with_columns(pl.col("time") // 3)
    log.reverse().write_csv(tmp_path / "log.csv")
    assert_agree(table_of(tmp_path / "log.csv", cluster=client), table_of(log.cast({"state": pl.String})))


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("options", [{}, {"history": 2}, {"ends_after": 500}])
def test_workers_agree_with_one_machine(client, tmp_path, options):
    INTERLEAVED.write_csv(tmp_path / "log.csv")
    LOG.write_parquet(tmp_path / "log.parquet")
    frame = dask.dataframe.from_pandas(INTERLEAVED.to_pandas(), npartitions=7)
    for log, cluster in (
        (tmp_path / "log.csv", client.scheduler.address),
        (tmp_path / "log.parquet", client),
        (frame, client),
        (frame, None),
    ):
        expected = table_of(LOG, **options)
        assert_agree(table_of(counted_by_workers(log, cluster, **options)), expected)
        assert_agree(table_of(log, cluster=cluster, **options), expected)


def test_logs_that_cannot_be_split_are_read_in_one_place(client, cli, monkeypatch):
    monkeypatch.setattr("statevalue.counts.parts.BYTES_IN_A_PART", 200_000)
    LOG.sample(fraction=1, shuffle=True, seed=0).write_csv("shuffled.csv")
    assert_agree(table_of("shuffled.csv", cluster=client), table_of(LOG))
    LOG.with_columns(pl.col("reward").replace(LOG["reward"][15_000], None)).write_csv("blank.csv")
    cli("estimate", "blank.csv", "--discount", 1, "--cluster", client.scheduler.address).assert_refused(
        "blank.csv, line 15002"
    )


@pytest.mark.usefixtures("small_parts")
def test_counts_are_exact_after_a_worker_is_killed(client, tmp_path):
    def stall_once(part, marker=str(tmp_path / "pid")):
        if len(part) and part["time"].iloc[0] > 10_000 and not os.path.exists(marker):
            with open(marker, "w") as file:
                file.write(f"{os.getpid()}\n")
            time.sleep(60)
        return part

    def kill_it():
        while not (tmp_path / "pid").exists() or not (tmp_path / "pid").read_text():
            time.sleep(0.01)
        os.kill(int((tmp_path / "pid").read_text()), 9)

    frame = dask.dataframe.from_pandas(LOG.to_pandas(), npartitions=8)
    (killer := threading.Thread(target=kill_it, daemon=True)).start()
    counts = counted_by_workers(frame.map_partitions(stall_once, meta=frame._meta), client)
    assert not killer.is_alive()
    assert_agree(counts.to_polars(), statevalue.count(LOG).to_polars())


@pytest.mark.usefixtures("small_parts")
def test_a_report_names_the_log_and_not_the_cluster(client, tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    counted_by_workers(tmp_path / "log.csv", client.scheduler.address, last_row="ends")
    report = statevalue.report(tmp_path / "log.csv", discount=0.9, last_row="ends", cluster=client.scheduler.address)
    here = statevalue.estimate(LOG, discount=0.9, last_row="ends")
    assert report.estimate.new_episode().value == pytest.approx(here.new_episode().value)
    assert "statevalue report log.csv" in report.html
    assert client.scheduler.address not in report.html


@pytest.mark.usefixtures("small_parts")
def test_a_cluster_object_is_used_and_left_running(client, tmp_path):
    LOG.write_parquet(tmp_path / "log.parquet")
    assert_agree(table_of(counted_by_workers(tmp_path / "log.parquet", client.cluster)), table_of(LOG))
    assert_agree(table_of(tmp_path / "log.parquet", cluster=client.cluster), table_of(LOG))
    with pytest.raises(InputError, match="a Dask client or a Dask cluster, not 4"):
        table_of(tmp_path / "log.parquet", cluster=4)


@pytest.mark.slow
def test_a_part_that_kills_every_worker(client):
    frame = dask.dataframe.from_pandas(LOG.to_pandas(), npartitions=1)
    deadly = frame.map_partitions(lambda part: os._exit(1), meta=frame._meta)
    with pytest.raises(InputError, match="too little memory"):
        statevalue.count(deadly, cluster=client)


@pytest.mark.slow
def test_a_local_cluster_in_a_script_with_no_main_guard(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    (tmp_path / "script.py").write_text("import statevalue\nstatevalue.count('log.csv', cluster='local')\n")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.stderr.count("Traceback") == 1
    assert done.stderr.endswith('if __name__ == "__main__":\n')


@pytest.mark.slow
def test_a_local_cluster_leaves_the_dashboard_port_free():
    with _client("local") as client:
        server = client.cluster.scheduler.http_server
        assert server.address == "127.0.0.1"
        assert server.port != 8787


@pytest.mark.slow
def test_a_scheduler_that_goes_away():
    frame = dask.dataframe.from_pandas(LOG.to_pandas(), npartitions=1)
    options = {"n_workers": 0, "host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(dashboard_address=None, **options) as cluster:
        closer = threading.Timer(3, cluster.close)
        closer.start()
        with pytest.raises(InputError, match="went away"):
            statevalue.count(frame, cluster=cluster)
        closer.join()


@pytest.mark.slow
def test_a_local_cluster_from_the_command_line(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    command = [sys.executable, "-m", "statevalue", "count", "log.csv", "--cluster", "local", "-o", "log.counts"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_agree(table_of(tmp_path / "log.counts"), table_of(LOG))


@pytest.mark.slow
def test_an_address_where_no_scheduler_answers(cli):
    LOG.write_csv("log.csv")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        cli("estimate", "log.csv", "--discount", 1, "--cluster", address).assert_refused(address, "dask scheduler")
