"""A graph filter with a learned frequency response, and a small network that reorders its best items."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mcdl.errors import require
from mcdl.matrix import PartialMatrix
from mcdl.models.base import Schedule, Stats
from mcdl.models.base.randomness import own_randomness, reseed
from mcdl.models.ranking.base import Ranker
from mcdl.models.ranking.graph import ItemGraph
from mcdl.models.ranking.learned.bank import FilterBank, Signals, band_edges, least_squares
from mcdl.models.ranking.learned.features import Features, feature_count
from mcdl.nn.ranking import largest
from mcdl.nn.sparse import SparseMatrix

PARTS = 7  # a fold holds out one of so many parts of the entries
FILTER_LISTS = 1000  # the users whose held-out entries give the filter's weights
CHECKED = 0.15  # the share of the users whose lists judge the network, and so do not train it
FRIENDLESS = 0.15  # the share of the lists that are made without the user graph, as a new user's is
EPOCHS = 6
LEAST_ENTRIES, LEAST_LISTS = 30, 10  # with fewer, the filter stays P x alone, and the network is not trusted

Fold = tuple[Features, SparseMatrix, Tensor]  # features that lack some entries, those entries, and users who have any


class Lists(NamedTuple):
    """Training examples: each is a user's c candidates in a fold that held out some of the user's entries."""

    features: Tensor  # (N, c, F)
    valid: Tensor  # (N, c)
    hits: Tensor  # (N, c)
    counts: Tensor  # (N,) the held-out entries, whether they are candidates or not
    users: Tensor  # (N,)

    def select(self, keep: Tensor) -> "Lists":
        return Lists(*(part[keep] for part in self))


class LearnedFilter(Ranker):
    """Two stages on the item graph of `ChebyCF`, which both learn from a seventh of the entries that they do not see.

    The first is a linear filter. With bands V_b of the top eigenvectors, a user's binary row r gets the scores

        r D_i^−β [Σ_{1 ≤ k ≤ K} w_k T_k(L) + Σ_b w_b V_b V_bᵀ] D_i^β

    The weights minimise the squared error of the held-out entries over all items, in closed form; `response` gives the
    result. A user graph adds two terms: the friends' entries, and those smoothed once.

    The second is a network g on the features of each of the filter's best `candidates`. It minimises the cross-entropy
    of the held-out entries under softmax(log score + g). The lists of other users then choose `trust`, the share of g
    that is added: none, half or all. A candidate's final score is its softmax, and the other items follow, below 0, in
    the filter's order. No parameter belongs to a user, so new users are served without training.

    Args:
        order: K, the degree of the Chebyshev polynomial.
        vectors: The eigenvectors. By default 256, or a quarter of the shorter side if that is less.
        degree_power: β.
        candidates: The items that the network reorders for each user.
        hidden: The width of the network's two hidden layers.
        lists: The most lists that the network learns from. With fewer users, several folds give them.
        budget: The network's steps. By default six passes over the lists.
        batch_size: The lists in a batch.
    """

    needs_validation = False
    side_information = ("graphs",)
    search_space: ClassVar = {
        "order": [1, 2, 4],
        "vectors": [64, 128, 256, 512],
        "degree_power": (0.0, 0.6),
        "lr": (1e-3, 2e-2),
    }
    vectors: Any
    eigenvalues: Tensor
    eigenvectors: Tensor
    weights: Tensor
    centre: Tensor
    spread: Tensor
    trust: Tensor

    def __init__(
        self,
        order: int = 2,
        vectors: int | None = None,
        degree_power: float = 0.3,
        candidates: int = 128,
        hidden: int = 64,
        lists: int = 14_000,
        lr: float = 0.006,
        budget: int | None = None,
        batch_size: int | None = 64,
        weight_decay: float = 0.01,
        schedule: Schedule = "cosine",
        validate_every: int = 2000,
        **kwargs: Any,
    ) -> None:
        steps: dict[str, Any] = {"budget": budget, "batch_size": batch_size, "validate_every": validate_every}
        super().__init__(lr=lr, weight_decay=weight_decay, schedule=schedule, **steps, **kwargs)
        sizes = order, candidates, hidden, lists, 1 if vectors is None else vectors
        require(min(sizes) >= 1, "order, vectors, candidates, hidden and lists must be at least 1")
        self.order, self.vectors, self.degree_power = order, vectors, degree_power
        self.candidates, self.hidden, self.lists = candidates, hidden, lists

    def defaults_for(self, stats: Stats) -> dict[str, Any]:
        lists = min(self.lists, PARTS * stats.matrix.shape[0], stats.entries)
        budget = max(20, int(EPOCHS * 0.7 * lists) // (self.batch_size or lists))  # some lists are checked or empty
        return {"vectors": min(256, max(1, min(stats.matrix.shape) // 4)), "budget": budget}

    def build(self, matrix: PartialMatrix) -> None:
        (m, n), graph = matrix.shape, matrix.row_graph
        self.friends = graph and SparseMatrix.from_edges(graph.edge_index, graph.edge_weight.float(), m)
        terms, bands = self.order + 2 * (graph is not None), len(band_edges(self.vectors)) - 1
        width = feature_count(terms, bands)
        self.register_buffer("eigenvalues", torch.zeros(self.vectors))
        self.register_buffer("eigenvectors", torch.zeros(n, self.vectors))
        self.register_buffer("weights", -torch.eye(terms + bands)[0])
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("trust", torch.zeros(()))
        last = nn.Linear(self.hidden, 1, bias=False)
        nn.init.zeros_(last.weight)
        layers = nn.Linear(width, self.hidden), nn.SiLU(), nn.Linear(self.hidden, self.hidden), nn.SiLU(), last
        self.network = nn.Sequential(*layers)

    # Scoring.

    def score_rows(self, rows: Tensor) -> Tensor:
        return self._scores(self.entries.take_rows(rows), rows)

    def complete_rows(self, entries: SparseMatrix) -> Tensor:
        return self._scores(entries, entries.rows.new_full(entries.shape[:1], -1))

    def _scores(self, histories: SparseMatrix, users: Tensor) -> Tensor:
        def prepared() -> Features:
            graph = ItemGraph(self.entries.to(self.device))
            return Features(FilterBank(graph, self.eigenvalues, self.eigenvectors, self.order, self.degree_power))

        describe = self.cached("features", prepared)
        signals = self._signals(describe.bank, histories, users)
        scores, best, candidates, valid = self._first_stage(describe.bank, signals)
        trust = self.trust * (histories.counts()[:, None] > 0)  # the network has hardly met a user with friends alone
        shares = self._logits(describe(signals, candidates, best, valid), valid, trust).softmax(1)
        scores.sub_(best.where(valid, best.amin(1, keepdim=True))[:, -1:])
        scores[histories.rows, histories.cols] = 0
        return scores.scatter_(1, candidates, shares * valid)

    def _signals(self, bank: FilterBank, histories: SparseMatrix, users: Tensor) -> Signals:
        return bank.signals(histories, None if self.friends is None else self.friends.take_rows(users))

    def _first_stage(self, bank: FilterBank, signals: Signals) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """All scores (k, n); and the best unseen items' scores, indices, and whether they exist, each (k, c)."""
        scores, seen = bank.scores(signals, self.weights), signals.histories
        scores[seen.rows, seen.cols] = -torch.inf
        best, candidates = largest(scores, min(self.candidates, scores.shape[1]))
        return scores, best.where(valid := best > -torch.inf, 0), candidates, valid

    def _logits(self, features: Tensor, valid: Tensor, trust: Tensor | float = 1.0) -> Tensor:
        correction = self.network(((features - self.centre) / self.spread).clamp(-5, 5))[:, :, 0]
        return (features[:, :, 0] + trust * correction).masked_fill(~valid, -1e4)

    def response(self, eigenvalues: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The first stage's frequency response: eigenvalues λ of P, by default the top ones, and the gain at each.

        A large λ is a low frequency. The gain at λ = 0 is taken as 0, since a constant changes no unseen item's score.
        """
        require(self.is_built, f"this {type(self).__name__} is not fitted yet")
        top, weights, edges = self.eigenvalues.cpu().numpy(), self.weights.cpu().numpy(), band_edges(self.vectors)
        values = top if eigenvalues is None else np.asarray(eigenvalues, float)
        polynomial = np.polynomial.Chebyshev([0, *weights[: self.order]])
        by_vector = np.r_[np.repeat(weights[1 - len(edges) :], np.diff(edges)), 0]
        return values, polynomial(1 - 2 * values) - polynomial(1) + by_vector[np.searchsorted(-top, -values)]

    # Training.

    @torch.no_grad()
    def on_fit_start(self) -> None:
        """Fit the first stage and make the lists. Every rank does the same, and so does a fit that resumes."""
        with own_randomness(self.device):
            reseed(self.device, self.seed)
            folds = list(self._folds())
            moments, entries = self.weights.new_zeros((len(self.weights) + 1,) * 2, dtype=torch.float64), 0
            for describe, signals, wanted, _ in self._blocks(folds, FILTER_LISTS):
                moments, entries = moments + describe.bank.moments(signals, wanted), entries + len(wanted)
            if entries >= LEAST_ENTRIES:
                self.weights = least_squares(moments, entries)
            lists = self._lists(folds)
            del folds
            checked = torch.rand(self.matrix.shape[0], device=self.device)[lists.users] < CHECKED
            self.checked, self.taught = lists.select(checked), lists.select(~checked)
            if len(sample := self.taught.features[:2000][self.taught.valid[:2000]]) > 1:
                self.centre, self.spread = sample.mean(0), sample.std(0) + 1e-3
            self.eigenvalues, self.eigenvectors = ItemGraph(self.entries).eigenvectors(self.vectors, rounds=2)

    def _folds(self) -> Iterator[Fold]:
        whole, left = self.entries, self.lists
        part = torch.randint(PARTS, (len(whole),), device=self.device)
        for k in range(max(1, min(PARTS, 2**24 // self.eigenvectors.numel()))):  # a wide matrix has room for fewer
            kept, held = (
                SparseMatrix(whole.rows[keep], whole.cols[keep], whole.values[keep], whole.shape)
                for keep in (part != k, part == k)
            )
            users = (held.counts() * kept.counts()).nonzero()[:, 0]
            if len(users := users[torch.randperm(len(users), device=self.device)][:left]):
                graph, left = ItemGraph(kept), left - len(users)
                bank = FilterBank(graph, *graph.eigenvectors(self.vectors, rounds=2), self.order, self.degree_power)
                yield Features(bank), held, users

    def _blocks(self, folds: list[Fold], limit: int) -> Iterator[tuple[Features, Signals, SparseMatrix, Tensor]]:
        """The first `limit` users of the folds, in blocks: the fold's features, signals, held-out entries and users."""
        for describe, held, users in folds:
            for block in users[:limit].split(self.block_size) if limit > 0 else ():
                known = block.where(torch.rand(len(block), device=self.device) >= FRIENDLESS, -1)
                signals = self._signals(describe.bank, describe.bank.graph.entries.take_rows(block), known)
                yield describe, signals, held.take_rows(block), block
            limit -= len(users)

    def _lists(self, folds: list[Fold]) -> Lists:
        """The lists that hold a held-out entry. Any other would teach nothing."""
        shape = 0, min(self.candidates, self.matrix.shape[1])
        none = self.centre.new_zeros(*shape, len(self.centre))
        found = [Lists(none, *[none[:, :, 0].bool()] * 2, *[none[:, 0, 0].long()] * 2)]
        for describe, signals, wanted, users in self._blocks(folds, self.lists):
            _, best, candidates, valid = self._first_stage(describe.bank, signals)
            hits = wanted.to_dense().gather(1, candidates) > 0
            block = Lists(describe(signals, candidates, best, valid), valid, hits, wanted.counts().long(), users)
            found.append(block.select(hits.any(1)))
        return Lists(*map(torch.cat, zip(*found, strict=True)))

    def configure_sampler(self) -> Iterator[Tensor]:
        """This rank's share of each batch of lists, as their numbers, pass after pass."""
        rng, count = np.random.default_rng(self.seed), len(self.taught.users)
        while True:
            order = torch.from_numpy(rng.permutation(count)).to(self.device, non_blocking=True)
            for batch in order.tensor_split(max(1, count // (self.batch_size or count or 1))):
                yield batch[self.global_rank :: self.ranks]

    def loss(self, batch: Tensor) -> Tensor:  # type: ignore[override]
        lists = self.taught.select(batch)
        surprise = -(self._logits(lists.features, lists.valid).log_softmax(1) * lists.hits).sum(1)
        return (surprise * lists.counts.rsqrt()).sum() / max(1, len(batch))

    @torch.no_grad()
    def on_train_batch_end(self, *args: Any) -> None:  # type: ignore[override]
        """Before any validation or checkpoint, choose `trust` by the NDCG of the checked lists."""
        if (self.trainer.is_last_batch or self.trainer.should_stop) and len(self.checked.users) >= LEAST_LISTS:
            lists, choices = self.checked, (0, 0.5, 1)
            orders = (
                self._logits(lists.features, lists.valid, trust).argsort(dim=1, descending=True) for trust in choices
            )
            discounts = 1 / torch.arange(2, lists.hits.shape[1] + 2, device=self.device).log2()
            ideal = discounts.cumsum(0)[lists.counts.clamp(max=len(discounts)) - 1]
            gains = [(lists.hits.gather(1, order).float() @ discounts / ideal).sum() for order in orders]
            self.trust = torch.stack(gains).argmax() / 2

    def on_fit_end(self) -> None:
        del self.taught, self.checked
