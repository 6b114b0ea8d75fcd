import laspy
import numpy as np
import pyproj
import pytest
from e57_files import write_e57

import fewpoint
from fewpoint import FewpointWarning

pytest.importorskip("pye57")

XYZ = {"cartesianX": [1, 0], "cartesianY": [0, 2], "cartesianZ": [0, 0]}
BANDS = ("colorRed", "colorGreen", "colorBlue")
HALF = 0.5**0.5


def read(tmp_path, *scans, crs=None):
    return fewpoint.read(write_e57(tmp_path / "in.e57", *scans, crs=crs))


def as_laz(cloud, tmp_path):
    fewpoint.write(tmp_path / "out.laz", cloud)
    return laspy.read(tmp_path / "out.laz")


def coloured(white):
    limits = {f"{band}{end}": value for band in BANDS for end, value in [("Minimum", 0), ("Maximum", white)]}
    return XYZ | {band: [0, white] for band in BANDS}, {"colorLimits": limits}


def lit(values, least, greatest):
    return XYZ | {"intensity": values}, {"intensityLimits": {"intensityMinimum": least, "intensityMaximum": greatest}}


@pytest.mark.parametrize(
    ("pose", "first_point"),
    [
        ({"rotation": {"w": HALF, "x": 0, "y": 0, "z": HALF}, "translation": {"x": 10, "y": 0, "z": 0}}, [10, 1, 0]),
        ({"translation": {"z": 3, "y": 0, "x": 10}, "rotation": {"x": 0, "y": 0, "z": HALF, "w": HALF}}, [10, 1, 3]),
        ({"translation": {"x": 10.0, "y": 0.0, "z": 0.0}}, [11, 0, 0]),
        ({"rotation": {"w": 2, "x": 0, "y": 0, "z": 2}}, [0, 1, 0]),
        ({"rotation": {"w": 0, "x": 0, "y": 0, "z": 0}}, [1, 0, 0]),
    ],
)
def test_a_pose_is_read_by_name(pose, first_point, tmp_path):
    np.testing.assert_allclose(read(tmp_path, (XYZ, {"pose": pose})).xyz[0], first_point, atol=1e-12)


def test_spherical_coordinates_and_an_invalid_point(tmp_path):
    columns = {"sphericalRange": [2, 1], "sphericalAzimuth": [np.pi / 2, 0], "sphericalElevation": [0, 0]}
    cloud = read(tmp_path, (columns | {"sphericalInvalidState": [0, 1]}, {}))
    np.testing.assert_allclose(cloud.xyz, [[0, 2, 0], [np.nan] * 3], atol=1e-12)


@pytest.mark.parametrize("crs", [pyproj.CRS(25832).to_wkt("WKT1_GDAL"), pyproj.CRS(25832).to_wkt(), "EPSG:25832"])
def test_the_crs_reaches_the_laz(crs, tmp_path):
    cloud = read(tmp_path, (XYZ, {}), crs=crs)
    assert cloud.crs_info.name == "EPSG:25832"
    assert as_laz(cloud, tmp_path).header.parse_crs().to_epsg() == 25832


def test_a_crs_that_cannot_be_understood_is_named(tmp_path):
    with pytest.warns(FewpointWarning, match="CRS cannot be understood"):
        cloud = read(tmp_path, (XYZ, {}), crs="site grid")
    assert cloud.crs_info.across == 1


def test_each_scans_colour_runs_to_its_own_limit(tmp_path):
    by_type = (coloured(1023)[0], {"integers": dict.fromkeys(BANDS, (0, 1023))})
    cloud = read(tmp_path, coloured(255), coloured(4095), coloured(65535), by_type)
    assert cloud.colour()[:, 0].tolist() == [0, 1] * 4
    assert as_laz(cloud, tmp_path).red.tolist() == [0, 65535] * 4


def test_each_scans_intensity_runs_between_its_own_limits(tmp_path):
    cloud = read(tmp_path, lit([0.25, 0.75], 0.0, 1.0), lit([512, 1536], 0, 2048), lit([-1024, 1024], -2048, 2048))
    las = as_laz(cloud, tmp_path)
    assert las.intensity.tolist() == [16384, 49151] * 3
    assert las.point_source_id.tolist() == [0, 0, 1, 1, 2, 2]


def test_limits_that_the_values_exceed_give_way(tmp_path):
    assert read(tmp_path, lit([500, 2000], 0, 1))["intensity"].tolist() == [16384, 65535]


def test_invalid_values_are_not_values(tmp_path):
    columns, nodes = lit([0.5, -9999], 0, 1)
    columns |= {"isIntensityInvalid": [0, 1], "timeStamp": [5, 6], "isTimeStampInvalid": [1, 0]}
    columns |= {band: [9, 200] for band in BANDS} | {"isColorInvalid": [1, 0]}
    cloud = read(tmp_path, (columns, nodes))
    np.testing.assert_array_equal(cloud["intensity"], [32768, np.nan])
    np.testing.assert_array_equal(cloud["gps_time"], [np.nan, 6])
    assert cloud["red"].tolist() == [0, 200]


def test_returns_count_from_one(tmp_path):
    cloud = read(tmp_path, (XYZ | {"returnIndex": [0, 1], "returnCount": [2, 2]}, {}), (XYZ, {}))
    las = as_laz(cloud, tmp_path)
    assert list(las.return_number) == [1, 2, 1, 1]
    assert list(las.number_of_returns) == [2, 2, 1, 1]
