"""Learn classes from a few labelled points, and give them to any number of scans."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fewpoint import archive, parallel
from fewpoint.cloud import UNLABELLED, Cloud, as_labels
from fewpoint.errors import InputError, blaming
from fewpoint.files import PathLike
from fewpoint.method import Beliefs, Method
from fewpoint.networks.config import PRESETS
from fewpoint.networks.scans import FreeNetwork
from fewpoint.settings import configured

DEFAULT_METHOD = "tfs3d"
MAX_CLASSES = 256


class Segmenter:
    """A few-shot classifier of points, with scikit-learn's habits.

    `settings` changes fields of the method's config. `threads` defaults to one a core; it never changes a label.
    After `fit`, `classes_` holds the class codes in rising order, and `class_counts_` their labelled points.
    """

    classes_: np.ndarray
    class_counts_: np.ndarray

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        settings: Mapping[str, object] | None = None,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self.method, self.settings, self.seed, self.threads = method, settings, seed, threads
        self.class_names: dict[int, str] = {}  # saved with the model, for those who have names
        self.unlabelled_codes: list[int] | None = None  # the commands' --unlabelled, saved with the model
        self._fitted: Method | None = None
        self._build()

    def __repr__(self) -> str:
        return f"Segmenter({self.method!r}, seed={self.seed})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("method", "settings", "seed", "threads")}

    def set_params(self, **params: Any) -> Self:
        """Change parameters. What was fitted is dropped, since it no longer matches them."""
        self.__dict__ = type(self)(**self.get_params() | params).__dict__
        return self

    def fit(self, clouds: Cloud | Sequence[Cloud], labels: ArrayLike | Sequence[ArrayLike]) -> Self:
        """Learn from a cloud and one integer a point, negative for unlabelled; or from a list of each."""
        examples = _examples(clouds, labels)
        codes, counts = np.unique(np.concatenate([given[given >= 0] for _, given in examples]), return_counts=True)
        check_classes(codes)
        method = self._build()
        numbered = [np.where(given < 0, UNLABELLED, np.searchsorted(codes, given)) for _, given in examples]
        with parallel.threads(self.threads):
            method.fit([cloud for cloud, _ in examples], numbered, len(codes))
        self._fitted, self.classes_, self.class_counts_ = method, codes, counts
        return self

    def predict(self, cloud: Cloud) -> np.ndarray:
        """Each point's best class; -1 only where it has no finite position."""
        return self.predict_with_confidence(cloud)[0]

    def predict_with_confidence(self, cloud: Cloud) -> tuple[np.ndarray, np.ndarray]:
        """`predict`, and each point's probability of that class."""
        (probabilities, rows), finite = self._believe(cloud)
        best = probabilities.argmax(axis=1)
        confidence = probabilities[np.arange(len(best)), best]
        return _spread(self.classes_[best][rows], finite, UNLABELLED), _spread(confidence[rows], finite, 0)

    def predict_proba(self, cloud: Cloud) -> np.ndarray:
        """n x classes, in the order of `classes_`."""
        (probabilities, rows), finite = self._believe(cloud)
        return _spread(probabilities[rows], finite, 1 / len(self.classes_))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        archive.save(Path(path), "model", self.summary(), self._method.state(), overwrite)

    @classmethod
    def load(cls, path: PathLike, *, threads: int | None = None) -> Self:
        header, state = archive.load(Path(path), "model")
        with blaming(path):
            model = cls(header["method"], settings=header["settings"], seed=header["seed"], threads=threads)
        model._fitted = model._build()
        model._fitted.restore(state)
        model.classes_, model.class_counts_ = (
            np.array([c[key] for c in header["classes"]]) for key in ("code", "points")
        )
        model.class_names = {each["code"]: each["name"] for each in header["classes"] if each["name"]}
        model.unlabelled_codes = header["unlabelled"]
        return model

    def summary(self) -> dict[str, Any]:
        """What the fitted model is, as plain data."""
        settings = dataclasses.asdict(self._method.config)
        classes = [
            {"code": code, "name": self.class_names.get(code), "points": count}
            for code, count in zip(self.classes_.tolist(), self.class_counts_.tolist(), strict=True)
        ]
        return {
            "method": self.method,
            "settings": settings,
            "seed": int(self.seed),
            "classes": classes,
            "unlabelled": self.unlabelled_codes,
        }

    @property
    def _method(self) -> Method:
        if self._fitted is None:
            raise InputError("this Segmenter is not fitted yet: call fit or load first")
        return self._fitted

    def _build(self) -> Method:
        if self.method not in PRESETS:
            raise InputError(f"there is no method {self.method!r}; choose from {', '.join(PRESETS)}")
        if self.seed < 0:
            raise InputError(f"the seed cannot be negative, and is {self.seed}")
        return FreeNetwork(configured(PRESETS[self.method], self.settings or {}), self.seed)

    def _believe(self, cloud: Cloud | ArrayLike) -> tuple[Beliefs, np.ndarray]:
        method, (placed, finite) = self._method, _placed(cloud)
        if not len(placed):
            return Beliefs(np.empty((0, len(self.classes_)), np.float32), np.empty(0, int)), finite
        with parallel.threads(self.threads):
            return method.believe(placed), finite


def check_classes(codes: np.ndarray) -> None:
    if len(codes) == 0:
        raise InputError("no point is labelled: label a few points of each class")
    if len(codes) == 1:
        raise InputError(f"only class {codes[0]} is labelled: label a few points of at least two classes")
    if len(codes) > MAX_CLASSES:
        raise InputError(f"the labels hold {len(codes):,} classes, and the limit is {MAX_CLASSES}")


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
        checked = as_labels(given, len(finite))
        if len(placed):
            examples.append((placed, checked if len(placed) == len(finite) else checked[finite]))
    if not examples:
        raise InputError("the examples hold no points")
    return examples


def _spread(values: np.ndarray, finite: np.ndarray, filler: float) -> np.ndarray:
    if len(values) == len(finite):
        return values
    whole = np.full((len(finite), *values.shape[1:]), filler, values.dtype)
    whole[finite] = values
    return whole
