"""`fewpoint label` in a process of its own, and its page in a browser at a laptop's size."""

import subprocess
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from fewpoint.labeller.display import Layout
from fewpoint.pipeline.painting.project import Project

LAPTOP = {"width": 1366, "height": 650}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--enable-unsafe-swiftshader",
]
PATIENCE = 400_000  # milliseconds, since a first run compiles kernels

expect.set_options(timeout=30_000)


class Labeller:
    """The command, running."""

    def __init__(self, line, cwd):
        self.process = subprocess.Popen(
            [*line, "--no-browser"], cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.process.stderr.read()
        said = next(line for line in self.process.stderr if line.startswith("Strokes and exports go to "))
        self.folder = Path(cwd, said.removeprefix("Strokes and exports go to ").rpartition(". Stop")[0])

    def kill(self):
        """Returns what it said since it started."""
        self.process.kill()
        return "" if self.process.stderr.closed else self.process.communicate()[1]


class Tab:
    """Points are given in the scan's own coordinates."""

    def __init__(self, context, labeller):
        self.page = context.new_page()
        self.page.set_default_timeout(PATIENCE)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.offset = Layout(Project(labeller.folder).survey).offset(0)
        self.page.goto(labeller.address)
        self.settle()

    def settle(self):
        """Wait until all is saved, loaded and labelled."""
        expect(self.page.locator("body")).to_have_attribute("data-idle", "true", timeout=PATIENCE)

    @property
    def status(self):
        return self.page.locator("#status").inner_text()

    def ask(self, expression, given=None):
        """Evaluate with the page's own `app`, `camera`, `settings` and `announce`, and with `given`."""
        names = "const { app, camera, settings, announce } = await import('./state/app.js');"
        return self.page.evaluate(f"async (given) => {{ {names} return {expression}; }}", given)

    def look_at(self, point, distance, turn=0.0, tilt=np.pi / 2):
        pose = {"target": (point + self.offset).tolist(), "distance": distance, "turn": turn, "tilt": tilt}
        self.ask("Object.assign(camera, given) && announce('view')", pose)
        self.settle()

    def pixels(self, points):
        box = self.page.locator("#stage").bounding_box()
        on_stage = self.ask("given.map((point) => camera.project(point))", (np.array(points) + self.offset).tolist())
        return np.array(on_stage) + np.array([box["x"], box["y"]])

    def drag(self, *points, settle=True):
        self.drag_pixels(self.pixels(points), settle=settle)

    def drag_pixels(self, pixels, settle=True):
        first, *others = np.array(pixels).tolist()
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for pixel in others:
            self.page.mouse.move(*pixel)
        self.page.mouse.up()
        if settle:
            self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.settle()

    def click(self, selector):
        self.page.click(selector)
        self.settle()

    def type_into(self, selector, text):
        self.page.fill(selector, str(text))
        self.press("Enter")

    def add_class(self, name, code=""):
        self.page.fill("#class-code", str(code))
        self.type_into("#class-name", name)

    def row(self, name):
        return self.page.locator("#classes li").filter(has=self.page.get_by_text(name, exact=True))

    def choose(self, name):
        self.row(name).locator(".choose").click()

    def toggle(self, name, what):
        """A class's `lock` or `show`."""
        self.row(name).locator(f".{what}").click()
        self.settle()

    def export(self, what="labelled"):
        self.page.click(f"#export-{what}")
        expect(self.page.locator("#status")).to_contain_text("Wrote ", timeout=PATIENCE)
        return Path(self.status.removeprefix("Wrote "))
