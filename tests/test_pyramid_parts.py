"""The default method's parts, on shapes whose answers are known. Features are read by name, with a voxel of 1."""

import numpy as np
import pytest

from fewpoint import Cloud, Segmenter, demo
from fewpoint.methods.pyramid.classifier.smoothing import SHARPNESS, smooth_probabilities
from fewpoint.methods.pyramid.features.extractor import PyramidExtractor
from fewpoint.methods.pyramid.features.graph import Graph
from fewpoint.ops.simd import aligned
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.roofs import find_roofs
from fewpoint.spatial.tiles import Tile


def sheet(corner, across, along):
    """A lattice of points one apart on a rectangle."""
    steps = [np.linspace(0, 1, round(np.linalg.norm(side)), endpoint=False) for side in (across, along)]
    return np.add(corner, np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 2) @ np.array([across, along])) + 0.5


class Described:
    def __init__(self, xyz):
        extractor = PyramidExtractor()
        fixed = {"grid.origin": np.zeros(3), "grid.voxel": 1, "ranges": np.zeros((0, 2)), "contrast": np.zeros(6, "f4")}
        extractor.restore(fixed, ())
        self.features = extractor.extract_features(Tile(Cloud(xyz), (), 1))
        self.matrix = self.features.matrix(self.features.row_of_point)

    def __getitem__(self, name):
        return self.matrix[:, self.features.names.index(name)]

    def height(self, name):
        """In voxels. The scale is a logarithm that is linear between powers of two."""
        size = np.abs(self[f"height.{name}"])
        return np.sign(self[f"height.{name}"]) * 0.4 * (2 ** np.floor(size) * (1 + size % 1) - 1)


@pytest.mark.parametrize("degrees", [0, 30, 60, 90])
def test_a_plane_is_flat_and_has_its_normal(degrees):
    angle = np.radians(degrees)
    plane = Described(sheet([20, 20, 20], [80, 0, 0], [0, 80 * np.cos(angle), 80 * np.sin(angle)]))
    for level in range(3):
        assert np.median(plane[f"level{level}.scatter"]) < 0.03
        assert np.median(plane[f"level{level}.axis_ratio"]) > 0.75
        assert np.median(plane[f"level{level}.normal_z"]) == pytest.approx(np.cos(angle), abs=0.01)


@pytest.mark.parametrize(("direction", "verticality"), [([0, 0, 1], 1), ([1, 0, 0], 0), ([0.6, 0, 0.8], 0.8)])
def test_a_line_has_one_axis(direction, verticality):
    line = Described(20.5 + np.outer(np.arange(150), direction))
    assert np.median(line["level0.axis_ratio"]) < 0.02
    assert np.median(line["level0.verticality"]) == pytest.approx(verticality, abs=0.02)


def test_a_cloud_of_points_is_scattered():
    assert np.median(Described(np.random.default_rng(0).random((20_000, 3)) * 30)["level0.scatter"]) > 0.55


@pytest.mark.parametrize("slope", [0, 0.3, 0.8])
def test_the_terrain_follows_a_slope_and_passes_under_a_box(slope):
    xyz = sheet([0, 0, 0], [200, 0, 0], [0, 200, 0])
    on_box = (np.abs(xyz[:, :2] - 100) < 14).all(axis=1)
    xyz[:, 2] += slope * xyz[:, 0] + 20 * on_box
    heights = Described(xyz).height("terrain")
    assert np.percentile(np.abs(heights[~on_box]), 99) < 0.15
    np.testing.assert_allclose(heights[on_box], 20, atol=0.5)


def test_heights_above_the_lowest_and_below_the_highest_point_nearby():
    wall = sheet([30, 50, 1], [40, 0, 0], [0, 0, 30])
    scene = Described(np.r_[wall, sheet([0, 0, 0], [100, 0, 0], [0, 100, 0])])
    heights = wall[:, 2] - 0.5
    np.testing.assert_allclose(scene.height("low2")[: len(wall)], heights, atol=0.05)
    np.testing.assert_allclose(scene.height("high2")[: len(wall)], heights - 30, atol=0.05)
    np.testing.assert_allclose(scene.height("span")[: len(wall)], 30, atol=0.05)


def test_each_face_of_a_box_is_a_segment():
    faces = [
        sheet([20, 20, 60], [60, 0, 0], [0, 60, 0]),
        sheet([20, 20, 20], [60, 0, 0], [0, 0, 40]),
        sheet([20, 20, 20], [0, 60, 0], [0, 0, 40]),
    ]
    box = Described(np.concatenate(faces))
    face = np.repeat(range(3), [len(each) for each in faces])
    ((_, make_batch),) = box.features.batches
    segment = make_batch().segments.row_of_cell[box.features.row_of_point]
    commonest = [np.bincount(segment[face == number]).argmax() for number in range(3)]
    assert len(set(commonest)) == 3
    assert (segment == np.take(commonest, face)).mean() > 0.75
    assert [np.median(box["coarse.normal_z"][face == number]).round(1) for number in range(3)] == [1, 0, 0]
    assert np.median(box["coarse.axis_ratio"][face == 1]) == pytest.approx(40 / 60, abs=0.07)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_smoothing_is_a_weighted_mean_and_then_a_softmax(rounds):
    rng = np.random.default_rng(0)
    near = np.c_[np.arange(50), rng.integers(50, size=(50, 7))].astype(np.int32)
    weights = rng.dirichlet(np.ones(8), 50).astype(np.float32)
    expected, scores = rng.normal(0, 0.3, (50, 3)), aligned(50, 16)
    scores[:], scores[:, :3] = -1e4, expected
    for _ in range(rounds):
        expected = (expected[near] * weights[..., None]).sum(axis=1)
    odds = np.exp(SHARPNESS * expected)
    smoothed = smooth_probabilities(scores, 3, Graph(near, weights), np.zeros(50, int), rounds)
    np.testing.assert_allclose(smoothed[:, :3], odds / odds.sum(axis=1, keepdims=True), atol=1e-4)


def test_smoothing_hardly_crosses_from_the_ground_to_a_wall():
    ground, wall = sheet([0, 0, 0], [60, 0, 0], [0, 60, 0]), sheet([0, 30, 1], [60, 0, 0], [0, 0, 30])
    scene = Described(np.r_[ground, wall])
    ((_, make_batch),) = scene.features.batches
    near, weights = make_batch().graph
    is_wall = np.zeros(len(near), bool)
    is_wall[scene.features.row_of_point[len(ground) :]] = True
    crossing = is_wall[near] != is_wall[:, None]
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert weights[crossing].mean() < weights[~crossing].mean() / 4


@pytest.fixture(scope="module")
def airborne():
    """A function that makes fields and houses of a given relief, as seen from above; and a model of flat ones."""

    def survey(side, relief, seed=0):
        rng = np.random.default_rng(seed)
        xyz = rng.random((2 * side**2, 3)) * [side, side, 0.04] - [side / 2, side / 2, 0]
        is_house = (xyz[:, :2] % 45 < 16).all(axis=1)
        height, is_roof = relief(xyz[:, 0], xyz[:, 1])
        xyz[:, 2] += np.where(is_house & ~is_roof, height + 5 + 2 * (xyz[:, 0] // 45 % 3), height)
        return xyz, np.where(is_house | is_roof, 6, 2)

    xyz, truth = survey(140, lambda x, y: (0 * x, x > np.inf))
    return survey, Segmenter().fit(xyz, demo.dabs(xyz, truth, 5))


@pytest.mark.parametrize(("width", "turn", "slope"), [(120, 0, 0), (300, 0, 0), (300, 0.5, 0.02)])
def test_a_wide_roof_stays_a_building(width, turn, slope, airborne):
    def relief(x, y):
        is_roof = np.maximum(*np.abs([x * np.cos(turn) + y * np.sin(turn), y * np.cos(turn) - x * np.sin(turn)]))
        is_roof = is_roof < width / 2
        return np.where(is_roof, 10, slope * x), is_roof

    survey, model = airborne
    xyz, truth = survey(500, relief)
    whole = model.predict(xyz)
    assert min((whole[truth == code] == code).mean() for code in (2, 6)) > 0.99
    tiled = Segmenter(whole_points=100_000)
    tiled._adopt(model._model)
    assert (tiled.predict(xyz) == whole).mean() >= 0.999


@pytest.mark.parametrize(
    "height", [lambda x, y: 0.8 * x, lambda x, y: -12.0 * (np.hypot(x, y) < 40)], ids=["hillside", "around a quarry"]
)
def test_high_ground_stays_ground(height, airborne):
    survey, model = airborne
    xyz, truth = survey(400, lambda x, y: (height(x, y), x > np.inf))
    assert (model.predict(xyz)[truth == 2] == 2).mean() > 0.95


@pytest.mark.parametrize(("steepness", "is_roof"), [(0.7, False), (100, True)])
def test_a_plateau_is_a_roof_only_if_it_has_walls(steepness, is_roof):
    xyz = np.random.default_rng(0).random((320_000, 3)) * [400, 400, 0.04]
    xyz[:, 2] += np.clip(steepness * (90 - np.hypot(*(xyz[:, :2] - 200).T)), 0, 15)
    surface = Overview.of(Cloud(xyz), Lattice(np.zeros(2), 256 * 0.7)).surface
    assert (find_roofs(surface, voxel=0.7) is not None) == is_roof


def test_surroundings_know_what_stands_above_and_how_rough_it_is():
    ground, deck = sheet([0, 0, 0], [128, 0, 0], [0, 128, 0]), sheet([32, 32, 18], [32, 0, 0], [0, 32, 0])
    bush = np.random.default_rng(0).random((4000, 3)) * [16, 16, 12] + [96, 96, 1]
    scene = Described(np.r_[ground, deck, bush])
    x, y, z = np.r_[ground, deck, bush].T
    covered = (x > 32) & (x < 64) & (y > 32) & (y < 64)
    for table in ("around2", "around4"):
        assert np.allclose(scene[f"{table}.rank"][covered], np.where(z[covered] < 1, 0.25, 0.75))
        assert np.allclose(scene[f"{table}.occupancy"][covered], np.log2(3))
        assert np.allclose(scene[f"{table}.occupancy"][x < 16], 1)
        assert np.allclose(scene[f"{table}.top"][covered], scene["height.terrain"][covered].max(), atol=0.1)
    assert np.allclose(scene["around2.fill"][covered], 2 / 5)
    assert scene["around2.scatter"][-4000:].mean() > 0.4 > 0.02 > scene["around2.scatter"][x < 16].mean()
