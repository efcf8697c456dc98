"""The fitted model of check-ups, which gives a chain at any covariates, and the errors of any question to it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.constants import FEWEST_RETURNS
from statevalue.inference.uncertain import Estimator, Role, Uncertain
from statevalue.models.checkups.chain import ContinuousChains
from statevalue.models.checkups.fit import Likelihood, fit_rates, maximised
from statevalue.models.checkups.panel import Panel
from statevalue.models.checkups.rewards import RewardRates
from statevalue.models.regression.design import Design
from statevalue.models.regression.fitting import FOLDS, Coefficients, groups_of

Question: TypeAlias = Callable[[ContinuousChains], Floats]  # it gives a row of figures for each profile

MOST_COEFFICIENTS = 1_500

_OF_A_RATE = 1e-4  # the precision of its logarithm's prior, which only keeps it finite
_ROUGH = 0.1  # standard errors, which is close enough for a fold
_NUDGE = 1e-5
# A judgement. A rate has no upper bound if so many times as much lowers the log likelihood by less than this.
_FAR_FASTER, _AS_LIKELY = 10.0, 2.0


class Audience(NamedTuple):
    """Whom a question is about."""

    points: Floats  # profiles of covariates
    part: Ints  # figures are added up over the profiles of each part, which come in order
    starts: Floats  # as in `ContinuousChains`
    episodes: float = np.inf  # that the starts were counted from


class CheckupModel:
    def __init__(self, evidence: Evidence, panel: Panel) -> None:
        self._evidence, self.panel = evidence, panel
        steps = panel.sample.steps
        self.design: Design | None = None
        self.matrix = np.zeros((len(steps), 0))  # a row for each of the sample's
        self._precision = np.array([[_OF_A_RATE]])
        if evidence.covariates is not None:
            assert steps.covariates is not None
            is_first = first_of_runs(steps.episode[panel.rows])
            self.design = Design.of(evidence.covariates, steps.covariates[panel.rows], is_first)
            self.matrix = self.design.matrix(steps.covariates)
            self._precision = block_diag(self._precision, self.design.precision)
        if len(panel.moves) * len(self._precision) > MOST_COEFFICIENTS:
            raise InputError(
                f"Each of the {len(panel.moves)} moves would have {len(self._precision)} coefficients, and at most "
                f"{MOST_COEFFICIENTS:,} can be fitted. Name fewer with `--move FROM TO`, or leave out some covariates."
            )
        likelihood = Likelihood.of(panel.moves, panel.pairs, _with_ones(self.matrix[panel.rows]))
        self.fit = fit_rates(likelihood, self._precision)
        self.allowed = panel.moves.avoiding(np.zeros(panel.moves.size, bool))
        self.moves = self.allowed.take(self.fit.is_positive)

    @cached_property
    def _group(self) -> Ints:
        return groups_of(self.panel.sample.steps, self.matrix)

    @cached_property
    def rewards(self) -> RewardRates:
        return RewardRates(self._evidence, self.panel.sample.steps, self.design, self.matrix, self._group)

    @cached_property
    def directions(self) -> Floats:
        """The coefficients' independent errors, by move, term and error. The intercept is the first term."""
        fit, estimate = self.fit, self.fit.coefficients
        if not estimate.size:
            return np.zeros((*estimate.shape, 0))
        scores = fit.likelihood.by_group(fit.scores, self._group[self.panel.rows])
        precision = np.kron(np.eye(len(estimate)), self._precision)
        found = Coefficients.of(estimate.ravel(), fit.likelihood.information(fit.scores), precision, scores)
        return found.directions.reshape(*estimate.shape, -1)

    @cached_property
    def is_too_fast(self) -> Flags:
        """Marks the moves that the visits would fit about as well if they were far faster.

        The likelihood levels off there, which its curvature at the maximum does not show. So it is tried, for the
        moves out of each state and for those within each set of states that lead to one another.
        """
        fit, moves = self.fit, self.allowed
        rates = fit.rates(fit.likelihood.design)
        leaving = moves.leaves @ np.average(rates, axis=1, weights=fit.likelihood.count)
        is_brief = leaving * np.median(self.panel.pairs.gap) > 1
        together = self.moves.reaches & self.moves.reaches.T
        sets = np.vstack([moves.leaves > 0, together[:, moves.source] & together[:, moves.target]])
        found = np.zeros(len(moves), bool)
        for is_faster in np.unique(sets[np.tile(is_brief, 2)] & fit.is_positive, axis=0):
            faster, _ = fit.likelihood.at(rates * np.where(is_faster, _FAR_FASTER, 1.0)[:, None])
            found |= is_faster & (faster > fit.log_likelihood - _AS_LIKELY)
        return found

    @property
    def slopes(self) -> Floats:
        """For `Profiles`. A move matters by how often it is made."""
        information = self.fit.scores**2 @ self.fit.likelihood.count
        slopes = self.fit.coefficients[:, 1:] * np.sqrt(information / information.sum())[:, None]
        regression = self.rewards.regression
        return slopes if regression is None else np.vstack([slopes, regression.slopes])

    @cached_property
    def held_out_gain(self) -> float:
        """How much likelier the covariates make episodes that the fit has not seen, by cross-validation."""
        fit, gain = self.fit, 0.0
        plain = Likelihood.of(self.panel.moves, self.panel.pairs, np.ones((len(self.panel.rows), 1)))
        fold = self._group[self.panel.rows] % FOLDS
        for is_held in fold == np.arange(FOLDS)[:, None]:
            if is_held.all():
                continue
            for likelihood, sign in ((fit.likelihood, 1), (plain, -1)):
                terms = slice(likelihood.design.shape[1])
                precision, start = self._precision[terms, terms], fit.coefficients[:, terms]
                trained = maximised(likelihood.of_pairs(~is_held), precision, fit.is_positive, start, _ROUGH)
                gain += sign * likelihood.of_pairs(is_held).at(trained.rates(likelihood.design))[0]
        regression = self.rewards.regression
        return gain + (0.0 if regression is None else regression.regression.held_out_gain)

    def chains(self, audience: Audience) -> ContinuousChains:
        rates = self.fit.rates(_with_ones(audience.points))[self.fit.is_positive].T
        reward = self.rewards.at(audience.points)
        return ContinuousChains(self.moves, rates, reward, audience.starts, self._evidence.states.absorbing)

    def ask(self, question: Question, audience: Audience, level: float | None) -> Uncertain:
        """Return the figures of each part in turn, with their errors by the delta method unless there is no `level`."""
        chains = self.chains(audience)
        usual = question(chains)
        firsts = np.flatnonzero(first_of_runs(audience.part))
        value = np.add.reduceat(usual, firsts).ravel()
        if level is None:
            return Uncertain(value)

        def change(other: ContinuousChains) -> Floats:
            return np.nan_to_num(question(other) - usual)

        by_source = []
        parts = list(map(slice, firsts, [*firsts[1:], None]))
        for nudges in (self._of_rates, self._of_rewards, self._of_starts):
            total = np.zeros((len(value), 1))
            for nudged, errors in nudges(chains, audience):
                slopes = change(nudged) / _NUDGE
                total = total + np.concatenate([slopes[own].T @ errors[own] for own in parts])
            by_source.append(total)
        by_chance = np.hstack(by_source)
        freedom = max(self._group.max(), FEWEST_RETURNS)
        found = {Estimator(by_chance.shape[1], description="by episode", freedom=freedom): by_chance}
        for other in self._if_zeros_are_not(chains, audience, level):
            found[Estimator(1, Role.SCENARIO)] = np.add.reduceat(change(other), firsts).reshape(-1, 1)
        return Uncertain.with_errors(value, found)

    # Each of these three yields the chains with one input nudged, and that input's errors by profile.

    def _of_rates(self, chains: ContinuousChains, audience: Audience) -> Iterator[tuple[ContinuousChains, Floats]]:
        for is_own, directions in zip(np.eye(len(self.moves)), self.directions, strict=True):
            yield replace(chains, rates=chains.rates * (1 + _NUDGE * is_own)), _with_ones(audience.points) @ directions

    def _of_rewards(self, chains: ContinuousChains, audience: Audience) -> Iterator[tuple[ContinuousChains, Floats]]:
        errors, size = self.rewards.errors_at(audience.points), self.rewards.most - self.rewards.least
        for state in np.flatnonzero(errors.any(axis=(0, 2))):
            nudge = _NUDGE * size * np.eye(self.moves.size)[state]
            yield replace(chains, reward=chains.reward + nudge), errors[:, state] / size

    def _of_starts(self, chains: ContinuousChains, audience: Audience) -> Iterator[tuple[ContinuousChains, Floats]]:
        shares = chains.starts[audience.part == 0].sum(axis=0)
        for state in np.flatnonzero((shares > 0) & np.isfinite(audience.episodes)):
            is_own = np.eye(self.moves.size)[state]
            errors = np.tile(is_own / np.sqrt(audience.episodes * shares[state]), (len(audience.points), 1))
            yield replace(chains, starts=chains.starts * (1 + _NUDGE * (is_own - shares[state]))), errors

    def _if_zeros_are_not(
        self, chains: ContinuousChains, audience: Audience, level: float
    ) -> Iterator[ContinuousChains]:
        """Give each rate of 0 in turn its upper bound."""
        is_positive = self.fit.is_positive
        for move, bound in zip(np.flatnonzero(~is_positive), self.fit.upper_bounds(level), strict=True):
            rates = self.fit.rates(_with_ones(audience.points)).T
            rates[:, move] = bound
            happens = is_positive | (np.arange(len(is_positive)) == move)
            yield replace(chains, moves=self.allowed.take(happens), rates=rates[:, happens])


def _with_ones(matrix: Floats) -> Floats:
    return np.column_stack([np.ones(len(matrix)), matrix])
