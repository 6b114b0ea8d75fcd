"""The standard classes of LAS 1.4, and the one colour that each class has everywhere."""

import colorsys
import re
import unicodedata
from collections.abc import Collection, Mapping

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
    19: "overhead structure",
    20: "ignored ground",
    21: "snow",
    22: "temporal exclusion",
}
UNCLASSIFIED, GROUND = 1, 2
VEGETATION = (3, 4, 5)
LOW_NOISE, HIGH_NOISE = NOISE = (7, 18)
USER_CODES = range(64, 256)  # those between are reserved

_COMMON_NAMES = {
    2: ("terrain", "bare earth", "bare ground"),
    3: ("grass", "low veg"),
    4: ("shrub", "bush", "medium veg", "med veg"),
    5: ("tree", "vegetation", "forest", "canopy", "high veg"),
    6: ("roof", "house"),
    7: ("noise", "low point"),
    9: ("river", "lake"),
    10: ("railway", "railroad"),
    11: ("road", "street"),
    13: ("shield wire", "guard wire"),
    14: ("wire", "conductor", "power line", "powerline"),
    15: ("pylon", "tower"),
    16: ("insulator",),
    17: ("bridge",),
}
_CODE_OF_NAME = {name: code for code, official in ASPRS.items() for name in (official, *_COMMON_NAMES.get(code, ()))}

NO_CLASS_COLOUR = "#c8c8c8"
_USUAL_COLOURS = {
    **{1: "#9aa0a8", 2: "#b98b56", 3: "#c4e07a", 4: "#6fbf4a", 5: "#1f7a3d", 6: "#d9483b", 7: "#ff2fd0"},
    **{9: "#2f7fd6", 10: "#6b4a2f", 11: "#555b66", 13: "#f7e58c", 14: "#f2c500", 15: "#f28a1e", 16: "#b55a00"},
    **{17: "#7d63b8", 18: "#a800a0", 19: "#c98bb9", 20: "#2aa9c9", 21: "#cfeaf7", 22: "#8c7f99"},
}
# For other classes. They are unlike each other, and unlike the commonest of the above.
_PALETTE = (
    *("#3b4cc0", "#f5a3c7", "#19c3d6", "#8e2a6b", "#ffd23f", "#9b7bf0", "#0d5c63", "#ff9b6a"),
    *("#25215e", "#a6a220", "#8fd3f4", "#5ee0a8", "#c23fb0", "#7a2e12", "#6f8fa8", "#e8d5a8"),
)
_HUE_STEP = 0.618  # the golden ratio keeps any number of further hues apart


def plain(name: str) -> str:
    """A name in the form that is compared: in lower case, with single spaces for dashes, and with no full stop."""
    return " ".join(re.sub(r"[-_]|\.\s*$", " ", unicodedata.normalize("NFKC", name)).casefold().split())


def singulars(name: str) -> set[str]:
    """A plain name, and what it may be the plural of."""
    return {name, name.removesuffix("s"), re.sub(r"(?<=[sxh])es$", "", name), re.sub(r"ies$", "y", name)}


def standard_code(name: str) -> int | None:
    return next((_CODE_OF_NAME[each] for each in sorted(singulars(plain(name))) if each in _CODE_OF_NAME), None)


def names_to_show(codes: Collection[int], names: Mapping[int, str], are_standard: bool) -> dict[int, str]:
    """Each code's own name or, if the codes are those of LAS, its standard one; or else ""."""
    return {code: names.get(code) or (ASPRS.get(code, "") if are_standard else "") for code in codes}


def title_of(code: int, names: Mapping[int, str]) -> str:
    return f"{code} {names.get(code) or ''}".strip()


def class_colours(names: Mapping[int, str]) -> dict[int, str]:
    """By its code. A class with a common name has that name's colour, unless the name's own code is there too."""
    colours = {}
    for code, name in names.items():
        standard = standard_code(name)
        colours[code] = _colour_of(code if standard is None or standard in names else standard)
    return colours


def _colour_of(code: int) -> str:
    if code in _USUAL_COLOURS:
        return _USUAL_COLOURS[code]
    if code < USER_CODES.start + len(_PALETTE):
        return _PALETTE[code % len(_PALETTE)]
    rgb = colorsys.hsv_to_rgb(h=code * _HUE_STEP % 1, s=0.6, v=0.85)
    return "#" + bytes(round(255 * band) for band in rgb).hex()
