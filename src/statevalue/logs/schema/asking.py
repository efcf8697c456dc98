"""Questions for the user, and the one message that asks them all."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from statevalue import _shell
from statevalue.errors import BadRow, InputError, for_python, for_terminal, option_of
from statevalue.logs.schema.options import LogOptions

PLACEHOLDERS = ("COLUMN", "LABEL", "GAP")  # for a value that only the user knows

_ADDS_TO_THE_LIST = "terminal"
_WIDTH = 100


@dataclass(frozen=True)
class Choice:
    keyword: str
    value: str | tuple[str, ...]  # several, for an option that repeats
    meaning: str = ""
    replaces: str | None = None  # the keyword of an option that has to go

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
        if self.replaces:
            changes[self.replaces] = None
        return replace(options, **changes)

    def for_terminal(self, encoding: str = "utf-8") -> str:
        return _shell.join(self.words, encoding=encoding)

    def for_python(self) -> str:
        if self.value in PLACEHOLDERS:
            return f"{self.keyword}={self.value}"
        if isinstance(self.value, tuple) and len(self.value) == 1:
            return f"{self.keyword}={self.value[0]!r}"
        return f"{self.keyword}={self.value!r}" + f", {self.replaces}=None" * bool(self.replaces)


@dataclass(frozen=True)
class Question:
    text: str
    choices: Sequence[Choice]  # the likeliest first


class OpenQuestions(InputError):
    """The log has several readings, which give different answers."""

    def __init__(self, *questions: Question, obstacle: InputError | None = None) -> None:
        """`obstacle` is why the log is refused even with the first choices."""
        self.questions = questions
        self._obstacle = obstacle
        super().__init__(self._listed(str, lambda choice: f"`{choice.for_terminal()}`"))

    def __reduce__(self) -> tuple[Callable[..., "OpenQuestions"], tuple[Question, ...]]:
        return partial(OpenQuestions, obstacle=self._obstacle), self.questions

    def __str__(self) -> str:
        keywords = ", ".join(one.choices[0].for_python() for one in self.questions)
        return f"{self._listed(for_python, Choice.for_python)}\n\n{self._advice(for_python, 'pass', keywords)}"

    def for_command(self, command: Sequence[str], encoding: str) -> str:
        """Return the message, ending in `command` with the first choices made."""
        listed = self._listed(for_terminal, lambda choice: choice.for_terminal(encoding))
        words = _with_choices(list(command), [question.choices[0] for question in self.questions])
        return f"{listed}\n\n{self._advice(for_terminal, 'run', _shell.join(words, encoding=encoding))}"

    def _advice(self, spell_text: Callable[[str], str], verb: str, line: str) -> str:
        """A line is offered only if it works, or will once a row is mended."""
        lead_in = "If the first choice is right" if len(self.questions) == 1 else "If each first choice is right"
        if self._obstacle is None:
            return f"{lead_in}, {verb}:\n  {line}"
        obstacle = f"{lead_in}, this still stands in the way:\n{spell_text(self._obstacle.args[0])}"
        if isinstance(self._obstacle, BadRow):
            return f"{obstacle}\n\nOnce that is mended, {verb}:\n  {line}"
        return obstacle

    def _listed(self, spell_text: Callable[[str], str], spell_choice: Callable[[Choice], str]) -> str:
        paragraphs = []
        for question in self.questions:
            options = list(map(spell_choice, question.choices))
            width = min(max(map(len, options)), _WIDTH // 3)
            lines = [spell_text(question.text)]
            for option, choice in zip(options, question.choices, strict=True):
                lines.append(f"  {option:{width}}  {choice.meaning}".rstrip())
            paragraphs.append("\n".join(lines))
        if len(paragraphs) == 1:
            return paragraphs[0]
        numbered = [f"{number}. {textwrap.indent(text, '   ').lstrip()}" for number, text in enumerate(paragraphs, 1)]
        return "\n\n".join([f"The log leaves {len(paragraphs)} questions open.", *numbered])


def _with_choices(typed: list[str], choices: list[Choice]) -> list[str]:
    """A choice takes the place of what was typed for its option, and of an earlier choice for it."""
    added: list[Choice] = []
    for choice in choices:
        if choice.keyword != _ADDS_TO_THE_LIST:
            typed = _without(typed, option_of(choice.keyword))
            added = [earlier for earlier in added if earlier.keyword != choice.keyword]
        if choice.replaces:
            typed = _without(typed, option_of(choice.replaces))
            added = [earlier for earlier in added if earlier.keyword != choice.replaces]
        added.append(choice)
    end_of_options = [*typed, "--"].index("--")
    return typed[:end_of_options] + [word for choice in added for word in choice.words] + typed[end_of_options:]


def _without(words: list[str], option: str) -> list[str]:
    words = [word for word in words if not word.startswith(f"{option}=")]
    while option in words:
        place = words.index(option)
        words = words[:place] + words[place + 2 :]
    return words
