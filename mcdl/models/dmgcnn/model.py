"""The denoising multi-graph network."""

from typing import Any, get_args

import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Completer, Schedule, Stats
from mcdl.models.dmgcnn.gru_ridge import GRURidge, Nodes
from mcdl.models.dmgcnn.masked_entries import MaskedEntries
from mcdl.nn.cold_start import ColdKind, ColdStart
from mcdl.nn.features import node_features, with_spare
from mcdl.nn.filters import Filter, make_filter
from mcdl.nn.ridge import offset_factors
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

# From this many entries per row or column: rank, state, width, rounds, hide, dropout, budget.
SIZES = {
    0: (4, 16, 4, 2, 0.2, 0.7, 100),
    3: (12, 16, 8, 2, 0.2, 0.7, 120),
    10: (12, 32, 32, 2, 0.25, 0.6, 120),
    60: (24, 64, 32, 3, 0.25, 0.2, 150),
}


class DenoisingMGCNN(Completer):
    """A denoising autoencoder (Vincent et al., 2008) joined with multi-graph recurrence (Monti et al., 2017).

    Each step hides a random set H of the entries, and AdamW minimises the mean over H of (y_ij − u_i·v_j − b_i − c_j)²,
    where the factors are computed from the other entries alone.

    Every row has a GRU state (state,), started from its `NodeFeatures`, and x_i = (u_i, b_i) of shape (rank + 1,). In
    each round the GRU reads x_i, its graph filter, the neighbours' mean factors and states, the degree and the misfit.
    It emits a prior mean μ_i, a diagonal precision p_i and a trust weight t_i. Then

        x_i = argmin Σ_j t_j (y_ij − u_i·v_j − b_i − c_j)² + Σ_a p_ia (x_ia − μ_ia)²

    over the visible entries, with gradients through the solve. The columns are treated alike. The last states rescale
    the factors, and add state / 4 more. No weight belongs to one row or column, and each rank hides its own entries.

    Settings left at None follow the number of entries per row and column.

    Args:
        rank: The number of factors.
        state: The width of the GRU.
        width: The number of singular vectors of the mask, of landmarks, and of eigenvectors of each graph.
        rounds: Updates of each side.
        hide: The share of the entries that a step hides.
        dropout: The dropout rate on the features.
        filter: The graph filter: a spectral one such as "cayley", or a PyG convolution, as a class or by name.
        order: The filter's order.
        budget: The number of steps, by default from 100 to 150.
        schedule: The learning rate's schedule, "cosine" or "constant".
        patience: Early stopping: the validations without a gain after which `mcdl.fit` gives up. None never does.
        cold_start: A row or column without entries is "typical" of those with its side information (see `ColdStart`),
            or is "rare", like those with the fewest entries.
    """

    feed = "all"
    search_space = {
        "rank": (2, 32),
        "state": [16, 32, 64],
        "rounds": [2, 3, 4],
        "hide": (0.1, 0.5),
        "dropout": (0.0, 0.8),
    }
    rank: Any
    state: Any
    width: Any
    rounds: Any
    hide: Any
    dropout: Any

    def __init__(
        self,
        rank: int | None = None,
        state: int | None = None,
        width: int | None = None,
        rounds: int | None = None,
        hide: float | None = None,
        dropout: float | None = None,
        filter: Filter = "chebyshev",
        order: int = 3,
        budget: int | None = None,
        schedule: Schedule = "cosine",
        patience: int | None = 5,
        cold_start: ColdKind = "typical",
        **kwargs: Any,
    ) -> None:
        super().__init__(budget=budget, schedule=schedule, patience=patience, **kwargs)
        require(
            all(n is None or n >= 1 for n in (rank, state, width, rounds)),
            "rank, state, width and rounds must be at least 1",
        )
        require(hide is None or 0 < hide < 1, f"hide must lie between 0 and 1, got {hide}")
        require_choice("value of cold_start", cold_start, get_args(ColdKind))
        self.rank, self.state, self.width, self.rounds, self.cold_start = rank, state, width, rounds, cold_start
        self.hide, self.dropout, self.filter, self.order = hide, dropout, filter, order

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        sizes = SIZES[max(least for least in SIZES if least <= stats.entries_per_node)]
        return dict(zip(("rank", "state", "width", "rounds", "hide", "dropout", "budget"), sizes, strict=True))

    def build(self, matrix: PartialMatrix) -> None:
        self.padded = with_spare(self.entries)
        rank, state, width, dropout = self.rank, self.state, self.width, self.dropout
        features = node_features(self.padded.mask, matrix, width, landmarks=width)
        self.sides: Any = nn.ModuleList(
            GRURidge(side, graph, make_filter(self.filter, rank + 1, rank + 1, self.order), state, state // 4, dropout)
            for side, graph in zip(features, (matrix.row_graph, matrix.col_graph), strict=True)
        )

    def run(self, mask: SparseMatrix) -> tuple[Nodes, list[Nodes]]:
        """The rows after the last round, and the columns after each. `mask` is 1 at the entries that may be read."""
        visible, history = MaskedEntries(self.padded.to(self.device), mask), []
        rows, cols = (side.start(side.features.table) for side in self.sides)
        for _ in range(self.rounds):
            cols = self.sides[1](cols, rows, visible.T)
            rows = self.sides[0](rows, cols, visible)
            history.append(cols)
        return rows, history

    def joined(self, rows: Nodes, history: list[Nodes]) -> tuple[Tensor, Tensor]:
        (u, b), (v, c) = self.sides[0].finish(rows), self.sides[1].finish(history[-1])
        return offset_factors(torch.cat([u, b], 1), torch.cat([v, c], 1))

    def loss(self, batch: Entries) -> Tensor:
        entries, hidden = self.padded.to(self.device), torch.rand_like(batch.values).lt_(self.hide)
        factors = self.joined(*self.run(entries.with_values(1 - hidden)))
        return entries.squared_error(*factors, hidden) / hidden.sum().clamp(min=1)

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)

    def settled(self) -> tuple[Nodes, list[Nodes]]:
        """`run` with every entry visible."""
        return self.cached("settled", lambda: self.run(self.padded.to(self.device).mask))

    def _cold_start(self) -> ColdStart:
        mask, sides = self.padded.to(self.device).mask, [side.features.side_information for side in self.sides]
        return self.cached("cold_start", lambda: ColdStart(*self.joined(*self.settled()), mask, sides, knows_rare=True))

    def _padded_factors(self) -> tuple[Tensor, Tensor]:
        return self._cold_start().factors() if self.cold_start == "typical" else self.joined(*self.settled())

    def factors(self) -> tuple[Tensor, Tensor]:
        u, v = self._padded_factors()
        return u[:-1], v[:-1]

    def cold(self, rows: Tensor, cols: Tensor) -> Tensor:
        u, v = self._padded_factors()
        return pair_products(u, v, rows % len(u), cols % len(v))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """New rows go through the same rounds, against the columns as they were in each."""
        entries, side, history = with_spare(entries), self.sides[0], self.settled()[1]
        rows = side.start(side.features.new_rows(entries.mask))
        for cols in history:
            rows = side(rows, cols, MaskedEntries(entries, entries.mask), new=True)
        u, v = self.joined(rows, history)
        cells = self._cold_start().new_rows(u @ v.T, entries.mask) if self.cold_start == "typical" else u @ v.T
        return cells[:-1, :-1]
