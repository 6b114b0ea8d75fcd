"""Warm starts, a scan's own labels, and plenty of labels."""

import json

import numpy as np
import pytest
from conftest import mean_iou
from hypothesis import given
from hypothesis import strategies as st

import fewpoint
from fewpoint import Cloud, InputError, Segmenter, demo
from fewpoint.methods.pyramid.classifier.fourier import Scaling
from fewpoint.methods.pyramid.classifier.local import REACH
from fewpoint.methods.pyramid.classifier.sample import Cells
from fewpoint.methods.pyramid.classifier.trees import Blend, Trees
from fewpoint.methods.pyramid.features.extractor import Table


@pytest.fixture(scope="module")
def strokes(street):
    """Four sets of dabs, each of points that the others lack."""
    cloud, truth, _ = street
    sets = np.array([demo.dabs(cloud.xyz, truth, 2, seed) for seed in range(4)])
    return list(np.where((sets >= 0).cumsum(axis=0) == 1, sets, -1))


def fitted_in_turn(cloud, *steps):
    model = Segmenter(warm_start=True)
    for labels in steps:
        model.fit(cloud, np.max(labels, axis=0))
    return model.predict_proba(cloud)


def test_a_first_warm_fit_is_a_cold_one_and_later_ones_remember(street, strokes):
    cloud, (a, b, *_) = street[0], strokes
    assert np.array_equal(fitted_in_turn(cloud, [a]), Segmenter().fit(cloud, a).predict_proba(cloud))
    assert not np.allclose(fitted_in_turn(cloud, [a], [a, b]), fitted_in_turn(cloud, [a, b]), atol=0.01)
    assert np.array_equal(fitted_in_turn(cloud, [a], [a, b], [a, b]), fitted_in_turn(cloud, [a], [a, b]))


def test_a_removed_or_changed_label_leaves_no_trace(street, strokes):
    cloud, (a, b, c, d) = street[0], strokes
    wrong = np.where(d == 6, 5, np.where(d == 2, 30, -1))
    clean = fitted_in_turn(cloud, [a], [a, b], [a, b, c])
    assert np.array_equal(fitted_in_turn(cloud, [a], [a, b], [a, b, c], [a, b, c, wrong], [a, b, c]), clean)
    assert np.array_equal(fitted_in_turn(cloud, [a], [a, wrong], [a, wrong, b], [a, wrong, b, c], [a, b, c]), clean)
    assert np.array_equal(fitted_in_turn(cloud, [a, wrong], [a, wrong, b], [a, b], [a, b, c]), clean)
    repainted = fitted_in_turn(cloud, [a], [a, wrong], [a, d])
    assert np.array_equal(repainted, fitted_in_turn(cloud, [a], [a, d]))


def test_a_warm_start_forgets_other_scans_and_survives_a_refusal(street, strokes):
    cloud, (a, b, *_) = street[0], strokes
    other, truth = demo.scene(seed=2, length=36, density=12)
    model = Segmenter(warm_start=True).fit(other, demo.dabs(other.xyz, truth, 3)).fit(cloud, a)
    with pytest.raises(InputError, match="only class 2"):
        model.fit(cloud, np.where(a == 2, 2, -1))
    assert np.array_equal(model.fit(cloud, np.maximum(a, b)).predict_proba(cloud), fitted_in_turn(cloud, [a], [a, b]))


def test_a_class_that_comes_late_is_learned(street):
    cloud, truth, dabs = street
    model = Segmenter(warm_start=True).fit(cloud, np.where(dabs == 5, -1, dabs)).fit(cloud, dabs)
    assert (model.predict(cloud)[truth == 5] == 5).mean() > 0.9


def test_a_warm_model_is_saved_as_it_is(street, strokes, tmp_path):
    cloud, (a, b, *_) = street[0], strokes
    model = Segmenter(warm_start=True).fit(cloud, a).fit(cloud, np.maximum(a, b))
    model.save(tmp_path / "m")
    loaded = Segmenter.load(tmp_path / "m")
    assert np.array_equal(loaded.predict_proba(cloud, a), model.predict_proba(cloud, a))
    assert loaded.trust() == model.trust()


def test_corrections_on_a_real_site_stick(shared):
    cloud = fewpoint.read(shared / "sites/suburb/77055_627760.laz")
    truth = np.where(np.isin(cloud.labels, [2, 5, 6]), cloud.labels, 4)
    labels, rng = demo.dabs(cloud.xyz, truth, 1), np.random.default_rng(0)
    model, scores = Segmenter(warm_start=True), []
    for _ in range(12):
        given = model.fit(cloud, labels).predict(cloud, labels)
        scores.append(mean_iou(truth, given))
        for point in rng.choice(np.flatnonzero(given != truth), 4):
            labels[demo.dab(cloud.xyz, truth, point)] = truth[point]
    assert scores[-1] > 80
    assert np.diff(scores[2:]).min() > -2


@pytest.fixture(scope="module")
def twins():
    """Flat ground with four equal slabs above it, and a model that takes them for class 6. Spacing is about 0.3."""
    rng = np.random.default_rng(0)
    xyz = rng.random((150_000, 3)) * [400, 25, 0.02]
    slab = np.where((np.abs(xyz[:, 0] % 100 - 50) < 2) & (np.abs(xyz[:, 1] - 12) < 2), xyz[:, 0] // 100, -1)
    xyz[slab >= 0, 2] += 3
    bush = (np.abs(xyz[:, 0] - 20) < 3) & (np.abs(xyz[:, 1] - 12) < 3)
    xyz[bush, 2] += rng.random(bush.sum()) * 4
    truth = np.where(slab >= 0, 6, np.where(bush, 5, 2))
    labels = np.full(len(xyz), -1)
    labels[demo.dab(xyz, slab, np.abs(xyz - [250, 12, 3]).sum(axis=1).argmin())[:30]] = 5
    return Cloud(xyz), slab, Segmenter().fit(xyz, demo.dabs(xyz, truth, 4)), labels


def test_own_labels_are_kept_and_count_only_nearby(twins):
    cloud, slab, model, labels = twins
    before, after = model.predict(cloud), model.predict(cloud, labels)
    assert (before[slab >= 0] == 6).mean() > 0.95
    assert (after[slab == 2] == 5).mean() > 0.85
    assert (after[slab < 0] == before[slab < 0]).mean() > 0.999
    far = np.abs(cloud.xyz[:, 0] - 250) > 0.5 * REACH
    assert np.array_equal(model.predict_proba(cloud, labels)[far], model.predict_proba(cloud)[far])

    labels = np.where(np.arange(len(cloud)) < 5, 77, labels)  # a class that the model lacks
    codes, confidence = model.predict_with_confidence(cloud, labels)
    assert np.array_equal(codes[labels >= 0], labels[labels >= 0])
    assert (confidence[labels >= 0] == 1).all()
    with pytest.raises(InputError, match="one a point"):
        model.predict(cloud, labels[1:])


def test_own_labels_count_the_same_in_tiles_and_in_the_command(twins, cli, tmp_path):
    cloud, slab, model, labels = twins
    model.save(tmp_path / "m")
    tiled = Segmenter.load(tmp_path / "m")
    tiled.whole_points = 40_000
    assert (tiled.predict(cloud, labels) == model.predict(cloud, labels)).mean() > 0.9995

    fewpoint.write(tmp_path / "painted.laz", cloud.with_labels(labels))
    fewpoint.write(tmp_path / "same_place.laz", cloud.with_labels(np.zeros(len(cloud))))
    cli("segment", "painted.laz", "same_place.laz", "--model", "m", "-o", "out")
    assert (fewpoint.read(tmp_path / "out/painted.laz").labels[slab == 2] == 5).mean() > 0.85
    assert (fewpoint.read(tmp_path / "out/same_place.laz").labels[slab == 2] == 6).mean() > 0.95
    cli("segment", "painted.laz", "--model", "m", "--relabel", "-o", "anew.laz")
    assert (fewpoint.read(tmp_path / "anew.laz").labels[slab == 2] == 6).mean() > 0.95


def test_plenty_of_labels_are_used(shared):
    names = json.loads((shared / "sites/suburb/site.json").read_text())["scans"]
    scans = [fewpoint.read(shared / "sites/suburb" / name) for name in names]
    truth = [np.array([-1, -1, 2, 4, 4, 5, 6, -1])[np.minimum(scan.labels, 7)] for scan in scans]
    model = Segmenter().fit([scans[n] for n in (0, 1, 2, 4)], [truth[n] for n in (0, 1, 2, 4)])
    expected, given = np.append(truth[3], truth[5]), np.append(model.predict(scans[3]), model.predict(scans[5]))
    assert mean_iou(expected[expected >= 0], given[expected >= 0]) > 86


def test_all_of_the_ground_does_not_drown_a_few_dabs(street):
    cloud, truth, dabs = street
    assert mean_iou(truth, Segmenter().fit(cloud, np.where(truth == 2, 2, dabs)).predict(cloud)) > 85


@given(st.integers(0, 2**32 - 1), st.integers(2, 300), st.integers(2, 20), st.integers(1, 20))
def test_deep_trees_give_each_cell_its_class_and_leave_sure_scores_alone(seed, n_cells, n_classes, n_trees):
    rng = np.random.default_rng(seed)
    features = rng.uniform(-3, 3, (n_cells, 32)).astype(np.float32)
    cells = Cells(features, rng.integers(n_classes, size=n_cells), rng.uniform(0.1, 1, n_cells).astype(np.float32))
    trees = Trees.grow(cells, n_classes, np.ones(32), n_trees, 60, seed)
    scores = np.zeros((n_cells, n_classes), np.float32)
    scores[0, 0] = 1
    table = Table(features, np.arange(n_cells, dtype=np.int32))
    trees.blend_into(scores, [table], Scaling.none(32), Blend(np.zeros(n_classes, np.float32), 0.5, 0.9))
    np.testing.assert_allclose(scores[1:], 0.5 * (np.eye(n_classes)[cells.classes[1:]] - 1 / n_classes), atol=1e-5)
    assert scores[0].tolist() == np.eye(n_classes)[0].tolist()
