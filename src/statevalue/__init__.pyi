"""The public names. Type checkers read this list, and lazy_loader loads each name at its first use."""

from . import problems as problems
from .api.estimate import estimate as estimate
from .api.jobs import check as check
from .api.jobs import compare as compare
from .api.jobs import count as count
from .api.jobs import credit as credit
from .api.jobs import fit as fit
from .api.jobs import load as load
from .api.jobs import report as report
from .api.model import Model as Model
from .control.lspi import LSPI as LSPI
from .control.policy_iteration import policy_iteration as policy_iteration
from .control.simulators import model_of as model_of
from .control.simulators import read_minari as read_minari
from .control.simulators import record as record
from .control.solve import solve as solve
from .counts.counts import Counts as Counts
from .errors import ConvergenceError as ConvergenceError
from .errors import DivergenceError as DivergenceError
from .errors import InputError as InputError
from .errors import StatevalueError as StatevalueError
from .learners.features import FeatureMap as FeatureMap
from .learners.features import FeatureTable as FeatureTable
from .learners.features import Interpolation as Interpolation
from .learners.features import TileCoding as TileCoding
from .learners.fixed_point import fixed_point as fixed_point
from .learners.ilstd import ILSTD as ILSTD
from .learners.learner import Learner as Learner
from .learners.lstd import LSTD as LSTD
from .learners.ml import ML as ML
from .learners.monte_carlo import MonteCarlo as MonteCarlo
from .learners.mr import MR as MR
from .learners.recursive import RecursiveLSTD as RecursiveLSTD
from .learners.td import TD as TD
from .model.uncertainty import Interval as Interval
from .output.estimate import Estimate as Estimate
from .output.result import Result as Result
from .output.result import Tabular as Tabular
from .papers.reproduction import reproduce as reproduce
from .papers.simulation import simulate as simulate
from .questions.check.verdicts import Checks as Checks
from .questions.report import Report as Report
from .solvers.solver import Solution as Solution
from .solvers.solver import Solver as Solver

__version__: str
