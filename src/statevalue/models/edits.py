"""Changes to some states' chances and rewards. The chances that are not named keep their proportions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs, ratio, sum_by
from statevalue._support.graphs import Sparse
from statevalue.inference.intervals import with_gross_size
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import CENSORED, ends_or_enters
from statevalue.markov.edges import Edges
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.chain import StateMap, Step

UNCHANGED = -1


class Changes(NamedTuple):
    """Each of some numbers becomes so many times itself, plus so much."""

    times: Floats
    plus: Floats


@dataclass(frozen=True, eq=False)
class Edits:
    """A row is all the edges of one state. A bundle is those of a row whose total chance is changed as one."""

    edges: Edges
    bundle: Ints  # of each edge, or UNCHANGED
    chances: Changes  # by bundle
    pay: Changes  # by edge
    pays_on_arrival: bool  # what is added to a reward is then discounted by its edge's factor

    @cached_property
    def row(self) -> Ints:
        return self.edges.row_numbers()

    @cached_property
    def states(self) -> Ints:
        """The state of each row."""
        return self.edges.state[first_of_runs(self.row)[: len(self.row)]]

    @property
    def undiscounted_pay(self) -> Floats:
        return self.edges.reward / self._discount_of_pay

    @property
    def _discount_of_pay(self) -> Floats:
        return self.edges.factor if self.pays_on_arrival else np.ones(len(self.edges))

    @cached_property
    def old_chances(self) -> Floats:
        return np.asarray(self._into_bundles @ self.edges.chance)

    @property
    def new_chances(self) -> Floats:
        return self.chances.times * self.old_chances + self.chances.plus

    @property
    def common_factor(self) -> float | None:
        """The factor by which every changed reward is multiplied, if that is all that changes."""
        factors = np.unique(self.pay.times[self.pay.times != 1])
        if len(factors) != 1 or self.pay.plus.any() or len(self.chances.times):
            return None
        return float(factors[0])

    def under(self, matrix: TransitionMatrix, states: StateMap, *, is_own: bool) -> Self:
        """Make the same changes in each copy of the states, so that their mean over the copies is what was asked for.

        A chance that is small or falls changes in proportion. Where a large one rises, all the others do. A
        matrix with one copy `is_own` if the edits were made for it.
        """
        copies = states.copies
        if copies == 1 and is_own:
            return self
        old, new = self.old_chances, self.new_chances
        of_others = ratio(1 - new, 1 - old)
        own_part = np.where(new <= old, 1.0, np.clip(2 - 4 * new, 0, 1) * (old > 0))
        chances = (own_part * ratio(new, old) + (1 - own_part) * of_others, (1 - own_part) * (1 - of_others))
        reward = self.undiscounted_pay
        is_set = (self.pay.times == 0) & (reward != 0)
        pay = (np.where(is_set, ratio(self.pay.plus, reward), self.pay.times), self.pay.plus * ~is_set)
        bundles = [
            np.where(self.bundle == UNCHANGED, UNCHANGED, self.bundle + copy * len(old)) for copy in range(copies)
        ]
        return replace(
            self,
            edges=self.edges.repeated(copies, states.size).under(matrix),
            bundle=np.concatenate(bundles),
            chances=Changes(*(np.tile(each, copies) for each in chances)),
            pay=Changes(*(np.tile(each, copies) for each in pay)),
        )

    @cached_property
    def into_rows(self) -> Sparse:
        return _adder(self.row, len(self.states))

    @cached_property
    def _into_bundles(self) -> Sparse:
        return _adder(self.bundle, len(self.chances.times))


def _adder(group: Ints, groups: int) -> Sparse:
    """Return the matrix that adds up each group. It leaves out what is in none."""
    members = np.flatnonzero(group != UNCHANGED)
    return sp.csr_array((np.ones(len(members)), (group[members], members)), (groups, len(group)))


class Effects:
    """What some edits do to a chain.

    A row's edges are all rescaled alike, but for a few named ones. So only those need errors of their own.
    """

    def __init__(self, edits: Edits, step: Step) -> None:
        self._edits = edits
        self._discount = step.discount
        edges = edits.edges
        row_pay = self._pay_of_rows()
        own_pay = Changes(*(own - of_row[edits.row] for own, of_row in zip(edits.pay, row_pay, strict=True)))
        named = np.flatnonzero((edits.bundle != UNCHANGED) | (own_pay.times != 0) | (own_pay.plus != 0))
        self._named = edges.take(named)
        self._into_rows = _adder(edits.row[named], len(edits.states))
        chance, self._reward, self._factor = step.edges(self._named)

        is_bundled = edits.bundle[named] != UNCHANGED
        scale, bundled = self._new_chances(chance, named)
        self._growth: Uncertain = scale - 1
        self._extra: Uncertain = (bundled - scale[edits.row[named]] * chance) * is_bundled
        self.chance = scale.value[edits.row] * edges.chance
        self.chance[named[is_bundled]] = bundled.value[is_bundled]
        self._to_chance = self.chance - edges.chance

        reward = Uncertain(edits.into_rows @ (edges.chance * edges.reward))
        if (row_pay.times != 1).any():
            reward = step.reward[edits.states].with_value(reward.value)
        moved = self._of_chances(reward, self._reward, edges.reward)
        discount_of_pay = self._factor if edits.pays_on_arrival else 1.0
        more = own_pay.times[named] * self._reward + own_pay.plus[named] * discount_of_pay
        of_named = (scale[edits.row[named]] * chance + self._extra).with_value(self.chance[named]) * more
        self._pay: Uncertain = (row_pay.times - 1) * (reward + moved) + row_pay.plus + of_named.mapped(self._into_rows)
        self.to_reward = moved.value + self._pay.value

    def applied_to(self, matrix: TransitionMatrix) -> TransitionMatrix:
        """No state may have two rows."""
        reward = matrix.reward.copy()
        reward[self._edits.states] += self.to_reward
        changed = replace(self._edits.edges, chance=np.maximum(self.chance, 0))
        return replace(changed.put_into(matrix), reward=reward)

    def gains(self, matrix: TransitionMatrix, values: Uncertain, backup: Uncertain) -> Uncertain:
        """Return what the edits add to each row's `backup` of these `values`."""
        edits = self._edits
        named = self._named
        onward = self._discount * edits.edges.onward(matrix, values.value)
        worth = edits.edges.reward + onward
        of_named = (
            self._reward + self._discount * (named.outcome >= 0) * self._factor * values[np.maximum(named.outcome, 0)]
        )
        of_rows = backup[edits.states].with_value(edits.into_rows @ (edits.edges.chance * worth))
        gains = self._of_chances(of_rows, of_named, worth) + self._pay
        if edits.common_factor is not None:
            return gains
        return with_gross_size(gains, np.abs(self.to_reward) + edits.into_rows @ np.abs(self._to_chance * onward))

    def _of_chances(self, of_rows: Uncertain, of_named: Uncertain, of_edges: Floats) -> Uncertain:
        """What the new chances add to each row's mean of some figure of its edges."""
        added = self._growth * of_rows + (self._extra * of_named).mapped(self._into_rows)
        return added.with_value(self._edits.into_rows @ (self._to_chance * of_edges))

    def _pay_of_rows(self) -> Changes:
        """That of each row's likeliest edge. What is added on arrival has a discount for each edge."""
        edits = self._edits
        order = np.lexsort((-edits.edges.chance, edits.row))
        likeliest = order[first_of_runs(edits.row)[: len(order)]]
        return Changes(edits.pay.times[likeliest], edits.pay.plus[likeliest] * (not edits.pays_on_arrival))

    def _new_chances(self, chance: Uncertain, named: Ints) -> tuple[Uncertain, Uncertain]:
        """Return the factor for each row's other edges, and the new chances of the named ones that are in bundles."""
        edits = self._edits
        into_bundles = _adder(edits.bundle[named], len(edits.chances.times))
        spread = sp.csr_array(into_bundles.T)
        # What is added to a bundle that has no chance goes to its edges alike.
        is_empty = spread @ (edits.old_chances == 0) > 0
        weight = chance * ~is_empty + is_empty
        share = weight / weight.mapped(into_bundles).mapped(spread)
        new = chance * (spread @ edits.chances.times) + share * (spread @ edits.chances.plus)

        taken = new.mapped(self._into_rows)
        is_other = edits.bundle == UNCHANGED
        others = -(chance * ~is_other[named]).mapped(self._into_rows)
        others = others.with_value(edits.into_rows @ (edits.edges.chance * is_other))
        is_edited = edits.into_rows @ ~is_other > 0
        is_full = taken.value >= 1
        scale = (1 - taken) * (is_edited & ~is_full) / others + ~is_edited
        return scale, new / (taken * is_full + ~is_full)[edits.row[named]]


def ways_to_end(matrix: TransitionMatrix, edges: Edges, *, pays_on_arrival: bool) -> Flags:
    """Mark the endings, and the moves into terminal states that pay nothing. If none happens, any terminal will do."""
    pays = matrix.reward > 0
    if pays_on_arrival:
        pays |= sum_by(edges.outcome - CENSORED, edges.count * edges.reward, len(pays) - CENSORED)[-CENSORED:] > 0
    is_lost = ends_or_enters(edges.outcome, matrix.is_terminal & ~pays)
    if edges.chance[is_lost & ~matrix.is_terminal[edges.state]].any():
        return is_lost
    return ends_or_enters(edges.outcome, matrix.is_terminal & ~matrix.is_exact)
