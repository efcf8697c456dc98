"""CSV, TSV and their relatives."""

import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from statevalue._support.arrays import Flags, Ints
from statevalue.errors import InputError
from statevalue.tables.batch import Batch, distinct
from statevalue.tables.text import BYTES_PER_ROW, GZIP_SIGNATURE, LONGEST_LINE, Block, blocks

_SEPARATORS = ",;\t|"
_LINES_SEARCHED_FOR_HEADER = 100
_MOST_COLUMNS = 100_000
_ZIP_SIGNATURE = b"PK"


class _Header(NamedTuple):
    """One line, split at one separator."""

    lines_above: int
    separator: str
    cells: list[str]


class _Merit(NamedTuple):
    """How much a line looks like the header. Earlier fields count first."""

    wanted_names: int
    has_several_names: bool
    earliness: int
    width: int


def _split(line: bytes, separator: str) -> list[str]:
    reader = csv.reader([line.decode().strip("\r\n")], delimiter=separator, skipinitialspace=True)
    try:
        cells = next(reader, [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _merit(header: _Header, wanted: set[str]) -> _Merit:
    names = {cell.casefold() for cell in header.cells}
    filled = [cell for cell in header.cells if cell]
    return _Merit(
        wanted_names=len(wanted & names),
        has_several_names=len(filled) > 1,
        earliness=-header.lines_above,
        width=len(header.cells),
    )


def _find_header(head: bytes, name: str, wanted: set[str]) -> _Header:
    if not head.strip():
        raise InputError(f"{name} is empty. It needs a header line, then one row for each step.")
    if b"\0" in head:
        raise InputError(f"{name} is not a text table. Save it as CSV, TSV, JSON Lines or Parquet.")
    lines = head.split(b"\n", _LINES_SEARCHED_FOR_HEADER)[:_LINES_SEARCHED_FOR_HEADER]
    candidates = []
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            if line.count(separator.encode()) > _MOST_COLUMNS:
                raise InputError(f"{name} has more than {_MOST_COLUMNS:,} columns. A log has one row for each step.")
            candidates.append(_Header(number, separator, _split(line, separator)))
    return max(candidates, key=partial(_merit, wanted=wanted))


class Delimited:
    """A text table. Its header is the first line that names the most wanted columns, under any usual separator."""

    is_text = True

    def __init__(self, path: Path, name: str, wanted: set[str], encoding: str | None) -> None:
        self.name = name
        self._blocks = partial(blocks, path, name, encoding=encoding)
        head = b"".join(text for text, _ in islice(self._blocks(1 << 16), 2))
        self._header = _find_header(head, name, wanted)
        self.columns = distinct(self._header.cells)
        self.separator: str | None = self._header.separator

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for block in self._body(rows * BYTES_PER_ROW):
            frame = self._parse_with_polars(block, columns)
            if frame is None:
                frame = self._parse_with_csv(block, columns)
            kept = None
            blank = _blank_rows(frame)
            if blank is not None:
                kept = np.flatnonzero(~blank | self._filled_rows(block, blank))
                frame = frame[kept]
            if frame.height:
                yield Batch(frame, partial(self._locate, block, kept), block.share_read)

    def raw_header(self, path: Path) -> bytes | None:
        """Return the file's bytes up to the first row, if its lines can be found without decoding it."""
        with path.open("rb") as file:
            header = b"".join(file.readline(LONGEST_LINE) for _ in range(self._header.lines_above + 1))
        is_compressed = header.startswith((GZIP_SIGNATURE, _ZIP_SIGNATURE))
        if is_compressed or b"\0" in header or not header.endswith(b"\n"):
            return None
        return header

    def _body(self, size: int) -> Iterator[Block]:
        """Yield the blocks below the header. None ends inside a quoted cell."""
        to_skip = self._header.lines_above + 1
        line = to_skip + 1
        held = b""
        for text, share_read in self._blocks(size):
            if to_skip:
                *skipped, text = text.split(b"\n", to_skip)
                to_skip -= len(skipped)
            text = held + text
            if _ends_inside_quotes(text) and len(held) < LONGEST_LINE:
                held = text
            elif text:
                held = b""
                yield Block(text, line, share_read)
                line += _count(text, b"\n")
        if held:
            yield Block(held, line, 1.0)

    def _parse_with_polars(self, block: Block, columns: list[str]) -> pl.DataFrame | None:
        """Return None for a block that is faulty, or that Polars would misread."""
        quote = None
        if b'"' in block.text:
            if b' "' in block.text:
                return None
            quote = '"'
        # Polars skips surplus cells when asked for some columns only, so ask for one more than the header has.
        surplus = len(self.columns)
        places = [self.columns.index(column) for column in columns]
        scan = pl.scan_csv(
            block.text,
            has_header=False,
            separator=self._header.separator,
            quote_char=quote,
            schema={str(place): pl.String for place in range(surplus + 1)},
            missing_columns="insert",
        )
        try:
            frame = scan.select(str(place) for place in [*places, surplus]).collect()
        except pl.exceptions.PolarsError:
            return None
        *cells, surplus_cells = frame.get_columns()
        if surplus_cells.null_count() < frame.height:
            return None
        return pl.DataFrame(dict(zip(columns, cells, strict=True)))

    def _parse_with_csv(self, block: Block, columns: list[str]) -> pl.DataFrame:
        """The csv module is slow, but it takes spaces before a quote, and it can say on which line a fault is."""
        width = len(self.columns)
        rows = [cells + [""] * (width - len(cells)) for _, cells in self._rows(block)]
        cells_of = {}
        for column in columns:
            place = self.columns.index(column)
            cells_of[column] = [row[place] or None for row in rows]
        return pl.DataFrame(cells_of, schema=dict.fromkeys(columns, pl.String))

    def _rows(self, block: Block) -> Iterator[tuple[int, list[str]]]:
        """Yield the cells of each row, after the number of its first line."""
        text = io.StringIO(block.text.decode(), newline="\n")
        reader = csv.reader(text, delimiter=self._header.separator, skipinitialspace=True, strict=True)
        width = len(self.columns)
        line = block.first_line
        try:
            for cells in reader:
                if _any_filled(cells[width:]):
                    raise InputError(
                        f"{self.name}, line {line}: the row has {len(cells)} cells and the header has "
                        f"{width}. Put double quotes around any cell that holds {self.separator!r}."
                    )
                yield line, cells
                line = block.first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"{self.name}, line {line}: the row cannot be read ({error}). Look for a double quote that is not "
                'closed. Inside a quoted cell, write a quote as "".'
            ) from None

    def _filled_rows(self, block: Block, asked: Flags) -> Flags:
        """Tell rows with something in a column that was not read from empty rows, which hold no step."""
        lines = block.text.split(b"\n")[:-1]
        if len(lines) != len(asked):  # some cell spans lines
            return np.array([_any_filled(cells) for _, cells in self._rows(block)])
        padding = b' \t\r"' + self._header.separator.encode()
        filled = ~asked
        filled[asked] = [bool(lines[row].strip(padding)) for row in np.flatnonzero(asked)]
        return filled

    def _locate(self, block: Block, kept: Ints | None, row: int) -> str:
        if kept is not None:
            row = int(kept[row])
        line, _ = next(islice(self._rows(block), row, None))
        return f"{self.name}, line {line}"


def _any_filled(cells: list[str]) -> bool:
    return bool("".join(cells).strip())


def _ends_inside_quotes(text: bytes) -> bool:
    return b'"' in text and _count(text, b'"') % 2 == 1


def _count(text: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def _blank_rows(frame: pl.DataFrame) -> Flags | None:
    """Mark the rows that are blank in every column read, or return None if there are none."""
    full_columns = [column for column in frame if not column.has_nulls()]
    if len(full_columns) > 1:  # a line of spaces fills one cell at most
        return None
    is_blank = pl.all().str.strip_chars().fill_null("") == ""
    blank = frame.select(pl.all_horizontal(is_blank)).to_series()
    if not blank.any():
        return None
    return blank.to_numpy()
