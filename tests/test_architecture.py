"""Imports point one way, as docs/architecture.md has it."""

import ast
import subprocess
import sys
from pathlib import Path

import fewpoint

SOURCE = Path(fewpoint.__file__).parent
TIERS = [
    "__main__ __init__",
    "cli",
    "labeller",
    "survey benchmark",
    "formats pictures demo segmenter",
    "catalogue pieces",
    "archive",
    "files",
    "pyramid networks",
    "method",
    "tiles columns sources",
    "ops",
    "cloud",
    "colour frames parallel progress memory metrics settings classes extras",
    "errors",
]
TIER = {name: number for number, names in enumerate(TIERS) for name in names.split()}


def test_imports_point_down():
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fewpoint"):
                for used in node.module.split(".")[1:2] or [each.name for each in node.names]:
                    assert used == own or TIER[used] > TIER[own], f"{path} imports {used}"


def test_the_main_job_does_without_torch(scan):
    script = """
import sys, fewpoint
scan = fewpoint.read(sys.argv[1])
fewpoint.Segmenter().fit(scan, scan.labels).predict(scan)
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script, scan], capture_output=True, text=True).stdout.split()
    assert "fewpoint.pyramid.head" in modules
    assert "torch" not in modules
