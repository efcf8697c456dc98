"""What a solver returns."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from statevalue._support.arrays import Array, Floats, Ints
from statevalue.solvers.method import Stage


@dataclass(frozen=True, eq=False)
class Solution:
    """`values` in row order, and a bound on their largest absolute error. A state with no value has NaN.

    Random walks prove no bound. They give `stderr` in its place.
    """

    values: Floats
    error_bound: float
    stages: tuple[Stage, ...]
    stderr: Floats | None = None
    states: list[Hashable] | None = None  # those of the values, if there are labels or some were chosen
    policy: Ints | None = None  # each state's best action, or −1 if it has none
    action_values: Floats | None = None  # by state and action
    start_value: float = np.nan

    def __getitem__(self, state: Hashable) -> float:
        places = range(len(self.values)) if self.states is None else self.states
        if state not in places:
            raise KeyError(state)
        return float(self.values[places.index(state)])  # type: ignore[arg-type]

    __iter__ = None

    @property
    def method(self) -> str:
        """What gave the answer. `stages` also says why, and what was tried and abandoned."""
        return " + ".join(dict.fromkeys(stage.method for stage in self.stages if not stage.abandoned))

    def __repr__(self) -> str:
        if self.stderr is None:
            title = f"Solution with an error of at most {self.error_bound:.1e}"
        else:
            title = "Solution with standard errors"
        stages = [f"  {stage}" for stage in self.stages]
        return "\n".join([title, array_line("values", self.values), *stages])


def array_line(name: str, array: Array) -> str:
    """Show an array in a repr: indented, named, and cut short if it is long."""
    prefix = f"  {name}: "
    return prefix + np.array2string(array, precision=6, threshold=10, prefix=prefix)
