"""E57, read only. Its scans are posed and joined, and `point_source_id` tells them apart.

Colour and intensity are stretched from the limits that each scan states to 16 bits, as PDAL does.
"""

from fewpoint.io.formats.e57.reader import chunks

__all__ = ["chunks"]
