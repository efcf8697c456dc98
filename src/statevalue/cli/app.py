"""The commands."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

import click

import statevalue
from statevalue._shell import printable, unescaped
from statevalue.cli import standard_output
from statevalue.cli.commands import Parsed, Program, given
from statevalue.cli.startup import defer_numpy_tools, prepare_process
from statevalue.errors import NEEDS_DISCOUNT, ConvergenceError, InputError, StatevalueError, check_whole, plural
from statevalue.options.commands import COMMANDS

_LOGS = click.Argument(["logs"], nargs=-1, required=True, metavar="LOG...")
_JOBS = {
    "Value a log": ["estimate", "score", "forecast", "report"],
    "See what drives the value, and what would change it": [
        "attribute",
        "what-if",
        "effects",
        "credit",
        "transitions",
        "visits",
        "improve",
    ],
    "Check the answer": ["backtest", "check", "compare"],
    "Large logs, known models and research": ["count", "solve", "simulate", "reproduce"],
}


@click.group(
    cls=Program, jobs=_JOBS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120}
)
@click.version_option(statevalue.__version__, message="statevalue %(version)s", help="Show the version.")
def app() -> None:
    """Given a log of what happened, say what each state is worth.

    \b
    Examples:
      statevalue estimate subscribers.csv --discount 1
      statevalue estimate visits.csv --discount 1 --goal buy --last-row ends
      statevalue solve model.csv --discount 0.99
    """


def _limit_threads(options: dict[str, Parsed]) -> None:
    """Polars and BLAS size their pools as they load, so this comes before any import of them."""
    threads = options.get("threads")
    if threads is not None:
        os.environ["POLARS_MAX_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(check_whole("threads", threads))


def _run(command: str, inputs: Sequence[str], output: Path | None, options: dict[str, Parsed]) -> None:
    """Make the Python call of the same name as the command, and deliver its result."""
    _limit_threads(options)
    defer_numpy_tools()
    from statevalue.cli.view import deliver, progress_bar
    from statevalue.tables.output import check_table_destination

    keywords = given(options)
    if output is not None:
        side_tables = [value for name, value in keywords.items() if value and COMMANDS[command][name].names_a_file]
        check_table_destination(output, [*inputs, *side_tables])
    with progress_bar():
        result = getattr(statevalue, command)(inputs, **keywords)
    deliver(result, output)


@app.job(_LOGS)
def estimate(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say what each state of a log is worth.

    A log has one row for each step, with the columns state and reward, and any of episode, time, next_state,
    terminated, truncated and count. Name CSV, TSV, JSON Lines (gzipped or not), Parquet or Excel files, a directory,
    or - for standard input.

    \b
    What a subscriber on each plan will pay, with a column 'terminated':
      statevalue estimate subscribers.csv --discount 1
    The same, when subscribers just stop appearing:
      statevalue estimate payments.csv --discount 1 --ends-after 31d \\
        --episode customer --time date --state plan --reward amount
    The chance that a visitor on each page will buy:
      statevalue estimate visits.csv --discount 1 --goal buy --last-row ends
    The chance of default within 1 and 5 years, from changes of rating:
      statevalue estimate ratings.csv --rows changes --goal D --horizon 1y --horizon 5y
    Whether one arm of a test is worth more than the other:
      statevalue estimate subscribers.csv --discount 1 --by arm --difference B A
    What another policy would earn, from a log with a column 'action':
      statevalue estimate offers.csv --discount 1 --policy policy.csv
    """
    _run("estimate", logs, output, options)


@app.job(_LOGS)
def score(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say what is still to come from each episode that has not ended, and in all.

    \b
    What each subscriber will pay in the next twelve steps:
      statevalue score subscribers.csv --horizon 12
    What each customer of a shop will spend in a year:
      statevalue score orders.csv --rows purchases --episode customer \\
        --time date --reward amount --horizon 1y
    """
    _run("score", logs, output, options)


@app.job(_LOGS)
def forecast(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say where the open episodes will be, and what they will pay, in each coming step.

    \b
    Twelve months of today's subscribers, and of 100 new ones a month:
      statevalue forecast subscribers.csv --steps 12 --new 100
    """
    _run("forecast", logs, output, options)


@app.job(_LOGS)
def attribute(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Share the conversions or the revenue among the states that led to them.

    A state's removal effect is the share of a new episode's value that is lost if it becomes a dead end. That is a
    prediction from the model. Only an experiment can show cause. The discount is 1 unless given.

    \b
    From events, and from paths with their outcomes:
      statevalue attribute visits.csv --goal buy --last-row ends
      statevalue attribute paths.csv --path path --conversions total_conversions \\
        --failures total_null --reward total_conversion_value
    """
    _run("attribute", logs, output, options)


@app.job(_LOGS)
def what_if(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say what a change would be worth, or rank the changes that would add most.

    A CHANGE is a proportion (-10%), an amount to add (+0.02) or a new figure (0.3). A state's other chances keep
    their proportions, and the state '*' is every state. The result is a prediction from the model. Only an
    experiment can show cause.

    \b
    The best levers, and then less churn with a higher price:
      statevalue what-if subscribers.csv --discount 1
      statevalue what-if subscribers.csv --discount 1 --ending basic -10% --pay plus +2
    """
    _run("what_if", logs, output, options)


@app.job(_LOGS)
def effects(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say what each covariate does to the value of a new episode.

    Each level is compared with the commonest, and each number goes from its lower to its upper quartile. An effect is
    an association. Only an experiment can show cause.

    \b
    From a row for each month, and from a row for each customer:
      statevalue effects months.csv --horizon 24 --covariate region --covariate seats
      statevalue effects customers.csv --duration tenure --terminated churned \\
        --measure time --horizon 36 --covariate contract
    """
    _run("effects", logs, output, options)


@app.job(_LOGS)
def transitions(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Give the fitted chances of each move, as a table that solve reads back.

    \b
    A yearly matrix of changes of rating:
      statevalue transitions ratings.csv --rows changes --goal D --horizon 1y --square
    """
    _run("transitions", logs, output, options)


@app.job(_LOGS)
def visits(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say how long a new episode spends in each state, and where it ends or stays.

    \b
    Example:
      statevalue visits subscribers.csv
    """
    _run("visits", logs, output, options)


@app.job(_LOGS)
def improve(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Propose a better policy, from a log with a column of actions.

    It leaves the logged policy only where the data carry it, and is judged on episodes that had no part in choosing
    it. It assumes that nothing outside the state drove both the action and what followed.

    \b
    Example:
      statevalue improve offers.csv --discount 1 --output policy.csv
    """
    _run("improve", logs, output, options)


@app.job(click.Argument(["model"]))
def solve(model: str, output: Path | None, **options: Parsed) -> None:
    """Give the exact values of a known model.

    A model is a table, or - for standard input. It has the columns state, next_state, probability and reward, and
    may have terminated and action. Or it is square, with the same labels on its rows and columns. With a column
    rate in place of probability, or rows that sum to 0, it is a generator matrix.

    \b
    Examples:
      statevalue solve model.csv --discount 0.99 --output values.csv
      statevalue solve mdp.csv --discount 1 --optimal --start start.csv
    """
    _run("solve", [model], output, options)


@app.job(_LOGS)
def count(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Store a log's counts. They add up, and estimate takes them at any discount.

    \b
    Add today's log to yesterday's counts:
      statevalue count old.counts today.csv --files one-log --output new.counts
      statevalue estimate new.counts --discount 0.99
    """
    from statevalue.cli.view import progress_bar, show_summary

    if output is None:
        raise InputError("Name the file to write, as in `--output log.counts`.")
    with progress_bar():
        summary = statevalue.count(logs, output=output, **given(options)).summary
    summary.facts["Wrote"] = str(output)
    show_summary(summary)


@app.job(_LOGS)
def backtest(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say how score would have done at earlier dates, beside what happened and a naive forecast.

    \b
    Example:
      statevalue backtest subscribers.csv --horizon 3
    """
    _run("backtest", logs, output, options)


@app.job(_LOGS)
def check(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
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


@app.job(_LOGS)
def compare(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Rank methods and lengths of history by their error on held-out episodes.

    \b
    Examples:
      statevalue compare subscribers.csv --discount 1
      statevalue compare log.csv --discount 1 --method ml --history 1 --history 2
    """
    if options["discount"] is None:
        raise InputError(NEEDS_DISCOUNT)
    _run("compare", logs, output, options)


@app.job(_LOGS)
def credit(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Say what each step added to what was expected: reward + discount * next value - value.

    \b
    Examples:
      statevalue credit plays.csv --discount 1 --output credited.csv
      statevalue credit plays.csv --discount 1 --by player
    """
    _run("credit", logs, output, options)


@app.job(_LOGS)
def report(logs: Sequence[str], output: Path | None, **options: Parsed) -> None:
    """Put the answer, and all else that the log allows, on one page that works offline.

    \b
    Example:
      statevalue report subscribers.csv --discount 1 --output report.html \\
        --title 'Lifetime value' --unit '$'
    """
    _limit_threads(options)
    from statevalue.cli.view import progress_bar, show_summary

    if output is None:
        raise InputError("Name the page to write, as in `--output report.html`.")
    with progress_bar():
        summary = statevalue.report(logs, output=output, **given(options)).summary
    summary.facts["Wrote"] = str(output)
    show_summary(summary)


@app.job(click.Argument(["problem"]))
def simulate(problem: str, output: Path | None, discount: float | None, **options: Parsed) -> None:
    """Write a log of a problem whose values are known.

    PROBLEM is ring, torus, random, sd or boyan.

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


@app.job(click.Argument(["name"]))
def reproduce(name: str, output: Path | None, quick: bool) -> None:
    """Run the papers' tables and figures again.

    NAME is table-1, table-2, density, boyan-error, boyan-time, boyan-memory, fair, cart-pole or all.

    \b
    Example:
      statevalue reproduce table-1 --output results
    """
    from statevalue._support.summary import Summary
    from statevalue.cli.view import progress_bar, show_summary

    if output is None:
        raise InputError("Name the directory to write to, as in `--output results`.")
    with progress_bar():
        names = statevalue.reproduce(name, output=output, quick=quick)
    show_summary(Summary({"Wrote": f"{', '.join(names)} as .csv and .png in {output}"}))


def run(arguments: list[str]) -> int:
    """Run one command and return its exit status."""
    arguments = list(map(unescaped, arguments))
    try:
        app(arguments, prog_name="statevalue")
    except SystemExit as done:
        return int(done.code or 0)
    except StatevalueError as error:
        message = error.for_command(["statevalue", *arguments], getattr(sys.stderr, "encoding", None) or "utf-8")
        print("Error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
        if isinstance(error, ConvergenceError):
            return 1
        return 2
    return 0


def main() -> None:
    prepare_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed then too
    standard_output.prepare()
    sys.exit(run(sys.argv[1:]))
