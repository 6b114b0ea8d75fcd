"""What scans hold, in brief. They are streamed."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.cloud import LABELS
from fewpoint.errors import blaming
from fewpoint.io import formats
from fewpoint.labels import policy
from fewpoint.labels.classes import names_to_show
from fewpoint.labels.legend import Legend


def summarise(path: Path, field: str) -> dict[str, Any]:
    """What `fewpoint info` says of a scan."""
    n_points = n_finite = 0
    corners: list[list[float]] = []
    classes: Counter[int] = Counter()
    legend = Legend()
    for cloud in formats.chunks(path, fields=[field]):
        n_points += len(cloud)
        n_finite += int(cloud.finite().sum())
        if (bounds := cloud.bounds()) is not None:
            corners += bounds.tolist()
        if len(cloud.candidates(field)) == 1:
            with blaming(path):
                classes += policy.count_codes(policy.stored_labels(cloud, field, legend))
    summary = {
        "points": n_points,
        "finite_points": n_finite,
        "min": np.min(corners, axis=0).tolist() if corners else None,
        "max": np.max(corners, axis=0).tolist() if corners else None,
        "colour": bool(cloud.colour_bands()),
        "fields": list(cloud.fields),
        "crs": cloud.crs_info and cloud.crs_info.name,
        "metres_a_unit": cloud.crs_info and [cloud.crs_info.across, cloud.crs_info.up],
        "classes": {legend.names.get(code, code): count for code, count in sorted(classes.items()) if code >= 0},
    }
    names = names_to_show(sorted(classes), legend.all_names, formats.is_las(path) and cloud.find(field) == LABELS)
    if named := {code: name for code, name in names.items() if name and code not in legend.names}:
        summary["class_names"] = named
    if len(candidates := cloud.candidates(field)) > 1:
        summary["classes"] = f"choose the labels with --field: {', '.join(candidates)}"
    return summary


def thinned(paths: Sequence[Path], field: str, share: float, legend: Legend) -> tuple[np.ndarray, np.ndarray]:
    """The positions and labels of a seeded share of the files' usable points, for a picture."""
    rng = np.random.default_rng(0)
    positions, labels = [], []
    for path in paths:
        for cloud in formats.chunks(path, fields=[field]):
            kept = policy.is_usable(cloud) & (rng.random(len(cloud)) < share)
            positions.append(cloud.xyz[kept])
            labels.append(policy.stored_labels(cloud, field, legend)[kept])
    return np.concatenate(positions), np.concatenate(labels)
