"""Shapes in plan as examples. They label the surface that is seen from above, away from a polygon's edge."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyproj
import shapely

from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import FileError, InputError, blaming, warn
from fewpoint.io import coordinates, formats
from fewpoint.io.formats.layers import Layer
from fewpoint.labels import policy
from fewpoint.labels.legend import Legend
from fewpoint.pipeline.cutouts import spacing_of
from fewpoint.pipeline.example_files import ExampleFile, ExampleReader
from fewpoint.pipeline.jobs import coordinates_stated, meridian_for
from fewpoint.spatial.lattice import codes_of
from fewpoint.spatial.positions import working_positions

_MOST_SHAPES_A_CLASS = 500  # that are used, of those that meet the scans

# Lengths are in spacings of the scan.
_POINT_RADIUS, _LINE_RADIUS = 2.0, 1.0
_MARGIN, _MARGIN_METRES = 4.0, 1.5  # that are left out along a polygon's edge: the greater of the two
_MOST_MARGIN = 0.35  # of the width of a long polygon, and half as much of a square one's
_COLUMN = 2.0  # the width of the columns whose tops are the surface
_UNDER_OWN_TOP, _UNDER_NEXT_TOP = 2.0, 5.0  # how far a point may lie under a top and be seen, as on a steep roof

_PEEK_POINTS = 50_000
_DEGREES = (-360, -90, 360, 90)


class Shapes(NamedTuple):
    """Those of one layer that have a class."""

    path: Path
    shapes: np.ndarray
    codes: np.ndarray
    crs: str | None

    @classmethod
    def of(cls, path: Path, layer: Layer, legend: Legend, whole_class: str | None = None) -> "Shapes":
        with blaming(path):
            names = np.full(len(layer.shapes), whole_class, object) if layer.classes is None else layer.classes
            codes = legend.encode(names)
        kept = (codes >= 0) & ~shapely.is_missing(layer.shapes) & ~shapely.is_empty(layer.shapes)
        if not kept.any():
            raise FileError(path, "it holds no shape that has a class")
        return cls(path, layer.shapes[kept], codes[kept], layer.crs)

    def in_system(self, crs_info: coordinates.CrsInfo | None) -> np.ndarray:
        """The shapes in a scan's coordinates. Where either side has no CRS, they are taken to share one."""
        if self.crs is None or crs_info is None:
            return self.shapes
        box = shapely.total_bounds(self.shapes)
        if pyproj.CRS(self.crs).is_geographic and not shapely.box(*_DEGREES).covers(shapely.box(*box)):
            return self.shapes  # GeoJSON is said to be in degrees, whatever it holds
        try:
            transformer = _transformer(self.crs, crs_info.definition or crs_info.name)
        except pyproj.exceptions.ProjError:
            raise FileError(self.path, "its CRS cannot be converted to that of the scans") from None
        return shapely.transform(self.shapes, lambda places: np.stack(transformer.transform(*places.T), axis=1))


class _Extent(NamedTuple):
    scan: ExampleFile
    box: np.ndarray  # the low x and y, and the high
    crs_info: coordinates.CrsInfo | None


def place_shapes(
    layers: Sequence[Shapes], scans: Sequence[ExampleFile], reader: ExampleReader, crs: str | None
) -> list[ExampleFile]:
    """The scans that the shapes lie on, as examples. `crs` is that of those that state none.

    A layer that labels no point is refused.
    """
    stated = coordinates.CrsInfo.parse(f"EPSG:{crs}" if crs.isdecimal() else crs) if crs else None
    if crs and stated is None:
        raise InputError(f"--crs takes a code such as EPSG:25832, or WKT; not {crs!r}")
    extents = [each if _has_crs(each.crs_info) else each._replace(crs_info=stated) for each in _extents(scans)]
    met = [_meetings(layer, extents) for layer in layers]
    n_labelled = np.zeros(len(layers), int)
    holding = []
    for number, extent in enumerate(extents):
        own = [each[number] for each in met]
        if not any(len(codes) for _, codes in own):
            continue
        file = ExampleFile(extent.scan.path, extent.scan.unit, _TopSurface(extent.scan, own, n_labelled))
        reader.survey(file)
        if max(file.tally.counts, default=-1) >= 0:
            holding.append(file)
        else:
            reader.discard(file)
    found = {code for file in holding for code in file.tally.counts}
    for layer, count in zip(layers, n_labelled, strict=True):
        if not count:
            raise _missing(layer, extents)
        for code in sorted(set(layer.codes.tolist()) - found):
            warn(f"{layer.path}: no shape of class {reader.legend.names.get(code, code)} lies on a point of the scans")
    return holding


def _has_crs(crs_info: coordinates.CrsInfo | None) -> bool:
    """A whole one, and not only a unit."""
    return crs_info is not None and crs_info.to_wkt() is not None


def _extents(scans: Sequence[ExampleFile]) -> Iterator[_Extent]:
    """Among several scans, a bad one is passed over."""
    for scan in scans:
        try:
            corners: list[Any] = []
            for cloud in _usable_chunks(scan, _PEEK_POINTS):
                corners.append(cloud.bounds())
                if len(corners) == 1 and (stated := _stated_bounds(cloud)) is not None:
                    corners = [stated]
                    break
        except FileError as error:
            if len(scans) == 1:
                raise
            warn(f"not searched for the examples: {error}")
            continue
        if corners:
            plan = np.concatenate(corners)[:, :2]
            yield _Extent(scan, np.append(plan.min(axis=0), plan.max(axis=0)), cloud.crs_info)


def _stated_bounds(start: Cloud) -> np.ndarray | None:
    """Those in a LAS header, if they hold the file's first points. That saves reading the rest."""
    if not policy.is_las(start):
        return None
    header = start.source.envelope.header
    low, high = start.bounds()  # type: ignore[misc]
    is_sound = (header.mins - header.scales <= low)[:2].all() and (high <= header.maxs + header.scales)[:2].all()
    return np.array([header.mins, header.maxs]) if is_sound else None


def _usable_chunks(scan: ExampleFile, size: int = formats.CHUNK_POINTS) -> Iterator[Cloud]:
    for cloud in formats.chunks(scan.path, size):
        usable = policy.is_usable(cloud)
        if usable.any():
            yield coordinates_stated(cloud if usable.all() else cloud.select(usable), scan.unit)


def _meetings(layer: Shapes, extents: Sequence[_Extent]) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each scan: the shapes that meet its box, in its coordinates, and their codes."""
    systems = {extent.crs_info for extent in extents}
    trees = {system: shapely.STRtree(layer.in_system(system)) for system in systems}
    near = [trees[extent.crs_info].query(shapely.box(*extent.box)) for extent in extents]
    candidates = np.random.default_rng(0).permutation(np.unique(np.concatenate([np.empty(0, int), *near])))
    is_used = np.zeros(len(layer.codes), bool)
    for code in np.unique(layer.codes):
        is_used[candidates[layer.codes[candidates] == code][:_MOST_SHAPES_A_CLASS]] = True
    used = [np.sort(numbers[is_used[numbers]]) for numbers in near]
    return [(trees[each.crs_info].geometries[own], layer.codes[own]) for each, own in zip(extents, used, strict=True)]


def _missing(layer: Shapes, extents: Sequence[_Extent]) -> FileError:
    if not extents:
        return FileError(layer.path, "there is no scan for its shapes to lie on")
    boxes = np.array([extent.box for extent in extents])
    of_scans = np.append(boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0))
    crs_info = extents[0].crs_info
    of_shapes = shapely.total_bounds(layer.in_system(crs_info))
    if not np.isfinite(of_shapes).all():
        of_shapes = shapely.total_bounds(layer.shapes)
    cause = f"its shapes label no point: they span {_in_words(of_shapes)}, and the scans {_in_words(of_scans)}"
    if layer.crs is not None and crs_info is None:
        cause += "; the scans state no CRS, so give it with --crs"
    return FileError(layer.path, cause)


def _in_words(box: np.ndarray) -> str:
    return f"x {box[0]:.10g} to {box[2]:.10g}, y {box[1]:.10g} to {box[3]:.10g}"


@lru_cache(16)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(pyproj.CRS(source).to_2d(), pyproj.CRS(target).to_2d(), always_xy=True)


class _TopSurface:
    """The `LabelsByPosition` of one scan. It reads the scan once, to find what is on top within the shapes."""

    def __init__(
        self, scan: ExampleFile, layers: Sequence[tuple[np.ndarray, np.ndarray]], n_labelled: np.ndarray
    ) -> None:
        self._codes = np.concatenate([codes for _, codes in layers])
        self._layer = np.repeat(np.arange(len(layers)), [len(codes) for _, codes in layers])
        self._n_labelled = n_labelled  # of each layer, which this adds to
        self._columns, self._tops = np.empty(0, np.int64), np.empty(0)
        for number, cloud in enumerate(_usable_chunks(scan)):
            if number == 0:
                self._prepare(cloud, np.concatenate([shapes for shapes, _ in layers]))
            xyz = self._working(cloud.xyz)
            self._raise_tops(xyz[_members(self._areas, xyz)[0]])

    def __call__(self, xyz: np.ndarray) -> np.ndarray:
        """A point that two classes claim teaches neither."""
        xyz = self._working(xyz)
        points, shapes = _members(self._areas, xyz)
        seen = self._is_seen(xyz[points])
        points, shapes = points[seen], shapes[seen]
        self._n_labelled += np.bincount(self._layer[shapes], minlength=len(self._n_labelled))
        labels = np.full(len(xyz), UNLABELLED)
        labels[points] = self._codes[shapes]
        labels[points[labels[points] != self._codes[shapes]]] = UNLABELLED
        return labels

    def _prepare(self, start: Cloud, shapes: np.ndarray) -> None:
        self._crs_info, self._meridian = start.crs_info, meridian_for(start)
        self._spacing = spacing_of(self._working(start.xyz))
        margin = max(_MARGIN * self._spacing, _MARGIN_METRES if start.crs_info else 0)
        shapes = shapely.transform(shapes, lambda plan: self._working(np.pad(plan, ((0, 0), (0, 1))))[:, :2])
        self._areas = _areas_to_label(shapes, self._spacing, margin)
        shapely.prepare(self._areas)

    def _working(self, xyz: np.ndarray) -> np.ndarray:
        return working_positions(xyz, self._crs_info, "z", coordinates.units_of(self._crs_info), self._meridian)

    def _places(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz[:, :2] // (_COLUMN * self._spacing)).astype(np.int64)

    def _raise_tops(self, xyz: np.ndarray) -> None:
        self._columns, column = np.unique(np.append(self._columns, codes_of(self._places(xyz))), return_inverse=True)
        heights = np.append(self._tops, xyz[:, 2])
        self._tops = np.full(len(self._columns), -np.inf)
        np.maximum.at(self._tops, column, heights)

    def _is_seen(self, xyz: np.ndarray) -> np.ndarray:
        places = self._places(xyz)
        seen = np.ones(len(xyz), bool)
        for step in np.ndindex(3, 3) if len(self._columns) else ():
            codes = codes_of(places + step - 1)
            column = np.searchsorted(self._columns, codes).clip(max=len(self._columns) - 1)
            depth = (_UNDER_OWN_TOP if step == (1, 1) else _UNDER_NEXT_TOP) * self._spacing
            seen &= (self._columns[column] != codes) | (xyz[:, 2] >= self._tops[column] - depth)
        return seen


def _areas_to_label(shapes: np.ndarray, spacing: float, margin: float) -> np.ndarray:
    """Points and lines are widened, and polygons are shrunk, since footprints are rarely exact."""
    shapes = shapely.make_valid(shapes)
    widths = 2 * shapely.area(shapes) / np.maximum(shapely.length(shapes), spacing)
    inwards = np.minimum(margin, _MOST_MARGIN * widths)
    outwards = spacing * np.where(shapely.get_dimensions(shapes) == 0, _POINT_RADIUS, _LINE_RADIUS)
    return shapely.buffer(shapes, np.where(widths > 0, -inwards, outwards))


def _members(areas: np.ndarray, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a point and an area that holds it."""
    order = np.argsort(xyz[:, 0])
    x, y = xyz[order, 0], xyz[order, 1]
    points, holders = [np.empty(0, int)], [np.empty(0, int)]
    for number, (x0, y0, x1, y1) in enumerate(np.nan_to_num(shapely.bounds(areas), nan=np.inf)):
        first, last = np.searchsorted(x, [x0, x1])
        near = first + np.flatnonzero((y[first:last] >= y0) & (y[first:last] <= y1))
        points.append(order[near[shapely.contains_xy(areas[number], x[near], y[near])]])
        holders.append(np.full(len(points[-1]), number))
    return np.concatenate(points), np.concatenate(holders)
