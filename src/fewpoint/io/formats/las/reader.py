"""From a LAS or LAZ file to clouds."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud
from fewpoint.errors import blaming, warn
from fewpoint.io import coordinates
from fewpoint.io.formats.las import crs, dimensions, lookup
from fewpoint.io.formats.las.envelope import Envelope, LasFile, LasSource, open_las


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    file = open_las(path)
    for note in file.notes:
        warn(f"{path.name}: {note}")  # a job opens it under several paths, and says each note once
    header = file.envelope.header
    if header.point_count:
        yield from _as_clouds(file, file.records(size or header.point_count))
    else:
        yield from _as_clouds(file, [np.empty(0, header.point_format.dtype())])


def of_records(path: Path, records: Iterable[np.ndarray]) -> Iterator[Cloud]:
    """Clouds from the bytes of point records that were read from this file before, all of them and in order."""
    with blaming(path):
        file = open_las(path)
    dtype = file.envelope.header.point_format.dtype()
    return _as_clouds(file, (data.view(dtype) for data in records))


def as_cloud(source: LasSource, crs_info: coordinates.CrsInfo | None) -> Cloud:
    cloud = _unpack(source.envelope, source.points)
    cloud.crs_info = crs_info
    cloud.class_names = lookup.read_names(source.envelope)
    cloud.source = source
    return cloud


def _as_clouds(file: LasFile, batches: Iterable[np.ndarray]) -> Iterator[Cloud]:
    crs_info = crs.read_crs_info(file.envelope)
    first_index = 0
    for points in batches:
        cloud = as_cloud(LasSource(file, points, first_index), crs_info)
        if first_index == 0:
            crs_info = cloud.crs_info = coordinates.at_true_scale(crs_info, cloud.xyz, file.envelope.header.maxs)
        first_index += len(points)
        yield cloud


def _unpack(envelope: Envelope, points: np.ndarray) -> Cloud:
    """A field that needs no decoding is a view of the records."""
    header = envelope.header
    bit_fields = dimensions.bit_fields(header.point_format.id)
    shared_bytes = {field.byte for field in bit_fields.values()}
    cloud = Cloud(np.empty((len(points), 3)))
    for name in dimensions.standard(header.point_format.id):
        cloud.fields[name] = np.empty(len(points), np.uint8) if name in bit_fields else points[name]
    for attribute in envelope.attributes:
        cloud.fields[attribute.name] = attribute.decode(points[attribute.name])

    def unpack_span(span: slice) -> None:
        for axis, name in enumerate("XYZ"):
            np.add(points[name][span] * header.scales[axis], header.offsets[axis], out=cloud.xyz[span, axis])
        shared = {byte: points[byte][span].copy() for byte in shared_bytes}
        for name, field in bit_fields.items():
            field.get(shared[field.byte], out=cloud.fields[name][span])

    parallel.by_span(unpack_span, len(points))
    return cloud
