"""What every method offers to `Segmenter`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fewpoint.cloud import Cloud
from fewpoint.ops.simd import kernel
from fewpoint.tiles import Box, Lattice


class Piece(NamedTuple):
    """A whole scan or a tile of one. It has at least one point, and every position is finite."""

    cloud: Cloud
    sources: tuple[str, ...]  # those of the method's sources that the whole scan has
    white: int  # of the whole scan, so that a dark tile is not taken for one with fewer bits
    core: Box | None = None  # of a tile. Its other points are context, and what is said of them means nothing.


Lesson = tuple[Piece, np.ndarray]  # with a class from 0 for each point, or -1


class Beliefs(NamedTuple):
    """Class probabilities, which nearby points may share."""

    probabilities: np.ndarray  # rows x classes, float32
    rows: np.ndarray  # the row of each point

    def best(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's likeliest class, and its probability."""
        best, confidence = np.zeros(len(self.probabilities), np.uint8), np.zeros(len(self.probabilities), np.float32)
        _best(self.probabilities, best, confidence)
        return best, confidence


class Method(Protocol):
    config: Any
    sources: tuple[str, ...]  # what it reads besides position; `calibrate` keeps those that the examples have

    @property
    def lattice(self) -> Lattice: ...

    def calibrate(self, examples: Sequence[Piece]) -> None:
        """Fix what needs no labels, such as the scale and the lattice."""

    def fit(self, lessons: Iterable[Lesson], classes: int) -> None: ...

    def believe(self, piece: Piece) -> Beliefs: ...

    def state(self) -> dict[str, np.ndarray]:
        """All that was fixed, drawn and learned."""

    def restore(self, state: Mapping[str, np.ndarray], sources: tuple[str, ...]) -> None: ...


def shared_sources(pieces: Sequence[Piece]) -> tuple[str, ...]:
    return tuple(source for source in pieces[0].sources if all(source in piece.sources for piece in pieces))


def section(state: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays named `prefix.name`, by name."""
    return {name.removeprefix(f"{prefix}."): array for name, array in state.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, arrays: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": np.asarray(array) for name, array in arrays.items()}


@kernel
def _best(probabilities: np.ndarray, best: np.ndarray, confidence: np.ndarray) -> None:
    for row in range(len(best)):
        leader, highest = 0, probabilities[row, 0]
        for column in range(1, probabilities.shape[1]):
            leader = column if probabilities[row, column] > highest else leader
            highest = max(highest, probabilities[row, column])
        best[row], confidence[row] = leader, highest
