"""What may change and into what, heights, standard classes, and the function `segment`."""

import json

import laspy
import numpy as np
import pyproj
import pytest
from conftest import mean_iou
from hypothesis import given
from hypothesis import strategies as st

import fewpoint
from fewpoint import Cloud, FewpointWarning, FileError, InputError, Segmenter, demo, height_above_ground
from fewpoint.labels.classes import class_colours
from fewpoint.labels.legend import Legend
from fewpoint.pipeline.rules import Options
from fewpoint.pipeline.segmenting import segment_files


def labels_of(path):
    return fewpoint.read(path).labels


def save(path, cloud, labels):
    fewpoint.write(path, cloud.with_labels(labels))
    return path


def write_sheet(path, cloud, labels, names):
    rows = (f"{x},{y},{z},{names[code]}\n" for (x, y, z), code in zip(cloud.xyz, labels, strict=True) if code in names)
    path.write_text("x,y,z,class\n" + "".join(rows))
    return path


def old_las(path, cloud, format_id, crs=None):
    las = laspy.create(point_format=format_id)
    las.header.scales = [0.001] * 3
    las.header.offsets = cloud.xyz.min(axis=0).round()
    las.add_extra_dim(laspy.ExtraBytesParams("echo", "f4"))
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.xyz = cloud.xyz
    rng = np.random.default_rng(0)
    for name, limit in {"return_number": 6, "point_source_id": 999, "key_point": 2, "echo": 99, "user_data": 9}.items():
        las[name] = rng.integers(limit, size=len(cloud))
    las.scan_angle_rank = rng.integers(-90, 91, len(cloud))
    for name in {"gps_time", "nir", "wavepacket_size"} & set(las.point_format.dimension_names):
        las[name] = rng.integers(5000, size=len(cloud))
    las.write(path)
    return path


def test_a_vendors_ground_is_learned_but_never_given(cli, street, tmp_path):
    cloud, truth, dabs = street
    ground = (truth == 2) & (np.arange(len(truth)) % 5 > 0)
    before = np.where(ground, 2, np.where(dabs > 2, dabs, 1))
    save(tmp_path / "vendor.laz", cloud, before)
    arguments = "vendor.laz", "--examples", "vendor.laz", "--unlabelled", "1", "--json"
    (report,) = json.loads(cli("segment", *arguments, "--to", "tree,6", "--to", "15,20", "-o", "o.laz").stdout)["scans"]
    after = labels_of(tmp_path / "o.laz")
    assert np.array_equal(after == 2, ground)
    assert (after[(truth == 2) & ~ground] == 1).mean() > 0.97
    assert (after[truth > 2] == truth[truth > 2]).mean() > 0.9
    assert report["filled"] == report["changed"] == (after != before).sum()
    assert report["filled"] + report["kept"] == len(truth)


def test_a_class_is_split_and_nothing_else_changes(street, tmp_path):
    cloud, truth, dabs = street
    before = np.where(np.isin(truth, [5, 20]), 5, truth)
    (tmp_path / "in").mkdir()
    save(tmp_path / "in/a.laz", cloud, before)
    save(tmp_path / "in/without.laz", Cloud(cloud.xyz + 500, cloud.rgb), np.full(len(truth), 6))
    sheet = write_sheet(tmp_path / "parts.csv", cloud, dabs, {5: "Limes", 20: "van"})
    summary = fewpoint.segment(tmp_path / "in", tmp_path / "out", sheet, from_="trees")
    assert [(each["code"], each["name"]) for each in summary["classes"]] == [(64, "Limes"), (65, "van")]
    result = fewpoint.read(tmp_path / "out/a.laz")
    assert np.array_equal(result.labels[before != 5], before[before != 5])
    assert (result.labels[before == 5] == np.where(truth == 5, 64, 65)[before == 5]).mean() > 0.95
    assert result.class_names == {64: "Limes", 65: "van"}
    assert (labels_of(tmp_path / "out/without.laz") == 6).all()


def test_a_doubtful_point_keeps_what_it_had(scan, tmp_path):
    fewpoint.segment(scan, tmp_path / "all.laz", scan, confidence=True)
    fewpoint.segment(scan, tmp_path / "sure.laz", scan, min_confidence=0.9)
    every = fewpoint.read(tmp_path / "all.laz")
    assert 0.001 < (every["confidence"] < 0.9).mean() < 0.5
    assert np.array_equal(labels_of(tmp_path / "sure.laz"), np.where(every["confidence"] < 0.9, 0, every.labels))


def test_relabel_cleans_a_scan_that_is_its_own_example(street, tmp_path):
    cloud, truth, _ = street
    rng = np.random.default_rng(0)
    spoiled = np.where(rng.random(len(truth)) < 0.19, rng.choice(np.unique(truth), len(truth)), truth)
    scan = save(tmp_path / "scan.laz", cloud, spoiled)
    fewpoint.segment(scan, tmp_path / "out.laz", scan, relabel=True)
    assert (labels_of(tmp_path / "out.laz") == truth).mean() > 0.995


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (["--relabel", "--from", "5"], "give one of them"),
        (["--to", "9"], "class 9, which the model lacks"),
        (["--to", "hedge"], "'hedge'"),
        (["--to", ""], "at least one class"),
        (["--from", "9"], "has class 9"),
        (["--min-confidence", "80"], "from 0 to 1"),
        (["--min-confidence", "nan"], "from 0 to 1"),
        (["--vegetation-heights", "1.5,0.5"], "two rising heights"),
        (["--vegetation-heights", "0,5,1,5"], "two rising heights"),
        (["--vegetation-heights", "0.5,1.5", "--to", "2,6"], "allows none"),
        (["--point-format", "3"], "from 6 to 10"),
        (["--point-format", "6"], "choose 7 or 8 or 10"),
        (["--code", "hedge=x"], "one code of its own"),
        (["--report", "report.pdf"], "end in .html"),
    ],
)
def test_options_that_cannot_work_are_refused_at_once(cli, scan, options, saying):
    cli.refuses("segment", scan, "--examples", scan, "-o", "out.laz", *options, saying=[saying])


def test_heights_need_ground_and_vegetation(street, tmp_path):
    cloud, _, dabs = street
    scan = save(tmp_path / "scan.laz", cloud, np.where(np.isin(dabs, [2, 5]), dabs + 60, dabs))
    with pytest.raises(InputError, match="--height measures from the ground"):
        fewpoint.segment(scan, tmp_path / "out.laz", scan, height=True)
    with pytest.raises(InputError, match="needs class 3, 4 or 5"):
        fewpoint.segment(scan, tmp_path / "out.laz", scan, vegetation_heights=(1, 2))
    assert [path.name for path in tmp_path.iterdir()] == ["scan.laz"]


@given(st.integers(0, 2**32 - 1), st.integers(3, 3000), st.sampled_from([0.01, 1, 300]), st.sampled_from([0, 5e6]))
def test_heights_above_any_plane_are_right(seed, count, unit, offset):
    rng = np.random.default_rng(seed)
    plan = np.r_[[[1, 0], [60, 0], [0, 40], [60, 40]], rng.random((count, 2)) * [60, 40]]
    heights = np.where((np.arange(len(plan)) < 4) | (rng.random(len(plan)) < 0.5), 0, rng.uniform(-1, 9, len(plan)))
    xyz = np.c_[plan, plan @ rng.uniform(-1, 1, 2) + heights] * unit + offset
    np.testing.assert_allclose(height_above_ground(xyz, heights == 0) / unit, heights, atol=0.12)


def test_heights_follow_hills_span_buildings_and_keep_their_unit():
    rng = np.random.default_rng(0)
    x, y = rng.random((2, 60_000)) * 120
    roof = (np.abs(x - 60) < 10) & (np.abs(y - 60) < 8)
    xyz = np.c_[x, y, 0.3 * x + 6 * np.sin(x / 25) * np.cos(y / 30) + 10 * roof]
    xyz[0] = np.nan
    heights = height_above_ground(xyz, ~roof)
    assert np.isnan(heights[0])
    assert np.abs(heights - 10 * roof)[1:].max() < 0.3
    in_feet = height_above_ground(Cloud(xyz[:, [0, 2, 1]] * [1, 1, -1] / 0.3048).with_unit("ft"), ~roof, up="y")
    np.testing.assert_allclose(in_feet * 0.3048, heights, atol=0.05)
    for mask, saying in (np.zeros(len(x), bool), "no point"), (roof.astype(int), "booleans"):
        with pytest.raises(InputError, match=saying):
            height_above_ground(xyz, mask)


def test_vegetation_is_parted_by_height_without_seams_between_files_or_tiles(tmp_path):
    cloud, truth = demo.scene(length=300, density=6)
    cloud.xyz[:, 2] += 5 * np.sin(cloud.xyz[:, 0] / 30)
    cloud.xyz[:] = cloud.xyz.round(3)
    dabs = demo.dabs(cloud.xyz, truth, 6)
    dabs[(dabs == 5) & (cloud.xyz[:, 0] < np.median(cloud.xyz[dabs == 5, 0]))] = 4
    model = Segmenter().fit(cloud, dabs)._model
    part = np.digitize(cloud.xyz[:, 0], np.quantile(cloud.xyz[:, 0], [0.33, 0.7]))
    paths = [save(tmp_path / f"{n}.laz", cloud.select(part == n), np.zeros((part == n).sum())) for n in range(3)]
    outputs = [tmp_path / f"out{n}.laz" for n in range(3)]
    options = Options(vegetation_heights=(2.5, 5), height=True)
    outcome = segment_files(paths, outputs, model, options, tile_points=40_000)
    assert outcome.model.classes.tolist() == [2, 5, 6, 15, 20]

    results = [fewpoint.read(path) for path in outputs]
    labels, heights = (
        np.concatenate([each[name] for each in results]) for name in ("classification", "HeightAboveGround")
    )
    order = np.argsort(part, kind="stable")
    expected = height_above_ground(cloud.xyz[order], labels == 2)
    assert np.quantile(np.abs(heights - expected), 0.99) < 0.1
    plants = np.isin(labels, [3, 4, 5])
    assert np.array_equal(labels[plants], 3 + np.digitize(heights[plants], [2.5, 5]))
    assert min(np.bincount(labels)[3:6]) > 50
    assert (plants == (truth[order] == 5)).mean() > 0.98

    segment_files(paths, [tmp_path / f"whole{n}.laz" for n in range(3)], model, options)
    whole = np.concatenate([fewpoint.read(tmp_path / f"whole{n}.laz")["HeightAboveGround"] for n in range(3)])
    assert (np.abs(whole - heights) < 0.001).mean() > 0.99


def test_heights_are_added_to_a_finished_scan_in_its_own_unit(street, scan, tmp_path):
    cloud, truth, _ = street
    before = np.where(np.arange(len(truth)) < 9, 7, truth)
    finished = save(tmp_path / "feet.laz", Cloud(cloud.xyz / 0.3048, cloud.rgb), before)
    fewpoint.segment(finished, tmp_path / "out.laz", scan, height=True, unit="ft")
    result = fewpoint.read(tmp_path / "out.laz")
    assert np.array_equal(result.labels, before)
    assert np.abs(result["HeightAboveGround"] * 0.3048 - height_above_ground(cloud, before == 2)).max() < 0.2


def test_common_names_get_standard_codes_and_others_start_at_64():
    names = {"Trees": 5, "tree": 5, "roofs": 6, "SNOW": 21, "power_lines": 14, "bushes": 4, "grass": 3, "car": 64}
    legend = Legend()
    assert {name: legend.code(name) for name in names} == names
    assert [legend.code(name) for name in ("cars", "glass", "building", "Ground.")] == [64, 65, 66, 2]
    assert Legend().encode(np.array(["roof", "64", "building"], object)).tolist() == [65, 64, 6]
    assert Legend({23: "tree"}).code("trees") == 23  # as in a model of an earlier release


def test_a_class_has_one_colour_whatever_else_there_is():
    alone, among = class_colours({5: "", 64: "car"}), class_colours(dict.fromkeys(range(80), ""))
    assert alone.items() <= among.items()
    assert class_colours({23: "Trees"})[23] == alone[5]
    for code, strongest in (5, 1), (9, 2), (6, 0):
        assert np.argmax(list(bytes.fromhex(among[code][1:]))) == strongest


def test_an_old_format_refuses_a_high_code_and_offers_two_ways(cli, street, tmp_path):
    cloud, truth, dabs = street
    old_las(tmp_path / "old.las", cloud, 1)
    write_sheet(tmp_path / "spots.csv", cloud, dabs, demo.NAMES | {20: "Straßenfahrzeüge"})
    job = "segment", "old.las", "--examples", "spots.csv", "-o", "out.las"
    cli.refuses(*job, saying=["0 to 31", "--code", "--point-format 6"])
    table = cli(*job, "--code", "lamp post=23", "--code", "straßenfahrzeüge=24").stdout
    assert "5 tree" in table
    assert mean_iou(truth, np.array([0, 0, 2, 0, 0, 5, 6, *[0] * 16, 15, 20])[labels_of(tmp_path / "out.las")]) > 70
    (record,) = laspy.read(tmp_path / "out.las").vlrs.get("ClassificationLookupVlr")
    assert (record[5], record[23], len(record.lookups)) == ("tree", "lamp post", 256)
    assert "24: straßenfahrze" in cli("info", "out.las").stdout
    assert "23 lamp post" in cli("fit", "out.las", "-o", "model").stdout


@pytest.mark.parametrize(("old", "new"), [(0, 6), (1, 6), (2, 7), (3, 7), (3, 8), (4, 9), (5, 10)])
def test_an_upgraded_file_keeps_all_that_it_held(old, new, street, scan, tmp_path):
    before = laspy.read(old_las(tmp_path / "old.laz", street[0], old, "EPSG:25832"))
    fewpoint.segment(tmp_path / "old.laz", tmp_path / "out.laz", scan, point_format=new, ignore="colour")
    after = laspy.read(tmp_path / "out.laz")
    assert (after.point_format.id, str(after.header.version)) == (new, "1.4")
    for name in set(before.point_format.dimension_names) - {"classification", "scan_angle_rank"}:
        assert np.array_equal(before[name], after[name]), name
    assert np.array_equal(np.rint(after.scan_angle * 0.006), before.scan_angle_rank)
    assert after.header.global_encoding.wkt
    assert after.header.parse_crs().to_epsg() == 25832
    assert not after.vlrs.get("GeoKeyDirectoryVlr")
    assert after.header.number_of_points_by_return[:5].tolist() == before.header.number_of_points_by_return[:5].tolist()


def test_names_in_a_file_are_reused_and_never_mixed_up(street, tmp_path):
    cloud, truth, dabs = street
    named = cloud.with_labels(np.where((truth == 15) & (dabs < 0), 64, 0))
    named.class_names = {64: "mast", 70: "car", 2: "Boden"}
    fewpoint.write(tmp_path / "scan.laz", named)
    sheet = write_sheet(tmp_path / "spots.csv", cloud, dabs, {2: "ground", 20: "cars", 6: "shed"})
    fewpoint.segment(tmp_path / "scan.laz", tmp_path / "out.laz", sheet)
    assert fewpoint.read(tmp_path / "out.laz").class_names == {2: "Boden", 64: "mast", 65: "shed", 70: "car"}
    with pytest.raises(FileError, match="its class 64 is mast, and the model's is shed"):
        fewpoint.segment(tmp_path / "scan.laz", tmp_path / "other.laz", sheet, codes={"shed": 64})


def test_the_function_gives_what_the_command_gives(cli, scan, tmp_path):
    printed = json.loads(cli("segment", scan, "--examples", scan, "-o", tmp_path / "out.laz", "--json").stdout)
    written = labels_of(tmp_path / "out.laz")
    returned = fewpoint.segment(str(scan), tmp_path / "out.laz", examples=[scan], overwrite=True)
    assert json.loads(json.dumps(returned)) == printed
    assert np.array_equal(labels_of(tmp_path / "out.laz"), written)

    (tmp_path / "bad.laz").write_bytes(b"no scan")
    with pytest.warns(FewpointWarning, match=r"bad\.laz: not a LAS"):
        summary = fewpoint.segment([scan, tmp_path / "bad.laz"], tmp_path / "folder", scan)
    assert (len(summary["scans"]), len(summary["failed"])) == (1, 1)
    with pytest.raises(InputError, match="use Segmenter"):
        fewpoint.segment(fewpoint.read(scan), tmp_path / "x.laz", scan)


@pytest.mark.parametrize("method", ["pyramid", "tfs3d"])
def test_transform_gives_named_features_that_another_model_can_learn_from(method, street):
    from sklearn.ensemble import ExtraTreesClassifier

    cloud, truth, dabs = street
    model = Segmenter(method).fit(cloud, dabs)
    holed = Cloud(np.where(np.arange(len(truth))[:, None] == 0, np.nan, cloud.xyz), cloud.rgb)
    features, names = model.transform(holed), model.get_feature_names_out()
    assert (features.shape, features.dtype) == ((len(truth), len(set(names))), np.float32)
    assert np.isnan(features[0]).all()
    assert np.isfinite(features).all(axis=1).mean() > 0.999
    trees = ExtraTreesClassifier(10, random_state=0).fit(np.nan_to_num(features[dabs >= 0]), dabs[dabs >= 0])
    assert (trees.predict(np.nan_to_num(features[::9])) == truth[::9]).mean() > 0.8
    if method == "pyramid":
        assert "level0.light" in names
        assert "level0.intensity" not in names
        assert np.nanmedian(features[truth == 2, list(names).index("height.terrain")]) < 0.3
        model.whole_points = 20_000
        assert np.isclose(model.transform(holed), features, atol=0.01, equal_nan=True).mean() > 0.995


def test_a_cluster_gives_the_same_heights_and_report(scan, tmp_path):
    import distributed

    options = {"vegetation_heights": (2, 4), "height": True, "min_confidence": 0.5, "overwrite": True}
    written = []
    with distributed.LocalCluster(
        n_workers=2, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        for scheduler in (None, cluster.scheduler_address):
            paths = tmp_path / "out.laz", tmp_path / "report.html"
            fewpoint.segment(scan, paths[0], scan, report=paths[1], scheduler=scheduler, **options)
            written.append([path.read_bytes() for path in paths])
    assert written[0] == written[1]


def test_names_that_are_cut_to_the_same_stay_two_classes(street, tmp_path):
    cloud, _, dabs = street
    save(tmp_path / "scan.laz", cloud, np.zeros(len(dabs)))
    names = {2: "ground", 6: "building residential", 20: "building residence hall"}
    sheet = write_sheet(tmp_path / "spots.csv", cloud, dabs, names)
    fewpoint.segment(tmp_path / "scan.laz", tmp_path / "one.laz", sheet)
    assert fewpoint.read(tmp_path / "one.laz").class_names == {
        2: "ground",
        64: "building res 64",
        65: "building res 65",
    }
    assert len(fewpoint.segment(tmp_path / "one.laz", tmp_path / "two.laz", sheet, relabel=True)["classes"]) == 3
    with pytest.raises(InputError, match="'hegde', which is no class"):
        fewpoint.segment(tmp_path / "scan.laz", tmp_path / "three.laz", sheet, codes={"hegde": 23})


def test_vegetation_heights_need_scans_in_one_unit(street, scan, tmp_path):
    old_las(tmp_path / "metres.las", street[0], 1, "EPSG:25832")
    old_las(tmp_path / "feet.las", Cloud(street[0].xyz / 0.3048), 1, "EPSG:2263")
    with pytest.raises(InputError, match="they have several"):
        fewpoint.segment(tmp_path / "*.las", tmp_path / "out", scan, vegetation_heights="0.5,1.5")
