"""What the benchmarks share."""

import importlib.util
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
FEWPOINT = [sys.executable, "-m", "fewpoint"]


def load_shared(relative):
    """Import a script from ../shared, where it stays."""
    path = SHARED / relative
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    return importlib.import_module(path.stem)


def unpack_s3dis(folder):
    subprocess.run([sys.executable, "-B", SHARED / "episodes/unpack.py", folder], check=True)
    return folder


def seconds(function, *arguments, repeats=1):
    """The median time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure_process(line, **options):
    """The seconds and the peak resident megabytes of a command."""
    # A child's peak starts from its parent's size, so a small process in between starts it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    result = subprocess.run(
        [sys.executable, "-c", launcher, *map(os.fspath, line)], capture_output=True, text=True, **options
    )
    if result.returncode:
        sys.exit(result.stderr)
    return tuple(map(float, result.stdout.split()))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    row(*cells)
    print("|" + "---|" * len(cells))
