"""The trained heads, as plain PyTorch modules that fit any encoder."""

from fewpoint.methods.networks.trained import AttentionHead, Projection, ResidualHead, TrainedNet

__all__ = ["AttentionHead", "Projection", "ResidualHead", "TrainedNet"]
