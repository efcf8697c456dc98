"""Given a log of what happened, say what each state is worth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from statevalue.errors import ConvergenceError as ConvergenceError
    from statevalue.errors import InputError as InputError
    from statevalue.errors import StatevalueError as StatevalueError
    from statevalue.estimation import estimate as estimate
    from statevalue.result import Result as Result
    from statevalue.solvers.solver import Solution as Solution
    from statevalue.solvers.solver import Solver as Solver
    from statevalue.solving import solve as solve

# Modules load at first use, so that `--help` and small jobs do not pay for the rest.
_HOMES = {
    "ConvergenceError": "errors",
    "InputError": "errors",
    "Result": "result",
    "Solution": "solvers.solver",
    "Solver": "solvers.solver",
    "StatevalueError": "errors",
    "estimate": "estimation",
    "solve": "solving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
