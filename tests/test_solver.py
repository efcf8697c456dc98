import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import statevalue
from statevalue import InputError


def assert_proved(solution, truth, tolerance=1e-8):
    assert np.abs(solution.values - truth).max() <= solution.error_bound <= tolerance * np.abs(truth).max() * 1.0001


def chain(sources, destinations, chances, size):
    return sp.csr_array((np.broadcast_to(chances, len(sources)), (sources, destinations)), (size, size))


def shuffled(matrix, *vectors):
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return matrix[order][:, order], *(vector[order] for vector in vectors)


@pytest.mark.parametrize("size", [200, 2_999, 30_000])
def test_symmetric_walk_at_discount_one(size):
    inner = np.arange(size - 1)
    walk = chain(np.r_[inner, inner + 1], np.r_[inner + 1, inner], 0.5, size)
    place = np.arange(1.0, size + 1)
    walk, steps_to_an_end = shuffled(walk, place * (size + 1 - place))
    assert_proved(statevalue.solve(walk, np.ones(size), discount=1), steps_to_an_end)


def test_one_long_cycle():
    size, discount = 200_000, 0.9999
    states = np.arange(size)
    truth = discount ** (-states % size) / (1 - discount**size)
    cycle, reward, truth = shuffled(chain(states, (states + 1) % size, 1.0, size), 1.0 * (states == 0), truth)
    assert_proved(statevalue.solve(cycle, reward, discount=discount), truth)


def test_a_path_of_a_million_states():
    size = 1_000_000
    path, truth = shuffled(chain(np.arange(size - 1), np.arange(1, size), 1.0, size), np.arange(size, 0.0, -1))
    assert_proved(statevalue.solve(path, np.ones(size), discount=1), truth)


@given(st.integers(0, 2**32), st.integers(1, 40), st.sampled_from([0, 1e-200, 0.5, 0.999, 1]))
def test_small_systems_against_numpy(seed, size, discount):
    random = np.random.default_rng(seed)
    weights = random.random((size, size)) * (random.random((size, size)) < 0.2)
    matrix, reward = weights / (weights.sum(axis=1, keepdims=True) + 0.01), random.normal(size=size)
    solution = statevalue.solve(matrix, reward, discount=discount)
    assert solution.values == pytest.approx(np.linalg.solve(np.eye(size) - discount * matrix, reward), abs=1e-9)


@pytest.mark.parametrize("excess", [-9e-10, 9e-10])
def test_a_row_that_nearly_sums_to_one_does(excess):
    solution = statevalue.solve([[0.5, 0.5 + excess], [1 + excess, 0]], [1, 1], discount=1 - 2.0**-30)
    assert_proved(solution, np.full(2, 2.0**30))


@pytest.mark.parametrize("size", [10, 5_000])
def test_loops_that_never_end_at_discount_one(size):
    # States 0 and 1 each loop on themselves; the others step down by two toward one of them.
    states = np.arange(size)
    matrix, reward = chain(states, np.where(states < 2, states, states - 2), 1.0, size), 1.0 * (states > 0)
    expected = np.where(states % 2, np.nan, states // 2)
    assert statevalue.solve(matrix, reward, discount=1).values == pytest.approx(expected, nan_ok=True)
    with pytest.raises(InputError, match="discount"):
        statevalue.solve(matrix, np.ones(size), discount=1)


@pytest.mark.parametrize(
    ("matrix", "reward", "words"),
    [
        ([[0.5, 0.5]], [1], "square"),
        ([[0.5, 0], [-0.1, 0]], [1, 1], "Row 1 .* -0.1"),
        ([[0.5, 0], [np.nan, 0]], [1, 1], "Row 1 .* nan"),
        ([[0.5, 0], [np.inf, 0]], [1, 1], "Row 1 .* inf"),
        ([[0.5, 0], [0.5, 0.500001]], [1, 1], "Row 1 .* sums to 1.000001"),
        ([[0.5]], [1, 1], "one entry for each"),
        ([[0.5, 0], [0, 0]], [1, np.nan], "Row 1 of the rewards"),
        ([["a"]], [1], "real numbers"),
    ],
)
def test_bad_systems(matrix, reward, words):
    with pytest.raises(InputError, match=words):
        statevalue.solve(matrix, reward, discount=0.9)


def test_an_answer_that_cannot_be_proved_is_not_returned():
    # The two rewards cancel over 1e15 steps, which leaves less than their rounding error.
    with pytest.raises(statevalue.ConvergenceError, match="could not prove"):
        statevalue.solve([[0.3, 0.7], [0.7, 0.3]], [0.1, -0.1], discount=1 - 1e-15)
