"""The options that say how to read a table or a log."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import date, timedelta
from os import PathLike
from typing import Annotated, Literal, TypeAlias, TypedDict

from statevalue.options.option import Option, Section

ColumnNames: TypeAlias = str | Sequence[str] | None
_Labels: TypeAlias = Hashable | Iterable[Hashable]
_Span: TypeAlias = float | str | timedelta | None


class TableKeywords(TypedDict, total=False):
    """For logs and known models alike."""

    terminal: Annotated[_Labels, Option("A state that ends the process.", "LABEL", Section.ENDINGS)]
    goal: Annotated[
        _Labels, Option("A state that ends it and pays 1, where all else pays 0.", "LABEL", Section.ENDINGS)
    ]
    state: Annotated[ColumnNames, Option("The state. Several columns are combined.", "COLUMN", Section.COLUMNS)]
    reward: Annotated[
        ColumnNames, Option("What the step earned. Several columns are added up.", "COLUMN", Section.COLUMNS)
    ]
    next_state: Annotated[ColumnNames, Option("Where the step went.", "COLUMN", Section.COLUMNS)]
    terminated: Annotated[str | None, Option("True if the process ended on this step.", "COLUMN", Section.COLUMNS)]
    blank_reward: Annotated[
        float | None, Option("Read a blank reward as this number, such as 0.", "NUMBER", Section.CELLS)
    ]
    decimal: Annotated[
        Literal[".", ","] | None, Option("The decimal mark, if the numbers do not show it.", section=Section.CELLS)
    ]
    encoding: Annotated[str | None, Option("The text encoding, if the text does not show it.", "NAME", Section.CELLS)]
    sheet: Annotated[
        str | None, Option("Which sheet of a workbook, if several look like the table.", "NAME", Section.CELLS)
    ]


class ReadingKeywords(TableKeywords, total=False):
    """For logs."""

    rows: Annotated[
        Literal["steps", "events", "payments", "purchases", "changes", "checkups"] | None,
        Option(
            "What a row is: one step, a page view or touch, an invoice of a subscription, an order in a shop, a "
            "change of status, or the state found at a visit.",
            section=Section.ROWS,
        ),
    ]
    move: Annotated[
        Sequence[tuple[Hashable, Hashable]] | None,
        Option(
            "For check-ups: a direct move that is possible. Default: all that were seen.",
            "FROM TO",
            Section.ROWS,
            kind=list[tuple[str, str]],
        ),
    ]
    exact: Annotated[
        _Labels, Option("For check-ups: a state whose time of entry is exact, such as death.", "STATE", Section.ROWS)
    ]
    every: Annotated[
        _Span, Option("One step for each day, week, month, quarter, year or number.", "PERIOD", Section.TIME)
    ]
    as_of: Annotated[
        float | str | date | None,
        Option(
            "Leave out later rows. Open episodes were watched until this time, or 'latest'.",
            "TIME|latest",
            Section.TIME,
        ),
    ]
    per: Annotated[
        _Span, Option("The discount is for so much elapsed time (1y, 30d, a number), not a step.", "SPAN", Section.TIME)
    ]
    reward_per: Annotated[
        _Span, Option("The reward is a rate for so much time, earned while the state lasts.", "SPAN", Section.TIME)
    ]
    working_hours: Annotated[
        str | None, Option("Only these hours count as time, as in 'Mon-Fri 09:00-17:00'.", "HOURS", Section.TIME)
    ]
    holidays: Annotated[
        str | PathLike[str] | Sequence[str | date] | None,
        Option("With `--working-hours`: a file of dates on which nobody works.", "FILE", Section.TIME),
    ]
    measure: Annotated[
        Literal["steps", "time"] | None,
        Option("In place of a reward, add up steps, or time in units of `--per`.", section=Section.TIME),
    ]
    last_row: Annotated[
        Literal["ends", "cut"] | None,
        Option("At a last row the process ends, or only the recording is cut.", section=Section.ENDINGS),
    ]
    ends_after: Annotated[
        _Span, Option("An episode has ended if no row follows within this gap: 1, 30m, 31d.", "GAP", Section.ENDINGS)
    ]
    after_end: Annotated[
        Literal["ignore", "restart"] | None,
        Option("Drop the rows after an ending, or start a new walk.", section=Section.ENDINGS),
    ]
    terminated_means: Annotated[
        Literal["step", "episode"] | None,
        Option("What 'terminated' describes, if it never varies.", section=Section.ENDINGS),
    ]
    episode: Annotated[
        ColumnNames, Option("Which walk a row belongs to: a customer, a game.", "COLUMN", Section.COLUMNS)
    ]
    time: Annotated[
        ColumnNames, Option("Numbers or dates that order the rows, or the parts of a date.", "COLUMN", Section.COLUMNS)
    ]
    truncated: Annotated[
        str | None, Option("True if the recording stopped here and the process went on.", "COLUMN", Section.COLUMNS)
    ]
    duration: Annotated[
        str | None,
        Option("How long the row's episode lasted, if each has just one row.", "COLUMN", Section.COLUMNS),
    ]
    count: Annotated[str | None, Option("How many steps the row stands for.", "COLUMN", Section.COLUMNS)]
    reward_on: Annotated[
        Literal["leave", "arrive"] | None,
        Option("A reward is earned on leaving the row's state, or on arriving.", section=Section.ROWS, default="leave"),
    ]
    path: Annotated[
        str | None, Option("This column holds whole paths, such as 'search > email > buy'.", "COLUMN", Section.ROWS)
    ]
    path_separator: Annotated[
        str | None, Option("What stands between a path's states. Default: >.", "TEXT", Section.ROWS)
    ]
    conversions: Annotated[
        str | None, Option("With `--path`: the column of how often each path converted.", "COLUMN", Section.ROWS)
    ]
    failures: Annotated[
        str | None, Option("With `--path`: the column of how often each did not.", "COLUMN", Section.ROWS)
    ]
    files: Annotated[
        Literal["one-log", "separate"] | None,
        Option("Whether an episode id in two files is the same episode.", section=Section.ROWS),
    ]
    duplicates: Annotated[
        Literal["drop", "keep"] | None,
        Option("For rows that repeat an episode, time, state and reward.", section=Section.ROWS),
    ]
    ties: Annotated[
        Literal["top-down", "bottom-up"] | None,
        Option("The order in which rows with the same time happened.", section=Section.ROWS),
    ]
    batch_size: Annotated[
        int | None, Option("About how many rows to read at a time.", "ROWS", Section.ROWS, default=1 << 18)
    ]
    date_order: Annotated[
        Literal["day-first", "month-first"] | None, Option("How to read 01/02/2024.", section=Section.CELLS)
    ]


class LogKeywords(ReadingKeywords, total=False):
    history: Annotated[int | None, Option("Make the last so many states the state.", "K", default=1)]


class ByKeywords(TypedDict, total=False):
    by: Annotated[ColumnNames, Option("Fit one model for each segment that this column names.", "COLUMN")]


class SegmentFromKeywords(TypedDict, total=False):
    segment_from: Annotated[
        Literal["first", "first-known"] | None, Option("If `--by` changes within an episode, which row decides.")
    ]


class AmountKeywords(TypedDict, total=False):
    amount: Annotated[str | None, Option("Multiply each score by the episode's latest value in this column.", "COLUMN")]


class CovariateKeywords(TypedDict, total=False):
    covariate: Annotated[
        ColumnNames,
        Option("A number or a category that affects the moves and the rewards.", "COLUMN", Section.COVARIATES),
    ]
    trust: Annotated[
        ColumnNames,
        Option("A covariate that was known in advance, however well it predicts.", "COLUMN", Section.COVARIATES),
    ]


class SegmentedLogKeywords(
    ByKeywords, SegmentFromKeywords, AmountKeywords, CovariateKeywords, LogKeywords, total=False
):
    """All that the reader of a log is told."""


class ActionKeywords(TypedDict, total=False):
    action: Annotated[ColumnNames, Option("The action that the step took.", "COLUMN", Section.COLUMNS)]


class StepsKeywords(TypedDict, total=False):
    """For jobs in which steps take no time."""

    measure: Annotated[
        Literal["steps"] | None, Option("In place of a reward, add up the steps until the end.", section=Section.TIME)
    ]
