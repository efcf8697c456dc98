"""What the questions about a whole chain share: the fit, the states' names, where episodes start, and the summary."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.keywords import given
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions, keys_of
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, NO_SPREAD, level_if_asked
from statevalue.logs.episodes.first_states import notes_on_left_truncation
from statevalue.markov.criterion import Criterion
from statevalue.markov.edges import Edges
from statevalue.markov.matrix import always_ends, fit_matrix
from statevalue.markov.solved import SolverOptions
from statevalue.models.classes.heterogeneity import HiddenType, Types, check_types
from statevalue.models.edits import ways_to_end
from statevalue.models.fit import Fitted
from statevalue.models.tabular import Priors
from statevalue.options.calls import AskingKeywords
from statevalue.options.methods import SolverKeywords
from statevalue.output.formatting import about, percent
from statevalue.output.titles import title_for
from statevalue.questions.naming import Names, Start
from statevalue.questions.time_notes import notes_on_time

_MOST_VALUES_KEPT = 100_000_000
# A judgement. If a chain never ends, latent classes are judged by what they change over this horizon.
_STEPS_TO_JUDGE_CLASSES = 100
# A judgement. A note says so if more than this share of the rows are in states with imputed outcomes.
_MUCH_IMPUTED = 0.01


@dataclass(frozen=True)
class Asked:
    """The settings that every question about a whole chain takes."""

    level: float | None  # None for no intervals
    types: Types = "auto"
    start: Start = None
    solving: SolverOptions = field(default_factory=SolverOptions)

    @classmethod
    def of(cls, keywords: Mapping[str, object]) -> Self:
        """Take the settings from among a call's keywords, and check them."""
        own = given(keywords, AskingKeywords)
        level = level_if_asked(own.get("stderr", True), own.get("level", LEVEL))
        solving = SolverOptions(**given(keywords, SolverKeywords))
        return cls(level, check_types(own.get("types", "auto")), own.get("start"), solving)


def _in_order(counted: Transitions) -> Transitions:
    """Sort by state and outcome, which makes every pass over the transitions several times as fast."""
    return counted.take(np.argsort(keys_of(counted.state, counted.outcome)))


def _in_payments(criterion: Criterion, evidence: Evidence) -> Criterion:
    """These questions count steps, so they take a horizon in time only if all plans are billed alike."""
    if evidence.gaps is None or not evidence.time_spec.is_of_payments:
        return criterion
    criterion = criterion.under(evidence.time_spec)
    if not criterion.spans:
        return criterion
    usual = evidence.gaps.usual
    if (np.round(usual[usual > 0] / evidence.time_spec.billing_unit) != 1).any():
        raise InputError(
            "The plans are billed at different intervals, so only `estimate`, `score`, `forecast` and `backtest` take "
            "a `--horizon` in time. Give a number of payments, or use `--discount 10% --per year`."
        )
    return replace(criterion, spans=(), names=criterion.horizons)


class Inquiry:
    """A chain that was fitted for one question, with what the question needs to name and describe its answer."""

    def __init__(self, evidence: Evidence, criterion: Criterion, asked: Asked, priors: Priors = Priors.VALUES) -> None:
        if (criterion.horizon or 0) * len(evidence.states) > _MOST_VALUES_KEPT:
            raise InputError(
                f"Steps times states can be at most {_MOST_VALUES_KEPT:,} here, and there are {len(evidence.states):,} "
                "states. Ask for fewer steps."
            )
        if evidence.is_known and asked.types not in (1, "auto"):
            raise InputError("`--types` are fitted to a log's episodes, and a known model has none.")
        fitted = Fitted.of(evidence, _in_payments(criterion, evidence), asked.solving)
        self.timed, self.solved = fitted.timed, fitted.solved
        self.evidence = self.timed.evidence
        self.matrix = self.solved.matrix
        self.pays_on_arrival = self.evidence.time_spec.pays_on_arrival
        self.size = len(self.evidence.states)
        self.names = Names(self.evidence)
        self.level = None if evidence.is_known else asked.level
        self.given_starts = None if asked.start is None else self.names.numbers(asked.start, "start")
        self.fitted = fitted
        self.fit = fitted.fit(self.level, asked.types, starts=self.given_starts, priors=priors)
        if self.fit.profiles:
            self.matrix = self.fit.profiles.mean_matrix

    @classmethod
    def by_steps(cls, evidence: Evidence, steps: int | None, asked: Asked, priors: Priors = Priors.VALUES) -> "Inquiry":
        """For a question that has no discount. With no number of `steps`, it is about all of them."""
        in_steps = evidence.time_spec.in_steps()
        if in_steps != evidence.time_spec:
            evidence = replace(evidence, time_spec=in_steps)
        if steps is None:
            matrix = fit_matrix(evidence.transitions, evidence.states.absorbing, 0.0, is_known=evidence.is_known)
            if always_ends(matrix):
                return cls(evidence, Criterion(1.0), asked, priors)
            steps = min(_STEPS_TO_JUDGE_CLASSES, _MOST_VALUES_KEPT // len(evidence.states))
        return cls(evidence, Criterion(1.0, (steps,)), asked, priors)

    def without_intervals(self) -> Self:
        """Return a copy that computes no intervals, and shares the fit."""
        plain = copy(self)
        plain.level = None
        plain.fit = self.fit.without_intervals()
        return plain

    @property
    def title(self) -> str:
        return title_for(
            self.timed.criterion, self.evidence.time_spec, has_goal=self.evidence.states.absorbing.has_goal
        )

    @property
    def is_chance(self) -> bool:
        return self.timed.criterion.give_chances(has_goal=self.evidence.states.absorbing.has_goal)

    def about(self, value: float) -> str:
        return about(value, is_chance=self.is_chance)

    @property
    def types(self) -> list[HiddenType]:
        return self.fit.types

    @property
    def has_starts(self) -> bool:
        return self.fit.plain.starts is not None

    def check_has_starts(self) -> None:
        if not self.has_starts:
            what = "model" if self.evidence.is_known else "log"
            raise InputError(f"The {what} does not show where a new episode starts. Say so with `--start STATE`.")

    @cached_property
    def starts(self) -> Floats:
        """The distribution of a new episode's first state."""
        self.check_has_starts()
        return self.fit.chain.start_shares.shares

    def check_starts_have_a_value(self) -> None:
        if self.starts[self.matrix.closed_classes.divergent].any():
            raise InputError(
                "A new episode can reach a loop that never ends and keeps paying, so it has no value. Use a "
                "`--discount` below 1, or a `--horizon`."
            )

    @cached_property
    def edges(self) -> Edges:
        return Edges.of(self.matrix.with_classes_open(), self.counted, pays_on_arrival=self.pays_on_arrival)

    @cached_property
    def counted(self) -> Transitions:
        return _in_order(self.evidence.transitions)

    def ways_to_end(self, edges: Edges) -> Flags:
        return ways_to_end(self.matrix, edges, pays_on_arrival=self.pays_on_arrival)

    def summary(self, facts: dict[str, str], intervals: str, *, has_new_episodes: bool = True) -> Summary:
        summary = self.evidence.summary.copy()
        if self.types:
            facts = facts | {"Types": f"{len(self.types)} hidden types of episode. `--types 1` takes all as alike"}
        summary.facts = facts | summary.facts
        if self.level is not None:
            summary.facts["Intervals"] = intervals if intervals == NO_SPREAD else f"{self.level * 100:g}%, {intervals}"
        guessed = (
            self.matrix.visits
            @ ((self.matrix.unseen > 0) | self.matrix.closed_classes.spurious)
            / self.matrix.visits.sum()
        )
        if guessed > _MUCH_IMPUTED:
            summary.notes.append(
                f"{percent(guessed)} of the rows are in states whose successors or endings were not seen, and are "
                "guessed from the others. The column 'note' of `estimate` names them."
            )
        starts = self.evidence.starts()
        if has_new_episodes and starts is not None and self.given_starts is None:
            summary.notes += notes_on_left_truncation(starts.left_truncated)
        summary.notes += notes_on_time(self.timed)
        self.fit.describe(summary)
        return summary
