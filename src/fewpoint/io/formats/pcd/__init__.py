"""PCD, the format of the Point Cloud Library (PCL), as text, binary or compressed."""

from fewpoint.io.formats.pcd.reader import chunks
from fewpoint.io.formats.pcd.writer import write

__all__ = ["chunks", "write"]
