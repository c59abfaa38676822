"""A diffusion's initialisation: low-rank factors, fitted without the entries that it is then trained to predict.

One side's embedding is (size, 1 + rank): channel 0 is an offset, and the others are factors.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.nn.biases import Biases
from mcdl.nn.ridge import offset_factors, right_side, solve
from mcdl.nn.sparse import SparseMatrix
from mcdl.nn.spectral import truncated_svd

SWEEPS = 4
STRENGTHS = 16, 4, *(2 ** (1 - k / 2) for k in range(13))  # of the factors' penalty; no factor survives the first


def svd_factors(entries: SparseMatrix, rank: int) -> tuple[Tensor, Tensor]:
    """U √S (m, rank) and V √S (n, rank) of the matrix with zeros in its missing cells."""
    u, s, v = truncated_svd(entries, rank)
    return u * s.sqrt(), v * s.sqrt()


def subset(entries: SparseMatrix, keep: Tensor) -> SparseMatrix:
    """The entries where `keep` is true, or all of them if it is true nowhere."""
    places = (keep | ~keep.any()).nonzero()[:, 0]
    rows, cols, values = (part.index_select(0, places) for part in (entries.rows, entries.cols, entries.values))
    return SparseMatrix(rows, cols, values, entries.shape)


def joined(w: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    """U and V with U Vᵀ = w's offsets + h's offsets + the product of their factors."""
    return offset_factors(w.roll(-1, 1), h.roll(-1, 1))


def cross_fitted(entries: SparseMatrix, rank: int, fold: Tensor, folds: int) -> tuple[Tensor, Tensor]:
    """The rows' initial embeddings (folds + 1, m, 1 + rank), and the columns'.

    Fit k leaves out the entries whose `fold` is k, and the last has them all. All are rotated to match the last.
    """
    biases = Biases.fit(entries)
    strength = _best_strength(entries, fold < max(1, folds // 5), rank, biases)
    whole = torch.cat(_Factorization(entries, rank, biases).fit(strength))
    fits = []
    for k in range(folds):
        fit = torch.cat(_Factorization(subset(entries, fold != k), rank, biases).fit(strength))
        u, _, vt = torch.linalg.svd(fit[:, 1:].T @ whole[:, 1:])
        fits.append(torch.cat([fit[:, :1], fit[:, 1:] @ (u @ vt)], 1))
    row, col = torch.stack([*fits, whole]).split(list(entries.shape), 1)
    return row.contiguous(), col.contiguous()


def _best_strength(entries: SparseMatrix, held: Tensor, rank: int, biases: Biases) -> float:
    """The strongest penalty whose error on the held entries is within a standard error of the lowest."""
    factorization, check = _Factorization(subset(entries, ~held), rank, biases), subset(entries, held)
    squares: dict[float, Tensor] = {}
    for strength in STRENGTHS:
        squares[strength] = (check.sample(*joined(*factorization.fit(strength))) - check.values).square()
        best = min(squares.values(), key=lambda errors: float(errors.mean()))
        if squares[strength].mean() > 1.01 * best.mean():
            break
    excesses = {strength: errors - best for strength, errors in squares.items()}
    return next(s for s, excess in excesses.items() if not excess.mean() > excess.std(correction=0) / len(best) ** 0.5)


class _Factorization:
    """An SVD of what the offsets leave, refined with the offsets by alternating ridge regression."""

    def __init__(self, entries: SparseMatrix, rank: int, biases: Biases) -> None:
        residuals = biases.residuals(entries)
        self.centred, self.biases = entries.with_values(entries.values - biases.mean), biases
        self.columns = torch.cat([biases.col[:, None], svd_factors(residuals, rank)[1]], 1)
        # The largest singular value of noise as large as the residuals, with the entries spread evenly.
        spread = residuals.values.square().mean().sqrt().clamp(min=1e-3)
        self.unit = (spread * sum(math.sqrt(len(entries) / size) for size in entries.shape)).expand(rank)

    def fit(self, strength: float) -> tuple[Tensor, Tensor]:
        def fitted(entries: SparseMatrix, other: Tensor, offset_penalty: Tensor) -> Tensor:
            design = F.pad(other[:, 1:], (1, 0), value=1.0)
            penalties = torch.cat([offset_penalty[None].clamp(min=1e-3), strength * self.unit])
            return solve(
                entries.mask, design, penalties.diag(), right_side(entries, entries.mask, design, other[:, :1])
            )

        h = self.columns
        with torch.no_grad():
            for _ in range(SWEEPS):
                w = fitted(self.centred, h, self.biases.penalties[0])
                h = fitted(self.centred.T, w, self.biases.penalties[1])
            w[:, 0] += self.biases.mean
        return w, h


def pattern_features(entries: SparseMatrix, count: int) -> tuple[Tensor, Tensor]:
    """What the entries' positions say of each row (m, 1 + count) and column: log degree, and singular vectors."""
    counts = entries.counts(), entries.T.counts()
    row, col = (c.clamp(min=1).rsqrt() for c in counts)
    u, s, v = truncated_svd(entries.with_values(row[entries.rows] * col[entries.cols]), count + 1)
    sides = [
        torch.cat([c[:, None].log1p(), F.normalize((x * s)[:, 1:], eps=1e-6) * (count**0.5 / 2)], 1)
        for c, x in zip(counts, (u, v), strict=True)
    ]
    return sides[0] - sides[0].mean(0), sides[1] - sides[1].mean(0)
