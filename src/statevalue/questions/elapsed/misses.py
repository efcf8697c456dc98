"""What stays were really followed by within some time, less what the model gave them on entry."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from statevalue._support.arrays import Columns, Flags, Floats, Ints, first_of_runs, packed, ratio, sum_by, unpacked
from statevalue.counts.episodes import Sample
from statevalue.inference.intervals import Figures
from statevalue.inference.uncertain import Estimator, Role
from statevalue.markov.criterion import Criterion
from statevalue.models.durations.bands import ROUNDING
from statevalue.models.durations.chain import Terms
from statevalue.questions.elapsed.inquiry import DurationInquiry
from statevalue.questions.outcomes import Hindsight, Outcomes, Window

CORRECTED = "Where the log's own outcomes within the horizon clearly differ from the model, they decide."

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
    reach: Floats  # how large a miss could be

    @classmethod
    def of(cls, inquiry: DurationInquiry, criterion: Criterion) -> Self:
        sample, layout, terms = inquiry.evidence.sample, inquiry.layout, inquiry.terms(criterion)
        assert sample is not None
        steps, hindsight = sample.steps, Hindsight(inquiry.evidence)
        assert steps.time is not None
        assert steps.age is not None
        place, outcomes = _followed(inquiry, hindsight, criterion, terms)
        time, state = steps.time[place], steps.state[place]
        chain = inquiry.fit.chain(terms)
        later = np.append(chain.values - chain.entry, 0)
        row, older = layout.rows_at(state, steps.age[place], inquiry.fit.profile_of(steps.take(place)))
        miss = outcomes.actual - (1 - older) * later[row] - older * later[row + 1]
        miss *= np.abs(miss) > ROUNDING * np.abs(later).max()
        before = np.where(hindsight.is_first[place], -1, steps.state[place - 1])
        is_new = _are_new(sample)[place]
        return cls(
            miss,
            outcomes.weight,
            steps.episode[place],
            state,
            before,
            time,
            is_new,
            np.full(len(miss), np.abs(chain.values).max()),
        )

    def means(self, group: Ints, groups: int = 0) -> GroupMeans:
        size = sum_by(group, self.weight, groups)
        mean = ratio(sum_by(group, self.weight * self.miss, groups), size)
        clusters, cluster = np.unique(packed(group, self.episode), return_inverse=True)
        of_cluster = unpacked(clusters)[0]
        totals = sum_by(cluster, self.weight * (self.miss - mean[group]), 0)
        # A group in which a rare outcome happens not to show is as uncertain as its states' other stays, and
        # as if that outcome had happened once.
        squares = ratio(sum_by(self.state, self.weight * self.miss**2, 0), sum_by(self.state, self.weight, 0))
        least = sum_by(group, self.weight**2 * squares[self.state], groups) + self.reach.max(initial=0) ** 2
        variance = ratio(np.maximum(sum_by(of_cluster, totals**2, groups), least), size**2)
        return GroupMeans(mean, variance, size, sum_by(of_cluster, sum_by(cluster, self.weight, 0) > 0, groups))


def _followed(
    inquiry: DurationInquiry, hindsight: Hindsight, criterion: Criterion, terms: Terms
) -> tuple[Ints, Outcomes]:
    """Take the stays that began a whole horizon before the end. Choosing by their length would bias them."""
    assert inquiry.evidence.sample is not None
    steps, time_spec = inquiry.evidence.sample.steps, inquiry.time_spec
    assert steps.time is not None
    assert terms.time is not None
    end = steps.time.max() if time_spec.end is None else time_spec.end
    has_room = time_spec.between(steps.time, end) >= terms.time * (1 - ROUNDING)
    place = np.flatnonzero(has_room & ~inquiry.layout.absorbing.is_terminal[steps.state])
    lengths = np.diff(np.flatnonzero(hindsight.is_first), append=len(steps))
    place = place[steps.episode[place] % (1 + int(lengths @ lengths / 2 / _MOST_STEPS_FOLLOWED)) == 0]
    return place, hindsight.after(place, steps.time[place], Window(criterion, terms.time, terms.time))


def _are_new(sample: Sample) -> Flags:
    return np.asarray(first_of_runs(sample.steps.episode) & (sample.first_states >= 0)[sample.steps.episode])


def _share_taken_up(mean: Floats, variance: Floats, episodes: Floats) -> Floats:
    """A mean miss is shrunk by its variance, as in the positive-part James-Stein estimator."""
    return np.asarray(np.maximum(1 - ratio(_CLEAR**2 * variance, mean**2, 1.0), 0) * (episodes >= _FEWEST_EPISODES))


def corrections_of_whereabouts(
    inquiry: DurationInquiry, criterion: Criterion, terms: Terms, fitted: Floats, *, of_new: bool
) -> tuple[Floats, Floats] | None:
    """Like `corrections`, for the chances of being in each state or of having ended in none.

    They have a row for each state that was entered, or one row for new episodes.
    """
    sample = inquiry.evidence.sample
    if terms.time is None or sample is None or not inquiry.model.ages.matters.any() or not inquiry.is_as_logged:
        return None
    place, outcomes = _followed(inquiry, Hindsight(inquiry.evidence), criterion, terms)
    row, weight = (
        (0 * place, outcomes.weight * _are_new(sample)[place]) if of_new else (outcomes.state, outcomes.weight)
    )
    seen = np.zeros(fitted.shape)
    np.add.at(seen, (row, outcomes.state_then), weight)
    size = seen.sum(axis=1, keepdims=True)
    seen = ratio(seen, size)
    clusters, cluster = np.unique(packed(row, sample.steps.episode[place]), return_inverse=True)
    episodes = ratio(size**2, sum_by(unpacked(clusters)[0], sum_by(cluster, weight, 0) ** 2, len(size))[:, None])
    variance = ratio(np.maximum(seen * (1 - seen), fitted * (1 - fitted)), episodes, 1.0)
    share = _share_taken_up(seen - fitted, variance, episodes).max(axis=1, keepdims=True)  # so that a row adds up to 1
    return (share * (seen - fitted), share * np.sqrt(ratio(seen * (1 - seen), episodes))) if share.any() else None


def corrections(inquiry: DurationInquiry, criterion: Criterion) -> tuple[Floats, Floats] | None:
    """Return what to add to each state's value and to a new episode's, and the standard errors of that.

    Ages are rounded to nodes, which blurs a deadline. Within a horizon, the log's own outcomes show by how much.
    """
    if not (criterion.spans and criterion.discount == 1 and inquiry.model.ages.matters.any() and inquiry.is_as_logged):
        return None
    misses = Misses.of(inquiry, criterion)
    of_new = misses.take(misses.is_new)
    each = (misses.means(misses.state, inquiry.model.size), of_new.means(0 * of_new.state, 1))
    mean, variance, _, episodes = map(np.concatenate, zip(*each, strict=True))
    share = _share_taken_up(mean, variance, episodes)
    return (share * mean, share * np.sqrt(variance)) if share.any() else None


def corrected(figures: Figures, shift: Floats, stderr: Floats) -> Figures:
    estimate = figures.estimate.with_value(np.clip(figures.values + shift, *figures.limits))
    for estimator, sign in zip(_OF_MISSES, (-2, 2), strict=True):
        estimate = estimate.moved_along(estimator, sign * stderr)
    return figures.like(estimate)
