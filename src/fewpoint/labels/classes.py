"""Names and colours of classes."""

import colorsys

ASPRS = {
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    7: "low noise",
    9: "water",
    10: "rail",
    11: "road surface",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    18: "high noise",
}
LOW_NOISE, HIGH_NOISE = NOISE = (7, 18)

# Okabe and Ito's colours, then Paul Tol's muted ones: both sets are made for colour-blind readers.
PALETTE = (
    *("#e69f00", "#009e73", "#0072b2", "#cc79a7", "#f0e442", "#56b4e9", "#d55e00"),
    *("#332288", "#999933", "#882255", "#44aa99", "#ddcc77", "#117733", "#aa4499"),
)


def class_colour(position: int) -> str:
    """The colour of the class at that position in a list."""
    if position < len(PALETTE):
        return PALETTE[position]
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(position * 0.618 % 1, 0.6, 0.85)).hex()
