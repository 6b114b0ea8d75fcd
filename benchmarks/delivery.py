"""What `docs/delivering.md` claims, on the real sites: `python delivery.py [vegetation|polygons|cleaning|costs]`."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyproj
import shapely
from common import SHARED, heading, row, seconds
from scipy.spatial import KDTree

import fewpoint
from fewpoint import demo

DRAWS = range(5)
TOWN_CRS = "EPSG:28992"


def scans_of(site):
    folder = SHARED / "sites" / site
    return [fewpoint.read(folder / name) for name in json.loads((folder / "site.json").read_text())["scans"]]


def write_blank(scans, folder):
    (folder / "in").mkdir()
    for number, scan in enumerate(scans):
        fewpoint.write(folder / f"in/{number}.laz", scan.with_labels(np.zeros(len(scan))))


def labels_in(folder, scans):
    return np.concatenate([fewpoint.read(folder / f"{number}.laz").labels for number in range(len(scans))])


def ious(scans, given, codes):
    truth = np.concatenate([scan.labels for scan in scans])
    truth, given = truth[np.isin(truth, codes)], given[np.isin(truth, codes)]
    return [100 * ((truth == c) & (given == c)).sum() / ((truth == c) | (given == c)).sum() for c in codes]


def write_dabs(scan, codes, draw, path):
    dabs = demo.dabs(scan.xyz, np.where(np.isin(scan.labels, codes), scan.labels, 0), 5, draw)
    fewpoint.write(path, scan.with_labels(dabs), overwrite=True)


def vegetation(folder):
    scans, codes = scans_of("suburb"), [2, 3, 4, 5, 6]
    write_blank(scans, folder)
    heading("suburb, five dabs a class", "ground", "3", "4", "5", "building")
    for heights in (None, (0.5, 1.5)):
        scores = []
        for draw in DRAWS:
            write_dabs(scans[0], codes, draw, folder / "dabs.laz")
            options = {"vegetation_heights": heights, "overwrite": True}
            fewpoint.segment(folder / "in", folder / "out", folder / "dabs.laz", **options)
            scores.append(ious(scans, labels_in(folder / "out", scans), codes))
        row("parted by height" if heights else "learned apart", *np.mean(scores, axis=0).round(1))


def small_polygons(scan, code, rng, side=3.0):
    """Six squares, each where nearly all that is seen from above has the class."""
    plan = KDTree(scan.xyz[:, :2])
    for point in rng.permutation(np.flatnonzero(scan.labels == code)):
        inside = np.array(plan.query_ball_point(scan.xyz[point, :2], side / 2, p=np.inf))
        by_height = inside[np.argsort(scan.xyz[inside, 2])]
        column = np.unique(scan.xyz[by_height[::-1], :2] // 1, axis=0, return_index=True)[1]
        if (scan.labels[by_height[::-1][column]] == code).mean() >= 0.9:
            yield shapely.box(*scan.xyz[point, :2] - side / 2, *scan.xyz[point, :2] + side / 2)


def polygons(folder):
    scans, codes = scans_of("town"), [1, 2, 6]
    write_blank(scans, folder)
    to_degrees = pyproj.Transformer.from_crs(TOWN_CRS, "EPSG:4326", always_xy=True)
    scores = []
    for draw in DRAWS:
        rng, features = np.random.default_rng(draw), []
        for code in codes:
            for _, square in zip(range(6), small_polygons(scans[0], code, rng), strict=False):
                geometry = shapely.transform(square, to_degrees.transform, interleaved=False).__geo_interface__
                features.append({"type": "Feature", "geometry": geometry, "properties": {"class": code}})
        (folder / "shapes.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        write_dabs(scans[0], codes, draw, folder / "dabs.laz")
        for examples, options in ("dabs.laz", {"unlabelled": [0]}), ("shapes.geojson", {"crs": TOWN_CRS}):
            fewpoint.segment(folder / "in", folder / "out", folder / examples, overwrite=True, **options)
            scores.append(np.mean(ious(scans, labels_in(folder / "out", scans), codes)))
    heading("town", "five dabs a class", "six polygons of 3 x 3 m")
    row("mean IoU", *np.reshape(scores, (-1, 2)).mean(axis=0).round(1))


def cleaning(folder):
    scans, codes, rng = scans_of("suburb"), [2, 4, 5, 6], np.random.default_rng(0)
    (folder / "in").mkdir()
    scans = [scan.select(np.isin(scan.labels, [2, 3, 4, 5, 6])) for scan in scans]
    scans = [scan.with_labels(np.where(scan.labels == 3, 4, scan.labels)) for scan in scans]
    spoiled, votes = [], []
    for number, scan in enumerate(scans):
        shift = rng.integers(1, len(codes), len(scan)) * (rng.random(len(scan)) < 0.15)
        spoiled.append(np.take(codes, np.searchsorted(codes, scan.labels) + shift, mode="wrap"))
        fewpoint.write(folder / f"in/{number}.laz", scan.with_labels(spoiled[-1]))
        near = spoiled[-1][KDTree(scan.xyz).query(scan.xyz, 15)[1]]
        votes.append(np.take(codes, np.argmax([(near == code).sum(axis=1) for code in codes], axis=0)))
    fewpoint.segment(folder / "in", folder / "out", folder / "in", relabel=True)
    heading("suburb, 15% wrong", "ground", "shrub", "tree", "building")
    row("as given", *np.round(ious(scans, np.concatenate(spoiled), codes), 1))
    row("a vote of 15 neighbours", *np.round(ious(scans, np.concatenate(votes), codes), 1))
    row("`--relabel`", *np.round(ious(scans, labels_in(folder / "out", scans), codes), 1))


def costs(folder):
    """Of each option, on `town` laid out twelve times: 10 million points."""
    scans = scans_of("town")
    (folder / "in").mkdir()
    for copy in range(12):
        for number, scan in enumerate(scans):
            moved = scan.with_labels(np.where(scan.labels == 2, 2, 1))
            moved.xyz = scan.xyz + np.array([264 * (copy % 4), 228.5 * (copy // 4), 0])
            fewpoint.write(folder / f"vendor{copy}_{number}.laz", moved)
            fewpoint.write(folder / f"in/{copy}_{number}.laz", moved.with_labels(np.zeros(len(scan))))
    write_dabs(scans[0].with_labels(np.where(scans[0].labels == 1, 5, scans[0].labels)), [2, 5, 6], 0, folder / "d.laz")

    def run(scans="in", **options):
        return fewpoint.segment(folder / scans, folder / "out", folder / "d.laz", overwrite=True, **options)

    cases = {
        "`--to`, `--min-confidence`": {"to": [5, 6], "min_confidence": 0.7},
        "`--vegetation-heights`": {"vegetation_heights": (0.5, 1.5)},
        "`--height`": {"height": True},
        "`--report`": {"report": folder / "report.html"},
        "`--point-format`": {"point_format": 6},
        "around a vendor's ground": {"scans": "vendor*.laz"},
    }
    plain = seconds(run, repeats=2)
    heading("option", f"times a plain job's {plain:.1f} s")
    for name, options in cases.items():
        row(name, f"{seconds(lambda options=options: run(**options), repeats=2) / plain:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (vegetation, polygons, cleaning, costs)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
