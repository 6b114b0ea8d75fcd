"""Putting a cloud's coordinates and fields into LAS point records."""

from collections.abc import Mapping

import numpy as np

from fewpoint._utils import parallel
from fewpoint.cloud import LABELS, UNLABELLED, Cloud
from fewpoint.errors import InputError, warn
from fewpoint.io.formats.las import dimensions
from fewpoint.io.formats.las.envelope import Envelope
from fewpoint.io.formats.las.extra_bytes import Attribute

_STEP_RANGE = np.iinfo(np.int32)
_GREATEST_CLASS = 255


class Packer:
    """Packs the chunks of one scan. A cloud that has a LAS source starts from the records that it was read from.

    `columns` gives, for each standard field or attribute to be written, the name of the cloud's field.
    """

    def __init__(self, envelope: Envelope, columns: Mapping[str, str]) -> None:
        self.envelope = envelope
        self.moved_points = False  # whether a position differs from the source's
        self.changed_returns = False
        self._columns = columns
        self._format_id = envelope.header.point_format.id
        self._attributes = {attribute.name: attribute for attribute in envelope.attributes}

    def pack(self, cloud: Cloud) -> np.ndarray:
        points = np.zeros(len(cloud), self.envelope.header.point_format.dtype())
        lost = parallel.by_span(lambda span: self._pack_span(cloud.select(span), points[span]), len(cloud))
        if any(lost):
            warn("LAS has no way to store a point without a position, so those are put at the offset and withheld")
        return points

    def _pack_span(self, cloud: Cloud, points: np.ndarray) -> bool:
        """Returns whether a point had no position."""
        if cloud.source is not None:
            before = np.ascontiguousarray(cloud.source.points)
            _as_bytes(points)[:, : before.itemsize] = _as_bytes(before)
        lost = None
        if not _is_sealed(cloud.xyz, cloud):
            lost = ~cloud.finite()
            self._pack_positions(cloud, lost, points)
        for column, name in self._columns.items():
            values = cloud.fields.get(name)
            if values is None or _is_as_read(cloud, name, column):
                continue
            if column in self._attributes:
                self._pack_attribute(self._attributes[column], values, points)
            else:
                self._pack_standard(column, values, points)
        if lost is None or not lost.any():
            return False
        withheld = dimensions.bit_fields(self._format_id)["withheld"]
        withheld.set(points, withheld.get(points[withheld.byte]) | lost)
        return True

    def _pack_positions(self, cloud: Cloud, lost: np.ndarray, points: np.ndarray) -> None:
        header = self.envelope.header
        for axis, name in enumerate("XYZ"):
            scale = header.scales[axis]
            offset = header.offsets[axis]
            values = cloud.xyz[:, axis]
            if cloud.source is not None and np.array_equal(points[name] * scale + offset, values):
                continue
            steps = np.rint((values - offset) / scale)
            steps[lost] = 0
            if steps.min() < _STEP_RANGE.min or steps.max() > _STEP_RANGE.max:
                raise InputError(
                    f"a point's {name.lower()} does not fit a LAS file with scale {scale:g} and offset {offset:g}"
                )
            points[name] = steps
            self.moved_points = True

    def _pack_standard(self, name: str, values: np.ndarray, points: np.ndarray) -> None:
        _check_numbers(name, values, shape=())
        if name == LABELS:
            values = np.fmax(values, 0)  # LAS has no negative class, and 0 is "never classified"
        bits = dimensions.bit_fields(self._format_id).get(name)
        dimension = dimensions.standard(self._format_id)[name]
        if bits is None:
            if dimension.dtype.kind != "f" and values.dtype != dimension.dtype:
                self._check_range(name, values, dimension.min, dimension.max)
            points[name] = values
        elif not np.array_equal(bits.get(points[bits.byte]), values):
            self._check_range(name, values, dimension.min, dimension.max)
            bits.set(points, values)
            self.changed_returns = self.changed_returns or name == "return_number"

    def _pack_attribute(self, attribute: Attribute, values: np.ndarray, points: np.ndarray) -> None:
        _check_numbers(attribute.name, values, attribute.dtype.shape)
        stored = points[attribute.name]
        numbers = values
        unchanged = None
        if attribute.scale is not None or attribute.no_data is not None:
            # Decoding is not always undone by encoding, so a value that is as it was keeps its bytes.
            unchanged = _same(attribute.decode(stored), values)
            if unchanged.all():
                return
            numbers = np.where(unchanged, 0, attribute.encode(values))
        if stored.dtype.kind != "f" and not np.can_cast(numbers.dtype, stored.dtype):
            limits = np.iinfo(stored.dtype)
            self._check_range(attribute.name, numbers, limits.min, limits.max)
        np.copyto(stored, numbers, casting="unsafe", where=True if unchanged is None else ~unchanged)

    def _check_range(self, name: str, values: np.ndarray, least: int, greatest: int) -> None:
        if values.min().item() < least or values.max().item() > greatest:
            outside = values[(values < least) | (values > greatest)]
            problem = f"{'class' if name == LABELS else 'value'} {outside.flat[0]:g}"
        elif values.dtype.kind == "f" and not np.array_equal(values, np.rint(values)):
            problem = "NaN" if np.isnan(values).any() else "fractions"
        else:
            return
        cause = f"{name} in LAS point format {self._format_id} holds {least} to {greatest}, so not {problem}"
        if name == LABELS and greatest < values.max() <= _GREATEST_CLASS:
            wider = dimensions.upgrades(self._format_id)[0]
            cause += f": give it a lower code (--code NAME=CODE), or upgrade the file (segment --point-format {wider})"
        raise InputError(cause)


def _check_numbers(name: str, values: np.ndarray, shape: tuple[int, ...]) -> None:
    if values.dtype.kind not in "iubf" or values.shape[1:] != shape:
        raise InputError(f"{name} in LAS holds {shape[0] if shape else 'one'} number a point, which this field is not")


def _same(decoded: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Labels are whole numbers, so there a missing value comes back as UNLABELLED."""
    still_missing = np.isnan(values) if values.dtype.kind == "f" else values == UNLABELLED
    return np.asarray((decoded == values) | (np.isnan(decoded) & still_missing))


def _as_bytes(points: np.ndarray) -> np.ndarray:
    return points.view(np.uint8).reshape(len(points), points.itemsize)


def _is_as_read(cloud: Cloud, name: str, column: str) -> bool:
    """Whether a field is known, without a look at its values, to be what its column holds in the source's records."""
    if cloud.source is None:
        return False
    values = cloud.fields[name]
    is_own = name == column and name not in cloud.assigned
    return (is_own and _is_sealed(values, cloud)) or _is_view(values, cloud.source.points, column)


def _is_sealed(values: np.ndarray, cloud: Cloud) -> bool:
    """Whether one of a cloud's arrays has been read-only since it was unpacked from the records."""
    return cloud.source is not None and cloud.source.is_sealed and not values.flags.writeable


def _is_view(values: np.ndarray, points: np.ndarray, name: str) -> bool:
    """Whether a field is still the very column of the records that it was read from."""
    return name in (points.dtype.names or ()) and values.__array_interface__ == points[name].__array_interface__
