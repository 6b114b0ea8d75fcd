"""How far a class's prototype is from that class's points in a query, before and after the head adjusts it.

Each vector is standardised, since the head's LayerNorm changes its scale, and a softmax makes it a distribution over
the channels. The divergence is Kullback and Leibler's, from the query's mean feature to the prototype.
"""

from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fewpoint.benchmark import Dataset, Setup
from fewpoint.benchmark.evaluation import Trial
from fewpoint.benchmark.network_models import stacked


@torch.no_grad()
def divergences(model: Any, data: Dataset, setup: Setup) -> dict[str, float]:
    """In nats, as the mean over the classes that each query of each episode holds."""
    trial, net = Trial(data, setup), model.net
    pairs = []
    for plan in trial.plans:
        task, _, truth, _ = trial.episode(plan)
        features = iter(net.embed([stacked([block]) for block in chain(*task.supports, task.queries)]))
        supports, queries = [[next(features) for _ in way] for way in task.supports], list(features)
        masks = [[torch.as_tensor(mask, device=net.device) for mask in way] for way in task.masks]
        classes = net.classes(supports, masks)
        for query, labels, adjusted in zip(queries, truth, net.head.adjust(classes, queries), strict=True):
            for way in np.unique(labels[labels > 0]).tolist():
                mean = query[torch.as_tensor(labels == way, device=net.device)].mean(0)
                pairs.append([_divergence(mean, each[way]) for each in (classes.prototypes, adjusted)])
    before, after = np.mean(pairs, axis=0).tolist()
    return {"divergence_before": before, "divergence_after": after}


def _divergence(one: torch.Tensor, other: torch.Tensor) -> float:
    log_one, log_other = (functional.layer_norm(each, each.shape).log_softmax(0) for each in (one, other))
    return float((log_one.exp() * (log_one - log_other)).sum())
