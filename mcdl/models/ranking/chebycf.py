"""ChebyCF: a fixed Chebyshev filter on the item graph."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.ranking.base import Ranker
from mcdl.models.ranking.graph import ItemGraph
from mcdl.models.solver import Solver
from mcdl.nn.sparse import Entries, SparseMatrix


class ChebyCF(Ranker, Solver):
    """Graph spectral filtering with Chebyshev interpolation (Kim, Sung, Han and Lee, SIGIR 2025).

    With R̃ = D_u^−½ R D_i^−½, the Laplacian L = I − 2 R̃ᵀR̃ and R̃'s top right singular vectors V (n, vectors), a
    user's binary row r gets the scores

        r D_i^−β [Σ_{k ≤ K} c_k T_k(L) + α V Vᵀ] D_i^β

    The c_k interpolate the plateau h(x) = ½ − sign(x) |x|^φ / 2; see `plateau`. Nothing is trained: the one sweep
    finds V. Each term costs two sparse products on a block of users, so new users are served like known ones.

    Args:
        order: K, the polynomial's degree.
        flatness: φ. A larger one widens the plateau at the middle frequencies.
        vectors: The singular vectors in the ideal low-pass filter V Vᵀ. By default a fiftieth of the shorter side,
            from 4 to 512.
        low_pass: α, that filter's weight.
        degree_power: β.
    """

    needs_validation = False
    vectors: Any
    basis: Tensor
    search_space: ClassVar = {
        "order": [2, 4, 8],
        "flatness": (1.0, 20.0),
        "vectors": [16, 32, 64, 128, 256, 512],
        "low_pass": (0.0, 1.0),
        "degree_power": (0.0, 0.6),
    }

    def __init__(
        self,
        order: int = 8,
        flatness: float = 1.5,
        vectors: int | None = None,
        low_pass: float = 0.2,
        degree_power: float = 0.4,
        budget: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, **kwargs)
        require(order >= 1 and flatness > 0, "order must be at least 1, and flatness positive")
        require(vectors is None or vectors >= 0, "vectors must not be negative")
        self.order, self.flatness, self.vectors = order, flatness, vectors
        self.low_pass, self.degree_power = low_pass, degree_power

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"vectors": min(512, max(4, min(stats.matrix.shape) // 50))}

    def build(self, matrix: PartialMatrix) -> None:
        self.register_buffer("basis", torch.zeros(matrix.shape[1], self.vectors))

    def sweep(self, entries: Entries) -> None:
        if not self.step_count:
            self.basis = ItemGraph(entries).eigenvectors(self.vectors)[1]

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        graph = self.cached("graph", lambda: ItemGraph(self.entries.to(self.device)))
        signal = graph.weighted(entries, self.degree_power)
        scores = self.basis @ (self.low_pass * (signal @ self.basis)).T
        for coefficient, term in zip(plateau(self.order, self.flatness), graph.terms(signal, self.order), strict=True):
            scores.add_(term, alpha=coefficient)
        return scores.mul_(graph.item_degrees[:, None] ** self.degree_power).T


def plateau(order: int, flatness: float) -> np.ndarray:
    """The coefficients c_k = 2 / (K + 1) Σ_j h_j T_k(x_j), with c_0 halved, at the K + 1 Chebyshev roots x_j.

    As in the authors' code, which gave the published figures, h_j is the plateau at the j-th extremum of T_K.
    """
    j = np.arange(order + 1)
    roots, extrema = -np.cos((j + 0.5) * np.pi / (order + 1)), -np.cos(j * np.pi / order).round(12)
    heights = 0.5 - np.sign(extrema) * abs(extrema) ** flatness / 2
    return heights @ np.polynomial.chebyshev.chebvander(roots, order) * np.where(j, 2, 1) / (order + 1)
