"""Networks as methods for whole scans. There is no background class, and so no floor."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fewpoint import parallel, progress
from fewpoint.cloud import UNLABELLED
from fewpoint.columns import column_side, cut_blocks
from fewpoint.method import Beliefs, Lesson, Piece, prefixed, section, shared_sources
from fewpoint.networks.config import Network
from fewpoint.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.networks.levels import draw
from fewpoint.networks.prototypes import class_sums, log_scores
from fewpoint.ops import Array, to_numpy
from fewpoint.tiles import Lattice

_COLUMNS_A_SQUARE = 8
_SIZE_BITS = 4  # of a block's size, which is rounded up by at most an eighth


class Batch(NamedTuple):
    points: np.ndarray  # B x n indices
    first: np.ndarray  # which of them are no repeats


class BlockwiseNetwork:
    """What all networks do with a scan. Subclasses learn from its blocks, and score one."""

    sources: tuple[str, ...]
    encoder: Encoder

    def __init__(self, config: Network, seed: int, device: str) -> None:
        self.config, self.seed, self.device = config, seed, device
        self.sources = ("colour",) if config.colour else ()
        self.map: Callable[..., Iterator[Any]] = parallel.imap if device == "cpu" else map

    @property
    def lattice(self) -> Lattice:
        return Lattice(np.zeros(2), _COLUMNS_A_SQUARE * self.side, 0)

    @property
    def looks(self) -> list[str]:
        """Classes are always learned without colour too, for the scans that will turn out to have none."""
        return ["plain", *self.sources]

    def calibrate(self, examples: Sequence[Piece]) -> None:
        self.sources, self.side = shared_sources(examples), column_side([piece.cloud.xyz for piece in examples])

    def believe(self, piece: Piece) -> Beliefs:
        look = "colour" if piece.sources else "plain"
        xyz, colour = piece.cloud.xyz, piece.cloud.colour(piece.white) if piece.sources else None

        def probabilities(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
            scores = to_numpy(self.score(self.blocks(xyz, colour, batch.points), look))[batch.first]
            odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True), batch.points[batch.first]

        parts, rows, done = [], np.empty(len(xyz), np.int64), 0
        with progress.task("Labelling", len(xyz)) as advance:
            for values, points in self.map(probabilities, self.batches(cut_blocks(xyz, self.side, self.seed))):
                parts.append(values)
                rows[points] = np.arange(done, done := done + len(points))
                advance(len(points))
        return Beliefs(np.concatenate(parts), rows)

    def batches(self, blocks: list[np.ndarray]) -> Iterator[Batch]:
        """Only blocks of one size go through a GPU together, so each repeats a few points to reach one of a few sizes.

        The CPU does the same, to give the same labels.
        """
        blocks = sorted(blocks, key=len)
        steps = [1 << max(len(block).bit_length() - _SIZE_BITS, 0) for block in blocks]
        sizes = [len(block) + -len(block) % step for block, step in zip(blocks, steps, strict=True)]
        for span in self.encoder.batches(sizes):
            points = np.array([np.resize(block, sizes[span.start]) for block in blocks[span]])
            yield Batch(points, np.arange(points.shape[1]) < np.array([len(block) for block in blocks[span]])[:, None])

    def score(self, blocks: Blocks, look: str) -> Array:
        """B x n x classes log odds."""
        raise NotImplementedError

    def blocks(self, xyz: np.ndarray, colour: np.ndarray | None, points: np.ndarray) -> Blocks:
        """From B x n indices. A column is made one unit wide, like the metre of the networks' own blocks."""
        return Blocks.of(xyz[points] / self.side, None if colour is None else colour[points])

    def labelled_blocks(self, lessons: Iterable[Lesson]) -> Iterable[tuple[dict[str, Blocks], np.ndarray]]:
        """Batches of the blocks that hold a label, in each look, with their B x n labels."""
        for piece, labels in lessons:
            xyz = piece.cloud.xyz
            colours = {look: piece.cloud.colour(piece.white) if look == "colour" else None for look in self.looks}
            marked = [block for block in cut_blocks(xyz, self.side, self.seed) if labels[block].max() >= 0]
            for points, first in self.batches(marked):
                looks = {look: self.blocks(xyz, rgb, points) for look, rgb in colours.items()}
                yield looks, np.where(first, labels[points], UNLABELLED)


class FreeNetwork(BlockwiseNetwork):
    def fit(self, lessons: Iterable[Lesson], classes: int) -> None:
        self.encoder = open_encoder(self.config, draw(self.config, self.seed), self.device)

        def sums(job: tuple[dict[str, Blocks], np.ndarray]) -> dict[str, np.ndarray]:
            membership = self.encoder.convert(job[1][..., None] == np.arange(classes))
            return {
                f"{look}.{branch}": to_numpy(class_sums(features, branch, membership)).sum(axis=0)
                for look, blocks in job[0].items()
                for branch, features in self.encoder.branches(blocks).items()
            }

        self.prototypes: dict[str, np.ndarray] = {}
        with progress.task("Learning from blocks") as advance:
            for part in self.map(sums, self.labelled_blocks(lessons)):
                self.prototypes |= {name: self.prototypes.get(name, 0) + values for name, values in part.items()}
                advance(1)

    def score(self, blocks: Blocks, look: str) -> Array:
        prototypes = {branch: self.encoder.convert(each) for branch, each in section(self.prototypes, look).items()}
        return log_scores(self.config, self.encoder.branches(blocks), prototypes)

    def state(self) -> dict[str, np.ndarray]:
        return (
            {"side": np.array(self.side)}
            | prefixed("draws", self.encoder.draws)
            | prefixed("prototypes", self.prototypes)
        )

    def restore(self, state: Mapping[str, np.ndarray], sources: tuple[str, ...]) -> None:
        self.sources, self.side, self.prototypes = sources, float(state["side"]), section(state, "prototypes")
        self.encoder = open_encoder(self.config, section(state, "draws"), self.device)
