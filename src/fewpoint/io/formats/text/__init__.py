"""Delimited text. Cells that did not change are written back as they were typed."""

from fewpoint.io.formats.text.reader import chunks
from fewpoint.io.formats.text.writer import write

__all__ = ["chunks", "write"]
