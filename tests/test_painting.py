"""The labeller without a browser: its folder, its survey, its exports and its server."""

import http.client
import json
import shutil
from itertools import count
from urllib.parse import urlsplit

import laspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labeller_page import Labeller
from painted import exported, labelling, paint, shown

import fewpoint
from fewpoint import FileError, InputError, Segmenter, demo
from fewpoint.labeller.requests import NewClass
from fewpoint.labeller.workbench import Workbench
from fewpoint.pipeline.painting import edits, survey
from fewpoint.pipeline.painting.export import export
from fewpoint.pipeline.painting.project import Project


@pytest.fixture(scope="module")
def long_street():
    return demo.scene(seed=2, length=220, density=10)


@pytest.fixture
def tiles(long_street, tmp_path, monkeypatch):
    """Three files, which the labeller takes for a large survey of several tiles. Gives the truth of each."""
    monkeypatch.setattr(survey, "WHOLE_POINTS", 0)
    monkeypatch.setattr(survey, "TILE_POINTS", 200_000)
    cloud, truth = long_street
    part = np.digitize(cloud.xyz[:, 0], np.quantile(cloud.xyz[:, 0], [0.3, 0.6]))
    (tmp_path / "tiles").mkdir()
    for number in range(3):
        fewpoint.write(tmp_path / f"tiles/{number}.laz", cloud.select(part == number))
    return {tmp_path / f"tiles/{number}.laz": truth[part == number] for number in range(3)}


def paint_dabs(project, tiles):
    """Each class in one of the files."""
    for number, (code, name) in zip(count(), demo.NAMES.items()):
        path = list(tiles)[number % 3]
        project.add(edits.Add(name, code, name, code))
        paint(project, code, demo.dabs(fewpoint.read(path).xyz, tiles[path], 4) == code, scan=number % 3)


def test_a_survey_exports_the_labels_that_it_shows_and_so_does_segment(tiles, tmp_path):
    with labelling(*tiles) as project:
        paint_dabs(project, tiles)
        paint(project, 6, np.arange(50), scan=1, teaches=False)
        project.add(edits.Change("lock", 20, locked=True))
        project.add(edits.Change("recode", 2, code=30, bias=0.2))
        paint(project, 5, np.flatnonzero(tiles[tmp_path / "tiles/2.laz"] == 5)[:200], scan=2)
        assert len(project.survey.tiles) > 1
        labels = shown(project)
        folder = export(project, project.painting, "labelled")
        assert np.mean(np.concatenate(shown(project, level=2)) == np.concatenate(shown(project, 2, exact=True))) > 0.9
        fewpoint.segment(tmp_path / "tiles", tmp_path / "again", examples=project.folder)
    for (path, truth), own in zip(tiles.items(), labels, strict=True):
        assert (own == np.where(truth == 2, 30, truth)).mean() > 0.95
        for results in folder, tmp_path / "again":
            assert np.array_equal(fewpoint.read(results / path.name).labels, own)


def test_strokes_on_a_thinned_view_teach_too(tiles):
    path, truth = next(iter(tiles.items()))
    xyz = fewpoint.read(path).xyz
    with labelling(*tiles) as project:
        for code, name in demo.NAMES.items():
            project.add(edits.Add(name, code, name, code))
            paint(project, code, (truth == code) & (xyz[:, 0] < xyz[:, 0].min() + 20), level=2)
        assert (shown(project)[2] == list(tiles.values())[2]).mean() > 0.95


def test_undo_and_a_restart_give_exactly_the_earlier_result(tiles):
    def result(project):
        return np.concatenate(shown(project)).tobytes()

    with labelling(*tiles) as project:
        paint_dabs(project, tiles)
        first = project.painting.strokes[0]
        seen = [result(project)]
        project.add(edits.Erase("erase", project.survey.pack({key: ids[::2] for key, ids in first.points.items()})))
        seen.append(result(project))
        project.add(edits.Merge("merge", 15, 5))
        seen.append(result(project))
        for number in range(30):
            paint(project, 6, np.flatnonzero(next(iter(tiles.values())) == 6)[number::500])
        last = result(project)
    assert len({*seen, last}) == 4
    shutil.rmtree(project.cache)
    with project.journal.path.open("ab") as stream:
        stream.write(b'{"action":"pai')  # as a kill leaves it
    with labelling(*tiles) as project:
        assert result(project) == last
        for number in range(29):
            project.add(edits.Undo(f"undo {number}"))
        for number, expected in enumerate(reversed(seen)):
            project.add(edits.Undo(f"back {number}"))
            assert result(project) == expected
        project.add(edits.Redo("redo"))
    assert result(Project(project.folder)) == seen[1]


def test_strokes_move_with_their_scans_and_outlast_one_that_is_gone(tiles, tmp_path):
    with labelling(*tiles) as project:
        paint_dabs(project, tiles)
        before = shown(project)[0]
    moved = (tmp_path / "tiles").rename(tmp_path / "moved")
    assert np.array_equal(shown(Project(moved / "fewpoint-labels"))[0], before)
    (moved / "2.laz").rename(tmp_path / "renamed.laz")
    with pytest.warns(fewpoint.FewpointWarning, match="2.laz is gone"), labelling(*moved.glob("*.laz")) as project:
        assert not project.painting.painted_counts()[6]
    also_opened = pytest.warns(fewpoint.FewpointWarning, match="opened too")
    with also_opened, labelling(tmp_path / "renamed.laz", folder=moved / "fewpoint-labels") as project:
        assert len(project.survey.scans) == 3
        assert project.painting.painted_counts()[6]


def test_fit_takes_the_folder_and_a_labelling_starts_from_its_model(scan, street, cli, tmp_path):
    with labelling(scan) as project:
        assert not any(each.locked for each in project.painting.classes.values()), "spots are examples"
        project.add(edits.Change("rename", 20, name="van"))
    cli("fit", "scan-labels", "-o", "model")
    cli.refuses("fit", "scan-labels", "scan.laz", "-o", "other", saying=["scan-labels", "alone"])
    cloud, truth = demo.scene(seed=5, length=36, density=12)
    fewpoint.write(tmp_path / "new.laz", cloud)
    cli("segment", "new.laz", "--model", "model", "-o", "segmented.laz")
    for start in ("--model", "model"), ("--examples", "scan.laz"):
        Labeller(cli.line("label", "new.laz", *start, "-o", start[0][2:] + "-start"), tmp_path).kill()
        assert (shown(Project(tmp_path / f"{start[0][2:]}-start"))[0] == truth).mean() > 0.95
    (tmp_path / "model").unlink()
    with labelling(tmp_path / "new.laz", folder=tmp_path / "model-start") as project:
        assert np.array_equal(exported(project), fewpoint.read(tmp_path / "segmented.laz").labels)
        project.add(edits.Add("add", 64, "wall", 64))
        is_wall = (truth == 6) & (cloud["green"] > 125)
        paint(project, 64, demo.dabs(cloud.xyz, is_wall, 4) == 1)
        labels = exported(project)
    assert (labels[is_wall] == 64).mean() > 0.5
    assert (labels == truth)[truth != 6].mean() > 0.95
    summary = Segmenter.load(export(project, project.painting, "model")).summary()
    assert [each["name"] for each in summary["classes"]][-2:] == ["van", "wall"]


def test_a_classified_tile_is_kept_and_teaches_its_raw_neighbours(tiles):
    first, *others = tiles
    fewpoint.write(first, fewpoint.read(first).with_labels(tiles[first]), overwrite=True)
    with labelling(*tiles) as project:
        assert all(each.locked for each in project.painting.classes.values())
        folder = export(project, project.painting, "labelled")
    assert np.array_equal(fewpoint.read(folder / first.name).labels, tiles[first])
    assert all((fewpoint.read(folder / path.name).labels == tiles[path]).mean() > 0.97 for path in others)


@pytest.mark.parametrize("name", ["scan.laz", "scan.ply", "scan.csv"])
def test_a_files_own_classes_can_be_renamed_merged_and_deleted(name, street, tmp_path):
    cloud, truth, _ = street
    names = np.array([demo.NAMES[code] for code in truth], object)
    fewpoint.write(tmp_path / name, cloud.with_field("classification", names if name == "scan.csv" else truth))
    with labelling(tmp_path / name) as project:
        number = {each.name: number for number, each in project.painting.classes.items()}
        lamp, car = (number["lamp post"], number["car"]) if name == "scan.csv" else (15, 20)
        project.add(edits.Change("rename", 5, name="oak", code=23))
        project.add(edits.Merge("merge", lamp, 6))
        project.add(edits.Delete("delete", car))
        labels = exported(project)
    expected = (
        {2: "ground", 5: "oak", 6: "building", 15: "building"} if name == "scan.csv" else {2: 2, 5: 23, 6: 6, 15: 6}
    )
    assert {code: set(labels[truth == code]) for code in expected} == {code: {new} for code, new in expected.items()}
    assert set(labels[truth == 20]) <= {"", 0, -1}


def test_scans_that_cover_each_other_are_drawn_apart(scan, tmp_path):
    copy = shutil.copy(scan, tmp_path / "copy.laz")
    with labelling(scan, copy) as project:
        layout = Workbench(project).layout
        paint(project, 6, np.arange(9), scan=1)
        labels = shown(project)
    assert np.abs(layout.offset(0) - layout.offset(len(project.survey.counts) - 1)).max() > 36
    assert (labels[1][:9] == 6).all()
    assert (labels[0][:9] != 6).any()


def test_paint_keeps_its_scan_its_class_and_its_options_when_scans_are_added(street, tmp_path):
    cloud, truth, dabs = street
    work, first, second = tmp_path / "work", tmp_path / "b.csv", tmp_path / "a.csv"
    for path, names in (first, {2: "lawn", 6: "hut"}), (second, {2: "aaa", 6: "bbb"}):  # with the same coordinates
        fewpoint.write(path, cloud.with_field("kind", np.array([names.get(code, "") for code in dabs], object)))
    with labelling(first, folder=work, field="kind") as project:
        paint(project, next(code for code, name in project.painting.names.items() if name == "hut"), truth == 5)
    with labelling(first, second, folder=work, noise=False) as project:
        folder = export(project, project.painting, "examples")
    assert set(fewpoint.read(folder / "b.csv")["kind"][truth == 5]) == {"hut"}
    assert set(fewpoint.read(folder / "a.csv")["kind"][truth == 5]) == {""}


def test_an_added_class_is_not_taken_for_another_that_a_new_scan_brings(street, tmp_path):
    cloud, truth, dabs = street
    raw, classified, named, work = (tmp_path / name for name in ("raw.laz", "classified.laz", "named.laz", "work"))
    fewpoint.write(raw, cloud)
    moved = fewpoint.Cloud(cloud.xyz + 100, rgb=cloud.rgb)
    fewpoint.write(classified, moved.with_labels(truth))
    moved.class_names = {64: "hut"}
    fewpoint.write(named, moved.with_labels(np.where(truth == 6, 64, 1)))
    with labelling(raw, folder=work) as project:
        workbench = Workbench(project)
        roof = workbench.edit(NewClass("roof", "roof", 20))["number"]
        workbench.edit(edits.Change("recode", roof, code=6))
        workbench.edit(NewClass("lorry", "lorry", 64))
        paint(project, roof, dabs == 6)
    with pytest.raises(FileError, match="lorry has code 64, which is that of hut"), labelling(raw, named, folder=work):
        pass
    with labelling(raw, classified, folder=work) as project:
        folder = export(project, project.painting, "labelled")
    assert np.array_equal(fewpoint.read(folder / "classified.laz").labels, truth)
    assert (fewpoint.read(folder / "raw.laz").labels[dabs == 6] == 6).all()


def test_a_folder_is_refused_if_it_is_in_use_damaged_or_for_other_points(scan, street, cli, tmp_path):
    (tmp_path / "bad.laz").write_bytes(scan.read_bytes()[:-5000])
    cli.refuses("label", "scan.laz", "bad.laz", saying=["bad.laz"])
    shutil.copy(scan, tmp_path / "scan.npy")
    cli.refuses("label", "scan.laz", "scan.npy", saying=["same name"])
    with labelling(scan) as project:
        paint(project, 6, [7])
        cli.refuses("label", "scan.laz", saying=["scan-labels", "another fewpoint label"])
    saved = project.journal.path.read_bytes()
    project.journal.path.write_bytes(saved + b'{"action":"redo","id":"a"}\n')
    with pytest.raises(FileError, match="line 3 is damaged"):
        Project(project.folder)
    project.journal.path.write_bytes(saved)
    fewpoint.write(scan, street[0].select(slice(None, None, -1)), overwrite=True)
    with pytest.raises(FileError, match="other points"), labelling(scan):
        pass
    assert project.journal.path.read_bytes() == saved


@given(st.sets(st.integers(0, 2**32 - 1)))
def test_the_numbers_of_points_survive_packing(numbers):
    assert edits.unpack(edits.pack(np.array(sorted(numbers), np.int64))).tolist() == sorted(numbers)


def test_a_painted_code_1_is_loaded_and_not_overwritten(street, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "scan.laz", cloud.with_labels(np.where(dabs == 20, 1, dabs)))
    with pytest.warns(fewpoint.FewpointWarning, match="code 1"), labelling(tmp_path / "scan.laz") as project:
        assert (exported(project)[dabs == 20] == 1).all()


def test_an_old_las_asks_for_a_low_code_and_exports_the_name(street, tmp_path):
    las = laspy.create(point_format=1)
    las.xyz, las.classification = street[0].xyz, np.maximum(street[2], 0)
    las.write(tmp_path / "old.las")
    with labelling(tmp_path / "old.las") as project:
        workbench = Workbench(project)
        with pytest.raises(InputError, match="23 to 31"):
            workbench.edit(NewClass("first", "hedge"))
        workbench.edit(NewClass("second", "hedge", 23))
        assert fewpoint.read(export(project, project.painting, "labelled")).class_names[23] == "hedge"


def test_the_server_refuses_what_its_page_would_not_send(cli, scan, tmp_path):
    labeller = Labeller(cli.line("label", "scan.laz"), tmp_path)
    place = urlsplit(labeller.address)

    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection(place.hostname, place.port)
        text = body if isinstance(body, str | None) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, text, headers)
        with connection.getresponse() as response:
            return response.status

    try:
        edit, new_class = place.path + "edit", {"action": "add", "name": "a", "code": 9, "id": "one"}
        assert (place.hostname, status(edit, new_class)) == ("127.0.0.1", 200)
        saved = (tmp_path / "scan-labels/strokes.jsonl").read_bytes()
        assert status(edit, new_class) == 200, "an edit that is sent again counts once"
        assert status("/") == status("/wrong/state") == status(place.path, Host="example.test") == 403
        assert status(edit, new_class | {"id": "two"}, Origin="http://example.test") == 403
        assert status(place.path + "../server.py") == status(place.path + "edit") == 404
        assert status(place.path + "export", {"what": "../x", "revision": 1}) == 400
        assert status(place.path + "export", {"what": "model", "revision": 0}) == 409
        for body in "{", "[" * 100_000, {"action": "paint", "id": "a", "number": 9, "points": {}}:
            assert status(edit, body) == 400
        for change in {"bias": 7}, {"name": "\n"}, {"code": 7}, {"number": 99}:
            assert status(edit, {"action": "change", "id": "b", "number": 9} | change) == 400
        for blocks in [[-1, 0]], [[10**9, 0]], [[0, 0], [0, 0]], [[0, 99]], 5:
            assert status(place.path + "points", blocks) == status(place.path + "labels", blocks) == 400
        assert status(edit, " " * 4_000_001) == 413
        assert (tmp_path / "scan-labels/strokes.jsonl").read_bytes() == saved
    finally:
        assert "Traceback" not in labeller.kill()
