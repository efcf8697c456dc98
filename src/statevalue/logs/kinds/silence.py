"""Decides from the silence after them what became of the last rows of payments and events.

A step is censored, whatever became of it, if the log ends before its next row is due. Of the last rows before that, as
many count as endings as the Kaplan-Meier curve says. So the chain's chance of ending is an estimate of S(∞).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, grown, ratio, sum_by
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.kinds.gaps import GapClock, Gaps
from statevalue.logs.schema.spans import MONTH
from statevalue.logs.steps import ENDED, SURVIVED, Steps, censored

# A judgement. A plan may be one for two years until it has been watched for this long.
_LONGEST_USUAL_INTERVAL = 25 * MONTH
# A judgement. If a plan was never renewed and fewer than this share moved on, those may have left it early.
_FEW_MOVED_ON = 0.2
# A judgement. Plans with at most this share of the money may go without a value.
_NEGLIGIBLE = 0.01


@dataclass(frozen=True, eq=False)
class Silence:
    gaps: Gaps
    is_too_new: Flags  # by state: a plan that nobody has been watched long enough to renew
    paid: Floats  # by state
    has_ended: Flags  # by episode

    @classmethod
    def of(cls, batches: Iterable[Steps], states: int, clock: GapClock, end: float, *, are_plans: bool) -> Self:
        """Take steps with their `next_time`, which can be gone through any number of times."""
        gaps = Gaps.of(batches, states, clock, end, are_plans=are_plans)
        paid, renewed, watched = np.zeros((3, states))
        last, rows = [], np.zeros(0)
        for steps in batches:
            paid += sum_by(steps.state, np.abs(steps.reward), states)
            renewed += sum_by(steps.state, steps.outcome == steps.state, states)
            np.maximum.at(watched, steps.state[~steps.closes], gaps.silence(steps)[~steps.closes])
            last.append(steps.take(_are_silent(steps)))
            rows = grown(rows, int(steps.episode.max()) + 1)
            rows += sum_by(steps.episode, None, len(rows))
        silent = Steps.concatenate(last)
        is_too_new = np.zeros(states, bool)
        if are_plans:
            going_on = 1 - gaps.ending[gaps.group]
            says_little = (renewed == 0) & np.where(paid > 0, going_on < _FEW_MOVED_ON, going_on == 0)
            longest = gaps.edges[gaps.due].max() if clock.day_starts is None else _LONGEST_USUAL_INTERVAL
            is_too_new = says_little & (watched <= longest) & (sum_by(silent.state, None, states) > 0)
        return cls(gaps, is_too_new, paid, _endings(gaps, silent, rows))

    def check_plans_are_known(self, labels: pl.Series) -> list[str]:
        """Refuse plans that are too new to be valued, unless they hold so little that a note will do."""
        if not self.is_too_new.any():
            return []
        largest = quoted(labels[int(np.argmax(np.where(self.is_too_new, self.paid, -1)))])
        others = np.count_nonzero(self.is_too_new) - 1
        plans = f"{largest}" + f" and {plural(others, 'other plan')}" * bool(others)
        cause = f"Nobody on {plans} has been watched long enough to renew, so the log does not show when any do."
        if self.paid @ self.is_too_new <= _NEGLIGIBLE * self.paid.sum():
            return [f"{cause} Those customers have no value, and totals leave them out."]
        raise InputError(
            f"{cause} If such a plan is paid only once, name it with `--terminal`. Otherwise leave its rows out until "
            "its first renewals are due."
        )

    def resolved(self, steps: Steps, is_terminal: Flags) -> Steps:
        gaps = self.gaps
        is_early = (gaps.bands_past(steps) <= gaps.due[gaps.group[steps.state]]) | self.is_too_new[steps.state]
        outcome = np.where(_are_silent(steps), np.where(self.has_ended[steps.episode], ENDED, SURVIVED), steps.outcome)
        steps = replace(steps, outcome=outcome.astype(steps.outcome.dtype), next_time=None)
        return censored(steps, is_early & ~is_terminal[steps.state])


def _are_silent(steps: Steps) -> Flags:
    return (steps.outcome < 0) & ~steps.closes


def _endings(gaps: Gaps, silent: Steps, rows: Floats) -> Flags:
    """Round each last row's chance of being an ending to 0 or 1, so that the sums stay right (systematic sampling).

    Their order depends on nothing but what the episodes hold.
    """
    silent = silent.take(gaps.bands_past(silent) > gaps.due[gaps.group[silent.state]])
    ending = gaps.ending[gaps.group[silent.state]]
    chance = ratio(ending, ending + (1 - ending) * gaps.pending(silent), 1.0)
    order = np.lexsort((silent.reward, rows[silent.episode], gaps.silence(silent), ending))
    has_ended = np.zeros(len(rows), bool)
    has_ended[silent.episode[order]] = np.diff(np.floor(np.cumsum(chance[order]) + 0.5), prepend=0) > 0
    return has_ended
