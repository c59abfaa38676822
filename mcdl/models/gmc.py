"""Geometric matrix completion."""

import math
from typing import Any

from mcdl.errors import require
from mcdl.models.alternating import Alternating, Factor, Operator


class GMC(Alternating):
    """Geometric matrix completion: a low-rank matrix that is smooth on both graphs (Kalofolias et al., 2014).

    Over X = W Hᵀ, with W (m, rank) and H (n, rank), and for the mask Ω and the Laplacians L_r and L_c, it minimises

        ½ ‖Ω ∘ (X − Y)‖² + λ ν ‖X‖_* + λ γ (tr Xᵀ L_r X + tr X L_c Xᵀ) / (2 √(mn))

    The update is `Alternating`'s ALS sweep, in place of the paper's ADMM, so X is never formed. A side without a graph
    has no smoothing.

    Args:
        smoothing: γ, for Laplacians that are scaled to a mean degree of 1.
        nuclear: ν. With 0, only the two Dirichlet energies remain.
    """

    side_information = ("graphs",)
    search_space = Alternating.search_space | {"smoothing": (0.1, 1000.0)}

    def __init__(self, smoothing: float = 1.0, nuclear: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(min(smoothing, nuclear) >= 0, "smoothing and nuclear must not be negative")
        self.smoothing, self.nuclear = smoothing, nuclear

    def regularizer(self, own: Factor, other: Factor) -> Operator:
        fixed, ridge = other.values, self.nuclear * own.weights
        scale = self.smoothing / math.sqrt(len(own.values) * len(fixed))
        gram, roughness = scale * fixed.T @ fixed, scale * fixed.T @ (other.laplacian @ fixed)
        return Operator(
            lambda x: ridge * x + (own.laplacian @ x) @ gram + x @ roughness,
            ridge + own.degrees * gram.diag() + roughness.diag(),
        )
