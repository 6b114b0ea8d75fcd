"""Every command and public call, each beside a floor. From the default case, one thing changes at a time.

`python width.py [PART...]`, where the parts are calls, formats, commands and research.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pye57
from common import FEWPOINT, SHARED, heading, measure_process, row, seconds, unpack_s3dis
from pyarrow import csv

import fewpoint
from fewpoint import Cloud, Segmenter, demo
from fewpoint.methods.networks.config import PRESETS, TRAINED

WRITTEN = (".las", ".laz", ".ply", ".pcd", ".csv", ".txt")
REWRITE = sys.executable, "-c", "import laspy; laspy.read('scan.laz').write('copy.laz')"


def report(what, took, floor_name="", floor=None):
    row(what, f"{took:.3f}", floor_name, "" if floor is None else f"{took / floor:.1f}")


def street(points):
    cloud, truth = demo.scene(length=max(points / 2000, 18), density=min(24, points / 1400))
    near = slice(300_000)
    labels = np.full(len(cloud), -1)
    labels[near] = demo.dabs(cloud.xyz[near], truth[near], 5)
    return cloud, labels


def fit_and_predict(cloud, labels, method="pyramid", weights=None):
    return Segmenter(method, weights=weights).fit(cloud, labels).predict(cloud)


def timed(folder, *line, repeats=3, **options):
    return min(measure_process(line, cwd=folder, **options)[0] for _ in range(repeats))


def calls(folder, cloud, labels):
    default = seconds(fit_and_predict, cloud, labels, repeats=5)
    report(f"fit and predict, {len(cloud):,} points, 5 classes", default)
    for points in (10_000, 100_000, 10_000_000):
        other = street(points)
        took, floor = seconds(fit_and_predict, *other, repeats=3), default * len(other[0]) / len(cloud)
        report(f"{len(other[0]):,} points", took, "the default, a point", floor)
    for classes in (2, 30):
        varied = np.where(labels < 0, -1, np.arange(len(labels)) % classes)
        report(f"{classes} classes", seconds(fit_and_predict, cloud, varied, repeats=3), "the default", default)
    small = street(100_000)
    for method in PRESETS:
        report(f"{method}, {len(small[0]):,} points", seconds(fit_and_predict, *small, method, repeats=3))
    model, path = Segmenter().fit(cloud, labels), folder / "model.fewpoint"
    predict = seconds(model.predict, cloud, repeats=3)
    for call in (model.predict_proba, model.predict_with_confidence, model.suggest):
        report(call.__name__, seconds(call, cloud, repeats=3), "predict, features kept", predict)
    report("trust", seconds(model.trust, repeats=3))
    report("save", seconds(model.save, path))
    report("load", seconds(Segmenter.load, path))
    report("Cloud", seconds(Cloud, cloud.xyz, cloud.rgb))
    report("select, half", seconds(cloud.select, np.arange(len(cloud)) % 2 == 0, repeats=3))


def bare_reader(path):
    """What the format's usual library does, and no more."""
    if path.suffix in (".las", ".laz"):
        return lambda: laspy.read(path).xyz
    if path.suffix in (".csv", ".txt"):
        options = csv.ParseOptions(delimiter="," if path.suffix == ".csv" else " ")
        return partial(csv.read_csv, path, parse_options=options)
    if path.suffix == ".ptx":
        return partial(np.loadtxt, path, skiprows=10)
    if path.suffix == ".e57":
        return lambda: pye57.E57(str(path)).read_scan_raw(0)
    return partial(np.load, path) if path.suffix == ".npy" else path.read_bytes


def bare_writer(path):
    held, copy = laspy.read(path) if path.suffix in (".las", ".laz") else bare_reader(path)(), path.with_stem("copy")
    if path.suffix in (".csv", ".txt"):
        write = partial(csv.write_csv, held, copy)
    else:
        write = partial(copy.write_bytes, held) if isinstance(held, bytes) else partial(held.write, copy)

    def durably():
        write()
        with copy.open("r+b") as stream:
            os.fsync(stream.fileno())

    return durably


def formats(folder, cloud, labels):
    np.save(folder / "scan.npy", np.c_[cloud.xyz, cloud.rgb])
    with pye57.E57(str(folder / "scan.e57"), "w") as file:
        file.write_scan_raw(
            {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", cloud.xyz.T, strict=True)}
        )
    local = np.c_[cloud.xyz - cloud.xyz.min(axis=0), np.full(len(cloud), 0.5)]
    local.astype("<f4").tofile(folder / "scan.bin")
    upright = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1"
    np.savetxt(folder / "scan.ptx", local, "%.3f", header=f"1\n{len(cloud)}\n{upright}", comments="")
    for suffix in (*WRITTEN, ".npy", ".e57", ".bin", ".ptx"):
        path, write = folder / f"scan{suffix}", partial(fewpoint.write, overwrite=True)
        floor = seconds(bare_reader(path), repeats=5)
        report(f"read {suffix}", seconds(fewpoint.read, path, repeats=5), "the bare read", floor)
        if suffix in WRITTEN:
            floor, out = seconds(bare_writer(path), repeats=5), path.with_stem("out")
            for origin, source in (("from arrays", cloud), ("back", fewpoint.read(path))):
                took = seconds(write, out, source.with_labels(labels + 1), repeats=5)
                report(f"write {suffix} {origin}", took, "the bare write", floor)


def commands(folder, cloud, labels):
    rewrite, imports = timed(folder, *REWRITE), timed(folder, sys.executable, "-c", "import typer, rich.console")
    report("--help", timed(folder, *FEWPOINT, "--help"), "importing typer and rich", imports)
    lines = "info scan.laz", "score scan.laz scan.laz", "fit scan.laz -o m --overwrite"
    for line in (*lines, "segment scan.laz --model m -o out.laz --overwrite"):
        report(line.split()[0], timed(folder, *FEWPOINT, *line.split()), "laspy's rewrite", rewrite)
    small, marks = street(10_000)
    fewpoint.write(folder / "small.laz", small.with_labels(marks))
    for name in ("small.laz", *(f"scan{suffix}" for suffix in WRITTEN)):
        line = f"segment {name} --examples {name} -o out-{name} --overwrite"
        report(f"segment {name} with examples", timed(folder, *FEWPOINT, *line.split()), "laspy's rewrite", rewrite)
    start = time.perf_counter()
    with subprocess.Popen([*FEWPOINT, "label", "scan.laz", "--no-browser"], cwd=folder, stdout=-1, stderr=-3) as server:
        server.stdout.readline()
        report("label, to its address", time.perf_counter() - start, "laspy's rewrite", rewrite)
        server.kill()
    cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    for name in ("demo, with the first compile", "demo"):
        report(name, timed(folder, *FEWPOINT, "demo", "--overwrite", repeats=1, env=cold))


def research(folder, cloud, labels):
    data, small = ("--data", unpack_s3dis(folder / "s3dis"), "--dataset", "s3dis"), street(100_000)
    report(
        "prepare scans, the town",
        timed(folder, *FEWPOINT, "prepare", "scans", SHARED / "sites/town", "-o", "b", repeats=1),
    )
    for method in ("pyramid", *PRESETS):
        line = "benchmark", *data, "--method", method, "--episodes", "2"
        report(f"benchmark {method}, 30 episodes", timed(folder, *FEWPOINT, *line, repeats=2))
    line = "audit", *data, "--method", "tfs3d", "--episodes", "2"
    report("audit tfs3d, 30 episodes", timed(folder, *FEWPOINT, *line, repeats=1))
    for number, method in enumerate(TRAINED):
        weights = folder / f"{number}.weights"
        line = "train", *data, "--method", method, "--steps", "10", "-o", weights
        report(f"train {method}, 10 steps and a check", timed(folder, *FEWPOINT, *line, repeats=1))
        report(f"{method}, {len(small[0]):,} points", seconds(fit_and_predict, *small, method, weights, repeats=3))


if __name__ == "__main__":
    heading("case", "seconds", "floor", "times the floor")
    with tempfile.TemporaryDirectory() as scratch:
        default_cloud, default_labels = street(1_000_000)
        for ending in WRITTEN:
            fewpoint.write(Path(scratch, f"scan{ending}"), default_cloud.with_labels(default_labels))
        for part in (calls, formats, commands, research):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part(Path(scratch), default_cloud, default_labels)
