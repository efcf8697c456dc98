"""A semi-Markov chain with covariates: a copy of the plain one for each profile, with its hazards scaled.

The plain hazard in a band is that of the stays which are at risk in it. So a profile's is that times its own risk, over
their mean risk. Where age matters, all this is by node of age, since the mix of episodes changes with age too.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.inference.constants import REFITS
from statevalue.logs.steps import Steps
from statevalue.models.durations.bands import survival
from statevalue.models.durations.chain import DurationChain
from statevalue.models.durations.cox import FARTHEST, cox_regression
from statevalue.models.durations.model import DurationModel
from statevalue.models.durations.risk_sets import RiskSets, nodes_in
from statevalue.models.durations.sojourns import Sojourns
from statevalue.models.durations.tails import TAIL_BANDS, hastened
from statevalue.models.regression.cells import Cells
from statevalue.models.regression.design import Setting
from statevalue.models.regression.ratios import Ratios
from statevalue.models.regression.rewards import RewardRegression
from statevalue.models.regression.sampled import Moves, SampledRows

# For speed. There are as many profiles as make so many moves in all, within these limits.
_MOVES, _PROFILES = 20_000, (4, 32)


class ProfileDurations:
    def __init__(self, evidence: Evidence, model: DurationModel, settings: Sequence[Setting] = ({},)) -> None:
        """With several `settings`, each has profiles of its own, and a new episode is one in each."""
        self.rows = rows = SampledRows(evidence)
        self._model, plain = model, model.layout
        sojourns = Sojourns.of(rows.steps, evidence.time_spec)
        seen = Cells.seen(sojourns.state, sojourns.outcome, model.absorbing)
        cells = seen.take(seen.affordable(np.ones(len(seen), bool)))
        nodes = nodes_in(model, len(sojourns))
        self.moves = Moves(cox_regression(cells, sojourns, nodes, rows), cells) if len(cells) else None
        self.rewards = self._rewards(sojourns)
        self._estimate = self.moves.regression.maximum[0] if self.moves else np.zeros(0)
        self._slopes = self._slopes_of(self._estimate)
        self._cell = cells.find(plain.state[plain.row], plain.outcome)
        self.risk_sets = RiskSets.of(model, sojourns, rows.matrix, cells, self._slopes)

        most = int(np.clip(_MOVES // (len(plain.slot) * len(settings) + 1), *_PROFILES))
        self.population = rows.population(self.moves, self._estimate, self.rewards, most, settings)
        is_new = rows.is_first & (rows.sample.first_states >= 0)[rows.steps.episode]
        enters = rows.is_first | first_of_runs(sojourns.state) | np.roll(rows.steps.closes, 1)
        entering, starting = (self.population.shares(sojourns.state, which, model.size) for which in (enters, is_new))
        self.layout = plain.with_copies(entering, starting)
        self._profile = self.layout.copy
        self._row = plain.first_row[self.layout.state] + self.layout.node  # in the plain layout

    def profile_of(self, steps: Steps) -> Ints:
        return self.population.profiles.nearest(self.rows.matrix_of(steps))

    def applied_to(self, plain: DurationChain, refit: int | None = None, points: Floats | None = None) -> DurationChain:
        """The coefficients are those of a `refit`, if that is given, and the profiles are at other `points`."""
        points = self.population.points if points is None else points
        layout, row = self.layout, self._row
        slopes = self._slopes if refit is None else self._slopes_of(self._refitted[0][:, refit])
        log_mean = self.risk_sets.log_mean + np.einsum(
            "mt,mt->m", self.risk_sets.terms, (slopes - self._slopes)[self._cell]
        )
        risk = np.exp(np.clip((points @ slopes.T)[:, self._cell] - log_mean, -FARTHEST, FARTHEST))
        scaled = (plain.chance * risk).ravel()

        by_slot = plain.by_slot.reshape(len(plain.never), -1)
        hazard = ratio(by_slot, np.cumsum(by_slot[:, ::-1], axis=1)[:, ::-1] + plain.never[:, None])[row]
        of_slots = layout.by_slot(scaled).reshape(hazard.shape)
        factor, tail = ratio(of_slots, by_slot[row], 1.0), slice(1 - TAIL_BANDS, None)
        in_tail = hastened(hazard[:, tail], ratio(of_slots[:, tail].sum(axis=1), by_slot[row, tail].sum(axis=1), 1.0))
        with np.errstate(divide="ignore"):  # every stay leaves the last band
            hazard = -np.expm1(np.log1p(-np.minimum(hazard, 1)) * factor)
        hazard[:, tail] = in_tail
        lasting = survival(np.pad(hazard, ((0, 0), (0, 1)))) * plain.staying[row, None]
        chance = scaled * ratio(lasting[:, :-1] * hazard, of_slots).ravel()[layout.slot]
        chain = replace(
            plain,
            layout=layout,
            chance=chance,
            never=lasting[:, -1] * (plain.never > 0)[row],
            entry=plain.entry[row],
            rate=plain.rate[row],
            arrival=np.tile(plain.arrival, len(points)),
            at_risk=plain.at_risk.reshape(len(plain.never), -1)[row].ravel(),
        )
        if self.rewards is None:
            return chain
        change = self.rewards.change(points, None if refit is None else self._refitted[1][:, refit])
        times, plus = (each[self._profile, layout.state] for each in change)
        time_spec = self._model.time_spec
        if time_spec.reward_per is not None:
            return replace(chain, rate=chain.rate * times + plus * time_spec.rate_scale)
        if time_spec.pays_on_arrival:
            return replace(chain, arrival=chain.arrival * times[layout.row] + plus[layout.row] * (layout.outcome >= 0))
        return replace(chain, entry=chain.entry * times + plus)

    def ratios(self) -> list[Ratios]:
        return [self.rows.ratios("hazard ratio", self.moves, self.moves.regression.coefficients)] if self.moves else []

    def describe(self, summary: Summary) -> None:
        self.rows.describe(summary, self.moves, self.rewards)

    @cached_property
    def _refitted(self) -> tuple[Floats, Floats]:
        """The plain chain's own refits move each state's hazards and mean reward, so these move only the slopes."""
        of_moves = self.moves.regression.coefficients.refits() if self.moves else np.zeros((0, REFITS))
        return of_moves, self.rewards.refits(0.0) if self.rewards else np.zeros((0, REFITS))

    def _slopes_of(self, parameters: Floats) -> Floats:
        """By cell, with a last row for the moves that have none."""
        nothing = np.zeros((1, len(self.rows.design.terms)))
        return np.vstack([self.moves.regression.by_cell(parameters), nothing]) if self.moves else nothing

    def _rewards(self, sojourns: Sojourns) -> RewardRegression | None:
        time_spec, absorbing = self._model.time_spec, self._model.absorbing
        if absorbing.has_goal or time_spec.measure:
            return None
        shown = sojourns.count * sojourns.has_reward
        if time_spec.reward_per is not None:  # as in the plain chain's mean
            shown = shown * (sojourns.wait + 1e-9 * sojourns.wait.max()) * ~absorbing.is_terminal[sojourns.state]
        return self.rows.rewards(shown)


def with_covariates(
    evidence: Evidence, model: DurationModel, settings: Sequence[Setting]
) -> tuple[DurationModel, ProfileDurations]:
    """Also return the model, without any effects of age that the covariates explain."""
    profiles = ProfileDurations(evidence, model, settings)
    if not profiles.risk_sets.age_is_explained.any():
        return model, profiles
    model = DurationModel(evidence, profiles.risk_sets.age_is_explained)
    return model, ProfileDurations(evidence, model, settings)
