"""What the store learns of each chunk, saved for the job that takes the overview of the whole scan.

They are kept chunk by chunk, and not merged for each range, because the order of merging affects the sample of points.
"""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from fewpoint.cloud import Cloud
from fewpoint.io import files
from fewpoint.pipeline.store import XYZ, Footprint, SpilledChunk
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import LowestSurface

_CLOUDS = "extremes", "sample"
_NUMBERS = [each.name for each in dataclasses.fields(Overview) if each.name not in ("lattice", "surface", *_CLOUDS)]


def save(folder: Path, number: int, chunk: SpilledChunk) -> None:
    overview = chunk.overview
    groups = {
        "chunk": {"runs": chunk.runs, "footprint": np.array(chunk.footprint)},
        "numbers": {name: np.asarray(getattr(overview, name)) for name in _NUMBERS},
        "surface": overview.surface._asdict(),
    }
    for name in _CLOUDS:
        cloud = getattr(overview, name)
        groups[name] = {XYZ: cloud.xyz, **cloud.fields}
    arrays = {f"{group}/{name}": array for group, members in groups.items() for name, array in members.items()}
    files.save_arrays(_file(folder, number), arrays)


def load(folder: Path, number: int, lattice: Lattice) -> SpilledChunk:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in sorted(safetensors.numpy.load_file(_file(folder, number)).items()):
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = array
    values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in groups["numbers"].items()}
    for name in _CLOUDS:
        values[name] = Cloud(groups[name].pop(XYZ))
        values[name].update(groups[name])
    overview = Overview(lattice=lattice, surface=LowestSurface(**groups["surface"]), **values)
    return SpilledChunk(groups["chunk"]["runs"], Footprint(*groups["chunk"]["footprint"].tolist()), overview)


def _file(folder: Path, number: int) -> Path:
    return folder / f"{number}.overview"
