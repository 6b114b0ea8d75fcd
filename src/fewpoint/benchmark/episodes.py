"""Drawing episodes: which blocks, which of their points, and in what order."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.benchmark.datasets import Dataset
from fewpoint.errors import FileError, InputError, warn
from fewpoint.spatial.blocks import BLOCK_POINTS

_DENSE_VOXEL, _DENSE_POINTS = 0.02, 20_480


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


@dataclass(frozen=True, kw_only=True)
class Setup:
    ways: int = 2
    shots: int = 1
    fold: int = 0
    protocol: str = "fair"
    episodes: int | None = None  # for each combination of classes: 100, or 1,000 under one-way dense
    seed: int = 0

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise InputError(f"there is no protocol {self.protocol!r}; choose from {', '.join(PROTOCOLS)}")
        if min(self.ways, self.shots, self.rounds) < 1 or self.seed < 0:
            raise InputError("ways, shots and episodes must be 1 or more, and the seed 0 or more")

    @property
    def rounds(self) -> int:
        if self.episodes is not None:
            return self.episodes
        return 1000 if (self.protocol, self.ways) == ("dense", 1) else 100


class Block(NamedTuple):
    xyz: np.ndarray  # n x 3 float32, in block widths from the block's minimum
    rgb: np.ndarray | None  # n x 3 float32 in [0, 1]
    key: Hashable = None  # equal for equal blocks, for a cache


class Task(NamedTuple):
    """All that a model is shown. Way i is class i + 1 of the answer, and 0 is the background."""

    supports: list[list[Block]]  # ways x shots
    masks: list[list[np.ndarray]]  # which points of each support belong to its way
    queries: list[Block]

    @property
    def ways(self) -> int:
        return len(self.supports)

    @property
    def shots(self) -> int:
        return len(self.supports[0])


class Episode(NamedTuple):
    task: Task
    classes: tuple[int, ...]
    truth: list[np.ndarray]
    evenness: list[np.ndarray]  # weights under which each query's class has its true share of the block


class Plan(NamedTuple):
    classes: tuple[int, ...]
    blocks: np.ndarray  # ways x (shots + 1); the last is the query
    slots: np.ndarray  # a random order of the ways


def usable_classes(data: Dataset, pools: Mapping[int, np.ndarray], setup: Setup) -> tuple[list[int], list[str]]:
    """The classes that have blocks enough, and the names of those that do not."""
    kept = [code for code, blocks in pools.items() if len(blocks) > setup.shots]
    left_out = [data.spec.classes[code] for code in pools if code not in kept]
    if len(kept) < setup.ways:
        raise FileError(
            data.folder,
            f"{setup.ways} ways need as many classes with {setup.shots + 1} blocks, and there are {len(kept)}",
        )
    if left_out:
        warn(f"left out, for having fewer than {setup.shots + 1} blocks: {', '.join(left_out)}")
    return kept, left_out


def plan_episodes(
    data: Dataset, pools: Mapping[int, np.ndarray], classes: Sequence[int], setup: Setup
) -> Iterator[Plan]:
    for chosen in combinations(classes, setup.ways):
        rng = np.random.default_rng([setup.seed, setup.shots, *chosen])
        for _ in range(setup.rounds):
            if (plan := plan_episode(rng, pools, chosen, setup.shots)) is None:
                warn(f"left out, for sharing too many blocks: {' with '.join(data.spec.classes[c] for c in chosen)}")
                break
            yield plan


def plan_episode(
    rng: np.random.Generator, pools: Mapping[int, np.ndarray], classes: tuple[int, ...], shots: int
) -> Plan | None:
    """No block appears twice, so the scarcest class draws first. None if the classes cannot be kept apart."""
    for _ in range(100):
        blocks, taken = np.zeros((len(classes), shots + 1), int), set[int]()
        for way in sorted(range(len(classes)), key=lambda way: len(pools[classes[way]])):
            pool = pools[classes[way]]
            drawn = rng.choice(pool, min(len(pool), len(taken) + shots + 1), replace=False).tolist()
            free = [block for block in drawn if block not in taken][: shots + 1]
            if len(free) <= shots:
                break
            blocks[way] = free
            taken.update(free)
        else:
            return Plan(classes, blocks, rng.permutation(len(classes)))
    return None


def make_episode(
    data: Dataset,
    plan: Plan,
    sampling: Sampling,
    seed: Sequence[int],
    kept: Cache | None = None,
    augment: bool = False,
) -> Episode:
    """A block's points depend only on the seed and the block, and on its class if they give that away.

    `kept` holds earlier draws of this data and seed.
    """

    def draw(block: int, code: int) -> _Drawn:
        fresh = partial(_draw, data, block, code, sampling, seed, augment)
        if kept is None or sampling.points == "dense":
            return fresh()
        # A copy, since a model may work on its blocks in place.
        (xyz, rgb, key), *rest = kept.get((block, code, sampling.points, sampling.label_order), BLOCK_POINTS, fresh)
        return _Drawn(Block(xyz.copy(), None if rgb is None else rgb.copy(), key), *rest)

    ways = len(plan.classes)
    drawn = [[draw(block, code) for block in row] for code, row in zip(plan.classes, plan.blocks.tolist(), strict=True)]
    slots = {"fixed": np.arange(ways), "moved": np.roll(np.arange(ways), 1), "random": plan.slots}[sampling.slots]
    way_of = np.zeros(len(data.spec.classes), np.int64)
    way_of[list(plan.classes)] = np.arange(1, ways + 1)
    queries = [drawn[way][-1] for way in slots]
    task = Task(
        [[each.block for each in row[:-1]] for row in drawn],
        [[each.labels == code for each in row[:-1]] for code, row in zip(plan.classes, drawn, strict=True)],
        [each.block for each in queries],
    )
    return Episode(task, plan.classes, [way_of[each.labels] for each in queries], [each.evenness for each in queries])


class _Drawn(NamedTuple):
    block: Block
    labels: np.ndarray
    evenness: np.ndarray


def _draw(data: Dataset, block: int, code: int, sampling: Sampling, seed: Sequence[int], augment: bool) -> _Drawn:
    points = data.load(block)
    entropy = [*seed, block, code + 1 if sampling.points == "biased" else 0]
    rng, members = np.random.default_rng(entropy), points[:, 6] == code

    def some(pool: np.ndarray | int, size: int, count: int) -> np.ndarray:
        return rng.choice(pool, count, replace=size < count)

    if sampling.points == "biased":
        own = np.flatnonzero(members)
        count = len(own) if len(points) < BLOCK_POINTS else len(own) * BLOCK_POINTS // len(points)
        picked = rng.permutation(
            np.append(some(own, len(own), count), some(len(points), len(points), BLOCK_POINTS - count))
        )
    elif sampling.points == "dense":
        order = rng.permutation(len(points))
        cells = ((points[order, :3] - points[:, :3].min(axis=0)) / (_DENSE_VOXEL * data.spec.block_size)).astype(
            np.int64
        )
        picked = rng.permutation(order[np.unique(cells @ [1 << 42, 1 << 21, 1], return_index=True)[1]])[:_DENSE_POINTS]
    else:
        picked = some(len(points), len(points), BLOCK_POINTS)
    if sampling.label_order:
        picked = picked[np.argsort(~members[picked], kind="stable")]
    columns, inside = np.take(points, picked, axis=0).T.astype(np.float64, order="C"), members[picked]
    xyz = columns[:3] / data.spec.block_size
    if augment:
        turn = rng.uniform(0, 2 * np.pi)
        xyz[:2] = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]) @ xyz[:2]
        xyz += np.clip(rng.normal(0, 0.01, xyz.shape), -0.05, 0.05)
    xyz -= xyz.min(axis=1, keepdims=True)
    rgb = np.ascontiguousarray(columns[3:6].T / 255, np.float32) if data.spec.colour else None
    share, drawn = members.mean(), inside.mean()
    evenness = np.where(inside, share / (drawn or 1), (1 - share) / (1 - drawn or 1))
    # The key is opaque, so it tells a model nothing of the class.
    key = hash((str(data.paths[block]), *entropy, sampling.points, sampling.label_order and code + 1, augment))
    return _Drawn(Block(np.ascontiguousarray(xyz.T, np.float32), rgb, key), columns[6].astype(np.int64), evenness)
