"""Makes a public call show each of its keywords, and name the right one when another is mistyped."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, Unpack, cast, get_args, get_origin

from statevalue.errors import suggestion

Function = TypeVar("Function", bound=Callable[..., object])


def public(function: Function) -> Function:
    """Check a call's keywords by name.

    Keywords that several calls share are declared once, as `**options: Unpack[SomeKeywords]`. Type checkers read
    that as it is. For `help()` and notebooks they are written out in the signature. The docstring gains that of
    `SomeKeywords`, and a line for each keyword that is `Annotated` with one.
    """
    signature = inspect.signature(function)
    parameters = []
    paragraphs = [inspect.cleandoc(function.__doc__ or "")]
    for parameter in signature.parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            shared = get_args(parameter.annotation)[0]
            parameters += _parameters_of(shared)
            paragraphs.append(_description_of(shared))
        else:
            parameters.append(parameter)
    names = {parameter.name for parameter in parameters}
    caller = function.__qualname__.removesuffix(".__init__")
    hints = getattr(function, "keyword_hints", {})

    @functools.wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        for name in keywords:
            if name not in names:
                hint = hints.get(name) or suggestion(name, names)
                raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}.{hint}")
        return function(*arguments, **keywords)

    checked.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    checked.__doc__ = "\n\n".join(paragraphs).strip() or None
    return cast(Function, checked)


def refers_elsewhere(keywords: Iterable[str], call: str) -> Callable[[Function], Function]:
    """Have `public` say which other call takes these keywords."""

    def decorate(function: Function) -> Function:
        vars(function)["keyword_hints"] = {name: f" It belongs in {call}(…, {name}=…)." for name in keywords}
        return function

    return decorate


def _parameters_of(shared: type) -> list[inspect.Parameter]:
    parameters = []
    for name, annotation in shared.__annotations__.items():
        if hasattr(annotation, "__metadata__"):
            annotation = get_args(annotation)[0]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    return parameters


def _description_of(shared: type) -> str:
    lines = [inspect.cleandoc(shared.__doc__ or "")]
    for name, annotation in shared.__annotations__.items():
        if hasattr(annotation, "__metadata__"):
            lines.append(f"  {name}: {get_args(annotation)[1]}")
    return "\n".join(lines)


def given(keywords: Mapping[str, object], among: type) -> dict[str, Any]:
    """Pick the keywords that the TypedDict `among` declares. None asks for the default, so it is left out."""
    return {name: value for name, value in keywords.items() if name in among.__annotations__ and value is not None}
