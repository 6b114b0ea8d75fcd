"""E57 files, made node by node. A test that asks for one is skipped where pye57 is missing."""

import numpy as np
import pytest


def node(file, value):
    libe57 = pytest.importorskip("pye57.libe57")
    if isinstance(value, int):
        return libe57.IntegerNode(file, value)
    if isinstance(value, float):
        return libe57.FloatNode(file, value)
    structure = libe57.StructureNode(file)
    for name, child in value.items():
        structure.set(name, node(file, child))
    return structure


def write_e57(path, *scans, crs=None):
    """Each scan is its columns, and its other nodes. `integers` among those gives columns an integer range."""
    libe57 = pytest.importorskip("pye57.libe57")
    file = libe57.ImageFile(str(path), "w")
    root = file.root()
    root.set("formatName", libe57.StringNode(file, "ASTM E57 3D Imaging Data File"))
    if crs is not None:
        root.set("coordinateMetadata", libe57.StringNode(file, crs))
    all_scans = libe57.VectorNode(file, True)
    root.set("data3D", all_scans)
    for columns, nodes in scans:
        integers = nodes.get("integers", {})
        scan = node(file, {name: value for name, value in nodes.items() if name != "integers"})
        prototype = libe57.StructureNode(file)
        for name in columns:
            limits = integers.get(name)
            prototype.set(name, libe57.IntegerNode(file, limits[0], *limits) if limits else libe57.FloatNode(file, 0.0))
        points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
        scan.set("points", points)
        all_scans.append(scan)
        arrays = {name: np.array(values, float) for name, values in columns.items()}
        buffers = libe57.VectorSourceDestBuffer()
        for name, values in arrays.items():
            buffers.append(libe57.SourceDestBuffer(file, name, values, len(values), True, True))
        writer = points.writer(buffers)
        writer.write(len(values))
        writer.close()
    file.close()
    return path
