"""`forecast` for purchases. Customers are listed under how long ago they last bought as of today."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints, sum_by
from statevalue._support.summary import Summary
from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import CHANCE, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.spans import Span
from statevalue.logs.states import States
from statevalue.markov.criterion import Criterion
from statevalue.models.classes.heterogeneity import HiddenType
from statevalue.models.purchases.model import Customers, Newcomers, Parameters
from statevalue.questions.ahead import Ahead
from statevalue.questions.inquiry import Asked
from statevalue.questions.naming import Names
from statevalue.questions.purchases.inquiry import PurchaseInquiry

_NEW = "new customers"


class FollowingCustomers:
    def __init__(self, evidence: Evidence, ahead: Ahead, asked: Asked) -> None:
        if asked.start is not None:
            raise InputError("A new customer starts with a purchase, so leave out `--start`.")
        self._inquiry = inquiry = PurchaseInquiry(evidence, asked.level)
        self._ahead = ahead
        self.level, self.criterion = asked.level, Criterion(1.0, (ahead.steps,))
        self.period: Span | None = inquiry.every
        self.types: list[HiddenType] = []
        self._length = inquiry.length_of(self.criterion)
        labels = pl.concat([inquiry.labels, pl.Series([_NEW] * bool(ahead.new), dtype=pl.String)])
        neither = np.zeros(len(labels), bool)
        self.evidence = replace(evidence, states=States(labels, Absorbing(neither, neither)))
        self._now = inquiry.customers
        if ahead.now is not None:
            self._now = Names(self.evidence).numbers(ahead.now, "now")[: len(self._now)]
        self.episodes = float(self._now.sum())

    def each_figures(self) -> Iterator[Figures]:
        inquiry, steps = self._inquiry, self._ahead.steps
        model, size = inquiry.model, len(self.evidence.states)
        found = inquiry.figures(model.uncertain(self._by_step, inquiry.reach(self.criterion))).estimate
        so_far = Uncertain.of(0.0)
        for step, followed in enumerate(self._ahead.followed(self.episodes)):
            episodes, rewards = (found[(part * steps + step) * size + np.arange(size)] for part in range(2))
            so_far += rewards.sum()
            yield Figures(Uncertain.concatenate([episodes, episodes.sum(), Uncertain.of(0.0)]) / followed, CHANCE)
            yield Figures(Uncertain.concatenate([rewards, rewards.sum(), so_far]) / followed, inquiry.limits)

    def variance(self) -> float:
        """The prediction of purchases takes it from the backtests."""
        return 0.0

    def summary(self, facts: dict[str, str], intervals: str) -> Summary:
        summary = self._inquiry.summary(self._inquiry.reach(self.criterion))
        summary.facts = facts | summary.facts
        summary.facts["States"] = "when customers last bought as of today. 'episodes' are those who are still active"
        if self.level is not None:
            summary.facts["Intervals"] = f"{self.level * 100:g}%, {intervals}"
        return summary

    @cached_property
    def _newcomers(self) -> Callable[[Parameters], Newcomers]:
        return self._inquiry.model.newcomers()

    def _by_step(self, parameters: Parameters, customers: Customers, which: Ints | slice) -> Floats:
        """The active customers and then the spending, by step and state."""
        inquiry, ahead = self._inquiry, self._ahead
        model = inquiry.model
        ends = np.linspace(0, self._length, ahead.steps + 1)
        weights = model.weights(ends[:-1], ends[1:])
        mean_over = weights / weights.sum(axis=1, keepdims=True)
        state = inquiry.state[which]
        share = self._now / np.maximum(sum_by(state, ~inquiry.purchases.has_left[which], len(self._now)), 1)
        active, spent = model.by_period(parameters.rates, customers, state, len(share), weights.shape[1])
        active, spent = share[:, None] * active @ mean_over.T, share[:, None] * spent @ model.in_season(weights).T
        if ahead.new:  # they come at the middle of each step
            since = np.maximum(ends - inquiry.every.size / 2, 0)
            new = self._newcomers(parameters)
            later = np.cumsum(model.repeat_spending(new, since[:-1], since[1:]))
            staying = new.shares @ new.rates.survival(weights.shape[1]) @ mean_over.T
            active = np.vstack([active, ahead.new * np.cumsum(staying)])
            spent = np.vstack([spent, ahead.new * (new.shares @ new.first_amount + later)])
        return np.append(active.T, spent.T)
