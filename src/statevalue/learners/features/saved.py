"""Features as a saved learner holds them. Code is never stored, so the user's own must be passed again."""

from collections.abc import Callable

import scipy.sparse as sp

from statevalue.errors import InputError
from statevalue.learners.features.aggregation import Aggregation
from statevalue.learners.features.fourier import Fourier
from statevalue.learners.features.interpolation import Interpolation
from statevalue.learners.features.maps import Features
from statevalue.learners.features.radial import RadialBasis
from statevalue.learners.features.table import FeatureTable
from statevalue.learners.features.tiles import TileCoding
from statevalue.storage.packing import Fields

_BY_ARGUMENTS: dict[str, tuple[Callable[..., Features], tuple[str, ...]]] = {
    "interpolation": (Interpolation, ("low", "high", "size")),
    "tiles": (TileCoding, ("low", "high", "tiles", "tilings", "max_size")),
    "fourier": (Fourier, ("low", "high", "order")),
    "radial": (RadialBasis, ("low", "high", "centres", "width")),
}


def describe_features(features: Features | None) -> Fields:
    """A subclass of a map of ours is code of the user's too, so types must match exactly."""
    if features is None:
        return {"kind": "lookup"}
    if isinstance(features, str):
        return {"kind": "identity"}
    if sp.issparse(features):
        return {"kind": "matrix", "matrix": features}
    for kind, (made_by, arguments) in _BY_ARGUMENTS.items():
        if type(features) is made_by:
            return {"kind": kind} | {name: getattr(features, name) for name in arguments}
    if type(features) is Aggregation:
        return {"kind": "groups", "states": list(features.groups), "groups": list(features.groups.values())}
    if type(features) is FeatureTable:
        return {"kind": "table", "states": features.states.labels, "names": features.names, "matrix": features.matrix}
    return {"kind": "own"}


def rebuild_features(described: Fields, own: Features | None, file_name: str) -> Features | None:
    arguments = dict(described)
    kind = arguments.pop("kind")
    if kind in _BY_ARGUMENTS:
        return _BY_ARGUMENTS[kind][0](**arguments)
    match kind:
        case "lookup":
            return None
        case "identity":
            return "identity"
        case "matrix":
            return sp.csr_array(arguments["matrix"])
        case "groups":
            return Aggregation(dict(zip(arguments["states"], arguments["groups"], strict=True)))
        case "table":
            return FeatureTable.of_matrix(**arguments)
    if own is None:
        raise InputError(f"{file_name} was saved with features of your own. Pass them again: load(path, features=…).")
    return own
