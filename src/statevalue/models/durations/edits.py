"""Changes to a semi-Markov chain's chances, rewards and waits. Chances that are not named keep their proportions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue.models.durations.chain import DurationChain
from statevalue.models.durations.layout import Layout
from statevalue.models.edits import Changes


class ChanceEdit(NamedTuple):
    """In each of some states, the chance x of some outcomes becomes `times` · x + `plus`."""

    states: Flags
    outcomes: Flags  # with one more, for ending
    times: float
    plus: float


@dataclass(frozen=True, eq=False)
class DurationEdits:
    usual: DurationChain  # the estimate, which decides what has to be added to the layout
    chances: list[ChanceEdit]
    pay: Changes  # by state
    pays: str  # "entry", "rate" or "arrival"
    stretch: Floats  # of each state's waits

    def chance_of(self, edit: ChanceEdit, chain: DurationChain | None = None) -> Floats:
        """By state, as it is."""
        chain = chain or self.usual
        layout = chain.layout
        return layout.on_entering(layout.by_row(chain.chance * edit.outcomes[layout.outcome])) * edit.states

    def applied_to(self, chain: DurationChain) -> DurationChain:
        layout, (_, _, wait_of_new) = self._layout, self._new_moves
        old = np.append(chain.chance, np.zeros(len(wait_of_new)))
        chance, is_named = old.copy(), np.zeros(len(old), bool)
        for number, edit in enumerate(self.chances):
            own = edit.states[layout.state[layout.row]] & edit.outcomes[layout.outcome]
            of_rows, of_states = layout.by_row(old * own), self.chance_of(edit, chain)
            # Each age's chance changes in proportion. A move that was never seen takes as long as the others do.
            wanted = edit.times * of_states + edit.plus
            growth = np.minimum(ratio(wanted, of_states)[layout.state], ratio(np.ones(1), of_rows, np.inf))
            chance[own] = (old * growth[layout.row])[own]
            is_new = len(chain.chance) + np.flatnonzero(self._new_moves[0] == number)
            chance[is_new] = edit.plus * wait_of_new[is_new - len(chain.chance)]
            is_named |= own
        others = layout.by_row(old * ~is_named) + chain.never
        scale = ratio(np.maximum(chain.staying - layout.by_row(chance * is_named), 0), others, 1.0)
        chance = np.where(is_named, chance, old * scale[layout.row])

        rewards = {"entry": chain.entry, "rate": chain.rate, "arrival": self._arrival(chain)}
        payer = np.maximum(layout.outcome, 0) if self.pays == "arrival" else layout.state
        is_paid = layout.outcome >= 0 if self.pays == "arrival" else ~layout.is_terminal | (self.pays == "entry")
        rewards[self.pays] = rewards[self.pays] * self.pay.times[payer] + self.pay.plus[payer] * is_paid
        return replace(
            chain,
            layout=layout,
            chance=chance,
            never=chain.never * scale,
            entry=rewards["entry"],
            rate=rewards["rate"],
            arrival=rewards["arrival"],
            near=None if chain.near is None else self._edited,
        )

    @cached_property
    def _edited(self) -> DurationChain:
        return self.applied_to(self.usual)

    def _arrival(self, chain: DurationChain) -> Floats:
        """A new move pays what the others to its outcome do."""
        outcome, size = chain.layout.outcome + 1, chain.layout.size + 1
        weight = chain.chance * chain.at_risk.reshape(len(chain.never), -1)[chain.layout.row, 0]
        means = ratio(sum_by(outcome, weight * chain.arrival, size), sum_by(outcome, weight, size))
        return np.append(chain.arrival, means[self._layout.outcome[len(outcome) :] + 1])

    @cached_property
    def _new_moves(self) -> tuple[Ints, Ints, Floats]:
        """For the moves that have no chance yet: each one's edit, its slot, and that slot's share of its row."""
        layout, by_slot = self.usual.layout, self.usual.by_slot.reshape(len(self.usual.never), -1)
        by_slot = by_slot + np.eye(1, layout.width) * ~by_slot.any(axis=1, keepdims=True)
        share = (by_slot / by_slot.sum(axis=1, keepdims=True)).ravel()
        is_lacking = [(edit.states & (self.chance_of(edit) == 0))[layout.state] for edit in self.chances]
        edit, slot = np.nonzero(
            np.array(is_lacking, bool).reshape(len(is_lacking), len(by_slot)).repeat(layout.width, axis=1) & (share > 0)
        )
        return edit, slot, share[slot]

    @cached_property
    def _layout(self) -> Layout:
        layout, (edit, slot, _) = self.usual.layout, self._new_moves
        if not len(edit) and (self.stretch == 1).all():
            return layout
        outcomes = np.array([np.flatnonzero(each.outcomes)[-1] for each in self.chances], np.intp)
        outcome = np.where(outcomes == layout.size, -1, outcomes)[edit]
        stretch = self.stretch[:, None]
        return replace(
            layout,
            low=layout.low * stretch,
            high=layout.high * stretch,
            slot=np.append(layout.slot, slot),
            outcome=np.append(layout.outcome, outcome),
        )
