"""Numba's cache on disk, made to notice any change to the package, and never to stop a run."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from statevalue._support import progress
from statevalue._support.arrays import NumbaObject


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Each entry holds its key and a checksum.

    Damaged machine code would crash the process. And Numba writes the index before the entry, so after a full disk
    or two writers at once, a fresh index can point to an old entry.
    """

    def save(self, key: object, data: object) -> None:
        content = serialize.dumps((key, data))
        super().save(key, (self._checksum(content), content))

    def load(self, key: object) -> object:
        entry = super().load(key)
        if entry is None:
            return None
        checksum, content = entry
        if checksum != self._checksum(content):
            return None
        saved_key, data = pickle.loads(content)
        if saved_key != key:
            return None
        return data

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp.encode() + content).digest()

    def _load_index(self) -> object:
        try:
            return super()._load_index()
        except Exception:  # a damaged pickle can raise anything; the next save replaces it
            return {}


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba looks only at a kernel's own file, though the helpers and constants of other files are compiled in."""

    def __init__(self, function: Callable[..., object], package_digest: str) -> None:
        super().__init__(function)
        stamp = f"{package_digest} {numba.__version__} {self._impl.locator.get_source_stamp()}"
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: NumbaObject, context: NumbaObject) -> NumbaObject:
        """Numba would first load all that compiling needs, which takes 0.25 s. Running needs only its allocator."""
        compiled = None
        with suppress(Exception):  # whatever is wrong with the entry, compiling again mends it
            rtsys.initialize(context)
            compiled = self._load_overload(signature, context)
        if compiled is None and progress.on_compiling is not None:
            progress.on_compiling()
        return compiled

    def save_overload(self, signature: NumbaObject, compiled: NumbaObject) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
