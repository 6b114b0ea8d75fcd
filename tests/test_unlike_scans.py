"""Scans that differ from the examples: in their sensor, density, unit, axes or whole kind."""

import json
import re

import numpy as np
import pytest
from conftest import mean_iou

import fewpoint
from fewpoint import Cloud, FewpointWarning, InputError, Segmenter, demo


@pytest.fixture(scope="module")
def striped(street):
    """The street with its ground in two classes that only intensity tells apart, and a model of it."""
    cloud, truth, _ = street
    truth = np.where((truth == 2) & (np.sin(cloud.xyz[:, 0] / 2) > 0), 11, truth)
    means = np.zeros(21)
    means[[2, 11, 5, 6, 15, 20]] = 900, 600, 400, 750, 500, 700
    cloud = Cloud(cloud.xyz, intensity=np.random.default_rng(0).normal(means[truth], 40))
    return cloud, truth, Segmenter().fit(cloud, demo.dabs(cloud.xyz, truth, 8))


@pytest.mark.parametrize("sensor", [lambda i: 40 * np.sqrt(i), lambda i: i / 1000, lambda i: 64 * i, lambda i: i + 400])
def test_another_sensors_intensity_is_matched(sensor, striped, cli, tmp_path):
    cloud, truth, model = striped
    other = Cloud(cloud.xyz, intensity=sensor(cloud["intensity"]))
    with pytest.warns(FewpointWarning, match="other intensity than the examples, which is matched"):
        labels = model.predict(other)
    assert mean_iou(truth, labels) > mean_iou(truth, model.predict(cloud)) - 1 > 80
    model.save(tmp_path / "model")
    fewpoint.write(tmp_path / "other.ply", other)
    assert "other.ply has other intensity" in cli("segment", "other.ply", "--model", "model", "-o", "out.ply").stderr
    out = fewpoint.read(tmp_path / "out.ply")
    assert (out.labels == labels).mean() > 0.999
    assert np.array_equal(out["intensity"], other["intensity"])


def test_another_mix_of_classes_is_not_taken_for_another_sensor(striped):
    cloud, truth, model = striped
    for kept in (truth == 11, truth != 2, np.isin(truth, [2, 5])):
        assert (model.predict(cloud.select(kept)) == truth[kept]).mean() > 0.85  # and a warning is an error


def test_colour_that_cannot_be_matched_is_not_used(street):
    cloud, truth, dabs = street
    model = Segmenter().fit(cloud, dabs)
    scrambled = Cloud(cloud.xyz, cloud.rgb[:, [2, 0, 1]] // [2, 1, 1] + [0, 0, 40])
    with pytest.warns(FewpointWarning, match="other colour than the examples, which is therefore not used"):
        labels, familiarity = model.predict(scrambled), model.familiarity(scrambled)
    with pytest.warns(FewpointWarning, match="lacks"):
        assert np.array_equal(labels, model.predict(Cloud(cloud.xyz)))
    assert mean_iou(truth, labels) > 80
    assert familiarity.mean() < model.familiarity(cloud).mean()


def test_an_ignored_field_has_no_say(street, scan, cli, tmp_path):
    cloud, _, dabs = street
    expected = Segmenter().fit(Cloud(cloud.xyz), dabs).predict(Cloud(cloud.xyz))
    assert np.array_equal(Segmenter(ignore=["colour"]).fit(cloud, dabs).predict(cloud), expected)
    cli("fit", scan, "-o", "with")
    report = json.loads(cli("fit", scan, "-o", "without", "--ignore", "Color", "--json").stdout)
    assert (report["learned_from"], report["ignore"]) == ([], ["colour"])
    result = cli("segment", scan, "--model", "with", "--ignore", "rgb", "--relabel", "-o", "out.laz")
    assert "note" not in result.stderr
    with pytest.warns(FewpointWarning, match="lacks"):
        expected = Segmenter.load(tmp_path / "with").predict(fewpoint.read(scan).xyz)
    assert (fewpoint.read(tmp_path / "out.laz").labels == expected).mean() > 0.999
    cli.refuses("fit", scan, "-o", "m", "--ignore", "smell", saying=["smell", "colour, intensity, returns"])


def test_a_thinner_scan_costs_little():
    cloud, truth = demo.scene(length=54, density=60)
    model = Segmenter(ignore=["colour"]).fit(cloud, demo.dabs(cloud.xyz, truth, 8))
    kept = np.random.default_rng(0).random(len(cloud)) < 1 / 6
    assert mean_iou(truth[kept], model.predict(cloud.select(kept))) > mean_iou(truth, model.predict(cloud)) - 10


def test_a_crowd_of_points_at_a_scanners_feet_costs_nothing(street):
    cloud, truth, dabs = street
    rng = np.random.default_rng(0)
    foot = cloud.xyz[truth == 2][np.argmin(np.linalg.norm(cloud.xyz[truth == 2] - cloud.xyz.mean(axis=0), axis=1))]
    reach, turn = 2 ** rng.uniform(-2, 1.3, 200_000), rng.uniform(0, 2 * np.pi, 200_000)
    crowd = foot + np.c_[reach * np.cos(turn), reach * np.sin(turn), rng.normal(0, 0.002, len(turn))]
    xyz = np.r_[cloud.xyz, crowd]
    labels = Segmenter().fit(xyz, np.pad(dabs, (0, len(crowd)), constant_values=-1)).predict(xyz)
    expected = Segmenter().fit(cloud.xyz, dabs).predict(cloud.xyz)
    assert mean_iou(truth, labels[: len(truth)]) > mean_iou(truth, expected) - 3


def test_familiarity_and_confidence_fall_on_what_was_never_seen(street):
    cloud, _, dabs = street
    other, _ = demo.scene(seed=2, length=36, density=12)
    turn, rise = np.random.default_rng(0).random((2, 8000)) * [[2 * np.pi], [40]]
    chimney = other.xyz.mean(axis=0) + np.c_[2 * np.cos(turn), 2 * np.sin(turn), 12 + rise]
    both = Cloud(np.r_[other.xyz, chimney], np.r_[other.rgb, np.tile(np.uint8([250, 20, 240]), (8000, 1))])
    model = Segmenter().fit(cloud, dabs)
    familiarity = model.familiarity(both)
    labels, confidence = model.predict_with_confidence(both)
    assert 0 <= familiarity.min() < familiarity.max() <= 1
    assert familiarity[len(other) :].mean() < 0.1 < 0.75 < familiarity[: len(other)].mean()
    assert confidence[len(other) :].mean() < 0.35 < 0.8 < confidence[: len(other)].mean()
    np.testing.assert_allclose(model.predict_proba(both).max(axis=1)[labels >= 0], confidence[labels >= 0])
    with pytest.raises(InputError, match="needs the method pyramid"):
        Segmenter("tfs3d").fit(cloud, dabs).familiarity(cloud)


@pytest.mark.parametrize(("own", "other"), [("town", "flat"), ("flat", "suburb"), ("pylons", "town")])
def test_the_report_says_when_a_model_does_not_suit(own, other, cli, shared, tmp_path):
    def scans(site):
        folder = shared / "sites" / site
        return [folder / name for name in json.loads((folder / "site.json").read_text())["scans"]]

    example = fewpoint.read(scans(own)[0])
    classes = np.where(np.isin(example.labels, [2, 5, 6]), example.labels, 3)
    Segmenter().fit(example, demo.dabs(example.xyz, classes, 5)).save(tmp_path / "model")
    result = cli("segment", scans(own)[1], scans(other)[0], "--model", "model", "--relabel", "-o", "out", "--json")
    alike, unlike = json.loads(result.stdout)["scans"]
    assert (alike["suits"], unlike["suits"]) == (True, False)
    assert sum(alike["shares"].values()) == pytest.approx(1)
    assert [scans(other)[0].name in line for line in result.stderr.splitlines() if "does not suit" in line] == [True]


@pytest.mark.parametrize(
    ("unit", "scale"), [("mm", 1000), ("cm", 100), ("degrees", [1 / 73_400, 1 / 111_200, 1]), ("km", 0.001)]
)
def test_another_unit_is_refused_until_it_is_stated(unit, scale, street, scan, cli, tmp_path):
    cloud, truth, dabs = street
    other = Cloud(cloud.xyz * scale, cloud.rgb)
    fewpoint.write(tmp_path / "other.ply", other)
    cli("fit", scan, "-o", "model")
    result = cli.run("segment", "other.ply", "--model", "model", "-o", "out.ply")
    refusal = result.stderr.splitlines()[-1]
    assert (result.returncode, list(tmp_path.glob("*out*"))) == (1, [])
    assert all(words in refusal for words in ("other.ply", "apart, and those of the examples 0.2", "--unit"))
    cli("segment", "other.ply", "--model", "model", "-o", "out.ply", "--unit", unit)
    assert mean_iou(truth, fewpoint.read(tmp_path / "out.ply").labels) > 90

    model = Segmenter().fit(cloud, dabs)
    with pytest.raises(InputError, match="with_unit"):
        model.predict(other)
    assert mean_iou(truth, model.predict(other.with_unit(unit))) > 90


@pytest.mark.parametrize("scale", [0.001, 0.01, 100, 1000])
def test_a_refusal_gives_the_real_spacing(scale, street):
    model = Segmenter().fit(Cloud(street[0].xyz), street[2])
    survey = demo.scene(length=1500, density=12)[0].xyz
    with pytest.raises(InputError, match="units seem to differ") as refusal:
        model.predict(survey * scale)
    spacing, of_examples = map(float, re.findall(r"\d[\d.e+-]*", str(refusal.value))[:2])
    assert 0.1 < spacing / of_examples / scale < 10


def test_metres_cannot_be_called_degrees(street):
    cloud, _, dabs = street
    with pytest.raises(InputError, match="not degrees"):
        Segmenter().fit(cloud, dabs).predict(Cloud(cloud.xyz + 1000, cloud.rgb).with_unit("degrees"))


def test_examples_can_state_their_unit_and_those_in_degrees_must(street, cli, tmp_path):
    cloud, truth, dabs = street
    fewpoint.write(tmp_path / "m.ply", cloud)
    fewpoint.write(tmp_path / "mm.ply", Cloud(cloud.xyz * 1000, cloud.rgb).with_labels(dabs))
    fewpoint.write(tmp_path / "deg.ply", Cloud(cloud.xyz / [73_400, 111_200, 1], cloud.rgb).with_labels(dabs))
    cli.refuses("fit", "deg.ply", "-o", "model", saying=["deg.ply", "degrees", "--unit"])
    cli("segment", "m.ply", "--examples", "mm.ply", "--example-unit", "mm", "--unit", "m", "-o", "a.ply")
    cli("segment", "deg.ply", "--examples", "deg.ply", "--unit", "degrees", "-o", "b.ply")
    assert min(mean_iou(truth, fewpoint.read(tmp_path / name).labels) for name in ("a.ply", "b.ply")) > 90


@pytest.mark.parametrize(
    ("up", "turn"), [("y", [[1, 0, 0], [0, 0, -1], [0, 1, 0]]), ("-z", [[1, 0, 0], [0, -1, 0], [0, 0, -1]])]
)
def test_another_axis_may_point_up(up, turn, street, cli, tmp_path):
    cloud, _, dabs = street
    turned = Cloud(cloud.xyz @ np.array(turn), cloud.rgb)
    expected = Segmenter().fit(cloud, dabs).predict(cloud)
    assert np.array_equal(Segmenter(up=up).fit(turned, dabs).predict(turned), expected)
    fewpoint.write(tmp_path / "turned.ply", turned.with_labels(dabs))
    cli("fit", "turned.ply", "--up", up, "-o", "model")
    cli("segment", "turned.ply", "--model", "model", "--relabel", "-o", "out.ply")
    out = fewpoint.read(tmp_path / "out.ply")
    assert np.array_equal(out.xyz, turned.xyz)
    assert (out.labels == expected).mean() > 0.999
    cli.refuses("fit", "turned.ply", "--up", "north", "-o", "other", saying=["north", "z, y, x"])


def test_gaussian_splats_have_colour(street, scan, cli, tmp_path):
    cloud, _, dabs = street
    coefficients = (cloud.rgb / 255 - 0.5) / 0.28209
    splats = Cloud(cloud.xyz, **{f"f_dc_{band}": coefficients[:, band] for band in range(3)})
    np.testing.assert_allclose(splats.rgb, cloud.rgb / 255, atol=1e-4)
    fewpoint.write(tmp_path / "splats.ply", splats)
    assert "note" not in cli("segment", "splats.ply", "--examples", scan, "-o", "out.ply").stderr
    labels = fewpoint.read(tmp_path / "out.ply").labels
    assert (labels == Segmenter().fit(cloud, dabs).predict(cloud)).mean() > 0.995


@pytest.mark.parametrize(("n_spots", "decimals"), [(1, 3), (1, 1), (5, 2), (400, 3)])
def test_single_spots_are_found_in_the_scan(n_spots, decimals, street, cli, tmp_path):
    cloud, truth, _ = street
    rng = np.random.default_rng(0)
    spots = np.concatenate([rng.permutation(np.flatnonzero(truth == code))[:n_spots] for code in demo.NAMES])
    marked = np.full(len(cloud), -1)
    marked[spots] = truth[spots]
    fewpoint.write(tmp_path / "bare.ply", cloud)
    fewpoint.write(tmp_path / "spots.csv", Cloud(cloud.xyz[spots].round(decimals)).with_labels(truth[spots]))
    fewpoint.write(tmp_path / "moved.csv", Cloud(cloud.xyz[spots] + 0.7).with_labels(truth[spots]))
    cli("segment", "bare.ply", "--examples", "spots.csv", "-o", "out.ply")
    expected = Segmenter().fit(cloud, marked).predict(cloud)
    assert (fewpoint.read(tmp_path / "out.ply").labels == expected).mean() > (0.999 if decimals > 1 else 0.95)
    cli("fit", "spots.csv", "bare.ply", "-o", "model")
    cli.refuses("segment", "bare.ply", "--examples", "moved.csv", "-o", "b.ply", saying=["moved.csv", "spots alone"])
