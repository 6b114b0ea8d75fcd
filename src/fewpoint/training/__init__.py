"""Training the networks that have weights. It needs PyTorch."""

from fewpoint.training.trainer import Trainer, train

__all__ = ["Trainer", "train"]
