"""The methods by name, and what each needs before it can run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fewpoint import archive, extras
from fewpoint.errors import FileError, InputError, blaming
from fewpoint.files import PathLike
from fewpoint.memory import Memory
from fewpoint.method import Method
from fewpoint.networks.config import PRESETS, TRAINED
from fewpoint.networks.scans import FreeNetwork
from fewpoint.pyramid.config import PyramidConfig
from fewpoint.pyramid.model import Pyramid
from fewpoint.settings import configured

if TYPE_CHECKING:
    from fewpoint.networks.trained import TrainedNet

DEFAULT_METHOD = "pyramid"
METHODS = (DEFAULT_METHOD, *PRESETS, *TRAINED)

Settings = Mapping[str, object] | None


def check_method(method: str, weights: PathLike | None, settings: Settings, device: str) -> None:
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
    if method in TRAINED:
        extras.require("torch", method)
        if weights is None:
            raise InputError(f"{method} is a trained network: give --weights, a file that fewpoint train made")
        if settings:
            raise InputError("a trained network's settings are fixed in its weights: give them to fewpoint train")
    elif weights is not None:
        raise InputError(f"{method} takes no weights; the trained methods are {', '.join(TRAINED)}")
    if device != "cpu":
        if method == DEFAULT_METHOD:
            raise InputError(f"{method} runs on the CPU; a device is for the networks, such as --method tfs3d")
        extras.require("torch", f"the device {device}")
        from fewpoint.ops.torch import converter

        converter(device)


def for_scans(
    method: str, weights: PathLike | None, use: Sequence[str], settings: Settings, seed: int, device: str, kept: Memory
) -> Method:
    """The method, not yet fitted. It may keep features in `kept`."""
    check_method(method, weights, settings, device)
    if seed < 0:
        raise InputError(f"the seed cannot be negative, and is {seed}")
    if method == DEFAULT_METHOD:
        return Pyramid(configured(PyramidConfig(), settings or {}), seed, use, kept)
    if use:
        raise InputError(f"{method} reads only position and colour; further fields need {DEFAULT_METHOD}")
    if weights is None:
        return FreeNetwork(configured(PRESETS[method], settings or {}), seed, device)
    from fewpoint.networks.trained.scans import TrainedOnScans

    net, _ = load_weights(weights, method, device)
    with blaming(weights):
        return TrainedOnScans(net, seed)


def load_weights(path: PathLike, method: str, device: str) -> tuple["TrainedNet", list[str]]:
    """The network, ready for inference, and its training classes. A model file holds its network too."""
    from fewpoint.networks.trained import weights

    header, arrays = archive.load(Path(path))
    if header["method"] != method:
        raise FileError(path, f"these weights are for {header['method']}, not {method}")
    with blaming(path):
        return weights.rebuild(header, arrays, device), header.get("trained_on", [])
