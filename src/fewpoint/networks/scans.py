"""A training-free network as a method for whole scans. There is no background class, and so no floor."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fewpoint import parallel, progress
from fewpoint.columns import column_side, cut_blocks
from fewpoint.method import Beliefs, Lesson, Piece, prefixed, section, shared_sources
from fewpoint.networks.config import Network
from fewpoint.networks.encoder import Blocks, Encoder
from fewpoint.networks.features import Features
from fewpoint.networks.levels import draw
from fewpoint.networks.prototypes import class_sums, log_scores
from fewpoint.tiles import Lattice

_COLUMNS_A_SQUARE = 8


class BlockwiseNetwork:
    """What all networks do with a scan. Subclasses learn from its blocks, and score one."""

    sources: tuple[str, ...]

    def __init__(self, config: Network, seed: int) -> None:
        self.config, self.seed = config, seed
        self.sources = ("colour",) if config.colour else ()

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
        xyz, colour = piece.cloud.xyz, piece.cloud.colour() if piece.sources else None

        def probabilities(block: np.ndarray) -> np.ndarray:
            scores = self.score(self.blocks(xyz, colour, block), look)
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)

        blocks, parts = cut_blocks(xyz, self.side, self.seed), []
        with progress.task("Labelling", len(xyz)) as advance:
            for values in parallel.imap(probabilities, blocks):
                parts.append(values)
                advance(len(values))
        return Beliefs(np.concatenate(parts), np.argsort(np.concatenate(blocks)))

    def score(self, blocks: Blocks, look: str) -> np.ndarray:
        """n x classes log odds for one block."""
        raise NotImplementedError

    def blocks(self, xyz: np.ndarray, colour: np.ndarray | None, points: np.ndarray) -> Blocks:
        # A column is made one unit wide, like the metre of the networks' own blocks.
        return Blocks.of(xyz[points][None] / self.side, None if colour is None else colour[points][None])

    def labelled_blocks(self, lessons: Iterable[Lesson]) -> Iterable[tuple[dict[str, Blocks], np.ndarray]]:
        """Each block that holds a label, in each look, with its labels."""
        for piece, labels in lessons:
            colours = {look: piece.cloud.colour() if look == "colour" else None for look in self.looks}
            for points in cut_blocks(piece.cloud.xyz, self.side, self.seed):
                if labels[points].max() >= 0:
                    yield (
                        {look: self.blocks(piece.cloud.xyz, rgb, points) for look, rgb in colours.items()},
                        labels[points],
                    )


class FreeNetwork(BlockwiseNetwork):
    def fit(self, lessons: Iterable[Lesson], classes: int) -> None:
        self.encoder = Encoder(self.config, draw(self.config, self.seed))

        def sums(job: tuple[dict[str, Blocks], np.ndarray]) -> dict[str, np.ndarray]:
            membership = (job[1][None, :, None] == np.arange(classes)).astype(np.float32)
            return {
                f"{look}.{branch}": class_sums(features, branch, membership)[0]
                for look, blocks in job[0].items()
                for branch, features in self._encode(blocks).items()
            }

        self.prototypes: dict[str, np.ndarray] = {}
        with progress.task("Learning from blocks") as advance:
            for part in parallel.imap(sums, self.labelled_blocks(lessons)):
                self.prototypes |= {name: self.prototypes.get(name, 0) + values for name, values in part.items()}
                advance(1)

    def score(self, blocks: Blocks, look: str) -> np.ndarray:
        return log_scores(self.config, self._encode(blocks), section(self.prototypes, look))[0]

    def state(self) -> dict[str, np.ndarray]:
        return (
            {"side": np.array(self.side)}
            | prefixed("draws", self.encoder.draws)
            | prefixed("prototypes", self.prototypes)
        )

    def restore(self, state: Mapping[str, np.ndarray], sources: tuple[str, ...]) -> None:
        self.sources, self.side, self.prototypes = sources, float(state["side"]), section(state, "prototypes")
        self.encoder = Encoder(self.config, section(state, "draws"))

    def _encode(self, blocks: Blocks) -> dict[str, Features]:
        return {branch: self.encoder(blocks, branch) for branch in self.config.branches}
