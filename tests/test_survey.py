"""Jobs over many files, large files and many machines."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import laspy
import numpy as np
import pyproj
import pytest
from conftest import require

import fewpoint
from fewpoint import Cloud, Segmenter, demo
from fewpoint._utils import parallel
from fewpoint.io import formats
from fewpoint.labels.legend import Legend
from fewpoint.methods.pyramid.features.extractor import PyramidExtractor
from fewpoint.methods.registry import Recipe
from fewpoint.model import storage
from fewpoint.pipeline import groups
from fewpoint.pipeline.learning import Examples, Sources
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.segmenting import segment_files
from fewpoint.pipeline.store import Footprint
from fewpoint.spatial import tiles


@pytest.fixture(scope="module")
def road():
    """A long scan, a model of it, and the labels of a whole run."""
    cloud, truth = demo.scene(length=600, density=5)
    model = Segmenter().fit(cloud, demo.dabs(cloud.xyz, truth, 1))
    return cloud, truth, model, model.predict(cloud)


def run(folder, names, model, scheduler=None, **options):
    """Label some scans of a folder into its folder `out`, in small tiles."""
    (folder / "out").mkdir(exist_ok=True)
    if isinstance(model, Segmenter):
        with tempfile.TemporaryDirectory() as scratch:
            model.save(Path(scratch, "model"))
            model = storage.load(Path(scratch, "model"))
    paths, outputs = [folder / name for name in names], [folder / "out" / name for name in names]
    return segment_files(paths, outputs, model, Options(**options), scheduler=scheduler, tile_points=30_000)


def split(cloud, folder):
    part = ((cloud.xyz[:, 0] - cloud.xyz[:, 0].min()) // 151).astype(int)
    for number in range(4):
        fewpoint.write(folder / f"{number}.ply", cloud.select(part == number))
    return [f"{number}.ply" for number in range(4)], np.argsort(np.argsort(part, kind="stable"))


def labels_in(folder, names):
    return np.concatenate([fewpoint.read(folder / "out" / name).labels for name in names])


@pytest.mark.parametrize(("context", "seamless"), [("auto", True), ("none", False)])
def test_touching_files_and_their_tiles_reproduce_the_whole(context, seamless, road, tmp_path):
    cloud, _, model, whole = road
    names, order = split(cloud, tmp_path)
    run(tmp_path, names, model, context=context)
    assert ((labels_in(tmp_path, names)[order] == whole).mean() >= 0.9995) == seamless
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names


def test_scans_of_the_same_place_do_not_mix(road, tmp_path):
    cloud, _, model, whole = road
    fewpoint.write(tmp_path / "a.ply", cloud)
    fewpoint.write(tmp_path / "b.ply", Cloud(cloud.xyz - [0, 0, 3], cloud.rgb))
    run(tmp_path, ["a.ply", "b.ply"], model)
    assert (labels_in(tmp_path, ["a.ply"]) == whole).mean() >= 0.999


def test_the_suburb_as_a_folder_equals_it_merged(cli, shared, tmp_path):
    paths = sorted(shared.glob("sites/suburb/*.laz"))
    clouds = [fewpoint.read(path) for path in paths]
    first = clouds[3].select(np.isin(clouds[3].labels, [2, 4, 5, 6]))
    fewpoint.write(tmp_path / "dabs.laz", first.with_labels(demo.dabs(first.xyz, first.labels, 5)))
    cli("segment", paths[0].parent, "--examples", "dabs.laz", "--relabel", "-o", "out")
    fields = {
        name: np.concatenate([cloud[name] for cloud in clouds])
        for name in ("intensity", "return_number", "number_of_returns")
    }
    fewpoint.write(tmp_path / "all.laz", Cloud(np.concatenate([cloud.xyz for cloud in clouds]), **fields))
    cli("segment", "all.laz", "--examples", "dabs.laz", "-o", "merged.laz")
    assert (
        labels_in(tmp_path, [path.name for path in paths]) == fewpoint.read(tmp_path / "merged.laz").labels
    ).mean() >= 0.999


def test_an_example_larger_than_memory_streams(road, tmp_path, monkeypatch):
    cloud, truth, _, _ = road
    fewpoint.write(tmp_path / "big.las", cloud.with_labels(demo.dabs(cloud.xyz, truth, 10)))
    monkeypatch.setattr(formats.chunks, "__defaults__", (40_000,))
    model = Examples(Recipe(), Sources(examples=[tmp_path / "big.las"]), held_points=50_000).fit(tmp_path)
    run(tmp_path, ["big.las"], model)
    assert (labels_in(tmp_path, ["big.las"]) == truth).mean() > 0.97
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.las", "out"]


def test_a_bad_file_is_reported_and_the_rest_finished(cli, scan, tmp_path):
    (tmp_path / "in").mkdir()
    for name, end in (("a.laz", -900), ("b.laz", None)):
        (tmp_path / "in" / name).write_bytes(scan.read_bytes()[:end])
    result = cli.run("segment", "in/*.laz", "--examples", scan, "-o", "out")
    assert result.returncode == 1
    assert "a.laz: the file is truncated" in result.stderr
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["b.laz"]


def test_a_cluster_gives_the_same_labels_though_a_worker_is_killed(road, tmp_path):
    import threading

    import distributed

    cloud, _, model, _ = road
    names, _ = split(cloud, tmp_path)
    run(tmp_path, names, model)
    local = labels_in(tmp_path, names)
    (tmp_path / "out").rename(tmp_path / "local")
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        line = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            cluster.scheduler_address,
            "--no-nanny",
            "--no-dashboard",
            "--nthreads",
            "1",
            "--host",
            "127.0.0.1",
        ]
        processes = [subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL) for _ in range(2)]

        def kill_one():
            while not any((tmp_path / "out").glob(".*/tiles-*/*.npy")) and processes[1].poll() is None:
                time.sleep(0.005)
            processes[0].kill()

        try:
            cluster.wait_for_workers(2, timeout=120)
            threading.Thread(target=kill_one, daemon=True).start()
            run(tmp_path, names, model, scheduler=cluster.scheduler_address)
            assert processes[0].poll() == -9
        finally:
            for process in processes:
                process.kill()
                process.wait()
    assert np.array_equal(labels_in(tmp_path, names), local)


def test_class_names_get_codes_and_stay_text(cli, street, tmp_path):
    cloud, truth, dabs = street
    words = {-1: "", 2: "Ground", 5: "tree", 6: "building", 15: "=lamp()", 20: "car; red"}
    rows = [
        f'{x};{y};{z};"{words[code]}"'.replace(".", ",")
        for (x, y, z), code in zip(cloud.xyz.tolist(), dabs.tolist(), strict=True)
    ]
    (tmp_path / "a.csv").write_text("\n".join(["My street", "X;Y;Z;Class", *rows]))
    report = json.loads(cli("segment", "a.csv", "--examples", "a.csv", "-o", "b.csv", "--json").stdout)
    assert {each["name"]: each["code"] for each in report["classes"]} == {
        "Ground": 2,
        "building": 6,
        "=lamp()": 64,
        "car; red": 65,
        "tree": 5,
    }
    assert ";'=lamp()" in (tmp_path / "b.csv").read_text()
    assert (fewpoint.read(tmp_path / "b.csv").labels == [words[code] for code in truth]).mean() > 0.95


def test_cut_outs_are_found_again_by_position(cli, street, tmp_path):
    cloud, truth, dabs = street
    fewpoint.write(tmp_path / "scan.ply", cloud.with_field("scalar_Classification", np.zeros(len(cloud), "f4")))
    for code in (2, 6):
        fewpoint.write(tmp_path / f"{code}.las", Cloud(cloud.xyz[dabs == code].round(2)))
    fewpoint.write(tmp_path / "moved.las", Cloud(cloud.xyz[dabs == 6] + 500))
    cli("segment", "scan.ply", "--class", "ground=2.las", "--class", "building=6.las", "-o", "out.ply")
    labels = fewpoint.read(tmp_path / "out.ply").fields["scalar_Classification"]
    assert (labels == truth)[np.isin(truth, [2, 6])].mean() > 0.95
    cli.refuses(
        "fit", "scan.ply", "--class", "ground=2.las", "--class", "b=moved.las", "-o", "m", saying=["moved.las", "0%"]
    )


@pytest.mark.parametrize("crs", ["EPSG:2263", "EPSG:32618+6360", "EPSG:4326"])
def test_a_model_in_metres_works_in_feet_and_degrees(crs, cli, street, tmp_path):
    cloud, truth, dabs = street
    local = cloud.xyz - [500_000, 5_400_000, 0] + [585_000, 4_510_000, 0]
    for name, system in (("metres.las", "EPSG:32618"), ("other.las", crs)):
        header = laspy.LasHeader(point_format=6)
        header.add_crs(pyproj.CRS(system))
        x, y = pyproj.Transformer.from_crs(32618, system.partition("+")[0], always_xy=True).transform(*local.T[:2])
        header.offsets, header.scales = (
            np.rint([x[0], y[0], 0]),
            np.array([1e-8 if system == "EPSG:4326" else 1e-3] * 2 + [1e-3]),
        )
        las = laspy.LasData(header)
        las.x, las.y, las.z = x, y, local[:, 2] / (1 if system in ("EPSG:32618", "EPSG:4326") else 1200 / 3937)
        las.classification = np.maximum(dabs, 0) * (name == "metres.las")
        las.write(tmp_path / name)
    cli("segment", "other.las", "--examples", "metres.las", "-o", "out.las")
    out = laspy.read(tmp_path / "out.las")
    assert np.array_equal(out.xyz, las.xyz)
    assert min((out.classification[truth == code] == code).mean() for code in np.unique(truth)) > 0.85


def test_rooms_that_start_at_one_corner_lend_no_context():
    def footprint(*box):
        return Footprint(box, box)

    room, corridor, next_door = footprint(0, 0, 4, 4), footprint(0, 0, 20, 1.5), footprint(0, 4, 4, 8)
    assert groups.group_scans([room, corridor, next_door], [None] * 3, 0.2) == [[0, 2], [1]]


def test_a_name_is_one_class_however_it_is_typed():
    typed = ["Caf\u00e9 wall", "cafe\u0301_wall", " CAF\u00c9  WALL.", "Low-Vegetation", "23", ""]
    assert Legend().encode(np.array(typed, object)).tolist() == [64, 64, 64, 3, 23, -1]


def test_a_cluster_runs_under_the_manuals_tls_settings(cli, scan, tmp_path):
    require(shutil.which("openssl"), "openssl")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out ca.pem"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "this-machine.pem").write_text((tmp_path / "key.pem").read_text() + (tmp_path / "ca.pem").read_text())
    manual = (Path(__file__).parents[1] / "docs/large-jobs.md").read_text()
    secure = os.environ | dict(re.findall(r"export (\w+)=(\S+)", manual))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = f"tls://127.0.0.1:{spare.getsockname()[1]}"
    dask, local = [sys.executable, "-m", "dask"], ["--dashboard-address", "127.0.0.1:0"]
    lines = (
        ["scheduler", "--host", address],
        ["worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "1"],
    )
    processes = [subprocess.Popen([*dask, *line, *local], cwd=tmp_path, env=secure) for line in lines]
    try:
        cli("fit", scan, "-o", "model")
        job = "segment", scan, "--model", "model", "-o"
        assert cli.run(*job, "far.laz", "--scheduler", address, env=secure, timeout=200).returncode == 0
        cli(*job, "near.laz")
        assert (tmp_path / "far.laz").read_bytes() == (tmp_path / "near.laz").read_bytes()
        stranger = cli.run(*job, "other.laz", "--scheduler", address)
        assert (stranger.returncode, "cannot reach a scheduler" in stranger.stderr) == (1, True)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_laz_scan_comes_back_the_same_whether_or_not_its_records_were_kept(road, tmp_path, monkeypatch):
    cloud, _, model, whole = road
    fewpoint.write(
        tmp_path / "a.laz", cloud.with_field("\u0432\u044b\u0441\u043e\u0442\u0430", np.arange(len(cloud)) / 7)
    )
    monkeypatch.setattr(formats, "CHUNK_POINTS", 40_000)
    outputs, reads, chunks = [], [], formats.chunks
    monkeypatch.setattr(formats, "chunks", lambda *given, **named: reads.append(1) or chunks(*given, **named))
    for threads, free in [(2, 10**12), (8, 10**12), (2, 100 * len(cloud))]:
        monkeypatch.setattr(shutil, "disk_usage", lambda folder, free=free: SimpleNamespace(free=free))
        reads.clear()
        with parallel.threads(threads):
            run(tmp_path, ["a.laz"], model)
        outputs.append((len(reads), (tmp_path / "out/a.laz").read_bytes()))
        assert (labels_in(tmp_path, ["a.laz"]) == whole).mean() >= 0.999
        (tmp_path / "out/a.laz").unlink()
    assert [count for count, _ in outputs] == [2, 3, 3]
    assert len({data for _, data in outputs}) == 1


def test_tiles_of_sparse_points_hold_fewer_of_them():
    places = np.indices((200, 200)).reshape(2, -1).T

    def fullest(count):
        cores = list(tiles.plan_cores(places, np.full(len(places), count), 1, np.ones(len(places), bool)))
        assert (sum(core.holds(places).astype(int) for core in cores) == 1).all()
        return count * max(core.holds(places).sum() for core in cores)

    assert fullest(100) < 700_000 < 2_000_000 < fullest(100_000) <= tiles.TILE_POINTS


@pytest.mark.parametrize("use", [(), ("age", "red")])
def test_tiles_in_memory_reproduce_the_whole_where_one_end_is_dark(use, road):
    cloud, truth, _, _ = road
    along = cloud.xyz[:, 0] - cloud.xyz[:, 0].min()
    rgb = cloud.rgb.astype(np.uint16) * np.where(along > 250, 1, 257)[:, None]
    scan = Cloud(cloud.xyz, rgb, age=truth + np.random.default_rng(0).normal(0, 9, len(truth)))
    model = Segmenter(use=use).fit(scan, demo.dabs(cloud.xyz, truth, 1))
    whole, model.whole_points = model.predict(scan), 30_000
    assert (model.predict(scan) == whole).mean() >= 0.999


def test_a_named_colour_band_and_far_strays_leave_a_survey_as_the_whole(road, tmp_path):
    cloud, truth, _, _ = road
    model = Segmenter(use=["red"]).fit(cloud, demo.dabs(cloud.xyz, truth, 1))
    scan = Cloud(np.r_[cloud.xyz, [[0, 0, 0], [-1e9, 1e12, 5]]], np.r_[cloud.rgb, cloud.rgb[:2]])
    fewpoint.write(tmp_path / "a.ply", scan)
    run(tmp_path, ["a.ply"], model)
    same = labels_in(tmp_path, ["a.ply"]) == model.predict(scan)
    assert same.mean() >= 0.999
    assert same[-2:].all()


def test_a_sheet_of_only_the_labelled_spots_is_found_in_the_scan(cli, street, scan, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "bare.laz", cloud)
    fewpoint.write(tmp_path / "spots.csv", Cloud(cloud.xyz[dabs >= 0]).with_labels(dabs[dabs >= 0]))
    cli("segment", "bare.laz", "--examples", scan, "-o", "expected.laz")
    assert "note" not in cli("segment", "bare.laz", "--examples", "spots.csv", "-o", "out.laz").stderr
    assert (tmp_path / "out.laz").read_bytes() == (tmp_path / "expected.laz").read_bytes()
    assert "note" not in cli("fit", "spots.csv", "bare.laz", "-o", "with").stderr
    cli.refuses("fit", "spots.csv", "-o", "without", saying=["spots.csv", "labelled spots alone"])


def test_a_fully_labelled_scan_is_not_taken_for_spots(cli, street, tmp_path):
    fewpoint.write(tmp_path / "truth.laz", street[0].with_labels(np.where(street[1] == 20, 7, street[1])))
    (note,) = [line for line in cli("fit", "truth.laz", "-o", "model").stderr.splitlines() if "note" in line]
    assert f"{(street[1] == 20).sum():,} labelled points teach nothing" in note


def test_folders_are_scored_by_name(cli, street, tmp_path):
    cloud, truth, _ = street
    for folder, suffix, labels in (("result", "ply", [truth, np.full_like(truth, 2)]), ("truth", "laz", [truth] * 2)):
        (tmp_path / folder).mkdir()
        for name, each in zip("ab", labels, strict=True):
            fewpoint.write(tmp_path / folder / f"{name}.{suffix}", cloud.with_labels(each))
    report = json.loads(cli("score", "result", "truth", "--json").stdout)
    assert (report["points"], report["iou"]["6"]) == (2 * len(cloud), 50)
    (tmp_path / "truth/b.laz").unlink()
    cli.refuses("score", "result", "truth", saying=["b.ply", "no scan of that name"])


def test_only_scans_that_lie_together_share_a_preview(road, tmp_path):
    cloud, _, model, _ = road
    names, _ = split(cloud, tmp_path)
    shutil.copy(tmp_path / names[0], tmp_path / "again.ply")
    outcome = run(tmp_path, [*names, "again.ply"], model)
    assert [path.name for path in outcome.outputs_in_one_place()] == names


@pytest.mark.parametrize(("shift", "found"), [(0, True), (0.37, False)])
def test_single_picked_points_match_only_their_own_scan(shift, found, cli, street, tmp_path):
    cloud, truth, _ = street
    picked = np.flatnonzero(np.isin(truth, [2, 6]))[:12]
    (tmp_path / "in").mkdir()
    fewpoint.write(tmp_path / "in/good.laz", cloud)
    (tmp_path / "in/bad.laz").write_bytes((tmp_path / "in/good.laz").read_bytes()[:-900])
    fewpoint.write(tmp_path / "picks.csv", Cloud(cloud.xyz[picked].round(2) + shift).with_labels(truth[picked]))
    result = cli.run("segment", "in", "--examples", "picks.csv", "-o", "out")
    assert ("spots alone" not in result.stderr) == found
    assert (result.returncode, [path.name for path in tmp_path.glob("out/*")]) == (1, ["good.laz"] * found)


def test_a_scan_that_is_its_own_example_is_read_and_described_once_for_the_same_result(scan, tmp_path, monkeypatch):
    calls = Counter()

    def counted(owner, name, is_counted=lambda *arguments, **options: True):
        original = getattr(owner, name)

        def counting(*arguments, **options):
            calls[name] += is_counted(*arguments, **options)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    counted(PyramidExtractor, "extract_features")
    counted(formats, "chunks", lambda path, size=formats.CHUNK_POINTS, **options: size == formats.CHUNK_POINTS)
    fewpoint.segment(scan, tmp_path / "once.laz", examples=scan, confidence=True)
    assert calls == {"extract_features": 1, "chunks": 1}

    copy = shutil.copy(scan, tmp_path / "copy.laz")
    fewpoint.segment(scan, tmp_path / "twice.laz", examples=copy, confidence=True)
    assert calls == {"extract_features": 3, "chunks": 3}
    once, twice = (fewpoint.read(tmp_path / name) for name in ("once.laz", "twice.laz"))
    assert np.array_equal(once.labels, twice.labels)
    np.testing.assert_allclose(once["confidence"], twice["confidence"], atol=1e-3)
