"""Imports the packages that only some jobs need."""

from importlib import import_module
from types import ModuleType

from statevalue.errors import InputError

_REQUIREMENTS = {
    "h5py": "h5py",
    "gymnasium": "gymnasium",
    "minari": "'minari[hdf5]'",
    "distributed": "'dask[distributed]'",
}


def need(module: str, job: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{job} needs a package that is not installed. Run: pip install {_REQUIREMENTS[module]}"
        ) from None
