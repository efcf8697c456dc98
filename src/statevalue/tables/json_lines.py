"""JSON Lines: one object on each line."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from statevalue.errors import InputError
from statevalue.tables.batch import Batch
from statevalue.tables.text import BYTES_PER_ROW, blocks


class JsonLines:
    is_text = True
    separator: str | None = None

    def __init__(self, path: Path, name: str, wanted: set[str], encoding: str | None) -> None:
        self.name, self._blocks = name, partial(blocks, path, name, encoding=encoding)
        found: dict[str, None] = {}
        # Writers often leave out a false flag, so a key may first show on any line.
        for block, first_line, _ in self._numbered(1 << 22):
            lowered = block.lower()
            unseen = wanted - {column.casefold() for column in found}
            if not found or any(json.dumps(key, ensure_ascii=False).encode() in lowered for key in unseen):
                try:
                    found |= dict.fromkeys(pl.scan_ndjson(block, infer_schema_length=None).collect_schema())
                except pl.exceptions.PolarsError:
                    found |= {key: None for _, row in self._objects(block, first_line) for key in row}
        if not found:
            raise InputError(f"{name} is empty. It needs one JSON object on each line.")
        self.columns = list(found)

    def batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        schema = dict.fromkeys(columns, pl.String)
        for block, first_line, share_read in self._numbered(rows * BYTES_PER_ROW):
            try:
                frame = pl.read_ndjson(block, schema=schema)
            except pl.exceptions.PolarsError:
                # The json module names the faulty line, and it takes the NaN that Python writes for a blank.
                objects = (json.dumps(row) for _, row in self._objects(block, first_line))
                frame = pl.read_ndjson("\n".join(objects).encode(), schema=schema)
            yield Batch(frame, partial(self._locate, block, first_line), share_read)

    def _numbered(self, size: int) -> Iterator[tuple[bytes, int, float]]:
        line = 1
        for block, share_read in self._blocks(size):
            if not block.isspace():
                yield block, line, share_read
            line += block.count(b"\n")

    def _objects(self, block: bytes, first_line: int) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(block.split(b"\n"), first_line):
            if not line.strip():
                continue
            try:
                row = json.loads(line, parse_constant=lambda word: None if word == "NaN" else word)
            except (ValueError, RecursionError):
                row = None
            if not isinstance(row, dict):
                raise InputError(
                    f"{self.name}, line {number}: this is not a JSON object. Each line needs one whole object, "
                    'such as {"state": "cart", "reward": 0}.'
                )
            yield number, row

    def _locate(self, block: bytes, first_line: int, row: int) -> str:
        line, _ = next(islice(self._objects(block, first_line), row, None))
        return f"{self.name}, line {line}"
