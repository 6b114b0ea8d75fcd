"""One scan being labelled: its classes, its painted points and the model that they give."""

import hashlib
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from fewpoint import formats, frames
from fewpoint.classes import ASPRS, NOISE, class_colour
from fewpoint.cloud import UNLABELLED, Cloud
from fewpoint.errors import FileError, InputError, blaming, warn
from fewpoint.labeller.journal import Edit, Journal
from fewpoint.segmenter import Segmenter
from fewpoint.survey import rules
from fewpoint.survey.legend import Legend

MOST_POINTS = 30_000_000
SHOWN_POINTS = 2_000_000
MOST_CLASSES = 64
NO_CLASS = 255  # in what the page is sent, where classes go by their position


class Project:
    def __init__(
        self, path: Path, folder: Path, field: str, unlabelled: list[int] | None, shown: int = SHOWN_POINTS
    ) -> None:
        self.path, self.folder, self.field, self.scan = path, folder, field, _read(path)
        self.suffix = path.suffix.lower() if path.suffix.lower() in formats.WRITABLE else ".laz"
        self.usable, self.legend = np.flatnonzero(rules.usable(self.scan)), Legend()
        if not len(self.usable):
            raise FileError(path, "the file holds no points to label")
        self.cloud = self.scan if len(self.usable) == len(self.scan) else self.scan.select(self.usable)
        with blaming(path):
            self.stored = rules.stored_labels(self.scan, field, self.legend)
            self.loaded = _loaded(self.stored, self.usable, rules.is_las(self.scan), unlabelled)
        rng = np.random.default_rng(0)
        self.shown = np.sort(rng.choice(len(self.cloud), min(shown, len(self.cloud)), replace=False))  # of `cloud`
        with blaming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.journal = Journal(folder / f"{path.name}.strokes.jsonl", hashlib.sha256(self.scan.xyz.data).hexdigest())
        self._loaded_codes = sorted(code for code in rules.count_codes(self.loaded) if code >= 0)
        self.model = Segmenter(whole_points=MOST_POINTS)
        # The features are made now, so that the first stroke is as quick as the rest.
        if len(self.cloud) > 1:
            self.model.fit(self.cloud, np.r_[0, 1, np.full(len(self.cloud) - 2, UNLABELLED)])
        self._refresh()

    def edit(self, request: dict[str, Any]) -> None:
        self.journal.add(self._checked(request))
        self._refresh()

    def state(self) -> dict[str, Any]:
        painted, shares = rules.count_codes(self.painted[self.painted >= 0]), rules.count_codes(self.result[self.shown])
        classes = [
            {
                "code": code,
                "name": name,
                "colour": class_colour(place),
                "painted": painted[code],
                "share": shares[code] / len(self.shown),
            }
            for place, (code, name) in enumerate(self.names.items())
        ]
        return {
            "name": self.path.name,
            "points": len(self.scan),
            "revision": self.journal.revision,
            "undo": bool(self.journal.done),
            "redo": bool(self.journal.undone),
            "fitted": self.fitted,
            "classes": classes,
            "offered": {
                code: name for code, name in ASPRS.items() if code not in (1, *NOISE) and rules.is_las(self.scan)
            },
        }

    def points(self) -> bytes:
        """For each shown point: x, y and z as float32 from the middle, so none jitters; then RGB and intensity."""
        shown = self.cloud.select(self.shown)
        xyz, looks = frames.working_positions(shown.xyz, shown.frame, None), np.zeros((len(shown), 4), np.uint8)
        if (colour := shown.colour()) is not None:
            looks[:, :3] = np.clip(colour, 0, 1) * 255
        if "intensity" in shown and shown["intensity"].dtype.kind in "iuf":
            values = np.nan_to_num(shown["intensity"].astype(float))
            low, high = np.percentile(values, [1, 99])
            looks[:, 3] = np.clip((values - low) / (high - low or np.inf), 0, 1) * 255
        return (xyz - np.median(xyz, axis=0)).astype("<f4").tobytes() + looks.tobytes()

    def labels(self) -> bytes:
        """For each shown point: its class, its confidence, whether it is painted, and a spare byte."""
        position = np.full(max(self.names, default=0) + 2, NO_CLASS, np.uint8)
        position[list(self.names)] = np.arange(len(self.names))
        out = np.zeros((len(self.shown), 4), np.uint8)
        out[:, 0], out[:, 1], out[:, 2] = (
            position[self.result[self.shown]],
            self.confidence[self.shown] * 255,
            self.painted[self.shown] >= 0,
        )
        return out.tobytes()

    def trust(self) -> dict[int, float | None]:
        return {code: each.iou for code, each in self.model.trust().items()} if self.fitted else {}

    def suggestions(self) -> list[int]:
        """Shown points, each the nearest to a spot that is worth labelling."""
        self._need_model()
        shown = self.cloud.xyz[self.shown]
        return [
            int(np.vecdot(shown - spot, shown - spot).argmin())
            for spot in self.cloud.xyz[self.model.suggest(self.cloud, 5)]
        ]

    def export(self, what: object) -> Path:
        """Under a name that is not taken, so no export replaces a file."""
        if what not in ("labelled", "examples", "model"):
            raise InputError("one can export labelled, examples or model")
        suffix = ".fewpoint" if what == "model" else self.suffix
        names = (self.folder / f"{self.path.stem}-{what}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        path = next(name for name in names if not name.exists())
        if what != "examples":
            self._need_model()
        if what == "model":
            self.model.save(path)
        else:
            labels = self.stored.copy()
            labels[self.usable] = self.result if what == "labelled" else self.painted
            named = formats.is_text(path) and self.legend.names
            formats.write(
                path, self.scan.with_field(self.field, Legend(self.names).decode(labels) if named else labels)
            )
        return path

    def _need_model(self) -> None:
        if not self.fitted:
            raise InputError("paint two classes first")

    def _checked(self, request: dict[str, Any]) -> Edit:
        match request:
            case {"action": "undo" | "redo" as action}:
                return {"action": action}
            case {"action": "class", "name": str(name), "code": int() | None as code} if not isinstance(code, bool):
                return {"action": "class", "name": name.strip(), "code": self._code_for(name.strip(), code)}
            case {"action": "paint", "code": int(code), "points": list(points)} if (
                code == UNLABELLED or code in self.names
            ):
                if not points or not all(type(point) is int and 0 <= point < len(self.shown) for point in points):
                    raise InputError("a stroke needs the numbers of shown points")
                return {"action": "paint", "code": int(code), "points": self.usable[self.shown[points]].tolist()}
        raise InputError("that is no edit that this page makes")

    def _code_for(self, name: str, code: int | None) -> int:
        """A code that is in use renames its class."""
        if not 0 < len(name) <= 60 or not name.isprintable():
            raise InputError("a class needs a name of up to 60 characters")
        if any(name.casefold() == other.casefold() and code != own for own, other in self.names.items()):
            raise InputError(f"there is a class {name} already")
        code = Legend(self.names).code(name) if code is None else code
        if not 2 <= code <= 255 or (rules.is_las(self.scan) and code in NOISE):
            raise InputError("a class needs a code from 2 to 255; in LAS, 7 and 18 are noise")
        if code not in self.names and len(self.names) >= MOST_CLASSES:
            raise InputError(f"the page shows up to {MOST_CLASSES} classes")
        formats.rehearse(Path(f"export{self.suffix}"), self.scan.select([0]).with_labels([code], self.field))
        return code

    def _refresh(self) -> None:
        usual = self.legend.names or (ASPRS if rules.is_las(self.scan) else {})
        self.names, painted = (
            {code: usual.get(code, f"class {code}") for code in self._loaded_codes},
            self.loaded.copy(),
        )
        try:
            for edit in self.journal.done:
                if edit["action"] == "class":
                    self.names[edit["code"]] = edit["name"]
                else:
                    painted[edit["points"]] = edit["code"]
        except (KeyError, IndexError, TypeError, OverflowError) as error:
            raise FileError(self.journal.path, "an edit is damaged") from error
        self.painted = painted if len(painted) == len(self.usable) else painted[self.usable]
        marked = np.flatnonzero(self.painted >= 0)
        self.fitted, self.model.class_names = len(rules.count_codes(self.painted[marked])) > 1, self.names
        if self.fitted:
            self.result, self.confidence = self.model.fit(self.cloud, self.painted).predict_with_confidence(self.cloud)
        else:
            self.result, self.confidence = np.full(len(self.cloud), UNLABELLED), np.zeros(len(self.cloud), np.float32)
        self.result[marked], self.confidence[marked] = self.painted[marked], 1


def _read(path: Path) -> Cloud:
    points = 0
    for cloud in formats.chunks(path):
        if (points := points + len(cloud)) > MOST_POINTS:
            raise FileError(
                path, f"the limit here is {MOST_POINTS:,} points: paint on a part, and use its model on the whole"
            )
    return cloud if points == len(cloud) else formats.read(path)


def _loaded(stored: np.ndarray, usable: np.ndarray, las: bool, unlabelled: list[int] | None) -> np.ndarray:
    """The classes that the file already has, and -1 elsewhere."""
    blank, counts = rules.blank_candidates(las) if unlabelled is None else set(unlabelled), rules.count_codes(stored)
    others = sum(count for code, count in counts.items() if code > 1)
    if (
        las
        and unlabelled is None
        and 2 * counts[0] > len(stored)
        and rules.one_may_be_painted(counts, others, len(stored))
    ):
        warn("code 1 is as scarce as the painted classes, so it is loaded as one; --unlabelled 0,1 leaves it out")
        blank = {0}
    loaded = np.full(len(stored), UNLABELLED, np.int32)
    known = usable[rules.has_class(stored[usable], blank)]
    if len(known) and (stored[known].max() > 65535 or len(rules.count_codes(stored[known])) > MOST_CLASSES):
        raise InputError(f"the labels hold over {MOST_CLASSES} classes, or a code over 65,535")
    loaded[known] = stored[known]
    return loaded
