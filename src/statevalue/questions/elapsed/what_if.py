"""`what_if` for changes of status: what would each state be worth with other chances, rewards or waits?"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, Ints, ratio, sum_by
from statevalue._support.labels import to_python
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, UNBOUNDED, Figures
from statevalue.logs.schema.spans import Span
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.chain import DurationChain
from statevalue.models.durations.edits import ChanceEdit, DurationEdits
from statevalue.models.edits import Changes
from statevalue.output.answers import Sensitivities, WhatIf
from statevalue.output.formatting import about
from statevalue.questions.changes import (
    NO_EXPERIMENT,
    Change,
    changes_in_words,
    check_is_not_zero,
    check_once,
    check_total,
    sources_of,
)
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.elapsed.misses import corrections
from statevalue.questions.elapsed.values import values
from statevalue.questions.sensitivities import SMALL

_LEVERS_TRIED, _LEVERS_SHOWN = 60, 12  # each takes a solve, and those that are shown take one for each refit
_ROUNDING = 1e-9


class Changing:
    def __init__(self, inquiry: DurationInquiry, criterion: Criterion) -> None:
        self.inquiry = inquiry
        self._criterion = criterion.under(inquiry.time_spec)
        self._terms = inquiry.terms(self._criterion)
        self._chain = inquiry.fit.chain(self._terms)
        self._is_chance = criterion.give_chances(has_goal=inquiry.has_goal)
        time_spec = inquiry.time_spec
        self._pays = "rate" if time_spec.pays_by_time else "arrival" if time_spec.pays_on_arrival else "entry"

    def effects(self, changes: list[Change]) -> WhatIf:
        inquiry, size, level = self.inquiry, self.inquiry.model.size, self.inquiry.level or LEVEL
        edits = self._edits(changes)

        def differences(chain: DurationChain) -> list[Floats]:
            return [np.concatenate(values(edits.applied_to(chain))) - np.concatenate(values(chain))]

        (figures,), _ = inquiry.ask(differences, self._terms, [(-1.0, 1.0) if inquiry.has_goal else UNBOUNDED])
        shift, _ = corrections(inquiry, self._criterion) or (0.0, None)
        before = np.clip(np.concatenate(values(self._chain)) + shift, *inquiry.limits(self._terms))
        if (np.isnan(figures.values) & np.isfinite(before)).any():
            raise InputError(
                "With these changes some episodes never end and keep paying, so their total has no limit. Leave them "
                "some chance of ending, or use a `--discount` below 1 or a `--horizon`."
            )
        figures = figures.with_values(figures.values * (np.abs(figures.values) > _ROUNDING * np.abs(before)) + 0.0)
        bounds, after = figures.bounds(level), np.clip(before + figures.values, *inquiry.limits(self._terms))
        facts, new_episode = {"Changed": changes_in_words(changes)}, None
        if inquiry.has_starts and np.isfinite(after[size]):
            new_episode = bounds.interval(figures.values, size, level)
            gap = new_episode.spelled_as_gap(is_chance=self._is_chance)
            moved = f"from {self._about(before[size])} to {self._about(after[size])}, a difference of {gap}"
            facts = {"New episode": moved, **facts}
        summary = inquiry.summary(facts, figures.description)
        summary.notes.append(NO_EXPERIMENT)
        columns = {"value": before, "changed": after, "difference": figures.values}
        table = pl.DataFrame(columns | {"lower": bounds.lower, "upper": bounds.upper}, nan_to_null=True).head(size)
        title = f"What the changes would add: {inquiry.title(self._criterion)}"
        table.insert_column(0, inquiry.names.labels.alias("state"))
        result = WhatIf(table, summary, title, inquiry.level, [], new_episode)
        result.is_chance = self._is_chance
        return result

    def sensitivities(self) -> Sensitivities:
        """Try a small change of each of the busiest parameters, and keep those that add most to a new episode."""
        inquiry, worth = self.inquiry, values(self._chain)[1].item()
        inquiry.check_has_starts()
        if np.isnan(worth):
            raise InputError(
                "A new episode may never end, so it has no value. Use a `--horizon` or a `--discount` below 1."
            )
        rough = replace(self._chain, is_rough=True)
        gains = {}
        for change, now in self._levers():
            with suppress(InputError):
                gains[change, now] = _gains(rough, [self._edits([change])]).item()
        best = sorted(gains, key=lambda lever: -abs(gains[lever]))[:_LEVERS_SHOWN]
        best = [lever for lever in best if abs(gains[lever]) > _ROUNDING * abs(worth)]
        if not best:
            raise InputError("No small change would add to a new episode. Name one, such as `--chance FROM TO +0.1`.")
        changes = [_small(change.parameter, change.states, np.sign(gains[change, now])) for change, now in best]
        edits = [self._edits([change]) for change in changes]
        (figures,), _ = inquiry.ask(lambda chain: [_gains(chain, edits)], self._terms, [UNBOUNDED])
        return self._ranked(changes, [now for _, now in best], figures, worth)

    def _ranked(self, changes: list[Change], now: list[float], figures: Figures, worth: float) -> Sensitivities:
        inquiry, dtype = self.inquiry, self.inquiry.names.labels.dtype
        _, lower, upper = figures.bounds(inquiry.level or LEVEL)
        columns = {
            "lever": [change.parameter for change in changes],
            "state": pl.Series([change.states[0] for change in changes], dtype=dtype),
            "next_state": pl.Series([(*change.states, None)[1] for change in changes], dtype=dtype),
            "now": now,
            "change": [change.spelled for change in changes],
        }
        table = pl.DataFrame(columns | {"difference": figures.values, "lower": lower, "upper": upper}, nan_to_null=True)
        summary = inquiry.summary({"New episode": self._about(worth)}, figures.description)
        summary.notes.append(NO_EXPERIMENT)
        title = f"What a change by {SMALL:.0%} of itself adds to a new episode: {inquiry.title(self._criterion)}"
        table = table.sort("difference", descending=True, maintain_order=True)
        result = Sensitivities(table, summary, title, inquiry.level, [], None)
        result.is_chance = self._is_chance
        return result

    def _levers(self) -> list[tuple[Change, float]]:
        """Each with its figure now. A chance above a half is left out, as changing it is changing the others."""
        inquiry, chain, layout = self.inquiry, self._chain, self._chain.layout
        labels, visits, size = to_python(inquiry.names.labels), inquiry.model.visits, layout.size
        goes_on = ~layout.absorbing.is_terminal
        weight = chain.chance * layout.entering[layout.row]
        state, is_ending = layout.state[layout.row], self._endings[layout.outcome]
        ending = sum_by(state, weight * is_ending, size)
        keys, move = np.unique((state * size + layout.outcome)[~is_ending], return_inverse=True)
        chance = sum_by(move, weight[~is_ending], len(keys))
        wait = layout.on_entering(chain.mean_wait) / inquiry.time_spec.length_of(inquiry.time_spec.shown_unit)
        levers = [(visits[s], _small("wait", (labels[s],)), wait[s]) for s in np.flatnonzero(goes_on & (wait > 0))]
        for s in np.flatnonzero(goes_on & (ending > 0) & (ending <= 0.5)):
            levers.append((visits[s] * ending[s], _small("ending", (labels[s],)), ending[s]))
        for s, target, now in zip(*np.divmod(keys, size), chance, strict=True):
            if 0 < now <= 0.5:
                levers.append((visits[s] * now, _small("chance", (labels[s], labels[target])), now))
        if not inquiry.has_goal and not inquiry.time_spec.measure:
            pay = self._pay()
            levers += [(visits[s], _small("pay", (labels[s],)), pay[s]) for s in np.flatnonzero(pay)]
        levers.sort(key=lambda lever: -lever[0])
        return [(change, float(now)) for _, change, now in levers[:_LEVERS_TRIED]]

    def _pay(self) -> Floats:
        """By state, in the log's own terms."""
        chain, layout = self._chain, self._chain.layout
        if self._pays == "arrival":
            weight, outcome = (
                chain.chance * layout.entering[layout.row] * (layout.outcome >= 0),
                np.maximum(layout.outcome, 0),
            )
            return ratio(sum_by(outcome, weight * chain.arrival, layout.size), sum_by(outcome, weight, layout.size))
        return layout.on_entering(chain.entry + chain.rate / self.inquiry.time_spec.rate_scale)

    @cached_property
    def _endings(self) -> Flags:
        """The ways to end that pay nothing. One more than the states stands for ending in none."""
        absorbing = self._chain.layout.absorbing
        return np.append(absorbing.is_terminal & (self._pay() <= 0), True)

    def _edits(self, changes: list[Change]) -> DurationEdits:
        inquiry, size = self.inquiry, self.inquiry.model.size
        edits = DurationEdits(self._chain, [], Changes(np.ones(size), np.zeros(size)), self._pays, np.ones(size))
        is_changed = {parameter: np.zeros(size, bool) for parameter in ("pay", "wait")}
        for change in changes:
            if change.parameter == "pay" and inquiry.time_spec.measure == "time":  # what a state pays is its time
                change = replace(change, parameter="wait")
            states = sources_of(change, inquiry.names, inquiry.model.absorbing)
            if change.parameter in is_changed:
                check_once(is_changed[change.parameter][states], change)
                is_changed[change.parameter][states] = True
            if change.parameter == "pay":
                check_is_not_zero(self._pay()[states], change, "pays nothing", "+5")
                edits.pay.times[states], edits.pay.plus[states] = (
                    change.times,
                    change.plus * inquiry.time_spec.rate_scale,
                )
            elif change.parameter == "wait":
                edits.stretch[states] = self._stretch(change, states)
            else:
                edits.chances.append(self._chance_edit(change, states, edits))
        self._check_add_up(edits)
        return edits

    def _stretch(self, change: Change, states: Ints) -> Floats:
        time_spec = self.inquiry.time_spec
        mean = self._chain.layout.on_entering(ratio(self._chain.mean_wait, 1 - self._chain.never))[states]
        if not mean.any():
            raise InputError(f"{change} would change nothing, as that state takes no time.")
        if change.unit is not None and time_spec.times_are_numbers:
            raise InputError(f"The log's times are plain numbers, so {change} takes no unit.")
        unit = time_spec.shown_unit if change.unit is None else Span(1.0, change.unit)
        stretch = change.times + ratio(np.array(change.plus * time_spec.length_of(unit)), mean)
        if (stretch < 0).any():
            raise InputError(f"{change} would make a wait negative. Make the change smaller.")
        return np.asarray(stretch)

    def _chance_edit(self, change: Change, states: Ints, edits: DurationEdits) -> ChanceEdit:
        size, names = self.inquiry.model.size, self.inquiry.names
        outcomes = self._endings
        if change.parameter == "chance":
            outcomes = sum_by(names.all_of(change.states[1], "chance"), None, size + 1) > 0
        edit = ChanceEdit(sum_by(states, None, size) > 0, outcomes, change.times, change.plus)
        for other in edits.chances:
            check_once(other.states[states] & (other.outcomes & outcomes).any(), change)
        old = edits.chance_of(edit)[states]
        check_is_not_zero(old, change, "has the chance 0", "+0.01")
        new = change.times * old + change.plus
        for place in np.flatnonzero((new < -_ROUNDING) | (new > 1 + _ROUNDING))[:1]:
            raise InputError(
                f"{change} takes a chance of {names.quoted(states[place])} from {old[place]:.4g} to {new[place]:.4g}, "
                "and a chance lies from 0 to 1. Make the change smaller."
            )
        return edit

    def _check_add_up(self, edits: DurationEdits) -> None:
        old, new = np.zeros((2, self.inquiry.model.size))
        for edit in edits.chances:
            old += edits.chance_of(edit)
            new += edit.times * edits.chance_of(edit) + edit.plus * edit.states
        check_total(new, 1 - old > _ROUNDING, self.inquiry.names)

    def _about(self, value: float) -> str:
        return about(value, is_chance=self._is_chance)


def _small(parameter: str, states: tuple[object, ...], sign: float = 1.0) -> Change:
    return Change(parameter, states, f"{100 * sign * SMALL:+g}%", 1 + sign * SMALL, 0.0)


def _gains(chain: DurationChain, edits: list[DurationEdits]) -> Floats:
    return np.concatenate([values(each.applied_to(chain))[1] for each in edits]) - values(chain)[1]
