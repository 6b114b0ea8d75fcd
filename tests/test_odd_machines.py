"""Installs that cannot be written, damaged kernel caches, forked processes and missing extras."""

import ast
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from threadpoolctl import threadpool_info

import fewpoint
from fewpoint._utils import extras, parallel

PACKAGE = Path(fewpoint.__file__).parent

MODULES = {
    "gain.py": "GAIN = 2\n",
    "helper.py": """
from fewpoint.gain import GAIN
from fewpoint.ops.simd import inline

@inline
def scaled(x):
    return GAIN * x
""",
    "answer.py": """
from fewpoint import helper
from fewpoint.ops.simd import kernel

@kernel
def answer(x):
    return helper.scaled(x) + 1
""",
}
SCRIPT = "from fewpoint.answer import answer; print(answer(10), len(answer.stats.cache_misses))"


class Install:
    """A copy of the package with one small kernel more, whose helper and constant have files of their own."""

    def __init__(self, folder):
        self.folder = folder
        self.package = folder / "fewpoint"
        shutil.copytree(PACKAGE, self.package, ignore=shutil.ignore_patterns("__pycache__"))
        for name, source in MODULES.items():
            (self.package / name).write_text(source)

    def run(self, before=None):
        """The kernel's answer, and whether it was compiled."""
        environment = {"PYTHONPATH": self.folder, "HOME": self.folder / "home", "PYTHONDONTWRITEBYTECODE": "1"}
        line = [sys.executable, "-W", "error", "-c", SCRIPT]
        result = subprocess.run(line, env=environment, preexec_fn=before, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        answer, compiled = map(int, result.stdout.split())
        return answer, bool(compiled)

    def edit(self, name, old, new):
        path = self.package / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))


def test_a_change_to_anything_that_a_kernel_holds_makes_the_cache_stale(install):
    assert install.run() == (21, True)
    install.edit("cli/__init__.py", "command line", "terminal")
    assert install.run() == (21, False)
    install.edit("helper.py", "GAIN * x", "GAIN + x")
    assert install.run() == (13, True)
    install.edit("gain.py", "2", "3")
    assert install.run() == (14, True)
    install.edit("ops/simd.py", "Sixteen", "16")
    assert install.run() == (14, True)


def test_a_damaged_cache_is_compiled_again_and_mended(install):
    install.run()
    (index,) = install.package.rglob("answer*.nbi")
    index.write_bytes(b"")
    assert install.run() == (21, True)
    (code,) = install.package.rglob("answer*.nbc")
    data = code.read_bytes()
    code.write_bytes(data[:200] + bytes(1000) + data[1200:])
    assert install.run() == (21, True)
    assert install.run() == (21, False)


def test_a_full_disk_neither_stops_a_kernel_nor_revives_a_stale_one(install):
    install.run()
    install.edit("gain.py", "2", "3")
    assert install.run(limit_file_size) == (31, True)
    assert install.run() == (31, True)


def test_kernels_run_where_no_cache_folder_can_be_made(install):
    # A file in each folder's place stops even the superuser.
    for folder in (install.package, install.package / "ops"):
        (folder / "__pycache__").touch()
    (install.folder / "home").touch()
    assert install.run() == (21, True)
    assert not list(install.folder.rglob("*.nbi"))


def test_no_kernel_calls_another_since_the_cache_keeps_nothing_to_link_to():
    def marked(function, marks):
        return any(getattr(mark, "id", None) in marks for mark in getattr(function, "decorator_list", ()))

    n_calls = 0
    trees = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}
    kernels = {
        path: {each.name for each in tree.body if marked(each, ("kernel", "allocating_kernel"))}
        for path, tree in trees.items()
    }
    public = {name for names in kernels.values() for name in names if not name.startswith("_")}
    for path, tree in trees.items():
        for function in (each for each in tree.body if marked(each, ("kernel", "allocating_kernel", "inline"))):
            called = {getattr(node.func, "id", None) for node in ast.walk(function) if isinstance(node, ast.Call)}
            assert not called & (kernels[path] | public), function.name
            n_calls += len(called)
    assert n_calls > 100


def test_the_main_job_starts_without_scipy_or_pytorch(cli, scan):
    job = "segment", scan, "--examples", scan, "-o", "out.laz", "--overwrite"
    cli(*job)  # compiling does import SciPy
    imported = cli.run(*job, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
    assert "numba" in imported
    assert not {"scipy.linalg", "scipy.spatial", "torch"} & set(imported)


def copy_scan(path):
    copy = path.with_stem("copy")
    fewpoint.write(copy, fewpoint.read(path), overwrite=True)
    return fewpoint.read(copy).xyz


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("suffix", [".csv", ".ply", ".pcd"])
def test_a_forked_process_reads_and_writes(suffix, tmp_path):
    xyz = np.random.default_rng(0).random((150_000, 3))
    path = tmp_path / f"a{suffix}"
    fewpoint.write(path, fewpoint.Cloud(xyz))
    copy_scan(path)  # the parent's threads are running by now
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(copy_scan, [path]).get(60), xyz)


@pytest.mark.parametrize(("machine", "required"), [("x86_64", True), ("aarch64", False)])
def test_pye57_is_required_only_where_it_has_wheels(machine, required):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    (pye57,) = (each for each in map(Requirement, project["dependencies"]) if each.name == "pye57")
    assert pye57.marker.evaluate({"sys_platform": "linux", "platform_machine": machine}) == required


def test_e57_without_its_library_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    (tmp_path / "a.e57").write_bytes(b"ASTM-E57")
    with pytest.raises(fewpoint.FileError, match=r"a\.e57: reading E57 needs the extra 'e57'"):
        fewpoint.read(tmp_path / "a.e57")


def test_blas_is_held_to_one_thread_from_any_thread():
    """A server's requests and a cluster's jobs are not on the main thread, which has usually set the limit before."""

    def limits():
        with parallel.threads():
            return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    assert limits() == {1}
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limits).result() == {1}
