"""Labelling every point of a room, as the queries of episodes that all have the same supports."""

import math
from collections import defaultdict

import numpy as np

from fewpoint.benchmark import Block, Dataset, Model, Setup, Task
from fewpoint.benchmark.datasets import CLASS_ID, RGB, XYZ
from fewpoint.benchmark.sampling import PROTOCOLS, draw_block
from fewpoint.errors import FileError
from fewpoint.io.pictures import Panel
from fewpoint.labels import metrics
from fewpoint.spatial.blocks import BLOCK_POINTS

_HIDES_THE_ROOM = "ceiling"
_ELEVATION = math.radians(75)  # of the view, so that the walls hide little
_MOST_BLOCKS = 60  # of the room that is chosen, if there is one so small


class Room:
    """A large one, with the fold's two test classes that most of its blocks can stand for. Supports are from others."""

    def __init__(self, data: Dataset, setup: Setup) -> None:
        self.data = data
        by_room = defaultdict(list)
        for number, path in enumerate(data.paths):
            by_room[path.stem.rpartition("_block_")[0]].append(number)
        rooms = sorted(by_room.items(), key=lambda room: (len(room[1]) > _MOST_BLOCKS, -len(room[1])))
        for self.name, self.blocks in rooms:
            self.classes = self._classes_to_find(setup)
            if len(self.classes) == setup.ways:
                break
        else:
            raise FileError(data.folder, f"no room has {setup.ways} test classes that another room has too")
        self._draw_supports(setup)
        points = np.concatenate([data.load(block) for block in self.blocks])
        answer_of_class = np.zeros(len(data.spec.classes), int)
        answer_of_class[self.classes] = np.arange(1, setup.ways + 1)
        self.xyz, self.truth = points[:, XYZ], answer_of_class[points[:, CLASS_ID].astype(int)]
        self._is_shown = np.array([name != _HIDES_THE_ROOM for name in data.spec.classes])[
            points[:, CLASS_ID].astype(int)
        ]

    @property
    def names(self) -> dict[int, str]:
        return {way: self.data.spec.classes[code] for way, code in enumerate(self.classes, 1)}

    def label(self, model: Model) -> np.ndarray:
        """Each block is dealt into queries of the usual size."""
        rng = np.random.default_rng(0)
        labels = []
        for block in self.blocks:
            points = self.data.load(block)
            n_queries = math.ceil(len(points) / BLOCK_POINTS)
            dealt = np.resize(rng.permutation(len(points)), (n_queries, BLOCK_POINTS))
            own = np.zeros(len(points), int)
            for picked in dealt:
                (own[picked],) = model.predict(Task(self._supports, self._masks, [self._query(points[picked])]))
            labels.append(own)
        return np.concatenate(labels)

    def miou(self, labels: np.ndarray) -> float:
        confusion = metrics.confusion(self.truth, labels, len(self.classes) + 1)
        return float(np.mean(metrics.iou(*metrics.overlaps(confusion))[1:]))

    def panel(self, title: str, labels: np.ndarray) -> Panel:
        return Panel(title, self.xyz[self._is_shown], labels[self._is_shown], _ELEVATION)

    def _classes_to_find(self, setup: Setup) -> list[int]:
        counts = {}
        for code in self.data.test_classes(setup.fold):
            is_here = np.isin(self.data.blocks_of[code], self.blocks)
            if is_here.any() and (~is_here).sum() >= setup.shots and self.data.spec.classes[code] != _HIDES_THE_ROOM:
                counts[code] = is_here.sum()
        return sorted(counts, key=lambda code: -counts[code])[: setup.ways]

    def _draw_supports(self, setup: Setup) -> None:
        rng = np.random.default_rng(setup.seed)
        self._supports, self._masks = [], []
        for code in self.classes:
            blocks = rng.choice(np.setdiff1d(self.data.blocks_of[code], self.blocks), setup.shots, replace=False)
            shots = [
                draw_block(self.data, each, code, PROTOCOLS["fair"], [setup.seed], False) for each in blocks.tolist()
            ]
            self._supports.append([shot.block for shot in shots])
            self._masks.append([shot.labels == code for shot in shots])

    def _query(self, points: np.ndarray) -> Block:
        xyz = (points[:, XYZ] - points[:, XYZ].min(axis=0)) / self.data.spec.block_size
        return Block(
            xyz.astype(np.float32), (points[:, RGB] / 255).astype(np.float32) if self.data.spec.colour else None
        )
