"""Rows that may be no steps at all."""

import math

import numpy as np

from statevalue.errors import quoted
from statevalue.logs.asking import Choice, Question
from statevalue.logs.doubts.doubt import Doubt, Findings, Parsed
from statevalue.logs.inputs import Inputs, Part
from statevalue.logs.states import StateCoder

_MOST_REPEATED = 0.2
_TOTALS = ("total", "totals", "total:", "grand total", "sum", "summe", "gesamt", "totaal", "totale")


class RepeatedRows(Doubt):
    def applies(self) -> bool:
        return self.options.duplicates is None

    def question(self, findings: Findings) -> Question | None:
        if findings.repeated_rows <= _MOST_REPEATED * findings.rows:
            return None
        return Question(
            f"{findings.repeated_rows:,} of {findings.rows:,} rows repeat an earlier row's episode, time, state and "
            "reward, as if an export was pasted in twice.",
            [
                Choice("duplicates", "drop", "count each once"),
                Choice("duplicates", "keep", "each is a step of its own"),
            ],
        )


class TotalsRow(Doubt):
    """A spreadsheet's last line may add up the rest. No option reads that as a step, so it is simply refused."""

    def __init__(self, inputs: Inputs, states: StateCoder) -> None:
        super().__init__(inputs, states)
        self._part: Part | None = None
        self._total = 0.0
        self._rows = 0

    def applies(self) -> bool:
        return "reward" in self.inputs.roles

    def see_parsed(self, parsed: Parsed) -> None:
        if parsed.part is not self._part:
            self._part = parsed.part
            self._total = 0.0
            self._rows = 0
        reward = parsed.rows.reward
        with np.errstate(over="ignore", invalid="ignore"):
            self._total += float(reward.sum())
        self._rows += len(reward)
        last = float(reward[-1])
        if self._rows < 3 or not last or not math.isclose(last, self._total - last, rel_tol=1e-3):
            return
        for cell in parsed.batch.frame.row(-1):
            if isinstance(cell, str) and cell.strip().casefold() in _TOTALS:
                problem = f"{quoted(cell)} adds up the rows above it, so it is no step. Delete that line."
                parsed.batch.fail(len(reward) - 1, lambda _: problem)  # noqa: B023 (it is called at once)
