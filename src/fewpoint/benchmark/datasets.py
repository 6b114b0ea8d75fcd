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
OWN = "scans"  # the name of a data set that is made from a user's scans

# The columns of a block on disk.
XYZ, RGB, CLASS_ID = slice(0, 3), slice(3, 6), 6

# A block can stand for a class that has more than this of its points.
_LEAST_POINTS = 100
_LEAST_SHARE = 0.05


@dataclass(frozen=True)
class Spec:
    """A data set's classes and folds, as `dataset.json` holds them."""

    name: str
    classes: list[str]  # by id
    folds: list[list[str]]  # the classes that each fold tests
    block_size: float = 1  # the side of a block, in the scans' units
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
    """The description that `fewpoint prepare` left in a folder, if there is one."""
    path = folder / SPEC_FILE
    if not path.exists():
        return None
    with blaming(path):
        try:
            spec = Spec(**json.loads(path.read_bytes()))
            is_valid = all(name in spec.classes for fold in spec.folds for name in fold) and spec.block_size > 0
        except (ValueError, TypeError) as error:
            raise InputError(f"not a description of a data set: {error}") from error
        if not is_valid:
            raise InputError("each fold must list classes of the data set, and block_size must be above 0")
    return spec


class Dataset:
    """A folder of labelled blocks.

    Parameters
    ----------
    folder : path
        It holds `data/*.npy`, each of shape (n, 7): x, y and z (in metres, for S3DIS and ScanNet), red, green and blue
        from 0 to 255, and a class id.
    name : {"s3dis", "scannet", "scans"}, optional
        Which data set it is. A folder that `fewpoint prepare` made says so itself.

    Attributes
    ----------
    spec : Spec
        The names of the classes, by id, and those that each fold tests.
    paths : list of Path
        The blocks' files. A block's number is its place in this list.

    Examples
    --------
    >>> Dataset("blocks", "s3dis").spec.folds[0]
    ['beam', 'board', 'bookcase', 'ceiling', 'chair', 'column']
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
        """The n x 7 points of the block with that number."""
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
        can_stand_for = (counts > _LEAST_POINTS) & (counts > _LEAST_SHARE * counts.sum(axis=1, keepdims=True))
        return [np.flatnonzero(column) for column in can_stand_for.T]

    def test_classes(self, fold: int) -> list[int]:
        """The ids of the classes that a fold tests."""
        if not 0 <= fold < len(self.spec.folds):
            raise InputError(f"{self.spec.name} has folds 0 to {len(self.spec.folds) - 1}, not {fold}")
        return [self.spec.classes.index(name) for name in self.spec.folds[fold]]

    def training_classes(self, fold: int) -> list[int]:
        """The ids of the classes that only the other folds test."""
        others = {code for other in range(len(self.spec.folds)) for code in self.test_classes(other)}
        return sorted(others - set(self.test_classes(fold)))

    def _class_counts(self, block: int) -> np.ndarray:
        points = self.load(block)
        class_ids = points[:, CLASS_ID]
        classes = len(self.spec.classes)
        if not np.isfinite(points).all():
            raise FileError(self.paths[block], "the block holds a value that is not finite")
        if len(points) and not 0 <= class_ids.min() <= class_ids.max() < classes:
            raise FileError(self.paths[block], f"a class id is outside {self.spec.name}'s 0 to {classes - 1}")
        return np.bincount(class_ids.astype(int), minlength=classes)
