"""Runs the commands and code that the manual shows."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import statevalue
from statevalue.cli.app import app
from tests.common.paths import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_commands_and_code_run(page, cli, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, {})
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if not line.startswith("python3 -m venv"):  # CI runs those two itself
                program, *arguments = shlex.split(line)
                outcome = cli(*arguments)
                assert (program, outcome.status) == ("statevalue", 0), outcome.err


def test_the_readme_shows_what_the_example_prints():
    shown = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    columns = {"episode": "Customer ID", "time": "Invoice date", "state": "Plan", "reward": "Amount"}
    printed = repr(statevalue.estimate(EXAMPLES / "payments.csv", discount=1, rows="payments", **columns))
    lines = [line.split() for line in shown.splitlines()[2:] if line]
    assert lines == [line.replace(":", "").split() for line in printed.splitlines()[2:6]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / (file or page.name)).exists()
        assert not anchor or f"#-{anchor}\n" in target.read_text().lower().replace(" ", "-")


def test_the_reference_names_every_command_option_and_public_name():
    reference, commands = (ROOT / "docs" / "reference.md").read_text(), app.commands
    options = {
        parameter.opts[0]
        for command in commands.values()
        for parameter in command.params
        if parameter.opts[0][0] == "-"
    }
    assert [
        name for name in [*commands, *options, *statevalue.__all__] if not re.search(rf"`{name}\b", reference)
    ] == []


@pytest.mark.parametrize("function", [statevalue.estimate, statevalue.fit, statevalue.solve])
def test_docstrings(function):
    failed, tried = doctest.testmod(sys.modules[function.__module__])
    assert (failed, tried > 0) == (0, True)


@pytest.mark.slow
def test_the_soccer_picture(data, tmp_path):
    log = data / "soccer_xt_wc2018" / "transitions.csv.gz"
    subprocess.run([sys.executable, EXAMPLES / "soccer_surface.py", log, tmp_path / "xt.png"], check=True)
    assert (tmp_path / "xt.png").stat().st_size > 10_000


def test_the_help_lists_each_command_once_under_a_job(cli):
    listed = re.findall(r"^  ([a-z][a-z-]+) {2,}[A-Z]", cli("--help").out, re.M)
    assert sorted(listed) == sorted(app.commands)
