"""Reads a text file as blocks of whole lines in UTF-8."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from statevalue.errors import InputError

LONGEST_LINE = 16 << 20
BYTES_PER_ROW = 32  # a guess that turns a batch size in rows into one in bytes

_GZIP_SIGNATURE = b"\x1f\x8b"
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def _guess_encoding(chunk: bytes) -> str:
    import chardet  # slow to load, and ASCII never needs it

    return chardet.detect(chunk, include_encodings=_ENCODINGS, max_bytes=len(chunk))["encoding"] or "utf-8"


def _chunks(path: Path, name: str, size: int, encoding: str | None) -> Iterator[tuple[bytes, float]]:
    decoder = None
    with path.open("rb") as raw:
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_SIGNATURE) else raw
        try:
            while chunk := stream.read(size) + stream.readline(LONGEST_LINE):
                if decoder is None and (encoding or not chunk.isascii() or b"\0" in chunk[:64]):
                    encoding = encoding or _guess_encoding(chunk)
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
        block, rest = block[:end], block[end:]
        if len(rest) >= LONGEST_LINE:
            raise InputError(f"{name} has a line of more than {LONGEST_LINE >> 20} MB. Is it a table?")
        if block:
            yield block, share_read
    if rest:
        yield rest + b"\n", 1.0
