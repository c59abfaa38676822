"""Graph-regularised alternating least squares."""

from typing import Any

from mcdl.errors import require
from mcdl.models.alternating import Alternating, Factor, Operator


class GRALS(Alternating):
    """Graph-regularised alternating least squares (Rao, Yu, Ravikumar and Dhillon, 2015).

    With factors W (m, rank) and H (n, rank), the mask Ω, and the Laplacians L_r and L_c, it minimises

        ½ ‖Ω ∘ (W Hᵀ − Y)‖² + λ/2 (tr Wᵀ(I + γ L_r)W + tr Hᵀ(I + γ L_c)H)

    The update is `Alternating`'s ALS sweep, by conjugate gradients. An isolated node, and every node of a side without
    a graph, has γ more ridge in place of the smoothing.

    Args:
        smoothing: γ, for Laplacians that are scaled to a mean degree of 1.
    """

    side_information = ("graphs",)
    search_space = Alternating.search_space | {"smoothing": (0.1, 100.0)}

    def __init__(self, smoothing: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(smoothing >= 0, f"smoothing must not be negative, got {smoothing}")
        self.smoothing = smoothing

    def metric(self, side: Factor) -> Operator:
        ridge = side.weights * (1 + self.smoothing * (side.degrees == 0))
        return Operator(
            lambda x: ridge * x + self.smoothing * (side.laplacian @ x), ridge + self.smoothing * side.degrees
        )
