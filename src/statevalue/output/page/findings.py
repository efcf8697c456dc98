"""What a page has to show. Whatever the log does not allow is None or empty."""

from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.summary import Summary
from statevalue.inference.intervals import Interval
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import TransitionMatrix
from statevalue.output.answers import Attribution, ChainTable, Forecast, Visits
from statevalue.output.curves import Curves
from statevalue.output.effects import Effects
from statevalue.output.estimate import Estimate
from statevalue.output.policies import ActionValues
from statevalue.output.scores import Scores
from statevalue.output.segments import Segments


class LogDescription(NamedTuple):
    """What the log is about."""

    criterion: Criterion
    time_spec: TimeSpec
    goals: list[str]
    terminals: list[str]  # the goals too
    ends_only_there: bool
    episode_columns: list[str]
    is_of_paths: bool


class Slider(NamedTuple):
    lever: str  # "chance", "ending", "pay" or "wait"
    states: list[str]  # for a chance, from and to
    now: float
    gains: dict[int, Interval]  # of a new episode, by the change in percent
    first: int  # the change that is shown at first


@dataclass
class PageContent:
    setting: LogDescription
    estimate: Estimate  # at the longest horizon
    summary: Summary
    command: list[str]
    segments: Segments | None = None
    actions: ActionValues | None = None
    matrix: TransitionMatrix | None = None  # its states are those of the estimate, in the same order
    started: Floats | None = None  # how many episodes did, in each of them
    checks: pl.DataFrame | None = None
    backtest: pl.DataFrame | None = None
    backtests: pl.DataFrame | None = None  # by date, for durations
    curves: Curves | None = None
    rates: ChainTable | None = None  # this and the next are for check-ups
    times: Visits | None = None
    by_horizon: dict[int, Interval] = field(default_factory=dict)
    scores: Scores | None = None
    forecast: Forecast | None = None
    attribution: Attribution | None = None
    effects: Effects | None = None
    sliders: list[Slider] = field(default_factory=list)
