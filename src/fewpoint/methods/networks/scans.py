"""Networks as methods for whole scans, taken block by block. There is no background class, and so no floor."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fewpoint._utils import parallel, progress
from fewpoint.cloud import UNLABELLED
from fewpoint.methods.interface import (
    Context,
    FeatureExtractor,
    Features,
    LabelledTile,
    Method,
    State,
    prefixed,
    section,
    shared_attributes,
)
from fewpoint.methods.networks.config import Network
from fewpoint.methods.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.prototypes import class_sums, log_scores
from fewpoint.ops import Array, to_numpy
from fewpoint.spatial.blocks import column_side, cut_blocks
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.tiles import Tile

_BLOCKS_A_SQUARE = 8  # along each side
_SIZE_BITS = 4  # of a block's size, which is rounded up by at most an eighth


class BlockBatch(NamedTuple):
    """B blocks of n points, not yet encoded. Its rows are the points that are no repeats."""

    encoder: Encoder
    blocks: Blocks
    is_row: np.ndarray  # B x n

    def matrix(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        branches = self.encoder.branches(self.blocks).values()
        return np.concatenate([to_numpy(features.dense())[self.is_row][rows] for features in branches], axis=1)

    @property
    def look(self) -> str:
        return "plain" if self.blocks.rgb is None else "colour"

    def looks(self) -> dict[str, Blocks]:
        """Classes are always learned without colour too, for the scans that will turn out to have none."""
        return {"plain": self.blocks._replace(rgb=None), self.look: self.blocks}

    def softmax(self, scores: Array) -> np.ndarray:
        """Rows x classes probabilities, from B x n x classes log odds."""
        by_row = to_numpy(scores)[self.is_row]
        odds = np.exp(by_row - by_row.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


class BlockExtractor:
    """The `FeatureExtractor` of all the networks."""

    feature_names = ()

    def __init__(self, encoder: Encoder, seed: int) -> None:
        self.encoder = encoder
        self.seed = seed
        self.attributes: tuple[str, ...] = ("colour",) if encoder.network.colour else ()

    @property
    def lattice(self) -> Lattice:
        return Lattice(np.zeros(2), _BLOCKS_A_SQUARE * self.side, halo=0)

    def calibrate(self, samples: Sequence[Tile]) -> None:
        self.attributes = shared_attributes(samples)
        self.side = column_side([sample.cloud.xyz for sample in samples])

    def extract_features(self, tile: Tile) -> Features:
        xyz = tile.cloud.xyz
        rgb = _unit_colour(tile) if "colour" in tile.attributes else None

        def make(points: np.ndarray, is_row: np.ndarray) -> BlockBatch:
            # A block is made one unit wide, like the metre of the networks' own.
            blocks = Blocks.of(xyz[points] / self.side, None if rgb is None else rgb[points])
            return BlockBatch(self.encoder, blocks, is_row)

        batches = []
        row_of_point = np.empty(len(xyz), np.int64)
        n_rows = 0
        for points, is_row in self._padded_batches(cut_blocks(xyz, self.side, self.seed)):
            rows = slice(n_rows, n_rows + int(is_row.sum()))
            row_of_point[points[is_row]] = np.arange(rows.start, rows.stop)
            batches.append((rows, partial(make, points, is_row)))
            n_rows = rows.stop
        return Features(batches, row_of_point, np.empty((n_rows, 0)), tile.attributes)

    def state(self) -> dict[str, np.ndarray]:
        return {"side": np.array(self.side)} | prefixed("draws", self.encoder.draws)

    def restore(self, state: State, attributes: tuple[str, ...]) -> None:
        self.attributes = attributes
        self.side = float(state["side"])
        self.encoder = self.encoder.with_draws(section(state, "draws"))

    def _padded_batches(self, blocks: list[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """B x n points, and which of them are no repeats.

        Only blocks of one size go through a GPU together, so each repeats a few points to reach one of a few sizes.
        The CPU does the same, to give the same labels.
        """
        blocks = sorted(blocks, key=len)
        lengths = np.array([len(block) for block in blocks])
        steps = np.array([1 << max(len(block).bit_length() - _SIZE_BITS, 0) for block in blocks])
        sizes = (lengths + -lengths % steps).tolist()
        for span in self.encoder.batches(sizes):
            points = np.array([np.resize(block, sizes[span.start]) for block in blocks[span]])
            yield points, np.arange(points.shape[1]) < lengths[span, None]


class PrototypeClassifier:
    """The `Classifier` of the training-free networks."""

    def __init__(self, network: Network, device: str) -> None:
        self.network = network
        self.device = device
        self.prototypes: dict[str, np.ndarray] = {}  # by look and branch

    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        def sums(job: tuple[BlockBatch, np.ndarray]) -> dict[str, np.ndarray]:
            batch, labels = job
            membership = batch.encoder.convert(labels[..., None] == np.arange(n_classes))
            return {
                f"{look}.{branch}": to_numpy(class_sums(features, branch, membership)).sum(axis=0)
                for look, blocks in batch.looks().items()
                for branch, features in batch.encoder.branches(blocks).items()
            }

        with progress.task("Learning from blocks") as advance:
            for part in (parallel.imap if self.device == "cpu" else map)(sums, labelled_batches(examples)):
                self.prototypes |= {name: self.prototypes.get(name, 0) + values for name, values in part.items()}
                advance(1)

    def predict_proba(self, batch: BlockBatch, context: Context) -> np.ndarray:
        stored = section(self.prototypes, batch.look)
        prototypes = {branch: batch.encoder.convert(each) for branch, each in stored.items()}
        return batch.softmax(log_scores(self.network, batch.encoder.branches(batch.blocks), prototypes))

    def state(self) -> dict[str, np.ndarray]:
        return prefixed("prototypes", self.prototypes)

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        self.prototypes = section(state, "prototypes")


def training_free_method(network: Network, seed: int, device: str) -> Method:
    encoder = open_encoder(network, draw(network, seed), device)
    return Method(network, BlockExtractor(encoder, seed), PrototypeClassifier(network, device))


def labelled_batches(examples: Iterable[LabelledTile]) -> Iterator[tuple[BlockBatch, np.ndarray]]:
    """The blocks that hold a label, in batches, with their B x n labels."""
    for features, labels in examples:
        by_row = np.full(len(features.places), UNLABELLED)
        by_row[features.row_of_point[labels >= 0]] = labels[labels >= 0]
        for rows, make_batch in features.batches:
            if by_row[rows].max() >= 0:
                encoder, blocks, is_row = make_batch()
                by_block = np.full(is_row.shape, UNLABELLED)
                by_block[is_row] = by_row[rows]
                marked = by_block.max(axis=1) >= 0
                yield BlockBatch(encoder, blocks.select(marked), is_row[marked]), by_block[marked]


def _unit_colour(tile: Tile) -> np.ndarray:
    """From 0 to 1, even in a tile where it is all the same: the prototypes are those of the whole scan's look."""
    rgb = np.nan_to_num(np.stack(tile.cloud.colour_bands(), axis=1, dtype=np.float32), copy=False)
    return np.clip(rgb / np.float32(tile.white), 0, 1)
