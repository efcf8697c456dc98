"""`forecast`: where will the open episodes be, and what will they pay, in each coming step?

The expected occupancy follows xₜ₊₁ = Pᵀxₜ + n, where n holds the new episodes. State s then pays xₜ(s)·r(s).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Floats, ratio
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, check_whole, plural, quoted
from statevalue.inference.intervals import CHANCE, LEVEL, Bounds, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import Steps
from statevalue.markov.criterion import LONGEST_HORIZON
from statevalue.models.chain import Chain, Step
from statevalue.models.classes.posteriors import posteriors_of
from statevalue.models.outlook import HAS_SURVIVED, KINDS, UNKNOWN, Outlook
from statevalue.output.answers import Forecast
from statevalue.output.titles import measured
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.naming import Start

MOST_ROWS = 20_000_000

_HARDLY_ANY = 0.01  # episodes
_ROUNDING = 1e-6  # of errors in single precision, as a share of their figure
# In each step there are the episodes and then the rewards. Each has a figure for every state, and then these.
_IN_ALL = -2  # for episodes, those that are still going
_SO_FAR = -1  # which only rewards have


@dataclass(frozen=True)
class Ahead:
    """How many steps to forecast, how many episodes start in each, and any occupancy to start from."""

    steps: int
    new: float
    now: Start

    @classmethod
    def checked(cls, steps: object, new: object, now: Start) -> Self:
        if steps is None:
            raise InputError("Say how far to look, as in `--steps 12`.")
        if check_whole("steps", steps) > LONGEST_HORIZON:
            raise InputError(f"`--steps` can be at most {LONGEST_HORIZON:,}. Make the steps longer with `--every`.")
        if isinstance(new, bool) or not isinstance(new, Real) or not 0 <= float(new) < 1e15:
            raise InputError(f"`--new` is how many episodes start in each step: 0 or more, not {quoted(new)}.")
        return cls(check_whole("steps", steps), float(new), now)


class _Following:
    """The occupancy at the end of the log, by kind of last step, and its propagation through a chain."""

    def __init__(self, inquiry: Inquiry, ahead: Ahead) -> None:
        self._inquiry = inquiry
        self._ahead = ahead
        if ahead.new:
            inquiry.check_has_starts()
        self._outlook: Outlook | None = None
        self._time_left: Floats | None = None  # of a censored sojourn, by state, if time is what is added up
        self._class_odds: Sequence[Floats | None] = [None] * len(KINDS)
        self.pays_late = inquiry.pays_on_arrival  # a step's reward shows only once it is over
        self.open = np.zeros((len(KINDS), inquiry.size))
        current = inquiry.evidence.current
        if ahead.now is not None:
            self.open[UNKNOWN] = inquiry.names.numbers(ahead.now, "now")
        elif current is not None and len(current.ids):
            self._take_from_the_log(current.steps)

    @cached_property
    def followed(self) -> Floats:
        """How many episodes there have been by each step."""
        return np.asarray(np.sum(self.open) + self._ahead.new * np.arange(1, self._ahead.steps + 1))

    def _take_from_the_log(self, last: Steps) -> None:
        inquiry = self._inquiry
        self._outlook = outlook = Outlook(inquiry.fitted, last)
        self.pays_late = not outlook.shows_rewards and not inquiry.evidence.states.absorbing.has_goal
        self.open = outlook.counts()
        if inquiry.timed.timing.waiting is not None and inquiry.evidence.time_spec.measure == "time":
            left = outlook.expected(inquiry.matrix, np.zeros(inquiry.size))
            self._time_left = ratio(outlook.counts(left), self.open)[HAS_SURVIVED]
        classes = inquiry.fit.classes
        if classes is not None and inquiry.types:
            chances = posteriors_of(classes.classes, classes.matrices, last).chances
            self._class_odds = list(outlook.class_odds(chances, classes.likeliest.states))

    def figures(self, chain: Chain) -> Iterator[Figures]:
        """Yield the episodes and then the rewards of each step in turn, both for each episode that is `followed`."""
        states = chain.states
        arrived, survived, censored = (
            states.shares(self._class_odds[kind]) * states.lifted(self.open[kind]) for kind in KINDS
        )
        waiting: Step = chain
        if self._outlook is not None:
            waiting = self._outlook.step_of_the_waiting(chain)
        new = self._ahead.new * chain.start if self._ahead.new else 0.0
        # A step that is known to have survived is conditioned on that, by dividing by its probability.
        occupancy = arrived + waiting.forward(survived / waiting.going_on) + chain.forward(censored) + new
        of_waiting = waiting.shown_reward
        if self._time_left is not None:
            of_waiting = of_waiting.with_value(chain.states.lifted(self._time_left))
        paid_late = survived * of_waiting + censored * chain.reward
        so_far = Uncertain.of(0.0)
        for step in range(self._ahead.steps):
            if step:
                occupancy = chain.forward(occupancy) + new
            paid = occupancy * chain.reward
            rewards = chain.states.summed(paid_late if self.pays_late else paid)
            so_far += rewards.sum()
            still_going = occupancy.dot(~chain.matrix.is_terminal)
            episodes = Uncertain.concatenate([chain.states.summed(occupancy), still_going, Uncertain.of(0.0)])
            per_episode = 1 / self.followed[step]
            yield Figures(episodes * per_episode, CHANCE)
            yield chain.sums_of_rewards(Uncertain.concatenate([rewards, rewards.sum(), so_far]) * per_episode)
            paid_late = paid


def forecast_of(evidence: Evidence, ahead: Ahead, asked: Asked) -> Forecast:
    steps = ahead.steps
    _check_can_be_made(evidence, ahead, asked)
    inquiry = Inquiry.by_steps(evidence, steps, asked)
    following = _Following(inquiry, ahead)
    figures = _with_bounds(inquiry.fit.ask(following.figures), inquiry.level or LEVEL, steps)
    episodes, rewards = np.moveaxis(figures, 2, 0) * following.followed[:, None]
    step = np.arange(1, steps + 1)

    def columns(name: str, of_what: Floats, which: slice | int) -> dict[str, Floats]:
        value, _, lower, upper = of_what[..., which].reshape(4, -1)
        return {name: value, f"{name}_lower": lower, f"{name}_upper": upper}

    states = inquiry.names.labels.rechunk()[np.tile(np.arange(inquiry.size), steps)]
    by_state = {"step": step.repeat(inquiry.size), "state": states}
    by_state |= columns("episodes", episodes, slice(_IN_ALL)) | columns("reward", rewards, slice(_IN_ALL))
    totals = {"step": step} | columns("episodes", episodes, _IN_ALL) | columns("reward", rewards, _IN_ALL)
    totals |= columns("so_far", rewards, _SO_FAR)
    level = inquiry.level or LEVEL
    total = Bounds(*rewards[1:, -1]).interval(rewards[0, -1], _SO_FAR, level)
    still_going = Bounds(*episodes[1:, -1]).interval(episodes[0, -1], _IN_ALL, level)

    time_spec = inquiry.evidence.time_spec
    span = plural(steps, "step") if time_spec.every is None else time_spec.every.counted(steps)
    earned = "arrivals at the goal" if evidence.states.absorbing.has_goal else measured(time_spec)
    followed = plural(np.sum(following.open), "episode") + f", and {ahead.new:,g} new ones a step" * (ahead.new > 0)
    left = "hardly any" if 0 < still_going.value < _HARDLY_ANY else still_going
    facts = {"Total": f"{total} over {span}", "Followed": followed, "Still going": f"{left} in the last step"}
    intervals = "for what can be expected. What happens varies more"
    summary = inquiry.summary(facts, intervals, has_new_episodes=ahead.new > 0)
    if following.pays_late:
        summary.notes.append("A reward shows in the step in which its move ends, beside the state that it left.")
    table, by_step = (pl.DataFrame(each, nan_to_null=True) for each in (by_state, totals))
    title = f"Episodes and {earned[0].lower()}{earned[1:]} in each of the next {span}"
    return Forecast(table, summary, title, inquiry.level, inquiry.types, total, by_step)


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
