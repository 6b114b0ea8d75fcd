"""The inputs of `width.py`: a synthetic street, as arrays and as every kind of file."""

import sys
from pathlib import Path

import laspy
import numpy as np
import pye57
import pyogrio.raw
import shapely
from pyarrow import csv, table

import fewpoint
from fewpoint import Cloud, demo
from fewpoint.io.coordinates import CrsInfo

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from las_files import write_copc
from painted import labelling, paint

CRS = "EPSG:25832"
GROUND, TREE, BUILDING = 2, 5, 6

_DABBED_POINTS = 300_000
_SHAPES_A_CLASS = 30
_STRAY_SHARE = 0.005
_UPRIGHT_POSE = "0 0 0\n1 0 0\n0 1 0\n0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
_SPLAT_GAIN = 0.2820948


def street(points):
    """About this many points, their true classes, and five dabs of each class."""
    cloud, truth = demo.scene(length=max(points / 2000, 18), density=min(24, points / 1400))
    near = slice(_DABBED_POINTS)
    labels = np.full(len(cloud), -1)
    labels[near] = demo.dabs(cloud.xyz[near], truth[near], 5)
    return cloud, truth, labels


def write_e57(path, xyz, rgb=None):
    columns = {f"cartesian{axis}": values.copy() for axis, values in zip("XYZ", xyz.T, strict=True)}
    if rgb is not None:
        columns |= {f"color{band}": values.copy() for band, values in zip(("Red", "Green", "Blue"), rgb.T, strict=True)}
    with pye57.E57(str(path), "w") as file:
        file.write_scan_raw(columns)


def write_kitti(path, xyz):
    np.c_[xyz, np.full(len(xyz), 0.5)].astype("<f4").tofile(path)


def write_ptx(path, xyz, rgb=None):
    columns = [*xyz.round(3).T, np.full(len(xyz), 0.5), *([] if rgb is None else rgb.T)]
    with path.open("wb") as stream:
        stream.write(f"1\n{len(xyz)}\n{_UPRIGHT_POSE}".encode())
        options = csv.WriteOptions(include_header=False, delimiter=" ")
        csv.write_csv(table(columns, names=list(map(str, range(len(columns))))), stream, options)


class Site:
    """The street at one size, in a folder of its own. `scan` has its dabs, and `model` has learned from them."""

    def __init__(self, folder, points):
        folder.mkdir()
        self.folder = folder
        self.cloud, self.truth, self.labels = street(points)
        self.cloud.crs_info = CrsInfo.parse(CRS)
        self.local_xyz = self.cloud.xyz - self.cloud.xyz.min(axis=0)  # for the formats that hold float32
        self.scan = self.write("scan.laz", self.cloud.with_labels(self.labels))
        self.model = folder / "model.fewpoint"
        fewpoint.Segmenter().fit(self.cloud, self.labels).save(self.model, overwrite=True)

    def write(self, name, cloud):
        fewpoint.write(self.folder / name, cloud, overwrite=True)
        return self.folder / name

    def moved(self, xyz):
        """The dabbed street at other positions, with no CRS."""
        return Cloud(xyz, self.cloud.rgb).with_labels(self.labels)

    def with_strays(self):
        xyz = self.cloud.xyz.copy()
        count = int(_STRAY_SHARE * len(xyz))
        xyz[-count:, 2] += np.random.default_rng(0).uniform(-60, 60, count)
        return self.moved(xyz)

    def as_old_las(self):
        """In point format 2, which --point-format upgrades."""
        path = self.folder / "old.laz"
        old = laspy.convert(laspy.read(self.write(path.name, self.moved(self.cloud.xyz))), point_format_id=2)
        old.write(path)
        return path

    def as_copc(self):
        return write_copc(self.folder / "scan.copc.laz", self.cloud.xyz, np.zeros(len(self.cloud), np.uint8))

    def as_splats(self):
        bands = (self.cloud.rgb.T / 255 - 0.5) / _SPLAT_GAIN
        fields = {f"f_dc_{number}": band.astype("f4") for number, band in enumerate(bands)}
        return self.write("splats.ply", Cloud(self.cloud.xyz, **fields))

    def seen_from_above(self):
        """Some places where each of three classes is the highest thing, as x and y, and the class of each."""
        xyz, rng = self.cloud.xyz, np.random.default_rng(0)
        highest = np.argsort(-xyz[:, 2])
        square_metres = (self.local_xyz[highest, :2] // 1) @ [1000, 1]
        seen = highest[np.unique(square_metres, return_index=True)[1]]
        by_class = [rng.choice(seen[self.truth[seen] == code], _SHAPES_A_CLASS) for code in (GROUND, TREE, BUILDING)]
        picked = np.concatenate(by_class)
        return xyz[picked, :2], self.truth[picked]

    def layer(self, name, shapes, codes):
        path = self.folder / name
        pyogrio.raw.write(path, shapely.to_wkb(shapes), [codes], ["class"], crs=CRS, geometry_type=shapes[0].geom_type)
        return path

    def labellers_folder(self):
        """With the dabs painted on a scan that has no labels; and that scan."""
        scan = self.write("unpainted.laz", self.cloud)
        with labelling(scan) as project:
            for code in np.unique(self.truth).tolist():
                paint(project, code, self.labels == code)
            return project.folder, scan
