"""Lets long jobs say how far they are, without knowing who listens."""

from collections.abc import Callable
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]

listener: ContextVar[Listener | None] = ContextVar("listener", default=None)

# Hears, from any thread, that a kernel has to be compiled.
on_compiling: Callable[[], None] | None = None


def report(stage: str, share_done: float | None = None) -> None:
    listen = listener.get()
    if listen is not None:
        listen(stage, share_done)
