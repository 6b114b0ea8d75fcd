"""What a scan measured besides position. A source is one of the usual ones, or a field that the user named."""

from collections.abc import Collection

from fewpoint.cloud import COLOUR, Cloud, varies
from fewpoint.errors import InputError

USUAL = {"colour": COLOUR, "intensity": ("intensity",), "returns": ("return_number", "number_of_returns")}


def fields_of(*sources: str) -> list[str]:
    return list(dict.fromkeys(name for source in sources for name in USUAL.get(source, (source,))))


def held(cloud: Cloud, sources: Collection[str]) -> list[str]:
    """The sources that a cloud has."""
    found = [source for source in sources if all(name in cloud for name in fields_of(source))]
    for name in fields_of(*found):
        if cloud[name].ndim != 1 or cloud[name].dtype.kind not in "iufb":
            raise InputError(f"the field {name!r} must hold one number a point")
    return found


def present(cloud: Cloud, sources: Collection[str]) -> list[str]:
    """The sources that a cloud has, and that vary in it."""
    return [source for source in held(cloud, sources) if any(varies(cloud[name]) for name in fields_of(source))]


def only(cloud: Cloud, sources: Collection[str]) -> Cloud:
    """With just the fields of those sources, under their usual names."""
    bare = Cloud(cloud.xyz)
    bare.update({name: cloud[name] for name in fields_of(*held(cloud, sources))})
    return bare
