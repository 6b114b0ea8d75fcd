"""A blemished header is not a damaged file."""

import io
import struct

import laspy
import numpy as np
import pytest
from las_files import describing, descriptor, las_bytes, laszip_records, notes_of, patched, records, vlr

import fewpoint
from fewpoint import FileError
from fewpoint.io import formats

RECORD = vlr(b"someone", 1, b"data")
EXTENDED = vlr(b"someone", 2, b"more", extended=True)


def compressed(point_format=1, count=3, evlrs=()):
    """As LASzip writes it."""
    data = las_bytes(point_format, rows=records(point_format, count), evlrs=evlrs)
    stream = io.BytesIO()
    laspy.read(io.BytesIO(data)).write(stream, do_compress=True, laz_backend=laspy.LazBackend.Laszip)
    return stream.getvalue()


def points_start(data):
    return struct.unpack_from("<I", data, 96)[0]


def without_table(data):
    """As an interrupted LASzip leaves it: the pointer points at itself."""
    start = points_start(data)
    (table_start,) = struct.unpack_from("<q", data, start)
    return patched(data[:table_start], start, "<q", start)


BLEMISHES = {
    "too many records": patched(las_bytes(vlrs=[RECORD]), 100, "<I", 5),
    "a record too long": patched(las_bytes(vlrs=[RECORD]), 375 + 20, "<H", 500),
    "extended records past the end": patched(las_bytes(), 235, "<QI", 10**6, 1),
    "extended records at 0": patched(las_bytes(), 235, "<QI", 0, 1),
    "extended records among the points": patched(las_bytes(), 235, "<QI", 375 + 12, 1),
    "too many extended records": patched(las_bytes(evlrs=[EXTENDED]), 243, "<I", 3),
    "an extended record cut off": las_bytes(evlrs=[EXTENDED])[:-2],
    "waveforms past the end": patched(patched(las_bytes(4, 3), 6, "<H", 2), 227, "<Q", 10**6),
    "only the legacy count": patched(las_bytes(1), 247, "<Q", 0),
    "only the legacy count, compressed": patched(patched(compressed(), 247, "<Q", 0), 107, "<I", 3),
    "a legacy count too small": patched(las_bytes(1), 107, "<I", 2),
    "a legacy count too large": patched(las_bytes(6), 107, "<I", 900),
    "a legacy count too large, compressed": patched(compressed(), 107, "<I", 900),
    "bytes after the points": las_bytes(1, 2, tail=b"x" * 60),
    "bytes as long as two points": las_bytes(1, 2, tail=b"x" * 56),
    "bytes before the extended records": las_bytes(gap=b"x" * 70, evlrs=[EXTENDED]),
    "an unknown version": patched(las_bytes(1, 2), 24, "<BB", 2, 0),
    "LAS 1.3 with a short header": patched(las_bytes(1, 2), 25, "<B", 3),
    "LAS 1.4 with a short header": patched(las_bytes(1, 2), 25, "<B", 4),
    "a point size too small": patched(las_bytes(1, 2), 105, "<H", 20),
    "bounds that are no numbers": patched(las_bytes(), 179, "<d", np.nan),
    "extra bytes that are too few": las_bytes(extra=b"ab", vlrs=[describing(descriptor(b"h", "f8"))]),
    "extra bytes that are absent": las_bytes(vlrs=[describing(descriptor(b"h", "f8"))]),
    "a descriptor cut short": las_bytes(extra=b"ab", vlrs=[describing(descriptor(b"h", "u2"), b"abc")]),
    "a descriptor of no known type": las_bytes(extra=b"ab", vlrs=[describing(b"\0\0\x63".ljust(192, b"\0"))]),
    "a stale LASzip record": las_bytes(1, vlrs=[compressed()[375 : points_start(compressed())]]),
    "no flag for compression": patched(compressed(), 104, "<B", 1),
    "no chunk table": without_table(compressed(1)),
    "no chunk table, layered": without_table(compressed(6)),
}


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("blemish", BLEMISHES)
def test_intact_points_are_read_with_a_note_and_written_for_others(blemish, suffix, tmp_path):
    (tmp_path / "in.las").write_bytes(BLEMISHES[blemish])
    cloud, notes = notes_of(fewpoint.read, tmp_path / "in.las")
    np.testing.assert_allclose(cloud.xyz[:, 0], [0.01, 0.02, 0.03])
    assert notes
    assert all("in.las" in note for note in notes)

    out = tmp_path / f"out{suffix}"
    fewpoint.write(out, cloud.with_labels([2, 5, 6]))
    assert notes_of(fewpoint.read, out)[0].labels.tolist() == [2, 5, 6]
    theirs = laspy.read(out)
    assert list(theirs.classification) == [2, 5, 6]
    assert laszip_records(out) == theirs.points.array.tobytes()


@pytest.mark.filterwarnings("ignore::fewpoint.errors.FewpointWarning")
@pytest.mark.parametrize(
    "data",
    [
        las_bytes(1, 2, tail=b"x" * 60),
        las_bytes(1, 2, tail=bytes(100)),
        las_bytes(gap=b"before", evlrs=[EXTENDED], tail=b"after"),
        patched(las_bytes(), 90, "<HH", 999, 65535),
        las_bytes(6, 2),
    ],
)
def test_harmless_blemishes_come_back_byte_for_byte(data, tmp_path):
    (tmp_path / "in.las").write_bytes(data)
    fewpoint.write(tmp_path / "between.laz", fewpoint.read(tmp_path / "in.las"))
    fewpoint.write(tmp_path / "back.las", fewpoint.read(tmp_path / "between.laz"))
    assert (tmp_path / "back.las").read_bytes() == data


def test_extended_records_are_found_after_a_compressor_left_their_offset_stale(tmp_path):
    (tmp_path / "in.laz").write_bytes(patched(compressed(6, evlrs=[EXTENDED]), 235, "<Q", 10**6))
    cloud, (note,) = notes_of(fewpoint.read, tmp_path / "in.laz")
    assert "not where its header says" in note
    fewpoint.write(tmp_path / "out.laz", cloud)
    assert [record.record_data for record in laspy.read(tmp_path / "out.laz").evlrs] == [b"more"]


@pytest.mark.filterwarnings("ignore::fewpoint.errors.FewpointWarning")
@pytest.mark.parametrize("point_format", [1, 6])
def test_many_chunks_without_their_table(point_format, tmp_path):
    data = without_table(compressed(point_format, 120_000))
    (tmp_path / "in.laz").write_bytes(data)
    x = np.concatenate([cloud.xyz[:, 0] for cloud in formats.chunks(tmp_path / "in.laz", 50_000)])
    np.testing.assert_allclose(x, np.arange(1, 120_001) / 100)
    (tmp_path / "cut.laz").write_bytes(data[:-20])
    with pytest.raises(FileError, match="truncated"):
        fewpoint.read(tmp_path / "cut.laz")


@pytest.mark.parametrize(
    "data",
    [
        las_bytes()[:-1],
        las_bytes(evlrs=[EXTENDED])[: 375 + 70],
        patched(las_bytes(evlrs=[EXTENDED]), 247, "<Q", 4),
        patched(las_bytes(1)[:-28], 247, "<Q", 0),
        patched(las_bytes(1, 2), 107, "<I", 2),
        las_bytes(1, 2) + records(1, 9)[3:].tobytes(),
        patched(patched(without_table(compressed(1, 5000)), 247, "<Q", 0), 107, "<I", 0),
        patched(patched(without_table(compressed(1, 5000)), 247, "<Q", 99), 107, "<I", 0),
        compressed(1, 5000)[:-100],
        compressed(6, 5000)[:-100],
        patched(las_bytes(), 131, "<d", 0),
    ],
)
def test_lost_or_uncounted_points_are_refused(data, tmp_path):
    (tmp_path / "in.las").write_bytes(data)
    with pytest.raises(FileError, match=r"in\.las: .*(truncated|damaged)"):
        fewpoint.read(tmp_path / "in.las")


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(("point_format", "minor"), [(4, 3), (9, 4)])
@pytest.mark.parametrize("user_id", [b"LASF_Spec", b"LAS_Spec"])
def test_the_waveform_pointer_follows_its_record(user_id, point_format, minor, suffix, tmp_path):
    waveforms = vlr(user_id, 65535, b"samples", extended=True)
    evlrs = [EXTENDED, waveforms] if minor == 4 else [waveforms]
    (tmp_path / "in.las").write_bytes(las_bytes(point_format, minor, evlrs=evlrs, waveforms=True))
    out = tmp_path / f"out{suffix}"
    fewpoint.write(out, fewpoint.read(tmp_path / "in.las").with_field("confidence", np.ones(3, "f4")))
    (pointer,) = struct.unpack_from("<Q", out.read_bytes(), 227)
    assert out.read_bytes()[pointer:] == waveforms
    assert fewpoint.read(out)["confidence"].tolist() == [1, 1, 1]
