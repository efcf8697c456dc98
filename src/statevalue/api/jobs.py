"""`estimate`: from a log to the value of each state."""

from contextlib import closing
from functools import partial
from typing import Any

from statevalue.counts.counting import count_log, count_quickly
from statevalue.counts.spool import Spool
from statevalue.counts.stored import count_on_cluster
from statevalue.errors import InputError, check_fraction, quoted
from statevalue.logs.log import open_log
from statevalue.logs.options import LogOptions
from statevalue.model.table import estimate_from_counts
from statevalue.output.estimate import Estimate
from statevalue.output.uncertainty import LEVEL, check_level
from statevalue.solvers.solver import Solver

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
    level: float = LEVEL,
    difference: tuple[Any, Any] | None = None,
    tolerance: float | None = None,
    solver: str | None = None,
    threads: int | None = None,
    cluster: Any = None,
    **options: Any,
) -> Estimate:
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
    interval_level = check_level(level) if stderr else None
    if method != "ml" or settings:
        from statevalue.learners.methods import check_settings, estimate_by  # the learners take time to load

        if level != LEVEL and (method in ("td", "td-replace", "ilstd", "mr") or "step_size" in settings):
            raise InputError(f"`--method {method}` gives no intervals here, so it does not use `--level`.")
        check_settings(
            method,
            settings if method == "ml" else settings | solving | ({} if cluster is None else {"cluster": cluster}),
        )
        result = estimate_by(method, log, discount, settings, log_options, interval_level)
    else:
        Solver([[0]], discount=discount, threads=threads, **solving)  # bad options fail before the log is read
        log = count_on_cluster(log, log_options, cluster) or log
        with open_log(log, log_options) as opened, closing(Spool()) as spool:
            counts = opened.read(partial(count_log, opened, spool=spool) if stderr else partial(count_quickly, opened))
            opened.episodes.forget_ids()
            result = estimate_from_counts(opened, counts, discount, interval_level, threads=threads, **solving)[0]
    if difference is not None:
        result.summary.facts = {"Difference": _difference_in_words(result, *difference), **result.summary.facts}
    return result


def _difference_in_words(result: Estimate, state: Any, other: Any) -> str:
    found = result.difference(state, other)
    verdict = (
        "is worth more" if found.lower > 0 else "is worth less" if found.upper < 0 else "may be worth more or less"
    )
    return f"{quoted(state)} {verdict} than {quoted(other)}; the first less the second is {found}"
