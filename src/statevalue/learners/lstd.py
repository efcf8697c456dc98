"""Least-squares temporal-difference learning."""

from dataclasses import dataclass

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.compiled import kernel
from statevalue._support.keywords import public
from statevalue.errors import check_fraction
from statevalue.learners.features import Features
from statevalue.learners.lstd_family import MOST_STEPS_AT_ONCE, SumsLearner, SumsRule, check_prior
from statevalue.learners.rule import Rule
from statevalue.learners.spaces import Phi, Space
from statevalue.learners.stream import StepArrays, Stream
from statevalue.learners.sums import Prior, SumArrays, add_step


class LSTD(SumsLearner):
    """LSTD(λ): the weights solve Σ z(φ − γφ′)ᵀ w = Σ z·r. There is nothing to tune.

    The sums are sparse, and are solved when values are asked for.
    """

    saved_as = "LSTD"

    @public
    def __init__(
        self, *, discount: float, features: Features | None = None, trace_decay: float = 0.0, prior: Prior | None = None
    ) -> None:
        self.trace_decay = check_fraction("trace-decay", trace_decay)
        self.prior = check_prior(prior, features)
        super().__init__(discount, features)

    def _new_rule(self, space: Space) -> Rule:
        return LSTDRule(space=space, discount=self.discount, trace_decay=self.trace_decay, prior=self.prior)


@dataclass(kw_only=True, eq=False, repr=False)
class LSTDRule(SumsRule):
    takes_counts = True

    def steps_at_once(self) -> int:
        return MOST_STEPS_AT_ONCE

    def learn(self, stream: Stream, phi: Phi) -> None:
        if not self.decay and stream.weight is None and len(stream) > MOST_STEPS_AT_ONCE:
            stream = stream.added_up()
        super().learn(stream, phi)

    def advance(self, steps: StepArrays, phi: Phi) -> int:
        return _accumulate(self.sums.arrays, phi, steps, self.discount, self.decay)

    def weights_at(self, features: Ints) -> tuple[Floats, Flags]:
        return self.sums.solution()[features], self.sums.seen[features]


@kernel
def _accumulate(sums: SumArrays, phi: Phi, steps: StepArrays, discount: float, decay: float) -> int:
    for t in range(len(steps.state)):
        if not add_step(sums, phi, steps, t, discount, decay, False):
            return t
    return len(steps.state)
