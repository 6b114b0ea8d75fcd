import shutil

import laspy
import numpy as np
import pytest
from las_files import laszip_records, patched, write_copc

import fewpoint
from fewpoint import FewpointWarning, FileError
from fewpoint.io import formats


@pytest.fixture
def copc(street, tmp_path):
    cloud, _, dabs = street
    return write_copc(tmp_path / "scan.copc.laz", cloud.xyz, np.maximum(dabs, 0))


def queries(path):
    """What the index gives for everything, for its root alone, and for a corner."""
    with laspy.CopcReader.open(path) as reader:
        corner = laspy.Bounds(reader.header.mins[:2], reader.header.mins[:2] + 5)
        return [reader.query(), reader.query(level=0), reader.query(corner)]


def assert_same_index(source, output):
    for before, after in zip(queries(source), queries(output), strict=True):
        assert len(before) > 0
        assert all(np.array_equal(before[axis], after[axis]) for axis in "XYZ")


@pytest.mark.parametrize("name", ["out.copc.laz", "out.laz"])
def test_the_index_is_kept(name, copc, tmp_path):
    cloud = fewpoint.read(copc)
    labels = cloud.source.points["X"] % 7
    fewpoint.write(tmp_path / name, cloud.with_labels(labels).with_field("confidence", labels.astype("f4")))
    assert_same_index(copc, tmp_path / name)
    for found in queries(tmp_path / name):
        assert np.array_equal(found.classification, found.X % 7)
        assert np.array_equal(found.confidence, found.X % 7)
    assert laszip_records(tmp_path / name) == fewpoint.read(tmp_path / name).source.points.tobytes()
    assert b"kept" in (tmp_path / name).read_bytes()


def test_another_programs_index_is_kept(shared, tmp_path):
    source = shared / "formats/las14_pf7.copc.laz"
    fewpoint.write(tmp_path / "out.copc.laz", fewpoint.read(source))
    assert queries(source)[0].array.tobytes() == queries(tmp_path / "out.copc.laz")[0].array.tobytes()


def test_batches_need_not_end_where_nodes_do(copc, tmp_path):
    cloud = fewpoint.read(copc)
    parts = [cloud.select(slice(start, start + 1000)) for start in range(0, len(cloud), 1000)]
    formats.write_chunks(tmp_path / "out.copc.laz", parts, False)
    assert_same_index(copc, tmp_path / "out.copc.laz")


def test_the_command_on_a_file_and_a_folder(cli, copc, tmp_path):
    assert "COPC" not in cli("segment", copc, "--examples", copc, "-o", "out.copc.laz", "--confidence").stderr
    (tmp_path / "tiles").mkdir()
    shutil.copy(copc, tmp_path / "tiles")
    cli("segment", "tiles", "--examples", copc, "-o", "labelled")
    for output in (tmp_path / "out.copc.laz", tmp_path / "labelled" / copc.name):
        assert_same_index(copc, output)
        assert (queries(output)[0].classification > 0).all()
    assert 0 < queries(tmp_path / "out.copc.laz")[0].confidence.min() < 1


def moved(cloud):
    cloud.xyz = cloud.xyz + 30
    return cloud


@pytest.mark.parametrize(
    "change",
    [moved, lambda cloud: cloud.select(slice(10)), lambda cloud: cloud.select(np.arange(len(cloud))[::-1])],
)
def test_other_points_cannot_keep_the_index(change, copc, tmp_path):
    cloud = change(fewpoint.read(copc))
    with pytest.raises(FileError, match="COPC index no longer fits"):
        fewpoint.write(tmp_path / "out.copc.laz", cloud)
    with pytest.warns(FewpointWarning, match="plain LAZ"):
        fewpoint.write(tmp_path / "out.laz", cloud)
    np.testing.assert_allclose(laspy.read(tmp_path / "out.laz").xyz, cloud.xyz, rtol=0, atol=1e-6)
    assert b"copc" not in (tmp_path / "out.laz").read_bytes()[:1000]


def test_las_has_no_index(copc, tmp_path):
    with pytest.warns(FewpointWarning, match="plain LAS"):
        fewpoint.write(tmp_path / "out.las", fewpoint.read(copc))
    assert [record.user_id for record in laspy.read(tmp_path / "out.las").evlrs] == ["someone"]


def test_a_broken_index_is_not_passed_on(copc, tmp_path):
    copc.write_bytes(patched(copc.read_bytes(), 375 + 54 + 40, "<Q", 12))
    with pytest.raises(FileError, match="sound COPC index"):
        fewpoint.write(tmp_path / "out.copc.laz", fewpoint.read(copc))
    with pytest.warns(FewpointWarning, match="does not fit its points"):
        fewpoint.write(tmp_path / "out.laz", fewpoint.read(copc))


def test_a_plain_scan_is_not_given_the_name(cli, scan, street, tmp_path):
    cli.refuses("segment", scan, "--examples", scan, "-o", "out.copc.laz", saying=["out.copc.laz", "COPC"])
    with pytest.raises(FileError, match="COPC"):
        fewpoint.write(tmp_path / "new.COPC.LAZ", street[0])
