"""Values a known model under a policy, or under the best one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from statevalue._support.arrays import Floats, Ints
from statevalue._support.graphs import can_reach
from statevalue.errors import plural
from statevalue.markov.criterion import Criterion
from statevalue.mdp.choices import NO_ROW
from statevalue.mdp.horizon import induce, without_choice
from statevalue.mdp.known_model import KnownModel
from statevalue.mdp.policy_iteration import optimise
from statevalue.models.timing import rate_of
from statevalue.solvers.method import Stage
from statevalue.solvers.solver import Solver


class ExactValues(NamedTuple):
    values: Floats
    next_values: Floats  # of the state that follows, which differ under a horizon
    rows: Ints | None  # the best choice of each state that has one to make
    error_bound: float
    stages: tuple[Stage, ...]
    stderr: Floats | None = None


def answers_of(
    known: KnownModel, chances: Floats | None, criterion: Criterion, solving: Mapping[str, Any]
) -> list[ExactValues]:
    """Take the chance of each choice, or None for the best. Return an answer for each horizon, the longest first."""
    if known.generator is not None and criterion.spans:
        within = [known.generator.within(rate_of(criterion.discount), span.size) for span in criterion.spans[::-1]]
        answers = [ExactValues(values, values, None, np.nan, (stage,)) for values, stage in within]
    elif criterion.horizons:
        answers = _within(known, chances, criterion)[::-1]
    elif chances is None:
        best = optimise(known.choices, criterion.discount, **solving)
        stage = Stage("policy iteration", known.choices.size, plural(best.evaluations, "evaluation"))
        answers = [ExactValues(best.values, best.values, best.rows, best.error_bound, (stage,))]
    else:
        chain, rewards = known.choices.under(chances)
        is_banned = rewards == -np.inf
        found = Solver(chain, discount=criterion.discount, **solving).solve(np.where(is_banned, 0.0, rewards))
        values = np.where(can_reach(chain.moves, is_banned), -np.inf, found.values) if is_banned.any() else found.values
        answers = [ExactValues(values, values, None, found.error_bound, found.stages)]
    return [_tidied(known, answer) for answer in answers]


def in_steps(known: KnownModel, criterion: Criterion) -> tuple[KnownModel, Criterion]:
    """With no horizon, a model of rates is solved as the chain of its jumps, which includes the discount."""
    if known.generator is None or criterion.spans:
        return known, criterion
    return replace(known, choices=known.generator.jumps(rate_of(criterion.discount))), Criterion(1.0)


def _within(known: KnownModel, chances: Floats | None, criterion: Criterion) -> list[ExactValues]:
    choices = known.choices if chances is None else without_choice(*known.choices.under(chances))
    answers = []
    start = known.absorbing.is_goal.astype(np.float64)
    for horizon, found in induce(choices, criterion.discount, criterion.horizons, start).items():
        stage = Stage("backward induction", choices.size, "there is a horizon", horizon)
        rows = found.rows if chances is None else None
        answers.append(ExactValues(found.values, found.next_values, rows, found.error_bound, (stage,)))
    return answers


def _tidied(known: KnownModel, answer: ExactValues) -> ExactValues:
    rows = answer.rows
    if rows is not None:
        rows = np.where(known.decides & np.isfinite(answer.values), rows, NO_ROW)
    return answer._replace(values=np.clip(answer.values, *known.absorbing.limits) + 0.0, rows=rows)


def action_values(known: KnownModel, answer: ExactValues, discount: float) -> Floats:
    """Return Q(s, a) = r(s, a) + γP(s, a)·v for each choice, where v holds the policy's values."""
    if not discount:
        return known.choices.reward
    return np.clip(known.choices.worth(answer.next_values, discount), *known.absorbing.limits) + 0.0
