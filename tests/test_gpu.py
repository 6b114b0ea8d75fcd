"""The Triton kernels: on the GPU if there is one, and otherwise under Triton's interpreter."""

import importlib.util

import numpy as np
import pytest
import torch
from conftest import require
from hypothesis import given, settings
from hypothesis import strategies as st
from test_golden import FREE, blocks, episode, least_cosine  # noqa: F401
from test_ops import points, seeds
from test_trained import golden_net

from fewpoint import Segmenter
from fewpoint._utils.settings import configured
from fewpoint.benchmark import Block, Dataset, Setup, Task
from fewpoint.benchmark.network_models import BatchedFreeModel
from fewpoint.methods.networks.config import PRESETS, TRAINED
from fewpoint.methods.networks.encoder import Blocks, Encoder, open_encoder
from fewpoint.methods.networks.levels import draw
from fewpoint.ops import cpu
from fewpoint.ops import torch as torch_ops
from fewpoint.ops.torch import dispatch
from fewpoint.training import Trainer, train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu:0"
on_a_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
convert = torch_ops.converter(DEVICE)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    require(importlib.util.find_spec("triton"), "Triton")
    from fewpoint.ops.torch import gpu

    if DEVICE != "cuda":
        monkeypatch.setattr(dispatch, "for_values", lambda values: gpu)
    assert dispatch.for_values(convert(np.zeros(1))) is gpu


@pytest.mark.parametrize("count", [1, 7, 150, 600])
def test_sampling_picks_as_the_cpu_does(count):
    position, picks = points(np.random.default_rng(count), count, ties=True), min(max(count // 2, 1), 70)
    assert np.array_equal(
        torch_ops.farthest_points(convert(position), picks).cpu(), cpu.farthest_points(position, picks)
    )


@settings(max_examples=8)
@given(seeds, st.integers(1, 3000), st.integers(1, 24), st.booleans())
def test_nearest_finds_the_k_smallest_distances(seed, count, k, ties):
    rng, k = np.random.default_rng(seed), min(k, count)
    queries, position = points(rng, 3, ties), points(rng, count, ties)
    index, squared = (each.cpu().numpy() for each in torch_ops.nearest(convert(queries), convert(position), k))
    every = ((queries[:, :, None] - position[:, None]) ** 2).sum(-1)
    np.testing.assert_allclose(np.sort(squared), np.sort(every)[..., :k], atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(every, index, -1), squared, atol=1e-6)
    assert (np.diff(np.sort(index)) > 0).all()


@pytest.mark.parametrize(
    ("name", "count", "colour", "changes"),
    [
        ("tfs3d", 37, True, {}),
        ("tfs3d", 5, False, {"colour_term": "paper"}),
        ("seg-nn", 11, False, {}),
        ("taylorseg-nn", 37, True, {}),
    ],
)
def test_an_encoder_gives_the_cpus_features(name, count, colour, changes):
    network = configured(PRESETS[name], {"d": 3, "levels": 2, "beta": 5, "k": 4, "k_up": 3} | changes)
    rng, draws = np.random.default_rng(count), draw(network, 0)
    some = Blocks.of(rng.random((2, count, 3)), rng.random((2, count, 3)) if colour else None)
    ours, expected = open_encoder(network, draws, DEVICE)(some, "xyz"), Encoder(network, draws)(some, "xyz")
    weights, vectors = rng.random((2, count, 3), np.float32), rng.random((3, sum(network.widths)), np.float32)
    for got, wanted in [
        (ours.dense(), expected.dense()),
        (ours.lengths, expected.lengths),
        (ours.sums(convert(weights)), expected.sums(weights)),
        (ours.dot(convert(vectors)), expected.dot(vectors)),
    ]:
        np.testing.assert_allclose(got.cpu(), wanted, atol=1e-4 * np.abs(wanted).max())


@on_a_gpu
@pytest.mark.parametrize("name", FREE)
def test_golden_values(shared, episode, name):  # noqa: F811
    golden = np.load(shared / f"golden/{name}.npz")
    encoder = open_encoder(PRESETS[name], golden, DEVICE)
    for branch, features in encoder.branches(blocks(episode, [0])).items():
        assert least_cosine(features.dense()[0, ::64].cpu().numpy(), golden[f"{branch}.features"]) >= 0.9999
    first, second, *queries = map(Block, episode["xyz"], episode["rgb"])
    task = Task([[first], [second]], episode["support_mask"][:, None], queries)
    scores, again = (torch.cat(BatchedFreeModel(encoder).log_scores([task] * 3)).cpu().numpy() for _ in range(2))
    assert (np.abs(scores[-2:] - golden["log_scores"]).max(-1) <= 0.01).mean() >= 0.995
    assert np.array_equal(scores, again)


@on_a_gpu
@pytest.mark.parametrize("name", ["tfs3d-t", "seg-pn", "taylorseg-pn"])
def test_trained_golden_values(shared, episode, name):  # noqa: F811
    net, golden = golden_net(shared, name, device=DEVICE)
    first, second, *queries = (blocks(episode, [i]) for i in range(4))
    with torch.no_grad():
        scores = torch.stack(net([[first], [second]], episode["support_mask"][:, None], queries)).cpu().numpy()
    assert (np.abs(scores - golden["scores_released"]).max(-1) <= 0.01).mean() >= 0.995


@on_a_gpu
@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("method", [*PRESETS, *TRAINED])
def test_a_scan_gets_the_cpus_labels(method, street, blocks_folder, tmp_path):
    (cloud, _, dabs), weights = street, tmp_path / "net.weights" if method in TRAINED else None
    if weights:
        train(Trainer(Dataset(blocks_folder, "s3dis"), method, Setup(), {}, DEVICE), 3, weights)
    here, there = (Segmenter(method, weights=weights, device=device).fit(cloud, dabs) for device in ("cpu", DEVICE))
    assert (here.predict(cloud) == there.predict(cloud)).mean() >= 0.995
