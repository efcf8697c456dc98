"""`credit`: what each step added to what was expected."""

from typing import Any

import numpy as np
import polars as pl

from statevalue.api.jobs import split_settings
from statevalue.errors import check_fraction
from statevalue.learners.methods import check_settings, make_learner
from statevalue.learners.walks import Walks, walks_from
from statevalue.logs.columns import find_named
from statevalue.logs.log import open_log
from statevalue.logs.steps import ENDED
from statevalue.output.result import Tabular
from statevalue.output.summaries import summarise_log
from statevalue.questions.holdout import fit_on


def credit(log: Any, *, discount: float, by: Any = None, method: str = "ml", **options: Any) -> Tabular:
    """Give each step its credit r + γv(s′) − v(s), beside the log's own columns or summed `by` some of them.

    This is baseball's RE24 and soccer's threat added. Other keywords are those of `estimate`.
    """
    discount = check_fraction("discount", discount)
    settings, log_options = split_settings(options)
    check_settings(method, settings)
    names = [by] if isinstance(by, str) else list(by or [])
    with open_log(log, log_options) as opened:
        chosen = [[find_named(table, "by", name) for name in names] or table.columns for table in opened.tables]
        walks = walks_from(opened, follows_order=method != "ml")
        pieces = [
            batch.frame.rename(dict(zip(columns, chosen[0] if names else columns, strict=True)))
            for table, columns in zip(opened.tables, chosen, strict=True)
            for batch in table.batches(list(dict.fromkeys(columns)), log_options.batch_size)
        ]
    own = pl.concat(pieces, how="diagonal_relaxed")
    summary = summarise_log(opened, len(walks.codes_in_use()))
    value, reward, following = _step_values(walks, method, discount, settings)
    added = {"state_value": value, "next_value": following, "credit": reward + discount * following - value}
    if names:
        count = np.ones(len(value)) if walks.steps.count is None else walks.steps.count
        added = {"credit": added["credit"] * count, "steps": count * np.isfinite(added["credit"])}
    in_row_order = pl.DataFrame(added, nan_to_null=True)[np.argsort(walks.steps.position)]
    new = [_unused(name, own.columns) for name in added]
    table = own.hstack(in_row_order.rename(dict(zip(added, new, strict=True))))
    if names:
        if opened.tables[0].is_text:
            table = table.with_columns(table[name].cast(pl.String).str.strip_chars() for name in own.columns)
        table = (
            table.group_by(own.columns, maintain_order=True).sum().sort(new[0], descending=True, maintain_order=True)
        )
        table = table.with_columns(
            (table[new[0]] / table[new[1]]).fill_nan(None).alias(_unused("per_step", table.columns))
        )
        table = table.cast({new[1]: pl.Int64}) if walks.steps.count is None else table
    if lacking := in_row_order["credit"].null_count():
        summary.notes.append(f"Steps with no credit, because a state has no value: {lacking:,}.")
    return Tabular(table, summary, f"Value added at discount {discount:g}")


def _unused(name: str, taken: list[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _step_values(walks: Walks, method: str, discount: float, settings: dict[str, Any]) -> tuple[np.ndarray, ...]:
    steps = walks.steps
    if method == "ml":
        return fit_on(walks, slice(None), discount).step_values(steps)
    codes, values = walks.codes_in_use(), np.full(len(walks.labels) + 3, np.nan)
    values[codes] = make_learner(method, discount, settings, walks).fit_walks(walks).predict(walks.labels.gather(codes))
    values[ENDED] = 0.0
    return values[steps.state], steps.reward, values[steps.outcome]
