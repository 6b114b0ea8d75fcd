"""The networks against the values of their authors' code."""

import numpy as np
import pytest

from fewpoint.methods.networks.config import PRESETS
from fewpoint.methods.networks.encoder import Blocks, Encoder
from fewpoint.methods.networks.prototypes import add_sums, class_sums, episode_labels, log_scores
from fewpoint.ops import cpu

FREE = ["tfs3d", "seg-nn", "taylorseg-nn"]


@pytest.fixture(scope="module")
def episode(shared):
    return dict(np.load(shared / "golden/episode.npz"))


def blocks(episode, which):
    return Blocks(*(episode[name][which].astype(np.float32) for name in Blocks._fields))


def least_cosine(a, b):
    return (np.vecdot(a, b.astype(float)) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b.astype(float), axis=-1)).min()


def test_centres(episode):
    assert (cpu.farthest_points(blocks(episode, [0]).unit, 1024)[0] == episode["centres1"]).all()
    # The encoder relies on this: later levels keep the first half.
    assert (episode["centres2"] == np.arange(512)).all()


@pytest.mark.parametrize("name", FREE)
@pytest.mark.parametrize("branch", ["unit", "xyz"])
def test_features(shared, episode, name, branch):
    golden = np.load(shared / f"golden/{name}.npz")
    encoder = Encoder(PRESETS[name], golden)
    stages = encoder.descend(blocks(episode, [0]), branch)
    for level, stage in enumerate(stages):
        assert least_cosine(stage.features[0, :8], golden[f"{branch}.level{level}"]) >= 0.9999
    assert least_cosine(encoder.decode(stages).dense()[0, ::64], golden[f"{branch}.features"]) >= 0.9999


@pytest.mark.parametrize("name", FREE)
def test_scores(shared, episode, name):
    golden, network = np.load(shared / f"golden/{name}.npz"), PRESETS[name]
    encoder = Encoder(network, golden)
    membership = np.eye(3, dtype=np.float32)[episode["support_mask"] * [[1], [2]]]
    prototypes = add_sums({}, class_sums(encoder.branches(blocks(episode, [0, 1])), membership))
    scores = log_scores(network, encoder.branches(blocks(episode, [2, 3])), prototypes)
    assert (np.abs(scores - golden["log_scores"]).max(-1) <= 0.01).mean() >= 0.995


def test_points_unlike_every_prototype_go_to_the_background():
    scores = np.float32([[[-90, -40, -30], [-90, -10, -30]]])
    assert episode_labels(PRESETS["tfs3d"], scores).tolist() == [[0, 1]]
