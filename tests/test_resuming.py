"""Finished work outlives any failure, and one output has one writer."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import Command

import fewpoint
from fewpoint import Cloud, Segmenter, demo
from fewpoint.pipeline.groups import group_scans
from fewpoint.pipeline.store import Footprint

NAMES = [f"{number}.laz" for number in range(4)]

# The command, which sends itself a signal just before a job of some kind runs for the nth time.
STOPPING = """
import os, signal, sys
from fewpoint.cli import main
from fewpoint.pipeline import jobs, writing
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
kind, nth, by = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
module = jobs if hasattr(jobs, kind) else writing
real, calls = getattr(module, kind), []
def counting(*arguments):
    calls.append(1)
    if len(calls) == nth:
        os.kill(os.getpid(), by)
    return real(*arguments)
setattr(module, kind, counting)
main()
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Four scans that lie apart, the first with dabs; a model; and the result of an unbroken run."""
    folder = tmp_path_factory.mktemp("survey")
    (folder / "in").mkdir()
    for number, name in enumerate(NAMES):
        cloud, truth = demo.scene(number, length=36, density=6)
        cloud.xyz[:, 0] += 500 * number
        fewpoint.write(folder / "in" / name, cloud.with_labels(demo.dabs(cloud.xyz, truth, 2 * (number == 0))))
    Command(folder)("fit", "in/0.laz", "-o", "model")
    Command(folder)("segment", "in", "--model", "model", "-o", "unbroken")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path, dirs_exist_ok=True)


JOB = "segment", "in", "--model", "model", "-o", "out"


def stopped(folder, kind, nth, *arguments, by=signal.SIGKILL):
    line = [sys.executable, "-c", STOPPING, kind, str(nth), str(int(by)), *arguments]
    process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if by == signal.SIGSTOP:
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        return process
    messages = process.communicate()[1]
    assert process.returncode != 0
    return messages


def tiles_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/.*scratch/tiles-*/*.npy")}


def is_as_unbroken(folder, name="out"):
    same = all((folder / name / each).read_bytes() == (folder / "unbroken" / each).read_bytes() for each in NAMES)
    return same and sorted(path.name for path in (folder / name).iterdir()) == NAMES


@pytest.mark.parametrize("by", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_goes_on_from_its_tiles(by, folder, cli):
    messages = stopped(folder, "label_tile", 3, *JOB, by=by)
    assert ("finished work is kept in" in messages) == (by != signal.SIGKILL)
    before = tiles_in(folder)
    assert len(before) == 2
    assert "resuming" in stopped(folder, "write_scan", 1, *JOB)
    assert before.items() < tiles_in(folder).items()
    cli(*JOB)
    assert is_as_unbroken(folder)


def test_a_repeat_with_a_slip_destroys_nothing(folder, cli):
    stopped(folder, "write_scan", 3, *JOB)
    before = tiles_in(folder)
    with socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        slips = ["--confidence"], ["--field", "intensity"], ["--scheduler", f"tcp://127.0.0.1:{idle.getsockname()[1]}"]
        for slip in slips:
            result = cli.run(*JOB, *slip)
            assert result.returncode == 1
            assert ".0.laz.fewpoint-scratch" in result.stderr
            assert tiles_in(folder) == before
    (folder / "in/3.laz").chmod(0o600)
    assert len(json.loads(cli(*JOB, "--json").stdout)["scans"]) == 4
    assert is_as_unbroken(folder)


def test_work_is_not_reused_for_another_model_or_a_changed_scan(folder, cli):
    stopped(folder, "write_scan", 1, *JOB)
    shutil.copy(folder / "in/2.laz", folder / "in/1.laz")
    cli(*JOB)
    assert (folder / "out/1.laz").read_bytes() == (folder / "unbroken/2.laz").read_bytes()
    stopped(folder, "write_scan", 1, *JOB, "--overwrite")
    scan = fewpoint.read(folder / "in/0.laz")
    Segmenter().fit(scan, np.where(scan.labels > 0, scan.labels.astype(int) + 40, -1)).save(
        folder / "model", overwrite=True
    )
    assert "resuming" not in cli(*JOB, "--overwrite").stderr
    assert np.median(fewpoint.read(folder / "out/3.laz").labels) > 40


@pytest.mark.parametrize("teacher", [("--model", "model"), ("--examples", "in/0.laz")])
def test_a_killed_run_in_place_gives_the_labels_of_an_unbroken_one(teacher, folder, cli):
    job = "segment", "in", *teacher, "-o", "in", "--overwrite"
    stopped(folder, "write_scan", 3, *job)
    if "--examples" in teacher:
        assert "repeat that run's command" in cli.run(*job, "--seed", "1").stderr
    assert [each["filled"] > 0 for each in json.loads(cli(*job, "--json").stdout)["scans"]] == [True] * 4
    assert is_as_unbroken(folder, "in")


def test_a_full_disk_leaves_no_partial_output_and_keeps_the_tiles(folder, cli):
    fewpoint.write(folder / "long.laz", demo.scene(length=200, density=10)[0])
    job = "segment", "long.laz", "--model", "model", "-o", "out.csv"
    cli(*job[:-1], "whole.csv")
    limit = (folder / "whole.csv").stat().st_size - 1000
    result = cli.run(*job, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert (result.returncode, result.stderr.splitlines()[-1].endswith("out.csv: file too large")) == (1, True)
    assert [path.name for path in folder.glob("*out.csv*")] == [".out.csv.fewpoint-scratch"]
    assert "resuming" in cli(*job).stderr
    assert [path.name for path in folder.glob("*out.csv*")] == ["out.csv"]
    assert (folder / "out.csv").read_bytes() == (folder / "whole.csv").read_bytes()


def test_a_lost_scheduler_keeps_the_tiles(folder, cli):
    import distributed

    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        line = cli.line(*JOB, "--scheduler", cluster.scheduler_address)
        with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            while not tiles_in(folder) and process.poll() is None:
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)  # so that it cannot finish first
            cluster.close()
            process.send_signal(signal.SIGCONT)
            messages = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in messages) == (1, False), messages
    assert "the scheduler was lost" in messages.splitlines()[-1]
    assert tiles_in(folder)
    cli(*JOB)
    assert is_as_unbroken(folder)


def test_a_second_writer_is_refused(folder, cli):
    first = stopped(folder, "label_tile", 2, *JOB, by=signal.SIGSTOP)
    try:
        cli.refuses(*JOB, "--overwrite", saying=["0.laz", "another fewpoint is writing"])
        cli.refuses("segment", "in/2.laz", "--model", "model", "-o", "out/2.laz", saying=["2.laz", "another fewpoint"])
        cli("segment", "in/2.laz", "--model", "model", "-o", "out/other.laz")
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait() == 0
    (folder / "out/other.laz").unlink()
    assert is_as_unbroken(folder)


def test_an_output_that_is_a_loop_of_links_gets_one_line(folder, cli):
    (folder / "loop.laz").symlink_to("loop.laz")
    result = cli.run("segment", "in/1.laz", "--model", "model", "-o", "loop.laz")
    assert (result.returncode, result.stderr) == (1, "error: loop.laz: too many levels of symbolic links\n")


def test_thousands_of_overlapping_scans_are_grouped():
    hall = [Footprint([0, 0, 10, 10], [0, 0, 10, 10])] * 3000
    row = [Footprint([x, 20, x + 1, 21], [x, 20, x + 1, 21]) for x in range(2000)]
    groups = group_scans(hall + row, [None] * 5000, gap=0.1)
    assert groups == [[number] for number in range(3000)] + [list(range(3000, 5000))]


def test_many_classes_take_little_memory(tmp_path):
    cloud, _ = demo.scene(length=36, density=10)
    labels = np.where(np.arange(len(cloud)) < 5120, np.arange(len(cloud)) % 256, -1)
    Segmenter().fit(cloud, labels).save(tmp_path / "model")
    copies = [cloud.xyz + np.array([36 * x, 48 * y, 0]) for x in range(8) for y in range(5)]
    fewpoint.write(tmp_path / "big.las", Cloud(np.concatenate(copies), np.tile(cloud.rgb, (40, 1))))
    line = Command(tmp_path).line("segment", "big.las", "--model", "model", "--field", "mine", "-o", "out.las")
    # A child's peak starts from its parent's size, so a small process in between starts it.
    script = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    peak = subprocess.run([sys.executable, "-c", script, *line], cwd=tmp_path, capture_output=True, check=True).stdout
    assert int(peak.split()[-1]) * 1024 < 40 * len(cloud) * 256 * 4  # the size of all the probabilities
