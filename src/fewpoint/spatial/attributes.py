"""Attributes: what a scan measured besides position. Each is one of the usual three, or a field that the user named."""

from collections.abc import Collection

from fewpoint.cloud import COLOUR, Cloud, spelling, varies
from fewpoint.errors import InputError

USUAL = {"colour": COLOUR, "intensity": ("intensity",), "returns": ("return_number", "number_of_returns")}

_OTHER_NAMES = {"color": "colour", "rgb": "colour"} | {
    spelling(field): attribute for attribute, fields in USUAL.items() for field in (attribute, *fields)
}


def fields_of(*attributes: str) -> list[str]:
    """The fields that these attributes are made from."""
    return list(dict.fromkeys(name for attribute in attributes for name in USUAL.get(attribute, (attribute,))))


def attribute_named(name: str, own_fields: Collection[str]) -> str:
    """The attribute that a user means by its name, or by the name of one of its fields."""
    known = _OTHER_NAMES | {spelling(field): field for field in own_fields}
    if spelling(name) not in known:
        raise InputError(f"cannot ignore {name!r}: the fields that are read are {', '.join([*USUAL, *own_fields])}")
    return known[spelling(name)]


def only(cloud: Cloud, attributes: Collection[str]) -> Cloud:
    """The cloud with just those of the attributes that it has, under their fields' usual names."""
    bare = Cloud(cloud.xyz)
    for attribute in attributes:
        if attribute == "colour":
            bare.update(dict(zip(COLOUR, cloud.colour_bands(), strict=False)))
        elif all(name in cloud for name in fields_of(attribute)):
            bare.update({name: cloud[name] for name in fields_of(attribute)})
    for name, values in bare.fields.items():
        if values.ndim != 1 or values.dtype.kind not in "iufb":
            raise InputError(f"the field {name!r} must hold one number a point")
    return bare


def varying(cloud: Cloud, attributes: Collection[str]) -> tuple[str, ...]:
    """Those of the attributes that a cloud from `only` has, with more than one value."""
    held = [each for each in attributes if set(fields_of(each)) <= cloud.fields.keys()]
    return tuple(each for each in held if any(varies(cloud.fields[name]) for name in fields_of(each)))
