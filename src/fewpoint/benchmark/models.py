"""Finding a model for episodes by its name."""

import pkgutil
from collections.abc import Mapping

from fewpoint.benchmark.datasets import Dataset
from fewpoint.benchmark.evaluation import Model
from fewpoint.benchmark.network_models import BatchedFreeModel, FreeModel
from fewpoint.benchmark.pyramid_model import PyramidModel
from fewpoint.errors import InputError
from fewpoint.io.files import PathLike
from fewpoint.methods.networks.config import network_of
from fewpoint.methods.networks.encoder import open_encoder
from fewpoint.methods.networks.levels import draw
from fewpoint.methods.registry import DEFAULT_METHOD, check_method, load_weights

CACHE_MEGABYTES = 2000

_ON_SCANNET = {name: {"levels": 2, "beta": 20} for name in ("seg-nn", "taylorseg-nn")}  # as in their papers


def load_model(
    method: str,
    data: Dataset | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
    weights: PathLike | None = None,
    wiring: str | None = None,
    device: str = "cpu",
    cache_megabytes: int = CACHE_MEGABYTES,
) -> Model:
    """One of fewpoint's methods, or a model of your own, ready for `evaluate` and `audit`.

    Parameters
    ----------
    method : str
        A method's name, or `package.module:name`, which is called with the settings as keywords.
    data : Dataset, optional
        If given, a network gets the settings that its paper uses on that data set.
    settings : mapping, optional
        Changes to the method's config, by name.
    seed : int, default 0
        Fixes the method's random frequencies.
    weights : path, optional
        For a trained network, a file that `fewpoint train` made.
    wiring : {"paper", "released"}, optional
        For an attention head, in place of the wiring that it was trained with.
    device : str, default "cpu"
        For a network, a PyTorch device such as "cuda".
    cache_megabytes : int, default 2000
        The most memory for the features that a training-free network keeps on the CPU.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = load_model("tfs3d", settings={"d": 10})
    """
    settings = dict(settings or {})
    if ":" in method:
        try:
            factory = pkgutil.resolve_name(method)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot load the model {method}: {error}") from error
        return factory(**settings)
    check_method(method, weights, settings, device)
    if weights is not None:
        from fewpoint.benchmark.trained import TrainedModel  # it needs PyTorch

        net, trained_on = load_weights(weights, method, device)
        return TrainedModel(net, trained_on, wiring)
    if wiring:
        raise InputError(f"{method} has no trained head, and so no wiring")
    if method == DEFAULT_METHOD:
        return PyramidModel(settings, seed)
    network = network_of(method, settings_on(data, method) | settings)
    encoder = open_encoder(network, draw(network, seed), device)
    return FreeModel(encoder, cache_megabytes) if device == "cpu" else BatchedFreeModel(encoder)


def settings_on(data: Dataset | None, method: str) -> dict[str, object]:
    """Those that a network's paper changes for that data set."""
    return dict(_ON_SCANNET.get(method, {})) if data and data.spec.name == "scannet" else {}
