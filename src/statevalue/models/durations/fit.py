"""Puts questions to a semi-Markov chain. The errors come from asking again: of refits, and of other tails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.threads import read_ahead
from statevalue.counts.evidence import Evidence
from statevalue.inference.constants import REFITS, UNSEEN_EVENTS, WEIGHT_CHANGE
from statevalue.inference.intervals import Figures, Limits
from statevalue.inference.refits import Refits
from statevalue.inference.uncertain import Estimator, Role, Uncertain
from statevalue.logs.episodes.walks import order_by_content
from statevalue.logs.steps import Steps
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.durations.model import DurationModel, Weights
from statevalue.models.durations.tails import Continuation

if TYPE_CHECKING:
    from statevalue.models.durations.covariates import ProfileDurations
    from statevalue.models.regression.design import Setting

Question: TypeAlias = Callable[[DurationChain], Sequence[Floats]]

# A judgement. Fewer episodes cannot show how their own stays go together, so each stay then counts by itself.
_FEWEST_EPISODES = 30
_OTHER_TAILS = {Continuation.FAST: Estimator(1, Role.SCENARIO), Continuation.SLOW: Estimator(1, Role.SCENARIO)}


class Answer(NamedTuple):
    figures: list[Figures]
    if_stopped: Sequence[Floats]  # if every episode ended at the longest wait that was seen


def added_if_slow(figures: Figures) -> Floats:
    """What the slowest continuation that the intervals allow for adds to each figure."""
    return figures.estimate.along(_OTHER_TAILS[Continuation.SLOW])[:, 0]


class DurationFit:
    def __init__(
        self,
        evidence: Evidence,
        starts: Floats | None = None,
        *,
        is_rough: bool = False,
        settings: "Sequence[Setting]" = ({},),
    ) -> None:
        """The evidence's states are in order of label. New episodes start as in the log, or else at `starts`.

        A rough fit solves on a coarse grid, and leaves the other tails alone.
        """
        self._is_rough = is_rough
        self.evidence = evidence
        self.model = DurationModel(evidence)
        self.profiles: ProfileDurations | None = None
        if evidence.covariates is not None:
            from statevalue.models.durations.covariates import with_covariates  # most runs never need it

            self.model, self.profiles = with_covariates(evidence, self.model, settings)
        self._starts = starts
        if starts is not None:
            self.model.weights = replace(self.model.weights, starts=starts)
        self.layout = (self.profiles or self.model).layout
        self._chains: dict[bool, DurationChain] = {}

    def chain(self, terms: Terms) -> DurationChain:
        must_end = self.model.must_end(terms)
        if must_end not in self._chains:
            self._chains[must_end] = replace(self._adjusted(self.model.chain(terms)), is_rough=self._is_rough)
        return self._chains[must_end].under(terms)

    def profile_of(self, steps: Steps) -> Ints | int:
        return self.profiles.profile_of(steps) if self.profiles else 0

    def _adjusted(self, plain: DurationChain, refit: int | None = None) -> DurationChain:
        return self.profiles.applied_to(plain, refit) if self.profiles else plain

    def ask(self, question: Question, terms: Terms, limits: Sequence[Limits], *, with_errors: bool) -> Answer:
        """The question gives some arrays, each of which has its `limits`."""
        chain = self.chain(terms)
        found = [Uncertain(np.clip(each, *own) + 0.0) for each, own in zip(question(chain), limits, strict=True)]
        has_tails = self.model.tails.is_open.any() and not self._is_rough
        if not with_errors and not has_tails:
            return Answer(list(map(Figures, found, limits)), [each.value for each in found])

        # Only differences are needed from here on, and a rough grid gives those.
        usual = question(replace(chain, is_rough=True, near=chain))

        def changes_in(other: DurationChain) -> list[Floats]:
            answers = question(replace(other, is_rough=True))
            return [np.nan_to_num(each - own) for each, own in zip(answers, usual, strict=True)]

        if_stopped = [each.value for each in found]
        if has_tails:
            stopped = self._adjusted(self.model.chain(terms, Continuation.STOPPED))
            if_stopped = list(map(np.add, if_stopped, changes_in(stopped)))
        if with_errors:
            refitted = (
                replace(self._adjusted(self.model.chain(terms, weights=each), number), near=chain)
                for number, each in enumerate(self._each_weights())
            )
            changes = map(
                np.column_stack, zip(*map(changes_in, read_ahead(refitted, lambda each: len(each.chance))), strict=True)
            )
            found = [self._refits.of_changes(each.value, own) for each, own in zip(found, changes, strict=True)]
        for continuation, estimator in _OTHER_TAILS.items() if with_errors and has_tails else ():
            shifts = changes_in(self._adjusted(self.model.chain(terms, continuation)))
            found = [each.moved_along(estimator, own) for each, own in zip(found, shifts, strict=True)]
        return Answer(list(map(Figures, found, limits)), if_stopped)

    @cached_property
    def _units(self) -> tuple[Ints, bool]:
        """Number what is drawn independently, for each step of the sample, and say whether those are episodes."""
        sample = self.evidence.sample
        if sample is None:
            return np.zeros(0, np.intp), False
        episode = sample.steps.episode
        order = order_by_content(sample.walks(self.evidence.states), episode)
        are_episodes = sample.episodes >= _FEWEST_EPISODES
        unit = np.empty(len(order), np.intp)
        unit[order] = np.cumsum(first_of_runs(episode[order])) - 1 if are_episodes else np.arange(len(order))
        return unit, are_episodes

    @cached_property
    def _refits(self) -> Refits:
        unit, are_episodes = self._units
        by_episode = are_episodes and not self.model.is_counted
        return Refits(np.arange(unit.max(initial=0) + 1), "by episode" if by_episode else "by step")

    def _each_weights(self) -> Iterator[Weights]:
        model, usual = self.model, self.model.weights
        sojourns, unit = model.sojourns, self._units[0]
        random = np.random.default_rng(2)

        def signs(size: int) -> Floats:
            return np.where(random.integers(2, size=size, dtype=bool), WEIGHT_CHANGE, -WEIGHT_CHANGE)

        spread = np.minimum(np.sqrt(usual.count), usual.count)
        for number in range(REFITS):
            progress.report("Error bars", number / REFITS)
            of_sample = self._refits.weights[:, number][unit]
            count, reward = usual.count.copy(), usual.reward
            if model.is_counted:
                count += signs(len(count)) * spread
                if sojourns.reward_variance.any():
                    reward = reward + signs(len(count)) * np.sqrt(ratio(sojourns.reward_variance, usual.count))
            else:
                count[: len(unit)] *= of_sample
            starts = usual.starts
            if self._starts is None:
                starts = self._refitted_starts(of_sample, signs(model.size))
            unseen = (np.sqrt(UNSEEN_EVENTS) * signs(self.layout.low.size).reshape(model.size, -1) for _ in range(2))
            yield Weights(count, reward, of_sample, starts, next(unseen), next(unseen))

    def _refitted_starts(self, of_sample: Floats, signs: Floats) -> Floats:
        sample, starts = self.evidence.sample, self.model.weights.starts
        if sample is None or self.model.is_counted:
            return starts + signs * np.sqrt(starts)
        is_new = sample.first_states >= 0
        weight = of_sample[first_of_runs(sample.steps.episode)][is_new]
        return starts + sum_by(sample.first_states[is_new], weight - 1, len(starts))
