"""mIoU on the benchmark samples, 2-way: `python episodes.py WORK DATASET METHOD[:STEPS] ...`

WORK keeps the blocks and the weights. A method with steps is trained on each fold, in both ways. Set EPISODES and
SHOTS in the environment to change the episodes for each pair of classes (100) and the shots (1).
"""

import os
import sys
import warnings
from pathlib import Path

from common import SHARED, heading, row, unpack_s3dis

from fewpoint.benchmark import Dataset, Setup, audit, evaluate, load_model
from fewpoint.benchmark.datasets import SPECS

SIZE = {"episodes": int(os.environ.get("EPISODES", 100)), "shots": int(os.environ.get("SHOTS", 1))}


def dataset(work, name):
    folder = work / name
    if not folder.exists() and name == "s3dis":
        unpack_s3dis(folder)
    elif not folder.exists():
        from fewpoint.benchmark.prepare import prepare, rooms_of_scans

        ids = {code: code for code in range(len(SPECS[name].classes))}
        prepare(
            rooms_of_scans(sorted(SHARED.glob("episodes/scannet-rooms/*.laz")), ids),
            SPECS[name],
            folder,
            least_points=300,
        )
    return Dataset(folder, name)


def trained_model(work, data, method, steps, setup):
    from fewpoint.training import Trainer, train

    wiring = "released" if setup.protocol == "published" and method != "tfs3d-r" else "paper"
    path = work / f"{data.spec.name}-{method}-{setup.protocol}-{setup.fold}-{steps}.weights"
    if not path.exists():
        train(Trainer(data, method, Setup(fold=setup.fold, protocol=setup.protocol), {"wiring": wiring}), steps, path)
    return load_model(method, data, weights=path)


def main(work, name, *methods):
    warnings.simplefilter("ignore")
    data = dataset(Path(work), name)
    heading("method", "protocol", "fold 0", "fold 1", "slots changed")
    for method, _, steps in (each.partition(":") for each in methods):
        for protocol in os.environ.get("PROTOCOLS", "published fair").split():
            scores, moved = [], []
            for fold in (0, 1):
                setup = Setup(fold=fold, protocol=protocol, **SIZE)
                model = (
                    trained_model(Path(work), data, method, int(steps), setup) if steps else load_model(method, data)
                )
                scores.append(f"{evaluate(model, data, setup).miou:.1f}")
                if steps and protocol == "published":
                    moved.append(f"{audit(model, data, Setup(fold=fold, episodes=4)).scores['slots changed']:.1f}")
            row(method, protocol, *scores, " / ".join(moved))


if __name__ == "__main__":
    main(*sys.argv[1:])
