"""LAS and LAZ. laspy interprets the header and the point records; all else is carried over byte for byte."""

from fewpoint.formats.las.reader import chunks, of_records
from fewpoint.formats.las.writer import write

__all__ = ["chunks", "of_records", "write"]
