"""What SoftImpute, GMC and GRALS share: a nuclear norm in factor form, solved along a path of penalties."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.graphs import laplacian
from mcdl.matrix import PartialMatrix
from mcdl.matrix.sides import Graph
from mcdl.models.solver import Solver
from mcdl.nn.biases import Biases
from mcdl.nn.scaling import Scaling
from mcdl.nn.sparse import Entries, SparseMatrix

# The path, in units of the spectral norm of noise as large as the residuals. Above 1, no noise is fitted.
START, DECAY, FLOOR, CAUTIOUS = 1.2, 0.95, 0.55, 0.95
LEAST_PENALTY = 1e-6
ITERATIONS = 3


class Operator(NamedTuple):
    """A symmetric positive definite map on (size, k) matrices, and its diagonal."""

    apply: Callable[[Tensor], Tensor]
    diagonal: Tensor

    def solve(self, right: Tensor, iterations: int) -> Tensor:
        """Conjugate gradients from zero, preconditioned by the diagonal."""
        x, direction, before = torch.zeros_like(right), torch.zeros_like(right), right.new_ones(())
        for _ in range(iterations):
            scaled = right / self.diagonal
            size = (right * scaled).sum()
            direction = scaled + size / before.clamp(min=1e-30) * direction
            image = self.apply(direction)
            step = size / (direction * image).sum().clamp(min=1e-30)
            x, right, before = x + step * direction, right - step * image, size
        return x


class Factor(nn.Module):
    """One side's `values` (size, rank), with its ridge weights and its graph's Laplacian, both of mean diagonal 1."""

    values: Tensor
    weights: Tensor
    degrees: Tensor

    def __init__(self, counts: Tensor, graph: Graph | None, rank: int, weighting: float) -> None:
        super().__init__()
        graph = graph or Graph(torch.zeros(2, 0, dtype=torch.long), torch.zeros(0))
        index, entries = laplacian(graph, len(counts), normalized=False)
        degrees = entries[index[0] == index[1]]
        typical = degrees[degrees > 0].mean().nan_to_num(1.0)
        self.laplacian = SparseMatrix.from_edges(index, entries / typical, len(counts))
        weights = (counts + 20.0) ** weighting  # small counts say little about how often a row is sampled
        self.register_buffer("values", 0.01 * torch.randn(len(counts), rank))
        self.register_buffer("weights", (weights / weights.mean())[:, None], persistent=False)
        self.register_buffer("degrees", (degrees / typical)[:, None], persistent=False)


class Alternating(Solver):
    """Low-rank matrix factorisation by alternating least squares (ALS), along a path of penalties.

    With factors W (m, rank) and H (n, rank), and offsets b (m,) and c (n,), it minimises

        ½ Σ (y_ij − μ − b_i − c_j − w_i · h_j)² + λ/2 (tr Wᵀ P_r W + tr Hᵀ P_c H)

    A subclass gives P. At the minimum the penalty is λ ‖P_r^½ W Hᵀ P_c^½‖_*, a nuclear norm (Rao et al., 2015). A sweep
    refits the offsets, lowers λ, and takes three conjugate gradient steps on W and then on H. So early stopping chooses
    λ.

    Args:
        rank: The most factors that the solution may have.
        penalty: λ, for standardised values. With None, validation chooses it.
        weighting: A row or column is penalised in proportion to its number of entries to this power (Salakhutdinov
            and Srebro, 2010). 0 is the plain nuclear norm.
        offsets: Fit the row and column offsets b and c too.
        scaling: As for `Completer`. "uncentred" fits the values as they are, with neither a mean nor offsets.

    Attributes:
        current_penalty: The λ of the latest sweep.
    """

    current_penalty: Tensor
    noise_norm: Tensor
    search_space = {"rank": [8, 16, 32, 64], "weighting": (0.0, 1.0)}

    def __init__(
        self,
        rank: int = 32,
        penalty: float | None = None,
        weighting: float = 0.6,
        offsets: bool = True,
        scaling: Scaling | None = None,
        budget: int = 160,
        validate_every: int = 1,
        patience: int | None = 15,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, validate_every=validate_every, patience=patience, scaling=scaling, **kwargs)
        require(rank >= 1, f"rank must be at least 1, got {rank}")
        require(penalty is None or penalty >= 0, f"penalty must not be negative, got {penalty}")
        require(0 <= weighting <= 1, f"weighting must be from 0 to 1, got {weighting}")
        self.rank, self.penalty, self.weighting, self.offsets = rank, penalty, weighting, offsets

    @property
    def needs_validation(self) -> bool:  # type: ignore[override]
        return self.penalty is None

    def metric(self, side: Factor) -> Operator:
        """P for one side."""
        return Operator(lambda x: side.weights * x, side.weights)

    def regularizer(self, own: Factor, other: Factor) -> Operator:
        """The Hessian of the penalty in one side's factors, over λ."""
        return self.metric(own)

    def build(self, matrix: PartialMatrix) -> None:
        rank = min(self.rank, *matrix.shape)
        self.row = Factor(self.entries.counts(), matrix.row_graph, rank, self.weighting)
        self.col = Factor(self.entries.T.counts(), matrix.col_graph, rank, self.weighting)
        self.fits_offsets = self.offsets and self.scaling != "uncentred"
        self.biases = Biases.fit(self.entries) if self.fits_offsets else Biases(matrix.shape)
        self.register_buffer("noise_norm", self._noise_norm())
        self.register_buffer("current_penalty", torch.zeros(()))

    def factors(self) -> tuple[Tensor, Tensor]:
        u, v = self.biases.factors()
        return torch.cat([self.row.values, u], 1), torch.cat([self.col.values, v], 1)

    def sweep(self, entries: Entries) -> None:
        unexplained = entries.with_values(entries.values - entries.sample(self.row.values, self.col.values))
        if self.fits_offsets:
            penalties = self.biases.penalties.clone()
            self.biases.sweep(unexplained)
            self.biases.penalties.copy_(penalties)  # fitted residuals understate the noise that these are tuned to
        offsets = entries.sample(*self.biases.factors())
        noise = self.noise_norm * (unexplained.values - offsets).square().mean().sqrt()
        self.current_penalty.copy_(self._next_penalty(noise))
        self._balance()
        targets = entries.with_values(entries.values - offsets)
        self._improve(targets, self.row, self.col)
        self._improve(targets.T, self.col, self.row)

    def _next_penalty(self, noise: Tensor) -> Tensor:
        """λ for this sweep, given the spectral norm of noise that is as large as the residuals."""
        previous = self.current_penalty if self.step_count else START * noise + LEAST_PENALTY
        if self.penalty is not None:  # arrive in equal ratios, with half of the budget left
            share = 1 / max(1, self.budget // 2 - self.step_count)
            return (previous ** (1 - share) * (self.penalty + LEAST_PENALTY) ** share).clamp(min=self.penalty)
        # Where no validation has stopped the descent, the last quarter goes back to a λ that fits little noise.
        floor = FLOOR if self.step_count < 0.75 * self.budget else CAUTIOUS
        return (DECAY * previous).maximum(floor * noise + LEAST_PENALTY)

    def _improve(self, targets: SparseMatrix, own: Factor, other: Factor) -> None:
        """A few steps toward the ridge solution for one side, with the other fixed."""
        fixed, regularizer, penalty = other.values, self.regularizer(own, other), self.current_penalty
        hessian = Operator(
            lambda x: targets.with_values(targets.sample(x, fixed)) @ fixed + penalty * regularizer.apply(x),
            (targets.mask @ fixed.square() + penalty * regularizer.diagonal).clamp(min=1e-12),
        )
        errors = targets.with_values(targets.values - targets.sample(own.values, fixed))
        own.values += hessian.solve(errors @ fixed - penalty * regularizer.apply(own.values), ITERATIONS)

    def _balance(self) -> None:
        """Rewrite W Hᵀ as its SVD under P, which has the least penalty. Alternation alone gets there slowly."""
        bases, cores = [], []
        for side in self.row, self.col:
            q, r = torch.linalg.qr(side.values)
            root = torch.linalg.cholesky_ex(q.T @ self.metric(side).apply(q), upper=True).L
            bases.append(torch.linalg.solve_triangular(root, q, upper=True, left=False))
            cores.append(root @ r)
        u, singular, vh = torch.linalg.svd(cores[0] @ cores[1].T)
        self.row.values.copy_(bases[0] @ (u * singular.sqrt()))
        # A factor that a larger λ drove to zero could never grow again.
        self.col.values.copy_(bases[1] @ (vh.T * singular.clamp(min=0.01 * self.current_penalty).sqrt()))

    def _noise_norm(self) -> Tensor:
        """‖P_r^-½ E P_c^-½‖₂ for random signs E at the entries, by power iteration."""
        signs = self.entries.with_values(torch.randn_like(self.entries.values).sign())
        x = torch.randn(signs.shape[1], 1)
        for side, product in [(self.row, signs), (self.col, signs.T)] * 15:
            image = product @ x
            x = self.metric(side).solve(image, 10)
            norm = (x * image).sum().sqrt()
            x = x / norm.clamp(min=1e-30)
        return norm
