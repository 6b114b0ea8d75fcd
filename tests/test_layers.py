"""GIS layers and sheets without heights, as examples."""

import json

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io.coordinates import CrsInfo

CRS = "EPSG:25832"
CORNER = np.array([500_000, 5_700_000, 0])
ROOFS = [(10, 10, 22, 20), (50, 12, 62, 24), (14, 44, 28, 56), (48, 46, 60, 58)]
CROWNS = [(34, 16), (70, 36), (36, 64), (8, 32)]


@pytest.fixture(scope="module")
def village():
    """Flat roofs, crowns with ground beneath them, and a wire."""
    rng = np.random.default_rng(0)
    xyz = rng.random((60_000, 3)) * [80, 70, 0.03]
    truth = np.full(len(xyz), 2)
    for x0, y0, x1, y1 in ROOFS:
        inside = shapely.contains_xy(shapely.box(x0, y0, x1, y1), *xyz[:, :2].T)
        xyz[inside, 2] += 6
        truth[inside] = 6
    balls = rng.normal(size=(4, 1500, 3))
    balls *= 4 * rng.uniform(0.7, 1, (4, 1500, 1)) / np.linalg.norm(balls, axis=2, keepdims=True)
    crowns = (balls + np.c_[CROWNS, [8] * 4][:, None]).reshape(-1, 3)
    wire = np.c_[np.linspace(0, 80, 400), np.full(400, 3), np.full(400, 10)]
    return np.r_[xyz, crowns, wire].round(3) + CORNER, np.r_[truth, [5] * len(crowns), [14] * 400]


@pytest.fixture
def tile(village, tmp_path):
    cloud = Cloud(village[0])
    cloud.crs_info = CrsInfo.parse(CRS)
    fewpoint.write(tmp_path / "tile.laz", cloud)
    return tmp_path / "tile.laz"


def drawn():
    """The footprints are off by 0.8 m, as real ones are."""
    shapes = [("Roofs", shapely.box(*np.add(box, 0.8))) for box in ROOFS[:3]]
    shapes += [("tree", shapely.Point(centre).buffer(3.5)) for centre in CROWNS[:3]]
    shapes += [("ground", shapely.box(30, 28, 60, 40)), ("ground", shapely.Point(70, 62)), (None, shapely.Point(1, 1))]
    return [*shapes, ("wire", shapely.LineString([(5, 3), (60, 3)]))]


def write_layer(path, shapes, crs=CRS, field="class", **options):
    names, geometries = zip(*shapes, strict=True)
    convert = pyproj.Transformer.from_crs(CRS, crs, always_xy=True).transform
    geometries = shapely.transform(
        shapely.transform(geometries, lambda xy: xy + CORNER[:2]), convert, interleaved=False
    )
    kind = geometries[0].geom_type if path.suffix == ".shp" else "Unknown"
    columns = [np.array(names, object), np.arange(len(names))]
    pyogrio.raw.write(path, shapely.to_wkb(geometries), columns, [field, "n"], crs=crs, geometry_type=kind, **options)
    return path


def recalls(path, truth):
    labels = fewpoint.read(path).labels
    return {code: (labels[truth == code] == code).mean() for code in np.unique(truth).tolist()}


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", "EPSG:3857"), ("a.geojson", "EPSG:4326"), ("a.fgb", CRS)])
def test_polygons_lines_and_points_teach_from_any_crs(name, crs, village, tile, tmp_path):
    layer = write_layer(tmp_path / name, drawn(), crs, field="Kind")
    summary = fewpoint.segment(tile, tmp_path / "out.laz", layer, field="kind")
    assert min(recalls(tmp_path / "out.laz", village[1]).values()) > 0.9
    assert "kind" not in fewpoint.read(tmp_path / "out.laz")
    # Only what is on top: fewer points than the crowns have, and none of the ground under the wire.
    points = {each["code"]: each["points"] for each in summary["classes"]}
    assert points[5] < 3 * 750
    assert 250 < points[14] <= 280


def test_shapefiles_by_class_for_segment_and_fit(cli, village, tile, tmp_path):
    classes = []
    for name in ("Roofs", "tree", "ground"):
        shapes = [each for each in drawn() if each[0] == name and each[1].geom_type == "Polygon"]
        classes += ["--class", f"{name}={write_layer(tmp_path / f'{name}.shp', shapes, 'EPSG:4326', 'other')}"]
    cli("segment", tile, *classes, "-o", "out.laz")
    assert min(recalls(tmp_path / "out.laz", village[1])[code] for code in (2, 5, 6)) > 0.9
    assert "6 Roofs" in cli("fit", tile, *classes, "-o", "model").stdout
    assert "14 wire" in cli("fit", tile, write_layer(tmp_path / "all.gpkg", drawn()), "-o", "other").stdout
    (tmp_path / "tree.shx").unlink()
    cli.refuses("segment", tile, *classes, "-o", "again.laz", saying=["tree.shp", ".shx"])


@pytest.mark.parametrize(
    ("header", "line", "in_degrees"),
    [
        ("x,y,class\n", "{},{},{}\n", False),
        ("\ufeffSurvey 7\r\nEasting;Northing;Label;\r\n", '{};{};"{}";\r\n\r\n', False),
        ("lon\tlat\tclass\n", "{}\t{}\t {}\n", True),
    ],
)
def test_a_sheet_without_z_is_found_from_above(header, line, in_degrees, village, tile, tmp_path):
    spots = [(x0 + 4, y0 + 4, "roof") for x0, y0, *_ in ROOFS] + [(*centre, "tree") for centre in CROWNS]
    spots += [(x, 36, "ground") for x in (20, 30, 45, 55)]
    convert = pyproj.Transformer.from_crs(CRS, "EPSG:4326" if in_degrees else CRS, always_xy=True).transform
    text = "".join(line.format(*convert(x + CORNER[0], y + CORNER[1]), name) for x, y, name in spots)
    (tmp_path / "spots.csv").write_bytes((header + (text.replace(".", ",") if ";" in line else text)).encode())
    fewpoint.segment(tile, tmp_path / "out.laz", tmp_path / "spots.csv")
    assert min(recalls(tmp_path / "out.laz", village[1])[code] for code in (2, 5, 6)) > 0.85


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("x,y,class\n1,2,a\n#REF!,3,b\n", "line 3 needs a number"),
        ("x,y,class\n1,5,2,5,a\n", "line 2 has more cells"),
        ("x,y,kind\n1,2,a\n", "--field, from x, y, kind"),
        ("x,y,class\n1,2,\n", "no shape that has a class"),
    ],
)
def test_a_bad_sheet_is_refused(text, saying, tile, tmp_path):
    (tmp_path / "spots.csv").write_text(text)
    with pytest.raises(FileError, match=saying):
        fewpoint.segment(tile, tmp_path / "out.laz", tmp_path / "spots.csv")


def test_layers_that_miss_the_scans_are_refused_with_both_extents(cli, village, tile, tmp_path):
    write_layer(tmp_path / "far.gpkg", [(name, shapely.transform(each, lambda xy: xy + 900)) for name, each in drawn()])
    cli.refuses(
        "segment", tile, "--examples", "far.gpkg", "-o", "o.laz", saying=["far.gpkg", "x 500905 to", "x 500000"]
    )

    fewpoint.write(tmp_path / "bare.laz", Cloud(village[0]))
    write_layer(tmp_path / "degrees.geojson", drawn(), "EPSG:4326")
    job = "segment", "bare.laz", "--examples", "degrees.geojson", "-o", "out.laz"
    cli.refuses(*job, saying=["x 9.0", "x 500000", "--crs"])
    cli(*job, "--crs", "25832")
    assert min(recalls(tmp_path / "out.laz", village[1]).values()) > 0.9


def test_a_layer_reaches_several_files_and_a_class_that_misses_is_noted(village, tmp_path):
    xyz, truth = village
    west = xyz[:, 0] < CORNER[0] + 40
    (tmp_path / "in").mkdir()
    for name, part in ("west", west), ("east", ~west):
        fewpoint.write(tmp_path / f"in/{name}.laz", Cloud(xyz[part]))
    layer = write_layer(tmp_path / "a.gpkg", [*drawn(), ("pond", shapely.box(200, 0, 210, 9))])
    write_layer(layer, [("x", shapely.Point(0, 0))], field="note", layer="notes", append=True)
    with pytest.warns(FewpointWarning, match="no shape of class pond"):
        fewpoint.segment(tmp_path / "in", tmp_path / "out", tmp_path / "*.gpkg")
    assert min(recalls(tmp_path / "out/east.laz", truth[~west]).values()) > 0.9


@pytest.mark.parametrize("name", ["a.gpkg", "a.geojson", "a.shp"])
def test_a_file_that_only_points_at_another_is_not_followed(name, tile, tmp_path):
    real = write_layer(tmp_path / "real.gpkg", drawn())
    pointer = f'<OGRVRTDataSource><OGRVRTLayer name="real"><SrcDataSource>{real}</SrcDataSource></OGRVRTLayer>'
    (tmp_path / name).write_text(pointer + "</OGRVRTDataSource>")
    with pytest.raises(FileError, match="damaged"):
        fewpoint.segment(tile, tmp_path / "out.laz", tmp_path / name)


def test_geojson_in_the_scans_own_coordinates_is_taken_as_that(village, tile, tmp_path):
    moved = [(name, shapely.transform(each, lambda xy: xy + CORNER[:2])) for name, each in drawn()]
    features = [{"type": "Feature", "properties": {"class": n}, "geometry": g.__geo_interface__} for n, g in moved]
    (tmp_path / "a.json").write_text("\ufeff" + json.dumps({"type": "FeatureCollection", "features": features}))
    fewpoint.segment(tile, tmp_path / "out.laz", tmp_path / "a.json")
    assert min(recalls(tmp_path / "out.laz", village[1]).values()) > 0.9
