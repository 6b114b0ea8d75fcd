"""The torch ops and the trained networks."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_golden import blocks, episode, least_cosine  # noqa: F401

from fewpoint._utils import parallel
from fewpoint._utils.settings import configured
from fewpoint.methods.networks.config import PRESETS, TRAINED
from fewpoint.methods.networks.encoder import Blocks, Encoder
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.networks.trained import AttentionHead, Projection, TrainedNet
from fewpoint.ops import Stencil
from fewpoint.ops import torch as torch_ops
from fewpoint.ops.torch import dense, fused

seeds = st.integers(0, 2**31 - 1)


def golden_net(shared, name, wiring="released", device="cpu"):
    golden = np.load(shared / f"golden/{name}.npz")
    net = TrainedNet(configured(TRAINED[name], {"wiring": wiring}), golden, device)
    net.load_state_dict(
        {key: torch.tensor(golden[key]) for key in net.state_dict() if "num_batches" not in key}, strict=False
    )
    return net.eval(), golden


def random_blocks(seed, count, points=96, colour=True):
    rng = np.random.default_rng(seed)
    return [Blocks.of(rng.random((1, points, 3)), rng.random((1, points, 3)) if colour else None) for _ in range(count)]


@pytest.mark.parametrize(("name", "parameters"), [("tfs3d-t", 246_628), ("seg-pn", 242_148), ("taylorseg-pn", 265_639)])
def test_golden_values(shared, episode, name, parameters):  # noqa: F811
    net, golden = golden_net(shared, name)
    assert sum(each.numel() for each in net.parameters() if each.requires_grad) == parameters
    first, second, *queries = (blocks(episode, [i]) for i in range(4))
    with torch.no_grad():
        assert least_cosine(np.asarray(net.encoder(first, "unit").dense())[0, ::64], golden["unit.features"]) >= 0.9999
        scores = torch.stack(net([[first], [second]], episode["support_mask"][:, None], queries)).numpy()
    assert (np.abs(scores - golden["scores_released"]).max(-1) <= 0.01).mean() >= 0.995


@settings(max_examples=25)
@given(seeds, st.sampled_from(list(PRESETS)), st.integers(3, 120), st.integers(1, 7), st.booleans())
def test_the_two_backends_agree(seed, name, points, d, colour):
    network = configured(PRESETS[name], {"d": d, "levels": 2, "beta": 5})
    rng, draws = np.random.default_rng(seed), draw(network, seed)
    some = Blocks.of(rng.random((2, points, 3)), rng.random((2, points, 3)) if colour else None)
    # In float64 the torch side uses none of the kernels.
    oracle = Encoder(network, draws, torch_ops, lambda array: torch.tensor(array, dtype=torch.float64))(some, "xyz")
    ours, weights = Encoder(network, draws)(some, "xyz"), rng.random((2, points, 3), np.float32)
    assert least_cosine(ours.dense(), oracle.dense().numpy()) >= 0.9999
    assert least_cosine(ours.sums(weights), oracle.sums(torch.tensor(weights).double()).numpy()) >= 0.9999
    np.testing.assert_allclose(ours.lengths, oracle.lengths, rtol=2e-3)


def operation(name, seed, width, kernels):
    """An op as a function of its differentiable inputs, and those inputs."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        values = torch.randn(*shape, generator=generator)
        return values.double() if kernels is dense else values

    neighbours = torch.rand(2, 3, 7, generator=generator).argsort()[..., :4]
    links, codes, offsets, folded = (
        dense.Links(neighbours[..., 0], neighbours),
        normal(2, 3, 4, 6),
        normal(2, 3, 4, 3),
        normal(6, width),
    )
    points, centres, weight = normal(2, 7, width), normal(2, 3, width), normal(2, 3, 4)
    return {
        "pool": (lambda p, c: kernels.pool_edges(dense.Terms(p, links, c, folded, codes)), [points, centres]),
        "pool with a term": (
            lambda p, c, t, a: kernels.pool_edges(dense.Terms(p, links, c, folded, codes), t, a),
            [points, centres, normal(2, 3, 4, width), normal(2, 2, width)],
        ),
        "taylor": (
            lambda f, phase, power: kernels.taylor_term(f, codes, offsets, neighbours, phase, power, seed % 2 == 0),
            [normal(2, 7, width // 2), normal(4, width) / 4, normal(1).sigmoid() + 1.2],
        ),
        "interpolate": (
            lambda v, w, s, a: (kernels.interpolate(v, Stencil(neighbours, w), s, a),),
            [points, weight, normal(2, 3, 1), centres],
        ),
        "moments": (lambda v, w: kernels.interpolation_moments(v, Stencil(neighbours, w)), [points, weight]),
    }[name]


OPERATIONS = ["pool", "pool with a term", "taylor", "interpolate", "moments"]


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradients_pass_a_numerical_check(name):
    function, inputs = operation(name, 0, 6, dense)
    assert torch.autograd.gradcheck(function, [each.requires_grad_() for each in inputs])


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=12)
@given(seed=seeds, sixths=st.integers(1, 20))
def test_the_kernels_give_the_same_values_and_gradients(name, seed, sixths):
    results = []
    for kernels in (dense, fused):
        function, inputs = operation(name, seed, 6 * sixths, kernels)
        outputs = function(*(each.requires_grad_() for each in inputs))
        loss = sum((out * torch.arange(out.numel()).view(out.shape).cos()).sum() for out in outputs)
        results.append([each.detach().double() for each in (*outputs, *torch.autograd.grad(loss, inputs))])
    for expected, got in zip(*results, strict=True):
        torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item())


def test_a_training_taylorconv_is_its_batch_norms():
    """The level folds its norms into scales and shifts. Here they are applied as written."""
    torch.manual_seed(0)
    network = configured(TRAINED["taylorseg-pn"], {"d": 2, "levels": 1})
    net, seen = TrainedNet(network, draw(network, 0)), []
    net.level1.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    net.train().embed(random_blocks(0, 2))
    edges, fresh = torch_ops.ProjectedEdges(seen[0]), [torch.nn.BatchNorm1d(24) for _ in range(2)]
    phase = fresh[0](net.level1.phase(edges.offsets).flatten(0, 2)).relu().unflatten(0, (2, 48, 16))
    h = torch.nn.functional.pad(dense.take(edges.scaled, seen[0].neighbours), (0, 12))
    h = (h + (edges.offset_codes + dense.take(edges.colour_codes, seen[0].neighbours)).repeat_interleave(4, -1)) / 3
    fresh[1](((h - h.mean(2, keepdim=True)) * torch.cos(2 * torch.pi * phase)).flatten(0, 2))
    for folded, plain in zip((net.level1.phase_norm, net.level1.norm), fresh, strict=True):
        torch.testing.assert_close(folded.running_mean, plain.running_mean, atol=1e-4, rtol=1e-3)
        torch.testing.assert_close(folded.running_var, plain.running_var, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", TRAINED)
def test_with_the_paper_wiring_a_query_stands_alone(name):
    a, b, c, *supports = random_blocks(1, 7)
    masks, supports = np.random.default_rng(0).random((2, 2, 96)) < 0.4, [supports[:2], supports[2:]]

    def gap(wiring):
        torch.manual_seed(0)
        network = configured(TRAINED[name], {"wiring": wiring, "d": 3})
        net = TrainedNet(network, draw(network, 0)).eval()
        with torch.no_grad():
            for key, weight in net.head.named_parameters():
                weight *= 30 if key.startswith(("query", "key", "stats")) else 1  # or the attention starts out flat
            return (net(supports, masks, [a, b])[0] - net(supports, masks, [c, b, a])[2]).abs().max()

    assert gap("paper") < 1e-5
    assert name == "tfs3d-r" or gap("released") > 1e-5


@pytest.mark.parametrize(
    "change",
    [
        {"pull": 0},
        {"push": 0},
        {"linear_maps": 0},
        {"linear_maps": 3},
        {"pool": 8},
        {"power": "rbf"},
        {"sign": 0},
        {"levels": 2},
    ],
    ids=str,
)
def test_each_ablation_changes_the_scores_and_trains(change):
    support, query = random_blocks(2, 2)

    def scores(settings):
        torch.manual_seed(0)
        network = configured(TRAINED["taylorseg-pn"], {"d": 2} | settings)
        net = TrainedNet(network, draw(network, 0))
        (result,) = net([[support]], [[np.arange(96) < 40]], [query])
        result.square().mean().backward()
        assert net.level1.phase.weight.grad.abs().sum() > 0
        return result

    assert not torch.allclose(scores({}), scores(change), atol=1e-3)


def test_a_head_fits_another_encoder():
    project, head = Projection(40), AttentionHead("app")
    scores = head(project(torch.randn(3, 2, 500, 40)), torch.rand(3, 2, 500) < 0.5, project(torch.randn(4, 700, 40)))
    assert scores.shape == (4, 700, 4)
    scores.square().sum().backward()
    assert all(each.grad is not None for each in head.parameters())


@pytest.mark.parametrize("threads", [2, 3])
def test_features_are_the_same_on_any_number_of_threads(threads):
    network = configured(TRAINED["tfs3d-t"], {"d": 3})
    net, some = TrainedNet(network, draw(network, 0)).eval(), random_blocks(0, 6, points=2048)
    with torch_ops.one_thread(), parallel.threads(1):
        expected = torch.stack(net.embed(some))
    with parallel.threads(threads):
        assert torch.equal(torch.stack(net.embed(some)), expected)
