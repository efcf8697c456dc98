"""`improve`: a better policy, chosen on some episodes and evaluated on the others.

The choice is policy iteration with a penalty for uncertainty. A state departs from the logged policy only for an action
whose advantage exceeds z standard errors. Sample splitting keeps the reported gain free of selection bias.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, Ints, first_of_runs, ratio
from statevalue._support.labels import BLANK, sort_order
from statevalue.counts.episodes import Sample
from statevalue.errors import InputError, plural
from statevalue.inference.perturbations import Backup
from statevalue.inference.priors import variance_of_rows
from statevalue.logs.episodes.first_states import notes_on_left_truncation
from statevalue.logs.episodes.sample import MOST_ROWS
from statevalue.logs.episodes.walks import Walks, order_by_content
from statevalue.logs.steps import Steps
from statevalue.models.classes.heterogeneity import Types
from statevalue.models.classes.latent import LatentClasses
from statevalue.offpolicy.chains import ActionClasses
from statevalue.offpolicy.decisions import Decisions
from statevalue.offpolicy.induced import InducedChain, Task
from statevalue.offpolicy.likelihood import valued
from statevalue.offpolicy.support import note_assumption
from statevalue.offpolicy.target import TargetPolicy
from statevalue.output.formatting import percent
from statevalue.output.policies import Improvement
from statevalue.output.titles import title_for
from statevalue.questions.holdout import folds_of, units_of

# By convention. One part in five is held out to evaluate the policy.
PARTS = 5

# Derived. The held-out part needs two episodes to have a variance.
_FEWEST_UNITS = 2 * PARTS
# A judgement. An action with fewer steps in a state has no usable variance, and is never chosen.
_FEWEST_STEPS = 3
# By convention. The family-wise error rate of Bonferroni's critical value.
_FALSE_ALARMS = 0.05
# A judgement. z-scores are winsorised here, so that a few large ones do not show that actions differ everywhere.
_LARGEST_SCORE = 3
# A judgement. The least critical value, which keeps near ties with the logged policy.
_FEWEST_ERRORS = 0.3
# A judgement. Each permutation costs a fit, and a few suffice for a mean over many scores.
_SHUFFLES = 3
# A judgement. Twice the variance of a squared normal score, since the scores of one state are correlated.
_VARIANCE_OF_A_SQUARE = 4
# A judgement. With fewer scores, their mean square is too unsure to lower the critical value.
_MANY_ACTIONS = 20
_MOST_ROUNDS = 60
# A judgement. A note says so if untried actions account for more than this share of the held-out value.
_MUCH_GUESSED = 0.1
_STAYS = -1


def improvement_of(decisions: Decisions, task: Task, types: Types, level: float) -> Improvement:
    evidence = decisions.evidence
    summary = evidence.summary.copy()
    if evidence.log is None and evidence.sample is not None:
        walks = evidence.sample.walks(evidence.states)
        if not evidence.sample.is_whole:
            summary.notes.append(
                "Counts keep only a sample of whole episodes, so the policy rests on those. The log itself has more."
            )
    else:
        walks = evidence.walks(follows_order=False)
    unit = units_of(walks, task.criterion.discount)
    if unit.max() + 1 < _FEWEST_UNITS:
        refusal = f"There is too little data to choose a policy and judge it: it takes {_FEWEST_UNITS} episodes."
        if evidence.log is None:
            refusal += " Counts keep only a sample of them, so try the log itself."
        raise InputError(refusal)
    order = order_by_content(walks, unit, decisions.action_ranks(walks.steps))
    steps = walks.steps.take(order)
    steps.episode = np.cumsum(first_of_runs(unit[order]), dtype=np.int32) - np.int32(1)
    judges = folds_of(steps.episode, PARTS) == 0
    chosen = _choose(decisions, steps.take(~judges), task)

    judging = decisions.part(steps.take(judges))
    classes = _classes_to_judge_by(decisions, judging, steps.take(judges), task, types)
    found = valued(InducedChain(judging, _target_of(decisions, chosen), task), classes, level, summary, refuses=False)
    if found.fit and found.fit.types:
        summary.facts["Types"] = f"judged with {len(found.fit.types)} hidden types of episode"
    del summary.facts["Untried"]
    guessed = float(np.nan_to_num(found.imputed) @ found.comparison.policy.shares) if found.comparison else 0.0
    if guessed > _MUCH_GUESSED:
        summary.notes.append(
            f"The episodes that judge the policy lack some of its actions, and the logged ones stand in for "
            f"{percent(guessed)} of its value. So the figure leans to that of the logged policy."
        )
    units = len(np.unique(steps.episode[judges]))
    kind = "episode" if walks.units(np.inf)[0].max() == unit.max() else "block"
    summary.facts["Judged on"] = f"{plural(units, kind)} that had no part in choosing it, of {unit.max() + 1:,}"
    if decisions.starts is not None:
        summary.notes += notes_on_left_truncation(decisions.starts.left_truncated)
    note_assumption(decisions, summary)
    departs = chosen != _STAYS
    summary.lead_with("Changed", f"{np.count_nonzero(departs):,} of {plural(decisions.is_chosen.sum(), 'state')}")
    has_goal = evidence.states.absorbing.has_goal
    if found.comparison is not None:
        found.comparison.tell(summary, level, is_chance=task.criterion.give_chances(has_goal=has_goal))
    title = title_for(task.criterion, evidence.time_spec, has_goal=has_goal)
    table = _table_of(decisions, chosen)
    changed = evidence.states.labels.filter(departs)
    changed = changed[sort_order(changed)]
    title = f"A policy for: {title}"
    return Improvement(table, summary, title, found.comparison, level, changed, float(decisions.steps.sum()))


def _classes_to_judge_by(whole: Decisions, judging: Decisions, steps: Steps, task: Task, types: Types) -> ActionClasses:
    """Fit latent classes to the held-out episodes."""
    if ActionClasses.of(whole, task, types).classes is None:
        return ActionClasses()
    episode = np.cumsum(first_of_runs(steps.episode), dtype=np.int32) - np.int32(1)
    steps = replace(steps, episode=episode).take(
        episode < episode[min(MOST_ROWS, len(episode) - 1)] + (len(episode) <= MOST_ROWS)
    )
    sample = Sample.of(Walks.of(whole.evidence.states, steps, has_ids=True), -np.inf, len(episode))
    by_pair = replace(sample, steps=judging.by_pair(sample.steps))
    try:
        return ActionClasses(LatentClasses(whole.evidence, judging.matrix, types, by_pair, whole.pairs.state))
    except InputError:
        raise InputError(
            f"The log has too few episodes to judge a policy with {types} hidden types. `--types 1` takes all as alike."
        ) from None


def _target_of(decisions: Decisions, chosen: Ints, shrinkage: Floats | None = None) -> TargetPolicy:
    """Return the policy that takes each chosen pair with probability `shrinkage`, and otherwise acts as logged."""
    pairs = decisions.pairs
    states = np.flatnonzero(chosen != _STAYS)
    taken = np.zeros(pairs.states)
    taken[states] = 1.0 if shrinkage is None else shrinkage[chosen[states]]
    chance = ((chosen != _STAYS) * (1 - taken))[pairs.state] * decisions.logged
    chance[chosen[states]] += taken[states]
    return TargetPolicy(chance, chosen == _STAYS, np.zeros(pairs.states, bool))


def _choose(whole: Decisions, steps: Steps, task: Task) -> Ints:
    """Policy iteration from the logged policy, in which each departure costs z standard errors of its advantage.

    Return each state's chosen pair, or _STAYS.
    """
    decisions = whole.part(steps)
    pairs = decisions.pairs
    induced = InducedChain(decisions, TargetPolicy.logged(decisions), task)
    stderr = _stderr_of_advantages(induced)
    is_certain = decisions.leaves_nothing_to_chance
    may_be_chosen = (decisions.steps >= (1 if is_certain else _FEWEST_STEPS)) & (decisions.logged < 1)
    may_be_chosen &= (pairs.action != BLANK) & decisions.is_chosen[pairs.state]
    # Shrinking by one step of the logged policy keeps a few steps from forming a divergent closed class.
    shrinkage = np.ones(len(pairs)) if is_certain else decisions.steps / (decisions.steps + 1)
    cost = _critical_value(induced, stderr, steps) * stderr * shrinkage

    chosen = np.full(pairs.states, _STAYS)
    for _ in range(_MOST_ROUNDS):
        if induced.matrix.closed_classes.divergent.any() and (chosen != _STAYS).any():
            state = decisions.label(int(induced.matrix.closed_classes.divergent.argmax()))
            raise InputError(
                f"From state {state}, the best policy never ends and keeps earning, so at discount 1 its total has no "
                "limit. Use a `--discount` below 1."
            )
        gain = np.where(may_be_chosen, shrinkage * induced.advantages - cost, -np.inf)
        better = _improved(decisions, chosen, gain, 8 * np.max(induced.solved.rounding))
        if (better == chosen).all():
            break
        chosen = better
        penalty = np.where(chosen == _STAYS, 0.0, cost[chosen])
        induced = InducedChain(decisions, _target_of(decisions, chosen, shrinkage), task, penalty)
    return chosen


def _stderr_of_advantages(induced: InducedChain) -> Floats:
    """√(σₐ²(1 − 2μₐ) + Σ_b μ_b² σ_b²), where σ² is the variance of an action's value, taken as independent."""
    decisions = induced.decisions
    pairs = decisions.pairs
    backup = Backup(decisions.matrix, induced.solved.next_values, induced.solved.discount)
    is_chance = decisions.evidence.states.absorbing.has_goal and not decisions.leaves_nothing_to_chance
    rounding = float(np.max(induced.solved.rounding))
    variance = variance_of_rows(backup, decisions.transitions, rounding, is_chance=is_chance)
    of_mean = pairs.by_state(decisions.logged**2 * variance)[pairs.state]
    return np.sqrt(np.maximum(variance * (1 - 2 * decisions.logged) + of_mean, 0))


def _critical_value(induced: InducedChain, stderr: Floats, steps: Steps) -> float:
    """Return z, the number of standard errors that an advantage must exceed.

    It is Bonferroni's, unless the z-scores are clearly more dispersed than when actions are permuted within states.
    Then an action that looks better mostly is, and z falls as the excess dispersion grows.
    """
    scores = _scores(induced, stderr)
    alone = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(len(scores), 1))
    if len(scores) < _MANY_ACTIONS:
        return alone
    random = np.random.default_rng(0)
    by_chance = []
    for _ in range(_SHUFFLES):
        decisions = induced.decisions.part(_shuffled(steps, random))
        shuffled = InducedChain(decisions, induced.target, induced.task)
        by_chance.append(_mean_square(_scores(shuffled, _stderr_of_advantages(shuffled))))
    beyond_chance = _mean_square(scores) / (np.mean(by_chance) or 1.0) - 1
    if beyond_chance < 4 * np.sqrt(_VARIANCE_OF_A_SQUARE * (1 + 1 / _SHUFFLES) / len(scores)):
        return alone
    return float(min(max(_FEWEST_ERRORS / np.sqrt(beyond_chance), _FEWEST_ERRORS), alone))


def _scores(induced: InducedChain, stderr: Floats) -> Floats:
    """The z-scores of the advantages that have enough steps."""
    is_tried = (induced.decisions.steps >= _FEWEST_STEPS) & (induced.decisions.logged < 1) & (stderr > 0)
    return induced.advantages[is_tried] / stderr[is_tried]


def _mean_square(scores: Floats) -> float:
    """The winsorised mean square."""
    return float(np.minimum(scores**2, _LARGEST_SCORE**2).sum() / max(len(scores), 1))


def _shuffled(steps: Steps, random: np.random.Generator) -> Steps:
    """Permute the actions within each state."""
    assert steps.action is not None
    by_state = np.argsort(steps.state, kind="stable")
    at_random = np.argsort(steps.state + random.random(len(steps)) / 2)
    action = np.empty_like(steps.action)
    action[by_state] = steps.action[at_random]
    return replace(steps, action=action)


def _improved(decisions: Decisions, chosen: Ints, gain: Floats, rounding: float) -> Ints:
    """One greedy step. A choice is replaced only by one that is better by more than the rounding error."""
    state = decisions.pairs.state
    best = np.zeros(decisions.pairs.states)
    np.maximum.at(best, state, gain)
    better = np.full(len(best), _STAYS)
    winners = np.flatnonzero((gain == best[state]) & (gain > 0))[::-1]
    better[state[winners]] = winners
    return np.where(best > np.where(chosen == _STAYS, 0.0, gain[chosen]) + rounding, better, chosen)


def _table_of(decisions: Decisions, chosen: Ints) -> pl.DataFrame:
    pairs = decisions.pairs
    taken = decisions.matrix.visits * (pairs.action != BLANK)
    chance = ratio(taken, pairs.by_state(taken)[pairs.state]) * (chosen == _STAYS)[pairs.state]
    chance[chosen[chosen != _STAYS]] = 1.0
    rows = np.flatnonzero((chance > 0) & decisions.is_chosen[pairs.state])
    states = decisions.evidence.states.labels.gather(pairs.state[rows])
    table = pl.DataFrame(
        {"state": states, "action": pairs.actions.gather(pairs.action[rows]), "probability": chance[rows]}
    )
    return table[sort_order(states)]
