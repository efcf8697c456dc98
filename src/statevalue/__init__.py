"""Given a log of what happened, say what each state is worth."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from statevalue import problems as problems
    from statevalue.control.lspi import LSPI as LSPI
    from statevalue.control.policy_iteration import policy_iteration as policy_iteration
    from statevalue.control.simulators import model_of as model_of
    from statevalue.control.simulators import read_minari as read_minari
    from statevalue.control.simulators import record as record
    from statevalue.counts.stored import Counts as Counts
    from statevalue.counts.stored import count as count
    from statevalue.diagnostics.attribution import credit as credit
    from statevalue.diagnostics.checks import check as check
    from statevalue.diagnostics.comparison import compare as compare
    from statevalue.errors import ConvergenceError as ConvergenceError
    from statevalue.errors import DivergenceError as DivergenceError
    from statevalue.errors import InputError as InputError
    from statevalue.errors import StatevalueError as StatevalueError
    from statevalue.estimation import estimate as estimate
    from statevalue.experiments.reproduction import reproduce as reproduce
    from statevalue.features import FeatureMap as FeatureMap
    from statevalue.features import FeatureTable as FeatureTable
    from statevalue.features import Interpolation as Interpolation
    from statevalue.features import TileCoding as TileCoding
    from statevalue.learners.base import Learner as Learner
    from statevalue.learners.incremental import ILSTD as ILSTD
    from statevalue.learners.incremental import MR as MR
    from statevalue.learners.lstd import LSTD as LSTD
    from statevalue.learners.monte_carlo import MonteCarlo as MonteCarlo
    from statevalue.learners.online import ML as ML
    from statevalue.learners.recursive import RecursiveLSTD as RecursiveLSTD
    from statevalue.learners.saving import load as load
    from statevalue.learners.td import TD as TD
    from statevalue.limits import fixed_point as fixed_point
    from statevalue.pages.reporting import report as report
    from statevalue.results.estimate import Estimate as Estimate
    from statevalue.results.result import Result as Result
    from statevalue.results.uncertainty import Interval as Interval
    from statevalue.simulation import simulate as simulate
    from statevalue.solvers.solver import Solution as Solution
    from statevalue.solvers.solver import Solver as Solver
    from statevalue.solving import solve as solve

# Modules load at first use, so that `--help` and small jobs do not pay for the rest.
_HOMES = {
    "ConvergenceError": "errors",
    "Counts": "counts.stored",
    "DivergenceError": "errors",
    "Estimate": "results.estimate",
    "FeatureMap": "features",
    "FeatureTable": "features",
    "ILSTD": "learners.incremental",
    "InputError": "errors",
    "Interpolation": "features",
    "Interval": "results.uncertainty",
    "LSPI": "control.lspi",
    "LSTD": "learners.lstd",
    "Learner": "learners.base",
    "ML": "learners.online",
    "MR": "learners.incremental",
    "MonteCarlo": "learners.monte_carlo",
    "RecursiveLSTD": "learners.recursive",
    "Result": "results.result",
    "Solution": "solvers.solver",
    "Solver": "solvers.solver",
    "StatevalueError": "errors",
    "TD": "learners.td",
    "TileCoding": "features",
    "check": "diagnostics.checks",
    "compare": "diagnostics.comparison",
    "count": "counts.stored",
    "credit": "diagnostics.attribution",
    "estimate": "estimation",
    "fixed_point": "limits",
    "load": "learners.saving",
    "model_of": "control.simulators",
    "policy_iteration": "control.policy_iteration",
    "read_minari": "control.simulators",
    "record": "control.simulators",
    "report": "pages.reporting",
    "reproduce": "experiments.reproduction",
    "simulate": "simulation",
    "solve": "solving",
}
__all__ = [*_HOMES, "problems"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name == "problems":
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
