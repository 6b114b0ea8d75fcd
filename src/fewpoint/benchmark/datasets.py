"""A folder of labelled blocks, with its classes and folds."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io.files import PathLike

SPEC_FILE = "dataset.json"
OWN = "scans"


@dataclass(frozen=True)
class Spec:
    name: str
    classes: list[str]  # by id
    folds: list[list[str]]  # the classes that each fold tests
    block_size: float = 1
    colour: bool = True


def _names(text: str) -> list[str]:
    return text.split(", ")


SPECS = {
    "s3dis": Spec(
        "s3dis",
        _names("ceiling, floor, wall, beam, column, window, door, table, chair, sofa, bookcase, board, clutter"),
        [_names("beam, board, bookcase, ceiling, chair, column"), _names("door, floor, sofa, table, wall, window")],
    ),
    "scannet": Spec(
        "scannet",
        _names(
            "unannotated, wall, floor, chair, table, desk, bed, bookshelf, sofa, sink, bathtub, toilet, curtain, "
            "counter, door, window, shower curtain, refrigerator, picture, cabinet, otherfurniture"
        ),
        [
            _names("bathtub, bed, bookshelf, cabinet, chair, counter, curtain, desk, door, floor"),
            _names("otherfurniture, picture, refrigerator, shower curtain, sink, sofa, table, toilet, wall, window"),
        ],
    ),
}


def read_spec(folder: Path) -> Spec | None:
    path = folder / SPEC_FILE
    if not path.exists():
        return None
    with blaming(path):
        try:
            spec = Spec(**json.loads(path.read_bytes()))
            known = all(name in spec.classes for fold in spec.folds for name in fold) and spec.block_size > 0
        except (ValueError, TypeError) as error:
            raise InputError(f"not a description of a data set: {error}") from error
        if not known:
            raise InputError("each fold must list classes of the data set, and block_size must be above 0")
    return spec


class Dataset:
    """`folder/data/*.npy`, each n x 7: xyz, rgb in 0 to 255, and a class id.

    `name` is s3dis or scannet. It can be left out for a folder that `fewpoint prepare` made.
    """

    def __init__(self, folder: PathLike, name: str | None = None) -> None:
        self.folder = Path(folder)
        self.paths = sorted(self.folder.glob("data/[!.]*.npy")) or sorted(self.folder.glob("[!.]*.npy"))
        if not self.paths:
            raise FileError(folder, "no blocks here: expected data/*.npy, as fewpoint prepare writes them")
        spec = read_spec(self.folder) or SPECS.get(name or "")
        if spec is None:
            raise FileError(folder, f"say which data set this is, with --dataset {' or '.join(SPECS)}")
        if name not in (None, spec.name):
            raise FileError(folder, f"this folder holds the data set {spec.name}, not {name}")
        self.spec = spec

    def load(self, block: int) -> np.ndarray:
        path = self.paths[block]
        with blaming(path):
            try:
                points = np.load(str(path), mmap_mode="r", allow_pickle=False)  # a Path would be resolved each time
            except (ValueError, EOFError) as error:
                raise InputError("not an array of numbers, or a truncated one") from error
            if points.ndim != 2 or points.shape[1] != 7 or points.dtype.kind not in "fiu":
                raise InputError(f"a block must be n x 7 numbers, and this is {points.shape} of {points.dtype}")
        return np.asarray(points)

    @cached_property
    def blocks_of(self) -> list[np.ndarray]:
        """For each class, the blocks that can stand for it: it has over 100 of their points, and over 5%."""
        with progress.task("Reading blocks", len(self.paths)) as advance:
            rows = []
            for row in parallel.imap(self._class_counts, range(len(self.paths))):
                rows.append(row)
                advance(1)
        counts = np.array(rows)
        return [np.flatnonzero(stands) for stands in ((counts > 100) & (counts > 0.05 * counts.sum(1)[:, None])).T]

    def test_classes(self, fold: int) -> list[int]:
        if not 0 <= fold < len(self.spec.folds):
            raise InputError(f"{self.spec.name} has folds 0 to {len(self.spec.folds) - 1}, not {fold}")
        return [self.spec.classes.index(name) for name in self.spec.folds[fold]]

    def training_classes(self, fold: int) -> list[int]:
        others = {code for other in range(len(self.spec.folds)) for code in self.test_classes(other)}
        return sorted(others - set(self.test_classes(fold)))

    def _class_counts(self, block: int) -> np.ndarray:
        points, classes = self.load(block), len(self.spec.classes)
        if not np.isfinite(points).all():
            raise FileError(self.paths[block], "the block holds a value that is not finite")
        if len(points) and not 0 <= points[:, 6].min() <= points[:, 6].max() < classes:
            raise FileError(self.paths[block], f"a class id is outside {self.spec.name}'s 0 to {classes - 1}")
        return np.bincount(points[:, 6].astype(int), minlength=classes)
