"""The steps that a rule takes, by row of features, with a stand-in for each successor that is out of sight."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from statevalue._support import progress
from statevalue._support.arrays import Columns, Flags, Floats, Ints, sum_by
from statevalue.counts.counter import count_steps
from statevalue.errors import InputError, plural
from statevalue.learners.spaces import Lookup, Phi, Space
from statevalue.logs.steps import ENDED, WENT_ON, Steps, rewarded, weights_of
from statevalue.model.gaps import Successors, count_moves, mean_rewards

HARMLESS_SHARE = 0.01  # leaving out this share of steps raises the chance of ending by as much of itself

_MOST_POOLED_ENTRIES = 50_000_000


class StepArrays(NamedTuple):
    """A stream as kernels take it."""

    state: Ints
    outcome: Ints
    reward: Floats
    starts: Flags
    weight: Floats


@dataclass
class Stream(Columns):
    state: Ints  # a row of features
    outcome: Ints  # a row of features, or ENDED, WENT_ON or CUT
    reward: Floats
    starts: Flags
    weight: Floats | None = None
    has_reward: Flags | None = None
    number: Ints | None = None  # of the step in its log, for error bars

    @classmethod
    def of_one(cls, row: int, outcome: int, reward: float, starts: bool) -> Self:
        return cls(np.array([row], np.int32), np.array([outcome], np.int32), np.array([reward]), np.array([starts]))

    def added_up(self) -> Self:
        """Return one weighted step for each transition, which serves a rule that only sums."""
        unused = self.state
        counted = count_steps(Steps(self.state, self.outcome, self.reward, unused, unused, self.starts))
        return type(self)(counted.state, counted.outcome, counted.reward, np.ones(len(counted), bool), counted.count)

    def for_kernel(self) -> StepArrays:
        # A log's own arrays may be read-only, for which Numba would compile again.
        weight = np.array(weights_of(self.weight, len(self)))
        return StepArrays(self.state, self.outcome, np.array(self.reward), self.starts, weight)


def in_pieces(stream: Stream, take_some: Callable[[Stream], int], at_once: Callable[[], int]) -> None:
    """Offer pieces short enough for progress to show and Ctrl-C to work. `take_some` says how many steps it took."""
    done = 0
    while done < len(stream):
        done += take_some(stream.take(slice(done, done + at_once())))
        progress.report("Learning", done / len(stream))


def too_many_censored(steps: float) -> InputError:
    return InputError(
        f"The log has {plural(steps, 'step')} that went on out of sight. This method would have to leave them out, "
        "and would then think that episodes end sooner than they do. Use `--method ml`, which counts them."
    )


def completed(stream: Stream, phi: Phi, space: Space) -> tuple[Stream, Phi]:
    """Drop cut steps, and send each step that went on to the mean of its state's successors.

    Dropping those too would keep all the endings and lose some of the survivals.
    """
    if not len(stream) or stream.outcome.min() >= ENDED:
        return stream, phi
    if (stream.outcome == WENT_ON).any() and (stream.outcome >= 0).any():
        stream, phi = _sent_to_mean_successors(stream, phi, space)
    left_out = np.count_nonzero(stream.outcome == WENT_ON)
    if left_out > HARMLESS_SHARE * len(stream) and (stream.outcome == ENDED).any():
        raise too_many_censored(float(left_out))
    return stream.take(stream.outcome >= ENDED), phi


def _sent_to_mean_successors(stream: Stream, phi: Phi, space: Space) -> tuple[Stream, Phi]:
    """The means become new rows of features, after the others."""
    features = space.matrix(phi)
    size = features.shape[0]
    weight = weights_of(stream.weight, len(stream))
    everywhere = np.ones(size, bool)
    moves = count_moves(stream.state, stream.outcome, weight, size)
    successors = Successors.of(moves, sum_by(stream.state, weight, size), everywhere)

    went_on = np.flatnonzero(stream.outcome == WENT_ON)
    is_pooled = successors.is_pooled[stream.state[went_on]]
    pooled_entries = np.count_nonzero(is_pooled) * np.count_nonzero(successors.pool)
    # With features, a state seen once has neighbours that say more about it than the pool does.
    if not isinstance(space, Lookup) or pooled_entries > _MOST_POOLED_ENTRIES:
        went_on = went_on[~is_pooled]
    means, which = successors.mean_rows(stream.state[went_on], features)
    outcome = stream.outcome.copy()
    outcome[went_on] = size + which

    reward = stream.reward
    has_reward = rewarded(stream.has_reward, len(stream))
    unpaid = went_on[~has_reward[went_on]]
    if unpaid.size:
        reward = reward.copy()
        reward[unpaid] = mean_rewards(stream.state, reward, weight * has_reward, everywhere)[stream.state[unpaid]]
    return replace(stream, outcome=outcome, reward=reward), Phi.of(sp.vstack([features, means], format="csr"))
