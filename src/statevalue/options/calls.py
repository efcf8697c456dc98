"""The options that say what to ask of a log, and the keywords that each call takes as `**options`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

from statevalue.options.methods import MethodKeywords, MethodName, SolverKeywords, WeighingMethod
from statevalue.options.option import Option, Section
from statevalue.options.reading import (
    ActionKeywords,
    AmountKeywords,
    ByKeywords,
    CovariateKeywords,
    LogKeywords,
    ReadingKeywords,
    SegmentedLogKeywords,
    SegmentFromKeywords,
)

if TYPE_CHECKING:
    from statevalue.counts.cluster import Client
    from statevalue.mdp.reading.policy_tables import Policy
    from statevalue.models.classes.heterogeneity import Types
    from statevalue.questions.naming import Start


class TypesKeywords(TypedDict, total=False):
    types: Annotated[
        "Types | None",
        Option("How many hidden types of episode; auto averages over how they may differ.", "K|auto", default="auto"),
    ]


class LevelKeywords(TypedDict, total=False):
    level: Annotated[float | None, Option("How often an interval should hold the truth.", "P", default=0.95)]


class IntervalKeywords(LevelKeywords, total=False):
    stderr: Annotated[bool | None, Option("Skip the error bars.", default=True)]


class QuantileKeywords(TypedDict, total=False):
    quantile: Annotated[
        float | Sequence[float] | None,
        Option("Add a column with this quantile of the total, such as 0.5 for the median.", "Q", kind=list[float]),
    ]


class RidgeKeywords(TypedDict, total=False):
    ridge: Annotated[
        float | None,
        Option(
            "How hard to shrink the covariates' effects. 0 gives plain maximum likelihood. Default: 1.",
            "NUMBER",
            Section.COVARIATES,
        ),
    ]


class AtKeywords(RidgeKeywords, total=False):
    at: Annotated[
        Mapping[str, object] | Sequence[str] | None,
        Option(
            "Take a covariate to have this value. The others are averaged over. In Python, also {column: value}.",
            "COLUMN=VALUE",
            Section.COVARIATES,
        ),
    ]


class FittingKeywords(AtKeywords, SolverKeywords, total=False):
    """For the methods of `Model` that name their other keywords."""


class ClusterKeywords(TypedDict, total=False):
    cluster: Annotated[
        "str | Client | None",
        Option(
            "Count on the Dask cluster at this address, or a 'local' one. In Python, also a cluster or a client.",
            "ADDRESS|local",
        ),
    ]


class PolicyKeywords(ActionKeywords, total=False):
    elsewhere: Annotated[
        Literal["logged"] | None,
        Option("Do as the log did in the states that the policy leaves out.", section=Section.ACTIONS),
    ]
    propensity: Annotated[
        str | None,
        Option("For dr and wis: the column of the chance that the logged action had.", "COLUMN", Section.ACTIONS),
    ]


class ValuesKeywords(QuantileKeywords, FittingKeywords, MethodKeywords, PolicyKeywords, total=False):
    """For `Model.values`."""


class EstimateKeywords(SegmentFromKeywords, CovariateKeywords, LogKeywords, ValuesKeywords, total=False):
    """For `estimate`."""


class ShownKeywords(TypesKeywords, IntervalKeywords, ByKeywords, total=False):
    """These decide what `estimate` returns, so its signature names them."""

    difference: Annotated[
        Sequence[Hashable] | None,
        Option(
            "Also say whether the first of two states is worth more than the second. With `--by`, they are segments.",
            "A B",
            kind=tuple[str, str],
        ),
    ]
    policy: Annotated[
        "Policy | None",
        Option(
            "Value this table of state,action[,probability]. "
            "In Python, also a dict, a function of the state, an array or an earlier result.",
            "FILE",
            Section.ACTIONS,
        ),
    ]
    by_action: Annotated[
        bool,
        Option("Give the value and the advantage of each state and action.", section=Section.ACTIONS, default=False),
    ]
    method: Annotated[
        MethodName | WeighingMethod | None,
        Option(
            "How to estimate. With `--policy`, only ml, dr, wis and lstd serve. Default: ml.", "NAME", Section.METHOD
        ),
    ]


class PageKeywords(ShownKeywords, ValuesKeywords, total=False):
    """For `Model.report`."""


class ReportKeywords(PageKeywords, EstimateKeywords, total=False):
    """For `report`."""


class BacktestKeywords(RidgeKeywords, SolverKeywords, total=False):
    """For `Model.backtest`."""


class ScoreKeywords(CovariateKeywords, LogKeywords, BacktestKeywords, total=False):
    """For `backtest`, and shared with `score`."""


class OwnScoreKeywords(SegmentFromKeywords, AmountKeywords, ScoreKeywords, AtKeywords, total=False):
    """For `score`."""


class ImproveKeywords(SegmentFromKeywords, LogKeywords, SolverKeywords, total=False):
    """For `improve`."""


class AskingKeywords(TypesKeywords, IntervalKeywords, FittingKeywords, total=False):
    """For the methods of `Model` that ask about a whole chain."""

    start: Annotated[
        "Start",
        Option(
            "Where new episodes start, if not as in the log: a state, or a table of state,probability. "
            "In Python, also {state: number}.",
            "STATE|FILE",
        ),
    ]


class ChainKeywords(AskingKeywords, ClusterKeywords, CovariateKeywords, LogKeywords, total=False):
    """For the functions that ask about a whole chain."""

    probability: Annotated[
        str | None,
        Option("The table is no log but a known model, and this column holds its chances. If square, '*'.", "COLUMN"),
    ]


class EffectsKeywords(SegmentFromKeywords, ChainKeywords, total=False):
    """For `effects`."""


class FitKeywords(SegmentedLogKeywords, ActionKeywords, total=False):
    """For `fit` and `count`."""


class CheckKeywords(CovariateKeywords, LogKeywords, total=False):
    """For `check`."""


class CreditKeywords(LogKeywords, MethodKeywords, total=False):
    """For `credit`."""


class CompareKeywords(ReadingKeywords, MethodKeywords, total=False):
    """For `compare`."""
