"""The parts of `width.py` that run at two sizes. Each takes a `Site` and yields its cases, a plain one first.

Options are given to `fewpoint.segment`, so that the start of a process does not hide what they cost.
"""

import subprocess
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
import shapely
from common import FEWPOINT
from sklearn.ensemble import ExtraTreesClassifier
from width_inputs import BUILDING, CRS, GROUND, TREE, write_e57, write_kitti, write_ptx

import fewpoint
from fewpoint import Cloud, Segmenter, demo

_REFIT_DABS = 10  # more than a case is repeated


class Case(NamedTuple):
    name: str
    run: Callable[[], object]
    is_plain: bool = False  # the cases after a plain one are compared with it


def segmenting(scan, examples=(), suffix=".laz", **options):
    return partial(fewpoint.segment, scan, scan.with_name(f"out{suffix}"), examples, overwrite=True, **options)


def command(site, line):
    return partial(subprocess.run, [*FEWPOINT, *line.split()], cwd=site.folder, check=True, capture_output=True)


def options(site):
    """Those of `segment`, on a LAZ file that is its own example."""
    own = partial(segmenting, site.scan, site.scan)
    report = site.folder / "report.html"
    yield Case("fewpoint.segment", own(), is_plain=True)
    yield Case("the same as a command", command(site, "segment scan.laz --examples scan.laz -o out.laz --overwrite"))
    yield Case("--to", own(to=[TREE, BUILDING]))
    yield Case("--min-confidence", own(min_confidence=0.7))
    yield Case("--confidence", own(confidence=True))
    yield Case("--height", own(height=True))
    yield Case("--vegetation-heights", own(vegetation_heights=(0.5, 1.5)))
    yield Case("--report", own(report=report))
    yield Case("--preview", own(preview=site.folder / "preview.png"))
    yield Case("--vegetation-heights --height --report", own(vegetation_heights=(0.5, 1.5), height=True, report=report))
    yield Case("--relabel, on dabs", own(relabel=True))
    yield Case("--ignore colour", own(ignore="colour"))
    yield Case("--no-noise", own(noise=False))
    yield Case("--set local=no", own(settings={"local": False}))

    classified = site.write("classified.laz", site.cloud.with_labels(site.truth))
    yield Case("--relabel, on a classified scan", segmenting(classified, classified, relabel=True))
    strays = site.write("strays.laz", site.with_strays())
    yield Case("one point in 200 is a stray", segmenting(strays, strays))
    old = site.as_old_las()
    yield Case("point format 2", segmenting(old, old))
    yield Case("--point-format 7, from 2", segmenting(old, old, point_format=7))
    turned = site.write("turned.laz", site.moved(site.local_xyz[:, [1, 2, 0]]))
    yield Case("--up y", segmenting(turned, turned, up="y"))
    fine = site.write("millimetres.laz", site.moved(np.rint(1000 * site.local_xyz)))
    yield Case("--unit mm --example-unit mm", segmenting(fine, fine, unit="mm", example_unit="mm"))

    yield Case("--model", segmenting(site.scan, model=site.model), is_plain=True)
    yield Case("--model --from", segmenting(classified, model=site.model, from_=[TREE]))
    yield Case("--model --height, with nothing to fill", segmenting(classified, model=site.model, height=True))
    yield Case("--model --unit mm", segmenting(fine, model=site.model, unit="mm"))


def examples(site):
    """Each kind of example, for a scan that has no labels."""
    scan = site.write("blank.laz", site.cloud)
    yield Case("--examples, another scan", segmenting(scan, site.scan), is_plain=True)
    spots = Cloud(site.cloud.xyz).with_labels(site.labels).select(site.labels >= 0)
    yield Case("a sheet of spots", segmenting(scan, site.write("spots.csv", spots)))
    cutouts = {
        code: site.write(f"{code}.ply", spots.select(spots.labels == code)) for code in set(spots.labels.tolist())
    }
    yield Case("--class, with cut-outs", segmenting(scan, classes=cutouts))

    places, codes = site.seen_from_above()
    sheet = site.folder / "places.csv"
    np.savetxt(sheet, np.c_[places, codes], ["%.3f", "%.3f", "%d"], ",", header="x,y,class", comments="")
    yield Case("a sheet without z", segmenting(scan, sheet))
    points = shapely.points(places)
    lines = shapely.linestrings(np.stack([places - 0.5, places + 0.5], axis=1))
    polygons = shapely.buffer(points, 1)
    yield Case("GeoJSON points", segmenting(scan, site.layer("points.geojson", points, codes)))
    yield Case("FlatGeobuf lines", segmenting(scan, site.layer("lines.fgb", lines, codes)))
    layer = site.layer("polygons.gpkg", polygons, codes)
    yield Case("GeoPackage polygons", segmenting(scan, layer))
    unplaced = site.write("unplaced.laz", Cloud(site.cloud.xyz, site.cloud.rgb))
    yield Case("the same with --crs", segmenting(unplaced, layer, crs=CRS))
    shapefiles = {
        name: site.layer(f"{name}.shp", polygons[codes == code], codes[codes == code])
        for name, code in (("ground", GROUND), ("tree", TREE), ("shed", BUILDING))
    }
    yield Case("--class and --code, with shapefiles", segmenting(scan, classes=shapefiles, codes={"shed": 23}))

    folder, painted = site.labellers_folder()
    yield Case("a labeller's folder", segmenting(painted, folder))


def scans(site):
    """Each format as the scan of `segment --model`."""
    folder, xyz, rgb = site.folder, site.local_xyz, site.cloud.rgb
    labelling = partial(segmenting, model=site.model)
    write_e57(folder / "scan.e57", xyz, rgb)
    write_ptx(folder / "scan.ptx", xyz, rgb)
    np.save(folder / "scan.npy", np.c_[xyz, rgb])
    yield Case("LAZ to LAZ", labelling(site.write("blank.laz", site.cloud)), is_plain=True)
    for suffix in (".e57", ".ptx", ".npy"):
        yield Case(f"{suffix} to LAZ", labelling(folder / f"scan{suffix}"))
    yield Case(".e57 to .ply", labelling(folder / "scan.e57", suffix=".ply"))
    for suffix in (".ply", ".pcd", ".asc"):
        yield Case(f"{suffix} to {suffix}", labelling(site.write(f"scan{suffix}", site.cloud), suffix=suffix))
    yield Case("Gaussian splats to .ply", labelling(site.as_splats(), suffix=".ply"))
    yield Case("LAZ from another sensor", labelling(site.write("dim.laz", Cloud(xyz, rgb[:, ::-1] // 2))))
    yield Case("LAZ with a quarter of the points", labelling(site.write("thin.laz", Cloud(xyz[::4], rgb[::4]))))

    # Neither of these has colour here.
    colourless = folder / "colourless.fewpoint"
    Segmenter(ignore=["colour"]).fit(site.cloud, site.labels).save(colourless, overwrite=True)
    labelling = partial(segmenting, model=colourless)
    write_kitti(folder / "scan.bin", xyz)
    yield Case("LAZ to LAZ, without colour", labelling(site.write("bare.laz", Cloud(xyz))), is_plain=True)
    yield Case("COPC to COPC", labelling(site.as_copc(), suffix=".copc.laz"))
    yield Case("KITTI's .bin to LAZ", labelling(folder / "scan.bin"))


def scoring(site):
    site.write("truth.laz", site.cloud.with_labels(site.truth))
    site.write("result.laz", site.cloud.with_labels(np.where(site.truth == TREE, BUILDING, site.truth)))
    yield Case("score", command(site, "score result.laz truth.laz"), is_plain=True)
    yield Case("score --merge", command(site, f"score result.laz truth.laz --merge {TREE},{BUILDING}"))
    yield Case("score --unlabelled none", command(site, "score result.laz truth.laz --unlabelled none"))


class Trees:
    """The classifier of one's own from docs/api.md."""

    def fit(self, examples, n_classes):
        features, classes = zip(*(tile.training_set() for tile in examples), strict=True)
        self.trees = ExtraTreesClassifier(30, random_state=0).fit(np.concatenate(features), np.concatenate(classes))

    def predict_proba(self, batch, context):
        return self.trees.predict_proba(batch.matrix())


def estimator(site):
    """`Segmenter`'s parameters and methods, and the functions beside it."""
    cloud, labels = site.cloud, site.labels

    def afresh(cloud=cloud, **parameters):
        return lambda: Segmenter(**parameters).fit(cloud, labels).predict(cloud)

    strays = site.with_strays()
    yield Case("fit and predict", afresh(), is_plain=True)
    yield Case("noise=False", afresh(noise=False))
    yield Case("ignore=['colour']", afresh(ignore=["colour"]))
    yield Case("up='y'", afresh(site.moved(cloud.xyz[:, [1, 2, 0]]), up="y"))
    yield Case("Cloud.with_unit('mm')", afresh(site.moved(1000 * site.local_xyz).with_unit("mm")))
    yield Case("warm_start=True, the first fit", afresh(warm_start=True))
    yield Case("a classifier of one's own, 30 extra trees", afresh(classifier=Trees()))
    yield Case("find_noise", partial(fewpoint.find_noise, cloud))
    yield Case("find_noise, with strays", partial(fewpoint.find_noise, strays))
    yield Case("height_above_ground", partial(fewpoint.height_above_ground, cloud, site.truth == GROUND))

    model = Segmenter().fit(cloud, labels)
    yield Case("predict, features kept", partial(model.predict, cloud), is_plain=True)
    yield Case("predict(cloud, labels), with dabs", partial(model.predict, cloud, labels))
    half_labelled = np.where(np.arange(len(cloud)) % 2, site.truth, -1)
    yield Case("predict(cloud, labels), with half the points", partial(model.predict, cloud, half_labelled))
    yield Case("familiarity", partial(model.familiarity, cloud))
    yield Case("transform", partial(model.transform, cloud))

    yield Case("a refit after one more dab", refitting(site, Segmenter()), is_plain=True)
    yield Case("the same with warm_start", refitting(site, Segmenter(warm_start=True)))


def refitting(site, model):
    """Each call adds a dab, since a fit on the same labels might have nothing to do."""
    labels = site.labels.copy()
    model.fit(site.cloud, labels)
    dabs = cycle([demo.dab(site.cloud.xyz, site.truth, point) for point in range(_REFIT_DABS)])

    def refit():
        dab = next(dabs)
        labels[dab] = site.truth[dab]
        model.fit(site.cloud, labels)

    return refit


PARTS = (options, examples, scans, scoring, estimator)
