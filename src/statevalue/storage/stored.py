"""What one of the package's own files holds."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from statevalue.errors import InputError

COUNTS = "counts"
LEARNER = "learner"


@dataclass(frozen=True, eq=False)
class Stored:
    """A table, and a description of it that JSON can hold. `name` stands for it in messages."""

    kind: str  # COUNTS or LEARNER
    frame: pl.DataFrame
    description: dict[str, Any]
    name: str

    def check_is_counts(self) -> None:
        if self.kind != COUNTS:
            raise InputError(f"{self.name} is a saved learner, not a log. Open it with statevalue.load in Python.")
