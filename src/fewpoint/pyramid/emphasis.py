"""How much each feature counts, before the labels have a say.

With one dab a class the labels cannot tell which features matter, so these shares decide most of the result. They
are one table for all scans: a weight for each kind of feature, times one for the table that it is in.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fewpoint.pyramid.channels import SOURCE_OF
from fewpoint.pyramid.config import PyramidConfig
from fewpoint.pyramid.description import column_names

KINDS = {
    **{"scatter": 3, "roughness": 2, "spacing": 2, "span": 4, "breadth": 1.5, "flatness": 1.25},
    **{"thickness": 0.5, "radius": 0.75, "bulge": 0.5},
    **{"light": 2, "redness": 3, "yellowness": 3, "texture": 1.5, "intensity": 0.5, "split": 1, "passed": 8},
}
TABLES = {
    "height": 0.75,
    "level0": 2,
    "level1": 0.75,
    "level2": 1,
    "level3": 0.75,
    "level4": 0.75,
    "level5": 1,
    "fine": 1,
    "coarse": 2.5,
}
OWN = {("height", "terrain"): 50, ("height", "span"): 1}
# Another object of a class has the same posture and height, but seldom the same colour or surroundings.
FOR_OBJECTS = {
    **{"flatness": 6, "uprightness": 2, "height": 4, "high3": 6, "level5": 0.4, "level4": 0.6},
    **{"light": 0.5, "redness": 0.15, "yellowness": 0.15, "scatter": 0.5, "spacing": 0.3, "span": 0.25},
}
FIELD = 20  # the user named it, so it matters


def emphasis(config: PyramidConfig, sources: Sequence[str], usable: Collection[str]) -> np.ndarray:
    """A weight for each feature of a description with `sources`; 0 for those that need one that is not `usable`."""

    def weight(table: str, name: str) -> float:
        if table.startswith("field"):
            return FIELD * (name in usable)
        source = "colour" if name == "texture" else SOURCE_OF.get(name)
        unused = (
            (source is not None and source not in usable)
            or (not config.context and table.startswith("level") and table > "level1")
            or (not config.terrain and name.startswith(("terrain", "top")))
            or (not config.segments and table in ("fine", "coarse"))
        )
        if unused or config.emphasis == "even":
            return not unused
        usual = OWN.get((table, name), KINDS.get(name, 1) * TABLES[table])
        return usual * (FOR_OBJECTS.get(name, 1) * FOR_OBJECTS.get(table, 1) if config.emphasis == "objects" else 1)

    return np.array([weight(*column) for column in column_names(sources)], float)
