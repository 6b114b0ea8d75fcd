"""Time and peak memory on one synthetic static scan: `python static_scan.py WORK MILLIONS [laz] [ply] [e57]`

The scan is its own example, with five dabs a class. E57 holds no labels, so its example is the PLY.
"""

import sys
from pathlib import Path

import numpy as np
import pye57
from common import FEWPOINT, heading, measure_process, row

import fewpoint
from fewpoint import demo
from fewpoint.cloud import joined
from fewpoint.demo.yard import static_scan

RAYS_AT_ONCE = 2_000_000


def write_scans(work, millions, kinds):
    """Returns the true classes."""
    scans, truths = zip(*(static_scan(RAYS_AT_ONCE, seed) for seed in range(round(millions / 1.95))), strict=True)
    scan, truth = joined(scans), np.concatenate(truths)
    spots = np.flatnonzero(demo.dabs(scans[0].xyz, truths[0], 5) >= 0)
    labels = np.zeros(len(scan), np.uint8)
    labels[spots] = truth[spots]
    for kind in {"ply", *kinds} - {"e57"}:
        fewpoint.write(work / f"static.{kind}", scan.with_labels(labels), overwrite=True)
    if "e57" in kinds:
        columns = {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", scan.xyz.T, strict=True)}
        with pye57.E57(str(work / "static.e57"), "w") as file:
            file.write_scan_raw(columns | {"intensity": scan["intensity"].astype(np.float32)})
    return truth


def main(work, millions, *kinds):
    work, kinds = Path(work), kinds or ("laz", "ply", "e57")
    truth = write_scans(work, float(millions), kinds)
    heading("job", "points", "seconds", "peak MB", "right")
    for kind in kinds:
        out = work / ("out.ply" if kind == "ply" else "out.laz")
        examples = work / ("static.laz" if kind == "laz" else "static.ply")
        line = "segment", work / f"static.{kind}", "--examples", examples, "--unlabelled", "0", "-o", out, "--overwrite"
        took, peak = measure_process([*FEWPOINT, *line])
        right = (fewpoint.read(out).labels == truth).mean()
        row(f"{kind} to {out.suffix[1:]}", f"{len(truth):,}", f"{took:.1f}", f"{peak:.0f}", f"{right:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
