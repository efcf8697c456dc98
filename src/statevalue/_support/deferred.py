"""A figure that is worked out when it is first asked for."""

from collections.abc import Callable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    def __init__(self, work_out: Callable[[], Value]) -> None:
        self._work_out: Callable[[], Value] | None = work_out

    def __call__(self) -> Value:
        if self._work_out is not None:
            self._value, self._work_out = self._work_out(), None
        return self._value

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the figure, and not the log that it came from."""
        return {"_value": self(), "_work_out": None}
