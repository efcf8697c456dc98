"""CSV, TSV and their relatives."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from statevalue.errors import InputError
from statevalue.tables.batch import Batch, distinct
from statevalue.tables.text import BYTES_PER_ROW, LONGEST_LINE, blocks

_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 100
_MOST_COLUMNS = 100_000


def _split(line: bytes, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line.decode().strip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


class Delimited:
    """A text table. Its header is the first line that names the most wanted columns, under any usual separator."""

    is_text = True

    def __init__(self, path: Path, name: str, wanted: set[str], encoding: str | None) -> None:
        self.name, self._blocks = name, partial(blocks, path, name, encoding=encoding)
        head = b"".join(block for block, _ in islice(self._blocks(1 << 16), 2))
        lines = head.split(b"\n", _LINES_SEARCHED_FOR_HEADER)[:_LINES_SEARCHED_FOR_HEADER]
        if not head.strip():
            raise InputError(f"{name} is empty. It needs a header line, then one row for each step.")
        if b"\0" in head:
            raise InputError(f"{name} is not a text table. Save it as CSV, TSV, JSON Lines or Parquet.")
        if any(line.count(each.encode()) > _MOST_COLUMNS for line in lines for each in _SEPARATORS):
            raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns. A log has one row for each step.")
        options = [(n, separator, _split(line, separator)) for n, line in enumerate(lines) for separator in _SEPARATORS]

        def merit(option: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
            number, _, cells = option
            named = len(wanted & {cell.casefold() for cell in cells})
            return named, sum(map(bool, cells)) > 1, -number, len(cells)

        self._lines_above, separator, names = max(options, key=merit)
        self.columns = distinct(names)
        self.separator: str | None = separator
        self._separator = separator

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for block, first_line, share_read in self._records(rows * BYTES_PER_ROW):
            frame = self._parse(block, first_line, columns)
            kept = None
            if (blank := _blank_rows(frame)) is not None:
                kept = np.flatnonzero(~blank | self._filled_rows(block, first_line, blank))
                frame = frame[kept]
            if frame.height:
                yield Batch(frame, partial(self._locate, block, first_line, kept), share_read)

    def raw_header(self, path: Path) -> bytes | None:
        """Return the file's bytes up to the first row, if its lines can be found without decoding it."""
        with path.open("rb") as file:
            header = b"".join(file.readline(LONGEST_LINE) for _ in range(self._lines_above + 1))
        is_plain = header.endswith(b"\n") and b"\0" not in header and not header.startswith((b"\x1f\x8b", b"PK"))
        return header if is_plain else None

    def _records(self, size: int) -> Iterator[tuple[bytes, int, float]]:
        """Yield the blocks below the header, with their first line's number. None ends inside a quoted cell."""
        line, to_skip, held = self._lines_above + 2, self._lines_above + 1, b""
        for block, share_read in self._blocks(size):
            if to_skip:
                *skipped, block = block.split(b"\n", to_skip)
                to_skip -= len(skipped)
            block = held + block
            if b'"' in block and _count(block, b'"') % 2 and len(held) < LONGEST_LINE:
                held = block
            elif block:
                held = b""
                yield block, line, share_read
                line += _count(block, b"\n")
        if held:
            yield held, line, 1.0

    def _parse(self, block: bytes, first_line: int, columns: list[str]) -> pl.DataFrame:
        width, places = len(self.columns), [self.columns.index(column) for column in columns]
        quote = '"' if b'"' in block else None
        if not (quote and b' "' in block):
            # Polars skips surplus cells when asked for some columns only, so ask for one more than the header has.
            schema = dict.fromkeys(map(str, range(width + 1)), pl.String)
            scan = pl.scan_csv(
                block,
                has_header=False,
                separator=self._separator,
                quote_char=quote,
                schema=schema,
                missing_columns="insert",
            )
            try:
                frame = scan.select(map(str, [*places, width])).collect()
                if frame[:, -1].null_count() == frame.height:
                    return pl.DataFrame(dict(zip(columns, frame.get_columns(), strict=False)))
            except pl.exceptions.PolarsError:
                pass
        # The csv module is slow, but it takes spaces before a quote, and it can say on which line a fault is.
        rows = [cells + [""] * (width - len(cells)) for _, cells in self._rows(block, first_line)]
        cells = {column: [row[place] or None for row in rows] for column, place in zip(columns, places, strict=True)}
        return pl.DataFrame(cells, schema=dict.fromkeys(columns, pl.String))

    def _rows(self, block: bytes, first_line: int) -> Iterator[tuple[int, list[str]]]:
        text = io.StringIO(block.decode(), newline="\n")
        reader = csv.reader(text, delimiter=self._separator, skipinitialspace=True, strict=True)
        line = first_line
        try:
            for cells in reader:
                if "".join(cells[len(self.columns) :]).strip():
                    raise InputError(
                        f"{self.name}, line {line}: the row has {len(cells)} cells and the header has "
                        f"{len(self.columns)}. Put double quotes around any cell that holds {self._separator!r}."
                    )
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {line}: the row cannot be read ({error}). Look for a double quote that is not "
                'closed. Inside a quoted cell, write a quote as "".'
            ) from None

    def _filled_rows(self, block: bytes, first_line: int, asked: np.ndarray) -> np.ndarray:
        """Tell rows with something in a column that was not read from empty rows, which hold no step."""
        lines = block.split(b"\n")[:-1]
        if len(lines) != len(asked):
            return np.array([bool("".join(cells).strip()) for _, cells in self._rows(block, first_line)])
        filled = ~asked
        filled[asked] = [bool(lines[i].strip(b' \t\r"' + self._separator.encode())) for i in np.flatnonzero(asked)]
        return filled

    def _locate(self, block: bytes, first_line: int, kept: np.ndarray | None, row: int) -> str:
        row = row if kept is None else int(kept[row])
        line, _ = next(islice(self._rows(block, first_line), row, None))
        return f"{self.name}, line {line}"


def _count(block: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(byte)))


def _blank_rows(frame: pl.DataFrame) -> np.ndarray | None:
    """Mark the rows that are blank in every column read, or return None if there are none."""
    if sum(not column.has_nulls() for column in frame) > 1:  # a line of spaces fills one cell at most
        return None
    blank = frame.select(pl.all_horizontal(pl.all().str.strip_chars().fill_null("") == "")).to_series()
    return blank.to_numpy() if blank.any() else None
