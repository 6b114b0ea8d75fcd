"""PLY and PCD keep every value, and other programs' readers agree."""

import numpy as np
import plyfile
import pypcd4
import pytest

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io import formats

ENCODINGS = [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}]
NANOSECONDS = 1_700_000_000_123_456_789


def rewritten(path, change=lambda cloud: cloud, name=None):
    out = path.with_name(name or f"out{path.suffix}")
    fewpoint.write(out, change(fewpoint.read(path)), overwrite=True)
    return out


def ply_with_lists(path, xyz, longest, encoding):
    """Vertices with a list between their axes and one after them, and a face."""
    types = [("x", "f8"), ("cameras", "O"), ("y", "f8"), ("z", "f8"), ("weights", "O")]
    vertices = np.empty(len(xyz), types)
    for number, (x, y, z) in enumerate(xyz):
        cameras = np.arange(number % (longest + 1), dtype="i4") - number
        vertices[number] = x, cameras, y, z, np.array([number / 4], "f4")
    faces = np.array([([0, 1, 2],)], [("vertex_indices", "i4", (3,))])
    vertex = plyfile.PlyElement.describe(vertices, "vertex", len_types={"weights": "u2"}, val_types={"weights": "f4"})
    # plyfile swaps only the lists of such an element, so its plain numbers are swapped here.
    if encoding.get("byte_order") == ">":
        for axis in "xyz":
            vertex.data[axis] = vertex.data[axis].byteswap()
    plyfile.PlyData([vertex, plyfile.PlyElement.describe(faces, "face")], **encoding).write(path)
    return vertices


def lists_in(path, name):
    return [each.tolist() for each in plyfile.PlyData.read(path)["vertex"][name]]


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("longest", [0, 3])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lists_of_vertices_are_kept(encoding, longest, tmp_path):
    xyz = np.random.default_rng(0).random((9, 3))
    path = tmp_path / "a.ply"
    ply_with_lists(path, xyz, longest, encoding)
    assert np.array_equal(fewpoint.read(path).xyz, xyz)
    assert rewritten(path).read_bytes() == path.read_bytes() or "text" in encoding

    out = rewritten(path, lambda cloud: cloud.with_labels(np.arange(9)))
    assert plyfile.PlyData.read(out)["vertex"]["classification"].tolist() == list(range(9))
    assert plyfile.PlyData.read(out)["face"]["vertex_indices"][0].tolist() == [0, 1, 2]
    for name in ("cameras", "weights"):
        assert lists_in(out, name) == lists_in(path, name)
    some = rewritten(path, lambda cloud: cloud.select([7, 2, 7]))
    assert lists_in(some, "cameras") == [lists_in(path, "cameras")[place] for place in (7, 2, 7)]

    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(FileError, match=r"truncated|vertex 9 does not have"):
        fewpoint.read(path)


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize("encoding", ENCODINGS[:2])
def test_segment_keeps_lists_and_names_them_where_it_cannot(encoding, cli, scan, street, tmp_path):
    cloud, truth, _ = street
    vertices = ply_with_lists(tmp_path / "a.ply", cloud.xyz, 3, encoding)
    assert "loses" not in cli("segment", "a.ply", "--examples", scan, "-o", "b.ply").stderr
    assert (fewpoint.read(tmp_path / "b.ply").labels == truth).mean() > 0.8
    assert lists_in(tmp_path / "b.ply", "cameras") == [each.tolist() for each in vertices["cameras"]]
    with pytest.warns(FewpointWarning) as notes:
        formats.rehearse(tmp_path / "b.laz", fewpoint.read(tmp_path / "a.ply").select([0]))
    assert all(name in str([note.message for note in notes]) for name in ("cameras", "weights", "face"))


def text_pcd(path, fields, sizes, types, *rows):
    lines = [f"FIELDS {fields}", f"SIZE {sizes}", f"TYPE {types}", f"WIDTH {len(rows)}", "DATA ascii", *rows, ""]
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize(
    ("kind", "typed", "colour"),
    [
        ("F", "4.2108e+06", [128, 128, 224]),
        ("F", "4210800", [128, 128, 224]),
        ("F", "-1.91575958e+38", [16, 32, 48]),
        ("F", "1.480914e-39", [16, 32, 48]),
        ("U", str(0xFF102030), [16, 32, 48]),
        ("I", str(0xFF102030 - 2**32), [16, 32, 48]),
    ],
)
def test_packed_colour_in_text_is_read_as_pcl_reads_it(kind, typed, colour, tmp_path):
    path = text_pcd(tmp_path / "a.pcd", "x y z rgb", "4 4 4 4", f"F F F {kind}", f"0.93773 0.33763 0 {typed}")
    assert fewpoint.read(path).rgb.tolist() == [colour]
    lines = rewritten(path, lambda cloud: cloud.with_labels([2])).read_text().splitlines()
    assert f"TYPE F F F {kind} I" in lines
    assert list(map(float, lines[-1].split())) == [0.93773, 0.33763, 0, float(typed), 2]
    red = rewritten(path, lambda cloud: cloud.with_field("red", np.array([255], "u1")))
    assert fewpoint.read(red).rgb.tolist() == [[255, *colour[1:]]]


def test_alpha_is_a_field_and_goes_back_into_rgba(tmp_path):
    path = text_pcd(tmp_path / "a.pcd", "x y z rgba", "4 4 4 4", "F F F U", f"0 0 0 {0x80102030}")
    assert fewpoint.read(rewritten(path, name="b.ply"))["alpha"].tolist() == [0x80]
    assert rewritten(path).read_text().splitlines()[-1] == f"0 0 0 {0x80102030}"


def test_deep_colour_is_kept_and_pcl_sees_it_too(tmp_path):
    rgb = np.array([[65000, 300, 1], [20000, 2570, 3]], "u2")
    fewpoint.write(tmp_path / "a.pcd", Cloud(np.eye(2, 3), rgb))
    for path in (tmp_path / "a.pcd", rewritten(tmp_path / "a.pcd")):
        assert np.array_equal(fewpoint.read(path).rgb, rgb)
        other = pypcd4.PointCloud.from_path(path)
        assert pypcd4.PointCloud.decode_rgb(other.pc_data["rgb"]).tolist() == [[253, 1, 0], [78, 10, 0]]
        assert other.pc_data["x"].dtype == np.float32


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.array([0, 200, 255]) * 257, [0, 200, 255]),
        (np.array([0, 200, 255], "f4") / 255, [0, 200, 255]),
        (np.array([0, 200, 255]) * 256, None),
        ([10, 20, 30, 40, 50, 60, 70, 300], None),
        ([0.1, 0.2, 0.3, 0.4, 0.6, 1.2], None),
        ([0, 257], None),
        ([10, 20, np.nan], None),
    ],
)
def test_colour_becomes_bytes_only_where_that_is_the_same_colour(suffix, stored, expected, tmp_path):
    cloud = Cloud(np.zeros((len(stored), 3)), np.c_[stored, stored, stored])
    formats.write_chunks(tmp_path / f"a{suffix}", [cloud.select(slice(1)), cloud.select(slice(1, None))], False)
    np.testing.assert_array_equal(fewpoint.read(tmp_path / f"a{suffix}")["green"], expected or stored)


def test_64_bit_integers_are_not_rounded(tmp_path):
    rows = f"0 0 0 {NANOSECONDS} {2**64 - 1} 4294967295", f"nan nan nan {-NANOSECONDS} 3.0 nan"
    path = text_pcd(tmp_path / "a.pcd", "x y z t id label", "4 4 4 8 8 4", "F F F I U U", *rows)
    assert rewritten(path).read_text().splitlines()[-2] == rows[0]
    for out in (path, rewritten(rewritten(path, name="b.csv"), name="c.pcd")):
        cloud = fewpoint.read(out)
        assert cloud["t"].tolist() == [NANOSECONDS, -NANOSECONDS]
        assert cloud["id"].tolist() == [2**64 - 1, 3]
        assert cloud.labels.tolist() == [4294967295, 0]
    with pytest.warns(FewpointWarning, match="two halves"):
        vertices = plyfile.PlyData.read(rewritten(path, name="b.ply"))["vertex"]
    assert ((vertices["t_high"].astype("i8") << 32) + vertices["t_low"]).tolist() == [NANOSECONDS, -NANOSECONDS]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_column_is_widened_only_for_values_that_it_cannot_hold(encoding, tmp_path):
    types = [("x", "f4"), ("y", "f4"), ("z", "f4"), ("label", "u1"), ("confidence", "u1"), ("id", "f4")]
    path = tmp_path / "a.ply"
    vertices = np.array([(0.1, 0.2, 0.3, 1, 1, 1)] * 2, types)
    plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")], **encoding).write(path)
    same = plyfile.PlyData.read(rewritten(path, lambda cloud: cloud.with_labels([-1, 6])))["vertex"].data
    assert same.dtype.newbyteorder("=") == vertices.dtype
    assert same["label"].tolist() == [0, 6]

    cloud = (
        fewpoint.read(path).with_labels([2, 300]).with_field("confidence", [0.1, 1]).with_field("id", [2**24 + 1, 0])
    )
    cloud.xyz = cloud.xyz + 5_400_000
    fewpoint.write(tmp_path / "b.ply", cloud)
    wider = plyfile.PlyData.read(tmp_path / "b.ply")["vertex"]
    assert np.array_equal(wider["y"], cloud.xyz[:, 1])
    for name, values in cloud.fields.items():
        assert wider[name].tolist() == values.tolist()


@pytest.mark.parametrize("suffix", [".ply", ".pcd", ".csv"])
def test_chunks_whose_types_differ_all_fit(suffix, tmp_path):
    values = [np.array([1], "u1"), np.array([-70_000]), np.array([2**40]), np.array([0.1], "f8")]
    formats.write_chunks(tmp_path / f"a{suffix}", [Cloud([[0, 0, 0]], depth=each) for each in values], False)
    assert fewpoint.read(tmp_path / f"a{suffix}")["depth"].tolist() == [1, -70_000, 2**40, 0.1]


def test_compressed_chunks_are_one_block_and_padding_is_no_field(tmp_path):
    xyz = np.arange(30.0).reshape(10, 3)
    pypcd4.PointCloud.from_xyz_points(xyz).save(tmp_path / "a.pcd", pypcd4.Encoding.BINARY_COMPRESSED)
    cloud = fewpoint.read(tmp_path / "a.pcd")
    formats.write_chunks(tmp_path / "b.pcd", [cloud.select(slice(4)), cloud.select(slice(4, None))], False)
    assert np.array_equal(pypcd4.PointCloud.from_path(tmp_path / "b.pcd").numpy(), xyz)
    padded = text_pcd(tmp_path / "c.pcd", "x y _ z _", "4 4 1 4 1", "F F U F U", "1 2 7 3 8")
    assert not fewpoint.read(padded).fields
    assert rewritten(padded).read_text().endswith("\n1 2 7 3 8\n")
