"""The steps that the checks look at: a bounded number, in an order that does not depend on the log's."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, first_of_runs
from statevalue.counts.episodes import Sample
from statevalue.counts.evidence import Evidence
from statevalue.errors import plural
from statevalue.logs.episodes.first_states import LEFT_TRUNCATED
from statevalue.logs.episodes.sample import MOST_ROWS
from statevalue.logs.episodes.walks import Walks, order_by_content
from statevalue.logs.log import Log
from statevalue.logs.thinning import stretches, when_of

# A judgement. With fewer clusters than this, cluster-robust variances are too unreliable to test with.
FEWEST_EPISODES = 20


@dataclass(frozen=True, eq=False)
class CheckedSteps:
    walks: Walks  # with episodes numbered from 0
    is_new: Flags  # marks the first step of each episode that is not left-truncated

    @classmethod
    def of(cls, walks: Walks, is_new: Flags) -> Self:
        episode = np.cumsum(first_of_runs(walks.steps.episode), dtype=np.int32) - np.int32(1)
        return cls(replace(walks, steps=replace(walks.steps, episode=episode), has_ids=True), is_new)

    @property
    def episodes(self) -> int:
        return int(self.walks.steps.episode[-1]) + 1

    @property
    def is_first(self) -> Flags:
        return first_of_runs(self.walks.steps.episode)

    @property
    def when(self) -> Floats | Ints:
        return when_of(self.walks.steps)

    def part(self, which: Flags) -> Self:
        return self.of(self.walks.part(which), self.is_new[which])

    def with_longer_history(self, more: int) -> Self:
        return replace(self, walks=self.walks.with_history(1 + more))

    def as_sample(self) -> Sample:
        steps = self.walks.steps
        return Sample(
            steps,
            np.where(self.is_new, steps.state, np.int32(LEFT_TRUNCATED))[self.is_first],
            1.0,
            np.arange(self.episodes),
        )

    def split(self, share: float) -> float:
        """Return the time or row up to which about this share of the steps lie, leaving some after it if it can."""
        when = self.when
        split = np.quantile(when, share, method="lower")
        if split == when.max():
            split = when.max(where=when < split, initial=when.min())
        return float(split)


def sampled_from(evidence: Evidence) -> tuple[CheckedSteps | None, str]:
    """Return the steps, or None if they have no order; and, if they are not all of the log, what they are."""
    log = evidence.log
    sample = evidence.sample
    if log is not None:
        log.check_order_is_known()
    if evidence.is_in_no_order:
        return None, ""
    if sample is not None and _serves(sample, log):
        walks = sample.walks(evidence.states)
        is_new = first_of_runs(sample.steps.episode) & (sample.first_states[sample.steps.episode] >= 0)
    else:
        walks = _from_the_log(evidence)
        is_new = first_of_runs(walks.steps.episode)
    if walks.steps.are_aggregated:
        return None, ""
    order = order_by_content(walks, walks.steps.episode)
    sampled = CheckedSteps.of(Walks.of(walks.states, walks.steps.take(order)), is_new[order])
    share = len(order) / evidence.transitions.count.sum()
    if share >= 1:
        return sampled, ""
    return sampled, f"a sample of {plural(len(order), 'step')}, {share:.1%} of the log"


def _serves(sample: Sample, log: Log | None) -> bool:
    """Whether the sample represents the log. With no ids it is just the first rows, and it may be one long episode."""
    return sample.is_whole or log is None or (log.has_ids and sample.episodes >= FEWEST_EPISODES)


def _from_the_log(evidence: Evidence) -> Walks:
    log = evidence.whole_log()
    if log.has_counted_paths:
        steps = log.single_walks().steps  # shuffled, so the first are a fair sample
        if len(steps) > MOST_ROWS:
            steps = steps.take(steps.episode < max(steps.episode[MOST_ROWS], 1))
    else:
        steps = stretches(log, MOST_ROWS)
    if evidence.code_of_logged is not None:
        steps = steps.recoded(evidence.code_of_logged)
    if evidence.retimed is not None:
        steps = evidence.retimed(steps)
    return Walks.of(evidence.states, steps, has_ids=True)
