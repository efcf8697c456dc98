"""Decides whether hidden types take over from the plain chain, and values the states if they do."""

from dataclasses import dataclass, replace

import numpy as np

from statevalue._support.arrays import Floats, ratio
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.model.chain import fit_chain
from statevalue.model.solved import SolvedChain
from statevalue.model.starts import new_episode
from statevalue.model.types.choices import Cells, Patterns
from statevalue.model.types.choosing import HiddenType, Types
from statevalue.model.types.mixture import Fitter
from statevalue.model.types.solved import Blend, SolvedMixture, Tilting
from statevalue.model.uncertainty import LEVEL, Account, Uncertainty
from statevalue.model.valuation import Figures, Valuation

_EPISODES_FOR_A_TYPE = 5
# A few types may stand for customers who differ by degrees, the most loyal of whom they miss. Over the number of types,
# this is the share of their move from the plain value that may be missing.
_MOVE_STILL_TO_COME = 2.0


@dataclass(frozen=True, eq=False)
class Mixed:
    valuation: Valuation
    types: list[HiddenType]
    sampled_episodes: int | None  # None if it was fitted to all
    chains: list[SolvedChain]  # one for each type


def mixed(evidence: Evidence, plain: SolvedChain, of_plain: Valuation, types: Types) -> Mixed | None:
    """Return None if the number of types is open, and they do not clearly matter."""
    sample = _sample_for(evidence, types)
    if of_plain.new_episode is None:
        if types == "auto":
            return None
        raise InputError("`--types` needs episodes that start in states with a value. Try a `--discount` below 1.")
    cells = Cells(sample, plain.chain, evidence.states.absorbing)
    fitter = Fitter(cells, Patterns.of(sample, cells))
    tilting = Tilting(plain.chain, sample, cells)
    if types == "auto":
        mixture = fitter.likeliest()
    else:
        mixture = fitter.with_types(types)
    if mixture is None:
        return None
    solved = SolvedMixture(tilting, fitter.fit_of(mixture), plain)
    starts = of_plain.new_episode.shares
    shift = float(starts @ solved.values.of_new) - of_plain.new_episode.value
    if types == "auto" and _is_within_noise(shift, evidence, plain.discount):
        return None

    errors = [of_plain.of_states.uncertainty] * 2
    if errors[0].accounts:
        refits, factor = fitter.refits(mixture)
        probes = [factor * changes for changes in solved.changes(refits)]
        pairs = zip(solved.values, probes, strict=True)
        errors = [_widened(errors[0], plain, values, each, mixture.types) for values, each in pairs]
    valuation = _valuation(evidence, plain, solved, *errors)
    if sample.is_whole:
        return Mixed(valuation, solved.described(starts), None, solved.types)
    return Mixed(valuation, solved.described(starts), sample.episodes, solved.types)


def _sample_for(evidence: Evidence, types: Types) -> Sample:
    sample = evidence.sample
    if sample is None:
        raise InputError(
            "`--types` needs whole episodes. Rows with a count have none, and nor have counts that release 0.1.0 made."
        )
    if types != "auto" and sample.episodes < _EPISODES_FOR_A_TYPE * types:
        raise InputError(
            f"`--types {types}` needs at least {_EPISODES_FOR_A_TYPE * types} episodes, and there are "
            f"{sample.episodes:,} to fit."
        )
    return sample


def _is_within_noise(shift: float, evidence: Evidence, discount: float) -> bool:
    """The sample's own interval decides, so that no option about error bars can change the values."""
    evidence = evidence.of_sample()
    solved = SolvedChain(fit_chain(evidence.transitions, evidence.states.absorbing, discount), discount)
    new = Valuation.of(evidence, solved, LEVEL).new_episode
    if new is None:
        return True
    interval = new.interval(LEVEL)
    moved = interval.value + shift
    return not (moved < interval.lower or moved > interval.upper)


def _widened(errors: Uncertainty, plain: SolvedChain, values: Floats, probes: Floats, types: int) -> Uncertainty:
    """A rare state is at least as uncertain, for its size, as it is in the plain chain."""
    visits = plain.chain.visits
    growth = max(1.0, float(ratio(visits @ np.abs(values), visits @ np.abs(plain.values))))
    errors = errors.mapped(lambda rows: growth * rows)
    accounts = [*errors.accounts, Account.of(probes, len(probes))]
    bias = _MOVE_STILL_TO_COME / types * (values - plain.values)
    return replace(errors, accounts=accounts, bias=bias, description="by episode, with the doubt about the types")


def _valuation(
    evidence: Evidence, plain: SolvedChain, solved: SolvedMixture, of_rows: Uncertainty, of_new: Uncertainty
) -> Valuation:
    limits = evidence.states.absorbing.limits
    values = Blend(*(np.where(plain.chain.has_value, np.clip(each, *limits), np.nan) for each in solved.values))
    return Valuation(
        Figures(values.of_rows, of_rows),
        new_episode(values.of_new, of_new, plain.chain.status(), evidence.starts()),
        solved.blend(np.column_stack([each.imputed for each in solved.types])).of_rows,
        max(each.error_bound for each in solved.types),
    )
