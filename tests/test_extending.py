"""`Segmenter` as a scikit-learn estimator, a classifier of one's own, and features that change between releases."""

import numpy as np
import pytest
from conftest import mean_iou
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fewpoint import FileError, InputError, Segmenter, demo
from fewpoint.io import archive


class Trees:
    """A scikit-learn classifier behind fewpoint's `Classifier` protocol."""

    def fit(self, examples, n_classes):
        features, classes = zip(*(tile.training_set() for tile in examples), strict=True)
        self.trees = ExtraTreesClassifier(30, random_state=0).fit(np.concatenate(features), np.concatenate(classes))

    def predict_proba(self, batch, context):
        return self.trees.predict_proba(batch.matrix())


def test_a_scikit_learn_classifier_runs_in_memory_and_on_tiles(tmp_path):
    cloud, truth = demo.scene(length=300, density=6)
    dabs = demo.dabs(cloud.xyz, truth, 8)
    model = Segmenter(classifier=Trees()).fit(cloud, dabs)
    whole = model.predict(cloud)
    model.whole_points = 20_000
    assert (model.predict(cloud) == whole).mean() >= 0.999
    assert mean_iou(truth, whole) > 80
    assert mean_iou(truth, model.fit(cloud, dabs).predict(cloud)) > 80
    with pytest.raises(InputError, match="cannot be saved"):
        model.save(tmp_path / "model")


def test_it_also_takes_a_networks_features(street):
    cloud, truth, dabs = street
    model = Segmenter("tfs3d", settings={"d": 3, "levels": 2}, classifier=Trees()).fit(cloud, dabs)
    assert (model.predict(cloud) == truth).mean() > 0.6


def test_clone_and_check_is_fitted(street):
    cloud, _, dabs = street
    model = Segmenter(ignore=["colour"], settings={"waves": 64}, seed=3)
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    check_is_fitted(model.fit(cloud, dabs))
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    for call in (twin.trust, twin.summary, lambda: twin.predict(cloud), lambda: twin.suggest(cloud)):
        with pytest.raises(InputError, match="not fitted yet"):
            call()
    assert np.array_equal(twin.fit(cloud, dabs).predict(cloud), model.predict(cloud))


def test_a_model_finds_its_features_by_name(street, tmp_path):
    """As if another release had stored them in another order, and had lacked some."""
    cloud, _, dabs = street
    model = Segmenter(settings={"segments": False}).fit(cloud, dabs)
    model.save(tmp_path / "model")
    header, arrays = archive.load(tmp_path / "model")
    del header["kind"], header["version"]
    kept = np.array([n for n, name in enumerate(header["features"]) if not name.startswith(("fine.", "coarse."))])[::-1]
    for name in ("scaling.mean", "scaling.gain", "labelled.features", "anchors.features", "unlabelled"):
        arrays[name] = arrays[name][..., kept]
    for name in ("waves.features", "trees.features"):
        arrays[name] = (len(kept) - 1 - np.searchsorted(kept[::-1], arrays[name])).astype(arrays[name].dtype)
    header["features"] = [header["features"][number] for number in kept]
    archive.save(tmp_path / "other", "model", header, arrays, overwrite=False)
    assert np.array_equal(Segmenter.load(tmp_path / "other").predict(cloud), model.predict(cloud))

    header["features"][0] = "level9.scatter"
    archive.save(tmp_path / "later", "model", header, arrays, overwrite=False)
    with pytest.raises(FileError, match=r"needs the feature level9\.scatter"):
        Segmenter.load(tmp_path / "later")


def test_a_scan_too_large_for_the_cache_does_not_empty_it():
    from fewpoint._utils.cache import Cache

    cache = Cache(10)
    values = [cache.get(key, size, object) for key, size in [("a", 6), ("b", 11), ("a", 6), ("c", 5), ("a", 6)]]
    assert values[0] is values[2] is not values[4]
