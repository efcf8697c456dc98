"""Horizons, elapsed time, periods and `score`."""

import datetime as dt
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import statevalue
from statevalue import InputError
from tests.common import timed_logs
from tests.common.coverage import LOGS, least_coverage
from tests.common.reference import values_of

PLANS = timed_logs.plans(np.random.default_rng(0), 200, 24, is_irregular=False)
IRREGULAR = timed_logs.plans(np.random.default_rng(0), 200, 60, is_irregular=True)
PURCHASES = timed_logs.shop(0, 300, 0.5, 1, 0.1, 4, 12, 1)[0]

walks = st.lists(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(-3, 9), st.integers(1, 7)), min_size=1, max_size=6),
    min_size=2,
    max_size=6,
)


def log_of(episodes):
    """Each step is a state, a reward and the time since the step before."""
    rows = [
        (episode, int(time), state, reward)
        for episode, steps in enumerate(episodes)
        for (state, reward, _), time in zip(steps, np.cumsum([gap for *_, gap in steps]), strict=True)
    ]
    return pd.DataFrame(rows, columns=["episode", "time", "state", "reward"])


def backed_up(log, factor, steps):
    """Take the mean of reward + factor × next value by state, again and again. Last rows end."""
    following = log.groupby("episode")["state"].shift(-1)
    values = pd.Series(0.0, log["state"].unique())
    for _ in range(steps):
        values = (log["reward"] + (factor * following.map(values)).fillna(0)).groupby(log["state"]).mean()
    return pytest.approx(values.to_dict(), abs=1e-6)


def estimated(log, **options):
    return values_of(statevalue.estimate(log, last_row="ends", types=1, stderr=False, **options))


@given(walks, st.integers(1, 6), st.sampled_from([1, 0.5]))
def test_a_horizon_is_so_many_backups(episodes, horizon, discount):
    log = log_of(episodes)
    assert estimated(log, horizon=horizon, discount=discount) == backed_up(log, discount, horizon)


@given(walks)
def test_per_discounts_each_step_by_the_time_that_it_took(episodes):
    log = log_of(episodes)
    elapsed = -log.groupby("episode")["time"].diff(-1)
    assert estimated(log, discount="300%", per=2) == backed_up(log, 0.25 ** (elapsed / 2), 30)


@given(walks, st.integers(1, 4))
def test_periods_are_the_log_written_out(episodes, every):
    log = log_of(episodes)
    parts = []
    for episode, rows in log.groupby("episode"):
        periods = rows.groupby(rows["time"] // every).agg(state=("state", "last"), reward=("reward", "sum"))
        periods = periods.reindex(range(periods.index.min(), periods.index.max() + 1))
        parts.append(
            periods.assign(episode=episode, state=periods["state"].ffill(), reward=periods["reward"].fillna(0))
        )
    assert estimated(log, every=every, horizon=4) == backed_up(pd.concat(parts, ignore_index=True), 1, 4)


def test_several_horizons_are_each_one_alone():
    model = statevalue.fit(PLANS, terminal="gone", last_row="cut")
    several = model.values(horizon=np.array([1, 4]))
    assert several.horizons == [1, 4]
    assert several.at(4).values == pytest.approx(model.values(horizon=np.array(4)).values)
    assert pickle.loads(pickle.dumps(model.score(horizon="1-3"))).totals[2].value == pytest.approx(
        model.score(horizon=2).total.value
    )


def test_a_score_is_the_value_of_the_next_state():
    log = {"episode": [1, 1, 1, 2, 2, 3], "state": list("abxaba"), "reward": [1, 4, 0, 1, 6, 1]}
    scores = statevalue.score(log, terminal="x", last_row="cut", discount=0.5)
    assert scores.to_polars().select("episode", "state", "value").rows() == [(2, "b", 0), (3, "a", 2.5)]
    assert scores.total.value == 2.5


def test_steps_that_all_take_one_unit_are_discounted_alike_with_per():
    options = {"terminal": "gone", "as_of": "latest", "discount": "50%", "types": 1}
    by_step, by_time = (statevalue.score(PLANS, **options, **more).total.value for more in ({}, {"per": 1}))
    assert by_time == pytest.approx(by_step, rel=0.02)


@pytest.mark.parametrize(
    ("log", "reading"),
    [
        (IRREGULAR, {"terminal": "gone", "as_of": 60, "per": 12}),
        (IRREGULAR, {"terminal": "gone", "as_of": 60, "every": 5}),
        (PURCHASES, {"as_of": 12, "every": 1}),
    ],
)
def test_counts_of_pieces_remember_their_options_and_score_like_the_log(log, reading, tmp_path):
    is_early = log["time"] < log["time"].median()
    paths = [tmp_path / "early.counts", tmp_path / "late.counts"]
    for path, piece in zip(paths, (log.filter(is_early), log.filter(~is_early)), strict=True):
        statevalue.count(piece, **reading).save(path)
    asked = {"discount": "10%", "types": 1}
    expected = statevalue.score(log, **reading, **asked).total.value
    assert statevalue.score(paths, files="one-log", **asked).total.value == pytest.approx(expected, rel=1e-3)


def billed(day_of):
    """Members pay 10 a month through 2023, and 3% of them leave each month."""
    months = np.minimum(np.random.default_rng(0).geometric(0.03, 400), 12)
    rows = [(each, dt.date(2023, month + 1, day_of(each)), 10) for each in range(400) for month in range(months[each])]
    return pl.DataFrame(rows, ["episode", "time", "reward"], orient="row")


@pytest.mark.parametrize("day_of", [lambda _: 25, lambda member: member % 28 + 1])
@pytest.mark.parametrize("as_of", ["2023-06-02", "2023-06-16", "2023-06-29"])
def test_those_who_have_yet_to_pay_this_month_have_not_lapsed(day_of, as_of):
    log = billed(day_of)
    paid_in_may = log.filter(pl.col("time").dt.month() == 5).height
    scores = statevalue.score(log, every="month", as_of=as_of, horizon=6)
    assert scores.total.value == pytest.approx(paid_in_may * 10 * sum(0.97**month for month in range(1, 7)), rel=0.05)
    assert not scores.types


def test_a_state_at_rest_does_not_widen_a_long_horizon():
    model = statevalue.fit(billed(lambda _: 28), every="month")
    for_ever, nearly = model.score(discount=1, types=1).total, model.score(horizon=600, types=1).total
    assert (nearly.lower, nearly.upper) == pytest.approx((for_ever.lower, for_ever.upper), rel=0.05)


def test_a_long_silence_is_not_written_out():
    log = {"episode": [1, 1, 2], "time": [0, 10**9, 10**9], "state": ["a", "b", "b"], "reward": [0, 0, 0]}
    steps = statevalue.estimate(log, every=1, measure="steps", terminal="b", discount=1)
    assert steps["a"] == pytest.approx(1e9)


def test_months_are_those_of_the_logs_own_zone():
    times = pd.to_datetime(["2023-01-31 23:00", "2023-02-01 01:00"]).tz_localize("America/New_York")
    log = pd.DataFrame({"episode": 1, "time": times, "state": ["a", "b"], "reward": [1, 2]})
    assert estimated(log, every="month", discount=1) == {"a": 3, "b": 2}


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ({"discount": 0.01}, "Total reward until the end, discounted so that one step later counts for 1%"),
        ({"horizon": 12}, "Total reward over 12 steps, with no discount"),
        ({"discount": "3%", "per": 12}, "Total reward until the end, discounted at 3% for each period of length 12"),
    ],
)
def test_the_title_says_what_was_asked(options, title):
    assert statevalue.estimate(PLANS, terminal="gone", last_row="cut", **options).title == title


def test_uneven_gaps_name_per():
    def notes(log):
        return " ".join(statevalue.estimate(log, terminal="gone", last_row="cut", discount=0.9).summary.notes)

    assert "--per" in notes(IRREGULAR)
    assert "--per" not in notes(PLANS)


@pytest.mark.parametrize(
    ("log", "options", "words"),
    [
        (PLANS, {"horizon": 0}, "whole number of steps"),
        (PLANS, {"horizon": 1.5, "last_row": "ends"}, "whole number of steps"),
        (PLANS, {"horizon": 10**6, "last_row": "ends"}, "at most 10,000"),
        (PLANS, {"discount": 3}, "write 3%"),
        (PLANS, {"horizon": 5, "per": 1, "last_row": "cut"}, "every"),
        (PLANS.drop("time"), {"discount": 0.9, "per": 1}, "goes by time"),
        (PLANS.drop("time"), {"discount": 0.9, "every": 1}, "goes by time"),
        (PLANS, {"discount": 0.9, "as_of": -1}, "before the log's first row"),
        (PLANS, {"discount": 0.9, "last_row": "ends"}, "Every episode has ended"),
        (PURCHASES, {"horizon": 3, "every": 10}, "shorter period"),
        (billed(lambda _: 1), {"horizon": 3, "every": "1m"}, "1mo"),
        (billed(lambda _: 1), {"horizon": 3, "every": 7}, "unit"),
        (billed(lambda _: 1), {"horizon": 3}, "every='month'"),
    ],
)
def test_bad_input_is_told_the_cause(log, options, words):
    with pytest.raises(InputError, match=words):
        statevalue.score(log, **options, **({"terminal": "gone"} if "state" in log.columns else {}))


def test_the_best_action_depends_on_the_steps_left(cli, tmp_path):
    rows = "state,action,next_state,probability,reward\na,take,a,1,1\na,invest,b,1,0\nb,take,b,1,3\n"
    (tmp_path / "model.csv").write_text(rows)
    table = cli("solve", "model.csv", "--optimal", "--horizon", "1-2").table.filter(state="a")
    assert table.select("horizon", "value", "action").rows() == [(1, 1, "take"), (2, 3, "invest")]
    assert "--horizon 1-2" in cli("solve", "model.csv", "--optimal", "--horizon", 2).err


@pytest.mark.parametrize("reading", [{"as_of": 60, "per": 12}, {"as_of": 60, "every": 5}])
def test_the_other_questions_take_time_too(reading):
    model = statevalue.fit(IRREGULAR, terminal="gone", **reading)
    asked = {"discount": "10%", "horizon": 4}
    values = model.values(**asked, method="ml")
    credit = model.credit(**asked).to_polars()
    assert credit.filter(state="a")["state_value"].unique().to_list() == pytest.approx([values["a"]])
    assert model.report(**asked, method="ml").estimate.values == pytest.approx(values.values)


def test_a_sound_log_passes_the_checks_though_steps_are_waiting():
    checks = statevalue.check(IRREGULAR, terminal="gone", as_of=60, per=12, discount="10%")
    assert "fail" not in checks.to_polars()["verdict"].to_list()


@pytest.mark.parametrize(("spread", "most_error"), [(0.3, 0.01), (1, 0.08)])
def test_the_time_left_is_right_whether_slow_steps_speed_up_or_slow_down(spread, most_error):
    error, *covered = np.mean([timed_logs.time_left(seed, 20_000, spread) for seed in range(8)], axis=0)
    assert abs(error) < most_error
    assert min(covered) >= 0.7


def test_a_reward_on_arrival_goes_by_how_long_the_step_has_waited():
    """Half of the deals are won after a day, and half are lost after ten."""
    rows = [(deal, 0, "open", 0) for deal in range(20)]
    rows += [(deal, 1, "won", 100) if deal % 2 else (deal, 10, "lost", 0) for deal in range(20)]
    rows += [(20, 15, "open", 0), (21, 20, "open", 0)]
    log = pl.DataFrame(rows, schema=["episode", "time", "state", "reward"], orient="row")
    model = statevalue.fit(log, terminal=["won", "lost"], reward_on="arrive", as_of=20)
    chance_of_a_win = 10 / 21  # the deal that has waited five days is among the lost
    assert model.score(discount=1).to_polars()["value"].to_list() == pytest.approx([0, 100 * chance_of_a_win])
    credit = model.credit(discount=1).to_polars().filter(episode=20)
    assert credit["credit"].to_list() == pytest.approx([-100 * chance_of_a_win])
    assert model.forecast(steps=1).to_polars()["episodes_upper"].max() <= 2
    assert model.score(discount=1).to_polars()["upper"][0] > 0  # eleven losses do not prove that none is won late


@given(term=st.integers(2, 20), share_waited=st.floats(0, 1), discount=st.floats(0.7, 0.99))
def test_a_reward_on_arrival_is_discounted_for_the_time_until_then(term, share_waited, discount):
    waited = int(share_waited * (term - 2))  # any longer, and it would be among the slowest steps and slow them
    rows = [(loan, 0, "active", 0) for loan in range(10)] + [(loan, term, "repaid", 1000) for loan in range(10)]
    rows += [(10, term - waited, "active", 0)]
    log = pl.DataFrame(rows, schema=["episode", "time", "state", "reward"], orient="row")
    model = statevalue.fit(log, terminal="repaid", reward_on="arrive", per=1, as_of=term)
    assert model.values(discount=discount)["active"] == pytest.approx(1000 * discount**term)
    assert model.score(discount=discount).total.value == pytest.approx(1000 * discount ** (term - waited))
    raised = model.what_if(discount=discount, pay={"repaid": "+100"}).new_episode()
    assert raised.value == pytest.approx(100 * discount**term)
    assert model.what_if(discount=discount).to_polars().filter(lever="pay")["now"].to_list() == pytest.approx([1000])


def test_a_forecast_of_rewards_on_arrival_adds_up_to_the_scores():
    random = np.random.default_rng(0)
    start, is_won = random.uniform(0, 100, 3000), random.random(3000) < 0.3
    end = start + random.normal(np.where(is_won, 14, 30), 1)
    opened = pl.DataFrame({"time": start, "state": "trial", "reward": 0})
    closed = pl.DataFrame({"time": end, "state": np.where(is_won, "won", "lost"), "reward": 50 * is_won})
    log = pl.concat([each.with_row_index("episode") for each in (opened, closed)], how="vertical_relaxed")
    model = statevalue.fit(log, terminal=["won", "lost"], reward_on="arrive", as_of=100)
    assert model.forecast(steps=2).total.value == pytest.approx(model.score(discount=1).total.value)


@pytest.mark.parametrize("reading", [{"as_of": 29}, {"last_row": "cut"}])
def test_an_episode_that_can_reach_an_endless_loop_has_no_score(reading):
    rows = [(each, time, "trap" if time else "open", 1) for each in range(20) for time in range(30)]
    rows += [(each, time, "gone" if time else "open", 1) for each in range(20, 1000) for time in range(2)]
    rows += [(1000, 29, "open", 1), (1001, 20, "open", 1), (1002, 0, "open", 1), (1002, 15, "gone", 1)]
    rows += [(each, time, "gone" if time else "safe", 1) for each in range(2000, 2010) for time in range(2)]
    log = pl.DataFrame([*rows, (2010, 29, "safe", 1)], schema=["episode", "time", "state", "reward"], orient="row")
    model = statevalue.fit(log, terminal="gone", **reading)
    assert np.isnan(model.values(discount=1)["open"])
    scores = model.score(discount=1)
    assert scores.to_polars()["value"].null_count() == 22
    assert "from 1 of 23 episodes" in scores.summary.facts["Total"]
    assert "No value for 22 episodes" in " ".join(scores.summary.notes)
    page = model.report(discount=1).html
    assert "A new episode has <b>no expected total</b>" in page
    assert "For 1 of the 23 episodes still going" in page
    with pytest.raises(statevalue.InputError, match="none has a value"):
        statevalue.score(log.filter(pl.col("episode") < 2010), terminal="gone", discount=1, **reading)


def test_the_error_of_the_time_left_is_no_less_than_its_spread_between_logs():
    errors, stderrs = [], []
    for seed in range(30):
        model, left = timed_logs.tickets(seed, 2000, 0.4)
        totals = [model.score(discount=1).total, model.forecast(steps=1).total]
        errors.append([total.value - left.sum() for total in totals])
        stderrs.append([total.stderr for total in totals])
    assert np.mean(stderrs, axis=0) / np.std(errors, axis=0) == pytest.approx([1.6, 1.6], abs=0.6)


@pytest.mark.parametrize(("spread", "is_told"), [(0.5, False), (1.5, True)])
def test_a_log_that_is_too_short_for_its_slowest_steps_says_so(spread, is_told):
    model, _ = timed_logs.tickets(0, 2000, spread)
    assert ("Beyond the data" in model.score(discount=1).summary.facts) == is_told


@pytest.mark.slow
def test_intervals_over_time_cover():
    coverage = pd.DataFrame(map(timed_logs.covered, range(LOGS))).mean()
    assert coverage.min() >= least_coverage(LOGS)
    assert 0.94 <= coverage.mean() <= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("name", timed_logs.SHOPS)
def test_shops_with_other_rhythms_are_forecast(name):
    total, ours, by_own_rate = timed_logs.forecast_errors(name, 0)
    assert abs(total) < 0.2
    assert ours < by_own_rate


@pytest.mark.parametrize("job", [statevalue.compare, partial(statevalue.estimate, method="td")])
def test_jobs_that_count_steps_ask_for_no_unit_of_time(job):
    log = {"episode": 1, "time": ["2024-01-01", "2024-01-02"], "state": ["a", "b"], "action": "x"}
    with pytest.raises(statevalue.InputError, match="counts time in steps"):
        job(pl.DataFrame(log), discount=0.9, measure="time", last_row="ends")


def _deals_that_pay_when_won():
    random = np.random.default_rng(0)
    rows = []
    for deal in range(1500):
        time = random.uniform(0, 100)
        rows.append((deal, time, "lead", 0))
        if random.random() < 0.6:
            time += random.exponential(3)
            rows.append((deal, time, "offer", 0))
        is_won = rows[-1][2] == "offer" and random.random() < 0.5
        rows.append((deal, time + random.exponential(20 if is_won else 5), "won" if is_won else "lost", 1000 * is_won))
    return pl.DataFrame(rows, schema=["episode", "time", "state", "reward"], orient="row")


@pytest.mark.parametrize("reading", [{"per": 10}, {"per": 10, "as_of": 100}, {}])
def test_where_only_the_last_row_pays_it_is_the_same_on_arrival(reading):
    log = _deals_that_pay_when_won()
    discount = 0.7 if reading else 1
    leaving, arriving = (
        statevalue.fit(log, terminal=["won", "lost"], reward_on=when, **reading) for when in ("leave", "arrive")
    )
    new_move = {("lead", "won"): "+0.1"}
    for changes in [
        {"pay": {"won": "+100"}},
        {"pay": {"won": 1100}},
        {"chance": new_move},
        {"chance": new_move, "pay": {"won": 2000}},
    ]:
        expected, found = (model.what_if(discount=discount, **changes).new_episode() for model in (leaving, arriving))
        assert found.value == pytest.approx(expected.value), changes
        assert found.stderr == pytest.approx(expected.stderr, rel=0.025), changes
    expected, found = (model.attribute(discount=discount) for model in (leaving, arriving))
    assert found.summary.facts["Credited"] == expected.summary.facts["Credited"]
    for column in ("credited", "first_touch", "last_touch", "even"):
        assert found.to_polars()[column].to_list() == pytest.approx(expected.to_polars()[column].to_list())
