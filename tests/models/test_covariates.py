"""Covariates in chains of steps and of durations, against known rules and against other tools' figures."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import statevalue
from statevalue.errors import InputError
from tests.common.covariate_logs import COVARIATES, accounts, churn, monthly, months_paid, time_left, weibull_stays

approx = pytest.approx

AT = {"x": 1, "region": "b", "seats": 2}
SPELLS = {"duration": "tenure", "terminated": "left"}
STAYS = SPELLS | {"measure": "time", "covariate": ["x", "region"]}


@pytest.fixture(scope="module")
def table():
    return accounts(0, 12_000)


@pytest.fixture(scope="module")
def model(table):
    return statevalue.fit(monthly(table), covariate=COVARIATES)


def holds(interval, truth):
    return interval.lower < truth < interval.upper


class TestSteps:
    def test_the_value_at_given_covariates(self, model):
        found, truth = model.values(horizon=24, at=AT).interval("paid"), 20 * months_paid(churn(1, "b"), 24)
        assert holds(found, truth)
        assert found.upper - found.lower < 0.2 * truth

    def test_the_others_are_averaged_over(self, model, table):
        truth = np.mean(table["reward"].to_numpy() * months_paid(churn(table["x"], "b"), 24))
        assert model.values(horizon=24, at=["region=b"])["paid"] == approx(truth, rel=0.03)

    def test_a_lifetime_is_the_mean_of_each_ones_own(self, model, table):
        assert model.values(discount=1)["paid"] == approx((table["reward"] / table["chance"]).mean(), rel=0.05)

    def test_each_score_follows_its_own_covariates_between_the_profiles(self, model, table):
        scores = model.score(horizon=12).to_polars().join(table, "episode")
        truth = scores["reward"].to_numpy() * months_paid(scores["chance"].to_numpy(), 12)
        assert np.median(np.abs(scores["value"].to_numpy() / truth - 1)) < 0.015
        for episode in scores.head(4).iter_rows(named=True):
            alone = model.values(horizon=12, at={name: episode[name] for name in COVARIATES})["paid"]
            assert episode["value"] == approx(alone, rel=0.004)

    def test_a_forecast_adds_up_to_the_scores(self, model):
        assert model.forecast(steps=6).total.value == approx(model.score(horizon=6).total.value, rel=0.005)

    def test_every_question_at_given_covariates_is_that_of_their_chain(self, model):
        chain = model.transitions(at=AT).to_polars()
        assert chain.filter("terminated")["probability"].item() == approx(churn(1, "b"), rel=0.06)
        known = statevalue.Model(chain.drop("count", "lower", "upper"))
        change = {"horizon": 12, "ending": {"paid": 0.05}}
        assert model.what_if(at=AT, **change)["paid"] == approx(known.what_if(**change)["paid"])
        assert model.visits(at=AT)["paid"] == approx(known.visits(start="paid")["paid"])

    def test_effects(self, model, table):
        effects = model.effects(horizon=24)
        value = {
            level: np.mean(table["reward"].to_numpy() * months_paid(churn(table["x"], level), 24)) for level in "ab"
        }
        assert effects["region", "b"] == approx(value["b"] - value["a"], rel=0.15)
        noise = effects.to_polars().row(by_predicate=pl.col("to") == "c", named=True)
        assert noise["lower"] < 0 < noise["upper"]
        assert effects["seats"] == approx(20 * months_paid(table["chance"].to_numpy(), 24).mean(), rel=0.06)
        assert "association" in str(effects.summary)
        assert "region: a → b" in [label.get_text() for label in effects.plot().get_yticklabels()]
        plt.close("all")

    def test_the_summary_tells_signal_from_noise(self, model, table):
        assert "episodes better than none" in str(model.values(horizon=6).summary)
        noise = monthly(table.head(2000).with_columns(noise=pl.col("episode").hash(1) % 5, reward=1.0))
        assert "no better than none" in str(statevalue.estimate(noise, horizon=6, covariate="noise").summary)

    def test_hidden_types_beside_covariates(self):
        table = accounts(1, 10_000, 24, loyal_by=2.5)
        model = statevalue.fit(monthly(table), covariate=["x", "region"])
        truth = np.mean(table["reward"].to_numpy() * months_paid(table["chance"].to_numpy(), 48))
        assert model.values(horizon=48)["paid"] == approx(truth, rel=0.04)
        assert model.values(horizon=48, types=1)["paid"] < 0.95 * truth
        assert model.coefficients().to_polars()["coefficient"][0] == approx(0.7, abs=0.08)

    def test_a_large_log_scores_by_each_ones_history_too(self):
        table = accounts(2, 50_000, 24, loyal_by=2.5)
        scores = statevalue.score(monthly(table), horizon=12, covariate=["x", "region"], stderr=False)
        found = scores.to_polars().join(table, "episode").filter(pl.col("tenure") > 18)
        truth = found["reward"].to_numpy() @ months_paid(found["chance"].to_numpy(), 12)
        assert "from a sample" in str(scores.summary)
        assert found["value"].sum() == approx(truth, rel=0.02)

    def test_payments(self, table):
        paid = monthly(table).drop("terminated")
        paid = paid.with_columns(time=pl.date(2022 + pl.col("time") // 12, pl.col("time") % 12 + 1, 5))
        found = statevalue.estimate(paid, rows="payments", horizon="2y", covariate=COVARIATES, at=AT)
        assert found["paid"] == approx(20 * months_paid(churn(1, "b"), 24), rel=0.06)

    def test_stored_counts_add_up_to_the_same(self, table, tmp_path):
        log = monthly(table.head(1500))
        for number, part in enumerate([log.filter(pl.col("time") < 9), log.filter(pl.col("time") >= 9)]):
            statevalue.count(part, covariate=COVARIATES, output=tmp_path / f"{number}.counts")
        stored = statevalue.estimate(sorted(tmp_path.iterdir()), horizon=12, at=AT, files="one-log").interval("paid")
        direct = statevalue.estimate(log, horizon=12, at=AT, covariate=COVARIATES).interval("paid")
        assert (stored.value, stored.upper) == approx((direct.value, direct.upper), rel=1e-3)
        with pytest.raises(InputError, match="holds no covariates"):
            statevalue.estimate(statevalue.count(log), horizon=12, covariate="x")

    def test_the_order_of_episodes_changes_no_interval(self, table):
        log = monthly(table.head(1500))
        first, second = (
            statevalue.estimate(each, horizon=12, covariate=COVARIATES, at={"x": 1}).interval("paid")
            for each in (log, log.sort(pl.col("episode").hash(3), "time"))
        )
        assert (first.value, first.lower, first.upper) == approx((second.value, second.lower, second.upper), rel=1e-4)

    @given(st.integers(0, 10_000), st.integers(2, 4))
    def test_with_no_shrinkage_a_category_gives_each_levels_own_chain(self, seed, levels):
        rng = np.random.default_rng(seed)
        episode = np.arange(300).repeat(rng.integers(1, 9, 300))
        level = episode % levels
        log = pl.DataFrame(
            {
                "episode": episode,
                "state": rng.integers(3, size=len(episode)),
                "level": np.char.add("v", level.astype(str)),
                "reward": rng.normal(size=len(episode)) + level,
            }
        )
        options = {"discount": 0.9, "last_row": "ends", "stderr": False}
        found = statevalue.estimate(log, covariate="level", at={"level": "v1"}, ridge=0, **options)
        assert found.values == approx(
            statevalue.estimate(log.filter(level="v1"), method="ml", **options).values, rel=2e-3
        )

    @given(st.floats(1e-3, 1e6), st.floats(-1e4, 1e4))
    def test_the_unit_of_a_number_changes_nothing(self, scale, shift):
        log = monthly(accounts(3, 300))
        found = [
            statevalue.estimate(
                log.with_columns(x=pl.col("x") * times + plus),
                horizon=12,
                covariate="x",
                at={"x": times + plus},
                stderr=False,
            )["paid"]
            for times, plus in ((1.0, 0.0), (scale, shift))
        ]
        assert found[0] == approx(found[1], rel=1e-5)

    @pytest.mark.parametrize("ridge", [None, 0])
    def test_a_level_that_never_ends_has_a_finite_value(self, ridge):
        table = accounts(4, 600).with_columns(left=pl.col("left") & (pl.col("region") != "c"))
        model = statevalue.fit(monthly(table), covariate="region", ridge=ridge)
        never, usual = (model.values(horizon=24, at={"region": level}).interval("paid") for level in "ca")
        assert usual.upper < never.value <= 24 * 50
        assert np.isfinite([never.lower, never.upper, model.values(discount=1, at={"region": "c"})["paid"]]).all()

    def test_a_rare_level_is_shrunk_toward_the_average(self):
        table = accounts(5, 1500)
        rare = table.filter(pl.col("left") & (pl.col("tenure") == 1)).head(2)["episode"].implode()
        log = monthly(
            table.with_columns(region=pl.when(pl.col("episode").is_in(rare)).then(pl.lit("z")).otherwise("region"))
        )
        shrunk, plain = (
            statevalue.visits(log, covariate="region", at={"region": "z"}, ridge=each, types=1)["paid"]
            for each in (1, 0)
        )
        assert plain == approx(1, abs=0.01)
        assert 3 < shrunk < statevalue.visits(log, types=1)["paid"]


class TestDurations:
    @pytest.fixture(scope="class")
    @staticmethod
    def stays():
        return weibull_stays(0, 15_000)

    @pytest.mark.parametrize(("x", "region"), [(1.5, "a"), (-1, "b")])
    def test_the_time_at_given_covariates(self, stays, x, region):
        found = statevalue.estimate(stays, horizon=24, at={"x": x, "region": region}, **STAYS).new_episode()
        assert found.value == approx(time_left(x, region, 24), rel=0.05)
        assert found.upper - found.lower < 0.2 * found.value

    def test_each_score_follows_its_own_covariates_and_wait(self, stays):
        scores = statevalue.score(stays, horizon=6, stderr=False, **STAYS).to_polars().join(stays, "episode")
        scores = scores.filter(pl.col("tenure") < 24)
        truth = time_left(scores["x"], scores["region"], 6, scores["tenure"].to_numpy())
        assert np.abs(scores["value"].to_numpy() / truth - 1).mean() < 0.01

    def test_effects_and_ratios(self, stays):
        model = statevalue.fit(stays, **STAYS)
        truth = (time_left(stays["x"], "b", 24) - time_left(stays["x"], "a", 24)).mean()
        assert model.effects(horizon=24)["region", "b"] == approx(truth, rel=0.12)
        assert model.coefficients().to_polars()["coefficient"].to_numpy() == approx([0.6, -0.5, 0], abs=0.06)

    def test_a_rate_of_reward_follows_the_covariates(self, table):
        found = statevalue.estimate(table, horizon=12, reward_per=1, covariate=COVARIATES, at=AT, **SPELLS)
        assert found.new_episode().value == approx(20 * months_paid(churn(1, "b"), 12), rel=0.06)

    def test_a_mix_that_changes_with_age_is_no_effect_of_age(self):
        """Episodes go back and forth until they end, after 2 or 20 on average."""
        rng = np.random.default_rng(1)
        life = rng.exponential(np.tile([20.0, 2.0], 2000))
        episode = np.arange(4000).repeat(rng.poisson(life / 1.5) + 2)
        is_first, is_last = np.diff(episode, prepend=-1) > 0, np.diff(episode, append=4000) > 0
        time = np.select([is_first, is_last], [0, 1], rng.random(len(episode))) * life[episode]
        log = pl.DataFrame({"episode": episode, "time": time, "flag": episode % 2}).sort("episode", "time")
        log = log.with_columns(
            state=pl.when(pl.Series(is_last)).then(9).otherwise(pl.int_range(pl.len()).over("episode") % 2)
        )
        model = statevalue.fit(log, rows="changes", terminal=9, measure="time", covariate="flag")
        found = [model.values(discount=1, at={"flag": flag}).new_episode().value for flag in (0, 1)]
        assert found == approx([life[::2].mean(), life[1::2].mean()], rel=0.02)

    def test_a_loyal_level_keeps_its_rate_beyond_the_longest_wait(self):
        rng = np.random.default_rng(0)
        mean = np.tile([25.0, 100.0, 400.0], 5000)
        life, watched = rng.exponential(mean), rng.uniform(0, 72, len(mean))
        table = {"tenure": np.minimum(life, watched), "left": life < watched, "contract": np.tile(list("abc"), 5000)}
        model = statevalue.fit(table, measure="time", covariate="contract", **SPELLS)
        at = {"contract": "c"}
        assert model.values(horizon=144, at=at)["customer"] == approx(400 * (1 - np.exp(-144 / 400)), rel=0.02)
        # The tail of a level whose hazard is k times as low is k times as long, and no heavier.
        tails = [model.values(discount=1, at=own)["customer"] for own in (at, {"contract": "b"})]
        assert tails[0] / tails[1] < 6

    def test_a_page_checks_against_each_episodes_own_covariates(self, stays):
        page = statevalue.report(stays.head(3000), horizon=12, at={"x": -1}, **STAYS).html
        assert "With x = -1, a new" in page
        assert "region: a → b" in page
        assert "check of the model failed" not in page


class TestOneRowEach:
    def test_it_gives_the_kaplan_meier_mean(self):
        """Of five, one ends at 1 and one at 3, and one is lost at 2: survival is 0.8, and then 0.8 · 2/3."""
        table = {"tenure": [1, 2, 3, 5, 5], "left": [1, 0, 1, 0, 0]}
        found = statevalue.estimate(table, measure="time", horizon=4, **SPELLS)
        assert found["customer"] == approx(1 + 2 * 0.8 + 0.8 * 2 / 3, rel=0.01)
        assert "5 rows, 5 episodes" in str(found.summary)
        visits = statevalue.visits(table, horizon=4, **SPELLS).to_polars()
        assert visits.select("ending", "staying").row(0) == approx((1 - 0.8 * 2 / 3, 0.8 * 2 / 3), abs=0.01)

    def test_an_amount_is_paid_once(self):
        table = {"tenure": [1, 2, 3, 4], "left": [1, 1, 1, 0], "reward": [10, 20, 30, 40]}
        assert statevalue.estimate(table, horizon=9, **SPELLS)["customer"] == approx(25)

    def test_a_next_state_says_where_it_went(self):
        table = {"days": [1, 2, 3, 4, 9], "state": ["open"] * 5, "next_state": ["won", "lost", "won", "won", None]}
        assert statevalue.estimate(table, duration="days", goal="won", terminal="lost", horizon=5)["open"] == approx(
            0.6
        )

    def test_one_cohort_is_not_taken_to_stay_for_ever(self):
        """All are watched for nine whole months, and a tenth leave in each."""
        life = np.random.default_rng(0).geometric(0.1, 20_000)
        scores = statevalue.score(
            {"tenure": np.minimum(life, 9), "left": life <= 9}, measure="time", horizon=3, **SPELLS
        )
        assert scores.to_polars()["value"].mean() == approx(months_paid(0.1, 3), rel=0.03)

    @pytest.mark.parametrize(
        ("table", "options", "message"),
        [
            ({"tenure": [1, -2], "left": [1, 0]}, SPELLS, "row 2: 'tenure' is -2"),
            ({"tenure": [1, None], "left": [1, 0]}, SPELLS, "row 2: 'tenure' is blank"),
            ({"tenure": [1, 2], "churned": [1, 0]}, {"duration": "tenure"}, "terminated='churned'"),
            ({"episode": [1, 1], "tenure": [1, 2], "left": [1, 0]}, SPELLS, "some ids have several"),
            ({"tenure": [1, 2], "left": [1, 0]}, SPELLS | {"as_of": 1}, "starts at 0"),
            (
                {"tenure": [*range(12), 66], "left": [1] * 12 + [None]},
                SPELLS,
                "row 13: 'tenure' is the sum of those above",
            ),
            ({"tenure": [1, 2], "left": [1, 0]}, SPELLS | {"covariate": "tenure"}, "also the column for duration"),
        ],
    )
    def test_bad_input(self, table, options, message):
        with pytest.raises(InputError, match=message):
            statevalue.estimate(table, measure="time", horizon=3, **options)


def watched_for_a_year(random, x, hazard, reward):
    lifetime = random.geometric(hazard)
    months = np.minimum(lifetime, 12)
    episode = np.arange(len(x)).repeat(months)
    ends = np.isin(np.arange(len(episode)), (np.cumsum(months) - 1)[lifetime <= 12])
    return pl.DataFrame(
        {"episode": episode, "state": "a", "reward": reward[episode], "terminated": ends, "x": x[episode]}
    )


class TestBadCovariates:
    @pytest.fixture(scope="class")
    @staticmethod
    def small():
        return accounts(6, 1200)

    @pytest.mark.parametrize(
        ("column", "message"),
        [
            (pl.lit(3), "'extra' is the same in every row"),
            (pl.lit(None, pl.String), "'extra' is blank in every row"),
            (pl.col("episode") + 1000, "'extra' has another value for nearly every episode"),
            (pl.format("u{}", "episode"), "over 1,000 different values"),
            (12 * pl.col("x") + 1, "'extra' only repeats 'x'"),
            (pl.col("region").str.to_uppercase(), "'extra' only repeats 'region'"),
        ],
    )
    def test_one_that_can_say_nothing_is_refused(self, small, column, message):
        with pytest.raises(InputError, match=message):
            statevalue.estimate(
                monthly(small.with_columns(extra=column)), horizon=6, covariate=["x", "region", "extra"]
            )

    @pytest.mark.parametrize(
        ("column", "message"),
        [
            (pl.col("tenure") * pl.col("reward"), "how long each episode has lasted|reward"),
            (pl.format("band {}", pl.col("tenure").log(2).floor()), "how long each episode has lasted"),
            (pl.when(pl.col("left") & (pl.col("seats") > 2)).then("region").otherwise(pl.lit("none")), "has levels"),
            (pl.when("left").then("region"), "filled in only for episodes that ended"),
            (pl.when(~pl.col("left")).then("x"), "blank only for episodes that ended"),
            (pl.when("left").then(pl.lit("gone")).otherwise(pl.lit("active")), "which episodes ended"),
        ],
    )
    @pytest.mark.parametrize("is_monthly", [True, False])
    def test_one_that_gives_the_ending_away_is_asked_about(self, small, column, message, is_monthly):
        log, options = small.with_columns(leak=column), {"horizon": 6, "covariate": ["x", "leak"], "stderr": False}
        log, options = (monthly(log), options) if is_monthly else (log, options | SPELLS | {"reward_per": 1})
        with pytest.raises(InputError, match=message) as raised:
            statevalue.estimate(log, **options)
        assert "covariate='x'" in str(raised.value)
        assert statevalue.estimate(log, trust="leak", **options).new_episode().value > 0

    def test_one_that_counts_the_age_is_asked_about_and_a_cohort_is_not(self):
        log = monthly(accounts(7, 1500, 120)).with_columns(
            age=pl.int_range(pl.len()).over("episode"), cohort=pl.min("time").over("episode")
        )
        with pytest.raises(InputError, match="mostly counts how far an episode has got"):
            statevalue.estimate(log, horizon=6, covariate="age")
        quick = log.filter(pl.col("age") < 2).with_columns(terminated=pl.col("terminated") | (pl.col("age") == 1))
        recent = log.filter(pl.col("cohort") > 112).with_columns(terminated=False)
        log = pl.concat([quick.filter(pl.col("cohort") <= 112), recent])
        assert statevalue.estimate(log, horizon=6, covariate="cohort", stderr=False)["paid"] > 0

    def test_one_that_only_names_the_state_is_refused(self, small):
        with pytest.raises(InputError, match="says nothing that the state does not"):
            statevalue.estimate(monthly(small), state="seats", horizon=6, covariate="reward")

    def test_one_wild_number_leaves_the_slope_alone(self, small):
        wild = small.with_columns(x=pl.when(episode=7).then(999_999_999).otherwise("x"))
        clean, found = (statevalue.effects(monthly(each), horizon=24, covariate="x") for each in (small, wild))
        assert found["x"] == approx(clean["x"], rel=0.15)
        assert "far beyond the rest" in str(found.summary)

    def test_a_skewed_amount_acts_by_its_logarithm(self):
        log = monthly(accounts(8, 6000).with_columns(income=1000 * (1.5 * pl.col("x")).exp()))
        ratio = statevalue.fit(log, covariate="income").coefficients().to_polars().row(0, named=True)
        assert ratio["level"] == "(doubled)"
        assert ratio["coefficient"] == approx(0.7 / 1.5 * np.log(2), rel=0.2)

    @pytest.mark.parametrize("log_odds_of_a_doubling", [0, 0.4])
    def test_a_reward_in_proportion_to_a_skewed_amount_is_followed(self, log_odds_of_a_doubling):
        def hazard(seats):
            return expit(-3.5 + log_odds_of_a_doubling * np.log2(seats))

        random = np.random.default_rng(3)
        seats = np.ceil(random.lognormal(1.5, 1.3, 6000))
        model = statevalue.fit(watched_for_a_year(random, seats, hazard(seats), 10 * seats), covariate="x")
        for at in (2, 20, 100):
            value = 10 * at * (1 - (1 - hazard(at)) ** 12) / hazard(at)
            assert model.values(horizon=12, at={"x": at})["a"] == approx(value, rel=0.1)

    def test_odds_that_follow_a_skewed_count_as_it_is(self):
        random = np.random.default_rng(4)
        tickets = random.negative_binomial(0.1, 0.15, 6000)
        log = watched_for_a_year(random, tickets, expit(-3 + 0.15 * tickets), np.ones(6000))
        model = statevalue.fit(log, covariate="x")
        assert model.coefficients().to_polars()["coefficient"][0] == approx(0.15, rel=0.15)
        contrast = model.effects(horizon=12).to_polars().row(0)
        assert {"0", f"{np.median(log.filter(pl.col('x') > 0)['x']):g}"} <= set(contrast)

    def test_the_size_of_a_deal_that_may_be_lost_is_no_leak(self):
        random = np.random.default_rng(5)
        deal, is_won = random.lognormal(7, 1, 2000), random.random(2000) < 0.4
        log = pl.DataFrame(
            {
                "episode": np.arange(2000).repeat(2),
                "state": ["lead", "offer"] * 2000,
                "reward": np.column_stack([0 * deal, deal * is_won]).ravel(),
                "terminated": [False, True] * 2000,
                "deal": deal.repeat(2),
            }
        )
        found = statevalue.estimate(log, discount=1, covariate="deal", at={"deal": 3000})
        assert found["lead"] == approx(0.4 * 3000, rel=0.15)

    def test_letter_case_makes_no_level_and_a_code_is_no_number(self, small):
        log = monthly(small)
        mixed = log.with_columns(
            region=pl.when(pl.col("episode") % 2 == 1).then(pl.col("region").str.to_uppercase()).otherwise("region")
        )
        codes = log.with_columns(pl.col("region").replace({"a": "02134", "b": "10001", "c": "94016"}))
        found = [
            statevalue.effects(each, horizon=12, covariate="region").to_polars()["difference"].to_list()
            for each in (log, mixed, codes)
        ]
        assert found[1:] == [approx(found[0], rel=1e-3)] * 2

    def test_a_level_that_a_segment_lacks_is_mostly_unknown(self, small):
        log = (
            monthly(small)
            .with_columns(half=pl.col("episode") % 2)
            .filter((pl.col("half") == 0) | (pl.col("region") != "c"))
        )
        found = statevalue.estimate(log, horizon=24, covariate="region", at={"region": "c"}, by="half")
        assert found[1].new_episode().stderr > 2 * found[0].new_episode().stderr
        assert statevalue.effects(log, horizon=24, covariate="region", by="half").to_polars()["half"].to_list() == [
            0,
            0,
            1,
        ]

    def test_steps_in_no_order(self):
        log = monthly(accounts(9, 5000)).drop("episode", "time")
        log = log.with_columns(next_state=pl.when(~pl.col("terminated")).then("state"), state=pl.col("state"))
        log = log.with_columns(pl.format("{}{}", name, "seats").alias(name) for name in ("state", "next_state")).sample(
            fraction=1, shuffle=True, seed=0
        )
        found = statevalue.estimate(log, horizon=24, covariate=["x", "region"], at={"x": 0, "region": "a"})
        assert holds(found.interval("paid2"), 20 * months_paid(churn(0, "a"), 24))

    def test_blanks_keep_their_rows_and_have_their_own_effect(self, small):
        is_blank = pl.col("region") == "b"
        log = monthly(small).with_columns(x=pl.when(~is_blank).then("x"))
        effects = statevalue.effects(log, horizon=24, covariate="x")
        assert f"{log.height:,} rows" in str(effects.summary)
        assert "blank in 'x' were kept" in str(effects.summary)
        assert effects.to_polars().row(by_predicate=pl.col("to") == "(blank)", named=True)["upper"] < 0

    @pytest.mark.parametrize(
        ("at", "message"),
        [
            ({"region": "z"}, "not in the log. It has 'a', 'b', 'c'"),
            ({"x": 50}, "the log has only"),
            ({"x": "high"}, "'x' is a number"),
            ({"x": np.nan}, "the log has only"),
            ({"age": 3}, "the covariates are 'x', 'region', 'seats'"),
            (["x"], "COLUMN=VALUE"),
            (["x=1", "x=2"], "twice"),
        ],
    )
    def test_a_bad_value_to_answer_at(self, model, at, message):
        with pytest.raises(InputError, match=message):
            model.values(horizon=6, at=at)

    def test_no_job_ignores_them_in_silence(self, model):
        for job in (
            lambda: model.values(discount=1, method="td"),
            lambda: model.values(discount=1, method="ml"),
            lambda: model.credit(discount=1),
            lambda: model.compare(discount=1),
        ):
            with pytest.raises(InputError, match="takes no covariate"):
                job()
        with pytest.raises(InputError, match="is for covariates"):
            statevalue.estimate(monthly(accounts(0, 50)), horizon=6, at={"x": 1})

    def test_a_file_gives_what_its_frame_does(self, small, cli, tmp_path):
        log = monthly(small).with_columns(pl.col("x").round(2), member=pl.col("seats") > 2)
        log.write_csv(tmp_path / "log.csv", separator=";", decimal_comma=True)
        options = [
            "--horizon",
            "12",
            "--covariate",
            "x",
            "--covariate",
            "member",
            "--at",
            "x=0.5",
            "--at",
            "member=True",
        ]
        expected = statevalue.estimate(log, horizon=12, covariate=["x", "member"], at={"x": 0.5, "member": True})
        assert cli("estimate", tmp_path / "log.csv", *options).table["value"].item() == approx(expected["paid"])


class TestAgainstOtherTools:
    def test_the_logits_of_statsmodels(self, data):
        expected = pl.read_csv(data / "credit_cards/expected.csv").filter(
            pl.col("model") == "fixed+by_row", pl.col("quantity") == "log_odds_vs_staying", pl.col("term") != "const"
        )
        options = {
            "episode": "id",
            "time": "month",
            "last_row": "cut",
            "covariate": ["log_limit", "sex", "utilisation"],
        }
        found = statevalue.fit(data / "credit_cards/months.csv.gz", **options).coefficients(ridge=0).to_polars()
        expected = expected.with_columns(covariate=pl.col("term").replace("male", "sex"))
        both = found.join(expected, left_on=["state", "next_state", "covariate"], right_on=["from", "to", "covariate"])
        assert both.height == found.height == expected.height
        assert both["coefficient"].to_numpy() == approx(both["estimate"].to_numpy(), abs=1e-3)
        wider_by = both["stderr"] / both["se"]  # ours allow for dependence within an episode
        assert wider_by.min() > 0.999
        assert wider_by.median() < 1.1

    @pytest.mark.parametrize(("ridge", "tolerance"), [(0, 1e-4), (None, 0.05)])
    def test_the_hazard_ratios_of_cox(self, data, ridge, tolerance):
        options = {"rows": "changes", "episode": "id", "truncated": "censored", "terminal": "death"}
        model = statevalue.fit(
            data / "transplants/changes.csv.gz", covariate=["dissub", "age", "drmatch", "tcd"], **options
        )
        found = model.coefficients(ridge=ridge).to_polars()
        ours = {(*row[:2], row[2] + row[3]): row[4] for row in found.iter_rows()}
        bases = {"dissub": "dissubAML", "age": "age<=20"}  # those of R
        expected = pl.read_csv(data / "transplants/expected.csv").filter(quantity="hazard_ratio")
        for state, next_state, term, ratio in expected.select("from", "to", "term", "estimate").iter_rows():
            base = next((base for name, base in bases.items() if term.startswith(name)), None)
            own, of_base = (ours.get((state, next_state, each), 1.0) for each in (term, base))
            assert own / of_base == approx(ratio, rel=tolerance)
