"""`forecast` for changes of status: where will the open episodes be in each coming period, and what will they pay?"""

from collections.abc import Iterator

import numpy as np
from scipy.integrate import cumulative_trapezoid

from statevalue._support.arrays import Floats, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, Figures
from statevalue.markov.criterion import Criterion
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.models.durations.chain import DurationChain
from statevalue.models.durations.renewal import Grid
from statevalue.models.durations.waiting import Waiting
from statevalue.models.simulation import Origins, Simulator
from statevalue.questions.ahead import Ahead
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.score import extra_rate, origins_of
from statevalue.questions.inquiry import Asked

MOST_PERIODS = 1_000  # each refit follows the episodes through all of them


class FollowingInTime:
    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        time_spec = evidence.time_spec
        self.period = (time_spec.forecast_step or time_spec.per) if time_spec.names_changes else None
        if self.period is None and time_spec.names_changes:
            raise InputError("Say how long a step of the forecast is, as in `--every week`.")
        if ahead.steps > MOST_PERIODS:
            raise InputError(
                f"For changes of status, `--steps` can be at most {MOST_PERIODS:,}. Use a longer `--every`."
            )
        self._ahead = ahead
        self._inquiry = inquiry = DurationInquiry(evidence, asked.level, asked.start)
        self.evidence, self.level = inquiry.evidence, inquiry.level
        self.types: list[HiddenType] = []
        self.criterion = Criterion(1.0, (ahead.steps,))
        if self.period is not None:
            span = self.period.times(ahead.steps)
            self.criterion = Criterion(1.0, spans=(span,), names=(span.short,))
        self._terms = inquiry.terms(self.criterion)
        if ahead.new:
            inquiry.check_has_starts()

        layout, current = inquiry.layout, self.evidence.current
        self._entering = np.zeros(len(layout.state))
        self._waiting: Waiting | None = None
        self._at_probes = self._extra_rates = np.zeros(0)
        if ahead.now is not None:
            self._entering = inquiry.names.numbers(ahead.now, "now")[layout.state] * layout.entering
        elif current is not None and len(current.ids):
            self._waiting = Waiting(layout, current.steps, time_spec, inquiry.fit.profile_of(current.steps))
            mixture = self._waiting.mixture(inquiry.fit.chain(self._terms))
            self._at_probes, self._extra_rates = mixture.sum(axis=0), extra_rate(inquiry, self._waiting) @ mixture

    @property
    def episodes(self) -> float:
        return round(float(self._entering.sum() + self._at_probes.sum()), 6)

    def each_figures(self) -> Iterator[Figures]:
        (episodes, rewards), _ = self._inquiry.ask(
            self._figures, self._terms, [CHANCE, self._inquiry.limits(self._terms)]
        )
        width = self._inquiry.model.size + 2
        for start in range(0, self._ahead.steps * width, width):
            yield episodes[start : start + width]
            yield rewards[start : start + width]

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(facts, intervals)
        if self._inquiry.model.ages.matters.any() and self.period is not None:
            summary.notes.append("Ages are rounded, so a sharp deadline is spread over the times just around it.")
        return summary

    def variance(self) -> float:
        chain, ahead = self._inquiry.fit.chain(self._terms), self._ahead
        simulator, rows = Simulator.of_durations(chain, self.evidence), np.arange(len(chain.never))
        variance = 0.0
        if self._waiting is not None:
            origins = origins_of(self._waiting, chain)
            variance += simulator.variance_of(origins, self._at_probes, np.arange(len(origins)))
        if self._entering.any():
            variance += simulator.variance_of(
                Origins.entering(rows, ahead.steps + 1), self._entering, chain.layout.state
            )
        if ahead.new:
            starts = np.tile(ahead.new * chain.layout.of_new(chain.starts), ahead.steps)
            step = np.arange(ahead.steps).repeat(len(rows))
            origins = Origins.entering(np.tile(rows, ahead.steps), ahead.steps)
            origins.steps, origins.delay = origins.steps - step, (step + 0.5) / ahead.steps * (self._terms.time or 0)
            variance += simulator.variance_of(origins, starts, step)
        return variance

    def _figures(self, chain: DurationChain) -> list[Floats]:
        layout = chain.layout
        at_probes, at_once = self._at_probes, 0.0
        if self._waiting is not None:
            kept, of_unseen = self._waiting.unseen(chain)
            at_probes, at_once = at_probes * kept, float(at_probes @ of_unseen)
        episodes, paid = (self._by_move if self.period is None else self._by_period)(chain, at_probes)
        going, in_all = episodes @ ~layout.is_terminal, paid.sum(axis=1)
        in_all[0] += at_once
        episodes, rewards = (layout.by_state(each.T).T for each in (episodes, paid))
        if layout.absorbing.has_goal:  # a refit's unseen arrivals count only in the total
            rewards *= layout.absorbing.is_goal
        figures = np.column_stack([episodes, going, 0 * going]), np.column_stack([rewards, in_all, np.cumsum(in_all)])
        return [(each / self._ahead.followed(self.episodes)[:, None]).ravel() for each in figures]

    def _by_move(self, chain: DurationChain, at_probes: Floats) -> tuple[Floats, Floats]:
        """Return the episodes and their rewards, by step and row. A stay's time shows in the step that ends it."""
        layout = chain.layout
        moves, stuck = chain.chance * self._entering[layout.row], chain.never * self._entering
        for_time = chain.rate * chain.mean_wait * self._entering
        if self._waiting is not None:
            moves, stuck = self._waiting.first_moves(chain, at_probes)
            rates = chain.rate[self._waiting.row] * self._at_probes + self._extra_rates
            for_time += sum_by(self._waiting.row, rates * self._waiting.ahead(chain).time, len(stuck))
        episodes, paid = np.zeros((2, self._ahead.steps, len(stuck)))
        for step in range(self._ahead.steps):
            entered = moves @ layout.onward + self._ahead.new * layout.of_new(chain.starts)
            episodes[step] = entered + stuck
            paid[step] = chain.entry * entered + layout.by_row(moves * chain.arrival) + for_time
            moves, stuck = chain.chance * entered[layout.row], stuck + chain.never * entered
            for_time = chain.rate * chain.mean_wait * entered
        return episodes, paid

    def _by_period(self, chain: DurationChain, at_probes: Floats) -> tuple[Floats, Floats]:
        """New episodes come evenly through each period. A terminal state holds those that reached it in the period."""
        layout, steps = chain.layout, self._ahead.steps
        assert chain.terms.time is not None
        grid = chain.grid(chain.terms.time, periods=steps)
        new = np.outer(grid.times / grid.end * steps * self._ahead.new, layout.of_new(chain.starts))
        leaving, waiting = None, np.zeros(len(layout.state))
        if self._waiting is not None:
            leaving = self._waiting.leaving(chain, grid, at_probes)
            waiting = sum_by(self._waiting.row, at_probes, len(layout.state))
        stride = 1 if chain.rate.any() else grid.steps // steps
        entered, left, paid = (
            each[..., 0] for each in chain.flows(grid, (new + self._entering)[..., None], leaving, stride=stride)
        )
        present = (waiting + entered - left) * ~layout.is_terminal
        paid = paid + chain.entry * (entered - self._entering)
        if chain.rate.any():
            paid += cumulative_trapezoid(
                chain.rate * present + self._extra_pay(chain, grid), dx=grid.spacing, axis=0, initial=0
            )
        ends = slice(None, None, (len(paid) - 1) // steps)
        paid[0] = entered[0] = 0  # what happens at once counts in the first period
        return present[ends][1:] + np.diff(entered[ends], axis=0) * layout.is_terminal, np.diff(paid[ends], axis=0)

    def _extra_pay(self, chain: DurationChain, grid: Grid) -> Floats | float:
        """The rate at which the stays that are under way pay more than their states' means, by time and row."""
        if self._waiting is None or not self._extra_rates.any():
            return 0.0
        gone = self._waiting.leaving(chain, grid, self._extra_rates) * chain.by_slot
        at_first = sum_by(self._waiting.row, self._extra_rates, len(chain.never))
        return np.asarray(at_first - gone.reshape(len(gone), len(at_first), -1).sum(axis=2))
