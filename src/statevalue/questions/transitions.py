"""`transitions`: the fitted chain, as a table that `solve` reads back."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from statevalue._support.arrays import Floats, sum_by
from statevalue._support.labels import as_text
from statevalue.counts.evidence import Evidence
from statevalue.counts.transitions import keys_of, parts_of
from statevalue.errors import InputError, plural
from statevalue.inference.intervals import CHANCE, LEVEL, Figures
from statevalue.inference.uncertain import Uncertain
from statevalue.logs.steps import ENDED
from statevalue.markov.criterion import Criterion
from statevalue.markov.edges import IMPUTED, Edges
from statevalue.markov.matrix import TransitionMatrix
from statevalue.models.chain import Chain
from statevalue.models.classes.heterogeneity import classes_would_be_fitted
from statevalue.models.durations.choice import evidence_of_durations
from statevalue.models.tabular import Priors
from statevalue.models.timing import in_steps
from statevalue.output.answers import ChainTable
from statevalue.questions.inquiry import Asked, Inquiry
from statevalue.questions.naming import Names

STAND_IN = "(pooled)"

_MOST_IMPUTED_ROWS = 100_000


def transitions_of(evidence: Evidence, criterion: Criterion, asked: Asked) -> ChainTable:
    """Tabulate the chain. Classes are shown only if asked for by number, since their table is not one chain."""
    if asked.start is not None:
        raise InputError("The chances of each move do not depend on where episodes start, so leave out `--start`.")
    if evidence.time_spec.is_of_checkups:
        from statevalue.questions.checkups.occupancy import checkup_transitions  # most runs never need it

        return checkup_transitions(evidence, criterion, asked)
    changes = evidence_of_durations(evidence, criterion, asked.types)
    if changes is not None and (criterion.has_horizon or changes.time_spec.forecast_step):
        criterion = criterion if criterion.has_horizon else Criterion(1.0, (1,))
    if changes is not None and criterion.under(changes.time_spec).spans:
        from statevalue.questions.elapsed.inquiry import DurationInquiry  # most runs never need them
        from statevalue.questions.elapsed.occupancy import duration_transitions

        return duration_transitions(DurationInquiry(changes, asked.level), criterion)
    if in_steps(criterion, evidence.time_spec).horizon not in (None, 1):
        raise InputError(
            "`transitions` takes a `--horizon` in time, with `--rows changes`. For a number of steps, use `forecast` "
            "with `--now STATE`."
        )
    if asked.types in (1, "auto") or evidence.covariates is not None:
        inquiry = Inquiry.by_steps(evidence, 1, replace(asked, types=1), Priors.SINGLE_STEPS)
    else:
        inquiry = Inquiry.by_steps(evidence, None, asked)
    matrix = _written_out(inquiry.matrix)
    edges = Edges.of(matrix, inquiry.counted)
    edges = edges.take(edges.chance > 0)
    if inquiry.types:
        table = _of_each_class(inquiry, edges)
        summary = inquiry.summary({}, "by episode")
    else:
        (chances,) = inquiry.fit.ask(partial(_mean_chances, edges=edges))
        _, lower, upper = chances.bounds(inquiry.level or LEVEL)
        totals = matrix.totals
        is_guess = np.where(edges.outcome == ENDED, matrix.is_unknown[edges.state], totals.moved[edges.state] == 0)
        if chances.has_errors:
            lower[is_guess], upper[is_guess] = 0.0, 1.0
        table = _table(inquiry.names, edges, matrix, lower, upper)
        summary = inquiry.summary({}, chances.description, has_new_episodes=False)
    if evidence.is_known:
        table = table.with_columns(count=pl.lit(None, pl.Int64))
    may_differ = asked.types == "auto" and evidence.covariates is None
    if may_differ and evidence.sample and classes_would_be_fitted(evidence.sample.walks(evidence.states)):
        summary.notes.append(
            "This is one chain for all, though episodes may differ. `--types 2` gives one for each type."
        )
    if (edges.outcome == IMPUTED).any():
        imputed = plural(np.count_nonzero(inquiry.matrix.unseen), "state")
        summary.notes.append(f"{imputed} with no successor seen lead to {STAND_IN}, a typical one.")
    if evidence.time_spec.has_elapsed:
        summary.notes.append("The table does not say how long each step takes.")
    if evidence.time_spec.lacks_rewards:
        summary.notes.append("There is no column 'reward', so every reward is 0. `--reward` names one.")
    ends = inquiry.names.labels.filter(inquiry.matrix.is_terminal)
    return ChainTable(table, summary, "The chances of each state's next step", inquiry.level, inquiry.types, ends)


def _mean_chances(chain: Chain, edges: Edges) -> Iterator[Figures]:
    """Over the rows of each state, if it has several copies."""
    if chain.states.copies == 1:
        yield Figures(chain.chances(edges), CHANCE)
        return
    of_all = edges.repeated(chain.states.copies, chain.states.size).under(_written_out(chain.matrix))
    yield Figures(chain.states.summed(chain.chances(of_all) * Uncertain.of(chain.states.present)[of_all.state]), CHANCE)


def _written_out(matrix: TransitionMatrix) -> TransitionMatrix:
    """Write the imputed successors out as ordinary moves, unless that would make too many rows."""
    matrix = matrix.with_classes_open()
    is_imputed = matrix.unseen > 0
    if np.count_nonzero(is_imputed) * np.count_nonzero(matrix.marginal) > _MOST_IMPUTED_ROWS:
        return matrix
    return replace(matrix, successors=matrix.successors.with_marginal_in(is_imputed))


def _table(names: Names, edges: Edges, matrix: TransitionMatrix, lower: Floats, upper: Floats) -> pl.DataFrame:
    labels = names.labels
    if (edges.outcome == IMPUTED).any():
        edges = Edges.concatenate([edges, _stand_in(edges, matrix)])
        edges.outcome[edges.outcome == IMPUTED] = len(labels)
        labels = as_text(labels).append(pl.Series([STAND_IN]))
        lower, upper = (np.append(each, np.full(len(edges) - len(each), np.nan)) for each in (lower, upper))
    has_ended = pl.Series(edges.outcome == ENDED)
    labels = labels.rechunk()
    columns = {
        "state": labels.gather(edges.state),
        "next_state": labels.gather(pl.Series(edges.outcome).set(has_ended, None)),
        "probability": edges.chance,
        "reward": edges.reward + 0.0,
        "terminated": has_ended,
        "count": edges.count if (edges.count % 1).any() else edges.count.astype(np.int64),
    }
    return pl.DataFrame(columns | {"lower": lower, "upper": upper}, nan_to_null=True)


def _stand_in(edges: Edges, matrix: TransitionMatrix) -> Edges:
    """Return the edges of one extra state that stands for the marginal distribution, and has its mean value."""
    weight = matrix.marginal[edges.state] * edges.chance
    used = np.flatnonzero(weight)
    keys, place = np.unique(keys_of(np.full(len(used), len(matrix.marginal)), edges.outcome[used]), return_inverse=True)
    chance = sum_by(place, weight[used], 0)
    reward = sum_by(place, (weight * edges.reward)[used], 0) / chance
    return Edges(*parts_of(keys), 0 * chance, reward, chance, np.ones(len(keys)), reward)


def _of_each_class(inquiry: Inquiry, edges: Edges) -> pl.DataFrame:
    classes = inquiry.fit.classes
    assert classes is not None
    chain = classes.likeliest if inquiry.level is None else classes.with_refits
    of_all = edges.repeated(chain.states.copies, inquiry.size).under(_written_out(chain.matrix))
    _, lower, upper = Figures(chain.chances(of_all), CHANCE).bounds(inquiry.level or LEVEL)
    tables = []
    for number, (_, kind) in enumerate(classes.in_order(inquiry.starts), 1):
        matrix = _written_out(classes.matrices[kind])
        own = slice(kind * len(edges), (kind + 1) * len(edges))
        table = _table(inquiry.names, edges.under(matrix), matrix, lower[own], upper[own])
        tables.append(table.select(pl.lit(number).alias("type"), pl.exclude("count")))
    return pl.concat(tables)
