"""Questions for the user, and the one message that asks them all."""

import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from statevalue.errors import InputError, for_python, for_terminal, option_of
from statevalue.logs.options import LogOptions

PLACEHOLDERS = ("COLUMN", "LABEL", "GAP")  # for a value that only the user knows

_ADDS_TO_THE_LIST = "terminal"
_WIDTH = 100


@dataclass(frozen=True)
class Choice:
    keyword: str
    value: str | tuple[str, ...]  # several, for an option that repeats
    meaning: str = ""

    @property
    def words(self) -> list[str]:
        """As typed on the command line."""
        if isinstance(self.value, str):
            return [option_of(self.keyword), self.value]
        return [word for each in self.value for word in (option_of(self.keyword), each)]

    def taken(self, options: LogOptions) -> LogOptions:
        changes: dict[str, Any] = {self.keyword: self.value}
        if self.keyword == _ADDS_TO_THE_LIST:
            changes[self.keyword] = [*options.terminals, self.value]
        return replace(options, **changes)

    def for_terminal(self) -> str:
        return shlex.join(self.words)

    def for_python(self) -> str:
        if self.value in PLACEHOLDERS:
            return f"{self.keyword}={self.value}"
        if isinstance(self.value, tuple) and len(self.value) == 1:
            return f"{self.keyword}={self.value[0]!r}"
        return f"{self.keyword}={self.value!r}"


@dataclass(frozen=True)
class Question:
    text: str
    choices: Sequence[Choice]  # the likeliest first


class OpenQuestions(InputError):
    """The log has several readings, which give different answers."""

    def __init__(self, *questions: Question) -> None:
        self.questions = questions
        super().__init__(self._listed([[f"`{each.for_terminal()}`" for each in one.choices] for one in questions]))

    def __reduce__(self) -> tuple[type["OpenQuestions"], tuple[Question, ...]]:
        return OpenQuestions, self.questions

    def __str__(self) -> str:
        listed = self._listed([[each.for_python() for each in one.choices] for one in self.questions])
        keywords = ", ".join(one.choices[0].for_python() for one in self.questions)
        return f"{for_python(listed)}\n\n{self._lead_in()}, pass:\n  {keywords}"

    def for_command(self, command: Sequence[str]) -> str:
        """Return the message, ending in `command` with the first choices made."""
        listed = self._listed([[each.for_terminal() for each in one.choices] for one in self.questions])
        words = list(command)
        for question in self.questions:
            words = _with_choice(words, question.choices[0])
        return f"{for_terminal(listed)}\n\n{self._lead_in()}, run:\n  {shlex.join(words)}"

    def _lead_in(self) -> str:
        if len(self.questions) == 1:
            return "If the first choice is right"
        return "If each first choice is right"

    def _listed(self, spelled: list[list[str]]) -> str:
        paragraphs = []
        for question, options in zip(self.questions, spelled, strict=True):
            width = min(max(map(len, options)), _WIDTH // 3)
            lines = [question.text]
            for option, choice in zip(options, question.choices, strict=True):
                lines.append(f"  {option:{width}}  {choice.meaning}".rstrip())
            paragraphs.append("\n".join(lines))
        if len(paragraphs) == 1:
            return paragraphs[0]
        numbered = [f"{number}. {textwrap.indent(text, '   ').lstrip()}" for number, text in enumerate(paragraphs, 1)]
        return "\n\n".join([f"The log leaves {len(paragraphs)} questions open.", *numbered])


def _with_choice(words: list[str], choice: Choice) -> list[str]:
    option = option_of(choice.keyword)
    if choice.keyword != _ADDS_TO_THE_LIST:
        words = [word for word in words if not word.startswith(f"{option}=")]
        if option in words:
            place = words.index(option)
            words = words[:place] + words[place + 2 :]
    end_of_options = [*words, "--"].index("--")
    return words[:end_of_options] + choice.words + words[end_of_options:]
