"""Puts what was read and solved into words."""

from collections.abc import Sequence

from statevalue._support.summary import Summary
from statevalue.errors import plural
from statevalue.logs.columns import columns_used
from statevalue.logs.log import Log
from statevalue.solvers.method import Stage


def solver_used(stages: Sequence[Stage], error_bound: float) -> str:
    methods = dict.fromkeys(stage.method for stage in stages if not stage.abandoned)
    return f"{' + '.join(methods)}" + f"; numerical error at most {error_bound:.1e}" * (error_bound < float("inf"))


def summarise_log(log: Log, states: int) -> Summary:
    tally = log.linker.tally
    sizes = [plural(log.rows, "row"), plural(states, "state")]
    if "episode" in log.roles:
        sizes.insert(1, plural(log.episodes.count, "episode"))
    source = log.tables[0].name if len(log.tables) == 1 else plural(len(log.tables), "file")
    outcomes = {"moved": tally.moved, "ended": tally.ended, "went on out of sight": tally.went_on, "cut": tally.cut}
    facts = {
        "Read": f"{', '.join(sizes)} from {source}",
        "Columns": columns_used(log.roles),
        "Steps": ", ".join(f"{steps:,.0f} {name}" for name, steps in outcomes.items() if steps or name == "ended"),
    }
    return Summary(facts, log.states.check_named_labels() + log.notes)


def title_for(discount: float, *, has_goal: bool) -> str:
    return "Chance of reaching the goal" if has_goal and discount == 1 else f"Value at discount {discount:.12g}"
