"""Puts a log's covariates to every test."""

from statevalue.counts.covariates.histories import Histories, columns_of
from statevalue.counts.covariates.leaks import ask_about_leaks
from statevalue.counts.covariates.refusals import check_all_differ, check_are_no_ids, check_have_no_other_role
from statevalue.counts.episodes import Sample
from statevalue.logs.coding.covariates import Covariates
from statevalue.logs.kinds.purchases import Purchases
from statevalue.logs.schema.absorbing import Absorbing
from statevalue.logs.schema.columns import Roles


def judge_covariates(
    covariates: Covariates, rows: Sample | Purchases, absorbing: Absorbing, roles: Roles, trusted: list[str]
) -> None:
    check_have_no_other_role(roles)
    if isinstance(rows, Purchases):
        histories, values, state = Histories.of_purchases(rows), rows.covariates, None
    else:
        histories, values, state = Histories.of_steps(rows, absorbing), rows.steps.covariates, rows.steps.state
    assert values is not None
    columns = columns_of(covariates, histories.values)
    check_are_no_ids(columns, histories.is_first)
    if isinstance(rows, Purchases) or rows.is_whole:
        check_all_differ(columns_of(covariates, values), state)
    ask_about_leaks(columns, histories, trusted)
