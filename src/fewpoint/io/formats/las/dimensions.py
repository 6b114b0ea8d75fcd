"""The standard fields of a point record. Some have bytes of their own, and others share one as bits."""

from functools import cache
from typing import NamedTuple

import laspy
import numpy as np

DEGREES_A_STEP = 0.006  # of the scan angle, in the formats of LAS 1.4
WIDE_FORMATS = range(6, 11)  # whose classes run to 255


class BitField(NamedTuple):
    byte: str  # the record's column that holds it
    mask: int

    @property
    def lowest_bit(self) -> int:
        return self.mask & -self.mask

    def get(self, shared: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return np.floor_divide(shared & self.mask, self.lowest_bit, out=out)  # NumPy shifts bytes more slowly

    def set(self, points: np.ndarray, values: np.ndarray) -> None:
        others = points[self.byte] & (0xFF ^ self.mask)
        points[self.byte] = others | (values.astype(np.uint8) * self.lowest_bit)


@cache
def bit_fields(format_id: int) -> dict[str, BitField]:
    fields = laspy.point.dims.get_sub_fields_dict(format_id)
    return {name: BitField(byte, bits.mask) for name, (byte, bits) in fields.items()}


@cache
def standard(format_id: int) -> dict[str, laspy.DimensionInfo]:
    """All but X, Y and Z."""
    return {dimension.name: dimension for dimension in laspy.PointFormat(format_id).dimensions[3:]}


def upgrades(format_id: int) -> list[int]:
    """The formats of LAS 1.4 that hold all that this one does, the smallest first."""
    needed = standard(format_id).keys() - {"scan_angle_rank"}
    return [wide for wide in WIDE_FORMATS if needed <= standard(wide).keys()]
