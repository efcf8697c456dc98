"""Diagnostics of rows that may not be steps: duplicates, resets of an environment, and totals."""

import math
from collections.abc import Iterator

import numpy as np

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue._support.totals import may_name_a_total
from statevalue.errors import InputError, quoted
from statevalue.logs.diagnostics.diagnostic import Diagnostic, LogFacts, Parsed
from statevalue.logs.diagnostics.resets import ROWS_SEARCHED, reset_rows
from statevalue.logs.inputs import Inputs, LogPart
from statevalue.logs.schema.asking import Choice, Question
from statevalue.logs.states import StateCoder
from statevalue.tables.batch import Batch

# A judgement. Some rows repeat by chance where times are coarse. More than this share suggests a duplicated export.
_MOST_REPEATED = 0.2
_COLUMNS_OFFERED = 4
_FOOTER_ROWS = 4


class RepeatedRows(Diagnostic):
    """Asks what to do if many rows are exact duplicates."""

    def applies(self) -> bool:
        return self.options.duplicates is None

    def question(self, log_facts: LogFacts) -> Question | None:
        if log_facts.repeated_rows <= _MOST_REPEATED * log_facts.rows:
            return None
        unused = self.inputs.parts[0].unused_columns
        if unused and not self.inputs.has_ids and self.options.episode is None:
            choices = [
                Choice("episode", name, "this column says whose row it is") for name in unused[:_COLUMNS_OFFERED]
            ]
            return Question(
                "Many rows have the same time, state and reward, as those of different episodes would.",
                [*choices, Choice("episode", "", "all rows are one walk")],
            )
        choices = [
            Choice("duplicates", "drop", "count each once"),
            Choice("duplicates", "keep", "each is a step of its own"),
        ]
        if self.inputs.is_of_purchases or self.inputs.is_of_payments:
            choices[1] = Choice("duplicates", "keep", "they are separate lines, such as for two products, and add up")
            if unused:  # in which they may well differ
                choices.reverse()
        return Question(
            f"{log_facts.repeated_rows:,} of {log_facts.rows:,} rows repeat an earlier row's episode, time, state and "
            "reward, as if an export was pasted in twice.",
            choices,
        )


class ResetRows(Diagnostic):
    """Refuses a log that holds the resets of a vector environment as steps."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._first: list[tuple[Ints, Ints, Floats, Flags]] = []
        self._rows = 0

    def applies(self) -> bool:
        roles = self.inputs.roles.keys()
        has_flags = bool({"terminated", "truncated"} & roles)
        is_by_step = "next_state" in roles and "count" not in roles and not self.options.path
        return has_flags and is_by_step and self.options.after_end != "restart"

    def see_parsed(self, parsed: Parsed) -> None:
        rows = parsed.rows
        if self._rows < ROWS_SEARCHED and rows.next_state is not None:
            self._first.append((rows.state, rows.next_state, rows.reward, rows.is_terminated() | rows.is_truncated()))
            self._rows += len(rows)

    def question(self, log_facts: LogFacts) -> Question | None:
        if not self._first:
            return None
        rows = reset_rows(*map(np.concatenate, zip(*self._first, strict=True)))
        if not rows.size:
            return None
        raise InputError(
            f"Do rows {', '.join(str(row + 1) for row in rows[:3])} and others like them only reset an environment? "
            "Each starts from the final observation of an ending, and pays 0. A Gymnasium vector environment "
            "spends one call on that after each episode, and it is no step. Leave out each environment's row after "
            "one that is terminated or truncated, or make the log with statevalue.record. If they are real steps, "
            "pass `--after-end restart`."
        )


class TotalsRow(Diagnostic):
    """A spreadsheet's last line may add up the rest. No option reads that as a step, so it is simply refused."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._part: LogPart | None = None
        self._total = 0.0
        self._rows = 0

    def applies(self) -> bool:
        return "reward" in self.inputs.roles

    def see_parsed(self, parsed: Parsed) -> None:
        for rows in parsed.batch.files():
            if parsed.part is not self._part or parsed.batch.file_starts is not None:
                self._part = parsed.part
                self._total = 0.0
                self._rows = 0
            for row in self._rows_that_add_up(parsed.rows.reward[rows]):
                _refuse_if_labelled_a_total(parsed.batch, rows.start + row)

    def _rows_that_add_up(self, reward: Floats) -> Iterator[int]:
        with np.errstate(over="ignore", invalid="ignore"):
            total = reward.sum()
            if math.isnan(total):  # seldom, and passing over blanks is slow
                total = np.nansum(reward)
        self._total += float(total)
        self._rows += len(reward)
        above = self._total
        for row in range(len(reward) - 1, max(len(reward) - _FOOTER_ROWS, 0) - 1, -1):
            amount = 0.0 if math.isnan(reward[row]) else float(reward[row])
            above -= amount
            if self._rows >= 3 and amount and math.isclose(amount, above, rel_tol=1e-3):
                yield row


def _refuse_if_labelled_a_total(batch: Batch, row: int) -> None:
    labels = [cell for cell in batch.frame.row(row) if isinstance(cell, str) and may_name_a_total(cell)]
    if labels:
        batch.fail(row, lambda _: f"{quoted(labels[0])} adds up the rows above it, so it is no step. Delete that line.")
