"""The numerical core of the model of check-ups, against SciPy's matrix exponential and against formulas."""

from dataclasses import replace
from math import exp, factorial, log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad_vec
from scipy.linalg import expm

from statevalue.logs.schema.absorbing import Absorbing
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.likelihood import Pairs, log_likelihoods
from statevalue.models.checkups.moves import Moves
from statevalue.models.durations.chain import Terms
from tests.common.checkups import ILLNESS, generator_of

SEEDS = st.integers(0, 10**6)


def moves_of(rates):
    return Moves.among(*np.nonzero(rates), len(rates))


def chain_of(rates, reward, terminal=(), goal=()):
    states = np.arange(len(rates))
    absorbing = Absorbing(np.isin(states, [*terminal, *goal]), np.isin(states, goal))
    starts = np.eye(1, len(rates))
    return ContinuousChains(moves_of(rates), rates[rates > 0][None], np.array([reward], float), starts, absorbing)


def random_rates(random, size):
    """Each state leads to the next, and the last is never left."""
    rates = random.exponential(size=(size, size)) * (random.random((size, size)) < 0.5) + np.eye(size, k=1)
    return rates * (1 - np.eye(size)) * (np.arange(size) < size - 1)[:, None]


@given(SEEDS, st.integers(2, 6), st.booleans())
def test_likelihoods_and_scores_are_those_of_the_matrix_exponential(seed, size, is_exact):
    random = np.random.default_rng(seed)
    rates = random_rates(random, size)
    rates[:, -1] *= 1e-3  # so that a long gap does not end every walk
    rates[1:-1, 0] += 0.5
    moves = moves_of(rates).avoiding((np.arange(size) == size - 1) & is_exact)
    gaps = np.array([0.01, 0.3, 1, 4, 30, 100, 900])  # the last ones are not summed but squared
    pairs = Pairs(random.integers(size - 1, size=len(gaps)), random.integers(size, size=len(gaps)), gaps, gaps > 0)

    def expected(own):
        generator = moves_of(rates).generators(own[None])[0]
        ends = np.eye(size)
        if is_exact:
            ends[:, -1] = generator[:, -1]
        cases = zip(pairs.first, pairs.second, gaps, strict=True)
        return np.log([(expm(generator * gap) @ ends)[first, second] for first, second, gap in cases])

    own = rates[rates > 0]
    found, scores = log_likelihoods(moves, pairs, np.tile(own[:, None], len(gaps)))
    assert found == pytest.approx(expected(own), abs=1e-7)
    for score, nudge in zip(scores, np.exp(1e-4 * np.eye(len(own))), strict=True):
        assert score == pytest.approx((expected(own * nudge) - expected(own / nudge)) / 2e-4, abs=1e-4)


@pytest.mark.parametrize("gap", [1e-12, 1.0, 50.0])
def test_equal_rates_in_a_row_give_the_poisson_distribution(gap):
    rates, second = 2 * np.eye(7, k=1), np.arange(6)
    found, _ = log_likelihoods(
        moves_of(rates), Pairs(0 * second, second, np.full(6, gap), np.ones(6, bool)), np.full((6, 6), 2.0)
    )
    assert found == pytest.approx([k * log(2 * gap) - 2 * gap - log(factorial(k)) for k in range(6)], abs=1e-8)


def test_an_exact_state_that_can_be_left_is_not_passed_through_unseen():
    moves = moves_of(np.array([[0, 0.5], [3, 0]])).avoiding(np.array([False, True]))
    pairs = Pairs(np.array([0, 0, 1]), np.array([0, 1, 1]), np.full(3, 2.0), np.ones(3, bool))
    found, _ = log_likelihoods(moves, pairs, np.tile([[0.5], [3]], 3))
    assert np.exp(found) == pytest.approx([exp(-1), 0.5 * exp(-1), exp(-6)])


@given(SEEDS, st.integers(2, 5), st.sampled_from([0.0, 0.3]), st.floats(0.1, 10))
def test_values_are_the_integral_of_what_is_earned(seed, size, rate, time):
    random = np.random.default_rng(seed)
    rates, reward = random_rates(random, size), np.append(random.normal(size=size - 1), 0)
    chain = chain_of(rates, reward, terminal=[size - 1])
    integral, _ = quad_vec(lambda t: exp(-rate * t) * expm(generator_of(rates) * t) @ reward, 0, time)
    assert chain.values(Terms(rate, time=time))[0] == pytest.approx(integral, abs=1e-7)
    for figure in (chain.values, chain.second_moments):
        assert figure(Terms(rate)) == pytest.approx(figure(Terms(rate, time=1e6)), rel=1e-6, abs=1e-7)


def test_second_moments_of_an_exponential_life():
    rates = np.array([[0, 2.0], [0, 0]])
    chain = chain_of(rates, [3, 0], terminal=[1])
    assert chain.second_moments(Terms())[0, 0] == pytest.approx(9 * 2 / 2**2)
    # E[min(T, 1)²] = 2∫ t·exp(−2t) dt
    assert chain.second_moments(Terms(time=1))[0, 0] == pytest.approx(9 * (1 - 3 * exp(-2)) / 2)
    assert chain_of(rates, [0, 0], goal=[1]).second_moments(Terms(rate=1))[0, 0] == pytest.approx(2 / (2 + 2))


def test_closed_classes():
    rates = np.array([[0, 1, 0, 3], [0, 0, 1, 0], [0, 4, 0, 0], [0, 0, 0, 0]], float)
    chain = chain_of(rates, [8, 0, 0, 0], terminal=[3])
    assert chain.chances(None)[0, 0] == pytest.approx([0, 0.25 * 0.8, 0.25 * 0.2, 0.75])
    assert chain.values(Terms())[0] == pytest.approx([2, 0, 0, 0])
    paying = replace(chain, reward=np.array([[8.0, 1, 0, 0]]))
    assert np.isnan(paying.values(Terms())[0]).tolist() == [True, True, True, False]


def test_whereabouts_since_a_visit_exclude_exact_states():
    chain, chances = chain_of(ILLNESS, [0, 0, 0], terminal=[2]), expm(generator_of(ILLNESS) * 2)[0]
    waits = np.array([0, 2, 1e9])
    alive = chain.since_a_visit(waits, np.array([False, False, True]))[0, :, 0]
    assert alive[:2] == pytest.approx(np.array([[1, 0, 0], [*chances[:2] / chances[:2].sum(), 0]]))
    assert alive[2].sum() == pytest.approx(1)
    assert chain.since_a_visit(waits, np.zeros(3, bool))[0, 1, 0] == pytest.approx(chances)
