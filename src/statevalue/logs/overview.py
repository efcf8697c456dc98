"""What reading a log found, apart from the steps themselves."""

from dataclasses import dataclass
from pathlib import Path

from statevalue._support.arrays import Floats, Ints
from statevalue._support.summary import Summary
from statevalue.errors import plural
from statevalue.logs.schema.columns import Roles, columns_used
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.steps import CENSORED, ENDED, SURVIVED, total_weight


@dataclass
class Tally:
    """How many steps had each outcome."""

    moved: float = 0.0
    ended: float = 0.0
    survived: float = 0.0
    cut: float = 0.0

    @property
    def known(self) -> float:
        return self.moved + self.ended + self.survived

    @property
    def total(self) -> float:
        return self.known + self.cut

    def add(self, outcome: Ints, weight: Floats | None) -> None:
        self.moved += total_weight(outcome >= 0, weight)
        self.ended += total_weight(outcome == ENDED, weight)
        self.survived += total_weight(outcome == SURVIVED, weight)
        self.cut += total_weight(outcome == CENSORED, weight)

    def __str__(self) -> str:
        outcomes = {
            "moved": self.moved,
            "ended": self.ended,
            "went on past the last row": self.survived,
            "cut": self.cut,
        }
        return ", ".join(f"{steps:,.0f} {name}" for name, steps in outcomes.items() if steps or name == "ended")


@dataclass(frozen=True)
class Overview:
    sources: list[str]
    passed_over: list[Path]  # files in a directory that are no tables
    roles: Roles
    columns_used: Roles
    rows: int
    dropped_rows: int
    episodes: int | None  # None if the log has no episode column
    history: int  # how many of the rows' states make one state
    tally: Tally
    notes: list[str]
    refusal_without_features: str | None
    time_spec: TimeSpec

    def summary(self, states: int, *, with_paths: bool = True) -> Summary:
        """A summary that is to be passed on goes without paths, which tell of its maker's machine."""
        sizes = [plural(self.rows, "path step" if "path" in self.columns_used else "row")]
        if self.episodes is not None:
            sizes.append(plural(self.episodes, "episode"))
        if not self.time_spec.is_of_purchases:
            sizes.append(plural(states, "state"))
        facts = {
            "Read": f"{', '.join(sizes)} from {self._source(with_paths)}",
            "Columns": columns_used(self.columns_used),
        }
        if "duration" in self.columns_used:  # whose rows were each read as two
            facts["Ended"] = f"{self.tally.ended:,.0f} of them"
        elif not self.time_spec.is_of_purchases and not self.time_spec.is_of_checkups:
            facts["Steps"] = str(self.tally)
        notes = list(self.notes)
        if self.passed_over and with_paths:
            files = plural(len(self.passed_over), "file")
            notes.append(f"Not read: {files} of other kinds, such as {self.passed_over[0]}.")
        return Summary(facts, notes)

    def _source(self, with_paths: bool) -> str:
        if len(self.sources) > 1:
            return plural(len(self.sources), "file")
        if with_paths:
            return self.sources[0]
        return Path(self.sources[0]).name
