"""`effects` and `coefficients`: what does each covariate do to a new episode's value, and to each move?"""

import numpy as np
import polars as pl

from statevalue.counts.evidence import Evidence
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL, t_quantile
from statevalue.markov.criterion import Criterion
from statevalue.models.regression.design import Setting
from statevalue.output.effects import Effects
from statevalue.output.result import Tabular
from statevalue.questions.adjusted import adjusted_model
from statevalue.questions.inquiry import Asked

_OF_A_GAP = {"difference": "value", "lower": "lower", "upper": "upper"}
_SIDES = {"ratio": 0, "lower": -1, "upper": 1}


def effects_of(evidence: Evidence, criterion: Criterion, asked: Asked) -> Effects:
    model = adjusted_model(evidence, criterion, asked)
    design, level = model.design, asked.level or LEVEL
    contrasts = [each for each in design.contrasts() if each.place not in design.at]
    if not contrasts:
        remedy = "Leave one out of `--at`." if design.at else "Each has just one value in these episodes."
        raise InputError(f"No covariate is left to vary. {remedy}")
    # A blank is NaN, which equals nothing, so values go by their names.
    settings: dict[tuple[int, str] | None, Setting] = {None: {}}
    for each in contrasts:
        settings |= {
            (each.place, each.base_name): {each.place: each.base},
            (each.place, each.other_name): {each.place: each.other},
        }
    figures, title, summary = model.new_episodes(list(settings.values()))
    if not np.isfinite(figures.values).all():
        raise InputError(
            "A new episode may never end, so it has no value. Use a `--discount` below 1, or a `--horizon`."
        )
    if np.ptp(figures.values) == 0:
        raise InputError("Every step had the same outcome and reward, so the log cannot show what a covariate does.")
    number = {key: place for place, key in enumerate(settings)}
    base = [number[each.place, each.base_name] for each in contrasts]
    other = [number[each.place, each.other_name] for each in contrasts]
    gaps = [figures.difference(*pair, level) for pair in zip(other, base, strict=True)]
    columns = {
        "covariate": [design.covariates.names[each.place] for each in contrasts],
        "from": [each.base_name for each in contrasts],
        "to": [each.other_name for each in contrasts],
        "value": figures.values[base],
        "changed": figures.values[other],
        **{name: np.array([getattr(gap, own) for gap in gaps]) for name, own in _OF_A_GAP.items()},
    }
    is_chance = criterion.give_chances(has_goal=evidence.states.absorbing.has_goal)
    summary.lead_with("New episode", figures[:1].interval(level).spelled(is_chance=is_chance))
    if figures.has_errors:
        summary.facts["Intervals"] = f"{level * 100:g}%, {figures.description}"
    table = pl.DataFrame(columns, nan_to_null=True)
    effects = Effects(table, summary, f"What each covariate adds: {title}")
    effects.is_chance = is_chance
    return effects


def coefficients_of(evidence: Evidence, asked: Asked) -> Tabular:
    model = adjusted_model(evidence, Criterion(1.0), asked)
    of_moves, summary = model.ratios()
    if not of_moves:
        raise InputError("No step could have gone another way, so the covariates have no move to affect.")
    terms, multiple = model.design.terms, t_quantile(asked.level or LEVEL, np.inf)
    unit = np.array([term.unit for term in terms])
    tables = []
    for kind, state, next_state, slopes, stderr in of_moves:
        coefficient, error = (slopes / unit).ravel(), (stderr / unit).ravel()
        move, term = np.divmod(np.arange(slopes.size), len(terms))
        labels = {
            "state": pl.Series(state, dtype=pl.String)[move],
            "next_state": pl.Series(next_state, dtype=pl.String)[move],
            "covariate": pl.Series([each.covariate for each in terms])[term],
            "level": pl.Series([each.level for each in terms], dtype=pl.String)[term],
        }
        with np.errstate(over="ignore"):
            ratios = {name: np.exp(coefficient + sign * multiple * error) for name, sign in _SIDES.items()}
        tables.append(
            pl.DataFrame({**labels, **ratios, "coefficient": coefficient, "stderr": error}).with_columns(
                kind=pl.lit(kind)
            )
        )
    kinds = " and ".join(dict.fromkeys(f"{each.kind}s" for each in of_moves))
    title = f"{kinds.capitalize()}, for one unit of a number and for each level against the commonest"
    return Tabular(pl.concat(tables), summary, title)
