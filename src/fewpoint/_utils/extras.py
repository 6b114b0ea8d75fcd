"""The optional parts of an installation."""

from importlib.util import find_spec

from fewpoint.errors import InputError

_MODULES = {
    "e57": ["pye57"],
    "torch": ["torch"],
    "cluster": ["distributed"],
    "label": ["starlette", "uvicorn"],
    "gis": ["pyogrio", "shapely"],
}


def require(extra: str, purpose: str) -> None:
    """Say how to install an extra, if `purpose` needs it and it is missing."""
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(f"{purpose} needs the extra '{extra}': in fewpoint's folder, run pip install \".[{extra}]\"")
