"""Delimited text. Cells that did not change are written back as they were typed."""

from fewpoint.formats.text.reader import chunks
from fewpoint.formats.text.writer import write

__all__ = ["chunks", "write"]
