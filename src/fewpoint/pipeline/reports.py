"""What a scan holds, and how well it agrees with the truth. Both stream their files."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.errors import FileError, blaming
from fewpoint.io import formats
from fewpoint.labels import metrics, policy
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy

Pairs = Counter[tuple[int, int]]  # points by their true and their given code

_MOST_CODES = 1000
# Loose enough for the rounding of any format: a hundredth of a unit, or float32's last digit.
_ROUNDING, _RELATIVE_ROUNDING = 0.011, 1e-7


def summarise(path: Path, field: str) -> dict[str, Any]:
    """What `fewpoint info` says of a scan."""
    n_points = n_finite = 0
    corners: list[list[float]] = []
    classes: Counter[int] = Counter()
    legend = Legend()
    for cloud in formats.chunks(path):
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
    if len(candidates := cloud.candidates(field)) > 1:
        summary["classes"] = f"choose the labels with --field: {', '.join(candidates)}"
    return summary


def score(result: Path, truth: Path, field: str | None, label_policy: LabelPolicy) -> dict[str, Any]:
    """The IoU of each class of the truth, over the points that have a class there."""
    legend = Legend()
    by_format: dict[bool, Pairs] = defaultdict(Counter)  # by whether the truth is LAS, which has one more blank code
    for result_file, truth_file in _paired_files(result, truth):
        for got, expected in _side_by_side(result_file, truth_file):
            scored = expected.finite() & ~policy.is_protected(expected)
            true_codes = _codes(truth_file, expected, field, legend)[scored]
            given_codes = _codes(result_file, got, field, legend)[scored]
            by_format[policy.is_las(expected)] += _count_pairs(true_codes, given_codes)

    given_to_others = {given for pairs in by_format.values() for code, given in pairs if code != given}
    scored_pairs: Pairs = Counter()
    for is_las, pairs in by_format.items():
        blank = label_policy.blank_in_truth(is_las, given_to_others)
        scored_pairs.update({pair: count for pair, count in pairs.items() if pair[0] >= 0 and pair[0] not in blank})
    if not scored_pairs:
        raise FileError(truth, "no point has a class to score against")
    return _scores(scored_pairs) | {"names": legend.names}


def thinned(paths: Sequence[Path], field: str, share: float, legend: Legend) -> tuple[np.ndarray, np.ndarray]:
    """The positions and labels of a seeded share of the files' usable points, for a picture."""
    rng = np.random.default_rng(0)
    positions, labels = [], []
    for path in paths:
        for cloud in formats.chunks(path):
            kept = policy.is_usable(cloud) & (rng.random(len(cloud)) < share)
            positions.append(cloud.xyz[kept])
            labels.append(policy.stored_labels(cloud, field, legend)[kept])
    return np.concatenate(positions), np.concatenate(labels)


def _codes(path: Path, cloud: Cloud, chosen: str | None, legend: Legend) -> np.ndarray:
    with blaming(path):
        field = policy.label_field(cloud, chosen)
        codes = legend.encode(cloud[field])
    if len(policy.count_codes(codes)) > _MOST_CODES:
        raise FileError(path, f"{field} holds over {_MOST_CODES:,} different values, so it is no class")
    return codes


def _count_pairs(true_codes: np.ndarray, given_codes: np.ndarray) -> Pairs:
    pairs: Pairs = Counter()
    for code in policy.count_codes(true_codes):
        pairs.update({(code, given): n for given, n in policy.count_codes(given_codes[true_codes == code]).items()})
    return pairs


def _scores(pairs: Pairs) -> dict[str, Any]:
    codes = sorted({code for pair in pairs for code in pair})
    true_codes = sorted({code for code, _ in pairs})
    confusion = np.array([[pairs[row, column] for column in codes] for row in codes])
    iou_of = dict(zip(codes, metrics.iou(*metrics.overlaps(confusion)).tolist(), strict=True))
    return {
        "points": pairs.total(),
        "miou": float(np.mean([iou_of[code] for code in true_codes])),
        "accuracy": float(100 * confusion.trace() / confusion.sum()),
        "iou": {code: iou_of[code] for code in true_codes},
        "codes": codes,
        "confusion": confusion.tolist(),
    }


def _paired_files(result: Path, truth: Path) -> list[tuple[Path, Path]]:
    """Two files, or each scan of a folder with the truth's scan of that name."""
    if not (result.is_dir() or truth.is_dir()):
        return [(result, truth)]
    by_stem = defaultdict[str, list[Path]](list)
    for path in formats.find_scans([truth], labelled=True):
        by_stem[path.stem].append(path)
    pairs = []
    for path in formats.find_scans([result], labelled=True):
        same = [each for each in by_stem[path.stem] if each.name == path.name] or by_stem[path.stem]
        if len(same) != 1:
            raise FileError(path, f"{truth} has {'several scans' if same else 'no scan'} of that name")
        pairs.append((path, same[0]))
    return pairs


def _side_by_side(result: Path, truth: Path) -> Iterator[tuple[Cloud, Cloud]]:
    """Equal pieces of two files, which must hold the same points in the same order."""
    results = filter(len, formats.chunks(result))
    truths = filter(len, formats.chunks(truth))
    got, expected = next(results, None), next(truths, None)
    while got is not None and expected is not None:
        size = min(len(got), len(expected))
        pair = got.select(slice(size)), expected.select(slice(size))
        if (np.abs(pair[0].xyz - pair[1].xyz) > _ROUNDING + _RELATIVE_ROUNDING * np.abs(pair[1].xyz)).any():
            raise FileError(result, f"its points are not those of {truth}, in the same order")
        yield pair
        got = got.select(slice(size, None)) if len(got) > size else next(results, None)
        expected = expected.select(slice(size, None)) if len(expected) > size else next(truths, None)
    if got is not None or expected is not None:
        raise FileError(result, f"it has {'fewer' if got is None else 'more'} points than {truth}")
