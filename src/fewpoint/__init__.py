"""Label a few spots of a point cloud, and get all of it labelled."""

from importlib import import_module
from typing import TYPE_CHECKING

from fewpoint.errors import FewpointError, FewpointWarning, FileError, InputError

if TYPE_CHECKING:
    from fewpoint.cloud import Cloud
    from fewpoint.io.formats import read, write
    from fewpoint.pipeline.command import segment
    from fewpoint.segmenter import Segmenter
    from fewpoint.spatial.heights import height_above_ground
    from fewpoint.spatial.strays import find_noise

__all__ = [
    "Cloud",
    "FewpointError",
    "FewpointWarning",
    "FileError",
    "InputError",
    "Segmenter",
    "find_noise",
    "height_above_ground",
    "read",
    "segment",
    "write",
]

# These load on first use, so that `fewpoint --help` does not wait for NumPy and Numba.
_HOMES = {
    "Cloud": "cloud",
    "read": "io.formats",
    "write": "io.formats",
    "Segmenter": "segmenter",
    "segment": "pipeline.command",
    "find_noise": "spatial.strays",
    "height_above_ground": "spatial.heights",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fewpoint' has no attribute {name!r}")
    return getattr(import_module(f"fewpoint.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
