"""The labeller's page, in Chromium. Each test checks what is exported."""

import shutil

import numpy as np
import pytest
from conftest import require
from labeller_page import LAPTOP, QUIET, Labeller, Tab
from playwright.sync_api import expect, sync_playwright

import fewpoint
from fewpoint import Cloud

GROUND, TREE, ROOF, WIRE = 2, 5, 6, 14
ORIGIN = np.array([6e5, 5e6, 100])


def at(x, y, z=0):
    return ORIGIN + np.array([x, y, z])


def make_yard():
    """Ground; over it two roofs, two crowns and a wire."""
    rng = np.random.default_rng(0)

    def sheet(x, y, half, z):
        return rng.uniform(-half, half, (int(80 * half**2), 3)) * [1, 1, 0.002] + [x, y, z]

    def crown(x, y):
        shell = rng.normal(size=(1500, 3))
        return shell / np.linalg.norm(shell, axis=1, keepdims=True) * rng.uniform(1.2, 2.5, (1500, 1)) + [x, y, 6]

    wire = np.c_[np.linspace(-19, 19, 250), np.full(250, -15), np.full(250, 6)] + rng.normal(0, 0.01, (250, 3))
    parts = {
        GROUND: sheet(0, 0, 20, 0),
        ROOF: np.r_[sheet(-10, 8, 4, 8), sheet(10, 8, 4, 8)],
        TREE: np.r_[crown(-10, -5), crown(10, -5)],
        WIRE: wire,
    }
    return np.concatenate(list(parts.values())), np.repeat(list(parts), [len(each) for each in parts.values()])


XYZ, TRUTH = make_yard()
IS_WEST = XYZ[:, 0] < 0


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


class Desk:
    """One user's browser, and the commands that they have started."""

    def __init__(self, browser, cli):
        self.context = browser.new_context(viewport=LAPTOP)
        self.cli = cli
        self.labellers, self.tabs = [], []

    def write_yard(self, labels=None):
        cloud = Cloud(XYZ + ORIGIN)
        fewpoint.write(self.cli.folder / "yard.laz", cloud if labels is None else cloud.with_labels(labels))

    def start(self, *arguments, cwd=None):
        self.labellers.append(Labeller(self.cli.line("label", *arguments), cwd or self.cli.folder))

    def new_tab(self):
        self.tabs.append(Tab(self.context, self.labellers[-1]))
        return self.tabs[-1]

    def open_yard(self, labels=None):
        self.write_yard(labels)
        self.start("yard.laz")
        tab = self.new_tab()
        tab.look_at(at(0, 0), 60)
        return tab

    def painted_yard(self):
        """With a stroke of ground, of the western roof and of the western crown."""
        tab = self.open_yard()
        for name, start in ("ground", at(0, 0)), ("roof", at(-10, 8, 8)), ("tree", at(-10, -5, 8)):
            tab.add_class(name)
            tab.drag(start, start + np.array([1, 0, 0]))
        return tab


@pytest.fixture
def desk(browser, cli):
    desk = Desk(browser, cli)
    yield desk
    desk.context.close()
    said = [each.kill() for each in desk.labellers]
    assert not any("Traceback" in each for each in said), said
    assert [error for tab in desk.tabs for error in tab.errors] == []


def exported(tab, what="labelled"):
    return fewpoint.read(tab.export(what)).labels


def around(x, y, half, z=0):
    return [at(x + dx * half, y + dy * half, z) for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1))]


def test_a_few_strokes_label_the_scan_and_say_what_they_changed(desk):
    tab = desk.painted_yard()
    before = (desk.cli.folder / "yard.laz").read_bytes()
    first = exported(tab)
    tab.add_class("<b>wire</b>", WIRE)
    tab.drag(at(-5, -15, 6), at(5, -15, 6), settle=False)
    tab.page.wait_for_function("() => document.querySelector('#status').textContent.includes('changed class')")
    said = tab.status
    tab.settle()
    labels = exported(tab)
    assert (labels == TRUTH).mean() > 0.99
    assert f" {np.count_nonzero(labels != first):,} points changed class" in said
    n_painted = np.count_nonzero(exported(tab, "examples") == WIRE)
    expect(tab.row("<b>wire</b>")).to_contain_text(f"code 14 · {n_painted} painted")
    expect(tab.row("roof")).to_contain_text(f"{100 * (labels == ROOF).mean():.1f}%")
    tab.press("Control+z")
    assert np.array_equal(exported(tab), first)
    tab.press("Control+z")  # the keys work straight after a class was added, too
    expect(tab.row("<b>wire</b>")).to_have_count(0)
    assert (desk.cli.folder / "yard.laz").read_bytes() == before


def test_the_brush_stays_on_the_surface_that_it_began_on(desk):
    tab = desk.open_yard()
    tab.add_class("wire")
    tab.look_at(at(0, -15, 6), 25, tilt=0.7)
    tab.drag(at(-8, -15, 6), at(0, -15.1, 6), at(8, -15, 6))
    tab.add_class("roof")
    tab.look_at(at(0, 0), 60)
    tab.drag(at(-10, 8, 8), at(0, 8, 8))  # and off its edge
    painted = exported(tab, "examples")
    assert (painted[(TRUTH == WIRE) & (np.abs(XYZ[:, 0]) < 8)] == WIRE).all()
    assert np.count_nonzero(painted == ROOF) > 100
    assert (painted == TRUTH)[painted > 0].all()


def test_the_eraser_reaches_paint_that_is_out_of_sight(desk):
    tab = desk.painted_yard()
    before = exported(tab)
    tab.add_class("mistake", 64)
    tab.look_at(at(10, -5, 6), 20, tilt=0.2)
    tab.drag(at(8, -7, 6), at(12, -7, 6))
    assert (exported(tab) == 64).any()
    tab.look_at(at(10, -5, 6), 20, turn=np.pi, tilt=0.2)
    clip = {"x": 700, "y": 280, "width": 280, "height": 120}
    hidden = tab.page.screenshot(clip=clip)
    tab.press("e", *"]" * 12)
    assert tab.page.screenshot(clip=clip) != hidden, "the paint shows through the crown"
    tab.drag(at(7, -7, 6), at(13, -7, 6))
    assert np.array_equal(exported(tab), before)


def test_a_class_can_be_renamed_recoded_merged_cleared_and_deleted(desk):
    tab = desk.painted_yard()
    before = exported(tab)
    tab.add_class("hedge", ROOF)
    expect(tab.page.locator("#errors")).to_contain_text("Code 6 is that of roof")
    expect(tab.page.locator("#class-name")).to_have_value("hedge")

    tab.choose("ground")
    tab.type_into("#editor-name", "lawn")
    tab.type_into("#editor-code", 70)
    result = fewpoint.read(tab.export())
    assert np.array_equal(result.labels, np.where(before == GROUND, 70, before))
    assert result.class_names[70] == "lawn"

    tab.choose("tree")
    tab.page.select_option("#merge", label="into roof")
    tab.settle()
    assert (exported(tab)[np.isin(TRUTH, [TREE, ROOF])] == ROOF).mean() > 0.99
    tab.press("Control+z")
    tab.choose("tree")
    tab.click("#clear")
    expect(tab.row("tree")).to_contain_text("0 painted")
    assert TREE not in exported(tab)
    tab.click("#delete")
    expect(tab.row("tree")).to_have_count(0)


def test_a_suggested_spot_can_be_seen_and_painted(desk):
    """In a shed, most of what there is to label lies under a roof and behind walls."""
    rng = np.random.default_rng(0)
    shell = rng.uniform(-1, 1, (24_000, 3))
    shell[np.arange(len(shell)), rng.integers(3, size=len(shell))] = rng.choice([-1, 1], len(shell))
    heaps = rng.normal(0, 0.25, (6000, 3)) + rng.uniform([-3, -3, -1], [3, 3, -1], (6, 3)).repeat(1000, axis=0)
    xyz = np.r_[shell * [5, 5, 2], heaps]
    labels = np.zeros(len(xyz), int)
    for code, spot in (2, [0, 0, -2]), (6, [0, 0, 2]):
        labels[np.linalg.norm(xyz - spot, axis=1) < 0.4] = code
    fewpoint.write(desk.cli.folder / "shed.laz", Cloud(xyz + ORIGIN).with_labels(labels))
    desk.start("shed.laz", "--no-noise")
    tab = desk.new_tab()
    tab.page.fill("#ceiling", "0.01")
    tab.add_class("spot", 64)
    tab.press(*"[" * 3)
    spots, n_cut = [], 0
    for _ in range(4):
        tab.page.keyboard.press("n")
        expect(tab.page.locator("#status")).to_contain_text("ring")
        n_cut += "cut away" in tab.status
        tab.settle()
        spots.append(tab.ask("app.ring") - tab.offset)
        tab.drag(spots[-1])
    painted = xyz[exported(tab, "examples") == 64] + ORIGIN
    assert n_cut > 0
    assert np.linalg.norm(painted[:, None] - spots, axis=2).min(axis=0).max() < 0.4


def test_a_files_ground_is_safe_from_brush_lasso_and_eraser(desk):
    tab = desk.open_yard(np.where(TRUTH == GROUND, GROUND, 1))
    expect(tab.row("ground").locator(".lock")).to_have_attribute("aria-pressed", "true")
    tab.add_class("tree")
    tab.drag(at(-16, -5), at(-4, -5))
    assert "ground is locked" in tab.status
    tab.press("l")
    tab.page.check("#through")
    tab.drag(*around(-10, -5, 4, z=6))
    tab.press("e")
    tab.drag(at(-16, -5), at(-4, -5))
    labels = exported(tab)
    assert np.array_equal(labels == GROUND, TRUTH == GROUND)
    assert (labels[TRUTH == TREE] == TREE).mean() > 0.95


def test_a_class_of_a_classified_file_can_be_relabelled(desk):
    vendors = np.where(TRUTH == TREE, ROOF, TRUTH)
    tab = desk.open_yard(vendors)
    tab.add_class("tree")
    tab.drag(at(-11, -5, 8), at(-9, -5, 8))
    tab.page.get_by_role("button", name="Relabel building").click()
    tab.settle()
    tab.drag(at(-11, -5, 8), at(-9, -5, 8))
    tab.drag(at(-11, -6.5, 7), at(-9, -6.5, 7))
    labels = exported(tab)
    assert np.array_equal(labels[vendors != ROOF], vendors[vendors != ROOF])
    assert (labels[(TRUTH == TREE) & ~IS_WEST] == TREE).mean() > 0.8
    assert (labels[TRUTH == ROOF] == ROOF).mean() > 0.99


def test_strokes_wait_through_a_reload_and_a_restart(desk):
    tab = desk.open_yard()
    tab.add_class("ground")
    tab.page.route("**/edit", lambda route: route.abort())
    clip = {"x": 600, "y": 300, "width": 500, "height": 80}
    empty = tab.page.screenshot(clip=clip)
    for x in -15, -5:
        tab.drag(at(x, 0), at(x + 1, 0), settle=False)
    expect(tab.page.locator("#unsaved")).to_contain_text("2 edits not saved")
    tab.page.mouse.move(0, 0)
    assert tab.page.screenshot(clip=clip) != empty, "they are drawn while they wait"
    pose = tab.ask("camera.pose")
    tab.page.unroute("**/edit")
    tab.page.reload()
    tab.settle()
    assert tab.ask("camera.pose") == pose

    desk.labellers[0].kill()
    for x in 5, 15:
        tab.drag(at(x, 0), at(x + 1, 0), settle=False)
    expect(tab.page.locator("#unsaved")).to_contain_text("2 edits not saved")
    desk.start("yard.laz")
    expect(tab.page.locator("#unsaved")).to_contain_text("restarted")
    tab.page.reload()
    expect(tab.page.locator("h1")).to_contain_text("out of date")
    painted = XYZ[exported(desk.new_tab(), "examples") == GROUND]
    assert set(np.floor(painted[:, 0] / 10)) == {-2, -1, 0, 1}


def test_two_tabs_both_save_and_neither_exports_what_it_does_not_show(desk):
    one = desk.painted_yard()
    other = desk.new_tab()
    other.look_at(at(0, 0), 60)
    other.choose("roof")
    other.press("s")
    other.page.route("**/state", lambda route: None)  # so that it hears nothing of the first
    one.add_class("wire")
    one.drag(at(-5, -15, 6), at(5, -15, 6))
    other.page.click("#export-labelled")
    expect(other.page.locator("#errors")).to_contain_text("another tab")
    assert not list(desk.labellers[0].folder.glob("*.laz"))

    other.drag(at(10, 8, 8))
    expect(other.row("wire")).to_have_count(1)
    expect(other.page.locator("#errors")).to_contain_text("another tab")
    assert other.ask("settings.tool") == "segment"
    expect(other.page.locator("#classes .active")).to_contain_text("roof")
    other.page.unroute("**/state")
    painted = exported(other, "examples")
    assert WIRE in painted
    assert (painted[(TRUTH == ROOF) & ~IS_WEST] == ROOF).mean() > 0.95


def test_the_strokes_and_the_result_are_there_from_another_folder(desk, tmp_path):
    before = exported(desk.painted_yard())
    desk.labellers[0].kill()
    (tmp_path / "elsewhere").mkdir()
    desk.start("../yard.laz", cwd=tmp_path / "elsewhere")
    assert np.array_equal(exported(desk.new_tab()), before)
    assert not list((tmp_path / "elsewhere").iterdir())


def test_a_trackpad_zooms_to_a_point_and_orbits_about_it(desk):
    tab = desk.open_yard()
    tab.add_class("wire")
    page = tab.page
    tab.look_at(at(0, 0), 70, tilt=0.8)
    wire = XYZ[TRUTH == WIRE][170] + ORIGIN
    (pixel,) = tab.pixels([wire])
    page.mouse.move(*pixel)
    page.keyboard.down("Control")
    for _ in range(30):  # a pinch
        page.mouse.wheel(0, -8)
    page.keyboard.up("Control")
    tab.settle()
    assert tab.ask("camera.distance") < 5
    (pixel,) = tab.pixels([wire])
    page.keyboard.down("Alt")
    tab.drag_pixels([pixel, pixel + np.array([80, 20])])
    page.keyboard.up("Alt")
    assert tab.ask("camera.turn") > 0.4
    assert np.abs(tab.pixels([wire]) - pixel).max() < 10
    page.keyboard.down("Shift")
    tab.drag_pixels([pixel, pixel - 60])
    page.keyboard.up("Shift")
    assert np.abs(tab.pixels([wire]) - pixel + 60).max() < 10
    tab.drag(wire)
    assert set(TRUTH[exported(tab, "examples") == WIRE]) == {WIRE}


def test_all_is_in_reach_on_a_laptop_and_dead_ends_are_explained(desk):
    tab = desk.painted_yard()
    page = tab.page
    for control in page.locator("button:visible, input:visible, select:visible").all():
        expect(control).to_be_in_viewport(ratio=1)
    for colouring, words in ("height", "108"), ("confidence", "sure"), ("familiarity", "unlike"):
        page.select_option("#colouring", colouring)
        expect(page.locator("#legend")).to_contain_text(words)

    before = exported(tab, "examples")
    tab.toggle("tree", "show")
    tab.drag(at(10, -5, 8))
    assert "tree is hidden" in tab.status
    page.fill("#floor", "0.6")
    page.fill("#ceiling", "0.4")
    expect(page.locator("#notice")).to_contain_text("cuts leave no point")
    tab.press("f")
    expect(page.locator("#notice")).to_be_hidden()

    clip = {"x": 600, "y": 250, "width": 400, "height": 200}
    page.mouse.move(0, 0)
    drawn = page.screenshot(clip=clip)
    page.evaluate("window.loser = scene.getContext('webgl2').getExtension('WEBGL_lose_context'); loser.loseContext()")
    expect(page.locator("#notice")).to_contain_text("graphics")
    page.evaluate("loser.restoreContext()")
    expect(page.locator("#notice")).to_be_hidden()
    assert page.screenshot(clip=clip) == drawn

    page.dblclick("#export-model")
    expect(page.locator("#status")).to_contain_text("Wrote")
    assert len(list(desk.labellers[0].folder.glob("*.fewpoint"))) == 1
    assert np.array_equal(exported(tab, "examples"), before)


def test_the_lasso_takes_what_shows_or_all_behind_it_within_chosen_classes(desk):
    tab = desk.painted_yard()
    is_middle = (np.abs(XYZ[:, :2] - [10, 8]) < 1.5).all(axis=1)
    tab.add_class("solar", 64)
    tab.look_at(at(10, 8), 60)
    tab.press("l")
    tab.page.uncheck("#teaches")

    def taken():
        tab.drag(*around(10, 8, 2, z=8))
        labels = exported(tab)
        tab.press("Control+z")
        return [(labels[is_middle & (code == TRUTH)] == 64).mean() for code in (ROOF, GROUND)]

    assert taken() == [1, 0]
    tab.page.check("#through")
    assert taken() == [1, 1]
    tab.page.click("#only-summary")
    tab.page.locator("#only-list").get_by_label("ground").check()
    assert taken() == [0, 1]


def test_a_fix_changes_its_own_points_and_no_other(desk):
    tab = desk.painted_yard()
    before = exported(tab)
    tab.choose("tree")
    tab.press("s")
    tab.page.uncheck("#teaches")
    tab.drag(at(10, 8, 8))
    changed = exported(tab) != before
    assert changed[(TRUTH == ROOF) & ~IS_WEST].mean() > 0.95
    assert not changed[(TRUTH != ROOF) | IS_WEST].any()


def test_a_click_takes_a_whole_object(desk):
    tab = desk.open_yard()
    tab.add_class("tree")
    tab.press("o")
    tab.drag(at(10, -5, 8))
    assert np.array_equal(exported(tab, "examples") == TREE, (TRUTH == TREE) & ~IS_WEST)


def test_a_section_shows_and_paints_only_a_thin_cut(desk):
    tab = desk.open_yard()
    tab.add_class("ground")
    above = tab.ask("camera.pose")
    tab.press("x")
    tab.drag(at(-17, 8), at(-3, 8))
    half_width = tab.ask("settings.section.halfWidth")
    tab.press(".")
    middle = 8 + 2 * half_width
    tab.drag(at(-15, middle, -0.5), at(-5, middle, -0.5), at(-5, middle, 0.5), at(-15, middle, 0.5))
    is_painted = exported(tab, "examples") == GROUND
    off = np.abs(XYZ[:, :2] - [-10, middle]) - [5, half_width]
    assert is_painted[(TRUTH == GROUND) & (off < -0.15).all(axis=1)].all()
    assert not is_painted[(TRUTH != GROUND) | (off > 0.15).any(axis=1)].any()
    tab.press("Escape")
    assert tab.ask("camera.pose") == above


def test_the_slider_gives_more_of_a_class_and_a_lock_holds_it(desk):
    tab = desk.painted_yard()
    tab.add_class("terrace", 64)
    tab.drag(at(15, 16), at(17, 16))
    counts = []
    for bias in "-0.3", "0", "0.3":
        tab.page.fill("#bias", bias)
        tab.settle()
        counts.append(np.count_nonzero((labels := exported(tab)) == 64))
    assert counts[0] < counts[1] < counts[2]
    model = fewpoint.Segmenter.load(tab.export("model"))
    assert abs(np.count_nonzero(model.predict(Cloud(XYZ + ORIGIN)) == 64) - counts[2]) < (counts[2] - counts[1]) / 2

    tab.toggle("terrace", "lock")
    tab.choose("ground")
    tab.drag(at(-18, 16), at(18, 16))
    assert np.array_equal(exported(tab) == 64, labels == 64)
