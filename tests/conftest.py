import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import fewpoint
from fewpoint import demo

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def require(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "the data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def street():
    """A small synthetic scan, its true classes, and five dabs of each."""
    cloud, truth = demo.scene(seed=1, length=36, density=12)
    return cloud, truth, demo.dabs(cloud.xyz, truth, 5)


@pytest.fixture
def scan(street, tmp_path):
    """The street as a partly labelled file."""
    cloud, _, dabs = street
    fewpoint.write(tmp_path / "scan.laz", cloud.with_labels(dabs))
    return tmp_path / "scan.laz"


class Command:
    """Runs `fewpoint` in its own process, in the test's folder."""

    def __init__(self, folder):
        self.folder = folder

    def line(self, *arguments):
        return [sys.executable, "-m", "fewpoint", *map(str, arguments)]

    def run(self, *arguments, **options):
        return subprocess.run(self.line(*arguments), cwd=self.folder, capture_output=True, text=True, **options)

    def __call__(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result

    def refuses(self, *arguments, saying):
        """One line of error with all of these words, and no file made or changed."""
        before = self._contents()
        result = self.run(*arguments)
        assert result.returncode != 0
        (line,) = result.stderr.splitlines()
        assert all(word in line for word in saying), line
        assert result.stdout == ""
        assert self._contents() == before

    def _contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.folder.rglob("*")}


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)
