"""What a scan holds, and how well it agrees with the truth. Both stream their files."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint import formats, metrics
from fewpoint.cloud import COLOUR, Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.survey import rules
from fewpoint.survey.legend import Legend

_MOST_CODES = 1000


def describe(path: Path, field: str) -> dict[str, Any]:
    points, finite, corners, classes, legend = 0, 0, list[list[float]](), Counter[int](), Legend()
    for cloud in formats.chunks(path):
        points, finite = points + len(cloud), finite + int(cloud.finite().sum())
        corners += [] if (bounds := cloud.bounds()) is None else bounds.tolist()
        with blaming(path):
            classes += rules.count_codes(rules.stored_labels(cloud, field, legend))
    return {
        "points": points,
        "finite_points": finite,
        "min": np.min(corners, axis=0).tolist() if corners else None,
        "max": np.max(corners, axis=0).tolist() if corners else None,
        "colour": all(band in cloud for band in COLOUR),
        "fields": list(cloud.fields),
        "crs": cloud.frame and cloud.frame.name,
        "metres_a_unit": cloud.frame and [cloud.frame.across, cloud.frame.up],
        "classes": {legend.names.get(code, code): count for code, count in sorted(classes.items()) if code >= 0},
    }


def score(result: Path, truth: Path, field: str, unlabelled: list[int] | None) -> dict[str, Any]:
    """IoU of each class of the truth, over the points that have one there."""
    pairs, legend = Counter[tuple[int, int]](), Legend()
    chunks = ((pair, clouds) for pair in _paired(result, truth) for clouds in _side_by_side(*pair))
    for (of_result, of_truth), (got, expected) in chunks:
        scored, labels = rules.usable(expected), []
        for path, cloud in ((of_truth, expected), (of_result, got)):
            with blaming(path):
                labels.append(legend.encode(cloud[field])[scored])
                if len(rules.count_codes(labels[-1])) > _MOST_CODES:
                    raise FileError(path, f"{field} holds over {_MOST_CODES:,} different values, so it is no class")
        for code in rules.count_codes(labels[0]):
            pairs.update({(code, given): n for given, n in rules.count_codes(labels[1][labels[0] == code]).items()})
    blank = set(unlabelled or ())
    if unlabelled is None and pairs:  # a usual blank code is a class if the result gives it to a point that has another
        blank = rules.blank_candidates(rules.is_las(expected)) - {given for code, given in pairs if code != given}
    pairs = Counter({pair: count for pair, count in pairs.items() if pair[0] >= 0 and pair[0] not in blank})
    if not pairs:
        raise FileError(truth, "no point has a class to score against")
    codes, true_codes = sorted({code for pair in pairs for code in pair}), sorted({code for code, _ in pairs})
    matrix = np.array([[pairs[row, column] for column in codes] for row in codes])
    by_class = dict(zip(codes, metrics.iou(*metrics.overlaps(matrix)).tolist(), strict=True))
    return {
        "points": pairs.total(),
        "miou": float(np.mean([by_class[code] for code in true_codes])),
        "accuracy": float(100 * matrix.trace() / matrix.sum()),
        "iou": {code: by_class[code] for code in true_codes},
        "codes": codes,
        "names": legend.names,
        "confusion": matrix.tolist(),
    }


def _paired(result: Path, truth: Path) -> list[tuple[Path, Path]]:
    """Two files, or each scan of a folder with the truth's scan of that name."""
    if not (result.is_dir() or truth.is_dir()):
        return [(result, truth)]
    by_stem, pairs = defaultdict[str, list[Path]](list), []
    for path in formats.find_scans([truth]):
        by_stem[path.stem].append(path)
    for path in formats.find_scans([result]):
        same = [each for each in by_stem[path.stem] if each.name == path.name] or by_stem[path.stem]
        if len(same) != 1:
            raise FileError(path, f"{truth} has {'several scans' if same else 'no scan'} of that name")
        pairs.append((path, same[0]))
    return pairs


def _side_by_side(result: Path, truth: Path) -> Iterator[tuple[Cloud, Cloud]]:
    """Equal pieces of two files, which must hold the same points in the same order."""
    streams = [filter(len, formats.chunks(path)) for path in (result, truth)]
    got, expected = (next(stream, None) for stream in streams)
    while got is not None and expected is not None:
        size = min(len(got), len(expected))
        pair = got.select(slice(size)), expected.select(slice(size))
        # Loose enough for the rounding of any format: a hundredth of a unit, or float32's last digit.
        if (np.abs(pair[0].xyz - pair[1].xyz) > 0.011 + 1e-7 * np.abs(pair[1].xyz)).any():
            raise FileError(result, f"its points are not those of {truth}, in the same order")
        yield pair
        got, expected = (
            cloud.select(slice(size, None)) if len(cloud) > size else next(stream, None)
            for cloud, stream in zip((got, expected), streams, strict=True)
        )
    if got is not None or expected is not None:
        raise FileError(result, f"it has {'fewer' if got is None else 'more'} points than {truth}")


def thinned(paths: list[Path], field: str, share: float, legend: Legend) -> tuple[np.ndarray, np.ndarray]:
    """The positions and labels of a seeded share of the files' points."""
    rng, parts = np.random.default_rng(0), []
    for cloud in (cloud for path in paths for cloud in formats.chunks(path)):
        kept = cloud.finite() & (rng.random(len(cloud)) < share)
        parts.append((cloud.xyz[kept], rules.stored_labels(cloud, field, legend)[kept]))
    return np.concatenate([xyz for xyz, _ in parts]), np.concatenate([labels for _, labels in parts])
