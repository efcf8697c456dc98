"""The result of `estimate`: values with intervals, and the questions that can be asked of them."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Flags, Floats, Ints
from statevalue._support.deferred import Deferred
from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import public
from statevalue._support.summary import Summary
from statevalue.errors import InputError, check_choice, plural, quoted
from statevalue.inference.intervals import LEVEL, Figures, Interval
from statevalue.logs.episodes.first_states import notes_on_left_truncation
from statevalue.logs.schema.time_spec import TimeSpec
from statevalue.logs.states import States
from statevalue.markov.criterion import Criterion
from statevalue.markov.horizon import Solved
from statevalue.markov.matrix import Status, TransitionMatrix
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.models.timing import InTime
from statevalue.models.valuation import NewEpisode, Valuation
from statevalue.output.curves import Curves, worked_out
from statevalue.output.formatting import percent
from statevalue.output.result import Result
from statevalue.output.summaries import notes_for
from statevalue.output.titles import title_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Estimate(Result):
    """A table of `state,value,stderr,lower,upper,visits,imputed,note`."""

    def __init__(
        self,
        states: States,
        listed: Flags,
        figures: Figures,
        *,
        status: Ints,
        visits: Floats,
        imputed: Floats,
        new_episode: NewEpisode | None,
        criterion: Criterion,
        time_spec: TimeSpec,
        level: float,
        summary: Summary,
        error_bound: float = np.nan,
    ) -> None:
        """Every array has an entry for each of `states`. Only the `listed` ones get a row."""
        has_goal = states.absorbing.has_goal
        self.level = level
        self._is_of_changes = time_spec.names_changes
        self.is_chance = criterion.give_chances(has_goal=has_goal)
        values = figures.values
        self.types: list[HiddenType] = []
        self.curves: Deferred[Curves] | None = None  # for changes of status
        self._figures = figures
        # A zero-reward closed class was seen only for a while, which does not show how far from 0 it could be.
        bounds = figures.with_values(np.where(status == Status.ZERO_REWARD_CLASS, np.nan, values)).bounds(level)
        codes = np.flatnonzero(listed)
        numbers = {"value": values, **bounds._asdict(), "visits": whole_if_possible(visits), "imputed": imputed}
        columns = {name: column[codes] for name, column in numbers.items()} | {"note": notes_for(status[codes])}
        title = title_for(criterion, time_spec, has_goal=has_goal)
        super().__init__(states.labels[codes], columns, summary, title, error_bound=error_bound)
        self._codes = codes[self.order]

        if figures.has_errors:
            summary.facts["Intervals"] = f"{level * 100:g}%, {figures.description}"
        elif figures.description:
            summary.facts["Intervals"] = figures.description
        self._new_episode = new_episode
        if self.has_several_episodes:
            summary.lead_with("New episode", self.new_episode().spelled(is_chance=self.is_chance))
        if new_episode is not None:
            summary.notes += notes_on_left_truncation(new_episode.left_truncated)

    def add_columns(self, by_state: Mapping[str, pl.Series]) -> None:
        """They go after the interval."""
        for name, column in by_state.items():
            self._table.insert_column(self._table.get_column_index("visits"), column[self._codes].alias(name))

    @property
    def stderr(self) -> Floats:
        return self._table["stderr"].to_numpy(writable=True)

    @property
    def lower(self) -> Floats:
        return self._table["lower"].to_numpy(writable=True)

    @property
    def upper(self) -> Floats:
        return self._table["upper"].to_numpy(writable=True)

    @property
    def has_several_episodes(self) -> bool:
        """Whether `new_episode` is a mean of more than one, and so worth showing."""
        return self.episodes > 1

    @property
    def episodes(self) -> float:
        """How many `new_episode` is a mean of."""
        return 0.0 if self._new_episode is None else self._new_episode.episodes

    def visits_of(self, state: Hashable) -> float:
        self._code_of(state)
        return float(self._table["visits"][self.row_of(state) or 0])

    def new_episode(self) -> Interval:
        """What is a new episode worth? The mean value of the states that the log's episodes started in."""
        if self._new_episode is None:
            raise InputError("The log does not show where episodes start, or they start in states with no value.")
        return self._new_episode.interval(self.level)

    def interval(self, state: Hashable) -> Interval:
        """What is one state worth?"""
        self._code_of(state)
        row = self._table[self.row_of(state) or 0]
        value, stderr, lower, upper = (float(row[name].to_numpy()[0]) for name in ("value", "stderr", "lower", "upper"))
        return Interval(value, stderr, lower, upper, self.level)

    def difference(self, state: Hashable, other: Hashable) -> Interval:
        """Is one state worth more than another? It is, at the result's level, if `lower` is above 0."""
        return self._figures.difference(self._code_of(state), self._code_of(other), self.level)

    def stderr_of_gaps(self, rows: Ints, weights: Floats) -> Floats:
        """Return the errors of some rows' values less a mean of them. States share much of their errors."""
        own = self._figures.estimate[self._codes[rows]]
        return Figures(own - own.dot(weights)).stderr()

    def difference_in_words(self, state: Hashable, other: Hashable) -> str:
        found = self.difference(state, other)
        gap = found.spelled_as_gap(is_chance=self.is_chance)
        return f"{quoted(state)} {verdict_on(found)} than {quoted(other)}; the difference is {gap}"

    @public
    def plot(self, ax: "Axes | None" = None, *, most: int = 25, of: Literal["values", "time"] | None = None) -> "Axes":
        """Draw the values and intervals of the `most` visited states, on new Matplotlib axes or on `ax`.

        For changes of status, `of="time"` draws how many new episodes have ended by each time, over the log's own
        curve. That is the default with `rows="changes"`.
        """
        from statevalue.output.answer_pictures import draw_curves  # Matplotlib is slow to load
        from statevalue.output.pictures import draw_values, new_axes

        check_polars_works()
        check_choice("of", of or "values", ("values", "time"))
        if of == "time" or (of is None and self._is_of_changes and self.curves is not None):
            return draw_curves(ax, worked_out(self.curves), most)
        if ax is None:
            ax = new_axes(min(len(self._codes), most))
        shown = self.at(self.horizons[-1]) if self.horizons else self
        return draw_values(ax, shown._table, title=shown.title, level=self.level, is_chance=self.is_chance, most=most)

    def _code_of(self, state: Hashable) -> int:
        row = self.row_of(state)
        if row is None or np.isnan(self[state]):
            raise InputError(f"There is no value for a state {quoted(state)}. Check `--difference`.")
        return int(self._codes[row // max(len(self.horizons), 1)])


def verdict_on(difference: Interval) -> str:
    if np.isnan(difference.lower):
        return "cannot be judged, with no interval, to be worth more or less"
    if difference.lower > 0:
        return "is worth more"
    if difference.upper < 0:
        return "is worth less"
    return "may be worth more or less"


def whole_if_possible(counts: Floats) -> Array:
    if (counts == np.floor(counts)).all() and counts.max() < 2**62:
        return counts.astype(np.int64)
    return counts


def estimate_of(timed: InTime, solved: Solved, valuation: Valuation, level: float | None) -> Estimate:
    """Put values in a table, beside what the plain chain says of each state."""
    evidence = timed.evidence
    matrix = solved.matrix
    listed = evidence.listed
    summary = evidence.summary.copy()
    if not evidence.is_known:
        summary.facts["Imputed"] = _imputed_in_words(matrix, valuation.imputed)
    summary.facts["Solver"] = solved.method
    without_value = np.count_nonzero(listed & ~matrix.has_value)
    if without_value:
        summary.notes.append(f"No value for {plural(without_value, 'state')}. The column 'note' says why.")
    return Estimate(
        evidence.states,
        listed,
        valuation.of_states,
        status=matrix.status(),
        visits=matrix.visits * (np.nan if evidence.is_known else 1),
        imputed=np.where(matrix.has_value, valuation.imputed, np.nan),
        new_episode=valuation.new_episode,
        criterion=timed.criterion,
        time_spec=evidence.time_spec,
        level=level or LEVEL,
        summary=summary,
        error_bound=valuation.error_bound,
    )


def _imputed_in_words(matrix: TransitionMatrix, imputed: Floats) -> str:
    visits = matrix.visits[matrix.has_value]
    imputed = imputed[matrix.has_value]
    if not imputed.any():
        return "nothing"
    mean = percent(float((visits * imputed).sum() / (visits.sum() or 1.0)))
    return f"{mean} of a typical row's value comes from pooled rows, and at most {percent(imputed.max())}"
