"""The labeller on one tile and on a survey of copies of it: `python labeller.py WORK SCAN [MILLIONS]`.

The copies have no classes. Five dabs of each of the scan's classes are painted first. Then a stroke is timed in
Chromium, from its end to the new labels in the page. Drawing is switched off, since with no GPU it takes both cores.
"""

import shutil
import statistics
import sys
import time
from itertools import product
from pathlib import Path

import laspy
import numpy as np
from common import FEWPOINT, heading, measure_process, row
from playwright.sync_api import sync_playwright

import fewpoint
from fewpoint import demo
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.project import Project

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from labeller_page import LAPTOP, QUIET, Labeller, Tab

COPIES_A_TILE = 3, 2
READ = """
import sys, laspy
for path in sys.argv[1:]:
    with laspy.open(path) as reader:
        for points in reader.chunk_iterator(2_000_000):
            pass
"""
NO_DRAWING = "window.requestAnimationFrame = () => 0;"
WATCH = """() => {
    addEventListener("pointerup", () => (window.lifted = performance.now()), true);
    const note = ([{oldValue}]) => oldValue === document.body.dataset.revision || (window.shown = performance.now());
    new MutationObserver(note).observe(document.body, {attributeFilter: ["data-revision"], attributeOldValue: true});
}"""


def lay_out(scan, folder, n_tiles, copies):
    """Tiles in a square. The first starts with the scan's own points, where they were."""
    las = laspy.read(scan)
    las.classification[:] = 0
    size = np.ceil((las.header.maxs - las.header.mins) / las.header.scales).astype(int)[:2]
    folder.mkdir(exist_ok=True)
    for number in range(n_tiles):
        path = folder / f"tile{number:03}.laz"
        corner = np.array(divmod(number, int(np.ceil(np.sqrt(n_tiles))))) * copies
        if not path.exists():
            with laspy.open(path, "w", header=las.header) as writer:
                for place in product(*map(range, copies)):
                    points = las.points.copy()
                    for axis, shift in zip("XY", (corner + place) * size, strict=True):
                        points.array[axis] += shift
                    writer.write_points(points)
    return sorted(folder.glob("*.laz"))


def paint_dabs(folder, labels):
    with Project.for_painting(folder, []) as project:
        for code in np.unique(labels[labels >= 0]).tolist():
            project.add(edits.Add(f"class {code}", code, f"class {code}", code))
            points = {project.survey.scans[0].identity: edits.pack(np.flatnonzero(labels == code))}
            project.add(edits.Paint(f"dabs {code}", code, points))


def stroke_seconds(tab):
    """The median of a few, around the middle of the view."""
    times = []
    for number, offset in enumerate(np.random.default_rng(0).uniform(-70, 70, (7, 2))):
        pixel = np.array([840, 340]) + offset
        tab.press(str(number % 2 + 1))
        tab.drag_pixels([pixel, pixel + 5])
        assert tab.status.startswith("Painted"), tab.status
        times.append(tab.page.evaluate("window.shown - window.lifted") / 1000)
    return statistics.median(times)


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def measure(browser, paths, cloud, dabs):
    labels_folder = paths[0].parent.with_suffix(".labels")
    shutil.rmtree(labels_folder, ignore_errors=True)
    line = [*FEWPOINT, "label", *paths, "-o", labels_folder]
    figures = {"laspy's read, s": measure_process([sys.executable, "-c", READ, *paths])[0]}
    labeller, figures["first opening, s"] = timed(Labeller, line, ".")
    peaks = [peak_megabytes(labeller)]
    labeller.kill()
    paint_dabs(labels_folder, dabs)
    labeller, figures["a later one, s"] = timed(Labeller, line, ".")
    context = browser.new_context(viewport=LAPTOP)
    context.add_init_script(NO_DRAWING)
    try:
        tab, figures["until all the overview has labels, s"] = timed(Tab, context, labeller)
        tab.page.evaluate(WATCH)
        middle, width = np.median(cloud.xyz, axis=0), np.ptp(cloud.xyz, axis=0).max()
        tab.look_at(middle, width / 2)
        figures["a stroke, from above, s"] = stroke_seconds(tab)
        tab.look_at(middle, width / 2, turn=np.pi / 4, tilt=0.4)
        figures["with the horizon in view, s"] = stroke_seconds(tab)
        tab.press("f")
        figures["with all in view, s"] = stroke_seconds(tab)
        figures["the server's peak, MB"] = max(*peaks, peak_megabytes(labeller))
        _, figures["export, s"] = timed(tab.export)
        figures["the peak with that, MB"] = max(*peaks, peak_megabytes(labeller))
    finally:
        labeller.kill()
        context.close()
    return figures


def peak_megabytes(labeller):
    status = Path(f"/proc/{labeller.process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def main(work, scan, millions=100):
    cloud = fewpoint.read(scan)
    dabs = demo.dabs(cloud.xyz, np.clip(cloud.labels, 1, 6) + 22, 5)
    n_tiles = round(float(millions) * 1e6 / len(cloud) / np.prod(COPIES_A_TILE))
    surveys = {len(cloud): lay_out(scan, Path(work, "tile"), 1, (1, 1))}
    if n_tiles:
        n_points = n_tiles * np.prod(COPIES_A_TILE) * len(cloud)
        surveys[n_points] = lay_out(scan, Path(work, f"survey{n_tiles}"), n_tiles, COPIES_A_TILE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        columns = [measure(browser, paths, cloud, dabs) for paths in surveys.values()]
    heading("points", *(f"{count:,}" for count in surveys))
    for name in columns[0]:
        row(name, *(f"{column[name]:.3g}" if column[name] < 100 else f"{column[name]:,.0f}" for column in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
