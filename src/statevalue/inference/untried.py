"""The prior for what a policy does and the log never tried. The logged actions' mean stands in for that."""

from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Floats
from statevalue.inference.constants import SHARED_ERROR_OF_UNTRIED
from statevalue.inference.perturbations import Backup
from statevalue.inference.priors import Moments

_NO_SPREAD = 1e-7  # as a share of the backup's unit


class Guesses(NamedTuple):
    """By state, the probabilities with which the logged policy stands in for the target."""

    untried: Floats  # for actions that were never taken there
    prior_exit: Floats  # to leave a spurious closed class
    advantage: Floats  # of the target's other actions over the logged policy

    def errors(self, of_pairs: Backup, moments: Moments) -> tuple[Floats, Floats]:
        """Return the standard errors of the states' backups: each one's own, and one that all states share.

        An untried action may differ from its state's mean by the standard deviation of one step.
        """
        of_one_step = _spread_of_one_step(of_pairs, moments)
        own = np.hypot((self.untried + self.prior_exit) * of_one_step, self.prior_exit * self.advantage)
        return own, SHARED_ERROR_OF_UNTRIED * of_one_step * self.untried


def _spread_of_one_step(backup: Backup, moments: Moments) -> float:
    """The standard deviation of r + γw(s′) over the whole log, or its size if it never varies."""
    steps, squares, _, varies = moments
    worth = backup.values / backup.unit
    typical = np.average(worth, weights=backup.matrix.totals.known)
    spread = np.sqrt((squares @ varies + steps @ (worth - typical) ** 2) / max(steps.sum(), 1.0))
    return float(backup.unit * (spread if spread > _NO_SPREAD else abs(typical) or 1.0))
