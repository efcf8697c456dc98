"""The options of `solve` and `simulate`, whose models are known."""

from collections.abc import Collection, Hashable
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, TypedDict

from statevalue.options.methods import AnySolverKeywords, SolverName
from statevalue.options.option import Option, Section
from statevalue.options.reading import TableKeywords

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from statevalue.mdp.reading.policy_tables import ByState, Policy
    from statevalue.tables.kinds import TableSource

Rewards: TypeAlias = Literal["state", "step"]


class ModelKeywords(TableKeywords, total=False):
    """How to read a known model."""

    measure: Annotated[
        Literal["steps", "time"] | None,
        Option("In place of a reward, add up the steps until the end or, with rates, the time.", section=Section.TIME),
    ]
    rescale: Annotated[
        bool | None, Option("Divide each state's chances by their sum, however far that is from 1.", default=False)
    ]
    probability: Annotated[str | None, Option("The chance of this row's transition.", "COLUMN", Section.COLUMNS)]
    rate: Annotated[
        str | None, Option("In place of a chance: the move's rate, for each unit of time.", "COLUMN", Section.COLUMNS)
    ]
    action: Annotated[str | None, Option("The action that this row's transition follows.", "COLUMN", Section.COLUMNS)]


class ControlKeywords(TypedDict, total=False):
    policy: Annotated[
        "Policy | None",
        Option(
            "Value this table of state,action[,probability]. In Python, also {state: action}, {state: {action: "
            "chance}}, a function of the state, an array or an earlier result.",
            "FILE",
            Section.ACTIONS,
        ),
    ]
    elsewhere: Annotated[
        Literal["random"] | None,
        Option("Choose at random in the states that the policy leaves out.", section=Section.ACTIONS),
    ]
    optimal: Annotated[bool | None, Option("Find the best policy.", section=Section.ACTIONS)]
    by_action: Annotated[
        bool | None, Option("For a table: give the value of each state and action.", section=Section.ACTIONS)
    ]
    start: Annotated[
        "TableSource | ByState | ArrayLike | None",
        Option(
            "Also give the value of starting from this table of state,probability. "
            "In Python, also {state: chance} or an array, and the answer is `start_value`.",
            "FILE",
        ),
    ]


class ModelSolverKeywords(AnySolverKeywords, total=False):
    solver: Annotated[
        SolverName | Literal["random-walks"] | None, Option("How to solve.", "NAME", Section.SOLVER, default="auto")
    ]


class RandomWalkKeywords(TypedDict, total=False):
    states: Annotated[
        Collection[Hashable] | None,
        Option("For random-walks: the states to value. Default: all.", "LABEL", Section.SOLVER),
    ]
    walks: Annotated[
        int | None, Option("For random-walks: how many from each state. Default: 1,000.", "N", Section.SOLVER)
    ]
    seed: Annotated[int | None, Option("For random-walks. Default: 0.", "N", Section.SOLVER)]


class SolveKeywords(ControlKeywords, ModelKeywords, ModelSolverKeywords, RandomWalkKeywords, total=False):
    """For `solve`."""


class ShapeKeywords(TypedDict, total=False):
    """These shape a problem, as in `statevalue.problems`."""

    size: Annotated[int | None, Option("The number of states.", "N")]
    ending: Annotated[float | None, Option("For ring, torus and random: the chance that a step ends. Default: 0.", "P")]
    rewards: Annotated[Rewards | None, Option("For those too: a mean for each state (default), or all from U(0, 1).")]
    successors: Annotated[int | None, Option("For random: how many each state has.", "N")]
