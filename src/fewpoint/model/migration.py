"""Bringing a model that an earlier release stored up to the present version."""

import numpy as np

from fewpoint.io.archive import Arrays, Header

# Version 1 stored no names of features. These are its columns in their order, whatever the present ones are.
_LOOKS = "light redness yellowness intensity multiple_returns not_last_return"
_HEIGHTS = "terrain terrain3 terrain5 low1 low2 low4 low6 open1 open3 high1 high2 high3 high4 high5 high6 span"
_SHAPES = f"axis_ratio scatter normal_z verticality thickness radius lift bulge rise {_LOOKS} texture"
_SEGMENTS = f"axis_ratio scatter size normal_z roughness spacing {_LOOKS} terrain span high3 top"
_TABLES = {
    "height": _HEIGHTS,
    **{f"level{level}": _SHAPES for level in range(6)},
    "fine": _SEGMENTS,
    "coarse": _SEGMENTS,
}
_FIELDS_A_TABLE = 16

# Version 2 also stored the tuned constants of a classifier that is gone.
_LASTING_SETTINGS = {"waves", "context", "terrain", "segments", "emphasis"}
_LASTING_SETTINGS |= {"relevance", "dabs", "refits", "priors", "smoothing"}
_TOUCHING, _FAR_APART = 5, 1e6  # voxels


def upgraded(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A model's header and arrays, as the present version has them."""
    if header["version"] == 1:
        # With no profiles of its examples, the model takes every scan's density and attributes as they come.
        features = _version_1_features(header["learned_from"]) if header["method"] == "pyramid" else []
        header = header | {"version": 2, "features": features, "ignore": [], "up": "z", "noise": True, "profiles": 0}
        arrays = arrays | {"labelled_strays": np.empty((0, 3))}
    if header["version"] == 2:
        header = header | {"version": 3}
        if header["method"] == "pyramid":
            settings = {name: value for name, value in header["settings"].items() if name in _LASTING_SETTINGS}
            header, arrays = header | {"settings": settings}, _with_weighted_sample(arrays)
    if header["version"] == 3:
        header = header | {"version": 4}
        if header["method"] == "pyramid":
            arrays = {name: array for name, array in arrays.items() if name != "trees.depth"}
            arrays["leanings"] = np.zeros(len(header["classes"]), np.float32)
    return header, arrays


def _with_weighted_sample(arrays: Arrays) -> Arrays:
    """The regression is kept as it is. Its sample had the classes balanced, and places where patches now are."""
    features, classes = arrays["sample.labelled"], arrays["sample.classes"]
    weights = (arrays["sample.dabs"] / np.bincount(classes)[classes]).astype(np.float32)
    upgraded = {name: array for name, array in arrays.items() if not name.startswith("sample.")}
    for name, array in ("features", features), ("classes", classes), ("weights", weights):
        upgraded |= {f"labelled.{name}": array, f"anchors.{name}": array[:0]}
    upgraded["blending"] = np.zeros(3)  # no trees, and no pooling over segments
    return upgraded | {"unlabelled": arrays["sample.unlabelled"], "patches": _patches(classes, arrays["sample.places"])}


def _patches(classes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """A place is a tile's number and a position. A patch is the cells of one class and tile that touch."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    class_and_tile = np.c_[classes, places[:, 0]] * _FAR_APART
    pairs = KDTree(np.c_[class_and_tile, places[:, 1:]]).query_pairs(_TOUCHING, output_type="ndarray")
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(classes),) * 2)
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _version_1_features(learned_from: list[str]) -> list[str]:
    names = [f"{table}.{column}" for table, columns in _TABLES.items() for column in columns.split()]
    fields = [name for name in learned_from if name not in ("colour", "intensity", "returns")]
    fields += [f"(unused {number})" for number in range(-len(fields) % _FIELDS_A_TABLE)]
    for start in range(0, len(fields), _FIELDS_A_TABLE):
        for table in ("field", "segment_field"):
            names += [f"{table}.{name}" for name in fields[start : start + _FIELDS_A_TABLE]]
    return names
