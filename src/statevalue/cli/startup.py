"""Keeps a short run from loading what it never uses."""

import importlib.util
import sys

_UNUSED = ("f2py", "testing")


def defer_numpy_tools() -> None:
    """SciPy's import touches every name in NumPy, and loading these two takes a tenth of a short run."""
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
