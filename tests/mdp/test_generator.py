"""`solve` with rates in place of chances."""

from math import exp, log, nan
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import statevalue

HEADER = "state,next_state,rate,reward\n"
ILLNESS = "well,ill,0.1,1\nwell,dead,0.1,1\nill,dead,0.5,0.5\n"


@pytest.fixture
def solve_text(cli):
    def invoke(text, *options):
        Path("model.csv").write_text(text)
        return cli("solve", "model.csv", *options)

    return invoke


def test_time_until_the_end(solve_text):
    # 1 / 0.2 years well, and then half fall ill for 1 / 0.5.
    run = solve_text(HEADER + ILLNESS, "--terminal", "dead", "--measure", "time", "--discount", 1)
    assert run.values == pytest.approx({"well": 6, "ill": 2, "dead": 0})


def test_rewards_and_the_discount_are_for_each_unit_of_time(solve_text):
    rho = log(1.03)
    ill = 0.5 / (0.5 + rho)
    run = solve_text(HEADER + ILLNESS, "--terminal", "dead", "--discount", "3%")
    assert run.values == pytest.approx({"well": (1 + 0.1 * ill) / (0.2 + rho), "ill": ill, "dead": 0})


def test_chance_of_a_goal_by_several_horizons():
    table = {"state": ["a", "b"], "next_state": ["b", "c"], "rate": [2, 2]}
    result = statevalue.solve(table, goal="c", horizon=[0.25, 3])
    for time in (0.25, 3):  # Erlang's distribution
        assert result.at(time)["a"] == pytest.approx(1 - exp(-2 * time) * (1 + 2 * time))
        assert result.at(time)["c"] == 1
    assert "0.25 units of time" in result.title


def test_a_square_generator(solve_text):
    square = "from,well,ill,dead\nwell,-0.2,0.1,0.1\nill,,-0.5,0.5\ndead,0,0,0\n"
    run = solve_text(square, "--terminal", "dead", "--measure", "time", "--discount", 1)
    assert run.values == pytest.approx({"well": 6, "ill": 2, "dead": 0})


def test_a_rounded_diagonal_is_ignored():
    frame = pd.DataFrame([[-0.333, 1 / 3], [0, 0]], index=["on", "off"], columns=["on", "off"])
    result = statevalue.solve(frame, terminal="off", measure="time", discount=1)
    assert result["on"] == pytest.approx(3)
    assert "nearly" in result.summary.notes[0]
    assert statevalue.solve(frame, {"off": 0, "on": 2}, discount=1).values == pytest.approx([6, 0])


def test_endings_and_states_that_are_never_left(solve_text):
    rows = "a,,2,6,true\nb,end,1,0,false\nend,,0,7,true\nstuck,stuck,0,1,false\nidle,idle,0,0,false\n"
    run = solve_text("state,next_state,rate,reward,terminated\n" + rows, "--discount", 1)
    assert run.values == pytest.approx({"a": 3, "b": 7, "end": 7, "stuck": nan, "idle": 0}, nan_ok=True)


def test_rates_of_very_different_sizes():
    generator = [[-1e9 - 1e-6, 1e9, 1e-6], [1e9, -1e9, 0], [0, 0, 0]]
    assert statevalue.solve(generator, terminal=2, measure="time", discount=1).values[0] == pytest.approx(2e6)


def test_a_large_sparse_generator():
    size = 20_000
    line = sp.diags_array([np.append(-np.ones(size - 1), 0), np.ones(size - 1)], offsets=[0, 1])
    assert statevalue.solve(line, terminal=size - 1, measure="time", discount=1).values[0] == pytest.approx(size - 1)
    assert statevalue.solve(line, goal=size - 1, horizon=2.5).values[-2] == pytest.approx(1 - exp(-2.5))
    with pytest.raises(statevalue.InputError, match="too many"):
        statevalue.solve(line * 1e9, goal=size - 1, horizon=2.5)


@given(st.integers(0, 10**6), st.integers(2, 7), st.floats(0.01, 30), st.floats(0.5, 0.99))
def test_values_are_those_of_the_formula(seed, size, time, discount):
    random = np.random.default_rng(seed)
    rates = random.exponential(size=(size, size)) * (random.random((size, size)) < 0.5) + np.eye(size, k=1)
    generator, rewards = rates - np.diag(rates.sum(axis=1)), random.normal(size=size)
    fading = generator + log(discount) * np.eye(size)
    for_ever = np.linalg.solve(-fading, rewards)
    assert statevalue.solve(generator, rewards, discount=discount).values == pytest.approx(for_ever, abs=1e-5)
    within = statevalue.solve(generator, rewards, discount=discount, horizon=time).values
    assert within == pytest.approx(for_ever - expm(fading * time) @ for_ever, abs=1e-9)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (HEADER + "a,b,-1,0\nb,a,1,0\n", [], ["line 2", "negative"]),
        (HEADER + "a,b,1,0\na,a,-2,0\nb,a,1,0\n", [], ["line 2", "'a'", "not 0"]),
        (HEADER + "a,b,1,0\n", [], ["line 2", "'b'", "--terminal"]),
        (HEADER + "a,b,1,0\na,c,1,5\nb,a,1,0\nc,a,1,0\n", [], ["line 3", "each unit of time"]),
        ("from,a,b,reward\na,-1,1,0\nb,1,0,0\n", [], ["line 3", "'b'", "not 0"]),
        (HEADER + "a,a,0,1\n", ["--measure", "steps"], ["--measure time"]),
        (HEADER + "a,a,0,1\n", ["--horizon", "3y"], ["plain number"]),
        (HEADER + "a,a,0,1\n", ["--rescale"], ["--rescale"]),
        ("state,next_state,rate,reward,action\na,a,0,1,go\n", [], ["no actions"]),
        ("state,next_state,probability\na,a,1\n", ["--measure", "time"], ["--measure steps", "'rate'"]),
    ],
)
def test_bad_generators(solve_text, text, options, words):
    solve_text(text, "--discount", 0.9, *options).assert_refused(*words)


def test_a_column_called_rate_beside_the_chances_is_ignored_unless_named():
    table = {"state": ["a"], "next_state": ["b"], "probability": [1], "rate": [4], "reward": [8]}
    assert statevalue.solve(table, terminal="b", discount=1)["a"] == 8
    assert statevalue.solve(table, terminal="b", discount=1, rate="rate")["a"] == 2


def test_other_questions_refuse_a_generator():
    with pytest.raises(statevalue.InputError, match="Only `solve`"):
        statevalue.Model([[-1, 1], [0, 0]], [1, 0])
