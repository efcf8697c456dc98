"""The forecast of a chain of steps. The expected occupancy follows xₜ₊₁ = Pᵀxₜ + n, where n holds the new episodes.

A step of payments lasts its plan's billing interval, so episodes queue for the unit of time in which they are next due.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, LEVEL, UNBOUNDED, Figures
from statevalue.inference.mixtures import with_error_of_levels
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import Steps
from statevalue.markov.billing import Intervals
from statevalue.markov.criterion import LONGEST_HORIZON, Criterion
from statevalue.models.chain import Chain
from statevalue.models.open_episodes import Due, OpenEpisodes
from statevalue.models.outlook import ARRIVED, HAS_SURVIVED, KINDS, UNKNOWN, Outlook
from statevalue.models.own_levels import OwnLevels, with_own_levels
from statevalue.models.simulation import Origins, Simulator
from statevalue.questions.ahead import Ahead
from statevalue.questions.inquiry import Asked, Inquiry

# A judgement. A period is within this share of a whole number of units, if so many parts of a billing interval allow.
_NEARLY_WHOLE, _MOST_PARTS = 0.01, 400


class FollowingSteps:
    """The occupancy at the end of the log, by kind of last step, and its propagation through a chain."""

    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        self.criterion = Criterion(1.0, (ahead.steps,))
        self._inquiry = inquiry = Inquiry.by_steps(evidence, ahead.steps, asked)
        self.evidence, self.level, self._ahead = inquiry.evidence, inquiry.level, ahead
        self.period = self.evidence.time_spec.every
        self._intervals = Intervals.of_steps(inquiry.size)
        self._unit = 0.0
        self._ends = list(range(1, ahead.steps + 1))  # of each step, in units of time
        if self.evidence.time_spec.billing_unit:
            self._go_by_billing()
        if ahead.new:
            inquiry.check_has_starts()
        self.pays_late = inquiry.pays_on_arrival  # a step's reward shows only once it is over
        self._episodes: OpenEpisodes | None = None
        self._levels: OwnLevels | None = None
        self._now = np.zeros(inquiry.size) if ahead.now is None else inquiry.names.numbers(ahead.now, "now")
        self.episodes = float(self._now.sum())
        if ahead.now is None and self.evidence.current is not None and len(self.evidence.current.ids):
            self._take_from_the_log(self.evidence.current.steps, asked)
        self.types = inquiry.types

    def each_figures(self) -> Iterator[Figures]:
        error = self._levels.error if self._levels else 0.0
        for number, figures in enumerate(self._inquiry.fit.ask(self._figures)):
            yield with_error_of_levels(figures, error * (number % 2), self.level or LEVEL)

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(facts, intervals, has_new_episodes=self._ahead.new > 0)
        if self.pays_late:
            summary.notes.append("A reward shows in the step in which its move ends, beside the state that it left.")
        return summary

    def variance(self) -> float:
        chain, ahead, levels = self._inquiry.fit.chain, self._ahead, self._levels
        evidence = self._inquiry.fitted.timed.evidence
        simulator = Simulator.of_steps(chain, replace(evidence, sample=levels.sample) if levels else evidence)
        size = len(chain.matrix)
        length = self._intervals.usual(size)
        variance = 0.0
        for kind, queued in enumerate(self._queued(chain, levels.level**2 if levels else 1.0)):
            unit, row = np.nonzero(queued[: self._ends[-1]])
            if not row.size:
                continue
            steps = np.ceil((self._ends[-1] - unit) / length[row]) + (kind != ARRIVED) - self.pays_late
            origins = Origins.entering(row, steps)
            origins.skipped = np.minimum(chain.matrix.with_classes_open().ending[row], 1) * (kind == HAS_SURVIVED)
            origins.pays_first *= kind == ARRIVED or self.pays_late
            variance += simulator.variance_of(origins, queued[unit, row], unit * size + row % chain.states.size)
        if ahead.new:
            steps = np.ceil(np.outer(self._ends, 1 / length)).ravel() - self.pays_late
            origins = Origins.entering(np.tile(np.arange(size), ahead.steps), steps)
            new = np.tile(ahead.new * chain.start.value, ahead.steps) * (np.mean(levels.level**2) if levels else 1.0)
            variance += simulator.variance_of(origins, new, np.arange(ahead.steps).repeat(size))
        return variance

    def _go_by_billing(self) -> None:
        time_spec, steps = self.evidence.time_spec, self._ahead.steps
        assert self.evidence.gaps is not None
        self.period = time_spec.calendar_step
        self.criterion = Criterion(1.0, spans=(self.period.times(steps),))
        # The unit is cut into parts until a period is nearly a whole number of them.
        units = self.period.size / time_spec.billing_unit * np.arange(1, _MOST_PARTS + 1)
        parts = int(np.maximum(np.abs(np.round(units) / units - 1), _NEARLY_WHOLE).argmin()) + 1
        self._unit = time_spec.billing_unit / parts
        self._ends = [math.floor(step * units[parts - 1] + 0.5) for step in range(1, steps + 1)]
        if not 0 < self._ends[0] <= self._ends[-1] <= LONGEST_HORIZON:
            raise InputError(
                "These payments cannot be followed in such steps. Use `--every month`, or fewer `--steps`."
            )
        self._intervals = Intervals.of(self.evidence.gaps, self._unit)

    def _take_from_the_log(self, last: Steps, asked: Asked) -> None:
        inquiry = self._inquiry
        inquiry.fitted, self._levels = with_own_levels(inquiry.fitted)
        inquiry.fit = inquiry.fitted.fit(self.level, asked.types, starts=inquiry.given_starts, is_about_open=True)
        self._outlook = Outlook(inquiry.fitted, last)
        self.pays_late = not self._outlook.shows_rewards and not inquiry.evidence.states.absorbing.has_goal
        self._episodes = episodes = OpenEpisodes(self.evidence, inquiry.fit, self._outlook)
        values = inquiry.fitted.solved.values
        self._due = Due(sp.csr_array(episodes.share_ahead(values)[:, None]), np.arange(len(last)))
        if self._unit:
            self._due = episodes.due(values, self._unit, self._ends[-1] + int(self._intervals.lengths[-1]))
        self.episodes = max(float(np.round(self._queued(inquiry.fit.chain, 1.0).sum())), 1.0)

    def _queued(self, chain: Chain, level: Floats | float) -> Floats:
        """The open episodes times their levels, by kind of last step, unit of the next one and internal state."""
        states, size = chain.states, len(chain.matrix)
        if self._episodes is None:
            queued = np.zeros((len(KINDS), 1, size))
            queued[UNKNOWN, 0] = states.lifted(self._now) * Uncertain.of(states.present).value
            return queued
        outlook, due = self._outlook, self._due
        weights = self._episodes.weights_under(chain) * (level * ~self._episodes.is_unknown)[:, None]
        place = outlook.kind[:, None] * size + self._episodes.rows_in(chain)
        of_rows = sp.csr_array(
            (weights.ravel(), (place.ravel(), due.row.repeat(states.classes))), (len(KINDS) * size, due.chance.shape[0])
        )
        return np.asarray((of_rows @ due.chance).toarray().reshape(len(KINDS), size, -1).swapaxes(1, 2))

    def _figures(self, chain: Chain) -> Iterator[Figures]:
        """Yield the episodes and then the rewards of each step in turn, both for each episode that is followed."""
        states = chain.states
        flow = self._flow(chain, 1.0, 1.0)
        paying = self._flow(chain, self._levels.level, self._levels.of_new) if self._levels else None
        so_far = Uncertain.of(0.0)
        for step, (occupancy, paid) in enumerate(flow):
            rewards = states.summed(paid if paying is None else next(paying)[1])
            so_far += rewards.sum()
            still_going = occupancy.dot(~chain.matrix.is_terminal)
            episodes = Uncertain.concatenate([states.summed(occupancy), still_going, Uncertain.of(0.0)])
            per_episode = 1 / self._ahead.followed(self.episodes)[step]
            yield Figures(episodes * per_episode, CHANCE)
            figures = chain.sums_of_rewards(Uncertain.concatenate([rewards, rewards.sum(), so_far]) * per_episode)
            yield replace(figures, limits=UNBOUNDED) if self._levels and self._levels.level.min() < 0 else figures

    def _flow(self, chain: Chain, level: Floats | float, of_new: float) -> Iterator[tuple[Uncertain, Uncertain]]:
        """Yield the episodes in each internal state at the end of each step, and what they paid in it."""
        nothing = Uncertain(np.zeros(len(chain.matrix)))
        at_first = self._queued(chain, level)
        # The classes' shares are known already, and this is 1 with their relative errors.
        shares = Uncertain(np.ones(len(chain.matrix))) * chain.states.still_open
        shares = (shares / shares.value).with_value(np.ones(shares.size))
        arrived, survived, censored = (shares * each.sum(axis=0) for each in at_first)
        paid_late = survived * chain.shown_reward + censored * chain.reward if self.pays_late else nothing
        queue: defaultdict[int, Uncertain] = defaultdict(lambda: nothing)
        for unit in np.flatnonzero(at_first.any(axis=(0, 2))).tolist():
            # A step that is known to have survived is conditioned on that, by dividing by its probability.
            _, survived, censored = (shares * each for each in at_first[:, unit])
            queue[unit] = survived / chain.going_on + censored
        lengths = self._intervals.each(len(chain.matrix))
        for start, end in zip([0, *self._ends], self._ends, strict=False):
            entered = nothing
            for unit in range(start, end):
                entering = chain.forward(queue.pop(unit, nothing))
                if not unit:
                    entering += arrived
                if self._ahead.new and unit == start:
                    entering += self._ahead.new * of_new * chain.start
                entered += entering
                for length, chance in lengths:
                    queue[unit + length] += entering * chance
            paid = entered * chain.reward
            yield sum(queue.values(), nothing), paid_late if self.pays_late else paid
            paid_late = paid
