import struct

import laspy
import numpy as np
import pytest
from las_files import TYPES, describing, descriptor, las_bytes, notes_of, records

import fewpoint
from fewpoint import FewpointWarning, FileError

CONFIDENCE = np.array([1, 0.5, 0.25], "f4")


def read(tmp_path, **parts):
    (tmp_path / "in.las").write_bytes(las_bytes(**parts))
    return fewpoint.read(tmp_path / "in.las")


def with_confidence(cloud, tmp_path):
    fewpoint.write(tmp_path / "out.las", cloud.with_field("confidence", CONFIDENCE))
    back = fewpoint.read(tmp_path / "out.las")
    assert np.array_equal(back["confidence"], CONFIDENCE)
    return back


def assert_round_trip(cloud, tmp_path):
    fewpoint.write(tmp_path / "same.las", cloud)
    assert (tmp_path / "same.las").read_bytes() == (tmp_path / "in.las").read_bytes()


@pytest.mark.parametrize("extended", [False, True])
def test_descriptors_in_several_records(extended, tmp_path):
    first = describing(descriptor(b"echo", "u2"))
    second = describing(descriptor(b"reach", "u2"), descriptor(b"cluster", "u2"), extended=extended)
    where = {"vlrs": [first], "evlrs": [second]} if extended else {"vlrs": [first, second]}
    cloud = read(tmp_path, extra=struct.pack("<3H", 7, 8, 9), **where)
    assert_round_trip(cloud, tmp_path)
    for each in (cloud, with_confidence(cloud, tmp_path), laspy.read(tmp_path / "out.las")):
        assert [each[name][0] for name in ("echo", "reach", "cluster")] == [7, 8, 9]
    assert (tmp_path / "out.las").read_bytes().count(b"reach") == 1


@pytest.mark.parametrize("size", [1, 3, 4, 8, 16, 24, 27, 300])
def test_a_new_field_after_undescribed_bytes(size, tmp_path):
    extra = bytes(np.arange(1, size + 1).astype("u1"))
    back = with_confidence(read(tmp_path, extra=extra), tmp_path)
    assert back["ExtraBytes"][0].tobytes() == extra
    assert np.array_equal(laspy.read(tmp_path / "out.las").confidence, CONFIDENCE)


def test_untyped_bytes_are_a_field(tmp_path):
    cloud = read(tmp_path, extra=b"12345678", vlrs=[describing(descriptor(b"blob", 8))])
    assert cloud["blob"][0].tobytes() == b"12345678"


def test_latin_1_text_is_read_and_kept(tmp_path):
    described = descriptor("Höhe".encode("latin-1"), "u2", description="Maß".encode("latin-1"))
    cloud = read(tmp_path, extra=b"\7\0", vlrs=[describing(described)])
    assert with_confidence(cloud, tmp_path)["Höhe"][0] == 7
    assert described in (tmp_path / "out.las").read_bytes()


def test_names_that_clash_stay_apart(tmp_path):
    names = [b"intensity", b"twin", b"twin", b"", b"x"]
    cloud = read(tmp_path, extra=bytes([1, 2, 3, 4, 5]), vlrs=[describing(*(descriptor(n, "u1") for n in names))])
    assert_round_trip(cloud, tmp_path)
    back = with_confidence(cloud, tmp_path)
    fields = ["intensity", "intensity_", "twin", "twin_", "ExtraBytes", "x_"]
    assert [back[name][0] for name in fields] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("scale", [None, 0.5])
@pytest.mark.parametrize("kind", TYPES)
def test_no_data_is_nan_both_ways(kind, scale, tmp_path):
    rows = np.c_[records(6), np.array([99, 4, 6], kind).view("u1").reshape(3, -1)]
    cloud = read(tmp_path, rows=rows, vlrs=[describing(descriptor(b"h", kind, no_data=99, scale=scale, offset=1))])
    np.testing.assert_array_equal(cloud["h"], [np.nan, 3, 4] if scale else [np.nan, 4, 6])
    assert_round_trip(cloud, tmp_path)
    fewpoint.write(tmp_path / "out.las", cloud.with_field("h", cloud["h"][::-1]))
    assert laspy.read(tmp_path / "out.las").points.array["h"].tolist() == [6, 4, 99]


def test_labels_in_an_attribute_with_no_data(tmp_path):
    cloud = read(tmp_path, extra=b"\xff", vlrs=[describing(descriptor(b"species", "u1", no_data=255))])
    fewpoint.write(tmp_path / "out.las", cloud.with_labels([-1, 3, 4], "species"))
    assert laspy.read(tmp_path / "out.las").points.array["species"].tolist() == [255, 3, 4]
    with pytest.raises(FileError, match="0 to 255, so not value 300"):
        fewpoint.write(tmp_path / "other.las", cloud.with_labels([300, 3, 4], "species"))


@pytest.mark.parametrize("no_data", [None, 0])
@pytest.mark.parametrize(("name", "kept_as"), [("Confidence", "Confidence"), ("confidence", "original_confidence")])
def test_an_integer_confidence_stays_beside_the_new_one(name, kept_as, no_data, tmp_path):
    cloud = read(tmp_path, extra=b"\7", vlrs=[describing(descriptor(name.encode(), "u1", no_data=no_data))])
    with pytest.warns(FewpointWarning, match=f"kept as '{kept_as}'"):
        back = with_confidence(cloud, tmp_path)
    assert back[kept_as].tolist() == [7, 7, 7]
    fewpoint.write(tmp_path / "again.las", back.with_field("confidence", CONFIDENCE))
    assert (tmp_path / "again.las").read_bytes() == (tmp_path / "out.las").read_bytes()


def test_new_fields_of_any_shape_and_name(tmp_path):
    cloud = read(tmp_path)
    cloud.update({"normal": np.eye(3, dtype="f2"), "n" * 40: [1, 2, 3], "note": np.array(list("abc"), object)})
    _, notes = notes_of(fewpoint.write, tmp_path / "out.las", cloud)
    assert len(notes) == 2
    theirs = laspy.read(tmp_path / "out.las")
    assert list(theirs.point_format.extra_dimension_names) == ["n" * 32, "normal_0", "normal_1", "normal_2"]
    assert theirs.normal_1.tolist() == [0, 1, 0]


def test_the_command_labels_a_scan_with_odd_descriptors(cli, street, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "plain.las", cloud.with_labels(dabs))
    plain = laspy.read(tmp_path / "plain.las")
    rows = plain.points.array.view("u1").reshape(len(cloud), -1)
    rows = np.c_[rows, np.full((len(cloud), 2), 7, "u1")]
    rows[:, :12] = np.rint((cloud.xyz - cloud.xyz.min(axis=0)) * 100).astype("<i4").view("u1")
    vlrs = [
        describing(descriptor(b"echo", "u1", description=b"H\xf6he")),
        describing(descriptor(b"Confidence", "u1"), descriptor(b"surplus", "f8")),
    ]
    (tmp_path / "scan.las").write_bytes(las_bytes(plain.point_format.id, rows=rows, vlrs=vlrs))
    assert "extra bytes" in cli("segment", "scan.las", "--examples", "scan.las", "-o", "out.laz", "--confidence").stderr
    out = fewpoint.read(tmp_path / "out.laz")
    assert (out.labels > 0).all()
    assert (out["echo"] == 7).all()
    assert (out["Confidence"] == 7).all()
    assert 0 < out["confidence"].min() < 1
