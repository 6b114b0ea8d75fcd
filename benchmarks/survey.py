"""LAZ to LAZ on sites laid side by side, against laspy's rewrite: `python survey.py WORK LAYOUT MILLIONS...`

LAYOUT is `all` or one site's name. Where the files' point formats differ, all become format 7.
"""

import sys
from itertools import cycle
from pathlib import Path

import laspy
import numpy as np
from common import FEWPOINT, SHARED, heading, measure_process, row

import fewpoint
from fewpoint import demo

REWRITE = """
import sys, laspy
with laspy.open(sys.argv[1]) as reader, laspy.open(sys.argv[2], "w", header=reader.header) as writer:
    for points in reader.chunk_iterator(2_000_000):
        writer.write_points(points)
"""


def lay_out(path, scans, millions):
    """In rows that make a square. Returns the number of points."""
    header = laspy.LasHeader(version=scans[0].header.version, point_format=scans[0].point_format)
    header.scales, places = [0.001] * 3, [scan.xyz - scan.xyz.min(axis=0) for scan in scans]
    side = np.sqrt(sum(each.max(axis=0)[:2].prod() for each in places) * millions * 1e6 / sum(map(len, scans)))
    x = y = top = count = 0
    with laspy.open(path, "w", header=header) as writer:
        for scan, xyz in cycle(zip(scans, places, strict=True)):
            if count >= millions * 1e6:
                break
            x, y = (0, top) if x > side else (x, y)
            records = scan.points.array.copy()
            points = laspy.ScaleAwarePointRecord(records, header.point_format, header.scales, header.offsets)
            points.x, points.y, points.z = (xyz + np.array([x, y, 0])).T
            writer.write_points(points)
            x, top, count = x + xyz[:, 0].max(), max(top, y + xyz[:, 1].max()), count + len(xyz)
    return count


def prepare(work, layout):
    """Save a model of the layout's last scan as `site.fewpoint`, and return all its scans."""
    paths = sorted(SHARED.glob(f"sites/{'*' if layout == 'all' else layout}/*.laz"))
    scans, example = [laspy.read(path) for path in paths], fewpoint.read(paths[-1])
    if len({scan.point_format.id for scan in scans}) > 1:
        scans = [laspy.convert(scan, point_format_id=7, file_version="1.4") for scan in scans]
    model = fewpoint.Segmenter().fit(example, demo.dabs(example.xyz, np.minimum(example.labels, 6), 5))
    model.save(work / "site.fewpoint", overwrite=True)
    return scans


def main(work, layout, *sizes):
    work = Path(work)
    scans = prepare(work, layout)
    heading("points", "laspy, s", "fewpoint, s", "ratio", "ns a point", "peak MB")
    for millions in sizes:
        scan, out = work / f"{layout}-{millions}.laz", work / "out.laz"
        points = lay_out(scan, scans, float(millions))
        floor = measure_process([sys.executable, "-c", REWRITE, scan, out])[0]
        options = "--model", work / "site.fewpoint", "--relabel", "--overwrite", "-o", out
        took, peak = measure_process([*FEWPOINT, "segment", scan, *options])
        figures = f"{floor:.1f}", f"{took:.1f}", f"{took / floor:.1f}", f"{1e9 * took / points:.0f}", f"{peak:.0f}"
        row(f"{points:,}", *figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
