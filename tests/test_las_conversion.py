"""A new LAS file moves no point and changes no value in silence."""

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from las_files import notes_of

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io import formats
from fewpoint.io.formats.las import spool

UTM = [500_000, 5_400_000, 200]


def site(decimals, origin=UTM, extent=50, count=200):
    return (np.random.default_rng(0).random((count, 3)) * extent + origin).round(decimals)


def converted(cloud, tmp_path):
    fewpoint.write(tmp_path / "out.laz", cloud, overwrite=True)
    return laspy.read(tmp_path / "out.laz")


@pytest.mark.parametrize("stray", [0, -9999])
def test_a_stray_point_moves_no_other(stray, tmp_path):
    xyz = np.r_[site(2), [[stray] * 3]]
    np.testing.assert_allclose(converted(Cloud(xyz), tmp_path).xyz, xyz, rtol=0, atol=1e-8)


@pytest.mark.parametrize("decimals", [3, 9])
def test_a_range_that_would_lose_digits_is_refused(decimals, tmp_path):
    with pytest.raises(FileError, match=r"out\.laz: y runs from 0 to 54000.*strays"):
        converted(Cloud(np.r_[site(decimals) * [0, 1, 1], [[0, 0, 0]]]), tmp_path)
    assert not list(tmp_path.iterdir())


def test_degrees_keep_their_digits_beside_heights(tmp_path):
    xyz = site(9, [10, 50, 0], [0.001, 0.001, 500])
    xyz[:, 2] = xyz[:, 2].round(3)
    np.savetxt(tmp_path / "in.csv", xyz, "%.9f", ",", header="longitude,latitude,altitude", comments="")
    las = converted(fewpoint.read(tmp_path / "in.csv"), tmp_path)
    np.testing.assert_allclose(las.xyz, xyz, rtol=0, atol=1e-12)
    assert las.header.parse_crs().to_epsg() == 4326


def test_digits_finer_than_any_scanner_are_rounded_with_a_note(tmp_path):
    xyz = site(6, extent=[20_000, 50, 50])
    with pytest.warns(FewpointWarning, match="x has more digits.*1e-05"):
        las = converted(Cloud(xyz), tmp_path)
    np.testing.assert_allclose(las.xyz, xyz, rtol=0, atol=5.1e-6)


def test_coarse_floats_need_no_finer_scale_than_their_own(tmp_path):
    xyz = np.r_[site(9), [[0, 0, 0]]].astype("f4")
    assert np.array_equal(converted(Cloud(xyz), tmp_path).xyz.astype("f4")[:, :2], xyz[:, :2])


@given(
    decimals=st.integers(0, 4),
    origin=st.sampled_from([0, -120, 4e5, 6e6]),
    extent=st.sampled_from([0.01, 30, 1e4, 1e6]),
    jump=st.sampled_from([0, 1e3, -1e5, 1e7]),
)
def test_points_keep_their_digits_or_are_refused(tmp_path_factory, decimals, origin, extent, jump):
    path = tmp_path_factory.mktemp("digits") / "out.las"
    first = site(decimals, origin, extent)
    later = site(decimals, origin + jump, extent)
    xyz = np.r_[first, later]
    if np.ptp(xyz, axis=0).max() * 10**decimals >= 2**32:
        with pytest.raises(FileError, match="too far for LAS"):
            formats.write_chunks(path, [Cloud(first), Cloud(later)], False)
    else:
        formats.write_chunks(path, [Cloud(first), Cloud(later)], False)
        np.testing.assert_allclose(laspy.read(path).xyz, xyz, rtol=0, atol=1e-8)


@pytest.mark.parametrize("held_points", [0, 10**6])
def test_later_chunks_count_as_much_as_the_first(held_points, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_HELD_POINTS", held_points)
    black = Cloud(site(0, count=2), np.zeros((2, 3)), intensity=[0, 1], depth=[1, 2])
    far = Cloud(site(3, np.add(UTM, 9e4), count=2), np.full((2, 3), 51), intensity=[0.25, 0.75], depth=[0.5, 0.25])
    with pytest.warns(FewpointWarning, match="intensity"):
        formats.write_chunks(tmp_path / "out.laz", [black, far, far], False)
    las = laspy.read(tmp_path / "out.laz")
    np.testing.assert_allclose(las.xyz, np.r_[black.xyz, far.xyz, far.xyz], rtol=0, atol=1e-8)
    assert las.red.tolist() == [0, 0, *[51 * 257] * 4]
    assert las.intensity.tolist() == [0, 65535, 16384, 49151, 16384, 49151]
    assert las.depth.tolist() == [1, 2, 0.5, 0.25, 0.5, 0.25]
    assert [path.name for path in tmp_path.iterdir()] == ["out.laz"]


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([0, 0.25, 0.75], [0, 16384, 49151]),
        ([-2048, 0, 2047], [0, 32776, 65535]),
        ([0.5, 100, 255], [128, 25700, 65535]),
        ([np.nan, 7, 900], [0, 7, 900]),
        ([0, 100_000, 300_000], [0, 21845, 65535]),
    ],
)
def test_intensity_that_does_not_fit_is_stretched_and_kept(values, stored, tmp_path):
    with pytest.warns(FewpointWarning, match="kept as 'original_intensity'"):
        las = converted(Cloud(np.eye(3), intensity=values), tmp_path)
    assert las.intensity.tolist() == stored
    np.testing.assert_array_equal(las.original_intensity, values)


def test_a_few_colours_beyond_white_are_clipped_and_kept(tmp_path):
    rgb = np.full((200, 3), 100)
    rgb[0, 0] = 4000
    with pytest.warns(FewpointWarning, match="original_red"):
        las = converted(Cloud(site(3), rgb), tmp_path)
    assert las.red[:2].tolist() == [65535, 25700]
    assert las.original_red[:2].tolist() == [4000, 100]


def test_a_field_too_wide_for_its_column_is_kept(tmp_path):
    with pytest.warns(FewpointWarning, match="original_user_data"):
        las = converted(Cloud(np.eye(3), UserData=[1, 2, 300]), tmp_path)
    assert las.original_user_data.tolist() == [1, 2, 300]


@pytest.mark.parametrize("name", ["ScanAngle", "ScanAngleRank", "scan_angle"])
def test_scan_angles_and_returns(name, tmp_path):
    las = converted(Cloud(np.eye(3), ReturnNumber=[1, 2, 3], **{name: [15, -15, 10]}), tmp_path)
    np.testing.assert_allclose(las.scan_angle * 0.006, [15, -15, 10], atol=0.003)
    assert list(las.return_number) == [1, 2, 3]
    assert list(las.number_of_returns) == [1, 2, 3]


def test_las_survives_a_table(tmp_path):
    las = laspy.create(point_format=8)
    las.x, las.y, las.z = site(2, 0, count=3).T
    las.scan_angle = [-100, 0, 170]
    las.nir = las.red = las.green = las.blue = [300, 400, 500]
    las.write(tmp_path / "in.las")
    before = fewpoint.read(tmp_path / "in.las")
    notes_of(fewpoint.write, tmp_path / "table.csv", before)
    fewpoint.write(tmp_path / "out.las", fewpoint.read(tmp_path / "table.csv"))
    after = fewpoint.read(tmp_path / "out.las")
    assert list(after.fields) == list(before.fields)
    assert all(np.array_equal(after[name], before[name]) for name in before.fields)
