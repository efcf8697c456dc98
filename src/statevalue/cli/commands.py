"""Builds commands from tables of options, and lays out their help."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, get_args, get_origin

import click

Parsed: TypeAlias = Any  # what Click makes of an option, which is of that option's kind

_WIDEST_OPTION = 32
_INTERRUPTED = 130


class Option(NamedTuple):
    kind: Any  # a list may repeat, and a tuple takes several values
    metavar: str | None
    text: str
    section: str = "Options"


Options = dict[str, Option]  # by keyword


def flag(text: str, section: str = "Options") -> Option:
    return Option(bool, None, text, section)


def given(options: dict[str, Parsed]) -> dict[str, Parsed]:
    """Keep the options that the user gave, so that defaults are stated once, in Python."""
    listed = {name: list(value) for name, value in options.items() if isinstance(value, tuple)}
    values = (options | listed).items()
    return {name: value for name, value in values if value is not None and value is not False and value != []}


class _Command(click.Command):
    def __init__(self, callback: Callable[..., None], argument: click.Argument, options: Options) -> None:
        parameters = [argument, *map(_parameter, options, options.values())]
        name = callback.__name__.replace("_", "-")
        super().__init__(name, callback=callback, params=parameters, help=callback.__doc__)
        self._sections = {name: option.section for name, option in options.items()}

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = defaultdict(list)
        for parameter in self.get_params(ctx):
            line = parameter.get_help_record(ctx)
            if isinstance(parameter, click.Option) and line is not None:
                lines[self._sections.get(parameter.name or "", "Options")].append(line)
        for section, listed in lines.items():
            with formatter.section(section):
                formatter.write_dl(listed, col_max=_WIDEST_OPTION)


def _parameter(keyword: str, option: Option) -> click.Option:
    names = ["--" + keyword.replace("_", "-")]
    if keyword == "output":
        names.append("-o")
    kind = option.kind
    if kind is bool:
        return click.Option(names, is_flag=True, help=option.text)
    repeats = get_origin(kind) is list
    if repeats:
        (kind,) = get_args(kind)
    if get_origin(kind) is tuple:
        kind = get_args(kind)
    elif kind is Path:
        kind = click.Path(path_type=Path, readable=False)
    return click.Option(names, type=kind, multiple=repeats, metavar=option.metavar, help=option.text)


class Program(click.Group):
    def __init__(self, *arguments: Parsed, jobs: dict[str, list[str]], **keywords: Parsed) -> None:
        """`jobs` has the commands under each heading of the help."""
        super().__init__(*arguments, **keywords)
        self._jobs = jobs

    def job(self, argument: click.Argument, *groups: Options) -> Callable[[Callable[..., None]], None]:
        """Make a function the command of the same name."""
        options = {name: option for group in groups for name, option in group.items()}
        return lambda function: self.add_command(_Command(function, argument, options))

    def invoke(self, ctx: click.Context) -> Parsed:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # Click would exit with 1, which is the status of a solver that failed
            ctx.exit(_INTERRUPTED)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Click would sort the commands, and cut their first lines short."""
        width = max(map(len, self.commands))
        for heading, names in self._jobs.items():
            lines = [(name.ljust(width), (self.commands[name].help or "").partition("\n")[0]) for name in names]
            with formatter.section(heading):
                formatter.write_dl(lines)
