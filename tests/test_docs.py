"""The manual's fenced examples run as written."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES = sorted(page.name for page in DOCS.glob("*.md") if "```" in page.read_text())


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, cli, blocks_folder, tmp_path):
    (tmp_path / "blocks").symlink_to(blocks_folder)
    if "fewpoint-demo" in (text := (DOCS / page).read_text()):
        cli("demo")
    examples = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    assert examples
    for language, code in examples:
        if language == "python":
            assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True).stdout
        else:
            assert all(cli(*shlex.split(line)[1:]).stdout for line in code.splitlines())


def test_the_readmes_python(cli, tmp_path):
    cli("demo")
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS.parent / "README.md").read_text(), re.DOTALL)
    subprocess.run([sys.executable, "-W", "error", "-c", code], cwd=tmp_path, check=True)
    assert json.loads(cli("score", "out.laz", "fewpoint-demo/truth.laz", "--json").stdout)["miou"] > 90
