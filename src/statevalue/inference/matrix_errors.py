"""The perturbations of one fitted matrix: those of the log itself, and those of the priors."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, gathered, ratio, sum_by
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.counts.transitions import Transitions
from statevalue.inference import priors
from statevalue.inference.errors import ChainErrors, Replayed
from statevalue.inference.intervals import CHANCE, UNBOUNDED
from statevalue.inference.limits import RewardWatch
from statevalue.inference.long_logs import StreamedReweighting, draws_by_episode
from statevalue.inference.perturbations import Backup, Perturbation, Shifts
from statevalue.inference.priors import BackupPriors, Directions, Moments, PseudoSteps, Spread, UnseenEvents
from statevalue.inference.replay import Influence, Powers, replay
from statevalue.inference.replicates import EpisodeReplicates, StepReplicates
from statevalue.inference.reweighting import DRAWS_IN_CACHE, Derivatives, Reweighting, RowMix, WeightChanges
from statevalue.inference.uncertain import GROSS, REACH, Estimator, Role
from statevalue.inference.untried import Guesses
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import ENDED, Steps
from statevalue.markov.edges import main_terminals
from statevalue.markov.matrix import TransitionMatrix
from statevalue.solvers.per_state import scales_of


@dataclass(frozen=True, eq=False)
class Observed:
    """What a matrix was fitted to. Its rows are states or, with `state_of_row`, pairs of a state and an action."""

    transitions: Transitions
    episodes: Callable[[], Episodes | None]  # replays them
    absorbing: Absorbing
    terminals_pay_nothing: bool = False  # whatever their rows show
    state_of_row: Ints | None = None
    is_deterministic: bool = False  # the log shows that nothing is left to chance

    @classmethod
    def of(cls, evidence: Evidence) -> Self:
        absorbing = evidence.states.absorbing
        return cls(evidence.transitions, evidence.episodes, absorbing, evidence.time_spec.terminals_pay_nothing)

    def batches(self) -> Iterable[Steps]:
        episodes = self.episodes()
        assert episodes is not None
        return episodes.batches


class Replicates(NamedTuple):
    steps: StepReplicates
    by_step: Estimator
    episodes: EpisodeReplicates | None


class MatrixErrors:
    """Builds the perturbations of one matrix."""

    def __init__(
        self,
        replicates: Replicates,
        observed: Observed,
        matrix: TransitionMatrix,
        mix: RowMix | None,
        *,
        is_given_survival: bool,
    ) -> None:
        self._replicates = replicates
        self._observed = observed
        self._matrix = matrix
        self._given_mix = mix
        self._mix = mix or RowMix(np.arange(len(matrix)), np.ones(len(matrix)), np.zeros(len(matrix), bool))
        self._is_given_survival = is_given_survival
        self._state = np.arange(len(matrix)) if observed.state_of_row is None else observed.state_of_row
        weighs_rewards = observed.transitions.weighs_rewards
        self._derivatives = Derivatives(matrix, weighs_rewards=weighs_rewards, is_given_survival=is_given_survival)

    @cached_property
    def of_the_log(self) -> list[Perturbation]:
        """The reweightings of the log's own steps: by step and then, if there are episodes, by episode."""
        steps, by_step, episodes = self._replicates
        transitions = self._observed.transitions
        draws = partial(_draws_by_step, self._derivatives, transitions, steps)
        found: list[Perturbation] = [self._reweighting(by_step, draws, 2 * len(transitions))]
        if episodes is not None:
            draws = partial(draws_by_episode, self._derivatives, self._observed.batches, episodes)
            by_episode = self._reweighting(episodes.estimator, draws, transitions.count.sum())
            if not by_episode.fits_in_memory and self._given_mix is None:
                by_episode = StreamedReweighting(self._derivatives, self._observed.batches, episodes)
            found.append(by_episode)
        return found

    def of_steps(self, estimator: Estimator, steps: PseudoSteps, replicate: Ints) -> list[Perturbation]:
        if not len(steps.row):
            return []
        draws = WeightChanges.of_steps(
            steps.row, steps.outcome, replicate, steps.steps, self._matrix.successors.marginal_factor
        )
        return [self._reweighting(estimator, lambda: [draws], len(draws))]

    def errors(
        self, backup: Backup, rounding: Floats | float, level: float | None, guesses: Guesses | None
    ) -> ChainErrors:
        matrix, observed, mix = self._matrix, self._observed, self._mix
        of_rows = backup if self._given_mix is None else replace(backup, matrix=matrix)
        unit = backup.unit
        influence = Influence(self._derivatives, of_rows, self._given_mix, unit)
        errors = ChainErrors(self.of_the_log)
        pays = sum_by(self._state, ~matrix.is_exact, len(observed.absorbing)) > 0
        rewards = RewardWatch(observed.absorbing.is_terminal & ~pays, len(matrix))
        powers = self._replay(influence, rewards, errors, backup)
        errors.limits = CHANCE if observed.absorbing.has_goal else rewards.limits
        is_chance = errors.limits == CHANCE

        sizes = scales_of(np.abs(matrix.shown_reward) + matrix.successors.mean(np.abs(backup.next_values)))
        moments = Moments.of(matrix.totals.known * self._is_estimated, powers, (4 * rounding + 1e-14 * sizes) / unit)
        may_vary = (is_chance and not observed.is_deterministic) or matrix.closed_classes.spurious.any()
        errors.shows_spread = bool(moments.varies.any() or may_vary)
        added: list[Perturbation] = []
        if errors.shows_spread:
            unseen = self._unseen_events(backup, of_rows, moments.event, is_chance=is_chance)
            found = BackupPriors.of(influence, powers, moments, self._is_estimated, mix, unseen)
            errors.variance_of_a_step = found.variance_of_a_step * unit**2
            sources = self._replicates.steps.first_prior
            added += self._of_priors(found.stderr, found.reach, influence, sources, is_chance=is_chance)
            if self._given_mix is not None:
                added += self._of_whole_states(backup, found.of_states, is_chance=is_chance)
        if guesses is not None:
            # A state with no steps at all has its prior already, unless the log shows no spread to take it from.
            if_unknown = 0.0 if errors.shows_spread else 1.0
            untried = np.where(backup.matrix.is_unknown, if_unknown, guesses.untried)
            added.append(self._of_guesses(*guesses._replace(untried=untried).errors(of_rows, moments)))
        added += self.of_rarest_endings(backup, level)
        if errors.limits == UNBOUNDED:
            gross = np.where(matrix.is_exact, 0.0, rewards.sizes(matrix.reward, matrix.visits))
            errors.balance = float(ratio(matrix.visits @ matrix.reward, matrix.visits @ gross))
            added += self._shifts(GROSS, gross - matrix.reward, np.zeros(len(matrix), int), counts_rewards=True)
        errors.perturbations = [*errors.perturbations, *added]
        return errors

    def of_rarest_endings(self, backup: Backup, level: float | None) -> list[Perturbation]:
        """Make the intervals reach to the longest stays in spurious classes."""
        matrix = backup.matrix
        if level is None or not matrix.closed_classes.spurious.any():
            return []
        rows, change, number = priors.rarest_endings(matrix, backup.discount, level)
        tail = Estimator(int(number.max()) + 1, Role.TAIL)
        if self._given_mix is not None:  # the classes are of states, and the steps are those of actions
            return [Shifts(tail, rows, number, -change * backup.discount * backup.mean_next[rows])]
        fewer = PseudoSteps(rows, np.full(len(rows), ENDED), change * matrix.totals.known[rows])
        return self.of_steps(tail, fewer, number)

    def _replay(self, influence: Influence, rewards: RewardWatch, errors: ChainErrors, backup: Backup) -> Powers:
        """Counts stand in for the steps that were not kept."""
        transitions = self._observed.transitions
        episodes = self._observed.episodes()
        if episodes is not None:
            powers, by_episode = replay(
                episodes.batches, influence, rewards, self._replicates.episodes, self._given_mix
            )
            if self._replicates.episodes is not None:
                errors.replayed = Replayed(backup, errors.perturbations[-1], by_episode)
        if episodes is None or episodes.share < 1 or episodes.copies is not None:
            powers = influence.powers_of(transitions)
            rewards.see_counts(transitions, has_seen_a_sample=episodes is not None)
        return powers

    @cached_property
    def _is_estimated(self) -> Flags:
        matrix = self._matrix
        is_estimated = ~matrix.is_exact & ~priors.is_at_rest(matrix, self._state)
        if self._observed.absorbing.has_goal or self._observed.terminals_pay_nothing:
            is_estimated &= ~matrix.is_terminal
        return np.asarray(is_estimated)

    def _unseen_events(self, backup: Backup, of_rows: Backup, event: float, *, is_chance: bool) -> UnseenEvents:
        """The sizes are in the backup's unit, as that of the log's `event` is."""
        mix, unit = self._mix, backup.unit
        if self._is_given_survival:  # it cannot end, so it may only move to a state like any other
            elsewhere = self._matrix.successors.marginal_mean(backup.next_values)
            change = backup.discount * np.abs(mix.mean(of_rows.mean_next) - elsewhere) + 1e-200 * backup.unit
            return UnseenEvents(change / unit, 0 * change, 0 * change)
        never_paid = (mix.mean(np.abs(self._matrix.reward)) == 0) & (backup.matrix.reward == 0)
        return UnseenEvents.of_values(np.abs(backup.values), never_paid, event, unit, is_chance=is_chance)

    def _of_whole_states(self, backup: Backup, spread: Spread, *, is_chance: bool) -> list[Perturbation]:
        """Under a policy, some priors belong to no action: those of a state with no steps, and of guessed endings."""
        matrix = backup.matrix
        stderr, reach = priors.of_whole_states(backup, spread)
        if not stderr.any():
            return []
        observed = replace(self._observed, state_of_row=None)
        states = MatrixErrors(self._replicates, observed, matrix, None, is_given_survival=False)
        influence = Influence(states._derivatives, backup, None, backup.unit)
        return states._of_priors(stderr, reach, influence, self._replicates.steps.of_states, is_chance=is_chance)

    def _of_guesses(self, own: Floats, shared: Floats) -> Shifts:
        steps, by_step, _ = self._replicates
        replicate, sign = steps.hashed(np.append(steps.of_guesses, np.full(len(own), steps.of_all_guesses)))
        amounts = sign * np.append(own, shared)
        used = np.flatnonzero(amounts)
        return Shifts(by_step, used % len(own), replicate[used], amounts[used])

    def _of_priors(
        self, stderr: Floats, reach: Floats, influence: Influence, sources: Ints, *, is_chance: bool
    ) -> list[Perturbation]:
        matrix, absorbing = self._matrix, self._observed.absorbing
        ways_to_end: list[int] = []
        if not self._is_given_survival:
            ways_to_end += main_terminals(matrix.totals.moves, absorbing.is_terminal).tolist()
            ways_to_end += main_terminals(matrix.totals.moves, absorbing.is_goal).tolist()[:1]
            if is_chance or matrix.totals.ended @ ~matrix.is_terminal:
                ways_to_end.append(ENDED)
        directions = Directions(influence, ways_to_end, most_steps=np.inf if absorbing.has_goal else 1.0)
        each_its_own = self._replicates.steps.hashed(sources)
        one_way = (np.zeros(len(matrix), int), np.ones(len(matrix)))
        perturbations = []
        for estimator, amounts, (replicate, sign) in [
            (self._replicates.by_step, stderr, each_its_own),
            (REACH, reach, one_way),
        ]:
            steps, left = directions.split(amounts)
            perturbations += self.of_steps(
                estimator, steps._replace(steps=steps.steps * sign[steps.row]), replicate[steps.row]
            )
            counts_rewards = influence.backup.counts_rewards
            perturbations += self._shifts(
                estimator, left * sign * influence.unit, replicate, counts_rewards=counts_rewards
            )
        return perturbations

    def _shifts(
        self, estimator: Estimator, amounts: Floats, replicate: Ints, *, counts_rewards: bool
    ) -> list[Perturbation]:
        rows = np.flatnonzero(amounts * self._mix.share)
        if not rows.size:
            return []
        shifts = (amounts * self._mix.share)[rows]
        return [Shifts(estimator, self._mix.state[rows], replicate[rows], shifts, counts_rewards)]

    def _reweighting(
        self, estimator: Estimator, draws: Callable[[], Iterable[WeightChanges]], count: float
    ) -> Reweighting:
        return Reweighting(estimator, self._derivatives, draws, count, self._given_mix)


def _draws_by_step(
    derivatives: Derivatives, transitions: Transitions, replicates: StepReplicates
) -> Iterator[WeightChanges]:
    """A count of n varies by √n, as a Poisson count does, and the sum of its rewards by their spread."""
    factor = priors.bessel_factors(derivatives.matrix.totals.known)
    for start in range(0, len(transitions), DRAWS_IN_CACHE):
        piece = slice(start, start + DRAWS_IN_CACHE)
        own, source = transitions.take(piece), replicates.first_source[piece]
        assert own.spread is not None
        own_factor = gathered(factor, own.state)
        replicate, sign = replicates.hashed(source)
        yield derivatives.draws(own, replicate, sign * np.sqrt(own.count * own_factor))
        varied = np.flatnonzero(own.spread > 0)
        if varied.size:
            replicate, sign = replicates.hashed(source[varied] + 1)
            amount = sign * np.sqrt((own.spread * own_factor)[varied])
            yield derivatives.reward_draws(own.take(varied), replicate, amount)
