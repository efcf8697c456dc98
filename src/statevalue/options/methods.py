"""The options that choose a method or a solver, and their settings."""

from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, TypedDict

from statevalue.options.option import Option, Section

if TYPE_CHECKING:
    from statevalue.learners.core.guesses import Initial
    from statevalue.learners.core.schedule import StepSize
    from statevalue.learners.features.maps import Features

MethodName: TypeAlias = Literal[
    "ml", "mc", "mc-first", "td", "td-replace", "td-true", "tdc", "lstd", "rlstd", "ilstd", "mr"
]
WeighingMethod: TypeAlias = Literal["dr", "wis"]
CutReturns: TypeAlias = Literal["complete", "omit", "keep"]
SolverName: TypeAlias = Literal["auto", "dense-lu", "row-count-lu", "iteration"]

TILING = ("tiles", "tilings")


class MethodKeywords(TypedDict, total=False):
    """Settings of the methods other than ml."""

    trace_decay: Annotated[
        float | None,
        Option(
            "The decay of the traces, for the td methods, lstd, rlstd, ilstd and mr. Default: 0.",
            "LAMBDA",
            Section.METHOD,
        ),
    ]
    step_size: Annotated[
        "StepSize | None",
        Option(
            "A constant step, for mc, mc-first, the td methods and ilstd. In Python, also a function.",
            "ALPHA",
            Section.METHOD,
            kind=float,
        ),
    ]
    step_decay: Annotated[
        float | None, Option("Shrink `--step-size`, to a half after this many episodes.", "EPISODES", Section.METHOD)
    ]
    correction_step: Annotated[float | None, Option("For tdc: the step of its second weights.", "BETA", Section.METHOD)]
    ridge: Annotated[
        float | None,
        Option(
            "For least squares: add this to the diagonal (default 0). For covariates: shrink by so much (default 1).",
            "NUMBER",
            Section.METHOD,
        ),
    ]
    prior: Annotated[
        tuple[float, float] | None,
        Option(
            "For lstd, ilstd and mr: two numbers, M and B. The sums start at M times I, and B.", "M B", Section.METHOD
        ),
    ]
    initial: Annotated[
        "Initial | None",
        Option("Start every value or weight here, and make one pass.", "NUMBER", Section.METHOD, kind=float),
    ]
    features: Annotated[
        "Features | None",
        Option(
            "A table of state,feature,weight, or 'identity' for the state's own numbers. "
            "In Python, also a feature map, a function or a matrix.",
            "FILE|identity",
            Section.METHOD,
        ),
    ]
    tiles: Annotated[
        int | None,
        Option("Tile-code the numeric `--state` columns, with so many tiles along each.", "N", Section.METHOD),
    ]
    tilings: Annotated[int | None, Option("How many shifted grids of tiles. Default: 8.", "N", Section.METHOD)]
    coordinates: Annotated[
        int | None,
        Option("For ilstd: move only so many weights, those with the largest residuals.", "M", Section.METHOD),
    ]
    published: Annotated[
        bool | None, Option("For mr: take the paper's step alone, with no exact solves.", section=Section.METHOD)
    ]
    cut_returns: Annotated[
        CutReturns | None,
        Option(
            "For mc: complete the returns of cut walks (default), omit them, or keep them (unseen rewards are 0).",
            section=Section.METHOD,
        ),
    ]


class AnySolverKeywords(TypedDict, total=False):
    tolerance: Annotated[
        float | None, Option("Largest numerical error, as a share of each value. Default: 1e-8.", "T", Section.SOLVER)
    ]
    threads: Annotated[int | None, Option("Use at most this many cores. Default: all.", "N", Section.SOLVER)]


class SolverKeywords(AnySolverKeywords, total=False):
    solver: Annotated[
        SolverName | None, Option("How to solve the fitted chain.", "NAME", Section.SOLVER, default="auto")
    ]
