"""The noise that a denoising model learns to undo."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from mcdl.errors import require, require_choice

NoiseKind = Literal["masking", "gaussian", "none"]


class Noise(nn.Module):
    """Corrupts values, and weighs the errors on them (Vincent et al., 2010).

    Args:
        kind: "masking" hides values, "gaussian" adds noise to all of them, and "none" leaves them alone. A module
            of your own maps a tensor of values to its corrupted copy, or to all three results of `forward`. If it
            hides values, give it an attribute `survival`.
        level: The chance that a value is hidden, or the standard deviation of the Gaussian noise.
        alpha: The weight of an error on a hidden value.
        beta: The weight of an error on a value that masking kept.
    """

    def __init__(self, kind: NoiseKind | nn.Module, level: float, alpha: float = 1.0, beta: float = 0.0) -> None:
        super().__init__()
        if not isinstance(kind, nn.Module):
            require_choice("corruption", kind, get_args(NoiseKind))
        require(level >= 0 and (kind != "masking" or level < 1), "noise must be at least 0, and below 1 for masking")
        require(min(alpha, beta) >= 0 and alpha + beta > 0, "alpha and beta must not be negative, nor both 0")
        self.kind, self.level, self.alpha, self.beta = kind, level, alpha, beta

    @property
    def survival(self) -> float:
        """The chance that a value stays visible."""
        return 1 - self.level if self.kind == "masking" else getattr(self.kind, "survival", 1.0)

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The corrupted values, ones where they are still visible, and the errors' weights, which average 1."""
        if self.kind == "masking" and self.level:
            visible = (torch.rand_like(values, dtype=torch.float32) >= self.level).float()
            weights = self.alpha + (self.beta - self.alpha) * visible
            return values * visible, visible, weights / (self.alpha * self.level + self.beta * self.survival)
        ones = torch.ones_like(values)
        if isinstance(self.kind, nn.Module):
            found = self.kind(values.clone())  # it may work in place
            return (found, ones, ones) if isinstance(found, Tensor) else found
        return values + self.level * torch.randn_like(values) if self.kind == "gaussian" else values, ones, ones


def blots(images: Tensor, share: float) -> Tensor:
    """(k, 1, height, width) masks, true where visible. A `share` of them lack a rectangle or scattered pixels."""
    count, _, height, width = images.shape
    kind, rate, tall, wide, top, left = torch.rand(6, count, 1, 1, 1, device=images.device)
    inside = []
    for size, extent, start in (height, tall, top), (width, wide, left):
        places = (torch.arange(size, device=images.device) + 0.5) / size
        extent = 0.2 + 0.6 * extent
        inside.append((places - extent / 2 - start * (1 - extent)).abs() <= extent / 2)
    scattered = torch.rand(count, 1, height, width, device=images.device) < 0.6 * rate
    return ~(torch.where(kind < share / 2, inside[0].mT & inside[1], scattered) & (kind < share))
