"""Bayesian factorisation with informed priors."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Stats, prediction
from mcdl.models.base.fallback import Fallback
from mcdl.models.bayes.average import AverageProduct
from mcdl.models.bayes.defaults import defaults
from mcdl.models.bayes.gibbs import GibbsSide, conditional, gamma
from mcdl.models.bayes.ordinal import Ordinal
from mcdl.models.bayes.posterior import Posterior
from mcdl.models.solver import Solver
from mcdl.nn.cold_start import ColdKind
from mcdl.nn.features import entries_per_node, node_features, with_spare
from mcdl.nn.likelihoods import Likelihood
from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import Entries, SparseMatrix

Link = Literal["identity", "ordinal"]
LEAST_NOISE = 1e-5  # a variance; below it, the sampler would chase rounding errors


class BayesianFactors(Solver):
    """Bayesian probabilistic matrix factorisation (BPMF; Salakhutdinov and Mnih, 2008) with informed priors.

    The model is z_ij ~ N(u_i·v_j + b_i + c_j, 1 / (τ α_i β_j)), for U (m, rank) and V (n, rank). The standardised value
    is z itself, or a monotone step function of it; see `Ordinal`. As in Macau (Simm et al., 2017), the prior of
    x_i = (u_i, b_i) is centred on a regression on `NodeFeatures`; see `GibbsSide`. The columns are treated alike.

    A sweep of the Gibbs sampler draws z if it is latent, then for each side its prior N(μ_i, P_i⁻¹) and every

        x_i ~ N(A_i⁻¹ (P_i μ_i + Σ_j w_ij (z_ij − c_j) d_j), A_i⁻¹),    A_i = P_i + Σ_j w_ij d_j d_jᵀ,

    with d_j = (v_j, 1) and w_ij = τ α_i β_j, and then α, β and τ. The prediction is the posterior mean. It weights
    each sweep by its precision τ, so the start fades without a fixed burn-in, as fast as the noise demands. A sweep's
    chance to be kept as a sample follows its number squared. Nothing grows with the chain.

    Settings left at None follow the data.

    Args:
        rank: The number of factors. By default from 2 to 32, or up to 256 where a quick fit shows that more are needed.
        width: The number of singular vectors of the mask, and of eigenvectors of each graph.
        landmarks: The number of kernel features.
        noise_shape: α and β are Gamma with this shape and mean 1, by default 10 or 30. Larger means more equal noise.
        tail: The degrees of freedom of the Student prior on each row and column.
        draws: How many samples are kept for standard deviations and new rows, by default 16 or 32.
        budget: The number of sweeps. By default 500 up to 20,000 entries, and down to 100 on the largest matrices.
        validate_every: The sweeps between validations.
        patience: Early stopping: the validations without a gain after which `mcdl.fit` gives up. None never does.
        link: "identity" or "ordinal". By default "ordinal" for values in one unit that are skewed, mostly the same, or
            piled up at a floor or a ceiling.
        cold_start: A row or column without entries is "typical" of those with its side information (see `ColdStart`),
            or is "rare", like those with the fewest entries.
    """

    needs_validation = False
    search_space = {"rank": (2, 48), "width": (8, 128), "noise_shape": (3.0, 50.0), "tail": (3.0, 30.0)}
    rank: Any
    width: Any
    landmarks: Any
    noise_shape: Any
    tail: Any
    draws: Any
    likelihood: Any
    row_noise: Tensor
    col_noise: Tensor
    tau: Tensor
    total_weight: Tensor

    def __init__(
        self,
        rank: int | None = None,
        width: int | None = None,
        landmarks: int | None = None,
        noise_shape: float | None = None,
        tail: float | None = None,
        draws: int | None = None,
        budget: int | None = None,
        validate_every: int = 50,
        patience: int | None = None,
        link: Link | None = None,
        cold_start: ColdKind = "typical",
        **kwargs: Any,
    ) -> None:
        super().__init__(budget, validate_every, patience, **kwargs)
        counts = rank, width, landmarks, draws
        require(all(n is None or n >= 1 for n in counts), "rank, width, landmarks and draws must be at least 1")
        require(noise_shape is None or noise_shape > 1, "noise_shape must be above 1")
        require(tail is None or tail > 2, "tail must be above 2")
        require_choice("link", link or "identity", get_args(Link))
        require_choice("value of cold_start", cold_start, get_args(ColdKind))
        self.rank, self.width, self.landmarks, self.tail = rank, width, landmarks, tail
        self.noise_shape, self.draws, self.link, self.cold_start = noise_shape, draws, link, cold_start

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return defaults(stats, self.link, self.scaling, self.rank)

    def configure_likelihood(self) -> Likelihood:
        return Ordinal(self.scaling) if self.link == "ordinal" else super().configure_likelihood()

    def build(self, matrix: PartialMatrix) -> None:
        self.padded = entries = with_spare(self.entries)
        density, rank = entries_per_node(entries), self.rank
        features = node_features(entries.mask, matrix, self.width, self.landmarks)
        self.sides: Any = nn.ModuleList(GibbsSide(side, rank, penalty=0.4 / density) for side in features)
        self.average = AverageProduct(entries.shape, rank + 2)
        self.register_buffer("tau", torch.tensor(2.0))
        self.register_buffer("total_weight", torch.zeros(()))
        self.register_buffer("row_noise", torch.ones(entries.shape[0]))
        self.register_buffer("col_noise", torch.ones(entries.shape[1]))
        has_graph = (matrix.row_graph or matrix.col_graph) and self.across_blocks == "offsets"
        self.entry_blocks = (
            Fallback(self.matrix.without_graphs(), self.scaling, torch.device("cpu")) if has_graph else None
        )
        self.kept: Any = nn.Module()
        for name, value in self._draw().items():
            self.kept.register_buffer(name, value.expand(self.draws, *value.shape).clone())

    def sweep(self, entries: Entries) -> None:
        step, by_row = self.step_count, self.padded.to(self.device)
        (rows, cols), share = self.sides, self.tau / self.total_weight.add_(self.tau)
        if self.link == "ordinal":
            weight = self.tau * rows.noise_weight[by_row.rows] * cols.noise_weight[by_row.cols]
            latent = by_row.sample(*offset_factors(rows.x, cols.x)), weight.rsqrt()
            if not step:  # the starting factors are noise
                latent = torch.zeros_like(weight), torch.ones_like(weight)
            by_row = by_row.with_values(self.likelihood.sweep(*latent, share))
        for side, other, given in (cols, rows, by_row.T), (rows, cols, by_row):
            # The features' Gram matrix is the dearest part of the prior, so its weights are drawn every fourth sweep.
            prior_mean = side.draw_prior(given.counts() > 0, refresh=step % 4 == 0, settled=step >= 30)
            if step % 4 == 3:
                side.draw_tightness(prior_mean, self.tail)
            weight = self.tau * side.noise_weight
            noise = torch.randn_like(side.x) / weight.sqrt()[:, None]
            part = self.global_rank, self.ranks
            prior = prior_mean, side.precision, side.tightness / weight
            both = conditional(given, other.x, other.noise_weight, *prior, noise, part)
            if self.ranks > 1:
                torch.distributed.all_reduce(both)
            mean, draw = both
            side.move_to(mean, draw, overrelax=step >= 5)

        residuals = by_row.sample(*offset_factors(rows.x, cols.x)).sub_(by_row.values)
        errors = by_row.with_values(residuals.square_().clamp_(min=LEAST_NOISE))
        for side, other, squares in (cols, rows, errors.T), (rows, cols, errors):
            sums = squares @ other.noise_weight
            side.noise_weight.copy_(
                gamma(self.noise_shape + squares.counts() / 2, self.noise_shape + self.tau * sums / 2)
            )
        self.tau.copy_(gamma(1 + len(errors) / 2, 0.2 + rows.noise_weight @ sums / 2))

        # The rows' conditional mean has less noise than a draw.
        self.average.add(*offset_factors(mean, cols.x), share, step)
        self.row_noise.lerp_(1 / (self.tau * rows.noise_weight), share)
        self.col_noise.lerp_(1 / cols.noise_weight, share)
        for slot in (torch.rand(self.draws) < 3 / (step + 3)).nonzero()[:, 0].tolist():  # reservoir sampling
            for name, value in self._draw().items():
                self.kept.get_buffer(name)[slot] = value

    def _draw(self) -> dict[str, Tensor]:
        rows, cols = self.sides
        prior = {"coefficients": rows.coefficients, "precision": rows.precision}
        return {"rows": rows.x, "cols": cols.x, "weight": self.tau * cols.noise_weight} | prior

    @property
    def posterior(self) -> Posterior:
        return self.cached("posterior", lambda: Posterior(self))

    @property
    def has_factors(self) -> bool:
        split = self.is_built and self.entry_blocks is not None and self.entry_blocks.blocks is not None
        return self.link != "ordinal" and not split

    def joined_by_graphs_alone(self, rows: Tensor, cols: Tensor) -> Tensor | None:
        """Whether each pair lies across blocks of entries. Unless a graph joins them, the base class takes over."""
        apart = self.entry_blocks.across_blocks(rows.cpu(), cols.cpu()) if self.entry_blocks else None
        return None if apart is None else apart.to(rows.device)

    def factors(self) -> tuple[Tensor, Tensor]:
        left, right = self.posterior.factors
        return left[:-1], right[:-1]

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self._moments(rows, cols)[0] if self.link == "ordinal" else self.posterior.mean(rows, cols)

    cold = forward

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        return self._moments(rows, cols)[1]

    def draw_values(self, rows: Tensor, cols: Tensor, count: int) -> Tensor:
        variance = self.posterior.variance(rows, cols, mean := self.posterior.mean(rows, cols))
        deviates = self.posterior.deviates(rows, cols, variance, count)
        values = self.estimate(rows, cols) + self.estimate_std(rows, cols) * deviates
        if self.link != "ordinal":
            return values
        levels = self.likelihood.sample(mean + variance.sqrt() * deviates)
        found, apart = self.likelihood.mean(levels, rows, cols), prediction.across_blocks(self, rows, cols)
        return found if apart is None else found.where(~apart, values)

    def _moments(self, rows: Tensor, cols: Tensor) -> tuple[Tensor, Tensor]:
        posterior = self.posterior
        mean = posterior.mean(rows, cols)
        std = posterior.variance(rows, cols, mean).sqrt()
        return self.likelihood.moments(mean, std) if self.link == "ordinal" else (mean, std)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.posterior.new_rows(entries)
