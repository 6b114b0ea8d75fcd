"""How well a cluster shares out one large LAZ file: `python cluster.py WORK MILLIONS [OPTION=VALUE...]`

The sites are laid side by side, as in survey.py, and labelled on a local cluster with one worker a core. Options go
to `fewpoint.segment`, as in `height=True`. All the work is the time of all jobs, and the time in which the client ran
between stages, while the workers had nothing to do. No serial part of it should be over a tenth.
"""

import ast
import os
import sys
import time
from pathlib import Path

import distributed
from common import heading, row
from survey import lay_out, prepare

import fewpoint

WARM_UP_MILLIONS = 2
STAGES = {
    "spill_range": "reading",
    "take_overview": "the overview",
    "label_tile": "labelling",
    "measure_tile": "heights",
    "write_range": "encoding",
    "write_scan": "joining",
}


def run(client, scan, work, options):
    """When each job started and stopped, by stage; and when the whole run did."""
    options = {"model": work / "site.fewpoint", "relabel": True, "overwrite": True} | options
    with distributed.get_task_stream(client) as stream:
        start = time.time()
        fewpoint.segment(scan, work / "out.laz", scheduler=client.scheduler.address, **options)
        stop = time.time()
    spans = {}
    for task in stream.data:
        own = spans.setdefault(STAGES[task["key"].split("-")[0]], [])
        own += [(each["start"], each["stop"]) for each in task["startstops"] if each["action"] == "compute"]
    return spans, start, stop


def seconds_by_stage(spans, start, stop):
    """The seconds of each job. The client's time before a stage, and after the last, counts as one job."""
    seconds = {}
    idle_since = start
    for stage, own in sorted(spans.items(), key=lambda named: min(named[1])):
        seconds[f"client, before {stage}"] = [max(min(own)[0] - idle_since, 0)]
        seconds[stage] = [end - begin for begin, end in own]
        idle_since = max(end for _, end in own)
    return seconds | {"client, at the end": [max(stop - idle_since, 0)]}


def main(work, millions, *settings):
    work = Path(work).absolute()
    options = {name: ast.literal_eval(value) for name, value in (each.split("=", 1) for each in settings)}
    scans = prepare(work, "all")
    small, large = work / "warm-up.laz", work / f"all-{millions}.laz"
    lay_out(small, scans, WARM_UP_MILLIONS)
    points = lay_out(large, scans, float(millions))

    cores = sorted(os.sched_getaffinity(0))
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(n_workers=len(cores), threads_per_worker=1, memory_limit=0, **on_loopback)
    with cluster, distributed.Client(cluster) as client:
        # A job that ran alone would otherwise have every core, and seem shorter than it is.
        for worker, core in zip(client.nthreads(), cores, strict=True):
            client.run(os.sched_setaffinity, 0, {core}, workers=[worker])
        run(client, small, work, options)  # in which the workers import fewpoint and load its kernels
        seconds = seconds_by_stage(*run(client, large, work, options))

    total = sum(map(sum, seconds.values()))
    print(f"{points:,} points, {len(cores)} workers, {total:.1f} s of work\n")
    heading("stage", "jobs", "share of the work", "share of its longest job")
    for stage, own in seconds.items():
        row(stage, len(own), f"{sum(own) / total:.1%}", f"{max(own) / total:.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
