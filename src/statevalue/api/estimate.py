"""`estimate`, the main job. It stands apart so that a run loads no other question."""

from collections.abc import Hashable, Sequence
from typing import Unpack

from statevalue._support.keywords import public
from statevalue.api.keywords import (
    EstimateKeywords,
    LogOrCounts,
)
from statevalue.api.request import ValuesRequest
from statevalue.counts.cluster import Client, count_on_cluster
from statevalue.counts.evidence import gather_evidence
from statevalue.learners.keywords import MethodName
from statevalue.learners.methods import unused_setting, wants_of
from statevalue.logs.log import read_log
from statevalue.logs.options import LogOptions
from statevalue.model.terms import Discount, Horizon, Terms
from statevalue.model.types.choosing import Types
from statevalue.model.uncertainty import LEVEL
from statevalue.output.estimate import Estimate


@public
def estimate(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    method: MethodName | None = None,
    types: Types = "auto",
    stderr: bool = True,
    level: float = LEVEL,
    difference: Sequence[Hashable] | None = None,
    cluster: str | Client | None = None,
    **options: Unpack[EstimateKeywords],
) -> Estimate:
    """Say what each state of a log is worth: the expected sum of discounted rewards from there on.

    This is `fit(log, …).values(…)`, keeping only what this one question needs. `log` is a path, a list of paths, a
    pandas or Polars frame, an Arrow table or a dict of columns, with one row for each step; or stored counts.

    `discount` is a number from 0 to 1, or a rate such as "3%". With `horizon`, only so many steps count, and the
    discount is 1 unless given. A list of horizons gives a row for each state and horizon.

    By default the values are those of `method="ml"`, unless episodes are of hidden types that clearly matter.
    `types` sets their number.

    Intervals hold the truth with chance `level`, and `stderr=False` skips them. `difference` adds to the summary
    whether one state is worth more than another. `cluster` is a Dask address, cluster or client, or "local".

    >>> log = {"episode": [1, 1, 2], "state": ["home", "cart", "home"], "reward": [0, 30, 0]}
    >>> estimate(log, discount=1, last_row="ends")["home"]
    15.0
    """
    request = ValuesRequest.checked(Terms.of(discount, horizon), method, types, stderr, level, difference, options)
    log_options = LogOptions.of(options)
    if request.method.is_ml:
        source = count_on_cluster(log, log_options, cluster) or log
        return request.from_counts(gather_evidence(source, log_options, request.wants, keeps_steps=stderr))
    if cluster is not None:
        raise unused_setting(request.method.name, "cluster")
    return request.from_steps(read_log(log, log_options, wants_of(request.method.settings)))
