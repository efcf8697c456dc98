"""What sets each open episode of a chain of steps apart: its class, its covariates and its silence."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, ratio
from statevalue._support.graphs import Sparse
from statevalue.counts.evidence import Evidence
from statevalue.inference.intervals import Limits
from statevalue.inference.uncertain import Uncertain
from statevalue.models.chain import Chain
from statevalue.models.fit import Fit
from statevalue.models.outlook import UNKNOWN, Outlook

_ROUNDING = 1e-6


class Due(NamedTuple):
    """When episodes' next payments come. Those with the same plan and silence share a row."""

    chance: Sparse  # by row and coming unit of time
    row: Ints  # by episode


class OpenEpisodes:
    """The arrays have a row for each, and some a column for each class. None depends on the horizon."""

    def __init__(self, evidence: Evidence, fit: Fit, outlook: Outlook) -> None:
        assert evidence.current is not None
        self._evidence, self._outlook, self._last, self._fit = evidence, outlook, evidence.current.steps, fit
        self._is_silent = (outlook.kind == UNKNOWN) & (evidence.gaps is not None)
        self._pending = self._still_possible(None)
        self._profile: Ints | int = 0
        if fit.profiles is not None:
            self._covariates = fit.profiles.fit.rows.matrix_of(self._last)
            self._profile = fit.profiles.population.profiles.nearest(self._covariates)
        self.weights = self.weights_under(fit.chain)
        self.going_on: Floats = self.weights * self._survival(fit.chain) * self._pending[:, None]
        self.share_left: Floats = self.weights.sum(axis=1) * self._pending  # of what it had with no silence

    def rows_in(self, chain: Chain) -> Ints:
        """Each episode's internal state in each class."""
        states = chain.states
        copy = np.arange(states.classes) * states.profiles + np.expand_dims(self._profile % states.profiles, -1)
        return np.asarray(copy * states.size + self._outlook.state[:, None])

    def with_own_covariates(self, values: Floats, under: Callable[[Chain], Floats], limits: Limits) -> Floats:
        """Correct what `under` gave at each episode's profile, for how far its own covariates are from that."""
        chains = self._fit.profiles
        if chains is None:
            return values
        return chains.population.profiles.own_figures(
            self._covariates, values, lambda points: under(chains.at(points)), limits
        )

    def weights_under(self, chain: Chain) -> Floats:
        """Each class's chance before the silence, over the chance of that silence.

        Times what such a class would still bring after so long, it gives the posterior expectation.
        """
        prior, going_on = self._classes(chain), self._survival(chain)
        return ratio(prior, (prior * (1 - going_on + going_on * self._pending[:, None])).sum(axis=1, keepdims=True))

    @cached_property
    def active(self) -> Floats:
        """For payments, a move to a terminal state is no further payment."""
        gaps, active = self._evidence.gaps, self.going_on.sum(axis=1)
        if gaps is not None and self._evidence.time_spec.is_of_payments:
            paying = self._still_possible(gaps.weighted(1.0 * ~self._evidence.states.absorbing.is_terminal))
            active *= ratio(paying, self._pending)
        return np.where(self.is_unknown, np.nan, np.clip(active, 0, 1))

    @property
    def is_unknown(self) -> Flags:
        """Marks those on a plan that the log cannot value."""
        is_unknown = self._is_silent & self._fit.plain.matrix.is_unknown[self._last.state]
        return np.asarray(is_unknown & self._evidence.time_spec.is_of_payments)

    def share_ahead(self, values: Floats) -> Floats:
        """How much of the worth of what could follow an episode's last row is still possible after its silence."""
        return self._still_possible(self._chances(values))

    def regained(self, discount: float) -> Floats:
        """A discount for elapsed time runs from the end of the log, and not from the last row."""
        gaps, time_spec = self._evidence.gaps, self._evidence.time_spec
        if gaps is None or not time_spec.discounts_elapsed or discount == 0:
            return np.ones(len(self._last))
        silence = np.minimum(gaps.silence(self._last), gaps.edges[-1]) * self._is_silent
        return np.asarray(discount ** -(silence / time_spec.unit))

    def due(self, values: Floats, unit: float, units: int, early: float = 0.0) -> Due:
        """Share `share_ahead` among so many coming units of time, the first of which began so much `early`."""
        gaps = self._evidence.gaps
        assert gaps is not None
        # A complex number sorts as a pair does. Those who are known to go on are all alike.
        pairs = np.where(self._is_silent, gaps.group[self._last.state] + 1j * gaps.silence(self._last), -1)
        _, first, row = np.unique(pairs, return_index=True, return_inverse=True)
        some = self._last.take(first)
        chance = self._chances(values)[gaps.group[some.state]]
        chance = chance * (np.arange(len(gaps.edges)) >= gaps.bands_past(some)[:, None])
        slot = np.ceil((gaps.edges - gaps.silence(some)[:, None] + early) / unit - _ROUNDING).astype(np.int64) - 1
        at_once = ~self._is_silent[first]
        chance[at_once], slot[at_once] = 1 / len(gaps.edges), 0
        own, band = np.nonzero((chance > 0) & (slot < units))
        return Due(sp.csr_array((chance[own, band], (own, np.maximum(slot[own, band], 0))), (len(first), units)), row)

    def _classes(self, chain: Chain) -> Floats:
        """An episode outside the sample is like the sample's open ones in its state, unless the log is replayed."""
        members, sample, last = chain.states.members, self._evidence.sample, self._last
        if members is None or sample is None:
            return np.ones((len(last), 1))
        chances = Uncertain.of(chain.states.still_open).value[self.rows_in(chain)]
        chances /= chances.sum(axis=1, keepdims=True)
        is_fitted = self._fit.profiles or (self._fit.classes and chain.matrix is self._fit.chain.matrix)
        if is_fitted and self._evidence.log and not sample.is_whole:
            chances = self._replayed
        place = np.minimum(np.searchsorted(sample.codes, last.episode), sample.episodes - 1)
        return np.where((sample.codes[place] == last.episode)[:, None], members[place], chances)

    @cached_property
    def _replayed(self) -> Floats:
        from statevalue.models.classes.posteriors import posteriors_of  # many runs never need it

        if self._fit.profiles is not None:
            return self._fit.profiles.classes_of(self._last, np.asarray(self._profile))
        assert self._fit.classes is not None
        return posteriors_of(self._fit.classes, self._last)

    def _survival(self, chain: Chain) -> Floats:
        going_on = chain.matrix.with_classes_open().going_on[self.rows_in(chain)]
        return np.where((self._outlook.kind == UNKNOWN)[:, None], going_on, 1.0)

    def _chances(self, values: Floats) -> Floats:
        gaps = self._evidence.gaps
        if gaps is None:
            return np.zeros(0)
        weights = gaps.weighted(np.abs(np.nan_to_num(values)))
        totals = weights.sum(axis=1, keepdims=True)
        return np.where(totals > 0, ratio(weights, totals), gaps.chance)

    def _still_possible(self, chance: Floats | None) -> Floats:
        gaps = self._evidence.gaps
        if gaps is None:
            return np.ones(len(self._last))
        return np.where(self._is_silent, gaps.pending(self._last, chance), 1.0)
