"""Bayesian factor analysis, for a table with many columns for its rows (Ilin and Raiko, 2010)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.models.table.masked_table import MaskedTable, Moments
from mcdl.nn.dense import inverse

CHUNK = 2**22
NOISE_PRIOR = 6  # rows: how far a column's noise shrinks to the usual one
LEAST_NOISE = 1e-4


class Factors(nn.Module):
    """x_ij = w_j · (z_i, 1) + noise of variance ψ_j, with z_i ~ N(0, I), by variational EM.

    Each coordinate of w has a prior variance that is learned, so factors that the data cannot support fade away. A
    round costs O(m n k² + (m + n) k³), and nothing of size n × n is formed.
    """

    loadings: Tensor  # (n, k + 1) the posterior means of w
    doubts: Tensor  # (n, k + 1) their posterior variances
    noise: Tensor

    def __init__(self, rank: int, columns: int) -> None:
        super().__init__()
        self.register_buffer("loadings", torch.zeros(columns, rank + 1))
        self.register_buffer("doubts", torch.zeros(columns, rank + 1))
        self.register_buffer("noise", torch.ones(columns))

    def start(self, cells: Tensor, seen: Tensor) -> None:
        """From the singular vectors of the table, with each column's mean in its gaps."""
        mean = cells.sum(0) / seen.sum(0).clamp(min=1)
        centred = (cells - mean) * seen
        _, sizes, axes = torch.svd_lowrank(centred, min(self.loadings.shape[1] - 1, *cells.shape), niter=3)
        self.loadings[:, : len(sizes)], self.loadings[:, -1] = axes * sizes / len(cells) ** 0.5, mean
        self.noise.copy_(0.1 * centred.square().sum() / seen.sum() + LEAST_NOISE)

    def fit(self, cells: Tensor, seen: Tensor, rounds: int) -> None:
        size, there = self.loadings.shape[1], seen.float()
        for _ in range(rounds):
            scores, spread = self._infer(cells, there)
            moments = F.pad(spread, (0, 1, 0, 1)).addcmul_(scores[:, :, None], scores[:, None])
            basis, prior = self._rotation(moments.mean(0))
            scores, moments = scores @ basis.T, (basis @ moments @ basis.T).flatten(1)
            pull, squares = cells.T @ scores, cells.square().sum(0)
            for part in _chunks(len(pull), size**2):
                gram, noise = (there.T[part] @ moments).unflatten(1, (size, size)), self.noise[part, None]
                gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(noise / prior)
                spread = inverse(gram)[0]
                self.loadings[part] = loadings = (spread * pull[part, None]).sum(2)
                self.doubts[part] = doubts = noise * spread.diagonal(dim1=1, dim2=2)
                # The expected squared error, by the normal equations.
                explained = (loadings * pull[part] + noise * (loadings.square() + doubts) / prior).sum(1)
                squares[part] += size * noise[:, 0] - explained
            usual = squares.sum() / there.sum()
            self.noise.copy_(((squares + NOISE_PRIOR * usual) / (there.sum(0) + NOISE_PRIOR)).clamp(min=LEAST_NOISE))

    def forward(self, table: MaskedTable) -> Moments:
        scores, spread = self._infer(table.cells, table.seen.float())
        variance, loadings = self.noise + scores.square() @ self.doubts.T, self.loadings[:, :-1]
        for part in _chunks(len(loadings), loadings.shape[1] ** 2):
            variance[:, part] += spread.flatten(1) @ _outer(loadings[part]).T
        return Moments(scores @ self.loadings.T, variance)

    def _infer(self, cells: Tensor, there: Tensor) -> tuple[Tensor, Tensor]:
        """The expectation of (z, 1) for each row, and the covariance of z."""
        weights, loadings = there / self.noise, self.loadings[:, :-1]
        rank = loadings.shape[1]
        gram = cells.new_zeros(len(cells), rank**2)
        for part in _chunks(len(loadings), rank**2):
            gram.addmm_(weights[:, part], _outer(loadings[part]))
        gram = gram.unflatten(1, (rank, rank))
        gram.diagonal(dim1=1, dim2=2).mul_(1 + 1e-5).add_(1 + weights @ self.doubts[:, :-1])
        spread, pull = inverse(gram)[0], ((cells - self.loadings[:, -1]) * weights) @ loadings
        return F.pad((spread * pull[:, None]).sum(2), (0, 1), value=1), spread

    def _rotation(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """A basis for (z, 1) with white scores and uncorrelated loadings, and the prior variances of w in it.

        It leaves the fit as it is, and makes EM many times faster.
        """
        root = torch.linalg.cholesky_ex(moments.double().flip(0, 1)).L.flip(0, 1)
        second = (self.loadings.T @ self.loadings + self.doubts.sum(0).diag()).double() / len(self.loadings)
        second = root.T @ second @ root
        sizes, axes = torch.linalg.eigh(second[:-1, :-1])
        basis = torch.block_diag(axes.T, torch.ones_like(root[:1, :1])) @ torch.linalg.inv_ex(root).inverse
        return basis.float(), torch.cat([sizes, second[-1, -1:] + 0.01]).float().clamp(min=1e-8)


def _outer(rows: Tensor) -> Tensor:
    return (rows[:, :, None] * rows[:, None]).flatten(1)


def _chunks(count: int, size: int) -> list[slice]:
    step = max(1, CHUNK // size)
    return [slice(start, start + step) for start in range(0, count, step)]
