"""Check-ups in a log that stops at one date, and in one whose rates are not constant."""

import numpy as np
import polars as pl
import pytest

import statevalue

OPTIONS = {"rows": "checkups", "terminal": "dead", "exact": "dead", "measure": "time"}


def yearly_visits(joined, life):
    """Deaths have their exact times."""
    visits = np.ceil(life).astype(int) + 1
    episode = np.arange(len(life)).repeat(visits)
    age = np.arange(len(episode)) - (np.cumsum(visits) - visits)[episode]
    time, state = joined[episode] + np.minimum(age, life[episode]), np.where(age >= life[episode], "dead", "well")
    return pl.DataFrame({"episode": episode, "time": time, "state": state})


def test_those_who_survive_until_the_date_count_as_those_who_die_by_then_do():
    rng = np.random.default_rng(0)
    joined, life = rng.uniform(0, 4, 3000), rng.exponential(5, 3000)
    found = statevalue.estimate(yearly_visits(joined, life), discount=1, as_of=4.0001, **OPTIONS)
    time_over_deaths = np.minimum(life, 4 - joined).sum() / (joined + life <= 4).sum()
    assert found["well"] == pytest.approx(time_over_deaths, rel=2e-3)
    assert "clearly change" not in str(found.summary)


def test_the_summary_says_if_rates_change_with_time():
    life = 3 * np.random.default_rng(1).weibull(0.6, 1000)
    assert "clearly change" in str(statevalue.estimate(yearly_visits(0 * life, life), discount=1, **OPTIONS).summary)


def test_a_state_that_was_never_left_may_still_end():
    """Nobody left it in 10 years, so by the rule of three its rate may be 0.3."""
    ill = {"episode": 0, "time": np.linspace(0, 10, 200), "state": "ill"}
    log = pl.concat(
        [pl.DataFrame(ill), yearly_visits(np.zeros(3), np.arange(3) + 0.5).with_columns(pl.col("episode") + 1)],
        how="vertical_relaxed",
    )
    found = statevalue.estimate(log, rows="checkups", goal="dead", exact="dead", horizon=1).interval("ill")
    assert (found.value, found.upper) == pytest.approx((0, 1 - np.exp(-0.3)), abs=0.03)
