"""Sets a command's own process up for speed. A program that imports the package is left as it is."""

import atexit
import gc
import importlib.util
import os
import sys

_UNUSED = ("f2py", "testing", "polynomial", "fft")


def prepare_process() -> None:
    # A short run would spend a quarter of its time looking for garbage among the objects that imports make.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Idle BLAS threads would spin for a tenth of a second after each call, on cores that have other work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")


def defer_numpy_tools() -> None:
    """SciPy's import touches every name in NumPy, and loading these takes a tenth of a short run."""
    import numpy

    for name in _UNUSED:
        spec = importlib.util.find_spec(f"numpy.{name}")
        if f"numpy.{name}" in sys.modules or spec is None or spec.loader is None:
            continue
        spec.loader = importlib.util.LazyLoader(spec.loader)
        module = importlib.util.module_from_spec(spec)
        sys.modules[spec.name] = module
        spec.loader.exec_module(module)
        setattr(numpy, name, module)
