"""`estimate`: from a log to the value of each state."""

from typing import Any

from statevalue.counts import count_steps
from statevalue.errors import check_fraction
from statevalue.likelihood import check_labels_match, fit
from statevalue.logs.log import open_log
from statevalue.logs.options import LogOptions
from statevalue.result import Result
from statevalue.solvers.solver import Solver
from statevalue.summaries import summarise_log

SETTINGS = (
    "features",
    "tiles",
    "tilings",
    "trace_decay",
    "step_size",
    "step_decay",
    "initial",
    "coordinates",
    "published",
    "cut_returns",
)


def split_settings(options: dict[str, Any]) -> tuple[dict[str, Any], LogOptions]:
    """Separate the keywords that set a method from those that say how to read the log."""
    settings = {name: options[name] for name in SETTINGS if options.get(name) is not None}
    return settings, LogOptions(**{name: value for name, value in options.items() if name not in SETTINGS})


def estimate(
    log: Any,
    *,
    discount: float,
    method: str = "ml",
    stderr: bool = True,
    tolerance: float | None = None,
    solver: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Result:
    """Say what each state of a log is worth: the expected sum of discounted rewards from there on.

    `log` is a path, a list of paths, a pandas or Polars frame, an Arrow table or a dict of columns, with one row
    for each step. Other keywords are the command's options with underscores. Some say how to read the log
    (`last_row="ends"`, `ends_after="31d"`, `goal="buy"`, `episode="user_id"`), and some set the method
    (`trace_decay=0.9`, `features=phi`).

    >>> log = {"episode": [1, 1, 2], "state": ["home", "cart", "home"], "reward": [0, 30, 0]}
    >>> estimate(log, discount=1, last_row="ends")["home"]
    15.0
    """
    discount = check_fraction("discount", discount)
    settings, log_options = split_settings(options)
    solving: dict[str, Any] = {"tolerance": tolerance, "solver": solver}
    solving = {name: value for name, value in solving.items() if value is not None}
    if method != "ml" or settings:
        from statevalue.methods import check_settings, estimate_by  # the learners take time to load

        check_settings(method, settings if method == "ml" else settings | solving)
        return estimate_by(method, log, discount, settings, log_options)
    Solver([[0]], discount=discount, threads=threads, **solving)  # bad options fail before the log is read
    with open_log(log, log_options) as opened:
        transitions = opened.read(count_steps)
    labels, rules = opened.states.labels, opened.states.rules(log_options.reward_on)
    opened.states.check_named_labels()
    check_labels_match(transitions, rules, labels)
    fitted = fit(transitions, rules, labels, discount, threads=threads, **solving)
    return fitted.result(summarise_log(opened, int(fitted.listed.sum())))
