"""The pre-trained baselines beside their literal forms, on 2-way 1-shot episodes: `python baselines.py`."""

import sys
from pathlib import Path

import numpy as np
import torch
from common import heading, row, seconds

from fewpoint._utils import parallel
from fewpoint.methods.networks.config import BASELINES
from fewpoint.methods.networks.encoder import Blocks
from fewpoint.methods.networks.trained import TrainedNet

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import literal


def compare(name, is_training):
    """The seconds of fewpoint's form, and of the literal one."""
    rng = np.random.default_rng(0)
    supports, queries = (Blocks.of(*rng.random((2, 2, 2048, 3))) for _ in range(2))
    masks = supports.xyz[:, None, :, 2] < 0.3
    net = TrainedNet(BASELINES[name], {}).train(is_training)

    def ours():
        by_way = [[supports.select([way])] for way in range(2)]
        return torch.stack(net(by_way, masks, [queries.select([slot]) for slot in range(2)]))

    def run(form):
        with torch.set_grad_enabled(is_training), parallel.threads():
            scores = form()
            if is_training:
                scores.logsumexp(-1).mean().backward()

    forms = ours, lambda: literal.baseline(net, supports, torch.as_tensor(masks), queries)
    for form in forms:
        run(form)
    return [seconds(run, form, repeats=3) for form in forms]


def main():
    heading("baseline", "episodes a second", "times as fast", "a training step, s", "times as fast")
    for name in "protonet", "mpti", "attmpti", "dgcnn-quest":
        (ours, theirs), (our_step, their_step) = compare(name, False), compare(name, True)
        row(name, f"{1 / ours:.1f}", f"{theirs / ours:.1f}", f"{our_step:.2f}", f"{their_step / our_step:.1f}")


if __name__ == "__main__":
    main()
