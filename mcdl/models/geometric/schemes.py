"""Ways to initialise and train a diffusion network: the paper's, a variant of it, and cross-fitting.

A scheme keeps no state. Its first methods serve every network, the next the separable one, and the last the dense ones.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.models.geometric.initialization import cross_fitted, joined, pattern_features, subset, svd_factors
from mcdl.nn.sparse import SparseMatrix

PATTERN_VECTORS = 8
CELLS_PER_BLOCK = 2**18
Pair = tuple[Tensor, Tensor]
Signal = Callable[[Tensor], Tensor]  # from X (m, n) to what the filter reads, (channels, m, n)


class Half:
    """Initialise from a random half of the entries, take the loss on all, and rescale the output to their range."""

    defaults = {"scaling": "uncentred"}
    learns_factors_without_graph = True
    learns_gain = True
    channels, offset_channels = 1, 0

    def fold_count(self, net: Any) -> int:
        return 2

    def step_size(self, net: Any) -> float:
        return 1.0

    def draw_targets(self, net: Any, entries: SparseMatrix) -> tuple[int, SparseMatrix]:
        """The initialisation that a training step takes, and the entries that it must predict."""
        return -1, entries

    def initial_factors(self, net: Any) -> list[Tensor]:
        """W (initialisations, m, channels), and H likewise."""
        return [x[None] for x in svd_factors(self._half(net), net.rank)]

    def node_features(self, net: Any) -> list[Tensor]:
        """What the network reads of each row (m, features) and of each column, beside the factors."""
        return [torch.ones(size, 0) for size in net.entries.shape]

    def output_factors(self, net: Any, w: Tensor, h: Tensor) -> Pair:
        """U and V whose product is the output."""
        scale, shift = self._rescaling(self._extremes(w, h, net.entries), net.entries)
        return torch.cat([scale * w, shift.expand(len(w), 1)], 1), F.pad(h, (0, 1), value=1.0)

    def factor_loss(self, w: Tensor, h: Tensor, targets: SparseMatrix) -> Tensor:
        """The mean squared error of that output."""
        scale, shift = self._rescaling(predictions := targets.sample(w, h), targets)
        return F.mse_loss(scale * predictions + shift, targets.values)

    def factor_energy(self, net: Any, w: Tensor, h: Tensor) -> Tensor:
        """The Dirichlet energies that `smoothness` weights."""
        return net.row_side.energy(w) + net.col_side.energy(h)

    def build_matrix(self, net: Any) -> None:
        """Give the network what `initial_matrix` reads."""
        net.gain = nn.Parameter(torch.ones(1), requires_grad=self.learns_gain)

    def initial_matrix(self, net: Any, fold: int) -> tuple[Tensor, Signal]:
        return net.gain * self._half(net).to_dense(), lambda x: x[None]

    def output_matrix(self, net: Any, x: Tensor) -> Tensor:
        scale, shift = self._rescaling(x[net.entries.rows, net.entries.cols], net.entries)
        return scale * x + shift

    def _half(self, net: Any) -> SparseMatrix:
        """Half of the entries, on the paper's scale of up to five stars, with zeros for the others."""
        values = net.entries.to(net.fold.device).values
        return net.entries.with_values(values * (net.fold == 0) * 5 / values.abs().max().clamp(min=1e-6))

    def _extremes(self, w: Tensor, h: Tensor, entries: SparseMatrix) -> Tensor:
        """Cells of W Hᵀ whose least and greatest are mapped to the values'."""
        return entries.sample(w, h)

    def _rescaling(self, predictions: Tensor, entries: SparseMatrix) -> Pair:
        """The scale and shift that give the predictions the entries' range. The authors' code trains through it."""
        low, high = entries.to(predictions.device).values.aminmax()
        scale = (high - low) / (predictions.max() - predictions.min()).clamp(min=1e-6)
        return scale, low - scale * predictions.min()


class Published(Half):
    """As in the authors' notebooks: no learned scale, the range of all cells, and the Dirichlet energies of X."""

    learns_gain = False

    def factor_loss(self, w: Tensor, h: Tensor, targets: SparseMatrix) -> Tensor:
        scale, shift = self._rescaling(self._extremes(w, h, targets), targets)
        return F.mse_loss(scale * targets.sample(w, h) + shift, targets.values)

    def factor_energy(self, net: Any, w: Tensor, h: Tensor) -> Tensor:
        """tr XᵀL_r X + tr X L_c Xᵀ, without forming X."""
        by_rows = w.T @ (net.row_side.laplacian @ w) * (h.T @ h)
        return (by_rows + h.T @ (net.col_side.laplacian @ h) * (w.T @ w)).sum()

    def output_matrix(self, net: Any, x: Tensor) -> Tensor:
        scale, shift = self._rescaling(x, net.entries)
        return scale * x + shift

    def _extremes(self, w: Tensor, h: Tensor, entries: SparseMatrix) -> Tensor:
        """The two rows that hold the least and the greatest cell. Only they need a gradient."""
        with torch.no_grad():
            blocks = (block @ h.T for block in w.split(CELLS_PER_BLOCK // len(h) + 1))
            low, high = map(torch.cat, zip(*((x.amin(1), x.amax(1)) for x in blocks), strict=True))
        return w[torch.stack([low.argmin(), high.argmax()])] @ h.T


class CrossFitting:
    """Initialise from factors that were fitted without one fold, and take the loss on that fold alone."""

    defaults: dict[str, str] = {}
    learns_factors_without_graph = False
    learns_gain = True
    channels, offset_channels = 2, 1

    def fold_count(self, net: Any) -> int:
        return net.folds

    def step_size(self, net: Any) -> float:
        return 1 / max(1, net.steps)

    def draw_targets(self, net: Any, entries: SparseMatrix) -> tuple[int, SparseMatrix]:
        net.fold_entries = net.fold_entries or [subset(entries, net.fold == k) for k in range(net.folds)]
        fold = int(torch.randint(min(net.folds, len(entries)), (), device="cpu"))  # so that a GPU need not wait
        return fold, net.fold_entries[fold].to(net.device)

    def initial_factors(self, net: Any) -> list[Tensor]:
        if net.is_loading:  # the checkpoint has them
            return [torch.zeros(net.folds + 1, size, 1 + net.rank) for size in net.entries.shape]
        return list(cross_fitted(net.entries, net.rank, net.fold, net.folds))

    def node_features(self, net: Any) -> list[Tensor]:
        return list(pattern_features(net.entries, PATTERN_VECTORS))

    def output_factors(self, net: Any, w: Tensor, h: Tensor) -> Pair:
        return joined(w, h)

    def factor_loss(self, w: Tensor, h: Tensor, targets: SparseMatrix) -> Tensor:
        return targets.squared_error(*joined(w, h)) / len(targets)

    factor_energy: Any = Half.factor_energy

    def build_matrix(self, net: Any) -> None:
        for name, factors in zip(("row_starts", "col_starts"), self.initial_factors(net), strict=True):
            net.register_buffer(name, factors)
        net.gain = nn.Parameter(torch.ones(1 + net.rank))

    def initial_matrix(self, net: Any, fold: int) -> tuple[Tensor, Signal]:
        """The second channel is X's error on the entries that the initialisation saw."""
        entries, (m, n) = net.entries.to(net.device), net.entries.shape
        u, v = joined(net.row_starts[fold] * net.gain, net.col_starts[fold])
        values = entries.to_dense()
        seen = entries.with_values((net.fold.int() != fold) * (m * n / len(entries)) ** 0.5).to_dense()
        return u @ v.T, lambda x: torch.stack([x, seen * (values - x)])

    def output_matrix(self, net: Any, x: Tensor) -> Tensor:
        return x


SCHEMES: dict[str, Any] = {"folds": CrossFitting(), "half": Half(), "paper": Published()}
