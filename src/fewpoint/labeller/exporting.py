"""An export in the background, whose progress the page asks for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fewpoint._utils import parallel, progress
from fewpoint.errors import FewpointError
from fewpoint.pipeline.painting.export import export
from fewpoint.pipeline.painting.project import Project

# The part of the whole that each stage of the job takes, roughly.
_PREPARING, _READING, _LABELLING, _WRITING = (0, 0.05), (0.05, 0.25), (0.25, 0.85), (0.85, 1)


class ExportJob:
    """Of the painting as it is now. The user may paint on meanwhile."""

    def __init__(self, project: Project, what: str) -> None:
        self.what = what
        self.revision = project.revision
        self.path: str | None = None
        self.error: str | None = None
        self._done = 0.0
        self._is_in_task = False
        self._n_points = int(project.survey.counts.sum())
        self._project, self._painting = project, project.painting
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    @property
    def stands(self) -> bool:
        """Whether its file is on its way, or is still there."""
        return self.is_running or (self.path is not None and Path(self.path).exists())

    def describe(self) -> dict[str, Any]:
        is_running = self.is_running  # first, so that a job which has ended has its result
        return {
            "running": is_running,
            "done": self._done,
            "path": self.path,
            "error": self.error,
        }

    def _run(self) -> None:
        try:
            with progress.listening(self._task), parallel.threads():
                self.path = str(export(self._project, self._painting, self.what).absolute())
        except FewpointError as error:
            self.error = str(error)
        except BaseException:
            self.error = "something went wrong, and the terminal says what"
            raise

    @contextmanager
    def _task(self, title: str, total: float | None) -> Iterator[progress.Advance]:
        """Only the outermost task counts. One with no total goes through the points of a single scan."""
        if self._is_in_task:
            yield lambda amount: None
            return
        stages = {"Preparing": _PREPARING, "Labelling": _LABELLING, "Writing": _WRITING}
        start, end = stages.get(title, _WRITING if self._done > _LABELLING[0] else _READING)
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done
            done += amount
            self._done = max(self._done, start + (end - start) * min(done / (total or self._n_points), 1))

        self._is_in_task = True
        try:
            yield advance
        finally:
            self._is_in_task = False
