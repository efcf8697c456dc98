"""The forecast of a chain of steps. The expected occupancy follows xₜ₊₁ = Pᵀxₜ + n, where n holds the new episodes.

A step of payments lasts its plan's billing interval, so episodes queue for the unit of time in which they are next due.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, ratio
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.schema.spans import Span
from statevalue.logs.steps import Steps
from statevalue.markov.billing import Intervals
from statevalue.markov.criterion import LONGEST_HORIZON, Criterion
from statevalue.models.chain import Chain
from statevalue.models.open_episodes import OpenEpisodes
from statevalue.models.outlook import ARRIVED, HAS_SURVIVED, KINDS, UNKNOWN, Outlook
from statevalue.models.simulation import Origins, Simulator
from statevalue.questions.ahead import Ahead
from statevalue.questions.inquiry import Asked, Inquiry

_ROUNDING = 1e-6


class FollowingSteps:
    """The occupancy at the end of the log, by kind of last step, and its propagation through a chain."""

    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        self.criterion = Criterion(1.0, (ahead.steps,))
        self._inquiry = inquiry = Inquiry.by_steps(evidence, ahead.steps, asked, is_about_open=ahead.now is None)
        self.evidence, self.level, self.types = inquiry.evidence, inquiry.level, inquiry.types
        self._ahead = ahead
        time_spec, gaps = self.evidence.time_spec, self.evidence.gaps
        self.period = time_spec.every
        self._intervals = Intervals.of_steps(inquiry.size)
        self._ends = list(range(1, ahead.steps + 1))  # of each step, in units of time
        if gaps is not None and time_spec.is_of_payments:
            self.period = time_spec.forecast_step or Span(1.0, None if time_spec.times_are_numbers else "month")
            self.criterion = Criterion(1.0, spans=(self.period.times(ahead.steps),))
            self._intervals = Intervals.of(gaps, time_spec.billing_unit)
            units = self.period.size / time_spec.billing_unit
            if units < 1 - _ROUNDING or units * ahead.steps > LONGEST_HORIZON:
                raise InputError(
                    "A forecast of payments needs an `--every` of about a billing interval, such as month."
                )
            self._ends = [math.floor(step * units + 0.5) for step in self._ends]
        if ahead.new:
            inquiry.check_has_starts()
        self.pays_late = inquiry.pays_on_arrival  # a step's reward shows only once it is over
        self._episodes: OpenEpisodes | None = None
        # By kind of last step, unit of time in which the next one is due, and state: the episodes, and the same
        # weighted by their levels of spending. The last unit is for all that are due later.
        self._open = self._paying = np.zeros((len(KINDS), 1, inquiry.size))
        self.episodes = 0.0
        current = inquiry.evidence.current
        if ahead.now is not None:
            self._open[UNKNOWN, 0] = inquiry.names.numbers(ahead.now, "now")
            self.episodes = float(self._open.sum())
        elif current is not None and len(current.ids):
            self._take_from_the_log(current.steps)

    def each_figures(self) -> Iterator[Figures]:
        return self._inquiry.fit.ask(self._figures)

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(facts, intervals, has_new_episodes=self._ahead.new > 0)
        if self.pays_late:
            summary.notes.append("A reward shows in the step in which its move ends, beside the state that it left.")
        return summary

    def variance(self) -> float:
        chain, ahead, episodes = self._inquiry.fit.chain, self._ahead, self._episodes
        states, rows = chain.states, np.arange(len(chain.matrix))
        evidence, spread = self.evidence, 1.0
        if episodes is not None and episodes.levels is not None:
            evidence = replace(evidence, sample=episodes.levels.sample)
            spread = float(ratio(episodes.active @ episodes.levels.level**2, episodes.active.sum(), 1.0))
        simulator = Simulator.of_steps(chain, evidence)
        length = self._intervals.usual(len(rows))
        variance = 0.0
        for kind in np.flatnonzero(self._open.any(axis=(1, 2))).tolist():
            origins = Origins.entering(rows, np.ceil(self._ends[-1] / length) + (kind != ARRIVED) - self.pays_late)
            origins.skipped = np.minimum(chain.matrix.with_classes_open().ending, 1) * (kind == HAS_SURVIVED)
            origins.pays_first *= kind == ARRIVED or self.pays_late
            shares = states.of_open(self._open[kind].sum(axis=0)).value
            variance += spread * simulator.variance_of(origins, shares, rows % states.size)
        if ahead.new:
            origins = Origins.entering(np.tile(rows, ahead.steps), np.ceil(np.outer(self._ends, 1 / length)).ravel())
            origins.steps -= self.pays_late
            step = np.arange(ahead.steps).repeat(len(rows))
            variance += spread * simulator.variance_of(
                origins, np.tile(ahead.new * chain.start.value, ahead.steps), step
            )
        return variance

    def _take_from_the_log(self, last: Steps) -> None:
        inquiry = self._inquiry
        outlook = Outlook(inquiry.fitted, last)
        self.pays_late = not outlook.shows_rewards and not inquiry.evidence.states.absorbing.has_goal
        self._episodes = episodes = OpenEpisodes(self.evidence, inquiry.fit, outlook, last)
        values = inquiry.solved.values
        due, row = sp.csr_array(episodes.share_ahead(values)[:, None]), np.arange(len(last))
        if self.evidence.time_spec.billing_unit:
            due, row = episodes.due(values, self._ends[-1] + int(self._intervals.lengths[-1]))

        def queued(weights: Floats) -> Floats:
            places = (outlook.kind * inquiry.size + outlook.state, row)
            of_rows = sp.csr_array((weights * ~episodes.is_unknown, places), (len(KINDS) * inquiry.size, due.shape[0]))
            return np.asarray((of_rows @ due).toarray().reshape(len(KINDS), inquiry.size, -1).swapaxes(1, 2))

        self._open = self._paying = queued(episodes.weights.sum(axis=1))
        if episodes.levels is not None:
            self._paying = queued((episodes.weights * episodes.level).sum(axis=1))
        self.episodes = max(float(np.round(self._open.sum())), 1.0)

    def _figures(self, chain: Chain) -> Iterator[Figures]:
        """Yield the episodes and then the rewards of each step in turn, both for each episode that is followed."""
        states = chain.states
        flow = self._flow(chain, self._open)
        paying = None if self._paying is self._open else self._flow(chain, self._paying)
        so_far = Uncertain.of(0.0)
        for step, (occupancy, paid) in enumerate(flow):
            rewards = states.summed(paid if paying is None else next(paying)[1])
            so_far += rewards.sum()
            still_going = occupancy.dot(~chain.matrix.is_terminal)
            episodes = Uncertain.concatenate([states.summed(occupancy), still_going, Uncertain.of(0.0)])
            per_episode = 1 / self._ahead.followed(self.episodes)[step]
            yield Figures(episodes * per_episode, CHANCE)
            yield chain.sums_of_rewards(Uncertain.concatenate([rewards, rewards.sum(), so_far]) * per_episode)

    def _flow(self, chain: Chain, at_first: Floats) -> Iterator[tuple[Uncertain, Uncertain]]:
        """Yield the episodes in each internal state at the end of each step, and what they paid in it."""
        nothing = Uncertain(np.zeros(len(chain.matrix)))
        arrived, survived, censored = (chain.states.of_open(each.sum(axis=0)) for each in at_first)
        paid_late = survived * chain.shown_reward + censored * chain.reward if self.pays_late else nothing
        queue: defaultdict[int, Uncertain] = defaultdict(lambda: nothing)
        for unit in np.flatnonzero(at_first.any(axis=(0, 2))).tolist():
            # A step that is known to have survived is conditioned on that, by dividing by its probability.
            _, survived, censored = map(chain.states.of_open, at_first[:, unit])
            queue[unit] = survived / chain.going_on + censored
        lengths = self._intervals.each(len(chain.matrix))
        for start, end in zip([0, *self._ends], self._ends, strict=False):
            entered = nothing
            for unit in range(start, end):
                entering = chain.forward(queue.pop(unit, nothing))
                if not unit:
                    entering += arrived
                if self._ahead.new and unit == start:
                    entering += self._ahead.new * chain.start
                entered += entering
                for length, chance in lengths:
                    queue[unit + length] += entering * chance
            paid = entered * chain.reward
            yield sum(queue.values(), nothing), paid_late if self.pays_late else paid
            paid_late = paid
