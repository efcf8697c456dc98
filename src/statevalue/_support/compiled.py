"""Compiles kernels with Numba at their first call, since loading it takes half a second."""

import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets loops use vector instructions. NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract"}
_LOCK = threading.RLock()


class _Kernel:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatcher or self.dispatcher())(*arguments)

    def dispatcher(self) -> Any:
        with _LOCK:
            if self._dispatcher is None:
                import numba

                # Numba can call only its own functions, so hand it the kernels that this one names.
                scope = self._function.__globals__
                for name in self._function.__code__.co_names:
                    if isinstance(scope.get(name), _Kernel):
                        scope[name] = scope[name].dispatcher()
                self._dispatcher = numba.njit(nogil=True, error_model="numpy", **self._options)(self._function)
                with suppress(RuntimeError):  # with nowhere to write a cache, compile in every process
                    self._dispatcher.enable_caching()
        return self._dispatcher


class _Prefetch(_Kernel):
    def dispatcher(self) -> Any:
        from statevalue._support.intrinsics import prefetch

        return prefetch


def kernel(function: Function) -> Function:
    """Mark a pure function on arrays as compiled. It releases the GIL."""
    return cast(Function, _Kernel(function, {}))


def reordering_kernel(function: Function) -> Function:
    """Like `kernel`, for code whose result may not depend on the order of its sums."""
    return cast(Function, _Kernel(function, {"fastmath": _REORDERING}))


def borrowing_kernel(function: Function) -> Function:
    """Like `kernel`, for a hot function that makes no array, and so need not count references to those it gets."""
    return cast(Function, _Kernel(function, {"_nrt": False}))


def inlined(function: Function) -> Function:
    """Mark a small helper that only kernels call."""
    return cast(Function, _Kernel(function, {"inline": "always"}))


def entry_point(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """Return a kernel compiled for arguments like the examples. It checks no types, so callers must keep to them."""
    import numba

    dispatcher: Any = function.dispatcher() if isinstance(function, _Kernel) else function
    return cast(Callable[..., Any], dispatcher.compile(tuple(map(numba.typeof, examples))))


def _prefetch(array: Any, index: Any) -> None:
    """Start loading `array[index]` into the cache. An index out of range does no harm."""


prefetch = cast(Callable[[Any, Any], None], _Prefetch(_prefetch, {}))
