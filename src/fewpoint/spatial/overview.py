"""What must be known of a whole scan before any tile of it is labelled. It is gathered chunk by chunk."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fewpoint._utils import colour
from fewpoint.cloud import Cloud, joined
from fewpoint.ops.simd import kernel
from fewpoint.spatial import attributes
from fewpoint.spatial.lattice import Box, Lattice, Squares, codes_of, places_of
from fewpoint.spatial.roofs import COLUMN, COLUMNS_A_SQUARE, LowestSurface, Roofs, find_roofs
from fewpoint.spatial.spacing import Spacing, measure_spacing
from fewpoint.spatial.voxels import SQUARE

_SAMPLE_POINTS = 50_000
# About the most from one patch and from one column, so that the crowd at a scanner's feet cannot fill the sample.
_PATCH_POINTS, _COLUMN_POINTS = 1000, 4000
_SURVEYED_COLUMNS = 3
_PATCH_COLUMNS = 2  # across a patch
_PATCHES_A_SQUARE = COLUMNS_A_SQUARE // _PATCH_COLUMNS


@dataclass(frozen=True)
class Overview:
    """The overview of a scan's chunks together is that of the whole scan."""

    lattice: Lattice
    n_points: int
    extremes: Cloud  # two rows: each field's least and greatest value
    depth_votes: np.ndarray  # for the depth of colour
    sample: Cloud  # evenly spread patches, as dense as the scan
    surface: LowestSurface
    fullest_square: int  # no square holds more points than this

    @classmethod
    def of(cls, cloud: Cloud, lattice: Lattice) -> "Overview":
        """Of at least one point in working positions, with only the fields of attributes."""
        columns = lattice.finer(COLUMNS_A_SQUARE).squares(cloud.xyz)
        votes = colour.depth_votes(cloud.colour_bands())
        surface = LowestSurface.of(cloud.xyz, columns)
        _, square = np.unique(codes_of(columns.places // COLUMNS_A_SQUARE), return_inverse=True)
        fullest = int(np.bincount(square, columns.counts).max())
        return cls(lattice, len(cloud), _extremes(cloud), votes, _sample_patches(cloud, columns), surface, fullest)

    @classmethod
    def merge(cls, overviews: Iterable["Overview"]) -> "Overview | None":
        """Of all their points together; None if there are none. It holds only a few of them at a time."""
        held: list[Overview] = []
        for overview in overviews:
            held.append(overview)
            waiting = sum(len(each.surface.codes) + len(each.sample) for each in held[1:])
            if waiting > len(held[0].surface.codes) + 8 * _SAMPLE_POINTS:
                held = [cls._merged(held)]
        return cls._merged(held) if held else None

    @classmethod
    def _merged(cls, overviews: Sequence["Overview"]) -> "Overview":
        if len(overviews) == 1:
            return overviews[0]
        lattice = overviews[0].lattice
        samples = joined([each.sample for each in overviews])
        return cls(
            lattice,
            sum(each.n_points for each in overviews),
            _extremes(joined([each.extremes for each in overviews])),
            np.sum([each.depth_votes for each in overviews], axis=0),
            _sample_patches(samples, lattice.finer(COLUMNS_A_SQUARE).squares(samples.xyz)),
            LowestSurface.merge([each.surface for each in overviews]),
            sum(each.fullest_square for each in overviews),
        )

    @property
    def voxel(self) -> float:
        return self.lattice.step / SQUARE

    @property
    def white(self) -> int:
        """The value of full colour."""
        return colour.depth_of(self.depth_votes)

    def varying(self, candidates: Sequence[str]) -> tuple[str, ...]:
        """Those of the attributes that the scan has, with more than one value."""
        return attributes.varying(self.extremes, candidates)

    @cached_property
    def width(self) -> int:
        """The squares across the scan, without those that hold only a few strays."""
        if not len(self.surface.codes):
            return 1
        squares, n_columns = np.unique(codes_of(places_of(self.surface.codes) // COLUMNS_A_SQUARE), return_counts=True)
        surveyed = n_columns >= min(_SURVEYED_COLUMNS, n_columns.max())
        return int(Box.around(places_of(squares[surveyed])).sides.max())

    @cached_property
    def roofs(self) -> Roofs | None:
        return find_roofs(self.surface, self.voxel)

    @property
    def plan_spacing(self) -> float:
        """That which the points would have if they covered their columns evenly, in one layer."""
        return float(COLUMN * self.voxel * np.sqrt(max(len(self.surface.codes), 1) / self.n_points))

    @cached_property
    def spacing(self) -> Spacing:
        spacing = measure_spacing(self.sample.xyz, self.voxel)
        patch_side = self.lattice.step / _PATCHES_A_SQUARE
        if spacing.median < patch_side / 2:
            return spacing
        # The patches hold about a point each, so the sample is the scan thinned at random.
        thinning = np.sqrt(len(self.sample) / self.n_points)
        return Spacing(*(float(thinning * each) for each in spacing))


def _extremes(cloud: Cloud) -> Cloud:
    extremes = Cloud(np.zeros((2, 3)))
    extremes.update({name: [np.fmin.reduce(each), np.fmax.reduce(each)] for name, each in cloud.fields.items()})
    return extremes


def _sample_patches(cloud: Cloud, columns: Squares) -> Cloud:
    """The points of the patches that come first in an order that depends only on their places."""
    codes, patch = np.unique(codes_of(columns.places // _PATCH_COLUMNS), return_inverse=True)
    x, y = places_of(codes).T
    turn_of_patch = (x * 0.7548776662 + y * 0.5698402910) % 1  # the plastic number's low-discrepancy sequence
    order = np.lexsort((patch, turn_of_patch[patch]))
    quotas = np.minimum(columns.counts[order], max(_COLUMN_POINTS, _SAMPLE_POINTS // len(order)))

    # A crowded patch gives fewer of its columns, which keeps it as dense as it is.
    starts_patch = np.append(True, np.diff(patch[order]) != 0)
    before = np.cumsum(quotas) - quotas
    before_in_patch = before - np.maximum.accumulate(before * starts_patch)
    quotas[before_in_patch >= max(_PATCH_POINTS, _SAMPLE_POINTS // len(codes))] = 0
    before = np.cumsum(quotas) - quotas
    quotas[np.maximum.accumulate(before * starts_patch) >= _SAMPLE_POINTS] = 0

    points = np.empty(quotas.sum() + 1, np.int64)
    _take_quotas(columns.of_point, quotas[np.argsort(order)], points)
    return cloud.select(points[:-1])


@kernel
def _take_quotas(column: np.ndarray, quotas: np.ndarray, points: np.ndarray) -> None:
    """The first points of each column, up to its quota. `points` has one spare place."""
    count = 0
    for point in range(len(column)):
        points[count] = point
        if quotas[column[point]] > 0:
            quotas[column[point]] -= 1
            count += 1
