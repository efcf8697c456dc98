"""`score` for a chain of steps: the expected reward still to come from each open episode, given its last step.

It is Σₖ P(k | the episode's steps and silence) · vₖ over the latent classes, times the episode's level of spending.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.deferred import Deferred
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.inference.intervals import LEVEL, Figures, Interval
from statevalue.inference.mixtures import with_error_of_levels
from statevalue.inference.uncertain import Uncertain
from statevalue.markov.billing import TimeHorizon
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import FiniteHorizon
from statevalue.models.chain import Chain
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.fit import Fit, Fitted
from statevalue.models.open_episodes import OpenEpisodes
from statevalue.models.outlook import ARRIVED, UNKNOWN, Outlook
from statevalue.models.own_levels import with_own_levels
from statevalue.models.simulation import Origins, Simulator, some_episodes
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, checked_amounts, episodes_of, limits_times, of_all
from statevalue.questions.time_notes import notes_on_time

_CHANCES_TOLD_APART = 50  # episodes whose classes' chances agree to one in so many share their quantiles


class StepScoring:
    """Scores at several horizons, which share what is known of each episode."""

    def __init__(self, fitted: Fitted, level: float | None, types: Types) -> None:
        self.evidence = evidence = fitted.timed.evidence
        self._fitted, self._levels = with_own_levels(fitted)
        assert evidence.current is not None
        self._last = evidence.current.steps
        self._amounts = checked_amounts(self._last.amount, evidence.current.ids, evidence)
        self._outlook = Outlook(self._fitted, self._last)
        self._level = level
        self._types = types
        self._episodes: OpenEpisodes | None = None

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        fitted, outlook = self._fitted.at(criterion), self._outlook
        fit = replace(fitted, solved=outlook.onward(fitted.solved)).fit(self._level, self._types, is_about_open=True)
        self._episodes = episodes = self._episodes or OpenEpisodes(self.evidence, fit, outlook)
        limits = self.evidence.states.absorbing.limits

        def under(chain: Chain) -> Floats:
            by_class = self._by_class(fit, chain, episodes, criterion)[0] * episodes.weights_under(chain)
            return np.asarray(by_class.sum(axis=1))

        by_class, steps_left = self._by_class(fit, fit.chain, episodes, criterion)
        typical_values = np.clip((by_class * episodes.weights).sum(axis=1), *limits)
        if not self.evidence.states.absorbing.has_goal and fitted.timed.evidence.transitions.reward.min() >= 0:
            limits = (0.0, np.inf)
        typical_values = episodes.with_own_covariates(typical_values, under, limits)
        typical_values[episodes.is_unknown] = np.nan
        factor = self._amounts * (self._levels.level if self._levels else 1.0)
        values = typical_values * factor + 0.0
        kinds = np.unique(outlook.kind).tolist() if self._level is not None and np.isfinite(values).any() else []

        def typical(chain: Chain) -> Iterator[Figures]:
            for kind in kinds:
                expected = outlook.expected_by_kind(chain, kind)
                shares = Uncertain(np.ones(expected.size)) * chain.states.still_open
                of_profiles = chain.states.by_profile(shares).value
                yield chain.sums_of_rewards(chain.states.by_profile(expected * shares) * (1 / of_profiles))

        error = self._levels.error if self._levels else 0.0
        by_kind = zip(
            kinds, (with_error_of_levels(each, error, self._level or LEVEL) for each in fit.ask(typical)), strict=True
        )
        rows = episodes.rows_in(fit.chain)
        lower, upper, total = _intervals(
            typical_values, factor, episodes, outlook.kind, rows[:, 0], by_kind, self._level or LEVEL
        )
        summary = self.evidence.summary.copy()
        self._describe(summary, fit)
        summary.notes += notes_on_time(fitted.timed)
        fit.describe(summary)

        varying = replace(fitted.timed.evidence, sample=self._levels.sample) if self._levels else self.evidence
        walks = _Walks(fit.chain, varying, outlook, rows, episodes.going_on, steps_left)
        columns = columns_of(walks.quantiles(quantiles, factor), quantiles, values) if quantiles else {}
        variance = Deferred(lambda: walks.variance(np.isfinite(values), factor))
        table = episodes_of(self.evidence, episodes.active)
        return Scored(
            table, values, lower, upper, total, limits_times(limits, factor), variance, summary, columns, fit.types
        )

    def _by_class(self, fit: Fit, chain: Chain, episodes: OpenEpisodes, criterion: Criterion) -> tuple[Floats, Floats]:
        """What each class would bring from each episode after its silence, and about how many steps each has left."""
        outlook, solved, rows = self._outlook, chain.solved, episodes.rows_in(chain)
        regained = episodes.regained(criterion.discount)[:, None]
        if not isinstance(solved, TimeHorizon):
            if fit.profiles:
                expected = outlook.expected_in(chain, rows)
            else:
                values = np.clip(solved.values, *self.evidence.states.absorbing.limits).reshape(chain.states.copies, -1)
                matrices = fit.classes.matrices if fit.classes else [chain.matrix]
                expected = np.column_stack(list(map(outlook.expected, matrices, values)))
            steps = (
                solved.steps + self.evidence.states.absorbing.has_goal if isinstance(solved, FiniteHorizon) else np.inf
            )
            expected *= episodes.share_ahead(fit.plain.solved.values)[:, None] * regained
            return expected, np.full(len(expected), float(steps))
        unit = self.evidence.time_spec.billing_unit
        due, row = episodes.due(
            fit.plain.solved.values, unit, solved.steps, solved.steps * unit - criterion.spans[-1].size
        )
        onward = np.array(solved.onward[::-1])
        going_on = np.where(outlook.kind == UNKNOWN, 1.0, chain.matrix.going_on[rows.T])
        # A payment that is more likely to come after the horizon than within it leaves no step.
        is_due = 2 * (due @ np.ones(solved.steps))[row] > episodes.share_ahead(fit.plain.solved.values)
        units_left = (solved.steps - due.toarray().argmax(axis=1)[row]) * is_due
        steps_left = np.ceil(units_left / solved.intervals.usual(chain.states.size)[outlook.state])
        return ratio((due @ onward)[row, rows.T], going_on).T * regained, steps_left

    def _describe(self, summary: Summary, fit: Fit) -> None:
        if self._levels is not None:
            summary.lead_with("Amounts", "each episode's own, as far as its history shows them")
        if fit.types:
            summary.lead_with(
                "Types", f"{len(fit.types)} hidden types. Each episode's own history says which it is likely of"
            )
        sample = self.evidence.sample
        if (fit.types or self._levels) and sample and not sample.is_whole and self.evidence.log is None:
            summary.notes.append(
                "These counts keep the histories of a sample only, so other episodes are judged by their last row. "
                "For each one's whole history, score the log itself."
            )


class _Walks:
    """Follows the open episodes at random. Each has ended, or goes on in one of the classes."""

    def __init__(
        self, chain: Chain, evidence: Evidence, outlook: Outlook, rows: Ints, going_on: Floats, steps: Floats
    ) -> None:
        self._rows = rows
        self._chain, self._evidence, self._outlook, self._steps = chain, evidence, outlook, steps
        self._chances = np.column_stack([going_on, np.maximum(1 - going_on.sum(axis=1), 0)])

    def quantiles(self, levels: Sequence[float], factor: Floats) -> Floats:
        outlook, fates = self._outlook, self._chances.shape[1]
        alike = np.column_stack(
            [outlook.kind, self._rows[:, 0], self._steps, np.round(self._chances * _CHANCES_TOLD_APART)]
        )
        _, episode, group = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        origins = self._origins(episode.repeat(fates), np.tile(np.arange(fates), len(episode)))
        members = np.arange(len(origins)).reshape(-1, fates)
        weights = ratio(
            np.column_stack([sum_by(group, each, 0) for each in self._chances.T]), sum_by(group, None, 0)[:, None]
        )
        simulator = Simulator.of_steps(self._chain, self._evidence)
        found = simulator.quantiles(origins, members, weights, [*levels, *(1 - np.array(levels))])[group]
        # A negative factor turns the order of the totals round.
        return np.asarray(factor[:, None] * np.where(factor[:, None] < 0, *np.hsplit(found, 2)[::-1]))

    def variance(self, has_value: Flags, factor: Floats) -> float:
        """Episodes are drawn by how much they may add to it, since a few large ones can be most of it."""
        size = has_value * factor**2 * (self._chances[:, -1] < 1)
        if not size.any():
            return 0.0
        order = np.lexsort((size, *self._chances.T, self._steps, self._rows[:, 0]))  # and not that of the log
        episode = order[some_episodes(size[order])]
        below = np.cumsum(self._chances[episode], axis=1)[:, :-1]
        draws = np.random.default_rng(6).random((2, len(episode), 1))
        first, second = (self._origins(episode, (draw > below).sum(axis=1)) for draw in draws)
        return float(size.sum() * Simulator.of_steps(self._chain, self._evidence).variance(first, second))

    def _origins(self, episode: Ints, fate: Ints) -> Origins:
        """The fate after the last class is to have ended."""
        chain, outlook = self._chain, self._outlook
        goes_on = fate < chain.states.classes
        kind, row = outlook.kind[episode], self._rows[episode, fate * goes_on]
        steps = self._steps[episode]
        return replace(
            Origins.entering(row, steps),
            skipped=np.minimum(chain.matrix.with_classes_open().ending[row], 1) * (kind != ARRIVED),
            pays_first=goes_on * 1.0 * ((kind == ARRIVED) | (not outlook.shows_rewards)),
            steps=np.where(goes_on, steps + (kind != ARRIVED) * 1.0, 0.0),
        )


def _intervals(
    values: Floats,
    factor: Floats,
    episodes: OpenEpisodes,
    kinds: Ints,
    rows: Ints,
    by_kind: Iterable[tuple[int, Figures]],
    level: float,
) -> tuple[Floats, Floats, Interval]:
    """Return the bounds of each value times its factor, and the total.

    An episode is given the relative error of a typical episode with the same state, profile and kind of last step.
    """
    bounds = np.full((2, len(values)), np.nan)
    has_value = np.isfinite(values)
    of_mean = Figures(Uncertain.of(0.0))
    for kind, figures in by_kind:
        members = np.flatnonzero(kinds == kind)
        state, own = rows[members], values[members]
        typical = figures.values[state]
        _, below, above = (each[state] for each in figures.bounds(level))
        # A chance has a size of its own, and a sum of gains and losses has one only if its sign is sure.
        has_size = np.isinf(figures.limits).any() & (below * above >= 0) & (typical != 0)
        scale = np.where(has_size, np.abs(ratio(own, typical)), np.minimum(episodes.share_left[members], 1))
        bounds[:, members] = np.clip(own + scale * (np.array([below, above]) - typical), *figures.limits)
        weights = sum_by(state, np.where(np.isnan(own), 0.0, scale * factor[members]), figures.estimate.size)
        of_mean = figures.like(of_mean.estimate + figures.estimate.dot(weights / has_value.sum()))
    lower, upper = np.sort(bounds * factor + 0.0, axis=0)
    of_mean = replace(of_mean, limits=limits_times(of_mean.limits, factor))
    return lower, upper, of_all(of_mean, values * factor, level)
