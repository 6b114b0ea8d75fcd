"""Learn classes from a few labelled points, and give them to any number of scans."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fewpoint._utils import parallel
from fewpoint.cloud import Cloud, as_labels
from fewpoint.errors import InputError, NotFittedError, warn
from fewpoint.io import files
from fewpoint.io.files import PathLike
from fewpoint.methods.interface import Classifier
from fewpoint.methods.pyramid.classifier.trust import Trust, estimate_trust
from fewpoint.methods.registry import DEFAULT_METHOD, Recipe
from fewpoint.model import clouds as in_memory
from fewpoint.model import storage
from fewpoint.model.history import History
from fewpoint.model.model import Model
from fewpoint.model.prediction import Detail, Prediction

_NEARLY_ALL = 0.9


class Segmenter:
    """A few-shot classifier of points, with the habits of a scikit-learn estimator.

    Parameters
    ----------
    method
        "pyramid", or the name of a network.
    warm_start
        Whether a refit builds on the fits before it. It then changes little but what the new labels call for.
        A label that is removed leaves no trace. Only the default method has this; the others fit afresh.
    use
        Numeric fields to learn from, besides colour, intensity and returns.
    ignore
        Which of "colour", "intensity" and "returns" not to learn from.
    up
        The axis that points up: "x", "y" or "z", or one of them with a minus sign.
    noise
        Whether strays are set aside. They get the label -1.
    settings
        Changes to the method's config, by name.
    classifier
        An object with `fit` and `predict_proba`, in place of the method's own classifier.
    weights
        For a trained network, a file that `fewpoint train` made.
    device
        "cpu" or, for a network, a PyTorch device such as "cuda".
    seed
        Fixes every random draw.
    threads
        One a core by default. It never changes a label.
    whole_points
        Larger scans are cut into tiles. This many points' features are kept, so a refit is quick.

    Attributes
    ----------
    classes_
        After `fit`, the class codes in rising order.
    class_counts_
        The labelled points of each.

    Examples
    --------
    >>> from fewpoint import Segmenter, demo
    >>> scan, truth = demo.scene()
    >>> model = Segmenter().fit(scan, demo.dabs(scan.xyz, truth, 5))
    >>> bool((model.predict(scan) == truth).mean() > 0.95)
    True
    """

    def __init__(
        self,
        method: str = DEFAULT_METHOD,
        *,
        warm_start: bool = False,
        use: Sequence[str] = (),
        ignore: Sequence[str] = (),
        up: str = "z",
        noise: bool = True,
        settings: Mapping[str, object] | None = None,
        classifier: Classifier | None = None,
        weights: PathLike | None = None,
        device: str = "cpu",
        seed: int = 0,
        threads: int | None = None,
        whole_points: int = 3_000_000,
    ) -> None:
        self.method = method
        self.warm_start = warm_start
        self.use = use
        self.ignore = ignore
        self.up = up
        self.noise = noise
        self.settings = settings
        self.classifier = classifier
        self.weights = weights
        self.device = device
        self.seed = seed
        self.threads = threads
        self.whole_points = whole_points
        self._cache = in_memory.feature_cache(whole_points)
        self._model: Model | None = None
        self._history = History()
        self._recipe().build()  # to refuse a bad parameter at once

    def __repr__(self) -> str:
        return f"Segmenter({self.method!r}, seed={self.seed})"

    def fit(self, clouds: Cloud | ArrayLike | Sequence[Cloud], labels: ArrayLike | Sequence[ArrayLike]) -> Self:
        """Learn the classes of the labelled points.

        Parameters
        ----------
        clouds
            A cloud, an n x 3 array of positions, or a list of them. All are in one unit, or state theirs.
        labels
            For each cloud, n integers: a class code, or -1 for an unlabelled point.
        """
        examples, codes = _checked_examples(clouds, labels)
        job = self._recipe(), examples, codes, self.whole_points, self._cache
        with parallel.threads(self.threads):
            if self.warm_start:
                model, self._history = in_memory.refit(*job, self._history)
            else:
                model, self._history = in_memory.fit(*job), History()
        self._adopt(model)
        self._warn_of_blank_codes(sum(map(len, examples)))
        return self

    def predict(self, cloud: Cloud | ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
        """Each point's likeliest class, as n integers. A stray, and a point with no position, get -1.

        Parameters
        ----------
        cloud
            A cloud, or an n x 3 array of positions.
        labels
            The classes that this cloud's points already have, or -1. They are kept, and count most near where they lie.
        """
        return self._predict(cloud, Detail.LABELS, labels)[0]

    def predict_with_confidence(
        self, cloud: Cloud | ArrayLike, labels: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """What `predict` gives, and the probability of each label. That is lower where `familiarity` is low."""
        codes, prediction = self._predict(cloud, Detail.CONFIDENCE, labels)
        assert prediction.confidence is not None
        return codes, prediction.confidence

    def predict_proba(self, cloud: Cloud | ArrayLike, labels: ArrayLike | None = None) -> np.ndarray:
        """The probabilities as n x classes, in the order of `classes_`. They even out where `familiarity` is low."""
        probabilities = self._predict(cloud, Detail.PROBABILITIES, labels)[1].probabilities
        assert probabilities is not None
        return probabilities

    def familiarity(self, cloud: Cloud | ArrayLike) -> np.ndarray:
        """How like the examples each point is, as n numbers from 0 to 1. Under 0.5, its label is a guess."""
        self._fitted().adviser("familiarity")
        familiarity = self._predict(cloud, Detail.CONFIDENCE)[1].familiarity
        assert familiarity is not None
        return familiarity

    def transform(self, cloud: Cloud | ArrayLike) -> np.ndarray:
        """The features, as n x features float32. A stray, and a point with no position, get NaN."""
        with parallel.threads(self.threads):
            return in_memory.transform(self._fitted(), _as_cloud(cloud), self.whole_points)

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """The names of the columns that `transform` gives. `input_features` is there for scikit-learn, and ignored."""
        return np.array(list(self._fitted().feature_columns.values()), object)

    def trust(self) -> dict[int, Trust]:
        """For each class code: its labelled `patches`, an estimate of its `iou` in percent, and the `range` of that."""
        model = self._fitted()
        with parallel.threads(self.threads):
            return dict(zip(model.classes.tolist(), estimate_trust(model.adviser("trust")), strict=True))

    def suggest(self, cloud: Cloud | ArrayLike, n: int = 5) -> np.ndarray:
        """The indices of up to `n` points around which new labels would teach the most, best first."""
        with parallel.threads(self.threads):
            return in_memory.suggest(self._fitted(), _as_cloud(cloud), self.whole_points, n)

    def summary(self) -> dict[str, Any]:
        """What the fitted model is, as plain data."""
        return storage.summary(self._fitted())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the fitted model to a file, for `load` or `fewpoint segment --model`."""
        files.write_bytes(Path(path), storage.dumps(self._fitted()), overwrite)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        ignore: Sequence[str] | None = None,
        up: str | None = None,
        noise: bool | None = None,
        device: str = "cpu",
        threads: int | None = None,
    ) -> Self:
        """Read a model that `save` or `fewpoint fit` wrote. `ignore`, `up` and `noise` are the model's unless given."""
        ignored = None if ignore is None else _as_names(ignore)
        model = storage.load(Path(path), device).with_choices(ignore=ignored, up=up, noise=noise)
        segmenter = cls(**vars(model.recipe), threads=threads)
        model.cache = segmenter._cache
        segmenter._adopt(model)
        return segmenter

    def forget(self) -> None:
        """Free the features that were kept for a quick refit."""
        self._cache.clear()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as in scikit-learn."""
        return {name: getattr(self, name) for name in inspect.signature(Segmenter).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change parameters. What was fitted is dropped, since it no longer matches them."""
        self.__dict__ = type(self)(**self.get_params() | params).__dict__
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._model is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, Tags, TargetTags, TransformerTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            transformer_tags=TransformerTags(),
            classifier_tags=ClassifierTags(),
        )

    def _recipe(self) -> Recipe:
        return Recipe(
            method=self.method,
            use=_as_names(self.use),
            ignore=_as_names(self.ignore),
            up=self.up,
            noise=self.noise,
            settings=self.settings or {},
            classifier=self.classifier,
            weights=self.weights,
            device=self.device,
            seed=self.seed,
        )

    def _adopt(self, model: Model) -> None:
        self._model = model
        self.classes_ = model.classes
        self.class_counts_ = model.class_counts

    def _fitted(self) -> Model:
        if self._model is None:
            raise NotFittedError("this Segmenter is not fitted yet: call fit or load first")
        return self._model

    def _predict(
        self, cloud: Cloud | ArrayLike, detail: Detail, labels: ArrayLike | None = None
    ) -> tuple[np.ndarray, Prediction]:
        model, scan = self._fitted(), _as_cloud(cloud)
        codes = None if labels is None else _checked_labels(labels, len(scan))
        with parallel.threads(self.threads):
            return in_memory.predict(model, scan, self.whole_points, detail, codes)

    def _warn_of_blank_codes(self, n_points: int) -> None:
        """In a file, 0 and 1 usually mean no class. Here they are classes."""
        if self.classes_[-1] > 1 and self.class_counts_[self.classes_ <= 1].sum() > _NEARLY_ALL * n_points:
            commonest = self.classes_[self.class_counts_.argmax()]
            warn(f"nearly all points are labelled {commonest}, which is learned as a class; -1 is no class")


def _as_cloud(cloud: Any) -> Cloud:
    return cloud if isinstance(cloud, Cloud) else Cloud(cloud)


def _as_names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _checked_examples(clouds: Any, labels: Any) -> tuple[list[Cloud], list[np.ndarray]]:
    if not isinstance(clouds, list | tuple):
        clouds, labels = [clouds], [labels]
    if len(clouds) != len(labels):
        raise InputError(f"each cloud needs its own labels: there are {len(labels):,} for {len(clouds)} clouds")
    examples = [_as_cloud(cloud) for cloud in clouds]
    return examples, [_checked_labels(given, len(cloud)) for cloud, given in zip(examples, labels, strict=True)]


def _checked_labels(given: ArrayLike, n_points: int) -> np.ndarray:
    labels = as_labels(given, n_points)
    kind = np.asarray(given).dtype
    if kind.kind == "u" and np.count_nonzero(labels == np.iinfo(kind).max) > _NEARLY_ALL * n_points:
        raise InputError(f"nearly all labels are {np.iinfo(kind).max}, which is -1 as {kind}: use .astype(int) first")
    return labels
