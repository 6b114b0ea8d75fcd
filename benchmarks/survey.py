"""LAZ to LAZ on the town site laid side by side, against laspy's rewrite: `python survey.py WORK MILLIONS...`"""

import sys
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


def lay_out(path, millions):
    las = laspy.read(SHARED / "sites/town/delft_1.laz")
    copies, x, y = round(millions * 1e6 / len(las)), las.X.copy(), las.Y.copy()
    across = int(np.ceil(np.sqrt(copies)))
    with laspy.open(path, "w", header=las.header) as writer:
        for copy in range(copies):
            las.X, las.Y = x + copy % across * np.ptp(x), y + copy // across * np.ptp(y)
            writer.write_points(las.points)
    return copies * len(las)


def main(work, *sizes):
    work, example = Path(work), fewpoint.read(SHARED / "sites/town/delft_2.laz")
    model = fewpoint.Segmenter().fit(example, demo.dabs(example.xyz, np.minimum(example.labels, 6), 5))
    model.save(work / "town.fewpoint", overwrite=True)
    heading("points", "laspy, s", "fewpoint, s", "ratio", "ns a point", "peak MB")
    for millions in sizes:
        scan, out = work / f"{millions}.laz", work / "out.laz"
        points = lay_out(scan, float(millions))
        floor = measure_process([sys.executable, "-c", REWRITE, scan, out])[0]
        took, peak = measure_process(
            [*FEWPOINT, "segment", scan, "--model", work / "town.fewpoint", "--relabel", "--overwrite", "-o", out]
        )
        row(
            f"{points:,}",
            f"{floor:.1f}",
            f"{took:.1f}",
            f"{took / floor:.1f}",
            f"{1e9 * took / points:.0f}",
            f"{peak:.0f}",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
