"""The result of `effects`."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import polars as pl

from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import public
from statevalue._support.labels import name_of
from statevalue.models.regression.design import BLANK_LEVEL
from statevalue.output.result import Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Effects(Tabular):
    """A table of `covariate,from,to,value,changed,difference,lower,upper`.

    A new episode is worth `value` if the covariate is `from`, and `changed` if it is `to`. `effects["age"]` is the
    difference for a number, and `effects["region", "north"]` is that for a level.
    """

    def __getitem__(self, key: str | tuple[str, Hashable]) -> float:
        covariate, *level = (key,) if isinstance(key, str) else key
        rows = self._table.filter(pl.col("covariate") == covariate, *(pl.col("to") == name_of(each) for each in level))
        if rows.height != 1 and not (rows.height == 2 and rows["to"][1] == BLANK_LEVEL):
            raise KeyError(key)
        return float(rows["difference"][0])

    @public
    def plot(self, ax: "Axes | None" = None, *, most: int = 20) -> "Axes":
        """Draw the largest effects, at `most` so many, with their intervals, on new Matplotlib axes or on `ax`."""
        from statevalue.output.answer_pictures import draw_effects  # Matplotlib is slow to load

        check_polars_works()
        return draw_effects(ax, self._table, self.title, most, is_chance=self.is_chance)
