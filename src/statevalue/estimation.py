"""`estimate`: from a log to the value of each state."""

from typing import Any

from statevalue.counts import count_steps
from statevalue.errors import check_fraction
from statevalue.likelihood import check_labels_match, fit
from statevalue.logs.log import open_log
from statevalue.logs.options import LogOptions
from statevalue.model import Rules
from statevalue.result import Result
from statevalue.solvers.inputs import check_tolerance
from statevalue.solvers.solver import TOLERANCE
from statevalue.summaries import summarise_log


def estimate(log: Any, *, discount: float, stderr: bool = True, tolerance: float = TOLERANCE, **options: Any) -> Result:
    """Say what each state of a log is worth: the expected sum of discounted rewards from there on.

    `log` is a path, a list of paths, a pandas or Polars frame, an Arrow table or a dict of columns, with one row
    for each step. Other keywords say how to read it, and are the command's options with underscores:
    `last_row="ends"`, `ends_after="31d"`, `goal="buy"`, `episode="user_id"` and so on.

    >>> log = {"episode": [1, 1, 2], "state": ["home", "cart", "home"], "reward": [0, 30, 0]}
    >>> estimate(log, discount=1, last_row="ends")["home"]
    15.0
    """
    discount, tolerance = check_fraction("discount", discount), check_tolerance(tolerance)
    with open_log(log, LogOptions(**options)) as opened:
        transitions = opened.read(count_steps)
    states = opened.states
    size = len(states)
    rules = Rules(states.is_terminal[:size], states.is_goal[:size], opened.options.reward_on == "arrive")
    check_labels_match(transitions, rules, states.labels)
    fitted = fit(transitions, rules, states.labels, discount, tolerance)
    return fitted.result(summarise_log(opened, int(fitted.listed.sum())))
