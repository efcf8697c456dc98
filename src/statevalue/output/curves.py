"""Where new episodes are over time: by the model, and by the log's own Aalen-Johansen estimate."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Floats
from statevalue._support.deferred import Deferred
from statevalue._support.labels import as_text
from statevalue.errors import InputError
from statevalue.logs.states import States
from statevalue.output.formatting import ENDED_LABEL


@dataclass(frozen=True, eq=False)
class Curves:
    """The chances have a row for each time, and a column for each name. The log's are NaN beyond its reach."""

    times: Floats
    unit: str
    names: pl.Series
    is_ending: Flags
    fitted: Floats
    logged: Floats
    title: str = "The chance that a new episode is in each state"

    @classmethod
    def of(cls, times: Floats, unit: str, states: States, fitted: Floats, logged: Floats) -> Self:
        """There is one more column than states, for the episodes that ended in none that is terminal."""
        names = as_text(states.labels).append(pl.Series([ENDED_LABEL]))
        return cls(times, unit, names, np.append(states.absorbing.is_terminal, True), fitted, logged)

    def of_endings(self) -> Self:
        """Keep the ways to end, if any is taken."""
        kept = np.flatnonzero(self.is_ending * self.fitted[-1] > 0)
        if not kept.size:
            return self
        title = "The chance that a new episode has ended in each way"
        return replace(
            self, title=title, names=self.names[kept], fitted=self.fitted[:, kept], logged=self.logged[:, kept]
        )


def worked_out(curves: Deferred[Curves] | None) -> Curves:
    if curves is None:
        raise InputError("A picture over time needs changes of status, and the log's own new episodes.")
    return curves()
