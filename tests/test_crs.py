import pickle

import laspy
import numpy as np
import pyproj
import pytest

import fewpoint
from fewpoint import Cloud, FewpointWarning, InputError
from fewpoint.io import coordinates

FOOT = 1200 / 3937


def keys(values, unit_size=None):
    entries = [(key, 0, 1, value) for key, value in values.items()]
    entries += [(3077, 34736, 1, 0)] * (unit_size is not None)
    directory = np.array([(1, 1, 0, len(entries)), *entries], "<u2").tobytes()
    doubles = np.array([unit_size or 0], "<f8").tobytes()
    return [laspy.VLR("LASF_Projection", 34735, "", directory), laspy.VLR("LASF_Projection", 34736, "", doubles)]


def wkt(system, version="WKT1_GDAL"):
    return [laspy.VLR("LASF_Projection", 2112, "", pyproj.CRS(system).to_wkt(version).encode() + b"\0")]


def read(tmp_path, vlrs, wkt_bit=False, xyz=((1e6, 2e5, 10), (1e6 + 1, 2e5 + 1, 20))):
    header = laspy.LasHeader(version="1.4", point_format=1)
    header.global_encoding.wkt = wkt_bit
    header.vlrs.extend(vlrs)
    las = laspy.LasData(header)
    las.x, las.y, las.z = np.transpose(xyz)
    las.write(tmp_path / "in.las")
    return fewpoint.read(tmp_path / "in.las")


SYSTEMS = {
    "feet": (wkt("EPSG:2263+6360"), True, FOOT, FOOT),
    "feet across": (wkt("EPSG:2263+5703"), True, FOOT, 1),
    "feet up, WKT 2": (wkt("EPSG:26918+6360", "WKT2_2019"), True, 1, FOOT),
    "feet up, ESRI": (wkt("EPSG:26918+6360", "WKT1_ESRI"), True, 1, FOOT),
    "depth": (wkt("EPSG:2263+5715"), True, FOOT, 1),
    "a key for the vertical unit": (keys({1024: 1, 3072: 2263, 4099: 9001}), False, FOOT, 1),
    "a unit that overrules its system": (keys({1024: 1, 3072: 26918, 4096: 5703, 4099: 9003}), False, 1, FOOT),
    "a unit that overrules its projection": (keys({1024: 1, 3072: 26918, 3076: 9002}), False, 0.3048, 0.3048),
    "a vertical datum of GeoTIFF 1.0": (keys({1024: 1, 3072: 2263, 4096: 5103}), False, FOOT, FOOT),
    "stale WKT": (keys({1024: 1, 3072: 26918}) + wkt("EPSG:2263"), False, 1, 1),
    "stale keys": (keys({1024: 1, 3072: 2263, 4099: 9003}) + wkt("EPSG:26918"), True, 1, 1),
    "WKT without its bit": (wkt("EPSG:2263"), False, FOOT, FOOT),
    "the bit without WKT": (keys({1024: 1, 3072: 2263}), True, FOOT, FOOT),
    "degrees and feet": (keys({1024: 2, 2048: 4269, 4099: 9003}), False, 1, FOOT),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_units_are_read_and_given_to_a_new_file(name, tmp_path):
    vlrs, wkt_bit, across, up = SYSTEMS[name]
    cloud = read(tmp_path, vlrs, wkt_bit)
    assert coordinates.units_of(cloud.crs_info) == pytest.approx((across, up))
    new = Cloud(cloud.xyz)
    new.crs_info = pickle.loads(pickle.dumps(cloud.crs_info))
    fewpoint.write(tmp_path / "new.las", new)
    assert coordinates.units_of(fewpoint.read(tmp_path / "new.las").crs_info) == pytest.approx((across, up))


@pytest.mark.parametrize(
    ("vlrs", "metres"),
    [
        (keys({1024: 1, 2048: 4326, 3072: 32767, 3076: 9005}), 0.3047972654),
        (keys({1024: 1, 3072: 32767, 3076: 32767}, unit_size=0.25), 0.25),
    ],
)
def test_a_user_defined_projection_has_its_unit(vlrs, metres, tmp_path):
    cloud = read(tmp_path, vlrs)
    assert (cloud.crs_info.kind, cloud.crs_info.across) == ("projected", pytest.approx(metres))
    cloud.source = None
    with pytest.warns(FewpointWarning, match="CRS"):
        fewpoint.write(tmp_path / "new.las", cloud)


@pytest.mark.parametrize("values", [{1024: 2, 2048: 32767, 2050: 6326, 2054: 9102}, {1024: 2, 2048: 4326, 3072: 0}])
def test_geographic_keys(values, tmp_path):
    assert read(tmp_path, keys(values)).crs_info.kind == "geographic"


@pytest.mark.parametrize("code", [4978, 32767])
def test_geocentric_keys_are_refused(code, tmp_path):
    cloud = read(tmp_path, keys({1024: 3, 2048: code}))
    with pytest.raises(InputError, match="earth-centred"):
        coordinates.working_positions(cloud.xyz, cloud.crs_info, None)


def test_keys_and_wkt_of_one_system_are_equal(tmp_path):
    from_keys = read(tmp_path, keys({1024: 1, 3072: 2263, 3076: 9003})).crs_info
    assert from_keys == read(tmp_path, wkt("EPSG:2263"), True).crs_info


@pytest.mark.parametrize("latitude", [0, 35, 60, -75])
@pytest.mark.parametrize("vlrs", [wkt("EPSG:3857"), keys({3072: 3857}), wkt("EPSG:3857+5703", "WKT1_ESRI")])
def test_web_mercator_is_brought_to_metres_on_the_ground(vlrs, latitude, tmp_path):
    longitudes, latitudes, _ = pyproj.Geod(ellps="WGS84").fwd([10] * 3, [latitude] * 3, [0, 90, 0], [0, 100, 100])
    x, y = pyproj.Transformer.from_crs(4326, 3857, always_xy=True).transform(longitudes, latitudes)
    missed_returns = np.zeros((5, 3))
    cloud = read(tmp_path, vlrs, xyz=np.r_[np.c_[x, y, [0, 10, 0]], missed_returns])
    working = coordinates.working_positions(cloud.xyz, cloud.crs_info, (1, 1))
    np.testing.assert_allclose(working[1:3] - working[0], [[100, 0, 10], [0, 100, 0]], atol=0.5)


@pytest.mark.parametrize("stray", [0, -9999])
def test_strays_do_not_stop_degrees_being_projected(stray):
    xyz = np.array([[stray] * 3, [120, 30, 0], [120, 30.001, 0]])
    working = coordinates.working_positions(xyz, coordinates.LONGITUDE_LATITUDE, None)
    assert np.linalg.norm(working[2] - working[1]) == pytest.approx(110.85, abs=0.1)
