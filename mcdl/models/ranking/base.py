"""The base of the models that rank items from one-class data."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.errors import DivergenceError, UnsupportedError, require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import AcrossBlocks, Completer
from mcdl.models.base.batches import Batches
from mcdl.models.ranking.evaluation import ListScoring
from mcdl.models.ranking.negatives import NegativeSampler
from mcdl.nn.likelihoods import Likelihood
from mcdl.nn.metrics import Metrics
from mcdl.nn.ranking import top_k
from mcdl.nn.sparse import Entries, SparseMatrix, pair_products

CELLS_PER_BLOCK = 2**22
LEAST_BLOCK = 32  # rows; a sparse product with fewer is bound by reading its indices


class Ranker(Completer):
    """A model that scores every item (column) for a user (row), from one-class data such as clicks or purchases.

    A subclass writes `build` and one of three methods: `factors`; `score_rows`; or `complete_rows`, which scores users
    from their entries alone and so serves new users too. One that needs no gradients also inherits `Solver`, as in
    `class EASE(Ranker, Solver)`. The default loss is BPR (Rendle et al., 2009), for an entry (u, i) and a negative j:

        −log σ(s_ui − s_uj)

    Early stopping and tuning follow `monitor`: "recall@K", "ndcg@K" or "precision@K", by default "ndcg@20". `predict`
    gives scores, which only order one user's items. A user with no entry gets the items' popularity.

    Args:
        negatives: The unseen items drawn for each entry of a batch, as `batch.negatives`.
        cutoffs: The values of K at which the metrics are logged. The monitor's is always among them.
        validation_rows: The most users whose lists a validation scores. None is all. Items are never sampled.
        across_blocks: Not used: the model scores every pair.
    """

    one_class = True
    side_information: tuple[str, ...] = ()
    scaling = "global"

    def __init__(
        self,
        negatives: int = 1,
        cutoffs: Sequence[int] = (20,),
        validation_rows: int | None = 5000,
        across_blocks: AcrossBlocks = "model",
        **kwargs: Any,
    ) -> None:
        super().__init__(across_blocks=across_blocks, **kwargs)
        require(negatives >= 0, "negatives must not be negative")
        require(all(k >= 1 for k in cutoffs), "each of the cutoffs must be at least 1")
        require(validation_rows is None or validation_rows >= 1, "validation_rows must be at least 1")
        require(not self.shrink_to_offsets, "a ranking model has no offsets to shrink to")
        self.negatives, self.cutoffs, self.validation_rows = negatives, cutoffs, validation_rows

    # What a model writes.

    def score_rows(self, rows: Tensor) -> Tensor:
        """(k, n) scores of all items for k row indices. The caller may overwrite them."""
        if self.has_factors:
            users, items = self.current_factors()
            return users[rows] @ items.T
        if type(self).complete_rows is Ranker.complete_rows:
            raise NotImplementedError(f"{type(self).__name__} must define factors, score_rows or complete_rows")
        return self.complete_rows(self.entries.take_rows(rows))

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        """(k, n) scores of all items for k users, seen in training or not, from their entries. A row may have none."""
        raise UnsupportedError(f"{type(self).__name__} cannot predict new rows; auto and chebycf can")

    def forward(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The score of each pair of indices."""
        if self.has_factors:
            return pair_products(*self.current_factors(), rows, cols)
        distinct, places = rows.unique(return_inverse=True)
        return self.score_rows(distinct)[places, cols]

    def loss(self, batch: Entries) -> Tensor:
        """The training loss on a batch's `rows`, `cols` and (B, negatives) `negatives`. By default BPR."""
        cols = torch.column_stack([batch.cols, batch.negatives])
        scores = self(batch.rows.repeat_interleave(cols.shape[1]), cols.flatten()).view(cols.shape)
        return F.softplus(scores[:, 1:] - scores[:, :1]).mean()

    def configure_likelihood(self) -> Likelihood:
        return Scores()

    def configure_sampler(self) -> Iterable[Any]:
        batches = Batches(self.entries, self.feed, self.batch_size, self.seed, self.global_rank, self.ranks)
        return NegativeSampler(batches, self.negatives) if self.negatives and self.feed == "entries" else batches

    # Scores and lists, a block of users at a time.

    @property
    def has_factors(self) -> bool:
        return self.overrides("factors")

    @property
    def block_size(self) -> int:
        """The users who are scored at once: `eval_batch_size` cells, by default about four million."""
        width = self.matrix.shape[1]
        if self.eval_batch_size:
            return max(1, self.eval_batch_size // width)
        return max(1, CELLS_PER_BLOCK // (width * LEAST_BLOCK)) * LEAST_BLOCK

    @property
    def popularity(self) -> Tensor:
        """(n,) the share of the training users who have each item."""
        return self.entries.to(self.device).T.counts() / self.matrix.shape[0]

    def scores(self, users: Tensor | SparseMatrix) -> tuple[Tensor, SparseMatrix]:
        """(k, n) scores for row indices, which may be -1, or for the entries of new users; and the users' entries."""
        if isinstance(users, Tensor):
            seen, found = self.entries.take_rows(users), self.score_rows(users.clamp(min=0))
            cold = (users < 0) | self.cached("unknown", self._unknown_users)[users]
        else:
            seen, found, cold = users, self.complete_rows(users), users.counts() == 0
        name = type(self).__name__
        require(found.shape == seen.shape, f"{name} must give scores of shape {seen.shape}, not {tuple(found.shape)}")
        if not found.sum().isfinite() and not found.isfinite().all():
            raise DivergenceError(f"{name} diverged: its scores are not finite; try a lower lr")
        if 0 in found.stride() or not found.is_floating_point():
            found = found.float().clone(memory_format=torch.contiguous_format)
        elif any(found.untyped_storage() is own.untyped_storage() for own in (*self.parameters(), *self.buffers())):
            found = found.clone()
        if cold.any():
            found[cold] = self.popularity.to(found.dtype)
        return found, seen

    def _unknown_users(self) -> Tensor:
        """(m,) whether a user has no entry, and no edge or features that the model reads."""
        matrix, unknown = self.matrix, self.entries.to(self.device).counts() == 0
        if "graphs" in self.side_information and matrix.row_graph is not None:
            unknown[matrix.row_graph.edge_index[0].to(self.device)] = False
        return unknown & ("features" not in self.side_information or matrix.row_features is None)

    def top(self, users: Tensor | SparseMatrix, k: int) -> tuple[Tensor, Tensor]:
        """The scores and the indices of the k best unseen items of each user, given as for `scores`.

        Equal scores follow a random order of the items, drawn from the seed. A list that runs out ends in −∞.
        """
        width, count = self.matrix.shape[1], users.shape[0]
        order = torch.randperm(width, generator=torch.Generator().manual_seed(self.seed), device="cpu").to(self.device)
        with self.predicting():
            values = torch.empty(count, k := min(k, width), dtype=torch.float64, device=self.device)
            cols = torch.empty(count, k, dtype=torch.long, device=self.device)
            users = users.to(self.device)
            for start in range(0, count, self.block_size):
                block = torch.arange(start, min(start + self.block_size, count), device=self.device)
                found, seen = self.scores(users[block] if isinstance(users, Tensor) else users.take_rows(block))
                found[seen.rows, seen.cols] = -torch.inf
                best, cols[block] = top_k(found, k, order)
                values[block] = best.double()
        return values, cols

    def estimate(self, rows: Tensor, cols: Tensor, times: Tensor | None = None) -> Tensor:
        """Scores for indices that may be -1. An unseen item gets the user's lowest score."""
        with self.predicting():
            rows, order = rows.to(self.device).sort()
            cols, found = cols.to(self.device)[order], torch.empty(len(rows), dtype=torch.float64, device=self.device)
            distinct, places = rows.unique_consecutive(return_inverse=True)
            for start in range(0, len(distinct), self.block_size):
                run = slice(*torch.searchsorted(places, places.new_tensor([start, start + self.block_size])).tolist())
                scores = self.scores(distinct[start : start + self.block_size])[0]
                i, j = places[run] - start, cols[run]
                found[order[run]] = scores[i, j].where(j >= 0, scores.amin(1)[i]).double()
        return found

    def new_rows(self, new: PartialMatrix) -> Tensor:
        with self.predicting():
            entries = self.histories(new)
            return torch.cat([self.scores(block)[0].double() for _, block in entries.blocks(self.block_size)])

    def histories(self, new: PartialMatrix) -> SparseMatrix:
        """New users' entries, which are in the model's columns, as `complete_rows` takes them."""
        self.check_matrix(new)
        return SparseMatrix(new.rows, new.cols, torch.ones_like(new.values, dtype=torch.float32), new.shape)

    # The base's hooks.

    def check_matrix(self, matrix: PartialMatrix) -> None:
        way = "make them one-class with --implicit or matrix.as_one_class(), or take a model of values, such as auto"
        require(matrix.is_constant, f"{type(self).__name__} ranks one-class data, but these entries have values; {way}")
        require(matrix.values.all(), "every value is 0, which is no interaction, so there is nothing to rank")

    def scoring(self, data: Any) -> ListScoring:
        return ListScoring(Metrics.of(self, data))

    def validation_step(self, batch: Any, batch_idx: int) -> None:  # type: ignore[override]
        """`ListScoring` ranks for whole users."""

    test_step = validation_step  # type: ignore[assignment]


class Scores(Likelihood):
    """Every entry is a one, and the outputs are scores."""

    def standardize(self, values: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return torch.ones_like(values, dtype=torch.float32)

    def mean(self, outputs: Tensor, rows: Tensor, cols: Tensor) -> Tensor:
        return outputs
