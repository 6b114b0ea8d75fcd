"""Drawing the points of one block, as each protocol does it."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fewpoint.benchmark.datasets import CLASS_ID, RGB, XYZ, Dataset
from fewpoint.spatial.blocks import BLOCK_POINTS

# Lengths are in block widths, which are metres in the papers' data sets.
_DENSE_VOXEL = 0.02
_DENSE_POINTS = 20_480
_JITTER = 0.01  # the standard deviation of the noise that augmentation adds
_MOST_JITTER = 0.05


class Sampling(NamedTuple):
    """A protocol, taken apart into the leaks that it has or closes."""

    points: str  # biased: the class is drawn twice; uniform; or dense
    slots: str  # fixed: class i's query is in slot i; moved: never there; or random
    label_order: bool = False  # the class's points come first


PROTOCOLS = {
    "fair": Sampling("uniform", "random"),
    "published": Sampling("biased", "fixed"),
    "dense": Sampling("dense", "random"),
}


class Block(NamedTuple):
    """The points that were drawn from one upright column of a scan.

    Attributes
    ----------
    xyz : ndarray of shape (n, 3), float32
        Measured from the block's minimum corner, in block widths. In S3DIS and ScanNet those are metres.
    rgb : ndarray of shape (n, 3), float32, or None
        From 0 to 1.
    key : hashable, optional
        Equal for equal blocks, so that a model can cache what it computes from one.

    Examples
    --------
    >>> block = Block(np.random.rand(2048, 3).astype(np.float32), rgb=None)
    """

    xyz: np.ndarray
    rgb: np.ndarray | None
    key: Hashable = None


class LabelledBlock(NamedTuple):
    """A block, with what a model is not shown of it."""

    block: Block
    labels: np.ndarray  # class ids
    weights: np.ndarray  # under which the class that it stands for has its true share of the points

    def with_own_points(self) -> "LabelledBlock":
        """A copy whose points a model may change in place."""
        xyz, rgb, key = self.block
        return self._replace(block=Block(xyz.copy(), None if rgb is None else rgb.copy(), key))


def draw_block(
    data: Dataset, block: int, code: int, sampling: Sampling, seed: Sequence[int], augment: bool
) -> LabelledBlock:
    """Draw points from a block that stands for the class `code`."""
    points = data.load(block)
    entropy = [*seed, block, code + 1 if sampling.points == "biased" else 0]
    rng = np.random.default_rng(entropy)
    in_class = points[:, CLASS_ID] == code

    if sampling.points == "biased":
        picked = _pick_biased(rng, in_class)
    elif sampling.points == "dense":
        picked = _pick_dense(rng, points[:, XYZ], _DENSE_VOXEL * data.spec.block_size)
    else:
        picked = _pick_uniform(rng, len(points), BLOCK_POINTS)
    if sampling.label_order:
        picked = picked[np.argsort(~in_class[picked], kind="stable")]

    columns = np.take(points, picked, axis=0).T.astype(np.float64, order="C")
    by_axis = columns[XYZ] / data.spec.block_size
    if augment:
        _augment(rng, by_axis)
    by_axis -= by_axis.min(axis=1, keepdims=True)
    xyz = np.ascontiguousarray(by_axis.T, np.float32)
    rgb = np.ascontiguousarray(columns[RGB].T / 255, np.float32) if data.spec.colour else None
    # The key is opaque, so it tells a model nothing of the class.
    key = hash((str(data.paths[block]), *entropy, sampling.points, sampling.label_order and code + 1, augment))
    labels = columns[CLASS_ID].astype(np.int64)
    return LabelledBlock(Block(xyz, rgb, key), labels, _importance_weights(in_class, picked))


def _pick_uniform(rng: np.random.Generator, n_points: int, count: int) -> np.ndarray:
    """With repeats only if there are too few points."""
    return rng.choice(n_points, count, replace=n_points < count)


def _pick_biased(rng: np.random.Generator, in_class: np.ndarray) -> np.ndarray:
    """The published draw: the class's share from its own points, and the rest from all, so the class is drawn twice."""
    members = np.flatnonzero(in_class)
    n_points = len(in_class)
    count = len(members) if n_points < BLOCK_POINTS else len(members) * BLOCK_POINTS // n_points
    from_class = members[_pick_uniform(rng, len(members), count)]
    from_all = _pick_uniform(rng, n_points, BLOCK_POINTS - count)
    return rng.permutation(np.append(from_class, from_all))


def _pick_dense(rng: np.random.Generator, xyz: np.ndarray, voxel: float) -> np.ndarray:
    """A random point of each voxel, in random order, up to a limit."""
    order = rng.permutation(len(xyz))
    voxels = ((xyz[order] - xyz.min(axis=0)) / voxel).astype(np.int64)
    _, first_in_voxel = np.unique(voxels @ [1 << 42, 1 << 21, 1], return_index=True)
    return rng.permutation(order[first_in_voxel])[:_DENSE_POINTS]


def _augment(rng: np.random.Generator, by_axis: np.ndarray) -> None:
    """Turn 3 x n coordinates about z and jitter them, in place."""
    angle = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    by_axis[:2] = rotation @ by_axis[:2]
    by_axis += np.clip(rng.normal(0, _JITTER, by_axis.shape), -_MOST_JITTER, _MOST_JITTER)


def _importance_weights(in_class: np.ndarray, picked: np.ndarray) -> np.ndarray:
    """Weights for the picked points that give the class the share that it has of the whole block."""
    inside = in_class[picked]
    true_share = in_class.mean()
    drawn_share = inside.mean()
    return np.where(inside, true_share / (drawn_share or 1), (1 - true_share) / (1 - drawn_share or 1))
