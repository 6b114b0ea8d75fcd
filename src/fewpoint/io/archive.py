"""Models and weights on disk: safetensors with a versioned JSON header. Nothing in them is ever run."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from fewpoint.errors import FileError
from fewpoint.io import files

VERSIONS = {"model": 4, "weights": 1, "checkpoint": 1}

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def dumps(kind: str, header: Header, arrays: Mapping[str, np.ndarray]) -> bytes:
    """The bytes of a file of that kind. Its header gains the kind, the format's version and a checksum."""
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    header = {"kind": kind, "version": VERSIONS[kind], **header}
    header["crc32"] = _checksum(header, tensors)
    return safetensors.numpy.save(tensors, {"fewpoint": json.dumps(header)})


def save(path: Path, kind: str, header: Header, arrays: Mapping[str, np.ndarray], overwrite: bool) -> None:
    files.write_bytes(path, dumps(kind, header, arrays), overwrite)


def load(path: Path, kind: str | None = None) -> tuple[Header, Arrays]:
    """A file's header and arrays. One that is damaged, of a later format, or of another kind is refused."""
    files.check_readable(path)
    try:
        with safetensors.safe_open(path, "np") as archive:
            header = json.loads(archive.metadata()["fewpoint"])
            latest = VERSIONS.get(header["kind"], 0)
            if header["version"] > latest:
                cause = f"made by a later fewpoint (format {header['version']}; this one reads up to {latest})"
                raise FileError(path, f"{cause}: upgrade to open it")
            arrays = {name: archive.get_tensor(name) for name in archive.keys()}  # noqa: SIM118
        if header.pop("crc32") != _checksum(header, arrays):
            raise FileError(path, "the file is damaged: its checksum does not match")
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError) as error:
        raise FileError(path, f"not a fewpoint {kind or 'model'} file, or a truncated one") from error
    if kind not in (None, header["kind"]):
        raise FileError(path, f"this is a {header['kind']} file, not a {kind} file")
    return header, arrays


def _checksum(header: Header, arrays: Arrays) -> int:
    value = zlib.crc32(json.dumps(header).encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), value)
        value = zlib.crc32(array.tobytes(), value)
    return value
