"""Imports the packages that only some jobs need."""

from importlib import import_module
from typing import Any

from statevalue.errors import InputError

_REQUIREMENTS = {"gymnasium": "gymnasium", "minari": "'minari[hdf5]'", "distributed": "'dask[distributed]'"}


def need(module: str, job: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{job} needs a package that is not installed. Run: pip install {_REQUIREMENTS[module]}"
        ) from None
