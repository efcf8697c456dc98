"""What the table says about an option, and what follows from its type."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

from statevalue.errors import check_choice

_COLLECTIONS = (Collection, Iterable, Sequence)


class Section(Enum):
    """The headings of the help, in their order."""

    GENERAL = "Options"
    TIME = "Time"
    COVARIATES = "Covariates"
    ENDINGS = "How episodes end"
    COLUMNS = "Columns, if named otherwise ('' ignores one)"
    ROWS = "Reading rows"
    CELLS = "Reading cells"
    ACTIONS = "Actions"
    METHOD = "Method"
    SOLVER = "Solver"


class Option(NamedTuple):
    """One option of a command, which is also a keyword of its Python call.

    `text` serves both, so it names other options as errors do, in backticks. The command line leaves out a last
    sentence that starts "In Python,". `kind` is what the command line takes: a bool is a flag, a list may repeat,
    and a tuple takes several values. In a TypedDict, `choices` come from the keyword's type, and so does `kind`
    unless it is given.
    """

    text: str
    metavar: str | None = None
    section: Section = Section.GENERAL
    default: object = None
    kind: Any = None
    choices: tuple[str, ...] = ()
    says_it_repeats: bool = True  # in the help, if it is a list

    @property
    def repeats(self) -> bool:
        return get_origin(self.kind) is list

    @property
    def takes_several_values(self) -> bool:
        return get_origin(self.kind) is tuple

    @property
    def names_a_file(self) -> bool:
        return "FILE" in (self.metavar or "")

    @property
    def is_negated(self) -> bool:
        """Whether the flag turns something off, as `--no-stderr` does. Its text then describes turning it off."""
        return self.default is True

    @property
    def default_in_words(self) -> str:
        if self.default is None or self.kind is bool:
            return ""
        if isinstance(self.default, int):
            return f" Default: {self.default:,}."
        return f" Default: {self.default}."


Options: TypeAlias = Mapping[str, Option]  # by keyword


@functools.cache
def options_of(keywords: type) -> Options:
    """Read a TypedDict whose items are each `Annotated[type, Option(…)]`."""
    return {name: _completed(*get_args(annotated)) for name, annotated in keywords.__annotations__.items()}


def by_section(options: Options) -> dict[Section, Options]:
    sections: dict[Section, dict[str, Option]] = {section: {} for section in Section}
    for name, option in options.items():
        sections[option.section][name] = option
    return {section: listed for section, listed in sections.items() if listed}


def check_choices(settings: Mapping[str, object], keywords: type) -> None:
    """Refuse a setting that is not one of the Literals of its keyword's type."""
    for name, option in options_of(keywords).items():
        if option.choices and settings.get(name) is not None:
            check_choice(name.replace("_", "-"), settings[name], option.choices)


@functools.cache  # an inherited keyword is met many times
def _completed(annotation: Any, option: Option) -> Option:
    members = _members(annotation)
    return option._replace(kind=option.kind or _kind(members), choices=_choices(members))


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) in (Union, UnionType):
        return [member for member in get_args(annotation) if member is not NoneType]
    return [annotation]


def _kind(members: list[Any]) -> Any:
    """Text is passed on as it is, unless the keyword takes nothing but one type of number."""
    if any(get_origin(member) in _COLLECTIONS for member in members):
        return list[str]
    if len(members) == 1 and (members[0] in (bool, int, float) or get_origin(members[0]) is tuple):
        return members[0]
    return str


def _choices(members: list[Any]) -> tuple[str, ...]:
    if any(get_origin(member) is not Literal for member in members):
        return ()
    return tuple(choice for member in members for choice in get_args(member))
