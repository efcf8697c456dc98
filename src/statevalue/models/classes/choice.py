"""Which mixture gives a question's estimates, and which others its intervals have to reach."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Protocol, TypeAlias

import numpy as np

from statevalue.errors import LIMIT_THE_FUTURE, InputError
from statevalue.inference.intervals import Figures
from statevalue.inference.mixtures import of_mixture, over_shapes
from statevalue.markov.horizon import FiniteHorizon
from statevalue.models.chain import Chain
from statevalue.models.classes.chains import ClassChains, Policy
from statevalue.models.classes.frailty import FrailtyPosterior
from statevalue.models.classes.latent import LatentClasses

Question: TypeAlias = Callable[[Chain], Iterable[Figures]]

# A judgement. A shape is taken for "all alike" if it changes the steps by less than so many of their standard errors.
_NEGLIGIBLE = 0.5
# A judgement. A total over all time is refused if the shapes that bound it have less than this posterior chance.
_LEAST_CHANCE_BOUNDED = 0.002

_NO_BOUND = (
    "The longer episodes last the more rarely they end, so the log cannot say how long the most loyal will stay."
)


class Choice(Protocol):
    @property
    def mixture(self) -> ClassChains | None:
        """The one that gives the estimates, or None if the plain chain does."""

    def notes(self, level: float | None) -> list[str]: ...

    def ask(self, question: Question, if_alike: Iterator[Figures], level: float) -> Iterator[Figures]:
        """`if_alike` are the plain chain's answers."""


def choice_among(classes: LatentClasses, plain: Chain, policy: Policy = None, *, is_about_open: bool = False) -> Choice:
    """A question `is_about_open` episodes if it looks only at what is still to come from those."""
    if classes.number == "auto":
        return _Averaged(classes, plain, policy, is_about_open)
    return _Counted(classes, plain, policy)


class _Counted:
    """As many classes as were asked for, with errors from refits and a likelihood-ratio bound."""

    def __init__(self, classes: LatentClasses, plain: Chain, policy: Policy) -> None:
        self._classes = classes
        self._chains = partial(ClassChains, classes, plain=plain, policy=policy)

    @cached_property
    def mixture(self) -> ClassChains:
        return self._chains(self._classes.fitter.fit_of(self._classes.mixture))

    def notes(self, level: float | None) -> list[str]:
        return []

    def ask(self, question: Question, if_alike: Iterator[Figures], level: float) -> Iterator[Figures]:
        fitter, fitted = self._classes.fitter, self._classes.mixture
        shortest_lived = self._chains(fitter.fit_of(fitter.shortest_lived(fitted, level))).likeliest
        combined = partial(of_mixture, classes=fitted.size, longer_by=self.mixture.longer_by)
        return map(combined, if_alike, question(self.mixture.with_refits), question(shortest_lived))


class _Averaged:
    """The average over the shapes of frailty."""

    def __init__(self, classes: LatentClasses, plain: Chain, policy: Policy, is_about_open: bool) -> None:
        self._classes, self._plain, self._policy = classes, plain, policy
        self._is_about_open = is_about_open
        self._horizon = plain.solved.steps_within().max() if isinstance(plain.solved, FiniteHorizon) else np.inf
        self._must_end = plain.matrix.must_end and self._horizon == np.inf and plain.matrix.successors.factor is None
        self._known: dict[tuple[FrailtyPosterior, int], ClassChains] = {}

    @cached_property
    def mixture(self) -> ClassChains | None:
        if not self._classes.show_some_sign or not self._classes.frailties:
            return None
        frailty = max(self._classes.frailties, key=lambda each: each.log_odds)
        mixture = self._chains(frailty, frailty.central(is_bounded=self._is_unlimited(frailty)))
        if mixture and self._is_unlimited(frailty) and frailty.chance_bounded < _LEAST_CHANCE_BOUNDED:
            raise InputError(f"{_NO_BOUND} {LIMIT_THE_FUTURE}")
        return mixture

    def notes(self, level: float | None) -> list[str]:
        ends = [] if level is None else self._ends(level)
        if any(self._is_unlimited(each) and not each.is_bounded[end] and self._chains(each, end) for each, end in ends):
            return [f"{_NO_BOUND} The upper ends of the intervals are guesses. {LIMIT_THE_FUTURE}"]
        return []

    def ask(self, question: Question, if_alike: Iterator[Figures], level: float) -> Iterator[Figures]:
        mixture = self.mixture
        others = dict.fromkeys(self._chains(*end) for end in self._ends(level))
        others.pop(mixture, None)
        if mixture is None and not others:
            return if_alike
        chains = [each and each.likeliest for each in (mixture, *others)]
        answers = [iter(question(chain)) if chain else None for chain in chains]

        def combined(plain: Figures) -> Figures:
            central, *ends = (next(each).values if each else plain.values for each in answers)
            return over_shapes(plain, central, ends, mixture.longer_by if mixture else 1.0)

        return map(combined, if_alike)

    def _is_unlimited(self, frailty: FrailtyPosterior) -> bool:
        """Whether nothing but the event itself limits how long an episode counts."""
        return self._must_end and not frailty.survival.other_hazard

    def _ends(self, level: float) -> list[tuple[FrailtyPosterior, int]]:
        terms = (level, self._plain.discount, self._horizon)
        return [(frailty, end) for frailty in self._classes.frailties for end in frailty.at_ends(*terms)]

    def _chains(self, frailty: FrailtyPosterior, number: int) -> ClassChains | None:
        """Return None for a shape that is as good as "all alike". The log itself shows the steps that are past."""
        survival = frailty.survival
        if_alike, left = frailty.steps_left_in_all[[0, number]]
        steps = if_alike if self._is_about_open else if_alike + survival.steps
        if abs(left - if_alike) <= _NEGLIGIBLE * steps / survival.events**0.5:
            return None
        if (frailty, number) not in self._known:
            fit = self._classes.fit_of(frailty.shape(number))
            self._known[frailty, number] = ClassChains(self._classes, fit, self._plain, self._policy)
        return self._known[frailty, number]
