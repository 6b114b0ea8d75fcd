"""The golden episode, with all four blocks encoded afresh, beside the plain PyTorch yardstick.

`python networks.py` times the CPU. `python networks.py cuda` times a GPU.
`python networks.py trained tfs3d-t` times one trained network.
"""

import sys
import tempfile
from functools import partial

import numpy as np
from common import SHARED, heading, load_shared, measure_process, row, seconds, unpack_s3dis

from fewpoint._utils import parallel
from fewpoint.benchmark import Block, Dataset, Setup, Task
from fewpoint.benchmark.evaluation import Trial, evaluate
from fewpoint.benchmark.network_models import GPU_BATCH, BatchedFreeModel, FreeModel
from fewpoint.methods.networks.config import PRESETS, TRAINED
from fewpoint.methods.networks.encoder import open_encoder

FREE = ("tfs3d", "seg-nn", "taylorseg-nn")


def golden_task():
    episode = np.load(SHARED / "golden/episode.npz")
    blocks = [Block(xyz, rgb) for xyz, rgb in zip(episode["xyz"], episode["rgb"], strict=True)]
    return Task([blocks[:1], blocks[1:2]], [[mask] for mask in episode["support_mask"]], blocks[2:])


def golden_encoder(name, device="cpu"):
    return open_encoder(PRESETS[name], np.load(SHARED / f"golden/{name}.npz"), device)


def agrees(ours, theirs):
    return (np.abs(np.asarray(ours) - theirs).max(-1) <= 0.01).mean() >= 0.995


def training_free(plain, task):
    heading("network", "plain.py, s", "episodes/s, 1 thread", "2 threads", "times as fast", "peak MB")
    for name in FREE:
        model, times = FreeModel(golden_encoder(name)), {}
        assert agrees(model.log_scores(task), plain.scores(name))
        yardstick = seconds(plain.scores, name, repeats=3)
        for count in (1, 2):
            with parallel.threads(count):
                times[count] = seconds(model.predict, task, repeats=15)
        peak = measure_process([sys.executable, __file__, name])[1]
        rates = (f"{1 / each:.1f}" for each in times.values())
        row(name, f"{yardstick:.2f}", *rates, f"{yardstick / times[2]:.0f}", f"{peak:.0f}")


def trained(plain, task, names=("tfs3d-t", "seg-pn", "taylorseg-pn")):
    import torch

    from fewpoint.benchmark.trained import TrainedModel
    from fewpoint.methods.networks.trained import TrainedNet
    from fewpoint.training import Trainer

    heading("network", "plain.py, s", "episodes/s", "times as fast", "training step, s", "over plain.py's inference")
    with tempfile.TemporaryDirectory() as scratch, parallel.threads(2):
        data = Dataset(unpack_s3dis(scratch), "s3dis")
        for name in names:
            golden = np.load(SHARED / f"golden/{name}.npz")
            net = TrainedNet(TRAINED[name], golden).eval()
            net.load_state_dict(
                {key: torch.tensor(golden[key]) for key in net.state_dict() if key in golden}, strict=False
            )
            model, trainer = TrainedModel(net, wiring="released"), Trainer(data, name, Setup(), {})
            assert agrees(torch.stack(model.scores([task])[0]), plain.scores(name))
            jobs = partial(plain.scores, name), partial(model.predict, task), partial(trainer.step, 0)
            yardstick, ours, step = np.median([[seconds(job, repeats=5) for job in jobs] for _ in range(5)], axis=0)
            row(
                name,
                f"{yardstick:.2f}",
                f"{1 / ours:.1f}",
                f"{yardstick / ours:.1f}",
                f"{step:.3f}",
                f"{step / yardstick:.2f}",
            )


def harness(plain, task):
    """The benchmark's time for uncached episodes, over the network's own on the same tasks."""
    heading("network", "the harness adds")
    with tempfile.TemporaryDirectory() as scratch:
        trial = Trial(Dataset(unpack_s3dis(scratch), "s3dis"), Setup(episodes=3))
        tasks = [trial.episode(plan).task for plan in trial.plans]
        for name in FREE[:2]:
            model = FreeModel(golden_encoder(name))
            pairs = [
                (Trial(trial.data, trial.setup).run(model).seconds, seconds(parallel.each, model.predict, tasks))
                for _ in range(7)
            ]
            row(name, f"{np.median([whole / own for whole, own in pairs]) - 1:.1%}")


def on_gpu(device):
    """Distinct episodes of the S3DIS sample. `tests/test_gpu.py` checks the golden values there."""
    from unittest.mock import patch

    import torch

    from fewpoint.benchmark.trained import TrainedModel
    from fewpoint.ops.torch import dense, dispatch
    from fewpoint.training import Trainer

    print(torch.cuda.get_device_name(device))
    heading("network", "episodes/s", "without Triton", "with drawing and scoring", "peak GB", "training step, ms")
    with tempfile.TemporaryDirectory() as scratch:
        data = Dataset(unpack_s3dis(scratch), "s3dis")
        trial = Trial(data, Setup())
        tasks = [trial.episode(plan).task for plan in trial.plans[:: len(trial.plans) // GPU_BATCH][:GPU_BATCH]]

        def answer(model):
            return list(model.predict_batch(tasks))

        for name in (*FREE, "tfs3d-t", "seg-pn", "taylorseg-pn"):
            if name in FREE:
                model, step = BatchedFreeModel(golden_encoder(name, device)), ""
            else:
                trainer = Trainer(data, name, Setup(), {}, device)
                step = f"{1000 * seconds(trainer.step, 0, repeats=15):.0f}"
                model = TrainedModel(trainer.net.eval())
            torch.cuda.reset_peak_memory_stats(device)
            ours, peak = seconds(answer, model, repeats=7), torch.cuda.max_memory_allocated(device)
            with patch.object(dispatch, "for_values", lambda values: dense):
                plain = seconds(answer, model, repeats=3)
            rates = len(tasks) / ours, len(tasks) / plain, len(trial.plans) / evaluate(model, data).seconds
            row(name, *(f"{rate:.0f}" for rate in rates), f"{peak / 1e9:.1f}", step)


if __name__ == "__main__":
    choice = sys.argv[1] if sys.argv[1:] else "all"
    if choice in FREE:  # alone in a process, for its memory
        seconds(FreeModel(golden_encoder(choice)).predict, golden_task(), repeats=10)
    elif choice.startswith("cuda"):
        on_gpu(choice)
    else:
        import torch

        torch.set_num_threads(2)
        for part in (training_free, trained, harness):
            if choice in ("all", part.__name__):
                part(load_shared("golden/plain.py"), golden_task(), *filter(None, [sys.argv[2:]]))
