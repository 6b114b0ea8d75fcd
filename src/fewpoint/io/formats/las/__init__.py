"""LAS, LAZ and COPC. laspy describes the point formats and lazrs compresses; all else is carried over byte for byte."""

from fewpoint.io.formats.las.reader import chunks, of_records
from fewpoint.io.formats.las.upgrade import upgraded
from fewpoint.io.formats.las.writer import rehearse, write

__all__ = ["chunks", "of_records", "rehearse", "upgraded", "write"]
