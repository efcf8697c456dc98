"""Writes a table in the format that its file's name asks for."""

import gzip
import io
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl

from statevalue._support.atomic import check_destination, replacing
from statevalue._support.labels import as_text
from statevalue.errors import InputError
from statevalue.tables.formulas import guarded, guarded_names

Pieces = Iterable[pl.DataFrame]  # of one table: at least one, and all with the same columns
Writer = Callable[[Pieces, IO[bytes]], None]

_ROWS_IN_A_SHEET = 1 << 20
_COLUMNS_IN_A_SHEET = 1 << 14
_ROWS_AT_ONCE = 1 << 16

# Polars and XlsxWriter turn a file's errors into their own, so they write elsewhere, and we write to the file.


def write_csv(pieces: Pieces, file: IO[bytes], separator: str = ",") -> None:
    """Write text that is safe to open in a spreadsheet."""
    for number, piece in enumerate(pieces):
        flat = piece.with_columns(_spelled(column) for column in piece if not _is_plain_in_csv(column.dtype))
        if not number:
            header = pl.DataFrame(schema=guarded_names(flat.columns))
            file.write(header.write_csv(separator=separator).encode())
        for rows in flat.iter_slices(_ROWS_AT_ONCE):
            text = io.BytesIO()
            guarded(rows).write_csv(text, separator=separator, include_header=False)
            file.write(text.getbuffer())


def _is_plain_in_csv(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.String, pl.Boolean, pl.Date, pl.Datetime, pl.Time)


def _spelled(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    try:
        return as_text(column)
    except pl.exceptions.PolarsError:
        raise InputError(f"{column.name!r} holds {column.dtype}, which no cell can hold. Write .parquet.") from None


def _write_json_lines(pieces: Pieces, file: IO[bytes]) -> None:
    for piece in pieces:
        table = piece.with_columns(_spelled(column) for column in piece if column.dtype == pl.Binary)
        for rows in table.iter_slices(_ROWS_AT_ONCE):
            file.write(rows.write_ndjson().encode())


def _write_parquet(pieces: Pieces, file: IO[bytes]) -> None:
    """Polars cannot add to a Parquet file, but it can join many into one with little memory."""
    with TemporaryDirectory(prefix="statevalue-") as directory:
        paths = []
        for number, piece in enumerate(pieces):
            content = io.BytesIO()
            piece.write_parquet(content)
            paths.append(Path(directory, str(number)))
            paths[-1].write_bytes(content.getbuffer())
        whole = paths[0]
        if len(paths) > 1:
            whole = Path(directory, "whole")
            try:
                pl.scan_parquet(paths, glob=False, hive_partitioning=False).sink_parquet(whole)
            except pl.exceptions.PolarsError as error:
                raise InputError(f"Parquet needs a temporary file ({error}). Point TMPDIR at a larger disk.") from None
        with whole.open("rb") as joined:
            shutil.copyfileobj(joined, file)


def _write_workbook(pieces: Pieces, file: IO[bytes]) -> None:
    import xlsxwriter

    table = pl.concat(_within_a_sheet(pieces))
    if table.width > _COLUMNS_IN_A_SHEET:
        raise InputError(
            f"A worksheet holds {_COLUMNS_IN_A_SHEET:,} columns, not {table.width:,}. Use .csv or .parquet."
        )
    content = io.BytesIO()
    # Every text is written as text, so that a label such as =SUM(A1) never becomes a formula or a link.
    with xlsxwriter.Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        bold = workbook.add_format({"bold": True})
        for place, column in enumerate(table):
            sheet.write_string(0, place, column.name, bold)
            if _fits_number_cells(column):
                _write_cells(sheet.write_number, place, column)
            else:
                _write_cells(sheet.write_string, place, _spelled(column))
        sheet.freeze_panes(1, 0)
        sheet.autofit()
    file.write(content.getvalue())


def _within_a_sheet(pieces: Pieces) -> Pieces:
    rows = 0
    for piece in pieces:
        rows += piece.height
        if rows >= _ROWS_IN_A_SHEET:
            raise InputError(f"A worksheet holds under {_ROWS_IN_A_SHEET:,} rows. Use .csv or .parquet for these.")
        yield piece


def _fits_number_cells(column: pl.Series) -> bool:
    """Excel keeps 15 digits, so longer whole numbers would be rounded."""
    if column.dtype.is_integer():
        return (column.cast(pl.Float64).abs() < 1e15).all()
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
    ".tsv": lambda pieces, file: write_csv(pieces, file, "\t"),
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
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


def write_table(pieces: Pieces, path: Path) -> None:
    """Write a table in the format that the path's suffix names."""
    write = _writer(path)
    with replacing(path) as file:
        if path.suffix.lower() == ".gz":
            with gzip.GzipFile(fileobj=file, mode="wb", compresslevel=6, mtime=0) as compressed:
                write(pieces, cast(IO[bytes], compressed))
        else:
            write(pieces, file)
