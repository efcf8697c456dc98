"""Features as a saved learner holds them. Code is never stored, so the user's own must be passed again."""

import scipy.sparse as sp

from statevalue.errors import InputError
from statevalue.learners.features import Features, FeatureTable, Interpolation, TileCoding
from statevalue.storage.packing import Fields


def describe_features(features: Features | None) -> Fields:
    """A subclass of a map of ours is code of the user's too, so types must match exactly."""
    if features is None:
        return {"kind": "lookup"}
    if sp.issparse(features):
        return {"kind": "matrix", "matrix": features}
    if type(features) is Interpolation:
        return {"kind": "interpolation", "low": features.low, "high": features.high, "size": features.size}
    if type(features) is TileCoding:
        box = {"low": features.low, "high": features.high}
        grids = {"tiles": features.tiles, "tilings": features.tilings, "max_size": features.max_size}
        return {"kind": "tiles", **box, **grids}
    if type(features) is FeatureTable:
        return {"kind": "table", "states": features.states.labels, "names": features.names, "matrix": features.matrix}
    return {"kind": "own"}


def rebuild_features(described: Fields, own: Features | None, file_name: str) -> Features | None:
    arguments = dict(described)
    match arguments.pop("kind"):
        case "lookup":
            return None
        case "matrix":
            return sp.csr_array(arguments["matrix"])
        case "interpolation":
            return Interpolation(**arguments)
        case "tiles":
            return TileCoding(**arguments)
        case "table":
            return FeatureTable.of_matrix(**arguments)
    if own is None:
        raise InputError(f"{file_name} was saved with features of your own. Pass them again: load(path, features=…).")
    return own
