"""The features, by name. This is the one place that says which there are, and in what order.

They come in tables of sixteen columns, the width of a kernel's vector. A feature's name is its table's and its
column's, as in `level2.scatter`. A model stores the names, so tables and columns may be added or reordered.
"""

from collections.abc import Sequence
from typing import NamedTuple

from fewpoint.ops.simd import WIDTH
from fewpoint.spatial.attributes import USUAL

LEVELS = 6  # the cells of each are twice as wide as those of the last

# What a scan measured besides position, and the attribute that each is made from.
ATTRIBUTE_OF_CHANNEL = {
    "light": "colour",
    "redness": "colour",
    "yellowness": "colour",
    "intensity": "intensity",
    "multiple_returns": "returns",
    "not_last_return": "returns",
}
CHANNELS = tuple(ATTRIBUTE_OF_CHANNEL)

# Of a cell's sixteen nearest cells, from their covariance.
SHAPE_COLUMNS = (
    "axis_ratio",  # the second principal axis over the first
    "scatter",  # the third over the first
    "normal_z",
    "verticality",  # the first axis's z, as far as the shape is a line
    "thickness",  # log2 of the third axis
    "radius",  # log2 of the total variance
    "lift",  # the cell's offset from the mean, upwards
    "bulge",  # and along the normal
    "rise",  # the share of the spread that is vertical
    *CHANNELS,  # their means
    "texture",  # the spread of the light
)

# A cell's height above a surface, on a logarithmic scale. A digit is the level of the columns that make the surface.
HEIGHT_COLUMNS = (
    *("terrain", "terrain3", "terrain5"),
    *("low1", "low2", "low4", "low6"),  # the lowest point nearby
    *("open1", "open3"),  # the highest of the lowest points nearby: a morphological opening
    *("high1", "high2", "high3", "high4", "high5", "high6"),  # the highest point nearby
    "span",  # from the bottom to the top of the cell's own column
)

# Of a smooth segment. Each is mapped to the column that it is taken from.
SEGMENT_SHAPE = {"axis_ratio": "axis_ratio", "scatter": "scatter", "size": "radius"}  # of the segment as a whole
SEGMENT_MEAN_SHAPE = {"normal_z": "normal_z", "roughness": "scatter", "spacing": "radius"}  # means over its cells
SEGMENT_MEAN_SHAPE |= {name: name for name in CHANNELS}
SEGMENT_MEAN_HEIGHT = ("terrain", "span", "high3")
SEGMENT_COLUMNS = (*SEGMENT_SHAPE, *SEGMENT_MEAN_SHAPE, *SEGMENT_MEAN_HEIGHT, "top")  # top: its highest terrain height

# Of what surrounds a cell of level 2 or 4.
SURROUNDING_LEVELS = (2, 4)
POOLED_SHAPE = ("thickness", "scatter", "normal_z", "verticality", "texture")
COLUMN_SHAPE = ("thickness", "scatter", "normal_z")
SURROUNDING_COLUMNS = (
    *POOLED_SHAPE,  # means over the base cells in it and in its nearest neighbours
    "size",  # and of their coarse segments' size
    "terrain",
    "terrain_spread",  # the standard deviation of their heights
    "rank",  # the share of its column's base cells that lie below it
    "occupancy",  # log2 of the number of cells in its column
    "fill",  # the share of the column's height that they take up
    "terrain_column",  # the mean height of the column's base cells
    "top",  # and the greatest
    *(f"column_{name}" for name in COLUMN_SHAPE),
)
SURROUNDING_TABLES = tuple(f"around{level}" for level in SURROUNDING_LEVELS)

TABLES = {
    "height": HEIGHT_COLUMNS,
    **{f"level{level}": SHAPE_COLUMNS for level in range(LEVELS)},
    "fine": SEGMENT_COLUMNS,
    "coarse": SEGMENT_COLUMNS,
    **dict.fromkeys(SURROUNDING_TABLES, SURROUNDING_COLUMNS),
}
FIELD_TABLES = ("field", "segment_field")  # a cell's and a fine segment's means of the fields that the user named


class Feature(NamedTuple):
    table: str
    column: str

    @classmethod
    def named(cls, name: str) -> "Feature":
        table, _, column = name.partition(".")
        return cls(table, column)

    @property
    def level(self) -> int | None:
        """Of a shape."""
        return int(self.table.removeprefix("level")) if self.table.startswith("level") else None

    @property
    def attribute(self) -> str | None:
        """The one that it is made from, or None if it is made from positions alone."""
        if self.table in FIELD_TABLES:
            return self.column
        return "colour" if self.column == "texture" else ATTRIBUTE_OF_CHANNEL.get(self.column)


def field_groups(attributes: Sequence[str]) -> list[list[str]]:
    """The fields that the user named, in groups that each fill a table."""
    fields = [name for name in attributes if name not in USUAL]
    fields += [f"(unused {number})" for number in range(-len(fields) % WIDTH)]
    return [fields[start : start + WIDTH] for start in range(0, len(fields), WIDTH)]


def feature_names(attributes: Sequence[str]) -> list[str]:
    """In order, for an extractor that reads these attributes."""
    tables = [*TABLES.items(), *((table, group) for group in field_groups(attributes) for table in FIELD_TABLES)]
    return [f"{table}.{column}" for table, columns in tables for column in columns]
