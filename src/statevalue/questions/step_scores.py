"""`score` for a chain of steps: the expected reward still to come from each open episode, given its last step.

With latent classes it is Σₖ P(k | the episode's steps) · vₖ, times the episode's level of spending.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.deferred import Deferred
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.inference.intervals import LEVEL, Figures, Interval, Limits
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.episodes.last_steps import Current
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import FiniteHorizon
from statevalue.models.chain import Chain
from statevalue.models.classes.chains import ClassChains
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.classes.posteriors import EpisodePosteriors, posteriors_of
from statevalue.models.fit import Fitted
from statevalue.models.outlook import ARRIVED, HAS_SURVIVED, KINDS, Outlook
from statevalue.models.simulation import Origins, Simulator, some_episodes
from statevalue.questions.quantiles import columns_of
from statevalue.questions.scored import Scored, of_all
from statevalue.questions.time_notes import notes_on_time

_CHANCES_TOLD_APART = 50  # episodes whose classes' chances agree to one in so many share their quantiles


class StepScoring:
    """Scores at several horizons. The first decides whether classes are used, and gives the episodes' posteriors."""

    def __init__(self, fitted: Fitted, level: float | None, types: Types) -> None:
        assert fitted.timed.evidence.current is not None
        self._fitted = fitted
        self.evidence = fitted.timed.evidence
        self._current: Current = fitted.timed.evidence.current
        self._level = level
        self._types = types
        self._classes_take_over: bool | None = None
        self._posteriors: EpisodePosteriors | None = None

    def scored(self, criterion: Criterion, quantiles: Sequence[float]) -> Scored:
        fitted = self._fitted.at(criterion)
        outlook = Outlook(fitted, self._current.steps)
        onward = outlook.onward(fitted.solved)
        fit = replace(fitted, solved=onward).fit(self._level, self._types, classes_take_over=self._classes_take_over)
        self._classes_take_over = fit.classes_take_over
        limits = self.evidence.states.absorbing.limits
        chain = fit.chain
        next_values = np.clip(chain.states.when_present(chain.values).value, *limits)
        class_odds: Sequence[Floats | None] = [None] * len(KINDS)
        summary = self.evidence.summary.copy()
        chances, spending = np.ones((len(outlook.kind), 1)), np.ones(len(outlook.kind))
        if fit.classes is not None and fit.classes_take_over:
            self._posteriors = self._posteriors or posteriors_of(
                fit.classes.classes, fit.classes.matrices, self._current.steps
            )
            values = _own_values(outlook, fit.classes, self._posteriors)
            chances, spending = self._posteriors.chances, spending * self._posteriors.level
            class_odds = list(outlook.class_odds(chances, chain.states))
            _describe_types(summary, len(fit.types), self._posteriors)
        else:
            values = outlook.expected(onward.matrix, next_values)
        values = np.clip(values, *limits) + 0.0
        kinds = np.unique(outlook.kind).tolist() if self._level is not None and np.isfinite(values).any() else []

        def typical(chain: Chain) -> Iterator[Figures]:
            for kind in kinds:
                expected = outlook.expected_by_kind(chain, kind)
                yield chain.sums_of_rewards(chain.states.summed(expected * chain.states.shares(class_odds[kind])))

        by_kind = zip(kinds, fit.ask(typical), strict=True)
        lower, upper, total = _intervals(values, outlook, by_kind, self._level or LEVEL)
        summary.notes += notes_on_time(fitted.timed)

        walks = _Walks(chain, self.evidence, outlook, chances)
        columns = columns_of(spending[:, None] * walks.quantiles(quantiles), quantiles, values) if quantiles else {}
        if not self.evidence.states.absorbing.has_goal and self.evidence.transitions.reward.min() >= 0:
            limits = (0.0, np.inf)
        variance = Deferred(lambda: walks.variance(np.isfinite(values), spending))
        return Scored(values, lower, upper, total, limits, variance, summary, columns, fit.types)


class _Walks:
    """Follows the open episodes at random. Each is of a class with its own `chances`."""

    def __init__(self, chain: Chain, evidence: Evidence, outlook: Outlook, chances: Floats) -> None:
        self._chain, self._evidence, self._outlook, self._chances = chain, evidence, outlook, chances

    def quantiles(self, levels: Sequence[float]) -> Floats:
        outlook, copies = self._outlook, self._chain.states.copies
        alike = np.column_stack([outlook.kind, outlook.state, np.round(self._chances * _CHANCES_TOLD_APART)])
        _, episode, group = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        origins = self._origins(episode.repeat(copies), np.tile(np.arange(copies), len(episode)))
        members = np.arange(len(origins)).reshape(-1, copies)
        simulator = Simulator.of_steps(self._chain, self._evidence)
        return simulator.quantiles(origins, members, alike[episode, 2:], levels)[group]

    def variance(self, has_value: Flags, spending: Floats) -> float:
        episode = some_episodes(has_value)
        below = np.cumsum(self._chances[episode], axis=1)[:, :-1]
        draws = np.random.default_rng(6).random((2, len(episode), 1))
        first, second = (self._origins(episode, (draw > below).sum(axis=1)) for draw in draws)
        simulator = Simulator.of_steps(self._chain, self._evidence)
        return float(has_value.sum() * simulator.variance(first, second, spending[episode]))

    def _origins(self, episode: Ints, copy: Ints) -> Origins:
        chain, outlook = self._chain, self._outlook
        kind, row = outlook.kind[episode], copy * chain.states.size + outlook.state[episode]
        steps = np.inf
        if isinstance(chain.solved, FiniteHorizon):
            steps = chain.solved.steps + self._evidence.states.absorbing.has_goal
        return replace(
            Origins.entering(row, steps),
            skipped=np.minimum(chain.matrix.with_classes_open().ending[row], 1) * (kind == HAS_SURVIVED),
            pays_first=1.0 * ((kind == ARRIVED) | (not outlook.shows_rewards)),
            steps=steps + (kind != ARRIVED) * 1.0,
        )


def _describe_types(summary: Summary, types: int, posteriors: EpisodePosteriors) -> None:
    spends = ", and how much it spends" * bool((posteriors.level != 1).any())
    summary.lead_with("Types", f"{types} hidden types. Each episode's own history says which it is likely of{spends}")
    if not posteriors.are_all_known:
        summary.notes.append(
            "Counts, and so a cluster, keep the histories of a sample only. The other episodes are taken to be "
            "like the sample's open ones in the same state."
        )


def _own_values(outlook: Outlook, classes: ClassChains, posteriors: EpisodePosteriors) -> Floats:
    """Return each episode's posterior mean value times its level of spending, rescaled to keep the total."""
    values = classes.likeliest.solved.values.reshape(len(classes.matrices), -1)
    by_class = np.column_stack(list(map(outlook.expected, classes.matrices, values)))
    of_class = (by_class * posteriors.chances).sum(axis=1)
    own = of_class * posteriors.level
    # The levels share out the model's total, which already allows for some spending more than others.
    return np.asarray(own * (np.nansum(of_class) / np.nansum(own) if np.nansum(own) > 0 else 1.0))


def _intervals(
    values: Floats, outlook: Outlook, by_kind: Iterable[tuple[int, Figures]], level: float
) -> tuple[Floats, Floats, Interval]:
    """Return each episode's bounds, and the interval of the total.

    An episode is given the relative error of a typical episode with the same state and kind of last step.
    """
    lower, upper = np.full((2, len(values)), np.nan)
    has_value = np.isfinite(values)
    episodes = int(np.count_nonzero(has_value))
    of_mean = Figures(Uncertain.of(0.0))
    for kind, figures in by_kind:
        members = np.flatnonzero(outlook.kind == kind)
        state, own = outlook.state[members], values[members]
        typical = figures.values[state]
        scale = _scale(own, typical, figures.limits)
        _, below, above = (each[state] for each in figures.bounds(level))
        lower[members] = np.clip(own + scale * (below - typical), *figures.limits)
        upper[members] = np.clip(own + scale * (above - typical), *figures.limits)
        weights = sum_by(state, np.where(np.isnan(own), 0.0, scale), figures.estimate.size)
        of_mean = figures.like(of_mean.estimate + figures.estimate.dot(weights / episodes))
    return lower, upper, of_all(of_mean, values, level)


def _scale(own: Floats, typical: Floats, limits: Limits) -> Floats:
    if np.isinf(limits).sum() != 1:  # a chance has a size of its own, and a sum of gains and losses has none
        return np.ones(len(own))
    return np.abs(ratio(own, typical, 1.0))
