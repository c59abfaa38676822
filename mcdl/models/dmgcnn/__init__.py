"""The denoising multi-graph network and its layers."""

from mcdl.models.dmgcnn.model import DenoisingMGCNN

__all__ = ["DenoisingMGCNN"]
