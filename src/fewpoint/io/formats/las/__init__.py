"""LAS, LAZ and COPC. laspy describes the point formats and lazrs compresses; all else is carried over byte for byte."""

from fewpoint.io.formats.las.pieces import Piece
from fewpoint.io.formats.las.reader import chunk_starts, chunks, is_compressed, of_records, seal
from fewpoint.io.formats.las.upgrade import upgraded
from fewpoint.io.formats.las.writer import rehearse, write, write_piece

__all__ = [
    "Piece",
    "chunk_starts",
    "chunks",
    "is_compressed",
    "of_records",
    "rehearse",
    "seal",
    "upgraded",
    "write",
    "write_piece",
]
