"""Reads a known model from a table of `state,next_state,probability,reward[,terminated][,action]`, or a square one.

A table of rates has `rate` in place of `probability`.
"""

from dataclasses import replace

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints, sum_by
from statevalue._support.label_codes import Labels
from statevalue._support.labels import BLANK
from statevalue._support.summary import Summary
from statevalue.errors import InputError, plural, quoted
from statevalue.logs.coding.cells import CellReader
from statevalue.logs.diagnostics.validation import check_named_labels
from statevalue.logs.schema.columns import columns_used, find_roles, find_shared_roles, wanted_names
from statevalue.logs.states import StateCoder
from statevalue.logs.steps import ENDED
from statevalue.mdp.known_model import Entries, KnownModel, ModelOptions
from statevalue.mdp.reading.chances import are_in_percent, misses_one, without_bans, without_fractions
from statevalue.mdp.reading.rates import model_of_rates
from statevalue.mdp.reading.square import Square, is_square, with_labels_first
from statevalue.solvers.inputs import SUMS_TO_ONE
from statevalue.tables.batch import Batch, Table
from statevalue.tables.cells.numbers import TRUE
from statevalue.tables.kinds import TableSource
from statevalue.tables.sources import open_sources

ROLES = ("state", "next_state", "probability", "rate", "reward", "terminated", "action")

_BATCH_SIZE = 1 << 18


class _ModelReader:
    def __init__(self, source: TableSource, options: ModelOptions, needs_rewards: bool) -> None:
        self.states = StateCoder(options.goals, options.terminals)
        self.actions = Labels()
        parts = []
        places = []  # enough of each batch to say where a row is
        wanted = wanted_names(ROLES, options)
        with open_sources(with_labels_first(source), wanted, options.encoding, options.sheet) as sources:
            tables: list[Table] = sources.tables()
            self.is_square = options.next_state is None and len(tables) == 1 and is_square(tables[0])
            if self.is_square:
                tables = [Square(tables[0], str(options.reward or "reward"))]
                options = replace(options, state=None, probability=None, rate=None, reward=None)
            self._amount = _role_of_amounts(tables[0], options)
            used = [role for role in ROLES if role == self._amount or role not in ("probability", "rate")]
            needed = ["state", "next_state", self._amount, *options.reward_roles * needs_rewards]
            roles_by_table = find_shared_roles(tables, used, needed, options)
            for table, roles in zip(tables, roles_by_table, strict=True):
                cells = CellReader(table, roles, options, self.states)
                for batch in table.batches(cells.columns, _BATCH_SIZE):
                    parts.append(self._parse(batch, cells))
                    places.append(Batch(batch.frame[:, :1], batch.locate, batch.share_read))
        self.name = tables[0].name
        if not parts:
            raise InputError(f"{self.name} is empty: it has a header but no rows.")
        self.roles = roles_by_table[0]
        self.entries = Entries.concatenate(parts)
        self.rows = Batch.join(places)
        self.has_rates = self._amount == "rate" or bool((self.entries.probability < 0).any())

    def _parse(self, batch: Batch, cells: CellReader) -> Entries:
        state = cells.state(batch)
        next_state = cells.next_state(batch)
        assert next_state is not None
        flag = cells.flag(batch, "terminated")
        is_flagged = np.zeros(len(state), bool)
        if flag is not None:
            is_flagged = flag == TRUE
        ended = self.states.absorbing.ends(state, next_state, is_flagged)
        batch.refuse(
            (next_state == BLANK) & ~ended,
            lambda _: "the next state is blank. Name it, or mark the row true in a column 'terminated'.",
        )
        action = cells.action(batch, self.actions)
        is_banned = np.zeros(len(state), bool)
        if action is None:
            action = np.zeros(len(state), np.int32)
        elif "reward" in cells.roles:
            batch, is_banned = without_bans(batch, cells.roles["reward"][0])
        name = cells.roles[self._amount][0]
        batch, fractions = without_fractions(batch, name)
        amount = cells.numbers.finite(batch, name)
        may_be_negative = (state == next_state) & (self.is_square or self._amount == "rate")  # as in a generator
        batch.refuse(
            (amount < 0) & ~may_be_negative,
            lambda row: f"{name!r} is {amount[row]:g}, but a {self._amount} cannot be negative.",
        )
        reward = np.where(is_banned, -np.inf, cells.reward(batch, state))
        return Entries(state, np.where(ended, ENDED, next_state), amount + fractions, reward, action)


def _role_of_amounts(table: Table, options: ModelOptions) -> str:
    """A column 'rate' beside the chances is none of the model's, unless it was named."""
    if options.rate and options.probability:
        raise InputError("A model has either a `--probability` or a `--rate` for each move. Keep one.")
    found = find_roles(table, ("probability", "rate", "reward"), [], options)
    if options.rate or ("rate" in found and "probability" not in found):
        return "rate"
    return "probability"


def read_model(source: TableSource, options: ModelOptions, *, needs_rewards: bool = True) -> KnownModel:
    reader = _ModelReader(source, options, needs_rewards)
    states = reader.states.states()
    notes = check_named_labels(states.labels, options)
    entries, summary = reader.entries, Summary({}, notes)
    actions = reader.actions.series if len(reader.actions) else None
    lacks_rewards = bool(options.reward_roles) and "reward" not in reader.roles
    if not reader.has_rates:
        keys, choice = entries.choices(len(states))
        entries = replace(entries, probability=_chances(reader, choice, notes, rescales=options.rescale))
        model = KnownModel.of(states, entries, (keys, choice), actions, summary, lacks_rewards=lacks_rewards)
    elif actions is None:
        refuse = reader.rows.refuse
        model = model_of_rates(
            states, entries, summary, refuse, is_square=reader.is_square, lacks_rewards=lacks_rewards
        )
    else:
        raise InputError(
            "A model of rates takes no actions. Keep one action's rows for each state, with `--action ''`."
        )
    _check_next_states(reader, (sum_by(entries.state, None, len(states)) > 0) | states.absorbing.is_terminal)
    rows = "a square table" if reader.is_square else plural(len(entries), "row")
    model.summary.facts["Read"] = f"{rows}, {plural(model.listed.sum(), 'state')} from {reader.name}"
    if not reader.is_square:
        model.summary.facts["Columns"] = columns_used(reader.roles)
    return model


def _chances(reader: _ModelReader, choice: Ints, notes: list[str], *, rescales: bool) -> Floats:
    """Return chances that sum to 1 for each state and action."""
    entries = reader.entries
    chance = entries.probability
    # A terminal state's row in a square table may well be empty.
    is_empty = reader.states.absorbing.is_terminal[entries.state] & (sum_by(choice, chance, 0)[choice] == 0)
    total = sum_by(choice, chance, 0)[choice]
    whole = 1
    if are_in_percent(total[~is_empty]):
        whole = 100
        chance, total = chance / whole, total / whole
        notes.append("The chances were read as percent, going by their sums.")
    if is_empty.any():
        chance, total = np.where(is_empty, 1 / sum_by(choice, None, 0)[choice], chance), np.where(is_empty, 1.0, total)
    missed = np.abs(total - 1)
    if missed.max() <= SUMS_TO_ONE:
        return chance / total

    def wrong_sum(row: int) -> str:
        named = f"state {quoted(reader.states.labels[int(entries.state[row])])}"
        if len(reader.actions):
            named += f" and action {quoted(reader.actions.series[int(entries.action[row])])}"
        advice = "An ending is a row that is true in a column 'terminated'."
        if reader.is_square:
            advice = "Rows say where a step starts, and columns where it leads."
        return (
            f"the probabilities of {named} sum to {whole * total[row]:.12g}, not {whole}, which is more than rounding "
            f"explains. {advice} If they are counts, or an outcome was left out on purpose, pass `--rescale`."
        )

    reader.rows.refuse(total == 0 if rescales else misses_one(chance, choice, choice.max() + 1)[choice], wrong_sum)
    rows = plural(len(np.unique(choice[missed > SUMS_TO_ONE])), "row")
    furthest = whole * total[missed.argmax()]
    notes.append(f"Rescaled to sum to {whole}: the chances of {rows}. The sum that was furthest off is {furthest:.6g}.")
    return chance / total


def _check_next_states(reader: _ModelReader, is_defined: Flags) -> None:
    entries = reader.entries
    reader.rows.refuse(
        (entries.outcome >= 0) & (entries.probability > 0) & ~is_defined[np.maximum(entries.outcome, 0)],
        lambda row: (
            f"the next state {quoted(reader.states.labels[int(entries.outcome[row])])} has no rows of its own. Add "
            "them or, if the process ends there, pass `--terminal LABEL` or mark this row true in a column "
            "'terminated'."
        ),
    )
