"""A log as it was at earlier times, and what its open episodes went on to bring."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from statevalue._support.arrays import Floats, sum_by
from statevalue.counts.evidence import Evidence
from statevalue.counts.past import as_it_was
from statevalue.errors import InputError
from statevalue.logs.kinds.purchases import Recency
from statevalue.logs.schema.spans import DAY
from statevalue.logs.steps import ENDED
from statevalue.questions.calendar import Calendar
from statevalue.questions.outcomes import Hindsight, Outcomes, Window
from statevalue.questions.purchases.inquiry import recency_of
from statevalue.tables.cells.times import Clock


class Past(Protocol):
    calendar: Calendar

    def at(self, time: float, window: Window) -> tuple[Evidence, Outcomes]:
        """The outcomes are in the order of the evidence's open episodes."""

    def shows_outcomes(self, past: Evidence) -> bool: ...


class PastOfSteps:
    """It goes by the sample of whole episodes."""

    def __init__(self, evidence: Evidence) -> None:
        sample = evidence.sample
        if sample is None or sample.steps.time is None or "episode" not in evidence.provenance.header.roles:
            raise InputError("A backtest needs each row's episode and time. Name them with `--episode` and `--time`.")
        self._evidence = evidence
        self.steps = sample.steps
        self.calendar = Calendar(evidence, sample.steps.time)
        self.hindsight = Hindsight(evidence)

    def at(self, time: float, window: Window) -> tuple[Evidence, Outcomes]:
        past = as_it_was(self._evidence, time)
        assert past.current is not None
        last = past.current.ids.to_numpy()
        if past.gaps is None or not past.time_spec.is_of_payments:
            return past, self.hindsight.after(last, time, window)
        steps, clock = self.steps, past.gaps.clock
        assert steps.time is not None
        is_within = (steps.time > time) & (clock.of(steps.time) - past.gaps.end <= window.length * (1 + 1e-9))
        paid = sum_by(steps.episode, steps.reward * is_within, 0)[steps.episode[last]]
        # The naive forecast tells apart those who are overdue.
        state = 2 * steps.state[last] + (past.gaps.pending(past.current.steps) < 1 / 2)
        return past, Outcomes(state, paid, np.ones(len(last)), state)

    def shows_outcomes(self, past: Evidence) -> bool:
        return bool((past.transitions.outcome >= ENDED).any())


class PastOfPurchases:
    def __init__(self, evidence: Evidence) -> None:
        assert evidence.purchases is not None
        assert evidence.time_spec.every is not None
        self._evidence, self._purchases, self._every = evidence, evidence.purchases, evidence.time_spec.every
        purchases, kind = self._purchases, evidence.provenance.clock.kind
        time_spec = replace(evidence.time_spec, per=None, end=purchases.end - purchases.tick, local_origin=0.0)
        provenance = replace(evidence.provenance, clock=Clock(kind))
        self.calendar = Calendar(replace(evidence, time_spec=time_spec, provenance=provenance), purchases.time)

    def at(self, time: float, window: Window) -> tuple[Evidence, Outcomes]:
        purchases = self._purchases
        end = time // DAY * DAY + DAY if purchases.has_dates else time + purchases.tick or np.nextafter(time, np.inf)
        then = purchases.before(float(end))
        is_within = (purchases.time >= end) & (purchases.time + purchases.tick / 2 <= end + window.length)
        paid: Floats = sum_by(purchases.customer, purchases.amount * is_within, 0)
        is_open = ~then.has_left
        paid = paid[purchases.time[purchases.first] < end][is_open]
        state = recency_of(then, self._every, Recency.up_to(purchases.span / self._every.size, self._every))[is_open]
        return replace(self._evidence, purchases=then), Outcomes(state, paid, np.ones(len(paid)), state)

    def shows_outcomes(self, past: Evidence) -> bool:
        assert past.purchases is not None
        return len(past.purchases.customer) > len(past.purchases.ids)
