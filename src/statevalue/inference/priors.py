"""The small-sample priors: what a state's own steps may be too few to show. They change intervals, never estimates.

An event is a step with a large TD error d, such as a rare purchase. Its size is √(Σd⁴ / Σd²), so that steps with
Σd² of so many events' worth vary like a Poisson count. Where every step is a little noisy, a third count as events.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.counts.transitions import Transitions
from statevalue.inference.constants import EVENTS_THAT_WOULD_SHOW, STEPS_TO_SHOW_REST, UNSEEN_EVENTS
from statevalue.inference.perturbations import Backup
from statevalue.inference.replay import Influence, Powers
from statevalue.inference.reweighting import Derivatives, RowMix
from statevalue.logs.steps import ENDED, SURVIVED
from statevalue.markov.matrix import TransitionMatrix

_MOST_TAILS = 32
_ROUNDING = 1e-9


class Moments(NamedTuple):
    """Sums of the TD errors d of each state's steps."""

    steps: Floats
    squares: Floats
    fourth_powers: Floats
    varies: Flags

    @classmethod
    def of(cls, steps: Floats, powers: Powers, rounding: Floats) -> Self:
        squares = steps**2 * powers.squares
        return cls(steps, squares, steps**4 * powers.fourth_powers, (steps > 1) & (squares > steps * rounding**2))

    @property
    def event(self) -> float:
        """The size of an event in all the states together."""
        return float(np.sqrt(ratio(self.fourth_powers.sum(), self.squares.sum())))


class UnseenEvents(NamedTuple):
    """The sizes of the events that each state may have, though it showed none."""

    if_constant: Floats  # for a state that never varied, or 0 for a typical event
    rare: Floats  # such as a first sale, for a state that varies only through its successors
    owed_to_rare: Floats  # how much of a step's worth such events make up, later on

    @classmethod
    def of_values(cls, worth: Floats, never_paid: Flags, event: float, unit: float, *, is_chance: bool) -> Self:
        """A state may yet lose all that it is worth, and one that never paid may yet pay the log's typical `event`.

        For a chance, the event is a win or a loss, whichever is the less likely.
        """
        if is_chance:
            size = np.maximum(worth, 1 - worth) / unit
            return cls(size, size, np.abs(np.minimum(worth, 1 - worth)) / unit)
        return cls(worth / unit, np.where(never_paid, event, 0.0), worth / unit)


class Spread(NamedTuple):
    variance: Floats  # of each state's mean
    reach: Floats  # what the events that are allowed for, and were not seen, would add to that mean


def spread_of(own: Moments, whole_log: Moments, unseen: UnseenEvents) -> Spread:
    """A state with few steps gets a prior worth one of the log's events. One with many speaks for itself.

    If it never varied, it may still have half an event. One step to another state must not take that away. So a state
    that led to only k rare events, even indirectly, may have 1 / (1 + k) of it, if the whole log has them that often.
    """
    unseen_event = unseen.if_constant
    steps, squares, _, varies = own
    freedom = np.maximum(steps - 1, 0)
    sample_variance = ratio(squares, freedom * steps)
    is_thin = np.zeros(len(steps), bool)
    if whole_log.varies.any():
        their_steps, their_squares, their_fourth_powers = (each[whole_log.varies] for each in whole_log[:3])
        events = np.sqrt(their_fourth_powers / their_squares)
        rate = np.average(their_squares / events**2 / their_steps, weights=their_squares)
        is_thin = (steps - 1) * rate < EVENTS_THAT_WOULD_SHOW
        unseen_event = np.where(unseen_event > 0, unseen_event, np.exp(np.log(events).mean()))
    reach = np.where(varies, 0.0, UNSEEN_EVENTS * unseen_event / np.maximum(steps, 1))
    variance = np.where(varies, sample_variance, reach**2 / UNSEEN_EVENTS)

    per_step = unseen.rare / np.maximum(steps, 1)
    expected = np.minimum(UNSEEN_EVENTS, steps * ratio(whole_log.squares.sum(), whole_log.steps.sum() * unseen.rare**2))
    rare_reach = expected * per_step / (1 + ratio(unseen.owed_to_rare, per_step))
    unshown = np.maximum(1 - ratio(variance, rare_reach * per_step, 1.0), 0) * varies
    variance = variance + unshown * rare_reach * per_step
    reach = reach + unshown * rare_reach
    if not is_thin.any():
        return Spread(variance, reach)

    event = whole_log.event
    pooled = whole_log.squares.sum() / np.maximum(whole_log.steps - 1, 0).sum()
    freedom = freedom + event**2 / pooled
    shrunk = np.maximum((squares + event**2) / freedom / np.maximum(steps, 1), sample_variance)
    return Spread(np.where(is_thin, shrunk, variance), np.where(is_thin, event / freedom, reach))


def bessel_factors(steps: Floats) -> Floats:
    """n / (n − 1), by which the sum of a mean's squared influences falls short of its variance."""
    return np.where(steps > 1, ratio(steps, steps - 1), 1.0)


@dataclass(frozen=True, eq=False)
class BackupPriors:
    """What the priors add to each row's backup, in the influence's unit."""

    stderr: Floats
    reach: Floats
    variance_of_a_step: Floats  # by state, with the priors
    of_states: Spread

    @classmethod
    def of(
        cls, influence: Influence, powers: Powers, own: Moments, is_estimated: Flags, mix: RowMix, unseen: UnseenEvents
    ) -> Self:
        """`own` has the moments of the rows, and `unseen` is by state.

        Under a policy, a state is judged as if it had so many steps of its own as would give the same variance.
        """
        state, share = mix.state, mix.share
        steps = ratio(np.ones(1), mix.mean(ratio(share, own.steps)))
        squares, fourth_powers = mix.mean(share * powers.squares), mix.mean(share**3 * powers.fourth_powers)
        varies = (steps > 1) & (mix.mean(own.varies) > 0)
        moments = Moments(steps, steps**2 * squares, steps**4 * fourth_powers, varies)
        of_states = spread_of(moments, own, unseen)
        variance, reach = of_states
        lacking = variance - mix.mean(share * powers.squares * bessel_factors(own.steps))
        lacking *= lacking > _ROUNDING * variance
        in_row = ratio(steps[state], own.steps, 1.0) * is_estimated
        added = lacking[state] * in_row + _of_imputation(influence.backup, influence.unit) * is_estimated
        of_a_step = variance * np.maximum(steps, 1) * (mix.mean(is_estimated) > 0)
        return cls(np.sqrt(added), reach[state] * share * in_row, of_a_step, of_states)


def of_whole_states(backup: Backup, spread: Spread) -> tuple[Floats, Floats]:
    """Return the standard errors and the reach of the priors that a state has under a policy, and its actions lack."""
    is_unknown = backup.matrix.is_unknown
    variance = _of_guessed_endings(backup, backup.unit)
    if is_unknown.any():
        variance = np.where(is_unknown, spread.variance + _of_imputation(backup, backup.unit), variance)
    return np.sqrt(variance), spread.reach * is_unknown


def variance_of_rows(backup: Backup, transitions: Transitions, rounding: float, *, is_chance: bool) -> Floats:
    """The variance by step of each row's own backup, with the priors. The counts alone give it."""
    matrix, unit = backup.matrix, backup.unit
    derivatives = Derivatives(matrix, weighs_rewards=transitions.weighs_rewards)
    powers = Influence(derivatives, backup, None, unit).powers_of(transitions)
    moments = Moments.of(matrix.totals.known * ~matrix.is_exact, powers, np.array(4 * rounding / unit + 1e-14))
    variance = _of_imputation(backup, unit)
    if moments.varies.any() or is_chance:
        worth = np.abs(backup.values)
        unseen = UnseenEvents.of_values(worth, matrix.reward == 0, moments.event, unit, is_chance=is_chance)
        variance += spread_of(moments, moments, unseen).variance
    return np.asarray(variance * unit**2 * (moments.steps > 0))


def is_at_rest(matrix: TransitionMatrix, state_of_row: Ints) -> Flags:
    """A state that was long seen only to stay and pay nothing is worth 0 under a discount, as it is under none."""
    totals = matrix.totals
    is_idle: Flags = (matrix.reward == 0) & (matrix.ending == 0) & (totals.moved >= STEPS_TO_SHOW_REST)
    rows = np.flatnonzero(is_idle)
    if rows.size:
        is_idle[rows] = totals.moves[rows, state_of_row[rows]] >= totals.moved[rows]
    return is_idle


def _of_imputation(backup: Backup, unit: float) -> Floats:
    """The variance from successors and endings that were not seen, and were filled in."""
    matrix = backup.matrix
    totals = matrix.totals
    successors = matrix.successors
    variance = _of_guessed_endings(backup, unit)
    unseen = backup.discount * matrix.going_on * successors.marginal_factor * (totals.moved == 0)
    if not unseen.any() and not matrix.is_unknown.any():
        return variance
    # The true successors may be worth anything that other states are.
    values = backup.next_values / unit
    mean = successors.marginal_mean(values)
    variance += successors.marginal_mean((values - mean) ** 2) * np.where(matrix.is_unknown, 1.0, unseen**2)
    # The state may also stay where it is, as often as others do, and go on earning its own reward.
    lost = (
        1
        - backup.discount
        + backup.discount * float((matrix.ending + matrix.faded) @ totals.known / totals.known.sum())
    )
    if backup.counts_rewards and lost and totals.moved.any() and totals.moves.shape[0] == totals.moves.shape[1]:
        staying = totals.moves.diagonal().sum() / totals.moved.sum()
        variance += (staying * unseen * (matrix.reward / unit / lost - mean)) ** 2
    return np.asarray(variance)


def _of_guessed_endings(backup: Backup, unit: float) -> Floats:
    return _variance_of_guessed_endings(backup.matrix) * (backup.discount * backup.mean_next / unit) ** 2


def _variance_of_guessed_endings(matrix: TransitionMatrix) -> Floats:
    """A prior worth one ending is as uncertain as it is large. The states of a class share that by their steps."""
    closed_classes = matrix.closed_classes
    known = matrix.totals.known * closed_classes.spurious
    in_class = sum_by(closed_classes.spurious_class + 1, known, 0)[closed_classes.spurious_class + 1]
    return closed_classes.prior_ending**2 * ratio(in_class, known) * (matrix.going_on < 1)


class PseudoSteps(NamedTuple):
    """Steps that the log does not have, and might have had."""

    row: Ints
    outcome: Ints
    steps: Floats


class Directions:
    """Gives a prior for a backup the form of steps, so that every other question sees it too.

    They take whichever way of ending moves the backup most. What so few steps cannot add is left to the rewards.
    """

    def __init__(self, influence: Influence, ways_to_end: list[int], most_steps: float) -> None:
        factor = influence.backup.matrix.successors.marginal_factor
        each = np.array([np.zeros(influence.rows), *(influence.of_outcome(way, factor) for way in ways_to_end)])
        best = np.abs(each).argmax(axis=0)
        self._outcome = np.array([ENDED, *ways_to_end])[best]
        self._per_step = np.choose(best, each)
        self._most_steps = most_steps

    def split(self, amounts: Floats) -> tuple[PseudoSteps, Floats]:
        """Return steps that add up to so much to each row's backup, and what they leave."""
        rows = np.flatnonzero(amounts * self._per_step)
        steps = np.clip(amounts[rows] / self._per_step[rows], -self._most_steps, self._most_steps)
        left = amounts.copy()
        left[rows] -= steps * self._per_step[rows]
        return PseudoSteps(rows, self._outcome[rows], steps), left * (left > _ROUNDING * amounts)


def unseen_outcomes(matrix: TransitionMatrix, terminals: Ints) -> list[PseudoSteps]:
    """A way to end that a state never showed may yet happen, as often as it does elsewhere and up to half a time.

    So may going on, in a state that always ended. The steps are the expected numbers, and so their variances too.
    """
    totals = matrix.totals
    known = totals.known * ~matrix.is_terminal

    def expected(count: Floats) -> Floats:
        rate = (count @ ~matrix.is_terminal) / totals.known.sum()
        return np.where(count == 0, np.minimum(UNSEEN_EVENTS, known * rate), 0.0)

    ending = np.maximum(expected(totals.ended), _variance_of_guessed_endings(matrix) * known**2)
    found = [_ending_or_not(ending, expected(totals.known - totals.ended))]
    for terminal in terminals:
        arrivals = expected(totals.moves @ (np.arange(len(matrix)) == terminal))
        rows = np.flatnonzero(arrivals)
        found.append(PseudoSteps(rows, np.full(len(rows), terminal), arrivals[rows]))
    return found


def other_outcomes(matrix: TransitionMatrix) -> list[PseudoSteps]:
    """A state that always did the same may yet do something else, half a time."""
    totals = matrix.totals
    is_constant = (np.diff(totals.moves.indptr) + (totals.ended > 0) == 1) & ~matrix.is_terminal
    ending = np.maximum(UNSEEN_EVENTS * is_constant, _variance_of_guessed_endings(matrix) * totals.known**2)
    return [_ending_or_not(ending * (totals.ended == 0), UNSEEN_EVENTS * is_constant * (totals.ended == totals.known))]


def _ending_or_not(endings: Floats, survivals: Floats) -> PseudoSteps:
    rows = np.flatnonzero(endings + survivals)
    return PseudoSteps(rows, np.where(endings[rows] > 0, ENDED, SURVIVED), (endings + survivals)[rows])


def rarest_endings(matrix: TransitionMatrix, discount: float, level: float) -> tuple[Ints, Floats, Ints]:
    """Return the rows of spurious classes, the changes in their chances of ending, and the number of each one's class.

    The endings become as rare as the prior allows. A lifetime is one over the rate of ending, so the changes are
    stretched to give its whole change.
    """
    rows = np.flatnonzero(matrix.closed_classes.spurious)
    ending = matrix.closed_classes.prior_ending[rows]
    rarest = -np.log((1 + level) / 2) * ending
    lost = 1 - discount + discount * matrix.faded[rows]
    stretch = (lost + discount * ending) / (lost + discount * rarest)
    _, number = np.unique(matrix.closed_classes.spurious_class[rows] % _MOST_TAILS, return_inverse=True)
    return rows, (rarest - ending) * stretch, number
