"""What users stored with a released version still opens whole. `stored/make_v1.py` made the files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fewpoint
from fewpoint import FewpointWarning, Segmenter, demo
from fewpoint.benchmark import Dataset, Setup
from fewpoint.labeller.project import Project
from fewpoint.training import Trainer, train


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("v1")
    shutil.unpack_archive(Path(__file__).parent / "stored/v1.tar.xz", folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def stored_scan(v1):
    return fewpoint.read(v1 / "scan.laz")


@pytest.fixture(scope="module")
def labels(v1):
    return dict(np.load(v1 / "labels.npz"))


@pytest.mark.parametrize("method", ["pyramid", "tfs3d", "tfs3d-t"])
def test_a_model_gives_the_labels_that_it_gave(method, v1, stored_scan, labels, tmp_path):
    model = Segmenter.load(v1 / f"{method}.fewpoint")
    assert {each["code"]: each["name"] for each in model.summary()["classes"]} == demo.NAMES
    given = model.predict(stored_scan)
    assert (given == labels[method]).mean() >= 0.98
    model.save(tmp_path / "again")
    assert np.array_equal(Segmenter.load(tmp_path / "again").predict(stored_scan), given)


def test_weights_give_the_labels_that_they_gave(v1, stored_scan, labels):
    model = Segmenter("tfs3d-t", weights=v1 / "tfs3d-t.weights").fit(stored_scan, labels["dabs"])
    assert (model.predict(stored_scan) == labels["tfs3d-t"]).mean() >= 0.98


@pytest.mark.filterwarnings("ignore:left out")
def test_a_checkpoint_resumes(v1, blocks_folder, tmp_path):
    shutil.copy(v1 / "tfs3d-t.checkpoint", tmp_path / "w.checkpoint")
    small = {"d": 1, "levels": 1, "k": 4, "k_up": 4}
    trainer = Trainer(Dataset(blocks_folder, "s3dis"), "tfs3d-t", Setup(fold=1), small)
    with pytest.warns(FewpointWarning, match="resuming from step 10"):
        assert train(trainer, 11, tmp_path / "w")["steps"] == 11


def test_strokes_open_with_their_classes_and_their_redo(v1, labels, tmp_path):
    shutil.copy(v1 / "scan.laz.strokes.jsonl", tmp_path)
    project = Project(v1 / "scan.laz", tmp_path, "classification", None)
    state = project.state()
    assert {each["code"]: each["name"] for each in state["classes"]} == demo.NAMES
    assert state["redo"]
    assert np.array_equal(fewpoint.read(project.export("examples")).labels, np.maximum(labels["dabs"], 0))
