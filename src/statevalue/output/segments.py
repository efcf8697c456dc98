"""The results of `--by`."""

import math
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

import polars as pl

from statevalue._support.forks import check_polars_works
from statevalue._support.keywords import public
from statevalue._support.labels import Label, Positions, as_text, name_of
from statevalue._support.summary import Summary
from statevalue.errors import InputError, quoted, suggestion
from statevalue.inference.independent import difference_of_independent, sum_of
from statevalue.inference.intervals import Interval
from statevalue.models.regression.ratios import NO_CAUSE
from statevalue.output.effects import Effects
from statevalue.output.estimate import Estimate, verdict_on
from statevalue.output.policies import Improvement
from statevalue.output.result import ROWS_SHOWN, Tabular, without_the_obvious
from statevalue.output.scores import Scores, highest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SomeResult = TypeVar("SomeResult", bound=Tabular)

_LISTED = 12


class BySegment(Tabular, Generic[SomeResult]):
    """The table of each segment, after a column that names it. `segments[label]` is its own result.

    A blank is the segment None.
    """

    noun: ClassVar[str] = "values"
    _facts_of_each: ClassVar[tuple[str, ...]] = ("New episode", "Gain", "Covariates")

    def __init__(
        self,
        name: str,
        dtype: pl.DataType,
        estimates: Mapping[Label, SomeResult],
        refused: Mapping[Label, str],
        summary: Summary,
    ) -> None:
        first = next(iter(estimates.values()))
        self._estimates = dict(estimates)
        self._refused = {name_of(label): why for label, why in refused.items()}
        self._named = Positions(label for label in estimates if label is not None)
        self._column = f"by_{name}" if name in first.to_polars().columns else name
        tables = [
            each.to_polars().insert_column(0, pl.Series(self._column, [label], dtype).new_from_index(0, len(each)))
            for label, each in estimates.items()
        ]
        super().__init__(pl.concat(tables, how="vertical_relaxed"), summary, f"{first.title}, by {quoted(name)}")
        self.name = name
        self.is_chance = first.is_chance
        self._describe()

    @property
    def segments(self) -> list[Label]:
        return list(self._estimates)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._estimates)

    def __contains__(self, segment: object) -> bool:
        return self._find(segment) is not None

    def __getitem__(self, segment: object) -> SomeResult:
        found = self._find(segment)
        if found is None:
            raise KeyError(self._refused.get(name_of(segment), segment))
        return found

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        visits = pl.col("visits").sum().over("state")
        table = self._table.sort(visits, "state", descending=[True, False], maintain_order=True)
        left_out = ""
        if len(self) > rows:
            left_out = f"The first {rows} of {len(self):,} rows, by how often their state was visited."
        return without_the_obvious(table.head(rows)), left_out

    def _find(self, segment: object) -> SomeResult | None:
        if segment is None or segment == "":
            return self._estimates.get(None)
        place = self._named.get(segment)
        return None if place is None else self._estimates[self._named.labels[place]]

    def _size_of(self, result: SomeResult) -> float:
        return float(result.to_polars()["visits"].sum())

    def _describe(self) -> None:
        largest = sorted(self._estimates.items(), key=lambda pair: -self._size_of(pair[1]))[:_LISTED]
        facts = {}
        for label, estimate in largest:
            for name in self._facts_of_each:
                if name in estimate.summary.facts:
                    facts[f"{name}, {named(label)}"] = estimate.summary.facts[name]
        notes = (note for each in self._estimates.values() for note in each.summary.notes)
        own_notes = [note for note in dict.fromkeys(notes) if note not in self.summary.notes]
        self.summary.notes += [note if note == NO_CAUSE else f"In some segment: {note}" for note in own_notes[:_LISTED]]
        own_facts = largest[0][1].summary.facts
        if "%, " in own_facts.get("Intervals", ""):
            self.summary.facts["Intervals"] = f"{own_facts['Intervals'].partition(',')[0]}, for each segment by itself"
        self.summary.facts |= {name: own_facts[name] for name in ("Assumes", "At") if name in own_facts}
        self.summary.facts = facts | self.summary.facts


class Segments(BySegment[Estimate]):
    """The result of `estimate` for each segment. `segments[label]` is its `Estimate`, and a blank is None."""

    @property
    def level(self) -> float:
        return next(iter(self._estimates.values())).level

    def difference(self, segment: Hashable, other: Hashable, state: Hashable = None) -> Interval:
        """Is a new episode, or one in some `state`, worth more in one segment than in another?

        It is, at the result's level, if `lower` is above 0. Segments are independent, so this is Newcombe's method.
        """
        if self._one(segment) is self._one(other):
            raise InputError(f"`--difference` takes two segments, and both are {quoted(segment)}.")
        pair = [self._one(segment), self._one(other)]
        first, second = (each.new_episode() if state is None else each.interval(state) for each in pair)
        sizes = [each.episodes if state is None else each.visits_of(state) for each in pair]
        return difference_of_independent(first, sizes[0], second, sizes[1])

    def difference_in_words(self, segment: Hashable, other: Hashable) -> str:
        found = self.difference(segment, other)
        compared = f"A new episode of {named(segment)} {verdict_on(found)} than one of {named(other)}"
        horizons = self._one(segment).horizons
        gap = found.spelled_as_gap(is_chance=self.is_chance)
        return f"{compared}{f' at horizon {horizons[-1]}' if horizons else ''}; the difference is {gap}"

    @public
    def plot(self, ax: "Axes | None" = None, *, most: int = 10) -> "Axes":
        """Draw the values of the `most` visited states in the largest segments, on new Matplotlib axes or on `ax`."""
        from statevalue.output.answer_pictures import draw_segments  # Matplotlib is slow to load

        check_polars_works()
        tables = []
        for label, estimate in self._estimates.items():
            longest = estimate.at(estimate.horizons[-1]) if estimate.horizons else estimate
            table = longest.to_polars()["value", "lower", "upper", "visits", "state"]
            table = table.with_columns(as_text(table["state"]), pl.col("visits").cast(pl.Float64))
            table = table.filter(pl.col("lower").ne_missing(pl.col("upper")) | pl.col("lower").is_null())
            if estimate.has_several_episodes:
                new = estimate.new_episode()
                row = (new.value, new.lower, new.upper, math.inf, "a new episode")
                table = pl.concat([table, pl.DataFrame([row], table.schema, orient="row")])
            tables.append(table.with_columns(segment=pl.lit("(blank)" if label is None else name_of(label))))
        return draw_segments(ax, pl.concat(tables), f"{longest.title}, by {quoted(self._column)}", most)

    def _one(self, segment: Hashable) -> Estimate:
        found = self._find(segment)
        if found is None and name_of(segment) in self._refused:
            raise InputError(self._refused[name_of(segment)])
        if found is None:
            names = list(map(str, self._named.labels))
            hint = suggestion(str(segment), names) or f" They include {', '.join(map(named, self.segments[:8]))}."
            raise InputError(f"With `--by`, `--difference` takes two segments, and {quoted(segment)} is none.{hint}")
        return found


class Improvements(BySegment[Improvement]):
    """The result of `improve` for each segment. `estimate` takes it as a `policy`, with the same `by`."""

    noun = "policy"
    _facts_of_each = ("New episode", "As logged", "Gain", "Changed", "Judged on", "Types")

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        if len(self) <= rows:
            return self._table, ""
        return self._table.head(rows), f"The first {rows} of {len(self):,} rows."

    def _size_of(self, result: Improvement) -> float:
        return result.steps


class SegmentEffects(BySegment[Effects]):
    """What `effects` gives with `by`."""

    noun = "effects"

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        return Tabular.preview(self, rows)

    def _size_of(self, result: Effects) -> float:
        return len(result)


class SegmentScores(BySegment[Scores]):
    """The result of `score` for each segment. `segments[label]` is its `Scores`, and `total` is that of them all."""

    noun = "scores"
    _facts_of_each = ("Total",)

    @property
    def total(self) -> Interval:
        """Segments share whatever a model misses, so their errors are added as if they were all one way."""
        return sum_of([each.total for each in self._estimates.values()])

    @property
    def prediction(self) -> Interval:
        return sum_of([each.prediction for each in self._estimates.values()])

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        return highest(self._table, rows)

    @public
    def plot(self, ax: "Axes | None" = None, *, most: int = 25) -> "Axes":
        """Draw the totals of the `most` largest segments, on new Matplotlib axes or on `ax`."""
        from statevalue.output.score_pictures import draw_totals  # Matplotlib is slow to load

        check_polars_works()
        totals = {"(blank)" if label is None else name_of(label): own.total for label, own in self._estimates.items()}
        return draw_totals(ax, totals, self.title, most)

    def _size_of(self, result: Scores) -> float:
        return len(result)

    def _describe(self) -> None:
        super()._describe()
        self.summary.lead_with("Total", str(self.total))


def named(segment: object) -> str:
    return "a blank" if segment is None or segment == "" else quoted(segment)
