"""What importing and running fewpoint brings with it. import-linter checks the layers; see pyproject.toml."""

import subprocess
import sys


def test_the_main_job_does_without_torch(scan):
    script = """
import sys, fewpoint
scan = fewpoint.read(sys.argv[1])
fewpoint.Segmenter().fit(scan, scan.labels).predict(scan)
print(*sys.modules)
"""
    modules = subprocess.run([sys.executable, "-c", script, scan], capture_output=True, text=True).stdout.split()
    assert "fewpoint.methods.pyramid.classifier.ridge" in modules
    assert "torch" not in modules


def test_importing_takes_no_large_block_of_memory():
    """Freeing one would change how the process's allocator treats every later block."""
    script = """
import tracemalloc, numpy, numba, scipy.linalg
tracemalloc.start()
import fewpoint.segmenter, fewpoint.io.formats
held, peak = tracemalloc.get_traced_memory()
print(peak - held)
"""
    assert int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) < 8 << 20
