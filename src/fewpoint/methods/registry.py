"""The methods by name, and the recipe that a model is made from."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from fewpoint._utils import extras
from fewpoint._utils.settings import configured
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.io import archive
from fewpoint.io.files import PathLike, Stamp, stamp_of
from fewpoint.methods.interface import Classifier, Method
from fewpoint.methods.networks.config import BASELINES, ENCODER, PRESETS, TRAINED, WITH_WEIGHTS, network_of
from fewpoint.methods.pyramid.classifier.classifier import PyramidClassifier
from fewpoint.methods.pyramid.config import PyramidConfig
from fewpoint.methods.pyramid.features.extractor import PyramidExtractor
from fewpoint.spatial.attributes import attribute_named
from fewpoint.spatial.positions import up_axis

if TYPE_CHECKING:
    from fewpoint.methods.networks.trained import TrainedNet

DEFAULT_METHOD = "pyramid"
METHODS = (DEFAULT_METHOD, *PRESETS, *TRAINED, *BASELINES)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a user chooses before there are labels. `Segmenter` explains the fields. A bad choice is refused at once."""

    method: str = DEFAULT_METHOD
    weights: PathLike | None = None
    classifier: Classifier | None = None
    use: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    up: str = "z"
    noise: bool = True
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.method in BASELINES:
            raise InputError(f"{self.method} is a baseline for the benchmark, and cannot segment a scan")
        check_method(self.method, self.weights, self.settings, self.device)
        if self.seed < 0:
            raise InputError(f"the seed cannot be negative, and is {self.seed}")
        if self.use and self.method != DEFAULT_METHOD:
            raise InputError(f"{self.method} reads only position and colour; further fields need {DEFAULT_METHOD}")
        object.__setattr__(self, "up", up_axis(self.up))
        object.__setattr__(self, "ignore", tuple(attribute_named(name, self.use) for name in self.ignore))

    def build(self) -> Method:
        """The method, not yet calibrated or fitted."""
        method = self._build_preset()
        extractor = method.extractor
        extractor.attributes = tuple(name for name in extractor.attributes if name not in self.ignore)
        return method if self.classifier is None else method._replace(classifier=deepcopy(self.classifier))

    def _build_preset(self) -> Method:
        if self.method == DEFAULT_METHOD:
            config = configured(PyramidConfig(), self.settings)
            return Method(config, PyramidExtractor(self.use), PyramidClassifier(config, self.seed))
        if self.weights is None:
            from fewpoint.methods.networks.scans import training_free_method

            return training_free_method(network_of(self.method, self.settings), self.seed, self.device)
        from fewpoint.methods.networks.trained.scans import trained_method

        with blaming(self.weights):
            path = Path(self.weights)
            return trained_method(_shared_net(path, stamp_of(path), self.method, self.device), self.seed)


def check_method(method: str, weights: PathLike | None, settings: Mapping[str, object] | None, device: str) -> None:
    """Refuse a method that does not exist, or that cannot run with these weights, settings or device."""
    if method == ENCODER:
        raise InputError(f"{method} is only an encoder: train one of {', '.join(BASELINES)} from it, with --encoder")
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
    if method in WITH_WEIGHTS:
        extras.require("torch", method)
        if weights is None:
            raise InputError(f"{method} is a trained network: give --weights, a file that fewpoint train made")
        if settings:
            raise InputError("a trained network's settings are fixed in its weights: give them to fewpoint train")
    elif weights is not None:
        raise InputError(f"{method} takes no weights; the trained methods are {', '.join(WITH_WEIGHTS)}")
    if device != "cpu":
        if method == DEFAULT_METHOD:
            raise InputError(f"{method} runs on the CPU; a device is for the networks, such as --method tfs3d")
        extras.require("torch", f"the device {device}")
        from fewpoint.ops.torch import converter

        converter(device)


def load_weights(path: PathLike, method: str, device: str) -> tuple["TrainedNet", list[str]]:
    """The network, ready for inference, and its training classes. A model file holds its network too."""
    from fewpoint.methods.networks.trained import weights

    header, arrays = archive.load(Path(path))
    if header["method"] != method:
        raise FileError(path, f"these weights are for {header['method']}, not {method}")
    with blaming(path):
        return weights.rebuild(header, arrays, device), header.get("trained_on", [])


@lru_cache(1)
def _shared_net(path: Path, stamp: Stamp, method: str, device: str) -> "TrainedNet":
    """A recipe is built once to check it, and again for each fit. No model changes its network."""
    return load_weights(path, method, device)[0]
