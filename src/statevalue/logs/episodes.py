"""Numbers a log's episodes, and watches for signs that its ids or flags mean something else."""

import numpy as np
import polars as pl

from statevalue._support.arrays import Array, Ints, grown
from statevalue._support.labels import BLANK, Labels, as_text
from statevalue.errors import InputError, quoted
from statevalue.logs.options import LogOptions
from statevalue.tables.batch import Batch
from statevalue.tables.cells import TRUE

WHICH_FILES = (
    "If the files are parts of one log, in this order, pass `--files one-log`. If each has episodes of its own, "
    "pass `--files separate`."
)


class Episodes:
    def __init__(self, options: LogOptions) -> None:
        self._options = options
        self._labels = Labels()
        self._offset = 0  # episodes of earlier sources, when sources are separate
        self._earlier_ids: list[tuple[int, pl.Series]] = []
        self._from_earlier_sources = 0
        self.count = 0
        self._terminated: Array = np.zeros(0, np.int64)  # rows of each episode on which the flag is true
        self._rows: Array = np.zeros(0, np.int64)
        self.flag_varies = False

    @property
    def labels(self) -> pl.Series:
        """The ids in order of code, when all sources share them. Empty if the log has no episode column."""
        return self._labels.series

    def resume(self, ids: pl.Series | None) -> Ints:
        """Number the episodes that an earlier piece of the log left open."""
        codes = np.zeros(1, np.int32) if ids is None else self._labels.encode(ids)
        self.count = len(codes)
        return codes

    def start_source(self, *, separate: bool = False) -> None:
        if separate or self._options.files == "separate":
            self._earlier_ids.append((self._offset, self._labels.series))
            self._offset, self._labels, self._from_earlier_sources = self.count, Labels(), 0
        elif self._options.files is None:
            self._from_earlier_sources = self.count - self._offset

    def forget_ids(self) -> None:
        """Free the memory of the ids, once the log is read and only their number matters."""
        self._labels, self._earlier_ids = Labels(), []

    def identify(self, codes: Ints) -> tuple[Ints, pl.Series]:
        """Return which of the separate sources each episode is from, and its id there if the log has ids."""
        offsets, ids = zip(*self._earlier_ids, (self._offset, self._labels.series), strict=True)
        named = [each for each in ids if len(each)]
        if len({each.dtype for each in named}) > 1:
            named = list(map(as_text, named))
        return np.searchsorted(offsets, codes, side="right") - 1, pl.concat(named).gather(codes) if named else ids[0]

    def encode(self, batch: Batch, column: str | None, *, strip: bool, order_matters: bool) -> Ints:
        if column is None:
            if order_matters and self._from_earlier_sources:
                raise InputError(f"The files have no episode column, so they may be one walk or many. {WHICH_FILES}")
            self.count, self._from_earlier_sources = self._offset + 1, 0
            return np.full(batch.frame.height, self._offset, np.int32)
        ids = batch.frame[column]
        codes = self._labels.encode_runs(ids, strip=strip)
        batch.refuse(codes == BLANK, lambda _: f"the episode ({column!r}) is blank. Fill it in, or remove the row.")
        if order_matters:
            batch.refuse(
                codes < self._from_earlier_sources,
                lambda row: f"episode {quoted(ids[row])} is also in an earlier file. {WHICH_FILES}",
            )
        self.count = self._offset + len(self._labels)
        return codes + np.int32(self._offset)

    def watch_flag(self, episode: Ints, terminated: Array) -> None:
        if self.flag_varies or self._options.terminated_means == "step":
            return
        self._terminated, self._rows = grown(self._terminated, self.count), grown(self._rows, self.count)
        np.add.at(self._rows, episode, 1)
        flagged = episode[terminated == TRUE]
        np.add.at(self._terminated, flagged, 1)
        self.flag_varies = bool(((self._terminated > 0) & (self._terminated < self._rows)).any())

    def check_flag(self, column: str) -> None:
        """Ask about a flag that looks like a fact about the customer, copied onto each of their rows."""
        if self._options.terminated_means is None and not self.flag_varies and (self._terminated > 1).any():
            raise InputError(
                f"{column!r} never changes within an episode and is true on several rows of one, so it may describe "
                "the episode (this customer left at some point) and not the step. If so, pass "
                "`--terminated-means episode`. If each of those rows really is an ending, pass "
                "`--terminated-means step`."
            )
