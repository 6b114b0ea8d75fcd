"""From clouds to a LAS, LAZ or COPC file."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import InputError, warn
from fewpoint.io import files
from fewpoint.io.formats.las import codec, columns, copc, lookup
from fewpoint.io.formats.las.chunking import ChannelCheck
from fewpoint.io.formats.las.conversion import Conversion
from fewpoint.io.formats.las.envelope import LasFile, LasSource
from fewpoint.io.formats.las.output import Output
from fewpoint.io.formats.las.packing import Packer
from fewpoint.io.formats.las.pieces import Piece, encode
from fewpoint.io.formats.las.spool import Spool

_CHECKED_POINTS = 1_000_000  # at a time
_INDEX_IS_STALE = "points were moved, dropped or reordered, so the COPC index no longer fits them"


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path, pieces: Sequence[Piece] = ()) -> None:
    """For a scan that was read from LAS, the clouds may be only its start, and `pieces` the rest."""
    remaining = iter(clouds)
    first = next(remaining)
    if isinstance(first.source, LasSource):
        _rewrite(stream, first, remaining, path, pieces)
    else:
        _convert(stream, first, remaining, path)


def write_piece(piece_file: Path, clouds: Iterable[Cloud], path: Path, start: int) -> Piece:
    """Encode chunks that were read from LAS, from its point `start` on, for `write` to put into the file `path`."""
    remaining = iter(clouds)
    first = next(remaining)
    repacker = _Repacker(first, start)
    points = repacker.pack(first)
    index = _index_to_keep(first.source.file, path) if repacker.is_as_read else None
    with files.writing(piece_file, overwrite=True) as stream:
        batches = chain([points], map(repacker.pack, remaining))
        encoded = encode(stream, batches, start, repacker.envelope.header, _is_laz(path), index)
    return Piece(piece_file, encoded, repacker.layout(index), repacker.is_as_read, repacker.changed_returns)


def rehearse(path: Path, cloud: Cloud) -> None:
    """Raise the refusals and notes of writing the whole scan that these few points are from."""
    if not isinstance(cloud.source, LasSource):
        write(io.BytesIO(), [cloud], path)
        return
    file = cloud.source.file
    _index_to_keep(file, path)
    _packer_for(cloud).pack(_flattened(cloud))
    channels = ChannelCheck(file.envelope.header.point_format)
    if _is_laz(path) and channels.applies:
        for points in file.records(_CHECKED_POINTS, layers=codec.FIRST_LAYER):
            channels.add(points)


class _Repacker:
    """Packs chunks that were read from LAS, and notes whether they are still its points from `start` on."""

    def __init__(self, first: Cloud, start: int) -> None:
        self._packer = _packer_for(first)
        self._next_index = start
        self.envelope = self._packer.envelope
        self.is_as_read = True  # whether no point was moved, dropped or reordered

    @property
    def changed_returns(self) -> bool:
        return self._packer.changed_returns

    def layout(self, index: copc.Index | None) -> str:
        return repr((self.envelope.header.point_format.dtype(), index is not None))

    def pack(self, cloud: Cloud) -> np.ndarray:
        points = self._packer.pack(_flattened(cloud))
        self.is_as_read &= cloud.source.first_index == self._next_index and not self._packer.moved_points
        self._next_index += len(cloud)
        return points


def _rewrite(stream: BinaryIO, first: Cloud, remaining: Iterator[Cloud], path: Path, pieces: Sequence[Piece]) -> None:
    """Writes a scan that was read from LAS, with all that its file held."""
    file = first.source.file
    count = file.envelope.header.point_count
    repacker = _Repacker(first, start=0)
    points = repacker.pack(first)

    index = _index_to_keep(file, path)
    if index is not None:
        second = list(islice(remaining, 1))  # a part of a scan is told from its first chunk by what follows
        remaining = chain(second, remaining)
        if not repacker.is_as_read or (not second and not pieces and len(first) != count):
            if copc.is_named_copc(path):
                raise InputError(f"{_INDEX_IS_STALE}: end the name in plain .laz")
            warn(f"{_INDEX_IS_STALE}, and the file comes back as plain LAZ")
            index = None

    output = Output(stream, repacker.envelope, _is_laz(path), index)
    output.write(points)
    for cloud in remaining:
        points = repacker.pack(cloud)
        if index is not None and not repacker.is_as_read:
            raise InputError(_INDEX_IS_STALE)
        output.write(points)
    for piece in pieces:
        if piece.layout != repacker.layout(index):
            raise InputError("its later points need other records than its first, so it cannot be written in pieces")
        output.append(piece)

    same_points = output.count == count and repacker.is_as_read and all(piece.is_as_read for piece in pieces)
    if index is not None and not same_points:
        raise InputError(_INDEX_IS_STALE)
    changed_returns = repacker.changed_returns or any(piece.changed_returns for piece in pieces)
    output.finish(recount=not same_points or changed_returns)


def _convert(stream: BinaryIO, first: Cloud, remaining: Iterator[Cloud], path: Path) -> None:
    """Writes a scan from another format as LAS 1.4."""
    _refuse_copc_name(path)
    conversion = Conversion(first)
    with Spool(path.parent) as spool:
        for cloud in chain([first], remaining):
            spool.add(conversion.summarise(cloud))
        envelope, fields = conversion.plan()
        packer = Packer(lookup.with_names(envelope, first.class_names), fields)
        output = Output(stream, packer.envelope, _is_laz(path))
        for cloud in spool.clouds():
            output.write(packer.pack(conversion.convert(cloud)))
    output.finish(recount=True)


def _packer_for(cloud: Cloud) -> Packer:
    envelope = lookup.with_names(cloud.source.envelope, cloud.class_names)
    return Packer(*columns.plan_rewrite(envelope, _flattened(cloud)))


def _flattened(cloud: Cloud) -> Cloud:
    return columns.flattened(cloud, keep=[attribute.name for attribute in cloud.source.envelope.attributes])


def _is_laz(path: Path) -> bool:
    return path.suffix.lower() == ".laz"


def _index_to_keep(file: LasFile, path: Path) -> copc.Index | None:
    index = copc.read_index(file) if _is_laz(path) else None
    if index is None:
        _refuse_copc_name(path)
        if file.envelope.data(copc.INFO) is not None:
            cause = "its index does not fit its points" if _is_laz(path) else "only LAZ can hold its index"
            warn(f"the COPC file comes back as plain {path.suffix[1:].upper()}, since {cause}")
    return index


def _refuse_copc_name(path: Path) -> None:
    if copc.is_named_copc(path):
        raise InputError("only a scan that has a sound COPC index is written as COPC: end the name in plain .laz")
