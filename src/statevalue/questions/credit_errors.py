"""The intervals of `credit --by`: each group's sum of r + γv(s′) − v(s), as a function of the chain's values."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from statevalue._support.arrays import Floats, Ints, first_of_runs
from statevalue.inference.td_sums import TdSums
from statevalue.logs.episodes.first_states import EpisodeNumbers
from statevalue.logs.episodes.walks import Walks, order_by_content
from statevalue.logs.steps import weights_of
from statevalue.markov.solved import InfiniteHorizon
from statevalue.models.tabular import ClusteredWalks
from statevalue.questions.holdout import units_of


def half_widths(walks: Walks, discount: float, td_error: Floats, group: Ints, level: float) -> Floats:
    """Return the wider of the intervals by episode and by step. Groups are numbered in order of label."""
    episode = EpisodeNumbers(has_ids=walks.has_ids).of(walks.steps)
    order = order_by_content(walks, episode, group)
    renumbered = np.cumsum(first_of_runs(episode[order]), dtype=np.int32) - np.int32(1)
    walks = Walks.of(walks.states, replace(walks.steps.take(order), episode=renumbered), has_ids=True)
    steps, group, td_error = walks.steps, group[order], td_error[order]
    groups = int(group.max()) + 1
    unit = renumbered if steps.are_aggregated else units_of(walks, discount)
    clustered = ClusteredWalks(walks, unit, discount, figures=groups)
    chain = clustered.chain
    state = clustered.code[steps.state]
    weight = weights_of(steps.weight, len(steps)) * np.isfinite(td_error)
    if chain.errors.variance_of_a_step is None:
        return np.zeros(groups)
    sums = TdSums(replace(steps, state=state, episode=unit), weight, group, chain.errors.variance_of_a_step)
    solved = chain.solved
    assert isinstance(solved, InfiniteHorizon)
    values = chain.values + sums.of_backups(chain.matrix.totals.known).solved(0 * solved.values, solved.propagate)

    of_steps = sp.csr_array((weight, (group, np.arange(len(steps)))), (groups, len(steps)))
    of_states = sp.csr_array((weight, (group, state)), (groups, values.size))
    credit = clustered.continuations(values, steps, of_steps) - values.mapped(of_states)
    return sums.half_widths(credit, np.nan_to_num(td_error), clustered.replicates, level)
