import json
import warnings

import numpy as np
import plyfile
import pye57
import pypcd4
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io import formats
from fewpoint.pipeline import summaries

pytestmark = pytest.mark.filterwarnings("ignore::fewpoint.errors.FewpointWarning")


def small_cloud(count=40):
    rng = np.random.default_rng(0)
    xyz = (rng.random((count, 3)) * 50 + [5e5, 6e6, 0]).round(3)
    return Cloud(
        xyz, rng.integers(0, 256, (count, 3), np.uint8), intensity=rng.integers(0, 900, count, np.uint16)
    ).with_labels(np.arange(count) % 3)


def test_other_programs_files_are_read_rightly(shared):
    for name, expected in json.loads((shared / "formats/expected.json").read_text()).items():
        found = summaries.summarise(shared / "formats" / name, "classification")
        assert [found[key] for key in ("points", "finite_points", "colour")] == [
            expected[key] for key in ("points", "finite_points", "colour")
        ], name
        if expected["points"]:
            np.testing.assert_allclose(
                [found["min"], found["max"]], [expected["min"], expected["max"]], rtol=0, atol=1e-6, err_msg=name
            )


def test_other_programs_files_survive_a_round_trip(shared, tmp_path):
    for path in sorted(shared.glob("formats/[pte]*_*")):
        cloud, out = fewpoint.read(path), tmp_path / path.name.replace(".e57", ".laz")
        labels, finite = np.arange(len(cloud)) % 5, cloud.finite()
        fewpoint.write(out, cloud.with_labels(labels))
        back = fewpoint.read(out)
        np.testing.assert_allclose(back.xyz[finite], cloud.xyz[finite], rtol=0, atol=1e-5 * (out.suffix == ".laz"))
        assert (back.labels == labels).all(), path.name
        if out.suffix == ".laz":
            assert (back["withheld"] == ~finite).all()
            continue
        for name in cloud.fields.keys() - {cloud.find("classification")}:
            np.testing.assert_array_equal(back[name], cloud[name], err_msg=path.name)
        if path.suffix == ".ply" and "bool" not in path.name:
            after = plyfile.PlyData.read(out)
            for element in plyfile.PlyData.read(path):
                for name in element.data.dtype.names:
                    assert all(map(np.array_equal, element[name], after[element.name][name])), path.name
        elif path.suffix == ".pcd":
            after = pypcd4.PointCloud.from_path(out)
            assert after.metadata.height == {"binary_rgb_normals": 1000, "compressed_organised_nan": 480}.get(
                path.stem[4:], 1
            )
            np.testing.assert_allclose(after.numpy(after.fields[:3]), cloud.xyz, rtol=1e-7)
        elif path.suffix != ".ply":
            assert all(
                map(
                    str.startswith,
                    out.read_text().splitlines(),
                    (line.rstrip() for line in path.read_text().splitlines()),
                )
            )


@pytest.mark.parametrize(
    ("name", "across", "up"),
    [
        ("las12_pf1_feet.las", 0.3048, 0.3048),
        ("las14_pf7_mixed_units.las", 1, 1200 / 3937),
        ("las12_pf3_geokeys.laz", 1, 1),
    ],
)
def test_units_come_from_the_crs(shared, name, across, up):
    assert fewpoint.read(shared / "formats" / name).crs_info[2:] == pytest.approx((across, up))


@pytest.mark.parametrize("suffix", formats.WRITABLE)
def test_conversions_keep_the_points(suffix, tmp_path):
    cloud = small_cloud(3000)
    formats.write_chunks(tmp_path / f"a{suffix}", [cloud.select(slice(9)), cloud.select(slice(9, None))], False)
    back = fewpoint.read(tmp_path / f"a{suffix}")
    np.testing.assert_allclose(back.xyz, cloud.xyz, rtol=0, atol=1e-5)
    np.testing.assert_allclose(back.colour(), cloud.colour(), atol=1e-6)
    assert (back.labels == cloud.labels).all()
    assert (back["intensity"] == cloud["intensity"]).all()
    assert np.array_equal(np.concatenate([each.xyz for each in formats.chunks(tmp_path / f"a{suffix}", 100)]), back.xyz)


def test_a_field_that_cannot_be_held_is_named(tmp_path):
    with pytest.warns(FewpointWarning, match="'note'"):
        fewpoint.write(tmp_path / "a.ply", small_cloud().with_field("note", np.array(["x"] * 40, object)))


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z,class\n1.5,2,3,2\n4,5,6.25,\n",
        "\ufeffX;Y;Z;Label\r\n1,5;2;3;2\r\n\r\n;;;\r\n4;5;6,25;\r\n",
        'Survey 7, north field\n# by hand\n\n"Class","Z","Y","X"\n2,3,2,"1,5"\n,"6,25",5,4',
        "//X,Y,Z,scalar_Classification\n2\n1.5, 2, 3, 2.000000\n4, 5, 6.25, nan\n",
        "  1.5   2\t3  2\n  4 5 6.25 -1\n",
        "x\ty\tz\tclassification\r1.5\t2\t3\t2\r4\t5\t6.25\tNA\r",
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    cloud = fewpoint.read(tmp_path / "a.txt")
    fewpoint.write(tmp_path / "b.txt", cloud.with_labels(cloud.labels))
    for each in (cloud, fewpoint.read(tmp_path / "b.txt")):
        assert each.xyz.tolist() == [[1.5, 2, 3], [4, 5, 6.25]]
        assert each.with_labels(each.labels).labels.tolist() == [2, -1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n1,2,3\n4,5\n", "line 3 has 2 values"),
        ("x,y,z\n1,2,oops\n4,5,6\n", "line 2 has 'oops' for z"),
        ("x;y;z\n1,234;2.5;3\n", "thousands"),
        ("x,y,z\n1,2,3\n#REF!,5,6\n", "line 3 has '#REF!' for x"),
        ("a,b,c\n1,2,3\n", "no columns x, y and z"),
    ],
)
def test_doubtful_text_names_its_cause(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(FileError, match=cause):
        fewpoint.read(tmp_path / "a.csv")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder, cloud = tmp_path_factory.mktemp("samples"), small_cloud()
    for suffix in (".las", ".laz", ".ply", ".pcd", ".pts"):
        fewpoint.write(folder / f"a{suffix}", cloud)
    np.save(folder / "a.npy", cloud.xyz)
    pypcd4.PointCloud.from_xyz_points(np.ones((40, 3))).save(folder / "a.z.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    with pye57.E57(str(folder / "a.e57"), "w") as file:
        file.write_scan_raw(
            {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", cloud.xyz.T, strict=True)}
        )
    return folder


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".pcd", ".z.pcd", ".pts", ".npy", ".e57"])
@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), early=st.booleans(), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_gives_an_error_or_all_its_points(samples, suffix, place, early, byte):
    data = (samples / f"a{suffix}").read_bytes()
    at = int(place * (min(len(data), 400) if early else len(data)))
    (samples / f"b{suffix}").write_bytes(data[:at] if byte is None else data[:at] + bytes([byte]) + data[at + 1 :])
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outcome = len(fewpoint.read(samples / f"b{suffix}"))
    except FileError as error:
        outcome = str(error)
    assert outcome == 40 or f"b{suffix}" in outcome


def test_rows_that_end_in_a_separator_and_a_blank_tail(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n" + "1,2,3,\n" * 5 + "\n" * 3000)
    assert sum(map(len, formats.chunks(tmp_path / "a.csv", 2))) == 5
    fewpoint.write(tmp_path / "b.csv", fewpoint.read(tmp_path / "a.csv").with_labels([6] * 5))
    assert fewpoint.read(tmp_path / "b.csv").labels.tolist() == [6] * 5


def test_text_of_many_blocks_keeps_its_rows_and_line_numbers(tmp_path):
    rows = ["x,y,z,class", *(f"{n}.125,{n % 97}.5,1.25,{'tree' if n > 150_000 else 2}" for n in range(160_000))]
    (tmp_path / "a.csv").write_bytes("\r\n".join([*rows, ""]).encode())
    cloud = fewpoint.read(tmp_path / "a.csv")
    assert np.array_equal(cloud.xyz[:, 0], np.arange(160_000) + 0.125)
    assert (cloud.labels[0], cloud.labels[-1]) == ("2", "tree")
    fewpoint.write(tmp_path / "b.csv", cloud)
    assert (tmp_path / "b.csv").read_bytes() == (tmp_path / "a.csv").read_bytes()
    for damaged, cause in [("1,2", "has 2 values"), ("1,two,3,4", "has 'two' for y")]:
        (tmp_path / "c.csv").write_bytes("\r\n".join([*rows[:155_000], damaged, *rows[155_000:]]).encode())
        with pytest.raises(fewpoint.FileError, match=f"line 155001 {cause}"):
            fewpoint.read(tmp_path / "c.csv")


def test_only_the_cells_that_changed_are_written_anew(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,class\n1.0,2,3,2.000\n4,5.50,6,0.000\n")
    fewpoint.write(tmp_path / "b.csv", fewpoint.read(tmp_path / "a.csv").with_labels([2, 6]))
    assert (tmp_path / "b.csv").read_text() == "x,y,z,class\n1.0,2,3,2.000\n4,5.50,6,6\n"
