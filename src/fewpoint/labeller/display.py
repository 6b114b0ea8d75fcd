"""What the page draws from: where the squares lie, and the bytes of their points and labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fewpoint._utils import parallel
from fewpoint.errors import InputError
from fewpoint.pipeline import groups
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.results import Block, Labels, Results
from fewpoint.pipeline.painting.survey import Survey, renumbered
from fewpoint.spatial.voxels import SQUARE

NO_CLASS_SLOT, NOISE_SLOT = 254, 255
PAINTED = 1  # a point's flag

_OVERVIEW_POINTS = 700_000
_MOST_REQUESTED_POINTS = 4_000_000
_ROOM_BETWEEN = 1.2  # times the size of groups that are laid side by side


class Layout:
    """The page's positions are working positions, moved near to zero. Scans that cover each other are moved apart."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.voxel = survey.model.lattice.step / SQUARE
        self.overview_level = 0 if survey.is_whole else math.ceil(math.log(survey.counts.sum() / _OVERVIEW_POINTS, 4))
        busiest = int(survey.counts.argmax())
        origin = np.median(survey.points(busiest, int(survey.finest_levels[busiest])).xyz, axis=0)
        self._offsets = np.c_[self._shifts(), np.zeros(len(survey.groups))] - origin

    def offset(self, square: int) -> np.ndarray:
        """From a square's working positions to the page's."""
        return self._offsets[self.survey.group_of[square]]

    def describe(self) -> dict[str, Any]:
        survey = self.survey
        x, y = (self._corners(slice(None)) + self._offsets[survey.group_of, :2]).T.tolist()
        looks = {name for scan in survey.scans for name in scan.looks}
        squares = {"x": x, "y": y, "count": survey.counts.tolist(), "tile": survey.tile_of.tolist()}
        return {
            "name": survey.paths[0].name if len(survey.paths) == 1 else f"{len(survey.paths):,} scans",
            "points": sum(scan.chunk_ends[-1] for scan in survey.scans),
            "voxel": self.voxel,
            "side": survey.model.lattice.step,
            "zero": -float(self._offsets[0, 2]),
            "overviewLevel": self.overview_level,
            "hasColour": "colour" in looks,
            "hasIntensity": "intensity" in looks,
            "squares": squares | {"finest": survey.finest_levels.tolist()},
        }

    def checked(self, blocks: Sequence[Block]) -> list[Block]:
        """Refuse blocks that the page would not ask for."""
        counts = self.survey.counts
        if any(square >= len(counts) for square, _ in blocks) or len({square for square, _ in blocks}) < len(blocks):
            raise InputError("the request names a square twice, or one that there is not")
        if sum(int(counts[square]) >> 2 * level for square, level in blocks) > _MOST_REQUESTED_POINTS:
            raise InputError("the request is for too many points")
        return list(blocks)

    def pack_points(self, results: Results, painting: Painting, blocks: Sequence[Block]) -> bytes:
        """Each block's count of points. Then for each block: its positions from the square's corner, as float32;
        its looks; and its labels as far as they need no model."""

        def of_block(block: Block) -> tuple[int, bytes]:
            square, level = block
            corner = np.append(self._corners(square), -self.offset(square)[2])
            xyz = (self.survey.points(square, level).xyz - corner).astype("<f4")
            labels = pack_labels(painting, results.given(painting, block))
            return len(xyz), xyz.tobytes() + self.survey.looks(square, level).tobytes() + labels

        packed = parallel.each(of_block, blocks)
        return np.array([count for count, _ in packed], "<u4").tobytes() + b"".join(data for _, data in packed)

    def _corners(self, squares: int | slice) -> np.ndarray:
        lattice = self.survey.model.lattice
        return lattice.origin + self.survey.places[squares] * lattice.step

    def _shifts(self) -> np.ndarray:
        """Groups x 2. Those that cover another are set out in rows, after all the rest."""
        survey = self.survey
        footprints = [scan.stored.footprint for scan in survey.scans]
        moved = groups.covering_groups(footprints, survey.groups, survey.model.lattice.step / groups.GAPS_A_SQUARE)
        staying = [number for group, members in enumerate(survey.groups) if group not in moved for number in members]
        boxes = [
            np.array([footprints[n].inner for n in each]) for each in (staying, *(survey.groups[n] for n in moved))
        ]
        lows = np.array([box[:, :2].min(axis=0) for box in boxes])
        size = (np.array([box[:, 2:].max(axis=0) for box in boxes]) - lows).max(axis=0) * _ROOM_BETWEEN
        shifts = np.zeros((len(survey.groups), 2))
        for place, group in enumerate(moved, 1):
            row, column = divmod(place, math.ceil(math.sqrt(len(boxes))))
            shifts[group] = lows[0] + size * [column, -row] - lows[place]
        return shifts


def pack_labels(painting: Painting, labels: Labels) -> bytes:
    """Four bytes a point: its class's slot, its confidence, its familiarity and its flags."""
    slots = renumbered(labels.classes, {number: slot for slot, number in enumerate(painting.slots)}, NO_CLASS_SLOT)
    packed = np.empty((len(slots), 4), np.uint8)
    packed[:, 0] = slots
    packed[np.flatnonzero(labels.is_stray), 0] = NOISE_SLOT
    packed[:, 1] = labels.confidence
    packed[:, 2] = labels.familiarity
    packed[:, 3] = labels.is_painted * np.uint8(PAINTED)
    return packed.tobytes()
