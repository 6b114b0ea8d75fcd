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
_HUE_STEP = 0.618  # the golden ratio keeps any number of further hues apart


def class_colour(position: int) -> str:
    """The colour of the class at that position in a list."""
    if position < len(PALETTE):
        return PALETTE[position]
    rgb = colorsys.hsv_to_rgb(h=position * _HUE_STEP % 1, s=0.6, v=0.85)
    return "#" + bytes(round(255 * band) for band in rgb).hex()
