"""Puts what was read and solved into words."""

from collections.abc import Sequence

from statevalue.errors import counted
from statevalue.logs.columns import Roles
from statevalue.logs.log import Log
from statevalue.result import Summary
from statevalue.solvers.method import Stage


def columns_used(roles: Roles) -> str:
    return ", ".join(
        role if [name.casefold() for name in names] == [role] else f"{role} = {' + '.join(names)}"
        for role, names in roles.items()
    )


def solver_used(stages: Sequence[Stage], error_bound: float) -> str:
    methods = dict.fromkeys(stage.method for stage in stages if not stage.abandoned)
    return f"{' + '.join(methods)}; numerical error at most {error_bound:.1e}"


def summarise_log(log: Log, states: int) -> Summary:
    tally = log.linker.tally
    sizes = [counted(log.rows, "row"), counted(states, "state")]
    if "episode" in log.roles:
        sizes.insert(1, counted(log.episodes.count, "episode"))
    source = log.tables[0].name if len(log.tables) == 1 else counted(len(log.tables), "file")
    outcomes = {"moved": tally.moved, "ended": tally.ended, "went on out of sight": tally.went_on, "cut": tally.cut}
    facts = {
        "Read": f"{', '.join(sizes)} from {source}",
        "Columns": columns_used(log.roles),
        "Steps": ", ".join(f"{steps:,.0f} {name}" for name, steps in outcomes.items() if steps or name == "ended"),
    }
    return Summary(facts, log.states.check_named_labels() + log.notes)


def title_for(discount: float, *, has_goal: bool) -> str:
    return "Chance of reaching the goal" if has_goal and discount == 1 else f"Value at discount {discount:.12g}"
