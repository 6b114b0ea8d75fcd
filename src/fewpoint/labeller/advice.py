"""Where to label next, and from where each such spot can be seen."""

import math
from typing import Any

import numpy as np

from fewpoint.labeller.display import Layout
from fewpoint.methods.pyramid.classifier.active_learning import Pool
from fewpoint.pipeline.corrections import Role
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.project import Project

_SUGGESTIONS = 5
_POOL_POINTS = 100_000
_DISTANCE = 130  # voxels from the eye to the spot
_SIGHT_RADIUS, _OWN_SURFACE = 3, 4  # voxels: around the line of sight, and along it from the spot
_HEADROOM = 1  # voxels that a cut from above leaves over the spot
_TILTS = (0.8, 0.45, 1.45)  # radians below the horizon, the most pleasant first
_TURNS = 0.4 + np.arange(8) * np.pi / 4


def suggest(project: Project, layout: Layout, painting: Painting) -> list[dict[str, Any]]:
    """The best first. On a large survey they come from all the tiles that have been labelled so far."""
    survey, results, features = project.survey, project.results, project.results.features
    taught = project.taught(painting)
    level = max(math.ceil(math.log(survey.counts.sum() / _POOL_POINTS, 4)), 1)
    blocks = [(square, level) for square in range(len(survey.counts))]
    if not survey.is_whole:
        blocks = [block for block in blocks if features.has_draft(*block)] or [(int(survey.counts.argmax()), level)]
    features.prepare_drafts(blocks)

    pool = Pool(taught.model.adviser("suggestions"))
    for block, labels in zip(blocks, results.settled(painting, blocks), strict=True):
        rows, is_stray = features.draft(*block)
        points = np.flatnonzero((labels.roles == Role.OPEN) & ~is_stray)
        if len(points):
            pool.add_drawn(rows[points], np.c_[np.full(len(points), block[0]), points], mass=1)
    picks = pool.pick(results.context(taught, blocks[0][0]), _SUGGESTIONS).tolist()
    return [_viewpoint(project, layout, square, survey.points(square, level).xyz[point]) for square, point in picks]


def _viewpoint(project: Project, layout: Layout, square: int, spot: np.ndarray) -> dict[str, Any]:
    """The least hidden direction. If the spot is hidden from all, whatever is above it is cut away."""
    survey, voxel = project.survey, layout.voxel
    near = []
    for each in survey.squares_around(square):
        offsets = ((survey.points(each, int(survey.finest_levels[each])).xyz - spot) / voxel).astype(np.float32)
        near.append(offsets[np.vecdot(offsets, offsets) < _DISTANCE**2])
    around = np.concatenate(near)
    n_hiding, turn, tilt = _clearest(around)
    position = spot + layout.offset(square)
    ceiling = None
    if n_hiding:
        _, turn, tilt = _clearest(around[around[:, 2] <= _HEADROOM])
        ceiling = position[2] + _HEADROOM * voxel
    return {
        "position": position.tolist(),
        "turn": turn,
        "tilt": tilt,
        "distance": _DISTANCE * voxel,
        "ceiling": ceiling,
    }


def _clearest(around: np.ndarray) -> tuple[int, float, float]:
    """Of the directions from which zero can be looked at, that with the fewest points in the way, and their number."""
    squared = np.vecdot(around, around)
    best = len(around) + 1, 0.0, 0.0
    for tilt in _TILTS:
        for turn in _TURNS.tolist():
            to_eye = np.array([-np.sin(turn) * np.cos(tilt), -np.cos(turn) * np.cos(tilt), np.sin(tilt)], np.float32)
            along = around @ to_eye
            n_hiding = int(np.count_nonzero((along > _OWN_SURFACE) & (squared - along**2 < _SIGHT_RADIUS**2)))
            if n_hiding == 0:
                return 0, turn, tilt
            best = min(best, (n_hiding, turn, tilt))
    return best
