"""The result of `check`."""

import polars as pl

from statevalue.output.result import ROWS_SHOWN, Tabular

_FOR_PROGRAMS = ("effect_on", "margin", "remedy")  # the sentence says the same


class Checks(Tabular):
    """One row for each check. `checks["markov"]` is a verdict: "pass", "minor", "fail" or "too little data".

    `backtest` has the mean reward that was predicted and earned in each step of the later part, or is None. For
    changes of status, `by_date` has the table of the command `backtest` in its place.
    """

    backtest: pl.DataFrame | None = None
    by_date: pl.DataFrame | None = None

    def __getitem__(self, name: str) -> str:
        return str(dict(self._table.select("check", "verdict").iter_rows())[name])

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        return self._table.drop(_FOR_PROGRAMS), ""
