"""The examples in the manual and in docstrings run as written, and print what they say.

In the manual, a `text` block after an example is what it prints. A line of `...` stands for any lines. Figures may be
a little off, since processors round differently.
"""

import doctest
import importlib
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from conftest import Command
from labeller_page import Labeller
from painted import paint
from PIL import Image
from scipy.spatial import KDTree

import fewpoint
from fewpoint import demo
from fewpoint.pipeline.painting import edits
from fewpoint.pipeline.painting.project import Project

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted(page.name for page in ROOT.glob("docs/*.md") if re.search("```(sh|python)", page.read_text()))
MODULES = sorted(
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in ROOT.glob("src/**/*.py")
    if ">>> " in path.read_text()
)
NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?")


def is_like(line, expected):
    if NUMBER.sub("#", line).split() != NUMBER.sub("#", expected).split():
        return False
    numbers = ([float(each.replace(",", "")) for each in NUMBER.findall(text)] for text in (line, expected))
    return all(math.isclose(*pair, rel_tol=0.04, abs_tol=0.5) for pair in zip(*numbers, strict=True))


def matches(lines, expected):
    if not expected:
        return not lines
    if expected[0] == "...":
        return any(matches(lines[start:], expected[1:]) for start in range(len(lines) + 1))
    return bool(lines) and is_like(lines[0], expected[0]) and matches(lines[1:], expected[1:])


def test_the_comparison_can_fail():
    expected = ["mean IoU 95.2%", "...", "on 1,000 points"]
    assert matches(["mean  IoU 94.9%", "a", "b", "on 1,000 points"], expected)
    assert not matches(["mean IoU 80.0%", "on 1,000 points"], expected)
    assert not matches(["mean IoU 95.2%", "on 1,000 tiles"], expected)
    assert not matches([], expected)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    Command(folder := tmp_path_factory.mktemp("demo"))("demo")
    return folder / "fewpoint-demo"


def paint_the_demos_spots(cli, arguments, demo_folder):
    """Start the labeller as the page says, and stand in for its reader."""
    labeller = Labeller(cli.line(*arguments), cli.folder)
    labeller.kill()
    project, scan = Project(labeller.folder), fewpoint.read(demo_folder / "scan.laz")
    tiles = [KDTree(fewpoint.read(path).xyz) for path in project.survey.paths]
    for number, (code, name) in enumerate(demo.NAMES.items()):
        project.add(edits.Add(name, number, name, code))
        for place, tile in enumerate(tiles):
            distances, points = tile.query(scan.xyz[scan.labels == code])
            paint(project, number, np.unique(points[distances < 0.001]), scan=place)


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, cli, blocks_folder, demo_folder, tmp_path):
    (tmp_path / "blocks").symlink_to(blocks_folder)
    shutil.copytree(demo_folder, tmp_path / "fewpoint-demo")
    text = (ROOT / "docs" / page).read_text().replace("\\\n", "")
    blocks = [*re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL), ("the end", "")]
    for (language, code), (next_language, expected) in pairwise(blocks):
        if language in ("text", "shell"):  # the latter is another program's, and has its own test
            continue
        if code.startswith("fewpoint label"):
            paint_the_demos_spots(cli, shlex.split(code)[1:], demo_folder)
            continue
        if language == "python":
            line = sys.executable, "-c", code
            printed = subprocess.run(line, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
        else:
            printed = "".join(cli(*shlex.split(line)[1:]).stdout for line in code.splitlines())
        assert next_language == "text", f"the page does not say what this prints:\n{code}\n{printed}"
        assert matches(printed.splitlines(), expected.splitlines()), printed


@pytest.mark.parametrize("module", MODULES)
def test_docstrings(module, blocks_folder, tmp_path, monkeypatch):
    (tmp_path / "blocks").symlink_to(blocks_folder)
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(importlib.import_module(module))
    assert (failed, attempted > 0) == (0, True)


def test_pdal_makes_a_terrain_model_of_a_result(demo_folder, tmp_path):
    if not shutil.which("pdal"):
        pytest.skip("needs PDAL")
    shutil.copytree(demo_folder, tmp_path / "delivered")
    (tmp_path / "delivered/labelled.laz").rename(tmp_path / "delivered/west.laz")
    (code,) = re.findall(r"```shell\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
    subprocess.run(shlex.split(code.replace("\\\n", "")), cwd=tmp_path, check=True)
    truth = fewpoint.read(tmp_path / "delivered/truth.laz")
    ground, heights = truth.xyz[truth.labels == 2, 2], np.asarray(Image.open(tmp_path / "terrain.tif"))
    assert (heights > -9999).mean() > 0.8
    assert ground.min() - 0.3 < heights[heights > -9999].min() < heights.max() < ground.max() + 0.5


def test_the_readmes_python(cli, demo_folder, tmp_path):
    (tmp_path / "fewpoint-demo").symlink_to(demo_folder)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=tmp_path, check=True)
    assert json.loads(cli("score", "out.laz", "fewpoint-demo/truth.laz", "--json").stdout)["miou"] > 90


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors_of(target), f"{page.name} links to {name}#{anchor}"
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
