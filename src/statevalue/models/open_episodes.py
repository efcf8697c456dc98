"""What sets each open episode of a chain of steps apart: its class, its silence and its level of spending."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, ratio
from statevalue._support.graphs import Sparse
from statevalue.counts.evidence import Evidence
from statevalue.logs.steps import Steps
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.fit import Fit
from statevalue.models.outlook import UNKNOWN, Outlook
from statevalue.models.own_levels import own_levels

_ROUNDING = 1e-6


class OpenEpisodes:
    """The arrays have a row for each, and some a column for each class. None depends on the horizon."""

    def __init__(self, evidence: Evidence, fit: Fit, outlook: Outlook, last: Steps) -> None:
        self._evidence, self._outlook, self._last = evidence, outlook, last
        self._matrices = fit.classes.matrices if fit.classes else [fit.plain.matrix]
        self._plain = fit.plain.matrix
        self._is_silent = (outlook.kind == UNKNOWN) & (evidence.gaps is not None)
        prior = np.ones((len(last), 1))
        if fit.classes is not None:
            from statevalue.models.classes.posteriors import posteriors_of  # many runs never need it

            prior = posteriors_of(fit.classes, last)
        going_on = np.column_stack([each.with_classes_open().going_on[last.state] for each in self._matrices])
        going_on[outlook.kind != UNKNOWN] = 1.0
        still_to_come = going_on * self._pending(None)[:, None]
        # Each class's chance before the silence, over the chance of that silence. Times P(silence | class), or times
        # what such a class would bring after so long, it gives the posterior.
        self.weights: Floats = ratio(prior, (prior * (1 - going_on + still_to_come)).sum(axis=1, keepdims=True))
        self.active_by_class: Floats = self.weights * still_to_come
        self.active: Floats = np.clip(self.active_by_class.sum(axis=1), 0, 1)
        self.share_left: Floats = self.weights.sum(axis=1) * self._pending(None)  # of what it had with no silence
        self.levels = own_levels(evidence, fit.plain.matrix, last)

    @cached_property
    def level(self) -> Floats:
        """By episode and class. An episode's own level takes the place of its class's."""
        if self.levels is None:
            return np.ones(self.weights.shape)
        return np.asarray(
            self.levels.level[:, None] * ratio(_spends(self._plain), np.array(list(map(_spends, self._matrices))), 1.0)
        )

    @property
    def is_unknown(self) -> Flags:
        """Marks those on a plan that the log cannot value."""
        is_unknown = self._is_silent & self._plain.is_unknown[self._last.state]
        return np.asarray(is_unknown & self._evidence.time_spec.is_of_payments)

    def share_ahead(self, values: Floats) -> Floats:
        """How much of what could follow an episode's last row is still possible after its silence."""
        return self._pending(self._chances(values))

    def regained(self, discount: float) -> Floats:
        """A discount for elapsed time runs from the end of the log, and not from the last row."""
        gaps, time_spec = self._evidence.gaps, self._evidence.time_spec
        if gaps is None or not time_spec.discounts_elapsed or discount == 0:
            return np.ones(len(self._last))
        silence = np.minimum(gaps.silence(self._last), gaps.edges[-1]) * self._is_silent
        return np.asarray(discount ** -(silence / time_spec.unit))

    def due(self, values: Floats, units: int, early: float = 0.0) -> tuple[Sparse, Ints]:
        """Share `share_ahead` among the coming units of billing, the first of which began so much `early`.

        Return a row for each distinct plan and silence, and the row of each episode.
        """
        gaps, unit = self._evidence.gaps, self._evidence.time_spec.billing_unit
        assert gaps is not None
        keys = gaps.group[self._last.state] * self._is_silent + 1j * gaps.silence(self._last) * self._is_silent
        _, first, row = np.unique(keys + ~self._is_silent * -1.0, return_index=True, return_inverse=True)
        some = self._last.take(first)
        chance = self._chances(values)[gaps.group[some.state]]
        chance = chance * (np.arange(len(gaps.edges)) >= gaps.bands_past(some)[:, None])
        slot = np.ceil((gaps.edges - gaps.silence(some)[:, None] + early) / unit - _ROUNDING).astype(np.int64) - 1
        at_once = ~self._is_silent[first]  # they are known to go on
        chance[at_once], slot[at_once] = 1 / len(gaps.edges), 0
        own, band = np.nonzero((chance > 0) & (slot < units))
        return sp.csr_array((chance[own, band], (own, np.maximum(slot[own, band], 0))), (len(first), units)), row

    def _chances(self, values: Floats) -> Floats:
        gaps = self._evidence.gaps
        return np.zeros(0) if gaps is None else gaps.weighted(np.abs(np.nan_to_num(values)))

    def _pending(self, chance: Floats | None) -> Floats:
        gaps = self._evidence.gaps
        if gaps is None:
            return np.ones(len(self._last))
        return np.where(self._is_silent, gaps.pending(self._last, chance), 1.0)


def _spends(matrix: TransitionMatrix) -> Floats:
    return np.asarray(matrix.visits @ np.abs(matrix.shown_reward * ~matrix.is_terminal))
