"""Checks LAS, LAZ, COPC and E57 against PDAL, which shares no code with fewpoint.

`python against_pdal.py`, with `pdal` on the PATH. It prints a row a check, and exits with 1 if any fails.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pye57
from common import SHARED, heading, row

import fewpoint
from fewpoint import Cloud
from fewpoint.io import coordinates

POINTS = 3000
UTM = [500_000, 5_400_000, 200]
PDAL_FORMATS = (0, 1, 2, 3, 6, 7, 8)  # it reads none with wave packets
PDAL_NAMES = {
    "intensity": "Intensity",
    "return_number": "ReturnNumber",
    "number_of_returns": "NumberOfReturns",
    "classification": "Classification",
    "gps_time": "GpsTime",
    "red": "Red",
    "green": "Green",
    "blue": "Blue",
    "nir": "Infrared",
    "confidence": "confidence",
}


def pdal(*arguments):
    result = subprocess.run(["pdal", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr.strip().splitlines()[-1]
    return result.stdout


def read_with_pdal(path, folder, *options):
    table = folder / "pdal.csv"
    pdal("translate", path, table, "--writers.text.precision=12", "--writers.text.quote_header=false", *options)
    return np.atleast_1d(np.genfromtxt(table, delimiter=",", names=True))


def assert_agree(cloud, theirs, names):
    np.testing.assert_allclose(np.c_[theirs["X"], theirs["Y"], theirs["Z"]], cloud.xyz, rtol=0, atol=1e-6)
    for name in names:
        np.testing.assert_allclose(theirs[PDAL_NAMES[name]], cloud[name], rtol=0, atol=1e-6, err_msg=name)


def assert_pdal_reads(path, cloud, folder):
    assert_agree(cloud, read_with_pdal(path, folder), PDAL_NAMES.keys() & cloud.fields.keys())


def labelled(cloud):
    rng = np.random.default_rng(1)
    confidence = rng.random(len(cloud), np.float32)
    return cloud.with_labels(rng.integers(2, 7, len(cloud))).with_field("confidence", confidence)


def made_up_cloud(count=POINTS):
    rng = np.random.default_rng(0)
    xyz = (rng.random((count, 3)) * 100 + UTM).round(3)
    cloud = Cloud(xyz, rng.integers(256, 65536, (count, 3)), intensity=rng.integers(0, 65536, count))
    cloud.crs_info = coordinates.CrsInfo.parse("EPSG:25832")
    return cloud


def rewritten(point_format, suffix, folder):
    las = laspy.create(point_format=point_format, file_version="1.4")
    rng = np.random.default_rng(0)
    las.x, las.y, las.z = rng.random((3, POINTS)) * 100
    for name in set(las.point_format.dimension_names) & PDAL_NAMES.keys():
        las[name] = rng.integers(1, 6, POINTS, np.uint8)
    las.write(folder / "in.las")
    cloud = labelled(fewpoint.read(folder / "in.las"))
    fewpoint.write(folder / f"out{suffix}", cloud)
    assert_pdal_reads(folder / f"out{suffix}", cloud, folder)


def new_file(suffix, folder):
    cloud = labelled(made_up_cloud())
    fewpoint.write(folder / f"out{suffix}", cloud)
    assert_pdal_reads(folder / f"out{suffix}", cloud, folder)
    metadata = json.loads(pdal("info", "--metadata", folder / f"out{suffix}"))["metadata"]
    assert metadata["srs"]["json"]["id"]["code"] == 25832


def written_by_pdal(name, folder):
    fewpoint.write(folder / "in.las", made_up_cloud())
    pdal("translate", folder / "in.las", folder / name)
    cloud = fewpoint.read(folder / name)
    assert_agree(cloud, read_with_pdal(folder / name, folder), ["intensity", "red", "green", "blue"])


def copc_index(folder):
    """PDAL makes the octree, and finds the same points through it after they are labelled."""
    fewpoint.write(folder / "in.las", made_up_cloud(300_000))
    pdal("translate", folder / "in.las", folder / "in.copc.laz", "--writers.copc.forward=all")
    cloud = labelled(fewpoint.read(folder / "in.copc.laz"))
    fewpoint.write(folder / "out.copc.laz", cloud)

    x, y, _ = np.add(UTM, 20.0005)
    corner = cloud.select((cloud.xyz[:, 0] < x) & (cloud.xyz[:, 1] < y))
    theirs = read_with_pdal(folder / "out.copc.laz", folder, f"--readers.copc.bounds=([0,{x}],[0,{y}])")
    corner = corner.select(np.lexsort(corner.xyz.T[::-1]))
    assert_agree(corner, np.sort(theirs, order=["X", "Y", "Z"]), ["classification", "confidence", "red"])


def posed_e57(folder):
    rng = np.random.default_rng(0)
    with pye57.E57(str(folder / "in.e57"), "w") as file:
        for brightest in (1, 2048):
            columns = {f"cartesian{axis}": rng.random(POINTS) * 20 for axis in "XYZ"}
            columns |= {f"color{band}": rng.integers(0, 256, POINTS, np.uint8) for band in ("Red", "Green", "Blue")}
            columns["intensity"] = np.linspace(0, brightest, POINTS, dtype=np.float32)
            rotation = rng.normal(size=4)
            file.write_scan_raw(columns, rotation=rotation / np.linalg.norm(rotation), translation=rng.random(3) * 50)
    same_e57(folder / "in.e57", folder)


def same_e57(path, folder):
    cloud = fewpoint.read(path)
    theirs = read_with_pdal(path, folder)
    assert_agree(cloud, theirs, [])
    for name in {"intensity", "red", "green", "blue"} & cloud.fields.keys():
        np.testing.assert_allclose(theirs[PDAL_NAMES[name]], cloud[name], rtol=0, atol=1, err_msg=name)


def checks():
    for suffix in (".las", ".laz"):
        for point_format in PDAL_FORMATS:
            yield f"point format {point_format}, labelled, as {suffix}", partial(rewritten, point_format, suffix)
        yield f"a new {suffix} with its CRS", partial(new_file, suffix)
    for name in ("pdal.las", "pdal.laz"):
        yield f"reading {name}", partial(written_by_pdal, name)
    yield "a query of a labelled COPC file", copc_index
    yield "E57 of two posed scans", posed_e57
    # PDAL reads no spherical coordinates.
    for path in sorted(SHARED.glob("formats/e57_*.e57")):
        if "spherical" not in path.name:
            yield path.name, partial(same_e57, path)


def main():
    if shutil.which("pdal") is None:
        sys.exit("pdal is not on the PATH; conda-forge and Debian have it")
    heading("check", "result")
    failed = False
    for name, check in checks():
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(Path(folder))
            except AssertionError as error:
                failed = True
                row(name, "DIFFERS: " + " ".join(str(error).split())[:300])
            else:
                row(name, "agrees")
    sys.exit(failed)


if __name__ == "__main__":
    main()
