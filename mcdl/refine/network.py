"""The second stage's network: attention over nearby entries, in several copies that are trained side by side."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mcdl.models.base.completer import cosine_schedule
from mcdl.refine.neighbourhood import CONTEXT, WIDTH, Examples

COPIES = 4
HEADS = 4
HIDDEN = 16, 64  # units for each token, and for each query
BATCH = 256
LR, WEIGHT_DECAY, ATTENTION_DECAY = 0.01, 1.0, 0.1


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

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """From (COPIES, Q, T, WIDTH): each head's mean value and residual, and the logarithm of its total weight."""
        logits = (self.second @ F.silu(self.first @ tokens.flatten(1, 2).mT)).unflatten(2, tokens.shape[1:3])
        present, gaps, residuals = tokens[:, None, ..., :3].movedim(-1, 0).contiguous()
        weights = logits.clamp(max=15).exp() * present
        total = 1 + weights.sum(3)
        means = torch.cat([(weights * part).sum(3) / total for part in (gaps, residuals)], 1)
        return means.mT, total.log().mT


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

    def forward(self, tokens: list[Tensor], context: Tensor) -> Tensor:
        """(2, COPIES, Q): the error and the log of the spread, from inputs that start with (COPIES, Q)."""
        means, totals = zip(
            *(head(part.float()) for head, part in zip(self.attention, tokens, strict=True)), strict=True
        )
        context = (context.clamp(self.low, self.high) - self.centre) * self.scale
        terms = torch.cat(means, 2)
        gates = self.gates(torch.cat([context, (2 * terms).asinh(), torch.cat(totals, 2) / 2], 2))
        error = (gates[..., 2:] * terms).sum(2) + gates[..., 0]
        return torch.stack([error / terms.shape[2] ** 0.5, gates[..., 1].clamp(-6, 6)])

    def predict(self, examples: Examples) -> Tensor:
        """(2, Q): the copies' average."""
        tokens = [part.float().expand(COPIES, *part.shape) for part in examples.tokens]
        return self(tokens, examples.context.expand(COPIES, -1, -1)).mean(1)

    def fit(self, examples: Examples, targets: Tensor, usable: Tensor, steps: int) -> Tensor:
        """Train each copy without one share of the `usable` examples. Return (2, Q), all out of sample."""
        tokens, context = examples.tokens[: len(self.sources)], examples.context[:, : len(self.low)]
        seen, device = context[usable], context.device
        self.low, self.high, self.centre, self.scale = *seen.aminmax(dim=0), seen.mean(0), 1 / (seen.std(0) + 1e-3)
        # Weights of std² would give the plain squared error, but would let a few noisy cells decide everything.
        weights = context[:, 1].exp() / seen[:, 1].exp().mean()
        order, copies = usable[torch.randperm(len(usable), device=device)], torch.arange(COPIES, device=device)[:, None]
        share = len(usable) // COPIES

        groups: list[dict] = [
            {"params": self.attention.parameters(), "weight_decay": ATTENTION_DECAY},
            {"params": self.gates.parameters()},
        ]
        optimizer = torch.optim.AdamW(groups, LR, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = cosine_schedule(optimizer, steps)
        self.requires_grad_(True)
        with torch.enable_grad():
            for _ in range(steps):
                places = torch.randint((COPIES - 1) * share, (COPIES, BATCH), device=device)
                batch = order[(places + (copies + 1) * share) % (COPIES * share)]
                error, log_spread = self([part[batch] for part in tokens], context[batch])
                left = targets[batch] - error
                laplace = log_spread + left.detach().abs() / log_spread.exp()  # robust; the scale is calibrated later
                (weights[batch] * left.square() + 0.2 * laplace).mean().backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        self.requires_grad_(False)

        held = targets.new_zeros(2, len(targets))
        for batch in order[: COPIES * share].view(COPIES, share).split(BATCH, 1):
            held[:, batch] = self([part[batch] for part in tokens], context[batch])
        return held
