"""Gives a known model the form of a log's evidence, so that the same questions can be asked of it."""

from dataclasses import replace

import numpy as np
import polars as pl

from statevalue._support.summary import Summary
from statevalue._support.threads import Workers
from statevalue.control.known_model import ModelOptions, read_model
from statevalue.control.policies import ByState, read_policy
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import Transitions
from statevalue.errors import InputError, plural
from statevalue.logs.absorbing import Absorbing
from statevalue.logs.reckoning import Reckoning
from statevalue.logs.states import States
from statevalue.logs.steps import ENDED
from statevalue.solvers.inputs import Matrix, as_vectors, checked_moves
from statevalue.tables.kinds import TableSource


def evidence_of_table(
    source: TableSource, options: ModelOptions, policy: TableSource | ByState | None, *, needs_rewards: bool
) -> Evidence:
    known = read_model(source, options, needs_rewards=needs_rewards)
    entries = known.entries
    if (known.actions is None) != (policy is None):
        raise InputError(
            "A model with a column 'action' needs a `--policy`, and one with none takes none. For a command, save the "
            "chain of one policy."
        )
    chance = entries.count
    if policy is not None:
        chance = chance * read_policy(policy, known)[entries.state]
    entries = replace(entries, state=known.choices.state[entries.state], count=chance).take(chance > 0)
    return _evidence(
        States(known.labels, known.absorbing),
        entries,
        known.summary,
        Reckoning(measure=options.measure, lacks_rewards=known.lacks_rewards),
    )


def evidence_of_matrix(transitions: Matrix, rewards: Matrix) -> Evidence:
    chain = checked_moves(transitions, Workers())
    size = len(chain.ending)
    (reward,) = as_vectors(rewards, size, "rewards", 1)
    moves = chain.moves.tocoo()
    ending = np.flatnonzero(chain.ending)
    state = np.append(moves.row, ending)
    outcome = np.append(moves.col, np.full(len(ending), ENDED))
    chance = np.append(moves.data, chain.ending[ending])
    entries = Transitions(state, outcome, np.ones(len(state), bool), chance, reward[state], None)
    states = States(pl.Series("state", np.arange(size)), Absorbing(np.zeros(size, bool), np.zeros(size, bool)))
    return _evidence(states, entries, Summary({"Read": f"a matrix of {plural(size, 'state')}"}), Reckoning())


def _evidence(states: States, entries: Transitions, summary: Summary, reckoning: Reckoning) -> Evidence:
    state, outcome = entries.state.astype(np.int32), entries.outcome.astype(np.int32)
    entries = replace(entries, state=state, outcome=outcome, spread=np.zeros(len(entries)))
    return Evidence(states, entries, summary, reckoning=reckoning, is_known=True)
