"""`forecast`: where will the open episodes be, and what will they pay, in each coming step?"""

from collections.abc import Iterator
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support import progress
from statevalue._support.arrays import Array, Floats, ratio, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError, check_whole, plural, quoted
from statevalue.logs.steps import CUT, WENT_ON
from statevalue.model.chain import FittedChain
from statevalue.model.flows import Carrier, moved_on
from statevalue.model.outlook import Outlook
from statevalue.model.terms import LONGEST_HORIZON
from statevalue.model.types.figures import Answered, Part
from statevalue.model.types.histories import histories_of
from statevalue.model.uncertainty import LEVEL, Bounds
from statevalue.output.answers import Forecast
from statevalue.output.titles import measured
from statevalue.questions.inquiry import Asked, Inquiry

MOST_ROWS = 20_000_000

_COUNT = (0.0, np.inf)
_ROW_OF_COLUMN = {0: "", 2: "_lower", 3: "_upper"}


def check_steps(steps: object, new: object) -> tuple[int, float]:
    if steps is None:
        raise InputError("Say how far to look, as in `--steps 12`.")
    if check_whole("steps", steps) > LONGEST_HORIZON:
        raise InputError(f"`--steps` can be at most {LONGEST_HORIZON:,}. Make the steps longer with `--every`.")
    if isinstance(new, bool) or not isinstance(new, Real) or not 0 <= float(new) < 1e15:
        raise InputError(f"`--new` is how many episodes start in each step: 0 or more, not {quoted(new)}.")
    return check_whole("steps", steps), float(new)


class _Open(NamedTuple):
    """How many episodes there are in each state, by what is known of their last step."""

    arrived: Floats  # they are there in the first coming step
    went_on: Floats
    cut: Floats


class _Following:
    """In each step, the figures are the episodes by state and those still going, and then the rewards by state, their
    sum, and the sum so far."""

    def __init__(self, inquiry: Inquiry, steps: int, new: float) -> None:
        self._inquiry = inquiry
        self._steps = steps
        self._new = new * inquiry.starts if new else np.zeros(inquiry.size)
        self._is_going = ~inquiry.chain.is_terminal
        current = inquiry.evidence.current
        none = np.zeros(inquiry.size)
        self._waiting_chain = None
        self.pays_late = False  # a step's reward shows only once it is over
        self._own_types: Floats | None = None
        if inquiry.given_starts is not None or current is None or not len(current.ids):
            self.open = _Open(none if inquiry.given_starts is None else inquiry.given_starts, none, none)
            self._is_new = True
            return
        self._is_new = False
        last = current.steps
        outlook = Outlook(inquiry.timed, last)
        self.pays_late = not outlook.shows_rewards and not inquiry.evidence.states.absorbing.has_goal
        if inquiry.timed.timing.waiting is not None:
            self._waiting_chain = outlook.as_it_goes_on(inquiry.chain)[1]
        kind = np.select([last.outcome == WENT_ON, last.outcome == CUT], [1, 2], 0)
        place = kind * inquiry.size + np.where(last.outcome >= 0, last.outcome, last.state)
        self.open = _Open(*sum_by(place, None, 3 * inquiry.size).reshape(3, -1))
        if inquiry.types and inquiry.fitted_types is not None:
            parts = inquiry.parts
            chances = histories_of(inquiry.fitted_types, [part.solved.chain for part in parts], last.episode).chances
            own = np.stack([sum_by(place, each, 3 * inquiry.size).reshape(3, -1) for each in chances.T])
            self._own_types = ratio(own, np.stack([part.of_rows for part in parts])[:, None])

    def figures(self, parts: list[Part]) -> Floats:
        shares = np.stack([part.of_new if self._is_new else part.of_rows for part in parts])[:, None]
        if self._own_types is not None and len(parts) > 1:  # each episode's history says more than its state
            shares = shares * self._own_types
        shares = ratio(shares, shares.sum(axis=0))
        figures = np.zeros((self._steps, 2 * self._inquiry.size + 3))
        for part, share in zip(parts, shares, strict=True):
            each_step = self._each_step(part.solved.chain, _Open(*(share * self.open)), self._new * part.of_new)
            for row, (present, paid) in zip(figures, each_step, strict=False):
                row[:-1] += np.concatenate([present, [present @ self._is_going], paid, [paid.sum()]])
        figures[:, -1] = np.cumsum(figures[:, -2])
        return figures.ravel()

    def _each_step(self, chain: FittedChain, now: _Open, new: Floats) -> Iterator[tuple[Floats, Floats]]:
        successors = (self._waiting_chain or chain).successors
        going = now.went_on @ successors.seen_chances(np.ones(len(new)))
        going += now.went_on[successors.is_pooled].sum() * successors.pool
        present = now.arrived + going + moved_on(chain, now.cut) + new
        paid_late = now.went_on * (self._waiting_chain or chain).shown_reward + now.cut * chain.reward
        while True:
            paid = present * chain.reward
            yield present, paid_late if self.pays_late else paid
            present, paid_late = moved_on(chain, present) + new, paid

    def each_errors(self) -> Iterator[tuple[Array, Array]]:
        """Yield those of the two halves of each step's figures. The second is in the noise's unit."""
        inquiry = self._inquiry
        chain = inquiry.chain
        noise = inquiry.noise
        carried = Carrier(chain, inquiry.solved.options.threads)
        reward = (chain.reward / noise.unit).astype(np.float32)[:, None]
        of_new = np.float32(self._new.sum()) * noise.starts if self._new.any() else np.float32(0)
        # A step that is known to have gone on is a step less its chance of ending.
        as_if_cut = ratio(self.open.went_on, chain.going_on)
        known = -noise.going_on * ratio(as_if_cut, chain.going_on).astype(np.float32)[:, None]
        errors = noise.onward(as_if_cut + self.open.cut, carried, known) + of_new
        paid_late = noise.reward * (as_if_cut + self.open.cut).astype(np.float32)[:, None] + known * reward
        so_far = np.zeros(noise.probes, np.float32)
        for present, _ in self._each_step(chain, self.open, self._new):
            paid = errors * reward
            paid += noise.reward * present.astype(np.float32)[:, None]
            shown = paid_late if self.pays_late else paid
            total = np.ones(len(present), np.float32) @ shown
            so_far = so_far + total
            yield np.vstack([errors, self._is_going.astype(np.float32) @ errors]), np.vstack([shown, total, so_far])
            errors, paid_late = noise.onward(present, carried, errors), paid
            errors += of_new


def forecast_of(evidence: Evidence, steps: int, new: float, asked: Asked) -> Forecast:
    if steps * len(evidence.states) > MOST_ROWS:
        raise InputError(
            f"A forecast has a row for each step and state, and at most {MOST_ROWS:,}. With {len(evidence.states):,} "
            "states, ask for fewer `--steps`, or take the total from `score`."
        )
    _check_has_episodes(evidence, new, asked)
    inquiry = Inquiry.by_steps(evidence, steps, asked)
    following = _Following(inquiry, steps, new)
    answered = inquiry.answer(following.figures)
    figures = _with_bounds(inquiry, following, answered, steps)
    size = inquiry.size
    step = np.arange(1, steps + 1)

    def columns(name: str, which: slice | int) -> dict[str, Floats]:
        return {name + end: figures[row, :, which].ravel() for row, end in _ROW_OF_COLUMN.items()}

    by_state = {"step": step.repeat(size), "state": inquiry.names.labels.rechunk()[np.tile(np.arange(size), steps)]}
    by_state |= columns("episodes", slice(size)) | columns("reward", slice(size + 1, -2))
    totals = {"step": step, **columns("episodes", size), **columns("reward", -2), **columns("so_far", -1)}
    last, *bounds = figures[:, -1]
    total, still_going = (Bounds(*bounds).interval(last, place, inquiry.level or LEVEL) for place in (-1, size))

    reckoning = inquiry.evidence.reckoning
    span = plural(steps, "step") if reckoning.every is None else reckoning.every.counted(steps)
    earned = "arrivals at the goal" if evidence.states.absorbing.has_goal else measured(reckoning)
    followed = f"{plural(np.sum(following.open), 'episode')}" + f", and {new:,g} new ones a step" * (new > 0)
    facts = {"Total": f"{total} over {span}", "Followed": followed, "Still going": f"{still_going} in the last step"}
    summary = inquiry.summary(facts, "for what can be expected. What happens varies more")
    if following.pays_late:
        summary.notes.append("A reward shows in the step in which its move ends, beside the state that it left.")
    table, by_step = (pl.DataFrame(each, nan_to_null=True) for each in (by_state, totals))
    title = f"Episodes and {earned[0].lower()}{earned[1:]} in each of the next {span}"
    return Forecast(table, summary, title, inquiry.level, inquiry.types, total, by_step)


def _check_has_episodes(evidence: Evidence, new: float, asked: Asked) -> None:
    if new or asked.start is not None or (evidence.current is not None and len(evidence.current.ids)):
        return
    cause = "Every episode has ended. If the log stops while some go on, use `--as-of latest` or `--ends-after`."
    if evidence.is_known:
        cause = "A known model has no episodes."
    elif evidence.current is None:
        cause = "The log does not show which episodes are still open. That takes the column `--episode`, and no counts."
    raise InputError(f"{cause} To follow others, say where they are with `--start STATE`, or add some with `--new K`.")


def _with_bounds(inquiry: Inquiry, following: _Following, answered: Answered, steps: int) -> Floats:
    """Return the figures, their standard errors and their lower and upper bounds, each by step."""
    figures = np.full((4, len(answered.values)), np.nan)
    figures[0] = answered.values + 0.0
    if inquiry.level is None:
        return figures.reshape(4, steps, -1)
    noise = inquiry.noise
    start = 0
    for step, halves in zip(range(steps), following.each_errors(), strict=False):
        progress.report("Error bars", step / steps)
        for errors, unit, limits in zip(halves, (1.0, noise.unit), (_COUNT, inquiry.reward_limits), strict=True):
            which = slice(start, start + len(errors))
            uncertainty = answered.uncertainty(noise.uncertainty(errors, unit=unit, limits=limits), which)
            figures[1:, which] = uncertainty.bounds(figures[0, which], inquiry.level)
            start = which.stop
    return figures.reshape(4, steps, -1)
