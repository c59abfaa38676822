"""PCA as the encoder, and a regression from the code to the cells as the decoder."""

from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.pca import PCA
from mcdl.models.table.masked_table import dense_rows
from mcdl.nn.dense import inverse
from mcdl.nn.sparse import Entries, SparseMatrix

Decoder = Literal["linear", "kernel", "advi", "nuts"]


class PCARegression(PCA):
    """Regress the cells (m, n) on PCA's codes (m, k). Missing cells first take the values that PCA expects.

    - "linear" minimises ‖Y − [Z 1] B‖² for codes Z and weights B (k + 1, n). It stays in the components' span.
    - "kernel" adds kernel ridge regression of what "linear" leaves over (Bakır, Weston and Schölkopf, 2004), with the
      kernel exp(−‖c − c′‖² / (2 width² v)), where v is the codes' total variance. The evidence chooses the penalty.
    - "advi" and "nuts" are Bayesian linear regression with a normal-inverse-gamma prior. They need Pyro.

    The first sweep does the whole fit.

    Args:
        components: The number of components, k.
        decoder: "linear", "kernel", "advi" or "nuts".
        rounds: Rounds of EM, if cells are missing.
        width: The kernel's relative width.
        anchors: The kernel decoder learns from at most this many rows, at a cost of O(anchors³).
        draws: Posterior draws in each of two chains.

    Attributes:
        weights: (k + 1, n) from the whitened code and a constant to the standardised cells; the posterior mean.
        weight_std: (k + 1, n) their posterior standard deviations, and 0 unless the decoder is Bayesian.
        noise_variance: (n,) the posterior mean of each column's σ², likewise.
        r_hat: For "nuts", the largest split R-hat over all weights and noise levels. Near 1, the chains agree.
    """

    search_space = {"components": [5, 10, 20, 64], "width": (0.3, 3.0)}
    codes: Tensor
    weights: Tensor
    weight_std: Tensor
    noise_variance: Tensor
    r_hat: Tensor
    anchor_rows: Tensor
    duals: Tensor

    def __init__(
        self,
        components: int = 10,
        decoder: Decoder = "kernel",
        rounds: int = 40,
        width: float = 0.8,
        anchors: int = 4000,
        draws: int = 150,
        budget: int = 1,
        clip: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(components, budget=budget, clip=clip, **kwargs)
        require_choice("decoder", decoder, get_args(Decoder))
        require(min(rounds, anchors) >= 1 and width > 0, "rounds, anchors and width must be positive")
        require(draws >= 4, f"draws must be at least 4, got {draws}")
        self.decoder, self.rounds, self.width, self.anchors, self.draws = decoder, rounds, width, anchors, draws

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        (m, size), n = self.scores.shape, matrix.shape[1]
        self.register_buffer(
            "anchor_rows", torch.randperm(m)[: self.anchors * (self.decoder == "kernel")].sort().values
        )
        shapes = {"codes": (m, size - 1), "weights": (size, n), "weight_std": (size, n), "noise_variance": (n,)}
        for name, shape in (shapes | {"duals": (len(self.anchor_rows), n)}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("r_hat", torch.tensor(torch.nan))

    def sweep(self, entries: Entries) -> None:
        if self.step_count:
            return
        for _ in range(1 if self.is_complete else self.rounds):
            super().sweep(entries)
        self.codes.copy_(self.project(entries, self.scores))
        # The filled table is scores × loadingsᵀ plus sparse residuals, and is never formed.
        design, residuals = self._design(self.codes).double(), self.residuals(entries, self.scores)
        gram, cross = design.T @ design, design.T @ self.scores @ self.loadings.T + (residuals.T @ design).T
        if self.decoder in ("linear", "kernel"):
            self.weights.copy_(inverse(gram + 1e-9 * torch.eye(len(gram), device=gram.device))[0] @ cross)
        else:
            self._infer_weights(gram, cross, entries, residuals)
        if self.decoder == "kernel":
            self._fit_kernel(residuals)

    def _infer_weights(self, gram: Tensor, cross: Tensor, entries: Entries, residuals: SparseMatrix) -> None:
        from mcdl.models.pca_regression.bayesian_regression import Regression

        squares = (self.loadings @ (self.scores.T @ self.scores) * self.loadings).sum(1)
        squares.index_add_(0, entries.cols, residuals.values * (2 * entries.values - residuals.values))
        regression = Regression(gram, cross, squares, len(self.codes))
        posterior = regression.advi(self.draws) if self.decoder == "advi" else regression.nuts(self.draws)
        self.weights.copy_(posterior.mean)
        self.weight_std.copy_(posterior.std)
        self.noise_variance.copy_(posterior.noise)
        self.r_hat.fill_(posterior.r_hat)

    def _fit_kernel(self, residuals: SparseMatrix) -> None:
        rows, codes = self.anchor_rows, self.codes[self.anchor_rows]
        targets = dense_rows(residuals, rows)[0].float() + self.scores[rows].float() @ self.loadings.T.float()
        targets -= self._design(codes) @ self.weights
        spectrum, basis = torch.linalg.eigh(self._kernel(codes))
        rotated = basis.T @ targets
        variances = spectrum.clamp(min=0) + torch.logspace(-3, 3, 25, device=rows.device)[:, None]
        surprise = (rotated.square().sum(1) / variances).mean(1).log() + variances.log().mean(1)
        self.duals.copy_(basis @ (rotated / variances.index_select(0, surprise.argmin()[None]).T))

    def _design(self, codes: Tensor) -> Tensor:
        """Whitened codes and a constant."""
        return F.pad(codes / self.variances.sqrt().where(self.variances > 0, torch.inf), (0, 1), value=1).float()

    def _kernel(self, codes: Tensor) -> Tensor:
        stretch = -0.5 / (self.width**2 * self.variances.sum().clamp(min=1e-30))
        return torch.cdist(codes, self.codes[self.anchor_rows]).square_().mul_(stretch).exp_()

    def _features(self, codes: Tensor) -> Tensor:
        return torch.cat([self._design(codes), self._kernel(codes)], 1)

    def decode_rows(self, codes: Tensor) -> Tensor:
        return self._features(self.projections(codes).float()) @ torch.cat([self.weights, self.duals])

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.decode_rows(self.encode_rows(entries))

    def factors(self) -> tuple[Tensor, Tensor]:
        return self._features(self.codes), torch.cat([self.weights, self.duals]).T.contiguous()
