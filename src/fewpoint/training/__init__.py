"""Training the networks that have weights. It needs PyTorch."""

from fewpoint.training.loop import train
from fewpoint.training.pretrainer import Pretrainer
from fewpoint.training.trainer import Trainer

__all__ = ["Pretrainer", "Trainer", "train"]
