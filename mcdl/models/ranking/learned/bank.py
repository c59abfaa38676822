"""The first stage: a bank of graph filters, and the least-squares weights that make one filter of them."""

from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.models.ranking.graph import ItemGraph
from mcdl.nn.sparse import SparseMatrix

BANDS = 6


def band_edges(vectors: int) -> list[int]:
    """Where the bands of eigenvectors start and end. Each is twice as wide as the one before."""
    return sorted({0, *(vectors >> k for k in range(BANDS))})


@dataclass
class Signals:
    """What the bank makes of a block of k users.

    Attributes:
        histories: (k, n) their entries.
        terms: (n, k) each: T_1(L) x … T_K(L) x, and with a user graph also f and P f, for the friends' signal f.
        coordinates: (k, vectors) Vᵀ x.
    """

    histories: SparseMatrix
    terms: list[Tensor]
    coordinates: Tensor


class FilterBank:
    """The Chebyshev terms T_k(L) and the band projections V_b V_bᵀ, on a user's signal x = r D_i^−β of unit length.

    Args:
        graph: The item graph.
        eigenvalues: (vectors,) those of P, descending.
        eigenvectors: (n, vectors) V.
        order: K.
        degree_power: β.
    """

    def __init__(
        self, graph: ItemGraph, eigenvalues: Tensor, eigenvectors: Tensor, order: int, degree_power: float
    ) -> None:
        self.graph, self.eigenvalues, self.eigenvectors = graph, eigenvalues, eigenvectors
        self.order, self.degree_power = order, degree_power
        self.gains = graph.item_degrees[:, None] ** degree_power
        self.edges = band_edges(len(eigenvalues))
        places, edges = (
            torch.arange(len(eigenvalues), device=eigenvalues.device)[:, None],
            eigenvalues.new_tensor(self.edges),
        )
        self.bands = ((edges[:-1] <= places) & (places < edges[1:])).float()  # (vectors, bands)
        self.everyone = self._unit(graph.entries)

    def _unit(self, histories: SparseMatrix) -> SparseMatrix:
        x = self.graph.weighted(histories, self.degree_power)
        return x.with_values(x.values * x.with_values(x.values.square()).sums().rsqrt()[x.rows])

    def signals(self, histories: SparseMatrix, friends: SparseMatrix | None) -> Signals:
        """For k users' entries (k, n) and, if there is a user graph, their edges (k, m)."""
        x = self._unit(histories)
        terms = list(self.graph.terms(x, self.order))[1:]  # T_0 x is zero at every unseen item
        if friends is not None:
            theirs = self.everyone.T @ F.normalize(friends.to_dense(), dim=1).T
            terms += [theirs, self.graph.smooth(theirs)]
        return Signals(histories, terms, x @ self.eigenvectors)

    def scores(self, signals: Signals, weights: Tensor) -> Tensor:
        """(k, n) the weighted sum of the terms and then the bands, times D_i^β."""
        count = len(signals.terms)
        total = self.eigenvectors @ (signals.coordinates * (self.bands @ weights[count:])).T
        for term, weight in zip(signals.terms, weights, strict=False):
            total.addcmul_(term, weight)
        return total.mul_(self.gains).T

    def moments(self, signals: Signals, wanted: SparseMatrix) -> Tensor:
        """The Gram matrix of the filters' outputs and, last, the `wanted` entries, over all the users' unseen items."""
        bands = (self.eigenvectors[:, a:b] @ signals.coordinates[:, a:b].T for a, b in pairwise(self.edges))
        outputs = torch.stack([*signals.terms, *bands, torch.zeros_like(signals.terms[0])]).mul_(self.gains)
        outputs[:, signals.histories.cols, signals.histories.rows] = 0
        outputs[-1, wanted.cols, wanted.rows] = wanted.counts()[wanted.rows].float().rsqrt()
        return torch.bmm(outputs.transpose(0, 1), outputs.permute(1, 2, 0)).sum(0, dtype=torch.float64)


def least_squares(moments: Tensor, entries: int) -> Tensor:
    """The weights that best predict the held-out entries. With few of those, a ridge keeps them near P x alone."""
    gram, target = moments[:-1, :-1], moments[:-1, -1]
    prior = torch.zeros_like(target)
    prior[0] = (target[0] / (gram[0, 0] + 1e-12)).clamp(max=-1e-3)  # T_1(L) x = −2 P x at the unseen items
    ridge = gram.diag() * (1e-5 + 1 / (1 + entries)) + 1e-9
    return torch.linalg.solve(gram + ridge.diag(), target + ridge * prior).float()
