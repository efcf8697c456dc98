"""Shows results and progress on a terminal, or passes them on to a pipe or a file."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from statevalue._support import progress
from statevalue._support.summary import Summary
from statevalue.errors import for_terminal
from statevalue.output.formatting import printable, shown_columns
from statevalue.output.result import Tabular
from statevalue.tables.output import write_csv, write_table

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BEFORE_BAR = 0.5


def deliver(result: Tabular, output: Path | None) -> None:
    if output is not None:
        write_table(result.to_polars(), output)
        result.summary.facts["Wrote"] = str(output)
    elif sys.stdout.isatty():
        show_table(result)
    else:
        write_csv(result.to_polars(), sys.stdout.buffer)
        sys.stdout.flush()
    show_summary(result.summary)


def show_table(result: Tabular) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows, left_out = result.preview()
    columns = shown_columns(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name, _, is_number in columns:
        style = {"value": "bold cyan", "note": "dim"}.get(name)
        table.add_column(
            Text(name),
            justify="right" if is_number else "left",
            style=style,
            no_wrap=is_number or name in ("check", "verdict", "method"),
            overflow="fold",
        )
    for cells in zip(*(cells for _, cells, _ in columns), strict=True):
        table.add_row(*map(Text, cells))
    console = Console()
    console.print(Text(result.title, style="bold"), "", table, sep="\n")
    if left_out:
        console.print(Text(f"{left_out} For all, use --output FILE or a pipe.", style="dim"))
    console.print()


def show_summary(summary: Summary) -> None:
    lines = [*summary.facts.items(), *(("Note", note) for note in summary.notes)]
    lines = [(name, printable(for_terminal(text))) for name, text in lines]
    if not sys.stderr.isatty():
        sys.stderr.writelines(f"{name}: {text}\n" for name, text in lines)
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for name, text in lines:
        grid.add_row(Text(name, style="yellow" if name == "Note" else "dim"), Text(text))
    Console(stderr=True).print(grid)


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show progress on a terminal, once the job has proved long."""
    started = time.monotonic()
    bar: Progress | None = None

    def listen(stage: str, share_done: float | None) -> None:
        nonlocal bar
        if time.monotonic() - started < _SECONDS_BEFORE_BAR:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.start()
        if not bar.tasks or bar.tasks[0].description != stage:
            for task in bar.task_ids:
                bar.remove_task(task)
            bar.add_task(stage, total=None if share_done is None else 1.0)
        bar.update(bar.task_ids[0], completed=share_done)

    token = progress.listener.set(listen if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        progress.listener.reset(token)
        if bar is not None:
            bar.stop()
