"""Chooses a method for a system, and another when that one stalls."""

from collections.abc import Callable, Iterator
from functools import partial

from statevalue.arrays import Floats
from statevalue.solvers.components import Components, find_components
from statevalue.solvers.direct import DenseLU, SparseLU
from statevalue.solvers.method import Method, Stage, Stalled, Target
from statevalue.solvers.sweeps import Sweeps, spreads_quickly
from statevalue.solvers.system import System


def candidates(system: System, *, connected: bool) -> Iterator[Callable[[], Method]]:
    """Yield the methods worth trying, best first. Each measurement is made only if the methods before it failed."""
    if system.size <= 300:
        yield partial(DenseLU, system, "the system is small")
    if spreads_quickly(system):
        yield partial(Sweeps, system, "a few steps reach very many states")
    if system.size > 3000 and not connected:
        yield partial(Components, system, *find_components(system), partial(Plan, connected=True))
    yield partial(SparseLU, system, "no iterative method suits it")


class Plan:
    """Solves with the best candidate that has not stalled yet."""

    def __init__(self, system: System, *, connected: bool = False) -> None:
        self._candidates = candidates(system, connected=connected)
        self._method: Method | None = None
        self._abandoned: list[Stage] = []

    def solve(self, b: Floats, target: Target) -> Floats:
        while True:
            try:
                self._method = self._method or next(self._candidates)()
                return self._method.solve(b, target)
            except Stalled as stalled:
                self.abandon(str(stalled))
            except StopIteration:
                raise Stalled("no method made progress") from None

    def abandon(self, why: str) -> None:
        if self._method is not None:
            stage = self._method.stages()[0]
            self._abandoned.append(Stage(stage.method, stage.states, f"abandoned, as {why}", stage.iterations))
        self._method = None

    def stages(self) -> list[Stage]:
        return self._abandoned + (self._method.stages() if self._method else [])
