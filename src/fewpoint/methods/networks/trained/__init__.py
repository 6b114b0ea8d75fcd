"""The trained networks, which need PyTorch. The heads are plain modules that fit any encoder."""

from fewpoint.methods.networks.trained.heads import AttentionHead, Projection, ResidualHead
from fewpoint.methods.networks.trained.network import TrainedNet

__all__ = ["AttentionHead", "Projection", "ResidualHead", "TrainedNet"]
