"""What a method is: a feature extractor, which sees no labels, and a classifier.

Features reach the classifier in batches, so that those of a whole tile are never held together. Any classifier can
call `matrix`. One that is made for an extractor may read that extractor's batches directly, which is faster.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from fewpoint._utils import parallel
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.tiles import Tile

State = Mapping[str, np.ndarray]


class Batch(Protocol):
    """The features of some rows. Nearby points may share a row."""

    def matrix(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Rows x features, float32."""


class Features(NamedTuple):
    """The features of a tile."""

    batches: Sequence[tuple[slice, Callable[[], Any]]]  # each batch's rows, rising, and what makes that Batch
    row_of_point: np.ndarray  # it means nothing outside the tile's core
    places: np.ndarray  # a row each: where it is, in voxels, if the extractor has any
    attributes: tuple[str, ...]  # that they were made from
    names: Sequence[str] = ()  # of the columns, if they have names

    def rows(self) -> np.ndarray:
        """Those that some batch holds."""
        return np.concatenate([np.arange(rows.start, rows.stop) for rows, _ in self.batches])

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """Rows x features, for rows of any batches."""
        batch_of_row = np.searchsorted([span.stop for span, _ in self.batches], rows, "right")

        def of_batch(number: int) -> np.ndarray:
            span, make = self.batches[number]
            return make().matrix(rows[batch_of_row == number] - span.start)

        by_batch = np.concatenate(parallel.each(of_batch, np.unique(batch_of_row).tolist() or [0]))
        return by_batch[np.argsort(np.argsort(batch_of_row, kind="stable"))]


class LabelledTile(NamedTuple):
    """A tile of an example. Its points may be only the labelled ones, but its batches hold all its rows."""

    features: Features
    labels: np.ndarray  # for each point, a class from 0, or -1
    counts: np.ndarray | None = None  # of the scan's own points that each stands for, if that is not always one

    def training_set(self) -> tuple[np.ndarray, np.ndarray]:
        """The features and the classes of the labelled points, as scikit-learn takes them."""
        labelled = np.flatnonzero(self.labels >= 0)
        return self.features.matrix(self.features.row_of_point[labelled]), self.labels[labelled]


class Context(NamedTuple):
    """How the scan that is being labelled differs from the examples."""

    attributes: tuple[str, ...]  # those of the examples' that can be relied on
    sparseness: float = 0.0  # log2 of its spacing over theirs, in steps of a half


class FeatureExtractor(Protocol):
    attributes: tuple[str, ...]  # what it reads besides position; `calibrate` keeps those that all examples have

    @property
    def lattice(self) -> Lattice:
        """The squares that scans are cut along, and how many of them a tile needs for context."""

    @property
    def feature_names(self) -> Sequence[str]: ...

    def calibrate(self, samples: Sequence[Tile]) -> None:
        """Fix what needs no labels, such as the voxel, from the examples or from dense samples of them."""

    def extract_features(self, tile: Tile) -> Features: ...

    def state(self) -> dict[str, np.ndarray]:
        """All that `calibrate` fixed."""

    def restore(self, state: State, attributes: tuple[str, ...]) -> None: ...


class Classifier(Protocol):
    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        """Learn from tiles, which arrive one at a time and need not be kept."""

    def predict_proba(self, batch: Any, context: Context) -> np.ndarray:
        """Rows x classes probabilities of a Batch. Several threads may call it at once."""


@runtime_checkable
class StorableClassifier(Protocol):
    """A classifier that can be saved with a model."""

    def state(self) -> dict[str, np.ndarray]: ...

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        """Take up a state that was learned on features of those names, which the extractor has in its own order."""


class Method(NamedTuple):
    config: Any  # a frozen dataclass
    extractor: FeatureExtractor
    classifier: Classifier


def shared_attributes(tiles: Sequence[Tile]) -> tuple[str, ...]:
    """Those that all the tiles have."""
    return tuple(name for name in tiles[0].attributes if all(name in tile.attributes for tile in tiles))


def section(state: State, prefix: str) -> dict[str, np.ndarray]:
    """The arrays named `prefix.name`, by name."""
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The inverse of `section`."""
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}
