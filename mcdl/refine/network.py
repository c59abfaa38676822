"""The second stage's network: attention over nearby entries, in several copies that are trained side by side."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.models.base.completer import cosine_schedule
from mcdl.nn.sparse import SparseMatrix
from mcdl.refine.neighbourhood import CONTEXT, WIDTH, Examples, Tokens

COPIES = 4
HEADS = 4
HIDDEN = 16, 64  # units for each token, and for each query
BATCH = 320
LR, WEIGHT_DECAY, ATTENTION_DECAY = 0.015, 1.0, 0.1


class Linear(nn.Module):
    """An affine map for each copy, on (COPIES, batch, inputs)."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(COPIES, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(COPIES, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Attention(nn.Module):
    """Weights a source's tokens by a softmax that has a blank as one more choice."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.randn(COPIES, HIDDEN[0], WIDTH) / WIDTH**0.5)
        self.second = nn.Parameter(torch.randn(COPIES, HEADS, HIDDEN[0]) / HIDDEN[0] ** 0.5)

    def forward(self, tokens: Tokens, count: int) -> tuple[Tensor, Tensor]:
        """For each copy and each of `count` queries: each head's mean value and residual, and its log total weight."""
        features, size = tokens.features.float(), len(tokens.queries)
        hidden = F.relu(features @ self.first.flatten(0, 1).T)
        weights = (hidden @ torch.block_diag(*self.second).T).clamp(max=15).exp()
        members = SparseMatrix(
            tokens.queries, torch.arange(size, device=features.device), features[:, 0], (count, size)
        )
        total, *sums = (members.with_values(part) @ weights for part in features[:, :3].T)
        means = torch.cat([(part / (1 + total)).view(count, COPIES, HEADS) for part in sums], 2)
        return means.transpose(0, 1), (1 + total).log().view(count, COPIES, HEADS).transpose(0, 1)


class Corrector(nn.Module):
    """Predicts the first stage's error, and the size of what is left of it, in units of the first stage's std.

    The error is Σ_h g_h a_h + g_0, where each a_h is an attention head's mean and an MLP gives the gates g.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, sources: list[str]) -> None:
        super().__init__()
        self.sources, count = sources, len(sources)
        self.attention = nn.ModuleList(Attention() for _ in sources)
        width, inner = 2 + CONTEXT * count, HIDDEN[1]
        layers = Linear(width + 3 * HEADS * count, inner), nn.SiLU(), Linear(inner, inner), nn.SiLU()
        self.gates = nn.Sequential(*layers, Linear(inner, 2 * HEADS * count + 2, gain=0))
        for name in "low", "high", "centre", "scale":
            self.register_buffer(name, torch.zeros(width))

    def forward(self, examples: Examples) -> Tensor:
        """(2, COPIES, Q): the error and the log of the spread."""
        context = (examples.context.clamp(self.low, self.high) - self.centre) * self.scale
        found = [head(tokens, len(context)) for head, tokens in zip(self.attention, examples.tokens, strict=True)]
        terms, totals = (torch.cat(part, 2) for part in zip(*found, strict=True))
        roots = terms * (terms.square() + 0.1).rsqrt().sqrt()
        gates = self.gates(torch.cat([context.expand(COPIES, -1, -1), roots, totals / 2], 2))
        error = (gates[..., 2:] * terms).sum(2) + gates[..., 0]
        return torch.stack([error / terms.shape[2] ** 0.5, gates[..., 1].clamp(-6, 6)])

    def fit(self, examples: Examples, targets: Tensor, usable: Tensor, steps: int) -> Tensor:
        """Train each copy without one share of the `usable` examples. Return (2, Q), all out of sample."""
        context = examples.context[:, : len(self.low)]
        examples = Examples(context, examples.tokens[: len(self.sources)])
        seen, device = context[usable], context.device
        self.low, self.high, self.centre, self.scale = *seen.aminmax(dim=0), seen.mean(0), 1 / (seen.std(0) + 1e-3)
        # Weights of std² would give the plain squared error, but would let a few noisy cells decide everything.
        weights = context[:, 1].exp() / seen[:, 1].exp().mean()
        shares, copies = torch.randperm(len(targets), device=device) % COPIES, torch.arange(COPIES, device=device)

        groups: list[dict] = [
            {"params": self.attention.parameters(), "weight_decay": ATTENTION_DECAY},
            {"params": self.gates.parameters()},
        ]
        optimizer = torch.optim.AdamW(groups, LR, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = cosine_schedule(optimizer, steps)
        self.requires_grad_(True)
        with torch.enable_grad():
            for _ in range(steps):
                batch = usable[torch.randint(len(usable), (BATCH,), device=device)]
                error, log_spread = self(examples.take(batch))
                left = targets[batch] - error
                # The pinball loss, so that the spread follows the errors' 90th percentile wherever the query lies.
                excess = (left.detach().abs() + 1e-3).log() - log_spread
                pinball = torch.maximum(0.9 * excess, -0.1 * excess)
                ((weights[batch] * left.square() + pinball) * (shares[batch] != copies[:, None])).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        self.requires_grad_(False)

        held = targets.new_zeros(2, len(targets))
        for batch in usable.split(4 * BATCH):
            held[:, batch] = self(examples.take(batch)).take_along_dim(shares[None, None, batch], 1)[:, 0]
        return held
