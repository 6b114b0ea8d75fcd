"""LAS files built byte by byte, so that tests can give them what no library would write."""

import io
import struct
import warnings

import laspy
import lazrs
import numpy as np

HEADER_SIZES = {0: 227, 1: 227, 2: 227, 3: 235, 4: 375, 5: 393}
TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def vlr(user_id, record_id, data, extended=False):
    length = len(data).to_bytes(8 if extended else 2, "little")
    return struct.pack("<H16sH", 0, user_id, record_id) + length + bytes(32) + data


def descriptor(name, kind, no_data=None, scale=None, offset=0.0, description=b""):
    """`kind` is a type such as "u2", a type and a width, or a number of untyped bytes."""
    if isinstance(kind, int):
        return struct.pack("<2xBB32s124x32s", 0, kind, name, description)
    base, width = (kind, 1) if isinstance(kind, str) else kind
    data = bytearray(struct.pack("<2xBx32s124x32s", TYPES.index(base) + 1 + 10 * (width - 1), name, description))
    if no_data is not None:
        data[3] |= 1
        data[40 : 40 + 8 * width] = np.full(width, no_data, f"<{base[0]}8").tobytes()
    if scale is not None:
        data[3] |= 24
        data[112 : 112 + 8 * width] = np.full(width, scale, "<f8").tobytes()
        data[136 : 136 + 8 * width] = np.full(width, offset, "<f8").tobytes()
    return bytes(data)


def describing(*descriptors, extended=False):
    return vlr(b"LASF_Spec", 4, b"".join(descriptors), extended)


def records(point_format, count=3, extra=b"", seed=None):
    """Points on a diagonal, as rows of bytes. With a seed, all their other bytes are random."""
    size = laspy.PointFormat(point_format).size
    rows = np.zeros((count, size + len(extra)), np.uint8)
    rows[:, size:] = np.frombuffer(extra, np.uint8)
    if seed is not None:
        rows[:] = np.random.default_rng(seed).integers(0, 256, rows.shape)
    rows[:, :12] = np.repeat(np.arange(1, count + 1, dtype="<i4"), 3).view(np.uint8).reshape(count, 12)
    return rows


def las_bytes(point_format=6, minor=4, rows=None, extra=b"", vlrs=(), evlrs=(), gap=b"", tail=b"", waveforms=False):
    """With `waveforms`, the last extended record holds them."""
    rows = records(point_format, extra=extra) if rows is None else rows
    head = bytearray(HEADER_SIZES[minor])
    head[:4] = b"LASF"
    head[6] = 2 * waveforms + 16 * (point_format > 5)
    head[24:26] = [1, minor]
    start = len(head) + sum(map(len, vlrs))
    legacy_count = len(rows) if point_format <= 5 or minor < 4 else 0
    struct.pack_into("<HIIBHI", head, 94, len(head), start, len(vlrs), point_format, rows.shape[1], legacy_count)
    struct.pack_into("<3d", head, 131, 0.01, 0.01, 0.01)
    if len(rows):
        xyz = rows[:, :12].copy().view("<i4") * 0.01
        struct.pack_into("<6d", head, 179, *np.c_[xyz.max(axis=0), xyz.min(axis=0)].ravel())
    end = start + rows.size + len(gap)
    if minor >= 4:
        struct.pack_into("<QIQ", head, 235, end if evlrs else 0, len(evlrs), len(rows))
    if waveforms:
        struct.pack_into("<Q", head, 227, end + sum(map(len, evlrs[:-1])))
    return b"".join([head, *vlrs, rows.tobytes(), gap, *evlrs, tail])


def patched(data, offset, layout, *values):
    changed = bytearray(data)
    struct.pack_into(layout, changed, offset, *values)
    return bytes(changed)


def laszip_records(path):
    """The points' bytes as LASzip gives them, with no other library between."""
    import laszip

    with path.open("rb") as stream:
        unzipper = laszip.LasUnZipper(stream)
        header = unzipper.header
        count = header.number_of_point_records or header.extended_number_of_point_records
        data = bytearray(count * header.point_data_record_length)
        unzipper.decompress_into(data)
    return bytes(data)


def notes_of(function, *arguments, **options):
    """What a call returns, and the notes that it gives."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, **options)
    return result, [str(each.message) for each in caught]


def write_copc(path, xyz, labels):
    """An octree of two levels, with the entries of the second in pages of their own."""
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales = np.full(3, 0.001)
    header.offsets = np.floor(xyz.min(axis=0))
    centre = (xyz.min(axis=0) + xyz.max(axis=0)) / 2
    half_size = np.ptp(xyz, axis=0).max() / 2 + 1
    octants = np.where(np.arange(len(xyz)) % 4 == 0, -1, (xyz >= centre) @ [1, 2, 4])  # -1 is the root
    order = np.argsort(octants, kind="stable")
    nodes, counts = np.unique(octants, return_counts=True)
    las = laspy.LasData(header)
    las.x, las.y, las.z = xyz[order].T
    las.classification = labels[order]
    las.update_header()
    plain = io.BytesIO()
    las.write(plain)
    head = bytearray(plain.getvalue()[:375])

    laz = lazrs.LazVlr.new_for_compression(6, 0, True)
    laszip_vlr = vlr(b"laszip encoded", 22204, laz.record_data())
    start = 375 + 54 + 160 + len(laszip_vlr)
    stream = io.BytesIO(bytes(start))
    stream.seek(start)
    compressor = lazrs.ParLasZipCompressor(stream, laz)
    compressor.compress_chunks([part.tobytes() for part in np.split(las.points.array, np.cumsum(counts)[:-1])])
    compressor.done()
    stream.seek(start)
    table = lazrs.read_chunk_table(stream, laz)

    evlr_start = stream.seek(0, io.SEEK_END)
    entry = struct.Struct("<4iQii")
    child_pages = []
    root_page = []
    position = start + 8
    for node, (count, size) in zip(nodes.tolist(), table, strict=True):
        if node < 0:
            root_page.append(entry.pack(0, 0, 0, 0, position, size, count))
        else:
            key = (1, node & 1, node >> 1 & 1, node >> 2)
            root_page.append(entry.pack(*key, evlr_start + 60 + entry.size * len(child_pages), entry.size, -1))
            child_pages.append(entry.pack(*key, position, size, count))
        position += size
    stream.write(vlr(b"copc", 1000, b"".join(child_pages + root_page), extended=True))
    stream.write(vlr(b"someone", 1, b"kept", extended=True))

    root_start = evlr_start + 60 + entry.size * len(child_pages)
    info = struct.pack("<5dQQ104x", *centre, half_size, half_size / 64, root_start, entry.size * len(root_page))
    struct.pack_into("<IIB", head, 96, start, 2, 0x86)
    struct.pack_into("<QI", head, 235, evlr_start, 2)
    stream.seek(0)
    stream.write(head + vlr(b"copc", 1, info) + laszip_vlr)
    path.write_bytes(stream.getvalue())
    return path
