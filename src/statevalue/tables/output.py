"""Writes a table in the format that its file's name asks for."""

import gzip
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, cast

import polars as pl

from statevalue._support.atomic import check_destination, replacing
from statevalue._support.labels import as_text
from statevalue.errors import InputError

Writer = Callable[[pl.DataFrame, IO[bytes]], None]

_ROWS_IN_A_SHEET = 1 << 20


def write_csv(table: pl.DataFrame, file: IO[bytes], separator: str = ",") -> None:
    flat = table.with_columns(as_text(column) for column in table if column.dtype.is_nested())
    file.write(flat.write_csv(separator=separator).encode())


def _write_workbook(table: pl.DataFrame, file: IO[bytes]) -> None:
    import xlsxwriter

    if table.height >= _ROWS_IN_A_SHEET:
        raise InputError(
            f"A worksheet holds under {_ROWS_IN_A_SHEET:,} rows, not {table.height:,}. Use .csv or .parquet."
        )
    # Every text is written as text, so that a label such as =SUM(A1) never becomes a formula or a link.
    with xlsxwriter.Workbook(file, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        bold = workbook.add_format({"bold": True})
        for place, column in enumerate(table):
            sheet.write_string(0, place, column.name, bold)
            if _fits_number_cells(column):
                _write_cells(sheet.write_number, place, column)
            else:
                _write_cells(sheet.write_string, place, as_text(column))
        sheet.freeze_panes(1, 0)
        sheet.autofit()


def _fits_number_cells(column: pl.Series) -> bool:
    """Excel keeps 15 digits, so longer whole numbers would be rounded."""
    if column.dtype.is_integer():
        return (column.abs() < 10**15).all()
    return column.dtype.is_float()


def _write_cells(write: Callable[[int, int, object], int], place: int, column: pl.Series) -> None:
    for row, cell in enumerate(column, 1):
        if cell is None:
            continue
        status = write(row, place, cell)
        if status != 0:
            raise InputError(f"Row {row} of {column.name!r} is too long for a cell. Use .csv or .parquet.")


_WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".tsv": lambda table, file: write_csv(table, file, "\t"),
    ".jsonl": lambda table, file: table.write_ndjson(file),
    ".parquet": lambda table, file: table.write_parquet(file),
    ".xlsx": _write_workbook,
}


def _writer(path: Path) -> Writer:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _WRITERS or name.endswith((".parquet.gz", ".xlsx.gz")):
        raise InputError(
            f"Cannot tell the format of {path} from its name. End it in .csv, .tsv or .jsonl (with .gz to compress) "
            "or in .parquet or .xlsx."
        )
    return _WRITERS[suffix]


def check_table_destination(path: Path, inputs: Sequence[str | Path]) -> None:
    check_destination(path, inputs)
    _writer(path)


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write a table in the format that the path's suffix names."""
    write = _writer(path)
    with replacing(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6, mtime=0) as compressed:
                write(table, cast(IO[bytes], compressed))
        else:
            write(table, file)
