import json
import struct

import numpy as np
import pytest

from fewpoint import Cloud, FewpointWarning, FileError, InputError, Segmenter

METHODS = ["pyramid", "tfs3d", "taylorseg-nn", "seg-nn", "point-nn"]


@pytest.mark.parametrize("method", METHODS)
def test_labels_a_scan_and_survives_saving(method, street, tmp_path):
    cloud, truth, dabs = street
    model = Segmenter(method).fit(cloud, dabs)
    probabilities = model.predict_proba(cloud)
    assert model.classes_.tolist() == [2, 5, 6, 15, 20]
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-4)
    labels = model.classes_[probabilities.argmax(1)]
    assert np.mean([(labels[truth == code] == code).mean() for code in model.classes_]) > 0.6
    model.save(tmp_path / "model.fewpoint")
    assert (Segmenter.load(tmp_path / "model.fewpoint").predict(cloud) == labels).all()


@pytest.mark.parametrize("method", METHODS[:3])
def test_threads_change_nothing(method, street):
    cloud, _, dabs = street
    one, three = (Segmenter(method, threads=count).fit(cloud, dabs).predict_proba(cloud) for count in (1, 3))
    assert np.array_equal(one, three)


def test_the_seed_changes_the_draws(street):
    cloud, _, dabs = street
    assert not np.array_equal(*(Segmenter(seed=seed).fit(cloud, dabs).predict_proba(cloud) for seed in (0, 1)))


def test_survey_coordinates_lose_no_precision(street):
    cloud, _, dabs = street
    near = Cloud(cloud.xyz - [500_000, 5_400_000, 0], cloud.rgb)
    far, local = (Segmenter("tfs3d").fit(each, dabs).predict(each) for each in (cloud, near))
    assert (far == local).mean() > 0.99


def awkward_clouds():
    xyz = np.random.default_rng(0).random((500, 3))
    return {
        "duplicates": Cloud(np.repeat(xyz[:5], 100, axis=0)),
        "one place": Cloud(np.ones((500, 3))),
        "flat": Cloud(xyz * [1, 1, 0]),
        "a line": Cloud(xyz * [0, 0, 1]),
        "ten points": Cloud(xyz[:10]),
        "two points": Cloud(xyz[:2]),
        "black": Cloud(xyz, rgb=np.zeros((500, 3))),
        "a far stray": Cloud(np.r_[xyz, [[1e9, -1e9, 1e7]]]),
    }


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", awkward_clouds())
def test_awkward_clouds_give_finite_scores(method, shape):
    cloud = awkward_clouds()[shape]
    labels = np.full(len(cloud), -1)
    labels[[0, -1]] = 3, 8
    model = Segmenter(method).fit(cloud, labels)
    assert np.isfinite(model.predict_proba(cloud)).all()
    assert set(model.predict(cloud)) <= {3, 8}


def test_points_without_a_position_stay_unlabelled(street):
    cloud, _, dabs = street
    holed = Cloud(np.r_[[[np.nan, 0, 0]], cloud.xyz])
    labels = Segmenter().fit(holed, np.r_[2, dabs]).predict(holed)
    assert labels[0] == -1
    assert (labels[1:] > 0).all()


@pytest.mark.parametrize("method", METHODS[:3])
def test_a_scan_without_the_examples_colour_is_segmented_on_shape(method, street):
    cloud, _, dabs = street
    bare = Cloud(cloud.xyz)
    with pytest.warns(FewpointWarning, match="colour"):
        labels = Segmenter(method).fit(cloud, dabs).predict(bare)
    assert (labels == Segmenter(method).fit(bare, dabs).predict(bare)).mean() > 0.95


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([-1] * 4, "no point is labelled"),
        ([2, 2, -1, -1], "only class 2"),
        ([1, 2], "2 for 4"),
        ([1, 2, 2, 0.5], "0.5"),
    ],
)
def test_bad_labels_are_refused(labels, cause):
    with pytest.raises(InputError, match=cause):
        Segmenter().fit(Cloud(np.eye(4, 3)), labels)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "forest"}, "choose from"),
        ({"method": "tfs3d", "settings": {"depth": 3}}, "no setting 'depth'"),
        ({"method": "tfs3d", "settings": {"d": "many"}}, "whole number"),
        ({"method": "tfs3d", "settings": {"levels": 99}}, "at most"),
    ],
)
def test_bad_parameters_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Segmenter(**arguments)


def test_model_files_that_cannot_be_trusted_are_refused(street, tmp_path):
    path = tmp_path / "model.fewpoint"
    model = Segmenter().fit(street[0], street[2])
    model.save(path)
    with pytest.raises(FileError, match="already exists"):
        model.save(path)
    good = path.read_bytes()
    (length,) = struct.unpack_from("<Q", good)
    header = json.loads(good[8 : 8 + length])
    header["__metadata__"]["fewpoint"] = json.dumps(json.loads(header["__metadata__"]["fewpoint"]) | {"version": 99})
    later = json.dumps(header).encode()
    for data, cause in [
        (struct.pack("<Q", len(later)) + later + good[8 + length :], "later fewpoint"),
        (good[:-9], "truncated"),
        (good[:-1] + bytes([good[-1] ^ 1]), "checksum"),
    ]:
        path.write_bytes(data)
        with pytest.raises(FileError, match=cause):
            Segmenter.load(path)


def test_labels_that_were_meant_to_be_blank_do_not_pass_in_silence(street):
    cloud, truth, _ = street
    few = np.where(np.arange(len(truth)) % 50 == 0, truth, -1)
    with pytest.raises(InputError, match="255, which is -1 as uint8"):
        Segmenter().fit(cloud, few.astype(np.uint8))
    with pytest.warns(FewpointWarning, match="nearly all points are labelled 1"):
        Segmenter().fit(cloud, np.abs(few))
