"""The errors of a chain of counts: by step and by episode, with the small-sample priors added once.

The variance by step is that of Mannor, Simester, Sun and Tsitsiklis (2007), "Bias and variance approximation in value
function estimates". The one by episode is the cluster-robust variance of Liang and Zeger (1986).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue.inference import priors
from statevalue.inference.constants import FEWEST_RETURNS
from statevalue.inference.errors import ChainErrors
from statevalue.inference.matrix_errors import MatrixErrors, Observed, Replicates
from statevalue.inference.perturbations import Backup
from statevalue.inference.replicates import EpisodeReplicates, StartChanges, StepReplicates
from statevalue.inference.reweighting import RowMix
from statevalue.inference.uncertain import REACH, Estimator
from statevalue.inference.untried import Guesses
from statevalue.markov.edges import main_terminals
from statevalue.markov.matrix import TransitionMatrix


class Resampling:
    """The replicates of one log. All errors that come from them are paired."""

    def __init__(
        self,
        observed: Observed,
        matrix: TransitionMatrix,
        discount: float,
        most_replicates: int,
        episodes: EpisodeReplicates | None = None,
    ) -> None:
        """`episodes` are those of what was observed, if they have been assigned already."""
        self.observed = observed
        self.matrix = matrix
        self._states = len(observed.absorbing)
        self.steps = StepReplicates(observed.transitions, len(matrix), self._states, most_replicates)
        self.episodes = episodes or EpisodeReplicates.of(
            observed.episodes, max(len(matrix), self._states), most_replicates
        )
        self.by_step = self._estimator_by_step(discount)
        self._replicates = Replicates(self.steps, self.by_step, self.episodes)

    def _estimator_by_step(self, discount: float) -> Estimator:
        matrix = self.matrix
        most = np.inf if self.steps.is_exact else self.steps.replicates
        freedom = min(most, float(np.maximum(matrix.totals.known - 1, 0) @ ~matrix.is_exact))
        episodes = self.observed.episodes()
        if episodes is not None and self.episodes is not None:
            # However many steps there are, they make up only so many independent returns.
            discounted = matrix.visits.sum() * (1 - discount) + matrix.visits @ matrix.faded
            freedom = min(freedom, max(self.episodes.count / min(episodes.share, 1) - 1, discounted, FEWEST_RETURNS))
        description = "by step" if episodes is not None else "by step only, as too few whole episodes were kept"
        # A chance's variance follows from the chance itself.
        return Estimator(self.steps.replicates, description=description, freedom=freedom, freedom_of_chances=most)

    def start_draws(self, count: Floats, *, are_of_episodes: bool = True) -> dict[Estimator, StartChanges]:
        """The counts are those of these episodes' first states, or else independent of them."""
        draws = {self.by_step: StartChanges.independent(count, self.by_step, self.steps.of_starts)}
        episodes = self.observed.episodes()
        if self.episodes is not None and episodes is not None:
            estimator = self.episodes.estimator
            draws[estimator] = (
                self.episodes.start_draws(episodes) if are_of_episodes else StartChanges.independent(count, estimator)
            )
        return draws

    @cached_property
    def _own_rows(self) -> "MatrixErrors":
        """Several horizons share what it keeps."""
        return MatrixErrors(self._replicates, self.observed, self.matrix, None, is_given_survival=False)

    def errors_of_outcomes(self, backup: Backup, level: float | None, *, of_single_steps: bool = False) -> ChainErrors:
        """For a question with no reward or goal, whose priors are about what may happen, and not what it is worth."""
        progress.report("Error bars")
        rows = self._own_rows
        unseen = priors.other_outcomes(self.matrix)
        if not of_single_steps:
            unseen = priors.unseen_outcomes(
                self.matrix, main_terminals(self.matrix.totals.moves, self.matrix.is_terminal)
            )
        perturbations = [*rows.of_the_log, *rows.of_rarest_endings(backup, level)]
        for number, expected in enumerate(unseen):
            replicate, sign = self.steps.hashed(self.steps.first_prior[expected.row] + number)
            perturbations += rows.of_steps(
                self.by_step, expected._replace(steps=sign * np.sqrt(expected.steps)), replicate
            )
            perturbations += rows.of_steps(REACH, expected, 0 * expected.row)
        return ChainErrors(perturbations, start_draws=self.start_draws)

    def errors(
        self,
        backup: Backup,
        *,
        rounding: Floats | float = 0.0,
        level: float | None = None,
        mix: RowMix | None = None,
        guesses: Guesses | None = None,
        is_given_survival: bool = False,
    ) -> ChainErrors:
        """Return errors whose priors suit this backup, and so the values that it is of.

        `rounding` is the numerical error of its next values, which must not be taken for spread. With a `level`, the
        intervals reach to the longest stays in spurious classes. The backup's own rows may be a `mix` of those that
        were fitted, with some `guesses`.
        """
        progress.report("Error bars")
        rows = self._own_rows
        if backup.matrix is not self.matrix:
            matrix = backup.matrix if mix is None else self.matrix
            rows = MatrixErrors(self._replicates, self.observed, matrix, mix, is_given_survival=is_given_survival)
        return replace(rows.errors(backup, rounding, level, guesses), start_draws=self.start_draws)
