import json
import subprocess
import sys
import time

import laspy
import numpy as np
import pytest
import torch
from test_trained import golden_net

from fewpoint import Cloud, FewpointWarning, FileError, InputError, Segmenter
from fewpoint.benchmark import Dataset, Setup, audit, evaluate, load_model
from fewpoint.benchmark.network_models import BatchedFreeModel
from fewpoint.benchmark.trained import TrainedModel
from fewpoint.io import archive
from fewpoint.methods.networks.encoder import Encoder
from fewpoint.ops import torch as torch_ops
from fewpoint.training import Trainer, train

SMALL = {"d": 1, "levels": 1, "k": 4, "k_up": 4}
pytestmark = pytest.mark.filterwarnings("ignore:left out")


@pytest.fixture(scope="module")
def data(blocks_folder):
    return Dataset(blocks_folder, "s3dis")


@pytest.mark.parametrize("method", ["tfs3d-t", "taylorseg-pn", "tfs3d-r"])
def test_trained_weights_serve_episodes_and_scans(method, data, street, tmp_path):
    path, (cloud, _, dabs) = tmp_path / "w", street
    report = train(Trainer(data, method, Setup(fold=1), SMALL), 4, path)
    assert sorted(report["trained_on"]) == data.spec.folds[0]
    assert len((tmp_path / "w.csv").read_text().splitlines()) == 5
    model = load_model(method, weights=path)
    assert evaluate(model, data, Setup(fold=1, ways=5, shots=2, episodes=1)).episodes == 6
    with pytest.raises(InputError, match="trained on beam"):
        evaluate(model, data, Setup(fold=0))
    with pytest.raises(FileError, match="not seg-pn"):
        load_model("seg-pn", weights=path)
    segmenter = Segmenter(method, weights=path).fit(cloud, dabs)
    segmenter.save(tmp_path / "model")
    path.unlink()
    np.testing.assert_allclose(
        Segmenter.load(tmp_path / "model").predict_proba(cloud), segmenter.predict_proba(cloud), atol=1e-5
    )


def test_the_residual_head_starts_as_the_training_free_one(data):
    net, setup = Trainer(data, "tfs3d-r", Setup(), SMALL).net.eval(), Setup(episodes=1)
    free = evaluate(load_model("tfs3d", settings=SMALL), data, setup).miou
    assert evaluate(TrainedModel(net), data, setup).miou == pytest.approx(free, abs=0.05)


def test_a_killed_run_resumes_to_the_same_weights(cli, blocks_folder, scan, tmp_path):
    line = [
        "train",
        "--data",
        blocks_folder,
        "--dataset",
        "s3dis",
        "--method",
        "taylorseg-pn",
        "--steps",
        30,
        "--fold",
        1,
    ]
    line += [part for name, value in SMALL.items() for part in ("--set", f"{name}={value}")]
    cli(*line, "-o", "whole")
    losses = np.genfromtxt(tmp_path / "whole.csv", delimiter=",")[1:, 1]
    assert losses[-10:].mean() < losses[:10].mean()
    with subprocess.Popen(cli.line(*line, "-o", "cut"), cwd=tmp_path) as process:
        while not (tmp_path / "cut.checkpoint").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    cli.refuses(*line, "--seed", 1, "-o", "cut", saying=["cut.checkpoint", "other options"])
    assert "resuming from step" in cli(*line, "-o", "cut").stderr
    assert (tmp_path / "cut").read_bytes() == (tmp_path / "whole").read_bytes()
    assert (tmp_path / "cut.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    cli("segment", scan, "--examples", scan, "--method", "taylorseg-pn", "--weights", "cut", "-o", "out.laz")
    assert laspy.read(tmp_path / "out.laz").classification.min() > 1
    assert json.loads(cli("info", "cut", "--json").stdout)["steps"] == 30


def test_a_loss_that_is_not_finite_keeps_the_last_checkpoint(data, tmp_path):
    class Spoiled(Trainer):
        def step(self, step):
            self.rate = 1e30 if step >= 2 else self.rate
            return super().step(step)

    with pytest.raises(InputError, match="stopped being finite"):
        train(Spoiled(data, "tfs3d-t", Setup(fold=1), SMALL), 20, tmp_path / "w", every=2)
    arrays = archive.load(tmp_path / "w.checkpoint")[1]
    assert all(np.isfinite(array).all() for name, array in arrays.items() if name != "history")
    assert not (tmp_path / "w").exists()


def test_the_released_wiring_cannot_segment(data, tmp_path):
    train(Trainer(data, "seg-pn", Setup(fold=1), SMALL | {"wiring": "released"}), 1, tmp_path / "w")
    with pytest.raises(FileError, match="released wiring"):
        Segmenter("seg-pn", weights=tmp_path / "w")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_gets_one_line(cli, blocks_folder):
    common = ["--data", blocks_folder, "--dataset", "s3dis", "--device", "cuda"]
    cli.refuses("train", *common, "--method", "tfs3d-t", "-o", "w", saying=["no GPU"])
    cli.refuses("benchmark", *common, "--method", "tfs3d", saying=["no GPU"])


def test_without_torch_a_trained_method_says_how_to_install_it():
    script = "import sys, fewpoint; sys.modules['torch'] = None; fewpoint.Segmenter('tfs3d-t', weights='w')"
    assert (
        'pip install ".[torch]"'
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_episodes_in_batches_on_the_torch_ops_score_the_same(data):
    single, setup = load_model("tfs3d", settings=SMALL), Setup(episodes=2, shots=2)
    batched = BatchedFreeModel(Encoder(single.network, single.encoder.draws, torch_ops, torch_ops.converter("cpu")))
    assert evaluate(batched, data, setup).miou == pytest.approx(evaluate(single, data, setup).miou, abs=0.05)


def test_the_audit_catches_the_authors_seg_pn(shared, tmp_path):
    subprocess.run([sys.executable, "-B", shared / "episodes/unpack.py", tmp_path], check=True)
    report = audit(TrainedModel(golden_net(shared, "seg-pn")[0]), Dataset(tmp_path, "s3dis"), Setup(episodes=6))
    print(report)
    scores = [report.scores[name] for name in ("published", "slots changed", "uniform density")]
    assert scores == pytest.approx([67.9, 5.2, 24.9], abs=6)
    assert [name for name, leak in report.leaks.items() if leak.used] == ["slot", "density"]


def test_a_scan_in_batches_on_the_torch_ops_gets_the_same_labels(street):
    cloud, _, dabs = street
    one_by_one, batched = (
        Segmenter("tfs3d", settings=SMALL, device=each).fit(cloud, dabs) for each in ("cpu", "cpu:0")
    )
    assert (one_by_one.predict(cloud) == batched.predict(cloud)).mean() >= 0.995


@pytest.mark.parametrize("method", ["tfs3d", "seg-nn", "seg-pn"])
def test_a_tile_of_one_colour_is_scored_with_colour(method, data, tmp_path):
    """Two flat fields, far apart and each of one colour. The scan has colour, though no tile of it varies."""
    rng, size = np.random.default_rng(0), 30_000
    field = rng.random((size, 3)) * [30, 30, 0.1]
    xyz = np.concatenate([field, field + np.array([1000, 0, 0])])
    rgb = np.repeat(np.uint8([[220, 30, 30], [30, 30, 220]]), size, axis=0)
    labels = np.where(rng.random(2 * size) < 0.05, np.repeat([2, 6], size), -1)
    choices = {"settings": SMALL}
    if method == "seg-pn":
        choices = {"weights": tmp_path / "w"}
        train(Trainer(data, method, Setup(fold=1), SMALL), 1, tmp_path / "w")
    model = Segmenter(method, whole_points=size, **choices).fit(Cloud(xyz, rgb), labels)

    # One odd point makes each tile vary, and can change the scores of its own block only.
    speckled = rgb.copy()
    speckled[[0, size]] += 1
    uniform, varied = (model.predict_proba(Cloud(xyz, each)) for each in (rgb, speckled))
    with pytest.warns(FewpointWarning, match="lacks the examples' colour"):
        colourless = model.predict_proba(Cloud(xyz))
    assert np.isclose(uniform, varied, atol=1e-4).all(axis=1).mean() > 0.9
    assert np.isclose(uniform, colourless, atol=1e-4).all(axis=1).mean() < 0.5
    if method == "seg-nn":  # its prototypes hold the colours themselves, and nothing else tells the fields apart
        assert (model.classes_[uniform.argmax(axis=1)] == np.repeat([2, 6], size)).mean() > 0.75
