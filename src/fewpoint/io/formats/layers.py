"""Reading shapes in plan: GIS layers, and sheets of points that have x and y but no z."""

import csv
import warnings
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewpoint._utils import extras
from fewpoint.cloud import check_one_label_field, names_labels, spelling
from fewpoint.errors import InputError, blaming
from fewpoint.io import files
from fewpoint.io.formats import tabular
from fewpoint.io.formats.kinds import is_text

SUFFIXES = (".gpkg", ".geojson", ".json", ".shp", ".fgb")
MOST_BYTES = 4 << 30

_DRIVERS = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb"}  # how each binary kind starts
_SEPARATORS = "\t;|, "
_HEADER_LINES = 20
_LONGEST_HEADER = 1 << 16
_LONGITUDE_LATITUDE = "EPSG:4326"


class Layer(NamedTuple):
    shapes: np.ndarray  # of shapely
    classes: np.ndarray | None  # a name or a code for each, as text; None if they were not asked for
    crs: str | None
    field: str | None  # that the classes were read from


class _Sheet(NamedTuple):
    header_line: int
    separator: str
    titles: list[str]
    axes: list[str]  # the titles of x and y


def is_layer(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or (is_text(path) and _sheet_of(path) is not None)


def read_layers(path: Path, field: str | None, whole_class: str | None = None) -> list[Layer]:
    """A file's layers, with the classes in `field`; or, if all of it is of one class, without."""
    files.check_readable(path)
    with blaming(path):
        extras.require("gis", "reading shapes")
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"the limit for shapes is {MOST_BYTES >> 30} GiB: clip them to the scans")
        if path.suffix.lower() in SUFFIXES:
            return _read_gis(path, field, whole_class)
        return [_read_sheet(path, field, whole_class is None)]


def _class_field(names: Sequence[str], chosen: str | None) -> str:
    """The user's choice, or the only field that is named like labels."""
    if chosen is not None:
        matches = [name for name in names if name == chosen] or [n for n in names if spelling(n) == spelling(chosen)]
    else:
        matches = [name for name in names if names_labels(name)]
        check_one_label_field(matches)
    if not matches:
        cause = f"no field named {chosen!r}" if chosen else "no field is named like a class"
        choices = f"--field, from {', '.join(names)}, or " if len(names) else ""
        raise InputError(f"{cause}: give the class with {choices}--class NAME=FILE")
    return matches[0]


def _read_gis(path: Path, field: str | None, whole_class: str | None) -> list[Layer]:
    import pyogrio

    source = _source(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's notes on measures, open rings and the like
            names = [name for name, geometry in pyogrio.list_layers(source) if geometry is not None]
            fields = {name: list(pyogrio.read_info(source, layer=name)["fields"]) for name in names}
            return [_read_layer(source, *each) for each in _chosen_layers(fields, field, whole_class)]
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, UnicodeError) as error:
        is_shapefile = path.suffix.lower() == ".shp"
        hint = "; a shapefile needs its .shx and .dbf beside it" if is_shapefile else ""
        raise InputError(f"not a GIS layer, or a damaged one{hint}") from error


def _source(path: Path) -> str:
    """GDAL picks its driver by a file's contents, and some drivers open other files or the network."""
    start = _DRIVERS.get(path.suffix.lower())
    if start is None:
        return f"GeoJSON:{path.absolute()}"
    with path.open("rb") as stream:
        if stream.read(len(start)) != start:
            raise InputError(f"not a {path.suffix.lower()} file, or a damaged one")
    return str(path.absolute())


def _chosen_layers(
    fields: dict[str, list[str]], field: str | None, whole_class: str | None
) -> list[tuple[str, str | None]]:
    """Each layer to read, and the field of its classes."""
    if not fields:
        raise InputError("it holds no shapes")
    if whole_class is not None:
        named = [name for name in fields if len(fields) == 1 or spelling(name) == spelling(whole_class)]
        if not named:
            raise InputError(f"it has several layers, and none is named {whole_class}: {', '.join(fields)}")
        return [(named[0], None)]
    chosen: list[tuple[str, str | None]] = []
    refusals = []
    for name, own_fields in fields.items():
        try:
            chosen.append((name, _class_field(own_fields, field)))
        except InputError as error:
            refusals.append(error)
    if not chosen:
        raise refusals[0]
    return chosen


def _read_layer(source: str, name: str, field: str | None) -> Layer:
    import pyogrio.raw
    import shapely

    meta, _, shapes, columns = pyogrio.raw.read(source, layer=name, columns=[field] if field else [], force_2d=True)
    classes = None
    if field is not None:
        classes = np.array(["" if value is None else str(value) for value in columns[0].tolist()], object)
    return Layer(shapely.from_wkb(shapes, on_invalid="fix"), classes, meta["crs"], field)


def _sheet_of(path: Path) -> _Sheet | None:
    """The header of a text file that names x and y, if it names no z."""
    if not path.is_file():
        return None
    with blaming(path), path.open(encoding="utf-8-sig", errors="replace") as stream:
        lines = stream.read(_LONGEST_HEADER).replace("\0", "").split("\n")[:_HEADER_LINES]
    sheet = None
    for (number, line), separator in product(enumerate(lines), _SEPARATORS):
        row = next(csv.reader([line.lstrip("#/ ")], delimiter=separator, skipinitialspace=True), [])
        titles = [title.strip() for title in row]
        if tabular.axis_names(titles):
            return None
        if axes := tabular.axis_names([*titles, "z"]):
            sheet = _Sheet(number, separator, titles, axes[:2])
    return sheet


def _read_sheet(path: Path, field: str | None, with_classes: bool) -> Layer:
    import shapely

    sheet = _sheet_of(path)
    assert sheet is not None
    x, y = sheet.axes
    field = _class_field([title for title in sheet.titles if title], field) if with_classes else None
    places, classes = [], []
    with path.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.reader(stream, delimiter=sheet.separator, skipinitialspace=True)
        try:
            for row in islice(rows, sheet.header_line + 1, None):
                if any(cell.strip() for cell in row):
                    places.append(_place(row, sheet.titles, x, y, rows.line_num))
                    classes.append(dict(zip(sheet.titles, row, strict=False)).get(field or "", "").strip())
        except UnicodeError:
            raise InputError("not UTF-8 text: save it again as UTF-8") from None
        except csv.Error as error:
            raise InputError(f"line {rows.line_num}: {error}") from None
    crs = _LONGITUDE_LATITUDE if spelling(x).startswith("lon") else None
    return Layer(shapely.points(np.reshape(places, (-1, 2))), np.array(classes, object) if field else None, crs, field)


def _place(row: Sequence[str], titles: Sequence[str], x: str, y: str, line: int) -> list[float]:
    if any(cell.strip() for cell in row[len(titles) :]):
        raise InputError(f"line {line} has more cells than the header has names")
    try:
        place = [float(row[titles.index(axis)].replace(",", ".")) for axis in (x, y)]
    except (ValueError, IndexError):
        place = [np.nan]
    if not np.isfinite(place).all():
        raise InputError(f"line {line} needs a number for {x} and for {y}")
    return place
