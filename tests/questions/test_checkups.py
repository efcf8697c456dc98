"""`--rows checkups`, as a user meets it."""

from math import exp, log

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.optimize import brentq

import statevalue
from statevalue.api.sources import with_settings
from statevalue.counts.evidence import gather_evidence
from statevalue.logs.schema.options import LogOptions
from statevalue.markov.criterion import Criterion
from statevalue.questions.checkups.inquiry import CheckupInquiry
from tests.common.checkups import ILLNESS, STATES, checkup_log
from tests.common.paths import REAL_DATA

DYING = {"rows": "checkups", "terminal": "dead", "exact": "dead"}
LIFE = DYING | {"measure": "time"}
HEART = REAL_DATA / "heart_checkups"
OF_HEARTS = {"rows": "checkups", "episode": "id", "terminal": "4", "measure": "time"}
OF_HEARTS["move"] = [tuple(pair) for pair in ("12", "14", "21", "23", "24", "32", "34")]
MSM_MODELS = {
    "plain": {"exact": "4"},
    "death_not_exact": {"exact": ""},
    "dage+ihd": {"exact": "4", "covariate": ["dage", "ihd"]},
}
needs_hearts = pytest.mark.skipif(not HEART.exists(), reason="the data set heart_checkups is not there")


def log_of(*episodes):
    rows = [(number, float(time), state) for number, visits in enumerate(episodes) for time, state in visits]
    return pl.DataFrame(rows, ["episode", "time", "state"], orient="row")


def fitted_generator(model, **options):
    square = model.transitions(square=True, **options).to_pandas().set_index("state")
    return square.loc[list(STATES), list(STATES)].to_numpy()


@pytest.fixture(scope="module")
def visits():
    reward = pl.col("state").replace_strict({"well": 1.0, "ill": 0.5, "dead": 0.0})
    return checkup_log(effect=0.4).with_columns(reward=reward, half=pl.col("episode") % 2)


@pytest.fixture(scope="module")
def model(visits):
    return statevalue.fit(visits, **LIFE)


@needs_hearts
@pytest.mark.parametrize("name", MSM_MODELS)
def test_figures_are_those_of_msm(name):
    expected = pl.read_csv(HEART / "expected.csv", schema_overrides={"t": pl.Float64}).filter(model=name)
    fit = statevalue.fit(HEART / "visits.csv.gz", ridge=0, **OF_HEARTS, **MSM_MODELS[name])
    at = {"at": {"dage": 30, "ihd": 0}} if name == "dage+ihd" else {}

    def agree(table, column, quantity, **which):
        ours = {(row["state"], row.get("next_state")): row[column] for row in table.to_polars().to_dicts()}
        for source, target, figure in expected.filter(quantity=quantity, **which)["from", "to", "estimate"].rows():
            key = (str(target), None) if column == "time" else (str(source), str(target))
            assert ours[key] == pytest.approx(figure, rel=0.01)

    rates = fit.transitions(**at)
    deviance = float(rates.summary.facts["−2 log likelihood"].replace(",", ""))
    assert deviance == pytest.approx(expected.filter(quantity="minus2loglik")["estimate"].item(), abs=0.001)
    agree(rates, "rate", "rate")
    agree(fit.visits(horizon=10, **at), "time", "length_of_stay", t=10)
    agree(fit.visits(**at), "time", "length_of_stay", t=np.inf)
    chances = fit.transitions(horizon=5, square=True, **at).to_polars().drop("state").to_numpy()[:3].ravel()
    assert chances == pytest.approx(expected.filter(quantity="P", t=5)["estimate"].to_numpy(), rel=0.005)


@needs_hearts
def test_hazard_ratios_are_those_of_msm():
    expected = pl.read_csv(HEART / "expected.csv", infer_schema_length=None).filter(quantity="hazard_ratio")
    evidence = gather_evidence(HEART / "visits.csv.gz", LogOptions(**OF_HEARTS, **MSM_MODELS["dage+ihd"]))
    inquiry = CheckupInquiry(with_settings(evidence, {"ridge": 0}), 0.95)
    (ratios,), units = inquiry.ratios(), [term.unit for term in inquiry.design.terms]
    assert np.exp(ratios.slopes / units).T.ravel() == pytest.approx(expected["estimate"].to_numpy(), rel=0.01)
    theirs = np.log(expected["upper"] / expected["lower"]).to_numpy() / (2 * 1.96)
    assert (ratios.stderr / units).T.ravel() == pytest.approx(theirs, rel=0.5)


def test_exact_deaths_give_events_over_exposure():
    visits = log_of([(0, "a"), (1, "a"), (3, "dead")], [(0, "a"), (2, "dead")], [(0, "a"), (5, "a")])
    found = statevalue.estimate(visits, discount=1, quantile=[0.5, 0.9], **LIFE)
    assert found["a"] == pytest.approx(10 / 2, rel=1e-3)
    assert found.to_polars()["q50", "q90"].row(0) == pytest.approx((5 * log(2), 5 * log(10)), rel=1e-3)


def test_deaths_that_are_only_found_give_the_binomial_estimate():
    visits = log_of(*[[(0, "a"), (2, "dead")]] * 3, *[[(0, "a"), (2, "a")]] * 7)
    found = statevalue.estimate(visits, rows="checkups", goal="dead", exact="", horizon=[2, 4])
    assert [found.at(2)["a"], found.at(4)["a"]] == pytest.approx([0.3, 1 - 0.7**2], rel=1e-3)


def test_equal_rates():
    # After one unit of time, these are the shares of a Poisson count of mean 1: a generator with no eigenbasis.
    counts = {"a": 3679, "b": 3679, "c": 2642}
    visits = log_of(*[[(0, "a"), (1, state)] for state, count in counts.items() for _ in range(count)])
    rates = statevalue.transitions(visits, rows="checkups", terminal="c", exact="", move=[("a", "b"), ("b", "c")])
    assert rates.to_polars()["rate"].to_list() == pytest.approx([1, 1, 0], abs=1e-3)


def test_a_move_that_never_happens_is_bounded_by_the_rule_of_three():
    visits = log_of(*[[(0, "a"), (1, "a")]] * 20, [(0, "dead")])
    fit = statevalue.fit(visits, rows="checkups", goal="dead", exact="dead", move=[("a", "dead")])
    rates = fit.transitions()
    assert rates.to_polars()["rate", "lower", "upper"].row(0) == pytest.approx((0, 0, -log(0.05) / 20))
    assert "likeliest rate is 0" in rates.summary.notes[0]
    assert fit.values(horizon=20).interval("a").upper == pytest.approx(0.95)


def test_a_state_that_nothing_reaches_or_leaves_changes_no_other(visits, model):
    odd = log_of([(0, "odd")]).with_columns(episode=pl.lit(-1, pl.Int64))
    found = statevalue.estimate(pl.concat([visits, odd], how="diagonal"), discount=1, **LIFE)
    assert np.isnan(found["odd"])
    assert found["well"] == pytest.approx(model.values(discount=1)["well"], rel=1e-4)
    assert any("leave 'odd'" in note for note in found.summary.notes)


def test_a_change_at_one_time_is_an_event_with_no_exposure():
    visits = log_of([(0, "a"), (0, "a"), (2, "a"), (2, "dead")], [(0, "a"), (4, "dead")])
    found = statevalue.estimate(visits, discount=1, **LIFE)
    assert found["a"] == pytest.approx(6 / 2, rel=1e-3)
    assert any("same time" in note for note in found.summary.notes)


def test_moves_that_are_too_fast_for_the_visits():
    visits = checkup_log(ILLNESS * [100, 100, 1], episodes=100, seed=2)
    page = statevalue.report(visits, discount=1, **LIFE)
    found, rates = page.estimate, statevalue.transitions(visits, **LIFE).to_polars()
    assert rates.filter(pl.col("next_state") != "dead")["upper"].to_list() == [None, None]
    # Both states mix at once, so the rate of dying is 0.4 × 0.05 + 0.6 × 0.4.
    assert found.interval("well").lower < 1 / 0.26 < found.interval("well").upper
    assert any("too far apart" in note for note in found.summary.notes)


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 365.25, 1e9]))
def test_the_unit_of_time_and_the_order_of_the_rows_change_nothing(seed, unit):
    visits = checkup_log(episodes=60, seed=seed)
    other = visits.with_columns(pl.col("time") * unit).sample(fraction=1, shuffle=True, seed=0)
    first, second = (statevalue.estimate(each, discount=1, **LIFE) for each in (visits, other))
    for figure in ("values", "lower", "upper"):
        own, scaled = (dict(zip(each.states, getattr(each, figure), strict=True)) for each in (first, second))
        assert {state: value / unit for state, value in scaled.items()} == pytest.approx(own, rel=0.01)


@pytest.mark.parametrize("square", [[], ["--square"]])
def test_solve_reads_the_rates_back(cli, visits, square):
    visits.drop("x", "half").write_csv("visits.csv")
    reading = ["visits.csv", "--rows", "checkups", "--terminal", "dead", "--exact", "dead"]
    cli("transitions", *reading, *square, "--output", "rates.csv")
    asked = ["--discount", "5%", "--horizon", 4, *["--measure", "time"] * bool(square)]
    solved = cli("solve", "rates.csv", *asked, *["--terminal", "dead"] * bool(square))
    assert solved.values == pytest.approx(cli("estimate", *reading, *asked).values)


def test_rewards_are_for_each_span_of_time(visits):
    days = pl.duration(seconds=(pl.col("time") * 365.25 * 86_400).cast(pl.Int64))
    dated = visits.with_columns(time=pl.datetime(2020, 1, 1) + days)
    yearly = statevalue.estimate(visits, discount="3%", horizon=2, **DYING)["well"]
    monthly = statevalue.estimate(dated, discount="3%", per="year", reward_per="month", horizon="24mo", **DYING)
    assert monthly["well"] == pytest.approx(12 * yearly, rel=1e-3)
    with pytest.raises(statevalue.InputError, match="reward_per"):
        statevalue.estimate(dated, discount=1, **DYING)


def test_rewards_that_vary_widen_the_interval(visits):
    noisy = visits.with_columns(reward=pl.col("reward") * (1 + pl.col("x").tanh()))
    plain, varied = (statevalue.estimate(each, horizon=0.01, **DYING).interval("well") for each in (visits, noisy))
    assert varied.stderr > 10 * plain.stderr
    adjusted = statevalue.estimate(noisy, horizon=0.01, covariate="x", at={"x": 1}, **DYING)
    assert adjusted["well"] == pytest.approx(0.01 * (1 + np.tanh(1)), rel=0.15)


def test_visits_add_up(model):
    found, generator = model.visits(horizon=3), fitted_generator(model)
    table = found.to_pandas().set_index("state").loc[list(STATES)]
    assert (table["staying"] + table["ending"]).to_numpy() == pytest.approx(expm(3 * generator)[0])
    assert table["steps"]["ill"] == pytest.approx(table["time"]["well"] * generator[0, 1])
    new = model.values(horizon=3).new_episode()
    assert (found.total.value, found.total.lower) == pytest.approx((new.value, new.lower), rel=1e-4)


def test_scores_allow_for_the_time_since_the_last_visit(visits, model):
    generator, last = fitted_generator(model)[:2, :2], visits.group_by("episode").last()
    life = np.linalg.solve(-generator, np.ones(2))
    assert set(model.score(discount=1).to_polars()["value"].round(6)) == set(life.round(6))
    later = statevalue.fit(visits, as_of=7, **LIFE)
    generator = fitted_generator(later)[:2, :2]
    life = np.linalg.solve(-generator, np.ones(2))
    scores = later.score(discount=1, quantile=0.5).to_polars().join(last, on="episode")
    for state, time, value, median in scores["state", "time", "value", "q50"].head(20).rows():
        alive = expm(generator * (7 - time))[STATES.index(state)]
        alive /= alive.sum()
        assert value == pytest.approx(alive @ life, rel=1e-3)
        half = brentq(lambda t, alive=alive: (alive @ expm(generator * t)).sum() - 0.5, 0, 99)
        assert median == pytest.approx(half, rel=2e-3)


def test_an_ending_that_is_not_exact_may_have_come_unseen():
    visits = log_of(*[[(0, "a"), (2, "dead")]] * 3, *[[(0, "a"), (2, "a")]] * 7)
    scores = statevalue.score(visits, as_of=4, horizon=2, rows="checkups", goal="dead", exact="")
    assert scores.to_polars()["active", "value"].row(0) == pytest.approx((0.7, 1 - 0.7**2), rel=1e-3)
    chance = 1 - 0.7**2
    assert scores.prediction.stderr**2 == pytest.approx(scores.total.stderr**2 + 7 * chance * (1 - chance), rel=1e-3)


def test_scores_use_each_episodes_own_covariates(visits):
    fit = statevalue.fit(visits, covariate="x", **LIFE)
    scores = fit.score(discount=1).to_polars().join(visits.group_by("episode").last(), on="episode").sort("x")
    for state, x, value in scores["state", "x", "value"][[0, 40, -1]].rows():
        assert value == pytest.approx(fit.values(discount=1, at={"x": x})[state], rel=0.01)


def test_new_episodes_under_several_settings(visits):
    inquiry = CheckupInquiry(gather_evidence(visits, LogOptions(covariate="x", **LIFE)), 0.95)
    figures = inquiry.new_episodes(Criterion(1.0), [{0: -1.0}, {0: 1.0}])
    found = statevalue.estimate(visits, covariate="x", at={"x": 1}, discount=1, **LIFE).new_episode()
    assert (figures.values[1], figures.stderr()[1]) == pytest.approx((found.value, found.stderr))
    life = (0.6 + 0.3) / (0.35 * 0.6 - 0.3 * 0.2)
    gap = figures.difference(0, 1, 0.95)
    assert gap.lower < life * (exp(0.4) - exp(-0.4)) < gap.upper
    assert "episodes better than none" in inquiry.summary({}).facts["Covariates"]


@pytest.mark.parametrize("options", [{"measure": "time", "terminal": "dead"}, {"goal": "dead"}])
def test_a_forecast_adds_up_to_the_scores(visits, options):
    fit = statevalue.fit(visits, rows="checkups", exact="", as_of=6.5, **options)
    forecast, scores = fit.forecast(steps=3), fit.score(horizon=3)
    assert (forecast.total.value, forecast.total.stderr) == pytest.approx(
        (scores.total.value, scores.total.stderr), 1e-4
    )
    assert forecast.prediction.stderr == pytest.approx(scores.prediction.stderr, rel=1e-3)


def test_new_episodes_of_a_forecast_come_evenly():
    visits = log_of([(0, "a"), (1, "dead")], [(0, "a"), (3, "dead")])  # a rate of 1/2
    totals = statevalue.forecast(visits, steps=2, new=10, **LIFE).totals.to_polars()
    assert totals["episodes"].to_list() == pytest.approx([20 * (1 - exp(-t / 2)) for t in (1, 2)], rel=1e-3)
    assert totals["so_far"][-1] == pytest.approx(20 * (2 - 2 * (1 - exp(-1))), rel=1e-3)


def test_each_segment_has_its_own_rates(visits):
    by_half = statevalue.estimate(visits, by="half", discount=1, **LIFE)
    alone = statevalue.estimate(visits.filter(half=1), discount=1, **LIFE)
    assert by_half[1]["well"] == pytest.approx(alone["well"], rel=1e-4)


def test_a_segment_may_pass_through_a_state_that_it_never_shows():
    visits = log_of([(0, "a"), (1, "b"), (3, "dead")], [(0, "a"), (4, "dead")]).with_columns(ward="episode")
    found = statevalue.estimate(visits, by="ward", discount=1, move=[("a", "b"), ("b", "dead")], **LIFE)
    assert found[1]["a"] == pytest.approx(4, rel=0.01)
    paying = visits.with_columns(reward=1)
    found = statevalue.estimate(paying, by="ward", discount=1, move=[("a", "b"), ("b", "dead")], **DYING)
    assert any("reward of 'b'" in note for note in found[1].summary.notes)


def test_the_page_and_the_picture(visits, model):
    page = statevalue.report(visits, discount=1, covariate="x", **LIFE).html
    assert all(words in page for words in ("well → ill", "The time in each state", "still to come", "continuous time"))
    assert "well → ill" in [label.get_text() for label in model.transitions().plot().get_yticklabels()]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"move": [("well", "ill"), ("ill", "dead")]}, r"episode \d+ is in 'ill', and at its next visit in 'well'"),
        ({"move": [("wel", "ill")]}, "Did you mean 'well'"),
        ({"exact": "ded"}, "Did you mean 'dead'"),
        ({"move": [("ill", "ill")]}, "to itself"),
        ({"move": [("dead", "ill")]}, "ends an episode"),
        ({"move": [("well", "ill"), ("ill", "well"), ("ill", "dead")], "exact": ["ill", "dead"]}, "only through"),
        ({"measure": "steps"}, "measure='time'"),
        ({"measure": None, "quantile": 0.5}, "measure='time'"),
        ({"types": 2}, "covariate"),
        ({"method": "ml"}, "Leave it out"),
        ({"method": "lstd"}, "checkups"),
        ({"state": "episode", "terminal": None, "exact": ""}, "at most 30 states"),
    ],
)
def test_options_that_do_not_fit(visits, options, words):
    with pytest.raises(statevalue.InputError, match=words):
        statevalue.estimate(visits, discount=1, **LIFE | options)


@pytest.mark.parametrize(
    ("visits", "words"),
    [
        (log_of([(0, "a"), (1, "a")], [(0, "dead")]), "No episode was seen to change"),
        (log_of([(0, "a"), (0, "dead")]), "visits at two times"),
        (log_of([(0, "a"), (1, "dead")], [(0, "a")]).with_columns(terminated=pl.col("episode") == 1), "episode 1 ends"),
    ],
)
def test_logs_that_show_no_rates(visits, words):
    with pytest.raises(statevalue.InputError, match=words):
        statevalue.estimate(visits, discount=1, **LIFE)


@pytest.mark.parametrize(
    ("question", "options"),
    [
        ("what_if", {"discount": 1}),
        ("attribute", {}),
        ("backtest", {"horizon": 1}),
        ("check", {"discount": 1}),
        ("credit", {"discount": 1}),
        ("compare", {"discount": 0.9}),
        ("improve", {"discount": 1, "action": "half"}),
        ("estimate", {"discount": 1, "action": "half", "by_action": True}),
    ],
)
def test_no_question_takes_the_visits_for_steps(visits, question, options):
    with pytest.raises(statevalue.InputError, match=r"check-?ups"):
        getattr(statevalue, question)(visits, **DYING, **options)
