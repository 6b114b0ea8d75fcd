"""E57, PLY, PCD and .npy give the same in chunks as whole, in memory that does not grow with the file."""

import struct
import tracemalloc

import numpy as np
import plyfile
import pytest
from e57_files import write_e57

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError
from fewpoint.io import formats

BANDS = ("colorRed", "colorGreen", "colorBlue")
CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
POSE = {"rotation": {"w": 0.9, "x": 0.1, "y": 0.2, "z": 0.3}, "translation": {"x": 500.0, "y": 20.0, "z": 3.0}}
MANY = 2_200_000  # more than a writer holds in memory


def assert_chunks_are_the_whole(path, size):
    whole = fewpoint.read(path)
    chunks = list(formats.chunks(path, size))
    assert list(map(len, chunks)) == [min(size, len(whole) - first) for first in range(0, len(whole), size)]
    np.testing.assert_array_equal(np.concatenate([chunk.xyz for chunk in chunks]), whole.xyz)
    for chunk in chunks:
        assert (list(chunk.fields), chunk.crs_info, chunk.aliases) == (
            list(whole.fields),
            whole.crs_info,
            whole.aliases,
        )
    for name, values in whole.fields.items():
        assert {chunk[name].dtype for chunk in chunks} == {values.dtype}
        np.testing.assert_array_equal(np.concatenate([chunk[name] for chunk in chunks]), values)


def copied(path, name, size, change=lambda cloud: cloud):
    out = path.with_name(name)
    formats.write_chunks(out, map(change, formats.chunks(path, size)), overwrite=True)
    return out


def labelled(cloud):
    return cloud.with_labels(np.nan_to_num(cloud.xyz[:, 0]).astype(int) % 5)


def placed(count, seed=0):
    return dict(zip(CARTESIAN, np.random.default_rng(seed).random((3, count)).round(5) * 100, strict=True))


def lit(intensity):
    limits = {"intensityLimits": {"intensityMinimum": 0, "intensityMaximum": 1}}
    return placed(len(intensity)) | {"intensity": intensity}, limits


def unlike_scans(path):
    """Three scans, which differ in their poses, their kinds of coordinates, their fields and their limits."""
    rng = np.random.default_rng(0)
    count = 70_001
    first, limits = lit(rng.random(count))
    first |= {"cartesianInvalidState": rng.integers(0, 3, count), "rowIndex": np.full(count, 7)}
    integers = {"cartesianInvalidState": (0, 2), "rowIndex": (7, 7)}
    second = dict(
        zip(("sphericalRange", "sphericalAzimuth", "sphericalElevation"), rng.random((3, count)), strict=True)
    )
    second |= {band: rng.integers(0, 1024, count) for band in BANDS} | {"isColorInvalid": rng.integers(0, 2, count)}
    third = placed(3) | {"intensity": [0, 0.5, 4], "timeStamp": [1, 2, 3], "returnIndex": [0, 1, 0]}
    scans = [
        (first, limits | {"pose": POSE, "integers": integers}),
        (second, {"integers": dict.fromkeys(BANDS, (0, 1023)) | {"isColorInvalid": (0, 1)}}),
        (third, {"pose": POSE}),
    ]
    return write_e57(path, *scans)


@pytest.mark.parametrize("size", [997, 65_536, 70_001, 140_004, 1_000_000])
def test_unlike_e57_scans_in_chunks(size, tmp_path):
    assert_chunks_are_the_whole(unlike_scans(tmp_path / "a.e57"), size)


def test_the_last_point_of_an_e57_decides_the_range_and_type_of_the_first(tmp_path):
    path = tmp_path / "a.e57"
    for last, first, dtype in (1, 32768, np.uint16), (2, 16384, np.uint16), (np.inf, 32768, np.float32):
        write_e57(path, lit(np.r_[np.full(100_000, 0.5), last]))
        intensity = next(formats.chunks(path, 10))["intensity"]
        assert (intensity[0], intensity.dtype) == (first, dtype)


def test_every_chunk_of_an_e57_has_the_scale_of_its_first_positions(tmp_path):
    count = 140_000
    northwards = placed(count) | {"cartesianY": np.linspace(8.4e6, 9.4e6, count)}
    northwards["cartesianInvalidState"] = np.arange(count) < 70_000
    path = write_e57(tmp_path / "a.e57", (northwards, {}), crs="EPSG:3857")
    assert fewpoint.read(path).crs_info.across == pytest.approx(0.45, abs=0.03)
    assert_chunks_are_the_whole(path, 10_000)


@pytest.mark.parametrize("damage", [lambda data: data[:-5000], lambda data: data[:2_000_000] + b"?" + data[2_000_001:]])
def test_a_damaged_e57_is_named_and_nothing_is_written(damage, tmp_path):
    path = write_e57(tmp_path / "a.e57", (placed(100_000), {}))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=r"^\S*a\.e57: [^\n]*truncated or damaged[^\n]*$"):
        copied(path, "b.ply", 1000)
    assert list(tmp_path.iterdir()) == [path]


def mesh(path, order, count=50, faces=20, lists=True):
    """A binary PLY with an element on each side of its vertices, and faces of several sizes."""
    header = [
        "ply",
        f"format binary_{'little' if order == '<' else 'big'}_endian 1.0",
        "comment made for a test",
        "element camera 2",
        "property list uint uchar picture",
        f"element vertex {count}",
        *(f"property float32 {axis}" for axis in "xyz"),
        *["property list uchar short cameras"] * lists,
        "property uchar label",
        f"element face {faces}",
        "property list uchar int vertex_indices",
        "property uchar flags",
        "end_header\n",
    ]
    rows = [
        struct.pack(f"{order}I", length) + bytes(length) for length in (1_500_000, 3)
    ]  # longer than is read at once
    for number in range(count):
        seen_by = struct.pack(f"{order}B{number % 3}h", number % 3, *range(number % 3)) if lists else b""
        rows.append(struct.pack(f"{order}3f", number, number / 3, -number) + seen_by + b"\2")
    for number in range(faces):
        corners = 3 + (number % 1000 == 9)
        rows.append(struct.pack(f"{order}B{corners}iB", corners, *range(corners), number % 256))
    path.write_bytes("\n".join(header).encode() + b"".join(rows))
    return path


@pytest.mark.parametrize("size", [1, 7, 50])
@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_a_mesh_comes_back_byte_for_byte(order, lists, size, tmp_path):
    path = mesh(tmp_path / "a.ply", order, lists=lists)
    assert_chunks_are_the_whole(path, size)
    assert copied(path, "b.ply", size).read_bytes() == path.read_bytes()
    assert copied(path, "b.ply", size, labelled).read_bytes() == copied(path, "c.ply", None, labelled).read_bytes()


def test_a_long_mesh_can_replace_its_own_file(tmp_path):
    path = mesh(tmp_path / "a.ply", "<", count=80_000, faces=200_000)
    before = path.read_bytes()
    assert copied(path, "a.ply", 30_000).read_bytes() == before


@pytest.mark.parametrize("picked", [[0, 1], [1, 2], [1, 0, 2]])
def test_faces_need_every_chunk_in_its_order(picked, tmp_path):
    chunks = list(formats.chunks(mesh(tmp_path / "a.ply", "<"), 20))
    formats.write_chunks(tmp_path / "b.ply", [chunks[place] for place in picked], False)
    assert [element.name for element in plyfile.PlyData.read(tmp_path / "b.ply")] == ["vertex"]


def test_faces_are_not_copied_from_a_file_that_changed(tmp_path):
    path = mesh(tmp_path / "a.ply", "<")
    before = path.read_bytes()
    whole, chunks = fewpoint.read(path), list(formats.chunks(path, 20))
    mesh(path, "<", faces=30)
    with pytest.raises(FileError, match=r"a\.ply: the file changed"):
        formats.write_chunks(tmp_path / "b.ply", chunks, False)
    fewpoint.write(tmp_path / "b.ply", whole)
    assert (tmp_path / "b.ply").read_bytes() == before


@pytest.mark.parametrize("lists", [False, True])
@pytest.mark.parametrize(
    ("damage", "saying"),
    [
        (lambda data: data[:-1], "truncated.* 20 of face"),
        (lambda data: data[:-400], "truncated.* 50 of vertex"),
        (lambda data: data[:1000], "truncated.* 2 of camera"),
        (lambda data: data + bytes(2_000_000) + b"more", "holds more than it claims"),
    ],
)
def test_a_ply_of_the_wrong_length_is_refused_before_its_first_chunk(damage, saying, lists, tmp_path):
    path = mesh(tmp_path / "a.ply", ">", lists=lists)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FileError, match=rf"a\.ply: .*{saying}"):
        next(formats.chunks(path, 5))


def test_an_organised_pcd_keeps_its_rows_only_if_they_are_all_there(tmp_path):
    path = tmp_path / "a.pcd"
    fewpoint.write(path, Cloud(np.arange(60).reshape(20, 3), np.arange(60, dtype="u1").reshape(20, 3)))
    path.write_bytes(path.read_bytes().replace(b"WIDTH 20\nHEIGHT 1", b"WIDTH 5\nHEIGHT 4"))
    assert_chunks_are_the_whole(path, 3)
    assert copied(path, "b.pcd", 3).read_bytes() == path.read_bytes()
    formats.write_chunks(tmp_path / "c.pcd", [next(formats.chunks(path, 8))], False)
    assert b"WIDTH 8\nHEIGHT 1" in (tmp_path / "c.pcd").read_bytes()


@pytest.mark.parametrize(
    "arranged", [np.asarray, np.asfortranarray, lambda rows: np.rec.fromarrays(rows.T, names="z,y,x,t")]
)
def test_an_array_in_chunks_is_named_by_its_first_rows(arranged, tmp_path):
    rows = np.random.default_rng(0).random((3000, 4))
    rows[:1500, 3] = np.arange(1500) % 3
    np.save(tmp_path / "a.npy", arranged(rows.astype(">f8")))
    assert_chunks_are_the_whole(tmp_path / "a.npy", 700)


@pytest.mark.parametrize("suffix", [".ply", ".pcd"])
@pytest.mark.parametrize("last_colour", [257, 258])
def test_the_last_point_decides_the_types_of_a_long_output(suffix, last_colour, tmp_path):
    steps = np.arange(MANY)
    cloud = Cloud(np.c_[steps, steps, steps], np.c_[steps, steps, steps] % 256 * 257, id=steps.copy())
    cloud.update({"remark": np.full(MANY, None)})
    cloud["red"][-1] = last_colour
    cloud["id"][-1] = 2**60 + 1
    cloud.xyz[-1] = 0.1
    parts = (cloud.select(slice(first, first + 300_000)) for first in range(0, MANY, 300_000))
    with pytest.warns(FewpointWarning, match="remark|halves"):
        formats.write_chunks(tmp_path / f"parts{suffix}", parts, False)
        fewpoint.write(tmp_path / f"whole{suffix}", cloud)
    assert (tmp_path / f"parts{suffix}").read_bytes() == (tmp_path / f"whole{suffix}").read_bytes()
    assert (fewpoint.read(tmp_path / f"parts{suffix}")["red"].dtype == np.uint8) == (last_colour == 257)
    assert len(list(tmp_path.iterdir())) == 2


def long_mesh(path, count):
    """With a list on every vertex, and a face for each."""
    vertices = np.zeros(count, [("xyz", ">f4", 3), ("length", "u1"), ("cameras", ">i4", 2)])
    vertices["xyz"] = np.arange(count)[:, None] % 1000
    vertices["length"] = 2
    vertices["cameras"] = np.arange(count)[:, None]
    faces = np.zeros(count, [("length", "u1"), ("corners", ">i4", 3)])
    faces["length"] = 3
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    header = (
        f"ply\nformat binary_big_endian 1.0\nelement vertex {count}\n{axes}property list uchar int cameras\n"
        f"element face {count}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    path.write_bytes(header.encode() + vertices.tobytes() + faces.tobytes())


def long_scan(path, count):
    xyz = np.stack(list(placed(count).values()), axis=1)
    if path.suffix == ".e57":
        write_e57(path, lit(xyz[:, 0] / 100))
    elif path.suffix == ".ply":
        long_mesh(path, count)
    elif path.suffix == ".npy":
        np.save(path, xyz)
    else:
        fewpoint.write(path, Cloud(xyz, xyz.astype("u1")), overwrite=True)


@pytest.mark.parametrize(("source", "target"), [("e57", "ply"), ("ply", "ply"), ("pcd", "pcd"), ("npy", "las")])
def test_memory_does_not_grow_with_the_file(source, target, tmp_path):
    path = tmp_path / f"a.{source}"
    more = 1_000_000
    peaks = []
    for count in MANY, MANY + more:
        long_scan(path, count)
        tracemalloc.start()
        out = copied(path, f"b.{target}", 100_000, labelled)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * more  # bytes, where a position alone takes 24
    assert out.read_bytes() == copied(path, f"c.{target}", None, labelled).read_bytes()
