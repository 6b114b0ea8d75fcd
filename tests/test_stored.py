"""What users stored with a released version still opens whole. `stored/make_v1.py` made the files."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from painted import exported, labelling, paint

import fewpoint
from fewpoint import Cloud, FewpointWarning, Segmenter, demo
from fewpoint.benchmark import Dataset, Setup
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.export import export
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


@pytest.mark.parametrize("place", ["work/scan-labels", "scan-labels"])
def test_strokes_are_found_and_open_with_their_classes_and_their_redo(place, v1, labels, tmp_path, monkeypatch):
    scan = Path(shutil.copy(v1 / "scan.laz", tmp_path))
    (tmp_path / "work/scan-labels").mkdir(parents=True)
    (tmp_path / "scan-labels").mkdir()
    shutil.copy(v1 / "scan.laz.strokes.jsonl", tmp_path / place)
    monkeypatch.chdir(tmp_path / "work")
    dabs = np.maximum(labels["dabs"], 0)
    with labelling(scan) as project:
        assert project.painting.names == demo.NAMES
        assert np.array_equal(exported(project, "examples"), dabs)
        project.add(edits.Redo("redo"))
        paint(project, 5, [3])
    with labelling(scan) as project:  # they are taken up once
        assert np.array_equal(exported(project, "examples"), [6, 6, 6, 5, *dabs[4:]])
    assert (tmp_path / place / "scan.laz.strokes.jsonl").read_bytes() == (v1 / "scan.laz.strokes.jsonl").read_bytes()


def test_the_strokes_of_two_scans_keep_their_own_classes_and_their_erasures(street, tmp_path):
    cloud, _, dabs = street
    erased = np.flatnonzero(dabs == 2)[:10].tolist()
    scans = [tmp_path / "hedge.laz", tmp_path / "van.laz"]
    for shift, scan in enumerate(scans):
        fewpoint.write(scan, Cloud(cloud.xyz + 100 * shift).with_labels(dabs))
        lines = [
            {"kind": "strokes", "version": 1, "scan": hashlib.sha256(fewpoint.read(scan).xyz.data).hexdigest()},
            {"action": "class", "name": scan.stem, "code": 64},
            {"action": "paint", "code": 64, "points": [0, 1]},
            {"action": "paint", "code": -1, "points": erased},
        ]
        Path(f"{scan}.strokes.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    with labelling(*scans, folder=tmp_path) as project:
        folder = export(project, project.painting, "examples")
    for scan in scans:
        examples = fewpoint.read(folder / scan.name)
        assert examples.class_names[examples.labels[0]] == scan.stem
        assert not examples.labels[erased].any()
