"""`fewpoint reproduce` at a tiny size, and the networks as the papers print them."""

import csv
import json
import math
import subprocess
import time

import literal
import numpy as np
import pytest
import torch
from PIL import Image

from fewpoint.benchmark import Dataset, Setup
from fewpoint.methods.networks.config import network_of
from fewpoint.methods.networks.encoder import Blocks, open_encoder
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.trained import TrainedNet, weights
from fewpoint.reproduction.experiments import Catalogue
from fewpoint.reproduction.laboratory import Laboratory, Scale
from fewpoint.reproduction.running import Reproduction
from fewpoint.training import Trainer

EXPERIMENTS = Catalogue.read().experiments
TINY = {"d": 1, "levels": 1, "k": 2, "k_up": 2, "prototypes": 3, "links": 3, "gamma": 10}


@pytest.fixture(scope="module")
def tiny_blocks(tmp_path_factory):
    """Two folds of three classes. Each block is clutter, with a slab of one class in its own colour."""
    folder, rng = tmp_path_factory.mktemp("tiny"), np.random.default_rng(0)
    names = ["clutter", *"abcdef"]
    (folder / "dataset.json").write_text(
        json.dumps({"name": "s3dis", "classes": names, "folds": [names[1:4], names[4:]]})
    )
    colours = np.indices((2, 2, 2)).reshape(3, -1).T * 255
    for code in range(1, 7):
        for number in range(14):
            xyz = rng.random((2048, 3))
            inside = np.abs(xyz[:, 2] - rng.uniform(0.2, 0.8)) < 0.15
            points = np.c_[xyz + np.array([code, 0, 0]), np.where(inside[:, None], colours[code], 128), inside * code]
            np.save(folder / f"room{number}_block_{code}.npy", points)
    return folder


@pytest.fixture(scope="module")
def laboratory(tiny_blocks, tmp_path_factory):
    return Laboratory(Dataset(tiny_blocks), Scale(steps=1, episodes=1, settings=TINY), tmp_path_factory.mktemp("work"))


@pytest.mark.filterwarnings("ignore:the printed figures")
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs(name, laboratory, tmp_path):
    experiment = EXPERIMENTS[name]
    cells = Reproduction(name, laboratory, "published", [0], tmp_path, overwrite=False).run()
    assert len(cells) == len(experiment.rows) * len(experiment.columns)
    assert {cell.row for cell in cells if not cell.ours} <= {"DGCNN", "BFG", "2CBR", "PAP3D"}
    assert all(0 <= value < math.inf for cell in cells for value in cell.ours.values())
    assert any(value > 0 for cell in cells for value in cell.ours.values())
    with (tmp_path / f"{name}.csv").open() as sheet:
        means = [line for line in csv.DictReader(sheet) if line["fold"] == "mean"]
    assert [float(line["ours"] or -1) for line in means] == pytest.approx(
        [cell.ours.get(0, -1) for cell in cells], 1e-3
    )
    assert len(Image.open(tmp_path / f"{name}.png").getcolors(10**6)) > 10


def test_the_command_lists_resumes_after_a_kill_and_covers_both_folds(cli, tiny_blocks, tmp_path):
    assert "tfs3d-table-4" in cli("reproduce").stdout
    arguments = ["reproduce", "tfs3d-table-9", "--data", tiny_blocks, "--episodes", 1, "--steps", 5, "--json"]
    arguments += [each for name, value in TINY.items() for each in ("--set", f"{name}={value}")]
    with subprocess.Popen(cli.line(*arguments), cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (trained := list(tmp_path.glob("reproduced/work/*training*.json"))):
            time.sleep(0.01)
        process.kill()
    before = trained[0].stat().st_mtime_ns
    cells = json.loads(cli(*arguments).stdout)["tfs3d-table-9"]["cells"]
    assert trained[0].stat().st_mtime_ns == before
    assert [list(cell["ours"]) for cell in cells] == [["0", "1"]] * 4
    assert cells[2]["printed"] == [51.42, 54.94]
    assert cells[1]["ours"] != cells[3]["ours"], "colour counts"
    cli.refuses(*arguments, "--seed", 1, saying=["tfs3d-table-9.csv", "--overwrite"])
    cli.refuses("reproduce", "table-99", "--data", tiny_blocks, saying=["table-99"])


@pytest.mark.parametrize(("method", "count"), [("tfs3d-t*", 157_528), ("seg-pn", 242_148), ("taylorseg-pn", 265_639)])
def test_the_counts_of_parameters(method, count):
    network = network_of(method, {})
    assert weights.count_parameters(TrainedNet(network, draw(network, 0))) == count


@pytest.mark.parametrize("method", ["tfs3d", "seg-nn", "taylorseg-nn", "taylorseg-pn"])
def test_the_printed_form_follows_the_printed_equations(method):
    network = network_of(method, {"form": "paper", "d": 3, "levels": 1, "theta": 4})
    draws, blocks = draw(network, 0), Blocks.of(*np.random.default_rng(0).random((2, 1, 64, 3)))
    net = TrainedNet(network, draws).eval() if method == "taylorseg-pn" else None
    encoder = net.encoder if net else open_encoder(network, draws, "cpu")
    with torch.no_grad():
        fine, coarse = encoder.descend(blocks, "unit")
        expected = literal.printed_level(
            network, draws, blocks, torch.as_tensor(coarse.position)[0], net and net.level1
        )
    assert list(network.branches) == ["unit"]
    for stage, features in zip((fine, coarse), expected, strict=True):
        assert torch.allclose(torch.as_tensor(stage.features)[0], features.float(), atol=2e-3)


def test_delta_is_a_variance():
    frequencies = draw(network_of("tfs3d", {"form": "paper", "delta": 0.04, "d": 100}), 0)["unit.v_position"]
    assert np.mean(frequencies**2) == pytest.approx(0.04, rel=0.15)


def test_as_printed_taylorconv_and_app_take_turns_to_learn(tiny_blocks):
    trainer = Trainer(Dataset(tiny_blocks), "taylorseg-pn", Setup(), {"form": "paper", "d": 1, "levels": 1, "k": 4})
    for step, learning in enumerate([{"level1"}, {"project", "head"}] * 2):
        before = {name: each.clone() for name, each in trainer.net.named_parameters()}
        trainer.step(step)
        changed = {name for name, each in trainer.net.named_parameters() if not each.equal(before[name])}
        assert {name.partition(".")[0] for name in changed} == learning
