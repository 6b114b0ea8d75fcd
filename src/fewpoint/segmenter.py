"""Learn classes from a few labelled points, and give them to any number of scans."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fewpoint import archive, catalogue, frames, parallel, pieces, progress, tiles
from fewpoint.catalogue import DEFAULT_METHOD
from fewpoint.cloud import UNLABELLED, Cloud, as_labels
from fewpoint.errors import InputError, blaming, warn
from fewpoint.files import PathLike
from fewpoint.memory import Memory
from fewpoint.method import Beliefs, Lesson, Method, Piece
from fewpoint.networks.config import TRAINED
from fewpoint.pyramid import advice
from fewpoint.pyramid.model import Pyramid

MAX_CLASSES = 256
_MOSTLY = 0.9

_PARAMETERS = ("method", "weights", "use", "settings", "seed", "device", "threads", "whole_points")


class Segmenter:
    """A few-shot classifier of points, with scikit-learn's habits.

    A trained network needs `weights`, and any network can run on a `device`. `use` names numeric fields to learn from
    besides colour, intensity and returns. `settings` changes fields of the method's config. `threads` defaults to one
    a core; it never changes a label. Scans of up to `whole_points` are worked on whole, and that many points' features
    are kept, so a refit with new labels is quick. Larger scans are tiled.

    After `fit`, `classes_` holds the class codes in rising order, and `class_counts_` their labelled points.
    """

    classes_: np.ndarray
    class_counts_: np.ndarray

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        weights: PathLike | None = None,
        use: Sequence[str] = (),
        settings: Mapping[str, object] | None = None,
        seed: int = 0,
        device: str = "cpu",
        threads: int | None = None,
        whole_points: int = 3_000_000,
    ) -> None:
        self.method, self.weights, self.use, self.settings, self.device = method, weights, use, settings, device
        self.seed, self.threads, self.whole_points = seed, threads, whole_points
        self.class_names: dict[int, str] = {}  # saved with the model, for those who have names
        self.unlabelled_codes: list[int] | None = None  # the commands' --unlabelled, saved with the model
        self.units: frames.Units | None = None  # of the examples, if they had a CRS
        self._memory = Memory(whole_points + 1)  # and a calibration
        self._fitted: Method | None = None
        self.blank_method()

    def __repr__(self) -> str:
        return f"Segmenter({self.method!r}, seed={self.seed})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **params: Any) -> Self:
        """Change parameters. What was fitted is dropped, since it no longer matches them."""
        self.__dict__ = type(self)(**self.get_params() | params).__dict__
        return self

    def fit(self, clouds: Cloud | Sequence[Cloud], labels: ArrayLike | Sequence[ArrayLike]) -> Self:
        """Learn from a cloud and one integer a point, negative for unlabelled; or from a list of each."""
        examples = _examples(clouds, labels)
        codes, counts = np.unique(np.concatenate([given[given >= 0] for _, given in examples]), return_counts=True)
        if codes.max(initial=0) > 1 and counts[codes <= 1].sum() > _MOSTLY * sum(len(given) for _, given in examples):
            warn(
                f"nearly all points are labelled {codes[counts.argmax()]}, which is learned as a class; -1 is no class"
            )
        sources = self.blank_method().sources
        units = frames.units_of(examples[0][0].frame)
        wholes = [pieces.whole(cloud, sources, units) for cloud, _ in examples]

        def lessons(method: Method) -> Iterable[Lesson]:
            for piece, (_, given) in zip(wholes, examples, strict=True):
                yield from pieces.lessons(piece, given, method.lattice, self.whole_points, self.seed)

        return self.fit_pieces(wholes, lessons, codes, counts, units)

    def fit_pieces(
        self,
        samples: Sequence[Piece],
        lessons: Callable[[Method], Iterable[Lesson]],
        codes: np.ndarray,
        counts: np.ndarray,
        units: frames.Units | None,
    ) -> Self:
        """`fit` for examples that are not in memory: calibrate on `samples`, then learn from what `lessons` yields."""
        check_classes(codes)
        method = self.blank_method()
        for name in self._own_fields:
            if not all(name in piece.sources for piece in samples):
                raise InputError(f"the field {name!r} is missing from an example, or has only one value there")
        with parallel.threads(self.threads):
            method.calibrate(samples)
            if dropped := {source for piece in samples for source in piece.sources} - set(method.sources):
                warn(f"only some of the examples have {' and '.join(sorted(dropped))}, so it is not used")
            method.fit(((piece, _numbered(labels, codes)) for piece, labels in lessons(method)), len(codes))
        self._fitted, self.classes_, self.class_counts_, self.units = method, codes, counts, units
        return self

    def predict(self, cloud: Cloud) -> np.ndarray:
        """Each point's best class; -1 only where it has no finite position."""
        return self._gather(cloud, lambda beliefs: [self.classes_[beliefs.best()[0]]], [np.int64(UNLABELLED)])[0]

    def predict_with_confidence(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
        """`predict`, and each point's probability of that class."""

        def decide(beliefs: Beliefs) -> list[np.ndarray]:
            best, confidence = beliefs.best()
            return [self.classes_[best], confidence]

        labels, confidence = self._gather(cloud, decide, [np.int64(UNLABELLED), np.float32(0)])
        return labels, confidence

    def predict_proba(self, cloud: Cloud) -> np.ndarray:
        """n x classes, in the order of `classes_`."""
        count = len(self.summary()["classes"])
        return self._gather(cloud, lambda b: [b.probabilities], [np.full(count, 1 / count, np.float32)])[0]

    def trust(self) -> dict[int, advice.Trust]:
        """How each class fares when whole labelled patches are held out."""
        with parallel.threads(self.threads):
            return dict(zip(self.classes_.tolist(), advice.trust(self._pyramid("trust")), strict=True))

    def suggest(self, cloud: Cloud, n: int = 5) -> np.ndarray:
        """The indices of up to n points around which new labels would teach the most, best first."""
        method, (placed, finite) = self._pyramid("suggest"), _placed(cloud)
        if n < 1 or not len(placed):
            return np.empty(0, np.int64)
        with parallel.threads(self.threads):
            parts = ((tile, points[inside], inside) for tile, points, inside in self._tiles(self.piece(placed)))
            return np.flatnonzero(finite)[advice.suggest(method, parts, n)]

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        archive.save(Path(path), "model", self.summary(), self.fitted.state(), overwrite)

    def forget(self) -> None:
        """Free the features that were kept for a quick refit."""
        self._memory.clear()

    def dumps(self) -> bytes:
        """The contents of the file that `save` writes."""
        return archive.dumps("model", self.summary(), self.fitted.state())

    @classmethod
    def load(cls, path: PathLike, *, device: str = "cpu", threads: int | None = None) -> Self:
        header, state = archive.load(Path(path), "model")
        with blaming(path):
            # A trained network's weights are inside the model, so the model is its own weights file.
            given = {"weights": path} if header["method"] in TRAINED else {"settings": header["settings"]}
            model = cls(
                header["method"], use=header["use"], seed=header["seed"], device=device, threads=threads, **given
            )
        model._fitted = model.blank_method()
        model._fitted.restore(state, tuple(header["learned_from"]))
        model.classes_, model.class_counts_ = (
            np.array([c[key] for c in header["classes"]]) for key in ("code", "points")
        )
        model.class_names = {each["code"]: each["name"] for each in header["classes"] if each["name"]}
        model.unlabelled_codes, model.units = header["unlabelled"], header["units"] and tuple(header["units"])
        return model

    def summary(self) -> dict[str, Any]:
        """What the fitted model is, as plain data."""
        method = self.fitted
        classes = [
            {"code": code, "name": self.class_names.get(code), "points": count}
            for code, count in zip(self.classes_.tolist(), self.class_counts_.tolist(), strict=True)
        ]
        return {
            "method": self.method,
            "classes": classes,
            "learned_from": list(method.sources),
            "use": self._own_fields,
            "unlabelled": self.unlabelled_codes,
            "units": self.units and list(self.units),
            "settings": dataclasses.asdict(method.config),
            "seed": int(self.seed),
        }

    @property
    def fitted(self) -> Method:
        if self._fitted is None:
            raise InputError("this Segmenter is not fitted yet: call fit or load first")
        return self._fitted

    @property
    def can_advise(self) -> bool:
        """Whether the method offers `trust` and `suggest`."""
        return self.method == DEFAULT_METHOD

    def blank_method(self) -> Method:
        chosen = self.method, self.weights, self._own_fields, self.settings, self.seed, self.device
        return catalogue.for_scans(*chosen, self._memory)

    def piece(self, cloud: Cloud) -> Piece:
        piece = pieces.whole(cloud, self.fitted.sources, self.units)
        warn_if_lacking(self.fitted.sources, piece.sources)
        return piece

    @property
    def _own_fields(self) -> list[str]:
        return [self.use] if isinstance(self.use, str) else list(self.use)

    def _pyramid(self, purpose: str) -> Pyramid:
        if not isinstance(self.fitted, Pyramid):
            raise InputError(f"{purpose} needs the method {DEFAULT_METHOD}")
        return self.fitted

    def _tiles(self, piece: Piece) -> Iterable[tuple[Piece, np.ndarray, Any]]:
        if len(piece.cloud) <= self.whole_points:
            return [(piece, np.arange(len(piece.cloud)), slice(None))]
        return pieces.tiled(piece, self.fitted.lattice, min(self.whole_points, tiles.TILE_POINTS))

    def _gather(
        self, cloud: Cloud, read: Callable[[Beliefs], list[np.ndarray]], fillers: list[Any]
    ) -> list[np.ndarray]:
        """What `read` takes from the rows of each tile's beliefs, point by point."""
        method, (placed, finite) = self.fitted, _placed(cloud)
        with parallel.threads(self.threads):
            if 0 < len(finite) == len(placed) <= self.whole_points:
                beliefs = method.believe(self.piece(placed))
                return [np.take(values, beliefs.rows, axis=0) for values in read(beliefs)]
            results = [np.full((len(finite), *filler.shape), filler) for filler in fillers]
            positions = np.flatnonzero(finite)
            with progress.task("Labelling", len(placed)) as advance:
                for tile, points, inside in self._tiles(self.piece(placed)) if len(placed) else ():
                    beliefs = method.believe(tile)
                    for result, values in zip(results, read(beliefs), strict=True):
                        result[positions[points[inside]]] = values[beliefs.rows[inside]]
                    advance(len(points[inside]))
        return results


def warn_if_lacking(learned: Sequence[str], present: Sequence[str]) -> None:
    if lacking := [source for source in learned if source not in present]:
        warn(f"a scan lacks the examples' {' and '.join(lacking)}, so it is segmented on what they share")


def check_classes(codes: np.ndarray) -> None:
    if len(codes) == 0:
        raise InputError("no point is labelled: label a few points of each class")
    if len(codes) == 1:
        raise InputError(f"only class {codes[0]} is labelled: label a few points of at least two classes")
    if len(codes) > MAX_CLASSES:
        raise InputError(f"the labels hold {len(codes):,} classes, and the limit is {MAX_CLASSES}")


def _numbered(labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    numbers, marked = np.full(len(labels), UNLABELLED, np.int16), np.flatnonzero(labels >= 0)
    numbers[marked] = np.searchsorted(codes, labels[marked])
    return numbers


def _placed(cloud: Cloud | ArrayLike) -> tuple[Cloud, np.ndarray]:
    """The points that have a position, and their mask."""
    whole = cloud if isinstance(cloud, Cloud) else Cloud(cloud)
    finite = whole.finite()
    return whole if finite.all() else whole.select(finite), finite


def _examples(clouds: Any, labels: Any) -> list[tuple[Cloud, np.ndarray]]:
    if not isinstance(clouds, list | tuple):
        clouds, labels = [clouds], [labels]
    if len(clouds) != len(labels):
        raise InputError(f"each cloud needs its own labels: there are {len(labels):,} for {len(clouds)} clouds")
    examples = []
    for (placed, finite), given in zip(map(_placed, clouds), labels, strict=True):
        checked, kind = as_labels(given, len(finite)), np.asarray(given).dtype
        if kind.kind == "u" and np.count_nonzero(checked == np.iinfo(kind).max) > _MOSTLY * len(checked):
            raise InputError(
                f"nearly all labels are {np.iinfo(kind).max}, which is -1 as {kind}: use .astype(int) first"
            )
        if len(placed):
            examples.append((placed, checked if len(placed) == len(finite) else checked[finite]))
    if not examples:
        raise InputError("the examples hold no points")
    return examples
