"""`what_if`: what would each state be worth with other chances or rewards?

With primes for the changed chain, the difference is v′ − v = (I − γP′)⁻¹[r′ − r + γ(P′ − P)v].
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, UNBOUNDED, Bounds, Figures, Limits
from statevalue.inference.uncertain import REACH, Uncertain
from statevalue.logs.steps import at_next_state, ends_or_enters
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import Solved
from statevalue.markov.matrix import TransitionMatrix, with_classes_stopped
from statevalue.models.chain import Chain
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.edits import UNCHANGED, Edits, Effects
from statevalue.output.answers import WhatIf
from statevalue.questions.changes import NO_EXPERIMENT, Change, changes_in_words, edits_of, endings_in_words, opened
from statevalue.questions.checkups.refusals import refuse_checkups
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.sensitivities import sensitivities_of


def what_if_of(evidence: Evidence, criterion: Criterion, changes: list[Change], asked: Asked) -> WhatIf:
    refuse_checkups(evidence, "what-if")
    criterion = criterion.single("what-if")
    has_waits = any(change.parameter == "wait" for change in changes)
    of_durations = evidence_of_durations(evidence, criterion, asked.types, is_needed=has_waits)
    has_periods = evidence.time_spec.every is not None and not has_waits  # whose chances are those of a period
    if of_durations is not None and not has_periods:
        from statevalue.questions.elapsed.inquiry import DurationInquiry  # most runs never need them
        from statevalue.questions.elapsed.what_if import Changing

        changing = Changing(DurationInquiry(of_durations, asked.level, asked.start), criterion)
        return changing.effects(changes) if changes else changing.sensitivities()
    inquiry = Inquiry(evidence, criterion, asked)
    found = effects_of(inquiry, changes) if changes else sensitivities_of(inquiry)
    if of_durations is not None:
        found.summary.notes.append(
            "These chances are for a period, and the values are those of `--method ml`. For the model of durations, "
            "whose chances are for a change, pass `--rows changes`."
        )
    return found


def effects_of(inquiry: Inquiry, changes: list[Change]) -> WhatIf:
    """Each array of figures has one for every state, and then one for a new episode."""
    edits, spelled_out = edits_of(inquiry, changes)
    is_divergent = []

    def differences_in(chain: Chain) -> Iterator[Figures]:
        matrix = opened(chain.matrix, chain.states.lifted(spelled_out))
        own = edits.under(matrix, chain.states, is_own=not inquiry.fit.profiles)
        effects = Effects(own, chain)
        changed = _changed(inquiry, chain.solved, effects.applied_to(matrix), own)
        is_divergent.append(changed.matrix.closed_classes.divergent[: inquiry.size])
        into_states = sp.csr_array(
            (np.ones(len(own.states)), (own.states, np.arange(len(own.states)))), (len(matrix), len(own.states))
        )
        differences = chain.differences(changed, lambda *stage: effects.gains(matrix, *stage).mapped(into_states))
        rounding = chain.solved.rounding + changed.rounding + 1e-14 * np.abs(chain.solved.values)
        differences = differences.with_value(differences.value * (np.abs(differences.value) > rounding))
        yield _as_figures(chain, _of_states_and_a_new_episode(chain, differences), edits)

    (figures,) = inquiry.fit.ask(differences_in)
    values = _of_states_and_a_new_episode(inquiry.fit.chain, inquiry.fit.chain.values).value
    limits = inquiry.evidence.states.absorbing.limits
    values, changed = (np.clip(each, *limits) + 0.0 for each in (values, values + figures.values))
    for each, divergent in ((values, inquiry.matrix.closed_classes.divergent), (changed, is_divergent[0])):
        has_no_mean = not inquiry.has_starts or inquiry.starts[divergent].any()
        each[np.append(divergent | inquiry.matrix.is_unknown, has_no_mean)] = np.nan
    differences = np.where(np.isnan(values + changed), np.nan, figures.values + 0.0)
    level = inquiry.level or LEVEL
    stderr, *bounds = figures.with_values(differences).bounds(level)
    lower, upper = np.clip(bounds, *_possible_differences(inquiry, edits)) + 0.0
    of_new = inquiry.size

    facts = {"Changed": _changes_in_words(changes, edits)}
    if any(change.parameter == "ending" for change in changes):
        facts |= endings_in_words(inquiry)
    new_episode = None
    if np.isfinite(differences[of_new]):
        new_episode = Bounds(stderr, lower, upper).interval(differences, of_new, level)
        gap = new_episode.spelled_as_gap(is_chance=inquiry.is_chance)
        moved = f"from {inquiry.about(values[of_new])} to {inquiry.about(changed[of_new])}, a difference of {gap}"
        facts = {"New episode": moved, **facts}
    summary = inquiry.summary(facts, figures.description)
    summary.notes.append(NO_EXPERIMENT)
    columns = {"value": values, "changed": changed, "difference": differences, "lower": lower, "upper": upper}
    table = pl.DataFrame(columns, nan_to_null=True).head(of_new).insert_column(0, inquiry.names.labels.alias("state"))
    title = f"What the changes would add: {inquiry.title}"
    result = WhatIf(table, summary, title, inquiry.level, inquiry.types, new_episode)
    result.is_chance = inquiry.is_chance
    return result


def _of_states_and_a_new_episode(chain: Chain, values: Uncertain) -> Uncertain:
    of_new = Uncertain.of(0.0) if chain.starts is None else chain.of_new_episode(values)
    return Uncertain.concatenate([chain.states.on_entering(values), of_new])


def _as_figures(chain: Chain, differences: Uncertain, edits: Edits) -> Figures:
    """If rewards are only multiplied, the differences are a multiple of a sum of rewards, and so are their limits."""
    if edits.common_factor is None:
        return Figures(differences.without(REACH), balance=0.0)
    return chain.sums_of_rewards(differences).with_limits_times(edits.common_factor - 1)


def _possible_differences(inquiry: Inquiry, edits: Edits) -> Limits:
    """Return the range of a difference. More moves to a goal, or fewer endings, can only add to its chance."""
    absorbing = inquiry.evidence.states.absorbing
    if not absorbing.has_goal:
        return UNBOUNDED
    named = edits.bundle != UNCHANGED
    outcome, bundle = edits.edges.outcome[named], edits.bundle[named]
    if not (ends_or_enters(outcome, absorbing.is_terminal) & (edits.chances.times[bundle] != 0)).all():
        return -1.0, 1.0
    worth = 2 * at_next_state(absorbing.is_goal.astype(np.float64), outcome) - 1
    direction = worth * (edits.chances.times - 1 + edits.chances.plus)[bundle]
    return -float((direction < 0).any()), float((direction > 0).any())


def _changed(inquiry: Inquiry, solved: Solved, edited: TransitionMatrix, edits: Edits) -> Solved:
    matrix = with_classes_stopped(edited)
    is_new = matrix.closed_classes.divergent & ~solved.matrix.closed_classes.divergent
    if is_new.any():
        named = [state for state in edits.states if is_new[state]] or np.flatnonzero(is_new)
        state = inquiry.names.quoted(named[0] % inquiry.size)
        raise InputError(
            f"With these changes, {state} can reach a loop that never ends and keeps paying, "
            "so its total has no limit. Leave it some chance of ending, or use a `--discount` below 1 or a `--horizon`."
        )
    return solved.like(matrix)


def _changes_in_words(changes: list[Change], edits: Edits) -> str:
    if len(changes) == 1 and len(edits.old_chances) == 1:
        return f"{changes_in_words(changes)}, from {edits.old_chances[0]:.4g} to {edits.new_chances[0]:.4g}"
    return changes_in_words(changes)
