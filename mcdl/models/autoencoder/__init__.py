"""The denoising autoencoder and its network."""

from mcdl.models.autoencoder.model import Autoencoder

__all__ = ["Autoencoder"]
