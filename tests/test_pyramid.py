"""The default method's promises, through `Segmenter`."""

import json

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import fewpoint
from fewpoint import Cloud, FewpointWarning, InputError, Segmenter, demo
from fewpoint.labels import metrics
from fewpoint.methods.pyramid.features import extractor
from fewpoint.spatial.tree import Tree
from fewpoint.spatial.voxels import Grid, voxelise


def miou(truth, labels):
    ious = metrics.iou(*metrics.overlaps(metrics.confusion(truth, labels % 256, 256)))
    return ious[np.unique(truth)].mean()


def segmented(cloud, dabs, **options):
    return Segmenter(**options).fit(cloud, dabs).predict(cloud)


@given(st.integers(0, 2**32 - 1), st.integers(1, 3000), st.sampled_from([3, 40, 3000]), st.sampled_from([2.5, 1e4]))
def test_cells_and_their_neighbours(seed, count, extent, reach):
    xyz = np.random.default_rng(seed).random((count, 3)) * [extent, extent, 5] - 7
    corner = np.array([1, -2, 0])
    (rows, _, stacks), owner = voxelise(xyz, np.float32([xyz[:, 2]]), Grid(np.zeros(3), 1.0), corner)
    assert len(rows) == len(np.unique(np.floor(xyz), axis=0))
    assert (np.floor(rows[owner, :3]) + 256 * corner == np.floor(xyz)).all()
    np.testing.assert_allclose(rows[:, 3], np.bincount(owner, xyz[:, 2]) / np.bincount(owner), atol=1e-4)

    index, squared = Tree.over(rows, stacks).search(reach, slice(None))
    expected = np.minimum(KDTree(rows[:, :3]).query(rows[:, :3], 16)[0], reach)
    np.testing.assert_allclose(np.sqrt(squared), expected, rtol=3e-4, atol=1e-6)
    found = np.linalg.norm(rows[index, :3] - rows[:, None, :3], axis=2)
    np.testing.assert_allclose(found[expected < reach * 0.999], expected[expected < reach * 0.999], rtol=3e-4)


def test_a_few_dabs_label_another_street(street):
    other, truth = demo.scene(seed=2, length=36, density=12)
    assert miou(truth, Segmenter().fit(street[0], street[2]).predict(other)) > 85


def test_a_real_site(shared):
    example, scan = (fewpoint.read(shared / f"sites/town/delft_{number}.laz") for number in (2, 1))
    dabs = demo.dabs(example.xyz, np.where(example.labels > 6, 2, example.labels), 5)
    scored = scan.labels <= 6
    assert miou(scan.labels[scored], Segmenter().fit(example, dabs).predict(scan)[scored]) > 76


def test_place_order_unit_and_colour_depth_change_nothing(street):
    cloud, _, dabs = street
    expected, order = segmented(cloud, dabs), np.random.default_rng(0).permutation(len(cloud))
    for other in (
        Cloud(cloud.xyz + np.array([3e6, -9e6, 777.7]), cloud.rgb),
        Cloud(cloud.xyz / 0.3048, cloud.rgb),
        Cloud(cloud.xyz, cloud.rgb.astype(np.uint16) * 257),
        Cloud(cloud.xyz, cloud.rgb / 255),
    ):
        assert (segmented(other, dabs) == expected).mean() > 0.999
    assert (segmented(cloud.select(order), dabs[order]) == expected[order]).mean() > 0.999


def test_turning_hills_and_strays_cost_little(street):
    cloud, truth, _ = street
    xyz, rng = cloud.xyz - cloud.xyz.mean(0), np.random.default_rng(0)
    turned = xyz @ np.array([[0.8, 0.6, 0], [-0.6, 0.8, 0], [0, 0, 1]])
    steep = xyz + np.outer(0.3 * xyz[:, 0] + 3 * np.sin(xyz[:, 1] / 9), [0, 0, 1])
    strays = np.r_[xyz, xyz[:12] - rng.uniform(10, 60, (12, 1)) * [0, 0, 1], rng.normal(0, 5000, (4, 3))]
    draws = [demo.dabs(xyz, truth, 10, seed) for seed in range(5)]

    def score(points):
        padded = (np.pad(dabs, (0, len(points) - len(dabs)), constant_values=-1) for dabs in draws)
        return np.mean([miou(truth, segmented(Cloud(points), dabs)[: len(truth)]) for dabs in padded])

    expected = score(xyz)
    for other, allowed in ((turned, 2), (steep, 4), (strays, 1)):
        assert score(other) > expected - allowed


def test_tiles_reproduce_the_whole():
    cloud, truth = demo.scene(length=500, density=6)
    cloud.xyz[:, 2] += 12 * np.sin(cloud.xyz[:, 0] / 40)
    dabs = demo.dabs(cloud.xyz, truth, 3)
    model = Segmenter().fit(cloud, dabs)
    whole = model.predict(cloud)
    model.whole_points = 20_000
    assert (model.predict(cloud) == whole).mean() >= 0.999
    assert miou(truth, segmented(cloud, truth, whole_points=20_000)) > 90


def test_new_labels_reuse_the_features_but_a_changed_scan_does_not(street, monkeypatch):
    cloud, truth, dabs = street
    cloud, more, calls, describe = Cloud(cloud.xyz.copy()), demo.dabs(cloud.xyz, truth, 9), [], extractor.build_pyramid
    expected = segmented(cloud, more)
    monkeypatch.setattr(extractor, "build_pyramid", lambda *arguments: calls.append(1) or describe(*arguments))
    model = Segmenter().fit(cloud, dabs)
    assert (model.fit(cloud, more).predict(cloud) == expected).all()
    assert len(calls) == 1
    cloud.xyz[:, 2] *= -1
    assert (model.predict(cloud) != expected).mean() > 0.1


@pytest.mark.parametrize(("field", "use"), [("intensity", []), ("Moisture", ["moisture"])])
def test_a_field_tells_apart_what_shape_cannot(field, use):
    rng = np.random.default_rng(0)
    xyz = rng.random((30_000, 3)) * [50, 50, 0.02]
    truth = (np.sin(xyz[:, 0] / 2) > 0).astype(int)
    cloud = Cloud(xyz, **{field: 900 + 200 * truth + rng.normal(0, 40, len(truth))})
    model = Segmenter(use=use).fit(cloud, demo.dabs(xyz, truth, 5))
    assert miou(truth, model.predict(cloud)) > 88
    with pytest.warns(FewpointWarning, match="lacks"):
        assert miou(truth, model.predict(Cloud(xyz))) < 60


def test_a_named_field_must_exist(street):
    with pytest.raises(InputError, match="'depth' is missing"):
        Segmenter(use=["depth"]).fit(street[0], street[2])


def test_trust_tells_a_real_class_from_a_made_up_one(street):
    cloud, truth, _ = street
    dabs = demo.dabs(cloud.xyz, truth, 10)
    fake = demo.dabs(cloud.xyz, truth, 10, seed=1) == 2
    dabs = np.where(fake, 30, np.where(dabs == 20, demo.dabs(cloud.xyz, truth, 1), dabs))
    dabs[demo.dabs(cloud.xyz, truth, 1) == 20] = 20
    trust = Segmenter().fit(cloud, dabs).trust()
    assert trust[6].iou > trust[30].iou + 20
    assert trust[6].range[0] < trust[6].iou < trust[6].range[1] < 100
    assert trust[20] == (1, None, None)


def test_trust_holds_the_real_iou_of_rare_classes_on_an_easy_scene(street):
    cloud, truth, _ = street
    model = Segmenter().fit(cloud, demo.dabs(cloud.xyz, truth, 10))
    real = metrics.iou(*metrics.overlaps(metrics.confusion(truth, model.predict(cloud) % 256, 256)))
    assert sum(trust.range[0] < real[code] < trust.range[1] + 1 for code, trust in model.trust().items()) >= 4
    assert np.mean([abs(trust.iou - real[code]) for code, trust in model.trust().items()]) < 10


def test_suggestions_go_where_a_class_is_missing(street):
    cloud, truth, dabs = street
    picks = Segmenter().fit(cloud, np.where(dabs == 5, -1, dabs)).suggest(cloud, 4)
    assert len(set(picks)) == 4
    assert 5 in truth[picks]


def test_the_command_uses_a_field_and_reports_trust(cli, scan, tmp_path):
    cloud = fewpoint.read(scan)
    fewpoint.write(tmp_path / "more.laz", cloud.with_field("depth", cloud.xyz[:, 2]))
    report = json.loads(cli("fit", "more.laz", "--use", "depth", "-o", "m", "--json").stdout)
    assert report["learned_from"] == ["colour", "depth"]
    assert report["classes"][0]["estimated_iou"] > 50
    assert "lacks the examples' depth" in cli("segment", scan, "--model", "m", "-o", "out.las").stderr
    assert laspy.read(tmp_path / "out.las").classification.min() == 2
