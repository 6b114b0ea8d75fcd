"""Whatever fewpoint writes it reads back: the labels are found, and all else is the same or was named in a note."""

import re
import warnings

import laspy
import numpy as np
import plyfile
import pypcd4
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fewpoint
from fewpoint import Cloud, FewpointWarning
from fewpoint.io import formats

TABULAR = [suffix for suffix, module in formats.WRITABLE.items() if module != "las"]
POSE = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"


def save_own(path, records):
    fields = {name: records[name] for name in records.dtype.names[3:]}
    fewpoint.write(path, Cloud(np.c_[records["x"], records["y"], records["z"]], **fields))


def as_table(records):
    return np.stack([records[name].astype(float) for name in records.dtype.names], axis=1)


def four_columns(records):
    return np.c_[as_table(records)[:, :3], np.linspace(0, 1, len(records))]


def save_text(header="", separator=" ", ending="\n", decimal="."):
    def save(path, records):
        top = header.format(count=len(records), names=separator.join(records.dtype.names))
        lines = (separator.join(map(str, row)).replace(".", decimal) + ending for row in records.tolist())
        path.write_bytes((top + "".join(lines)).encode())

    return save


def save_ply(**encoding):
    return lambda path, records: plyfile.PlyData([plyfile.PlyElement.describe(records, "vertex")], **encoding).write(
        path
    )


def save_pcd(encoding):
    def save(path, records):
        names = records.dtype.names
        types = [records.dtype[name].type for name in names]
        pypcd4.PointCloud.from_points([records[name] for name in names], names, types).save(path, encoding)

    return save


SOURCES = {
    "a.las": save_own,
    "a.laz": save_own,
    "text.ply": save_ply(text=True),
    "big.ply": save_ply(byte_order=">"),
    "text.pcd": save_pcd(pypcd4.Encoding.ASCII),
    "binary.pcd": save_pcd(pypcd4.Encoding.BINARY),
    "compressed.pcd": save_pcd(pypcd4.Encoding.BINARY_COMPRESSED),
    "named.csv": save_text("{names}\r\n", ";", "\r\n", ","),
    "trailing.csv": save_text("{names},\n", ",", ",\n"),
    "bare.csv": save_text("", ",", ",\n"),
    "bare.txt": save_text("A title\n", "\t"),
    "bare.xyz": save_text(),
    "named.asc": save_text("//{names}\n{count}\n"),
    "bare.pts": save_text("{count}\n"),
    "records.npy": np.save,
    "table.npy": lambda path, records: np.save(path, as_table(records)),
    "a.bin": lambda path, records: four_columns(records).astype("<f4").tofile(path),
    "a.ptx": lambda path, records: np.savetxt(
        path, four_columns(records), header=f"1\n{len(records)}\n{POSE}", comments=""
    ),
}


@st.composite
def scans(draw):
    count = draw(st.sampled_from([1, 5, 60, 1100]))
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    xyz = (rng.random((count, 3)) * 50 + draw(st.sampled_from([(1, 1, 1), (5e5, 6e6, 1)]))).round(3)
    columns = dict(zip("xyz", xyz.astype(draw(st.sampled_from(["f4", "f8"]))).T, strict=True))
    if draw(st.booleans()):
        columns["intensity"] = rng.integers(0, 900, count, "u2")
    if depth := draw(st.sampled_from([None, "u1", "u2"])):
        columns |= {band: rng.integers(0, np.iinfo(depth).max, count, depth) for band in ("red", "green", "blue")}
    optional = {"depth": rng.random(count, "f4"), "echo": rng.integers(1, 4, count, "u1")}
    optional |= {"confidence": rng.integers(0, 200, count, "u1"), "label": rng.integers(0, 3, count, "u1")}
    columns |= {name: values for name, values in optional.items() if draw(st.booleans())}
    return np.rec.fromarrays(list(columns.values()), names=list(columns)).view(np.ndarray)


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=30)
@given(
    records=scans(),
    target=st.none() | st.sampled_from(sorted(formats.WRITABLE)),
    field=st.sampled_from(["classification", "label", "my class", "höhe #2"]),
    classes=st.sampled_from([1, 3, 31, 200]),
    confidence=st.booleans(),
    cut=st.sampled_from([None, 1, 30]),
)
def test_any_output_is_read_back(tmp_path_factory, source, records, target, field, classes, confidence, cut):
    folder = tmp_path_factory.mktemp("trip")
    SOURCES[source](folder / source, records)
    cloud = fewpoint.read(folder / source)
    own_suffix = (folder / source).suffix
    out = folder / f"out{target or (own_suffix if own_suffix in formats.WRITABLE else '.laz')}"
    if len(cloud.candidates(field)) > 1:
        field = cloud.candidates(field)[0]
    labels = np.arange(len(cloud)) % classes
    result = cloud.with_labels(labels, field)
    if confidence:
        result = result.with_field("confidence", np.linspace(0.3, 1, len(cloud), dtype="f4"))
    chunks = [result.select(slice(cut)), result.select(slice(cut, None))] if cut else [result]

    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", FewpointWarning)
        formats.write_chunks(out, chunks, False)
    back = fewpoint.read(out)
    assert np.array_equal(back[field], labels)
    if out.suffix not in TABULAR:
        return
    assert np.array_equal(back.xyz, cloud.xyz)
    named = re.findall(r"\w+", " ".join(str(note.message) for note in notes))
    for name in result.fields.keys() - named:
        values = result[name]
        as_pts_calls_it = "classification" if name == "label" and name not in back else name
        kept = back[as_pts_calls_it].astype(values.dtype)
        as_bytes = name in ("red", "green", "blue") and np.array_equal(kept.astype(int) * 257, values)
        assert as_bytes or np.array_equal(kept, values), name


@pytest.mark.parametrize("suffix", TABULAR)
def test_a_crs_that_is_lost_is_named_before_and_while_writing(suffix, tmp_path):
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.add_crs(pyproj.CRS("EPSG:32618"))
    scan = laspy.LasData(header)
    scan.xyz = np.eye(3)
    scan.write(tmp_path / "a.las")
    cloud = fewpoint.read(tmp_path / "a.las")
    for call in (formats.rehearse, fewpoint.write):
        with pytest.warns(FewpointWarning) as notes:
            call(tmp_path / f"b{suffix}", cloud.select([0]))
        assert any("CRS (EPSG:32618)" in str(note.message) for note in notes)


def test_longitude_and_latitude_stay_so_without_a_note(tmp_path):
    (tmp_path / "a.csv").write_text("lon,lat,alt\n8.5,47.25,400\n")
    fewpoint.write(tmp_path / "b.csv", fewpoint.read(tmp_path / "a.csv").with_labels([2]))
    assert fewpoint.read(tmp_path / "b.csv").crs_info.kind == "geographic"


@pytest.mark.parametrize("suffix", TABULAR)
def test_a_scan_of_no_points_is_read_back(suffix, tmp_path):
    fewpoint.write(tmp_path / f"a{suffix}", Cloud(np.empty((0, 3)), np.empty((0, 3))).with_labels([]))
    assert len(fewpoint.read(tmp_path / f"a{suffix}").labels) == 0


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".txt"])
def test_awkward_fields_overwrite_nothing(suffix, tmp_path):
    fields = {"x": [7], "a b": [1], "a_b": [2], "n": [[3, 4]], "n_0": [5], "flag": [True]}
    fields |= {"half": np.array([0.25], "f2"), "big": np.array([6], ">i4"), "day": np.array([0], "datetime64[D]")}
    with pytest.warns(FewpointWarning) as notes:
        fewpoint.write(tmp_path / f"a{suffix}", Cloud([[10, 20, 30]], **fields))
    back = fewpoint.read(tmp_path / f"a{suffix}")
    assert back.xyz.tolist() == [[10, 20, 30]]
    assert sorted(np.concatenate([each.ravel() for each in back.fields.values()])) == [0.25, 1, 1, 2, 3, 4, 5, 6, 7]
    assert all(name in str([note.message for note in notes]) for name in ("'x'", "'day'"))


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".txt"])
def test_gaussian_splats_gain_no_colour_fields(suffix, tmp_path):
    bands = {f"f_dc_{band}": np.array([-2.0, 2.0]) for band in range(3)}
    fewpoint.write(tmp_path / f"a{suffix}", Cloud(np.eye(2, 3), **bands))
    assert list(fewpoint.read(tmp_path / f"a{suffix}").fields) == list(bands)


def test_a_new_pts_has_its_columns_where_other_programs_look(tmp_path):
    cloud = Cloud([[1, 2, 3]], [[40, 50, 60]], gps_time=[0.5]).with_labels([2])
    with pytest.warns(FewpointWarning, match="PTS cannot hold gps_time"):
        fewpoint.write(tmp_path / "a.pts", cloud)
    assert (tmp_path / "a.pts").read_text() == "1\n1 2 3 0 40 50 60 2\n"


def test_joining_the_scans_of_a_pts_is_named(tmp_path):
    (tmp_path / "a.pts").write_text("1\n1 2 3\n2\n4 5 6\n7 8 9\n")
    with pytest.warns(FewpointWarning, match="part its scans"):
        fewpoint.write(tmp_path / "b.pts", fewpoint.read(tmp_path / "a.pts"))
    assert (tmp_path / "b.pts").read_text() == "3\n1 2 3\n4 5 6\n7 8 9\n"


def test_an_empty_cell_between_blanks_stays_a_cell(tmp_path):
    (tmp_path / "a.txt").write_text('x y z depth note\n1 2 3 "" "a b"\n4 5 6 7 ""\n')
    fewpoint.write(tmp_path / "b.txt", fewpoint.read(tmp_path / "a.txt"))
    assert (tmp_path / "b.txt").read_text() == (tmp_path / "a.txt").read_text()
