"""What stays were really followed by within some time, less what the model gave them on entry."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Columns, Flags, Floats, Ints, first_of_runs, packed, ratio, sum_by, unpacked
from statevalue.inference.intervals import Figures
from statevalue.inference.uncertain import Estimator, Role
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.bands import ROUNDING
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.outcomes import Hindsight, Window

_MOST_STEPS_FOLLOWED = 2_000_000  # each stay is followed to the end of its walk
# A judgement. A mean miss is taken up once it is over so many standard errors, from at least so many episodes.
_CLEAR, _FEWEST_EPISODES = 3.0, 30
_OF_MISSES = (Estimator(1, Role.SCENARIO), Estimator(1, Role.SCENARIO))


class GroupMeans(NamedTuple):
    mean: Floats
    variance: Floats  # of that mean, clustered by episode
    size: Floats
    episodes: Floats


@dataclass
class Misses(Columns):
    miss: Floats
    weight: Floats
    episode: Ints
    state: Ints
    before: Ints  # the state, or −1
    time: Floats
    is_new: Flags

    @classmethod
    def of(cls, inquiry: DurationInquiry, criterion: Criterion) -> Self:
        """Take the stays that began a whole horizon before the end. Choosing by their length would bias them."""
        sample, layout, time_spec = inquiry.evidence.sample, inquiry.layout, inquiry.time_spec
        terms = inquiry.terms(criterion)
        assert sample is not None
        steps, hindsight = sample.steps, Hindsight(inquiry.evidence)
        assert steps.time is not None
        assert steps.age is not None
        assert terms.time is not None
        end = steps.time.max() if time_spec.end is None else time_spec.end
        has_room = time_spec.between(steps.time, end) >= terms.time * (1 - ROUNDING)
        place = np.flatnonzero(has_room & ~layout.absorbing.is_terminal[steps.state])
        lengths = np.diff(np.flatnonzero(hindsight.is_first), append=len(steps))
        place = place[steps.episode[place] % (1 + int(lengths @ lengths / 2 / _MOST_STEPS_FOLLOWED)) == 0]
        time, state = steps.time[place], steps.state[place]
        outcomes = hindsight.after(place, time, Window(criterion, terms.time, terms.time))
        chain = inquiry.fit.chain(terms)
        later = np.append(chain.values - chain.entry, 0)
        row, older = layout.rows_at(state, steps.age[place])
        miss = outcomes.actual - (1 - older) * later[row] - older * later[row + 1]
        miss *= np.abs(miss) > ROUNDING * np.abs(later).max()
        before = np.where(hindsight.is_first[place], -1, steps.state[place - 1])
        is_new = (first_of_runs(steps.episode) & (sample.first_states >= 0)[steps.episode])[place]
        return cls(miss, outcomes.weight, steps.episode[place], state, before, time, is_new)

    def means(self, group: Ints, groups: int = 0) -> GroupMeans:
        size = sum_by(group, self.weight, groups)
        mean = ratio(sum_by(group, self.weight * self.miss, groups), size)
        clusters, cluster = np.unique(packed(group, self.episode), return_inverse=True)
        of_cluster = unpacked(clusters)[0]
        totals = sum_by(cluster, self.weight * (self.miss - mean[group]), 0)
        # A group in which a rare outcome happens not to show is as uncertain as its states' other stays.
        squares = ratio(sum_by(self.state, self.weight * self.miss**2, 0), sum_by(self.state, self.weight, 0))
        least = sum_by(group, self.weight**2 * squares[self.state], groups)
        variance = ratio(np.maximum(sum_by(of_cluster, totals**2, groups), least), size**2)
        return GroupMeans(mean, variance, size, sum_by(of_cluster, sum_by(cluster, self.weight, 0) > 0, groups))


def corrections(inquiry: DurationInquiry, criterion: Criterion) -> tuple[Floats, Floats] | None:
    """Return what to add to each state's value and to a new episode's, and the standard errors of that.

    Ages are rounded to nodes, which blurs a deadline. Within a horizon in time, the log's own outcomes show by how
    much. The mean miss is shrunk by its variance, as in the positive-part James-Stein estimator.
    """
    if not (criterion.spans and criterion.discount == 1 and inquiry.model.ages.matters.any()):
        return None
    misses = Misses.of(inquiry, criterion)
    of_new = misses.take(misses.is_new)
    each = (misses.means(misses.state, inquiry.model.size), of_new.means(0 * of_new.state, 1))
    mean, variance, _, episodes = map(np.concatenate, zip(*each, strict=True))
    share = np.maximum(1 - ratio(_CLEAR**2 * variance, mean**2, 1.0), 0) * (episodes >= _FEWEST_EPISODES)
    return (share * mean, share * np.sqrt(variance)) if share.any() else None


def corrected(figures: Figures, shift: Floats, stderr: Floats) -> Figures:
    estimate = figures.estimate.with_value(np.clip(figures.values + shift, *figures.limits))
    for estimator, sign in zip(_OF_MISSES, (-2, 2), strict=True):
        estimate = estimate.moved_along(estimator, sign * stderr)
    return figures.like(estimate)
