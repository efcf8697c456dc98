"""The public calls show their keywords to people and to type checkers, and name the right one after a slip."""

import ast
import inspect
import pydoc
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

import pytest

import statevalue
from statevalue.cli.app import app
from statevalue.logs.schema.options import LogOptions
from statevalue.mdp.known_model import ModelOptions
from statevalue.options.commands import COMMANDS
from statevalue.options.option import Option, options_of
from statevalue.options.reading import SegmentedLogKeywords
from statevalue.options.settings import Settings
from tests.common.paths import ROOT
from tests.common.type_checks import check_mypy_flags_only_the_wrong_lines

LOG = {"episode": [1], "state": ["A"], "reward": [1]}

USAGE = """
import numpy as np
import statevalue

statevalue.TD(discount=1).update(0, np.float32(1), 1, np.bool_(True))
model = statevalue.fit("log.csv", last_row="ends", state=["plan", "age"])
value: float = model.values(discount=1, method="td", trace_decay=0.5)["A"]
upper: float = statevalue.estimate("log.csv", discount=1, goal="buy").new_episode().upper
statevalue.TD(discount=1).fit({"state": ["A"], "reward": [1]}, last_row="cut").predict(["A"])
statevalue.estimate("log.csv", discount=1, policy={"A": "go"}, types=1, cluster="local").gain()
statevalue.estimate("log.csv", discount=1, policy={"A": "go"}, by="region").difference("north", "south")
model.values(discount=1, by_action=True, types=1, by="region").segments
statevalue.estimate("log.csv", discount=1, lastrow="ends")  # wrong
statevalue.estimate("log.csv", discount=1, last_row="end")  # wrong
statevalue.estimate("log.csv", discount=1, method="sarsa")  # wrong
statevalue.estimate("log.csv", horizon={"days": 30})  # wrong
statevalue.estimat("log.csv", discount=1)  # wrong
model.values(discount=1, last_row="ends")  # wrong
statevalue.check("log.csv", discount=1, step_size=0.1)  # wrong
statevalue.TD(discount=1).fit("log.csv", lastrow="ends")  # wrong
"""


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: statevalue.estimate(LOG, discount=1, lastrow="ends"), "last_row"),
        (lambda: statevalue.estimate(LOG, discont=1), "discount"),
        (lambda: statevalue.fit(LOG, goals="A"), "goal"),
        (lambda: statevalue.fit(LOG, last_row="ends").values(discount=1, tracedecay=0), "trace_decay"),
        (lambda: statevalue.TD(discount=1, stepsize=0.1), "step_size"),
        (lambda: statevalue.ML(discount=1).partial_fit(LOG, lastrow="ends"), "last_row"),
    ],
)
def test_a_mistyped_keyword_is_named(call, meant):
    with pytest.raises(TypeError, match=f"Did you mean '{meant}'"):
        call()


def test_a_keyword_of_another_call_is_sent_there():
    with pytest.raises(TypeError, match=r"belongs in fit\(log\).values"):
        statevalue.fit(LOG, discount=1)
    with pytest.raises(TypeError, match=r"belongs in fit\("):
        statevalue.fit(LOG, last_row="ends").values(discount=1, history=2)


@pytest.mark.parametrize("states", ["AB", ["A"], ("A", "A", "A")])
def test_a_difference_is_between_two_states(states):
    with pytest.raises(statevalue.InputError, match="two states"):
        statevalue.estimate(LOG, discount=1, difference=states)


def test_a_mistyped_function_is_named():
    with pytest.raises(AttributeError, match="Did you mean 'estimate'"):
        statevalue.estimat  # noqa: B018


# Keywords that the command leaves out, since it has no use for them.
NOT_OFFERED = {
    "compare": {"per"},
    "improve": {"every", "path", "path_separator", "conversions", "failures"},
    "transitions": {"start"},
    "solve": {"rewards"},  # beside a matrix
}


@pytest.mark.parametrize("command", app.commands)
def test_a_command_and_its_call_have_the_same_options(command):
    name = command.replace("-", "_")
    options = {parameter.name.removeprefix("no_") for parameter in app.commands[command].params[1:]}
    keywords = set(list(inspect.signature(getattr(statevalue, name)).parameters)[1:])
    if name not in ("count", "report", "reproduce"):
        options.remove("output")  # the others return their table
    if name == "simulate":
        options.remove("discount")  # in Python a problem gives its own values
    assert options == keywords - NOT_OFFERED.get(name, set())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_call_describes_each_option_and_has_the_default_that_the_help_gives(name):
    function = getattr(statevalue, name)
    parameters = inspect.signature(function).parameters
    shown = pydoc.render_doc(function)
    for keyword in COMMANDS[name].keys() & parameters.keys():
        assert re.search(rf"^ +{keyword}(=False| \(.*\))?: [A-Z]", shown, re.M), keyword
        defaults = {parameters[keyword].default, COMMANDS[name][keyword].default}
        assert None in defaults or len(defaults) == 1, keyword


def test_one_text_is_spelled_for_the_terminal_and_for_python(cli):
    shown = " ".join(cli("estimate", "--help").out.split())
    assert "--measure steps|time In place of a reward, add up steps, or time in units of --per." in shown
    assert "measure ('steps', 'time'): In place of a reward, add up steps, or time in units of per." in (
        statevalue.estimate.__doc__
    )
    assert "--no-stderr Skip the error bars." in shown
    assert "stderr=False: Skip the error bars." in statevalue.estimate.__doc__
    assert "In Python" not in shown


class PaintKeywords(TypedDict, total=False):
    finish: Annotated[Literal["matt", "gloss"] | None, Option("How it looks.", default="matt")]
    coats: Annotated[int | None, Option("How many.", "N")]
    dries_in: Annotated[float | str | None, Option("How long.", "SPAN")]
    wall: Annotated[str | Sequence[str] | None, Option("Which.", "NAME")]
    primed: Annotated[bool | None, Option("Prime first.")]


def test_an_option_takes_what_its_type_says():
    kinds = {name: option.kind for name, option in options_of(PaintKeywords).items()}
    assert kinds == {"finish": str, "coats": int, "dries_in": str, "wall": list[str], "primed": bool}


def test_settings_take_their_fields_defaults_and_choices_from_the_table():
    class Paint(Settings, keywords=PaintKeywords):
        pass

    assert (Paint().finish, Paint().coats, Paint(coats=2).coats) == ("matt", None, 2)
    with pytest.raises(statevalue.InputError, match="finish must be 'matt' or 'gloss', not 'glos'"):
        Paint(finish="glos")


@pytest.mark.parametrize("name", [name for name, each in options_of(SegmentedLogKeywords).items() if each.choices])
def test_an_unknown_choice_is_refused(name):
    with pytest.raises(statevalue.InputError, match=f"{name} must be '.*', not 'other'"):
        statevalue.fit(LOG, **{name: "other"})


def test_the_code_reads_only_options_that_exist():
    """mypy cannot see the fields that come from the table."""
    known = {*dir(LogOptions), *dir(ModelOptions)}
    source = ROOT / "src" / "statevalue"
    for path in [*source.glob("logs/**/*.py"), *source.glob("counts/**/*.py"), *source.glob("mdp/reading/*.py")]:
        attributes = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Attribute)]
        read = {node.attr for node in attributes if ast.unparse(node.value).endswith("options")}
        assert read <= known, path


@pytest.mark.outside
def test_help_loads_no_numerical_library():
    code = (
        "import sys; from statevalue.cli.app import run; run(['estimate', '--help']); "
        "sys.exit(sorted({'numpy', 'polars', 'scipy'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_mypy_catches_each_slip_and_nothing_else(tmp_path):
    check_mypy_flags_only_the_wrong_lines(USAGE, tmp_path)
