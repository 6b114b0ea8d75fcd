"""PCL keeps colour in one field of four bytes: alpha, red, green and blue. It may be declared a float."""

from collections.abc import Mapping

import numpy as np

from fewpoint.cloud import COLOUR
from fewpoint.io.formats.tabular import Columns

_SHIFTS = {"red": 16, "green": 8, "blue": 0, "alpha": 24}


def find(types: Mapping[str, np.dtype]) -> str | None:
    """The name of the field that holds the colour."""
    for name, dtype in types.items():
        if name.lower() in ("rgb", "rgba") and dtype.itemsize == 4 and not dtype.shape:
            return name
    return None


def bands_in(name: str) -> tuple[str, ...]:
    return (*COLOUR, "alpha") if name.lower() == "rgba" else COLOUR


def bits_of(values: np.ndarray) -> np.ndarray:
    """The four bytes, as PCL reads them: in a float, even one typed as a whole number, they are the float's own."""
    with np.errstate(over="ignore"):
        return values.astype("f4", copy=False).view("u4") if values.dtype.kind == "f" else values.astype("u4")


def unpack(bits: np.ndarray, bands: tuple[str, ...]) -> Columns:
    return {band: (bits >> _SHIFTS[band]).astype(np.uint8) for band in bands}


def pack(bands: Columns, bits: np.ndarray) -> np.ndarray:
    """`bits`, with the bytes of these bands replaced."""
    packed = bits.astype("<u4")
    own_bytes = packed.view(np.uint8).reshape(-1, 4)
    for band, values in bands.items():
        own_bytes[:, _SHIFTS[band] // 8] = values
    return packed
