"""Makes the files that `v1.tar.xz` holds. It runs on commit d91ed13 alone, and is kept to show where they came from."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from fewpoint.benchmark.training import Trainer
from fewpoint.method import prefixed

import fewpoint
from fewpoint import Segmenter, archive, demo
from fewpoint.benchmark import Dataset, Setup
from fewpoint.labeller.project import Project
from fewpoint.networks.trained import weights

OUT = Path(__file__).parent / "v1"
SMALL = {"d": 1, "levels": 1, "k": 4, "k_up": 4}


def blocks(folder):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from conftest import write_blocks

    return Dataset(write_blocks(folder), "s3dis")


def main(work):
    OUT.mkdir()
    cloud, truth = demo.scene(seed=3, length=18, density=10)
    dabs = demo.dabs(cloud.xyz, truth, 2)
    fewpoint.write(OUT / "scan.laz", cloud)
    scan, labels = fewpoint.read(OUT / "scan.laz"), {"dabs": dabs}

    trainer = Trainer(blocks(work), "tfs3d-t", Setup(fold=1), SMALL)
    trainer.prepare()
    history = np.array([[trainer.step(step), np.nan] for step in range(10)])
    history[-1, 1] = trainer.held_back_score()
    best = weights.arrays_of(trainer.net)
    summary = {"steps": 10, "picked_step": 10, "held_back_miou": history[-1, 1]}
    archive.save(OUT / "tfs3d-t.weights", "weights", trainer.identity() | summary, best, False)
    state = trainer.state() | {"history": history} | prefixed("best", best)
    archive.save(OUT / "tfs3d-t.checkpoint", "checkpoint", trainer.identity(), state, False)

    for method in ("pyramid", "tfs3d", "tfs3d-t"):
        given = {"weights": OUT / "tfs3d-t.weights"} if method == "tfs3d-t" else {}
        model = Segmenter(method, **given).fit(scan, dabs)
        model.class_names = demo.NAMES
        model.save(OUT / f"{method}.fewpoint")
        labels[method] = model.predict(scan)

    project = Project(OUT / "scan.laz", work / "labels", "classification", None)
    for code, name in demo.NAMES.items():
        project.edit({"action": "class", "name": name, "code": code})
        project.edit({"action": "paint", "code": code, "points": np.flatnonzero(dabs == code).tolist()})
    project.edit({"action": "paint", "code": 6, "points": [0, 1, 2]})
    project.edit({"action": "undo"})
    shutil.copy(project.journal.path, OUT)
    np.savez_compressed(OUT / "labels.npz", **{name: each.astype(np.int8) for name, each in labels.items()})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
