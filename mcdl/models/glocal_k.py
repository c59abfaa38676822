"""GLocal-K: an autoencoder whose weights a local kernel sparsifies, and whose input a global kernel convolves."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Stats
from mcdl.nn.sparse import Entries, SparseMatrix

MAX_CELLS = 2**28


class KernelLayer(nn.Module):
    """A linear layer with weights W_ab · max(0, 1 − ‖u_a − v_b‖²), where each unit has a learned position."""

    def __init__(self, inputs: int, outputs: int, dimensions: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.u, self.v = (nn.Parameter(0.1 * torch.randn(size, dimensions)) for size in (inputs, outputs))

    def kernel(self) -> Tensor:
        """(inputs, outputs), as one product: 1 − ‖u − v‖² = (2u, 1 − ‖u‖², 1) · (v, 1, −‖v‖²)."""
        u, v = (x.square().sum(1, keepdim=True) for x in (self.u, self.v))
        left, right = (
            torch.cat([2 * self.u, 1 - u, torch.ones_like(u)], 1),
            torch.cat([self.v, torch.ones_like(v), -v], 1),
        )
        return (left @ right.T).float().relu()


class GLocalK(Completer):
    """GLocal-K (Han, Lim, Long, Burgstaller and Poon, 2021). Each column is an example for a sigmoid autoencoder.

    Its layers are `KernelLayer`s (Muller, Martel and Indiveri, 2018), with kernels K. L-BFGS minimises

        Σ (error_ij)² over the observed cells + Σ_layers (penalty · ‖W‖² + sparsity · ‖K‖²).

    The first stage feeds it R (n, m), with zeros in the missing cells. The second feeds it relu(R ∗ G). The global
    kernel G = Σ_j μ_j G_j mixes a learned kernel for each column, by that column's mean μ_j after the first stage. The
    identity is added to G, so that the second stage starts where the first ended. It holds all m · n cells, and
    depends on the order of the rows and columns.

    Args:
        hidden: The sizes of the hidden layers.
        dimensions: The size of a unit's position.
        kernel_size: The odd width of the global kernel.
        penalty: The regularisation λ₂ of the weights. By default 0.07 √entries, near the authors' for MovieLens.
        sparsity: The regularisation λ_s of the local kernels.
        pretrain: The steps of the first stage, which count toward `budget`.
        iterations: The L-BFGS iterations in a step. Each step starts with no history, as in the authors' code.
        shift: The input's zero lies this many standard deviations below the mean. The paper's raw stars give about 3.
        lr: The first length that each line search tries.
        batch_size: Not used, since L-BFGS needs the whole gradient.
        weight_decay: Not used; see `penalty`.
        schedule: Not used, since L-BFGS has a line search.
    """

    feed = "all"
    side_information = ()
    search_space = {"penalty": (5.0, 100.0), "sparsity": (1e-3, 0.05), "shift": (1.0, 8.0)}
    pooled: Tensor
    penalty: Any

    def __init__(
        self,
        hidden: Sequence[int] = (500, 500),
        dimensions: int = 5,
        kernel_size: int = 3,
        penalty: float | None = None,
        sparsity: float = 0.006,
        pretrain: int = 24,
        iterations: int = 5,
        shift: float = 5.0,
        lr: float = 1.0,
        budget: int = 70,
        validate_every: int = 2,
        patience: int | None = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, budget, validate_every=validate_every, patience=patience, **kwargs)
        require(hidden and min(dimensions, iterations, *hidden) >= 1, "hidden, dimensions and iterations start from 1")
        require(kernel_size >= 1 and kernel_size % 2, f"kernel_size must be odd, got {kernel_size}")
        require(min(penalty or 0, sparsity, pretrain) >= 0, "penalty, sparsity and pretrain must not be negative")
        self.hidden, self.dimensions, self.kernel_size, self.shift = hidden, dimensions, kernel_size, shift
        self.penalty, self.sparsity, self.pretrain, self.iterations = penalty, sparsity, pretrain, iterations

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        return {"penalty": 0.07 * stats.entries**0.5}

    def build(self, matrix: PartialMatrix) -> None:
        m, n = matrix.shape
        require(m * n <= MAX_CELLS, f"GLocal-K holds all {m:,} × {n:,} cells, over {MAX_CELLS:,}; autorec stays sparse")
        self.inputs = self.entries.T.with_values((self.entries.T.values + self.shift).relu())
        self.layers: Any = nn.ModuleList(KernelLayer(*s, self.dimensions) for s in pairwise([m, *self.hidden, m]))
        self.global_kernels = nn.Parameter(torch.zeros(n, self.kernel_size**2))
        self.register_buffer("pooled", torch.zeros(n))

    def convolved(self) -> Tensor | SparseMatrix:
        """The autoencoder's input, (n, m)."""
        if self.step_count < self.pretrain:
            return self.inputs
        x, size = self.inputs.to(self.device).to_dense(), self.kernel_size
        (n, m), padded = x.shape, F.pad(x, (size // 2,) * 4)
        for k, weight in enumerate(self.pooled @ self.global_kernels):  # on one channel, conv2d is many times slower
            x = x.addcmul(padded[k // size :][:n, k % size :][:, :m], weight)
        return x.relu()

    def reconstruct(self, x: Any, kernels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Factors of the output: the last layer with its bias (m, hidden + 1), and the columns' codes with a 1."""
        *encoder, last = self.layers
        for layer, kernel in zip(encoder, kernels, strict=False):
            x = (x @ (layer.weight * kernel) + layer.bias).sigmoid()
        return torch.cat([(last.weight * kernels[-1]).T, last.bias[:, None]], 1), F.pad(x, (0, 1), value=1.0)

    def factors(self) -> tuple[Tensor, Tensor]:
        return self.reconstruct(self.convolved(), [layer.kernel() for layer in self.layers])

    def loss(self, batch: Entries) -> Tensor:
        kernels = [layer.kernel() for layer in self.layers]
        loss = batch.squared_error(*self.reconstruct(self.convolved(), kernels))
        for layer, kernel in zip(self.layers, kernels, strict=True):
            loss = loss + self.penalty * layer.weight.square().sum() + self.sparsity * kernel.square().sum()
        return (loss + 0 * self.global_kernels.sum()) / len(batch)  # DDP wants a gradient in the first stage too

    def configure_optimizers(self) -> Any:
        options: Any = {"tolerance_grad": 0, "tolerance_change": 1e-12, "line_search_fn": "strong_wolfe"}
        return torch.optim.LBFGS(self.parameters(), self.lr, self.iterations, 4 * self.iterations, **options)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self.trainer.optimizers[0].state.clear()
        if self.step_count == self.pretrain:
            with torch.no_grad():
                decoder, codes = self.reconstruct(self.inputs, [layer.kernel() for layer in self.layers])
                self.pooled.copy_(F.normalize(codes @ decoder.mean(0) + self.shift, dim=0))
