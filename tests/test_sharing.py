"""A cluster shares out the reading and the writing of one large LAS or LAZ file, and gives the bytes of a local run."""

import errno
import struct
from collections import Counter
from contextlib import contextmanager

import distributed
import laspy
import numpy as np
import pyproj
import pytest
from las_files import laszip_records, patched, write_copc

import fewpoint
from fewpoint import Segmenter, demo
from fewpoint.errors import FileError
from fewpoint.io import formats
from fewpoint.io.formats import las
from fewpoint.pipeline import stages

pytestmark = pytest.mark.filterwarnings("ignore::fewpoint.errors.FewpointWarning")


@pytest.fixture(scope="module")
def scheduler():
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Ranges then hold several chunks, and those of plain LAS start and end inside the chunks of a LAZ output."""
    monkeypatch.setattr(formats, "CHUNK_POINTS", 17_000)
    monkeypatch.setattr(stages, "_RANGES_A_RUN", 3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A partly labelled scan of over four LAZ chunks, in several forms; and a model."""
    folder = tmp_path_factory.mktemp("large")
    cloud, truth = demo.scene(length=400, density=8)
    dabs = demo.dabs(cloud.xyz, truth, 2)
    assert len(cloud) > 200_000
    Segmenter(ignore="colour").fit(cloud.with_unit("m"), dabs).save(folder / "model")

    def write(name, header, xyz):
        header.scales, header.offsets = np.full(3, 0.001), np.floor(xyz.min(axis=0))
        scan = laspy.LasData(header)
        scan.x, scan.y, scan.z = xyz.T
        scan.classification = np.maximum(dabs, 0)
        scan.return_number = 1 + np.arange(len(xyz)) % 2
        scan.withheld = np.arange(len(xyz)) // 20_000 == 3  # which leaves one chunk with no usable point
        scan.gps_time = np.arange(len(xyz)) / 7
        if header.version.minor == 4:
            scan.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("someone", 1, record_data=b"kept")])
        scan.write(folder / name)

    write("old.las", laspy.LasHeader(point_format=1, version="1.2"), cloud.xyz)
    write("new.laz", laspy.LasHeader(point_format=6, version="1.4"), cloud.xyz)
    write_copc(folder / "tree.copc.laz", cloud.xyz, np.maximum(dabs, 0))

    # Mercator's scale is taken at a file's first points. The later ones lie so far north that theirs is another.
    mercator = laspy.LasHeader(point_format=6, version="1.4")
    mercator.add_crs(pyproj.CRS(3857))
    xyz = (cloud.xyz - cloud.xyz.min(axis=0)) * [2, 2, 1] + [0, 8.4e6, 0]
    xyz[len(xyz) // 2 :, 1] += 1e6
    write("mercator.las", mercator, xyz)
    return folder


@contextmanager
def counting_jobs(scheduler):
    """Afterwards, the counter has the number of jobs that ran, by their functions' names."""
    jobs = Counter()
    with distributed.Client(scheduler, set_as_default=False) as client, distributed.get_task_stream(client) as stream:
        yield jobs
    jobs.update(task["key"].split("-")[0] for task in stream.data)


@pytest.mark.parametrize(
    ("scan", "output", "options"),
    [
        ("old.las", "out.laz", {"point_format": 6, "confidence": True, "height": True, "report": "report.html"}),
        ("new.laz", "out.laz", {}),
        ("new.laz", "out.las", {"relabel": True}),
        ("tree.copc.laz", "out.copc.laz", {}),
        ("mercator.las", "out.laz", {}),
    ],
)
def test_a_cluster_gives_the_bytes_and_the_report_of_a_local_run(
    scan, output, options, folder, scheduler, tmp_path, monkeypatch
):
    def run(**where):
        summary = fewpoint.segment(folder / scan, output, model=folder / "model", overwrite=True, **options, **where)
        return summary, {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    monkeypatch.chdir(tmp_path)
    local = run()
    with counting_jobs(scheduler) as jobs:
        assert run(scheduler=scheduler) == local
    assert (jobs["spill_range"], jobs["write_scan"]) == (3, 1)
    assert jobs["write_range"] >= 2
    assert laszip_records(tmp_path / output) == laspy.read(output).points.array.tobytes()
    assert np.array_equal(laspy.read(output).X, laspy.read(folder / scan).X)


def test_a_failed_join_leaves_no_output_and_its_pieces_are_used_again(folder, scheduler, tmp_path, monkeypatch):
    def run(name, **where):
        fewpoint.segment(folder / "old.las", tmp_path / name, model=folder / "model", **where)
        return (tmp_path / name).read_bytes()

    def fill_the_disk(stream, *_, **__):
        stream.write(b"LASF")
        raise OSError(errno.ENOSPC, "No space left")

    with monkeypatch.context() as patch, pytest.raises(FileError, match=r"out\.laz: no space left"):
        patch.setattr(las, "write", fill_the_disk)
        run("out.laz", scheduler=scheduler)
    assert [path.name for path in tmp_path.iterdir()] == [".out.laz.fewpoint-scratch"]
    monkeypatch.delattr(las, "write_piece")
    assert run("out.laz", scheduler=scheduler) == run("local.laz")


def test_damage_in_a_later_range_is_refused_as_in_a_local_run(folder, scheduler, tmp_path):
    data = (folder / "new.laz").read_bytes()
    last_full_chunk = data.rindex(struct.pack("<I", 50_000))  # each chunk states its number of points
    (tmp_path / "bad.laz").write_bytes(patched(data, last_full_chunk, "<I", 49_999))
    for where in (None, scheduler):
        with pytest.raises(FileError, match=r"bad\.laz: the file is damaged: a chunk"):
            fewpoint.segment(tmp_path / "bad.laz", tmp_path / "out.laz", model=folder / "model", scheduler=where)
        assert [path.name for path in tmp_path.iterdir()] == ["bad.laz"]


def test_a_file_without_its_chunk_table_is_one_range(folder, scheduler, tmp_path):
    laspy.read(folder / "old.las").write(tmp_path / "whole.laz")
    data = (tmp_path / "whole.laz").read_bytes()
    (table_start,) = struct.unpack_from("<q", data, *struct.unpack_from("<I", data, 96))
    (tmp_path / "cut.laz").write_bytes(data[:table_start])
    with counting_jobs(scheduler) as jobs:
        fewpoint.segment(tmp_path / "cut.laz", tmp_path / "out.laz", model=folder / "model", scheduler=scheduler)
    assert (jobs["spill_range"], jobs["write_range"]) == (1, 0)
    assert np.array_equal(laspy.read(tmp_path / "out.laz").X, laspy.read(folder / "old.las").X)
