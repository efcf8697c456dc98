"""The errors that a user can cause, and the wording that they share."""

import ast
import difflib
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import SupportsFloat

from statevalue import _shell

NEEDS_COVARIATES = "Effects are those of covariates, so name at least one column with `--covariate`."
NEEDS_DISCOUNT = "`--discount` is needed: it says what a reward one step later is worth now, from 0 to 1."
NO_VALUES = (
    "No state has a value at discount 1: each can reach a loop that never ends and keeps paying, so its total has "
    "no limit. Use a `--discount` below 1, or a `--horizon`. If episodes do end, say how: with a column 'terminated', "
    "with `--terminal` or, for a log without `--every`, with `--ends-after`."
)
LIMIT_THE_FUTURE = "Use a `--horizon`, or a `--discount` below 1."
NO_KNOWN_OUTCOME = (
    "No step has a known outcome: every row is the last of its episode, and cut. Check that the episode column "
    "(`--episode`) is shared by the rows of one walk."
)

_OPTION = re.compile(r"`--([a-z-]+)(?: ([^`]+))?`")
_LONGEST_QUOTE = 80


def _as_keyword(option: re.Match[str]) -> str:
    name = option[1].replace("-", "_")
    value = option[2]
    if name == "no_stderr":
        return "stderr=False"
    if value is None:
        return name
    if value.startswith(("'", '"')) or value.isupper() or re.fullmatch(r"-?\d[\d.e-]*", value):
        return f"{name}={value}"
    return f"{name}={value!r}"


def for_python(message: str) -> str:
    """Spell the options in a message as keywords: `--last-row ends` becomes last_row='ends'."""
    return _OPTION.sub(_as_keyword, message)


def for_terminal(message: str) -> str:
    """Spell the options in a message as they are typed."""
    return _OPTION.sub(_as_typed, message)


def _as_typed(option: re.Match[str]) -> str:
    value = option[2] or ""
    if value.startswith(("'", '"')):
        with suppress(SyntaxError, ValueError):
            return _shell.join([f"--{option[1]}", str(ast.literal_eval(value))])
    return option[0].strip("`")


def option_with(keyword: str, value: str) -> str:
    """Name an option in a message, with a user's own text as its value."""
    literal = repr(value).replace("`", r"\x60")
    return f"`{option_of(keyword)} {literal}`"


def option_of(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


class StatevalueError(Exception):
    """Base of the package's errors. Messages name options in backticks, to be spelled to suit the caller."""

    def __str__(self) -> str:
        return for_python(self.args[0])

    def for_command(self, command: Sequence[str], encoding: str) -> str:
        """Return the message for someone who typed these words, on a terminal of this encoding."""
        return for_terminal(self.args[0])


class InputError(StatevalueError, ValueError):
    """The data or the options cannot be used as they are."""


class EmptyTable(InputError):
    """A table has a header and no rows."""


class BadRow(InputError):
    """One row of a table has to be mended."""


class ConvergenceError(StatevalueError, RuntimeError):
    """The solver could not prove the accuracy that was asked for."""


class DivergenceError(StatevalueError, ArithmeticError):
    """A learner's values grew beyond anything that the rewards could explain."""


def needs_rows(name: str) -> InputError:
    return InputError(f"This needs the rows, and has only counts ({name}). Pass the log itself, with no cluster.")


def quoted(value: object) -> str:
    """Show a user's value in a message: short, and with control characters escaped."""
    text = repr(value)
    if len(text) <= _LONGEST_QUOTE:
        return text
    return f"{text[: _LONGEST_QUOTE - 4]}…{text[-1]}"


def plural(number: SupportsFloat, noun: str) -> str:
    """Put a number before its noun: "1 row", "2,000 rows"."""
    if number == 1:
        return f"1 {noun}"
    return f"{float(number):,.0f} {noun}s"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name most like a mistyped one, or "" if none is close."""
    close = difflib.get_close_matches(name, list(known), n=1)
    if not close:
        return ""
    return f" Did you mean {close[0]!r}?"


def _as_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        return math.nan
    return float(value)


def check_fraction(option: str, value: object) -> float:
    number = _as_number(value)
    if not 0 <= number <= 1:
        raise InputError(f"`--{option}` must be a number from 0 to 1, not {quoted(value)}.")
    return number


def check_positive(option: str, value: object) -> float:
    number = _as_number(value)
    if not 0 < number < math.inf:
        raise InputError(f"`--{option}` must be a positive number, not {quoted(value)}.")
    return number


def check_whole(option: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"`--{option}` must be a whole number, at least {least}, not {quoted(value)}.")
    return int(value)


def check_choice(option: str, value: object, choices: Sequence[str | None]) -> None:
    if value in choices:
        return
    names = [choice for choice in choices if choice is not None]
    listed = " or ".join(filter(None, [", ".join(map(repr, names[:-1])), repr(names[-1])]))
    raise InputError(f"`--{option}` must be {listed}, not {quoted(value)}.{suggestion(str(value), names)}")
