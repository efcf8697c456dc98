"""Fits a semi-Markov chain to a log's sojourns. Its layout is fixed once, and its chances follow from any weights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints, packed, places_within, ratio, sum_by, unpacked
from statevalue._support.graphs import can_reach
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import bands_of
from statevalue.inference.constants import STEPS_TO_SHOW_REST
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.steps import CENSORED, ENDED, ends_or_enters
from statevalue.models.durations.ages import AgedStays, AgeEffects, Cells, between_nodes, nodes_of
from statevalue.models.durations.bands import Bands, at_risk, survival
from statevalue.models.durations.chain import DurationChain, Terms
from statevalue.models.durations.layout import Layout
from statevalue.models.durations.sojourns import Sojourns
from statevalue.models.durations.tails import TAIL_BANDS, Continuation, Tails

_POOLED_OUTCOMES = 20  # a state with no way on goes to the commonest ones


@dataclass(frozen=True, eq=False)
class Weights:
    """What a refit changes."""

    count: Floats  # of each of the model's sojourns
    reward: Floats
    of_sample: Floats  # of each step
    starts: Floats  # by state
    unseen_ends: Floats  # by state and band
    unseen_goals: Floats


class _Ways(NamedTuple):
    """Where the tails lead: each way is a state and an outcome."""

    state: Ints
    outcome: Ints
    of_cells: sp.csr_array  # adds up the cells whose events say how likely each is


class DurationModel:
    def __init__(self, evidence: Evidence, ageless: Flags | None = None) -> None:
        """The sample's own steps serve if it is the whole log. If not, it only shows what age does.

        Age does nothing in the states that are marked as `ageless`.
        """
        self.time_spec = time_spec = evidence.time_spec
        self.absorbing = evidence.states.absorbing
        self.size = size = len(evidence.states)
        sample = evidence.sample
        self.is_counted = sample is None or not sample.is_whole
        sampled = None if sample is None else Sojourns.of(sample.steps, time_spec)
        logged = Sojourns.of(evidence.transitions, time_spec) if self.is_counted or sampled is None else sampled
        self.visits = sum_by(logged.state, logged.count, size)
        graph = _graph(logged.state, logged.outcome, size)
        self.is_imputed = _has_no_way_on(logged, graph, self.absorbing)
        sojourns = Sojourns.concatenate([logged, *filter(len, self._made_up(logged))])
        if self.is_counted:
            self.bands, sojourns = _in_bands(sojourns, size, graph.nnz)
        else:
            self.bands = Bands.of(sojourns, size, graph.nnz, is_counted=False)
        self.sojourns = sojourns
        self._place = self.bands.place(sojourns)
        self._finished = np.flatnonzero(sojourns.is_finished & (sojourns.count > 0))
        keys = self._cell_keys(sojourns, self._place.band)[self._finished]
        self._keys, self._cell = np.unique(keys, return_inverse=True)
        slot, outcome = unpacked(self._keys)
        self._cells = Cells(*np.divmod(slot, self.bands.width), outcome + ENDED)
        self._edge_of_cell = np.unique(packed(self._cells.state, outcome), return_inverse=True)[1]
        self.tails = Tails.of(sojourns, self.bands, self._place, time_spec.tick)
        self._ways = self._ways_on()

        starts = evidence.starts()
        started = np.zeros(size) if starts is None else starts.count
        zeros = np.zeros((size, self.bands.width + TAIL_BANDS))
        self.weights = Weights(sojourns.count, sojourns.reward, np.ones(len(sampled or ())), started, zeros, zeros)
        aged = sojourns.take(slice(0)) if sampled is None else sampled
        self.ages, entering, usual_age = self._ages(aged, ageless)
        self.layout = self._layout(entering, usual_age)

    def chain(
        self, terms: Terms, continuation: Continuation = Continuation.LIKELIEST, weights: Weights | None = None
    ) -> DurationChain:
        weights = weights or self.weights
        layout, width = self.layout, self.bands.width
        events, hazard, risk = self._hazards(weights.count)
        own_hazard, risk_of_rows = hazard[self._cell_of_move], risk[layout.state]
        if self.ages.matters.any():
            by_age, risk_by_age = self.ages.hazards(weights.of_sample, hazard)
            own_hazard[self.ages.matters[self._cells.state][self._cell_of_move]] = by_age.ravel()
            is_aged = self.ages.matters[layout.state]
            of_nodes = risk_by_age.transpose(0, 2, 1).reshape(-1, width)
            risk_of_rows[is_aged] = np.minimum(risk_of_rows[is_aged], of_nodes)
        if continuation is Continuation.SLOW:
            own_hazard *= ratio(risk, risk + self.tails.unseen[:, None])[layout.state].ravel()[self._seen_slot]
        lasting = survival(sum_by(self._seen_slot, own_hazard, len(layout.state) * width).reshape(-1, width))
        left_over = lasting[:, -1] * (self.tails.is_open[layout.state] & (lasting[:, -1] > 1e-12))

        must_end = self.must_end(terms)
        shares = self.tails.shares(continuation, must_end=must_end)
        likelihood = self._ways.of_cells @ events
        likelihood = ratio(likelihood, sum_by(self._ways.state, likelihood, self.size)[self._ways.state], 1.0)
        row, band = np.divmod(layout.slot[len(own_hazard) :], layout.width)
        in_tail = left_over[row] * shares[layout.state[row], band - width] * np.append(likelihood, 1)[self._way_of_move]
        chance = np.append(own_hazard * lasting.ravel()[self._seen_slot], in_tail)
        never = left_over * np.clip(1 - shares.sum(axis=1), 0, 1)[layout.state] * (not must_end)

        beyond = np.maximum(self.tails.beyond, 1)[layout.state, None]
        risk_of_rows = np.hstack([np.maximum(risk_of_rows, 1), np.tile(beyond, TAIL_BANDS)])
        entry, rate, arrival = self._rewards(weights)
        of_endings = np.append(
            entry[self.absorbing.is_terminal], arrival[ends_or_enters(layout.outcome, self.absorbing.is_terminal)]
        )
        best_ending = float(of_endings[np.abs(of_endings).argmax()]) if of_endings.size else 0.0
        each = ~layout.is_terminal / (risk[layout.state, 0] + 1)
        to_goal = weights.unseen_goals[layout.state, 0] * each * bool(best_ending)
        kept = 1 - weights.unseen_ends[layout.state, 0] * each - to_goal
        return DurationChain(
            layout,
            chance * kept[layout.row],
            never * kept,
            entry[layout.state] + to_goal * best_ending,
            rate[layout.state],
            arrival,
            ratio(weights.starts, weights.starts.sum()),
            risk_of_rows.ravel(),
            weights.unseen_ends,
            weights.unseen_goals * bool(best_ending),
            best_ending,
            terms,
        )

    def must_end(self, terms: Terms) -> bool:
        """Whether even the stays that seem stuck have to move."""
        pays_without_limit = self.time_spec.pays_by_time and terms.rate == 0 and terms.time is None
        return pays_without_limit if terms.stuck is None else terms.stuck == "end"

    def _made_up(self, logged: Sojourns) -> list[Sojourns]:
        """A terminal state with no row still ends. A state with no way on is taken to have one stay still open."""
        absorbing = self.absorbing
        ending = np.flatnonzero(absorbing.is_terminal & (self.visits == 0))
        longest = np.zeros(self.size)
        np.maximum.at(longest, logged.state, logged.wait)
        lacking = np.flatnonzero(self.is_imputed)
        return [
            Sojourns.made_up(ending, ENDED, np.zeros(len(ending)), absorbing.goal_rewards(ending)),
            Sojourns.made_up(lacking, CENSORED, longest[lacking], np.zeros(len(lacking))),
        ]

    def _cell_keys(self, sojourns: Sojourns, band: Ints) -> Ints:
        return packed(sojourns.state * self.bands.width + band, np.maximum(sojourns.outcome, ENDED) - ENDED)

    def _hazards(self, count: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each cell's events and hazard, and the number at risk by state and band."""
        events = sum_by(self._cell, count[self._finished], len(self._keys))
        risk = at_risk(self.sojourns.state, self._place, count, (self.size, self.bands.width))
        return events, ratio(events, risk[self._cells.state, self._cells.band]), risk

    def _ways_on(self) -> _Ways:
        """A tail goes where its state's slowest stays did or, if that has no way on, where any state's did."""
        cells, tails = self._cells, self.tails
        is_slow = (cells.band >= tails.first_slow_band[cells.state]) & tails.is_open[cells.state]
        slow = np.flatnonzero(is_slow & ~self.is_imputed[cells.state])
        keys, way = np.unique(packed(cells.state, cells.outcome - ENDED)[slow], return_inverse=True)
        of_cells = sp.csr_array((np.ones(len(slow)), (way, slow)), (len(keys), len(self._keys)))
        state, outcome = unpacked(keys)

        pooled = np.flatnonzero(~self.absorbing.is_terminal[cells.state])
        of_outcomes = sp.csr_array(
            (np.ones(len(pooled)), (cells.outcome[pooled] - ENDED, pooled)), (self.size + 1, len(self._keys))
        )
        arrivals = of_outcomes @ self._hazards(self.sojourns.count)[0]
        # If no stay has finished at all, the first outcome is taken, which is to end.
        commonest = np.argsort(-arrivals, kind="stable")[: np.clip(np.count_nonzero(arrivals), 1, _POOLED_OUTCOMES)]
        lacking = np.flatnonzero(self.is_imputed)
        outcomes = np.tile(commonest, len(lacking))
        return _Ways(
            np.append(state, lacking.repeat(len(commonest))),
            np.append(outcome, outcomes) + ENDED,
            sp.csr_array(sp.vstack([of_cells, of_outcomes[outcomes]])),
        )

    def _ages(self, sampled: Sojourns, ageless: Flags | None) -> tuple[AgeEffects, Floats, Floats]:
        """Return what age does, each state's entries by node, and its mean age on entry."""
        entry = np.flatnonzero(np.isfinite(sampled.age) & ~self.absorbing.is_terminal[sampled.state])
        aged = sampled.take(entry)
        nodes, node = nodes_of(aged.age, aged.wait, len(self._keys))
        place = self.bands.place(aged)
        keys = self._cell_keys(aged, place.band)
        cell = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        is_seen = self._keys[cell] == keys if len(self._keys) else np.zeros(len(keys), bool)
        stays = AgedStays(entry, aged.state, node, np.where(aged.is_finished & is_seen, cell, -1), place)
        hazard = self._hazards(self.sojourns.count)[1]
        effects = AgeEffects.chosen(nodes, stays, self._cells, hazard, self.bands.middle)
        if ageless is not None:
            effects = effects.without(ageless)

        below, above = between_nodes(nodes, aged.age)
        slot, slots = aged.state * len(nodes) + below, self.size * len(nodes)
        entries = sum_by(slot, 1 - above, slots + 1) + sum_by(slot + 1, above, slots + 1)
        usual_age = ratio(sum_by(aged.state, aged.age, self.size), sum_by(aged.state, None, self.size))
        return effects, entries[:-1].reshape(self.size, -1), usual_age

    def _layout(self, entries: Floats, usual_age: Floats) -> Layout:
        """The moves that were seen come first, cell by cell, and then those of the tails."""
        cells, ways, bands = self._cells, self._ways, self.bands
        state, outcome = np.append(cells.state, ways.state), np.append(cells.outcome, ways.outcome)
        # An episode's age has to be kept for as long as it may yet matter.
        keeps_age = can_reach(_graph(state, outcome, self.size), self.ages.matters)
        rows_of_state = np.where(keeps_age, len(self.ages.nodes), 1)
        first_row = np.cumsum(rows_of_state) - rows_of_state

        def in_each_row(state: Ints) -> tuple[Ints, Ints]:
            copies = rows_of_state[state]
            return np.arange(len(state)).repeat(copies), first_row[state].repeat(copies) + places_within(copies)

        self._cell_of_move, row = in_each_row(cells.state)
        self._seen_slot = row * bands.width + cells.band[self._cell_of_move]
        way, row_of_way = in_each_row(ways.state)
        stopped = in_each_row(np.flatnonzero(self.tails.is_open))[1]
        self._way_of_move = np.append(way.repeat(TAIL_BANDS - 1), np.full(len(stopped), -1))
        width = bands.width + TAIL_BANDS
        slots = [
            row * width + cells.band[self._cell_of_move],
            (row_of_way[:, None] * width + np.arange(bands.width + 1, width)).ravel(),
            stopped * width + bands.width,
        ]
        outcome = np.append(cells.outcome[self._cell_of_move], np.append(ways.outcome, ENDED)[self._way_of_move])

        state = np.arange(self.size).repeat(rows_of_state)
        entries = entries + np.eye(1, entries.shape[1]) * ~entries.any(axis=1, keepdims=True)
        shares = ratio(entries, entries.sum(axis=1, keepdims=True))[state, places_within(rows_of_state)]
        edges = self.tails.edges
        return Layout(
            self.absorbing,
            self.ages.nodes,
            rows_of_state,
            np.where(keeps_age[state], shares, 1.0),
            usual_age,
            np.hstack([bands.low, edges[:, :-1]]),
            np.hstack([bands.high, edges[:, 1:]]),
            np.concatenate(slots),
            outcome,
        )

    def _rewards(self, weights: Weights) -> tuple[Floats, Floats, Floats]:
        """Return what each state pays on entry and for each unit of time, and what each move pays on arrival."""
        time_spec, sojourns = self.time_spec, self.sojourns
        nothing, on_arrival = np.zeros(self.size), np.zeros(len(self.layout.slot))
        goes_on = np.where(self.absorbing.is_terminal, 0.0, 1.0)
        if self.absorbing.has_goal:
            return self.absorbing.is_goal.astype(np.float64), nothing, on_arrival
        if time_spec.measure:
            return (nothing, goes_on, on_arrival) if time_spec.measure == "time" else (goes_on, nothing, on_arrival)

        def means(group: Ints, weight: Floats, reward: Floats, size: int) -> Floats:
            """A group that shows no reward gets the mean of all."""
            total, count = sum_by(group, weight * reward, size), sum_by(group, weight, size)
            return ratio(total, count, float(ratio(total.sum(), count.sum())))

        shown = weights.count * sojourns.has_reward
        if time_spec.reward_per is not None:
            # A state that was only just entered has no time yet, and still shows its rate.
            time = shown * (sojourns.wait + 1e-9 * self.tails.start.max())
            rate = means(sojourns.state, time, weights.reward, self.size)
            return nothing, rate * time_spec.rate_scale * goes_on, on_arrival
        if not time_spec.pays_on_arrival:
            entry = means(sojourns.state, shown, weights.reward, self.size)
            return np.where(self.absorbing.is_terminal & (self.visits == 0), 0.0, entry), nothing, on_arrival
        count, reward = weights.count[self._finished], weights.reward[self._finished]
        of_cells = means(self._edge_of_cell[self._cell], count, reward, len(self._keys))[self._edge_of_cell]
        events = sum_by(self._cell, count, len(self._keys))
        of_ways = ratio(self._ways.of_cells @ (events * of_cells), self._ways.of_cells @ events)
        return nothing, nothing, np.append(of_cells[self._cell_of_move], np.append(of_ways, 0)[self._way_of_move])


def _graph(state: Ints, outcome: Ints, size: int) -> sp.csr_array:
    is_seen = np.zeros((size, size - CENSORED), bool)  # the last columns take the outcomes that are no move
    is_seen[state, outcome] = True
    return sp.csr_array(is_seen[:, :size], dtype=np.float64)


def _in_bands(counted: Sojourns, size: int, moves: int) -> tuple[Bands, Sojourns]:
    """Counts are in far finer bands than the model's. Merging them makes each refit several times as fast."""
    fine = bands_of(counted.wait)
    lengths, length = counted.merged(packed(2 * counted.state + counted.is_finished, fine))
    bands = Bands.of(lengths, size, moves, is_counted=True)
    band = np.where(counted.is_finished, bands.place(lengths).band[length], fine)
    move = (counted.state.astype(np.int64) * (size - CENSORED) + counted.outcome - CENSORED) * 2 + counted.has_reward
    return bands, counted.merged(packed(move, band))[0]


def _has_no_way_on(logged: Sojourns, graph: sp.csr_array, absorbing: Absorbing) -> Flags:
    """Mark the states that were never left, and those in a loop with no way out that was seen too little to be real."""
    size = len(absorbing)
    finished = sum_by(logged.state, logged.count * logged.is_finished, size)
    can_end = absorbing.is_terminal | (sum_by(logged.state, logged.outcome == ENDED, size) > 0)
    is_never_left = (finished == 0) & ~absorbing.is_terminal
    is_trapped = ~can_reach(graph, can_end | is_never_left | (finished >= STEPS_TO_SHOW_REST))
    return np.asarray(is_never_left | is_trapped)
