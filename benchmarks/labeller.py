"""From the end of a stroke to new labels in the page, beside `fewpoint segment`: `python labeller.py SCAN [PICTURE]`.

The scan's true classes are replaced by five dabs of each, in a copy.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import FEWPOINT, heading, measure_process, row
from playwright.sync_api import expect, sync_playwright

import fewpoint
from fewpoint import demo

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]
WATCH = """() => {
    addEventListener("pointerup", () => (window.lifted = performance.now()), true);
    const note = () => (window.took = performance.now() - window.lifted);
    new MutationObserver(note).observe(document.body, {attributes: true});
}"""


def strokes(address, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.goto(address)
        expect(page.locator("body")).to_have_attribute("data-revision", "0", timeout=300_000)
        if picture:
            time.sleep(3)
            page.screenshot(path=picture)
        page.evaluate(WATCH)
        for number in range(5):
            page.mouse.move(760 + 15 * number, 420)
            page.mouse.down()
            page.screenshot()  # lets the software renderer finish, so that it does not share the cores
            page.mouse.up()
            expect(page.locator("body")).to_have_attribute("data-revision", str(number + 1), timeout=300_000)
            yield page.evaluate("window.took") / 1000


def main(path, picture=None):
    with tempfile.TemporaryDirectory() as scratch:
        cloud, scan = fewpoint.read(path), Path(scratch, Path(path).name)
        part = slice(1_000_000)
        dabs = demo.dabs(cloud.xyz[part], cloud.labels[part], 5)
        fewpoint.write(scan, cloud.with_labels(np.pad(np.where(dabs > 1, dabs, 0), (0, len(cloud) - len(dabs)))))
        line = [*FEWPOINT, "segment", scan, "--examples", scan, "-o", Path(scratch, "out.laz"), "--overwrite"]
        command = min(measure_process(line)[0] for _ in range(2))
        with subprocess.Popen(
            [*FEWPOINT, "label", scan, "--no-browser", "-o", scratch], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                took = statistics.median(strokes(server.stdout.readline().strip(), picture))
            finally:
                server.kill()
    heading("points", "fewpoint segment, s", "stroke to labels, s", "ratio")
    row(f"{len(cloud):,}", f"{command:.2f}", f"{took:.2f}", f"{took / command:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
