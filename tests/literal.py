"""The baselines and the printed rules in plain PyTorch, as they are defined, on the real modules' weights."""

import math

import torch
from torch.nn import functional


def gathered(values, index):
    """B x m x k x C."""
    return values[torch.arange(len(values))[:, None, None], index]


def edge_convolution(module, features):
    squares = features.square().sum(-1)
    closeness = 2 * features @ features.mT - squares[:, None] - squares[..., None]
    near = gathered(features, closeness.topk(module.k).indices)
    centre = features[:, :, None].expand_as(near)
    edges = torch.cat([near - centre, centre], -1).flatten(0, 2)
    for layer, norm in (module.first, module.first_norm), (module.second, module.second_norm):
        edges = functional.leaky_relu(norm(layer(edges)), 0.2)
    return edges.unflatten(0, near.shape[:3]).max(2).values


def layers(module, features, activations):
    rows = features.flatten(0, 1)
    for layer, norm, activation in zip(module.maps, module.norms, activations, strict=True):
        rows = activation(norm(layer(rows)))
    return rows.unflatten(0, features.shape[:2])


def dgcnn(encoder, blocks):
    features = torch.cat([torch.as_tensor(each) for each in (blocks.xyz, blocks.rgb, blocks.unit)], -1)
    outputs = []
    for module in encoder.backbone.convolutions:
        features = edge_convolution(module, features)
        outputs.append(features)
    deep = layers(encoder.backbone.layers, torch.cat(outputs, -1), [torch.nn.LeakyReLU(0.2)] * 2)
    mapped = encoder.map(deep)
    if encoder.attends:
        query, key, value = mapped.chunk(3, -1)
        mapped = functional.dropout((query @ key.mT / 8).softmax(-1), 0.1, encoder.training) @ value
    return torch.cat([outputs[0], mapped, layers(encoder.learner, deep, [torch.relu, torch.nn.Identity()])], -1)


def protonet(support, mask, queries, distance):
    """Ways x shots x n x C supports, their masks, and Q x n x C queries."""
    inside, outside = ((support * each[..., None]).sum(2) / each.sum(2, keepdim=True) for each in (mask, ~mask))
    prototypes = torch.cat([outside.mean((0, 1))[None], inside.mean(1)])
    if distance == "cosine":
        return 10 * functional.cosine_similarity(queries[:, :, None], prototypes, dim=-1)
    return -(queries[:, :, None] - prototypes).square().sum(-1)


def cluster_means(features, count):
    if len(features) <= count:
        return features
    picked = [0]
    gaps = torch.full((len(features),), math.inf)
    while len(picked) < count:
        gaps = torch.minimum(gaps, (features - features[picked[-1]]).detach().square().sum(1))
        picked.append(int(gaps.argmax()))
    owner = torch.cdist(features, features[picked]).argmin(1)
    return torch.stack([features[owner == number].mean(0) for number in range(count)])


def mpti(support, mask, queries, n_prototypes=100, n_links=200):
    members = [support[~mask], *(way[inside] for way, inside in zip(support, mask, strict=True))]
    prototypes = [cluster_means(each, n_prototypes) for each in members]
    nodes = torch.cat([*prototypes, queries.flatten(0, 1)])
    squares = nodes.square().sum(1)
    squared = squares + squares[:, None] - 2 * nodes @ nodes.T
    nearest = squared.topk(n_links + 1, largest=False)
    weights = torch.zeros_like(squared).scatter(1, nearest.indices, torch.exp(-nearest.values / 2))
    weights = (weights + weights.T) * (1 - torch.eye(len(nodes)))
    scale = (weights.sum(1) + 2.2e-16).rsqrt()
    classes = torch.cat([torch.full((len(each),), number) for number, each in enumerate(prototypes)])
    seeds = functional.pad(functional.one_hot(classes), (0, 0, 0, len(nodes) - len(classes))).to(nodes.dtype)
    spread = torch.linalg.inv(torch.eye(len(nodes)) - 0.99 * scale[:, None] * weights * scale) @ seeds
    return spread[len(classes) :].unflatten(0, queries.shape[:2])


def baseline(net, supports, mask, queries):
    """From `Blocks` of ways x shots supports, and of queries."""
    support, query = (dgcnn(net.encoder, blocks) for blocks in (supports, queries))
    if net.network.has_attention:
        return net.head(net.project(support).unflatten(0, mask.shape[:2]), mask, net.project(query))
    support = support.unflatten(0, mask.shape[:2])
    if net.network.head == "protonet":
        return protonet(support, mask, query, net.network.distance)
    return mpti(support, mask, query, net.network.prototypes, net.network.links)


def printed_level(network, draws, blocks, centres, learned):
    """The features of level 0 and of level 1 under form=paper, for one block and those positions of its centres."""
    p, rgb = torch.as_tensor(blocks.unit[0]), torch.as_tensor(blocks.rgb[0])
    width = 12 * network.d

    def embedded(values):
        angles = 2 * math.pi * values[..., None] * network.theta ** (torch.arange(1, network.d + 1) / network.d)
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def encoded(values, frequencies):
        angles = 2 * math.pi * values[..., None] * torch.as_tensor(frequencies, dtype=torch.float32)
        return torch.cat([angles.sin(), angles.cos()], -1).flatten(-2)

    def e1(values):
        return encoded(values, [1 / (2 * math.pi)] * (width // values.shape[-1] // 2))

    f = 0.8 * embedded(p) + 0.2 * embedded(rgb)
    j = torch.cdist(centres, p).topk(network.k, largest=False).indices
    c = j[:, :1].expand_as(j)
    x = torch.cat([f[c], f[j]], -1)
    dp, drgb = (change / (change.std() + 1e-5) for change in (p[j] - p[c], rgb[j] - rgb[c]))
    if network.rule == "modulated":
        ep, ec = encoded(dp, draws["unit.v_position"]), encoded(drgb, draws["unit.v_colour"])
        y = 0.8 * (x + ep) * ep + 0.2 * (x + ec) * ec
        return f, functional.gelu(y.amax(1) + y.mean(1))

    h = (x + e1(dp) + e1(rgb[j])) / 3

    def pooled(name, term):
        y = h @ torch.cos(2 * math.pi * torch.as_tensor(draws[name])[:, None] * torch.arange(width)).float()
        return functional.leaky_relu(((y - y.mean()) / (y.std() + 1e-6) + term).amax(1), 0.1)

    if network.rule == "low":
        return f, pooled("v", 0)
    geometry = torch.cat([p[c], p[j], dp], -1)
    term = h * torch.cos(2 * math.pi * e1(geometry))
    if learned:
        g = (h - h[:, :1]).flatten(0, 1) * torch.cos(
            2 * math.pi * learned.phase_norm(learned.phase(geometry.flatten(0, 1))).relu()
        )
        term = learned.norm(g.sign() * (g.abs() + 1e-6) ** learned.power).relu().view_as(h)
    return f, pooled("v", 0) + pooled("w", term)
