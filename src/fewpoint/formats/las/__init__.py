"""LAS, LAZ and COPC. laspy describes the point formats and lazrs compresses; all else is carried over byte for byte."""

from fewpoint.formats.las.reader import chunks, of_records
from fewpoint.formats.las.writer import rehearse, write

__all__ = ["chunks", "of_records", "rehearse", "write"]
