"""Makes a public call show each of its keywords, and name the right one when another is mistyped."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, Unpack, cast, get_args, get_origin

from statevalue.errors import for_python, suggestion
from statevalue.options.commands import COMMANDS
from statevalue.options.option import Option, Options, by_section, options_of

Function = TypeVar("Function", bound=Callable[..., object])


def public(function: Function) -> Function:
    """Check a call's keywords by name.

    Keywords that several calls share are declared once, as `**options: Unpack[SomeKeywords]`. Type checkers read
    that as it is. For `help()` and notebooks they are written out in the signature. The docstring gains the table's
    help for each of them and, if the call is also a command, for that command's other options.
    """
    signature = inspect.signature(function)
    parameters = []
    shared_options: Options = {}
    for parameter in signature.parameters.values():
        if get_origin(parameter.annotation) is Unpack:
            shared = get_args(parameter.annotation)[0]
            parameters += _parameters_of(shared)
            shared_options = options_of(shared)
        else:
            parameters.append(parameter)
    names = {parameter.name for parameter in parameters}
    caller = function.__qualname__.removesuffix(".__init__")
    of_command = {name: option for name, option in COMMANDS.get(caller, {}).items() if name in names}
    # The command's options come in its order, and with its wording.
    described = of_command | {name: option for name, option in shared_options.items() if name not in of_command}
    paragraphs = [inspect.cleandoc(function.__doc__ or ""), *_help_of(described)]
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
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotated.__origin__)
        for name, annotated in shared.__annotations__.items()
    ]


def _help_of(options: Options) -> list[str]:
    paragraphs = []
    for section, listed in by_section(options).items():
        lines = map(_help_line, listed, listed.values())
        paragraphs.append("\n".join([f"{section.value}:", *lines]))
    return paragraphs


@functools.cache  # most lines serve many calls
def _help_line(name: str, option: Option) -> str:
    text = for_python(option.text) + option.default_in_words
    if option.repeats and option.says_it_repeats:
        text += " May be a list."
    if option.is_negated:
        return f"  {name}=False: {text}"
    if option.choices:
        return f"  {name} ({', '.join(map(repr, option.choices))}): {text}"
    return f"  {name}: {text}"


def given(keywords: Mapping[str, object], among: type) -> dict[str, Any]:
    """Pick the keywords that the TypedDict `among` declares. None asks for the default, so it is left out."""
    return {name: value for name, value in keywords.items() if name in among.__annotations__ and value is not None}


def one_or_many(named: object) -> list[object]:
    """Read a keyword whose option may repeat."""
    if named is None:
        return []
    if isinstance(named, Iterable) and not isinstance(named, str):
        return list(named)
    return [named]
