"""Brings time into the evidence: the discount for elapsed time, time as the reward, and the steps that are waiting."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, ratio, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.steps import Steps, at_next_state, rewarded
from statevalue.markov.criterion import Criterion
from statevalue.models.kaplan_meier import KaplanMeier, Timed

_LEAST_FACTOR = 1e-300  # so that a move stays a move


class _Took(NamedTuple):
    time: Floats  # NaN for a step that is no move, or whose next row is not in the log
    variance: Floats | float  # among the steps of one entry


class Rest(NamedTuple):
    """What is left of steps that are waiting. It is NaN where the log cannot say."""

    onward: Floats  # the discounted value of the next state
    reward: Floats  # the discounted time until then if that is measured, and else what such moves paid on arrival

    def unshown_reward(self, steps: Steps, otherwise: Floats) -> Floats:
        """Return `reward` for the steps that do not show their own."""
        return np.where(rewarded(steps.has_reward, len(steps)) | np.isnan(self.reward), otherwise, self.reward)


def rate_of(discount: float) -> float:
    return -math.log(max(discount, _LEAST_FACTOR))


def _factor(took: _Took, rate: float) -> Floats:
    return np.maximum(np.exp(-rate * took.time) * (1 + rate**2 * took.variance / 2), _LEAST_FACTOR)


def _time_passed(took: _Took, rate: float) -> Floats:
    """Time is discounted as it passes."""
    if not rate:
        return took.time
    with np.errstate(invalid="ignore"):  # some builds of NumPy warn of a NaN here
        return np.asarray(-np.expm1(-rate * took.time) / rate - np.exp(-rate * took.time) * rate * took.variance / 2)


class Timing:
    """Rewrites steps and transitions alike, so that a chain can be fitted to them and their errors replayed."""

    def __init__(self, time_spec: TimeSpec, transitions: Transitions, is_terminal: Flags, discount: float) -> None:
        """The steps come from rows, which are states or else pairs of a state and an action."""
        self._time_spec = time_spec
        self._size = len(is_terminal)
        self._is_terminal = is_terminal
        self._transitions = transitions
        self._rate = rate_of(discount)
        self._has_factors = self._time_spec.discounts_elapsed and discount < 1
        self.waiting = None
        if self._time_spec.is_of_changes:
            self.waiting = KaplanMeier(transitions, self._size)
        self._usual_factor = np.ones(self._size)
        if self._has_factors:
            self._usual_factor = self._mean_by_state(_factor(self._took(transitions), self._rate))

    @property
    def mean_factor(self) -> float:
        moves = self._transitions.take(self._transitions.outcome >= 0)
        return float(ratio(moves.count @ self._usual_factor[moves.state], moves.count.sum(), 1.0))

    def transitions(self) -> Transitions:
        transitions = self.applied(self._transitions)
        if self._time_spec.measure is None and not self._time_spec.pays_by_time:
            return transitions
        # A terminal state is then worth exactly 0, like one that has no rows.
        return replace(transitions, count=transitions.count * ~self._is_terminal[transitions.state])

    def applied(self, steps: Timed, *, as_they_were: bool = False) -> Timed:
        """`as_they_were` leaves the finished steps standing for themselves alone."""
        time_spec = self._time_spec
        if time_spec.measure == "time" and not time_spec.has_elapsed:
            length = _time_passed(_Took(np.array(time_spec.time_of_a_step), 0.0), self._rate_while_passing)
            return replace(steps, reward=steps.reward * length)
        if not time_spec.has_elapsed:
            return steps
        took = self._took(steps, is_stretched=not as_they_were)
        is_known = np.isfinite(took.time)
        if self.waiting is not None and not as_they_were:
            steps = self.waiting.reweighted(steps, self.waiting.km_weight)
        if self._has_factors:
            factor = np.where(is_known, _factor(took, self._rate), self._usual_factor[steps.state])
            steps = replace(steps, factor=factor)
            if time_spec.pays_on_arrival:
                factor = np.where(factor > _LEAST_FACTOR, factor, 0.0)
                steps = replace(steps, reward=factor * steps.reward)
                if isinstance(steps, Transitions) and steps.spread is not None:
                    steps.spread = factor**2 * steps.spread
        if not time_spec.pays_by_time:
            return steps
        rate = self._rate_while_passing
        pay = self._pay_for_time(steps)
        steps = replace(steps, reward=np.where(is_known, pay * _time_passed(took, rate), 0.0), has_reward=is_known)
        if isinstance(steps, Transitions):
            steps.spread = np.where(is_known, steps.count * pay**2 * took.variance * np.exp(-2 * rate * took.time), 0.0)
        return steps

    def ahead_of(self, waiting: Steps, values: Floats, *, from_now: bool) -> Rest:
        """Go by how long some steps have taken so far. Count from the step's row, or `from_now`."""
        assert self.waiting is not None
        assert waiting.elapsed is not None
        moves = self._transitions
        place, of_moves = self.waiting.place(waiting), self.waiting.place(moves)
        cell = self.waiting.first_ahead(place, waiting.elapsed)
        took = self._took(moves)
        # Counting from the start of each cell's own band would need a sum for each, so the wait is taken off after.
        rate = self._rate * self._has_factors

        def of_each(by_cell: Floats) -> Floats:
            return np.where(place.is_waiting, by_cell[cell], np.nan)

        mean_ahead = partial(self.waiting.mean_ahead, moves, of_moves)

        is_of_time = self._time_spec.pays_by_time
        factor = _factor(took, rate)
        of_next = factor * at_next_state(values, moves.outcome)
        of_step = _time_passed(took, rate) if is_of_time else factor * moves.reward * moves.has_reward
        onward, paid = of_each(mean_ahead(of_next)), of_each(mean_ahead(of_step))
        # Those means hold from where a step entered the tail, in which the time already taken says nothing more.
        before = _Took(waiting.elapsed - place.overdue, 0.0)
        so_far = _Took(np.array(self._time_spec.overhang) if from_now else waiting.elapsed, 0.0)
        rebased = _factor(so_far, rate) / _factor(before, rate)
        if not is_of_time:
            shown = of_each(mean_ahead(moves.has_reward.astype(np.float64)))
            reward = rebased * ratio(paid, shown, np.nan)
            return Rest(rebased * onward, reward)
        waited = _time_passed(before, rate)
        time = _time_passed(so_far, rate) + rebased * np.maximum(paid - waited, 0)
        return Rest(rebased * onward, time * self._pay_for_time(waiting))

    def _pay_for_time(self, steps: Steps | Transitions) -> Floats | float:
        return 1.0 if self._time_spec.reward_per is None else steps.reward * self._time_spec.rate_scale

    @property
    def _rate_while_passing(self) -> float:
        """With no `--per`, the discount is for a step, and all of a step's time counts alike."""
        return self._rate * (self._time_spec.per is not None)

    def _took(self, steps: Steps | Transitions, *, is_stretched: bool = True) -> _Took:
        assert steps.elapsed is not None
        time = np.where(steps.outcome >= 0, steps.elapsed, np.nan)
        variance: Floats | float = 0.0
        if isinstance(steps, Transitions) and steps.elapsed_spread is not None:
            variance = ratio(steps.elapsed_spread, steps.count)
        if self.waiting is None or not is_stretched:
            return _Took(time, variance)
        place = self.waiting.place(steps)
        stretch = self.waiting.stretch[place.cell]
        return _Took(time + place.overdue * (stretch - 1), variance * stretch**2)

    def _mean_by_state(self, amounts: Floats) -> Floats:
        count = self._transitions.count * np.isfinite(amounts)
        totals = sum_by(self._transitions.state, count * np.nan_to_num(amounts), self._size)
        counts = sum_by(self._transitions.state, count, self._size)
        return ratio(totals, counts, float(ratio(totals.sum(), counts.sum(), 1.0)))


def step_discount(time_spec: TimeSpec, discount: float) -> float:
    """What applies to every step alike, beside any factor of its own."""
    if time_spec.discounts_elapsed:
        return 1.0
    return float(discount**time_spec.time_of_a_step)


def as_paid(steps: Timed, time_spec: TimeSpec) -> Timed:
    """Take the discount for the wait back out of rewards on arrival."""
    if not time_spec.pays_on_arrival or steps.factor is None:
        return steps
    return replace(steps, reward=steps.reward / steps.factor)


@dataclass(frozen=True, eq=False)
class InTime:
    """Evidence that is ready to be fitted under a discount and a horizon."""

    evidence: Evidence
    criterion: Criterion
    timing: Timing

    @property
    def step_discount(self) -> float:
        return step_discount(self.evidence.time_spec, self.criterion.discount)

    @property
    def must_end(self) -> bool:
        """Whether a loop that pays for ever has no finite sum."""
        return self.criterion.discount == 1 and self.criterion.horizon is None


def in_steps(criterion: Criterion, time_spec: TimeSpec) -> Criterion:
    criterion = criterion.under(time_spec)
    if criterion.spans and time_spec.is_of_purchases:
        raise InputError(f"Here `--horizon` has to be a whole number of periods of `--every {time_spec.every}`.")
    if criterion.spans and not time_spec.is_of_payments:
        raise InputError(
            "For changes of status, `--horizon` is a length of time, which a plain chain cannot keep. That rules out "
            "`--method`, `--types`, actions, `attribute` and `credit`. Leave those out, or use a `--discount` with "
            "`--per` in place of the horizon."
        )
    return criterion


def in_time(evidence: Evidence, criterion: Criterion) -> InTime:
    time_spec = evidence.time_spec
    if time_spec.is_of_checkups:
        time_spec.check_steps_are_alike("This question")
    criterion = in_steps(criterion, time_spec)
    counts_steps = criterion.horizon and not criterion.spans
    if time_spec.discounts_elapsed and not time_spec.pays_by_time and criterion.discount == 1 and counts_steps:
        raise InputError(
            f"`--horizon` counts steps, and `--per` only says what the discount applies to. For a horizon in time, use "
            f"`--rows changes` or `--every {time_spec.per}` in place of `--per`."
        )
    timing = Timing(time_spec, evidence.transitions, evidence.states.absorbing.is_terminal, criterion.discount)
    if time_spec.measure is None and not time_spec.has_elapsed:
        return InTime(evidence, criterion, timing)
    transitions = timing.transitions()
    sample = evidence.sample
    if sample is not None:
        sample = replace(sample, steps=timing.applied(sample.steps))
    return InTime(replace(evidence, transitions=transitions, sample=sample, retimed=timing.applied), criterion, timing)
