"""Gives a known model the form of a log's evidence, so that the same questions can be asked of it."""

from dataclasses import replace

import numpy as np

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.states import States
from statevalue.mdp.known_model import KnownModel
from statevalue.mdp.reading.policies import read_policy
from statevalue.mdp.reading.policy_tables import Policy


def evidence_of(known: KnownModel, measure: str | None, policy: Policy | None = None) -> Evidence:
    if (known.actions is None) != (policy is None):
        raise InputError("A model with actions needs a policy, as in Model(table, policy=…), and no other takes one.")
    entries = known.entries
    if entries is None:
        raise InputError("Only `solve` takes a known model of rates. For other questions, give the chances of a step.")
    chance = entries.count
    if policy is not None:
        chance = chance * read_policy(policy, known).chances[entries.state]
    state = known.choices.state[entries.state].astype(np.int32)
    entries = replace(entries, state=state, count=chance, spread=np.zeros(len(chance))).take(chance > 0)
    time_spec = TimeSpec(measure=measure, lacks_rewards=known.lacks_rewards)
    return Evidence(States(known.labels, known.absorbing), entries, known.summary, time_spec=time_spec, is_known=True)
