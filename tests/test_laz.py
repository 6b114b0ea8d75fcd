"""Whatever we write, we and LASzip read."""

import subprocess
import sys

import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from las_files import TYPES, describing, descriptor, las_bytes, laszip_records, records, vlr

import fewpoint
from fewpoint import FileError
from fewpoint.io import formats

LAST_FORMAT = {0: 1, 1: 1, 2: 3, 3: 5, 4: 10, 5: 10}  # by minor version
FLAGS_BYTE = 15
CHANNEL_BITS = 0x30

attribute_kinds = st.one_of(
    st.sampled_from(TYPES), st.tuples(st.sampled_from(TYPES), st.integers(2, 3)), st.integers(1, 9)
)


@st.composite
def las_files(draw):
    """The bytes of a file of any version, point format and extra bytes, with random values."""
    minor = draw(st.sampled_from([0, 1, 2, 3, 3, 4, 4, 4, 4, 5]))
    point_format = draw(st.sampled_from(range(6 if minor == 5 else 0, LAST_FORMAT[minor] + 1)))
    kinds = draw(st.lists(attribute_kinds, max_size=3))
    options = draw(
        st.fixed_dictionaries({"no_data": st.sampled_from([None, 7]), "scale": st.sampled_from([None, 0.1])})
    )
    descriptors = [descriptor(b"field%d" % number, kind, **options) for number, kind in enumerate(kinds)]
    size = sum(kind if isinstance(kind, int) else np.dtype(kind).itemsize for kind in kinds)
    extra = bytes(size + draw(st.sampled_from([0, 0, 1, 8])))
    rows = records(point_format, draw(st.sampled_from([0, 1, 2, 300, 300])), extra, seed=draw(st.integers(0, 9)))
    if point_format >= 9:
        rows[:, FLAGS_BYTE] = rows[:, FLAGS_BYTE] & ~np.uint8(CHANNEL_BITS) | draw(st.integers(0, 3)) << 4
    evlrs = [vlr(b"someone", 1, b"more", extended=True)] if minor >= 4 and draw(st.booleans()) else []
    return las_bytes(point_format, minor, rows, vlrs=[describing(*descriptors)] if kinds else [], evlrs=evlrs)


@settings(max_examples=150)
@given(data=las_files(), field=st.sampled_from(["classification", "species"]), confidence=st.booleans())
def test_we_and_laszip_read_every_value(tmp_path_factory, data, field, confidence):
    folder = tmp_path_factory.mktemp("laz")
    (folder / "in.las").write_bytes(data)
    cloud = fewpoint.read(folder / "in.las")
    labels = np.arange(len(cloud)) % 32
    labelled = cloud.with_labels(labels, field)
    if confidence:
        labelled = labelled.with_field("confidence", np.linspace(0, 1, len(cloud), dtype="f4"))
    fewpoint.write(folder / "out.las", labelled)
    formats.write_chunks(folder / "out.laz", [labelled.select(slice(7)), labelled.select(slice(7, None))], False)

    plain = fewpoint.read(folder / "out.las")
    back = fewpoint.read(folder / "out.laz")
    assert np.array_equal(back.xyz, cloud.xyz)
    assert list(back.fields) == list(labelled.fields)
    for name, values in labelled.fields.items():
        np.testing.assert_array_equal(back[name], values, err_msg=name)
    assert laszip_records(folder / "out.laz") == plain.source.points.tobytes()


@given(data=las_files())
def test_a_round_trip_is_byte_for_byte(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("trip")
    (folder / "in.las").write_bytes(data)
    fewpoint.write(folder / "between.laz", fewpoint.read(folder / "in.las"))
    fewpoint.write(folder / "back.las", fewpoint.read(folder / "between.laz"))
    assert (folder / "back.las").read_bytes() == data


@pytest.mark.parametrize("point_format", [5, 8])
def test_batches_need_not_end_where_chunks_do(point_format, tmp_path):
    rows = records(point_format, 110_000, b"ab", seed=0)
    (tmp_path / "in.las").write_bytes(las_bytes(point_format, rows=rows))
    formats.write_chunks(tmp_path / "out.laz", formats.chunks(tmp_path / "in.las", 30_000), False)
    assert laszip_records(tmp_path / "out.laz") == rows.tobytes()


@pytest.mark.parametrize("point_format", [9, 10])
def test_wave_packets_of_several_channels_are_refused_before_the_work(point_format, tmp_path):
    rows = records(point_format, 100)
    rows[-1, FLAGS_BYTE] = CHANNEL_BITS
    (tmp_path / "in.las").write_bytes(las_bytes(point_format, rows=rows))
    cloud = fewpoint.read(tmp_path / "in.las")
    with pytest.raises(FileError, match=r"several scanner channels: write a \.las"):
        formats.rehearse(tmp_path / "out.laz", cloud.select([0]))
    with pytest.raises(FileError, match="several scanner channels"):
        fewpoint.write(tmp_path / "out.laz", cloud)
    fewpoint.write(tmp_path / "out.las", cloud)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.las", "out.las"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("first_use", ["fewpoint.read", "laspy.read"])
@pytest.mark.parametrize("point_format", [3, 7])
def test_laz_in_a_forked_process(point_format, first_use, tmp_path):
    rows = records(point_format, 60_000, seed=0)
    (tmp_path / "in.las").write_bytes(las_bytes(point_format, rows=rows))
    fewpoint.write(tmp_path / "in.laz", fewpoint.read(tmp_path / "in.las"))
    script = f"""
import multiprocessing, fewpoint, laspy
def copy():
    fewpoint.write("out.laz", fewpoint.read("in.laz"))
{first_use}("in.laz")
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(copy).get(60)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert laspy.read(tmp_path / "out.laz").points.array.tobytes() == rows.tobytes()
    assert (tmp_path / "out.laz").read_bytes() == (tmp_path / "in.laz").read_bytes()


@pytest.mark.parametrize("point_format", [3, 7, 10])
def test_each_field_can_be_read_alone(point_format, tmp_path):
    rows = records(point_format, 300, extra=bytes(2), seed=1)
    if point_format == 10:
        rows[:, 15] &= 0xCF  # one scanner channel, without which its wave packets cannot be compressed
    (tmp_path / "in.las").write_bytes(las_bytes(point_format, rows=rows, vlrs=[describing(descriptor(b"Age", "u2"))]))
    whole = fewpoint.read(tmp_path / "in.las")
    fewpoint.write(tmp_path / "in.laz", whole)
    for name, values in whole.fields.items():
        (part,) = formats.chunks(tmp_path / "in.laz", fields=[name.upper()])
        assert list(part.fields) == list(whole.fields)
        assert np.array_equal(part.xyz, whole.xyz)
        assert np.array_equal(part[name], values, equal_nan=True), name
        assert np.array_equal(part["withheld"], whole["withheld"])
        assert np.array_equal(part.labels, whole.labels)
        if point_format > 5 and name != "gps_time":  # its layer is not decompressed
            assert part.source.points["gps_time"].tobytes() != whole["gps_time"].tobytes()
