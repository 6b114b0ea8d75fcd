"""Weights files: a network's config, its draws, its parameters, and the classes that it was trained on."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from fewpoint import archive
from fewpoint.errors import FileError, blaming
from fewpoint.method import prefixed, section
from fewpoint.networks.config import TRAINED, TrainedNetwork
from fewpoint.networks.trained.network import TrainedNet
from fewpoint.settings import configured


def arrays_of(net: TrainedNet) -> dict[str, np.ndarray]:
    tensors = {name: tensor.cpu().numpy().copy() for name, tensor in net.state_dict().items()}
    return prefixed("draws", net.encoder.draws) | prefixed("net", tensors)


def restore(net: TrainedNet, arrays: Mapping[str, np.ndarray]) -> TrainedNet:
    net.load_state_dict({name: torch.tensor(array) for name, array in section(arrays, "net").items()})
    return net


def header_of(method: str, network: TrainedNetwork, trained_on: list[str]) -> archive.Header:
    return {"method": method, "settings": dataclasses.asdict(network), "trained_on": trained_on}


def load(path: Path, method: str, device: str) -> tuple[TrainedNet, list[str]]:
    """The network, ready for inference, and its training classes. A model file holds its network too."""
    header, arrays = archive.load(path)
    if header["method"] != method:
        raise FileError(path, f"these weights are for {header['method']}, not {method}")
    with blaming(path):
        network = configured(TRAINED[method], header["settings"])
    try:
        with torch.random.fork_rng([]):  # making the modules draws numbers
            net = restore(TrainedNet(network, section(arrays, "draws"), device), arrays)
    except (RuntimeError, KeyError) as error:
        raise FileError(path, f"the weights do not fit the settings of {method} that the file states") from error
    return net.eval().requires_grad_(False), header.get("trained_on", [])
