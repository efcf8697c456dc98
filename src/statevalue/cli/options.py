"""Options that several commands share. Each has the name of the Python keyword that it sets."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])
Options = dict[str, object]  # from a keyword to its annotated type
Parsed: TypeAlias = Any  # what Typer makes of an option, which is of that type


def option(kind: type, metavar: str, text: str, panel: str | None = None) -> object:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)]


def flag(name: str, text: str, panel: str | None = None) -> object:
    return Annotated[bool | None, typer.Option(name, metavar=" ", help=text, rich_help_panel=panel, show_default=False)]


def with_options(*groups: Options) -> Callable[[Command], Command]:
    """Show Typer the options of `groups` in place of a command's `**options`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for group in groups
            for name, annotation in group.items()
        ]
        command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in shared}
        return command

    return decorate


def given(options: dict[str, Parsed]) -> dict[str, Parsed]:
    """Keep the options that the user gave, so that defaults are stated once, in Python."""
    return {name: value for name, value in options.items() if value is not None and value is not False and value != []}


Logs = Annotated[
    list[str],
    typer.Argument(
        metavar="LOG",
        help="CSV, TSV, JSON Lines (gzipped or not), Parquet or Excel files, a directory, or - for standard input.",
        show_default=False,
    ),
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the table to a .csv, .tsv, .jsonl, .parquet or .xlsx file."
    ),
]

DISCOUNT: Options = {
    "discount": option(float, "G", "Needed. What a reward one step later is worth now, from 0 to 1; 1 adds up all."),
}
SOLVER: Options = {
    "tolerance": option(
        float, "T", "Largest numerical error, as a share of the largest value. Default: 1e-8.", "Solver"
    ),
    "solver": option(
        str, "NAME", "auto (default), dense-lu, row-count-lu, iteration; for solve, random-walks.", "Solver"
    ),
    "threads": option(int, "N", "Use at most this many cores. Default: all.", "Solver"),
}
RANDOM_WALKS: Options = {
    "states": option(list[str], "LABEL", "For random-walks: value only this state. May repeat.", "Solver"),
    "walks": option(int, "N", "For random-walks: how many from each state. Default: 1,000.", "Solver"),
    "seed": option(int, "N", "For random-walks. Default: 0.", "Solver"),
}

_METHOD = "Method"
SETTINGS: Options = {
    "trace_decay": option(
        float, "LAMBDA", "The decay, for td, td-replace, lstd, rlstd, ilstd and mr. Default: 0.", _METHOD
    ),
    "step_size": option(float, "ALPHA", "A constant step, for mc, mc-first, td, td-replace and ilstd.", _METHOD),
    "step_decay": option(float, "EPISODES", "Shrink the step, so that it is halved after this many episodes.", _METHOD),
    "initial": option(float, "NUMBER", "What every value or weight starts at. Default: 0.", _METHOD),
    "features": option(str, "FILE", "A table of state,feature,weight.", _METHOD),
    "tiles": option(int, "N", "Tile-code the numeric --state columns, with N tiles along each.", _METHOD),
    "tilings": option(int, "N", "How many shifted grids of tiles. Default: 8.", _METHOD),
    "coordinates": option(int, "M", "For ilstd: move only the M weights with the largest residuals.", _METHOD),
    "published": flag("--published", "For mr: take the paper's step alone, with no exact solves.", _METHOD),
    "cut_returns": option(str, "HOW", "For mc: complete (default), omit, or keep (unseen rewards are 0).", _METHOD),
}
METHOD: Options = {
    "method": option(
        str, "NAME", "ml, mc, mc-first, td, td-replace, lstd, rlstd, ilstd or mr. Default: ml, with --types.", _METHOD
    ),
    **SETTINGS,
}
SIMULATION: Options = {
    "size": option(int, "N", "The number of states."),
    "steps": option(int, "N", "The length of the log. Default: 1,000."),
    "episodes": option(int, "N", "The length of the log in episodes, in place of --steps."),
    "time_limit": option(int, "N", "Cut each episode after this many steps, and start again."),
    "ending": option(float, "P", "For ring, torus and random: the chance that a step ends. Default: 0."),
    "rewards": option(str, "state|step", "For those too: a mean for each state (default), or all from U(0, 1)."),
    "successors": option(int, "N", "For random: how many each state has."),
    "seed": option(int, "N", "Decides the problem and the walk. Default: 0."),
}

_ENDINGS = "How episodes end"
_COLUMNS = "Columns, if named otherwise ('' ignores one)"
_READING = "Reading"

_STOPS: Options = {
    "terminal": option(list[str], "LABEL", "A state that ends the process. May repeat.", _ENDINGS),
    "goal": option(list[str], "LABEL", "A state that ends it and pays 1, where all else pays 0. May repeat.", _ENDINGS),
}
_SHARED_COLUMNS: Options = {
    "state": option(list[str], "COLUMN", "The state. Repeat it to combine columns.", _COLUMNS),
    "reward": option(list[str], "COLUMN", "What the step earned. Repeat it to add columns up.", _COLUMNS),
    "next_state": option(list[str], "COLUMN", "Where the step went.", _COLUMNS),
    "terminated": option(str, "COLUMN", "True if the process ended on this step.", _COLUMNS),
}
_CELLS: Options = {
    "blank_reward": option(float, "NUMBER", "Read a blank reward as this number, such as 0.", _READING),
    "decimal": option(str, ".|,", "The decimal mark, if the numbers do not show it.", _READING),
    "encoding": option(str, "NAME", "The text encoding, if the text does not show it.", _READING),
    "sheet": option(str, "NAME", "Which sheet of a workbook, if several look like the table.", _READING),
}
LOG: Options = {
    "last_row": option(str, "ends|cut", "At a last row the process ends, or only the recording is cut.", _ENDINGS),
    "ends_after": option(str, "GAP", "An episode has ended if no row follows within GAP: 1, 30m, 31d.", _ENDINGS),
    **_STOPS,
    "after_end": option(str, "ignore|restart", "Drop the rows after an ending, or start a new walk.", _ENDINGS),
    "terminated_means": option(str, "step|episode", "What 'terminated' describes, if it never varies.", _ENDINGS),
    "episode": option(list[str], "COLUMN", "Which walk a row belongs to: a customer, a game. May repeat.", _COLUMNS),
    "time": option(
        list[str], "COLUMN", "Numbers or dates that order the rows. Repeat it for a date in parts.", _COLUMNS
    ),
    **_SHARED_COLUMNS,
    "truncated": option(str, "COLUMN", "True if the recording stopped here and the process went on.", _COLUMNS),
    "count": option(str, "COLUMN", "How many steps the row stands for.", _COLUMNS),
    "reward_on": option(
        str, "leave|arrive", "A reward is earned on leaving the row's state (default), or on arriving.", _READING
    ),
    "path": option(str, "COLUMN", "Each row is a whole path, such as 'search > email > buy'.", _READING),
    "path_separator": option(str, "TEXT", "What stands between a path's states. Default: >.", _READING),
    "files": option(str, "one-log|separate", "Whether an episode id in two files is the same episode.", _READING),
    "duplicates": option(str, "drop|keep", "For rows that repeat an episode, time, state and reward.", _READING),
    "date_order": option(str, "day-first|month-first", "How to read 01/02/2024.", _READING),
    "batch_size": option(int, "ROWS", "About how many rows to read at a time. Default: 262,144.", _READING),
    **_CELLS,
}
CLUSTER: Options = {"cluster": option(str, "ADDRESS|local", "Count on a Dask cluster.")}
HISTORY: Options = {"history": option(int, "K", "Make the last K states the state. Default: 1.")}
TYPES: Options = {
    "types": option(str, "K|auto", "How many hidden types of episode. Default: auto, which is 1 unless more matter."),
}
LEVEL: Options = {"level": option(float, "P", "How often an interval should hold the truth. Default: 0.95.")}
QUESTIONS: Options = {
    "difference": option(tuple[str, str], "A B", "Also say whether state A is worth more than state B."),
}
CANDIDATES: Options = {
    "method": option(list[str], "NAME", "A method of estimate. May repeat. Default: those that are quick.", _METHOD),
    "history": option(list[int], "K", "A length of history. May repeat. Default: 1, and 2 for ml.", _METHOD),
    **SETTINGS,
}
CONTROL: Options = {
    "policy": option(str, "FILE", "For a model with actions: value this table of state,action[,probability]."),
    "optimal": flag("--optimal", "For a model with actions: find the best policy."),
    "start": option(str, "FILE", "Also give the value of starting from this table of state,probability."),
}
MODEL: Options = {
    **_STOPS,
    **_SHARED_COLUMNS,
    "probability": option(str, "COLUMN", "The chance of this row's transition.", _COLUMNS),
    "action": option(str, "COLUMN", "The action that this row's transition follows.", _COLUMNS),
    **_CELLS,
}
