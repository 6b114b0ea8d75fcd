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
_HEADROOMS = (np.inf, 30, 10, 1)  # voxels that a cut from above leaves over the spot
_TILTS = (0.8, 0.45, 1.45)  # radians below the horizon, the most pleasant first
_TURNS = 0.4 + np.arange(8) * np.pi / 4


def suggest(project: Project, layout: Layout, painting: Painting) -> list[dict[str, Any]]:
    """The best first. On a large survey they come from all the tiles that have been labelled so far."""
    survey, results = project.survey, project.results
    taught = project.taught(painting)
    level = max(math.ceil(math.log(survey.counts.sum() / _POOL_POINTS, 4)), 1)
    tiles = [tile for tile in range(len(survey.tiles)) if survey.is_whole or results.drafts.is_at_hand(tile, level)]

    pool = Pool(taught.model.adviser("suggestions"))
    for tile in tiles or [int(survey.tile_of[survey.counts.argmax()])]:
        squares = survey.squares_of_tile(tile).tolist()
        results.drafts.prepare(tile, level)
        draft = results.drafts.read(tile, level, squares)
        settled = results.settled(painting, [(square, level) for square in squares])
        for square, rows, labels in zip(squares, draft.rows, settled, strict=True):
            points = np.flatnonzero((labels.roles == Role.OPEN) & ~draft.is_stray[rows])
            if len(points):
                pool.add_drawn(draft.features[rows[points]], np.c_[np.full(len(points), square), points], mass=1)
    picks = pool.pick(results.context(taught, squares[0]), _SUGGESTIONS).tolist()
    return [_viewpoint(project, layout, square, survey.points(square, level).xyz[point]) for square, point in picks]


def _viewpoint(project: Project, layout: Layout, square: int, spot: np.ndarray) -> dict[str, Any]:
    """The least hidden direction. If the spot is hidden from all, as little as will do is cut away from above."""
    survey, voxel = project.survey, layout.voxel
    near = []
    for each in survey.squares_around(square):
        offsets = ((survey.points(each, int(survey.finest_levels[each])).xyz - spot) / voxel).astype(np.float32)
        near.append(offsets[np.vecdot(offsets, offsets) < _DISTANCE**2])
    around = np.concatenate(near)
    position = spot + layout.offset(square)
    for headroom in _HEADROOMS:
        n_hiding, turn, tilt = _clearest(around[around[:, 2] <= headroom])
        if not n_hiding:
            break
    ceiling = position[2] + headroom * voxel if headroom < np.inf else None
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
