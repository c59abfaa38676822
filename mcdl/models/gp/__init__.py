"""A Gaussian process on the product of a row graph and a column graph."""

from mcdl.models.gp.model import GaussianProcess

__all__ = ["GaussianProcess"]
