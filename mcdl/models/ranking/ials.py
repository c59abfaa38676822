"""Alternating least squares for implicit feedback, also called weighted matrix factorisation."""

from typing import Any

import torch
from torch import Tensor

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.ranking.base import Ranker
from mcdl.models.solver import Solver
from mcdl.nn.sparse import Entries, SparseMatrix

FOLD_IN_STEPS = 15  # a new user starts from zero, not from the last sweep's factors


class IALS(Ranker, Solver):
    """iALS (Hu, Koren and Volinsky, 2008) in the form of Rendle et al. (2022). Users X (m, k), items Y (n, k).

        minimise Σ_entries (x_u·y_i − 1)² + α Σ_{all cells} (x_u·y_i)² + Σ_u λ_u ‖x_u‖² + Σ_i λ_i ‖y_i‖²

    where λ_u = λ (d_u + α n)^ν for a user with d_u entries, and likewise for an item. A sweep updates each side once:

        (Σ_{i of u} y_i y_iᵀ + α YᵀY + λ_u I) x_u = Σ_{i of u} y_i

    All rows take a few conjugate gradient steps at once (Takács et al., 2011). In the eigenvectors of YᵀY, the sum
    over all cells is diagonal, so a step needs only the entries, and the system's diagonal is a good preconditioner.

    Args:
        rank: k. By default it follows the number of entries.
        unobserved: α, the weight of every cell's pull toward 0. By default it follows the density.
        penalty: λ.
        frequency: ν. With 0, every row has the same penalty, as in the first paper.
        steps: The conjugate gradient steps in each update.
    """

    search_space = {"rank": [32, 64, 128, 256], "unobserved": (0.003, 1.0), "penalty": (1e-3, 0.05)}
    users: Tensor
    items: Tensor

    def __init__(
        self,
        rank: int | None = None,
        unobserved: float | None = None,
        penalty: float = 0.01,
        frequency: float = 1.0,
        steps: int = 1,
        budget: int = 12,
        validate_every: int = 2,
        patience: int | None = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, validate_every=validate_every, patience=patience, **kwargs)
        require(steps >= 1 and (rank is None or rank >= 1), "steps and rank must be at least 1")
        require(penalty > 0 and (unobserved is None or unobserved > 0), "penalty and unobserved must be positive")
        self.rank: Any = rank
        self.unobserved: Any = unobserved
        self.penalty, self.frequency, self.steps = penalty, frequency, steps

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"rank": 128, "unobserved": float(f"{2 * stats.density**0.75:.2g}")}

    def build(self, matrix: PartialMatrix) -> None:
        for name, size in zip(("users", "items"), matrix.shape, strict=True):
            self.register_buffer(name, 0.1 / self.rank**0.5 * torch.randn(size, self.rank))

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.users, self.items

    def sweep(self, entries: Entries) -> None:
        self.users.copy_(self.solve(entries, self.items, self.users, self.steps))
        self.items.copy_(self.solve(entries.T, self.users, self.items, self.steps))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        start = self.items.new_zeros(entries.shape[0], self.rank)
        return self.solve(entries, self.items, start, FOLD_IN_STEPS) @ self.items.T

    def solve(self, entries: SparseMatrix, other: Tensor, start: Tensor, steps: int) -> Tensor:
        """One side's factors, given the `other` side's: preconditioned conjugate gradients from `start`."""
        spectrum, basis = torch.linalg.eigh(other.T @ other)
        y, x = other @ basis, start @ basis
        penalties = self.penalty * (entries.counts() + self.unobserved * len(other)) ** self.frequency
        diagonal = self.unobserved * spectrum.clamp(min=0) + penalties[:, None]
        scale = (entries @ y.square()).add_(diagonal).reciprocal_()

        residual = (entries.with_values(1 - entries.sample(x, y)) @ y).addcmul_(diagonal, x, value=-1)
        direction, size = torch.zeros_like(x), x.new_ones(len(x), 1)
        for _ in range(steps):
            scaled = scale * residual
            before, size = size, _dot(residual, scaled)
            direction = scaled.addcmul_(direction, size / before)
            product = (entries.with_values(entries.sample(direction, y)) @ y).addcmul_(diagonal, direction)
            length = size / _dot(direction, product)
            x.addcmul_(direction, length)
            residual.addcmul_(product, length, value=-1)
        return x @ basis.T


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """(m, 1) products of rows. They are positive but for a row that has converged, which must not give 0 / 0."""
    return torch.linalg.vecdot(a, b)[:, None].clamp_(min=1e-30)
