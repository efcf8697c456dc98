"""Excel workbooks. The sheet that holds the log is copied to CSV, whose lines are then its rows."""

import csv
from collections.abc import Sequence
from pathlib import Path

from statevalue.errors import InputError, quoted

_ROWS_SEARCHED_FOR_HEADER = 100

Rows = Sequence[Sequence[object]]


def _spelled(cell: object) -> object:
    """A workbook holds every number as a float, so the label 101 comes as 101.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return int(cell)
    return cell


def _names_found(rows: Rows, wanted: set[str]) -> int:
    """Return the most wanted names that one row has, or −1 for an empty sheet."""
    most = -1
    for row in rows[:_ROWS_SEARCHED_FOR_HEADER]:
        names = {str(cell).strip().casefold() for cell in row}
        most = max(most, len(wanted & names))
    return most


def _best_titles(sheets: dict[str, Rows], wanted: set[str]) -> list[str]:
    found = {title: _names_found(rows, wanted) for title, rows in sheets.items()}
    most = max(found.values(), default=0)
    return [title for title in sheets if found[title] == most]


def copy_sheet(path: Path, name: str, wanted: set[str], sheet: str | None, destination: Path) -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets: dict[str, Rows] = {}
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for title in book.sheet_names:
            if sheet is None or title == sheet:
                cells = book.get_sheet_by_name(title, load_merged_cells=False)
                sheets[title] = cells.to_python(skip_empty_area=False)
    except CalamineError as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). Save the table in it as CSV.") from None
    best = _best_titles(sheets, wanted)
    if len(best) != 1:
        titles = ", ".join(map(quoted, book.sheet_names))
        raise InputError(f"{name} has the sheets {titles}. Name one with `--sheet NAME`.")
    with destination.open("w", newline="", encoding="utf-8") as copy:
        csv.writer(copy).writerows(map(_spelled, row) for row in sheets[best[0]])
