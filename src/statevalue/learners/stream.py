"""The steps that a linear learner's kernel takes, with a stand-in for each successor that is out of sight."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Columns, Flags, Floats, Ints, ratio, sum_by
from statevalue.errors import InputError, plural
from statevalue.learners.spaces import Lookup, Phi, Space, phi_of
from statevalue.logs.steps import ENDED, WENT_ON

HARMLESS_SHARE = 0.01  # leaving out this share of steps raises the chance of ending by as much of itself

_MOST_POOLED_ENTRIES = 50_000_000


@dataclass
class Stream(Columns):
    state: Ints  # a row of features
    outcome: Ints  # a row of features, or ENDED, WENT_ON or CUT
    reward: Floats
    starts: Flags
    count: Floats | None = None
    unit: Ints | None = None  # the episode, for error bars


def tilted(steps: float) -> InputError:
    return InputError(
        f"The log has {plural(steps, 'step')} that went on out of sight. This method would have to leave them out, "
        "and would then think that episodes end sooner than they do. Use `--method ml`, which counts them."
    )


def completed(stream: Stream, phi: Phi, space: Space, *, reward_on_arrival: bool) -> tuple[Stream, Phi]:
    """Drop cut steps, and send each step that went on to the mean of its state's seen successors.

    Dropping those too would keep all the endings and lose some of the survivals.
    """
    if not len(stream) or stream.outcome.min() >= ENDED:
        return stream, phi
    outcome, reward = stream.outcome.copy(), stream.reward.copy()
    went_on, moves = np.flatnonzero(outcome == WENT_ON), stream.take(outcome >= 0)
    if went_on.size and len(moves):
        features = space.matrix(phi)
        size, weight = features.shape[0], np.ones(len(moves)) if moves.count is None else moves.count
        counts = sp.csr_array((weight, (moves.state, moves.outcome)), (size, size))
        pool = sum_by(moves.outcome, weight, size)
        moved = np.append(sum_by(moves.state, weight, size), weight.sum())  # the last entry is the pool's
        source = np.where(moved[stream.state[went_on]] > 0, stream.state[went_on], size)
        # With features, a state seen once has neighbours that say more about it than the pool does.
        if (
            not isinstance(space, Lookup)
            or np.count_nonzero(source == size) * np.count_nonzero(pool) > _MOST_POOLED_ENTRIES
        ):
            went_on, source = went_on[source < size], source[source < size]
        sources, which = np.unique(source, return_inverse=True)
        successors = sp.vstack([counts, sp.csr_array(pool[None])], format="csr")[sources]
        means = sp.diags_array(ratio(np.ones(len(sources)), moved[sources])) @ successors @ features
        phi, outcome[went_on] = phi_of(sp.vstack([features, means], format="csr")), size + which
        if reward_on_arrival:
            paid = np.append(sum_by(moves.state, weight * moves.reward, size), weight @ moves.reward)
            reward[went_on] = paid[source] / moved[source]
    left_out = np.count_nonzero(outcome == WENT_ON)
    if left_out > HARMLESS_SHARE * len(stream) and (outcome == ENDED).any():
        raise tilted(float(left_out))
    return replace(stream, outcome=outcome, reward=reward).take(outcome >= ENDED), phi
