"""`visits`: how many steps does a new episode spend in each state, and where does it end or stay?

From the start distribution α, the expected visits are αᵀN, where N = (I − P)⁻¹ is the fundamental matrix. The
probability of ending in a state is its visits times its probability of ending.

Kemeny and Snell (1960), "Finite Markov Chains".
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import scipy.sparse as sp

from statevalue._support.arrays import Flags, Floats, Ints
from statevalue.counts.evidence import Evidence
from statevalue.errors import plural
from statevalue.inference.intervals import CHANCE, LEVEL, NOT_NEGATIVE, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.markov.criterion import Criterion
from statevalue.markov.matrix import closed_sets_of
from statevalue.models.chain import Chain
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.tabular import Priors
from statevalue.models.timing import in_steps
from statevalue.output.answers import Visits
from statevalue.questions.inquiry import Asked, Inquiry


def visits(chain: Chain, *, is_goal: Flags | None, has_long_run: bool, rewards_are_steps: bool) -> Iterator[Figures]:
    """Yield the steps by state and in all, the chances of ending in each state, and the shares of the long run.

    With `is_goal`, the horizon counts moves. So the arrivals at a goal after the last step count too.
    """
    long_run = Uncertain(np.zeros(len(chain.matrix)))
    if has_long_run:
        steps, long_run = _until_and_in_the_long_run(chain, closed_sets_of(chain.matrix))
    else:
        steps = Uncertain.of(0.0)
        for occupancy in chain.occupancies(chain.start):
            steps += occupancy
        if is_goal is not None:
            steps += chain.forward(occupancy) * chain.states.lifted(is_goal)
    summed = chain.states.summed
    in_all = steps.dot(chain.reward if rewards_are_steps else ~chain.matrix.is_terminal)
    yield Figures(Uncertain.concatenate([summed(steps), in_all]), NOT_NEGATIVE)
    yield Figures(summed(steps * chain.ending), CHANCE)
    yield Figures(summed(long_run), CHANCE)


def _until_and_in_the_long_run(chain: Chain, closed_class: Ints) -> tuple[Uncertain, Uncertain]:
    """Return the expected visits before a closed class is entered, and the long-run distribution.

    A closed class's stationary distribution is proportional to the visits between two returns to one of its states.
    """
    is_closed = closed_class >= 0
    members = np.flatnonzero(is_closed)
    by_class = sp.csr_array(
        (np.ones(len(members)), (closed_class[members], members)), (closed_class.max() + 1, len(is_closed))
    )
    by_visits = members[np.argsort(-chain.matrix.visits[members], kind="stable")]
    is_busiest = np.zeros(len(is_closed), bool)
    is_busiest[by_visits[np.unique(closed_class[by_visits], return_index=True)[1]]] = True

    def in_its_class(amounts: Uncertain) -> Uncertain:
        return amounts.mapped(by_class).mapped(sp.csr_array(by_class.T))

    before = chain.visits_before(is_closed, chain.start * ~is_closed) * ~is_closed
    between_returns = chain.visits_before(is_busiest, Uncertain.of(is_busiest)) * is_closed
    entered = in_its_class(chain.start + chain.forward(before))
    return before, entered * between_returns / in_its_class(between_returns)


def visits_of(evidence: Evidence, criterion: Criterion, asked: Asked) -> Visits:
    if evidence.time_spec.is_of_checkups:
        from statevalue.questions.checkups.occupancy import checkup_visits  # most runs never need it

        return checkup_visits(evidence, criterion, asked)
    changes = evidence_of_durations(evidence, criterion, asked.types)
    if changes is not None and not evidence.time_spec.every and not criterion.under(changes.time_spec).horizons:
        from statevalue.questions.elapsed.inquiry import DurationInquiry  # most runs never need them
        from statevalue.questions.elapsed.occupancy import duration_visits

        found = duration_visits(DurationInquiry(changes, asked.level, asked.start), criterion)
        if found is not None:
            return found
    horizon = in_steps(criterion, evidence.time_spec).horizon
    has_goal = evidence.states.absorbing.has_goal
    priors = Priors.VALUES if has_goal or evidence.time_spec.measure else Priors.OUTCOMES
    inquiry = Inquiry.by_steps(evidence, horizon, asked, priors)
    size = inquiry.size
    closed_class = closed_sets_of(inquiry.matrix) if horizon is None else np.full(size, -1)
    is_closed = closed_class >= 0
    # Where a chain has one closed class and no ending, the long run is the same from any start.
    needs_no_start = closed_class.max() == 0 and not inquiry.matrix.ending.any() and not inquiry.has_starts
    if needs_no_start:
        inquiry = Inquiry.by_steps(evidence, None, replace(asked, start=np.ones(size)), priors)
    inquiry.check_has_starts()
    is_goal = inquiry.evidence.states.absorbing.is_goal if has_goal and horizon else None
    rewards_are_steps = evidence.time_spec.measure == "steps"
    question = partial(visits, is_goal=is_goal, has_long_run=bool(is_closed.any()), rewards_are_steps=rewards_are_steps)
    steps, ending, long_run = inquiry.fit.ask(question)

    never_ends = (long_run.values > 0) & is_closed
    has_no_total = np.append(never_ends, never_ends.any()) | needs_no_start
    steps = steps.with_values(np.where(has_no_total, np.nan, steps.values + 0.0))
    ending, long_run = (each.with_values(np.minimum(each.values, 1) + 0.0) for each in (ending, long_run))
    if not is_closed.any():
        long_run = long_run.with_values(np.full(size, np.nan))
    level = inquiry.level or LEVEL
    columns: dict[str, Floats] = {}
    for name, figures in {"steps": steps[:size], "ending": ending, "long_run": long_run}.items():
        _, lower, upper = figures.bounds(level)
        columns |= {name: figures.values, f"{name}_lower": lower, f"{name}_upper": upper}
    table = pl.DataFrame({"state": inquiry.names.labels, **columns}, nan_to_null=True)
    length = steps[size:].interval(level)
    within = "" if horizon is None else f", within {plural(horizon, 'move' if has_goal else 'step')}"
    summary = inquiry.summary({} if np.isnan(length.value) else {"Steps in all": str(length)}, steps.description)
    if never_ends.any():
        summary.notes.append("Some episodes never end. The column 'long_run' says where they are in the long run.")
    title = f"A new episode's steps in each state, and its chance of ending there{within}"
    return Visits(table, summary, title, inquiry.level, inquiry.types, length)
