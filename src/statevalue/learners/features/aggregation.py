"""State aggregation."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from statevalue._support.graphs import Sparse
from statevalue._support.keywords import public
from statevalue._support.labels import Label, Positions, key_of
from statevalue.errors import InputError, plural, quoted
from statevalue.learners.features.maps import FeatureMap, ManyStates, State, listed


class Aggregation(FeatureMap):
    """States of one group share a value. `groups` is {state: group}, or an array with the group of each state from 0.

    `names` lists the groups, sorted, which is the order of the weights.
    """

    @public
    def __init__(self, groups: Mapping[State, Label] | ArrayLike) -> None:
        if not isinstance(groups, Mapping):
            if np.ndim(groups) != 1:
                raise InputError(
                    "`groups` is {state: group}, or a list with each state's group. For a function, pass "
                    "features=lambda state: {group_of(state): 1}."
                )
            groups = dict(enumerate(np.asarray(groups).tolist()))
        self.groups = {key_of(state): key_of(group) for state, group in groups.items()}
        distinct = list(dict.fromkeys(self.groups.values()))
        with suppress(TypeError):  # labels of mixed types have no order
            distinct = sorted(distinct)  # type: ignore[type-var]
        names = Positions(distinct)
        self._columns = np.array([names.add(group) for group in self.groups.values()], np.int32)
        self._states = Positions(self.groups)
        self.names = names.labels

    def __repr__(self) -> str:
        return f"<Aggregation of {plural(len(self.groups), 'state')} into {plural(len(self.names), 'group')}>"

    def rows(self, states: ManyStates) -> Sparse:
        places = [self._states.get(state) for state in listed(states)]
        if None in places:
            raise InputError(f"State {quoted(key_of(listed(states)[places.index(None)]))} is in no group.")
        count = len(places)
        columns = self._columns[np.array(places, np.int64)]
        return sp.csr_array((np.ones(count), columns, np.arange(count + 1)), (count, len(self.names)))
