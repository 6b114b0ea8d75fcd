"""How well a result agrees with the truth. The truth alone decides what is scored, and the files are streamed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.cloud import LABELS, Cloud, spelling
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import formats
from fewpoint.labels import metrics, policy
from fewpoint.labels.classes import NOISE, UNCLASSIFIED, names_to_show
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy

Pairs = Counter[tuple[int, int]]  # points by their true and their given code

_MOST_CODES = 1000
# Loose enough for the rounding of any format: a hundredth of a unit, or float32's last digit.
_ROUNDING, _RELATIVE_ROUNDING = 0.011, 1e-7


def score(
    result: Path, truth: Path, field: str | None, label_policy: LabelPolicy, merges: Sequence[Sequence[str]] = ()
) -> dict[str, Any]:
    """The IoU, precision and recall of each class of the truth, over all files; and a row for each file.

    Each of `merges` is some classes that count as the first of them, on both sides.
    """
    legend = Legend()
    counted = {
        result_file: _count_file(result_file, truth_file, field, label_policy, legend)
        for result_file, truth_file in _paired_files(result, truth)
    }
    merged_code = _merged_codes(merges, legend)
    rows: list[dict[str, Any]] = []
    in_classes, in_none = Pairs(), Pairs()
    for path, (pairs, n_points, is_las) in counted.items():
        pairs = _merged(pairs, merged_code)
        # In LAS, 1 is "none of these": it is no class, and counts against any class that is given to it.
        has_none = is_las and label_policy.stated is None
        none = Pairs({pair: n for pair, n in pairs.items() if has_none and pair[0] == UNCLASSIFIED})
        scores = _scores(pairs - none, none)
        rows.append({"file": str(path), "left_out": n_points - pairs.total()})
        rows[-1] |= {key: scores[key] for key in ("points", "miou", "accuracy", "iou")}
        in_classes += pairs - none
        in_none += none
    if not in_classes:
        raise FileError(truth, "no point has a class to score against")
    report = _scores(in_classes, in_none)
    names = names_to_show(report["codes"], legend.all_names, all(is_las for _, _, is_las in counted.values()))
    for first in set(merged_code.values()) & names.keys():
        others = sorted(code for code, target in merged_code.items() if target == first != code)
        names[first] = f"with {', '.join(map(str, others))}" if others else names[first]
    left_out = sum(row["left_out"] for row in rows)
    return report | {"left_out": left_out, "names": {code: name for code, name in names.items() if name}, "files": rows}


def _count_file(
    result: Path, truth: Path, field: str | None, label_policy: LabelPolicy, legend: Legend
) -> tuple[Pairs, int, bool]:
    """The scored points; the number of all; and whether the truth's codes are those of LAS."""
    pairs = Pairs()
    n_points = 0
    is_las = formats.is_las(truth) and spelling(field or LABELS) == LABELS
    for got, expected in _side_by_side(result, truth, field or LABELS):
        true_codes, given_codes = _codes(truth, expected, field, legend), _codes(result, got, field, legend)
        scored = expected.finite() & ~policy.is_protected(expected)
        scored &= policy.has_class(true_codes, label_policy.blank_in_truth())
        pairs += _count_pairs(true_codes[scored], given_codes[scored])
        n_points += len(expected)
    return pairs, n_points, is_las


def _merged_codes(merges: Sequence[Sequence[str]], legend: Legend) -> dict[int, int]:
    merged: dict[int, int] = {}
    for names in merges:
        codes = [code for name in names if (code := legend.known_code(name)) is not None and code >= 0]
        if len(set(codes)) < max(len(names), 2) or merged.keys() & codes:
            raise InputError(f"--merge takes two classes or more, each once, as in 3,4; not {','.join(names)!r}")
        merged |= dict.fromkeys(codes, codes[0])
    return merged


def _merged(pairs: Pairs, merged_code: Mapping[int, int]) -> Pairs:
    merged = Pairs()
    for (true_code, given_code), count in pairs.items():
        merged[merged_code.get(true_code, true_code), merged_code.get(given_code, given_code)] += count
    return merged


def _scores(in_classes: Pairs, in_none: Pairs) -> dict[str, Any]:
    """In percent. A figure that no point bears on is None."""
    pairs = in_classes + in_none
    codes = sorted({code for pair in pairs for code in pair})
    confusion = np.array([pairs[row, column] for row in codes for column in codes]).reshape(len(codes), len(codes))
    place_of = {code: codes.index(code) for code in sorted({code for code, _ in in_classes})}
    hits, unions = metrics.overlaps(confusion)

    def share_of(totals: np.ndarray) -> dict[int, float | None]:
        return {code: float(100 * hits[at] / totals[at]) if totals[at] else None for code, at in place_of.items()}

    n_right = sum(count for (true_code, given), count in in_classes.items() if true_code == given)
    n_right += sum(count for (_, given), count in in_none.items() if given <= UNCLASSIFIED or given in NOISE)
    ious = share_of(unions)
    return {
        "points": pairs.total(),
        "miou": float(np.mean([iou or 0 for iou in ious.values()])) if ious else None,
        "accuracy": 100 * n_right / pairs.total() if pairs else None,
        "iou": ious,
        "precision": share_of(confusion.sum(axis=0)),
        "recall": share_of(confusion.sum(axis=1)),
        "codes": codes,
        "confusion": confusion.tolist(),
    }


def _codes(path: Path, cloud: Cloud, chosen: str | None, legend: Legend) -> np.ndarray:
    with blaming(path):
        field = policy.label_field(cloud, chosen)
        legend.note_stored(cloud.class_names if spelling(field) == LABELS else {})
        codes = legend.encode(cloud[field])
    if len(policy.count_codes(codes)) > _MOST_CODES:
        raise FileError(path, f"{field} holds over {_MOST_CODES:,} different values, so it is no class")
    return codes


def _count_pairs(true_codes: np.ndarray, given_codes: np.ndarray) -> Pairs:
    pairs: Pairs = Counter()
    for code in policy.count_codes(true_codes):
        pairs.update({(code, given): n for given, n in policy.count_codes(given_codes[true_codes == code]).items()})
    return pairs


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


def _side_by_side(result: Path, truth: Path, field: str) -> Iterator[tuple[Cloud, Cloud]]:
    """Equal pieces of two files, which must hold the same points in the same order."""
    results = filter(len, formats.chunks(result, fields=[field]))
    truths = filter(len, formats.chunks(truth, fields=[field]))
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
