"""Reading only some fields. LAZ of point format 6 or later compresses them in layers, which can each be skipped."""

from collections.abc import Collection

import lazrs

from fewpoint._utils import colour
from fewpoint.cloud import LABELS, Cloud
from fewpoint.io.formats.las.envelope import Envelope

_ALWAYS_READ = LABELS, "withheld"  # they say which points are to be left alone

# The fields of each layer. The first layer, with x, y, the returns and the scanner channel, cannot be skipped.
_FIELDS_BY_LAYER = {
    lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION: {LABELS},
    lazrs.SELECTIVE_DECOMPRESS_FLAGS: {
        "synthetic",
        "key_point",
        "withheld",
        "overlap",
        "scan_direction_flag",
        "edge_of_flight_line",
    },
    lazrs.SELECTIVE_DECOMPRESS_INTENSITY: {"intensity"},
    lazrs.SELECTIVE_DECOMPRESS_SCAN_ANGLE: {"scan_angle"},
    lazrs.SELECTIVE_DECOMPRESS_USER_DATA: {"user_data"},
    lazrs.SELECTIVE_DECOMPRESS_POINT_SOURCE_ID: {"point_source_id"},
    lazrs.SELECTIVE_DECOMPRESS_GPS_TIME: {"gps_time"},
    lazrs.SELECTIVE_DECOMPRESS_RGB: set(colour.BANDS),
    lazrs.SELECTIVE_DECOMPRESS_NIR: {"nir"},
    lazrs.SELECTIVE_DECOMPRESS_WAVEPACKET: {
        "wavepacket_index",
        "wavepacket_offset",
        "wavepacket_size",
        "return_point_wave_location",
        "x_t",
        "y_t",
        "z_t",
    },
}


def fields_to_read(sample: Cloud, wanted: Collection[str]) -> set[str]:
    """A file's own names for the wanted fields, however those are spelled. `sample` has all of its fields."""
    names = {*wanted, *_ALWAYS_READ}
    if names.intersection(colour.BANDS):
        names.update(colour.SPLAT_BANDS)  # which stand in for colour
    return {own_name for name in names for own_name in sample.candidates(name)}


def layers_of(fields: set[str], envelope: Envelope) -> int:
    """The layers that hold the positions and these fields, as the bits that lazrs takes."""
    layers = lazrs.SELECTIVE_DECOMPRESS_Z
    for layer, own_fields in _FIELDS_BY_LAYER.items():
        if fields & own_fields:
            layers |= layer
    if any(attribute.name in fields for attribute in envelope.attributes):
        layers |= lazrs.SELECTIVE_DECOMPRESS_ALL_EXTRA_BYTES
    return int(layers)
