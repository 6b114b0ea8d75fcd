"""The pyramid as a method: calibrate, describe, fit a head, score and smooth."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fewpoint import parallel
from fewpoint.memory import Memory
from fewpoint.method import Beliefs, Lesson, Piece, prefixed, section, shared_sources
from fewpoint.pyramid import smoothing
from fewpoint.pyramid.calibration import Calibration, calibrate
from fewpoint.pyramid.config import PyramidConfig
from fewpoint.pyramid.description import Description, Part, describe
from fewpoint.pyramid.emphasis import emphasis
from fewpoint.pyramid.fingerprint import fingerprint
from fewpoint.pyramid.grid import Grid
from fewpoint.pyramid.head import Head, Sample, draw_sample, fit_head
from fewpoint.pyramid.waves import Scaling, Waves, score_cells
from fewpoint.sources import USUAL


class Pyramid:
    sources: tuple[str, ...]

    def __init__(self, config: PyramidConfig, seed: int, use: Sequence[str], memory: Memory) -> None:
        self.config, self.seed, self.memory = config, seed, memory
        self.sources = tuple(dict.fromkeys([*USUAL, *use]))

    def calibrate(self, examples: Sequence[Piece]) -> None:
        key = "calibration", *map(fingerprint, examples)
        self._adopt(self.memory.recall(key, 1, lambda: calibrate(examples, shared_sources(examples))))

    def fit(self, lessons: Iterable[Lesson], classes: int) -> None:
        described = ((self.describe(piece), labels) for piece, labels in lessons)
        self.scaling, self.sample = draw_sample(described, classes, self.seed)
        self._heads: dict[tuple[str, ...], Head] = {}
        self.head(self.sources)

    def believe(self, piece: Piece) -> Beliefs:
        description, head = self.describe(piece), self.head(piece.sources)
        probabilities = np.zeros((len(description.places), len(head.bias)), np.float32)

        def fill(cells: slice, make: Callable[[], Part]) -> None:
            part = make()
            scores = smoothing.probabilities(score_cells(part, self.scaling, *head), part.graph, self.config.smoothing)
            probabilities[cells] = scores[:, : len(head.bias)]

        parallel.each(lambda each: fill(*each), description.parts)
        return Beliefs(probabilities, description.owner)

    def describe(self, piece: Piece) -> Description:
        piece = piece._replace(sources=tuple(source for source in self.sources if source in piece.sources))
        if piece.core is not None:
            return describe(piece, self.calibration)
        (origin, voxel), sources, ranges, contrast = self.calibration
        key = fingerprint(piece), origin.tobytes(), voxel, sources, ranges.tobytes(), contrast.tobytes()
        return self.memory.recall(key, len(piece.cloud), lambda: describe(piece, self.calibration))

    def emphasis(self, usable: Sequence[str]) -> np.ndarray:
        weights = emphasis(self.config, self.sources, usable)
        return weights * (self.scaling.gain > 0) + 1e-9 * weights

    def head(self, usable: tuple[str, ...]) -> Head:
        """For a scan that has these of the examples' sources. The sample is kept so that any such head can be made."""
        if usable not in self._heads:
            self._heads[usable] = fit_head(self.sample, self.emphasis(usable), self.config, self.seed)
        return self._heads[usable]

    def state(self) -> dict[str, np.ndarray]:
        (grid, _, ranges, contrast), (waves, weights, bias) = self.calibration, self.head(self.sources)
        state = {"ranges": ranges, "contrast": contrast, "weights": weights, "bias": bias}
        parts: dict[str, Any] = {"grid": grid, "scaling": self.scaling, "sample": self.sample, "waves": waves}
        for name, part in parts.items():
            state |= prefixed(name, part._asdict())
        return state

    def restore(self, state: Mapping[str, np.ndarray], sources: tuple[str, ...]) -> None:
        grid = Grid(state["grid.origin"], float(state["grid.voxel"]))
        self._adopt(Calibration(grid, sources, state["ranges"], state["contrast"]))
        self.scaling, self.sample = Scaling(**section(state, "scaling")), Sample(**section(state, "sample"))
        self._heads = {sources: Head(Waves(**section(state, "waves")), state["weights"], state["bias"])}

    def _adopt(self, calibration: Calibration) -> None:
        self.calibration, self.sources = calibration, calibration.sources
        self.lattice = calibration.grid.lattice
