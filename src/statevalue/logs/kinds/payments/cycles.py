"""Tells the payments that renew a plan from the refunds and extra charges between them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats, first_of_runs, packed, ratio, sum_by
from statevalue.logs.kinds.payments.invoices import as_table, by_state, folded, gaps_around
from statevalue.logs.rows import Rows

# A judgement. A plan's intervals are measured between the rows with at least this share of their customer's median.
_MAIN = 0.75
# A judgement. A gap within this share of a plan's interval is on time. A plan is steady if half of its gaps are.
NEAR = 0.1
# A judgement. Negative rows are payments at a loss, and the rows of a state are extra charges, if so many look it.
_MOST = 0.7
_SOME = 0.3  # of such charges are followed by the plan that came before them
_PASSES = 4  # each takes one more of the extra charges that follow one another
# A judgement. Customers are on another plan if so many always wait over so many intervals, and this share of those wait
# equally long. Pauses differ more than that.
_FEWEST_SLOW, _SLOW, _ALIKE = 5, 2.5, 0.6
_BEYOND_CHANCE = 3  # times as many as pauses would explain


@dataclass(frozen=True, eq=False)
class Cycles:
    """What a sample shows of how each state is billed."""

    interval: Floats  # 0 unless it is steady
    is_extra: Flags
    is_terminal: Flags
    has_losses: bool

    @classmethod
    def of(cls, sample: Rows, is_terminal: Flags) -> Self:
        states = len(is_terminal)
        size = pl.col("paid").abs()
        paid = as_table(sample).filter(pl.col("paid") > 0 if (sample.reward > 0).any() else size > 0)
        main = paid.filter(size >= _MAIN * size.median().over("episode", "state"))
        gap = pl.col("time").diff().over("episode", "state").alias("gap")
        is_on_time = (pl.col("gap") / pl.col("gap").median() - 1).abs() <= NEAR
        usual = pl.when(is_on_time.mean() >= 1 / 2).then(pl.col("gap").median())
        interval = by_state(main.select("state", gap).drop_nulls().group_by("state").agg(usual), states)

        gaps = np.array(gaps_around(sample))
        is_near = np.abs(gaps - interval[sample.state]) <= NEAR * interval[sample.state]
        undoes = (sample.reward == -np.roll(sample.reward, 1)) & np.isfinite(gaps[0])
        is_due = (is_near | np.isinf(gaps)).all(axis=0) & ~undoes
        has_losses = np.count_nonzero(is_due[sample.reward < 0]) > _MOST * np.count_nonzero(sample.reward < 0)
        return cls(interval, _are_extras(sample, interval) & ~is_terminal, is_terminal, bool(has_losses))

    def charges(self, rows: Rows) -> tuple[Rows, Flags, int]:
        """Add refunds to the row before them, and mark the extra charges. Also count the refunds with no such row."""
        is_refund = (rows.reward < 0) & ~self.is_terminal[rows.state] & (not self.has_losses)
        is_first = first_of_runs(rows.episode)
        kept = np.flatnonzero(~is_refund | is_first)
        is_orphan, billed = is_refund[kept], rows.reward[kept]
        charges = rows = folded(rows, is_refund & ~is_first).take(~is_orphan)
        billed, is_renewal = billed[~is_orphan], np.ones(len(rows), bool)
        for _ in range(_PASSES * bool(len(rows))):
            before, after = gaps_around(rows)
            plan, last_billed = np.roll(rows.state, 1), np.roll(billed, 1)
            early = (1 - NEAR) * self.interval[plan]
            differs = (billed < last_billed) | ((billed > last_billed) & (after < early))
            is_extra = (rows.state == plan) & (before < early) & differs & (np.minimum(billed, last_billed) > 0)
            is_extra &= ~np.roll(is_extra, 1)
            is_extra |= self.is_extra[rows.state] & np.isfinite(before)
            if not is_extra.any():
                break
            rows, billed = rows.take(~is_extra), billed[~is_extra]
            is_renewal[np.flatnonzero(is_renewal)[is_extra]] = False
        return charges, ~is_renewal, int(np.count_nonzero(is_orphan))

    def slow_customers(self, renewals: Rows) -> tuple[int, float] | None:
        """A state in which some customers are always billed less often, and how many intervals they wait."""
        before, _ = gaps_around(renewals)
        interval = self.interval[renewals.state]
        is_renewed = (renewals.state == np.roll(renewals.state, 1)) & np.isfinite(before) & (interval > 0)
        waits = as_table(renewals).with_columns(times=np.round(ratio(before, interval))).filter(is_renewed)
        waits = waits.with_columns(least=pl.col("times").min().over("episode", "state"))
        slow = waits.filter(pl.col("least") > _SLOW).unique(["episode", "state"]).group_by("state", times="least").len()
        # Those who pay as usual show how often such a wait is only a pause.
        pauses = waits.filter(pl.col("least") <= _SLOW).group_by("state", "times").agg(pauses=pl.len())
        in_plan = waits.group_by("state").agg(share=pl.col("episode").n_unique() / pl.len())
        alike = slow.join(pauses, ["state", "times"], "left").join(in_plan, "state").sort("state")
        by_chance = pl.col("pauses").fill_null(0) * pl.col("share")
        alike = alike.filter(
            pl.col("len") >= _FEWEST_SLOW + _BEYOND_CHANCE * by_chance,
            pl.col("len") > _ALIKE * pl.col("len").sum().over("state"),
        )
        return None if alike.is_empty() else (alike["state"][0], alike["times"][0])


def _are_extras(sample: Rows, interval: Floats) -> Flags:
    """Mark the states whose rows mostly come within another plan's interval, after which that plan goes on."""
    states = len(interval)
    first = np.flatnonzero(first_of_runs(sample.episode) | first_of_runs(sample.state))
    run = np.arange(len(first)).repeat(np.diff(first, append=len(sample)))
    previous = first[run] - 1
    following = np.append(first[1:], 0)[run]
    assert sample.time is not None
    plan = sample.state[previous]
    is_within = (sample.episode[previous] == sample.episode) & (sample.time - sample.time[previous] < interval[plan])
    is_within &= (previous >= 0) & (sample.reward != 0)
    goes_on = is_within & (sample.episode[following] == sample.episode) & (sample.state[following] == plan)
    rows, within, resumed = (sum_by(sample.state, each, states) for each in (None, is_within, goes_on))
    # Two states may each come within the other's interval. The plan is then the one that customers have first.
    _, earliest = np.unique(packed(sample.episode, sample.state), return_index=True)
    comes_second = sum_by(sample.state[earliest], is_within[earliest] - _MOST, states) > 0
    return (within > _MOST * rows) & (resumed > _SOME * rows) & comes_second
