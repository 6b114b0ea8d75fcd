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


def upgraded(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A model's header and arrays, as the present version has them."""
    if header["version"] == 1:
        # With no profiles of its examples, the model takes every scan's density and attributes as they come.
        features = _version_1_features(header["learned_from"]) if header["method"] == "pyramid" else []
        header = header | {"version": 2, "features": features, "ignore": [], "up": "z", "noise": True, "profiles": 0}
        arrays = arrays | {"labelled_strays": np.empty((0, 3))}
    return header, arrays


def _version_1_features(learned_from: list[str]) -> list[str]:
    names = [f"{table}.{column}" for table, columns in _TABLES.items() for column in columns.split()]
    fields = [name for name in learned_from if name not in ("colour", "intensity", "returns")]
    fields += [f"(unused {number})" for number in range(-len(fields) % _FIELDS_A_TABLE)]
    for start in range(0, len(fields), _FIELDS_A_TABLE):
        for table in ("field", "segment_field"):
            names += [f"{table}.{name}" for name in fields[start : start + _FIELDS_A_TABLE]]
    return names
