"""Excel workbooks. The sheet that holds the log is copied to CSV, whose lines are then its rows."""

import csv
from pathlib import Path

from statevalue.errors import InputError, quoted

_ROWS_SEARCHED_FOR_HEADER = 100


def _spelled(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def copy_sheet(path: Path, name: str, wanted: set[str], sheet: str | None, destination: Path) -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        titles = [title for title in book.sheet_names if sheet in (None, title)]
        sheets = {
            title: book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            for title in titles
        }
    except CalamineError as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). Save the table in it as CSV.") from None
    named = {
        title: max(
            (len(wanted & {str(cell).strip().casefold() for cell in row}) for row in rows[:_ROWS_SEARCHED_FOR_HEADER]),
            default=-1,
        )
        for title, rows in sheets.items()
    }
    best = [title for title in sheets if named[title] == max(named.values())]
    if len(best) != 1:
        raise InputError(
            f"{name} has the sheets {', '.join(map(quoted, book.sheet_names))}. Name one with `--sheet NAME`."
        )
    with destination.open("w", newline="", encoding="utf-8") as copy:
        csv.writer(copy).writerows(map(_spelled, row) for row in sheets[best[0]])
