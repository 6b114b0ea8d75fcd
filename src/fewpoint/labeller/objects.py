"""What one click takes: a smooth segment, or a whole object. Either reaches into the squares around the click."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from fewpoint.methods.pyramid.features.schema import HEIGHT_COLUMNS, SEGMENT_COLUMNS
from fewpoint.model.model import ExtractedTile
from fewpoint.pipeline.painting.features import batch_of
from fewpoint.spatial.voxels import SQUARE

_OFF_THE_GROUND = 2.2  # one and a half voxels, on the logarithmic scale of the features
_TOUCHING = 2  # voxels
_DIAGONAL = 1.8
# Segments end at the edges of squares. Two that touch there are one if they differ by less than this.
_ALIKE = {"normal_z": 0.15, "roughness": 0.15, "terrain": 1.0}


class Neighbourhood(NamedTuple):
    """The points that a click may take."""

    voxels: np.ndarray  # n x 3 positions, in voxels from a corner of a square
    heights: np.ndarray  # above the terrain
    segments: np.ndarray  # rows of `segment_looks`
    segment_looks: np.ndarray  # in units of what is alike

    @classmethod
    def of(cls, squares: Sequence[tuple[ExtractedTile, np.ndarray, np.ndarray]]) -> "Neighbourhood":
        """From each square's features, some of its points that are no strays, and the positions of those."""
        parts = []
        n_segments = 0
        for extracted, points, voxels in squares:
            assert extracted.features is not None
            batch, cells = batch_of(extracted), extracted.features.row_of_point[points]
            table, segment_of_cell = batch.segments
            looks = table[:, [SEGMENT_COLUMNS.index(name) for name in _ALIKE]] / list(_ALIKE.values())
            heights = batch.heights[cells, HEIGHT_COLUMNS.index("terrain")]
            parts.append((voxels, heights, n_segments + segment_of_cell[cells], looks))
            n_segments += len(table)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def segment_at(self, point: int) -> np.ndarray:
        """A mask."""
        within = self.voxels[:, :2] % SQUARE
        at_edge = np.flatnonzero(((within < _TOUCHING) | (within > SQUARE - _TOUCHING)).any(axis=1))
        pairs = at_edge[KDTree(self.voxels[at_edge]).query_pairs(_TOUCHING, output_type="ndarray")]
        squares = self.voxels[pairs, :2] // SQUARE
        pairs = self.segments[pairs[(squares[:, 0] != squares[:, 1]).any(axis=1)]]
        is_alike = (np.abs(self.segment_looks[pairs[:, 0]] - self.segment_looks[pairs[:, 1]]) < 1).all(axis=1)
        whole = _components(pairs[is_alike], len(self.segment_looks))[self.segments]
        return whole == whole[point]

    def object_at(self, point: int) -> np.ndarray:
        """A mask of all that hangs together above the ground. On the ground, it is the segment."""
        if self.heights[point] < _OFF_THE_GROUND:
            return self.segment_at(point)
        raised = np.flatnonzero(self.heights >= _OFF_THE_GROUND)
        boxes = np.floor(self.voxels[raised] / _TOUCHING).astype(np.int64)
        boxes -= boxes.min(axis=0)
        _, firsts, box = np.unique(np.ravel_multi_index(tuple(boxes.T), boxes.max(axis=0) + 1), True, True)
        pairs = KDTree(boxes[firsts], balanced_tree=False).query_pairs(_DIAGONAL, output_type="ndarray")
        whole = np.full(len(self.heights), -1)
        whole[raised] = _components(pairs, len(firsts))[box]
        return whole == whole[point]


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]
