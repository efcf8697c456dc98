"""The names of the methods and of their settings."""

from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, TypedDict

if TYPE_CHECKING:
    from statevalue.learners.driver import Initial
    from statevalue.learners.features import Features

MethodName: TypeAlias = Literal["ml", "mc", "mc-first", "td", "td-replace", "lstd", "rlstd", "ilstd", "mr"]
CutReturns: TypeAlias = Literal["complete", "omit", "keep"]

TILING = ("tiles", "tilings")


class MethodKeywords(TypedDict, total=False):
    """Settings of a method other than "ml":"""

    features: Annotated["Features | None", "a feature map, a function, a matrix, or a table of state,feature,weight"]
    tiles: Annotated[int | None, "tile-code the numeric states, with this many tiles along each column"]
    tilings: Annotated[int | None, "how many shifted grids of tiles"]
    trace_decay: Annotated[float | None, "λ, for TD and the LSTD family"]
    step_size: Annotated[float | None, "a constant step, for Monte Carlo, TD and iLSTD"]
    step_decay: Annotated[float | None, "shrink the step, so that it is halved after this many episodes"]
    initial: Annotated["Initial | None", "what the values or weights start at"]
    coordinates: Annotated[int | None, "for iLSTD, move only this many weights"]
    published: Annotated[bool | None, "for MR, take the paper's step alone, with no exact solves"]
    cut_returns: Annotated[CutReturns | None, "for Monte Carlo, what becomes of the returns of cut walks"]
