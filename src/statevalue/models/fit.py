"""Chooses the transition model that a log supports, and puts questions to its chain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import Figures
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import FiniteHorizon, Solved
from statevalue.markov.solved import SolverOptions
from statevalue.models.chain import Chain
from statevalue.models.classes.heterogeneity import HiddenType, Types, are_worth_fitting
from statevalue.models.tabular import Priors, TabularModel, solve_in_time
from statevalue.models.timing import InTime, in_time

if TYPE_CHECKING:
    from statevalue.models.classes.chains import ClassChains
    from statevalue.models.classes.choice import Choice, Question
    from statevalue.models.classes.latent import LatentClasses
    from statevalue.models.regression.design import Setting
    from statevalue.models.regression.steps import ProfileChains, StepRegression

_KnownClasses: TypeAlias = "dict[tuple[Types, float, bool], LatentClasses]"

# Classes take long to fit, so the questions that are asked of one model share them.
_KNOWN_CLASSES: "WeakKeyDictionary[Evidence, _KnownClasses]" = WeakKeyDictionary()
_CLASSES_KEPT = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """A plain chain, with the chains of its covariates, or else the choice among any latent classes."""

    plain: Chain
    level: float | None = None  # None for no intervals
    choice: "Choice | None" = None
    profiles: "ProfileChains | None" = None

    @property
    def classes(self) -> "ClassChains | None":
        """Those that give the estimates."""
        return self.choice.mixture if self.choice else None

    @cached_property
    def chain(self) -> Chain:
        """The one that gives the estimates, without its errors."""
        chains = self.profiles or self.classes
        return chains.likeliest if chains else self.plain.exact()

    @cached_property
    def types(self) -> list[HiddenType]:
        if self.classes is None or self.plain.starts is None:
            return []
        return self.classes.types(self.plain.starts)

    def describe(self, summary: Summary) -> None:
        if self.choice:
            summary.notes += self.choice.notes(self.level)
        if self.profiles:
            self.profiles.fit.describe(summary)

    def without_intervals(self) -> Self:
        return replace(self, level=None)

    def ask(self, question: "Question") -> Iterator[Figures]:
        """Yield the question's figures, with the errors of the model that was chosen and of that choice."""
        if self.level is None:
            return iter(question(self.chain))
        if_alike = map(self._unless_nil, question(self.plain))
        if self.profiles:
            return self.profiles.ask(question, if_alike)
        return self.choice.ask(question, if_alike, self.level) if self.choice else if_alike

    def _unless_nil(self, figures: Figures) -> Figures:
        if self.plain.errors.shows_spread:
            return figures
        return figures.unless_nil(
            max(np.abs(self.plain.solved.values).max(), np.nanmax(np.abs(figures.values), initial=0))
        )


@dataclass(frozen=True, eq=False)
class Fitted:
    """Evidence whose states are in order of label, with its plain matrix solved."""

    timed: InTime
    solved: Solved
    tabular: TabularModel
    known_classes: _KnownClasses
    regressions: "dict[Types, StepRegression]" = field(default_factory=dict)

    @classmethod
    def of(cls, evidence: Evidence, criterion: Criterion, options: SolverOptions) -> Self:
        timed = in_time(evidence.without_context().in_label_order(), criterion)
        return cls.as_solved(timed, solve_in_time(timed, options), _KNOWN_CLASSES.setdefault(evidence, {}))

    @classmethod
    def as_solved(cls, timed: InTime, solved: Solved, known_classes: "_KnownClasses | None" = None) -> Self:
        tabular = TabularModel(timed.evidence, solved.matrix, solved.discount)
        return cls(timed, solved, tabular, {} if known_classes is None else known_classes)

    def at(self, criterion: Criterion) -> Self:
        """Take another horizon."""
        solved = self.solved
        if isinstance(solved, FiniteHorizon) and criterion.horizon not in (None, solved.steps):
            solved = solved.with_steps(criterion.horizon or 0)
        return replace(self, timed=replace(self.timed, criterion=criterion), solved=solved)

    def fit(
        self,
        level: float | None,
        types: Types,
        *,
        starts: Floats | None = None,
        priors: Priors = Priors.VALUES,
        is_about_open: bool = False,
        settings: "Sequence[Setting]" = ({},),
    ) -> Fit:
        """The default is the plain chain, unless the log speaks against it."""
        evidence = self.timed.evidence
        if evidence.is_known:
            level = None
        plain = self.tabular.chain(self.solved, level, starts, priors)
        if evidence.covariates is not None:
            from statevalue.models.regression.steps import ProfileChains  # most runs never need it

            return Fit(plain, level, profiles=ProfileChains(self.regression(types), plain, settings))
        classes = self._classes(types)
        if classes is None or not can_judge_classes(self.tabular.chain(self.solved, None), types):
            return Fit(plain, level)
        from statevalue.models.classes.choice import choice_among  # many runs never need it

        return Fit(plain, level, choice_among(classes, plain, is_about_open=is_about_open))

    def regression(self, types: Types) -> "StepRegression":
        from statevalue.models.regression.steps import StepRegression  # most runs never need it

        if types not in self.regressions:
            self.regressions[types] = StepRegression(self.timed.evidence, types)
        return self.regressions[types]

    def _classes(self, types: Types) -> "LatentClasses | None":
        evidence = self.timed.evidence
        if not are_worth_fitting(evidence, types):
            return None
        from statevalue.models.classes.latent import LatentClasses  # most runs never need it

        criterion = self.timed.criterion
        key = (types, criterion.discount, criterion.horizon is None)  # all that the matrix depends on
        if key not in self.known_classes and len(self.known_classes) >= _CLASSES_KEPT:
            self.known_classes.clear()
        return self.known_classes.setdefault(key, LatentClasses(evidence, self.solved.matrix, types, evidence.sample))


def has_new_episode(chain: Chain) -> bool:
    """Whether episodes start anywhere, and only in states with a value."""
    return (
        chain.starts is not None and not chain.starts[chain.matrix.closed_classes.divergent[: chain.states.size]].any()
    )


def can_judge_classes(as_logged: Chain, types: Types) -> bool:
    if has_new_episode(as_logged) or types == "auto":
        return has_new_episode(as_logged)
    raise InputError("`--types` needs episodes that start in states with a value. Try a `--discount` below 1.")
