"""The calls that ask about a whole chain. Each is `fit(log, …)` and the method of the same name."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Unpack, overload

from statevalue._support.keywords import given, public
from statevalue.api.model import Model
from statevalue.api.request import LogOrCounts
from statevalue.api.sources import Unread
from statevalue.markov.criterion import Discount, Horizon
from statevalue.options.calls import AskingKeywords, ChainKeywords, EffectsKeywords
from statevalue.output.answers import Attribution, ChainTable, Forecast, Visits, WhatIf
from statevalue.output.effects import Effects
from statevalue.output.segments import SegmentEffects
from statevalue.questions.changes import NamedChanges
from statevalue.questions.naming import Start


def _model_of(log: LogOrCounts, options: Mapping[str, object]) -> Model:
    return Model.of(Unread(log, options, may_be_known=True))


@public
def attribute(
    log: LogOrCounts,
    *,
    discount: Discount = 1,
    horizon: Horizon = None,
    states: Hashable | Sequence[Hashable] = None,
    **options: Unpack[ChainKeywords],
) -> Attribution:
    """Say what share of a new episode's value is lost if a state becomes a dead end, and share the log's total by that.

    This is a prediction from the model. Only an experiment can show cause. With a history, credit goes to the plain
    states. A chain of very many states keeps to the most visited, or to the `states` that are named.

    >>> log = {"path": ["search > email > buy", "search", "email > buy", "email"]}
    >>> round(attribute(log, path="path", goal="buy", last_row="ends")["search"], 3)
    0.333
    """
    return _model_of(log, options).attribute(
        discount=discount, horizon=horizon, states=states, **given(options, AskingKeywords)
    )


@public
def what_if(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    chance: NamedChanges = None,
    ending: NamedChanges = None,
    pay: NamedChanges = None,
    wait: NamedChanges = None,
    **options: Unpack[ChainKeywords],
) -> WhatIf:
    """Say what each state would be worth after some changes. With none, rank the small changes that would add most.

    `chance` is like {("home", "cart"): "+10%"}, and `ending`, `pay` and `wait` like {"basic": "-10%"}. A change is a
    proportion such as "-10%", an amount to add such as "+0.02", or a number, the new figure. A state's other chances
    keep their proportions, and the state "*" is every state.

    This is a prediction from the model. Only an experiment can show cause.

    >>> log = {"episode": [1, 1, 2, 2], "state": ["plan"] * 4, "reward": [10] * 4}
    >>> round(what_if(log, discount=1, last_row="ends", ending={"plan": "-50%"})["plan"])
    20
    """
    model = _model_of(log, options)
    return model.what_if(
        discount=discount,
        horizon=horizon,
        chance=chance,
        ending=ending,
        pay=pay,
        wait=wait,
        **given(options, AskingKeywords),
    )


@overload
def effects(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: None = None,
    **options: Unpack[EffectsKeywords],
) -> Effects: ...
@overload
def effects(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: str | Sequence[str],
    **options: Unpack[EffectsKeywords],
) -> SegmentEffects: ...
@public
def effects(
    log: LogOrCounts,
    *,
    discount: Discount = None,
    horizon: Horizon = None,
    by: str | Sequence[str] | None = None,
    **options: Unpack[EffectsKeywords],
) -> Effects | SegmentEffects:
    """Say what each `covariate` does to a new episode's value, with the others as they are in the log.

    Each level is compared with the commonest, and each number goes from its lower to its upper quartile. An effect is
    an association. Only an experiment can show cause.
    """
    return _model_of(log, options).effects(discount=discount, horizon=horizon, by=by, **given(options, AskingKeywords))


@public
def forecast(
    log: LogOrCounts, *, steps: int | None = None, new: float = 0, now: Start = None, **options: Unpack[ChainKeywords]
) -> Forecast:
    """Say where the episodes that have not ended will be, and what they will pay, in each of so many coming `steps`.

    `new` adds so many new episodes in each step. `now` is a state or {state: number}, to follow in place of the
    log's own.
    """
    return _model_of(log, options).forecast(steps=steps, new=new, now=now, **given(options, AskingKeywords))


@public
def transitions(
    log: LogOrCounts, *, horizon: Horizon = None, square: bool = False, **options: Unpack[ChainKeywords]
) -> ChainTable:
    """Give the fitted chain as a table that `solve` reads back or, with `square`, as a matrix with labels.

    For changes of status, `horizon` gives the chance of being in each state after so long.
    """
    return _model_of(log, options).transitions(horizon=horizon, square=square, **given(options, AskingKeywords))


@public
def visits(log: LogOrCounts, *, horizon: Horizon = None, **options: Unpack[ChainKeywords]) -> Visits:
    """Give a new episode's steps or time in each state, its chance of ending in each, and where it stays."""
    return _model_of(log, options).visits(horizon=horizon, **given(options, AskingKeywords))
