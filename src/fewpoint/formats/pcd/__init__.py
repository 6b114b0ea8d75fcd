"""PCD, the format of the Point Cloud Library (PCL), as text, binary or compressed."""

from fewpoint.formats.pcd.reader import chunks
from fewpoint.formats.pcd.writer import write

__all__ = ["chunks", "write"]
