"""PLY, as text or binary. Faces, other elements and the vertices' lists are carried over as they were."""

from fewpoint.io.formats.ply.reader import chunks
from fewpoint.io.formats.ply.writer import write

__all__ = ["chunks", "write"]
