import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import fewpoint
from fewpoint import demo

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # tests run side by side, and PyTorch's idle threads would spin
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported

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


@pytest.fixture(scope="session")
def blocks_folder(tmp_path_factory):
    return write_blocks(tmp_path_factory.mktemp("blocks"))


def write_blocks(folder):
    """Synthetic S3DIS blocks: each is clutter, with a slab of one class in that class's own colour."""
    rng = np.random.default_rng(0)
    (folder / "data").mkdir()
    colours = rng.permutation(np.indices((3, 2, 2)).reshape(3, -1).T * [127, 255, 255])
    for code in range(12):
        for number in range(3 if code == 9 else 12):
            xyz = rng.random((4096, 3))
            inside = np.abs(xyz[:, rng.integers(3)] - rng.uniform(0.2, 0.8)) < 0.15
            rgb = np.clip(np.where(inside[:, None], colours[code], 128) + rng.normal(0, 45, xyz.shape), 0, 255)
            np.save(folder / f"data/room{code}_block_{number}.npy", np.c_[xyz, rgb, np.where(inside, code, 12)])
    return folder


def mean_iou(truth, labels):
    """Over the truth's classes, in percent."""
    return 100 * np.mean([(labels[truth == c] == c).sum() / ((labels == c) | (truth == c)).sum() for c in set(truth)])
