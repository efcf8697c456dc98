"""Features that a table lists."""

from collections.abc import Hashable
from os import PathLike

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.graphs import Sparse
from statevalue._support.keywords import public
from statevalue._support.label_codes import Labels
from statevalue._support.labels import Positions, to_python
from statevalue.errors import InputError, plural, quoted
from statevalue.learners.features.maps import FeatureMap, ManyStates, listed
from statevalue.tables.kinds import TableSource
from statevalue.tables.small import read_small


class FeatureTable(FeatureMap):
    """Features from a file or frame with the columns `state,feature,weight`. `names` lists the features."""

    @public
    def __init__(self, table: TableSource) -> None:
        rows = read_small(table, ["state", "feature"], {"weight": None})
        rows.refuse(
            ~rows.frame.select(pl.struct("state", "feature").is_first_distinct()).to_series(),
            lambda _: "this state has this feature on an earlier row too. Keep one.",
        )
        states = Labels()
        names = Labels()
        places = (states.encode(rows.frame["state"]), names.encode(rows.frame["feature"]))
        matrix = sp.csr_array((rows.frame["weight"].to_numpy(), places), (len(states), len(names)))
        self._hold(to_python(states.series), to_python(names.series), matrix)

    @classmethod
    def of_matrix(cls, states: list[Hashable], names: list[Hashable], matrix: Sparse) -> "FeatureTable":
        table = cls.__new__(cls)
        table._hold(states, names, matrix)
        return table

    def _hold(self, states: list[Hashable], names: list[Hashable], matrix: Sparse) -> None:
        self.states = Positions(states)
        self.names = names
        self.matrix = matrix

    def __repr__(self) -> str:
        return f"<FeatureTable of {plural(len(self.states.labels), 'state')} and {plural(len(self.names), 'feature')}>"

    def rows(self, states: ManyStates) -> Sparse:
        places = [self.states.get(state) for state in listed(states)]
        if None in places:
            absent = quoted(listed(states)[places.index(None)])
            raise InputError(f"The table of features has no row for state {absent}. Add one; its weight may be 0.")
        return self.matrix[np.array(places, np.int64)]


def is_table(features: object) -> bool:
    return isinstance(features, str | PathLike) or "feature" in getattr(features, "columns", ())
