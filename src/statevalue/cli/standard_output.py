"""Makes standard output take every byte, or fail with one message."""

import io
import sys
from typing import TYPE_CHECKING

from statevalue.errors import InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Redirected(io.FileIO):
    _has_failed = False

    def write(self, data: "ReadableBuffer") -> int:
        if self._has_failed:  # Python flushes again as it exits, and would report the fault twice
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except BrokenPipeError:  # the reader, such as `head`, has all it wants
            self._has_failed = True
            raise
        except OSError as error:
            self._has_failed = True
            raise InputError(f"Cannot write to standard output: {error.strerror}. The output is incomplete.") from None


def prepare() -> None:
    """Escape what the encoding lacks, and put a buffer before a file or pipe.

    A write may take only some of its bytes. A buffer offers the rest again, but PYTHONUNBUFFERED leaves it out.
    """
    if not isinstance(sys.stdout, io.TextIOWrapper):
        return
    if sys.stdout.isatty():
        sys.stdout.reconfigure(errors="backslashreplace")
        return
    file = _Redirected(sys.stdout.fileno(), "w", closefd=False)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(file), sys.stdout.encoding, errors="backslashreplace")
