"""The model of durations, against Kaplan-Meier by SciPy, matrix exponentials and cases that can be worked by hand."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.linalg import expm

import statevalue
from statevalue import InputError
from tests.common import changes
from tests.common.changes import ENDINGS, ENDS_BY_TIME, GENERATOR, NAMES, PRICES, on_dates, table, tickets
from tests.common.coverage import LOGS, least_coverage

DEALS = changes.deals(0, 20_000)
FEW_DEALS = changes.deals(1, 300)
GOING = GENERATOR[:3, :3]

stays = st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=2, max_size=15).filter(
    lambda stays: any(has_closed for _, has_closed in stays)
)


def marked(stays):
    rows = [(number, 0, "open", False) for number in range(len(stays))]
    rows += [(number, wait, "closed" if ended else "open", not ended) for number, (wait, ended) in enumerate(stays)]
    return table(rows, "episode time state truncated")


def going(result):
    return [result[name] for name in NAMES[:3]]


@given(stays, st.integers(1, 12))
def test_chances_and_mean_times_are_those_of_kaplan_meier(stays, horizon):
    waits, has_closed = map(np.array, zip(*stays, strict=True))
    horizon = min(horizon, waits.max())
    curve = stats.ecdf(stats.CensoredData.right_censored(waits, ~has_closed)).sf
    chance = statevalue.estimate(marked(stays), rows="changes", goal="closed", horizon=horizon, stderr=False)
    assert chance["open"] == pytest.approx(1 - curve.evaluate(horizon), abs=1e-9)
    lived = statevalue.estimate(marked(stays), **ENDS_BY_TIME, horizon=horizon, stderr=False)
    assert lived["open"] == pytest.approx(curve.evaluate(np.arange(horizon)).sum())


@given(st.integers(0, 50))
def test_the_order_of_the_rows_changes_nothing(seed):
    asked = {**ENDINGS, "measure": "time", "as_of": 60, "discount": 1}
    log = FEW_DEALS.filter(pl.col("episode") < 40)
    usual = statevalue.estimate(log, **asked).to_polars()
    shuffled = statevalue.estimate(log.sample(fraction=1, shuffle=True, seed=seed), **asked).to_polars()
    figures = ["value", "lower", "upper"]
    assert shuffled[figures].to_numpy() == pytest.approx(usual[figures].to_numpy())


@pytest.mark.parametrize("horizon", [0.5, 5, 20])
def test_a_memoryless_log_gives_the_matrix_exponential(horizon):
    model = statevalue.fit(DEALS, **ENDINGS, as_of=60)
    square = model.transitions(horizon=horizon, square=True, stderr=False).to_pandas().set_index("state")
    assert square.loc[NAMES, NAMES].to_numpy() == pytest.approx(expm(GENERATOR * horizon), abs=0.015)
    time_in = np.linalg.solve(GOING.T, expm(GOING * horizon)[0] - np.eye(3)[0])
    assert going(model.visits(horizon=horizon, stderr=False)) == pytest.approx(time_in, rel=0.04)


@pytest.mark.parametrize("horizon", [None, 6])
def test_a_rate_is_discounted_as_it_is_earned(horizon):
    losing = np.log(1.05) * np.eye(3) - GOING
    expected = np.linalg.solve(losing, PRICES[:3] - (horizon is not None) * expm(-losing * (horizon or 0)) @ PRICES[:3])
    model = statevalue.fit(DEALS, **ENDINGS, as_of=60, reward_per=1)
    assert going(model.values(discount="5%", horizon=horizon)) == pytest.approx(expected, rel=0.02)
    scores = model.score(discount="5%", horizon=horizon).to_polars()
    assert scores["value"].sum() == pytest.approx(
        sum(expected[list(NAMES).index(each)] for each in scores["state"]), rel=0.02
    )


def test_an_open_stay_pays_its_own_rate():
    rows = [(i, time, state, pay) for i in range(40) for time, state, pay in [(0, "paid", 10), (10, "gone", 0)]]
    rows += [(40, 6, "paid", 10), (41, 6, "paid", 30)]
    model = statevalue.fit(table(rows, "episode time state reward"), terminal="gone", reward_per=2)
    scores = model.score(discount=1)
    assert [scores[40], scores[41]] == pytest.approx([6 * 5, 6 * 15])
    assert model.forecast(steps=8).total.value == pytest.approx(scores.total.value, rel=0.01)


def test_every_route_gives_one_answer():
    model = statevalue.fit(FEW_DEALS, rows="changes", goal="won", terminal="lost", as_of=60, every=2)
    chance = model.values(horizon=4).interval("new")
    row = model.transitions(horizon=4).to_polars().filter(state="new", next_state="won")
    assert row["probability", "lower", "upper"].row(0) == pytest.approx(
        (chance.value, chance.lower, chance.upper), abs=0.005
    )
    assert model.visits(horizon=4).to_polars().filter(state="won")["ending"].item() == pytest.approx(
        chance.value, abs=1e-3
    )
    assert model.forecast(steps=4, now="new").total.value == pytest.approx(chance.value, abs=1e-3)
    forecast, scores = model.forecast(steps=4), model.score(horizon=4)
    assert forecast.total.value == pytest.approx(scores.total.value, rel=2e-3)
    assert (forecast.total.lower, forecast.total.upper) == pytest.approx(
        (scores.total.lower, scores.total.upper), rel=0.02
    )
    assert forecast.prediction.upper == pytest.approx(scores.prediction.upper, rel=0.05)


def test_new_episodes_come_evenly_through_a_period():
    """Each stays for 10, so at 5 a period of 4 there are 12.5 in the end."""
    forecast = statevalue.forecast(tickets(np.full(50, 10.0)), **ENDS_BY_TIME, every=4, steps=5, new=5)
    assert forecast.totals.to_polars()["episodes"].to_list() == pytest.approx([5, 10, 12.5, 12.5, 12.5])


def test_a_deadline_runs_from_the_start():
    log, opened = changes.with_a_deadline(0, 3000)
    scores = statevalue.score(log, **ENDS_BY_TIME, as_of=300, discount=1).to_polars()
    assert np.abs(scores["value"].to_numpy() - (opened[scores["episode"].to_numpy()] - 270)).mean() < 0.7
    chances = statevalue.estimate(log, rows="changes", goal="closed", as_of=300, horizon=[29.5, 30.5])
    assert [chances.at(each).new_episode().value for each in chances.horizons] == pytest.approx([0, 1], abs=0.005)


def test_every_route_keeps_a_deadline_sharp():
    model = statevalue.fit(changes.with_a_deadline(0, 3000)[0], rows="changes", goal="closed", as_of=300)
    early = model.transitions(horizon=29.5).to_polars().filter(state="new", next_state="closed")
    assert early["probability"].sum() < 0.005
    assert model.visits(horizon=29.5).to_polars().filter(state="closed")["ending"].item() < 0.005


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("abz"), st.sampled_from([0, 1, 2.5, 40])), min_size=1, max_size=4),
        min_size=1,
        max_size=6,
    ),
    st.sampled_from([{"goal": "z"}, {"terminal": "z", "measure": "time"}, {"reward_per": 1}, {"reward_on": "arrive"}]),
    st.sampled_from([{"discount": 1}, {"discount": 0.9}, {"horizon": 3}]),
    st.sampled_from(["values", "score", "visits", "what_if", "backtest", "forecast", "transitions", "check"]),
)
def test_any_small_log_gets_an_answer_within_its_interval_or_a_cause(walks, reading, asked, question):
    rows = [
        (number, number + sum(wait for _, wait in walk[: place + 1]), state, 1.0 + number)
        for number, walk in enumerate(walks)
        for place, (state, _) in enumerate(walk)
    ]
    log = table(rows, "episode time state reward").cast({"time": pl.Float64})
    if question in ("visits", "backtest", "transitions"):
        asked = {"horizon": asked.get("horizon")}
    try:
        model = statevalue.fit(log, rows="changes", duplicates="keep", after_end="restart", ties="top-down", **reading)
        found = getattr(model, question)(**({"steps": 2} if question == "forecast" else asked)).to_polars()
    except statevalue.StatevalueError as refusal:
        assert str(refusal).strip()  # noqa: PT017 (most logs raise nothing)
        return
    if question in ("values", "score"):
        assert not found.filter(
            (pl.col("lower") > pl.col("value") + 1e-9) | (pl.col("upper") < pl.col("value") - 1e-9)
        ).height


def test_a_plain_horizon_is_a_time_in_survival_data():
    log = marked([(wait, wait % 3 > 0) for wait in range(1, 30)])
    for reading in ({"goal": "closed"}, {"terminal": "closed", "measure": "time"}):
        expected = statevalue.estimate(log, rows="changes", horizon=10, **reading)
        assert statevalue.estimate(log, horizon=10, **reading).values == pytest.approx(expected.values)


@pytest.mark.parametrize("count", [500, 140_000])
def test_a_flagged_row_that_repeats_the_state_ends_the_stay(count):
    waits = np.random.default_rng(0).exponential(10, count)
    log = tickets(waits).with_columns(terminated=pl.col("state") == "closed", state=pl.lit("open"))
    assert statevalue.estimate(log, measure="time", discount=1)["open"] == pytest.approx(waits.mean())
    assert statevalue.estimate(log, measure="time", horizon=5)["open"] == pytest.approx(
        np.minimum(waits, 5).mean(), rel=2e-3
    )


def test_the_released_questions_keep_their_meaning():
    timed = statevalue.fit(FEW_DEALS, terminal=["won", "lost"], measure="time", as_of=60)
    assert (
        timed.what_if(discount=1, pay={"busy": "-1"})["new"]
        == timed.what_if(discount=1, wait={"busy": "-1"})["new"]
        < 0
    )
    by_period = statevalue.fit(FEW_DEALS, goal="won", terminal="lost", as_of=60, every=1)
    assert by_period.what_if(horizon=1, chance={("waiting", "won"): "+0.01"})["waiting"] == pytest.approx(0.01)


def test_a_rare_outcome_that_did_not_show_fails_no_check():
    checks = statevalue.check(
        changes.deals(0, 1500), rows="changes", goal="won", terminal="lost", as_of=60, horizon=0.02
    )
    assert checks.to_polars()["p_value"].min() > 0.01


def test_no_time_passes_the_horizon():
    scores = statevalue.score(FEW_DEALS, **ENDINGS, measure="time", as_of=60, horizon=0.1)
    assert scores.to_polars()["upper"].max() <= 0.1
    assert scores.prediction.upper <= 0.1 * len(scores)


def test_age_is_left_out_where_it_does_not_matter():
    assert "age" not in statevalue.estimate(DEALS, **ENDINGS, measure="time", discount=1).summary.facts["Model"]


def test_stays_that_outlast_all_others_by_far_never_move():
    random = np.random.default_rng(0)
    opened = random.uniform(0, 360, 2000)
    log = tickets(np.where(random.random(2000) < 0.4, random.uniform(5, 30, 2000), np.inf), opened, until=360)
    model = statevalue.fit(log, goal="closed", as_of=360)
    interval = model.values(discount=1).interval("open")
    assert 0.36 < interval.lower < 0.4 < interval.upper < 0.44
    scores = model.score(discount=1).to_polars()
    assert scores.filter(opened[scores["episode"].to_numpy()] < 320)["upper"].max() < 0.02
    with pytest.raises(InputError, match=r"no sign of ending.*horizon"):
        statevalue.estimate(log, **ENDS_BY_TIME, discount=1)
    row = statevalue.estimate(log, **ENDS_BY_TIME, horizon=100, quantile=[0.2, 0.5]).to_polars().filter(state="open")
    assert row["q20", "q50"].row(0) == pytest.approx((17.5, 100), rel=0.07)
    assert np.isnan(statevalue.visits(log, **ENDS_BY_TIME)["open"])
    assert model.visits()["closed"] == pytest.approx(interval.value)


def test_a_log_with_no_way_out_needs_a_horizon():
    log = table([(i, time + i / 7, "ab"[time % 2]) for i in range(20) for time in range(9)])
    with pytest.raises(statevalue.DivergenceError, match="horizon"):
        statevalue.estimate(log.with_columns(reward=1), rows="changes", reward_per=1, last_row="cut", discount=1)
    assert statevalue.estimate(log, rows="changes", measure="time", horizon=3)["a"] == pytest.approx(3)


def test_a_calendar_month_falls_within_a_month():
    rows = [
        (m, dt.date(2023, m + later, 1), state) for m in range(1, 12) for later, state in enumerate(["open", "closed"])
    ]
    assert statevalue.estimate(table(rows), rows="changes", goal="closed", horizon="1mo")["open"] == pytest.approx(1)


@pytest.mark.parametrize(
    "spelling", [{"every": "day", "as_of": "latest", "horizon": 3}, {"as_of": "latest", "horizon": "72h"}]
)
def test_the_released_options_give_the_same(spelling):
    log = on_dates(FEW_DEALS.filter(pl.col("time") < 60).drop("reward"))
    expected = statevalue.estimate(log, rows="changes", goal="won", terminal="lost", horizon=dt.timedelta(days=3))
    assert statevalue.estimate(log, goal="won", terminal="lost", **spelling).values == pytest.approx(expected.values)


def test_truncated_rows_censor_a_goal():
    """Of 100, 30 die on day 1. Then 35 are lost from sight, and the other 35 recover on day 10."""
    last = [(1, "dead", False)] * 30 + [(5, "ill", True)] * 35 + [(10, "well", False)] * 35
    rows = [(i, 0, "ill", False) for i in range(100)] + [(i, *row) for i, row in enumerate(last)]
    found = statevalue.estimate(table(rows, "episode time state truncated"), goal="well", terminal="dead", discount=1)
    assert found["ill"] == pytest.approx(0.7)


@pytest.mark.parametrize("reading", [{"rows": "changes"}, {"every": 1}])
def test_counts_in_pieces_and_segments_give_the_same(reading):
    log = FEW_DEALS.drop("reward").filter(pl.col("time") < 60).with_columns(team=pl.col("episode") % 2)
    options = {"goal": "won", "terminal": "lost", "as_of": "latest", **reading}
    pieces = [
        statevalue.count(piece, **options, files="one-log")
        for piece in (log.filter(pl.col("time") < 30), log.filter(pl.col("time") >= 30))
    ]
    counts = pieces[0] + pieces[1]
    assert statevalue.estimate(counts, horizon=5).upper == pytest.approx(
        statevalue.estimate(log, **options, horizon=5).upper
    )
    assert statevalue.score(counts, horizon=5).total.value == pytest.approx(
        statevalue.score(log, **options, horizon=5).total.value
    )
    own = statevalue.estimate(log.filter(team=1), **options | {"as_of": log["time"].max()}, horizon=5)
    assert statevalue.estimate(log, **options, horizon=5, by="team")[1].values == pytest.approx(own.values)
    assert statevalue.fit(log, **options, by="team").values(horizon=5, by="team")[1].values == pytest.approx(own.values)


def test_a_log_beyond_the_sample_agrees_with_the_truth():
    log = changes.deals(2, 90_000)
    found = statevalue.estimate(log, **ENDINGS, measure="time", as_of=60, discount=1)
    assert found.summary.facts["Intervals"] == "95%, by step"
    for name, truth in zip(NAMES, np.linalg.solve(-GOING, np.ones(3)), strict=False):
        assert abs(found[name] - truth) < 3 * found.interval(name).stderr < 0.03 * truth


class TestWhatIf:
    MODEL = statevalue.fit(DEALS, **ENDINGS, as_of=60, reward_per=1)

    @staticmethod
    def worth(rates, prices=PRICES):
        return np.linalg.solve(np.diag(rates[:3].sum(axis=1)) - rates[:3, :3], prices[:3])

    def test_a_shorter_wait(self):
        faster = changes.RATES / np.array([1, 1, 0.8, 1, 1])[:, None]
        found = self.MODEL.what_if(discount=1, wait={"waiting": "-20%"})
        assert going(found) == pytest.approx(self.worth(faster) - self.worth(changes.RATES), rel=0.05)

    def test_a_wait_with_a_unit(self):
        found = statevalue.what_if(DATES, **ENDS_BY_TIME, per="day", discount=1, wait={"open": "-12h"})
        assert found["open"] == pytest.approx(-0.5)

    def test_a_move_that_was_never_seen_and_a_price(self):
        rates = changes.RATES.copy()
        rates[2] = 0.9 * rates[2] + 0.1 * rates[2].sum() * np.eye(5)[0]
        expected = self.worth(rates, PRICES + np.eye(5)[1]) - self.worth(changes.RATES)
        found = self.MODEL.what_if(discount=1, chance={("waiting", "new"): "+0.1"}, pay={"busy": "+1"})
        assert going(found) == pytest.approx(expected, rel=0.05)

    def test_a_lever_is_a_small_change(self):
        lever = self.MODEL.what_if(discount=1).to_polars().filter(lever="ending", state="waiting").row(0, named=True)
        change = self.MODEL.what_if(discount=1, ending={"waiting": lever["change"]}).new_episode()
        assert (lever["now"], lever["difference"]) == (pytest.approx(0.25, abs=0.02), pytest.approx(change.value))

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            ({"wait": {"busy": "-150%"}}, "negative"),
            ({"wait": {"won": "-10%"}}, "no wait"),
            ({"chance": {("new", "busy"): "+50%"}}, "from 0 to 1"),
            ({"chance": {("new", "won"): "+50%"}}, "has the chance 0"),
        ],
    )
    def test_bad_changes(self, change, cause):
        with pytest.raises(InputError, match=cause):
            self.MODEL.what_if(discount=1, **change)


class TestWorkingHours:
    @given(st.integers(0, 14 * 24 * 4), st.integers(1, 14 * 24 * 4))
    def test_they_are_the_quarters_of_an_hour_that_are_worked(self, start, length):
        quarters = [
            dt.datetime(2024, 1, 1) + dt.timedelta(minutes=15 * each) for each in range(start, start + length + 1)
        ]
        worked = sum(
            each.date() != dt.date(2024, 1, 10)
            and (
                (each.weekday() < 5 and 9 <= each.hour < 17 and each.hour != 12)
                or (each.weekday(), each.hour) == (5, 9)
            )
            for each in quarters[:-1]
        )
        log = table(
            [(i, time, state) for i in range(3) for time, state in [(quarters[0], "open"), (quarters[-1], "closed")]]
        )
        hours = {"working_hours": "Mon-Fri 09:00-12:00, 13:00-17:00; Sat 09:00-10:00", "holidays": ["2024-01-10"]}
        found = statevalue.estimate(log, **ENDS_BY_TIME, per="1h", discount=1, stderr=False, **hours)
        assert found["open"] == pytest.approx(worked / 4)

    def test_holidays_come_from_a_file(self, tmp_path):
        (tmp_path / "holidays.csv").write_text("name,date\nNew year,2024-01-02\n")
        hours = {"working_hours": "Mon-Fri 09:00-17:00", "holidays": tmp_path / "holidays.csv"}
        found = statevalue.estimate(on_dates(tickets(np.full(5, 3.0))), **ENDS_BY_TIME, per="day", discount=1, **hours)
        assert found["open"] == pytest.approx(2)


class TestQuantiles:
    def test_of_the_time_left(self):
        """A wait that is uniform up to 20 has, after w, the quantile q at q·(20 − w)."""
        random = np.random.default_rng(0)
        opened = random.uniform(0, 100, 20_000)
        log = tickets(random.uniform(0, 20, 20_000), opened, until=100)
        scores = statevalue.score(log, **ENDS_BY_TIME, as_of=100, discount=1, quantile=[0.5, 0.9]).to_polars()
        left = opened[scores["episode"].to_numpy()] - 80
        assert scores["q50", "q90"].to_numpy() == pytest.approx(np.outer(left, [0.5, 0.9]), abs=0.35)

    def test_of_rewards_that_vary(self):
        amounts = np.random.default_rng(0).lognormal(0, 1, 5000)
        log = {"episode": np.arange(5000), "state": ["order"] * 5000, "reward": amounts}
        row = statevalue.estimate(log, last_row="ends", discount=1, quantile=[0.5, 0.9]).to_polars()
        assert row["q50", "q90"].row(0) == pytest.approx(np.quantile(amounts, [0.5, 0.9]), rel=0.05)

    def test_of_rates_that_vary(self):
        rows = [(i, time, state, (10, 100)[i % 2]) for i in range(100) for time, state in [(0, "paid"), (2, "gone")]]
        found = statevalue.estimate(
            table(rows, "episode time state reward"), terminal="gone", reward_per=1, discount=1, quantile=[0.25, 0.75]
        )
        assert found.to_polars().filter(state="paid")["q25", "q75"].row(0) == pytest.approx((20, 200))

    def test_of_an_open_stay_that_loses_money(self):
        """Every stay lasts 10, and pays either 10 or −8 for each unit of time."""
        rows = [(i, time, state, (10, -8)[i % 2]) for i in range(100) for time, state in [(0, "on"), (10, "off")]]
        log = table([*rows, (100, 6, "on", 10), (101, 6, "on", -8)], "episode time state reward")
        scores = statevalue.score(log, terminal="off", reward_per=1, discount=1, quantile=0.1).to_polars()
        assert scores["q10"].to_list() == pytest.approx([60, -48])
        assert (scores["upper"] - scores["lower"]).max() < 3

    def test_of_a_subscriber_who_has_stayed(self):
        """Another payment is certain, and one in four leaves after each. A horizon caps them."""
        lifetimes = np.random.default_rng(0).geometric(0.25, 4000)
        rows = [(i, "paid", 10, step == life - 1) for i, life in enumerate(lifetimes) for step in range(life)]
        log = table([*rows, (-1, "paid", 10, False)], "episode state reward terminated")
        scores = statevalue.score(log, horizon=5, types=1, quantile=[0.1, 0.5, 0.8]).to_polars()
        assert scores["q10", "q50", "q80"].row(0) == pytest.approx((10, 30, 50))


def test_results_can_be_pickled_and_drawn():
    model = statevalue.fit(FEW_DEALS, **ENDINGS, measure="time", as_of=60)
    scores = model.score(horizon=5)
    assert pickle.loads(pickle.dumps(scores)).prediction == scores.prediction
    for result in (model.values(discount=1), model.visits(), model.transitions(horizon=10)):
        curves = pickle.loads(pickle.dumps(result)).curves()
        is_seen = np.isfinite(curves.logged)
        assert curves.fitted[is_seen] == pytest.approx(curves.logged[is_seen], abs=0.06)
        axes = result.plot(Figure().subplots())
        assert len(axes.lines) == 2 * len(curves.names.filter(curves.fitted.max(axis=0) > 1e-6))


def test_the_checks_pass_a_sound_log_and_find_a_drift():
    asked = {**ENDINGS, "measure": "time", "as_of": 60, "discount": 1}
    sound = changes.deals(3, 4000)
    assert set(statevalue.check(sound, **asked).to_polars()["verdict"]) == {"pass"}
    began = pl.col("time").min().over("episode")
    slower = sound.with_columns(time=began + (pl.col("time") - began) * pl.when(began > 25).then(2).otherwise(1))
    checks = statevalue.check(slower, **asked)
    assert (checks["stationary"], checks["backtest"]) == ("fail", "fail")
    assert "The mean wait in" in statevalue.report(sound, **asked).html


NUMBERS, DATES = tickets(np.arange(1.0, 9)), on_dates(tickets(np.arange(1.0, 9)))


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (NUMBERS, {"horizon": "30d"}, "plain numbers.*no unit"),
        (DATES, {"horizon": 30}, "dates.*needs a unit"),
        (DATES, {"horizon": "-3d"}, "above 0"),
        (DATES, {"horizon": "3d", "rows": "steps", "last_row": "ends"}, "rows='changes'"),
        (DATES, {"horizon": "3d", "method": "ml"}, "plain chain"),
        (DATES, {"horizon": "3d", "working_hours": "weekdays"}, "cannot be read"),
        (NUMBERS, {"horizon": 3, "working_hours": "Mon-Fri 09:00-17:00"}, "dates"),
        (DATES, {"horizon": "3d", "holidays": ["2024-01-01"]}, "needs working_hours"),
        (DATES, {"horizon": "3d", "quantile": 90}, "between 0 and 1"),
        (DATES, {"horizon": "3d", "quantile": 0.5}, "0 or 1"),
        (DATES, {"horizon": "3d", "reward_per": "1d"}, "no goal"),
    ],
)
def test_bad_input_is_told_the_cause(log, options, cause):
    with pytest.raises(InputError, match=cause):
        statevalue.estimate(log, **{"rows": "changes", "goal": "closed"} | options)


@pytest.mark.slow
def test_intervals_cover():
    chance = expm(GENERATOR * 5)[0, 3]
    held = []
    for seed in range(LOGS):
        found = statevalue.estimate(
            changes.deals(seed, 150), rows="changes", goal="won", terminal="lost", as_of=60, horizon=5
        )
        held.append(found.interval("new").lower <= chance <= found.interval("new").upper)
    assert np.mean(held) >= least_coverage(LOGS)
