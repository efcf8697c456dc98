"""Attribution, what-ifs, forecasts and the chain itself, against dense solves."""

import pickle
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import statevalue
from statevalue import InputError
from statevalue.models.removal import INVERT_UP_TO
from statevalue.questions import transitions
from tests.common import asked_logs
from tests.common.asked_logs import removal_effect, values
from tests.common.budget import examples
from tests.common.joined_logs import APART, topped_up
from tests.common.paths import EXAMPLES

SUBSCRIBERS = EXAMPLES / "subscribers.csv"
CAMPAIGNS = EXAMPLES / "campaigns.csv"
PATHS = {"path": "path", "conversions": "conversions", "failures": "failures"}
SURVIVORS = {
    "episode": [1, 1, 2, 2, 2],
    "state": ["A"] * 5,
    "reward": [10.0] * 5,
    "terminated": [False, True, False, False, False],
}
TERMS = st.sampled_from([{"discount": 1.0}, {"discount": 0.9}, {"discount": 1.0, "horizon": 4}])
SEEDS = st.integers(0, 2**32 - 1)


class Counted:
    """A random log of counted steps, whose last column of outcomes is the ending."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        self.size = size = int(random.integers(2, 6))
        counts = random.integers(1, 30, (size, size + 1)) * (random.random((size, size + 1)) < 0.7)
        counts[:, -1] += 1
        counts[np.arange(size), (np.arange(size) + 1) % size] += 1
        self.chances = counts / counts.sum(axis=1, keepdims=True)
        self.pays = random.integers(1, 20, counts.shape).astype(float)
        self.first = random.dirichlet(np.ones(size))
        self.start = dict(enumerate(self.first))
        state, outcome = np.nonzero(counts)
        following = pl.Series(outcome).set(pl.Series(outcome == size), None)
        columns = {"reward": self.pays[state, outcome], "count": counts[state, outcome], "terminated": outcome == size}
        self.log = pl.DataFrame({"state": state, "next_state": following, **columns})
        self.moves = self.chances[:, :-1]
        self.rewards = (self.chances * self.pays).sum(axis=1)


def column(result, name):
    return result.to_polars()[name].to_numpy()


@given(SEEDS, TERMS)
def test_removal_effects_are_those_of_a_dense_solve(seed, terms):
    chain = Counted(seed)
    found = statevalue.attribute(chain.log, start=chain.start, **terms)
    expected = [removal_effect(chain.moves, chain.rewards, chain.first, [k], **terms) for k in range(chain.size)]
    assert column(found, "removal_effect") == pytest.approx(expected)
    assert column(found, "credited").sum() == pytest.approx(chain.first @ values(chain.moves, chain.rewards, **terms))


@given(SEEDS, TERMS, st.sampled_from(["-30%", "+0.05", 0.2]), st.sampled_from(["+10%", "-0.01", "0.5"]))
def test_changes_are_those_of_a_dense_solve(seed, terms, to_chance, to_ending):
    chain = Counted(seed)
    changed = chain.chances.copy()
    changed[0, 1] = {"-30%": 0.7 * changed[0, 1], "+0.05": changed[0, 1] + 0.05, 0.2: 0.2}[to_chance]
    changed[1, -1] = {"+10%": 1.1 * changed[1, -1], "-0.01": changed[1, -1] - 0.01, "0.5": 0.5}[to_ending]
    assume(0 <= changed.min() <= changed.max() <= 1 and changed[1, -1] > 0)
    for state, outcome in ((0, 1), (1, chain.size)):
        others = np.arange(chain.size + 1) != outcome
        changed[state, others] *= (1 - changed[state, outcome]) / changed[state, others].sum()
    rewards = (changed * chain.pays).sum(axis=1)
    rewards[0] *= 1.5
    changes = {"chance": {(0, 1): to_chance}, "ending": {1: to_ending}, "pay": {0: "+50%"}}
    found = statevalue.what_if(chain.log, start=chain.start, **changes, **terms)
    before, after = values(chain.moves, chain.rewards, **terms), values(changed[:, :-1], rewards, **terms)
    assert column(found, "value") == pytest.approx(before)
    assert column(found, "changed") == pytest.approx(after)
    assert found.new_episode().value == pytest.approx(chain.first @ (after - before))


@examples(30)
@given(SEEDS, TERMS)
@example(1200, {"discount": 1.0})  # a rise in pay, with a wide and skewed interval
@example(124, {"discount": 1.0})  # a change of a chance whose sign is only just sure
def test_each_lever_adds_what_its_change_does(seed, terms):
    chain = Counted(seed)
    model = statevalue.fit(chain.log)
    levers = model.what_if(start=chain.start, **terms).to_polars()
    assert levers["difference"].is_sorted(descending=True)
    for lever in levers.head(4).iter_rows(named=True):
        name = (lever["state"], lever["next_state"]) if lever["lever"] == "chance" else lever["state"]
        tiny = {lever["lever"]: {name: lever["change"][0] + "0.02%"}}
        exact = model.what_if(start=chain.start, **tiny, **terms).new_episode()
        assert lever["difference"] == pytest.approx(50 * exact.value, rel=0.01)
        bounds = [50 * exact.lower, 50 * exact.upper]
        assert [lever["lower"], lever["upper"]] == pytest.approx(bounds, abs=0.02 * (bounds[1] - bounds[0]))


@given(SEEDS)
def test_forecasts_and_visits_are_powers_of_the_matrix(seed):
    chain = Counted(seed)
    model = statevalue.fit(chain.log)
    found = model.forecast(steps=3, now=5 * chain.first, start=chain.start, new=2)
    present = [5 * chain.first @ chain.moves + 2 * chain.first]
    for _ in range(2):
        present.append(present[-1] @ chain.moves + 2 * chain.first)
    assert column(found, "episodes") == pytest.approx(np.ravel(present))
    assert column(found.totals, "reward") == pytest.approx(np.array(present) @ chain.rewards)
    visits = model.visits(start=chain.start)
    steps = np.linalg.solve(np.eye(chain.size) - chain.moves.T, chain.first)
    assert column(visits, "steps") == pytest.approx(steps)
    assert column(visits, "ending") == pytest.approx(steps * chain.chances[:, -1])


@given(SEEDS, TERMS)
def test_a_known_model_gives_the_answers_of_the_log_that_it_was_fitted_to(seed, terms):
    chain = Counted(seed)
    fitted = statevalue.fit(chain.log)
    known = statevalue.Model(fitted.transitions())
    for ask, name in [
        (lambda model: model.attribute(start=chain.start, **terms), "removal_effect"),
        (lambda model: model.what_if(ending={0: "-10%"}, **terms), "difference"),
    ]:
        assert column(ask(known), name) == pytest.approx(column(ask(fitted), name))
        assert ask(known).to_polars()["lower"].is_null().all()
    assert statevalue.Model(chain.moves, chain.rewards).values(**terms).values == pytest.approx(
        fitted.values(**terms).values
    )


def cut_log(seed):
    """It has states with no successor seen, loops seen too little, and steps of unknown outcome."""
    random = np.random.default_rng(seed)
    episode = np.sort(random.integers(8, size=25))
    is_last = np.append(np.diff(episode) > 0, True)
    columns = {"state": random.integers(9, size=25), "reward": random.integers(1, 9, size=25)}
    return pl.DataFrame({"episode": episode, **columns, "terminated": is_last & (episode % 2 == 0)})


@given(SEEDS, st.sampled_from([0.9, 1.0]), st.sampled_from([0, 400]))
def test_the_fitted_chain_can_be_solved_again(seed, discount, unseen):
    """With many states whose successor is unseen, the table sends them all through one stand-in."""
    rows = np.arange(2 * unseen)
    more = pl.DataFrame(
        {"episode": 100 + rows // 2, "state": 100 + rows, "reward": 1 + rows % 3, "terminated": rows < 0}
    )
    model = statevalue.fit(pl.concat([cut_log(seed), more]), terminal="")
    table = model.transitions().to_pandas()
    assert (transitions.STAND_IN in set(table["state"])) == (unseen > 0)
    solved = statevalue.solve(table, discount=discount)
    fitted = model.values(discount=discount)
    assert [solved[state] for state in fitted] == pytest.approx(fitted.values)


@given(SEEDS, TERMS)
def test_gaps_are_filled_as_for_the_values(seed, terms):
    model = statevalue.fit(cut_log(seed).with_columns(reward=pl.col("state") + 1), terminal="")
    known = statevalue.Model(model.transitions().to_polars())
    start = dict.fromkeys(model.states, 1)
    assume(model.transitions().to_polars()["probability"][0] < 1)
    for ask, name in [
        (lambda each: each.attribute(start=start, **terms), "removal_effect"),
        (lambda each: each.what_if(chance={(model.states[0], model.states[1]): "=0.01"}, **terms), "changed"),
        (lambda each: each.visits(start=start), "steps"),
    ]:
        assert column(ask(model), name) == pytest.approx(column(ask(known), name))
    assume(len(set(cut_log(seed)["episode"] % 2)) == 2)
    assert model.forecast(steps=4).total.value == pytest.approx(model.score(horizon=4).total.value)


def test_a_forecast_of_those_who_are_known_to_go_on():
    table = statevalue.forecast(SURVIVORS, steps=2).to_polars()
    assert table["episodes"].to_list() == pytest.approx([1, 0.8])
    assert table["reward"].to_list() == pytest.approx([10, 8])


@pytest.mark.parametrize(
    "options",
    [{}, {"types": 2}, {"reward_on": "arrive"}, {"every": "quarter", "as_of": "latest"}, {"measure": "steps"}],
    ids=str,
)
def test_a_forecast_adds_up_to_the_total_of_the_scores(options):
    total = statevalue.forecast(SUBSCRIBERS, steps=5, **options).total
    scored = statevalue.score(SUBSCRIBERS, horizon=5, **options).total
    assert total.value == pytest.approx(scored.value)
    assert total.stderr == pytest.approx(scored.stderr, rel=1e-3)


@pytest.mark.parametrize("as_of", ["latest", "2025-03-01", "2025-04-05"])
@pytest.mark.parametrize("steps", [1, 60])
def test_a_forecast_of_time_leaves_out_what_has_been_waited(as_of, steps):
    columns = {"episode": "Ticket No.", "time": "Changed at", "state": "Status"}
    tickets = SUBSCRIBERS.with_name("tickets.csv")
    model = statevalue.fit(tickets, **columns, terminal="Closed", measure="time", per="1d", as_of=as_of)
    assert model.forecast(steps=steps).total.value == pytest.approx(model.score(horizon=steps).total.value, rel=1e-6)


def test_a_change_of_pay_has_the_errors_of_the_values():
    """Doubling every reward adds the values themselves, whose errors come by another way."""
    model = statevalue.fit(SUBSCRIBERS)
    for terms in ({"discount": 1}, {"horizon": 6}):
        doubled = model.what_if(pay={"*": "+100%"}, **terms).new_episode()
        plain = model.values(**terms).new_episode()
        assert (doubled.value, doubled.stderr) == (pytest.approx(plain.value), pytest.approx(plain.stderr, rel=0.06))


def test_stored_counts_give_the_answers_of_the_log():
    counts = statevalue.count(SUBSCRIBERS)
    for ask in (
        statevalue.attribute,
        statevalue.transitions,
        statevalue.visits,
        lambda log: statevalue.forecast(log, steps=3),
        lambda log: statevalue.what_if(log, discount=1, ending={"plus": 0.02}),
    ):
        numbers = [ask(log).to_polars().select(pl.col(pl.Float64)).to_numpy() for log in (counts, SUBSCRIBERS)]
        assert numbers[0] == pytest.approx(numbers[1], rel=0.02, nan_ok=True)


def test_under_hidden_types_less_churn_is_worth_more():
    random = np.random.default_rng(0)
    stays = np.array([0.6, 0.96])
    log = pl.concat(
        asked_logs.walks(random, np.array([[stay]]), [1.0], 3000, 30).with_columns(pl.col("episode") * 2 + kind)
        for kind, stay in enumerate(stays)
    ).with_columns(reward=10)
    found = statevalue.what_if(log, discount=1, ending={0: "-20%"})
    interval = found.new_episode()
    assert len(found.types) == 2
    assert interval.lower < np.mean(10 / (1 - stays)) / 4 < interval.upper
    assert statevalue.what_if(log, discount=1, ending={0: "-20%"}, types=1).new_episode().upper < interval.lower
    chains = statevalue.transitions(log, types=2).to_polars().filter("terminated")
    assert chains["probability"].to_list() == pytest.approx(1 - stays, abs=0.03)


def test_with_a_history_the_credit_goes_to_the_channels():
    """Only a then c converts, so b earns nothing. One step of memory would give it a half of what c has."""
    log = {"path": ["a > c > won", "b > c"]}
    found = statevalue.attribute(log, path="path", goal="won", last_row="ends", history=2)
    assert {state: found[state] for state in found} == {"a": 1, "b": 0, "c": 1}
    changed = statevalue.what_if(
        log,
        discount=1,
        path="path",
        goal="won",
        last_row="ends",
        history=2,
        chance=[("c", "won", 0.5)],
        ending={"c": 0.5},
    )
    assert (changed["a"], changed["b"]) == (-0.5, 0.5)


def test_the_rules_of_thumb():
    log = {"path": ["a > b > b", "b > a", "c"], "won": [2, 1, 0], "lost": [5, 0, 4], "paid": [30, 10, None]}
    asked = {"path": "path", "conversions": "won", "failures": "lost"}
    for options, first, last, even in [
        ({}, [2 / 3, 1 / 3, 0], [1 / 3, 2 / 3, 0], [7 / 18, 11 / 18, 0]),
        ({"reward": "paid"}, [0.75, 0.25, 0], [0.25, 0.75, 0], [15 / 40, 25 / 40, 0]),
    ]:
        found = statevalue.attribute(log, **asked, **options)
        assert (
            pytest.approx(np.array([first, last, even]))
            == found.to_polars()["first_touch", "last_touch", "even"].to_numpy().T
        )
        assert found.total == (40 if options else 3)


@pytest.mark.parametrize(
    "columns",
    [
        {"path": ["a > b", "a"], "won": [1, 0], "lost": [1, 2]},
        {"path": ["a > b", "a"], "won": [1, 0], "count": [2, 2]},
        {"path": ["a > b", "a > b", "a", "a"], "won": ["yes", "no", "no", "no"]},
        {"path": [["a", "b"], ["a", "b"], ["a"], ["a"]], "won": [True, False, False, False]},
    ],
)
def test_ways_to_say_how_often_a_path_converted(columns):
    failures = "lost" if "lost" in columns else None
    found = statevalue.estimate(columns, discount=1, path="path", conversions="won", failures=failures)
    assert (found["a"], found["b"]) == (0.25, 0.5)


def test_a_chain_of_many_states_keeps_to_the_most_visited():
    def with_rare_channels(count):
        rare = pl.DataFrame({"path": [f"rare {number}" for number in range(count)], "conversions": 0, "failures": 1})
        return pl.concat([pl.read_csv(CAMPAIGNS).select(*PATHS), rare], how="vertical_relaxed")

    def of_common_channels(table):
        common = table.filter(~pl.col("state").str.starts_with("rare")).sort("state")
        return common.select("removal_effect", "lower", "upper").to_numpy()

    inverted = statevalue.attribute(with_rare_channels(INVERT_UP_TO - 10), **PATHS).to_polars()
    assert inverted.height == INVERT_UP_TO - 6
    found = statevalue.attribute(with_rare_channels(INVERT_UP_TO), **PATHS)
    table = found.to_polars()
    assert f"Of {INVERT_UP_TO + 4:,} states, these are the {table.height} most visited" in str(found.summary)
    assert table["share"].is_null().all()
    assert of_common_channels(table) == pytest.approx(of_common_channels(inverted), abs=1e-3)


def test_the_long_run_of_a_chain_that_never_ends():
    weather = statevalue.Model([[0.9, 0.1], [0.5, 0.5]], [1, 0])
    assert column(weather.visits(), "long_run") == pytest.approx([5 / 6, 1 / 6])
    moves = [[0.5, 0.1, 0, 0.2], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    table = statevalue.Model(moves, [0] * 4).visits(start=0).to_polars()
    assert table["steps"].to_list() == [2, None, None, None]
    assert table["ending"].to_list() == pytest.approx([0.4, 0, 0, 0])
    assert table["long_run"].to_list() == pytest.approx([0, 0.1, 0.1, 0.4])


def test_the_long_run_of_one_long_walk_has_its_error():
    """For two states the variance of a share is π₀π₁(1 + λ) / (1 − λ) / n, where λ = 1 − p − q."""
    log = asked_logs.walks(np.random.default_rng(0), np.array([[0.9, 0.1], [0.5, 0.5]]), [1.0, 0], 1, 5000)
    row = statevalue.visits(log.with_columns(reward=1), last_row="cut").to_polars().row(0, named=True)
    stderr = np.sqrt(5 / 36 * 1.4 / 0.6 / log.height)
    assert row["long_run_upper"] - row["long_run_lower"] == pytest.approx(2 * 1.96 * stderr, rel=0.1)


def test_customers_can_be_won_back_from_a_state_that_they_never_left():
    log = {
        "state": ["on", "on", "off"],
        "next_state": ["on", "off", "off"],
        "reward": [1, 1, 0],
        "count": [90, 10, 500],
    }
    found = statevalue.what_if(log, discount=1, chance={("off", "on"): 0.1}, ending={"off": 0.1})
    assert (found["on"], found["off"]) == pytest.approx((10, 10))


def test_an_ending_may_be_a_terminal_state():
    log = {"state": ["on"] * 2, "next_state": ["on", "gone"], "reward": [1, 1], "count": [90, 10]}
    assert statevalue.what_if(log, discount=1, terminal="gone", ending={"on": "-50%"})["on"] == pytest.approx(10)


def test_a_stray_flag_does_not_change_what_an_ending_is():
    log = {"state": ["on"] * 3, "next_state": ["on", "gone", None], "reward": [1] * 3, "count": [900, 99, 1]}
    found = statevalue.what_if(log, discount=1, terminal="gone", last_row="ends", ending={"on": "-50%"})
    assert found["on"] == pytest.approx(10)


def sales(amounts):
    """Each channel has 100 visitors, of whom half buy for its amount."""
    rows = []
    for channel, amount in amounts.items():
        for visitor in range(100):
            rows += [(f"{channel}{visitor}", channel, 0), (f"{channel}{visitor}", "buy", amount)][: 1 + visitor % 2]
    return pl.DataFrame(rows, ["episode", "state", "reward"], orient="row")


def test_pay_on_arrival_is_that_of_the_state_arrived_in():
    model = statevalue.fit(sales({"ad": 50}), last_row="ends", terminal="buy", reward_on="arrive")
    for change in (55, "+5", "+10%"):
        assert model.what_if(discount=1, pay={"buy": change})["ad"] == pytest.approx(2.5)
    lever = model.what_if(discount=1).to_polars().filter(lever="pay")
    assert lever["state", "now", "difference"].rows() == [("buy", 50, pytest.approx(0.25))]
    assert model.what_if(discount=1, ending={"ad": "-10%"})["ad"] == pytest.approx(2.5)


def test_each_channel_keeps_its_own_order_value():
    found = statevalue.attribute(sales({"email": 10, "search": 1000}), last_row="ends", terminal="buy")
    assert column(found, "credited") == pytest.approx([500, 50_000])


def test_conversions_that_no_channel_touched_are_not_credited():
    direct = pl.DataFrame({"episode": list(map(str, range(30))), "state": "buy", "reward": 1})
    found = statevalue.attribute(
        pl.concat([sales({"a": 1, "b": 1}), direct], how="vertical_relaxed"), last_row="ends", goal="buy"
    )
    assert column(found, "credited") == pytest.approx([50, 50])
    assert "Not credited: 30 conversions" in str(found.summary)


def test_a_new_figure_holds_for_every_type():
    assert statevalue.what_if(SUBSCRIBERS, discount=1, types=2, ending={"plus": 1}).to_polars().filter(state="plus")[
        "changed"
    ].item() == pytest.approx(25)


def test_with_a_goal_every_question_counts_moves():
    table = {"state": [*"AABB"], "next_state": [*"ABBD"], "probability": [0.8, 0.2, 0.5, 0.5]}
    model = statevalue.Model(table, goal="D")
    assert model.forecast(steps=2, now="A").total.value == pytest.approx(0.1)
    assert model.visits(horizon=2, start="A").to_polars()["ending"].to_list() == pytest.approx([0, 0, 0.1])
    assert model.values(horizon=2)["A"] == pytest.approx(0.1)


def test_more_moves_to_a_goal_cannot_lower_its_chance():
    found = statevalue.what_if(SUBSCRIBERS, horizon=2, goal="team", after_end="ignore", chance={("*", "team"): "+50%"})
    assert column(found, "lower").min() == 0


def test_the_chain_needs_no_rewards():
    log = {"episode": [1, 1, 2], "state": ["a", "b", "a"]}
    assert statevalue.visits(log, last_row="ends")["b"] == 0.5
    assert column(statevalue.transitions(log, last_row="ends"), "probability").tolist() == [0.5, 0.5, 1]


def test_many_states_give_what_a_dense_inverse_does():
    """A chain is inverted if it has at most 1,500 states. No new episode reaches those that are added."""
    log = statevalue.simulate("random", size=300, successors=4, steps=20_000, ending=0.05)
    small, large = (statevalue.fit(topped_up(log, states, log.height + 1300)) for states in (1500, 1501))
    start = dict.fromkeys(log["state"].unique(), 1)
    for ask in (
        lambda model: model.visits(start=start, types=1),
        lambda model: model.what_if(discount=1, start=start, types=1),
    ):
        expected, found = (
            ask(model).to_polars().filter(pl.col("state") < APART).select(pl.col(pl.Float64)).to_numpy()
            for model in (small, large)
        )
        assert len(found) > 10
        assert found[:, 0] == pytest.approx(expected[:, 0], rel=1e-6)
        is_close = np.isclose(found, expected, rtol=0.05, atol=1e-3, equal_nan=True)
        assert is_close.mean() > 0.995  # the two logs draw different replicates


@pytest.mark.parametrize("separator", ["->", ",", "|"])
def test_another_separator_is_a_question(separator):
    log = {"path": [f"a {separator} b", "a"], "won": [1, 0]}
    with pytest.raises(InputError, match=re.escape(f"path_separator={separator!r}")):
        statevalue.attribute(log, path="path", conversions="won")
    assert statevalue.attribute(log, path="path", conversions="won", path_separator=separator)["b"] == 1


def test_a_square_table(cli):
    table = cli("transitions", SUBSCRIBERS, "--square").table
    assert table.columns[1:] == table["state"].to_list()
    assert table.drop("state").sum_horizontal().to_list() == pytest.approx([1] * 6)
    assert table.filter(state="trial")["(ended)"].item() == pytest.approx(668 / 1500)


def test_a_known_model_on_the_command_line(cli):
    cli("transitions", SUBSCRIBERS, "--output", "chain.csv")
    asked = ["what-if", "chain.csv", "--discount", 1, "--ending", "basic", "-10%"]
    cli(*asked).assert_refused("--probability probability")
    fitted = cli("what-if", SUBSCRIBERS, *asked[2:])
    assert cli(*asked, "--probability", "probability").column("difference") == pytest.approx(
        fitted.column("difference")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("what-if --discount 1 --chance basic basic +50%", ["'basic'", "from 0 to 1"]),
        ("what-if --discount 1 --ending plus -0.5", ["'plus'", "from 0 to 1"]),
        ("what-if --discount 1 --ending basic 0.6 --chance basic plus 0.6", ["add up to 1.2"]),
        ("what-if --discount 1 --ending basci -10%", ["'basci'", "Did you mean 'basic'"]),
        ("what-if --discount 1 --chance plus plus 1", ["'plus'", "never ends", "--horizon"]),
        ("what-if --discount 1 --ending basic 10%", ["+10%", "0.1"]),
        ("what-if --discount 1 --ending basic less", ["-10%"]),
        ("what-if --discount 1 --ending basic -1% --ending basic -2%", ["once"]),
        ("what-if --discount 1 --chance team basic +10%", ["+0.01"]),
        ("what-if --discount 1 --pay trial +10%", ["pays nothing"]),
        ("what-if --discount 1 --goal team --after-end ignore --pay plus +1", ["--chance"]),
        ("what-if --horizon 1 --horizon 2", ["one --horizon"]),
        ("forecast", ["--steps 12"]),
        ("forecast --steps 2 --start trial", ["--now"]),
        ("what-if --discount 1 --ending basic --5%", ["-10%"]),
        ("attribute --history 2 --start plus", ["whole one"]),
        ("forecast --steps 0", ["at least 1"]),
        ("forecast --steps 3 --new -1", ["0 or more"]),
        ("forecast --steps 3 --terminated= --last-row ends", ["Every episode has ended", "--new"]),
        ("attribute --horizon 1", ["nothing converts"]),
        ("attribute --start nowhere", ["'nowhere'", "States include"]),
        ("attribute --conversions reward", ["--path"]),
    ],
)
def test_bad_questions_get_the_cause_and_the_way_out(cli, arguments, words):
    command, *options = arguments.split()
    cli(command, SUBSCRIBERS, *options).assert_refused(*words)


@pytest.mark.parametrize(
    ("won", "paid", "words"),
    [([0, 0], [0, 0], "nothing converts"), ([1, -1], [1, 0], "negative"), ([1, 0], [1, 5], "no conversion to earn")],
)
def test_bad_outcomes_of_paths(won, paid, words):
    with pytest.raises(InputError, match=words):
        statevalue.attribute(
            {"path": ["a", "b"], "won": won, "paid": paid}, path="path", conversions="won", reward="paid"
        )


def test_columns_of_outcomes_are_not_passed_over(cli):
    cli("attribute", CAMPAIGNS).assert_refused("--path path --conversions conversions --failures failures")


def test_every_answer_prints_pickles_and_draws():
    model = statevalue.fit(pl.read_csv(SUBSCRIBERS).with_columns(pl.col("state").replace("plus", "$\\frac$")))
    changed = model.what_if(discount=1, ending={"basic": "-10%"})
    answers = [model.attribute(), changed, model.what_if(discount=1), model.forecast(steps=3), model.visits()]
    for answer in [*answers, model.transitions(), model.transitions(square=True)]:
        copy = pickle.loads(pickle.dumps(answer))
        assert "$\\frac$" in repr(copy)
        figure = Figure()
        ax = copy.plot(figure.subplots())
        figure.draw_without_rendering()
        assert any("$\\frac$" in text.get_text() for text in ax.findobj(lambda each: hasattr(each, "get_text")))
    assert all("Only an experiment can show cause" in str(answer.summary) for answer in answers[:3])


def test_real_journeys(data, cli):
    folder = data / "journeys_attribution"
    outcomes = ["--conversions", "total_conversions", "--failures", "total_null"]
    table = cli("attribute", folder / "paths.csv.gz", "--path", "path", *outcomes).table
    expected = pl.read_csv(folder / "expected.csv")
    assert table["state"].to_list() == expected["state"].to_list()
    for name in ("removal_effect", "credited"):
        assert table[name].to_list() == pytest.approx(expected[name].to_list(), rel=1e-8)


@pytest.mark.slow
def test_intervals_cover():
    runs = [asked_logs.covered(seed, 600) for seed in range(200)]
    coverage = {question: np.mean([run[question] for run in runs]) for question in runs[0]}
    assert {question: share for question, share in coverage.items() if not 0.905 <= share <= 0.99} == {}
    assert 0.93 < np.mean(list(coverage.values())) < 0.975


@pytest.mark.parametrize("label", ["Total", "Gesamt", "overall", "Grand total:"])
def test_a_line_of_totals_is_no_path(label):
    outcomes = {"path": "path", "conversions": "won", "failures": "lost"}
    paths = {"path": ["a > b", "b", label], "won": [1, 2, 3], "lost": [5, 5, 10]}
    with pytest.raises(statevalue.InputError, match="looks like a total"):
        statevalue.attribute(paths, **outcomes)
    paths["path"][0] = f"a > {label}"  # then it is a state like any other
    assert statevalue.attribute(paths, **outcomes).total == 6
