"""The public names. Type checkers read this list, and lazy_loader loads each name at its first use."""

from . import problems as problems
from .api.jobs import estimate as estimate
from .control.lspi import LSPI as LSPI
from .control.policy_iteration import policy_iteration as policy_iteration
from .control.simulators import model_of as model_of
from .control.simulators import read_minari as read_minari
from .control.simulators import record as record
from .control.solve import solve as solve
from .counts.stored import Counts as Counts
from .counts.stored import count as count
from .errors import ConvergenceError as ConvergenceError
from .errors import DivergenceError as DivergenceError
from .errors import InputError as InputError
from .errors import StatevalueError as StatevalueError
from .learners.base import Learner as Learner
from .learners.features import FeatureMap as FeatureMap
from .learners.features import FeatureTable as FeatureTable
from .learners.features import Interpolation as Interpolation
from .learners.features import TileCoding as TileCoding
from .learners.fixed_point import fixed_point as fixed_point
from .learners.incremental import ILSTD as ILSTD
from .learners.incremental import MR as MR
from .learners.lstd import LSTD as LSTD
from .learners.monte_carlo import MonteCarlo as MonteCarlo
from .learners.online import ML as ML
from .learners.recursive import RecursiveLSTD as RecursiveLSTD
from .learners.saving import load as load
from .learners.td import TD as TD
from .output.estimate import Estimate as Estimate
from .output.result import Result as Result
from .output.uncertainty import Interval as Interval
from .papers.reproduction import reproduce as reproduce
from .papers.simulation import simulate as simulate
from .questions.check import check as check
from .questions.compare import compare as compare
from .questions.credit import credit as credit
from .questions.report import report as report
from .solvers.solver import Solution as Solution
from .solvers.solver import Solver as Solver

__version__: str
