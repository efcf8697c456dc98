"""What is found about policies from a log."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats
from statevalue._support.labels import Label, Positions, to_python
from statevalue._support.summary import Summary
from statevalue.errors import InputError
from statevalue.inference.intervals import Figures, Interval
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.models.valuation import NewEpisode
from statevalue.output.estimate import Estimate, verdict_on
from statevalue.output.result import ROWS_SHOWN, Result, Tabular, without_the_obvious


@dataclass(frozen=True)
class Comparison:
    policy: NewEpisode
    logged: NewEpisode | None  # None if it never ends, and so has no total
    gain: NewEpisode | None
    is_of_new_episodes: bool  # and not of a typical row, as in a log of one long walk

    @classmethod
    def of(cls, policy: NewEpisode, logged: NewEpisode | None, *, is_of_new_episodes: bool) -> Self:
        """The two have the same replicates, so the errors of the gain are paired."""
        gain = None
        if logged is not None:
            gain = replace(policy, figure=Figures(policy.figure.estimate - logged.figure.estimate))
        return cls(policy, logged, gain, is_of_new_episodes)

    def tell(self, summary: Summary, level: float, *, is_chance: bool) -> None:
        worth = self.policy.interval(level).spelled(is_chance=is_chance)
        facts = {"New episode" if self.is_of_new_episodes else "Typical row": worth}
        if self.logged is not None and self.gain is not None:
            gain = self.gain.interval(level)
            facts["As logged"] = self.logged.interval(level).spelled(is_chance=is_chance)
            facts["Gain"] = gain.spelled_as_gap(is_chance=is_chance)
            if not np.isnan(gain.lower):
                facts["Gain"] += f"; the policy {verdict_on(gain)} than the logged one"
        summary.facts = facts | {name: fact for name, fact in summary.facts.items() if name not in facts}


class Compared:
    """A policy beside the one that made the log."""

    _comparison: Comparison | None
    level: float

    def as_logged(self) -> Interval:
        """What is a new episode worth under the policy that made the log? For one long walk, a typical row."""
        return self._interval(self._comparison and self._comparison.logged)

    def gain(self) -> Interval:
        """How much more is it worth under this policy? If `lower` is above 0, that is beyond chance."""
        return self._interval(self._comparison and self._comparison.gain)

    def _interval(self, mean: object) -> Interval:
        if not isinstance(mean, NewEpisode):
            raise InputError(
                "The two policies cannot be compared: episodes start in states that have no value under one of them, "
                "or the log is one long walk and the method is dr or wis."
            )
        return mean.interval(self.level)


class PolicyEstimate(Estimate, Compared):
    """An `Estimate` under another policy. `imputed` is the discounted chance of coming to an untried action."""

    effective_sample_size: float | None = None  # for the methods that weigh episodes
    _comparison = None

    def compare(self, comparison: Comparison | None) -> None:
        self._comparison = comparison
        self.title += ", under the policy"
        if comparison is not None:
            comparison.tell(self.summary, self.level, is_chance=self.is_chance)

    def new_episode(self) -> Interval:
        """What is a new episode worth under this policy? For one long walk, a typical row."""
        return self._interval(self._comparison.policy) if self._comparison else super().new_episode()

    def weigh(self, in_all: float, by_state: Floats) -> None:
        self.effective_sample_size = in_all
        place = self._table.get_column_index("visits") + 1
        self._table = self._table.insert_column(place, pl.Series("effective", by_state[self._codes]))


class ActionValues(Result):
    """A table with a row for each state and action. `result[state, action]` is a value."""

    types: Sequence[HiddenType] = ()

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        """A state's actions stay together."""
        of_state = pl.col("visits").sum().over("state")
        table = self._table.sort(of_state, descending=True, maintain_order=True).head(rows)
        left_out = f"The first {rows} of {len(self):,} rows, by how often their state was visited." * (len(self) > rows)
        return without_the_obvious(table), left_out


class Improvement(Tabular, Compared):
    """A policy, as a table of `state,action,probability`. `improvement[state]` is {action: probability}.

    `changed` lists the states in which it departs from the logged policy.
    """

    def __init__(
        self,
        table: pl.DataFrame,
        summary: Summary,
        title: str,
        comparison: Comparison | None,
        level: float,
        changed: pl.Series,
        steps: float,
    ) -> None:
        super().__init__(table, summary, title)
        self._comparison = comparison
        self.level = level
        self.changed: list[Label] = to_python(changed)
        self.steps = steps

    def new_episode(self) -> Interval:
        """What is a new episode worth under this policy? It is judged on episodes that had no part in choosing it."""
        return self._interval(self._comparison and self._comparison.policy)

    def __getitem__(self, state: Hashable) -> dict[Label, float]:
        states, chances = self._by_state
        place = states.get(state)
        if place is None:
            raise KeyError(state)
        return dict(chances[place])

    @cached_property
    def _by_state(self) -> tuple[Positions, list[dict[Label, float]]]:
        chances: dict[Label, dict[Label, float]] = {}
        for state, action, chance in zip(*map(to_python, self._table.get_columns()), strict=True):
            chances.setdefault(state, {})[action] = chance
        return Positions(chances), list(chances.values())

    def preview(self, rows: int = ROWS_SHOWN) -> tuple[pl.DataFrame, str]:
        if len(self) <= rows:
            return self._table, ""
        changed = set(self.changed)
        stays = pl.Series([state not in changed for state in to_python(self._table["state"])])
        table = self._table.sort(stays, maintain_order=True).head(rows)
        return table, f"The first {rows} of {len(self):,} rows, with the changed states first."
