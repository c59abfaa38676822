"""Bayesian linear regression with many outputs, by Pyro's ADVI or NUTS.

For each output j: y_j ~ N(X w_j, σ_j² I), w_j ~ N(0, σ_j² I / PRECISION), and σ_j² ~ InverseGamma(SHAPE, RATE).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mcdl.errors import InputError
from mcdl.nn.dense import inverse, minimise

try:
    import pyro
    from pyro.infer import MCMC, NUTS, Trace_ELBO
    from pyro.infer.autoguide import AutoNormal, init_to_mean
    from pyro.ops.stats import split_gelman_rubin
except ImportError:
    raise InputError("the decoders 'advi' and 'nuts' need Pyro: pip install pyro-ppl") from None

PRECISION, SHAPE, RATE = 0.01, 1.0, 1e-3
CHAINS = 2


class Posterior(NamedTuple):
    """The weights' means and standard deviations (k, n), the means of σ² (n,), and NUTS' largest split R-hat."""

    mean: Tensor
    std: Tensor
    noise: Tensor
    r_hat: float = float("nan")


class Regression:
    """The data enter through XᵀX (k, k), XᵀY (k, n) and the sums of Y² (n,), so a step's cost ignores the rows.

    Both methods work on (k + 1, n) numbers: the weights and log σ², shifted to a least-squares fit and divided by
    rough standard errors. Otherwise a blank pixel and a busy one would need step sizes a thousand times apart.
    """

    def __init__(self, gram: Tensor, cross: Tensor, squares: Tensor, rows: int) -> None:
        self.gram, self.rows = gram + PRECISION * torch.eye(len(gram), device=gram.device), rows
        self.centre = inverse(self.gram)[0] @ cross
        self.errors = (squares - (self.centre * cross).sum(0)).clamp(min=0) + 2 * RATE
        self.typical = self.errors / (rows + 2 * SHAPE)
        self.weight_step = (self.typical / self.gram.diagonal()[:, None]).sqrt()

    def unpack(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The weights less `centre`, and σ², from (..., k + 1, n)."""
        noise = self.typical * (point[..., -1, :] * (2 / (self.rows + 2 * SHAPE)) ** 0.5).exp()
        return point[..., :-1, :] * self.weight_step, noise

    def energy(self, point: Tensor) -> Tensor:
        """The negative log joint density, up to a constant."""
        offsets, noise = self.unpack(point)
        squares = self.errors + (offsets * (self.gram @ offsets)).sum(0)
        return (((self.rows + len(self.gram)) / 2 + SHAPE) * (noise / self.typical).log() + squares / noise / 2).sum()

    def _origin(self) -> Tensor:
        return self.centre.new_zeros(len(self.centre) + 1, self.centre.shape[1])

    def _summary(self, draws: Tensor) -> Posterior:
        offsets, noise = self.unpack(draws)
        return Posterior(self.centre + offsets.mean(0), offsets.std(0), noise.mean(0))

    def advi(self, draws: int, steps: int = 400) -> Posterior:
        """Mean-field variational inference (Kucukelbir et al., 2017)."""

        def model() -> None:
            point = pyro.sample("point", pyro.distributions.Normal(self._origin(), 1).to_event(2).mask(False))
            pyro.factor("joint", -self.energy(point))

        with pyro.get_param_store().scope():
            guide = AutoNormal(model, init_loc_fn=init_to_mean)
            elbo = Trace_ELBO()(model, guide)  # type: ignore[arg-type]
            elbo()  # the guide makes its parameters on first use
            minimise(elbo, list(elbo.parameters()), steps, lr=0.05)
            return self._summary(torch.stack([guide()["point"] for _ in range(CHAINS * draws)]))

    def nuts(self, draws: int) -> Posterior:
        """The No-U-Turn sampler (Hoffman and Gelman, 2014): two chains from scattered starts."""
        chains = []
        for _ in range(CHAINS):
            kernel = NUTS(
                potential_fn=lambda site: self.energy(site["point"]), adapt_mass_matrix=False, max_tree_depth=6
            )
            start = {"point": self._origin().uniform_(-2, 2)}
            sampler = MCMC(kernel, draws, max(20, draws // 3), start, disable_progbar=True)
            with torch.enable_grad():
                sampler.run()
            chains.append(sampler.get_samples()["point"])
        points = torch.stack(chains)
        return self._summary(points.flatten(0, 1))._replace(r_hat=float(split_gelman_rubin(points).max()))
