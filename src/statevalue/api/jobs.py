"""The other calls that take a log. Each is also a command, but for `fit` and `load`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, overload

from statevalue._support.atomic import check_destination
from statevalue._support.keywords import given, public, refers_elsewhere
from statevalue.api.model import Model
from statevalue.api.request import Dates, LogOrCounts, column_names
from statevalue.api.sources import Held, Unread, with_settings
from statevalue.counts.cluster import Client, count_on_cluster
from statevalue.counts.counts import Counts, count_here
from statevalue.errors import InputError
from statevalue.inference.intervals import LEVEL
from statevalue.learners.features.maps import Features
from statevalue.logs.inputs import Wants
from statevalue.logs.schema.columns import ActionColumns
from statevalue.logs.schema.options import LogOptions
from statevalue.markov.criterion import Criterion, Discount, Horizon
from statevalue.models.classes.heterogeneity import Types
from statevalue.options.calls import (
    BacktestKeywords,
    CheckKeywords,
    CompareKeywords,
    CreditKeywords,
    FitKeywords,
    FittingKeywords,
    ImproveKeywords,
    OwnScoreKeywords,
    PageKeywords,
    ReportKeywords,
    ScoreKeywords,
    ValuesKeywords,
)
from statevalue.options.methods import MethodKeywords, MethodName, SolverKeywords
from statevalue.output.answers import Backtest
from statevalue.output.checks import Checks
from statevalue.output.policies import Improvement
from statevalue.output.result import Tabular
from statevalue.output.scores import Scores
from statevalue.output.segments import Improvements, SegmentScores
from statevalue.questions.report.report import Page, Report
from statevalue.storage.files import read_stored
from statevalue.storage.stored import COUNTS
from statevalue.tables.kinds import FilePath, TableSource


@public
@refers_elsewhere(
    [
        "discount",
        "horizon",
        *ValuesKeywords.__annotations__,
        "policy",
        "by_action",
        "method",
        "types",
        "stderr",
        "level",
    ],
    "fit(log).values",
)
def fit(
    log: LogOrCounts,
    *,
    columns: str | Sequence[str] | None = None,
    cluster: str | Client | None = None,
    ridge: float | None = None,
    **options: Unpack[FitKeywords],
) -> Model:
    """Read and check a log once. The model then answers any question, at any discount.

    `log` is a path, a list of paths, a pandas or Polars frame, an Arrow table or a dict of columns, with one row
    for each step; or stored counts. `cluster` is a Dask address, cluster or client, or "local". The model keeps the
    log's `columns` for `credit`: by default all, and with [] none, which is faster on a wide log. `ridge` says how
    hard to shrink the effects of any `covariate`, unless a question gives its own.

    >>> log = {"episode": [1, 1, 2], "state": ["home", "cart", "home"], "reward": [0, 30, 0]}
    >>> model = fit(log, last_row="ends")
    >>> model.values(discount=1)["home"], model.values(discount=0.5)["home"]
    (15.0, 7.5)
    """
    wants = Wants(
        _actions_in(options),
        keeps_stored_actions=True,
        has_features=True,
        current=True,
        needs_rewards=False,
        times_matter=True,
        sample="always",
    )
    if columns is None or column_names(columns):
        wants = replace(wants, columns=column_names(columns))
    evidence = Unread(log, {**options, "cluster": cluster}).evidence(wants)
    return Model.of(Held(with_settings(evidence, {"ridge": ridge})))


def _actions_in(options: FitKeywords) -> ActionColumns | None:
    action = options.get("action")
    return ActionColumns(action, allows_blanks=True) if action else None


@overload
def improve(
    log: TableSource,
    *,
    discount: Discount = None,
    by: None = None,
    types: Types = "auto",
    level: float = LEVEL,
    action: str | Sequence[str] | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[ImproveKeywords],
) -> Improvement: ...
@overload
def improve(
    log: TableSource,
    *,
    discount: Discount = None,
    by: str | Sequence[str],
    types: Types = "auto",
    level: float = LEVEL,
    action: str | Sequence[str] | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[ImproveKeywords],
) -> Improvements: ...
@public
def improve(
    log: TableSource,
    *,
    discount: Discount = None,
    by: str | Sequence[str] | None = None,
    types: Types = "auto",
    level: float = LEVEL,
    action: str | Sequence[str] | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[ImproveKeywords],
) -> Improvement | Improvements:
    """Propose a better policy from a log with a column of actions, whose name is `action`.

    It leaves the logged policy only where the data carry it. Four fifths of the episodes choose it, and the others
    judge it: `new_episode()` and `gain()` are theirs. `estimate` and `solve` take the result as a `policy`.

    `by` names a column of segments, and each gets a policy of its own.
    """
    model = Model.of(Unread(log, {**options, "cluster": cluster}))
    return model.improve(
        discount=discount, by=by, types=types, level=level, action=action, **given(options, SolverKeywords)
    )


@public
def count(
    log: LogOrCounts,
    *,
    output: FilePath | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[FitKeywords],
) -> Counts:
    """Count logs, counts or both, and save the result to `output` if given.

    `cluster` is a Dask address, cluster or client, or "local". Counts that are made `by` a column serve for its
    segments too, and those that are made with an `action` column serve for policies.
    """
    if output is not None:
        check_destination(Path(output), log)
        if Path(output).suffix.lower() != ".counts":
            raise InputError(f"End the name of {output} in .counts, so that it is not taken for a log.")
    log_options, actions = LogOptions.of(options), _actions_in(options)
    counts = count_on_cluster(log, log_options, cluster, Wants(actions)) or count_here(log, log_options, Wants(actions))
    if output is not None:
        counts.save(output)
    return counts


@overload
def score(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: None = None,
    quantile: float | Sequence[float] | None = None,
    types: Types = "auto",
    stderr: bool = True,
    level: float = LEVEL,
    cluster: str | Client | None = None,
    **options: Unpack[OwnScoreKeywords],
) -> Scores: ...
@overload
def score(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: str | Sequence[str],
    quantile: float | Sequence[float] | None = None,
    types: Types = "auto",
    stderr: bool = True,
    level: float = LEVEL,
    cluster: str | Client | None = None,
    **options: Unpack[OwnScoreKeywords],
) -> SegmentScores: ...
@public
def score(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: str | Sequence[str] | None = None,
    quantile: float | Sequence[float] | None = None,
    types: Types = "auto",
    stderr: bool = True,
    level: float = LEVEL,
    cluster: str | Client | None = None,
    **options: Unpack[OwnScoreKeywords],
) -> Scores | SegmentScores:
    """Say what is still to come from each episode that has not ended, after its last row, and in all.

    With `horizon`, that is over so many more steps, or so much more time. Each episode's own history says how
    likely it is to be `active`, how loyal it is and how much it spends. `by` fits a model for each segment.
    Intervals are for what can be expected, and `prediction` is for the total that will come.

    >>> log = {"episode": [1, 1, 2], "state": ["plan"] * 3, "reward": [10] * 3, "terminated": [False, True, False]}
    >>> round(score(log, discount=1)[2])
    30
    """
    model = Model.of(Unread(log, {**options, "cluster": cluster}))
    return model.score(
        discount=discount,
        horizon=horizon,
        by=by,
        quantile=quantile,
        types=types,
        stderr=stderr,
        level=level,
        **given(options, FittingKeywords),
    )


@public
def backtest(
    log: LogOrCounts,
    *,
    horizon: Horizon = None,
    date: Dates = None,
    types: Types = "auto",
    stderr: bool = True,
    level: float = LEVEL,
    cluster: str | Client | None = None,
    **options: Unpack[ScoreKeywords],
) -> Backtest:
    """Repeat `score` at earlier dates, from the rows known then. Set it beside what happened, and a naive forecast.

    Totals are compared over the `horizon`, or over as much of it as the log leaves room for, with no discount.
    """
    model = Model.of(Unread(log, {**options, "cluster": cluster}))
    return model.backtest(
        horizon=horizon, date=date, types=types, stderr=stderr, level=level, **given(options, BacktestKeywords)
    )


@public
def check(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    types: Types = "auto",
    **options: Unpack[CheckKeywords],
) -> Checks:
    """Judge the values that `estimate` gives: how far off they are, whether that matters, and what helps.

    The checks ask whether the previous state still matters (`markov`), whether early and late data differ
    (`stationary`), whether held-out episodes earn what was predicted (`calibration`), and whether the earlier part of
    the log predicts the later (`backtest`).
    """
    return Model.of(Unread(log, options)).check(discount=discount, horizon=horizon, types=types)


@public
def compare(
    log: TableSource,
    *,
    discount: float | str,
    method: MethodName | Sequence[MethodName] | None = None,
    history: int | Sequence[int] | None = None,
    **options: Unpack[CompareKeywords],
) -> Tabular:
    """Rank methods and lengths of history by their error on held-out episodes. Each may be a list.

    `error` is the root mean square of prediction less return, and `excess` is that less the best one's.
    """
    return Model.of(Unread(log, options)).compare(
        discount=discount, method=method, history=history, **given(options, MethodKeywords)
    )


@public
def credit(
    log: TableSource,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: str | Sequence[str] | None = None,
    level: float = LEVEL,
    method: MethodName = "ml",
    **options: Unpack[CreditKeywords],
) -> Tabular:
    """Give each step its credit r + γv(s′) − v(s), beside the log's own columns or summed `by` some of them.

    This is baseball's RE24 and soccer's threat added. Each sum has an interval at `level`.
    """
    model = Model.of(Unread(log, options))
    return model.credit(
        discount=discount, horizon=horizon, by=by, level=level, method=method, **given(options, MethodKeywords)
    )


@public
def report(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    output: FilePath | None = None,
    title: str | None = None,
    unit: str | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[ReportKeywords],
) -> Report:
    """Put the answer, and all else that the log allows, on one HTML page. Write it to `output` if given.

    `title` heads the page, and `unit`, such as "$" or "days", goes beside its figures. `cluster` is a Dask address,
    cluster or client, or "local".
    """
    Criterion.of(discount, horizon, may_be_time=True)  # a slip is refused before the log is read
    Page(output, title, unit).check(log)
    shown = given(options, PageKeywords)
    wants = Wants(has_features=True, current=True, times_matter=True, sample="always")
    if shown.get("policy") is not None or shown.get("by_action"):
        wants = replace(wants, actions=ActionColumns(options.get("action"), allows_blanks=True), columns=[])
    model = Model.of(Held(Unread(log, {**options, "cluster": cluster}).evidence(wants)))
    return model.report(discount=discount, horizon=horizon, output=output, title=title, unit=unit, **shown)


@public
def load(path: FilePath, *, features: Features | None = None, step_size: Callable[[int], float] | None = None) -> Any:
    """Open a saved learner, which goes on exactly where it stopped, or saved counts.

    Code is never stored, so a learner whose features are your own function or class needs them passed again.
    So does one whose step size is a function.
    """
    stored = read_stored(Path(path), str(path))
    if stored.kind == COUNTS:
        return Counts.from_stored(stored)
    from statevalue.learners.by_name import learner_from
    from statevalue.mdp.lspi import LSPI  # these two load every learner

    if stored.description["learner"] == LSPI.__name__:
        return LSPI.from_stored(stored, features)
    return learner_from(stored, features, step_size)
