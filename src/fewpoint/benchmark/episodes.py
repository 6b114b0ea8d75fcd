"""Drawing episodes: which classes, which blocks, and in which slots."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fewpoint._utils.cache import Cache
from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.sampling import PROTOCOLS, Block, LabelledBlock, Sampling, draw_block
from fewpoint.errors import FileError, InputError, warn
from fewpoint.spatial.blocks import BLOCK_POINTS

ATTEMPTS = 100  # at an episode in which no block appears twice

_EPISODES = 100
_ONE_WAY_DENSE_EPISODES = 1000


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Which episodes to draw.

    Parameters
    ----------
    ways : int, default 2
        The classes in an episode.
    shots : int, default 1
        The support blocks of each class.
    fold : int, default 0
        The fold whose classes are tested.
    protocol : {"fair", "published", "dense"}, default "fair"
        How points are drawn and queries are ordered.
    episodes : int, optional
        How many to draw for each combination of classes: by default 100, or 1,000 for one way under "dense".
    seed : int, default 0
        The same seed gives every model the same episodes.

    Examples
    --------
    >>> Setup(ways=3, shots=5, protocol="published").rounds
    100
    """

    ways: int = 2
    shots: int = 1
    fold: int = 0
    protocol: str = "fair"
    episodes: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.protocol not in PROTOCOLS:
            raise InputError(f"there is no protocol {self.protocol!r}; choose from {', '.join(PROTOCOLS)}")
        if min(self.ways, self.shots, self.rounds) < 1 or self.seed < 0:
            raise InputError("ways, shots and episodes must be 1 or more, and the seed 0 or more")

    @property
    def rounds(self) -> int:
        """The number of episodes for each combination of classes."""
        if self.episodes is not None:
            return self.episodes
        return _ONE_WAY_DENSE_EPISODES if (self.protocol, self.ways) == ("dense", 1) else _EPISODES


class Task(NamedTuple):
    """All that a model is shown of an episode. Way i is class i + 1 of the answer, and 0 is the background.

    Attributes
    ----------
    supports : list of list of Block
        Ways x shots.
    masks : list of list of ndarray of shape (n,), bool
        Which points of each support belong to its way.
    queries : list of Block
        The blocks to label, one for each way.

    Examples
    --------
    >>> support, query = (Block(xyz, None) for xyz in np.random.rand(2, 2048, 3))
    >>> Task([[support]], [[support.xyz[:, 2] < 0.1]], [query]).ways
    1
    """

    supports: list[list[Block]]
    masks: list[list[np.ndarray]]
    queries: list[Block]

    @property
    def ways(self) -> int:
        return len(self.supports)

    @property
    def shots(self) -> int:
        return len(self.supports[0])


class Episode(NamedTuple):
    """A task, with what is needed to score an answer to it."""

    task: Task
    classes: tuple[int, ...]  # the class id of each way
    truth: list[np.ndarray]  # the right answer
    weights: list[np.ndarray]  # weights under which each query's class has its true share of the block


class Plan(NamedTuple):
    """The blocks of an episode, before their points are drawn."""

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
    """The episodes of every combination of classes. `pools` has the blocks that can stand for each class."""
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
    """One episode, in which no block appears twice; or None, if the classes share too many blocks for that."""
    for _ in range(ATTEMPTS):
        blocks = _distinct_blocks(rng, [pools[code] for code in classes], shots + 1)
        if blocks is not None:
            return Plan(classes, blocks, rng.permutation(len(classes)))
    return None


def _distinct_blocks(rng: np.random.Generator, pools: Sequence[np.ndarray], count: int) -> np.ndarray | None:
    """`count` blocks from each pool, all different, or None if one runs out. The scarcest class draws first."""
    blocks = np.zeros((len(pools), count), int)
    taken: set[int] = set()
    for way, pool in sorted(enumerate(pools), key=lambda numbered: len(numbered[1])):
        drawn = rng.choice(pool, min(len(pool), len(taken) + count), replace=False).tolist()
        free = [block for block in drawn if block not in taken][:count]
        if len(free) < count:
            return None
        blocks[way] = free
        taken.update(free)
    return blocks


def make_episode(
    data: Dataset,
    plan: Plan,
    sampling: Sampling,
    seed: Sequence[int],
    cache: Cache | None = None,
    augment: bool = False,
) -> Episode:
    """Draw the points of a plan's blocks.

    A block's points depend only on the seed and the block, and on its class if they give that away. So `cache` can
    hold the earlier draws of this data and seed.
    """

    def draw(block: int, code: int) -> LabelledBlock:
        fresh = partial(draw_block, data, block, code, sampling, seed, augment)
        if cache is None or sampling.points == "dense":
            return fresh()
        return cache.get((block, code, sampling.points, sampling.label_order), BLOCK_POINTS, fresh).with_own_points()

    supports, masks, query_of_way = [], [], []
    for code, blocks in zip(plan.classes, plan.blocks.tolist(), strict=True):
        *shots, query = (draw(block, code) for block in blocks)
        supports.append([shot.block for shot in shots])
        masks.append([shot.labels == code for shot in shots])
        query_of_way.append(query)
    queries = [query_of_way[way] for way in _way_in_each_slot(plan, sampling)]

    answer_of_class = np.zeros(len(data.spec.classes), np.int64)
    answer_of_class[list(plan.classes)] = np.arange(1, len(plan.classes) + 1)
    return Episode(
        task=Task(supports, masks, [query.block for query in queries]),
        classes=plan.classes,
        truth=[answer_of_class[query.labels] for query in queries],
        weights=[query.weights for query in queries],
    )


def _way_in_each_slot(plan: Plan, sampling: Sampling) -> np.ndarray:
    if sampling.slots == "random":
        return plan.slots
    in_order = np.arange(len(plan.classes))
    return in_order if sampling.slots == "fixed" else np.roll(in_order, 1)
