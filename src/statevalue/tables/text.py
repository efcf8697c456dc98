"""Reads a text file as blocks of whole lines in UTF-8."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from statevalue.errors import InputError

LONGEST_LINE = 16 << 20
BYTES_PER_ROW = 32  # a guess that turns a batch size in rows into one in bytes
GZIP_SIGNATURE = b"\x1f\x8b"

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


class Block(NamedTuple):
    """Whole lines of a file, and where they are in it."""

    text: bytes
    first_line: int
    share_read: float  # of the file, up to the end of this block


def _guess_encoding(chunk: bytes) -> str:
    import chardet  # slow to load, and ASCII never needs it

    guess = chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))
    return guess["encoding"] or "utf-8"


def _is_ascii(chunk: bytes) -> bool:
    """UTF-16 can pass for ASCII, but for its zero bytes."""
    return chunk.isascii() and b"\0" not in chunk[:64]


def _raw_chunks(stream: BufferedIOBase, size: int) -> Iterator[bytes]:
    while True:
        chunk = stream.read(size) + stream.readline(LONGEST_LINE)
        if not chunk:
            return
        yield chunk


def _chunks(path: Path, name: str, size: int, encoding: str | None) -> Iterator[tuple[bytes, float]]:
    """Yield the file's text in UTF-8, each chunk with the share of the file read."""
    decoder = None
    with path.open("rb") as raw:
        stream: BufferedIOBase = raw
        if raw.peek(2).startswith(GZIP_SIGNATURE):
            stream = gzip.GzipFile(fileobj=raw)
        try:
            for chunk in _raw_chunks(stream, size):
                if not encoding and not _is_ascii(chunk):
                    encoding = _guess_encoding(chunk)
                if encoding and decoder is None:
                    decoder = codecs.getincrementaldecoder(encoding)()
                if decoder is not None:
                    chunk = decoder.decode(chunk).removeprefix("\ufeff").encode()
                yield chunk, raw.tell() / path.stat().st_size
            if decoder is not None:
                decoder.decode(b"", final=True)
        except UnicodeError:
            raise InputError(
                f"{name} is not {encoding} text throughout. Save it as UTF-8, or name its encoding with `--encoding`."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{name} is damaged or cut short ({error}). Copy or compress it again.") from None


def blocks(path: Path, name: str, size: int, encoding: str | None) -> Iterator[tuple[bytes, float]]:
    """Yield blocks of about `size` bytes that end where a line ends, each with the share of the file read."""
    rest = b""
    for chunk, share_read in _chunks(path, name, size, encoding):
        block = rest + chunk
        if b"\n" not in block and b"\r" in block[:-1]:  # line ends of the classic Mac
            block = block.replace(b"\r", b"\n")
        end = block.rfind(b"\n") + 1
        rest = block[end:]
        block = block[:end]
        if len(rest) >= LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {LONGEST_LINE >> 20} MB. Is it a table?")
        if block:
            yield block, share_read
    if rest:
        yield rest + b"\n", 1.0
