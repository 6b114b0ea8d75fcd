"""Running a stage of jobs that each belong to one scan. Scans go by their numbers."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fewpoint._utils import progress
from fewpoint.errors import FewpointError
from fewpoint.pipeline import ranges, workers
from fewpoint.pipeline.ranges import Range
from fewpoint.pipeline.scratch import ScanFile

# About how many jobs a cluster gets for reading, and again for writing. The number of its workers has no say, so that
# a run can be resumed on another cluster.
_RANGES_A_RUN = 128


class Stages(NamedTuple):
    run: workers.Runner
    fail: Callable[[FewpointError], None]  # is told of each scan that fails
    is_shared: bool  # whether jobs run side by side, so that a large scan is worth cutting

    def cut(self, scans: Mapping[int, ScanFile], first_chunk_alone: bool = False) -> dict[int, list[Range]]:
        """The ranges of each scan that can be opened. One that is a small share of them all stays whole."""
        total_size = sum(scan.size for scan in scans.values())
        by_scan = {}
        for number, scan in scans.items():
            n_ranges = math.ceil(_RANGES_A_RUN * scan.size / total_size) if self.is_shared else 1
            try:
                by_scan[number] = ranges.cut(Path(scan.path), n_ranges, first_chunk_alone)
            except FewpointError as error:
                self.fail(error)
        return by_scan

    def run_each(self, title: str, function: Callable[..., Any], work: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Run one job for each scan, and return the results of those that did not fail."""
        results = self.run_several(title, function, {number: [job] for number, job in work.items()})
        return {number: result for number, (result,) in results.items()}

    def run_several(
        self, title: str, function: Callable[..., Any], work: Mapping[int, workers.Jobs]
    ) -> dict[int, list[Any]]:
        """Run any number of jobs for each scan, and return their results for the scans of which none failed."""
        jobs = [job for own_jobs in work.values() for job in own_jobs]
        results = {}
        # A single job reports its own progress, chunk by chunk.
        with progress.task(title, len(jobs)) if len(jobs) > 1 else progress.nothing() as advance:
            for position, result in self.run(function, jobs):
                results[position] = result
                advance(1)

        # Failures are told only now: no job is still writing to scratch, and a scan's first fault is the one named.
        in_order = (results[position] for position in range(len(jobs)))
        by_scan = {}
        for number, own_jobs in work.items():
            own_results = [next(in_order) for _ in own_jobs]
            if errors := [result for result in own_results if isinstance(result, FewpointError)]:
                self.fail(errors[0])
            else:
                by_scan[number] = own_results
        return by_scan
