"""Minimal residual: LSTD's sums, with the step toward their solution that leaves the least residual."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import EPSILON, Flags, Floats, Ints
from statevalue._support.compiled import inlined, reordering_kernel
from statevalue._support.keywords import public
from statevalue.errors import check_fraction
from statevalue.learners.driver import Initial
from statevalue.learners.features import Features
from statevalue.learners.growing_matrix import GrowingMatrix
from statevalue.learners.least_squares import NoFixedPoint
from statevalue.learners.lstd_family import SteppingRule, SumsLearner, check_prior
from statevalue.learners.rule import value
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import StepArrays
from statevalue.learners.sums import Prior, SumArrays, add_step, add_surprise

_POOR_STEP = 0.01  # a step that removes less than this share of ‖e‖² has stalled
_PATIENCE = 0.02  # stalls wait for this share of all steps too, so that exact solves grow rare
_FAR_FROM_SOLVED = 1e-3
_NEGLIGIBLE = (16 * EPSILON) ** 2


@dataclass(kw_only=True, eq=False, repr=False)
class MRRule(SteppingRule):
    takes_counts = True

    published: bool

    stalls: int = value(0)  # since the last exact solve
    exact_solves: int = value(0)

    def advance(self, steps: StepArrays, phi: Phi) -> int:
        weights = self.weights[: self.size]
        done, self.stalls, is_stuck = _minimal_residual(
            self.sums.arrays, phi, steps, self.discount, self.decay, weights, self.residual, self.stalls, self.published
        )
        if is_stuck:
            self.stalls = 0
            self.exact_solves += 1
            self.sums.note_steps()
            with suppress(NoFixedPoint):  # later steps may bring one
                self.jump_to_solution()
        return done

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        weights = self.weights
        if not self.published and (self._is_far_from_solved() or self._has_gaps()):
            weights = self.sums.solution()
        return weights[features], self.sums.seen[features]

    def _is_far_from_solved(self) -> bool:
        return bool(np.linalg.norm(self.residual[: self.size]) > _FAR_FROM_SOLVED * np.linalg.norm(self.sums.b))

    def _has_gaps(self) -> bool:
        """A feature seen only in next states has no equation, so only an exact solve gives it a weight."""
        seen = self.sums.seen
        return not seen.all() and not seen[self.sums.matrix().indices].all()


class MR(SumsLearner):
    """Minimal residual (Yao and Liu): with e = b − Mw, w ← w + αe, where α = eᵀMe / ‖Me‖² needs no tuning.

    A step costs O(nonzeros of M). That step stalls when eᵀMe is near zero, as it is on cut logs. So after as many
    poor steps as there are features, and 2% of all steps, the sums are solved exactly. Values read while ‖e‖ is
    over 0.001‖b‖ come from an exact solve too. So do those of `fit`, unless `initial` is given, since a rare state
    hardly shows in ‖e‖. `published=True` turns all that off.
    """

    saved_as = "MR"
    _rule: MRRule

    @public
    def __init__(
        self,
        *,
        discount: float,
        features: Features | None = None,
        trace_decay: float = 0.0,
        initial: Initial | None = None,
        published: bool = False,
        prior: Prior | None = None,
    ) -> None:
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        self.published = bool(published)
        self.prior = check_prior(prior, features)
        super().__init__(discount, features, initial)

    @property
    def exact_solves(self) -> int:
        return self._rule.exact_solves

    def _new_rule(self, space: Space) -> MRRule:
        return MRRule(
            space=space,
            discount=self.discount,
            trace_decay=self.trace_decay,
            prior=self.prior,
            published=self.published,
            settles=not self.published and self.initial is None,
        )


@inlined
def _multiply(matrix: GrowingMatrix, vector: Floats, product: Floats) -> None:
    for i in range(len(product)):
        total = 0.0
        start = np.uint64(matrix.rows[i]["start"])  # unsigned, so that no index is checked for being negative
        for k in range(start, start + np.uint64(matrix.rows[i]["length"])):
            total += matrix.values[k] * vector[np.uint64(matrix.columns[k])]
        product[i] = total


@reordering_kernel
def _minimal_residual(
    sums: SumArrays,
    phi: Phi,
    steps: StepArrays,
    discount: float,
    decay: float,
    weights: Floats,
    residual: Floats,
    stalls: int,
    never_stops: bool,
) -> tuple[int, int, bool]:
    """Return the number of steps taken, the number of stalls, and whether it stopped for an exact solve."""
    product = np.empty(len(weights))
    for t in range(len(steps.state)):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t, stalls, False
        add_surprise(sums, steps.reward[t], weights, residual)
        _multiply(sums.matrix, residual, product)
        along = product_size = residual_size = b_size = matrix_size = 0.0
        for i in range(len(weights)):
            along += residual[i] * product[i]
            product_size += product[i] ** 2
            residual_size += residual[i] ** 2
            b_size += sums.b[i] ** 2
            matrix_size += sums.squares[i] ** 2
        if residual_size <= _NEGLIGIBLE * b_size:
            continue
        if product_size > _NEGLIGIBLE * matrix_size * residual_size:  # else the step is 0/0
            step_size = along / product_size
            for i in range(len(weights)):
                weights[i] += step_size * residual[i]
                residual[i] -= step_size * product[i]
        if along**2 <= _POOR_STEP * product_size * residual_size:
            stalls += 1
        tally = sums.tally[0]
        if not never_stops and stalls >= max(tally["seen"], _PATIENCE * tally["steps"]):
            return t + 1, stalls, True
    return len(steps.state), stalls, False
