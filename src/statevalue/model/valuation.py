"""The values of a fitted model, with their errors, before they are put in a table."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.counts.evidence import Evidence
from statevalue.model.accounts import value_errors
from statevalue.model.solved import SolvedChain
from statevalue.model.starts import NewEpisode, new_episode
from statevalue.model.uncertainty import NOT_ASKED, Uncertainty


class Figures(NamedTuple):
    """One for each state."""

    values: Floats
    uncertainty: Uncertainty


@dataclass(frozen=True, eq=False)
class Valuation:
    of_states: Figures
    new_episode: NewEpisode | None
    imputed: Floats
    error_bound: float

    @classmethod
    def of(cls, evidence: Evidence, solved: SolvedChain, level: float | None) -> Self:
        """With no `level`, there are no errors."""
        uncertainty = NOT_ASKED
        if level is not None:
            uncertainty = value_errors(evidence, solved, level)
        values = np.clip(solved.reported, *evidence.states.absorbing.limits)
        new = new_episode(values, uncertainty, solved.chain.status(), evidence.starts())
        return cls(Figures(values, uncertainty), new, solved.imputed, solved.error_bound)
