"""Extra bytes: the attributes that follow a point's standard fields, and the 192-byte descriptors that name them.

laspy's parser stops at much that other readers take, such as Latin-1 text, and it ignores `no_data`.
"""

import struct
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import laspy
import numpy as np

from fewpoint.errors import InputError
from fewpoint.io.formats.las.vlrs import EXTRA_BYTES, LARGEST_VLR, Vlr

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]  # data types 1 to 10
NAME_BYTES = 32

# The data type, options, name, no_data, scales, offsets and description. The minimum and maximum are skipped.
_DESCRIPTOR = struct.Struct("<2xBB32s4x24s48x24s24s32s")
_NAME_START = 4
_UNTYPED = 0  # the data type whose options are its number of bytes
_LAST_TYPE = 30  # 11 to 20 are pairs of the types above, and 21 to 30 are triples
_HAS_NO_DATA = 1
_HAS_SCALE = 8
_HAS_OFFSET = 16
_NO_DATA_TYPES = {"u": "<u8", "i": "<i8", "f": "<f8"}
_LARGEST_EXACT_FLOAT = 2**53

_UNDESCRIBED_NAME = "ExtraBytes"
# laspy takes a larger number of untyped bytes for the flags of a scale or an offset, so longer runs are split.
_MOST_UNTYPED_BYTES = 7
_CONTINUED = b"continued"


@dataclass(frozen=True)
class Attribute:
    name: str
    dtype: np.dtype  # as stored
    descriptor: bytes = b""  # empty if the file has none for these bytes
    scale: np.ndarray | None = None
    offset: np.ndarray | None = None
    no_data: np.ndarray | None = None  # as stored

    @classmethod
    def new(cls, name: str, kind: str) -> "Attribute":
        return cls(name, np.dtype(f"<{kind}"), _descriptor(name, TYPES.index(kind) + 1))

    def renamed(self, name: str) -> "Attribute":
        descriptor = bytearray(self.descriptor)
        if descriptor:
            struct.pack_into(f"{NAME_BYTES}s", descriptor, _NAME_START, name.encode())
        return replace(self, name=name, descriptor=bytes(descriptor))

    @property
    def holds_fractions(self) -> bool:
        return self.dtype.base.kind == "f" or (self.scale is not None and bool((self.scale % 1 != 0).any()))

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """The values that stored numbers stand for. `no_data` becomes NaN."""
        values = stored
        with np.errstate(all="ignore"):  # the file may hold any bits
            if self.scale is not None:
                values = stored * self.scale + self.offset
            if self.no_data is None:
                return values
            missing = stored == self.no_data
            if values.dtype.kind != "f" and _too_large_for_floats(values, missing):
                return values
            return np.where(missing, np.nan, values)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """The numbers to store for these values, not yet checked against the type's range."""
        if self.scale is not None:
            values = (values - self.offset) / self.scale
            if self.dtype.base.kind != "f":
                values = np.rint(values)
        if self.no_data is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), self.no_data, values)
        return values


def read_attributes(
    vlrs: Iterable[Vlr], point_format: laspy.PointFormat, point_size: int
) -> tuple[list[Attribute], bool]:
    """The attributes that fill a point after its standard fields, and whether each descriptor had its bytes."""
    # A record that is repeated, before and after the points, describes the same bytes twice.
    payloads = [vlr.data for vlr in vlrs if vlr.key == EXTRA_BYTES and vlr.data]
    sound = len(set(payloads)) == len(payloads) and not any(len(data) % _DESCRIPTOR.size for data in payloads)
    descriptors = [
        data[start : start + _DESCRIPTOR.size]
        for data in dict.fromkeys(payloads)
        for start in range(0, len(data) - _DESCRIPTOR.size + 1, _DESCRIPTOR.size)
    ]
    attributes: list[Attribute] = []
    room = point_size - point_format.size
    for descriptor in descriptors:
        attribute = _parse(descriptor)
        if attribute is None or attribute.dtype.itemsize > room:
            sound = False
            break
        room -= attribute.dtype.itemsize
        if attributes and _continues(descriptor):
            attributes[-1] = _joined(attributes[-1], attribute)
        elif attribute.dtype.itemsize:
            attributes.append(attribute)
    if room:
        attributes.append(Attribute(_UNDESCRIBED_NAME, _untyped(room)))
    return _with_distinct_names(attributes, standard_names(point_format)), sound


def as_vlrs(attributes: Sequence[Attribute]) -> list[Vlr]:
    """The records that describe these attributes: one, unless they are hundreds."""
    data = b"".join(attribute.descriptor or _describe_untyped(attribute) for attribute in attributes)
    most = LARGEST_VLR // _DESCRIPTOR.size * _DESCRIPTOR.size
    return [Vlr.new(EXTRA_BYTES, b"Extra bytes", data[start : start + most]) for start in range(0, len(data), most)]


def point_format_with(format_id: int, attributes: Iterable[Attribute]) -> laspy.PointFormat:
    point_format = laspy.PointFormat(format_id)
    for attribute in attributes:
        point_format.dimensions.append(laspy.DimensionInfo.from_dtype(attribute.name, attribute.dtype, False))
    if point_format.size >= 2**16:
        raise InputError(f"these fields take {point_format.size:,} bytes a point, and LAS holds 65,535")
    return point_format


def standard_names(point_format: laspy.PointFormat) -> set[str]:
    """The names that no attribute can have."""
    standard = laspy.PointFormat(point_format.id)
    return {*"xyz", *standard.dimension_names, *standard.dtype().names}


def free_name(wanted: str, taken: Collection[str]) -> str:
    """The wanted name, or the nearest one that fits a descriptor and is not taken."""
    suffix = ""
    while True:
        stem = wanted.encode()[: NAME_BYTES - len(suffix)].decode(errors="ignore")
        if stem + suffix not in taken:
            return stem + suffix
        suffix = f"_{int(suffix[1:] or 1) + 1}" if suffix else "_"


def _parse(descriptor: bytes) -> Attribute | None:
    """None for an unknown data type, whose size cannot be told."""
    data_type, options, raw_name, raw_no_data, raw_scale, raw_offset, _ = _DESCRIPTOR.unpack(descriptor)
    name = _text(raw_name) or _UNDESCRIBED_NAME
    if data_type == _UNTYPED:
        return Attribute(name, _untyped(options), descriptor)
    if data_type > _LAST_TYPE:
        return None
    base = np.dtype("<" + TYPES[(data_type - 1) % len(TYPES)])
    width = (data_type - 1) // len(TYPES) + 1
    attribute = Attribute(name, base if width == 1 else np.dtype((base, width)), descriptor)
    if options & (_HAS_SCALE | _HAS_OFFSET):
        scale = np.frombuffer(raw_scale, "<f8", width) if options & _HAS_SCALE else np.ones(width)
        offset = np.frombuffer(raw_offset, "<f8", width) if options & _HAS_OFFSET else np.zeros(width)
        attribute = replace(attribute, scale=scale, offset=offset)
    if options & _HAS_NO_DATA:
        no_data = np.frombuffer(raw_no_data, _NO_DATA_TYPES[base.kind], width)
        with np.errstate(all="ignore"):
            attribute = replace(attribute, no_data=no_data.astype(base) if base.kind == "f" else no_data)
    return attribute


def _text(raw: bytes) -> str:
    raw = raw.split(b"\0")[0]
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _untyped(size: int) -> np.dtype:
    return np.dtype("u1") if size == 1 else np.dtype(("u1", size))


def _descriptor(name: str, data_type: int, options: int = 0, description: bytes = b"") -> bytes:
    return _DESCRIPTOR.pack(data_type, options, name.encode(), b"", b"", b"", description)


def _describe_untyped(attribute: Attribute) -> bytes:
    descriptors = []
    for start in range(0, attribute.dtype.itemsize, _MOST_UNTYPED_BYTES):
        size = min(_MOST_UNTYPED_BYTES, attribute.dtype.itemsize - start)
        if start == 0:
            descriptors.append(_descriptor(attribute.name, _UNTYPED, size))
        else:
            descriptors.append(_descriptor(f"{attribute.name}_from_{start}", _UNTYPED, size, _CONTINUED))
    return b"".join(descriptors)


def _continues(descriptor: bytes) -> bool:
    data_type, *_, description = _DESCRIPTOR.unpack(descriptor)
    return bool(data_type == _UNTYPED and description.rstrip(b"\0") == _CONTINUED)


def _joined(first: Attribute, rest: Attribute) -> Attribute:
    size = first.dtype.itemsize + rest.dtype.itemsize
    return Attribute(first.name, _untyped(size), first.descriptor + rest.descriptor)


def _with_distinct_names(attributes: Sequence[Attribute], taken: set[str]) -> list[Attribute]:
    """The descriptors are not changed: the new names are only those of the cloud's fields."""
    distinct = []
    for attribute in attributes:
        name = free_name(attribute.name, taken) if attribute.name in taken else attribute.name
        taken.add(name)
        distinct.append(replace(attribute, name=name))
    return distinct


def _too_large_for_floats(values: np.ndarray, missing: np.ndarray) -> bool:
    if values.itemsize < 8:
        return False
    present = values[~missing]
    return max(int(present.max(initial=0)), -int(present.min(initial=0))) > _LARGEST_EXACT_FLOAT
