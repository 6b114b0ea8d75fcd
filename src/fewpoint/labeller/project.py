"""One scan being labelled: its classes, its painted points and the model that they give."""

import hashlib
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint.cloud import LABELS, UNLABELLED, Cloud, spelling
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import files, formats
from fewpoint.labeller import display
from fewpoint.labeller.journal import Edit, Journal
from fewpoint.labels import policy
from fewpoint.labels.classes import ASPRS, NOISE, class_colours
from fewpoint.labels.legend import Legend
from fewpoint.labels.policy import LabelPolicy, Tally
from fewpoint.methods.pyramid.classifier.trust import estimate_trust
from fewpoint.methods.registry import Recipe
from fewpoint.model import clouds, storage
from fewpoint.model.history import History
from fewpoint.model.model import Model
from fewpoint.model.prediction import Detail
from fewpoint.pipeline.jobs import coordinates_stated
from fewpoint.pipeline.output import Destination, Result

MOST_POINTS = 30_000_000
SHOWN_POINTS = 2_000_000
MOST_CLASSES = 64

_HIGHEST_LOADED_CODE = 65535
_LONGEST_NAME = 60
_SUGGESTIONS = 5
# An undo this many edits back, and a restart after as many, give exactly the earlier result. A large scan gets fewer.
_REMEMBERED_FITS, _REMEMBERED_POINTS = (2, 24), 24_000_000
_HIGHEST_OLD_LAS_CODE = 31


class Project:
    """Labels, confidence and `shown` refer to `cloud`, which is the scan's usable points."""

    def __init__(
        self,
        path: Path,
        folder: Path,
        field: str | None = None,
        unlabelled: list[int] | None = None,
        recipe: Recipe | None = None,
        unit: str | None = None,
        n_shown: int = SHOWN_POINTS,
    ) -> None:
        self.path = path
        self.folder = folder
        self.recipe = recipe or Recipe()
        self.policy = LabelPolicy(unlabelled)
        self.suffix = path.suffix.lower() if path.suffix.lower() in formats.WRITABLE else ".laz"

        self.scan = _read(path)
        with blaming(path):
            self.field = policy.label_field(self.scan, field)
        self.is_usable = policy.is_usable(self.scan)
        self.usable = np.flatnonzero(self.is_usable)
        if not len(self.usable):
            raise FileError(path, "the file holds no points to label")
        self.cloud = coordinates_stated(self.scan if self.is_usable.all() else self.scan.select(self.usable), unit)
        n_shown = min(n_shown, len(self.cloud))
        self.shown = np.sort(np.random.default_rng(0).choice(len(self.cloud), n_shown, replace=False))

        self.model: Model | None = None
        self._cache = clouds.feature_cache(MOST_POINTS)
        self._histories: dict[int, History] = {}  # of the latest fits, by the number of edits that they had
        with blaming(path):
            self._load_labels()
            self._warm_up()
        with blaming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.journal = Journal(folder / f"{path.name}.strokes.jsonl", hashlib.sha256(self.scan.xyz.data).hexdigest())
        self._refresh()

    def edit(self, request: dict[str, Any]) -> None:
        edit = self._checked(request)
        self.journal.add(edit)
        if edit["action"] not in ("undo", "redo"):  # it takes the place of any that were undone
            self._histories = {n: each for n, each in self._histories.items() if n < len(self.journal.done)}
        self._refresh()

    def state(self) -> dict[str, Any]:
        n_painted = policy.count_codes(self.painted[self.painted >= 0])
        n_shown = policy.count_codes(self.result[self.shown])
        colours = class_colours(self.names)
        classes = [
            {
                "code": code,
                "name": name,
                "colour": colours[code],
                "painted": n_painted[code],
                "share": n_shown[code] / len(self.shown),
            }
            for code, name in self.names.items()
        ]
        standard = {code: name for code, name in ASPRS.items() if code not in (1, *NOISE)}
        return {
            "name": self.path.name,
            "points": len(self.scan),
            "noise": int(np.count_nonzero(self.noise)),
            "revision": self.journal.revision,
            "undo": bool(self.journal.done),
            "redo": bool(self.journal.undone),
            "fitted": self.model is not None,
            "classes": classes,
            "offered": standard if policy.is_las(self.scan) else {},
        }

    def points(self) -> bytes:
        return display.pack_points(self.cloud.select(self.shown), self.recipe.up)

    def labels(self) -> bytes:
        shown = self.shown
        return display.pack_labels(list(self.names), self.result[shown], self.confidence[shown], self.painted[shown])

    def trust(self) -> dict[int, tuple[float, float] | None]:
        if self.model is None:
            return {}
        estimates = estimate_trust(self.model.adviser("trust"))
        return {code: each.range for code, each in zip(self.model.classes.tolist(), estimates, strict=True)}

    def suggestions(self) -> list[int]:
        """Shown points, each the nearest to a spot that is worth labelling."""
        spots = self.cloud.xyz[clouds.suggest(self._fitted(), self.cloud, MOST_POINTS, _SUGGESTIONS)]
        shown = self.cloud.xyz[self.shown]
        return [int(np.vecdot(shown - spot, shown - spot).argmin()) for spot in spots]

    def export(self, what: object) -> Path:
        """Write the labelled scan, its painted examples or the model, under a name that is not taken."""
        if what not in ("labelled", "examples", "model"):
            raise InputError("one can export labelled, examples or model")
        suffix = ".fewpoint" if what == "model" else self.suffix
        endings = ("" if number == 1 else f"-{number}" for number in count(1))
        names = (self.folder / f"{self.path.stem}-{what}{ending}{suffix}" for ending in endings)
        path = next(name for name in names if not name.exists())
        if what == "model":
            files.write_bytes(path, storage.dumps(self._fitted()), overwrite=False)
            return path
        if what == "labelled":
            self._fitted()
            result = Result(self.is_usable, self.result, self.noise)
        else:
            result = Result(self.is_usable, self.painted)
        destination = Destination(self.path, path, self.field, Legend(self._given_names()))
        formats.write(path, destination.with_result(self.scan, self.stored, self.blank, result))
        return path

    def _legend(self) -> Legend:
        legend = Legend(self.names)
        legend.note_stored(self.scan.class_names)
        return legend

    def _fitted(self) -> Model:
        if self.model is None:
            raise InputError("paint two classes first")
        return self.model

    def _load_labels(self) -> None:
        """The classes that the file already has count as painted."""
        legend = Legend()
        self.stored = policy.stored_labels(self.scan, self.field, legend)
        tally = Tally(policy.is_las(self.scan), policy.count_codes(self.stored[self.usable]))
        self.blank = self.policy.blank_in_painted_scan(tally)
        codes = sorted(tally.classes(self.blank))
        if len(codes) > MOST_CLASSES or max(codes, default=0) > _HIGHEST_LOADED_CODE:
            raise InputError(f"the labels hold over {MOST_CLASSES} classes, or a code over {_HIGHEST_LOADED_CODE:,}")
        is_loaded = self.is_usable & policy.has_class(self.stored, self.blank)
        self._loaded = np.where(is_loaded, self.stored, UNLABELLED).astype(np.int32)
        known_names = (ASPRS if tally.is_las else {}) | legend.all_names
        self._loaded_names = {code: known_names.get(code, f"class {code}") for code in codes}

    def _warm_up(self) -> None:
        """Make the features now, so that the first stroke is as quick as the rest."""
        if len(self.cloud) > 1:
            labels = np.full(len(self.cloud), UNLABELLED)
            labels[:2] = 0, 1
            clouds.fit(self.recipe, [self.cloud], [labels], MOST_POINTS, self._cache)

    def _checked(self, request: dict[str, Any]) -> Edit:
        match request:
            case {"action": "undo" | "redo" as action}:
                return {"action": action}
            case {"action": "class", "name": str(name), "code": int() | None as code} if not isinstance(code, bool):
                return {"action": "class", "name": name.strip(), "code": self._code_for(name.strip(), code)}
            case {"action": "paint", "code": int(code), "points": list(points)} if code in (UNLABELLED, *self.names):
                if not points or not all(type(point) is int and 0 <= point < len(self.shown) for point in points):
                    raise InputError("a stroke needs the numbers of shown points")
                return {"action": "paint", "code": int(code), "points": self.usable[self.shown[points]].tolist()}
        raise InputError("that is no edit that this page makes")

    def _code_for(self, name: str, code: int | None) -> int:
        """A code that is in use renames its class."""
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            raise InputError(f"a class needs a name of up to {_LONGEST_NAME} characters")
        if any(name.casefold() == other.casefold() and code != own for own, other in self.names.items()):
            raise InputError(f"there is a class {name} already")
        code = self._legend().code(name) if code is None else code
        if not 2 <= code <= 255 or (policy.is_las(self.scan) and code in NOISE):
            raise InputError("a class needs a code from 2 to 255; in LAS, 7 and 18 are noise")
        if code not in self.names and len(self.names) >= MOST_CLASSES:
            raise InputError(f"the page shows up to {MOST_CLASSES} classes")
        if code > _HIGHEST_OLD_LAS_CODE and policy.is_old_las(self.scan) and spelling(self.field) == LABELS:
            raise InputError(f"this LAS file holds codes up to 31: type a free one for {name}, such as 23 to 31")
        formats.rehearse(Path(f"export{self.suffix}"), self.scan.select([0]).with_labels([code], self.field))
        return code

    def _replay_journal(self, n_edits: int) -> None:
        self.names = dict(self._loaded_names)
        painted = self._loaded.copy()
        try:
            for edit in self.journal.done[:n_edits]:
                if edit["action"] == "class":
                    self.names[edit["code"]] = edit["name"]
                else:
                    painted[edit["points"]] = edit["code"]
        except (KeyError, IndexError, TypeError, OverflowError) as error:
            raise FileError(self.journal.path, "an edit is damaged") from error
        self.painted = painted if len(painted) == len(self.usable) else painted[self.usable]

    def _refit(self) -> Model | None:
        """With a warm start, which goes edit by edit from the last fit that is remembered."""
        n_done = len(self.journal.done)
        n_remembered = int(np.clip(_REMEMBERED_POINTS // len(self.cloud), *_REMEMBERED_FITS))
        if earlier := [n for n in self._histories if n <= n_done]:
            history, first = self._histories[max(earlier)], min(max(earlier) + 1, n_done)
        elif self._histories:  # an undo past all that is remembered, which a history can follow too
            history, first = self._histories[min(self._histories)], n_done
        else:
            history, first = History(), 0
        for n_edits in np.unique(np.linspace(first, n_done, n_remembered + 1).round()).astype(int).tolist():
            self._replay_journal(n_edits)
            model = None
            if len(policy.count_codes(self.painted[self.painted >= 0])) > 1:
                job = self.recipe, [self.cloud], [self.painted], MOST_POINTS, self._cache
                model, history = clouds.refit(*job, history)
            self._histories[n_edits] = history
        self._histories = {n: each for n, each in self._histories.items() if abs(n - n_done) <= n_remembered}
        return model

    def _refresh(self) -> None:
        """Refit the model to what is painted, and label the whole scan."""
        self.model = self._refit()
        marked = np.flatnonzero(self.painted >= 0)
        if self.model is not None:
            self.model.class_names = self._given_names()
            self.model.unlabelled_codes = self._codes_to_remember()
            self.result, prediction = clouds.predict(
                self.model, self.cloud, MOST_POINTS, Detail.ROUGH_CONFIDENCE, self.painted
            )
            assert prediction.confidence is not None
            self.confidence, self.noise = prediction.confidence, prediction.noise
        else:
            self.result = np.full(len(self.cloud), UNLABELLED)
            self.confidence = np.zeros(len(self.cloud), np.float32)
            self.noise = np.zeros(len(self.cloud), np.uint8)
        self.result[marked] = self.painted[marked]
        self.confidence[marked] = 1

    def _given_names(self) -> dict[int, str]:
        return {code: name for code, name in self.names.items() if name != f"class {code}"}

    def _codes_to_remember(self) -> list[int] | None:
        return None if self.policy.stated is None else list(self.policy.stated)


def _read(path: Path) -> Cloud:
    """The whole scan. One that is too large is refused before it is held."""
    n_points = 0
    for cloud in formats.chunks(path):
        n_points += len(cloud)
        if n_points > MOST_POINTS:
            advice = "paint on a part, and use its model on the whole"
            raise FileError(path, f"the limit here is {MOST_POINTS:,} points: {advice}")
    return cloud if n_points == len(cloud) else formats.read(path)
