"""All that the page can ask of a project. Edits take turns; the rest reads a painting, which never changes."""

import threading
from typing import Any

from fewpoint import demo
from fewpoint._utils import parallel
from fewpoint._utils.cache import Cache
from fewpoint.errors import FewpointError, InputError
from fewpoint.labeller import advice, display
from fewpoint.labeller.display import Layout
from fewpoint.labeller.editing import Editor, Outcome
from fewpoint.labeller.exporting import ExportJob
from fewpoint.labeller.requests import Export, Request
from fewpoint.labels.classes import ASPRS, NOISE, UNCLASSIFIED, class_colours
from fewpoint.methods.pyramid.classifier.trust import estimate_trust
from fewpoint.methods.registry import Recipe
from fewpoint.model import clouds
from fewpoint.model.prediction import Detail
from fewpoint.pipeline.painting.painting import Painting
from fewpoint.pipeline.painting.project import Project
from fewpoint.pipeline.painting.results import Block
from fewpoint.pipeline.scratch import hash_of

Json = dict[str, Any]


class StalePage(FewpointError):
    """The page asked for something on the strength of labels that are no longer the latest."""


class Workbench:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.layout = Layout(project.survey)
        self._editor = Editor(project, self.layout)
        self._editing = threading.Lock()
        self._export: ExportJob | None = None
        self._publish()

    def survey(self) -> Json:
        project = self.project
        is_las = any(scan.is_las for scan in project.survey.scans)
        offered = {code: name for code, name in ASPRS.items() if is_las and code not in (UNCLASSIFIED, *NOISE)}
        known_by = {"folder": hash_of(project.folder.resolve()), "layout": project.cache.name}
        return self.layout.describe() | known_by | {"offered": offered}

    def state(self) -> Json:
        return self._latest[1] | {"export": self._export and self._export.describe()}

    def trust(self) -> Json:
        """By the classes' numbers."""
        if (taught := self.project.results.teacher.teach(self._latest[0])) is None:
            return {}
        estimates = estimate_trust(taught.model.adviser("trust"))
        return {str(number): each.range for number, each in zip(taught.numbers.tolist(), estimates, strict=True)}

    def suggestions(self) -> list[Json]:
        return advice.suggest(self.project, self.layout, self._latest[0])

    def points(self, blocks: list[Block]) -> bytes:
        return self.layout.pack_points(self.project.results, self._latest[0], self.layout.checked(blocks))

    def labels(self, blocks: list[Block]) -> bytes:
        """The revision that they belong to, in four bytes, and then each block's."""
        painting, state = self._latest
        labels = self.project.results.labels(painting, self.layout.checked(blocks))
        packed = parallel.each(lambda each: display.pack_labels(painting, each), labels)
        return b"".join([state["revision"].to_bytes(4, "little"), *packed])

    def edit(self, request: Request) -> Json:
        """An edit that is saved already, since its answer was lost or another tab sent it, changes nothing."""
        with self._editing:
            is_repeat = self.project.has(request.id)
            outcome = Outcome(None) if is_repeat else self._editor.outcome(request)
            if outcome.edit is not None:
                self.project.add(outcome.edit)
                self._publish()
            return {
                "state": self.state(),
                "saved": is_repeat or outcome.edit is not None,
                "number": getattr(outcome.edit, "number", None),
                "points": outcome.n_points,
                "spared": outcome.spared,
                "covered": outcome.covered,
            }

    def export(self, request: Export) -> Json:
        """Starts one, unless that very one is under way or done."""
        with self._editing:
            last = self._export
            if request.revision != self.project.revision:
                raise StalePage("another tab changed the labels, and this one now shows them: look, and export again")
            if last and (last.what, last.revision) == (request.what, request.revision) and last.stands:
                return self.state()
            if last and last.is_running:
                raise InputError("an export is running: wait for it to end")
            for each in self.project.painting.classes.values() if request.what != "model" else ():
                self._editor.check_fits_old_las(each.code, each.name)  # one of the first model's may not
            self._export = ExportJob(self.project, request.what)
            return self.state()

    def _publish(self) -> None:
        project, painting = self.project, self.project.painting
        state = {"revision": project.revision, "undo": project.can_undo, "redo": project.can_redo}
        self._latest = painting, state | self._describe(painting)

    def _describe(self, painting: Painting) -> Json:
        colours = class_colours({each.code: each.name for each in painting.classes.values()})
        painted, own = painting.painted_counts(), painting.gathered(self.project.survey.own_counts)
        taught = {*painting.sources.values(), *(stroke.number for stroke in painting.strokes if stroke.teaches)}
        classes = [
            {name: getattr(each, name) for name in ("name", "code", "locked", "relabelled", "bias")}
            | {"number": number, "slot": painting.slots.index(number), "colour": colours[each.code]}
            | {"painted": painted[number], "own": own[number], "taught": number in taught}
            for number, each in painting.classes.items()
        ]
        return {"classes": classes, "fitted": len(taught & painting.classes.keys()) > 1}


def warm_up() -> None:
    """Load the classifier's kernels on a tiny scene, so that the first stroke is as quick as the rest."""
    cloud, truth = demo.scene(length=18, density=2)
    labels = demo.dabs(cloud.xyz, truth, 3)
    with parallel.threads(1):
        model = clouds.fit(Recipe(), [cloud], [labels], len(cloud), Cache(0))
        clouds.predict(model, cloud, len(cloud), Detail.ROUGH_CONFIDENCE, labels)
