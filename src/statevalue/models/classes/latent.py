"""What a sample of episodes shows of latent classes: the shapes of frailty, or a finite mixture of a given size."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from statevalue._support.arrays import Ints, sum_by
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.refits import Refits
from statevalue.logs.episodes.sample import MOST_ROWS
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.classes.cells import Cells, OptionKind, Patterns
from statevalue.models.classes.frailty import FrailtyPosterior, Shape
from statevalue.models.classes.heterogeneity import Types, shows_heterogeneity
from statevalue.models.classes.mixture import Fits, Fitter, Mixture
from statevalue.models.classes.shapes import GAMMA, GAMMA_WITH_QUITTERS, TWO_CLASSES
from statevalue.models.classes.survival import Survival, posterior
from statevalue.models.classes.tilting import Tilting, new_episodes

# A judgement. With fewer episodes than this for each class, a request for classes is refused.
_EPISODES_FOR_A_CLASS = 5
# A judgement. Fewer events cannot show how their hazard changes with age.
_FEWEST_EVENTS = 10
# For speed. If at most this share of the episodes show as the log begins, they are taken to be like the others.
_FEW_EARLY = 0.15
# For speed. The estimate is that of one chain unless the score test for a falling hazard reaches this.
_SOME_SIGN = 1.0
# For memory. A chain with more moves is not copied for each node of a continuous shape.
_MOST_MOVES_FOR_GAMMA = 1_000_000
# A judgement. As a prior, the most and the least frail spend alike with the weight of so many episodes.
_EPISODES_THAT_SPEND_ALIKE = 4.0


class LatentClasses:
    """They are fitted at first use, and then serve at any horizon and under any policy."""

    def __init__(
        self,
        evidence: Evidence,
        matrix: TransitionMatrix,
        number: Types,
        sample: Sample | None,
        state_of_row: Ints | None = None,
    ) -> None:
        """The matrix and the sample's steps may have a row for each action in a state."""
        self.evidence = evidence
        self.number = number
        self.sample = _checked(sample, number)
        self._matrix = matrix
        self._state_of_row = np.arange(len(matrix)) if state_of_row is None else state_of_row

    @cached_property
    def cells(self) -> Cells:
        cells = Cells(self.sample, self._matrix, self.evidence.states.absorbing, self._state_of_row)
        if not len(cells) and self.number != "auto":
            raise InputError("`--types` has nothing to go by, since no step could have gone another way.")
        return cells

    @cached_property
    def _patterns(self) -> Patterns:
        return Patterns.of(self.sample, self.cells)

    @cached_property
    def tilting(self) -> Tilting:
        return Tilting(self._matrix, self.sample, self.cells, self._state_of_row)

    @cached_property
    def show_some_sign(self) -> bool:
        rows = self.sample.steps.state
        by_state = replace(self.sample, steps=replace(self.sample.steps, state=self._state_of_row[rows]))
        return shows_heterogeneity(by_state.walks(self.evidence.states), rows, _SOME_SIGN)

    @cached_property
    def frailties(self) -> list[FrailtyPosterior]:
        """One for reaching a goal and one for the other endings, where the sample has enough of them."""
        if not len(self.cells):
            return []
        is_early = self.sample.is_early & ~new_episodes(self.sample)
        is_early = sum_by(self._patterns.of_episode, is_early & (is_early.mean() > _FEW_EARLY), 0) > 0
        families = [TWO_CLASSES]
        if self._matrix.moves.nnz <= _MOST_MOVES_FOR_GAMMA:
            families += [GAMMA, GAMMA_WITH_QUITTERS]
        events = ([OptionKind.END, OptionKind.TERMINAL], [OptionKind.GOAL])
        seen = [kinds for kinds in events if np.isin(self.cells.kind, kinds).any()]
        survivals = [Survival(self.cells, self._patterns, kinds, is_early) for kinds in seen]
        return [FrailtyPosterior(each, families) for each in survivals if each.events >= _FEWEST_EVENTS]

    def fit_of(self, shape: Shape) -> Fits:
        survival, frailty, share = shape.survival, shape.nodes.frailty[0], shape.nodes.share[0]
        tilts = np.vstack([survival.tilts(frailty, shape.factors[0]), np.ones(shape.size)])
        membership = posterior(survival.histories, shape.nodes, shape.factors, shape.earlier)[0][:, 0].T
        # Neighbouring nodes cannot be told apart, so their rewards lie on a line.
        rank = np.cumsum(share) - share / 2 - 0.5
        slope = (
            rank / np.ptp(rank) * (self.sample.episodes / len(self.sample.steps) / _EPISODES_THAT_SPEND_ALIKE) ** 0.5
        )
        basis = np.column_stack([np.ones(shape.size), slope])
        return Fits(tilts[..., None], membership[self._patterns.of_episode, :, None], basis)

    @cached_property
    def fitter(self) -> Fitter:
        return Fitter(self.cells, self._patterns)

    @cached_property
    def mixture(self) -> Mixture:
        assert self.number != "auto"
        return self.fitter.with_classes(self.number)

    @cached_property
    def refits(self) -> Refits:
        return Refits(self._patterns.rank, "by episode, with the uncertainty about the types")

    @cached_property
    def refitted(self) -> Fits:
        return self.fitter.refitted(self.mixture, self.refits.weights)


def _checked(sample: Sample | None, types: Types) -> Sample:
    if sample is None:
        raise InputError(
            "`--types` needs many whole episodes. Rows with a count have none, nor have counts that release 0.1.0 "
            f"made, and an episode of over {MOST_ROWS:,} rows is too long to keep."
        )
    if types != "auto" and sample.episodes < _EPISODES_FOR_A_CLASS * types:
        raise InputError(
            f"`--types {types}` needs at least {_EPISODES_FOR_A_CLASS * types} episodes, and there are "
            f"{sample.episodes:,} to fit."
        )
    return sample
