import http.client
import json
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import laspy
import numpy as np
import pytest
from conftest import require
from playwright.sync_api import expect, sync_playwright

import fewpoint
from fewpoint import Cloud, FileError
from fewpoint.labeller.project import Project

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def serving(cli, name):
    line = cli.line("label", name, "--no-browser", "-o", "work")
    with subprocess.Popen(line, cwd=cli.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.fixture
def yard(tmp_path):
    """A square of ground, with a roof that floats over the middle of it."""
    rng = np.random.default_rng(0)
    xyz = np.r_[
        rng.uniform(-20, 20, (30_000, 3)) * [1, 1, 0.001], rng.uniform(-6, 6, (6000, 3)) * [1, 1, 0.001] + [0, 0, 8]
    ]
    fewpoint.write(tmp_path / "yard.laz", Cloud(xyz + np.array([6e5, 5e6, 0])))
    return np.where(xyz[:, 2] > 4, 64, 2)


def test_painting_in_a_browser(cli, yard, tmp_path):
    require(shutil.which("chromium"), "Chromium")
    before, errors = (tmp_path / "yard.laz").read_bytes(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(
            viewport={"width": 1130, "height": 800}
        )
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))

        def reach(revision):
            expect(page.locator("body")).to_have_attribute("data-revision", str(revision), timeout=60_000)

        def paint(x, y):
            page.mouse.move(x, y)
            page.mouse.down()
            page.mouse.move(x + 25, y, steps=3)
            page.mouse.up()

        def export(what):
            page.click(f"#export-{what}")
            expect(page.locator("#status")).to_contain_text(f"yard-{what}")

        with serving(cli, "yard.laz") as address:
            page.goto(address)
            reach(0)
            page.keyboard.press("t")
            page.get_by_text("+ ground").click()
            reach(1)
            paint(730, 220)
            reach(2)
            page.fill("#class-name", "<b>roof</b>")
            page.keyboard.press("Enter")
            reach(3)
            plain = page.screenshot(clip={"x": 600, "y": 500, "width": 50, "height": 50})
            paint(720, 400)
            reach(4)
            roof = page.locator("#classes li").nth(1)
            expect(roof).to_contain_text("<b>roof</b>16.")
            assert page.screenshot(clip={"x": 600, "y": 500, "width": 50, "height": 50}) != plain
            paint(720, 570)  # a mistake
            reach(5)
            expect(roof).not_to_contain_text("16.")
            page.keyboard.press("Control+z")
            reach(6)
            page.reload()
            reach(6)
            expect(roof).to_contain_text("16.")
            page.click("#suggest")
            expect(page.locator("#status")).to_contain_text("ring")
        with serving(cli, "yard.laz") as address:  # after a kill
            page.goto(address)
            reach(6)
            expect(page.locator("#redo")).to_be_enabled()
            for what in ("labelled", "examples", "model"):
                export(what)
    assert errors == []
    assert (tmp_path / "yard.laz").read_bytes() == before
    labels, painted = (fewpoint.read(tmp_path / f"work/yard-{what}.laz").labels for what in ("labelled", "examples"))
    assert (labels == yard).mean() > 0.995
    assert (painted == yard)[painted > 0].all(), "the ground under the roof was painted too"
    cli("segment", "yard.laz", "--model", "work/yard-model.fewpoint", "-o", "again.laz")
    assert (fewpoint.read(tmp_path / "again.laz").labels == labels).mean() > 0.999


def test_the_server_refuses_what_its_page_would_not_send(cli, yard, tmp_path):
    with serving(cli, "yard.laz") as address:
        place = urlsplit(address)

        def status(path, body=None, **headers):
            connection = http.client.HTTPConnection(place.hostname, place.port)
            connection.request(
                "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
            )
            with connection.getresponse() as response:
                return response.status

        edit, new_class = place.path + "edit", {"action": "class", "name": "a", "code": 5, "revision": 0}
        assert (place.hostname, status(edit, new_class)) == ("127.0.0.1", 200)
        saved = (tmp_path / "work/yard.laz.strokes.jsonl").read_bytes()
        assert status(edit, new_class) == 409
        assert status("/") == status("/wrong/state") == status(place.path, Host="example.test") == 403
        assert status(edit, new_class, Origin="http://example.test") == 403
        assert status(place.path + "../project.py") == 404
        assert (
            status(place.path + "export", {"what": "../x"}) == status(edit, "{") == status(edit, "[" * 100_000) == 400
        )
        for points in ([], [-1], [10**9], ["0"], 5):
            assert status(edit, {"action": "paint", "code": 5, "points": points, "revision": 1}) == 400
        assert status(edit, " " * 20_000_001) == 413
        assert (tmp_path / "work/yard.laz.strokes.jsonl").read_bytes() == saved


def test_a_thinned_scan_loads_its_labels_and_exports_whole(scan, street, tmp_path):
    project = Project(scan, tmp_path / "work", "classification", None, n_shown=1000)
    assert len(project.points()) == 16_000
    assert [each["code"] for each in project.state()["classes"]] == [2, 5, 6, 15, 20]
    project.edit({"action": "paint", "code": 6, "points": [7]})
    with project.journal.path.open("ab") as stream:
        stream.write(b'{"action":"pai')  # as a kill leaves it
    project = Project(scan, tmp_path / "work", "classification", None, n_shown=1000)
    project.edit({"action": "paint", "code": 6, "points": [8]})
    first, second = project.export("labelled"), project.export("labelled")
    assert first != second
    assert (fewpoint.read(first).labels[project.shown[7:9]] == 6).all()
    assert (fewpoint.read(first).labels == street[1]).mean() > 0.95
    fewpoint.write(scan, street[0].select(slice(None, None, -1)), overwrite=True)
    with pytest.raises(FileError, match="other points"):
        Project(scan, tmp_path / "work", "classification", None)


def test_a_painted_code_1_is_loaded_and_not_overwritten(street, tmp_path):
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "scan.laz", cloud.with_labels(np.where(dabs == 20, 1, dabs)))
    with pytest.warns(fewpoint.FewpointWarning, match="code 1"):
        project = Project(tmp_path / "scan.laz", tmp_path / "work", "classification", None)
    assert (fewpoint.read(project.export("labelled")).labels[dabs == 20] == 1).all()


def test_undo_and_a_restart_give_exactly_the_earlier_result(scan, street, tmp_path):
    project = Project(scan, tmp_path / "work")
    _, truth, dabs = street
    strokes = [(code, np.flatnonzero(truth == code)[100:140]) for code in (5, 2, 6)]
    strokes.insert(2, (-1, np.flatnonzero(dabs == 6)[:50]))
    seen = []
    for code, points in strokes:
        project.edit({"action": "paint", "code": code, "points": points.tolist()})
        seen.append(project.labels())
    assert len(set(seen)) == len(seen)
    assert Project(scan, tmp_path / "work").labels() == seen[-1]
    for expected in seen[-2::-1]:
        project.edit({"action": "undo"})
        assert project.labels() == expected
    project.edit({"action": "redo"})
    assert project.labels() == seen[1]


def test_an_old_las_asks_for_a_low_code_and_exports_the_name(street, tmp_path):
    las = laspy.create(point_format=1)
    las.xyz, las.classification = street[0].xyz, np.maximum(street[2], 0)
    las.write(tmp_path / "old.las")
    project = Project(tmp_path / "old.las", tmp_path / "work")
    with pytest.raises(fewpoint.InputError, match="23 to 31"):
        project.edit({"action": "class", "name": "hedge", "code": None})
    project.edit({"action": "class", "name": "hedge", "code": 23})
    assert fewpoint.read(project.export("labelled")).class_names[23] == "hedge"
