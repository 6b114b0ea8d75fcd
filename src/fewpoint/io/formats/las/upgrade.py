"""Upgrading points to a format of LAS 1.4, whose classes run to 255 where those of formats 0 to 5 stop at 31."""

from dataclasses import replace

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError
from fewpoint.io.formats.las import crs, dimensions, reader
from fewpoint.io.formats.las import header as fields
from fewpoint.io.formats.las.envelope import Envelope, LasSource

_VERSION, _HEADER_SIZE = (1, 4), 375
_WKT_BIT = 0x10  # in the global encoding


def upgraded(cloud: Cloud, format_id: int) -> Cloud:
    """Some points as they were read from LAS, in another point format that loses nothing."""
    source: LasSource = cloud.source
    old_id = source.envelope.header.point_format.id
    if format_id == old_id:
        return cloud
    if format_id not in dimensions.upgrades(old_id):
        choices = " or ".join(map(str, dimensions.upgrades(old_id)))
        raise InputError(f"point format {format_id} cannot hold all that format {old_id} does: choose {choices}")
    envelope = _upgraded_envelope(cloud, format_id)
    points = _upgraded_records(cloud, np.zeros(len(cloud), envelope.header.point_format.dtype()), format_id)
    # With no place in the file, the points are counted afresh for the new header.
    return reader.as_cloud(LasSource(source.file, points, None, envelope), cloud.crs_info)


def _upgraded_envelope(cloud: Cloud, format_id: int) -> Envelope:
    envelope: Envelope = cloud.source.envelope
    head = bytearray(envelope.head)
    if fields.minor_version(head) < _VERSION[1]:
        size = fields.SIZE_BY_MINOR_VERSION[fields.minor_version(head)]
        head[size:size] = bytes(_HEADER_SIZE - size)
        fields.VERSION.set(head, *_VERSION)
    fields.POINT_FORMAT.set(head, format_id)
    fields.set_count(head, envelope.header.point_count)
    fields.GLOBAL_ENCODING.set(head, fields.GLOBAL_ENCODING.get(head) | _WKT_BIT)
    if envelope.header.point_format.id <= fields.LAST_LEGACY_FORMAT:
        envelope = crs.with_wkt_only(envelope, cloud.crs_info)
    return replace(envelope, head=bytes(head), header=fields.interpret(head)).with_attributes(envelope.attributes)


def _upgraded_records(cloud: Cloud, points: np.ndarray, format_id: int) -> np.ndarray:
    old = cloud.source.points
    for name in ("X", "Y", "Z", *(attribute.name for attribute in cloud.source.envelope.attributes)):
        points[name] = old[name]
    bit_fields = dimensions.bit_fields(format_id)
    for name in dimensions.standard(cloud.source.envelope.header.point_format.id):
        if name in bit_fields:
            bit_fields[name].set(points, cloud.fields[name])
        elif name == "scan_angle_rank":
            points["scan_angle"] = np.rint(cloud.fields[name] / dimensions.DEGREES_A_STEP)
        else:
            points[name] = cloud.fields[name]
    return points
