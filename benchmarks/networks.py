"""The golden episode, with all four blocks encoded afresh, beside the plain PyTorch yardstick."""

import sys

import numpy as np
from common import SHARED, heading, load_shared, measure_process, row, seconds

from fewpoint import parallel
from fewpoint.networks.config import PRESETS
from fewpoint.networks.encoder import Blocks, Encoder
from fewpoint.networks.prototypes import class_sums, log_scores


def episode_runner(name):
    episode, network = dict(np.load(SHARED / "golden/episode.npz")), PRESETS[name]
    encoder = Encoder(network, np.load(SHARED / f"golden/{name}.npz"))
    blocks = [Blocks(*(episode[key][[i]].astype(np.float32) for key in Blocks._fields)) for i in range(4)]
    membership = np.eye(3, dtype=np.float32)[episode["support_mask"] * [[1], [2]]]

    def support(i):
        return {b: class_sums(encoder(blocks[i], b), b, membership[[i]])[0] for b in network.branches}

    def run():
        first, second = parallel.each(support, [0, 1])
        prototypes = {branch: first[branch] + second[branch] for branch in first}
        return parallel.each(
            lambda block: log_scores(network, {b: encoder(block, b) for b in first}, prototypes), blocks[2:]
        )

    return run


def main():
    import torch

    torch.set_num_threads(2)
    plain = load_shared("golden/plain.py")
    heading("network", "plain.py, s", "episodes/s, 1 thread", "2 threads", "times as fast", "peak MB")
    for name in ("tfs3d", "seg-nn", "taylorseg-nn"):
        run, times = episode_runner(name), {}
        assert (np.abs(np.concatenate(run()) - plain.scores(name)).max(-1) <= 0.01).mean() >= 0.995
        yardstick = seconds(lambda name=name: plain.scores(name), 3)
        for count in (1, 2):
            with parallel.threads(count):
                times[count] = seconds(run, 15)
        peak = measure_process([sys.executable, __file__, name])[1]
        rates = (f"{1 / each:.1f}" for each in times.values())
        row(name, f"{yardstick:.2f}", *rates, f"{yardstick / times[2]:.0f}", f"{peak:.0f}")


if __name__ == "__main__":
    if sys.argv[1:]:  # alone in a process, for its memory
        seconds(episode_runner(sys.argv[1]), 10)
    else:
        main()
