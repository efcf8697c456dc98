"""`forecast`: where will the open episodes be, and what will they pay, in each coming step?

The expected occupancy follows xₜ₊₁ = Pᵀxₜ + n, where n holds the new episodes. State s then pays xₜ(s)·r(s).
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Floats
from statevalue._support.deferred import Deferred
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import CHANCE, LEVEL, NOT_NEGATIVE, UNBOUNDED, Bounds, Figures, Interval
from statevalue.inference.prediction import prediction_of
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import Steps
from statevalue.markov.criterion import Criterion
from statevalue.models.chain import Chain
from statevalue.models.classes.posteriors import posteriors_of
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.outlook import ARRIVED, HAS_SURVIVED, KINDS, UNKNOWN, Outlook
from statevalue.models.simulation import Origins, Simulator
from statevalue.output.answers import Forecast
from statevalue.output.titles import measured
from statevalue.questions.ahead import Ahead, Following
from statevalue.questions.backtest import record_of
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.score import Scorer

MOST_ROWS = 20_000_000

_HARDLY_ANY = 0.01  # episodes
_ROUNDING = 1e-6  # of errors in single precision, as a share of their figure
# In each step there are the episodes and then the rewards. Each has a figure for every state, and then these.
_IN_ALL = -2  # for episodes, those that are still going
_SO_FAR = -1  # which only rewards have


class _FollowingSteps:
    """The occupancy at the end of the log, by kind of last step, and its propagation through a chain."""

    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        self.criterion = Criterion(1.0, (ahead.steps,))
        self._inquiry = inquiry = Inquiry.by_steps(evidence, ahead.steps, asked)
        self.evidence, self.level, self.types = inquiry.evidence, inquiry.level, inquiry.types
        self.period = inquiry.evidence.time_spec.every
        self._ahead = ahead
        if ahead.new:
            inquiry.check_has_starts()
        self._class_odds: Sequence[Floats | None] = [None] * len(KINDS)
        self.pays_late = inquiry.pays_on_arrival  # a step's reward shows only once it is over
        self.open = np.zeros((len(KINDS), inquiry.size))
        current = inquiry.evidence.current
        if ahead.now is not None:
            self.open[UNKNOWN] = inquiry.names.numbers(ahead.now, "now")
        elif current is not None and len(current.ids):
            self._take_from_the_log(current.steps)

    @property
    def episodes(self) -> float:
        return float(np.sum(self.open))

    def each_figures(self) -> Iterator[Figures]:
        return self._inquiry.fit.ask(self._figures)

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(facts, intervals, has_new_episodes=self._ahead.new > 0)
        if self.pays_late:
            summary.notes.append("A reward shows in the step in which its move ends, beside the state that it left.")
        return summary

    def variance(self) -> float:
        chain, ahead = self._inquiry.fit.chain, self._ahead
        states, rows = chain.states, np.arange(len(chain.matrix))
        simulator = Simulator.of_steps(chain, self.evidence)
        variance = 0.0
        for kind in np.flatnonzero(self.open.any(axis=1)).tolist():
            origins = Origins.entering(rows, ahead.steps + (kind != ARRIVED) - self.pays_late)
            origins.skipped = np.minimum(chain.matrix.with_classes_open().ending, 1) * (kind == HAS_SURVIVED)
            origins.pays_first *= kind == ARRIVED or self.pays_late
            shares = states.shares(self._class_odds[kind]).value * states.lifted(self.open[kind])
            variance += simulator.variance_of(origins, shares, rows % states.size)
        if ahead.new:
            origins = Origins.entering(np.tile(rows, ahead.steps), 0)
            origins.steps += np.arange(1, ahead.steps + 1).repeat(len(rows)) - self.pays_late
            variance += simulator.variance_of(
                origins, np.tile(ahead.new * chain.start.value, ahead.steps), origins.steps
            )
        return variance

    def _take_from_the_log(self, last: Steps) -> None:
        inquiry = self._inquiry
        outlook = Outlook(inquiry.fitted, last)
        self.pays_late = not outlook.shows_rewards and not inquiry.evidence.states.absorbing.has_goal
        self.open = outlook.counts()
        classes = inquiry.fit.classes
        if classes is not None and inquiry.types:
            chances = posteriors_of(classes.classes, classes.matrices, last).chances
            self._class_odds = list(outlook.class_odds(chances, classes.likeliest.states))

    def _figures(self, chain: Chain) -> Iterator[Figures]:
        """Yield the episodes and then the rewards of each step in turn, both for each episode that is followed."""
        states = chain.states
        arrived, survived, censored = (
            states.shares(self._class_odds[kind]) * states.lifted(self.open[kind]) for kind in KINDS
        )
        new = self._ahead.new * chain.start if self._ahead.new else 0.0
        # A step that is known to have survived is conditioned on that, by dividing by its probability.
        occupancy = arrived + chain.forward(survived / chain.going_on + censored) + new
        paid_late = survived * chain.shown_reward + censored * chain.reward
        so_far = Uncertain.of(0.0)
        for step in range(self._ahead.steps):
            if step:
                occupancy = chain.forward(occupancy) + new
            paid = occupancy * chain.reward
            rewards = chain.states.summed(paid_late if self.pays_late else paid)
            so_far += rewards.sum()
            still_going = occupancy.dot(~chain.matrix.is_terminal)
            episodes = Uncertain.concatenate([chain.states.summed(occupancy), still_going, Uncertain.of(0.0)])
            per_episode = 1 / self._ahead.followed(self.episodes)[step]
            yield Figures(episodes * per_episode, CHANCE)
            yield chain.sums_of_rewards(Uncertain.concatenate([rewards, rewards.sum(), so_far]) * per_episode)
            paid_late = paid


def forecast_of(evidence: Evidence, ahead: Ahead, asked: Asked) -> Forecast:
    changes = evidence_of_durations(evidence, Criterion(1.0, (ahead.steps,)), asked.types)
    if changes is not None:
        from statevalue.questions.elapsed.forecast import FollowingInTime  # most runs never need it

        _check_can_be_made(changes, ahead, asked)
        return _forecast(FollowingInTime(changes, ahead, asked), ahead, changes)
    _check_can_be_made(evidence, ahead, asked)
    return _forecast(_FollowingSteps(evidence, ahead, asked), ahead, evidence)


def _forecast(following: Following, ahead: Ahead, logged: Evidence) -> Forecast:
    steps, evidence, level = ahead.steps, following.evidence, following.level or LEVEL
    size = len(evidence.states)
    figures = _with_bounds(following.each_figures(), level, steps)
    episodes, rewards = np.moveaxis(figures, 2, 0) * ahead.followed(following.episodes)[:, None]
    step = np.arange(1, steps + 1)

    def columns(name: str, of_what: Floats, which: slice | int) -> dict[str, Floats]:
        value, _, lower, upper = of_what[..., which].reshape(4, -1)
        return {name: value, f"{name}_lower": lower, f"{name}_upper": upper}

    states = evidence.states.labels.rechunk()[np.tile(np.arange(size), steps)]
    by_state = {"step": step.repeat(size), "state": states}
    by_state |= columns("episodes", episodes, slice(_IN_ALL)) | columns("reward", rewards, slice(_IN_ALL))
    totals = {"step": step} | columns("episodes", episodes, _IN_ALL) | columns("reward", rewards, _IN_ALL)
    totals |= columns("so_far", rewards, _SO_FAR)
    total = Bounds(*rewards[1:, -1]).interval(rewards[0, -1], _SO_FAR, level)
    still_going = Bounds(*episodes[1:, -1]).interval(episodes[0, -1], _IN_ALL, level)

    time_spec = evidence.time_spec
    span = plural(steps, "step") if following.period is None else following.period.counted(steps)
    earned = "arrivals at the goal" if evidence.states.absorbing.has_goal else measured(time_spec)
    followed = plural(following.episodes, "episode") + f", and {ahead.new:,g} new ones a step" * (ahead.new > 0)
    left = "hardly any" if 0 < still_going.value < _HARDLY_ANY else still_going
    facts = {"Total": f"{total} over {span}", "Followed": followed, "Still going": f"{left} in the last step"}
    intervals = "for what can be expected. What happens varies more"
    summary = following.summary(facts, intervals)
    table, by_step = (pl.DataFrame(each, nan_to_null=True) for each in (by_state, totals))
    title = f"Episodes and {earned[0].lower()}{earned[1:]} in each of the next {span}"

    def prediction() -> Interval:
        if following.level is None:
            return total
        limits = (0.0, ahead.followed(following.episodes)[-1]) if evidence.states.absorbing.has_goal else NOT_NEGATIVE
        record = record_of(
            Scorer(logged, following.criterion, not isinstance(following, _FollowingSteps), len(following.types) or 1)
        )
        return prediction_of(
            total, following.variance(), record, limits if evidence.transitions.reward.min() >= 0 else UNBOUNDED
        )

    return Forecast(table, summary, title, following.level, following.types, total, by_step, Deferred(prediction))


def _check_can_be_made(evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
    evidence.time_spec.check_shows_time_left("forecast")
    if ahead.steps * len(evidence.states) > MOST_ROWS:
        raise InputError(
            f"A forecast has a row for each step and state, and at most {MOST_ROWS:,}. With {len(evidence.states):,} "
            "states, ask for fewer `--steps`, or take the total from `score`."
        )
    if asked.start is not None and not ahead.new:
        raise InputError("`--start` says where the episodes of `--new` start. To say who is where today, use `--now`.")
    if ahead.new or ahead.now is not None or (evidence.current is not None and len(evidence.current.ids)):
        return
    cause = "Every episode has ended. If the log stops while some go on, use `--as-of latest` or `--ends-after`."
    if evidence.is_known:
        cause = "A known model has no episodes."
    elif evidence.current is None:
        cause = "The log does not show which episodes are still open. That takes the column `--episode`, and no counts."
    raise InputError(f"{cause} To follow others, say where they are with `--now STATE`, or add some with `--new K`.")


def _with_bounds(each_figures: Iterator[Figures], level: float, steps: int) -> Floats:
    """Return the figures, their standard errors, and their lower and upper bounds."""
    columns = []
    for number, figures in enumerate(each_figures):
        progress.report("Error bars", number / (2 * steps))
        values = figures.values + 0.0
        stderr, lower, upper = figures.bounds(level)
        is_exact = stderr < _ROUNDING * np.abs(values)
        columns.append([values, stderr * ~is_exact, *np.where(is_exact, values, [lower, upper])])
    return np.moveaxis(np.array(columns), 1, 0).reshape(4, steps, 2, -1)
