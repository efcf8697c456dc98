"""Refuses options that do not fit a log's columns, before any row is read."""

from statevalue.errors import NEEDS_COVARIATES, InputError, quoted
from statevalue.logs.inputs import Inputs
from statevalue.logs.schema.asking import Choice, OpenQuestions, Question
from statevalue.logs.schema.likely_columns import likely_ids, likely_rewards, likely_states, likely_times


def check_options_fit(inputs: Inputs) -> None:
    _check_time_options_fit(inputs)
    _check_other_options_fit(inputs)


def _check_time_options_fit(inputs: Inputs) -> None:
    roles = inputs.roles
    options = inputs.options
    given = {"every": options.every, "per": options.per, "as-of": options.as_of}
    timed = [name for name, setting in given.items() if setting is not None]
    if options.measure == "time":
        timed.insert(0, "measure time")
    if options.rows in ("events", "payments", "purchases", "checkups"):
        timed.insert(0, f"rows {options.rows}")
    if options.names_changes:
        timed.insert(0, options.option_for_changes.strip("`-"))
    if timed and options.path:
        raise InputError(f"Paths have no times, which `--{timed[0]}` needs.")
    if timed and "time" not in roles:
        raise _ask_for_a_time(inputs, f"`--{timed[0]}` goes by time")
    if options.names_changes and "next_state" in roles:
        text = f"With {options.option_for_changes}, a state lasts until the episode's next row."
        raise OpenQuestions(Question(text, [Choice("next_state", "", "follow the states in order of time")]))
    if options.rows in ("events", "payments", "checkups"):
        _check_rows_follow_each_other(inputs)
    if options.rows != "checkups" and (options.move or options.exact is not None):
        raise InputError("`--move` and `--exact` are for `--rows checkups`.")
    if options.rows == "checkups" and options.exact is None and (endings := options.terminals + options.goals):
        choices = [
            Choice("exact", tuple(endings), "its row has the time at which it happened, as for a death"),
            Choice("exact", "", "it happened at some time since the visit before"),
        ]
        raise OpenQuestions(Question(f"Is the time of entering {' or '.join(map(quoted, endings))} exact?", choices))
    if inputs.has_elapsed and {"count", "next_state"} <= roles.keys():  # with no next state, a question follows
        option = "measure time" if options.measure == "time" else "per"
        raise InputError(f"Rows with a count do not show how long each step took, which `--{option}` needs.")
    if options.period and "next_state" in roles:
        choices = [Choice("next_state", "", "follow the states in order of time")]
        raise OpenQuestions(Question("With `--every`, a step leads to the state of the next period.", choices))
    if options.period and options.terminated_means == "episode":
        raise InputError(
            "With `--every`, a flag has to say when an episode ended. Make 'terminated' true on its last row only."
        )
    if inputs.is_of_purchases:
        _check_purchases_fit(inputs)


def _check_rows_follow_each_other(inputs: Inputs) -> None:
    rows, unused = inputs.options.rows, inputs.parts[0].unused_columns
    if "next_state" in inputs.roles:
        text = f"With `--rows {rows}`, a row leads to the episode's next one."
        raise OpenQuestions(Question(text, [Choice("next_state", "", "follow the states in order of time")]))
    if not inputs.has_ids:
        choices = [Choice("episode", name, "the customer or visitor") for name in likely_ids(unused) or ["COLUMN"]]
        raise OpenQuestions(Question("No column says whose row it is.", choices))
    if "state" not in inputs.roles and inputs.options.state is None and likely_states(unused):
        choices = [Choice("state", name, "take this as the plan") for name in likely_states(unused)]
        raise OpenQuestions(
            Question("There is no column 'state'.", [*choices, Choice("state", "", "there is one plan")])
        )


def _check_purchases_fit(inputs: Inputs) -> None:
    options = inputs.options
    unused = inputs.parts[0].unused_columns
    if options.state is None and options.rows is None and likely_states(unused):
        choices = [Choice("state", name, "take this as the state") for name in likely_states(unused)]
        choices.append(Choice("state", "", "the rows are purchases: go by how recent and how frequent they are"))
        raise OpenQuestions(Question("There is no column 'state'.", choices))
    if options.goals or options.terminals or options.history > 1 or options.measure:
        raise InputError(
            "With no column 'state' the rows are purchases, whose states take no `--goal`, `--terminal`, "
            "`--history` or `--measure`. Leave that out, or name the column with `--state`."
        )
    if "reward" not in inputs.roles and options.reward is None and likely_rewards(unused):
        choices = [Choice("reward", name, "take this as the amount") for name in likely_rewards(unused)]
        raise OpenQuestions(Question("There is no column 'reward'.", [*choices, Choice("reward", "", "count orders")]))
    if not inputs.has_ids:
        choices = [Choice("episode", name, "the customer") for name in likely_ids(unused) or ["COLUMN"]]
        raise OpenQuestions(Question("No column says whose purchase a row is.", choices))
    if options.last_row:
        raise InputError("Customers were watched after their last purchase too. Use `--as-of`, not `--last-row`.")


def _check_other_options_fit(inputs: Inputs) -> None:
    roles = inputs.roles
    options = inputs.options
    if "count" in roles and "next_state" not in roles:
        text = f"{roles['count'][0]!r} would make a row stand for several steps, which needs a column 'next_state'."
        choices = [
            Choice("count", "", "it counts something else"),
            Choice("next_state", "COLUMN", "where they went"),
        ]
        raise OpenQuestions(Question(text, choices))
    if options.reward_on == "arrive" and "next_state" in roles:
        raise InputError(
            "With a column 'next_state' each row is a whole step, and its reward belongs to that step. Leave out "
            "`--reward-on arrive`, or pass `--next-state ''` to follow the order of the rows."
        )
    if inputs.wants.needs_covariates and "covariate" not in roles:
        raise InputError(NEEDS_COVARIATES)
    for name in options.column_names("trust") or []:
        if name.casefold() not in map(str.casefold, options.covariate_columns):
            raise InputError(f"`--trust` names {quoted(name)}, which is no `--covariate`.")
    if "count" in roles and "covariate" in roles:
        raise InputError("Rows with a count have lost their episodes, which `--covariate` needs. Use `--by`.")
    if "count" in roles and options.history > 1 and not options.path:
        raise InputError("Rows with a count have lost the order of their steps, which `--history` needs.")
    if inputs.needs_order and "time" not in roles and inputs.is_split_within_episodes:
        raise _ask_for_a_time(inputs, "The folders split each episode's rows, so only a time could order them")
    if options.gap and "time" not in roles:
        raise _ask_for_a_time(inputs, "`--ends-after` decides by time")
    if options.duplicates == "drop" and "time" not in roles:
        raise _ask_for_a_time(inputs, "`--duplicates drop` tells a repeat from a new step by its time")
    if options.ties and "time" not in roles:
        raise _ask_for_a_time(inputs, "`--ties` orders the rows that share a time")
    if options.after_end == "ignore" and not (inputs.has_ids or options.path):
        likely = likely_ids(inputs.parts[0].unused_columns) or ["COLUMN"]
        text = "`--after-end ignore` drops the rest of an episode, and there is no column 'episode'."
        raise OpenQuestions(Question(text, [Choice("episode", name) for name in likely]))
    if options.segment_from and "segment" not in roles:
        raise InputError("`--segment-from` needs `--by` in the same call.")
    if options.segment_from and not inputs.has_ids:
        raise InputError("`--segment-from` goes by episode, and there is no column 'episode'.")
    if options.terminated_means == "episode" and not {"episode", "terminated"} <= roles.keys():
        raise InputError("`--terminated-means episode` needs the columns 'episode' and 'terminated'.")


def _ask_for_a_time(inputs: Inputs, reason: str) -> OpenQuestions:
    likely = likely_times(inputs.parts[0].unused_columns) or ["COLUMN"]
    choices = [Choice("time", name) for name in likely]
    return OpenQuestions(Question(f"{reason}, and there is no column 'time'.", choices))
