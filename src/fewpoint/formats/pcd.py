"""PCD, as text, binary or compressed."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import lzf
import numpy as np

from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import InputError, warn
from fewpoint.formats import tabular

_KEYS = ("VERSION", "FIELDS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "VIEWPOINT", "POINTS", "DATA")
_SHIFTS = (16, 8, 0)
_MOST_RATIO = 100  # LZF's best is 88


@dataclass(frozen=True)
class PcdSource:
    kinds: dict[str, np.dtype]
    height: int = 1
    viewpoint: str = "0 0 0 1 0 0 0"
    encoding: str = "binary"
    packed: tuple[str, np.ndarray] | None = None  # the field that held the colour, and its bits

    def select(self, points: np.ndarray | slice) -> "PcdSource":
        return replace(self, height=1, packed=self.packed and (self.packed[0], self.packed[1][points]))


def chunks(path: Path, size: int | None) -> Iterator[Cloud]:
    tabular.check_whole(path)
    with path.open("rb") as stream:
        (source, count), body = _read_header(stream), stream.read()
    columns = _read_columns(source, count, body)
    name = next(
        (name for name in columns if name.lower() in ("rgb", "rgba") and source.kinds[name].itemsize == 4), None
    )
    if name is not None and not source.kinds[name].shape:
        values = columns.pop(name)
        if source.encoding == "ascii":  # PCL writes the bits as a whole number, and older files as a tiny float
            with np.errstate(all="ignore"):
                values = np.where(
                    values == np.rint(values), values.astype(np.int64), values.astype("f4").view("u4")
                ).astype("u4")
        source = replace(source, packed=(name, bits := values.view("u4")))
        columns |= {band: (bits >> shift).astype(np.uint8) for band, shift in zip(COLOUR, _SHIFTS, strict=True)}
    cloud = tabular.to_cloud(columns)
    cloud.source = source
    yield cloud


def write(stream: BinaryIO, clouds: Iterable[Cloud], path: Path) -> None:
    pieces = tabular.held_whole(clouds)
    source = pieces[0].source if isinstance(pieces[0].source, PcdSource) else PcdSource({})
    pieces = [tabular.eight_bit(pieces[0])] if len(pieces) == 1 and not source.kinds else pieces
    parts = [_columns(cloud, source) for cloud in pieces]
    kinds = {name: source.kinds.get(name) or _kind(values) for name, values in parts[0].items()}
    count = sum(map(len, pieces))
    header = [
        "0.7",
        " ".join("_" if name.startswith("_ ") else "_".join(name.split()) for name in kinds),
        " ".join(str(kind.base.itemsize) for kind in kinds.values()),
        " ".join(kind.base.kind.upper() for kind in kinds.values()),
        " ".join(str(kind.itemsize // kind.base.itemsize) for kind in kinds.values()),
        *(count // source.height, source.height, source.viewpoint, count, source.encoding),
    ]
    stream.write(
        "".join(f"{key} {value}\n" for key, value in zip(_KEYS, header, strict=True)).encode(errors="surrogateescape")
    )
    for cloud, columns in zip(pieces, parts, strict=True):
        records = tabular.pack(columns, kinds, len(cloud))
        if source.encoding == "ascii":
            stream.write(tabular.format_rows(tabular.flat_numbers(columns, "PCD").values()))
        elif source.encoding == "binary":
            stream.write(records.view(np.uint8).data)
        else:
            plain = b"".join(records[name].tobytes() for name in kinds)
            packed = lzf.compress(plain, len(plain) + len(plain) // 16 + 64) if plain else b""
            stream.write(struct.pack("<II", len(packed), len(plain)) + packed)


def _columns(cloud: Cloud, source: PcdSource) -> dict[str, np.ndarray]:
    columns, rgb = tabular.to_columns(cloud, list(source.kinds) or "xyz"), cloud.rgb
    if rgb is not None and (source.packed or (not source.kinds and rgb.dtype == np.uint8)):
        name, bits = source.packed or ("rgb", np.zeros(len(cloud), "u4"))
        bands = rgb if rgb.dtype == np.uint8 else np.rint(rgb * (255 / cloud.white()))
        bits = (bits & 0xFF000000 | bands.astype("u4") @ (1 << np.array(_SHIFTS))).astype("u4")
        # As text, a float cannot carry the bits of an opaque red, which are those of a NaN.
        whole = source.encoding == "ascii" and bool((bits >> 24).any())
        columns[name] = bits if whole else bits.view(source.kinds.get(name, "f4"))
        kept = [*source.kinds, *(each for each in columns if each not in map(cloud.find, COLOUR))]
        columns = {each: columns[each] for each in kept if each in columns}
    for name in [name for name, values in columns.items() if values.dtype.kind not in "iufb"]:
        warn(f"PCD cannot hold the field {name!r}, so it is left out")
        del columns[name]
    return columns


def _kind(values: np.ndarray) -> np.dtype:
    small = values.dtype == np.int64 and (np.abs(values) < 2**31).all()
    return np.dtype(("u1" if values.dtype == bool else "i4" if small else values.dtype, values.shape[1:]))


def _read_header(stream: BinaryIO) -> tuple[PcdSource, int]:
    header: dict[str, list[str]] = {}
    while "DATA" not in header:
        line = stream.readline(tabular.HEADER_BYTES).decode("utf-8-sig", errors="surrogateescape")
        key, *words = line.partition("#")[0].split() or [""]
        if not line.endswith("\n") or stream.tell() > tabular.HEADER_BYTES or key.upper() not in ("", *_KEYS):
            raise InputError("not a PCD file, or its header is truncated or damaged")
        header[key.upper()] = words
    try:
        names = [f"_ {place}" if name == "_" else name for place, name in enumerate(header["FIELDS"])]  # _ is padding
        parts = zip(names, header["TYPE"], header["SIZE"], header.get("COUNT", ["1"] * len(names)), strict=True)
        kinds = {
            name: np.dtype((f"<{'fiu'['FIU'.index(kind)]}{int(size)}", () if n == "1" else (int(n),)))
            for name, kind, size, n in parts
        }
        width, height = int((header.get("WIDTH") or header["POINTS"])[0]), int(header.get("HEIGHT", ["1"])[0])
        count, (encoding,) = int(header.get("POINTS", [width * height])[0]), header["DATA"]
    except (KeyError, ValueError, TypeError, IndexError) as error:
        raise InputError(f"the header is damaged: {error!r}") from error
    if (
        count != width * height
        or min(width, height) < 0
        or len(kinds) < len(names)
        or not all(k.itemsize for k in kinds.values())
    ):
        raise InputError("the header is damaged: its counts or its fields contradict each other")
    return PcdSource(
        kinds, height or 1, " ".join(header.get("VIEWPOINT", [PcdSource.viewpoint])), encoding.lower()
    ), count


def _read_columns(source: PcdSource, count: int, body: bytes) -> dict[str, np.ndarray]:
    size, mismatch = (
        count * sum(kind.itemsize for kind in source.kinds.values()),
        f"the file is truncated or damaged: it does not hold the {count:,} points that it claims",
    )
    if source.encoding == "ascii":
        if len(rows := list(filter(bytes.strip, body.splitlines()))) != count:
            raise InputError(mismatch)
        return tabular.parse_rows(rows, source.kinds)
    if source.encoding == "binary":
        if len(body) < size or body[size:].strip(b"\0\r\n"):  # PCL pads the file to a whole page
            raise InputError(mismatch)
        records = np.frombuffer(body, list(source.kinds.items()), count)
        return {name: records[name].copy() for name in source.kinds}
    if source.encoding != "binary_compressed":
        raise InputError(f"the header is damaged: there is no encoding {source.encoding!r}")
    packed, stated = struct.unpack("<II", body[:8].ljust(8, b"\xff"))
    try:
        plain = (
            lzf.decompress(body[8 : 8 + packed], size)
            if stated == size and 0 < size <= _MOST_RATIO * len(body)
            else b""
        )
    except ValueError as error:
        raise InputError(mismatch) from error
    if plain is None or len(plain) != size:
        raise InputError(mismatch)
    starts = np.cumsum([0, *(count * kind.itemsize for kind in source.kinds.values())])
    return {
        name: np.frombuffer(plain, kind, count, start).copy()
        for (name, kind), start in zip(source.kinds.items(), starts, strict=False)
    }
