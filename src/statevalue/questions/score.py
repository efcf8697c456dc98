"""`score`: the expected reward still to come from each open episode, given its last step.

With latent classes it is Σₖ P(k | the episode's steps) · vₖ, times the episode's level of spending.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, ratio, sum_by
from statevalue._support.labels import sort_order
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import LEVEL, Figures, Interval, Limits
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.episodes.last_steps import Current
from statevalue.markov.criterion import Criterion
from statevalue.markov.solved import SolverOptions
from statevalue.models.chain import Chain
from statevalue.models.classes.chains import ClassChains
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.classes.posteriors import EpisodePosteriors, posteriors_of
from statevalue.models.fit import Fitted
from statevalue.models.outlook import KINDS, Outlook
from statevalue.output.scores import Scores
from statevalue.output.titles import title_for
from statevalue.questions.time_notes import notes_on_time

_STILL_TO_COME = " still to come"
_IS_DIVERGENT = "can reach a loop that never ends and keeps paying"
_REMEDY = "Use a `--horizon`, or a `--discount` below 1."


def scores_of(
    evidence: Evidence, criterion: Criterion, level: float | None, types: Types, options: SolverOptions
) -> Scores:
    _check_has_current(evidence)
    evidence.time_spec.check_shows_time_left("score")
    fitted = Fitted.of(evidence, criterion, options)
    scoring = _Scoring(fitted, level, types)
    longest, *shorter = criterion.each()
    scores = scoring.scores(longest)
    if not shorter:
        return scores
    by_horizon = {longest.horizons[0]: scores} | {each.horizons[0]: scoring.scores(each) for each in shorter}
    scores.summary.facts["Total"] += f" at horizon {criterion.horizon}"
    return Scores.stacked(by_horizon, scoring.title(criterion))


def _check_has_current(evidence: Evidence) -> None:
    if evidence.current is None:
        raise InputError(
            "score needs each episode's last row. Name the column that says whose row it is with `--episode`. Rows "
            "with a count have no last one, and stored counts keep none if the log has a column 'next_state'."
        )
    if not len(evidence.current.ids):
        raise InputError(
            "Every episode has ended, so nothing is still to come. If the log stops while some go on, use "
            "`--as-of latest` or `--ends-after` in place of `--last-row ends`."
        )


class _Scoring:
    """Scores at several horizons. The first decides whether classes are used, and gives the episodes' posteriors."""

    def __init__(self, fitted: Fitted, level: float | None, types: Types) -> None:
        assert fitted.timed.evidence.current is not None
        self._fitted = fitted
        self._evidence = fitted.timed.evidence
        self._current: Current = fitted.timed.evidence.current
        self._level = level
        self._types = types
        self._classes_take_over: bool | None = None
        self._posteriors: EpisodePosteriors | None = None

    def title(self, criterion: Criterion) -> str:
        has_goal = self._evidence.states.absorbing.has_goal
        return title_for(criterion, self._evidence.time_spec, has_goal=has_goal, whose=_STILL_TO_COME * (not has_goal))

    def scores(self, criterion: Criterion) -> Scores:
        fitted = self._fitted.at(criterion)
        timed = fitted.timed
        outlook = Outlook(fitted, self._current.steps)
        onward = outlook.onward(fitted.solved)
        fit = replace(fitted, solved=onward).fit(self._level, self._types, classes_take_over=self._classes_take_over)
        self._classes_take_over = fit.classes_take_over
        limits = self._evidence.states.absorbing.limits
        chain = fit.chain
        next_values = np.clip(chain.states.when_present(chain.values).value, *limits)
        class_odds: Sequence[Floats | None] = [None] * len(KINDS)
        if fit.classes is not None and fit.classes_take_over:
            self._posteriors = self._posteriors or posteriors_of(
                fit.classes.classes, fit.classes.matrices, self._current.steps
            )
            values = _own_values(outlook, fit.classes, self._posteriors)
            class_odds = list(outlook.class_odds(self._posteriors.chances, chain.states))
        else:
            values = outlook.expected(onward.matrix, next_values)
        values = np.clip(values, *limits) + 0.0
        if np.isnan(values).all():
            raise InputError(f"Every episode that has not ended {_IS_DIVERGENT}, so none has a value. {_REMEDY}")
        kinds = np.unique(outlook.kind).tolist() if self._level is not None else []

        def typical(chain: Chain) -> Iterator[Figures]:
            for kind in kinds:
                expected = outlook.expected_by_kind(chain, kind)
                yield chain.sums_of_rewards(chain.states.summed(expected * chain.states.shares(class_odds[kind])))

        by_kind = zip(kinds, fit.ask(typical), strict=True)
        lower, upper, total = _intervals(values, outlook, by_kind, next_values, self._level or LEVEL)

        ids = self._current.ids
        states = self._evidence.states.labels[self._current.steps.state]
        table = pl.DataFrame(
            {"episode": ids, "state": states, "value": values, "lower": lower, "upper": upper}, nan_to_null=True
        )
        scores = Scores(table[sort_order(ids)], total, self._evidence.summary.copy(), self.title(criterion))
        scores.is_chance = criterion.give_chances(has_goal=self._evidence.states.absorbing.has_goal)
        scores.types = fit.types
        self._describe(scores, values)
        scores.summary.notes += notes_on_time(timed)
        return scores

    def _describe(self, scores: Scores, values: Floats) -> None:
        summary = scores.summary
        as_of = self._evidence.time_spec.as_of
        lacking = int(np.count_nonzero(np.isnan(values)))
        summed = f"{len(values) - lacking:,} of " * bool(lacking) + plural(len(values), "episode")
        facts = {"Total": f"{scores.total}, from {summed} not ended"}
        if as_of is not None:
            facts["Total"] += f" as of {as_of}"
        if self._evidence.states.absorbing.has_goal:
            facts["Total"] += ". That many are expected to reach the goal"
        if self._level is not None:
            facts["Intervals"] = (
                f"{self._level * 100:g}%, for the expected total and each expected value. What is actually earned "
                "varies more"
            )
        if scores.types and self._posteriors is not None:
            facts["Types"] = f"{len(scores.types)} hidden types. Each episode's own history says which it is likely of"
            if (self._posteriors.level != 1).any():
                facts["Types"] += ", and how much it spends"
            if not self._posteriors.are_all_known:
                summary.notes.append(
                    "Counts, and so a cluster, keep the histories of a sample only. The other episodes are taken to be "
                    "like the sample's open ones in the same state."
                )
        summary.facts = facts | summary.facts
        if lacking:
            summary.notes.append(
                f"No value for {plural(lacking, 'episode')} that {_IS_DIVERGENT}. The total leaves them out. {_REMEDY}"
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
    values: Floats, outlook: Outlook, by_kind: Iterable[tuple[int, Figures]], next_values: Floats, level: float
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
        spent, least_stderr = (each[members] for each in outlook.waits(next_values))
        typical = figures.values[state]
        scale = _scale(own + spent, typical, figures.limits)
        stderr, below, above = (each[state] for each in figures.bounds(level))
        own_scale = np.maximum(scale, ratio(least_stderr, stderr))
        lower[members] = np.clip(own + own_scale * (below - typical), *figures.limits)
        upper[members] = np.clip(own + own_scale * (above - typical), *figures.limits)
        weights = sum_by(state, np.where(np.isnan(own), 0.0, scale), figures.estimate.size)
        of_mean = figures.like(of_mean.estimate + figures.estimate.dot(weights / episodes))
    mean = of_mean.with_values(values[has_value].sum(keepdims=True) / episodes).interval(level)
    in_all = {name: episodes * getattr(mean, name) for name in ("stderr", "lower", "upper")}
    return lower, upper, replace(mean, value=float(values[has_value].sum()), **in_all)


def _scale(own: Floats, typical: Floats, limits: Limits) -> Floats:
    if np.isinf(limits).sum() != 1:  # a chance has a size of its own, and a sum of gains and losses has none
        return np.ones(len(own))
    return np.abs(ratio(own, typical, 1.0))
