"""Every command and public call, each beside a floor. From the default case, one thing changes at a time.

`python width.py [PART...] [--small POINTS] [--large POINTS] [--repeats N]`. Of the parts, calls, formats, commands
and research compare with a floor. Options, examples, scans, scoring and estimator, which are in `width_cases.py`, run
at both sizes and compare with their plain case; the widest gaps are listed last.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pye57
from common import FEWPOINT, SHARED, heading, measure_process, row, seconds, unpack_s3dis
from pyarrow import csv
from width_cases import PARTS
from width_inputs import Site, street, write_e57, write_kitti, write_ptx

import fewpoint
from fewpoint import Cloud, Segmenter
from fewpoint.methods.networks.config import PRESETS, TRAINED

WRITTEN = (".las", ".laz", ".ply", ".pcd", ".csv", ".txt")
REWRITE = sys.executable, "-c", "import laspy; laspy.read('scan.laz').write('copy.laz')"
SMALL_REPEATS = 3
PLAIN_REPEATS = 3  # every ratio rests on a plain case
WIDEST_GAPS = 12


def report(what, took, floor_name="", floor=None):
    row(what, f"{took:.3f}", floor_name, "" if floor is None else f"{took / floor:.1f}")


def dabbed_street(points):
    cloud, _, labels = street(points)
    return cloud, labels


def fit_and_predict(cloud, labels, method="pyramid", weights=None, settings=None):
    return Segmenter(method, weights=weights, settings=settings).fit(cloud, labels).predict(cloud)


def timed(folder, *line, repeats=3, **options):
    return min(measure_process(line, cwd=folder, **options)[0] for _ in range(repeats))


def as_printed(cloud, labels):
    """The papers' forms store every edge, so they are given few points."""
    for method in PRESETS:
        released = seconds(fit_and_predict, cloud, labels, method, repeats=3)
        took = seconds(fit_and_predict, cloud, labels, method, None, {"form": "paper"}, repeats=3)
        report(f"{method} with form=paper, {len(cloud):,} points", took, "the released form", released)


def calls(folder, cloud, labels):
    default = seconds(fit_and_predict, cloud, labels, repeats=5)
    report(f"fit and predict, {len(cloud):,} points, 5 classes", default)
    for points in (10_000, 100_000, 10_000_000):
        other = dabbed_street(points)
        took, floor = seconds(fit_and_predict, *other, repeats=3), default * len(other[0]) / len(cloud)
        report(f"{len(other[0]):,} points", took, "the default, a point", floor)
    for classes in (2, 30):
        varied = np.where(labels < 0, -1, np.arange(len(labels)) % classes)
        report(f"{classes} classes", seconds(fit_and_predict, cloud, varied, repeats=3), "the default", default)
    small = dabbed_street(100_000)
    for method in PRESETS:
        report(f"{method}, {len(small[0]):,} points", seconds(fit_and_predict, *small, method, repeats=3))
    as_printed(*dabbed_street(10_000))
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
    write_e57(folder / "scan.e57", cloud.xyz)
    local = cloud.xyz - cloud.xyz.min(axis=0)
    write_kitti(folder / "scan.bin", local)
    write_ptx(folder / "scan.ptx", local)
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
    small, marks = dabbed_street(10_000)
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
    data, small = ("--data", unpack_s3dis(folder / "s3dis"), "--dataset", "s3dis"), dabbed_street(100_000)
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


def against_floors(parts, folder, points):
    heading("case", "seconds", "floor", "times the floor")
    cloud, labels = dabbed_street(points)
    for suffix in WRITTEN:
        fewpoint.write(folder / f"scan{suffix}", cloud.with_labels(labels))
    for part in parts:
        part(folder, cloud, labels)


def best_seconds(case, repeats):
    return min(seconds(case.run) for _ in range(max(repeats, PLAIN_REPEATS) if case.is_plain else repeats))


def against_plain_cases(parts, small, large, repeats):
    """The small size goes first, and its first run loads what the case needs."""
    sizes = [f"{len(site.cloud):,} points" for site in (small, large)]
    columns = "case", f"seconds, {sizes[0]}", "times the plain case", f"seconds, {sizes[1]}", "times the plain case"
    gaps = []
    for part in parts:
        print(f"\n{part.__name__}\n")
        heading(*columns)
        for on_small, on_large in zip(part(small), part(large), strict=True):
            took = np.array([best_seconds(on_small, SMALL_REPEATS), best_seconds(on_large, repeats)])
            if on_small.is_plain:
                plain_name, plain = on_small.name, took
                row(f"**{plain_name}**", f"{took[0]:.3f}", "", f"{took[1]:.3f}", "")
                continue
            ratios = took / plain
            cells = on_small.name, f"{took[0]:.3f}", f"{ratios[0]:.2f}", f"{took[1]:.3f}", f"{ratios[1]:.2f}"
            row(*cells)
            gaps.append((ratios.max(), *cells, plain_name))
    print("\nthe widest gaps\n")
    heading(*columns, "the plain case")
    for _, *cells in sorted(gaps, reverse=True)[:WIDEST_GAPS]:
        row(*cells)


def main():
    with_floors = calls, formats, commands, research
    names = [part.__name__ for part in (*with_floors, *PARTS)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=names, metavar="PART")
    parser.add_argument("--small", type=int, default=10_000, metavar="POINTS")
    parser.add_argument("--large", type=int, default=1_000_000, metavar="POINTS")
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="of a case at the large size")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(names)}")

    warnings.simplefilter("ignore", fewpoint.FewpointWarning)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if parts := [part for part in with_floors if part.__name__ in arguments.parts]:
            against_floors(parts, folder, arguments.large)
        if parts := [part for part in PARTS if part.__name__ in arguments.parts]:
            small, large = Site(folder / "small", arguments.small), Site(folder / "large", arguments.large)
            against_plain_cases(parts, small, large, arguments.repeats)


if __name__ == "__main__":
    main()
