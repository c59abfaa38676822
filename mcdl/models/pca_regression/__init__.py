"""PCA with a learned decoder."""

from mcdl.models.pca_regression.model import PCARegression

__all__ = ["PCARegression"]
