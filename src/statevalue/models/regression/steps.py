"""A chain of steps with covariates. Its internal states are a hidden class, a profile and a state, in that order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, first_of_runs, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.errors import ChainErrors
from statevalue.inference.intervals import Figures
from statevalue.inference.mixtures import at_least_as_unsure
from statevalue.inference.refits import Refits
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import ENDED, SURVIVED, Steps, ends_or_enters, rewarded
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.chain import Chain, StateMap
from statevalue.models.classes.heterogeneity import Types, are_worth_fitting, shows_heterogeneity
from statevalue.models.classes.tilting import new_episodes
from statevalue.models.regression.design import Setting
from statevalue.models.regression.fitting import Coefficients
from statevalue.models.regression.hidden import HiddenClasses
from statevalue.models.regression.logit import Tilt, logit_cells, logit_regression
from statevalue.models.regression.ratios import Ratios
from statevalue.models.regression.sampled import Moves, SampledRows

# For speed. There are as many profiles as make so many moves in all, within these limits.
_MOVES, _PROFILES = 400_000, (2, 96)
# A judgement. Hidden classes are tried if the hazard falls with age by so many standard errors, within so many bands
# of the covariates' own risk. Each further class, up to the most, has to add this much to the log-likelihood.
_SOME_SIGN, _BANDS_OF_RISK, _MOST_CLASSES, _LEAST_GAIN = 1.0, 20, 3, 3.0


class StepRegression:
    """The fit to the sample, which serves at any horizon."""

    def __init__(self, evidence: Evidence, types: Types) -> None:
        self.rows = rows = SampledRows(evidence)
        steps, absorbing = rows.steps, evidence.states.absorbing
        self.cells, log_odds = logit_cells(steps, absorbing)
        cells = self.cells
        self.rewards = rows.rewards(np.where(rewarded(steps.has_reward, len(steps)), 1.0 - absorbing.has_goal, 0.0))
        self.moves: Moves | None = None
        self.hidden: HiddenClasses | None = None
        if len(cells.block):
            self.moves = Moves(logit_regression(cells, log_odds, rows), cells)
        if are_worth_fitting(evidence, types):
            self.hidden = self._hidden_classes(types)
        self.classes = self.hidden.number if self.hidden else 1
        fitted = self.hidden or (self.moves and self.moves.regression)
        self.estimate = fitted.maximum[0] if fitted else np.zeros(0)

    @cached_property
    def coefficients(self) -> Coefficients:
        if self.moves is None:
            return Coefficients(self.estimate, np.zeros((0, 0)))
        regression = self.moves.regression
        return regression.of_sample((self.hidden or regression).coefficients, self.rows.sample.share)

    def of_each_class(self, parameters: Floats) -> Floats:
        return self.hidden.of_each_class(parameters) if self.hidden else parameters[None]

    def members(self, parameters: Floats) -> Floats:
        """The chance of each class, by class and episode."""
        return self.hidden.posterior(parameters)[1] if self.hidden else np.ones((1, self.rows.sample.episodes))

    def predictor(self, points: Floats, parameters: Floats) -> Floats:
        """By class and profile, and by cell."""
        if self.moves is None:
            return np.zeros((len(points), 0))
        by_cell = map(self.moves.regression.by_cell, self.of_each_class(parameters))
        return np.concatenate([points @ each[:, :-1].T + each[:, -1] for each in by_cell])

    def ratios(self) -> list[Ratios]:
        return [self.rows.ratios("odds ratio", self.moves, self.coefficients)] if self.moves else []

    def describe(self, summary: Summary) -> None:
        model = "steps whose odds and rewards depend on the covariates"
        if self.hidden:
            model += f", and {self.classes} hidden types that end at different rates. `--types 1` leaves those out"
        summary.add_before_reading({"Model": model})
        self.rows.describe(summary, self.moves, self.rewards)

    def _hidden_classes(self, types: Types) -> HiddenClasses | None:
        rows, moves, absorbing = self.rows, self.moves, self.rows.evidence.states.absorbing
        if moves is None or not moves.cells.ends.any() or rows.sample.episodes < 2:
            if types == "auto":
                return None
            raise InputError("With covariates, `--types` differ in how soon they end, and no episode was seen to.")
        cells = moves.cells
        leaves = ends_or_enters(cells.outcome, absorbing.is_terminal & ~absorbing.is_goal)
        ends = leaves if leaves.any() else cells.ends
        group = rows.group[rows.is_first]
        if types != "auto":
            return HiddenClasses(moves.regression, ends, group, types)
        risk = rows.matrix @ (cells.events * ends @ moves.regression.by_cell(moves.regression.maximum[0])[:, :-1])
        band = np.searchsorted(np.quantile(risk, np.arange(1, _BANDS_OF_RISK) / _BANDS_OF_RISK), risk)
        if not shows_heterogeneity(
            rows.sample.walks(rows.evidence.states), rows.steps.state * _BANDS_OF_RISK + band, _SOME_SIGN
        ):
            return None
        best, log_likelihood = None, moves.regression.maximum[1].log_likelihood
        for number in range(2, _MOST_CLASSES + 1):
            tried = HiddenClasses(moves.regression, ends, group, number)
            if tried.maximum[1].log_likelihood < log_likelihood + _LEAST_GAIN:
                break
            best, log_likelihood = tried, tried.maximum[1].log_likelihood
        return best


@dataclass(frozen=True)
class _Remade:
    """Matrices that are too large to keep side by side."""

    make: Callable[[], Iterator[TransitionMatrix]]

    def __iter__(self) -> Iterator[TransitionMatrix]:
        return self.make()


class ProfileChains:
    """The counterpart of one plain chain, with a copy of it for each class and profile."""

    def __init__(self, fit: StepRegression, plain: Chain, settings: Sequence[Setting] = ({},)) -> None:
        """With several `settings`, each has profiles of its own, and a new episode is one in each."""
        self.fit, self._plain = fit, plain
        rows, matrix = fit.rows, plain.matrix
        most = int(np.clip(_MOVES // ((matrix.moves.nnz + len(matrix)) * fit.classes * len(settings)), *_PROFILES))
        self.population = rows.population(fit.moves, fit.of_each_class(fit.estimate)[0], fit.rewards, most, settings)
        self._tilt = Tilt(matrix, fit.cells, fit.classes * len(self.population.points))

    @cached_property
    def likeliest(self) -> Chain:
        members = self.fit.members(self.fit.estimate)
        size, profiles = len(self._plain.matrix), len(self.population.points)
        entering, present, starting, still_open = self._shares(members)
        states = StateMap(size, len(members) * profiles, entering, present, starting, still_open, profiles=profiles)
        if self.fit.hidden:
            states = replace(states, members=members.T)
        return Chain(
            self._plain.solved.like(self._matrix(self.population.points)), ChainErrors, self._plain.starts, states
        )

    @cached_property
    def mean_matrix(self) -> TransitionMatrix:
        """Each state's chances and reward, averaged over its rows."""
        plain, matrix = self._plain.matrix, self.likeliest.matrix
        present = Uncertain.of(self.likeliest.states.present).value

        def mean(figures: Floats, size: int = len(plain)) -> Floats:
            return np.asarray(figures.reshape(-1, size).sum(axis=0)) if size else figures

        moves = plain.successors.moves
        chances = matrix.undiscounted().successors.seen_chances(matrix.going_on * present).data
        successors = replace(
            plain.successors, moves=sp.csr_array((mean(chances, moves.nnz), moves.indices, moves.indptr), moves.shape)
        )
        ending, going_on, shown, reward = (
            mean(present * each) for each in (matrix.ending, matrix.going_on, matrix.shown_reward, matrix.reward)
        )
        return replace(
            plain, successors=successors, ending=ending, going_on=going_on, shown_reward=shown, reward=reward
        )

    def at(self, points: Floats) -> Chain:
        """The same with other profiles."""
        return Chain(
            self._plain.solved.like(self._matrix(points)), ChainErrors, self._plain.starts, self.likeliest.states
        )

    @cached_property
    def with_errors(self) -> Chain:
        fit, chain, refits = (
            self.fit,
            self.likeliest,
            Refits(np.zeros(0, np.intp), "by episode, with the covariates' effects"),
        )
        of_moves = fit.coefficients.refits().T
        of_rewards = fit.rewards.refits(fit.rows.sample.share).T if fit.rewards else [None] * len(of_moves)
        each_refit = list(zip(of_moves, of_rewards, strict=True))
        matrices: Iterable[TransitionMatrix] = _Remade(
            lambda: (self._matrix(self.population.points, *each) for each in each_refit)
        )
        if chain.matrix.moves.nnz <= _MOVES:
            matrices = list(matrices)
        errors = ChainErrors([refits.of_matrix(chain.matrix, matrices)])
        states = chain.states
        if fit.hidden:
            refitted = np.stack([self._shares(fit.members(each)) for each in of_moves], axis=-1)
            usual = (states.entering, states.present, states.starting, states.still_open)
            entering, present, starting, still_open = map(
                refits.of_numbers, (Uncertain.of(each).value for each in usual), refitted
            )
            states = replace(states, entering=entering, present=present, starting=starting, still_open=still_open)
        return Chain(chain.solved, lambda: errors, chain.starts, states)

    def ask(self, question: Callable[[Chain], Iterable[Figures]], if_alike: Iterator[Figures]) -> Iterator[Figures]:
        return map(at_least_as_unsure, question(self.with_errors), if_alike)

    def classes_of(self, last: Steps, profile: Ints) -> Floats:
        """Replay the log for the chance of each class, by open episode. Its covariates are taken to be the latest."""
        fit, matrix, size = self.fit, self.likeliest.matrix, len(self._plain.matrix)
        assert fit.hidden is not None
        lasting = matrix.going_on * matrix.undiscounted().successors.mean(1.0 * ~matrix.is_terminal)
        log_chances = np.log(np.maximum(lasting, 1e-300)).reshape(fit.classes, -1)
        number = np.full(last.episode.max() + 2, -1)
        number[last.episode] = np.arange(len(last))
        joint = np.tile(fit.hidden.log_shares(fit.estimate)[:, None], len(last))
        for batch in fit.rows.evidence.replayed():
            own = number[np.minimum(batch.episode, len(number) - 1)]
            is_used = (own >= 0) & ((batch.outcome >= 0) | (batch.outcome == SURVIVED))
            own, steps = own[is_used], batch.take(is_used)
            terms = log_chances[:, profile[own] * size + steps.state] * (1.0 if steps.weight is None else steps.weight)
            joint += [sum_by(own, each, len(last)) for each in terms]
        chances = np.exp(joint - joint.max(axis=0))
        return np.asarray((chances / chances.sum(axis=0)).T)

    def _matrix(
        self, points: Floats, of_moves: Floats | None = None, of_rewards: Floats | None = None
    ) -> TransitionMatrix:
        fit = self.fit
        matrix = self._tilt.matrix(fit.predictor(points, fit.estimate if of_moves is None else of_moves))
        shown = matrix.shown_reward
        if fit.rewards is not None:
            times, plus = (np.tile(each.ravel(), fit.classes) for each in fit.rewards.change(points, of_rewards))
            shown = shown * times + plus
        reward = np.where(matrix.is_exact, matrix.reward, shown * (1 - matrix.ending * matrix.totals.unpaid_share))
        return replace(matrix, shown_reward=shown, reward=reward)

    def _shares(self, members: Floats) -> Floats:
        """Those of each internal state among the episodes that enter, occupy, start in and are left in its state."""
        rows, steps, size = self.fit.rows, self.fit.rows.steps, len(self._plain.matrix)
        is_new = rows.is_first & new_episodes(rows.sample)[steps.episode]
        enters = is_new | (~rows.is_first & (first_of_runs(steps.state) | np.roll(steps.closes, 1)))
        is_open = np.roll(rows.is_first, -1) & (steps.outcome != ENDED)
        weights = members[:, steps.episode]
        return np.array(
            [
                self.population.shares(steps.state, weights * which, size).ravel()
                for which in (enters, 1, is_new, is_open)
            ]
        )
