"""An example that does not fit in memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.model.conditions import conditions_of_example
from fewpoint.pipeline.store import LABEL, Part, Stored, spill, squares_of
from fewpoint.pipeline.thinning import ThinnedTile
from fewpoint.spatial.lattice import Box, Lattice, codes_of
from fewpoint.spatial.scan import Excerpt


class ExampleOnDisk:
    """A `Scan` whose chunks carry their labels in the field LABEL."""

    fingerprint = None

    def __init__(self, folder: Path, chunks: Iterable[Cloud], lattice: Lattice, attributes: Sequence[str]) -> None:
        self._marks: set[tuple[int, int]] = set()  # a square's code, and a class that is labelled in it
        self.overview, footprint = spill(folder, (self._noted(cloud, lattice) for cloud in chunks), lattice)
        self._stored = Stored(folder, conditions_of_example(self.overview, attributes), footprint, has_labels=True)
        self._runs = self._stored.runs()

    def is_whole(self) -> bool:
        return False

    def squares(self) -> tuple[np.ndarray, np.ndarray]:
        return squares_of(self._runs)

    def labelled_squares(self) -> tuple[np.ndarray, np.ndarray]:
        codes, labels = np.array(sorted(self._marks), np.int64).reshape(-1, 2).T
        return np.searchsorted(codes_of(self.squares()[0]), codes), labels

    def read(self, core: Box | None) -> Excerpt:
        assert core is not None
        lattice = self.overview.lattice
        near = Part(self._stored, self._runs[core.grown(lattice.halo).holds(self._runs)])
        return ThinnedTile([near], core, lattice).excerpt(self.overview.white)

    def _noted(self, cloud: Cloud, lattice: Lattice) -> Cloud:
        labelled = cloud[LABEL] >= 0
        for label in np.unique(cloud[LABEL][labelled]).tolist():
            squares = lattice.squares(cloud.xyz[cloud[LABEL] == label])
            self._marks.update((code, label) for code in codes_of(squares.places).tolist())
        return cloud
