"""What the questions to a semi-Markov chain share: the fit, its terms, and the words for it."""

from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import CHANCE, NOT_NEGATIVE, UNBOUNDED, Figures, Limits
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.chain import Terms
from statevalue.models.durations.closing_rows import without_closing_rows
from statevalue.models.durations.fit import Answer, DurationFit, Question, added_if_slow
from statevalue.models.timing import rate_of
from statevalue.output.formatting import about, percent
from statevalue.output.titles import title_for
from statevalue.questions.naming import Names, Start

if TYPE_CHECKING:
    from statevalue.models.regression.design import Setting

# A judgement. Where stays seem never to end, a total time is refused if over this share of it lies beyond the data.
_MOSTLY_GUESSED = 0.25
# A judgement. The summary says what lies beyond the data if it is over this share of the answer, or if the slow
# continuation would add so much.
_WORTH_SAYING, _WORTH_SAYING_IF_SLOW = 0.005, 0.05
_NAMED = 3


class DurationInquiry:
    def __init__(
        self,
        evidence: Evidence,
        level: float | None,
        start: Start = None,
        *,
        is_rough: bool = False,
        settings: "Sequence[Setting]" = ({},),
    ) -> None:
        self.evidence = evidence = without_closing_rows(evidence.without_context().in_label_order())
        self.time_spec = evidence.time_spec
        self.has_goal = evidence.states.absorbing.has_goal
        self.level = level
        self._has_given_starts = start is not None
        self.names = Names(evidence)
        self.fit = DurationFit(
            evidence,
            None if start is None else self.names.numbers(start, "start"),
            is_rough=is_rough,
            settings=settings,
        )
        self.model, self.layout = self.fit.model, self.fit.layout

    def without_intervals(self) -> Self:
        plain = copy(self)
        plain.level = None
        return plain

    def terms(self, criterion: Criterion, *, is_of_time: bool | None = None) -> Terms:
        """`is_of_time` says whether time is added up. By default it is if the rewards are rates."""
        time_spec = self.time_spec
        time = time_spec.horizon_of(criterion.spans[-1], is_of_time=is_of_time) if criterion.spans else None
        if time_spec.per is None and time_spec.reward_per is not None and criterion.discount < 1:
            raise InputError("Say what span of time the `--discount` is for, as in `--per year`.")
        terms = Terms(time=time, moves=criterion.horizon, tick=time_spec.tick)
        if time_spec.per is None:
            return terms._replace(discount=criterion.discount)
        return terms._replace(rate=rate_of(criterion.discount) + 0.0)

    def ask(self, question: Question, terms: Terms, limits: Sequence[Limits]) -> Answer:
        return self.fit.ask(question, terms, limits, with_errors=self.level is not None)

    def limits(self, terms: Terms) -> Limits:
        """Those of a value."""
        if self.has_goal:
            return CHANCE
        if self.time_spec.measure == "time" and terms.time is not None:
            return 0.0, terms.time
        rewards = self.model.sojourns.reward
        if self.time_spec.measure or rewards.min() >= 0:
            return NOT_NEGATIVE
        return (-np.inf, 0.0) if rewards.max() <= 0 else UNBOUNDED

    @property
    def has_starts(self) -> bool:
        return bool(self.model.weights.starts.any())

    @property
    def is_as_logged(self) -> bool:
        """Whether the log's own outcomes can be set beside the model's, which `--at` rules out."""
        return self.evidence.covariates is None or not self.evidence.covariates.at

    @property
    def has_curves(self) -> bool:
        sample = self.evidence.sample
        if self._has_given_starts or not self.is_as_logged:
            return False
        return sample is not None and bool((sample.first_states >= 0).any())

    def check_has_starts(self) -> None:
        if not self.has_starts:
            raise InputError("The log does not show where a new episode starts. Say so with `--start STATE`.")

    def title(self, criterion: Criterion) -> str:
        return title_for(criterion, self.time_spec, has_goal=self.has_goal)

    def summary(self, facts: dict[str, str], intervals: str = "") -> Summary:
        summary = self.evidence.summary.copy()
        model = "durations, in which what happens next depends on the time spent in a state"
        if self.model.ages.matters.any():
            model += f" and, in {self._listed(self.model.ages.matters)}, on the episode's age"
        if self.fit.profiles:
            model += ". The covariates scale its hazards"
            self.fit.profiles.describe(summary)
        summary.facts = facts | {"Model": model} | summary.facts
        if self.level is not None and intervals:
            summary.facts["Intervals"] = f"{self.level * 100:g}%, {intervals}"
        is_stuck = self.model.tails.is_stuck
        if is_stuck.any():
            summary.notes.append(
                f"In {self._listed(is_stuck)}, {plural(self.model.tails.beyond[is_stuck].sum(), 'stay')} have lasted "
                "longer than any that ended. The log shows no sign that such stays ever end."
                + " If a state is an ending, name it with `--terminal`."
                * bool((is_stuck & self.model.is_imputed).any())
            )
        return summary

    def allow_for_tails(self, summary: Summary, terms: Terms, total: Figures, if_stopped: Floats) -> None:
        """Say how much of a total lies beyond the longest waits, and refuse one that is mostly a guess."""
        if terms.moves is not None:
            example = "N" if self.time_spec.times_are_numbers else "30d"
            summary.notes.append(
                f"The horizon counts changes. For a length of time, pass `--rows changes` and `--horizon {example}`."
            )
        whole, seen = total.values.item(), if_stopped.item()
        share = abs(whole - seen) / max(abs(whole), abs(seen), 1e-300)
        is_stuck = self.model.tails.is_surely_stuck
        if share > _MOSTLY_GUESSED and self.model.must_end(terms) and is_stuck.any():
            longest = self.spelled(float(self.model.tails.start[is_stuck].max()))
            example = "90" if self.time_spec.times_are_numbers else "90d"
            raise InputError(
                f"In {self._listed(is_stuck)}, stays have lasted up to {longest} with no sign of ending, so the log "
                "cannot say how long they last in all. Count only up to a horizon, with `--rows changes` and such as "
                f"`--horizon {example}`. Or, if the state is an ending, name it with `--terminal`."
            )
        if share > _WORTH_SAYING:
            summary.facts["Beyond the data"] = (
                f"{percent(share)} of the answer comes after the longest wait that each state has shown"
                + ". Intervals allow for faster and slower endings there" * (self.level is not None)
            )
        elif abs(added_if_slow(total).item()) > _WORTH_SAYING_IF_SLOW * abs(whole):
            summary.facts["Beyond the data"] = (
                "hardly any of the answer, but intervals allow for longer waits than any seen"
            )

    def spelled(self, time: float) -> str:
        unit = self.time_spec.shown_unit
        return f"{about(time / self.time_spec.length_of(unit))} {unit.counted()}"

    def _listed(self, states: Flags) -> str:
        codes = np.flatnonzero(states)
        codes = codes[np.argsort(-self.model.visits[codes], kind="stable")]
        named = ", ".join(map(self.names.quoted, codes[:_NAMED]))
        return named + f" and {plural(len(codes) - _NAMED, 'other state')}" * (len(codes) > _NAMED)
