import struct

import laspy
import numpy as np
import pytest

import fewpoint
from fewpoint import Cloud, FileError


def make_las(path, point_format=3, count=300):
    """Random bytes in every field, with records and extra bytes, written by laspy."""
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = np.array([0.001, 0.01, 0.0025]), np.array([4e5, 5e6, -3.0])
    header.add_extra_dim(laspy.ExtraBytesParams("height", "i2", scales=np.array([0.1]), offsets=np.array([2.0])))
    header.vlrs.append(laspy.VLR("someone", 7, "a record", b"\0\xffbytes"))
    header.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", b"not a CRS\0\0\0"))
    las = laspy.LasData(header, laspy.ScaleAwarePointRecord.zeros(count, header=header))
    las.points.array.view(np.uint8)[:] = np.random.default_rng(0).integers(0, 120, count * header.point_format.size)
    if point_format > 5:
        las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("someone", 8, "after the points", b"more")])
    las.write(path)
    return path


@pytest.mark.parametrize("point_format", range(9))
def test_only_the_labels_change(point_format, tmp_path):
    source = make_las(tmp_path / "in.las", point_format)
    cloud, labels = fewpoint.read(source), np.arange(300) % 32
    fewpoint.write(tmp_path / "labelled.laz", cloud.with_labels(labels))
    assert np.array_equal(laspy.read(tmp_path / "labelled.laz").classification, labels)
    fewpoint.write(tmp_path / "back.las", fewpoint.read(tmp_path / "labelled.laz").with_labels(cloud.labels))
    assert (tmp_path / "back.las").read_bytes() == source.read_bytes()


def test_other_programs_files_come_back_whole(shared, tmp_path):
    paths = sorted(shared.glob("formats/*.la[sz]"))
    assert len(paths) == 15
    for path in paths:
        fewpoint.write(tmp_path / path.name, fewpoint.read(path))
        before, after = laspy.read(path), laspy.read(tmp_path / path.name)
        assert before.points.array.tobytes() == after.points.array.tobytes()
        records = [
            [
                r.record_data_bytes()
                for r in [*las.vlrs, *(las.evlrs or [])]
                if r.user_id not in ("copc", "laszip encoded")
            ]
            for las in (after, before)
            if "copc" not in path.name
        ]
        assert records[:1] == records[1:]
        assert path.suffix == ".laz" or path.read_bytes() == (tmp_path / path.name).read_bytes()


def test_a_new_field_follows_the_extra_bytes_that_were_there(tmp_path):
    source = make_las(tmp_path / "in.laz")
    fewpoint.write(tmp_path / "out.laz", fewpoint.read(source).with_field("confidence", np.full(300, 0.5, "f4")))
    before, after = laspy.read(source), laspy.read(tmp_path / "out.laz")
    assert (after.confidence == 0.5).all()
    assert all(np.array_equal(before[name], after[name]) for name in before.point_format.dimension_names)


def test_a_selection_gets_its_own_bounds_and_count(tmp_path):
    part = fewpoint.read(make_las(tmp_path / "in.las", 6)).select(slice(10))
    fewpoint.write(tmp_path / "part.las", part)
    header = laspy.read(tmp_path / "part.las").header
    assert header.point_count == 10
    np.testing.assert_allclose([header.mins, header.maxs], [part.xyz.min(0), part.xyz.max(0)])


def test_arrays_become_a_las_file(tmp_path):
    xyz = np.random.default_rng(0).random((50, 3)) * 100 + [6e5, 5e6, 0]
    cloud = Cloud(xyz, rgb=np.full((50, 3), 255), intensity=np.arange(50), depth=np.ones(50))
    fewpoint.write(tmp_path / "new.laz", cloud.with_labels(np.arange(50) - 1))
    las = laspy.read(tmp_path / "new.laz")
    np.testing.assert_allclose(las.xyz, xyz, atol=1e-5, rtol=0)
    assert (las.red[0], las.intensity[7], las.depth[0], *las.classification[:3]) == (65535, 7, 1, 0, 0, 1)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    source = make_las(tmp_path / "in.las")
    before, cloud = source.read_bytes(), fewpoint.read(source)
    with pytest.raises(FileError, match="already exists"):
        fewpoint.write(source, cloud)
    with pytest.raises(FileError, match="0 to 31, so not class 40"):
        fewpoint.write(source, cloud.with_labels(np.full(300, 40)), overwrite=True)
    assert source.read_bytes() == before
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("name", ["in.las", "in.laz"])
@pytest.mark.parametrize("claimed", [0, 299, 310, 4_000_000_000])
def test_a_wrong_point_count_is_refused(name, claimed, tmp_path):
    data = bytearray(make_las(tmp_path / name).read_bytes())
    struct.pack_into("<I", data, 107, claimed)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(FileError, match=r"truncated|damaged"):
        fewpoint.read(tmp_path / name)
