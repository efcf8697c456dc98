"""The commands."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import statevalue
from statevalue.cli import options as shared
from statevalue.cli import standard_output
from statevalue.cli.options import Logs, Output, Parsed, given, with_options
from statevalue.cli.startup import defer_numpy_tools
from statevalue.errors import ConvergenceError, InputError, StatevalueError, check_whole, plural

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"statevalue {statevalue.__version__}", flush=True)
        raise typer.Exit


def _limit_threads(options: dict[str, Parsed]) -> None:
    """Polars and BLAS size their pools as they load, so this comes before any import of them."""
    threads = options.get("threads")
    if threads is not None:
        os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(check_whole("threads", threads))


@app.callback()
def overview(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Given a log of what happened, say what each state is worth.

    \b
    Examples:
      statevalue estimate subscribers.csv --discount 1
      statevalue estimate visits.csv --discount 1 --goal buy --last-row ends
      statevalue solve model.csv --discount 0.99
    """


def _need_discount(options: dict[str, Parsed]) -> None:
    if options["discount"] is None:
        raise InputError(
            "`--discount` is needed: it says what a reward one step later is worth now. Use `--discount 1` for a "
            "plain total or a chance, or a number such as `--discount 0.99` to make the far future count less."
        )


def _run(command: str, inputs: list[str], output: Path | None, options: dict[str, Parsed], **fixed: Parsed) -> None:
    """Make the Python call of the same name as the command, and deliver its result."""
    _limit_threads(options)
    defer_numpy_tools()
    from statevalue.cli.view import deliver, progress_bar
    from statevalue.tables.output import check_table_destination

    _need_discount(options)
    if output is not None:
        side_tables = [options[name] for name in ("features", "policy", "start") if options.get(name)]
        check_table_destination(output, [*inputs, *side_tables])
    with progress_bar():
        result = getattr(statevalue, command)(inputs, **given(options), **fixed)
    deliver(result, output)


@app.command()
@with_options(
    shared.DISCOUNT,
    shared.HISTORY,
    shared.TYPES,
    shared.LEVEL,
    shared.QUESTIONS,
    shared.CLUSTER,
    shared.LOG,
    shared.METHOD,
    shared.SOLVER,
)
def estimate(
    logs: Logs,
    output: Output = None,
    no_stderr: Annotated[bool, typer.Option("--no-stderr", metavar=" ", help="Skip the error bars.")] = False,
    **options: Parsed,
) -> None:
    """Say what each state of a log is worth.

    A log has one row for each step, with the columns state and reward, and any of episode, time, next_state, terminated, truncated and count.

    \b
    What a subscriber on each plan will pay, with a column 'terminated':
      statevalue estimate subscribers.csv --discount 1
    The same, when subscribers just stop appearing:
      statevalue estimate payments.csv --discount 1 --ends-after 31d \\
        --episode customer --time date --state plan --reward amount
    The chance that a visitor on each page will buy:
      statevalue estimate visits.csv --discount 1 --goal buy --last-row ends
    """  # noqa: E501
    _run("estimate", logs, output, options, stderr=not no_stderr)


@app.command()
@with_options(shared.DISCOUNT, shared.CONTROL, shared.MODEL, shared.SOLVER, shared.RANDOM_WALKS)
def solve(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A table, or - for standard input.")],
    output: Output = None,
    **options: Parsed,
) -> None:
    """Give the exact values of a known model.

    A model has the columns state, next_state, probability and reward, and may have terminated and action.

    \b
    Examples:
      statevalue solve model.csv --discount 0.99 --output values.csv
      statevalue solve mdp.csv --discount 1 --optimal --start start.csv
    """
    _run("solve", [model], output, options)


@app.command()
@with_options(shared.HISTORY, shared.CLUSTER, shared.LOG)
def count(
    logs: Logs,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.counts", help="The file to write.")],
    **options: Parsed,
) -> None:
    """Store a log's counts. They add up, and estimate takes them at any discount.

    \b
    Add today's log to yesterday's counts:
      statevalue count old.counts today.csv --files one-log --output new.counts
      statevalue estimate new.counts --discount 0.99
    """
    from statevalue.cli.view import progress_bar, show_summary

    with progress_bar():
        summary = statevalue.count(logs, output=output, **given(options)).summary
    summary.facts["Wrote"] = str(output)
    show_summary(summary)


@app.command()
@with_options(shared.DISCOUNT, shared.HISTORY, shared.TYPES, shared.LOG)
def check(logs: Logs, output: Output = None, **options: Parsed) -> None:
    """Say whether the values can be trusted, and what helps if not.

    \b
    markov       Does the previous state still predict what comes next?
    stationary   Do early and late data differ?
    calibration  Do held-out episodes earn what was predicted?
    backtest     Does the earlier part of the log predict the later?

    \b
    Example:
      statevalue check subscribers.csv --discount 1
    """
    _run("check", logs, output, options)


@app.command()
@with_options(shared.DISCOUNT, shared.CANDIDATES, shared.LOG)
def compare(logs: Logs, output: Output = None, **options: Parsed) -> None:
    """Rank methods and lengths of history by their error on held-out episodes.

    \b
    Examples:
      statevalue compare subscribers.csv --discount 1
      statevalue compare log.csv --discount 1 --method ml --history 1 --history 2
    """
    _run("compare", logs, output, options)


@app.command()
@with_options(shared.DISCOUNT, shared.HISTORY, shared.LEVEL, shared.LOG, shared.METHOD)
def credit(
    logs: Logs,
    output: Output = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Sum by this column. May repeat.")] = None,
    **options: Parsed,
) -> None:
    """Say what each step added to what was expected: reward + discount * next value - value.

    \b
    Examples:
      statevalue credit plays.csv --discount 1 --output credited.csv
      statevalue credit plays.csv --discount 1 --by player
    """
    _run("credit", logs, output, options | {"by": by})


@app.command()
@with_options(shared.DISCOUNT, shared.HISTORY, shared.TYPES, shared.LEVEL, shared.LOG)
def report(
    logs: Logs,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = None,
    **options: Parsed,
) -> None:
    """Put a log's values, flows and checks on one page that works offline.

    \b
    Example:
      statevalue report subscribers.csv --discount 1 --output report.html
    """
    from statevalue.cli.view import progress_bar, show_summary

    _need_discount(options)
    if output is None:
        raise InputError("Name the page to write, as in `--output report.html`.")
    with progress_bar():
        summary = statevalue.report(logs, output=output, **given(options)).summary
    summary.facts["Wrote"] = str(output)
    show_summary(summary)


@app.command()
@with_options(shared.SIMULATION)
def simulate(
    problem: Annotated[str, typer.Argument(metavar="PROBLEM", help="ring, torus, random, sd or boyan.")],
    output: Output = None,
    discount: Annotated[
        float | None, typer.Option(metavar="G", help="Give the exact values at this discount, in place of a log.")
    ] = None,
    **options: Parsed,
) -> None:
    """Write a log of a problem whose values are known.

    \b
    A log, and the values that it should lead to:
      statevalue simulate torus --size 400 --steps 100000 --output log.csv
      statevalue simulate torus --size 400 --discount 0.95
    """
    from statevalue._support.summary import Summary
    from statevalue.cli.view import deliver
    from statevalue.output.result import Tabular
    from statevalue.papers.simulation import exact_values
    from statevalue.tables.output import check_table_destination

    if output is not None:
        check_table_destination(output, [])
    if discount is not None:
        deliver(exact_values(problem, discount=discount, **given(options)), output)
        return
    log = statevalue.simulate(problem, **given(options))
    sizes = f"{plural(log.height, 'step')} in {plural(log['episode'].n_unique(), 'episode')}"
    deliver(Tabular(log, Summary({"Simulated": sizes}), f"A log of {problem}"), output)


@app.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="table-1, table-2, density, boyan-error, boyan-time, boyan-memory, fair, cart-pole or all.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where NAME.csv and NAME.png go.")],
    quick: Annotated[bool, typer.Option("--quick", metavar=" ", help="Run a small version.")] = False,
) -> None:
    """Run the papers' tables and figures again.

    \b
    Example:
      statevalue reproduce table-1 --output results
    """
    from statevalue._support.summary import Summary
    from statevalue.cli.view import progress_bar, show_summary

    with progress_bar():
        names = statevalue.reproduce(name, output=output, quick=quick)
    show_summary(Summary({"Wrote": f"{', '.join(names)} as .csv and .png in {output}"}))


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    try:
        app(arguments, prog_name="statevalue")
    except SystemExit as done:
        return int(done.code or 0)
    except StatevalueError as error:
        message = error.for_command(["statevalue", *arguments])
        print("Error:", "\n".join(map(_escaped, message.split("\n"))), file=sys.stderr)
        if isinstance(error, ConvergenceError):
            return 1
        return 2
    return 0


def _escaped(line: str) -> str:
    if line.isprintable():
        return line
    return repr(line)[1:-1]


def main() -> None:
    # A short run would spend a quarter of its time looking for garbage among the objects that imports make.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed then too
    standard_output.prepare()
    sys.exit(run(sys.argv[1:]))
