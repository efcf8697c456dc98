import gzip
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from conftest import ROOT

import statevalue

LOG = "episode,state,reward\n1,007,0.1\n1,B,0.2\n"
ENDS = ("--discount", 1, "--last-row", "ends")
HOSTILE = ["<script>", "[red]x", "\x1b[2J"]
READERS = {
    "out.csv": lambda path: pl.read_csv(path, schema_overrides={"state": pl.String}),
    "out.tsv.gz": lambda path: pl.read_csv(gzip.decompress(Path(path).read_bytes()), separator="\t"),
    "out.jsonl": pl.read_ndjson,
    "out.parquet": pl.read_parquet,
}


@pytest.mark.parametrize("name", READERS)
def test_output_formats_keep_full_precision(estimate_text, name):
    outcome = estimate_text(LOG, *ENDS, "--output", name)
    assert (outcome.status, outcome.out) == (0, "")
    assert READERS[name](name).select("state", "value").rows() == [("007", 0.1 + 0.2), ("B", 0.2)]
    assert sorted(os.listdir()) == ["log.csv", name]


def test_output_never_replaces_an_input(estimate_text, cli):
    estimate_text(LOG, *ENDS, "--output", "./log.csv").assert_refused("input")
    os.symlink("log.csv", "link.csv")
    cli("estimate", "log.csv", *ENDS, "--output", "link.csv").assert_refused("input")
    cli("estimate", ".", *ENDS, "--output", "log.csv").assert_refused("input")
    assert Path("log.csv").read_text() == LOG


def test_destinations_that_cannot_work(estimate_text):
    estimate_text(LOG, *ENDS, "--output", "out.doc").assert_refused(".parquet")
    estimate_text(LOG, *ENDS, "--output", "nowhere/out.csv").assert_refused("no directory")


def test_a_failed_write_keeps_the_old_file(estimate_text, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    estimate_text(LOG, *ENDS, "--output", "out.csv").assert_refused("No space")
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["log.csv", "out.csv"]


def test_terminal_shows_the_most_visited_states_as_text(estimate_text, monkeypatch):
    rows = [f"{label},1,1\n" * 2 for label in HOSTILE] + [f"rare{i},1,1\n" for i in range(40)]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "dumb")
    out = estimate_text("state,reward,terminated\n" + "".join(rows), "--discount", 1).out
    assert out.index("[red]x") < out.index("rare0")
    assert "\\x1b[2J" in out
    assert "25 most visited of 43 states" in out


def test_result_in_python_and_in_notebooks():
    result = statevalue.estimate({"state": HOSTILE, "reward": [1, 2, 4]}, discount=1, last_row="ends")
    assert "<script>" in repr(result)
    assert "\x1b" not in repr(result)
    assert "&lt;script&gt;" in result._repr_html_()
    assert result.to_pandas().set_index("state")["value"].to_dict() == dict(zip(HOSTILE, [7, 6, 4], strict=True))
    with pytest.raises(KeyError):
        result["absent"]


def test_the_example_needs_neither_numba_nor_pandas():
    code = (
        "import sys; from statevalue.cli.app import run; "
        "status = run(['estimate', 'examples/subscribers.csv', '--discount', '1']); "
        "sys.exit(status or sorted({'numba', 'pandas', 'scipy.linalg'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 6


def test_the_example_is_what_its_script_writes(tmp_path):
    script = tmp_path / "make_subscribers.py"
    script.write_bytes((ROOT / "examples" / script.name).read_bytes())
    subprocess.run([sys.executable, script], check=True)
    assert (tmp_path / "subscribers.csv").read_text() == (ROOT / "examples" / "subscribers.csv").read_text()


@pytest.mark.parametrize("command", [[], ["estimate"], ["solve"]])
def test_help_has_examples(cli, command):
    assert f"  statevalue {command[0] if command else 'estimate'} " in cli(*command, "--help").out
