"""DGCNN and its heads against their literal forms, and their training from the command line."""

import copy
import json

import literal
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fewpoint
from fewpoint.benchmark import Dataset, Setup, audit, evaluate, load_model
from fewpoint.methods.networks.config import BASELINES, network_of
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.trained import TrainedNet
from fewpoint.methods.networks.trained.dgcnn import EdgeConvolution
from fewpoint.methods.networks.trained.metric_heads import PropagationHead
from fewpoint.ops.torch import graphs
from fewpoint.training import Trainer, train


def assert_close(ours, theirs, tolerance=2e-3):
    assert (ours - theirs).norm() <= tolerance * theirs.norm()


@given(st.integers(1, 150), st.integers(1, 70), st.integers(1, 64), st.booleans())
def test_the_nearest_features_are_the_nearest(n_points, width, k, has_twins):
    features = torch.as_tensor(np.random.default_rng(n_points).normal(size=(2, n_points, width)), dtype=torch.float32)
    features = features.round() if has_twins else features
    index, squared = graphs.nearest_features(features, min(k, n_points))
    every = (features[:, None] - features[:, :, None]).square().sum(-1)
    assert (index.sort().values.diff() > 0).all()
    assert torch.allclose(every.gather(2, index), squared, atol=1e-3)
    assert torch.allclose(squared.sort().values, every.sort().values[..., : index.shape[2]], atol=1e-3)


@pytest.mark.parametrize("kind", [torch.float32, torch.float64], ids=["kernels", "as on a GPU"])
@pytest.mark.parametrize("k", [1, 7, 20])
def test_an_edge_convolution_has_the_literal_values_gradients_and_statistics(k, kind):
    torch.manual_seed(k)
    ours = EdgeConvolution(9, k).to(kind)
    for norm in ours.first_norm, ours.second_norm:
        torch.nn.init.normal_(norm.weight)  # so that some are negative
        torch.nn.init.normal_(norm.bias)
    theirs = copy.deepcopy(ours)
    features, pull = torch.randn(3, 101, 9, dtype=kind, requires_grad=True), torch.randn(3, 101, 64, dtype=kind)
    results = []
    for module, out in (ours, ours(features)), (theirs, literal.edge_convolution(theirs, features)):
        gradients = torch.autograd.grad((out * pull).sum(), [features, *module.parameters()])
        results.append([out, *gradients, module.first_norm.running_var, module.second_norm.running_mean])
    for own, expected in zip(*results, strict=True):
        assert_close(own, expected)
    assert_close(ours.eval()(features), literal.edge_convolution(theirs.eval(), features))


def test_the_sparse_propagation_has_the_values_and_gradients_of_the_inverse():
    torch.manual_seed(0)
    features = (0.5 * torch.randn(6, 150, 8)).requires_grad_()
    support, queries, mask = features[:4].unflatten(0, (2, 2)), features[4:], torch.rand(2, 2, 150) < 0.3
    head, pull = PropagationHead(10, 30), torch.randn(2, 150, 3)
    ours, theirs = (
        torch.stack(head.scores(head.classes(support, mask), queries)),
        literal.mpti(support, mask, queries, 10, 30),
    )
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad((each * pull).sum(), features, retain_graph=True)[0] for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in BASELINES), ("protonet", {"distance": "euclidean"})]
)
def test_a_baseline_gives_the_literal_scores(name, settings):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    supports, queries = (Blocks.of(*rng.random((2, count, 256, 3))) for count in (4, 2))
    masks = (supports.xyz[..., 2] < 0.3).reshape(2, 2, -1)
    by_way = [[supports.select([2 * way + shot]) for shot in range(2)] for way in range(2)]
    episode = by_way, masks, [queries.select([slot]) for slot in range(2)]
    net = TrainedNet(network_of(name, settings), {})
    with torch.no_grad():
        for _ in range(20):  # so that the BatchNorms have statistics
            net.encoder(supports)
        ours = torch.stack(net.eval()(*episode))
        assert_close(ours, literal.baseline(net, supports, torch.as_tensor(masks), queries), 0.02)


@pytest.mark.filterwarnings("ignore:left out")
def test_an_encoder_is_pretrained_and_a_baseline_learns_from_it(cli, blocks_folder, tmp_path):
    common = "--data", blocks_folder, "--dataset", "s3dis", "--fold", 1
    report = json.loads(cli("train", *common, "--method", "dgcnn", "--steps", 3, "-o", "encoder", "--json").stdout)
    losses = np.genfromtxt(tmp_path / "encoder.csv", delimiter=",", skip_header=1)[:, 1]
    assert losses[-1] < losses[0]
    cli.refuses("train", *common, "--method", "protonet", "-o", "w", saying=["--encoder"])
    cli.refuses(
        "train", *common[:-1], 0, "--method", "mpti", "--encoder", "encoder", "-o", "w", saying=["fold 0 tests"]
    )

    data, setup = Dataset(blocks_folder, "s3dis"), Setup(fold=1, episodes=1)
    trainer = Trainer(data, "protonet", setup, {}, encoder=tmp_path / "encoder")
    assert train(trainer, 6, tmp_path / "w")["trained_on"] == report["trained_on"]
    model = load_model("protonet", weights=tmp_path / "w")
    assert evaluate(model, data, setup).miou > 40
    assert not audit(model, data, Setup(fold=1, ways=5, episodes=1)).leaks["slot"].used
    with pytest.raises(fewpoint.InputError, match="cannot segment a scan"):
        fewpoint.Segmenter("protonet", weights=tmp_path / "w").fit(np.eye(3), [0, 1, 1])
