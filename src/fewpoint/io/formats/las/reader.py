"""From a LAS or LAZ file to clouds."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.errors import blaming, warn
from fewpoint.io import coordinates
from fewpoint.io.formats.las import codec, crs, dimensions, lookup, selection
from fewpoint.io.formats.las import header as header_fields
from fewpoint.io.formats.las.envelope import ALL_POINTS, Envelope, LasFile, LasSource, open_las


def chunks(
    path: Path, size: int | None, span: slice = ALL_POINTS, fields: Collection[str] | None = None
) -> Iterator[Cloud]:
    """A span starts and stops at `chunk_starts`. Given `fields`, the others are all zero."""
    file = open_las(path)
    for note in file.notes:
        warn(f"{path.name}: {note}")  # a job opens it under several paths, and says each note once
    envelope = file.envelope
    no_points = np.empty(0, envelope.header.point_format.dtype())
    wanted = None if fields is None else selection.fields_to_read(_unpack(envelope, no_points), fields)
    layers = codec.ALL_LAYERS if wanted is None else selection.layers_of(wanted, envelope)
    count = envelope.header.point_count
    batches = file.records(size or count, span, layers) if count else [no_points]
    yield from _as_clouds(file, batches, span.start, wanted)


def chunk_starts(path: Path, size: int) -> list[int]:
    """The first point of each chunk. A file that can be read only from its start gives just that."""
    with blaming(path):
        return open_las(path).points.batch_starts(size)


def is_compressed(path: Path) -> bool:
    """Whether a file's header says that it is LAZ."""
    with blaming(path), path.open("rb") as stream:
        return header_fields.says_compressed(header_fields.read_head(stream, path.stat().st_size, notes=[]))


def of_records(path: Path, records: Iterable[np.ndarray], start: int) -> Iterator[Cloud]:
    """Clouds from the bytes of point records that were read from this file before, in order from its point `start`."""
    with blaming(path):
        file = open_las(path)
        dtype = file.envelope.header.point_format.dtype()
        yield from _as_clouds(file, (data.view(dtype) for data in records), start)


def seal(cloud: Cloud) -> None:
    """Make a cloud read-only that has just been read. Writing it then need not look for changes in every field."""
    for values in (cloud.xyz, *cloud.fields.values()):
        values.flags.writeable = False
    cloud.source = replace(cloud.source, is_sealed=True)


def as_cloud(source: LasSource, crs_info: coordinates.CrsInfo | None, wanted: set[str] | None = None) -> Cloud:
    cloud = _unpack(source.envelope, source.points, wanted)
    cloud.crs_info = crs_info
    cloud.class_names = lookup.read_names(source.envelope)
    cloud.source = source
    return cloud


def _as_clouds(
    file: LasFile, batches: Iterable[np.ndarray], start: int, wanted: set[str] | None = None
) -> Iterator[Cloud]:
    crs_info = crs.read_crs_info(file.envelope)
    corner = file.envelope.header.maxs
    if start > 0 and crs_info is not None:
        # The file's first points set the scale for all of it, wherever reading starts.
        first_points = next(file.records(coordinates.SAMPLE_POINTS))
        crs_info = coordinates.at_true_scale(crs_info, _unpack(file.envelope, first_points, set()).xyz, corner)
    first_index = start
    for points in batches:
        cloud = as_cloud(LasSource(file, points, first_index), crs_info, wanted)
        if first_index == 0:
            crs_info = cloud.crs_info = coordinates.at_true_scale(crs_info, cloud.xyz, corner)
        first_index += len(points)
        yield cloud


def _unpack(envelope: Envelope, points: np.ndarray, wanted: set[str] | None = None) -> Cloud:
    """A field that needs no decoding is a view of the records. One that is not wanted is all zero."""
    header = envelope.header
    all_bit_fields = dimensions.bit_fields(header.point_format.id)
    attributes = {attribute.name: attribute for attribute in envelope.attributes}
    bit_fields = {}
    cloud = Cloud(np.empty((len(points), 3)))
    for name in (*dimensions.standard(header.point_format.id), *attributes):
        if wanted is not None and name not in wanted:
            cloud.fields[name] = np.broadcast_to(np.uint8(0), len(points))  # which takes no memory
        elif name in attributes:
            cloud.fields[name] = attributes[name].decode(points[name])
        elif name in all_bit_fields:
            cloud.fields[name] = np.empty(len(points), np.uint8)
            bit_fields[name] = all_bit_fields[name]
        else:
            cloud.fields[name] = points[name]
    shared_bytes = {field.byte for field in bit_fields.values()}

    def unpack_span(span: slice) -> None:
        for axis, name in enumerate("XYZ"):
            np.add(points[name][span] * header.scales[axis], header.offsets[axis], out=cloud.xyz[span, axis])
        shared = {byte: points[byte][span].copy() for byte in shared_bytes}
        for name, field in bit_fields.items():
            field.get(shared[field.byte], out=cloud.fields[name][span])

    parallel.by_span(unpack_span, len(points))
    return cloud
