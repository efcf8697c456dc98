"""Asks chardet for a text file's encoding."""

from io import BufferedIOBase

_CHUNK = 1 << 18
_CHUNKS_SAMPLED = 4
_CELLS_SAMPLED = 2000
_CELL_ENDS = bytes.maketrans(b',;\t\r"', b"\n" * 5)


class DamagedUtf8(UnicodeError):
    """Most of what lies beyond ASCII is UTF-8, and some is not. Any other reading would garble the most."""


def is_ascii(chunk: bytes) -> bool:
    """UTF-16 can pass for ASCII, but for its zero bytes."""
    return chunk.isascii() and b"\0" not in chunk[:64]


def find_encoding(stream: BufferedIOBase) -> str:
    import chardet  # slow to load, and ASCII never needs it

    guess = chardet.detect(_sample(stream), encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
    return guess["encoding"] or "utf-8"


def _sample(stream: BufferedIOBase) -> bytes:
    """Return the distinct cells that are not ASCII. chardet expects prose, and a log's digits and repeats drown it."""
    chunk = stream.read(_CHUNK)
    if b"\0" in chunk[:64]:  # wide characters cannot be cut at a byte
        return chunk
    cells: list[bytes] = []
    sampled = 0
    while chunk and sampled < _CHUNKS_SAMPLED:
        following = stream.read(_CHUNK)
        if not chunk.isascii():
            pieces = chunk.translate(_CELL_ENDS).split(b"\n")
            if following:
                following = pieces.pop() + following  # a chunk may end within a character
            cells += [piece for piece in pieces if not piece.isascii()]
            sampled += 1
        chunk = following
    _check_not_damaged(b" ".join(cells))
    return b" ".join(list(dict.fromkeys(cells))[:_CELLS_SAMPLED])


def _check_not_damaged(sample: bytes) -> None:
    valid = sample.decode(errors="ignore")
    faults = len(sample.decode(errors="replace")) - len(valid)
    beyond_ascii = len(valid) - len(valid.encode("ascii", errors="ignore"))
    if 0 < faults <= beyond_ascii:
        raise DamagedUtf8
