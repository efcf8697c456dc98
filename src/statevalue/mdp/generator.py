"""A known chain in continuous time, given by its generator matrix Q.

With rewards r for each unit of time and a rate of discount ρ, the values up to a time T are ∫₀ᵀ e^((Q − ρ)t)·r dt.
With no horizon they solve (ρ − Q)v = r.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, ratio
from statevalue._support.graphs import Sparse
from statevalue.errors import InputError
from statevalue.mdp.choices import Choices
from statevalue.solvers.method import Stage

# For speed. A dense exponential takes about so many times the cube of the states, and a sparse one so many products
# with a vector for each jump that the fastest state makes within the horizon.
_CUBES, _PRODUCTS = 0.5, 10
_LEAST_PRODUCT = 20_000  # entries, for which a product takes as long as calling it does
_MOST_DENSE = 3_000  # states
_MOST_WORK = 1e12


@dataclass(frozen=True)
class Generator:
    """A terminal state has no rates, and pays once, on arrival."""

    moves: Sparse  # the rates off the diagonal
    ending: Floats  # the rate of ending with no next state
    reward: Floats  # for each unit of time
    final: Floats  # what each terminal state pays, and NaN for the others

    @property
    def leaving(self) -> Floats:
        return np.asarray(self.moves.sum(axis=1) + self.ending)

    def jumps(self, discount_rate: float) -> Choices:
        """Return a chain of steps that has the same values with no discount.

        It is uniformised at each state's own rate of leaving, so that fast and slow states both keep their digits.
        The discount becomes one more way to end.
        """
        size = len(self.reward)
        is_final = ~np.isnan(self.final)
        pace = self.leaving + discount_rate
        stays = (pace == 0) & ~is_final
        mean_wait = ratio(np.ones(size), pace, 1.0)
        moves = sp.csr_array(sp.diags_array(mean_wait) @ self.moves + sp.diags_array(stays.astype(np.float64)))
        moves.eliminate_zeros()
        ending = np.where(is_final, 1.0, (self.ending + discount_rate) * mean_wait)
        return Choices(np.arange(size), moves, ending, np.where(is_final, self.final, self.reward * mean_wait))

    def within(self, discount_rate: float, time: float) -> tuple[Floats, Stage]:
        """The integral is the last column of the exponential of [[Q − ρ, r], [0, 0]]·T (Van Loan, 1978)."""
        from scipy.linalg import expm  # slow to load
        from scipy.sparse.linalg import expm_multiply

        size = len(self.reward)
        final = np.nan_to_num(self.final)
        reward = self.reward + self.moves @ final
        pace = self.leaving + discount_rate
        scale = np.abs(reward).sum() * time or 1.0  # keeps large rewards from adding to the matrix's norm
        top = sp.hstack([self.moves - sp.diags_array(pace), sp.csr_array(reward[:, None] / scale)])
        block = sp.csr_array(sp.vstack([top, sp.csr_array((1, size + 1))])) * time
        sparse_work = _PRODUCTS * (1 + pace.max() * time) * max(block.nnz, _LEAST_PRODUCT)
        if size <= _MOST_DENSE and _CUBES * size**3 < sparse_work:
            integral = expm(block.toarray())[:, -1]
        elif sparse_work <= _MOST_WORK:
            integral = expm_multiply(block, np.append(np.zeros(size), 1.0))
        else:
            raise InputError(
                f"The fastest state would be left {pace.max() * time:,.0f} times within this `--horizon`, which is too "
                f"many to follow through {size:,} states. Use a shorter one, or a `--discount` in its place."
            )
        return final + scale * integral[:-1], Stage("matrix exponential", size, "there is a horizon")
