"""The variational autoencoder."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import UnsupportedError, require
from mcdl.matrix import PartialMatrix
from mcdl.models.autoencoder import Autoencoder
from mcdl.models.autoencoder.columns import LEAST_VARIANCE
from mcdl.models.base import prediction
from mcdl.models.base.randomness import own_randomness, reseed
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

PAIRS_OF_DRAWS = 8


class VAE(Autoencoder):
    """A variational autoencoder (Kingma and Welling, 2014) for incomplete data (Nazábal et al., 2020).

    An example has a Gaussian code z (hidden[-1],), and its n cells are Gaussian given z, or in a table of mixed types
    have a likelihood each. With one reparameterised draw in each step,
    AdamW maximises the ELBO over the observed cells Ω, less `Autoencoder`'s penalty on the weights:

        Σ_j∈Ω E_q log p(y_j | z) − KL(q ‖ N(0, I))

    The encoder q reads a masked copy, which keeps the bound valid and teaches it to cope with missing cells. A
    prediction is the decoder's mean over 16 fixed draws from q, and `encode` gives the mean of q.

    Args:
        hidden: The encoder's widths, at least two. The last is the size of the code.
        kl_weight: A factor on the KL term. Only 1 gives the ELBO.
        alpha: Only the default is accepted, since the ELBO weighs all entries alike.
        beta: Only the default is accepted. The β of a β-VAE is `kl_weight`.
        pretrain: Only the default is accepted, since a single pair of layers has no ELBO.
    """

    search_space = Autoencoder.search_space | {"hidden": [[128, 8], [128, 16], [256, 32]], "kl_weight": (0.1, 1.0)}
    draws: Tensor

    def __init__(self, hidden: Sequence[int] = (128, 16), kl_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(hidden=hidden, **kwargs)
        require(len(hidden) >= 2, "a VAE needs at least two widths in hidden, such as [128, 16]")
        require(kl_weight >= 0, "kl_weight must not be negative")
        usual = Autoencoder.defaults()
        for name in "alpha", "beta", "pretrain":
            hint = "; the weight of the KL term is kl_weight" * (name == "beta")
            require(kwargs.get(name, usual[name]) == usual[name], f"a VAE does not use the setting {name}{hint}")
        self.kl_weight = kl_weight

    def build(self, matrix: PartialMatrix) -> None:
        super().build(matrix)
        self.log_width = nn.Linear(self.hidden[-2], self.hidden[-1])
        nn.init.zeros_(self.log_width.weight)
        nn.init.constant_(self.log_width.bias, -2)  # a narrow q at first, so that the decoder learns to use the code
        apart = self.scaling == "columns" and self.feed == "rows"
        if not self.columns:
            self.log_noise = nn.Parameter(torch.full((matrix.shape[1] if apart else 1,), -1.0))
        draws = torch.randn(PAIRS_OF_DRAWS, self.hidden[-1])
        self.register_buffer("draws", torch.cat([draws, -draws]) / draws.square().mean(0).sqrt())

    def loss(self, batch: Entries) -> Tensor:
        """−2 ELBO per entry, less a constant, plus the weights' penalty."""
        targets = self._residuals(batch, batch.examples.index_select(0, batch.rows))
        mean, log_width = self._posterior(self._noisy_first(targets)[0])
        codes = mean + log_width.exp() * torch.randn_like(mean)
        twice_kl = (mean.square() + (2 * log_width).exp() - 1 - 2 * log_width).sum()
        if self.columns:
            misfit = self.columns.deviance(self.net.cells(self.net.up(codes)), batch).mean()
        else:
            errors = self.net.cells(self.net.up(codes), targets) - targets.values
            variance = self._variance().index_select(0, targets.cols)
            misfit = (errors.square() / variance + variance.log()).mean()
        return misfit + self.kl_weight * twice_kl / len(targets) + self._weight_cost()

    def deviation(self, rows: Tensor, cols: Tensor) -> Tensor:
        examples, cells = (part.clamp(min=0) for part in ((rows, cols) if self.feed == "rows" else (cols, rows)))
        lasts = self._lasts(self._first(self._all_residuals()))
        if self.columns:
            outputs, parts = map(self.net.cells, lasts), (self.columns.mean, self.columns.variance)
            means, variances = torch.stack(
                [torch.stack([part(o)[examples, cells] for part in parts]) for o in outputs], 1
            )
            known = (means.var(0, correction=0) + variances.mean(0)).sqrt()
        else:
            values = torch.stack([pair_products(last, self.net.output_weight, examples, cells) for last in lasts])
            known = self.spread * (values.var(0, correction=0) + self._variance()[cells]).sqrt()
        return known.where((rows >= 0) & (cols >= 0), 1.0)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        if self.feed != "rows":
            return super().complete_rows(entries)
        residuals, offsets = self._new_residuals(entries)
        if self.columns:
            means = (self.columns.mean(self.net.cells(last)) for last in self._lasts(self._first(residuals)))
            return sum(means, offsets.new_zeros(())) / len(self.draws)
        return self._with_offsets(self.net.cells(self._last(self._first(residuals))), offsets[:, None])

    def sample(self, count: int, seed: int = 0) -> np.ndarray:
        """(count, n) new examples in the user's units: the decoder's means for codes drawn from the prior."""
        with self.predicting(), own_randomness(self.device):
            self._start_drawing(count, seed)
            cells = self.net.cells(self.net.up(torch.randn(count, self.hidden[-1], device=self.device)))
            like = torch.randint(self.matrix.shape[0], (count, 1)).to(self.device)  # whose offset and scale each takes
            cols = torch.arange(cells.shape[1], device=self.device)
            return self.restore(self._with_offsets(cells, self.biases.row[like]), cols, like).cpu().numpy()

    def imputations(self, table: Any, count: int = 5, seed: int = 0) -> np.ndarray:
        """(count, k, n) copies of k rows, each with its own draw for the missing cells, in the model's column order.

        `table` is as for `encode`. Observed cells are returned as they were given.
        """
        with self.predicting(), own_randomness(self.device):
            self._start_drawing(count, seed)
            given = self.given_entries(table)
            entries, likelihood = prediction.standardized_entries(self, given)
            residuals, offsets = self._new_residuals(entries)
            mean, log_width = self._posterior(self._first(residuals))
            copies = np.empty((count, *given.shape))
            for copy in copies:
                cells = self.net.cells(self.net.up(mean + log_width.exp() * torch.randn_like(mean)))
                if self.columns:
                    cells = self.columns.draw(cells)
                else:
                    noise = self._variance().sqrt() * torch.randn_like(cells)
                    cells = self._with_offsets(cells + noise, offsets[:, None])
                copy[:] = prediction.restored_rows(self, cells, likelihood).cpu().numpy()
        if self.columns:
            layout = self.columns.layout
            counts = np.array(layout.variables, object)[layout.owner.cpu().numpy()] == "count"
            counts &= ~(np.nan_to_num(self.matrix.to_dense()) % 1).any(0)  # unless they are in other units
            copies[..., counts] = copies[..., counts].round()
        copies[:, given.rows.cpu().numpy(), given.cols.cpu().numpy()] = given.values.cpu().numpy()
        return copies

    def _start_drawing(self, count: int, seed: int) -> None:
        require(count >= 1 and seed >= 0, "count must be at least 1, and the seed not negative")
        if self.feed != "rows":
            raise UnsupportedError('this VAE models columns; to draw rows, fit it with examples="rows"')
        reseed(self.device, seed)

    def _posterior(self, first: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of q, and the log of its standard deviation."""
        x = self.net.down(first, 0, -1)
        return self.net.down(x, -1).float(), self.log_width(x).float().clamp(-10, 2)

    def _lasts(self, first: Tensor) -> Iterator[Tensor]:
        mean, log_width = self._posterior(first)
        return (self.net.up(mean + log_width.exp() * draw) for draw in self.draws)

    def _last(self, first: Tensor) -> Tensor:
        """The output is linear in the last hidden layer, so its mean over draws gives the mean prediction."""
        return sum(self._lasts(first), first.new_zeros(())) / len(self.draws)

    def _variance(self) -> Tensor:
        return (self.log_noise.exp() + LEAST_VARIANCE).expand_as(self.net.outer.back_bias)
