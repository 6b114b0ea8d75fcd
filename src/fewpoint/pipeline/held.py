"""A small scan that is its own example. It is read once, and its features are made once.

This only saves time: a run that is resumed, or that is on a cluster, holds nothing and gives the same labels.
"""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.io import files, formats
from fewpoint.io.formats import las
from fewpoint.model.model import ExtractedTile
from fewpoint.pipeline import store
from fewpoint.spatial.tiles import Tile

HELD_POINTS = 3_000_000  # of all examples together. The rest go through scratch disk.

_COMPARED = 101  # one point in so many shows whether both were brought to the same working positions


class HeldScan:
    """What learning has left of the one scan of a job. Until then, and if it is no example, it holds nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = files.stamp_of(path)
        self._chunks: list[Cloud] | None = None
        self._whole: tuple[Tile, ExtractedTile] | None = None

    @property
    def chunks(self) -> list[Cloud] | None:
        """With all their fields."""
        return self._chunks if files.stamp_of(self.path) == self._stamp else None

    def read(self, fields: Collection[str]) -> Iterator[Cloud]:
        """The chunks with at least these fields. If they are few, they are held."""
        if self.chunks is not None:
            yield from self.chunks
            return
        is_large = formats.is_las(self.path) and las.chunk_starts(self.path, formats.CHUNK_POINTS)[-1] >= HELD_POINTS
        chunks: list[Cloud] = []
        n_points = 0
        for cloud in formats.chunks(self.path, fields=fields if is_large else None):
            n_points += len(cloud)
            chunks = [*chunks, cloud] if n_points <= HELD_POINTS and not is_large else []
            yield cloud
        self._chunks = chunks or None

    def keep_features(self, whole: Tile, extracted: ExtractedTile) -> None:
        self._whole = whole, extracted

    def take_features(self, tile: Tile, scan: store.Stored) -> ExtractedTile | None:
        """Those of a tile from scratch disk, if it is all of the scan and is to be seen as it was when learning."""
        held, self._whole = self._whole, None
        if held is None:
            return None
        whole, (features, strays, context) = held
        if features is None or len(tile.cloud) != len(whole.cloud) or scan.conditions.has_other_attributes:
            return None
        if (tile.attributes, tile.white, tile.spacing) != (whole.attributes, whole.white, whole.spacing):
            return None
        order = scan.order()
        if not np.array_equal(whole.cloud.xyz[order[::_COMPARED]], tile.cloud.xyz[::_COMPARED]):
            return None
        in_order = features._replace(row_of_point=features.row_of_point.take(order))
        return ExtractedTile(in_order, strays.take(order), context)
