"""Generative adversarial imputation."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Stats
from mcdl.nn.scaling import Moments
from mcdl.nn.sparse import Entries, SparseMatrix

NOISE = 0.01


class GAIN(Completer):
    """Generative adversarial imputation nets (Yoon, Jordon and van der Schaar, 2018), for one example in each row.

    A row x (n,) is scaled to 0…1, and m marks its observed cells. The generator G reads m, and x with noise in its
    gaps. The discriminator D reads the filled row and a hint, which is m where b = 1 and ½ elsewhere. It guesses m.
    With means over the cells where b = 0, one Adam step lowers both

        for D:  −m log D − (1 − m) log(1 − D)
        for G:  −(1 − m) log D + α · the mean of (G − x)² over the observed cells

    A prediction is G's output with the noise at its mean.

    Args:
        hidden: The width of both networks' two hidden layers. By default n, but from 16 to 256.
        hint_rate: The chance that b = 1.
        alpha: α, the weight of the reconstruction error.
    """

    feed = "rows"
    side_information = ()
    search_space = {"alpha": (0.1, 100.0), "hint_rate": (0.1, 0.9), "lr": (3e-4, 1e-2)}
    low: Tensor
    span: Tensor

    def __init__(
        self,
        hidden: int | None = None,
        hint_rate: float = 0.9,
        alpha: float = 100.0,
        lr: float = 0.003,
        budget: int = 2000,
        batch_size: int | None = 128,
        validate_every: int = 50,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr=lr, budget=budget, batch_size=batch_size, validate_every=validate_every, **kwargs)
        require(0 <= hint_rate < 1 and alpha >= 0, "hint_rate must be at least 0 and below 1, and alpha not negative")
        require(hidden is None or hidden >= 1, "hidden must be at least 1")
        self.hidden: Any = hidden
        self.hint_rate, self.alpha = hint_rate, alpha

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"hidden": min(256, max(16, stats.matrix.shape[1]))}

    def build(self, matrix: PartialMatrix) -> None:
        n, width = matrix.shape[1], self.hidden
        columns = Moments.of(matrix.values, matrix.cols, n)
        self.register_buffer("low", columns.low.nan_to_num())
        self.register_buffer("span", (columns.high - columns.low).nan_to_num())
        self.generator, self.discriminator = (
            nn.Sequential(nn.Linear(2 * n, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, n))
            for _ in range(2)
        )

    def loss(self, batch: Entries) -> Tensor:
        """The sum of both losses. Each reaches its own network's weights only."""
        x, mask = self._scaled(batch)
        generated = self._generate(x, mask, NOISE * torch.rand_like(x))
        asked = (torch.rand_like(x) >= self.hint_rate).float()
        inputs = torch.cat([x + (1 - mask) * generated, mask.lerp(mask.new_full((), 0.5), asked)], 1)
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        guessing = F.binary_cross_entropy_with_logits(
            self.discriminator(inputs.detach()).float(), mask, reduction="none"
        )
        fooling = -(1 - mask) * F.logsigmoid(functional_call(self.discriminator, frozen, inputs).float())
        reconstruction = (mask * (generated - x).square()).sum() / mask.sum().clamp(min=1)
        return ((guessing + fooling) * asked).sum() / asked.sum().clamp(min=1) + self.alpha * reconstruction

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self.low + self.span * self._generate(*self._scaled(entries), NOISE / 2)

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        distinct, places = rows.unique(return_inverse=True)
        return self.complete_rows(self.entries.to(rows.device).take_rows(distinct))[places, cols]

    def _scaled(self, entries: SparseMatrix) -> tuple[Tensor, Tensor]:
        mask = entries.with_values(torch.ones_like(entries.values)).to_dense()
        return mask * (entries.to_dense() - self.low) / self.span.where(self.span > 0, torch.inf), mask

    def _generate(self, x: Tensor, mask: Tensor, noise: Tensor | float) -> Tensor:
        return self.generator(torch.cat([x + (1 - mask) * noise, mask], 1)).float().sigmoid()
