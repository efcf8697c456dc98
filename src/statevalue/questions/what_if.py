"""`what_if`: what would each state be worth with other chances or rewards?"""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, for_terminal
from statevalue.model.chain import with_loops_stopped
from statevalue.model.edits import Edits, GainErrors
from statevalue.model.flows import ValueErrors
from statevalue.model.terms import Terms
from statevalue.model.types.figures import Part
from statevalue.model.uncertainty import LEVEL, NOT_ASKED, Bounds, Uncertainty
from statevalue.model.valuation import Solved
from statevalue.output.answers import WhatIf
from statevalue.output.formatting import about
from statevalue.questions.changes import NO_EXPERIMENT, Change, edits_of, opened
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.levers import levers_of

_CHANGES_LISTED = 5


def what_if_of(evidence: Evidence, terms: Terms, changes: list[Change], asked: Asked) -> WhatIf:
    inquiry = Inquiry(evidence, terms.single("what-if"), asked)
    if not changes:
        return levers_of(inquiry)
    edits, spelled_out = edits_of(inquiry, changes)
    plain_changed = _changed(inquiry, inquiry.solved, edits, spelled_out)
    starts = inquiry.starts if inquiry.has_starts else np.zeros(inquiry.size)

    def figures_of(parts: list[Part]) -> Floats:
        """The differences and then the values, each for every state and then for a new episode."""
        figures = np.zeros((2, inquiry.size + 1))
        for part in parts:
            changed = plain_changed
            if part is not inquiry.plain:
                own = edits.under(opened(part.solved.chain, spelled_out))
                changed = _changed(inquiry, part.solved, own, spelled_out)
            for row, each in zip(figures, (_differences(part.solved, changed), part.solved.values), strict=True):
                row += np.append(part.of_rows * each, (starts * part.of_new) @ each)
        return figures.ravel()

    answered = inquiry.answer(figures_of)
    differences, values = answered.values.reshape(2, -1)
    limits = inquiry.evidence.states.absorbing.limits
    values, changed = (np.clip(each, *limits) + 0.0 for each in (values, values + differences))
    for figures, chain in ((values, inquiry.chain), (changed, plain_changed.chain)):
        figures[np.append(~chain.has_value, not starts.any() or starts[chain.loops.endless].any())] = np.nan
    differences = np.where(np.isnan(values + changed), np.nan, differences + 0.0)
    uncertainty = NOT_ASKED
    if inquiry.level is not None:
        uncertainty = _uncertainty(inquiry, plain_changed, edits, spelled_out, starts)
        uncertainty = answered.uncertainty(uncertainty, slice(len(differences)))
    level = inquiry.level or LEVEL
    stderr, lower, upper = uncertainty.bounds(differences, level)
    lower, upper = np.maximum(lower, limits[0] - limits[1]), np.minimum(upper, limits[1] - limits[0])

    facts = {"Changed": _changes_in_words(changes, edits)}
    new_episode = None
    if np.isfinite(differences[-1]):
        new_episode = Bounds(stderr, lower, upper).interval(differences, -1, level)
        moved = f"from {about(values[-1])} to {about(changed[-1])}, a difference of {new_episode}"
        facts = {"New episode": moved, **facts}
    summary = inquiry.summary(facts)
    summary.notes.append(NO_EXPERIMENT)
    columns = {"value": values, "changed": changed, "difference": differences, "lower": lower, "upper": upper}
    table = pl.DataFrame(columns, nan_to_null=True).head(-1).insert_column(0, inquiry.names.labels.alias("state"))
    return WhatIf(table, summary, f"With the changes: {inquiry.title}", inquiry.level, inquiry.types, new_episode)


def _changed(inquiry: Inquiry, solved: Solved, edits: Edits, spelled_out: Flags) -> Solved:
    chain = with_loops_stopped(edits.applied_to(opened(solved.chain, spelled_out)))
    is_new = chain.loops.endless & ~solved.chain.loops.endless
    if is_new.any():
        named = [state for state in edits.states if is_new[state]] or np.flatnonzero(is_new)
        raise InputError(
            f"With these changes, {inquiry.names.quoted(named[0])} can reach a loop that never ends and keeps paying, "
            "so its total has no limit. Leave it some chance of ending, or use a `--discount` below 1 or a `--horizon`."
        )
    return solved.like(chain)


def _differences(solved: Solved, changed: Solved) -> Floats:
    differences = changed.values - solved.values
    rounding = solved.error_bound + changed.error_bound + 1e-14 * np.abs(solved.values)
    return np.where(np.abs(differences) > rounding, differences, 0.0)


def _uncertainty(inquiry: Inquiry, changed: Solved, edits: Edits, spelled_out: Flags, starts: Floats) -> Uncertainty:
    """The differences d solve d = gains(v) + γP′d, so that small changes lose no digits to the errors of v itself."""
    solved = inquiry.solved
    noise = inquiry.noise
    chain = opened(inquiry.chain, spelled_out)
    discount = np.float32(solved.discount)
    of_gains = GainErrors(edits, chain, solved.discount, noise)
    of_values, of_differences = ValueErrors(solved, noise.probes), ValueErrors(changed, noise.probes)
    for values, changed_values in zip(solved.each_next_values(), changed.each_next_values(), strict=True):
        value_errors = of_values.add(noise.reward + discount * noise.of_next(values))
        of_backup = discount * noise.of_next(changed_values - values)
        of_backup[edits.states] += of_gains.of(changed_values, value_errors)
        of_differences.add(of_backup)

    differences = (changed.values - solved.values) / noise.unit
    errors = of_differences.total
    of_new = starts.astype(np.float32) @ errors + differences.astype(np.float32) @ noise.starts
    sizes = _sizes(changed, edits, solved.next_values, noise.unit)
    uncertainty = noise.uncertainty(np.vstack([errors, of_new], dtype=np.float32), unit=noise.unit)
    return replace(uncertainty, size=np.append(sizes, starts @ sizes))


def _sizes(changed: Solved, edits: Edits, values: Floats, unit: float) -> Array:
    """Return what the differences would be if all that the changes take away were added too."""
    sizes = np.zeros((1, len(values)))
    sizes[0, edits.states] = edits.sizes(changed.chain, values, changed.discount) / unit
    return np.asarray(unit * np.abs(changed.propagate(sizes)[0].astype(np.float64)))


def _changes_in_words(changes: list[Change], edits: Edits) -> str:
    spelled = [for_terminal(str(change)).removeprefix("--") for change in changes[:_CHANGES_LISTED]]
    if len(changes) == 1 and len(edits.old_chances) == 1:
        return f"{spelled[0]}, from {edits.old_chances[0]:.4g} to {edits.new_chances[0]:.4g}"
    if len(changes) > _CHANGES_LISTED:
        spelled.append(f"and {len(changes) - _CHANGES_LISTED:,} more")
    return "; ".join(spelled)
