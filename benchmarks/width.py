"""Commands and public calls, each beside a floor. From the default case, one thing changes at a time."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np
from common import FEWPOINT, heading, measure_process, row, seconds
from pyarrow import csv

import fewpoint
from fewpoint import Segmenter, demo

BARE_READ = {
    ".las": laspy.read,
    ".laz": laspy.read,
    ".ply": Path.read_bytes,
    ".pcd": Path.read_bytes,
    ".csv": csv.read_csv,
}


def report(what, took, floor_name="", floor=None):
    row(what, f"{took:.3f}", floor_name, "" if floor is None else f"{took / floor:.1f}")


def street(points):
    cloud, truth = demo.scene(length=max(points / 2000, 18), density=min(24, points / 1400))
    near = slice(300_000)
    labels = np.full(len(cloud), -1)
    labels[near] = demo.dabs(cloud.xyz[near], truth[near], 5)
    return cloud, labels


def fit_and_predict(cloud, labels, method="pyramid"):
    return Segmenter(method).fit(cloud, labels).predict(cloud)


def calls(folder, cloud, labels):
    default = seconds(fit_and_predict, cloud, labels, repeats=3)
    report(f"fit and predict, {len(cloud):,} points, 5 classes", default)
    for points in (10_000, 10_000_000):
        other = street(points)
        report(
            f"{len(other[0]):,} points",
            seconds(fit_and_predict, *other),
            "the default, a point",
            default * len(other[0]) / len(cloud),
        )
    for classes in (2, 30):
        varied = np.where(labels < 0, -1, np.arange(len(labels)) % classes)
        report(f"{classes} classes", seconds(fit_and_predict, cloud, varied), "the default", default)
    for method in ("tfs3d", "seg-nn"):
        part = street(100_000)
        report(f"{method}, {len(part[0]):,} points", seconds(fit_and_predict, *part, method))
    model, path = Segmenter().fit(cloud, labels), folder / "model.fewpoint"
    for call, arguments in [
        (model.predict_proba, [cloud]),
        (model.suggest, [cloud]),
        (model.trust, []),
        (model.save, [path]),
        (model.load, [path]),
    ]:
        report(call.__name__, seconds(call, *arguments))
    for suffix, bare in BARE_READ.items():
        path = folder / f"scan{suffix}"
        report(
            f"write {suffix}",
            seconds(partial(fewpoint.write, overwrite=True), path, cloud.with_labels(labels), repeats=3),
        )
        report(
            f"read {suffix}", seconds(fewpoint.read, path, repeats=3), "the bare read", seconds(bare, path, repeats=3)
        )


def commands(folder):
    def timed(*line, repeats=3, **options):
        return min(measure_process(line, cwd=folder, **options)[0] for _ in range(repeats))

    rewrite = timed(sys.executable, "-c", "import laspy; laspy.read('scan.laz').write('copy.laz')")
    report(
        "--help",
        timed(*FEWPOINT, "--help"),
        "importing typer and rich",
        timed(sys.executable, "-c", "import typer, rich.console"),
    )
    for line in (
        "info scan.laz",
        "score scan.laz scan.laz",
        "fit scan.laz -o m --overwrite",
        "segment scan.laz --model m -o out.laz --overwrite",
    ):
        report(line.split()[0], timed(*FEWPOINT, *line.split()), "laspy's rewrite", rewrite)
    for suffix in BARE_READ:
        line = f"segment scan{suffix} --examples scan{suffix} -o out{suffix} --overwrite"
        report(
            f"segment with examples, {suffix}", timed(*FEWPOINT, *line.split(), repeats=1), "laspy's rewrite", rewrite
        )
    cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    for name in ("demo, with the first compile", "demo"):
        report(name, timed(*FEWPOINT, "demo", "--overwrite", repeats=1, env=cold))


if __name__ == "__main__":
    heading("case", "seconds", "floor", "times the floor")
    with tempfile.TemporaryDirectory() as scratch:
        calls(Path(scratch), *street(1_000_000))
        commands(Path(scratch))
