"""`estimate --by`: each segment gets what its own rows would give."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import statevalue
from statevalue import InputError
from tests.common import asked_logs
from tests.common.paths import EXAMPLES

LOG = pl.read_csv(EXAMPLES / "subscribers.csv").with_columns(
    country=pl.col("episode").str.tail(1).replace_strict({"0": "DE", "1": "DE", "2": None}, default="US")
)
MOVERS = {"episode": [1, 1, 2, 2], "time": [2, 1, 1, 2], "state": ["b", "a", "a", "b"], "reward": [10, 0, 0, 30]}
MOVERS["country"] = ["US", "DE", "US", "US"]


def assert_alike(found, expected, rel=1e-6):
    assert found.states == expected.states
    assert found.values == pytest.approx(expected.values, nan_ok=True)
    for name in ("lower", "upper"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=rel, nan_ok=True)
    assert found.new_episode().value == pytest.approx(expected.new_episode().value)


@pytest.mark.parametrize(
    "options",
    [
        {"discount": 1},
        {"horizon": [3, 6]},
        {"discount": 1, "goal": "team", "after_end": "ignore"},
        {"discount": 1, "history": 2},
        {"discount": 0.9, "every": "quarter", "as_of": "2025-12-31"},
        {"discount": "3%", "per": "year"},
        {"discount": 0.9, "method": "lstd"},
        {"discount": 1, "episode": "", "time": ""},
    ],
    ids=str,
)
def test_a_segment_is_like_its_own_file(options):
    log = LOG
    if "episode" in options:
        log = log.with_columns(truncated=pl.col("episode").is_last_distinct())
    found = statevalue.estimate(log, by="country", **options)
    assert found.segments == ["DE", "US", None]
    assert found.to_polars().columns[:2] == ["country", "state"]
    for country in found:
        alone = statevalue.estimate(log.filter(pl.col("country").eq_missing(country)), **options)
        assert_alike(found[country], alone, rel=0.01 if "method" in options else 1e-6)


@given(st.integers(1, LOG.height - 1))
def test_counts_keep_their_segments_and_add_up(cut):
    by_time = LOG.sort("time", maintain_order=True)
    pieces = [statevalue.count(piece, by="country", files="one-log") for piece in (by_time[:cut], by_time[cut:])]
    found = statevalue.estimate(sum(pieces), discount=1, by="country")
    expected = statevalue.estimate(LOG, discount=1, by="country")
    for country in expected:
        assert_alike(found[country], expected[country], rel=0.01)


def test_counts_serve_with_and_without_their_segments(cli):
    LOG.write_csv("log.csv")
    cli("count", "log.csv", "--by", "country", "--output", "by.counts")
    cli("count", "log.csv", "--output", "plain.counts")
    assert cli("estimate", "by.counts", "--discount", 1).values == pytest.approx(
        cli("estimate", "log.csv", "--discount", 1).values
    )
    assert cli("estimate", "by.counts", "--discount", 1, "--by", "country").table.height == 15
    cli("estimate", "plain.counts", "--discount", 1, "--by", "country").assert_refused("--by", "again")


@pytest.mark.parametrize("options", [{}, {"by": "country"}], ids=["kept columns", "read by segment"])
def test_a_model_gives_its_segments(options):
    model = statevalue.fit(LOG, **options)
    alone = statevalue.fit(LOG.filter(country="DE"))
    assert_alike(model.values(discount=1, by="country")["DE"], alone.values(discount=1))
    own = model.segments("country")["DE"]
    assert own.score(horizon=3).to_polars()["value"].to_list() == pytest.approx(
        alone.score(horizon=3).to_polars()["value"].to_list()
    )
    assert own.attribute()["plus"] == pytest.approx(alone.attribute()["plus"])
    assert_alike(model.values(discount=1), statevalue.estimate(LOG, discount=1))


def test_two_chances_differ_as_newcombe_says():
    """Newcombe (1998), example (a): 56 of 70 against 48 of 80 has the interval 0.0524 to 0.3339."""
    log = {"path": ["page"] * 2, "arm": ["A", "B"], "won": [56, 48], "lost": [14, 32]}
    found = statevalue.estimate(
        log, discount=1, path="path", conversions="won", failures="lost", by="arm", difference=["A", "B"]
    )
    difference = found.difference("A", "B")
    assert (difference.value, difference.lower, difference.upper) == pytest.approx((0.2, 0.0524, 0.3339), abs=0.004)
    assert "'A' is worth more than one of 'B'" in found.summary.facts["Difference"]
    assert found.difference("B", "A", state="page").upper == pytest.approx(-difference.lower)


@pytest.mark.parametrize("batch_size", [1, 100])
def test_an_arm_that_shows_only_after_the_first_row(batch_size):
    log = {"episode": [1, 2, 1, 2], "state": [*"aabb"], "reward": [0, 0, 10, 30], "arm": [None, None, "A", "B"]}
    asked = {"discount": 1, "last_row": "ends", "by": "arm", "batch_size": batch_size}
    with pytest.raises(InputError, match="pass:\n  segment_from='first-known'"):
        statevalue.estimate(log, **asked)
    found = statevalue.estimate(log, segment_from="first-known", **asked)
    assert {arm: found[arm]["a"] for arm in found} == {"A": 10, "B": 30}


def test_an_arm_with_no_sale_yet_is_not_known_to_be_worse():
    log = {"episode": range(200), "state": ["a"] * 200, "reward": [50] + [0] * 199, "arm": ["A"] * 100 + ["B"] * 100}
    found = statevalue.estimate(log, discount=1, last_row="ends", by="arm").difference("A", "B")
    assert found.lower < 0 < found.value < found.upper


def test_totals_of_revenue_by_path_do_not_hide_how_orders_differ():
    random = np.random.default_rng(0)
    differ = 0
    for _ in range(40):
        won = random.binomial(1000, 0.1, 8)
        paid = [random.lognormal(3, 0.9, orders).sum() for orders in won]
        log = {
            "path": ["a", "b", "a > b", "b > a"] * 2,
            "arm": [*"AAAABBBB"],
            "won": won,
            "lost": 1000 - won,
            "paid": paid,
        }
        asked = {"path": "path", "conversions": "won", "failures": "lost", "reward": "paid"}
        found = statevalue.estimate(log, discount=1, by="arm", **asked).difference("A", "B")
        differ += not found.lower < 0 < found.upper
    assert differ <= 4


def test_a_blank_in_one_of_two_columns_keeps_the_other():
    log = {"episode": [1, 2], "state": ["a"] * 2, "reward": [1, 2], "arm": ["A", "B"], "city": [None, None]}
    found = statevalue.estimate(log, discount=1, last_row="ends", by=["arm", "city"])
    assert found.segments == ["A|(blank)", "B|(blank)"]


def test_a_segment_that_changes_is_a_question():
    with pytest.raises(InputError, match="segment_from='first'"):
        statevalue.estimate(MOVERS, discount=1, last_row="ends", by="country")
    with pytest.raises(InputError, match="to `fit`, with segment_from='first'"):
        statevalue.fit(MOVERS, last_row="ends").values(discount=1, by="country")
    found = statevalue.estimate(MOVERS, discount=1, last_row="ends", by="country", segment_from="first")
    assert (found["DE"]["a"], found["US"]["a"]) == (10, 30)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "episode"}, "over 500 values"),
        ({"by": "contry"}, "by='country'"),
        ({"by": "country", "difference": ["DE", "UK"]}, "'UK' is none"),
        ({"by": "country", "difference": ["DE", "DE"]}, "both are 'DE'"),
        ({"segment_from": "first"}, "needs by"),
    ],
)
def test_bad_segments(options, words):
    with pytest.raises(InputError, match=words):
        statevalue.estimate(LOG, discount=1, **options)


def test_a_segment_with_no_values_does_not_stop_the_others():
    log = {
        "episode": [1, 1, 2],
        "state": ["a"] * 3,
        "reward": [1] * 3,
        "terminated": [False, True, None],
        "x": [1, 1, 2],
    }
    found = statevalue.estimate(log, discount=1, last_row="cut", by="x")
    assert found.segments == [1]
    assert "No values for 2" in str(found.summary)


def test_each_arm_has_the_types_that_its_own_rows_show():
    random = np.random.default_rng(0)
    arms = [
        asked_logs.walks(random, np.array([[stay]]), [1.0], 800, 24).with_columns(
            pl.col("episode") * 3 + kind, arm=pl.lit(arm)
        )
        for kind, (arm, stay) in enumerate([("A", 0.6), ("A", 0.96), ("B", 0.9)])
    ]
    found = statevalue.estimate(pl.concat(arms).with_columns(reward=1), discount=1, by="arm")
    assert [len(found[arm].types) for arm in found] == [2, 0]


def test_the_picture_names_the_segments():
    ax = statevalue.estimate(LOG, horizon=[1, 2], by="country").plot(Figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["US", "DE", "(blank)"]
