from itertools import permutations

import numpy as np
import polars as pl
import pytest
import scenarios
from hypothesis import given
from hypothesis import strategies as st
from reference import values_of

import statevalue
from statevalue import InputError, problems
from statevalue._support.dependence import on_categories, on_numbers


@pytest.mark.parametrize(
    ("test", "outcomes"), [(on_categories, [0, 0, 1, 1, 1, 2]), (on_numbers, [0.0, 1, 1, 2, 5, 9])]
)
def test_the_mean_and_variance_are_those_of_every_shuffle(test, outcomes):
    state, group = np.zeros(6, np.int32), np.array([0, 0, 0, 1, 1, 2], np.int32)
    shuffles = [test(state, group, np.array(each)) for each in set(permutations(outcomes))]
    statistics = [each.value for each in shuffles]
    assert (np.mean(statistics), np.var(statistics)) == pytest.approx((0, shuffles[0].variance))


def test_markov_catches_memory_and_history_cures_it():
    logs = [scenarios.with_memory(seed, 0.2) for seed in range(20)]
    assert sum(statevalue.check(log, discount=1)["markov"] == "fail" for log in logs) >= 18
    assert sum(statevalue.check(log, discount=1, history=2)["markov"] == "fail" for log in logs) <= 1
    assert "--history 2" in statevalue.check(logs[0], discount=1).to_pandas()["sentence"][0]


@pytest.mark.parametrize("name", scenarios.MEMORYLESS)
@pytest.mark.slow
def test_few_false_alarms(name):
    found = [statevalue.check(log, discount=discount) for log, discount in map(scenarios.MEMORYLESS[name], range(30))]
    assert (np.sum([checks.to_polars()["verdict"] == "fail" for checks in found], axis=0) <= 2).all()


def routes(episodes=2000):
    """Episodes pass from a or b through m, and end in what their start foretold: 10 or 0."""
    first = np.random.default_rng(0).integers(2, size=episodes)
    states = np.column_stack([np.where(first, "a", "b"), ["m"] * episodes, np.where(first, "win", "lose")]).ravel()
    return pl.DataFrame({"episode": np.arange(3 * episodes) // 3, "state": states, "reward": 10.0 * (states == "win")})


def test_effects_are_in_units_of_value():
    markov, stationary, calibration = statevalue.check(routes(), discount=1, last_row="ends").to_polars().to_dicts()
    # A third of the steps, those from m, are off by 5.
    assert (markov["verdict"], markov["effect"]) == ("fail", pytest.approx(5 / 3**0.5, rel=0.02))
    assert (calibration["verdict"], calibration["effect"]) == ("fail", pytest.approx(5, rel=0.1))
    assert stationary["verdict"] == "pass"
    log = (
        problems.random(5)
        .simulate(steps=20_000)
        .with_columns(pl.col("reward") + (pl.int_range(pl.len()) > 10_000) / 10)
    )
    drift = statevalue.check(log, discount=0.9).to_polars().row(1, named=True)
    assert (drift["verdict"], drift["effect"]) == ("fail", pytest.approx(0.1 / (1 - 0.9), rel=0.15))


@pytest.mark.parametrize("log", [routes(4), problems.random(5000, ending=0.01).simulate(steps=300)])
def test_too_little_data_is_never_a_pass(log):
    verdicts = statevalue.check(log, discount=0.999, last_row="ends").to_pandas()["verdict"]
    assert list(verdicts) == ["too little data"] * 3


@given(
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from("abc"), st.integers(0, 9)), min_size=1, max_size=25),
    st.integers(2, 4),
    st.integers(1, 9),
)
def test_history_is_the_same_as_relabelling_the_rows(rows, length, batch_size):
    seen, relabelled = {}, []
    for episode, state, reward in rows:
        seen[episode] = [*seen.get(episode, []), state][-length:]
        relabelled.append((episode, " > ".join(seen[episode]), reward))
    frames = [pl.DataFrame(each, ["episode", "state", "reward"], orient="row") for each in (rows, relabelled)]
    found = statevalue.estimate(frames[0], discount=0.9, last_row="ends", history=length, batch_size=batch_size)
    assert values_of(found) == pytest.approx(values_of(statevalue.estimate(frames[1], discount=0.9, last_row="ends")))


def test_history_keeps_goals_and_has_a_limit(monkeypatch):
    options = {"discount": 1, "last_row": "ends", "goal": "win", "history": 2}
    expected = {"a": 1, "a > m": 1, "b": 0, "b > m": 0, "m > lose": 0, "win": 1}
    assert values_of(statevalue.estimate(routes(20), **options)) == pytest.approx(expected)
    monkeypatch.setattr("statevalue.logs.history.MOST_STATES", 4)
    with pytest.raises(InputError, match="more than 4 states"):
        statevalue.estimate(routes(20), **options)


def test_compare_prefers_history_where_there_is_memory(cli):
    routes().write_csv("log.csv")
    table = cli("compare", "log.csv", "--discount", 1, "--last-row", "ends").table
    errors = {(method, history): error for method, history, error in table.select("method", "history", "error").rows()}
    assert table.row(0)[:2] == ("ml", 2)
    assert [errors["ml", 2], errors["mc", 1], errors["ml", 1]] == pytest.approx(
        [0, 5 / 3**0.5, 5 * (2 / 3) ** 0.5], abs=0.02
    )
    assert (table["seconds"] > 0).all()
    cli("compare", "log.csv", "--discount", 1, "--method", "ml", "--step-size", 1).assert_refused("--step-size")


def test_cut_episodes_do_not_favour_a_method_that_predicts_too_little():
    # Most episodes are cut. Monte Carlo that keeps their short returns would win against those same returns.
    log = problems.random(4, ending=0.05).simulate(episodes=3000, time_limit=6)
    table = statevalue.compare(log, discount=1, method=["mc", "ml"], cut_returns="keep").to_polars()
    assert table["method"].to_list() == ["ml", "mc"]
    assert table["excess"][1] > 3 * table["excess_stderr"][1]


def test_credit_stands_beside_the_logs_own_rows(cli):
    with open("log.csv", "w") as file:
        file.write("episode,time,state,reward,credit\n1,2,B,4,x\n2,1,A,0,y\n\n1,1,A,0,007\n")
    table = cli("credit", "log.csv", "--discount", 0.5, "--last-row", "ends").table
    assert table.columns == ["episode", "time", "state", "reward", "credit", "state_value", "next_value", "credit_"]
    assert table.select("credit", "state_value", "next_value", "credit_").rows() == [
        ("x", 4, 0, 0),
        ("y", 1, 0, -1),
        ("007", 1, 4, 1),
    ]
    summed = cli("credit", "log.csv", "--discount", 0.5, "--last-row", "ends", "--by", "Episode").table
    assert summed.rows() == [(1, 1, 2, 0.5), (2, -1, 1, -1)]
    cli("credit", "log.csv", "--discount", 1, "--last-row", "ends", "--by", "player").assert_refused("'player'", "--by")


def test_credit_of_a_step_that_went_on_out_of_sight():
    log = {"episode": [1, 2, 3, 3, 4, 4], "state": ["A"] * 6, "reward": [1] * 6, "terminated": [1, 1, 0, 1, 0, 0]}
    assert statevalue.credit(log, discount=1).to_polars()["credit"].to_list() == pytest.approx([-1, -1, 1, -1, 1, 1])


def test_threat_added_by_player(data):
    log = pl.read_csv(data / "soccer_xt_wc2018" / "transitions.csv.gz")
    threat = pl.read_csv(data / "soccer_xt_wc2018" / "expected.csv")["xt"]
    added = log["reward"] + threat.gather(log["next_state"]).fill_null(0) - threat.gather(log["state"])
    expected = dict(log.with_columns(added=added).group_by("player").agg(pl.sum("added")).rows())
    found = statevalue.credit(data / "soccer_xt_wc2018" / "transitions.csv.gz", discount=1, by="player").to_polars()
    assert dict(found.select("player", "credit").rows()) == pytest.approx(expected, abs=1e-8)
