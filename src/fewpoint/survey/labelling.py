"""The main job: fill in the classes of scan files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint import files, formats
from fewpoint.cloud import LABELS, Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.segmenter import Segmenter
from fewpoint.survey import rules

CONFIDENCE = "confidence"


@dataclass(frozen=True, kw_only=True)
class Options:
    field: str = LABELS
    unlabelled: list[int] | None = None
    relabel: bool = False
    confidence: bool = False
    overwrite: bool = False


def plan_outputs(scans: Sequence[Path], out: Path) -> list[Path]:
    """Where each scan goes. With several scans, or if it is one already, `out` is a folder."""
    if len(scans) == 1 and not out.is_dir() and out.suffix:
        return [out]
    if not out.is_dir() and (out.exists() or out.suffix.lower() in formats.WRITABLE):
        raise FileError(out, "with several scans the output must be a folder")
    taken: dict[str, Path] = {}
    for scan in scans:
        if (name := scan.name.casefold()) in taken:
            raise FileError(scan, f"its output would have the same name as that of {taken[name]}")
        taken[name] = scan
    return [out / scan.name for scan in scans]


def check(scan: Path, output: Path, classes: np.ndarray, options: Options) -> None:
    """Raise whatever would stop this scan, before any long work."""
    files.check_writable(output, options.overwrite)
    cloud = formats.read(scan)
    with blaming(scan):
        wanted = _wanted(cloud, classes, options)
    if not len(cloud):
        raise FileError(scan, "the file holds no points")
    if not wanted.any():
        raise FileError(scan, "every point has a class already, so there is nothing to fill; --relabel replaces them")
    sample = cloud.select(np.full(len(classes), wanted.argmax()))
    formats.rehearse(output, sample.with_labels(classes, options.field))


def label(scan: Path, output: Path, model: Segmenter, options: Options) -> dict[str, Any]:
    cloud = formats.read(scan)
    usable, wanted = rules.usable(cloud), _wanted(cloud, model.classes_, options)
    labels, confidence = rules.stored_labels(cloud, options.field).copy(), usable.astype(np.float32)
    predicted, certainty = model.predict_with_confidence(cloud if usable.all() else cloud.select(usable))
    labels[wanted], confidence[wanted] = predicted[wanted[usable]], certainty[wanted[usable]]
    result = cloud.with_labels(labels, options.field)
    result = result.with_field(CONFIDENCE, confidence) if options.confidence else result
    formats.write(output, result, overwrite=options.overwrite)
    counts: Counter[int] = rules.count_codes(labels[wanted])
    return {
        "scan": str(scan),
        "output": str(output),
        "points": len(cloud),
        "filled": counts.total(),
        "kept": int((usable & ~wanted).sum()),
        "left_alone": int((~usable).sum()),
        "classes": dict(sorted(counts.items())),
    }


def _wanted(cloud: Cloud, classes: np.ndarray, options: Options) -> np.ndarray:
    blank = rules.blank_in_scan(rules.is_las(cloud), classes.tolist(), options.unlabelled)
    kept = rules.has_class(rules.stored_labels(cloud, options.field), blank)
    return rules.usable(cloud) & (options.relabel | ~kept)
