"""From a gesture to the points that it takes. They are found here, since the page may show only a few of them."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw

from fewpoint._utils import parallel
from fewpoint.errors import InputError
from fewpoint.labeller import sight
from fewpoint.labeller.brush import Brush, aimed_at
from fewpoint.labeller.display import Layout
from fewpoint.labeller.objects import Neighbourhood
from fewpoint.labeller.requests import NOISE, Gesture
from fewpoint.labeller.sight import DepthMap, Seen
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.results import Block, Results

Places = dict[int, np.ndarray]  # for each of some squares, rising places among its points

_MARGIN = 32  # pixels around a gesture, whose points may hide those in it or tell their shape
_CLICK_RADIUS = 14
_MOST_POINTS, _SQUARES_ALWAYS_ALLOWED = 10_000_000, 9  # in the squares that one gesture touches


class Selector:
    def __init__(self, results: Results, layout: Layout, painting: Painting, gesture: Gesture) -> None:
        self.results = results
        self.survey = results.survey
        self.layout = layout
        self.painting = painting
        self.gesture = gesture
        self.view = gesture.view
        self.blocks = layout.checked(gesture.view.blocks)

    def select(self) -> Places:
        gesture = self.gesture
        radius = {"brush": gesture.radius, "eraser": gesture.radius, "lasso": 0}.get(gesture.tool, _CLICK_RADIUS)
        region = self._region(radius)
        if gesture.tool == "eraser":
            self.blocks = [block for block in self.blocks if block[0] in self.painting.strokes_by_square]
        if not self.blocks:
            return {}
        drawn = self._seen(self.blocks, self._region(radius + _MARGIN))
        inside = drawn.select(sight.at_pixels(region, drawn))
        if not len(inside.points):
            return {}
        if gesture.tool in ("segment", "object"):
            return self._clicked(inside)
        return self._taken(self._rule(drawn), inside, region)

    def _rule(self, drawn: Seen) -> Callable[[Seen], np.ndarray]:
        """Which of the points under the gesture it takes."""
        gesture = self.gesture
        # A section is thin and is seen from the side, so all that is in it counts as being in sight.
        if gesture.tool == "eraser" or self.view.section or (gesture.tool == "lasso" and gesture.through):
            return lambda seen: np.ones(len(seen.points), bool)
        depths = DepthMap(self.view, drawn)
        if gesture.tool == "lasso":
            return depths.is_visible
        brush = Brush(self.view, gesture.path, gesture.radius, drawn)
        return lambda seen: brush.takes(seen) & depths.is_visible(seen)

    def _taken(self, rule: Callable[[Seen], np.ndarray], inside: Seen, region: np.ndarray) -> Places:
        """The rule is tried on what was drawn. Where that was thinned, it is then tried on all the points."""
        taken = inside.select(rule(inside))
        squares = np.unique(taken.squares).tolist()
        if len(squares) > _SQUARES_ALWAYS_ALLOWED and self.survey.counts[squares].sum() > _MOST_POINTS:
            raise InputError(f"one stroke can cover {_MOST_POINTS:,} points: zoom in, or take a part at a time")
        levels = dict(self.blocks)
        places = {square: taken.points[taken.squares == square] for square in squares if levels[square] == 0}
        for square in sorted(set(squares) - places.keys(), key=lambda square: self.survey.tile_of[square]):
            seen = self._seen([(square, 0)], region)
            places[square] = seen.points[rule(seen)]
        if self.gesture.only is None:
            return places
        classes = dict(zip(places, self._classes([(square, 0) for square in places]), strict=True))
        return {square: own[np.isin(classes[square][own], self.gesture.only)] for square, own in places.items()}

    def _clicked(self, inside: Seen) -> Places:
        aimed = aimed_at(inside, np.array(self.gesture.path[0]))
        square = int(inside.squares[aimed])
        clicked = self.survey.points(square, dict(self.blocks)[square]).xyz[inside.points[aimed]]
        features = self.results.features.of(self.survey.squares_around(square))
        allowed = {each: self._allowed_points(each, features[each].noise) for each in sorted(features)}
        allowed = {each: points for each, points in allowed.items() if len(points)}
        if not allowed:
            return {}
        origin, voxel = np.append(self.survey.model.lattice.origin, 0), self.layout.voxel
        around = Neighbourhood.of(
            [
                (features[each], own, (self.survey.points(each).xyz[own] - origin) / voxel)
                for each, own in allowed.items()
            ]
        )
        distances = np.abs(around.voxels - (clicked - origin) / voxel).max(axis=1)
        if distances.min() > 1:  # the click was on a stray, or on a class that is not to be painted over
            return {}
        grow = around.segment_at if self.gesture.tool == "segment" else around.object_at
        masks = np.split(grow(int(distances.argmin())), np.cumsum([len(own) for own in allowed.values()])[:-1])
        return {each: own[mask] for (each, own), mask in zip(allowed.items(), masks, strict=True)}

    def _allowed_points(self, square: int, noise: np.ndarray) -> np.ndarray:
        is_allowed = (noise == 0) & sight.is_uncut(
            self.view, self.survey.points(square).xyz, self.layout.offset(square)
        )
        if self.view.hidden or self.gesture.only is not None:
            (classes,) = self._classes([(square, 0)])
            is_allowed &= ~np.isin(classes, self.view.hidden)
            is_allowed &= self.gesture.only is None or np.isin(classes, self.gesture.only)
        return np.flatnonzero(is_allowed)

    def _seen(self, blocks: Sequence[Block], region: np.ndarray) -> Seen:
        """The blocks' points on a region of the screen, but those that are cut away or of a hidden class."""

        def project(block: Block) -> Seen:
            square, level = block
            xyz, gap = self.survey.points(square, level).xyz, self.layout.voxel * 2**level
            return sight.project(self.view, region, square, xyz, self.layout.offset(square), gap)

        parts = parallel.each(project, blocks)
        if self.view.hidden:
            touched = [place for place, part in enumerate(parts) if len(part.points)]
            for place, classes in zip(touched, self._classes([blocks[place] for place in touched]), strict=True):
                parts[place] = parts[place].select(~np.isin(classes[parts[place].points], self.view.hidden))
        return Seen.joined(parts)

    def _classes(self, blocks: Sequence[Block]) -> list[np.ndarray]:
        return [np.where(each.is_stray, NOISE, each.classes) for each in self.results.labels(self.painting, blocks)]

    def _region(self, radius: float) -> np.ndarray:
        """A mask of the pixels within `radius` of the gesture's path, and of those that a lasso encloses."""
        image = Image.new("L", (self.view.width, self.view.height))
        pen, path = ImageDraw.Draw(image), self.gesture.path
        if self.gesture.tool == "lasso":
            path = [*path, path[0]]
            pen.polygon(path, fill=1)
        if radius:
            pen.line(path, fill=1, width=round(2 * radius))
            for x, y in path:
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=1)
        return np.array(image, bool)
