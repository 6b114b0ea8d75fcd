"""A piece of a LAS or LAZ file: a run of its points, encoded into a file of its own to be joined to the rest later.

A piece of LAZ need not start or end where a chunk does. The points before its first whole chunk and after its last
are left as plain records, and are compressed with those of its neighbours at the join.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

import laspy
import numpy as np

from fewpoint.io.formats.las import chunking, copc
from fewpoint.io.formats.las.codec import TableEntry
from fewpoint.io.formats.las.tally import Tally, Totals


class Encoded(NamedTuple):
    """What a piece's file holds: plain records, then compressed chunks, then plain records again."""

    n_leading: int
    table: list[TableEntry]
    totals: Totals


class Piece(NamedTuple):
    file: Path
    encoded: Encoded
    layout: str  # equal for pieces that can be in one file
    is_as_read: bool  # whether its points are the source's, unmoved and in their order
    changed_returns: bool


def encode(
    stream: BinaryIO,
    batches: Iterable[np.ndarray],
    start: int,
    header: laspy.LasHeader,
    compress: bool,
    index: copc.Index | None,
) -> Encoded:
    """Write batches of records that are to lie in a file from its point `start` on."""
    tally = Tally(header)
    to_boundary, counts = chunking.counts_from(start, index)
    chunk_writer = chunking.ChunkWriter(stream, header.point_format, counts)
    n_leading = 0
    for points in batches:
        tally.add(points)
        leading = points[: to_boundary - n_leading] if compress else points
        stream.write(leading.view(np.uint8).data)
        n_leading += len(leading)
        if len(leading) < len(points):
            chunk_writer.write(points[len(leading) :])
    stream.write(chunk_writer.take_pending().view(np.uint8).data)
    return Encoded(n_leading, chunk_writer.table, tally.totals)
