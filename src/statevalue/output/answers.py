"""The results of the questions about a whole chain."""

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints
from statevalue._support.deferred import Deferred
from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import public
from statevalue._support.labels import as_text, sort_order
from statevalue._support.summary import Summary
from statevalue.errors import InputError, check_choice
from statevalue.inference.intervals import Interval
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.output.curves import Curves, worked_out
from statevalue.output.formatting import ENDED_LABEL
from statevalue.output.result import ROWS_SHOWN, Keyed, Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_IN_A_SQUARE = 2000  # states


@dataclass(eq=False, repr=False)
class Answer(Tabular):
    _picture: ClassVar[str]  # the function of `answer_pictures` that draws it

    _table: pl.DataFrame
    summary: Summary
    title: str
    level: float | None
    types: list[HiddenType]

    def __post_init__(self) -> None:
        self._drawn = self._table  # even if the table is given another shape
        self.curves: Deferred[Curves] | None = None  # for changes of status

    @public
    def plot(self, ax: "Axes | None" = None, *, most: int = 20, of: Literal["table", "time"] | None = None) -> "Axes":
        """Draw the `most` important rows, on new Matplotlib axes or on `ax`.

        For changes of status, `visits` and `transitions` draw the fitted curves over the log's own, unless `of` is
        "table".
        """
        from statevalue.output import answer_pictures  # Matplotlib is slow to load

        check_polars_works()
        check_choice("of", of or "table", ("table", "time"))
        if of == "time" or (of is None and self.curves is not None):
            return answer_pictures.draw_curves(ax, worked_out(self.curves), most)
        drawn: Axes = getattr(answer_pictures, self._picture)(ax, self._drawn, self.title, most)
        return drawn


@dataclass(eq=False, repr=False)
class Attribution(Answer, Keyed):
    """A table of `state,removal_effect,lower,upper,share,credited,first_touch,last_touch,even`, and the share's bounds.

    `attribution[state]` is a removal effect, and `total` is what is shared out.
    """

    _picture = "draw_attribution"
    _figure = "removal_effect"

    total: float

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        table, left_out = super().preview(rows)
        return table.drop("share_lower", "share_upper"), left_out


@dataclass(eq=False, repr=False)
class WhatIf(Answer, Keyed):
    """A table of `state,value,changed,difference,lower,upper`. `what_if[state]` is a difference."""

    _picture = "draw_differences"
    _figure = "difference"

    _new_episode: Interval | None

    def new_episode(self) -> Interval:
        """What do the changes add to a new episode?"""
        if self._new_episode is None:
            raise InputError("New episodes start in states with no value, or it is not known where. Use `--start`.")
        return self._new_episode


class Sensitivities(WhatIf):
    """A table of `lever,state,next_state,now,change,difference,lower,upper`, with the largest gain first.

    `result[state]` is the gain from that state's best lever.
    """

    _picture = "draw_sensitivities"

    def new_episode(self) -> Interval:
        raise InputError("No change was given, so this ranks the levers. Each row's difference is for a new episode.")


@dataclass(eq=False, repr=False)
class Forecast(Answer):
    """A table of `step,state,episodes,reward`, each with bounds.

    `totals` has a row for each step, and `total` is the reward of them all.
    """

    total: Interval
    _totals: pl.DataFrame
    _prediction: Deferred[Interval]

    @property
    def prediction(self) -> Interval:
        """An interval for the total that will actually come. It adds chance, and the model's misses in backtests."""
        check_polars_works()
        return self._prediction()

    @property
    def totals(self) -> Tabular:
        return Tabular(self._totals, self.summary, f"{self.title}, over all states")

    @public
    def plot(  # type: ignore[override]
        self, ax: "Axes | None" = None, *, most: int = 8, of: Literal["episodes", "reward"] = "episodes"
    ) -> "Axes":
        """Draw the `most` common states' episodes or rewards, and their total, on new Matplotlib axes or on `ax`."""
        from statevalue.output.answer_pictures import draw_forecast  # Matplotlib is slow to load

        check_polars_works()
        check_choice("of", of, ("episodes", "reward"))
        return draw_forecast(ax, self._table, self.totals.to_polars(), self.title, most, of)

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        if len(self) <= rows:
            return self._table, ""
        totals = self.totals.to_polars().drop("so_far", "so_far_lower", "so_far_upper")
        shown = np.unique(np.linspace(0, totals.height - 1, rows).round().astype(int))
        return totals[shown], f"These are totals over the states. The table has {len(self):,} rows, by step and state."


@dataclass(eq=False, repr=False)
class ChainTable(Answer):
    """A table of `state,next_state,probability,reward,terminated,count,lower,upper`."""

    _picture = "draw_chances"

    _terminals: pl.Series

    @property
    def chance_columns(self) -> Collection[str]:
        is_square = self._table is not self._drawn
        return self._table.columns if is_square else ()

    def square(self) -> "ChainTable":
        """Give the chances a row and a column for each state. A terminal state stays, and so does "(ended)"."""
        if self.types:
            raise InputError("A square table is one chain, so it takes no `--types`.")
        labels = self._drawn["state"].unique()
        if len(labels) > MOST_IN_A_SQUARE:
            raise InputError(
                f"A square table takes at most {MOST_IN_A_SQUARE:,} states, and there are {len(labels):,}. Leave out "
                "`--square`, for a row for each move."
            )
        state, target = as_text(self._drawn["state"]), as_text(self._drawn["next_state"])
        target = state.zip_with(state.is_in(as_text(self._terminals).implode()), target.fill_null(ENDED_LABEL))
        names = as_text(labels[sort_order(labels)]).to_list()
        has_endings = ENDED_LABEL in target and ENDED_LABEL not in names
        names += [ENDED_LABEL] * has_endings
        rows, columns = (each.cast(pl.Enum(names)).to_physical().to_numpy() for each in (state, target))
        cells = self._cells(rows, columns, len(names), has_endings=has_endings)
        corner = "state" + "_" * max((len(name) - 4 for name in names if name.rstrip("_") == "state"), default=0)
        table = pl.DataFrame({corner: names, **dict(zip(names, cells.T, strict=True))})
        summary = self.summary.copy()
        summary.facts.pop("Intervals", None)
        square = copy(self)
        square._table, square.summary = table, summary
        return square

    def _cells(self, rows: Ints, columns: Ints, size: int, *, has_endings: bool) -> Floats:
        chances = np.zeros((size, size))
        chances[-1, -1] = has_endings
        np.add.at(chances, (rows, columns), self._drawn["probability"].to_numpy())
        return chances


class RateTable(ChainTable):
    """For check-ups: a table of `state,next_state,rate,reward,terminated,lower,upper`.

    Its square form is the generator matrix, whose rows sum to 0.
    """

    _picture = "draw_rates"

    @property
    def chance_columns(self) -> Collection[str]:
        return ()

    def _cells(self, rows: Ints, columns: Ints, size: int, *, has_endings: bool) -> Floats:
        rates = np.zeros((size, size))
        rates[rows, columns] = self._drawn["rate"].to_numpy()
        return np.asarray(rates - np.diag(rates.sum(axis=1)))


class Backtest(Answer):
    """A table of `date,episodes,predicted,lower,upper,actual,error,naive,mae,naive_mae`.

    The first figures are totals over the episodes that were open at that date. `error` is the share by which the
    prediction was too high. `mae` is the mean absolute error for one episode.
    """

    _picture = "draw_backtest"

    @property
    def chance_columns(self) -> Collection[str]:
        return ("error",)


@dataclass(eq=False, repr=False)
class Visits(Answer, Keyed):
    """A table of `state,steps,ending,long_run`, each with bounds. `visits[state]` is its number of steps.

    `total` is the number of steps until the end.
    """

    _picture = "draw_steps"
    _figure = "steps"

    total: Interval


class TimeInStates(Visits):
    """For changes of status and check-ups: a table of `state,time,steps,ending,staying`, each with bounds.

    `steps` counts the entries into a state, and `staying` is the chance of being there at the horizon or for ever.
    `visits[state]` is its time, and `total` is the time until the end.
    """

    _picture = "draw_times"
    _figure = "time"

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        table, left_out = super().preview(rows)
        return table.drop("steps_lower", "steps_upper", "staying_lower", "staying_upper"), left_out
