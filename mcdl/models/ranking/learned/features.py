"""The second stage's input: what is known of each of a user's candidates. No feature names a user or an item."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mcdl.models.ranking.learned.bank import FilterBank, Signals
from mcdl.nn.sparse import SparseMatrix

COMPARED = 64  # the most entries of a user with which a candidate is compared


def feature_count(terms: int, bands: int) -> int:
    """The width of what `Features` gives, for a bank of that many terms and bands."""
    return 2 * (1 + terms + 4) + bands + 2 * 6 + (bands + 3) + 3


class Features:
    """Describes candidates by the bank's outputs, and by what no linear filter can give.

    That is the votes of the user's nearest neighbours, the candidate's likeness to the user's single items, and the
    degrees of both. Its first feature rises with the first stage's score.
    """

    def __init__(self, bank: FilterBank) -> None:
        self.bank, graph, vectors = bank, bank.graph, bank.eigenvectors
        degrees, normalized = graph.item_degrees[:, None], graph.normalized
        leverage = vectors.square() @ bank.bands / degrees
        diagonal = normalized.with_values(normalized.values.square()).T.sums()[:, None]
        activity = graph.entries.T @ graph.user_degrees[:, None].log() / degrees
        self.of_items = torch.cat([torch.cat([leverage, diagonal, degrees], 1).add(1e-9).log(), activity], 1)
        # Two spaces in which items are compared: all the vectors, and the smoothest quarter less the constant one.
        places = torch.arange(vectors.shape[1], device=vectors.device)
        self.metrics = torch.stack([bank.eigenvalues, (places > 0) & (places < len(places) // 4)], 1)
        self.inverse_lengths = (vectors.square() @ self.metrics + 1e-12).rsqrt()

    def __call__(self, signals: Signals, candidates: Tensor, scores: Tensor, valid: Tensor) -> Tensor:
        """(k, c, F) for (k, c) candidates and their first scores. Those that are not `valid` only pad a list."""
        histories, bank = signals.histories, self.bank
        raw = [scores, *(part.T.gather(1, candidates) for part in [*signals.terms, *self._votes(histories)])]
        outputs, sizes = _relative(torch.stack(raw, 2), valid)
        vectors = F.embedding(candidates, bank.eigenvectors)
        bands = _relative(vectors @ (signals.coordinates[:, :, None] * bank.bands), valid)[0]
        counts = histories.counts().clamp(min=1)[:, None].float()
        of_users = [sizes.log(), counts.log(), histories @ bank.graph.item_degrees[:, None].log() / counts]
        places = torch.arange(1, candidates.shape[1] + 1, device=scores.device).log().expand_as(scores)
        parts = [(outputs * 16).asinh(), bands.asinh(), self._likeness(histories, candidates, vectors)]
        parts += [self.of_items[candidates], places[:, :, None]]
        return torch.cat([*parts, torch.cat(of_users, 1)[:, None].expand(-1, candidates.shape[1], -1)], 2)

    def _votes(self, histories: SparseMatrix) -> list[Tensor]:
        """(n, k) each: every user votes for their items, with a power of their overlap with the user in question."""
        graph = self.bank.graph
        plain, rare = (graph.entries @ graph.dense(graph.weighted(histories, power)) for power in (0, 1))
        scale = graph.user_degrees[:, None].rsqrt()
        cosines = plain.mul_(scale).square_().div_(histories.counts().clamp(min=1))
        return [graph.entries.T @ votes for votes in (cosines, cosines.square(), rare.mul_(scale), rare.square())]

    def _likeness(self, histories: SparseMatrix, candidates: Tensor, vectors: Tensor) -> Tensor:
        """(k, c, 12): in each space, the maximum and five moments of the cosines to the user's items."""
        counts, starts = histories.counts().long()[:, None], histories.pattern.csr[0][:-1, None]
        slots, used = torch.arange(COMPARED, device=counts.device), counts.clamp(1, COMPARED)
        items = F.pad(histories.cols, (0, 1))[(starts + slots * counts // used).clamp(max=len(histories))]
        own, found = F.embedding(items, self.bank.eigenvectors), []
        for metric, inverse in zip(self.metrics.T, self.inverse_lengths.T, strict=True):
            cosines = (own * metric).mul_((inverse[items] * (slots < counts))[:, :, None]) @ vectors.mT
            cosines *= inverse[candidates][:, None]
            found += [cosines.amax(1), cosines.sum(1) / used]
            cosines.clamp_(min=0.01)  # so that no power is subnormal, which is slow
            found += [(cosines.square_().sum(1) / used) ** 0.5**k for k in range(1, 5)]
        return torch.stack(found, 2)


def _relative(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """(k, c, f) over its root mean square among each user's candidates, and that (k, f)."""
    x = x.where(valid[:, :, None], 0)
    sizes = (x.square().sum(1) / valid.sum(1, keepdim=True).clamp(min=1)).sqrt() + 1e-12
    return x / sizes[:, None], sizes
