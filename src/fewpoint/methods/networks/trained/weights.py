"""What is stored of a network: its config, its draws, its parameters, and the classes that it was trained on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from fewpoint.errors import InputError
from fewpoint.methods.interface import prefixed, section
from fewpoint.methods.networks.config import network_of
from fewpoint.methods.networks.trained.network import TrainedNet


def arrays_of(net: torch.nn.Module) -> dict[str, np.ndarray]:
    """A copy of the network's draws and parameters, by their stored names."""
    tensors = {name: tensor.cpu().numpy().copy() for name, tensor in net.state_dict().items()}
    return prefixed("draws", net.encoder.draws if isinstance(net, TrainedNet) else {}) | prefixed("net", tensors)


def restore(net: TrainedNet, arrays: Mapping[str, np.ndarray]) -> TrainedNet:
    """Load stored parameters into a network."""
    net.load_state_dict({name: torch.tensor(array) for name, array in section(arrays, "net").items()})
    return net


def count_parameters(net: torch.nn.Module) -> int:
    """Those that are learned, of a network that is ready for training."""
    return sum(parameter.numel() for parameter in net.parameters() if parameter.requires_grad)


def header_of(method: str, network: Any, trained_on: list[str]) -> dict[str, Any]:
    """The header of a weights file. `trained_on` names the training classes."""
    return {"method": method, "settings": dataclasses.asdict(network), "trained_on": trained_on}


def rebuild(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], device: str) -> TrainedNet:
    """The network that a weights file describes, ready for inference."""
    network = network_of(header["method"], header["settings"])
    try:
        with torch.random.fork_rng([]):  # making the modules draws numbers
            net = restore(TrainedNet(network, section(arrays, "draws"), device), arrays)
    except (RuntimeError, KeyError) as error:
        raise InputError(f"the weights do not fit the settings of {header['method']} that the file states") from error
    return net.eval().requires_grad_(False)
