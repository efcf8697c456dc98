"""The result of `score`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

import polars as pl

from statevalue._support.deferred import Deferred
from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import public
from statevalue._support.summary import Summary
from statevalue.inference.intervals import Interval
from statevalue.markov.criterion import HorizonName
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.output.result import ROWS_SHOWN, Keyed, shortest_first, with_horizons

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Scores(Keyed):
    """A table of `episode,state,value,lower,upper,active`, in order of id. `scores[episode]` is a value.

    `total` is the sum that they can be expected to bring. With several horizons it is the longest one's, and `totals`
    has each.
    """

    _key = "episode"
    _row_of_several = "last"

    def __init__(
        self, table: pl.DataFrame, total: Interval, prediction: Deferred[Interval], summary: Summary, title: str
    ) -> None:
        super().__init__(table, summary, title)
        self.total = total
        self.totals: dict[HorizonName, Interval] = {}
        self.types: list[HiddenType] = []
        self._prediction = prediction

    @property
    def prediction(self) -> Interval:
        """An interval for the total that will actually come. It adds chance, and the model's misses in backtests."""
        check_polars_works()
        return self._prediction()

    @classmethod
    def stacked(cls, by_horizon: Mapping[HorizonName, Self], title: str) -> Self:
        horizons = shortest_first(by_horizon)
        longest = by_horizon[horizons[-1]]
        table = with_horizons({horizon: by_horizon[horizon]._table for horizon in horizons}, after="state")
        whole = cls(table, longest.total, longest._prediction, longest.summary, title)
        whole.totals = {horizon: by_horizon[horizon].total for horizon in horizons}
        whole.types = longest.types
        whole.is_chance = longest.is_chance
        return whole

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        return highest(self._table, rows)

    @public
    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw how much of the total comes from the highest scores, on new Matplotlib axes or on `ax`."""
        from statevalue.output.score_pictures import draw_concentration  # Matplotlib is slow to load

        check_polars_works()
        table = self._table.filter(pl.col("horizon") == pl.col("horizon").last()) if self.totals else self._table
        return draw_concentration(ax, table["value"].drop_nulls().to_numpy(), self.title)


def highest(table: pl.DataFrame, rows: int) -> tuple[pl.DataFrame, str]:
    if table.height <= rows:
        return table, ""
    first = table.sort("value", descending=True, nulls_last=True, maintain_order=True).head(rows)
    return first, f"The {rows} highest of {table.height:,} rows."
