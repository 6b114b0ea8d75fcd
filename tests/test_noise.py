"""Strays, missed returns and odd values spoil nothing."""

import json

import laspy
import numpy as np
import pytest
from conftest import mean_iou
from hypothesis import given
from hypothesis import strategies as st
from painted import exported, labelling
from scipy.interpolate import LinearNDInterpolator

import fewpoint
from fewpoint import Cloud, Segmenter, demo, find_noise
from fewpoint.ops.simd import kernel
from fewpoint.spatial.lattice import Lattice
from fewpoint.spatial.overview import Overview
from fewpoint.spatial.point_tree import build_point_tree, points_within


def with_points(cloud, xyz):
    return Cloud(np.r_[cloud.xyz, xyz], np.r_[cloud.rgb, np.resize(cloud.rgb, (len(xyz), 3))])


def padded(labels, cloud):
    return np.pad(labels, (0, len(cloud) - len(labels)), constant_values=-1)


@pytest.fixture(scope="module")
def raw(street):
    """The street with strays, single and in clusters, and the class of noise that each point has."""
    cloud, truth, _ = street
    rng = np.random.default_rng(0)
    ground = cloud.xyz[truth == 2]

    def off_the_ground(count, least, most):
        return ground[rng.choice(len(ground), count)] + rng.uniform(least, most, (count, 1)) * [0, 0, 1]

    def clusters(least, most):
        centres = np.percentile(ground, [20, 40, 60, 80], axis=0) + rng.uniform(least, most, (4, 1)) * [0, 0, 1]
        return (centres[:, None] + rng.normal(0, 0.15, (4, 6, 3))).reshape(-1, 3)

    low = np.r_[off_the_ground(120, -12, -2), clusters(-25, -18)]
    high = np.r_[off_the_ground(60, 15, 60), clusters(80, 120)]
    return with_points(cloud, np.r_[low, high]), np.repeat([0, 7, 18], [len(cloud), len(low), len(high)])


def test_strays_are_found_and_real_points_are_not(raw):
    cloud, expected = raw
    found = find_noise(cloud)
    assert (found[expected == 7] == 7).mean() > 0.97
    assert (found[expected == 18] == 18).mean() > 0.9
    assert found[expected == 0].astype(bool).mean() < 0.0005
    assert (find_noise(cloud.xyz * 1000) == found).mean() > 0.9995
    assert (find_noise(cloud.xyz[:, [0, 2, 1]] * [1, 1, -1], up="y") == found).all()


def test_a_wire_and_sparse_ground_under_a_canopy_are_no_noise():
    rng = np.random.default_rng(0)
    canopy = rng.random((60_000, 3)) * [60, 40, 3] + [0, 0, 12]
    ground = rng.random((5000, 3)) * [60, 40, 0.1]
    along = np.arange(0, 60, 1.2)
    wire = np.c_[along, np.full(len(along), 20), 24 + (along - 30) ** 2 / 400]
    found = find_noise(np.r_[canopy, ground, wire])
    assert found[60_000:65_000].astype(bool).mean() < 0.01
    assert np.count_nonzero(found[65_000:]) <= 2  # its two ends


def test_strays_cost_nothing_in_the_scan_or_in_the_example(raw, street):
    (cloud, expected), (clean, truth, dabs) = raw, street
    model = Segmenter().fit(clean, dabs)
    labels = model.predict(cloud)
    assert (labels[: len(truth)] == model.predict(clean)).mean() > 0.9995
    assert np.array_equal(labels < 0, find_noise(cloud) > 0)

    def score(example, seed):  # one draw moves by points with any change to the example
        dabs = padded(demo.dabs(clean.xyz, truth, 5, seed=seed), example)
        return mean_iou(truth, Segmenter().fit(example, dabs).predict(clean))

    assert np.mean([score(cloud, seed) - score(clean, seed) for seed in range(10)]) > -1
    assert (Segmenter(noise=False).fit(clean, dabs).predict(cloud) >= 0).all()
    _, confidence = model.predict_with_confidence(cloud)
    assert np.median(confidence[expected > 0]) == 0


def test_tiles_find_the_strays_that_the_whole_does(raw, street):
    cloud, _ = raw
    long = Cloud(np.concatenate([cloud.xyz + np.array([36 * n, 0, 0]) for n in range(6)]))
    model = Segmenter().fit(Cloud(street[0].xyz), street[2])
    whole = model.predict(long)
    model.whole_points = 20_000
    tiled = model.predict(long)
    assert np.array_equal(tiled < 0, whole < 0)
    assert (tiled == whole).mean() >= 0.999


def test_a_labelled_point_is_never_noise(raw, street, tmp_path):
    cloud, expected = raw
    bird = np.flatnonzero((expected == 18) & (find_noise(cloud) == 18))[0]
    labels = padded(street[2], cloud)
    labels[bird] = 30
    Segmenter().fit(cloud, labels).save(tmp_path / "model")
    assert Segmenter.load(tmp_path / "model").predict(cloud)[bird] >= 0


@pytest.mark.parametrize(
    ("name", "point_format", "low", "high"), [("a.laz", 7, 7, 18), ("a.las", 3, 7, 7), ("a.ply", 7, 0, 0)]
)
def test_the_command_and_the_labeller_mark_strays(name, point_format, low, high, raw, street, cli, tmp_path):
    cloud, expected = raw
    path = tmp_path / name
    fewpoint.write(path, cloud.with_labels(np.maximum(padded(street[2], cloud), 0)))
    if point_format == 3:
        laspy.convert(laspy.read(path), point_format_id=3).write(path)
    found = find_noise(fewpoint.read(path))
    (report,) = json.loads(cli("segment", name, "--examples", name, "-o", f"out-{name}", "--json").stdout)["scans"]
    assert report["noise"] == np.count_nonzero(found) > 0.9 * np.count_nonzero(expected)
    assert report["points"] == report["filled"] + report["kept"] + report["noise"]
    with labelling(path) as project:
        from_labeller = exported(project)
    for labels in fewpoint.read(tmp_path / f"out-{name}").labels, from_labeller:
        assert (set(labels[found == 7]), set(labels[found == 18])) == ({low}, {high})
    cli("segment", name, "--examples", name, "-o", f"all-{name}", "--no-noise")
    assert set(fewpoint.read(tmp_path / f"all-{name}").labels) == set(demo.NAMES)


@pytest.mark.parametrize(
    "placeholder",
    [
        [0, 0, 0],
        [-9999, -9999, -9999],
        [None, None, -9999],
        [None, None, -9999.9],
        [None, None, -999.25],
        [None, None, -32767],
        [np.finfo(np.float32).max] * 3,
        [None, None, np.finfo(np.float64).min],
        [2**31 - 1, 2**31 - 1, 2**31 - 1],
    ],
)
@pytest.mark.parametrize("count", [1, 40_000])
def test_a_placeholder_is_no_position(placeholder, count, street):
    cloud, _, dabs = street
    missed = np.resize(cloud.xyz, (count, 3))
    for axis, value in enumerate(placeholder):
        missed[:, axis] = missed[:, axis] if value is None else value
    spoiled = with_points(cloud, missed)
    labels = Segmenter().fit(spoiled, padded(dabs, spoiled)).predict(spoiled)
    assert np.array_equal(labels, padded(Segmenter().fit(cloud, dabs).predict(cloud), spoiled))
    assert not find_noise(spoiled)[len(cloud) :].any()


@pytest.mark.parametrize(("altitude", "no_data"), [(300, 0), (0, 0), (0, -500), (0, 12345.6)])
def test_any_far_height_that_many_points_share_is_no_position(altitude, no_data, street):
    cloud, _, dabs = street
    raised = Cloud(cloud.xyz + np.array([0, 0, altitude]), cloud.rgb)
    spoiled = with_points(raised, np.c_[raised.xyz[:2000, :2], np.full(2000, no_data)])
    model = Segmenter().fit(raised, dabs)
    assert np.array_equal(model.predict(spoiled), padded(model.predict(raised), spoiled))


def test_a_scan_with_no_position_is_called_that(scan, cli, tmp_path):
    fewpoint.write(tmp_path / "lost.ply", Cloud(np.full((100, 3), np.nan)))
    cli.refuses("segment", "lost.ply", "--examples", scan, "-o", "out.ply", saying=["lost.ply", "without a position"])


def test_a_class_with_the_code_of_noise_gets_a_note_in_las(street, cli, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "scan.ply", cloud.with_labels(np.where(dabs == 15, 7, dabs)))
    assert "class 7 means noise" in cli("segment", "scan.ply", "--examples", "scan.ply", "-o", "out.las").stderr


def test_a_real_point_at_the_origin_is_labelled_but_a_scanners_misses_there_are_not(street):
    cloud, truth, dabs = street
    origin = np.flatnonzero(truth == 2)[0]
    local = Cloud(cloud.xyz - cloud.xyz[origin], cloud.rgb)
    model = Segmenter().fit(local, dabs)
    assert model.predict(local)[origin] == 2
    assert (model.predict(with_points(local, np.zeros((500, 3))))[len(local) :] == -1).all()


def test_the_limit_of_a_las_coordinate_is_no_position(scan, street, cli, tmp_path):
    las = laspy.read(scan)
    missed = np.flatnonzero(street[2] < 0)[:3000]
    las.Z[missed] = -(2**31)
    las.write(tmp_path / "raw.las")
    result = cli("segment", "raw.las", "--examples", "raw.las", "-o", "out.las", "--json")
    (report,) = json.loads(result.stdout)["scans"]
    labels = laspy.read(tmp_path / "out.las").classification
    assert (report["left_alone"], set(labels[missed])) == (3000, {0})
    assert np.delete(labels == street[1], missed).mean() > 0.95


@pytest.mark.parametrize("unit", [1, 0.001])
def test_a_far_second_plot_is_labelled_as_well_as_the_first(unit, street):
    cloud, truth, dabs = street
    near = Cloud((cloud.xyz - cloud.xyz.min(axis=0) + 1) * unit, cloud.rgb)
    both = with_points(near, near.xyz + np.array([8e5, 3e5, 0]))
    best = mean_iou(truth, Segmenter().fit(near, dabs).predict(near))
    for labels in np.split(Segmenter().fit(both, padded(dabs, both)).predict(both), 2):
        assert mean_iou(truth, labels) > best - 3


@pytest.mark.parametrize(("white", "odd"), [(1, 1.001), (1, 255), (255, 256), (255, 65535)])
def test_a_few_odd_colours_do_not_change_its_depth(white, odd, street, cli, scan, tmp_path):
    cloud, _, dabs = street
    rgb = cloud.rgb * (white / 255)
    rgb[:300] = odd
    model = Segmenter().fit(cloud, dabs)
    expected = model.predict(cloud)
    assert (model.predict(Cloud(cloud.xyz, rgb)) == expected).mean() > 0.99
    np.save(tmp_path / "odd.npy", np.rec.fromarrays([*cloud.xyz.T, *rgb.T], names="x,y,z,red,green,blue"))
    cli("segment", "odd.npy", "--examples", scan, "-o", "out.ply")
    assert (fewpoint.read(tmp_path / "out.ply").labels == expected).mean() > 0.99


def test_no_data_values_do_not_flatten_a_field():
    rng = np.random.default_rng(0)
    xyz = rng.random((30_000, 3)) * [50, 50, 0.02]
    truth = (np.sin(xyz[:, 0] / 2) > 0).astype(int)
    known = xyz[:, 1] > 7
    cloud = Cloud(xyz, intensity=np.where(known, 0.4 + 0.2 * truth + rng.normal(0, 0.04, len(truth)), -9999))
    dabs = np.where(known, demo.dabs(xyz, truth, 6), -1)
    assert mean_iou(truth[known], Segmenter().fit(cloud, dabs).predict(cloud)[known]) > 85


def test_the_terrain_of_a_raw_survey(cli, shared, tmp_path):
    rng, truths = np.random.default_rng(0), {}
    (tmp_path / "raw").mkdir()
    for path in sorted(shared.glob("sites/suburb/*.laz")):
        cloud = truths[path.name] = fewpoint.read(path)
        ground = cloud.xyz[cloud.labels == 2]
        low = ground[rng.choice(len(ground), len(cloud) // 500)]
        low[:, 2] -= rng.uniform(2, 15, len(low))
        xyz = np.r_[cloud.xyz, low, np.zeros((len(cloud) // 10, 3))].round(2)
        names = "intensity", "return_number", "number_of_returns"
        spoiled = Cloud(xyz, **{name: np.resize(cloud[name], len(xyz)) for name in names})
        dabs = demo.dabs(cloud.xyz, np.clip(cloud.labels, 1, 6), 5) if "77055_627760" in path.name else [-1]
        dabs = np.where(np.isin(dabs, [2, 4, 5, 6]), dabs, -1)
        fewpoint.write(tmp_path / "raw" / path.name, spoiled.with_labels(padded(dabs, spoiled)))
    cli("segment", "raw", "--examples", "raw/77055_627760.laz", "-o", "out")
    errors = []
    for name, truth in truths.items():
        corner, grid = truth.xyz.min(axis=0), rng.random((5000, 2)) * 50
        grounds = (each.xyz[each.labels == 2] - corner for each in (fewpoint.read(tmp_path / "out" / name), truth))
        errors.append(np.subtract(*(LinearNDInterpolator(xyz[:, :2], xyz[:, 2])(grid) for xyz in grounds)))
    assert np.sqrt(np.nanmean(np.square(errors))) < 0.1


@kernel
def gather_within(tree, centre, radius, z_weight, stack, found):
    return points_within(tree, centre, radius, z_weight, stack, found)


@given(st.integers(0, 2**32 - 1), st.integers(1, 4000), st.sampled_from([20, 700]), st.booleans())
def test_a_ball_or_a_circle_holds_the_points_that_it_should(seed, count, extent, in_plan):
    rng = np.random.default_rng(seed)
    xyz = rng.random((count, 3)) * [extent, 30, 10]
    tree, order, _ = build_point_tree(xyz, Lattice(np.zeros(2), 256.0))
    assert sorted(order) == list(range(count))
    found, radius = np.empty((4, 5000), np.float32), rng.uniform(1, 40)
    n_found = gather_within(tree, tuple(tree.axes[0, :, 0]), radius, int(not in_plan), np.empty(256, np.int64), found)
    distances = np.linalg.norm((xyz - xyz[order[0]])[:, : 2 if in_plan else 3], axis=1)
    assert (distances < radius - 1e-3).sum() <= n_found <= (distances < radius + 1e-3).sum()
    np.testing.assert_allclose(np.sqrt(np.sort(found[3, :n_found])), np.sort(distances)[:n_found], atol=1e-3)


@given(st.integers(0, 2**32 - 1), st.integers(2, 7), st.booleans())
def test_the_overview_of_chunks_is_that_of_the_whole(seed, n_chunks, shuffled):
    rng = np.random.default_rng(seed)
    xyz = rng.random((90_000, 3)) * [500, 300, 2]
    cloud = Cloud(xyz if shuffled else xyz[np.argsort(xyz[:, 0])], rgb=rng.integers(0, 256, xyz.shape))
    lattice = Lattice(rng.random(2), 256.0)
    chunks = np.array_split(np.arange(len(xyz)), n_chunks)
    whole = Overview.of(cloud, lattice)
    merged = Overview.merge(Overview.of(cloud.select(points), lattice) for points in chunks)
    assert np.array_equal(merged.sample.xyz, whole.sample.xyz)
    assert all(map(np.array_equal, merged.surface, whole.surface))
    assert (merged.n_points, merged.white, merged.spacing) == (len(xyz), 255, whole.spacing)
