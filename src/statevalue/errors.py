"""The errors that a user can cause, and the wording that they share."""

import re
from numbers import Integral, Real
from typing import SupportsFloat

NO_VALUES = (
    "No state has a value at discount 1: each can reach a loop that never ends and keeps paying, so its total has "
    "no limit. Use a `--discount` below 1."
)


_OPTION = re.compile(r"`--([a-z-]+)(?: ([^`]+))?`")


def _as_keyword(option: re.Match[str]) -> str:
    name, value = option[1].replace("-", "_"), option[2]
    if value is None:
        return "stderr=False" if name == "no_stderr" else name
    is_literal = value.startswith("'") or value.isupper() or re.fullmatch(r"-?\d[\d.e-]*", value)
    return f"{name}={value if is_literal else repr(value)}"


def for_python(message: str) -> str:
    """Spell the options in a message as keywords: `--last-row ends` becomes last_row='ends'."""
    return _OPTION.sub(_as_keyword, message)


def for_terminal(message: str) -> str:
    """Spell the options in a message as they are typed."""
    return _OPTION.sub(lambda option: option[0].strip("`"), message)


class StatevalueError(Exception):
    """Base of the package's errors. Messages name options in backticks, to be spelled to suit the caller."""

    def __str__(self) -> str:
        return for_python(self.args[0])


class InputError(StatevalueError, ValueError):
    """The data or the options cannot be used as they are."""


class EmptyTable(InputError):
    """A table has a header and no rows."""


class ConvergenceError(StatevalueError, RuntimeError):
    """The solver could not prove the accuracy that was asked for."""


class DivergenceError(StatevalueError, ArithmeticError):
    """A learner's values grew beyond anything that the rewards could explain."""


def quoted(value: object) -> str:
    """Show a user's value in a message: short, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:76]}…{text[-1]}"


def counted(number: SupportsFloat, noun: str) -> str:
    return f"{float(number):,.0f} {noun}{'' if number == 1 else 's'}"


def check_fraction(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"`--{option}` must be a number from 0 to 1, not {quoted(value)}.")
    return float(value)


def check_positive(option: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise InputError(f"`--{option}` must be a positive number, not {quoted(value)}.")
    return float(value)


def check_whole(option: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`--{option}` must be a whole number, at least {least}, not {quoted(value)}.")
    return int(value)


def check_choice(option: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        *others, last = (repr(choice) for choice in choices if choice is not None)
        raise InputError(f"`--{option}` must be {', '.join(others)} or {last}, not {quoted(value)}.")
