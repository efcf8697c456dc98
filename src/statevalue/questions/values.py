"""`values`: what is each state worth?"""

from statevalue.counts.evidence import Evidence
from statevalue.model.chain import fit_chain
from statevalue.model.solved import SolvedChain, SolverOptions
from statevalue.model.types.choosing import Types, are_worth_fitting
from statevalue.model.uncertainty import LEVEL
from statevalue.model.valuation import Valuation
from statevalue.output.estimate import Estimate, estimate_of
from statevalue.output.summaries import types_in_words


def solve_evidence(evidence: Evidence, discount: float, options: SolverOptions) -> SolvedChain:
    return SolvedChain(fit_chain(evidence.transitions, evidence.states.absorbing, discount), discount, options)


def likeliest_values(evidence: Evidence, solved: SolvedChain, level: float | None, types: Types) -> Estimate:
    """The values of the maximum-likelihood chain, or of a mixture of chains. With no `level`, no error bars."""
    plain = Valuation.of(evidence, solved, level)
    if not are_worth_fitting(evidence, types):
        return estimate_of(evidence, solved, plain, level)
    from statevalue.model.types.valuation import mixed  # most runs never need it

    found = mixed(evidence, solved, plain, types, level or LEVEL)
    if found is None:
        return estimate_of(evidence, solved, plain, level)
    estimate = estimate_of(evidence, solved, found.valuation, level)
    if not found.types:
        estimate.summary.notes.append(
            "The log shows signs of hidden types, too weak for them to take over. Intervals reach to "
            "them, and `--types 2` fits them."
        )
        return estimate
    estimate.types = found.types
    assert plain.new_episode is not None
    facts = types_in_words(found.types, plain.new_episode.interval(level or LEVEL), found.sampled_episodes)
    estimate.summary.facts = {"New episode": str(estimate.new_episode()), **facts} | estimate.summary.facts
    return estimate
