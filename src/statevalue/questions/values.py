"""`values`: what is each state worth?"""

from statevalue.counts.evidence import Evidence
from statevalue.model.chain import fit_chain
from statevalue.model.solved import SolvedChain, SolverOptions
from statevalue.output.estimate import Estimate, estimate_of


def solve_evidence(evidence: Evidence, discount: float, options: SolverOptions) -> SolvedChain:
    return SolvedChain(fit_chain(evidence.transitions, evidence.states.absorbing, discount), discount, options)


def likeliest_values(evidence: Evidence, discount: float, level: float | None, options: SolverOptions) -> Estimate:
    """The values of the maximum-likelihood chain. With no `level`, there are no error bars."""
    evidence = evidence.in_label_order()
    return estimate_of(evidence, solve_evidence(evidence, discount, options), level)
