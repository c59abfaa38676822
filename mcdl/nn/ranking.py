"""Top-k lists: taking them from scores, and measuring them against held-out entries."""

import re
from collections.abc import Iterable

import torch
from torch import Tensor

from mcdl.errors import require

MEASURES = "recall", "ndcg", "precision"
GROUP = 16  # columns that share one maximum in `largest`


def cutoff(name: str | None) -> int | None:
    """The K of a ranking metric's name, such as "recall@20". Any other name has none."""
    match = re.fullmatch(rf"(?:val/)?(?:{'|'.join(MEASURES)})@([1-9]\d*)", name or "")
    return int(match[1]) if match else None


def list_metrics(hits: Tensor, counts: Tensor, cutoffs: Iterable[int]) -> dict[str, Tensor]:
    """Recall, NDCG and precision of each list at each cutoff K, as (U,) tensors under names such as "recall@20".

        recall = hits in the top K / counts        precision = hits in the top K / K
        ndcg = Σ_{hits at rank r ≤ K} 1 / log₂(r + 1), over the same sum for min(K, counts) hits at the top

    Args:
        hits: (U, k) whether each place of each user's list holds one of the user's held-out items.
        counts: (U,) each user's number of held-out items, at least 1.
        cutoffs: The values of K. A list that is shorter has no hit beyond its end.
    """
    length = max(hits.shape[1], int(counts.max()) if len(counts) else 0)
    discounts = 1 / torch.arange(2, length + 2, dtype=torch.float64, device=hits.device).log2()
    found = {}
    for k in cutoffs:
        require(k >= 1, f"a cutoff must be at least 1, got {k}")
        top = hits[:, :k].double()
        found[f"recall@{k}"] = top.sum(1) / counts
        found[f"ndcg@{k}"] = top @ discounts[: top.shape[1]] / discounts.cumsum(0)[counts.clamp(max=k) - 1]
        found[f"precision@{k}"] = top.sum(1) / k
    return found


def largest(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)` for (U, n) scores, several times faster where k is far below n.

    The k largest lie in the k groups of columns with the largest maxima, so only those groups are searched.
    """
    (users, width), device = scores.shape, scores.device
    groups = width // GROUP
    if groups < 4 * k:
        return scores.contiguous().topk(k)
    maxima = scores[:, : groups * GROUP].unflatten(1, (GROUP, groups))
    maxima = maxima.amax(1) if scores.stride(1) == 1 else maxima.permute(1, 2, 0).amax(0).T.contiguous()
    chosen = largest(maxima, k)[1][:, :, None] + groups * torch.arange(GROUP, device=device)
    cols = torch.cat([chosen.flatten(1), torch.arange(groups * GROUP, width, device=device).expand(users, -1)], 1)
    values, places = scores.gather(1, cols).topk(k)
    return values, cols.gather(1, places)


def top_k(scores: Tensor, k: int, priority: Tensor) -> tuple[Tensor, Tensor]:
    """The k ≤ n largest of each row of (U, n) scores, and their columns.

    Among equal scores the higher `priority` wins, which is a permutation of 0 … n − 1. So a longer list starts with
    the shorter one, on any device.
    """
    width = scores.shape[1]
    values, cols = largest(scores, min(k + 1, width))
    if k < width and len(tied := (values[:, k - 1] == values[:, k]).nonzero()[:, 0]):
        last, rest = values[tied, k - 1 : k], scores[tied]
        claims = (rest == last) * (priority.int() + 1)
        cols[tied, :k] = largest(claims.masked_fill_(rest > last, width + 1), k)[1]
    cols = cols[:, :k].gather(1, priority[cols[:, :k]].argsort(dim=1, descending=True))
    values, order = scores.gather(1, cols).sort(dim=1, descending=True, stable=True)
    return values, cols.gather(1, order)
