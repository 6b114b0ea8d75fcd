"""PTX, .asc and KITTI's .bin; the other programs that use those extensions; and finding scans in folders."""

import numpy as np
import pytest

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io import archive, formats

UPRIGHT = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
TURNED = "10 20 30\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 20 30 1"
TWO_SCANS = f"""1
2
{UPRIGHT}
1 2 3 0.25
0 0 0 0.5
3
1
{TURNED}
0.000 0.000 -0.000 0.5
1 2 3 0.75 10 20 30
0 0 0 0.5 0 0 0
"""
RANDOM = np.random.default_rng(0).random((400, 5))
OTHER_FILES = {
    "project.bin": (b"CCB2" + bytes(60), "CloudCompare"),
    "noise.bin": (np.random.default_rng(0).bytes(6400), "unknown kind"),
    "zeros.bin": (bytes(6400), "unknown kind"),
    "indices.bin": (np.arange(1600, dtype="<u4").tobytes(), "unknown kind"),
    "three_values.bin": ((RANDOM[:, :3] * 40).astype("<f4").tobytes(), "unknown kind"),
    "five_values.bin": ((RANDOM * 40 - 20).astype("<f4").tobytes(), "unknown kind"),
    "doubles.bin": (RANDOM[:, :4].tobytes(), "unknown kind"),
    "model.bin": (archive.dumps("model", {}, {"a": np.zeros(3)}), "a model"),
    "dem.asc": (b"NCOLS 3\r\nNROWS 1\r\nXLLCORNER 0\r\nYLLCORNER 0\r\nCELLSIZE 1\r\n1 2 3\r\n", "ESRI grid"),
    "dem.txt": (b"ncols 3\nnrows 1\nxllcenter 0\nyllcenter 0\ncellsize 1\n1 2 3\n", "ESRI grid"),
    "grass.asc": (b"north: 1\nsouth: 0\neast: 3\nwest: 0\nrows: 1\ncols: 3\n1 2 3\n", "GRASS grid"),
    "a.laz.asc": (b"-----BEGIN PGP SIGNATURE-----\n\nabc\n", "PGP"),
    "notes.asc": (b"= Notes\n\nOn the survey.\n", "no points"),
    "kernel.ptx": (b"//\n// Generated\n.version 7.0\n", "not a PTX scan"),
}


@pytest.mark.parametrize("ending", ["\n", "\r\n", " \n\n"])
def test_ptx_scans_are_posed_and_missed_returns_have_no_position(ending, tmp_path):
    (tmp_path / "a.ptx").write_bytes(TWO_SCANS.replace("\n", ending).encode())
    cloud = fewpoint.read(tmp_path / "a.ptx")
    assert cloud.finite().tolist() == [True, False, False, True, False]
    assert cloud.xyz[cloud.finite()].tolist() == [[1, 2, 3], [8, 21, 33]]
    assert cloud["intensity"].tolist() == [0.25, 0.5, 0.5, 0.75, 0.5]
    assert cloud.rgb[[0, 3]].tolist() == [[0, 0, 0], [10, 20, 30]]
    assert cloud["point_source_id"].tolist() == [0, 0, 1, 1, 1]
    chunks = list(formats.chunks(tmp_path / "a.ptx", 2))
    assert [list(chunk.fields) for chunk in chunks] == [list(cloud.fields)] * 3
    np.testing.assert_array_equal(np.concatenate([chunk.xyz for chunk in chunks]), cloud.xyz)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0 0 0 0.5 0 0 0\n", "", "scan 2 claims 3 points, and holds 2"),
        ("0 0 0 0.5 0 0 0\n", "4 5 6 0.5", "point 3 of scan 2"),
        ("1 2 3 0.25", "1 two 3 0.25", "point 1 of scan 1"),
        ("1 2 3 0.25\n", "1 2 3 0.25\n" * 2, "more points than it claims"),
    ],
)
def test_a_damaged_ptx_names_its_cause(old, new, cause, tmp_path):
    (tmp_path / "a.ptx").write_text(TWO_SCANS.replace(old, new))
    with pytest.raises(FileError, match=cause):
        fewpoint.read(tmp_path / "a.ptx")


def test_kitti_is_read_in_chunks_and_a_cut_one_is_refused(tmp_path):
    table = (RANDOM[:, :4] * [80, -80, 3, 1]).astype("<f4")
    table.tofile(tmp_path / "a.bin")
    chunks = list(formats.chunks(tmp_path / "a.bin", 150))
    assert np.array_equal(np.concatenate([np.c_[chunk.xyz, chunk["intensity"]] for chunk in chunks]), table)
    (tmp_path / "a.bin").write_bytes(table.tobytes()[:-3])
    with pytest.raises(FileError, match="truncated"):
        fewpoint.read(tmp_path / "a.bin")


@pytest.mark.parametrize("name", OTHER_FILES)
def test_another_programs_file_is_called_what_it_is(name, tmp_path):
    contents, what = OTHER_FILES[name]
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(FileError, match=f"{name}: .*{what}"):
        fewpoint.read(tmp_path / name)
    with pytest.raises(FileError, match=f"no scans found.*{what}"):
        formats.find_scans([tmp_path])


def test_a_folder_of_new_formats_and_other_files_is_labelled(cli, street, tmp_path):
    cloud, truth, dabs = street
    xyz = cloud.xyz - cloud.xyz.min(axis=0) + 1
    fewpoint.write(tmp_path / "examples.laz", Cloud(xyz).with_labels(dabs))
    folder = tmp_path / "in"
    folder.mkdir()
    table = np.c_[xyz, np.full(len(xyz), 0.5)]
    np.savetxt(folder / "a.asc", xyz, "%.3f")
    table.astype("<f4").tofile(folder / "b.bin")
    np.savetxt(folder / "c.ptx", np.r_[table, [[0, 0, 0, 0.5]]], header=f"1\n{len(xyz) + 1}\n{UPRIGHT}", comments="")
    for name, (contents, _) in OTHER_FILES.items():
        (folder / name).write_bytes(contents)
    cli("segment", "in", "--examples", "examples.laz", "--context", "none", "-o", "out")
    outputs = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in outputs] == ["a.asc", "b.laz", "c.laz"]
    for path in outputs:
        assert (fewpoint.read(path).labels[: len(truth)] == truth).mean() > 0.8
    assert fewpoint.read(outputs[-1]).labels[-1] == 0


def test_a_raw_scan_beside_its_conversion_is_passed_over(scan, tmp_path):
    (tmp_path / "scan.ptx").write_text(TWO_SCANS)
    (tmp_path / "other.ptx").write_text(TWO_SCANS)
    with pytest.warns(FewpointWarning, match=r"scan\.ptx: scan\.laz beside it"):
        assert formats.find_scans([tmp_path]) == [tmp_path / "other.ptx", scan]
    assert formats.find_scans([tmp_path], labelled=True) == [scan]


def test_a_file_is_a_scan_or_a_model_or_unknown(scan, tmp_path):
    assert formats.kind_of(scan) == "scan"
    for name in ("a.fewpoint", "weights", "a.bin"):
        archive.save(tmp_path / name, "model", {"names": ["x" * 100_000]}, {"a": np.zeros(3)}, False)
        assert formats.kind_of(tmp_path / name) == "model"
    (tmp_path / "a.obj").write_text("v 1 2 3\n")
    for call in (formats.kind_of, fewpoint.read):
        with pytest.raises(FileError, match=r"a\.obj: unknown kind of file"):
            call(tmp_path / "a.obj")


@pytest.mark.parametrize("named", [".", "loop.laz", "*.laz"])
def test_a_loop_of_links_gets_one_line(named, cli, scan, tmp_path):
    (tmp_path / "loop.laz").symlink_to("loop.laz")
    cli.refuses("segment", named, "--examples", scan, "-o", "out", saying=["loop.laz", "in a loop"])


def test_a_damaged_scan_in_a_folder_is_not_passed_over(tmp_path):
    (tmp_path / "a.asc").write_text("1 2 3\n4 5\n7 8 9\n")
    (tmp_path / "b.ptx").write_text(TWO_SCANS[:-20])
    (tmp_path / "c.bin").write_bytes(RANDOM.astype("<f4").tobytes()[:-1])
    assert formats.find_scans([tmp_path]) == sorted(tmp_path.iterdir())
