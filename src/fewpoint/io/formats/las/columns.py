"""Which column of a point record each of a cloud's fields goes to."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import warn
from fewpoint.io.formats.las import dimensions, extra_bytes
from fewpoint.io.formats.las.envelope import Envelope
from fewpoint.io.formats.las.extra_bytes import Attribute

ORIGINAL = "original_{}"  # the name under which values are kept that had to make way


def flattened(cloud: Cloud, keep: Collection[str] = ()) -> Cloud:
    """With one number a point in each field but those to keep: `normal` becomes `normal_0` and so on."""
    flat = cloud.select(slice(None))
    for name in [name for name in cloud.fields if name not in keep]:
        values = cloud.fields[name]
        if values.ndim > 1 and values.dtype.kind in "iubf":
            del flat.fields[name]
            for number, index in enumerate(np.ndindex(values.shape[1:])):
                flat.fields[extra_bytes.free_name(f"{name}_{number}", flat.fields)] = values[:, *index]
    return flat


def match(cloud: Cloud, columns: Iterable[str]) -> dict[str, str]:
    """The cloud's field for each column that has one: by its exact name, or else by another spelling."""
    wanted = list(columns)
    matched = {column: column for column in wanted if column in cloud.fields}
    unclaimed = cloud.select(slice(0))
    unclaimed.fields = {name: values for name, values in unclaimed.fields.items() if name not in matched}
    for column in wanted:
        if column not in matched and (name := unclaimed.find(column)) is not None:
            matched[column] = name
            del unclaimed.fields[name]
    return matched


def plan_rewrite(envelope: Envelope, first: Cloud) -> tuple[Envelope, dict[str, str]]:
    """The envelope and the columns for a cloud that was read from LAS, judged by its first chunk."""
    standard = dimensions.standard(envelope.header.point_format.id)
    columns = match(first, [*standard, *(attribute.name for attribute in envelope.attributes)])
    attributes = list(envelope.attributes)
    taken = extra_bytes.standard_names(envelope.header.point_format) | {each.name for each in attributes}
    new_names = {name: name for name in first.fields if name not in columns.values()}

    for number, attribute in enumerate(attributes):
        if attribute.name not in columns or _can_take(attribute, first.fields[columns[attribute.name]]):
            continue
        # Its values are someone's data, such as a scanner's own "Confidence", so they stay beside the new ones.
        field = columns.pop(attribute.name)
        new_names[field] = attribute.name.lower()
        if attribute.name == attribute.name.lower():
            attributes[number] = attribute.renamed(extra_bytes.free_name(ORIGINAL.format(attribute.name), taken))
            taken.remove(attribute.name)
            taken.add(attributes[number].name)
        warn(
            f"the file's own {attribute.name!r} cannot hold the new values: "
            f"it is kept as {attributes[number].name!r}, and they are in {new_names[field]!r}"
        )

    dtypes = {field: first.fields[field].dtype for field in new_names}
    added = new_attributes(new_names, dtypes, taken)
    if not added:
        return envelope, columns
    columns |= {attribute.name: field for field, attribute in added.items()}
    return envelope.with_attributes([*attributes, *added.values()]), columns


def new_attributes(names: Mapping[str, str], dtypes: Mapping[str, np.dtype], taken: set[str]) -> dict[str, Attribute]:
    """An attribute for each field that LAS can hold. `names` gives the name that each field would like."""
    attributes = {}
    for field, wanted in names.items():
        kind = dtypes[field].str[1:]
        kind = {"b1": "u1", "f2": "f4"}.get(kind, kind)
        if kind not in extra_bytes.TYPES:
            warn(f"LAS cannot hold the field {field!r}, so it is left out")
            continue
        name = extra_bytes.free_name(wanted or "field", taken)
        if name != wanted:
            warn(f"LAS cannot give a field the name {wanted!r}, so it is called {name!r}")
        taken.add(name)
        attributes[field] = Attribute.new(name, kind)
    return attributes


def _can_take(attribute: Attribute, values: np.ndarray) -> bool:
    """Judged by type where possible, since a later chunk may have fractions where the first has none."""
    if values.shape[1:] != attribute.dtype.shape:
        return False
    if values.dtype.kind != "f" or attribute.holds_fractions:
        return True
    as_read = attribute.decode(np.zeros((0, *attribute.dtype.shape), attribute.dtype.base))
    if values.dtype != as_read.dtype:
        return False
    steps = values if attribute.offset is None else values - attribute.offset
    return np.allclose(steps, np.rint(steps), rtol=0, atol=1e-6, equal_nan=True)
