"""The options of each command. Those declared here are ones that a call names in its own signature."""

from pathlib import Path
from typing import get_args

from statevalue.options import calls
from statevalue.options.known_models import ShapeKeywords, SolveKeywords
from statevalue.options.methods import MethodName
from statevalue.options.option import Option, Options, Section, options_of
from statevalue.options.reading import ActionKeywords, ByKeywords, StepsKeywords


def _joined(*groups: Options | type, without: tuple[str, ...] = ()) -> Options:
    """Where two groups have the same option, the later one describes it."""
    options: dict[str, Option] = {}
    for group in groups:
        if isinstance(group, type):
            group = options_of(group)
        options.update(group)
    return {name: option for name, option in options.items() if name not in without}


def _output(text: str, metavar: str) -> Options:
    return {"output": Option(f"{text} Needed on the command line.", metavar, kind=Path)}


_TABLE = {"output": Option("Write the table to a .csv, .tsv, .jsonl, .parquet or .xlsx file.", "FILE", kind=Path)}
_DISCOUNT = {
    "discount": Option(
        "What a reward one step later is worth now: 0 to 1, or a rate such as 3%. 1 adds up all.", "G", kind=str
    )
}
_HORIZONS = {
    "horizon": Option(
        "Count only so many steps, each of a range such as 1-12, or so much time, such as 30d. The discount is then "
        "1 unless given.",
        "N|SPAN",
        kind=list[str],
    )
}
# It is a list so that a second one is refused, where Click would keep the last.
_HORIZON = {
    "horizon": Option(
        "Count only so many steps. The discount is then 1 unless given.", "N", kind=list[str], says_it_repeats=False
    )
}
_SPAN = {"horizon": _HORIZON["horizon"]._replace(text="Count only so many steps, or so much time.", metavar="N|SPAN")}
_DATES = {"date": Option("Score as of this date. Default: three in the log's later half.", "TIME", kind=list[str])}
_PAGE = {
    **_output("The page to write.", "FILE.html"),
    "title": Option("The page's heading.", "TEXT", kind=str),
    "unit": Option("What the figures are in, such as $ or days.", "TEXT", kind=str),
}
_FORECAST = {
    "steps": Option("Needed. How many steps to look ahead.", "N", kind=int),
    "new": Option("Add so many new episodes in each step.", "K", kind=float),
    "now": Option("Follow one episode in this state, or a table of state,count.", "STATE|FILE", kind=str),
}
_ATTRIBUTE = {"states": Option("Remove only this state.", "LABEL", kind=list[str])}
_CHANGES = {
    "wait": Option("Change how long a state lasts, for changes of status.", "STATE CHANGE", kind=list[tuple[str, str]]),
    "chance": Option("Change the chance of a move.", "FROM TO CHANGE", kind=list[tuple[str, str, str]]),
    "ending": Option("Change a state's chance of ending.", "STATE CHANGE", kind=list[tuple[str, str]]),
    "pay": Option("Change what a state pays.", "STATE CHANGE", kind=list[tuple[str, str]]),
}
_TRANSITIONS = {
    "horizon": Option("Give the chance of being in each state after so long, such as 1y.", "SPAN", kind=str),
    "square": Option("Give a row and a column for each state.", kind=bool),
}
_VISITS = {"horizon": Option("Count only so many steps, or so much time such as 30d.", "N|SPAN", kind=str)}
_METHODS = get_args(MethodName)
_CANDIDATES = {
    "method": Option(
        "A method to try. Default: those that are quick.", "NAME", Section.METHOD, kind=list[str], choices=_METHODS
    ),
    "history": Option("A length of history. Default: 1, and 2 for ml.", "K", Section.METHOD, kind=list[int]),
}
_CREDIT = {
    "by": Option("Sum by this column.", "COLUMN", kind=list[str]),
    "method": Option("How to estimate.", "NAME", Section.METHOD, default="ml", kind=str, choices=_METHODS),
}
_SIMULATION = {
    "discount": Option("Give the exact values at this discount, in place of a log.", "G", kind=float),
    "steps": Option("The length of the log. Default: 1,000.", "N", kind=int),
    "episodes": Option("The length of the log in episodes, in place of `--steps`.", "N", kind=int),
    "time_limit": Option("Cut each episode after this many steps, and start again.", "N", kind=int),
    "seed": Option("Decides the problem and the walk.", "N", default=0, kind=int),
}
_REPRODUCTION = {
    **_output("The directory for NAME.csv and NAME.png.", "DIR"),
    "quick": Option("Run a small version.", kind=bool),
}

_ESTIMATE = _joined(calls.ShownKeywords, calls.ClusterKeywords, calls.EstimateKeywords)
_SCORE = _joined(calls.TypesKeywords, calls.IntervalKeywords, calls.ClusterKeywords, calls.ScoreKeywords)
_IMPROVE = _joined(
    calls.TypesKeywords,
    calls.LevelKeywords,
    calls.ClusterKeywords,
    {"by": Option("Propose a policy for each segment that this column names.", "COLUMN", kind=list[str])},
    calls.ImproveKeywords,
    ActionKeywords,
    without=("every", "path", "path_separator", "conversions", "failures"),  # such steps have no action
)

# By the name of the Python call.
COMMANDS: dict[str, Options] = {
    "estimate": _joined(_DISCOUNT, _HORIZONS, _TABLE, _ESTIMATE),
    "score": _joined(_DISCOUNT, _HORIZONS, _TABLE, calls.QuantileKeywords, ByKeywords, _SCORE, calls.OwnScoreKeywords),
    "forecast": _joined(_FORECAST, _TABLE, calls.ChainKeywords),
    "report": _joined(_DISCOUNT, _HORIZONS, _PAGE, _ESTIMATE),
    "attribute": _joined(_DISCOUNT, _HORIZON, _ATTRIBUTE, _TABLE, calls.ChainKeywords),
    "what_if": _joined(_DISCOUNT, _SPAN, _CHANGES, _TABLE, calls.ChainKeywords),
    "effects": _joined(_DISCOUNT, _SPAN, _TABLE, ByKeywords, calls.EffectsKeywords),
    "credit": _joined(_DISCOUNT, _HORIZON, _TABLE, _CREDIT, calls.LevelKeywords, calls.CreditKeywords),
    "transitions": _joined(_TRANSITIONS, _TABLE, calls.ChainKeywords, without=("start",)),
    "visits": _joined(_VISITS, _TABLE, calls.ChainKeywords),
    "improve": _joined(_DISCOUNT, _TABLE, _IMPROVE),
    "backtest": _joined(_SPAN, _DATES, _TABLE, _SCORE),
    "check": _joined(_DISCOUNT, _SPAN, _TABLE, calls.TypesKeywords, calls.CheckKeywords),
    "compare": _joined(_DISCOUNT, _TABLE, _CANDIDATES, calls.CompareKeywords, StepsKeywords, without=("per",)),
    "count": _joined(_output("The file to write.", "FILE.counts"), calls.FitKeywords, calls.ClusterKeywords),
    "solve": _joined(_DISCOUNT, _HORIZONS, _TABLE, SolveKeywords),
    "simulate": _joined(_TABLE, ShapeKeywords, _SIMULATION),
    "reproduce": _REPRODUCTION,
}
