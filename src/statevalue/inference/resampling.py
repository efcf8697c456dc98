"""The errors of a chain of counts: by step and by episode, with the small-sample priors added once.

The variance by step is that of Mannor, Simester, Sun and Tsitsiklis (2007), "Bias and variance approximation in value
function estimates". The one by episode is the cluster-robust variance of Liang and Zeger (1986).
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from statevalue._support import progress
from statevalue._support.arrays import Flags, Floats, Ints, gathered, ratio, sum_by
from statevalue.counts.evidence import Episodes, Evidence
from statevalue.counts.transitions import Transitions
from statevalue.inference import priors
from statevalue.inference.constants import FEWEST_RETURNS
from statevalue.inference.errors import ChainErrors, Replayed
from statevalue.inference.intervals import CHANCE, UNBOUNDED
from statevalue.inference.limits import RewardWatch
from statevalue.inference.long_logs import StreamedReweighting, draws_by_episode
from statevalue.inference.perturbations import Backup, Perturbation, Shifts
from statevalue.inference.priors import BackupPriors, Directions, Moments, PseudoSteps, UnseenEvents
from statevalue.inference.replay import Influence, Powers, replay
from statevalue.inference.replicates import EpisodeReplicates, StartChanges, StepReplicates
from statevalue.inference.reweighting import Derivatives, Reweighting, RowMix, WeightChanges
from statevalue.inference.uncertain import GROSS, REACH, Estimator, Role
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import ENDED, Steps
from statevalue.markov.edges import main_terminals
from statevalue.markov.matrix import TransitionMatrix
from statevalue.solvers.per_state import scales_of

_DRAWS_IN_CACHE = 1 << 15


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


class _Replicates(NamedTuple):
    steps: StepReplicates
    by_step: Estimator
    episodes: EpisodeReplicates | None


class Resampling:
    """The replicates of one log. All errors that come from them are paired."""

    def __init__(
        self,
        observed: Observed,
        matrix: TransitionMatrix,
        discount: float,
        most_replicates: int,
        episodes: EpisodeReplicates | None = None,
    ) -> None:
        """`episodes` are those of what was observed, if they have been assigned already."""
        self.observed = observed
        self.matrix = matrix
        self._states = len(observed.absorbing)
        self.steps = StepReplicates(observed.transitions, len(matrix), self._states, most_replicates)
        self.episodes = episodes or EpisodeReplicates.of(
            observed.episodes, max(len(matrix), self._states), most_replicates
        )
        self.by_step = self._estimator_by_step(discount)
        self._replicates = _Replicates(self.steps, self.by_step, self.episodes)

    def _estimator_by_step(self, discount: float) -> Estimator:
        matrix = self.matrix
        most = np.inf if self.steps.is_exact else self.steps.replicates
        freedom = min(most, float(np.maximum(matrix.totals.known - 1, 0) @ ~matrix.is_exact))
        episodes = self.observed.episodes()
        if episodes is not None and self.episodes is not None:
            # However many steps there are, they make up only so many independent returns.
            discounted = matrix.visits.sum() * (1 - discount) + matrix.visits @ matrix.faded
            freedom = min(freedom, max(self.episodes.count / min(episodes.share, 1) - 1, discounted, FEWEST_RETURNS))
        description = "by step" if episodes is not None else "by step only, as too few whole episodes were kept"
        # A chance's variance follows from the chance itself.
        return Estimator(self.steps.replicates, description=description, freedom=freedom, freedom_of_chances=most)

    def start_draws(self, count: Floats, *, are_of_episodes: bool = True) -> dict[Estimator, StartChanges]:
        """The counts are those of these episodes' first states, or else independent of them."""
        draws = {self.by_step: StartChanges.independent(count, self.by_step, self.steps.of_starts)}
        episodes = self.observed.episodes()
        if self.episodes is not None and episodes is not None:
            estimator = self.episodes.estimator
            draws[estimator] = (
                self.episodes.start_draws(episodes) if are_of_episodes else StartChanges.independent(count, estimator)
            )
        return draws

    def of_states(self, own: Floats, shared: Floats) -> Shifts:
        """More errors in the states' backups: one of each state's `own`, and one that is `shared` by all."""
        states = np.arange(len(own))
        sources = np.append(self.steps.of_states, np.full(len(own), self.steps.of_all_states))
        replicate, sign = self.steps.hashed(sources)
        amounts = sign * np.append(own, shared)
        used = np.flatnonzero(amounts)
        return Shifts(self.by_step, np.tile(states, 2)[used], replicate[used], amounts[used])

    @cached_property
    def _own_rows(self) -> "_MatrixErrors":
        """Several horizons share what it keeps."""
        return _MatrixErrors(self._replicates, self.observed, self.matrix, None, is_given_survival=False)

    def errors_of_outcomes(self, backup: Backup, level: float | None, *, of_single_steps: bool = False) -> ChainErrors:
        """For a question with no reward or goal, whose priors are about what may happen, and not what it is worth."""
        progress.report("Error bars")
        rows = self._own_rows
        unseen = priors.other_outcomes(self.matrix)
        if not of_single_steps:
            unseen = priors.unseen_outcomes(
                self.matrix, main_terminals(self.matrix.totals.moves, self.matrix.is_terminal)
            )
        perturbations = [*rows.of_the_log, *rows.of_rarest_endings(backup, level)]
        for number, expected in enumerate(unseen):
            replicate, sign = self.steps.hashed(self.steps.first_prior[expected.row] + number)
            perturbations += rows.of_steps(
                self.by_step, expected._replace(steps=sign * np.sqrt(expected.steps)), replicate
            )
            perturbations += rows.of_steps(REACH, expected, 0 * expected.row)
        return ChainErrors(perturbations, start_draws=self.start_draws)

    def errors(
        self,
        backup: Backup,
        *,
        rounding: Floats | float = 0.0,
        level: float | None = None,
        mix: RowMix | None = None,
        reweighted: Observed | None = None,
        is_given_survival: bool = False,
    ) -> ChainErrors:
        """Return errors whose priors suit this backup, and so the values that it is of.

        `rounding` is the numerical error of its next values, which must not be taken for spread. With a `level`, the
        intervals reach to the longest stays in spurious classes. The backup's own rows may be a `mix` of those that
        were fitted, or a fit to the same steps `reweighted`.
        """
        progress.report("Error bars")
        rows = self._own_rows
        if backup.matrix is not self.matrix:
            matrix = backup.matrix if mix is None else self.matrix
            rows = _MatrixErrors(
                self._replicates, reweighted or self.observed, matrix, mix, is_given_survival=is_given_survival
            )
        return replace(rows.errors(backup, rounding, level), start_draws=self.start_draws)


class _MatrixErrors:
    """Builds the perturbations of one matrix."""

    def __init__(
        self,
        replicates: _Replicates,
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
        """The last is by episode, if there are episodes."""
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

    def errors(self, backup: Backup, rounding: Floats | float, level: float | None) -> ChainErrors:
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
            unseen = self._unseen_events(of_rows, unit, moments.event, is_chance=is_chance)
            found = BackupPriors.of(influence, powers, moments, self._is_estimated, mix, unseen)
            errors.variance_of_a_step = found.variance_of_a_step * unit**2
            added += self._of_priors(found, influence, is_chance=is_chance)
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

    def _unseen_events(self, backup: Backup, unit: float, event: float, *, is_chance: bool) -> UnseenEvents:
        """A state may yet lose all that it is worth or, if that is a chance, win. One that never paid may yet pay.

        The sizes are in the `unit`, as that of the log's `event` is.
        """
        mix = self._mix
        if self._is_given_survival:  # it cannot end, so it may only move to a state like any other
            elsewhere = self._matrix.successors.marginal_mean(backup.next_values)
            change = backup.discount * np.abs(mix.mean(backup.mean_next) - elsewhere) + 1e-200 * backup.unit
            return UnseenEvents(change / unit, 0 * change, 0 * change)
        worth = np.abs(mix.mean(backup.values))
        if is_chance:
            return UnseenEvents.of_chances(worth, unit)
        never_paid = mix.mean(np.abs(self._matrix.reward)) == 0
        return UnseenEvents(worth / unit, event * never_paid, worth / unit)

    def _of_priors(self, found: BackupPriors, influence: Influence, *, is_chance: bool) -> list[Perturbation]:
        matrix, absorbing = self._matrix, self._observed.absorbing
        ways_to_end: list[int] = []
        if not self._is_given_survival:
            ways_to_end += main_terminals(matrix.totals.moves, absorbing.is_terminal).tolist()
            ways_to_end += main_terminals(matrix.totals.moves, absorbing.is_goal).tolist()[:1]
            if is_chance or matrix.totals.ended @ ~matrix.is_terminal:
                ways_to_end.append(ENDED)
        directions = Directions(influence, ways_to_end, most_steps=np.inf if absorbing.has_goal else 1.0)
        each_its_own = self._replicates.steps.hashed(self._replicates.steps.first_prior)
        one_way = (np.zeros(len(matrix), int), np.ones(len(matrix)))
        perturbations = []
        for estimator, amounts, (replicate, sign) in [
            (self._replicates.by_step, found.stderr, each_its_own),
            (REACH, found.reach, one_way),
        ]:
            steps, left = directions.split(amounts)
            perturbations += self.of_steps(
                estimator, steps._replace(steps=steps.steps * sign[steps.row]), replicate[steps.row]
            )
            counts_rewards = influence.backup.counts_rewards
            perturbations += self._shifts(
                estimator, influence.unit * sign * left, replicate, counts_rewards=counts_rewards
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
    for start in range(0, len(transitions), _DRAWS_IN_CACHE):
        piece = slice(start, start + _DRAWS_IN_CACHE)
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
