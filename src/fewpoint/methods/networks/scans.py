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
from fewpoint.methods.networks.prototypes import ByBranch, add_sums, class_sums, log_scores
from fewpoint.ops import Array, to_numpy
from fewpoint.spatial.blocks import column_side, cut_blocks
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.tiles import Tile

_BLOCKS_A_SQUARE = 8  # along each side
_SIZE_BITS = 4  # a block's size is rounded up to so many leading bits, which adds at most an eighth

PLAIN, COLOUR = COLOUR_MODES = ("plain", "colour")  # whether the encoder is given colour; these name stored arrays


class BlockBatch(NamedTuple):
    """B blocks of n points, not yet encoded. Its rows are the points that were not added as padding."""

    encoder: Encoder
    blocks: Blocks
    is_row: np.ndarray  # B x n

    def matrix(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        branches = self.encoder.branches(self.blocks).values()
        return np.concatenate([to_numpy(features.dense())[self.is_row][rows] for features in branches], axis=1)

    @property
    def colour_mode(self) -> str:
        return PLAIN if self.blocks.rgb is None else COLOUR

    def by_colour_mode(self) -> dict[str, Blocks]:
        """The blocks with any colour that they have, and without: a scan that is labelled later may have none."""
        return {PLAIN: self.blocks._replace(rgb=None), self.colour_mode: self.blocks}

    def softmax(self, scores: Array) -> np.ndarray:
        """Rows x classes probabilities, from B x n x classes log odds."""
        by_row = to_numpy(scores)[self.is_row]
        odds = np.exp(by_row - by_row.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


class LabelledBatch(NamedTuple):
    """Blocks that each hold a labelled point."""

    batch: BlockBatch
    labels: np.ndarray  # B x n: a class from 0, or -1


class BlockExtractor:
    """The `FeatureExtractor` of all the networks. It cuts a tile into blocks, which are encoded when needed."""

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
        self.side = column_side([sample.cloud.xyz for sample in samples])  # of a block

    def extract_features(self, tile: Tile) -> Features:
        xyz = tile.cloud.xyz
        rgb = _unit_colour(tile) if "colour" in tile.attributes else None

        def make(points: np.ndarray, is_row: np.ndarray) -> BlockBatch:
            # A block is made one unit wide, like the metre of the networks' own.
            blocks = Blocks.of(xyz[points] / self.side, None if rgb is None else rgb[points])
            return BlockBatch(self.encoder, blocks, is_row)

        batches = []
        row_of_point = np.zeros(len(xyz), np.int64)
        n_rows = 0
        real = np.arange(len(xyz)) if tile.is_stray is None else np.flatnonzero(~tile.is_stray)
        blocks = [real[block] for block in cut_blocks(xyz.take(real, axis=0), self.side, self.seed)]
        for points, is_row in self._padded_batches(blocks):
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
        """For each batch, the B x n indices of its points, and a mask that is False for the padding.

        Only blocks of one size go through a GPU together, so each repeats a few points to reach one of a few sizes.
        The CPU does the same, to give the same labels.
        """
        blocks = sorted(blocks, key=len)
        lengths = np.array([len(block) for block in blocks])
        steps = np.array([1 << max(len(block).bit_length() - _SIZE_BITS, 0) for block in blocks])
        padding = -lengths % steps
        sizes = (lengths + padding).tolist()
        for span in self.encoder.batches(sizes):
            points = np.array([np.resize(block, sizes[span.start]) for block in blocks[span]])
            yield points, np.arange(points.shape[1]) < lengths[span, None]


class PrototypeClassifier:
    """The `Classifier` of the training-free networks."""

    def __init__(self, network: Network, device: str) -> None:
        self.network = network
        self.device = device
        self.prototypes: dict[str, ByBranch] = {}  # by colour mode

    def fit(self, examples: Iterable[LabelledTile], n_classes: int) -> None:
        def sums_by_mode(labelled: LabelledBatch) -> dict[str, ByBranch]:
            batch, labels = labelled
            membership = batch.encoder.convert(labels[..., None] == np.arange(n_classes))
            by_mode = {}
            for mode, blocks in batch.by_colour_mode().items():
                sums = class_sums(batch.encoder.branches(blocks), membership)
                by_mode[mode] = {branch: to_numpy(values) for branch, values in sums.items()}
            return by_mode

        map_batches = parallel.imap if self.device == "cpu" else map  # a GPU takes batches in turn
        with progress.task("Learning from blocks") as advance:
            for by_mode in map_batches(sums_by_mode, labelled_batches(examples)):
                for mode, sums in by_mode.items():
                    self.prototypes[mode] = add_sums(self.prototypes.get(mode, {}), sums)
                advance(1)

    def predict_proba(self, batch: BlockBatch, context: Context) -> np.ndarray:
        stored = self.prototypes[batch.colour_mode]
        prototypes = {branch: batch.encoder.convert(values) for branch, values in stored.items()}
        features = batch.encoder.branches(batch.blocks)
        return batch.softmax(log_scores(self.network, features, prototypes))

    def state(self) -> dict[str, np.ndarray]:
        state: dict[str, np.ndarray] = {}
        for mode, prototypes in self.prototypes.items():
            state |= prefixed(f"prototypes.{mode}", prototypes)
        return state

    def restore(self, state: State, stored_names: Sequence[str], extractor: FeatureExtractor) -> None:
        self.prototypes = {mode: section(state, f"prototypes.{mode}") for mode in COLOUR_MODES}


def training_free_method(network: Network, seed: int, device: str) -> Method:
    """A training-free network as a method, with its frequencies drawn from the seed."""
    encoder = open_encoder(network, draw(network, seed), device)
    return Method(network, BlockExtractor(encoder, seed), PrototypeClassifier(network, device))


def labelled_batches(examples: Iterable[LabelledTile]) -> Iterator[LabelledBatch]:
    """The blocks of the examples that hold a label, in batches."""
    for features, labels, _ in examples:
        by_row = np.full(len(features.places), UNLABELLED)
        by_row[features.row_of_point[labels >= 0]] = labels[labels >= 0]
        for rows, make_batch in features.batches:
            if by_row[rows].max() < 0:
                continue
            encoder, blocks, is_row = make_batch()
            by_block = np.full(is_row.shape, UNLABELLED)
            by_block[is_row] = by_row[rows]
            has_label = by_block.max(axis=1) >= 0
            batch = BlockBatch(encoder, blocks.select(has_label), is_row[has_label])
            yield LabelledBatch(batch, by_block[has_label])


def _unit_colour(tile: Tile) -> np.ndarray:
    """The tile's colour, from 0 to 1.

    A tile that is all one colour keeps it, since it is scored against prototypes that were made with colour.
    """
    rgb = np.nan_to_num(np.stack(tile.cloud.colour_bands(), axis=1, dtype=np.float32), copy=False)
    return np.clip(rgb / np.float32(tile.white), 0, 1)
