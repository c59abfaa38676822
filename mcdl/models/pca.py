"""Principal component analysis, with or without missing cells."""

from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats
from mcdl.models.base.coder import Coder
from mcdl.models.solver import Solver
from mcdl.nn.biases import Biases
from mcdl.nn.dense import inverse
from mcdl.nn.sparse import Entries, SparseMatrix
from mcdl.nn.spectral import truncated_svd

MIN_NOISE = 1e-6


class PCA(Coder, Solver):
    """Probabilistic principal component analysis (Tipping and Bishop, 1999), with or without missing cells.

    Row i is y_i = W z_i + μ + ε, with W (n, k), z_i ~ N(0, I) and ε ~ N(0, σ² I). On a complete matrix, one SVD
    maximises the likelihood. With missing cells, each sweep is a round of variational EM, which raises a lower bound on
    it at a cost of O(entries × k²). The rows of (W, μ) then share a Gaussian prior that is learned too (Ilin and Raiko,
    2010).

    A row's code (k,) is its projection on the components, after any missing cells take their expected values.

    Args:
        components: The number of components, k. It is lowered to the number of rows or columns, if that is smaller.
        whiten: Give each number of the code unit variance, or 0 for a null component. `decode` undoes it.
        standardize: Give the columns unit variance first, for columns in different units. None, as in the recipes,
            does so only where cells are missing and the columns, or the rows, are on very different scales.
        rotation: "ica" rotates the codes into independent components of unit variance, by scikit-learn's FastICA
            (Hyvärinen, 1999). Their order and signs are arbitrary. `decode` undoes it, and predictions do not change.
    """

    needs_validation = False
    side_information = ()
    search_space = {"components": [2, 5, 10, 20, 40]}
    scores: Tensor  # (m, k + 1) the expectation of (z, 1)
    loadings: Tensor  # (n, k + 1) the expectation of (W, μ)
    moments: Tensor  # (n, k + 1, k + 1) its rows' second moments
    noise: Tensor
    axes: Tensor  # (n, k) orthonormal
    variances: Tensor
    unmixing: Tensor  # (k, k) from whitened codes to independent ones

    def __init__(
        self,
        components: int = 10,
        whiten: bool = False,
        standardize: bool | None = False,
        budget: int = 40,
        clip: bool = False,
        rotation: Literal["ica"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, clip=clip, **kwargs)
        require(components >= 1, f"components must be at least 1, got {components}")
        require_choice("rotation", rotation or "ica", ("ica",))
        self.rank, self.whiten, self.standardize, self.rotation = components, whiten, standardize, rotation

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        gaps, scaling = stats.density < 1, "columns" if self.standardize else "global"
        return {"scaling": stats.scaling if gaps and self.standardize is None else scaling, "shrink_to_offsets": gaps}

    @property
    def components(self) -> np.ndarray:
        """(k, n) orthonormal directions, the most important first. The largest cell of each is positive."""
        return self.axes.T.cpu().numpy()

    @property
    def explained_variance(self) -> np.ndarray:
        """(k,) the variance along each component, in the user's units unless the columns were standardised."""
        return (self.variances * self._unit**2).cpu().numpy()

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        """(k,) each component's share of the whole variance."""
        total = self.variances.sum() + self.noise * (len(self.axes) - len(self.variances))
        return (self.variances / total).nan_to_num().cpu().numpy()

    @property
    def _unit(self) -> Any:
        return self.likelihood.scaler.scale if self.scaling == "global" else 1.0

    def build(self, matrix: PartialMatrix) -> None:
        (m, n), k = matrix.shape, min(self.rank, *matrix.shape)
        self.is_complete = len(matrix) == m * n
        shapes = {"scores": (m, k + 1), "loadings": (n, k + 1), "moments": (n, k + 1, k + 1), "axes": (n, k)}
        for name, shape in (shapes | {"variances": (k,), "noise": ()}).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        if self.rotation:
            self.register_buffer("unmixing", torch.eye(k, dtype=torch.float64))
        if not self.is_complete:
            # EM starts from the offsets and the residuals' singular vectors. Row offsets are the last component.
            entries = self.entries
            rows, cols = Biases.fit(entries).factors()
            residuals = entries.with_values(entries.values - entries.sample(rows, cols))
            _, sizes, directions = truncated_svd(residuals, k)
            self.loadings[:, :k] = directions * sizes * (n / len(matrix)) ** 0.5
            row_offsets = rows @ cols.mean(0)
            self.loadings[:, k - 1] += row_offsets.std(correction=0)
            self.loadings[:, k] = cols @ rows.mean(0)
            self._settle(residuals.values.square().mean() / 2)

    def _settle(self, noise: Tensor) -> None:
        """Take the loadings as certain."""
        self.moments.copy_(self.loadings[:, :, None] * self.loadings[:, None])
        self.noise.copy_(noise)

    def sweep(self, entries: Entries) -> None:
        if not self.is_complete:
            self._improve(entries)
        elif self.step_count == 0:
            self._solve(entries.values.view(entries.shape).double())

    def on_train_epoch_end(self) -> None:
        """Find the rotation for the components as they now are."""
        rank = int(self.variances.count_nonzero()) if self.rotation else 0
        if rank and (not self.is_complete or self.step_count <= self.validate_every):
            from sklearn.decomposition import FastICA

            codes = self.project(self.entries.to(self.device), self.scores)[:, :rank] / self.variances[:rank].sqrt()
            found = FastICA(whiten="unit-variance", random_state=self.seed % 2**32).fit(codes.cpu().numpy())
            self.unmixing[:rank, :rank] = torch.tensor(found.components_, device=self.device)

    def _solve(self, cells: Tensor) -> None:
        (m, n), k, mean = cells.shape, len(self.variances), cells.mean(0)
        _, sizes, directions = torch.linalg.svd(cells - mean, full_matrices=False)
        variances = sizes.square() / max(1, m - 1)
        variances *= variances > 1e-14 * cells.square().mean(0).max()  # less is the rounding of float32 cells
        noise = variances[k:].sum() / max(1, n - k)
        self._orient(directions[:k].T, variances[:k])
        lengths = (self.variances - noise).clamp(min=1e-30).sqrt()
        self.loadings.copy_(torch.column_stack([self.axes * lengths, mean]))
        self.scores.copy_(F.pad((cells - mean) @ self.axes / lengths * (self.variances > 0), (0, 1), value=1))
        self._settle(noise)

    def _orient(self, axes: Tensor, variances: Tensor) -> None:
        self.axes.copy_(axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign())
        self.variances.copy_(variances)

    def _improve(self, entries: Entries) -> None:
        (n, size), noise = self.loadings.shape, self.noise.clamp(min=MIN_NOISE)
        gram, overall = torch.zeros_like(self.moments), torch.zeros_like(self.moments[0])
        for rows, block in entries.blocks(2**23 // size**2 + 1):
            scores, spread = self._infer(block)
            moments = F.pad(spread, (0, 1, 0, 1)).addcmul_(scores[:, :, None], scores[:, None])
            self.scores[rows] = scores
            gram += block.mask.T @ moments.float()
            overall += moments.sum(0)

        # Changing basis so that the scores are white leaves the fit as it is, and makes EM many times faster.
        factor = torch.linalg.cholesky_ex((overall / len(self.scores)).flip(0, 1)).L.flip(0, 1)
        whitening = torch.linalg.inv_ex(factor).inverse
        self.scores.copy_(self.scores @ whitening.T)
        gram, centre = whitening @ gram @ whitening.T, self.loadings.mean(0) @ factor
        prior = factor.T @ self.moments.mean(0) @ factor - centre.outer(centre)
        prior.diagonal().add_(noise / n)
        prior = noise * inverse(prior)[0]

        pull = entries.T @ self.scores
        spread = inverse(_lifted(gram) + prior)[0]
        self.loadings.copy_((spread @ (pull + prior @ centre)[..., None])[..., 0])
        self.moments.copy_(spread.mul_(noise).addcmul_(self.loadings[:, :, None], self.loadings[:, None]))
        squares = (
            entries.values.double().square().sum() - 2 * (pull * self.loadings).sum() + (gram * self.moments).sum()
        )
        self.noise.copy_((squares / len(entries)).clamp(min=MIN_NOISE))
        axes, lengths, _ = torch.linalg.svd(self.loadings[:, :-1], full_matrices=False)
        self._orient(axes, lengths.square() + self.noise)

    def _infer(self, entries: SparseMatrix) -> tuple[Tensor, Tensor]:
        """The expectation of (z, 1) for each row, and the covariance of z."""
        noise, sums = self.noise.clamp(min=MIN_NOISE), (entries.mask @ self.moments.float()).double()
        system = _lifted(sums[:, :-1, :-1])
        system.diagonal(dim1=1, dim2=2).add_(noise)
        spread = inverse(system)[0]
        scores = spread @ (entries @ self.loadings[:, :-1] - sums[:, :-1, -1])[..., None]
        return F.pad(scores[..., 0], (0, 1), value=1), spread.mul_(noise)

    def _expected_scores(self, entries: SparseMatrix) -> Tensor:
        return torch.cat([self._infer(block)[0] for _, block in entries.blocks(2**23 // self.moments[0].numel() + 1)])

    def residuals(self, entries: SparseMatrix, scores: Tensor) -> SparseMatrix:
        """What the scores leave unexplained in each observed cell."""
        return entries.with_values(entries.values - entries.sample(scores, self.loadings))

    def project(self, entries: SparseMatrix, scores: Tensor) -> Tensor:
        """(k, components) the centred rows along the axes, with the missing cells as the scores predict them."""
        return scores[:, :-1] @ (self.loadings[:, :-1].T @ self.axes) + self.residuals(entries, scores) @ self.axes

    def _code_units(self) -> Tensor:
        """The standardised length of one unit of each number of the code. It is 0 for a null component."""
        units = self.variances.sqrt() if self.whiten or self.rotation else torch.ones_like(self.variances) / self._unit
        return units.nan_to_num(posinf=0)

    def encode_rows(self, entries: SparseMatrix) -> Tensor:
        units = self._code_units()
        codes = self.project(entries, self._expected_scores(entries)) / units.where(units > 0, torch.inf)
        return codes @ self.unmixing.T if self.rotation else codes

    def decode_rows(self, codes: Tensor) -> Tensor:
        return self.projections(codes) @ self.axes.T + self.loadings[:, -1]

    def projections(self, codes: Tensor) -> Tensor:
        """The codes, without their whitening and rotation."""
        return (codes.double() @ torch.linalg.pinv(self.unmixing).T if self.rotation else codes) * self._code_units()

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self._expected_scores(entries) @ self.loadings.T

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.scores.float(), self.loadings.float()


def _lifted(gram: Tensor) -> Tensor:
    """Sums that were taken in float32 must not come out indefinite."""
    return gram + 1e-6 * gram.diagonal(dim1=1, dim2=2).diag_embed()
